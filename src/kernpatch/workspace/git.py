"""What git knows: earlier versions of files, and the lines changed since."""

import os
import re
import subprocess
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from msgspec import Struct

from kernpatch.model.errors import KernpatchError
from kernpatch.model.snapshot import Snapshot
from kernpatch.syntax.document import may_define_kernel

_SUBMODULE = "160000"  # the mode of its entry
_EVERY_LINE = range(1, 1 << 62)
_DEEPEN = "run `git fetch --unshallow` (in GitHub Actions, check out with `fetch-depth: 0`)"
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


def _answer(root: Path, *arguments: str) -> bytes:
    """Empty if git has none."""
    try:
        return _git(root, *arguments)
    except KernpatchError:
        return b""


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
            return _empty_tree(root)
        hint = f"; this clone is shallow, so {_DEEPEN}" if _is_shallow(root) else ""
        raise KernpatchError(f"`{revision}` is not a git revision here{hint}") from error


def _empty_tree(root: Path) -> str:
    return _git(root, "hash-object", "-t", "tree", "--stdin").decode().strip()


def _diff(root: Path, tree: str, *options: str, paths: Collection[str] = ()) -> bytes:
    return _git(root, "diff", "--relative", "--ignore-submodules", *options, tree, "--", *paths)


def _untracked(root: Path) -> list[str]:
    return _names(_git(root, "ls-files", "-z", "--others", "--exclude-standard"))


class Difference(Struct):
    """Between a revision and the work tree, submodules included."""

    earlier: dict[str, Callable[[], bytes | None]] = {}  # how to read each file that may differ
    untracked: list[str] = []
    tracked: list[str] = []  # in the work tree itself, and in the submodules that differ
    unknown: dict[str, str] = {}  # submodules that differ and cannot be compared, with the reason


def difference(root: Path, revision: str) -> Difference:
    found = Difference()
    _compare(root, "", resolve(root, revision), found)
    return found


def _compare(root: Path, folder: str, tree: str, found: Difference) -> None:
    here = root / folder
    prefix = os.fsdecode(_git(here, "rev-parse", "--show-prefix").rstrip(b"\n"))
    found.tracked += [folder + path for path in _names(_git(here, "ls-files", "-z"))]
    found.untracked += [folder + path for path in _untracked(here)]
    options = "--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none"
    fields = _names(_diff(here, tree, *options))
    for record, path in zip(fields[::2], fields[1::2], strict=True):
        then, now, earlier, _, status = record[1:].split()
        if now == _SUBMODULE:
            _compare_submodule(root, f"{folder}{path}/", earlier if then == _SUBMODULE else None, found)
        elif then != _SUBMODULE and not (here / path).is_symlink():  # git holds only a link's target
            read = partial(_git, here, "cat-file", "--filters", f"{tree}:{prefix}{path}")
            found.earlier[folder + path] = (lambda: None) if status == "A" else read


def _compare_submodule(root: Path, folder: str, commit: str | None, found: Difference) -> None:
    here = root / folder
    if not (here / ".git").exists():
        found.unknown[folder] = "the submodule changed, and is not checked out"
        return
    try:
        _compare(root, folder, resolve(here, commit) if commit else _empty_tree(here), found)
    except KernpatchError:
        found.tracked += [folder + path for path in _names(_git(here, "ls-files", "-z"))]
        found.unknown[folder] = f"the submodule lacks its earlier commit; fetch {commit} there"


def snapshot_at(
    current: Snapshot, found: Difference, compiled: Callable[[list[str]], Collection[str]]
) -> tuple[Snapshot, list[str]]:
    """The sources as they were, and those that differ from `current`. `compiled` picks the sources.

    Untracked files stay as they are, since a generated header is needed by both versions. Those with
    kernels of their own are new, and so count as changed.
    """
    sources = compiled(list(found.earlier))
    old = {path: read() for path, read in found.earlier.items() if path in sources}
    listed = set(current.paths)
    for path in filter(current.language, found.untracked):
        if path not in old and path in listed and may_define_kernel(current.read(path) or b""):
            old[path] = None
    return current.changed(old), [path for path in old if old[path] != current.read(path)]


def unknown_to_git(root: Path, paths: Collection[str]) -> dict[str, str]:
    """Those of `paths` in which git sees no change whatever is done to them, each with the reason."""
    known = set(_names(_git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")))
    reason = "git has no earlier version of it here: it is ignored, or in a submodule (name that with --root)"
    return {path: reason for path in paths if path not in known}


class Since(Struct, frozen=True):
    """How a file has changed."""

    lines: Collection[int] = _EVERY_LINE  # that were added or changed
    earlier: Callable[[], bytes | None] = lambda: None


def changes_since(root: Path, revision: str, paths: Collection[str]) -> dict[str, Since]:
    """Those of `paths` that changed since `revision`, or since HEAD parted from it."""
    tree = _parting(root, revision)
    changed = {path: Since() for path in _untracked(root) if path in paths}
    fields = iter(_names(_diff(root, tree, "--name-status", "-z", "--find-renames")))
    for status in fields:
        names = [next(fields) for _ in range(2 if status[0] in "RC" else 1)]
        if names[-1] in paths and names[-1] not in changed:
            patch = _diff(root, tree, *_BARE_HUNKS, "--find-renames", paths=names)
            hunks = re.findall(rb"(?m)^@@ -\S+ \+(\d+)(?:,(\d+))? @@", patch)
            lines = {int(start) + n for start, count in hunks for n in range(int(count or 1))}
            read = partial(_git, root, "cat-file", "--filters", f"{tree}:./{names[0]}")
            changed[names[-1]] = Since(lines) if status == "A" else Since(lines, read)
    return changed


def _parting(root: Path, revision: str) -> str:
    """The merge base, since what the other branch did meanwhile is no change of ours."""
    tree = resolve(root, revision)
    if base := _answer(root, "merge-base", "--end-of-options", revision, "HEAD"):
        return base.decode().strip()
    is_commit = _answer(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if is_commit and _is_shallow(root):
        raise KernpatchError(
            f"this shallow clone lacks the merge base of `{revision}` and HEAD; {_DEEPEN}, "
            f"or compare with its files as they are: --since '{revision}^{{tree}}'"
        )
    return tree


def _is_shallow(root: Path) -> bool:
    return _answer(root, "rev-parse", "--is-shallow-repository").strip() == b"true"


def tracked(root: Path) -> list[str]:
    """Nothing outside a repository."""
    return _names(_answer(root, "ls-files", "-z"))


def excludes_file(root: Path) -> str:
    """The user's own list of what git ignores."""
    named = os.fsdecode(_answer(root, "config", "--path", "--get", "core.excludesFile")).rstrip("\n")
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return named or os.path.join(home, "git", "ignore")
