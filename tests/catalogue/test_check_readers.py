"""`check-launches`: who reads an error, and which macros are checks."""

import pytest

from kernpatch.testing import assert_rewrites, assert_unchanged, run

STEP = "check-launches"
MACRO = "#define CHECK(x) do { cudaError_t e = (x); if (e != cudaSuccess) abort(); } while (0)\n"
LAST = "CHECK(cudaGetLastError());"
LAUNCHER = "void start(float* y) {\n  k<<<1, 1>>>(y);\n}\n"
USER = "void first() { CUDA_OK(cudaSetDevice(0)); }\n"


def project(callers):
    head = '#include "api.h"\n'
    return {"api.h": MACRO + "void start(float*);\n", "k.cu": head + LAUNCHER, "main.cpp": head + callers}


@pytest.mark.parametrize(
    "callers",
    [
        f"void op(float* y) {{ start(y); {LAST} }}\n",
        f"void op(float* y) {{ start(y); }}\nvoid all(int n) {{ switch (n) {{ case 0: op(p); break; }} {LAST} }}\n",
        f"#define GO(y) start(y)\nvoid op(float* y) {{ GO(y); {LAST} }}\n",
        f"void op(float* y) {{ each(start, y); {LAST} }}\n",
        f"void finish() {{ {LAST} }}\nvoid op(float* y) {{ start(y); finish(); }}\n",
        "bool op(float* y) { start(y); return cudaGetLastError() == cudaSuccess; }\n",
    ],
)
def test_a_launch_whose_error_every_caller_reads_stays(callers):
    assert not assert_unchanged(STEP, project(callers)).skipped


def test_the_message_names_the_way_on_which_nobody_reads():
    (change,) = run(STEP, project("void op() { start(p); }\nint main() { op(); }\n")).changes
    assert "in `start` or its callers, up to `main`" in change.message
    (change,) = run(STEP, project(f"void a() {{ start(p); {LAST} }}\nvoid b() {{ start(p); }}\n")).changes
    assert "when it comes from `b`" in change.message


def test_an_error_that_one_caller_handles_is_not_taken_from_it():
    callers = "bool a() { start(p); return !cudaGetLastError(); }\nvoid b() { start(p); }\n"
    assert_unchanged(STEP, project(callers), refused="`a` handles its error")


def test_another_files_function_of_the_same_name_is_no_caller():
    other = f"{MACRO}static void start(float* y) {{}}\nvoid op() {{ start(p); {LAST} }}\n"
    assert len(run(STEP, {"k.cu": MACRO + LAUNCHER, "other.cu": other}).changes) == 1


@pytest.mark.parametrize(
    "head",
    [
        "#define CUDA_OK(call) call\n",
        "#define CUDA_OK(call) (void)(call)\n",
        "#define CUDA_OK(call) do { cudaError_t e = (call); (void)e; } while (0)\n",
        "#define CUDA_OK(call) do { if ((call) != cudaSuccess) cudaGetLastError(); } while (0)\n",
        "#define CUDA_OK(call) do { call; if (cudaGetLastError() != cudaSuccess) abort(); } while (0)\n",
        "#define CUDA_OK(call) do { auto e = (call); if (e) (void)cudaGetErrorString(e); } while (0)\n",
        "#define DROP(e, line) static_cast<void>(e)\n#define CUDA_OK(call) DROP(call, __LINE__)\n",
        "inline void report(int line, cudaError_t e) {}\n#define CUDA_OK(call) report(__LINE__, call)\n",
        "inline cudaError_t CUDA_OK(cudaError_t e) {\n#ifdef DEBUG\n  if (e) abort();\n#endif\n  return e;\n}\n",
        "#ifdef NDEBUG\n#define CUDA_OK(x) x\n#else\n" + MACRO.replace("CHECK", "CUDA_OK") + "#endif\n",
    ],
)
def test_a_check_that_would_only_clear_the_error_is_not_used(head):
    assert_unchanged(STEP, head + USER + LAUNCHER, refused="no error-check macro")


@pytest.mark.parametrize(
    "head",
    [
        "#define CUDA_OK(call) report((call), #call)\n",
        "#define CUDA_OK(call) do { auto s{call}; if (s) throw Error(s); } while (0)\n",
        '#define CUDA_OK(call) do { cudaError_t e = call; LOG_IF(FATAL, e != cudaSuccess) << "no"; } while (0)\n',
        "#define CUDA_OK(...) do { const bool ok = (__VA_ARGS__) == cudaSuccess; if (!ok) exit(1); } while (0)\n",
        "template <class T> void test(int line, T r) { if (r) exit(1); }\n#define CUDA_OK(x) test(__LINE__, (x))\n",
    ],
)
def test_a_check_that_acts_is_used(head):
    assert "  CUDA_OK(cudaGetLastError());" in run(STEP, head + USER + LAUNCHER).text


def test_a_launch_after_which_an_idle_check_stands_is_listed():
    code = "#define CHECK(x) (void)(x)\n" + LAUNCHER.replace("\n}", f"\n  {LAST}\n}}")
    assert_unchanged(STEP, code, refused="may do nothing")


def test_a_macro_that_names_its_users_variable_needs_that_variable():
    head = "#define CHECK(x) do { if ((x) != cudaSuccess) fail(ctx); } while (0)\n"
    head += "void first(Context* ctx) { CHECK(cudaSetDevice(0)); }\n"
    assert_unchanged(STEP, head + LAUNCHER, refused="no error-check macro")
    assert run(STEP, head + LAUNCHER.replace("float* y", "float* y, Context* ctx")).changes


@pytest.mark.parametrize(
    ("code", "seen"),
    [
        ("#ifdef OTHER\n@#endif\n$", False),
        ("#ifndef USE_ROCM\n@#endif\n$", False),
        ("#if VERSION >= 2\n@#endif\n$", False),
        ("$@", False),
        ("#ifdef OTHER\n@#endif\n#if defined(OTHER)\n$#endif\n", True),
        ("#ifdef OTHER\n@#else\n@#endif\n$", True),
        ("#ifdef WITH_CUDA\n@#endif\n$", True),
        ("#define FAST 1\n#if FAST\n@#endif\n$", True),
    ],
)
def test_a_check_must_be_seen_in_every_build(code, seen):
    files = {
        "lib/inner/check.h": f"#ifndef CHECK_H\n#define CHECK_H\n{MACRO}#endif\n",
        "lib/all.h": '#include "inner/check.h"\n',
        "k.cu": code.replace("@", '#include "lib/all.h"\n').replace("$", LAUNCHER),
    }
    assert bool(run(STEP, files).changes) == seen


def test_a_check_with_an_arm_for_hip_is_used():
    head = f"#ifdef USE_ROCM\n{MACRO.replace('cuda', 'hip')}#else\n{MACRO}#endif\n"
    assert LAST in run(STEP, head + LAUNCHER).text


def test_the_check_of_a_later_launch_does_not_serve_past_a_return():
    code = f"{MACRO}void f(int n) {{ a<<<1, 1>>>();@ if (n) return; b<<<1, 1>>>(); {LAST} }}\n"
    assert_rewrites(STEP, code.replace("@", ""), code.replace("@", f" {LAST}"))


@pytest.mark.parametrize("switch", ["#ifdef WITH_CUDA", "#if defined(ACCEL) || defined(WITH_HIP)"])
def test_the_header_stays_under_the_switch_that_guards_cuda(switch):
    code = "#include <torch/extension.h>\n{}void f() {{\n" + switch + "\n  {};\n#endif\n}}\n"
    before = code.format("", "cudaSetDevice(0)")
    after = code.format(
        f"{switch}\n#include <c10/cuda/CUDAException.h>\n#endif\n", "C10_CUDA_CHECK(cudaSetDevice(0))"
    )
    assert_rewrites(STEP, {"op.cpp": before}, {"op.cpp": after})


def test_a_macro_that_is_defined_in_a_function_is_followed_to_its_uses():
    code = f"{MACRO}void f() {{\n#define GO(T) k<T><<<1, 1>>>()\n  GO(float);\n#undef GO\n  {LAST}\n}}\n"
    assert not assert_unchanged(STEP, code).skipped


@pytest.mark.parametrize(
    ("body", "read"), [("if (cudaGetLastError()) abort();", True), ("j<<<1, 1>>>();", False)]
)
def test_a_helper_in_another_file_reads_by_its_body_not_its_name(body, read):
    files = {
        "k.cu": f"{MACRO}void check_launch();\nvoid f() {{ k<<<1, 1>>>(); check_launch(); }}\n",
        "other.cu": f"void check_launch() {{ {body} }}\n",
    }
    assert bool(run(STEP, files).changes) != read


THROWS = "#define LIBRARY_CHECK(x%s) do { cudaError_t e = (x); if (e != cudaSuccess) throw Error(%s); } while (0)\n"


@pytest.mark.parametrize(
    "head",
    [
        "#define TEXT_(x) #x\n#define TEXT(x) TEXT_(x)\n" + THROWS % ("", "TEXT(x)"),
        THROWS % (", ...", "e"),
        MACRO + THROWS % ("", "e"),
    ],
)
def test_a_check_that_quotes_its_call_or_takes_more_is_used_and_throwing_beats_exiting(head):
    assert "LIBRARY_CHECK(cudaGetLastError());" in run(STEP, head + LAUNCHER).text


def test_a_check_that_runs_its_call_twice_through_another_macro_is_passed_over():
    head = "#define INNER(x) if ((x) != cudaSuccess) throw Error(x)\n#define CUDA_OK(x) do { INNER(x); } while (0)\n"
    assert_unchanged(STEP, head + USER + LAUNCHER, refused="no error-check macro")


def test_a_file_that_throws_gets_no_check_that_exits():
    files = {
        "check.h": MACRO,
        "k.cu": '#include "check.h"\nvoid need(int n) { if (!n) throw 1; }\n' + LAUNCHER,
    }
    assert_unchanged(STEP, files, refused="no error-check macro")


def test_no_header_with_kernels_is_included_for_its_check():
    files = {"reduce.cuh": "#pragma once\n" + MACRO, "k.cu": LAUNCHER}
    assert run(STEP, files).changes
    files["reduce.cuh"] += "template <class T> __global__ void reduce(T* y) {}\n"
    assert_unchanged(STEP, files, refused="no error-check macro")


@pytest.mark.parametrize(("result", "changes"), [("0", 1), ("id", 0)])
def test_a_check_that_returns_the_status_stays_out_of_a_function_that_returns_a_number(result, changes):
    head = "#define TRY(x) do { cudaError_t e = (x); if (e != cudaSuccess) return e; } while (0)\n"
    head += "int first() { TRY(cudaSetDevice(0)); return 0; }\n"
    code = f"int second() {{ int id; cudaGetDevice(&id); return {result}; }}\n"
    assert len(run(STEP, head + code).changes) == changes


def test_a_launcher_that_is_passed_on_is_checked_where_it_is_run():
    runner = "template <class F> void each(F f, float* y) {{ f(y); {} }}\nvoid op(float* y) {{ each(start, y); }}\n"
    assert_unchanged(STEP, project(runner.format(LAST)))
    assert run(STEP, project(runner.format(""))).changes


def test_an_assignment_may_stand_between_a_query_and_its_check():
    code = MACRO + f"void f(int d, int v, int w) {{ cudaGetDeviceCount(&v); w = VALUE; {LAST} }}\n"
    assert_unchanged(STEP, code.replace("VALUE", "d"))
    assert run(STEP, code.replace("VALUE", "v")).changes


def test_a_version_query_cannot_fail():
    assert not assert_unchanged(STEP, MACRO + "void f(int* v) { cudaRuntimeGetVersion(v); }\n").skipped


def test_a_hint_may_fail():
    code = MACRO + "void f(float* p) { cudaMemPrefetchAsync(p, 4, 0); }\n"
    assert_unchanged(STEP, code, refused="where a system lacks it")


def test_a_helper_that_cleans_up_after_a_failure():
    helper = MACRO + "void release(float* p) { cudaFree(p); }\n"
    failing = (
        "int f(float* p) { if (step(p) != CUBLAS_STATUS_SUCCESS) { release(p); return 1; } return 0; }\n"
    )
    assert_unchanged(STEP, helper + failing, refused="cleans up after a failure")
    assert run(STEP, helper + "void f(float* p) { release(p); }\n").changes
