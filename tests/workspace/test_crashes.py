"""A failure or a signal at every step that writes, in a forked process that really dies."""

import errno
import itertools
import os
import resource
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from kernpatch import KernpatchError, api
from kernpatch.workspace import files
from kernpatch.workspace.state import locked
from support.cli import FAST_EXP, Repo, kernel

WRITES = ("open", "fsync", "replace", "chmod", "mkdir", "unlink")
FINISHED = 0


def strike(action, step, how):
    """Run `action` in a child that is struck at its `step`th write. False if it made fewer."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != FINISHED
    calls = itertools.count(1)

    def wrapped(real):
        def call(*arguments, **options):
            count = next(calls)
            if (how == "disk stays full" and count >= step and real is not os_unlink) or (
                how == "error" and count == step
            ):
                raise OSError(errno.ENOSPC, "No space left on device")
            if isinstance(how, int) and count == step:
                os.kill(os.getpid(), how)
            return real(*arguments, **options)

        return call

    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os_unlink = os.unlink
        for name in WRITES:
            setattr(os, name, wrapped(getattr(os, name)))
        action()
    finally:
        os._exit(FINISHED if next(calls) <= step else 1)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, "error", "disk stays full"])
@pytest.mark.parametrize("during", ["apply", "undo"])
def test_every_file_is_old_or_new_and_undo_restores_the_tree(tmp_path, monkeypatch, how, during):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # still struck; only a power cut needs the wait
    half_done = 0
    for step in itertools.count(1):
        repo = Repo(tmp_path.resolve() / str(step))
        monkeypatch.chdir(repo.root)
        repo.write("r.yaml", FAST_EXP)
        for name in ("a.cu", "sub/b.cu"):
            repo.write(name, kernel())
        old, plan = repo.files(), api.plan("r.yaml")
        if during == "undo":
            api.apply(plan)
        if not strike(api.undo if during == "undo" else partial(api.apply, plan, compile=False), step, how):
            break
        versions = {repo.read(name) for name in ("a.cu", "sub/b.cu")}
        assert versions <= {kernel(), kernel().replace("expf", "__expf")}
        if len(versions) == 2:
            half_done += 1
            assert "did not finish" in api.check(api.plan("r.yaml")).warnings[0]
            with pytest.raises(KernpatchError, match="kernpatch undo"):
                api.apply(api.plan("r.yaml"))
        api.undo()
        assert repo.files() == old
        assert api.apply(api.plan("r.yaml")).status == "applied"
    assert step > 20
    rolls_back = during == "apply" and how in (signal.SIGTERM, signal.SIGINT, "error")
    assert bool(half_done) != rolls_back


def test_a_real_write_failure_rolls_back(repo):
    repo.write("r.yaml", FAST_EXP)
    repo.write("a.cu", kernel())
    size = repo.write("b.cu", kernel() + "// padding\n" * 400).stat().st_size
    old = repo.files()
    # The backup fits under the limit; the patched file is two bytes longer and does not.
    done = repo.run(
        "apply",
        "r.yaml",
        env={"PYTHONDONTWRITEBYTECODE": "1"},  # Python would leave cut-off bytecode for every later run
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
    )
    assert (done.code, "File too large" in done.err, repo.files()) == (2, True, old)


def test_a_second_run_is_refused_while_one_is_writing(repo):
    repo.write("r.yaml", FAST_EXP + "verify:\n  - run: touch started; until [ -e go ]; do sleep 0.02; done\n")
    repo.write("a.cu", kernel())
    first = repo.start("apply", "r.yaml")
    while not (repo.root / "started").exists():
        assert first.poll() is None
        time.sleep(0.02)
    repo.write("b.cu", kernel())
    others = [repo.run("apply", "r.yaml"), repo.run("undo")]
    repo.write("go", "")
    first.communicate()
    assert [(done.code, "another kernpatch run" in done.err) for done in others] == [(2, True)] * 2
    assert (first.returncode, repo.read("b.cu")) == (0, kernel())


def test_a_run_that_may_yet_roll_back_does_not_pass_for_applied(here):
    here.write("r.yaml", FAST_EXP)
    here.write("a.cu", kernel().replace("expf", "__expf"))
    with locked(here.root), pytest.raises(KernpatchError, match="another kernpatch run"):
        api.apply(api.plan("r.yaml"))


@pytest.mark.parametrize("during", ["apply", "undo"])
def test_a_save_while_the_new_bytes_reach_the_disk_is_kept(here, monkeypatch, during):
    here.write("r.yaml", FAST_EXP)
    here.write("a.cu", kernel())
    plan, write_new = api.plan("r.yaml"), files.write_new
    if during == "undo":
        api.apply(plan)

    def slow_write(path, data):
        write_new(path, data)
        if path.parent == here.root:
            here.write("a.cu", "// mine\n")

    monkeypatch.setattr(files, "write_new", slow_write)
    with pytest.raises(KernpatchError, match="changed while"):
        api.undo() if during == "undo" else api.apply(plan)
    assert here.files() == {"r.yaml": here.read("r.yaml").encode(), "a.cu": b"// mine\n"}


def test_writers_in_one_folder_never_swap_their_files(tmp_path):
    def write(name):
        for _ in range(20):
            files.replace_file(tmp_path / name, name.encode())
            assert (tmp_path / name).read_text() == name

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "abc"))
