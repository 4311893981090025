"""What git knows: earlier versions of files, and the lines changed since."""

import os
import re
import subprocess
from collections.abc import Collection
from pathlib import Path

from kernpatch.model.errors import KernpatchError
from kernpatch.model.snapshot import Snapshot

_EVERY_LINE = range(1, 1 << 62)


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
        raise KernpatchError(
            f"cannot compare with `{revision}`: {root} is not in a git repository"
        ) from error
    try:
        return (
            _git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{tree}}").decode().strip()
        )
    except KernpatchError as error:
        if revision == "HEAD":
            return _git(root, "hash-object", "-t", "tree", "--stdin").decode().strip()
        raise KernpatchError(f"`{revision}` is not a git revision here") from error


def changed_paths(root: Path, tree: str) -> tuple[list[str], list[str]]:
    """The files below the root that differ from `tree`, and the untracked ones."""
    changed = _git(
        root, "diff", "--name-only", "-z", "--relative", "--no-renames", "--ignore-submodules", tree, "--"
    )
    return _names(changed), _names(_git(root, "ls-files", "-z", "--others", "--exclude-standard"))


def snapshot_at(current: Snapshot, tree: str) -> tuple[Snapshot, list[str]]:
    """The sources as they were in `tree`, and those that differ from `current`.

    Untracked files stay as they are, since a generated header is needed by both versions. Those with
    kernels of their own are new, and so count as changed.
    """
    changed, untracked = changed_paths(current.root, tree)
    old: dict[str, bytes | None] = {}
    for path in filter(current.language, changed):
        try:
            prefix = _git(current.root, "rev-parse", "--show-prefix").rstrip(b"\n")
            old[path] = _git(current.root, "cat-file", "--filters", f"{tree}:{os.fsdecode(prefix)}{path}")
        except KernpatchError:
            old[path] = None  # added since
    for path in filter(current.language, untracked):
        if path not in old and path in current.paths and b"__global__" in (current.read(path) or b""):
            old[path] = None
    return current.changed(old), [path for path in old if old[path] != current.read(path)]


def lines_since(root: Path, revision: str, paths: Collection[str]) -> dict[str, Collection[int]]:
    """The lines of `paths` that were added or changed since `revision`."""
    tree = resolve(root, revision)
    changed, untracked = changed_paths(root, tree)
    lines: dict[str, Collection[int]] = {path: _EVERY_LINE for path in untracked if path in paths}
    for path in changed:
        if path in paths:
            options = (
                "-U0",
                "--inter-hunk-context=0",
                "--text",
                "--no-color",
                "--no-ext-diff",
                "--no-textconv",
            )
            hunks = re.findall(
                rb"(?m)^@@ -\S+ \+(\d+)(?:,(\d+))? @@", _git(root, "diff", *options, tree, "--", path)
            )
            lines[path] = {int(start) + n for start, count in hunks for n in range(int(count or 1))}
    return lines
