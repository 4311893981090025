import json

import pytest

from kernpatch.testing import assert_rewrites, assert_unchanged, run

STEP = "check-launches"
MACRO = "#define CHECK(x) do { cudaError_t e = (x); if (e != cudaSuccess) abort(); } while (0)\n"
LAST = "CHECK(cudaGetLastError());"


def host(body, head=MACRO):
    return f"{head}void run(float* y, int n) {{\n{body}\n}}\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("  k<<<1, n>>>(y);  // é", f"  k<<<1, n>>>(y);  // é\n  {LAST}"),
        (
            f"  a<<<1, n>>>(y);\n  if (n) {{ b<<<1, n>>>(y); {LAST} }}",
            f"  a<<<1, n>>>(y);\n  {LAST}\n  if (n) {{ b<<<1, n>>>(y); {LAST} }}",
        ),
        (
            "  EACH_PART(i, n)\n    k<<<1, n>>>(y);\n  done();",
            f"  EACH_PART(i, n) {{\n    k<<<1, n>>>(y);\n    {LAST}\n  }}\n  done();",
        ),
        (
            "  switch (n) {\n    case 1:\n      k<1><<<1, n>>>(y);\n      break;\n  }",
            f"  switch (n) {{\n    case 1:\n      k<1><<<1, n>>>(y);\n      {LAST}\n      break;\n  }}",
        ),
        (
            "  if (n)\n    k<<<1, n>>>(y);\n  else\n    stop();",
            f"  if (n) {{\n    k<<<1, n>>>(y);\n    {LAST}\n  }} else\n    stop();",
        ),
        ("  k << <1, n >> >(y);", f"  k << <1, n >> >(y);\n  {LAST}"),
        ("  DISPATCH(T, k<T><<<1, n>>>(y));", f"  DISPATCH(T, k<T><<<1, n>>>(y));\n  {LAST}"),
        ("  if (n) cudaFree(y); else stop();", "  if (n) CHECK(cudaFree(y)); else stop();"),
    ],
)
def test_checks_are_added(before, after):
    assert_rewrites(STEP, host(before), host(after))


@pytest.mark.parametrize(
    "body",
    [
        f"  switch (n) {{ case 1: a<<<1, n>>>(y); break; default: b<<<1, n>>>(y); }}\n  {LAST}",
        f'  AT_DISPATCH(t, "k", [&] {{ k<<<1, n>>>(y); }});\n  {LAST}',
        f"#if A\n  a<<<1, n>>>(y);\n#else\n  b<<<1, n>>>(y);\n#endif\n  {LAST}",
        f"  cudaMemset(y, 0, n);\n  a<<<1, n>>>(y);\n  b<<<1, n>>>(y);\n  {LAST}",
        f"  auto go = [&](auto k) {{ k<<<1, n>>>(y); }};\n  go(a);\n  go(b);\n  {LAST}",
        f'  AT_DISPATCH(t, "k", [&] {{ k<<<1, n>>>(y); return; }});\n  {LAST}',
        "  k<<<1, n>>>(y);\n  cudaError_t e = cudaPeekAtLastError();",
        "  (void)cudaFree(y);\n  auto e = cudaFree(y);\n  pool.cudaFree(y);\n  // cudaFree(y);",
    ],
)
def test_what_is_checked_or_discarded_on_purpose_stays(body):
    assert not assert_unchanged(STEP, host(body)).skipped


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (host("  k<<<1, n>>>(y);", head=""), "no error-check macro"),
        (host("  k<<<1, n>>>(y);", head="") + MACRO, "no error-check macro"),
        (
            host("  cudaFree(y);", "#define CHECK(x) if ((x) != cudaSuccess) puts(cudaGetErrorString(x))\n"),
            "no error",
        ),
        (
            host("  cudaFree(y);", "#define TRY(x) do { if ((x) != cudaSuccess) return 1; } while (0)\n"),
            "no error",
        ),
        (host("  cudaFree(y);", "#define CHECK_CUDA(x) TORCH_CHECK(x.is_cuda())\n"), "no error"),
        (host("  k<<<1, n>>>(y);\n  cudaGetLastError();"), "on purpose"),
        (host("  cudaFree(y);", "#define CHECK(x) assert((x) == cudaSuccess)\n"), "no error"),
        (host("  cudaFree(y);", f"#ifdef DEBUG\n{MACRO}#endif\n"), "no error"),
        (
            host("  cudaFree(y);", "void a() { puts(cudaGetErrorString(e)); keep(cudaFree(p)); }\n"),
            "no error",
        ),
        (host("  cudaEventRecord(e);"), "variable `e` of its own"),
        (host("  cudaMemset(y, 0,\n#if A\n  4 *\n#endif\n  n);"), "directive"),
        (host("  cudaGetDeviceCount(&n);\n  if (n == 0) return;"), "handles a failure"),
        (host("  std::shared_ptr<float> p(y, [](float* q) { cudaFree(q); });"), "deleter"),
        (host("  cudaStreamQuery(0);"), "normal use"),
        (host("  if (status != cudaSuccess) { cudaFree(y); return; }"), "after a failure"),
        (host("  cudaFree(y);") + "struct A { ~A() { run(p, 1); } };\n", "at exit"),
        (host("  k<<<1, n>>>(y);", "#include <torch/csrc/stable/tensor.h>\n"), "no error"),
        (host("  k<<<1, n>>>(y);", "#ifdef WITH_TORCH\n#include <torch/all.h>\n#endif\n"), "no error"),
        (host("  k<<<1, n>>>(y);", MACRO + "#undef CHECK\n"), "no error"),
        (host("  cudaMalloc(&y, n);\n  if (!y) shrink();"), "handles a failure"),
        (MACRO + "struct A { float* y; ~A() { cudaFree(y); } };\n", "destructor"),
        (MACRO + "__global__ void parent(float* y) { k<<<1, 1>>>(y); }\n", "device code"),
    ],
)
def test_refusals(code, reason):
    assert_unchanged(STEP, code, refused=reason)


def test_a_launch_in_a_macro_is_checked_there_unless_its_users_do():
    macro = MACRO + "#define GO(T) k<T><<<1, n>>>(y)\n"
    text = run(STEP, host("  if (n) GO(float); else GO(half);", macro)).text
    assert f"#define GO(T) do {{ k<T><<<1, n>>>(y); {LAST} }} while (0)" in text
    assert_unchanged(STEP, host(f"  GO(float);\n  {LAST}", macro))


def test_the_macro_comes_from_a_header_and_a_braced_one_gets_braces():
    header = "#define gpuErrchk(ans) { gpuAssert((ans), __LINE__); }\nvoid gpuAssert(cudaError_t, int);\n"
    include = '#include "util.h"\n'
    assert_rewrites(
        STEP,
        {"inc/util.h": header, "a.cu": host("  if (n) cudaFree(y); else stop();", include)},
        {"a.cu": host("  if (n) { gpuErrchk(cudaFree(y)); } else stop();", include)},
    )


def test_pytorch_extensions_get_c10s_check():
    head = "#include <torch/extension.h>\n"
    after = host(
        "  k<<<1, n>>>(y);\n  C10_CUDA_KERNEL_LAUNCH_CHECK();", head + "#include <c10/cuda/CUDAException.h>\n"
    )
    assert_rewrites(STEP, host("  k<<<1, n>>>(y);", head), after)


def test_an_option_overrides_and_expect_passes_twice():
    step = {"codemod": STEP, "with": {"macro": "OK", "include": "ok.h"}, "expect": 1}
    after = host("  OK(cudaFree(y));", '#include "ok.h"\n\n' + MACRO)
    assert_rewrites(step, host("  cudaFree(y);"), after)


def test_a_launch_inside_a_checking_macro_is_checked():
    head = MACRO + "#define checkKernel(launch) do { launch; CHECK(cudaGetLastError()); } while (0)\n"
    assert not assert_unchanged(STEP, host("  checkKernel((k<<<1, n>>>(y)));", head)).skipped


def test_a_status_that_the_next_line_reads_through_a_macro_is_not_lost():
    head = MACRO + "#define checkLast() { CHECK(cudaGetLastError()); }\n"
    assert not assert_unchanged(STEP, host("  cudaFree(y);\n  checkLast();", head)).skipped


def test_a_check_that_takes_a_message_serves_for_launches():
    head = "#define checkErrors(msg) do { if (cudaGetLastError() != cudaSuccess) die(msg); } while (0)\n"
    body = '  a<<<1, n>>>(y);\n  checkErrors("a");\n  b<<<1, n>>>(y);'
    assert_rewrites(STEP, host(body, head), host(f'{body}\n  checkErrors("kernel launch");', head))


def test_a_vendors_alias_is_no_check():
    head = "#define cudaGetLastError hipGetLastError\n#define LAST_ERROR() cudaGetLastError()\n" + MACRO
    assert_rewrites(STEP, host("  k<<<1, n>>>(y);", head), host(f"  k<<<1, n>>>(y);\n  {LAST}", head))


@pytest.mark.parametrize(
    ("head", "name"),
    [
        (
            "inline void checkCuda(cudaError_t r) { if (r != cudaSuccess) puts(cudaGetErrorString(r)); }\n",
            "checkCuda",
        ),
        ("void first() { gpu::check(cudaSetDevice(0)); }\n", "gpu::check"),
    ],
)
def test_a_function_serves_as_the_check(head, name):
    assert_rewrites(STEP, host("  cudaFree(y);", head), host(f"  {name}(cudaFree(y));", head))


def test_a_macro_that_returns_goes_only_where_its_result_fits():
    head = "#define TRY(x) do { cudaError_t e = (x); if (e != cudaSuccess) return e; } while (0)\n"
    head += "cudaError_t a() { TRY(cudaFree(p)); each([&] { cudaFree(q); }); return cudaSuccess; }\n"
    code = host("  cudaFree(y);", head + "cudaError_t b() { cudaFree(r); return cudaSuccess; }\n")
    assert len(assert_rewrites(STEP, code, code.replace("cudaFree(r)", "TRY(cudaFree(r))")).skipped) == 2


HEADER = "#pragma once\n#include <cstdlib>\n" + MACRO


@pytest.mark.parametrize("options", [{}, {"macro": "CHECK"}])
def test_a_header_within_reach_is_included(options):
    head = '#include "lib/types.h"\n'
    files = {"inc/lib/check.h": HEADER, "inc/lib/types.h": "", "src/a.cu": host("  cudaFree(y);", head)}
    after = host("  CHECK(cudaFree(y));", head + '#include "lib/check.h"\n')
    assert_rewrites(STEP, files, {"src/a.cu": after}, **options)


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("other/check.h", HEADER),
        ("check.h", MACRO),
        ("check.h", HEADER + "#include <nccl.h>\n"),
        ("check.h", HEADER + "int devices() { return 1; }\n"),
        ("check.h", HEADER + "inline void run(float*, int) {}\n"),
    ],
)
def test_a_header_that_might_break_the_build_is_not(path, header):
    assert_unchanged(STEP, {path: header, "a.cu": host("  cudaFree(y);", "")}, refused="within reach")


def test_the_option_may_name_a_macro_for_launches():
    after = host("  k<<<1, n>>>(y);\n  C10_CUDA_KERNEL_LAUNCH_CHECK();\n  cudaFree(y);")
    assert_rewrites(
        STEP, host("  k<<<1, n>>>(y);\n  cudaFree(y);"), after, macro="C10_CUDA_KERNEL_LAUNCH_CHECK"
    )


@pytest.mark.parametrize(
    ("flags", "include", "header"),
    [
        ("-Ilib/gpu", '#include "util.h"\n', "lib/gpu/util.h"),
        ("-isystem lib/gpu", "#include <util.h>\n", "lib/gpu/util.h"),
        ("-Ilib/gpu", '#include "../memory.h"\n', "lib/memory.h"),
        ("-include lib/gpu/util.h", "", "lib/gpu/util.h"),
    ],
)
def test_the_check_is_found_through_the_flags_of_the_build(flags, include, header):
    files = {
        "compile_commands.json": json.dumps([{"file": "app/k.cu", "command": f"nvcc {flags} -c app/k.cu"}]),
        "app/k.cu": host("  k<<<1, n>>>(y);", include),
        "app/old/util.h": MACRO.replace("CHECK", "OLD_CHECK"),
        header: MACRO,
    }
    assert_rewrites(STEP, files, {"app/k.cu": host(f"  k<<<1, n>>>(y);\n  {LAST}", include)})


THROWS = "#define MUST(x) do { if ((x) != cudaSuccess) throw Error(); } while (0)\n"


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        ('extern "C" void f(float* y) { %s; }\n', 'is `extern "C"`'),
        ('extern "C" {\nvoid f(float* y) { %s; }\n}\n', 'is `extern "C"`'),
        ("cudaError_t f(float* y) { %s; return cudaSuccess; }\n", "returns a CUDA status"),
    ],
)
def test_a_function_that_does_not_throw_does_not_start_to(function, reason):
    assert_unchanged(STEP, THROWS + function % "cudaFree(y)", refused=reason)
    code = THROWS + function % "MUST(cudaSetDevice(0)); %s"
    assert_rewrites(STEP, code % "cudaFree(y)", code % "MUST(cudaFree(y))")


def test_the_check_of_the_function_comes_before_that_of_the_file():
    head = MACRO + THROWS + "void a() { CHECK(cudaFree(p)); CHECK(cudaFree(q)); }\n"
    code = host("  MUST(cudaSetDevice(0));\n  %s;", head)
    assert_rewrites(STEP, code % "cudaFree(y)", code % "MUST(cudaFree(y))")


def test_of_two_checks_in_reach_the_one_of_the_folder_is_taken():
    code = host("  %s;", '#include "both.h"\n')
    files = {"both.h": MACRO + THROWS, "a.cu": code % "cudaFree(y)"}
    assert_rewrites(STEP, files, {"a.cu": code % "MUST(cudaFree(y))"})
    checked = code % "CHECK(cudaFree(y))"
    assert_rewrites(STEP, files | {"b.cu": checked}, {"a.cu": checked})


def test_asking_for_the_device_needs_a_check_only_if_none_follows():
    assert_unchanged(STEP, host("  cudaGetDevice(&n);\n  CHECK(cudaDeviceGetAttribute(&n, a, n));"))
    assert_rewrites(STEP, host("  cudaGetDevice(&n);"), host("  CHECK(cudaGetDevice(&n));"))


@pytest.mark.parametrize(
    ("first", "use", "stays"),
    [("49152", "use(m);", True), ("0", "if (m <= 0) m = 8;", True), ("0", "if (m > 1024) use(m);", False)],
)
def test_a_query_with_a_value_to_fall_back_on_stays(first, use, stays):
    code, query = host(f"  int m = {first};\n  %s;\n  {use}"), "cudaDeviceGetAttribute(&m, a, 0)"
    result = assert_rewrites(STEP, code % query, code % (query if stays else f"CHECK({query})"))
    assert bool(result.skipped) == stays
