"""What git knows: earlier versions of files, and the lines changed since."""

import os
import re
import subprocess
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from kernpatch.model.errors import KernpatchError
from kernpatch.model.snapshot import Snapshot

_EVERY_LINE = range(1, 1 << 62)
_BARE_HUNKS = ("-U0", "--inter-hunk-context=0", "--text", "--no-color", "--no-ext-diff", "--no-textconv")


def _git(root: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    try:
        done = subprocess.run(
            ["git", "--literal-pathspecs", *arguments], cwd=root, input=stdin, capture_output=True
        )
    except OSError as error:
        raise KernpatchError(f"git could not be run: {error.strerror}") from error
    if done.returncode:
        raise KernpatchError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _names(output: bytes) -> list[str]:
    return [os.fsdecode(name) for name in output.split(b"\0") if name]


def resolve(root: Path, revision: str) -> str:
    """The tree of a revision. Before the first commit, HEAD is the empty tree."""
    try:
        _git(root, "rev-parse", "--is-inside-work-tree")
    except KernpatchError as error:
        has_git = any((folder / ".git").exists() for folder in (root, *root.parents))
        cause = error if has_git else f"{root} is not in a git repository"
        raise KernpatchError(f"cannot compare with `{revision}`: {cause}") from error
    try:
        return (
            _git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}").decode().strip()
        )
    except KernpatchError as error:
        if revision == "HEAD":
            return _git(root, "hash-object", "-t", "tree", "--stdin").decode().strip()
        raise KernpatchError(f"`{revision}` is not a git revision here") from error


def _diff(root: Path, tree: str, *options: str, paths: Collection[str] = ()) -> bytes:
    return _git(root, "diff", "--relative", "--ignore-submodules", *options, tree, "--", *paths)


def _untracked(root: Path) -> list[str]:
    return _names(_git(root, "ls-files", "-z", "--others", "--exclude-standard"))


def snapshot_at(
    current: Snapshot, tree: str, compiled: Callable[[list[str]], Collection[str]]
) -> tuple[Snapshot, list[str]]:
    """The sources as they were in `tree`, and those that differ from `current`. `compiled` picks the sources.

    Untracked files stay as they are, since a generated header is needed by both versions. Those with
    kernels of their own are new, and so count as changed.
    """
    root = current.root
    prefix = os.fsdecode(_git(root, "rev-parse", "--show-prefix").rstrip(b"\n"))
    fields = _names(_diff(root, tree, "--name-status", "-z", "--no-renames"))
    old: dict[str, bytes | None] = {}
    sources = compiled(fields[1::2])
    for status, path in zip(fields[::2], fields[1::2], strict=True):
        if path in sources and not (root / path).is_symlink():  # git holds only a link's target
            name = f"{tree}:{prefix}{path}"
            old[path] = None if status == "A" else _git(root, "cat-file", "--filters", name)
    for path in filter(current.language, _untracked(root)):
        if path not in old and path in current.paths and b"__global__" in (current.read(path) or b""):
            old[path] = None
    return current.changed(old), [path for path in old if old[path] != current.read(path)]


def unknown_to_git(root: Path, paths: Collection[str]) -> dict[str, str]:
    """Those of `paths` in which git sees no change whatever is done to them, each with the reason."""
    known = set(_names(_git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")))
    reason = "git has no earlier version of it here: it is ignored, or in a submodule (name that with --root)"
    return {path: reason for path in paths if path not in known}


def lines_since(root: Path, revision: str, paths: Collection[str]) -> dict[str, Collection[int]]:
    """The lines of `paths` that were added or changed since `revision`, or since HEAD parted from it."""
    tree = resolve(root, revision)
    with suppress(KernpatchError):  # what the other branch did meanwhile is no change of ours
        tree = _git(root, "merge-base", "--end-of-options", revision, "HEAD").decode().strip()
    lines: dict[str, Collection[int]] = {path: _EVERY_LINE for path in _untracked(root) if path in paths}
    fields = iter(_names(_diff(root, tree, "--name-status", "-z", "--find-renames")))
    for status in fields:
        names = [next(fields) for _ in range(2 if status[0] in "RC" else 1)]
        if names[-1] in paths and names[-1] not in lines:
            patch = _diff(root, tree, *_BARE_HUNKS, "--find-renames", paths=names)
            hunks = re.findall(rb"(?m)^@@ -\S+ \+(\d+)(?:,(\d+))? @@", patch)
            lines[names[-1]] = {int(start) + n for start, count in hunks for n in range(int(count or 1))}
    return lines
