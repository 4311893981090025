"""Which Triton kernels a change reaches."""

KERNELS = """\
import triton
import triton.language as tl
from .derived import TWICE
from .helpers import clip as bounded

@triton.jit
def stepped(x):
    tl.store(x, tl.load(x) + TWICE)

@triton.jit
def helped(x):
    tl.store(x, bounded(tl.load(x)))

def spared(x):
    '''Sets one.'''
    tl.store(x, 1)
spared = triton.jit(spared)
"""
FILES = {
    "ops/kernels.py": KERNELS,
    "ops/sizes.py": "STEP = 1\n",
    "ops/derived.py": "from .sizes import STEP\nTWICE = 2 * STEP\n",
    "ops/helpers.py": "import triton\n@triton.jit\ndef clip(x):\n    return min(x, 1)\n",
    "run.py": "from ops import kernels\ndef run(x):\n    kernels.spared[(1,)](x)\n",
}


def reached(jits, path, old, new):
    assert old in FILES[path]
    return list(jits(FILES, FILES | {path: FILES[path].replace(old, new)}).reached())


def test_a_constant_reaches_through_other_modules(jits):
    (kernel,) = reached(jits, "ops/sizes.py", "1", "2")
    assert kernel.name == "stepped" and [it.lines[0] for it in kernel.edited["after"]] == [8]


def test_a_helper_is_judged_through_its_callers(jits):
    (kernel,) = reached(jits, "ops/helpers.py", "1", "2")
    assert kernel.name == "helped" and [it.path for it in kernel.edited["after"]] == ["ops/helpers.py"]


def test_a_launch_in_another_file_reaches_its_kernel(jits):
    (kernel,) = reached(jits, "run.py", "(1,)", "(2,)")
    assert (kernel.name, kernel.same_code, kernel.host_changed) == ("spared", True, True)


def test_a_docstring_reaches_nothing(jits):
    assert reached(jits, "ops/kernels.py", "Sets one.", "Sets the first.") == []


def test_a_renamed_kernel_is_paired(jits):
    (kernel,) = reached(jits, "ops/kernels.py", "def helped", "def clipped")
    assert (kernel.before.node.name, kernel.name) == ("helped", "clipped")
