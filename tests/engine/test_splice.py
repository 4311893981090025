import random
import subprocess

import pytest

from kernpatch import Edit, Source
from kernpatch.engine.splice import Conflict, FileChange, ordered
from kernpatch.report.patch import render_patch

PIECES = [b"a", b"bc", b" ", b"\n", b"\n", b"\n", b"\r\n", b"\r", b"\x0c", b"\xe9", b"x = 1;\n", b"-- y\n"]


def random_change(rng, path):
    def text(most):
        return b"".join(rng.choices(PIECES, k=rng.randint(0, most)))

    data = text(120)
    change = FileChange(Source(path, data, "cuda"), data)
    for _ in range(rng.randint(1, 3)):
        edits, position = [], 0
        while (start := position + rng.choice([0, 1, 5, 40, 90])) <= len(change.after) and len(edits) < 9:
            position = min(len(change.after), start + rng.choice([0, 1, 7]))
            edits.append(Edit(path, start, position, text(3)))
        change = change.edited(ordered(edits))
    return change


def test_regions_account_for_every_difference_after_several_steps():
    rng = random.Random(1)
    for _ in range(500):
        change = random_change(rng, "a.cu")
        old = new = 0
        for region in change.regions:
            assert change.before.data[old : region.old_start] == change.after[new : region.new_start]
            if new < region.new_start:
                assert change.original_offset(new) == old
            old, new = region.old_end, region.new_end
        assert change.before.data[old:] == change.after[new:]


def test_git_applies_the_patch_of_any_change(repo):
    rng = random.Random(2)
    names = [name.format(n) for n in range(150) for name in ("f{}.cu", "sp ace {}.cu", 'é"{}.cu')]
    changes = {c.before.path: c for name in names if (c := random_change(rng, name)).after != c.before.data}
    for path, change in changes.items():
        repo.write(path, change.before.data)
    subprocess.run(
        ["git", "apply", "--whitespace=nowarn"], input=render_patch(changes), cwd=repo.root, check=True
    )
    assert repo.files() == {path: change.after for path, change in changes.items()}


def test_overlapping_edits_conflict_and_touching_ones_do_not():
    assert len(ordered([Edit("a", 2, 4, b"x"), Edit("a", 0, 2, b"y"), Edit("a", 2, 2, b"z")])) == 3
    with pytest.raises(Conflict):
        ordered([Edit("a", 0, 3, b"x"), Edit("a", 2, 4, b"y")])
