"""Triton's PTX is rewritten for the search. A card must still take it."""

import subprocess

import pytest

from kernpatch.validate.select.variants import Routes, Wanted
from kernpatch.validate.triton import builder

NORM = """
@triton.jit
def norm(x, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n)
    tl.store(x + at, tl.math.erf(values) * tl.rsqrt(tl.sum(values * values)), mask=at < n)

def run(x):
    norm[(1,)](x, x.numel(), 64)
"""


@pytest.mark.slow
@pytest.mark.parametrize("twin", [False, True])
def test_the_assembler_takes_it(needs_triton, jits, tmp_path, twin):
    import triton

    (kernel,) = jits(NORM).defined_in("k.py")
    routes = Routes(kernel, {})
    binary = builder.build(kernel.latest, routes.variant(routes.all[0], Wanted()).after.signature, twin)
    assert "inlined_at" in binary.ptx
    (tmp_path / "k.ptx").write_text(binary.ptx)
    command = [triton.knobs.nvidia.ptxas.path, "-arch=sm_80", "k.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
