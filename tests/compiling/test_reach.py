import pytest

from kernpatch.validate.cuda import BuildError, BuildOptions, KernelRef, same_code
from kernpatch.validate.select.compare import changes
from kernpatch.validate.select.conclude import reach
from support.building import builder

OPTIONS = BuildOptions()


def versions(code, old, new):
    files = {"k.cu": code} if isinstance(code, str) else code
    paths = [path for path, text in files.items() if old in text]
    assert paths
    return builder(files), builder({path: text.replace(old, new) for path, text in files.items()}), paths


def reached(code, old, new):
    return reach(*versions(code, old, new), OPTIONS)


def names(found):
    return [kernel.ref.name for kernel in found.kernels]


def evidence(side):
    return {change.line[1]: sorted(line for _, line in change.evidence) for change in side}


LIBRARY = {
    "src/util.cuh": """
        #define SCALE 2.0f
        constexpr int STEP = 1;
        __device__ float twice(float v) { return v * SCALE; }
        __device__ double twice(double v) { return v + v + 1; }
        __device__ float spare(float v) { return v - 4; }
        template <class T> __device__ T never(T v) { return v - 5; }
        """,
    "src/a.cu": """
        #include "util.cuh"
        __global__ void scaled(float* x) { x[0] = twice(x[1]); }
        __global__ void doubled(double* x) { x[0] = twice(x[1]); }
        __global__ void stepped(float* x) {
          x[0] = x[STEP];  // the next one
        }
        """,
}


@pytest.mark.parametrize(
    ("old", "new", "kernel", "line"),
    [
        ("v * SCALE", "v / SCALE", "scaled", ("src/util.cuh", 3)),
        ("SCALE 2.0f", "SCALE 3.0f", "scaled", ("src/util.cuh", 3)),
        ("v + v + 1", "v + v + 2", "doubled", ("src/util.cuh", 4)),
        ("STEP = 1", "STEP = 2", "stepped", ("src/a.cu", 5)),
    ],
)
def test_a_header_reaches_only_the_kernels_that_use_the_changed_code(old, new, kernel, line):
    found = reached(LIBRARY, old, new)
    assert names(found) == [kernel]
    assert [change.evidence for change in found.kernels[0].after] == [{line}]
    assert not found.unreached and not found.kernels[0].uncompiled


@pytest.mark.parametrize(
    ("old", "new"), [("the next one", "another"), ("x[0] = x[STEP];", "x[0]\n  =\n x[STEP] /* so */ ;")]
)
def test_comments_and_layout_reach_nothing(old, new):
    found = reached(LIBRARY, old, new)
    assert not found.kernels and not found.unreached


@pytest.mark.parametrize(
    ("old", "line", "reason"), [("v - 4", 5, "uses `spare`"), ("v - 5", 6, "instantiates `never`")]
)
def test_device_code_in_no_kernel_is_reported(old, line, reason):
    found = reached(LIBRARY, old, "v")
    assert not found.kernels
    assert [(u.path, u.lines) for u in found.unreached] == [("src/util.cuh", (line,))]
    assert reason in found.unreached[0].reason


SUM = """
    __global__ void k(const float* x, float* out, int n) {
      float sum = 0.0f;
      for (int i = 0; i < n; ++i) {
        sum += x[i];
      }
      if (n == 12345) {
        out[1] = 7;
        out[2] = x[9];
      }
    #ifdef FAST
      sum *= 2;
    #endif
      out[0] = sum;
    }
    """


def test_a_declaration_is_shown_by_the_lines_that_use_it():
    (kernel,) = reached(SUM, "sum = 0.0f", "sum = 1.0f").kernels
    assert set(evidence(kernel.after)[2]) <= {2, 4, 13} and evidence(kernel.after)[2]


def test_a_deleted_line_has_its_evidence_in_the_original():
    (kernel,) = reached(SUM, "        out[1] = 7;\n", "").kernels
    assert (evidence(kernel.before), kernel.after) == ({7: [7]}, ())


@pytest.mark.parametrize(("old", "new"), [("sum *= 2", "sum *= 3"), ("      sum *= 2;\n", "")])
def test_an_inactive_arm_is_not_compiled(old, new):
    (kernel,) = reached(SUM, old, new).kernels
    assert kernel.uncompiled == (("k.cu", 11),)


def test_a_flipped_condition_changes_the_lines_it_lets_in():
    (kernel,) = reached(SUM, "#ifdef", "#ifndef").kernels
    assert list(evidence(kernel.after)) == [11]


def test_a_macro_in_an_inactive_arm_concerns_the_kernels_that_use_it():
    code = "#ifdef BIG\n#define N 64\n#else\n#define N 8\n#endif\n__global__ void k(int* x) { *x = N; }"
    assert reached(code, "64", "128").kernels[0].uncompiled == (("k.cu", 2),)


def test_a_kernel_in_an_inactive_arm_is_reported():
    found = reached("#ifdef BIG\n__global__ void k(int* x) { *x = 5; }\n#endif", "5", "6")
    assert not found.kernels and "`#if` at k.cu:1" in found.unreached[0].reason


BRANCHES = """
    template <int MODE> __global__ void k(float* x) {
      float v = x[0];
      if constexpr (MODE == 5) v = 1; else v *= 2;
      if constexpr (MODE == 6) {
        v = 3;
      }
      x[1] = v;
    }
    void run(float* x) {
      k<0><<<1, 1>>>(x); k<1><<<1, 1>>>(x); k<2><<<1, 1>>>(x); k<3><<<1, 1>>>(x); k<6><<<1, 1>>>(x);
    }
    """


def test_a_discarded_branch_is_not_compiled_though_its_line_has_code():
    assert {kernel.uncompiled for kernel in reached(BRANCHES, "v = 1;", "v = 4;").kernels} == {(("k.cu", 3),)}


def test_instantiations_are_added_until_the_change_is_compiled():
    found = reached(BRANCHES, "v = 3;", "v = 4;")
    assert names(found) == ["k<6>"] and not found.kernels[0].uncompiled


def test_one_named_instantiation_answers_for_itself():
    before, after, paths = versions(BRANCHES, "v = 3;", "v = 4;")
    assert changes(before, after, KernelRef("k.cu", "k<0>"), OPTIONS, paths).uncompiled == (("k.cu", 5),)
    assert changes(before, after, KernelRef("k.cu", "k<6>"), OPTIONS, paths).after


def test_kernels_made_by_macros_name_the_lines_of_the_macro():
    files = {
        "ops.cuh": "#define OP(name, T, f) \\\n__global__ void name##_k(T* x) { \\\n  T v = "
        "x[0]; \\\n  x[1] = f; \\\n}",
        "k.cu": '#include "ops.cuh"\nOP(neg, float, -v)\nOP(sq, int, v * v)',
    }
    found = reached(files, "x[1]", "x[2]")
    assert [(k.ref.name, k.defined_in, k.line) for k in found.kernels] == [
        ("neg_k", "k.cu", 2),
        ("sq_k", "k.cu", 3),
    ]
    assert found.kernels[0].after[0].evidence == {("ops.cuh", 4)}
    assert names(reached(files, "v * v", "v * v * v")) == ["sq_k"]


def test_a_kernel_in_a_header_is_compiled_once_by_the_file_that_launches_it():
    files = {
        "k.cuh": "template <class T> __global__ void k(T* x) { x[0] += 1; }",
        "a.cu": '#include "k.cuh"',
        "b.cu": '#include "k.cuh"\nvoid run(short* x) { k<<<1, 1>>>(x); }',
    }
    (kernel,) = reached(files, "+= 1", "+= 2").kernels
    assert (kernel.ref, kernel.defined_in) == (KernelRef("b.cu", "k<short>"), "k.cuh")


def test_new_removed_and_renamed_kernels():
    code = "__global__ void first(int* x) { *x = 1; }"
    assert {k.ref.name: k.status for k in reached(code, "first", "second").kernels} == {"second": "changed"}
    found = reached(code, "first(int* x) { *x = 1;", "second(float* y, int n) { y[n] += y[0];")
    assert {k.ref.name: k.status for k in found.kernels} == {"second": "new", "first": "removed"}
    assert not found.unreached


LAUNCH = """
    #define WIDTH 4
    template <int W> __global__ void k(float* x) { x[threadIdx.x] = W; }
    void run(float* x, int n) {
      int blocks = n / 128;
      int unrelated = 3;
      k<WIDTH><<<blocks, 128>>>(x);
    }
    """


def test_a_launch_and_what_feeds_it_reach_the_kernel():
    assert reached(LAUNCH, "n / 128", "n / 256").kernels[0].launch_changed
    assert not reached(LAUNCH, "unrelated = 3", "unrelated = 4").kernels


def test_a_changed_template_argument_pairs_the_two_instantiations():
    (kernel,) = reached(LAUNCH, "WIDTH 4", "WIDTH 8").kernels
    assert (kernel.before_ref.name, kernel.ref.name) == ("k<4>", "k<8>")


@pytest.mark.parametrize(("old", "new"), [("sum += x[i];", "sum += y[i];"), ("#endif", "")])
def test_a_kernel_that_no_longer_compiles_is_still_reached(old, new):
    before, after, paths = versions(SUM, old, new)
    found = reach(before, after, paths, OPTIONS)
    assert [kernel.status for kernel in found.kernels] == ["changed"] and not found.unreached
    with pytest.raises(BuildError, match=r"k\.cu:\d+"):
        after.build(found.kernels[0].ref, OPTIONS)


def test_same_code_ignores_lines_and_nothing_else():
    code = "__global__ void k(float* x, int n) { assert(n > 0); x[0] = x[1] * 3; }"
    one, moved, other = (
        builder(text).build(KernelRef("k.cu", "k"), OPTIONS)
        for text in (code, "\n\n\n" + code, code.replace("3", "5"))
    )
    assert one.ptx != moved.ptx and same_code(one, moved) and not same_code(one, other)


def test_every_changed_function_that_is_a_template_argument_is_compiled():
    code = "".join(f"__device__ int f{n}(int v) {{ return v * {n + 2} + 100; }}\n" for n in range(5))
    code += "template <auto f> __global__ void k(int* x) { *x = f(*x); }\n"
    code += "void run(int* x) {" + "".join(f"k<f{n}><<<1, 1>>>(x);" for n in range(5)) + "}"
    found = reached(code, "100", "101")
    assert names(found) == [f"k<f{n}>" for n in range(5)] and not found.unreached


def test_a_header_that_is_newly_included_is_no_changed_code():
    files = {"h.cuh": "__device__ int spare(int v) { return v; }\n", "k.cu": "// here\n" + LAUNCH}
    assert not reached(files, "// here", '#include "h.cuh"').unreached
    assert reached(files, "// here", "__device__ int added(int v) { return v; }").unreached


def test_an_include_guard_leaves_nothing_out():
    header = "#ifndef H\n#define H\n__device__ int f(int v) { return v + 1; }\n#endif\n"
    code = '#include "h.cuh"\n#include "h.cuh"\n__global__ void k(int* x) { *x = f(*x); }\n'
    found = reached({"h.cuh": header, "k.cu": code}, "+ 1", "+ 2")
    assert names(found) == ["k"] and not found.kernels[0].uncompiled and not found.unreached


def test_an_added_do_loop_does_not_hide_a_discarded_branch():
    code = "__global__ void k(int* x) {\n *x = 1;\n}"
    new = "do { x[1] += x[2]; } while (x[1] < 9);\n if (sizeof(*x) == 1) {\n x[3] = 2;\n }"
    (kernel,) = reached(code, "*x = 1;", new).kernels
    assert ("k.cu", 4) in kernel.uncompiled and ("k.cu", 2) not in kernel.uncompiled
