"""Statements under a head that the tree does not show: a macro, or a loop in an `#if`."""

import pytest

from support.patterns import Refused, check, step

DEFINES = (
    "#define ITEMS(i, n) for (int i = 0; i < (n); ++i)\n#define ALL(i) ITEMS(i, 9)\n"
    "#define LEADER if (threadIdx.x == 0)\n#define DONE(x) { finish(x); }\n"
)
RULES = {
    "{ step(y); sync(); }": step("cuda", "step($A);", insert_after="sync();"),
    "{ sync(); step(y); }": step("cuda", "step($A);", insert_before="sync();"),
    "{ a(y); b(y); }": step("cuda", "step($A); ==> a($A); b($A);"),
    "{}": step("cuda", "step($A); ==> "),
    "next(y);": step("cuda", "step($A) ==> next($A)"),
}


def kernel(body):
    return f"{DEFINES}void run() {{\n{body}\n  end();\n}}\n"


@pytest.mark.parametrize("result", RULES)
@pytest.mark.parametrize(
    "body",
    [
        "  ITEMS(i, n) @",
        "  ALL(i) @",
        "  LEADER @",
        "  CUDA_KERNEL_LOOP(i, n) @",
        "  ON_LANE(0) @",
        "  if (n) ITEMS(i, n) ITEMS(j, n) @",
        "#if A\n  first();\n#else\n  for (;;)\n#endif\n    @",
        "#if A\n  while (n)\n#else\n  first();\n#endif\n    @",
        "  for (;;)\n#if A\n    @\n#else\n    @\n#endif",
        "  ITEMS(i, n)\n#if A\n    other();\n#else\n    @\n#endif",
        "#define TWICE ITEMS(i, 2) @",
    ],
)
def test_a_body_stays_one_statement(body, result):
    check(
        RULES[result],
        kernel(body.replace("@", "step(y);")),
        kernel(body.replace("@", result)),
        whole_file=True,
    )


@pytest.mark.parametrize("head", ["ITEMS(i, n)", "LEADER", "FROM_A_HEADER(i)"])
def test_a_body_on_its_own_line_gets_braces_as_people_write_them(head):
    before, after = f"  {head}\n    step(y);", f"  {head} {{\n    step(y);\n    sync();\n  }}"
    check(RULES["{ step(y); sync(); }"], kernel(before), kernel(after), whole_file=True)


@pytest.mark.parametrize("macro", ["DONE(y)", "CUDA_CHECK(f(y))", "#if A\n  first();\n#endif"])
def test_a_whole_statement_heads_nothing(macro):
    before = f"  {macro}\n  step(y);"
    check(RULES["{ step(y); sync(); }"], kernel(before), kernel(f"{before}\n  sync();"), whole_file=True)


def test_nothing_comes_between_a_head_and_its_body():
    rule = step("cuda", "ITEMS($$$)", insert_after="sync();")
    check(rule, kernel("  ITEMS(i, n)\n    step(y);"), Refused("for its body"), whole_file=True)


def test_a_run_of_statements_does_not_leave_a_body():
    check(
        step("cuda", "step($A); end(); ==> both($A);"),
        kernel("  ITEMS(i, n) step(y);"),
        None,
        whole_file=True,
    )


def test_a_macro_for_a_type_still_declares():
    check(RULES["next(y);"], kernel("  VECTOR(float, 4) step(y);"), None, whole_file=True)


def test_a_body_that_is_an_if_directive_is_not_moved():
    body = "  while (n)\n#if A\n    a();\n#else\n    b();\n#endif"
    check(
        step("cuda", "while ($C) $B ==> do $B while ($C);"), kernel(body), Refused("braces"), whole_file=True
    )
