"""`change-signature` among defaults, overloads, specializations and code that it cannot see."""

import pytest

from kernpatch.testing import run
from support.signatures import (
    ADD,
    ADDED,
    PLAIN,
    STEP,
    changes,
    host,
    refuses,
)


@pytest.mark.parametrize("arguments", ["y«¦, 1.0f»", "y, «¦1.0f, »3"])
def test_a_default_may_stand_in_the_prototype_alone(arguments):
    header = "__global__ void k(float* y, «¦float by, »int n = 4);\n"
    code = '#include "k.cuh"\n__global__ void k(float* y, «¦float by, »int n) { y[0] = n; }\n'
    changes({"k.cuh": header, "k.cu": code + host(f"k<<<1, 1>>>({arguments});")}, **ADD)


SPECIALIZED = """\
template <class T> __global__ void k(%s) { y[0] = 1; }
template <> __global__ void k<int>(%s) { out[0] = 2; }
void run(float* y, int* z) { k<float><<<1, 1>>>(%s); }
"""


@pytest.mark.parametrize(
    ("options", "lists"),
    [
        ({"order": "n,y"}, ("«T* y, int n¦int n, T* y»", "«int* out, int m¦int m, int* out»", "«y, 1¦1, y»")),
        ({"remove": "n"}, ("T* y«, int n¦»", "int* out«, int¦»", "y«, 1¦»")),
        ({"rename": "n:count"}, ("T* y, int «n¦count»", "int* out, int m", "y, 1")),
        ({"retype": "n:long"}, ("T* y, «int¦long» n", "int* out, «int¦long» m", "y, 1")),
        ({"add": "T by", "value": "1"}, ("T* y«¦, T by»", "int* out«¦, int by»", "y«¦, 1»")),
    ],
)
def test_a_specialization_follows_by_position(options, lists):
    changes(SPECIALIZED % lists, **options)


def test_a_specialization_that_cannot_follow_stops_the_template():
    code = SPECIALIZED.replace("= 2", "= m") % ("T* y, int n", "int* out, int m", "y, 1")
    refuses(code, "`m` is still used", remove="n")


@pytest.mark.parametrize(
    ("overload", "options"),
    [
        ("float* y", {"remove": "n"}),
        ("int m, float* const y", {"order": "n,y"}),
        ("float* y, long m", {"retype": "n:long"}),
    ],
)
def test_it_does_not_become_one_of_its_overloads(overload, options):
    code = f"__global__ void k(float* y, int n) {{}}\n__global__ void k({overload}) {{}}\n"
    refuses(code, "this overload's parameters", **options)


def test_a_launch_means_the_kernel_of_its_namespace():
    code = """\
namespace a { __global__ void k(float* y«¦, float by») {} void run(float* y) { k<<<1, 1>>>(y«¦, 1.0f»); } }
namespace b { __global__ void k(float* y) {} void run(float* y) { k<<<1, 1>>>(y); } }
"""
    other = '#include "k.cuh"\n__global__ void k(float* y) {}\n' + host(
        "a::k<<<1, 1>>>(y«¦, 1.0f»); k<<<1, 1>>>(y);"
    )
    changes({"k.cuh": code, "b.cu": other}, "a::k", **ADD)
    refuses(code + "using namespace a;\n" + host("k<<<1, 1>>>(y);"), "may start `k` too", "a::k", **ADD)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_file_that_cannot_be_read_may_hold_a_launch(encoding):
    def refusals(code):
        files = {
            "k.cu": "__global__ void fill(int n) {}",
            "b.cu": code.encode(encoding).decode(errors="surrogateescape"),
        }
        result = run({"codemod": STEP, "function": "fill", "with": ADD}, files)
        return [it.message for it in result.skipped if it.path == "k.cu"]

    assert "b.cu:1: this file names `fill`" in refusals(host("fill<<<1, 1>>>(n);"))[0]
    assert not refusals(host("refill<<<1, 1>>>(n);"))


@pytest.mark.parametrize(
    ("before", "between", "reason"),
    [
        ("", "relaunch(args);", "`args`, is used here too"),
        ("", "node.kernelParams = args;", "`args`, is used here too"),
        ("", "count(&n);", "`n` may change"),
        ("", "step(n);", "`n` may change"),
        ("int& m = n;", "m = 2;", "`n` may change"),
    ],
)
def test_an_array_of_arguments_that_other_code_depends_on(before, between, reason):
    body = f"{before} void* args[] = {{&y, &n}}; {between} cudaLaunchKernel((void*)k, 1, 1, args, 0, 0);"
    refuses(PLAIN + "void step(int& n);\n" + host(body), reason, retype="n:size_t")


def test_a_value_may_be_filled_in_before_the_array():
    body = """float g;
  read(&g);
  «¦float by_arg = g;
  »void* args[] = {&y, &n«¦, &by_arg»};
  cudaLaunchKernel((void*)k, 1, 1, args, 0, 0);
  show(g);"""
    changes(ADDED + host(body), add="float by", value="g")


def test_a_triton_kernel_may_be_launched_from_a_file_that_cannot_be_read():
    files = {"a.py": "@triton.jit\ndef fill(y):\n    pass\n", "b.py": "\0".join("fill[(1,)](y)\n")}
    refuses(files, "b.py: this file names `fill`", "fill", **ADD)


def test_the_definitions_in_each_arm_change_together():
    code = "#ifdef A\n__global__ void k(%s) {}\n#else\n__global__ void k(%s) { %s }\n#endif\n"
    changes(code % ("float*«, int¦»", "float* y«, int n¦»", "y[0] = 1;"), remove="n")
    refuses(code % ("float* y, int n", "float* y, int n", "y[0] = n;"), "`n` is still used", remove="n")


def test_the_prototype_of_another_overload_stays():
    header = "__global__ void k(float* y«, int m¦»);\n__global__ void k(double*, int);\n"
    code = (
        '#include "k.cuh"\n__global__ void k(float* y«, int m¦») {}\n__global__ void k(double* y, int n) {}\n'
    )
    changes({"k.cuh": header, "k.cu": code}, remove="m")


def test_an_overload_with_a_default_may_be_the_one_that_is_launched():
    code = "__global__ void k(float* y, int m, int q = 1) {}\n__global__ void k(int* z, int w) {}\n"
    refuses(code + host("k<<<1, 1>>>(y, 7);"), "which of its overloads", remove="m")


@pytest.mark.parametrize("test", ["n < 0", "--n >= 0", "0 > (n - 1)"])
def test_a_sign_that_is_tested_stays(test):
    code = "__global__ void k(float* y, «int¦%s» n) { if (%s) y[0] = 1; }\n"
    refuses(code % ("", test), "tests a sign", retype="n:size_t")
    changes(code % ("long", test), retype="n:long")
    changes(code % ("size_t", "n > 0"), retype="n:size_t")


def test_a_launch_through_a_prototype_beside_a_namesake_in_a_namespace():
    files = {
        "k.h": "__global__ void k(float* y«¦, float by»);\n",
        "k.cu": "__global__ void k(float* y«¦, float by») { y[0] = 1; }\n",
        "use.cu": '#include "k.h"\nnamespace ref { __global__ void k(float* y«¦, float by») { y[0] = 2; } }\n'
        + host("k<<<1, 1>>>(y«¦, 1.0f»); ref::k<<<1, 1>>>(y«¦, 1.0f»);"),
    }
    changes(files, **ADD)


def test_what_looks_like_a_comment_in_a_raw_string_hides_no_launch():
    usage = 'const char* usage = R"(\nprog data/*.bin\n)";\n'
    files = {
        "k.cuh": "__global__ void k(float* y«¦, float by») { y[0] = 1; }\n",
        "use.cu": '#include "k.cuh"\n' + usage + host("k<<<1, 1>>>(y«¦, 1.0f»);"),
    }
    changes(files, **ADD)


def test_two_programs_with_one_kernel_name_that_a_macro_also_pastes():
    code = "__global__ void rows_f32(float* y«¦, float by») { y[0] = 1; }\n" + host(
        "rows_f32<<<1, 1>>>(y«¦, 1.0f»);"
    )
    macro = "#define GO(t) rows_##t<<<4, 32>>>(y)\nvoid more(float* y) { GO(f16); }\n"
    changes({"a.cu": code, "b.cu": code + macro}, "rows_f32", **ADD)
