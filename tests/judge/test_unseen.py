"""Changed device code that cannot be compiled here never passes for no change."""

import pytest

from support.judging import judge_all

KERNEL = "__global__ void k(float* x) { x[0] = f(x[1]); }\n"
LIBRARY = "#include <library/marks.h>\n"
UNSEEN = {
    "literals": {"a.cpp": 'auto s = "__global__ void k(float* x) {"\n  "x[0] = x[1] * 2;"\n  "}";\n'},
    "raw string": {"a.cpp": 'auto s = R"(\n__device__ float f(float v) { return v * 2; })";\n'},
    "unused macro": {"h.cuh": "#define F(N) __device__ float N(float v) { return v * 2; }\n"},
    "marked helper": {
        "h.cuh": LIBRARY + "LIB_DEVICE float f(float v) { return v * 2; }\n",
        "k.cu": '#include "h.cuh"\n' + KERNEL,
    },
    "marked method": {"h.hpp": LIBRARY + "struct A { LIB_HOST_DEVICE int f(int v) { return v * 2; } };\n"},
    "marked kernel": {"k.cu": LIBRARY + "ENTRY void k(float* x) { x[threadIdx.x] = x[1] * 2; }\n"},
    "marked lambda": {"k.cu": "void run(It it) { each(it, [] GPU_LAMBDA (float v) { return v * 2; }); }\n"},
    "format string": {"m.py": 'S = 1 * 2\nk = f"__global__ void k(float* x) {{ x[0] *= {S}; }}"\n'},
}


def rows(files):
    return judge_all(files, {path: text.replace("* 2", "* 3") for path, text in files.items()})


@pytest.mark.parametrize("name", UNSEEN)
def test_it_fails(name):
    assert any(row.fails(strict=False) for row in rows(UNSEEN[name]))


def test_host_code_that_speaks_of_a_device_is_no_device_code():
    host = "int h(int v) { CHECK_DEVICE(v); return copy(v * 2, TO_DEVICE); }\n"
    assert not rows({"k.cu": "__global__ void k(float* x) { x[0] = 1; }\n" + host})
