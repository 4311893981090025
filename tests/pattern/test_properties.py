"""Seeded properties, checked with real compilers and against ast-grep."""

import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kernpatch import KernpatchError, Pattern
from kernpatch.testing import run
from support.expressions import expression, template
from support.patterns import document, step

FIXTURES = Path(__file__).parents[2] / "fixtures"
VALUES = ["a", "b", "c", "2", "7"]
LINES = {"cuda": "long v{} = {};\n", "rust": "let v{}: i64 = {};\n", "python": "v{} = {}\n"}
FUNCTIONS = {
    "cuda": "void run() {{\n{}}}\n",
    "rust": "fn run() {{\n{}}}\n",
    "python": "{}",
}


def random_code(rng, language, count):
    values = [f"{v}i64" if language == "rust" and v.isdigit() else v for v in VALUES]
    return "".join(LINES[language].format(i, expression(rng, language, values, 4)) for i in range(count))


def rewritten(rng, language, count):
    """Two definitions, code that calls them, and that code with the calls replaced by the definitions."""
    one, two = (template(rng, language, holes) for holes in (["$A"], ["$A", "$B"]))
    if language == "rust":
        one, two = (re.sub(r"\b3\b", "3i64", text) for text in (one, two))
    steps = [
        step(language, f"{call} ==> {text}", allow_side_effects=True)
        for call, text in (("F1($A)", one), ("F2($A, $B)", two))
    ]
    before = random_code(rng, language, count)
    result = run(steps, FUNCTIONS[language].format(before), language=language)
    assert not result.errors, (one, two)
    assert not result.skipped, (one, two)
    assert not re.search(r"F[12]\(", result.text), (one, two)
    after = result.text if language == "python" else result.text.partition("\n")[2][:-2]
    return one.replace("$", ""), two.replace("$", ""), before, after


@pytest.mark.parametrize("seed", range(6))
def test_a_rewrite_keeps_the_value_in_python(seed):
    one, two, before, after = rewritten(random.Random(seed), "python", 12)
    scopes = []
    for code in (before, after):
        exec(f"a, b, c = 5, -3, 0\nF1 = lambda A: {one}\nF2 = lambda A, B: {two}\n{code}", scope := {})
        scopes.append([scope[f"v{i}"] for i in range(12)])
    assert scopes[0] == scopes[1]


@pytest.mark.slow
@pytest.mark.parametrize(("language", "compiler"), [("cuda", "g++"), ("rust", "rustc")])
def test_a_rewrite_keeps_the_value_when_compiled(language, compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    rng, blocks, count = random.Random(1), [], 15
    for _ in range(30):
        one, two, *versions = rewritten(rng, language, count)
        for code in versions:
            if language == "cuda":
                calls = f"auto F1 = [](long A) -> long {{ return {one}; }};\n"
                calls += f"auto F2 = [](long A, long B) -> long {{ return {two}; }};\n"
                shown = "".join(f'printf("%ld ", v{i});' for i in range(count)) + 'puts("");'
            else:
                calls = f"let F1 = |A: i64| -> i64 {{ ({one}) }}; let F2 = |A: i64, B: i64| -> i64 {{ ({two}) }};\n"
                shown = f'println!("{{:?}}", [{", ".join(f"v{i}" for i in range(count))}]);'
            blocks.append(f"{{\n{calls}{code}{shown}\n}}\n")
    if language == "cuda":
        head = "#include <cstdio>\nint main() { long a = 5, b = -3, c = 0;\n"
        name, flags = "a.cpp", ["-w", "-fwrapv"]
    else:
        head = "fn main() { let (a, b, c) = std::hint::black_box((5i64, -3i64, 0i64));\n"
        name, flags = "a.rs", ["-Awarnings", "-Coverflow-checks=off"]
    (tmp_path / name).write_text(f"{head}{''.join(blocks)}}}\n")
    subprocess.run([compiler, *flags, name, "-o", "a"], cwd=tmp_path, check=True)
    lines = subprocess.run([tmp_path / "a"], capture_output=True, text=True, check=True).stdout.splitlines()
    assert len(lines) == 60
    assert lines[::2] == lines[1::2]


PATTERNS = {
    "cuda": [
        *(
            "$F($$$A)",
            "$F($A, $$$B)",
            "$A + $B",
            "$A[$I]",
            "$A = $B;",
            "$T $V = $X;",
            "threadIdx.x",
            "F2($A, $B)",
        ),
        *(
            "if ($C) $S",
            "for ($I; $C; $U) { $$$B }",
            "$K<<<$$$C>>>($$$A)",
            "__syncthreads();\n$S",
            "$A ? $B : $C",
        ),
    ],
    "rust": ["$F($$$A)", "$X.$M($$$A)", "$A * $B", "let $V = $X;", "$X?", "if $C { $$$B }", "F2($A, $B)"],
    "python": ["$F($$$A)", "$A.$B", "$A + $B", "$V = $X", "if $C:\n    $$$B", "F2($A, $B)", "-$X"],
}
CASES = [(language, pattern) for language, patterns in PATTERNS.items() for pattern in patterns]


def samples(language):
    suffix = {"cuda": "cu", "rust": "rs", "python": "py"}[language]
    paths = [p for p in sorted(FIXTURES.rglob(f"*.{suffix}")) if "target" not in p.parts][:2]
    generated = FUNCTIONS[language].format(random_code(random.Random(2), language, 6))
    return {
        f"{i}.{suffix}": text for i, text in enumerate([generated, *(p.read_text()[:6000] for p in paths)])
    }


@pytest.mark.parametrize(("language", "pattern"), CASES)
def test_an_identity_rewrite_changes_no_byte(language, pattern):
    files = samples(language)
    result = run(step(language, f"{pattern} ==> {pattern}"), files)
    assert (result.files, result.changes, result.errors) == (files, [], [])


@pytest.mark.parametrize(("language", "pattern"), CASES)
def test_the_search_by_token_finds_what_a_plain_walk_finds(language, pattern):
    compiled = Pattern(language, pattern)
    for text in samples(language).values():
        walked = [match for root in document(language, text).roots for match in compiled.matches(root)]
        searched = compiled.matches(document(language, text))
        assert sorted((m.start, m.end) for m in searched) == sorted((m.start, m.end) for m in walked)


@pytest.mark.parametrize("language", ["cuda", "rust", "python"])
@pytest.mark.parametrize(
    "pattern", ["F1($X)", "F2($A, $B)", "$A * $B", "$A + F1($B)", "$F($A, $$$B)", "$A - $A"]
)
def test_match_sets_equal_those_of_ast_grep(language, pattern, tmp_path):
    program = shutil.which("ast-grep", path=str(Path(sys.executable).parent))
    if not program:
        pytest.skip("ast-grep is not installed")
    code = FUNCTIONS[language].format(random_code(random.Random(3), language, 60))
    # ast-grep lets a comment spoil a match, and misreads `(a) - b` and `a < b ... >` in C++.
    code = re.sub(r"/\* c \*/|# c", "", code)
    if language == "cuda":
        code = re.sub(r"(?<!\w)\((?=F|[abc]\))", "(0 | ", code).replace("<", "%")
    rule = {"id": "r", "language": language.replace("cuda", "cpp"), "rule": {"pattern": pattern}}
    if language == "cuda":
        kind = "call_expression" if pattern.endswith(")") and pattern[2] == "(" else "binary_expression"
        rule["rule"]["pattern"] = {"context": f"int x = {pattern};", "selector": kind}
    command = [program, "scan", "--inline-rules", json.dumps(rule), "--stdin", "--json"]
    theirs = json.loads(
        subprocess.run(command, input=code, capture_output=True, text=True, cwd=tmp_path).stdout
    )
    spans = {tuple(found["range"]["byteOffset"].values()) for found in theirs}
    ours = Pattern(language, pattern).matches(document(language, code))
    if "$$$" in pattern:  # there, ast-grep insists on the comma
        ours = [match for match in ours if match["B"].nodes]
    assert {(match.start, match.end) for match in ours} == spans


WORDS = {
    "cuda": 'f ( ) $A $B $$$R $_ , ; { } + - * < > if else for = [ ] :: . a 1 return float <<< >>> /*c*/ //c\n "s" #',
    "rust": 'f ( ) $A $B $$$R $_ , ; { } + - * < > if else let = [ ] :: . a 1 return ! ? | as & //c\n "s" #',
    "python": "f ( ) $A $B $$$R $_ , ; { } + - * < : if else for in = [ ] . a 1 return \n \n\t #c\n 's' @",
}
TARGETS = {
    "cuda": "#define M(a) if (a) f(a, 1)\nfloat f(float a) {\n  if (a) f(a); else a = -a * f(); // c\n"
    "  for (;;) { f<<<1, a>>>(a[1], a.a); }\n  return a + 1;\n}\n",
    "rust": "fn f(a: u8) -> u8 {\n  let a = f(a, 1)?;\n  if a < 1 { f(); } else { a.f() } // c\n"
    "  f!(-a * 1);\n  a + 1\n}\n",
    "python": "@f\ndef f(a):\n  if a: f(a, a=1); a = -a\n  for a in f():  # c\n    a.f(a[1], 's')\n  return a + 1\n",
}


def mutated(rng, language, text):
    words = re.findall(r"\$*\w+|\s+|.", text)
    for _ in range(rng.randrange(3)):
        index = rng.randrange(len(words) + 1)
        words[index : index + rng.randrange(2)] = rng.choices(WORDS[language].split(" "), k=rng.randrange(3))
    return "".join(words)


def fuzz(language, seed, rounds):
    """How many random steps loaded. None may crash."""
    rng, loaded = random.Random(seed), 0
    seeds = [re.sub(r"\$[C-Z]", "$B", pattern) for pattern in PATTERNS[language]] + [
        "a",
        "$A",
        "f($$$R)",
        "return $A",
    ]
    for _ in range(rounds):
        pattern = mutated(rng, language, rng.choice(seeds))
        action = rng.choice(["replace", "replace", "replace", "insert_before", "insert_after"])
        text = mutated(rng, language, rng.choice([pattern, pattern, "f(a)", "$A", ""]))
        rule = step(language, pattern, allow_side_effects=rng.random() < 0.5, **{action: text})
        try:
            run(rule, TARGETS[language], language=language)
        except KernpatchError:
            continue
        except Exception as error:
            raise AssertionError(rule) from error
        loaded += 1
    return loaded


@pytest.mark.parametrize("language", ["cuda", "rust", "python"])
def test_random_patterns_and_templates_never_crash(language):
    assert fuzz(language, 0, 80) > 10


@pytest.mark.slow
@pytest.mark.parametrize("language", ["cuda", "rust", "python"])
def test_many_random_patterns_and_templates_never_crash(language):
    assert fuzz(language, 1, 1000) > 100
