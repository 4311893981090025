"""`fast-math` leaves what the build makes fast already."""

import json

import pytest

from kernpatch.testing import run

STEP = "fast-math"
KERNEL = {"src/k.cu": "__global__ void k(float* x) { x[0] = expf(x[1]); }\n"}
FLAGS = "NVCC_FLAGS = -O3 --use_fast_math\n"


def database(flags):
    return json.dumps([{"directory": ".", "file": "src/k.cu", "command": f"nvcc {flags} -c src/k.cu"}])


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("Makefile", FLAGS),
        ("src/CMakeLists.txt", "set(CUDA_FLAGS -use_fast_math)\n"),
        ("setup.py", 'flags = ["-O3", "--use_fast_math"]\n'),
        ("op_builder/builder.py", 'flags = ["--use_fast_math"]\n'),
    ],
)
def test_a_build_with_the_flag_needs_no_edit(path, text):
    result = run(STEP, {**KERNEL, path: text})
    assert not result.changes and f"{path} passes `--use_fast_math`" in result.skipped[0].message
    assert run(STEP, {**KERNEL, path: text}, function="k").changes


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"Makefile": f"# {FLAGS}"},
        {"other/Makefile": FLAGS},
        {"Makefile": FLAGS, "compile_commands.json": database("-arch=sm_80")},
    ],
)
def test_a_flag_that_does_not_reach_the_file(files):
    assert run(STEP, {**KERNEL, **files}).changes
