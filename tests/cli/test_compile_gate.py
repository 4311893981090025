"""An edit that breaks what could be built is held back, and what was not compiled is never said to be."""

from dataclasses import replace
from importlib.util import find_spec

import pytest

from kernpatch import api
from kernpatch.validate.cuda import toolchain
from kernpatch.validate.gate import survey
from support.toolchains import ROOT

pytestmark = pytest.mark.skipif(not toolchain().nvcc, reason="nvcc is not installed")
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")

# `quick` takes only a number, so the recipe breaks each call that passes a pointer.
HELPERS = """\
template <class T> __host__ __device__ void slow(T) {}
__host__ __device__ inline void quick(int) {}
"""


def apply(repo, files, match="slow($X)", new="quick($X)", language="cuda", more="", **options):
    for path, text in files.items():
        repo.write(path, text)
    repo.write("r.yaml", f"steps:\n  - language: {language}\n    match: {match}\n    replace: {new}\n{more}")
    return api.apply(api.plan("r.yaml"), **options)


def held(report):
    return [(note.path, note.line) for note in report.skipped if "no longer compiles" in note.message]


def compiled(report):
    (found,) = (it for it in report.coverage if it.step == "compile")
    return found.covered, [gap.message for gap in found.gaps]


def test_a_broken_edit_in_host_code_is_held_back_and_the_others_land(here):
    code = HELPERS + "void run(float* y) {\n  slow(1);\n  slow(y);\n  slow(2);\n}\n"
    report = apply(here, {"a.cu": code})
    assert (report.exit_code, held(report), compiled(report)) == (0, [("a.cu", 5)], (1, []))
    assert "a.cu:5: argument of type" in report.skipped[0].message
    assert "quick(1);\n  slow(y);\n  quick(2);" in here.read("a.cu")


def test_host_code_may_not_call_a_device_function(here):
    report = apply(here, {"a.cu": "float f(float x) { return expf(x); }\n"}, "expf($X)", "__expf($X)")
    assert (held(report), report.files) == ([("a.cu", 1)], {})


def test_a_launch_is_held_against_its_kernel(here):
    code = "__global__ void k(float* y) {}\nvoid f(float* y) {\n  k<<<1, 1>>>(y);\n}\n"
    assert held(apply(here, {"a.cu": code}, "k<<<1, 1>>>($X)", "k<<<1, 1>>>($X + 0.5)")) == [("a.cu", 3)]


def test_an_error_on_another_line_is_traced_to_its_edit(here):
    code = "void f(int*);\nvoid g() {\n  int a = 0;\n  int b = 0;\n  int c = 0;\n  int d = 0; f(&b);\n}\n"
    report = apply(here, {"a.cpp": code}, "int $X = 0;", "long $X = 0;")
    assert held(report) == [("a.cpp", 4)]
    assert here.read("a.cpp").count("long") == 3


@pytest.mark.parametrize(
    ("condition", "build"), [("#ifdef FAST", "-DFAST"), ("#if __CUDA_ARCH__ >= 900", "-arch=sm_90")]
)
def test_an_arm_is_compiled_in_the_build_that_takes_it(here, condition, build):
    code = (
        HELPERS + f"__global__ void k(float* y) {{\n{condition}\n  slow(y);\n#else\n  slow(1);\n#endif\n}}\n"
    )
    report = apply(here, {"a.cu": code})
    assert held(report) == [("a.cu", 5)] and f"with {build} " in report.skipped[0].message
    assert "quick(1)" in here.read("a.cu")


def test_an_arm_that_uses_what_was_edited_is_compiled_too(here):
    code = "void f(int*);\nvoid g() {\n  int a = 0;\n#ifdef TRACE\n  f(&a);\n#endif\n}\n"
    assert held(apply(here, {"a.cpp": code}, "int $X = 0;", "long $X = 0;")) == [("a.cpp", 3)]


def test_a_header_is_compiled_through_a_file_that_includes_it(here):
    files = {
        "include/lib/a.h": "template <class T> void run(T y) {\n  slow(y);\n}\ninline void go() { slow(1); }\n",
        "src/a.cpp": "template <class T> void slow(T);\nvoid quick(int);\n#include <lib/a.h>\n"
        "void f(float* y) { run(y); }\n",
    }
    report = apply(here, files)
    assert (held(report), compiled(report)) == ([("include/lib/a.h", 2)], (1, []))


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("#include <absent.h>\nvoid f() { slow(1); }\n", "as it was: absent.h: No such file"),
        ("#if 0\nvoid f() { slow(1); }\n#endif\n", "an `#if` arm that no build here takes"),
    ],
)
def test_what_could_not_be_compiled_lands_and_is_named(here, code, reason):
    report = apply(here, {"a.cpp": code})
    covered, (gap,) = compiled(report)
    assert (report.status, covered) == ("applied", 0) and reason in gap


@pytest.mark.parametrize(("header", "lands"), [("<absent.h>", True), ('"absent.h"', False)])
def test_a_library_that_is_not_installed_is_not_the_fault_of_the_edit(here, header, lands):
    files = {"a.cpp": "void slow(int), quick(int);\nvoid f() { slow(1); }\n"}
    assert bool(apply(here, files, more=f"    import: '{header}'\n").files) is lands


@pytest.mark.parametrize("nvcc", [True, False])
def test_kernels_are_compiled_alone_where_their_file_cannot_be(here, monkeypatch, nvcc):
    if not nvcc:
        monkeypatch.setattr(survey, "toolchain", lambda: replace(toolchain(), nvcc=None))
    code = "#include <absent.h>\n" * nvcc + HELPERS
    code += "__global__ void k(float* y) {\n  slow(y);\n  slow(1);\n}\nvoid f() { slow(2); }\n"
    report = apply(here, {"a.cu": code})
    assert held(report) == [("a.cu", 4 + nvcc)]
    (gap,) = report.coverage[-1].gaps
    assert gap.line == 7 + nvcc and "nvcc" in gap.message


def test_what_the_time_did_not_allow_is_not_counted(here):
    report = apply(here, {"a.cpp": "void slow(int);\nvoid f() { slow(1); }\n"}, minutes=1e-9)
    assert compiled(report) == (0, ["not compiled: the time ran out (`--minutes`)"])


def test_cuda_in_a_string_is_compiled(here):
    code = f'SOURCE = r"""\n{HELPERS}__global__ void k(float* y) {{\n  slow(1);\n  slow(y);\n}}\n"""\n'
    report = apply(here, {"a.py": code})
    assert (held(report), compiled(report)) == ([("a.py", 6)], (1, []))


def test_a_recipe_with_gates_of_its_own_lands_whole(here):
    code = (
        "template <class T> void slow(T);\nvoid quick(int);\nvoid f(float* y) {\n  slow(1);\n  slow(y);\n}\n"
    )
    report = apply(here, {"a.cpp": code}, more="verify: [{run: 'true'}]\n")
    assert report.exit_code == 1 and "a.cpp no longer compiles: a.cpp:5" in report.errors[0]
    assert here.read("a.cpp") == code


@pytest.mark.parametrize(
    ("flags", "runs"),
    [
        ([], True),
        (["--no-validate"], False),
        (["--hook"], False),
        (["-n"], False),
        (["-n", "--compile"], True),
    ],
)
def test_when_it_runs(repo, flags, runs):
    repo.write("a.cpp", "void slow(int);\nvoid f() { slow(1); }\n")
    repo.write("r.yaml", "steps: [{language: cuda, match: slow($X), replace: quick($X)}]")
    assert bool(repo.run("apply", "r.yaml", "--format", "json", *flags).json["skipped"]) is runs


def test_names_and_defines_reach_no_shell(here):
    here.write("kernpatch.toml", 'defines = ["X=`touch marker`"]\ninclude_dirs = ["$(touch marker)"]')
    files = {"$(touch marker)/a b.cpp": "void slow(int), quick(int);\nvoid f() { slow(1); }\n"}
    assert compiled(apply(here, files)) == (1, [])
    assert not (here.root / "marker").exists()


@pytest.mark.toolchain
def test_the_host_code_of_a_pytorch_extension(here):
    if not (ROOT / "torch/include/ATen").is_dir():
        pytest.skip("PyTorch is not installed; run .ci/toolchains")
    here.write("kernpatch.toml", f'include_dirs = ["{ROOT}/torch/include"]')
    code = "#include <ATen/cuda/CUDAContextLight.h>\nint f() { return at::cuda::getNumGPUs(); }\n"
    report = apply(here, {"a.cpp": code}, "at::cuda::getNumGPUs()", "at::cuda::getNumCards()")
    assert held(report) == [("a.cpp", 2)]


TRITON = """\
import triton
import triton.language as tl

from .helpers import twice

open("marker", "w").close()


@triton.autotune([triton.Config({"BLOCK": 64})], key=["n"])
@triton.jit
def gather(x, rows, y, n, NEGATE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = twice(tl.load(x + tl.load(rows + at), mask=at < n))
    if not NEGATE:
        value = -value
    tl.store(y + at, value)


@triton.jit
def tile(x, n, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    for _ in range(n):
        tl.store(x + start, 1.0)
        start = n
"""
TWICE = """\
import triton
import triton.language as tl

TWO = tl.constexpr(2)


@triton.jit
def twice(x):
    return x * TWO
"""


@needs_triton
def test_a_triton_kernel_is_compiled_without_importing_its_module(here):
    files = {"pkg/k.py": TRITON, "pkg/helpers.py": TWICE}
    report = apply(here, files, "tl.program_id(0) * $B", "tl.program_id(0).to(tl.int64) * $B", "python")
    assert (held(report), compiled(report)) == ([("pkg/k.py", 21)], (1, []))
    assert here.read("pkg/k.py").count("tl.int64") == 1 and not (here.root / "marker").exists()


@needs_triton
def test_a_triton_kernel_is_compiled_with_its_switches_on_and_off(here):
    report = apply(
        here, {"pkg/k.py": TRITON, "pkg/helpers.py": TWICE}, "-value", "tl.negate(value)", "python"
    )
    assert held(report) == [("pkg/k.py", 15)] and "negate" in report.skipped[0].message


@needs_triton
@pytest.mark.parametrize(
    ("default", "statement"),
    [
        ("open('marker', 'w')", "pass"),
        ("1", "tl.core.builtins.open('marker', 'w')"),
        ("tl.softmax.get_capture_scope().get('core').builtins.open('marker', 'w')", "pass"),
        ("tl.extra.import_module('os').mkdir('marker')", "pass"),
    ],
)
def test_a_triton_kernel_that_would_run_other_code_is_not_compiled(here, default, statement):
    code = TWICE.replace("(x):\n", f"(x, y={default}):\n    {statement}\n")
    covered, gaps = compiled(apply(here, {"k.py": code}, "x * TWO", "x + x", "python"))
    assert (covered, len(gaps)) == (0, 1) and not (here.root / "marker").exists()
