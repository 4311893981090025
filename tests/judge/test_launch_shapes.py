"""A change that cuts a launch short is seen, wherever the host works the launch out."""

import pytest

from support.judging import edited, judge_all

KERNEL = """
__global__ void k(float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] *= 2;
}
"""
UP, DOWN = "(n + 255) / 256", "n / 256"
DIMS = f"struct Dims {{ dim3 grid, block; }};\nDims shape(int n) {{ return {{dim3({UP}), dim3(256)}}; }}"
# What stands before the host function, and its body. `UP` becomes `DOWN`, or else 256 threads become 128.
FOLLOWED = {
    "a reference": (
        f"void shape(int n, dim3& g) {{ g = {UP}; }}",
        "dim3 g; shape(n, g); k<<<g, 256>>>(y, n);",
    ),
    "a helper's helper": (
        f"int up(int n) {{ return {UP}; }}\nint blocks(int n) {{ return up(n); }}",
        "k<<<blocks(n), 256>>>(y, n);",
    ),
    "a constant's constant": ("const int A = 256;\nconst int B = A;", f"k<<<{UP}, B>>>(y, n);"),
    "an enumerator": ("enum { THREADS = 256 };", f"k<<<{UP}, THREADS>>>(y, n);"),
    "a static member": (
        "struct T { static constexpr int threads = 256; };",
        f"k<<<{UP}, T::threads>>>(y, n);",
    ),
    "a structured binding": (DIMS, "auto [grid, block] = shape(n); k<<<grid, block>>>(y, n);"),
    "a tie": (
        f"std::tuple<int, int> shape(int n) {{ return std::make_tuple({UP}, 256); }}",
        "int grid, block; std::tie(grid, block) = shape(n); k<<<grid, block>>>(y, n);",
    ),
    "a method in its class": (f"struct Op {{ void go(float* y, int n) {{ k<<<{UP}, 256>>>(y, n); }} }};", ""),
}
NOT_FOLLOWED = {
    "a pointer": (f"void shape(int n, int* g) {{ *g = {UP}; }}", "int g; shape(n, &g); k<<<g, 256>>>(y, n);"),
    "a method": (
        f"struct Plan {{ int n; int blocks() const {{ return {UP}; }} }};",
        "Plan plan{n}; k<<<plan.blocks(), 256>>>(y, n);",
    ),
    "a field's default": ("struct C { int threads = 256; };", f"C c; k<<<{UP}, c.threads>>>(y, n);"),
    "a lambda": ("", f"auto up = [](int n) {{ return {UP}; }}; k<<<up(n), 256>>>(y, n);"),
    "a caller": ("void go(float* y, int n, int blocks) { k<<<blocks, 256>>>(y, n); }", f"go(y, n, {UP});"),
    "a default": (f"void go(float* y, int n, int threads = 256) {{ k<<<{UP}, threads>>>(y, n); }}", ""),
    "a binding of what is out of sight": (
        DIMS.replace("{ return", "{ if (int most = limit(n)) return capped(most); return"),
        "auto [grid, block] = shape(n); k<<<grid, block>>>(y, n);",
    ),
}


def source(before, body):
    return f"{KERNEL}{before}\nvoid run(float* y, int n) {{ {body} }}\n"


@pytest.mark.parametrize("name", [*FOLLOWED, *NOT_FOLLOWED])
def test_a_launch_that_leaves_out_elements(name):
    old = source(*(FOLLOWED | NOT_FOLLOWED)[name])
    (row,) = judge_all(old, edited(old, *(("= 256", "= 128") if "= 256" in old else (UP, DOWN))))
    assert row.verdict == ("different" if name in FOLLOWED else "inconclusive")


def test_a_caller_may_choose_another_block_that_the_grid_follows():
    old = source(
        "void go(float* y, int n, int threads) { k<<<n / threads + 1, threads>>>(y, n); }", "go(y, n, 256);"
    )
    assert [row.verdict for row in judge_all(old, edited(old, "256", "128"))] == ["identical"]


def test_a_member_that_the_launch_does_not_use():
    old = source(
        "struct T { static const int threads = 256; int other() { return 1; } };",
        "k<<<n, T::threads>>>(y, n);",
    )
    assert not judge_all(old, edited(old, "return 1", "return 2"))
