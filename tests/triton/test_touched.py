"""Which Python files a change reaches."""

import pytest

from kernpatch import Project
from kernpatch.analysis.host.modules import Modules
from kernpatch.model.snapshot import Snapshot
from kernpatch.validate.triton.changes import touched

FILES = {
    "config.py": b"BASE = 1\n",
    "middle.py": b"from config import BASE\nSCALE = BASE * 2\n",
    "use.py": b"import triton\nfrom middle import SCALE\n@triton.jit\ndef k(x):\n    return x * SCALE\n",
}


@pytest.mark.parametrize(
    ("config", "reached"),
    [(b"BASE = 2\n", 3), (b"BASE = 2\nSCALE = 7\n", 3), (b"BASE = 1\nSCALE = 7\n", 1)],
)
def test_a_new_name_reaches_no_file_and_hides_none(config, reached):
    old, new = (Modules(Project(Snapshot.of(it))) for it in (FILES, {**FILES, "config.py": config}))
    assert touched(old, new, ["config.py"], b"triton") == list(FILES)[:reached]
