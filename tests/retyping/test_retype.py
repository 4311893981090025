"""`retype`, through the codemod that the docs show."""

import re

import pytest

from kernpatch import CannotEdit, Project, retype
from kernpatch.analysis.ctype import DOUBLE, FLOAT, HALF, INT64, UINT64
from kernpatch.analysis.facts import facts
from kernpatch.model.snapshot import Snapshot
from kernpatch.testing import assert_rewrites, assert_unchanged
from support.cli import CHECKOUT
from support.nvcc import compile_with_nvcc

HEAD = """#include <stdint.h>
#include <stdio.h>
__device__ float pick(int v) { return v; }
__device__ float pick(float v) { return v; }
template <class T> __device__ void bump(T& v) { ++v; }
#define SHOW() printf("total")
#define RESET() total = 0
#define RESTART() RESET()
"""
CASES = [
    (
        "float a = 1, total = 0.1f, b = a; *y = expf(total) + b;",
        "float a = 1;\n  double total = 0.1;\n  float b = a; *y = exp(total) + b;",
    ),
    ("float total = *y; *y = pick(total);", "double total = *y; *y = pick(static_cast<float>(total));"),
    ("float total = *y; SHOW(); *y = total;", "double total = *y; SHOW(); *y = total;"),
    (
        "int a,total = n; *y = min(total, n - 1);",
        "int a; int64_t total = n; *y = min(total, (int64_t)(n - 1));",
    ),
    (
        "int total = n; *y = pick(1 + min(total, n - 1));",
        "int64_t total = n; *y = pick((int)(1 + min(total, (int64_t)(n - 1))));",
    ),
    ("int total = threadIdx.x - 1; *y = total;", "int64_t total = (int64_t)threadIdx.x - 1; *y = total;"),
    (
        "int total = n; y[total + (threadIdx.x - 1)] = 0;",
        "int64_t total = n; y[total + ((int64_t)threadIdx.x - 1)] = 0;",
    ),
    (
        'for (int total = 0, j = 0; j < n; ++j) printf("%d", j);',
        'for (int64_t total = 0, j = 0; j < n; ++j) printf("%d", (int)j);',
    ),
]


@pytest.fixture(scope="module")
def codemod():
    section = (CHECKOUT / "docs/codemods.md").read_text().partition("## Retyping a variable")[2]
    names = {"__name__": __name__}
    exec(re.search(r"(?s)```python\n(.*?)```", section)[1], names)
    return names["WideTotals"]


def kernel(body, name="k"):
    return f"__global__ void {name}(float* y, int n) {{\n  {body}  // é\n}}\n"


@pytest.mark.parametrize(("before", "after"), CASES)
def test_a_variable_is_widened_with_all_that_depends_on_it(codemod, before, after):
    assert_rewrites(codemod, HEAD + kernel(before), HEAD + kernel(after))


def test_the_results_compile(tmp_path):
    compile_with_nvcc(HEAD + "".join(kernel(after, f"k{n}") for n, (_, after) in enumerate(CASES)), tmp_path)


def test_int64_t_gets_its_header(codemod):
    head = "#include <stdio.h>\n"
    after = head + "#include <stdint.h>\n" + kernel("int64_t total = n;")
    assert_rewrites(codemod, head + kernel("int total = n;"), after)


@pytest.mark.parametrize("old", ["float", "int"])
@pytest.mark.parametrize(
    ("use", "reason"),
    [
        ("auto* p = &total;", "its address escapes on line"),
        ("auto& r = total;", "a reference to it escapes on line"),
        ("bump(total);", "a reference to it escapes to `bump`"),
        ("*y = sizeof(total);", "sizeof or decltype"),
        ('asm("mov.b32 %0, 0;" : "=r"(total));', "inline assembly writes to it"),
        ("RESTART();", "the macro `RESTART` uses it by name"),
    ],
)
def test_what_is_tied_to_its_type_is_refused(codemod, old, use, reason):
    assert_unchanged(codemod, HEAD + kernel(f"{old} total = n; {use}"), refused=reason)


@pytest.mark.parametrize(
    ("name", "to", "reason"),
    [
        ("n", INT64, "a parameter"),
        ("s", DOUBLE, "shared memory"),
        ("f", FLOAT, "not a wider form"),
        ("f", INT64, "not a wider form"),
        ("i", UINT64, "not a wider form"),
        ("h", INT64, "cannot be replaced"),
    ],
)
def test_only_a_local_gets_only_a_wider_type(name, to, reason):
    code = kernel("__shared__ float s[4]; float f; int i; short h;")
    project = Project(Snapshot.of({"a.cu": code.encode()}))
    types = facts(project, project.document("a.cu").functions[0])
    variables = [variable for variable in types.scopes.variables if variable.name == name]
    with pytest.raises(CannotEdit, match=reason):
        retype(types, variables, to)
    with pytest.raises(ValueError, match="half"):
        retype(types, variables, HALF)
