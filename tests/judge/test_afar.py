"""Changes that reach a kernel from a build file, another unit, a `switch` or far away in its own file."""

import pytest

from support.judging import edited, judge_all

FILES = {
    "k.cu": """
#include "sizes.h"
#ifndef GAIN
#define GAIN 1
#endif
__global__ void fill(float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = GAIN / (y[i] + 2);
}
void run(float* y, int n) {
#ifdef LOUD
  puts("run");
#endif
  note(n);
  int blocks = blocks_for(n);
  fill<<<blocks, 256>>>(y, n);
}
""",
    "sizes.h": "int blocks_for(int n);\nvoid note(int n);\n",
    "sizes.cpp": """
#include "sizes.h"
static int above(int n, int step) { return (n + step - 1) / step; }
int blocks_for(int n) { return above(n, 256); }
void note(int n) { last = n; }
""",
    "Makefile": "k: k.cu\n\tnvcc -O2 -DGAIN=2 k.cu\n",
}


@pytest.mark.parametrize(
    ("path", "old", "new", "says"),
    [
        ("Makefile", "GAIN=2", "GAIN=3", "`fill` is now built with `-DGAIN=3`"),
        ("Makefile", " -DGAIN=2", "", "`fill` is now built without `-DGAIN`"),
        ("Makefile", "-O2", "-O2 --use_fast_math", "k.cu is now built with `--use_fast_math`"),
        ("Makefile", "-O2", "-O3 -DLOUD -DUNUSED=1", None),
        ("Makefile", "k: k.cu", "# not --use_fast_math\nk: k.cu", None),
        ("sizes.cpp", "n, 256", "n, 512", "`blocks_for` shapes the launch of `fill`"),
        ("sizes.cpp", "n + step - 1", "n", "`blocks_for` shapes the launch of `fill`"),
        ("sizes.cpp", "{ return above", "{ /* whole blocks */\n  return above", None),
        ("sizes.cpp", "last = n", "last += n", None),
    ],
)
def test_a_change_outside_the_unit_does_not_pass_unseen(path, old, new, says):
    found = judge_all(FILES, {**FILES, path: edited(FILES[path], old, new)})
    assert [(it.verdict, says in it.reason) for it in found] == [("inconclusive", True)] * bool(says)


SWITCH = """
__global__ void one(float* y) { y[threadIdx.x] += 1; }
__global__ void two(float* y) { y[threadIdx.x] += 2; }
__global__ void three(float* y) { y[threadIdx.x] += 3; }
void run(float* y, int k) {
  switch (k) {
    case 1: one<<<1, 32>>>(y); break;
    case 2: { two<<<1, 32>>>(y); break; }
    default: three<<<1, 32>>>(y);
  }
}
"""


@pytest.mark.parametrize(
    ("old", "new", "reached"),
    [
        ("(y); break;\n", "(y);\n", ["two"]),
        ("(y); break; }", "(y); }", ["three"]),
        ("(y); break; }", "(y); return; }", []),
        ("(y); break; }", "(y); } break;", []),
    ],
)
def test_a_lost_break_leads_to_the_next_launch(old, new, reached):
    found = judge_all(SWITCH, edited(SWITCH, old, new))
    assert [(it.kernel, it.verdict) for it in found] == [(it, "inconclusive") for it in reached]


def test_a_lost_break_between_instantiations():
    host = edited(
        SWITCH[SWITCH.index("void run") :], "one<", "add<1><", "two<", "add<2><", "three<", "add<3><"
    )
    code = "template <int N> __global__ void add(float* y) { y[threadIdx.x] += N; }\n" + host
    found = judge_all(code, edited(code, "(y); break;\n", "(y);\n"))
    assert [it.kernel for it in found if it.verdict == "inconclusive"] == ["add<2>"]


def test_a_constant_at_the_far_end_of_a_long_chain():
    chain = "".join(f"constexpr int c{n + 1} = c{n};\n" for n in range(1100))
    code = f"constexpr int c0 = 1;\n{chain}__global__ void fill(int* y) {{ y[threadIdx.x] = c1100; }}\n"
    assert [it.verdict for it in judge_all(code, edited(code, "c0 = 1", "c0 = 2"))] == ["different"]


STEPS = """
#define TIMES(i, n) for (int i = 0; i < n; ++i)
__global__ void add(float* y) { y[threadIdx.x] += 1; }
__global__ void scale(float* y) { y[threadIdx.x] *= 2; }
void run(float* y, float* z, int n) {
  for (int step = 0; step < n; step++) { add<<<1, 32>>>(y); }
  scale<<<1, 32>>>(y);
  add<<<1, 32>>>(z);
}
"""
FIRST, SECOND, THIRD = (line + "\n" for line in STEPS.splitlines()[5:8])


@pytest.mark.parametrize(
    ("edit", "says"),
    [
        (("step = 0", "step = 1"), "is repeated in another way"),
        (("step < n", "step <= n"), "is repeated in another way"),
        (("step++", "step += 2"), "is repeated in another way"),
        (("  scale<<<", "  TIMES(i, n) scale<<<"), "is repeated in another way"),
        (("int step = 0; step < n; step++", "long i = 0; n > i; ++i"), None),
        ((FIRST + SECOND, SECOND + FIRST), "`scale` is now launched before `add`, and both get `y`"),
        (("int n) {\n  for", "int m) {\n  int n = m - 1;\n  for"), "is repeated in another way"),
        ((SECOND + THIRD, THIRD + SECOND), None),
    ],
)
def test_a_launch_that_runs_at_other_times_does_not_pass(edit, says):
    found = [it for it in judge_all(STEPS, edited(STEPS, *edit)) if it.verdict != "identical"]
    assert [(it.verdict, says in it.reason) for it in found] == [("inconclusive", True)] * bool(says)


def test_a_namesake_of_a_helper_shapes_no_launch():
    files = {
        "k.cu": edited(FILES["k.cu"], "blocks_for(n)", "max(n / 256, 1)"),
        "sizes.h": "struct Cpu { static int max(const int* x, int n); };\nvoid note(int n);\n",
        "sizes.cpp": '#include "sizes.h"\nint Cpu::max(const int* x, int n) { return x[0]; }\n',
    }
    assert not judge_all(files, {**files, "sizes.cpp": edited(files["sizes.cpp"], "x[0]", "x[n - 1]")})


def test_launches_that_only_read_one_buffer_may_change_places():
    code = edited(
        STEPS,
        "add(float* y)",
        "add(const float* x, float* y)",
        "scale(float* y)",
        "scale(const float* x, float* y)",
    )
    code = code[: code.index("void run")] + "void run(float* x, float* y, float* z) { %s %s }"
    calls = "add<<<1, 32>>>(x, y);", "scale<<<1, 32>>>(x, z);"
    assert not judge_all(code % calls, code % calls[::-1])
