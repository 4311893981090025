import shutil
import subprocess

import pytest

from kernpatch.testing import assert_rewrites
from support.widen import STEP, rewrites, sides, stays

# Each sums `x`, so the widened form must come out closer to the exact sum.
SUMS = [
    "let mut s = 0.0«f32→f64»;\nfor i in 0..x.len() { s += x[i]«→ as f64»; }\ns«→ as f32»",
    "let mut s: «f32→f64» = 0.0;\nfor v in x { s += «v→*v as f64»; }\nreturn s«→ as f32»;",
    "let mut s = 0.«→0f64»;\nfor &v in x.iter() { s = s + «v * 1.0→(v * 1.0) as f64»; }\n"
    "«s→(s as f32)».abs()",
    "let mut s = 0«f32→f64»;\nfor (_, v) in x.iter().enumerate() { s += v«→.to_owned() as f64»; }\n"
    'assert!(1.0 + «s→(s as f32)» < 1e9, "{s}");\ns«→ as f32» / 1.0',
    "let mut s = 0«f32→f64»;\n"
    "x.iter().for_each(|&v| s = «v.mul_add(1.0, s)→(v as f64).mul_add(1.0, s)»);\ns«→ as f32»",
    "let mut s = [0«f32→f64»; 2];\nfor v in x { for j in 0..s.len() { s[j] += «v→*v as f64»; } }\n"
    "s[1]«→ as f32»",
    "let mut s = vec![0«f32→f64»; 1];\nfor v in x { s[0] += «v→*v as f64»; }\n"
    "first(s«→.into_iter().map(|v| v as f32).collect::<Vec<f32>>()»)",
    "let mut total = 0«f32→f64»;\nfor v in x { total += «v→*v as f64»; }\n"
    "Out { «total→total: total as f32» }.total",
    "let mut s = 0.0«→f64»;\nfor _ in x { s += 0.1; }\n«s→s as f32» / x[0] * x[0]",
    "let (mut s, mut c) = (0«f32→f64», 0);\nfor &v in x { s += v«→ as f64»; c += 1; }\ns«→ as f32»",
    "let mut s = first(vec![0.0])«→ as f64»;\nfor &v in x { s += v«→ as f64»; }\ns«→ as f32»",
    "let mut s: «f32→f64»;\ns = 0.0;\nfor &v in x { s += v«→ as f64»; }\ns«→ as f32»",
    "let first = x[0];\nlet mut s = first«→ as f64»;\nfor &v in &x[1..] { s += v«→ as f64»; }\ns«→ as f32»",
    "let mut s = 0«f32→f64»;\nfor &v in x { let next = s + v«→ as f64»; s = next; }\ns«→ as f32»",
    "let mut s = 0«f32→f64»;\nfor &v in x { s = «f32→f64»::mul_add(v«→ as f64», 1.0, s); }\ns«→ as f32»",
    "let mut s = x[..1].iter().«sum::<f32>→map(|&v| f64::from(v)).sum::<f64>»();\n"
    "for &v in &x[1..] { s += v«→ as f64»; }\ns«→ as f32»",
    "let mut s = 0«f32→f64»;\nlet mut i = 0;\n"
    "while i < x.len() && 0.0 <= «s→(s as f32)» { let v = x[i]; s += v«→ as f64»; i += 1; }\ns«→ as f32»",
    "if x.is_empty() { 0.0 } else { x.iter().«sum()→map(|&v| f64::from(v)).sum::<f64>() as f32» }",
    "x.iter().«sum::<f32>()→map(|&v| f64::from(v)).sum::<f64>() as f32»",
    "let s: f32 = x.iter().map(|v| v * v).«sum()→map(f64::from).sum::<f64>() as f32»;\ns * 10.0",
    "«→(»x.to_vec()\n    .into_iter()\n    .«sum::<f32>()→map(|v| f64::from(v.to_owned()))\n"
    "    .sum::<f64>() as f32)».abs()",
    "x.iter().fold(0.0«→f64», |a, v| a + v«→.to_owned() as f64»)«→ as f32»",
    "let mut s = 0«f32→f64»;\nfor c in x.chunks(2) { "
    "s += c.iter().«sum::<f32>→map(|&v| f64::from(v)).sum::<f64>»(); }\ns«→ as f32»",
]


def function(body, name="total"):
    return f"fn {name}(x: &[f32]) -> f32 {{\n{body}\n}}\n"


@pytest.mark.parametrize("body", SUMS)
def test_rewrites(body):
    rewrites(function(body), function="total", language="rust")


def test_only_named_functions_change():
    stays(sides(function(SUMS[0]))[0], language="rust")


def test_a_second_run_meets_the_same_count():
    step = {"codemod": STEP, "function": "total", "expect": 2}
    assert_rewrites(step, *sides(function(SUMS[-1])), language="rust")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("let mut c = 0;\nfor _ in x { c += 1; }\nc as f32", None),
        ("let mut t = 0f32;\nwhile t < 1.0 { t += 0.1; }\nt", None),
        ("let mut y = vec![0f32; 4];\nfor i in 0..4 { y[i] += x[i]; }\ny[0]", None),
        ("let mut s = 0.0;\nfor v in x { s += *v as f64; }\ns as f32", None),
        ("x.iter().map(|v| *v as usize).sum::<usize>() as f32", None),
        ("x.iter().fold(0f32, |a, v| a.max(*v))", None),
        ("let mut m = 0f32;\nfor v in x { let next = m.max(v * 2.0); m = next; }\nm", None),
        ("let mut m = 0f32;\nfor v in x { let e = v - 1.0; m = m.max(e).max(v * v); }\nm", None),
        ("let zeros = [0f32; 2].to_vec();\nzeros[0]", None),
        ("for (i, v) in x.iter().enumerate() { let mut k = i; for _ in x { k += 1; } }\n0.0", None),
        ("let mut m = x[0] * matrix();\nfor v in x { m *= v; }\nm.norm()", "write its type"),
        ("let mut s = [0f32; 2];\nfor v in x { for a in s.iter_mut() { *a += v; } }\ns[0]", "as a whole"),
        ("let mut s = 0f32;\nfor v in x { s += v; }\nfix(&mut s);\ns", "borrowed mutably"),
        ("let mut s = 0f32;\nfor v in x { s += v; }\nfix!(s);\ns", "a macro takes it"),
        ("let mut s: f32 = Default::default();\nfor v in x { s += v; }\ns", "take its type from it"),
        (
            "let mut s = [0f32; 2];\nfor v in x { s[0] += v; }\ns.iter().copied().fold(0., f32::max)",
            "as a whole",
        ),
        ("let mut s = 0.0;\nfor _ in x { s += next(); }\nshow(s)", "write its type"),
    ],
)
def test_left_alone(body, reason):
    stays(function(body), reason, function="total", language="rust")


@pytest.mark.skipif(not shutil.which("rustc"), reason="rustc is not installed")
def test_the_results_build_and_are_more_accurate(tmp_path):
    program = "struct Out { total: f32 }\nfn first(v: Vec<f32>) -> f32 { v[0] }\n"
    calls = ""
    for number, body in enumerate(SUMS):
        before, after = sides(body)
        program += function(before, f"before{number}") + function(after, f"after{number}")
        calls += f'println!("{{}} {{}}", before{number}(&x), after{number}(&x));\n'
    (tmp_path / "main.rs").write_text(f"{program}fn main() {{\nlet x = vec![0.1f32; 100_000];\n{calls}}}\n")
    subprocess.run(["rustc", "--edition=2021", "main.rs"], cwd=tmp_path, check=True)
    lines = subprocess.run(
        [tmp_path / "main"], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert len(lines) == len(SUMS)
    for before, after in (map(float, line.split()) for line in lines):
        assert abs(after - 10_000) < 0.01 < abs(before - 10_000)


def test_a_parameter_is_refused():
    code = "fn total(x: &[f32], mut s: f32) -> f32 {\n    for v in x { s += v; }\n    s\n}\n"
    stays(code, "parameter", function="total", language="rust")
