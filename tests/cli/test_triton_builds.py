"""The forms of real Triton kernels that the compile gate must be able to build."""

from importlib.util import find_spec
from textwrap import indent

import pytest

from kernpatch import api

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")

HELPERS = """\
import triton
import triton.language as tl

open("marker", "w").close()
try:
    shim = platform_library()
except ImportError:
    shim = triton.language.math


@own_decorator
@triton.jit
def own_id(axis):
    return tl.program_id(axis).to(tl.int64)


@triton.jit
def fetch(source, dtype):
    return tl.load(source).to(dtype)
"""
HEAD = """\
import triton
import triton.language as tl
from triton.language.standard import _log2

import pkg.utils.helpers as far
from pkg.utils import helpers as near
from pkg.utils.helpers import fetch, shim

power = shim.pow
"""
KERNEL = """
@libentry()
@triton.heuristics({"N": lambda args: 32})
@triton.jit
def %s(y, a, b, N: tl.constexpr, K: tl.constexpr):
    tl.store(y, 7)
"""
SQUARE = "at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]\n"
BODIES = {
    "modules": "tl.store(y + near.own_id(0) + far.own_id(1), 0)",
    "math_library": "tl.store(y, power(tl.load(a), 2.0) + shim.tanh(tl.load(b)))",
    "private_of_triton": "tl.store(y, _log2(N))",
    "through_a_helper": "tl.store(y, fetch(a, K) + tl.load(b).to(tl.float8e4nv).to(K))",
    "loaded_bound": "for i in range(tl.load(a)):\n    tl.store(i * N + y, tl.exp(tl.load(b)))",
    "table_of_pointers": "tl.store(tl.load(a).to(tl.pointer_type(tl.float16)) + b, 0)",
    "packed": "tl.store(y, tl.exp(tl.load(b)) * (tl.load(a) >> 4))",
    "divided_tile": "tl.store(y + tl.arange(0, N // K), 0)\ntl.static_assert(N // K > 1)",
    "integer_dot": SQUARE + "tl.store(y + at, tl.dot(tl.load(a + at), tl.load(b + at)) & 1)",
}


def apply(repo, bodies, match, new):
    kernels = (KERNEL % name + indent(body, "    ") + "\n" for name, body in bodies.items())
    repo.write("pkg/k.py", HEAD + "".join(kernels))
    repo.write("pkg/utils/helpers.py", HELPERS)
    repo.write("r.yaml", f"steps:\n  - language: python\n    match: {match}\n    replace: {new}\n")
    return api.apply(api.plan("r.yaml"))


def test_the_usual_forms_are_built(here):
    report = apply(here, BODIES, "tl.store(y, 7)", "tl.store(y, 8)")
    (coverage,) = (it for it in report.coverage if it.step == "compile")
    assert (len(report.changes), [gap.message for gap in coverage.gaps]) == (len(BODIES), [])
    assert not (here.root / "marker").exists()


def test_each_value_that_a_constant_is_compared_with_is_built(here):
    body = "if K == 1:\n    tl.store(y, 1)\nelif K == 3:\n    tl.store(y, 3)"
    report = apply(here, {"k": body}, "tl.store(y, 3)", "tl.stow(y, 3)")
    assert ["stow" in note.message for note in report.skipped] == [True]


def test_a_module_that_does_not_verify_is_not_printed(here, capfd):
    body = "tl.store(tl.load(a).to(tl.pointer_type(tl.float16)), 0)"
    report = apply(here, {"k": body}, "tl.load(a)", "tl.load(a).to(tl.int32)")
    assert len(report.skipped) == 1 and "builtin.module" not in capfd.readouterr().out
