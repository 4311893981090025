"""The same code gets the same answer, however its imports, includes and build files spell it."""

import pytest

from kernpatch.analysis.builds import flag_for
from kernpatch.analysis.launches import triton_uses
from kernpatch.analysis.trials import is_test, is_trial
from kernpatch.model.snapshot import Snapshot
from kernpatch.syntax.project import Project
from kernpatch.testing import assert_unchanged, run
from kernpatch.validate.compile.opting import shared_limit

IMPORTS = "import triton\nimport triton.language as tl\n"
BODY = "def scale(y, stride):\n    tl.store(y + tl.program_id(0) * stride, 0)\n"
KERNEL = IMPORTS + "@triton.jit\n" + BODY
LAUNCH = "\ndef start(y):\n    scale[(4,)](y, 8)\n"


def project(files):
    return Project(Snapshot.of({path: text.encode() for path, text in files.items()}))


@pytest.mark.parametrize(
    ("imports", "seen"),
    [
        ("from a import scale", "launch"),
        ("from b.k import *\nfrom a.k import  *", "launch"),
        ("from b.k import scale\nfrom a.k import *", "launch"),
        ("try:\n    from .a.k import scale\nexcept ImportError:\n    from a.k import scale", "launch"),
        ("from a.k import *\nfrom b.k import *", None),
        ("from a.k import scale\nfrom b.k import *", None),
        ("from library.other import scale", None),
        ("try:\n    from a.k import scale\nexcept ImportError:\n    from b.k import scale", "untraced"),
        ("from renamed.k import scale", "untraced"),
        ("from lazy import scale", "untraced"),
        ("from a import k\nscale = getattr(k, 'scale')", "untraced"),
    ],
)
def test_a_launch_is_the_kernels_or_a_namesakes_or_untraced(imports, seen):
    files = {"a/__init__.py": "from .k import scale\n", "a/k.py": KERNEL, "b/k.py": KERNEL}
    code = project({**files, "lazy.py": "def __getattr__(name): ...\n", "user.py": imports + LAUNCH})
    uses = triton_uses(code, code.document("a/k.py").functions[0])
    assert (len(uses.calls), bool(uses.untraced)) == (seen == "launch", seen == "untraced")


@pytest.mark.parametrize(
    ("head", "edited"),
    [
        ("from .compat import triton, tl\n@triton.jit", True),
        ("from elsewhere.triton_utils import triton, tl\n@triton.jit", True),
        ("from .compat import jit, tl\n@jit", True),
        ("from .compat import cached_jit, tl\n@cached_jit", True),
        ("from triton import *\nimport triton.language as tl\n@jit", True),
        ("import jax\nimport triton.language as tl\n@jax.jit", False),
    ],
)
def test_triton_may_come_through_another_module(head, edited):
    compat = IMPORTS + "jit = triton.jit\ndef cached_jit(f):\n    return triton.jit(f)\n"
    result = run("widen-indices", {"p/compat.py": compat, "p/k.py": f"{head}\n{BODY}"})
    assert ("tl.program_id(0).to(tl.int64)" in result.files["p/k.py"]) == edited


def test_a_cupy_kernel_that_a_package_hands_on_is_checked():
    source = "'extern \"C\" __global__ void k(float* x, float g) { x[0] *= g; }'"
    files = {
        "p/k.py": f"import cupy as cp\nkernel = cp.RawKernel({source}, 'k')\n",
        "p/__init__.py": "from .k import kernel, cp\n",
        "user.py": "from p import cp, kernel\ndef f(x):\n    kernel((1,), (1,), (x, cp.float64(2)))\n",
    }
    assert [(it.path, it.line) for it in run("launch-contract", files).findings] == [("user.py", 3)]


@pytest.mark.parametrize(
    ("before", "after", "diverges"),
    [
        ("#define LEAVE(n) do { if (threadIdx.x >= (n)) return; } while (0)\nLEAVE(n);", "", True),
        ("#define LEAVE(i) if (i >= n) return\nLEAVE(lane);", "", True),
        ("#define LEAVE if (lane >= n) return\nLEAVE;", "", True),
        ("#define LEAVE(n) if (blockIdx.x >= n) return\nLEAVE(n);", "", False),
        ("#ifdef A\nif (n > 0) {\n#else\nif (lane < n) {\n#endif", "}", True),
        ("#ifdef A\nif (lane < n) {\n#else\nif (n > 0) {\n#endif", "}", True),
    ],
)
def test_threads_may_part_in_a_macro_or_in_another_arm(before, after, diverges):
    code = "__global__ void k(float* x, int n) {\nint lane = threadIdx.x;\n%s\nx[0] = __shfl_down(x[1], 1);\n%s\n}\n"
    result = run("warp-sync", code % (before, after))
    assert (len(result.findings), len(result.changes)) == (diverges, not diverges)


def test_a_check_that_only_debug_builds_have_is_pointed_out():
    code = "#define CHECK(e) report(e)\nvoid f() {\n  k<<<1, 1>>>();\n"
    code += "#ifdef DEBUG\n  CHECK(cudaGetLastError());\n#endif\n}\n"
    assert_unchanged("check-launches", code, refused="only some builds")


def test_a_build_file_decides_between_headers_of_one_name():
    check = "#if !defined(C_H)\n#define C_H\n#define %s(e) if ((e) != cudaSuccess) abort()\n#endif\n"
    files = {
        "CMakeLists.txt": "include_directories(include)\n",
        "include/common.h": check % "CUDA_CHECK",
        "src/legacy/common.h": check % "OLD_CUDA_CHECK",
        "src/k.cu": '#include "common.h"\nvoid f() {\n  k<<<1, 1>>>();\n}\n',
    }
    assert "  CUDA_CHECK(cudaGetLastError());" in run("check-launches", files).files["src/k.cu"]


@pytest.mark.parametrize(
    ("files", "passes"),
    [
        ({"build.rs": 'b.flag("-O3") /* "--use_fast_math" */'}, False),
        ({"CMakeLists.txt": "#[[\n--use_fast_math\n]]\nset(F -O3)# --use_fast_math"}, False),
        ({"setup.py": '"""We never pass --use_fast_math."""\n'}, False),
        ({"tests/jit/setup.py": "flags = ['--use_fast_math']"}, False),
        ({"other/Makefile": "FLAGS = --use_fast_math"}, False),
        ({"Makefile": "include mk/flags.mk", "mk/flags.mk": "FLAGS = --use_fast_math"}, True),
        ({"p/ext.py": "load(['../src/k.cu'], extra_cuda_cflags=['--use_fast_math'])"}, True),
    ],
)
def test_which_build_files_pass_a_flag(files, passes):
    assert bool(flag_for(project({**files, "src/k.cu": ""}), "src/k.cu", "--use_fast_math")) == passes


@pytest.mark.parametrize(
    ("form", "limit"), [("%s", 90000), ("/* %s */", 49152), ("#if 0\n%s\n#endif", 49152)]
)
def test_an_opt_in_counts_only_where_it_is_compiled(form, limit):
    call = "cudaFuncSetAttribute(k, cudaFuncAttributeMaxDynamicSharedMemorySize, 90000);"
    code = project({"k.cu": f"__global__ void k() {{}}\nvoid f() {{\n{form % call}\n}}\n"})
    assert shared_limit(code, "k", ["k.cu"]) == limit


def test_what_a_project_does_not_ship():
    paths = ["tests/a.cu", "src/test_a.py", "examples/a.cu", "src/sample_kernel.cu", "src/depth_test/a.cu"]
    assert [is_test(it) for it in paths] == [True, True, False, False, False]
    assert [is_trial(it) for it in paths] == [True, True, True, False, False]
