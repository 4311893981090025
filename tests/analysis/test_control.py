import pytest

from kernpatch import Project
from kernpatch.analysis.calls import calls
from kernpatch.analysis.control import exits, following, guards, head_of, loops
from kernpatch.model.snapshot import Snapshot

MACROS = """\
#define EACH_ITEM(i, n) for (int i = threadIdx.x; i < (n); i += blockDim.x)
#define ALL_ITEMS(i) EACH_ITEM(i, 8)
#define PAIRS(n, i, j) for (int i = 0; i < n; ++i) \\
  for (int j = 0; j < n; ++j)
#define FOREVER while (true)
#define LOOP_GUARD(c) if (c)
#define WAIT_LOOP(c) do { poll(); } while (c)
"""


def place(body):
    """A project, and the call of `here` in `body`."""
    code = f'#include "macros.h"\n__device__ void f(int a, int b) {{\n{body}\n}}\n'
    project = Project(Snapshot.of({"a.cu": code.encode(), "macros.h": MACROS.encode()}))
    return project, next(calls(project.document("a.cu"), "here"))


@pytest.mark.parametrize(
    ("body", "tests", "repeats"),
    [
        ("if (a) b = 0; else here();", ["(a)"], 0),
        ("if (here()) b = 0;", [], 0),
        ("b = a ? 0 : b && here();", ["b", "a"], 0),
        ("while (a) for (int i = here(); i < b; ++i) {}", ["(a)"], 1),
        ("while (a) for (int i = 0; here(); ++i) {}", ["here()", "(a)"], 2),
        ("EACH_ITEM(i, a) { here(); }", ["EACH_ITEM(i, a)"], 1),
        ("EACH_ITEM(i, a) {}\nhere();", [], 0),
        ("ALL_ITEMS(i)\n  here();", ["ALL_ITEMS(i)"], 1),
        ("FOREVER { here(); }", ["FOREVER"], 1),
        ("if (b) EACH_ITEM(i, a) { here(); }", ["EACH_ITEM(i, a)", "(b)"], 1),
        ("LOOP_GUARD(a)\nEACH_ITEM(i, b) { here(); }", ["EACH_ITEM(i, b)", "LOOP_GUARD(a)"], 1),
        ("WAIT_LOOP(a)\n{ here(); }", [], 0),
        ("LIBRARY_LOOP(i, a) { here(); }", ["LIBRARY_LOOP(i, a)"], 1),
        ("LIBRARY_SECTION(a) { here(); }", ["LIBRARY_SECTION(a)"], 0),
        ("LIBRARY_LOOP(i, a);\n{ here(); }", [], 0),
    ],
)
def test_guards_and_loops(body, tests, repeats):
    project, call = place(body)
    assert [guard.test.text for guard in guards(project, call)] == tests
    assert len(loops(project, call)) == repeats


@pytest.mark.parametrize(
    ("head", "indices"), [("PAIRS(a, x, y)", ("x", "y")), ("ALL_ITEMS(x)", ("x",)), ("MY_LOOP(x, a)", ("x",))]
)
def test_the_indices_of_a_macro(head, indices):
    project, call = place(f"{head} {{ here(); }}")
    assert head_of(project, call.parent.parent).indices == indices


@pytest.mark.parametrize(
    ("body", "skipped"),
    [
        ("if (a) return;\nhere();", True),
        ("here();\nif (a) return;", False),
        ("EACH_ITEM(i, b) { here(); if (a) return; }", True),
        ("EACH_ITEM(i, b) { here(); if (a) break; }", True),
        ("EACH_ITEM(i, b) { here(); if (a) continue; }", False),
        ("while (b) { EACH_ITEM(i, b) { if (a) break; } here(); }", False),
        ("while (b) { switch (a) { case 0: break; } here(); }", False),
        ("auto g = [&] { return; };\nhere();", False),
        ("return here();", False),
        ("// return\nhere();", False),
    ],
)
def test_what_a_jump_skips(body, skipped):
    project, call = place(body)
    function = call.document.function_at(call.start)
    assert any(early.skips(call) for early in exits(project, function)) == skipped


@pytest.mark.parametrize("head", ["while (a)", "EACH_ITEM(i, a)"])
def test_a_break_goes_on_after_its_loop(head):
    project, call = place(f"{head} {{ if (b) {{ here(); break; }} no(); }}\nyes();\nreturn;\nno();")
    assert [statement.text for statement in following(project, call)] == ["yes();", "return;"]
