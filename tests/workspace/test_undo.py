import json
import os
import shutil
from pathlib import Path

import pytest

from kernpatch import KernpatchError, api
from support.cli import FAST_EXP, kernel

ODD = b"\xef\xbb\xbf// gr\xf6\xdfer \x0c\r\n__global__ void k(float* y) {\n\ty[0] = expf(y[1]);\r\n}"


@pytest.fixture
def tree(here):
    here.write("r.yaml", FAST_EXP)
    here.write("a.cu", ODD).chmod(0o750)
    here.write("sub/é b.cu", kernel())
    here.write("none.cu", kernel(body="y[0] = 1;"))
    return here


def apply():
    return api.apply(api.plan("r.yaml"))


def test_only_the_edited_bytes_change_and_undo_restores_them(tree):
    os.utime("a.cu", (1, 1))
    original, untouched = tree.files(), os.stat("none.cu")
    assert apply().status == "applied"
    assert tree.files()["a.cu"] == ODD.replace(b"expf", b"__expf")
    assert os.stat("a.cu").st_mode & 0o777 == 0o750
    assert (os.stat("none.cu").st_ino, os.stat("none.cu").st_mtime_ns) == (
        untouched.st_ino,
        untouched.st_mtime_ns,
    )
    assert apply().status == "clean"
    assert len(api.history()) == 1
    os.utime("a.cu", (1, 1))
    api.undo()
    assert tree.files() == original
    assert (os.stat("a.cu").st_mode & 0o777, os.stat("a.cu").st_mtime > 1) == (0o750, True)
    assert api.undo() is None


def test_the_state_folder_ignores_itself_and_check_creates_none(tree):
    tree.commit()
    api.check(api.plan("r.yaml"))
    api.apply(api.plan("r.yaml"), dry_run=True)
    assert not os.path.exists(".kernpatch")
    apply()
    assert b"kernpatch" not in tree.git("status", "--porcelain").stdout


def test_undo_refuses_a_later_edit_and_force_backs_it_up(tree):
    original = tree.files()
    apply()
    tree.write("a.cu", "// mine\n")
    edited = tree.files()
    done = tree.run("undo")
    assert (done.code, "a.cu" in done.err, "--force" in done.err, tree.files()) == (1, True, True, edited)
    backup = tree.run("undo", "--force", "--format", "json").json["backup"]
    assert tree.files() == original
    assert api.undo() is None
    api.undo(backup)
    assert tree.read("a.cu") == "// mine\n"


def test_undo_force_brings_back_a_removed_file(tree):
    original = tree.files()
    apply()
    shutil.rmtree("sub")
    api.undo(force=True)
    assert tree.files() == original


def test_undo_goes_back_run_by_run_and_prune_keeps_the_newest(tree):
    states = []
    for n in range(4):
        tree.write(f"new{n}.cu", kernel())
        states.append(tree.files())
        apply()
    assert tree.run("history", "--prune", "--keep", "2").code == 0
    assert [run["id"] for run in tree.run("history", "--format", "json").json["runs"]] == ["4", "3"]
    api.undo()
    assert tree.files() == states[3]
    assert api.undo().paths == ["new2.cu"]
    assert api.undo() is None


def test_a_file_that_changed_after_planning_is_not_overwritten(tree):
    plan = api.plan("r.yaml")
    tree.write("sub/é b.cu", "// meanwhile\n")
    before = tree.files()
    with pytest.raises(KernpatchError, match="changed while"):
        api.apply(plan)
    assert tree.files() == before


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: os.link(path, "other.txt"), "hard links"),
        (lambda path: os.chmod(path, 0o444), "it is read-only"),
        (lambda path: os.chmod("sub", 0o555), "folder is read-only"),
    ],
)
def test_one_file_that_cannot_be_replaced_stops_the_whole_recipe(tree, spoil, reason):
    spoil("sub/é b.cu")
    before = tree.files()
    with pytest.raises(KernpatchError, match=reason):
        apply()
    assert tree.files() == before
    os.chmod("sub", 0o755)


@pytest.mark.parametrize("target", ["../victim.cu", "{victim}", "link.cu", ".git/config"])
def test_an_edited_journal_cannot_write_outside_the_root(tree, tmp_path, target):
    victim = tmp_path / "victim.cu"
    victim.write_text("safe")
    apply()
    os.symlink(victim, "link.cu")
    journal = Path(".kernpatch/runs/1/journal.json")
    data = json.loads(journal.read_text())
    data["files"][0]["path"] = target.format(victim=victim)
    journal.write_text(json.dumps(data))
    with pytest.raises(KernpatchError, match="outside the root"):
        api.undo(force=True)
    assert victim.read_text() == "safe"


def test_a_linked_state_folder_is_refused(tree, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    os.symlink(tmp_path / "elsewhere", ".kernpatch")
    with pytest.raises(KernpatchError, match="link"):
        apply()
    assert not os.listdir(tmp_path / "elsewhere")


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("journal.json", '{"version": 2}', "upgrade kernpatch"),
        ("journal.json", "{", "is damaged"),
        ("before/1", "x", "missing or damaged"),
    ],
)
def test_a_newer_or_damaged_run_restores_nothing(tree, file, text, words):
    apply()
    patched = tree.files()
    tree.write(f".kernpatch/runs/1/{file}", text)
    with pytest.raises(KernpatchError, match=words):
        api.undo()
    assert tree.files() == patched


def test_a_stored_journal_of_format_1_is_undone(here):
    stored = Path(__file__).with_name("journal-v1")
    shutil.copy(stored / "patched.cu", "k.cu")
    shutil.copytree(stored / "runs", ".kernpatch/runs")
    assert [(run.recipe, run.state) for run in api.history()] == [("fast-exp", "applied")]
    api.undo()
    assert here.read("k.cu") == kernel()


def test_one_damaged_journal_does_not_hide_the_other_runs(tree):
    apply()
    tree.write(".kernpatch/runs/2/journal.json", "{")
    done = tree.run("history", "--format", "json")
    assert (done.code, [run["id"] for run in done.json["runs"]], "damaged" in done.err) == (2, ["1"], True)
