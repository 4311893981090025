import pytest

import kernpatch
from kernpatch import RecipeError
from kernpatch.testing import assert_rewrites, assert_unchanged, run
from support.patterns import Refused, check, document, in_function, step

RULE = "f($X) ==> g($X)"
CONDITIONS = [
    ("cuda", {"where": {"X": {"not": {"kind": "number_literal"}}}}, "f(1); f(a);", "f(1); g(a);"),
    ("cuda", {"where": {"$X": {"regex": "^d_"}}}, "f(d_a); f(h_d_a);", "g(d_a); f(h_d_a);"),
    (
        "cuda",
        {"where": {"X": {"match": ["$A + $B", "-$A"]}}},
        "f(a + b); f(-a); f(a);",
        "g(a + b); g(-a); f(a);",
    ),
    (
        "cuda",
        {"where": {"X": {"any": [{"kind": "identifier"}, {"has": "i"}]}}},
        "f(a); f(a[i]); f(a[j]);",
        "g(a); g(a[i]); f(a[j]);",
    ),
    (
        "cuda",
        {"inside": "for ($$$) $_"},
        "f(1); for (;;) { if (a) f(2); }",
        "f(1); for (;;) { if (a) g(2); }",
    ),
    (
        "cuda",
        {"inside": "for (int $X = $_; $_; $_) $_"},
        "for (int i = 0; a; b) f(i), f(j);",
        "for (int i = 0; a; b) g(i), f(j);",
    ),
    (
        "cuda",
        {"inside": "lock(); $$$ unlock();"},
        "f(1); lock(); a(); f(2); unlock(); f(3);",
        "f(1); lock(); a(); g(2); unlock(); f(3);",
    ),
    (
        "cuda",
        {"not_inside": ["CHECK($$$)", {"kind": "if_statement"}]},
        "CHECK(f(1)); if (a) f(2); f(3);",
        "CHECK(f(1)); if (a) f(2); g(3);",
    ),
    ("cuda", {"has": "threadIdx.x"}, "f(a[threadIdx.x]); f(b);", "g(a[threadIdx.x]); f(b);"),
    ("cuda", {"not_has": {"kind": "number_literal"}}, "f(a + 1); f(b);", "f(a + 1); g(b);"),
    (
        "cuda",
        {"not_followed_by": "check($X)"},
        "f(a); OK(check(a)); f(b); check(c); f(d);",
        "f(a); OK(check(a)); g(b); check(c); g(d);",
    ),
    ("cuda", {"not_followed_by": "check();"}, "f(a); if (b) check();", "g(a); if (b) check();"),
    ("cuda", {"preceded_by": "sync();"}, "f(a); sync(); f(b);", "f(a); sync(); g(b);"),
    ("rust", {"inside": "unsafe { $$$ }"}, "f(1); unsafe { f(2) }", "f(1); unsafe { g(2) }"),
    ("rust", {"not_followed_by": "$_.sync()"}, "f(1); dev.sync()?; f(2);", "f(1); dev.sync()?; g(2);"),
    ("python", {"where": {"X": {"kind": ["Integer", "string"]}}}, "f(1); f('a'); f(b)", "g(1); g('a'); f(b)"),
    (
        "python",
        {"inside": "with torch.no_grad():\n    $$$"},
        "f(1)\nwith torch.no_grad(): f(2)",
        "f(1)\nwith torch.no_grad(): g(2)",
    ),
    (
        "python",
        {"not_followed_by": "sync()"},
        "f(1); sync()\nf(2)\nsync()\nf(3)",
        "f(1); sync()\nf(2)\nsync()\ng(3)",
    ),
]


@pytest.mark.parametrize(("language", "keys", "before", "after"), CONDITIONS)
def test_conditions(language, keys, before, after):
    check(step(language, RULE, **keys), before, after)


def test_a_condition_can_capture():
    check(
        step("cuda", "f() ==> g($I)", inside="for (int $I = 0; $_; $_) $_"),
        "for (int k = 0; a; b) f();",
        "for (int k = 0; a; b) g(k);",
    )


@pytest.mark.parametrize(
    ("language", "kind", "template", "before", "after"),
    [
        ("cuda", "while_statement", "tick(); $S", "if (a) while (b) {}", "if (a) { tick(); while (b) {} }"),
        ("python", "While", "with t():\n    $S", "while b:\n    c()", "with t():\n    while b:\n        c()"),
    ],
)
def test_any_statement_of_a_kind(language, kind, template, before, after):
    check(step(language, f"$S ==> {template}", where={"S": {"kind": kind}}), before, after)


def test_any_node_of_a_kind():
    rule = step("cuda", "$X ==> T($X)", where={"X": {"kind": "number_literal", "regex": r"\."}})
    check(rule, "y = 0.5 * x + 1;", "y = T(0.5) * x + 1;")


@pytest.mark.parametrize(
    ("space", "before", "changes"),
    [
        ("device", "void h() { f(1); }", False),
        ("device", "__global__ void k() { f(1); }", True),
        ("device", "struct S { __device__ int m() { return f(1); } };", True),
        ("device", "void h() { each([] __device__ (int i) { f(i); }); }", True),
        ("host", "void h() { each([] __device__ (int i) { f(i); }); }", False),
        ("host", "void h() { f(1); }", True),
        ("device", "#define K(n) __global__ void n() { f(1); }", True),
        ("device", "#define F f(1)\n__global__ void k() { F; }", True),
        ("device", "#define F f(1)\nvoid h() { F; }", False),
        ("device", "#define F f(1)", Refused("may be used in host code")),
        ("device", "__host__ __device__ void b() { f(1); }", Refused("host code too")),
        ("device", "__host__ __device__ void b() {\n#ifdef __CUDA_ARCH__\nf(1);\n#endif\n}", True),
        ("device", "__host__ __device__ void b() {\n#ifndef __CUDA_ARCH__\nf(1);\n#endif\n}", False),
    ],
)
def test_space(space, before, changes):
    after = before.replace("f(1", "g(1").replace("f(i", "g(i") + "\n" if changes is True else changes or None
    check(step("cuda", RULE, space=space), before + "\n", after, whole_file=True)


def test_function():
    code = "template <class T> struct S { void load() { f(1); } };\nvoid other() { f(2); }\n"
    assert_rewrites(step("cuda", RULE), code, code.replace("f(1)", "g(1)"), function="S::lo*")


def test_a_message_is_a_finding_with_captures_filled_in():
    result = run(
        step("cuda", "pow($X, 2)", message="square $X by hand"), in_function("cuda", "pow(a +\n b, 2);")
    )
    assert [(note.line, note.message) for note in result.findings] == [(2, "square a + b by hand")]


@pytest.mark.parametrize(
    ("keys", "before"),
    [
        ({"replace": "g($X)"}, "f(f(a));"),
        ({"replace": "CHECK(f($X))"}, "f(a); f(b);"),
        ({"replace": "2 * $X"}, "y = f(a + 1) / f(b);"),
        ({"replace": ""}, "f(a); f(b);"),
        ({"insert_after": "sync();"}, "f(a); f(b);"),
    ],
)
def test_expect_holds_on_a_second_run_and_fails_on_other_code(keys, before):
    rule = step("cuda", "f($X)", expect=2, **keys)
    first = run(rule, in_function("cuda", before))
    second = run(rule, first.text)
    assert (len(first.changes), first.errors, second.changes, second.errors) == (2, [], [], [])
    assert run(rule, in_function("cuda", "f(a);")).errors


def test_an_assertion_counts():
    code = in_function("cuda", "double a = 0.0; double b = 0.0;")
    assert not run(step("cuda", "double $V = 0.0;", expect=2), code).errors
    assert "found 2" in run(step("cuda", "double $V = 0.0;", expect=1), code).errors[0]


@pytest.mark.parametrize(
    ("keys", "before", "after"),
    [
        ({"text": "// in float", "replace": "// in double"}, "int a; // in float\n", "int a; // in double\n"),
        ({"text": "// a\n// b", "replace": "// c\n// d"}, "// a\n// b\n", "// c\n// d\n"),
        ({"text": "// sums", "replace": "// sums well"}, "// sums\n", "// sums well\n"),
        ({"text": "// TODO", "replace": ""}, "int a;\n  // TODO\nint b;\n", "int a;\nint b;\n"),
        (
            {"text": "#define N 4", "insert_after": "#define M 2"},
            "#define N 4\n",
            "#define N 4\n#define M 2\n",
        ),
        ({"text": "int a", "insert_before": "static "}, "int a;\n", "static int a;\n"),
        ({"text": "$X", "replace": "$Y"}, "// $X\n", "// $Y\n"),
    ],
)
def test_text(keys, before, after):
    assert_rewrites({**keys, "expect": 1}, before, after)


@pytest.mark.parametrize(
    ("pattern", "keys", "before", "after"),
    [
        (
            "#define N $_",
            {"replace": "#define N 512"},
            "# define  N 256 // wide\n#define N2 1\n",
            "#define N 512 // wide\n#define N2 1\n",
        ),
        (
            "#define N $V",
            {"replace": "#define N (2 * $V)"},
            "#define N a + 1\n#define N(x) x\n",
            "#define N (2 * (a + 1))\n#define N(x) x\n",
        ),
        (
            "#include <old/$H>",
            {"replace": "#include <new/$H>"},
            "#include <old/a.h>\n/*\n#include <old/a.h>\n*/\n",
            "#include <new/a.h>\n/*\n#include <old/a.h>\n*/\n",
        ),
        (
            '#include "a.h"',
            {"insert_after": '#include "b.h"'},
            '#include "a.h" // a\n',
            '#include "a.h" // a\n#include "b.h"\n',
        ),
        (
            "#pragma unroll $$$",
            {"replace": ""},
            "#pragma unroll\n  #pragma unroll 4\n#pragma unrolled\n",
            "#pragma unrolled\n",
        ),
        ("#pragma unroll", {"replace": ""}, "#pragma unroll 4\n", None),
    ],
)
def test_directives(pattern, keys, before, after):
    check(step("cuda", pattern, **keys), before, after, whole_file=True)


def test_text_keeps_to_its_function_and_counts_embedded_code_once():
    code = "void a() { /* x */ }\nvoid b() { /* x */ }\n"
    rule = {"text": "/* x */", "replace": "/* y */", "expect": 1}
    assert_rewrites(rule, code, code.replace("x", "y", 1), function="a")
    host = 'K = RawKernel("__global__ void k() { /* x */ }")\n'
    assert_rewrites(rule, {"a.py": host}, {"a.py": host.replace("x", "y")})
    assert_unchanged({**rule, "language": "rust", "expect": 0}, {"a.cu": code})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"match": "fminf($A, $B)", "replace": "min($A, $C)"}, "`$C` is not captured"),
        ({"match": ["f($A)", "g($B)"], "replace": "$A"}, "`$A` is not captured by `g($B)`"),
        ({"match": "f($_)", "replace": "g($_)"}, "unnamed hole"),
        ({"match": "f($X)", "message": "$Y"}, "`$Y` is not captured"),
        ({"match": "f($X)", "not_inside": "g($Y)", "replace": "$Y"}, "`$Y` is not captured"),
        ({"match": "f($X", "replace": ""}, "1 `(` and 0 `)`"),
        ({"match": "f($x)", "replace": ""}, "capitals"),
        ({"match": "f($$X)", "replace": ""}, "two dollar signs"),
        ({"match": "// note", "replace": ""}, "use `text`"),
        ({"match": "#pragma unroll\nfor (;;) {}", "replace": ""}, "directive"),
        ({"match": "#define A $X", "replace": "#define A $Y"}, "`$Y` is not captured"),
        ({"match": [], "replace": ""}, "empty"),
        ({"match": "f($X)", "replace": "g($X"}, "does not parse"),
        ({"match": "f", "replace": "g(("}, "does not parse"),
        ({"match": "f($X)", "insert_after": "g(;"}, "does not parse"),
        ({"match": "f($X)", "replace": "", "insert_after": "g();"}, "not both"),
        ({"match": "f($X)", "text": "f", "expect": 1}, "exactly one of"),
        ({"match": "f($X)", "replace": "", "where": {"Y": {"regex": "a"}}}, "`$Y`, which nothing captures"),
        ({"match": "f($X)", "replace": "", "where": {"X": {"regex": "("}}}, "no regular expression"),
        ({"match": "f($X)", "replace": "", "where": {"X": {"kind": "numbr_literal"}}}, "`number_literal`?"),
        ({"match": "f($X)", "replace": "", "where": {"X": {}}}, "condition is empty"),
        ({"match": "f($X)", "replace": "", "import": "use a b"}, "no `#include`"),
        ({"match": "f($X)", "replace": "", "language": "rust", "space": "device"}, "`space` is for"),
        ({"match": "f($X)", "replace": "", "language": None}, "needs `language`"),
        ({"match": "(" * 150 + "a" + ")" * 150, "replace": ""}, "limit"),
        ({"match": "a + " * 9000 + "a", "replace": ""}, "limit"),
        ({"text": "a", "inside": "f()", "expect": 1}, "needs `match`"),
    ],
)
def test_a_step_that_cannot_work_fails_at_load(keys, cause):
    with pytest.raises(RecipeError) as error:
        run({k: v for k, v in {"language": "cuda", **keys}.items() if v is not None}, "")
    assert cause in str(error.value)


def test_a_pattern_with_too_many_ways_to_fit_is_refused():
    code = in_function("cuda", f"f({', '.join('a' * 200)}); z;")
    assert (
        "too many ways"
        in run(step("cuda", "f($$$, a, $$$, a, $$$, a, $$$, z, $$$) ==> g()"), code).skipped[0].message
    )


def test_the_helpers_for_codemods():
    code = document("cuda", "void f() { if (a) y = 1 / g(i++); }\n")
    (match,) = kernpatch.Pattern("cuda", "g($X)").matches(code)

    def after(edits):
        text = code.source.data
        for edit in sorted(edits, reverse=True):
            text = text[: edit.start] + edit.text + text[edit.end :]
        return text.decode()

    assert kernpatch.has_side_effects(match["X"].node)
    assert "1 / (a * b);" in after(kernpatch.replace(match.node, "a * b"))
    assert "1 / (2 * i++);" in after(kernpatch.replace(match, "2 * $X"))
    assert "{ s(); y = 1 / g(i++); }" in after(kernpatch.insert_before(match.node, "s();"))
    assert "{ y = 1 / g(i++); s(); }" in after(kernpatch.insert_after(match.node, "s();"))
    assert "g();" in after(kernpatch.delete(match["X"].node))
    assert after(kernpatch.add_import(code, "<a.h>")).startswith("#include <a.h>\n")
    with pytest.raises(kernpatch.CannotEdit, match="value is used"):
        kernpatch.delete(match.node)
