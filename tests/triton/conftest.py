from importlib.util import find_spec

import pytest

from kernpatch.model.snapshot import Snapshot
from kernpatch.syntax.project import Project
from kernpatch.validate.select.jitted import Jits
from kernpatch.validate.select.subject import Change
from kernpatch.validate.settings import Settings

HEAD = "import math\nimport torch\nimport triton\nimport triton.language as tl\n"


@pytest.fixture
def jits():
    """The kernels of two versions, each given as one module's text or as files."""

    def made(before, after=None):
        old, new = ({"k.py": HEAD + it} if isinstance(it, str) else it for it in (before, after or before))
        projects = (Project(Snapshot.of({p: it.encode() for p, it in own.items()})) for own in (old, new))
        changed = [path for path in {*old, *new} if old.get(path) != new.get(path)]
        return Jits(Change.of(*projects, changed, Settings()))

    return made


@pytest.fixture
def needs_triton():
    if not find_spec("triton"):
        pytest.skip("Triton is not installed")
