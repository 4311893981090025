"""Calls that give permuted results with no transpose in sight, against real PyTorch."""

import json
import subprocess

import pytest

from kernpatch import testing
from support.toolchains import torch_python

X, V = "torch.randn(2, 3, 4, 5)", "torch.randn(2, 5, 3, 6)"
RESULTS = [
    f'torch.einsum("bhqk,bkhd->bqhd", {X}, {V})',
    f'torch.einsum("bhqk,bkhd->bhqd", {X}, {V})',
    'torch.einsum("ik,kj->ji", torch.randn(2, 3), torch.randn(3, 4))',
    'torch.einsum("ik,kj->ij", torch.randn(2, 3), torch.randn(3, 4))',
    "torch.meshgrid(torch.randn(2), torch.randn(3), indexing='ij')[0]",
    "torch.linalg.inv(torch.randn(3, 3))",
    "torch.inverse(torch.randn(2, 3, 3))",
    "torch.linalg.cholesky(torch.eye(3))",
    f"{X}.to(memory_format=torch.channels_last)",
    f"{X}.mT.contiguous(memory_format=torch.contiguous_format)",
    f"{X}.mT.flip(0)",
    f"{X}[..., :2].flip(0)",
    f"torch.where({X}.mT > 0, 1, 0)",
    f"torch.nn.functional.leaky_relu({X}.mT)",
    f"torch.nn.functional.softplus({X}.mT)",
]
RUNNER = """
import json
def fails(function):
    try:
        function()
    except RuntimeError:
        return True
    return False
print(json.dumps([fails(f) for name, f in list(globals().items()) if name.startswith("case")]))
"""


@pytest.mark.toolchain
def test_exactly_the_views_that_raise_get_a_copy():
    functions = (f"def case{n}():\n    return {text}.view(-1)\n" for n, text in enumerate(RESULTS))
    before = "import torch\n" + "".join(functions)
    after = testing.run("insert-contiguous", before, language="python").text
    both = before + after.replace("def case", "def case_patched") + RUNNER
    done = subprocess.run([torch_python(), "-c", both], capture_output=True, text=True, check=True)
    failed = json.loads(done.stdout)
    changed = [old != new for old, new in zip(before.splitlines(), after.splitlines(), strict=True)][2::2]
    assert failed == changed + [False] * len(RESULTS)
