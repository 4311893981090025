"""The earlier version that `validate --against` names: a git revision, a file or a folder."""

import os
import posixpath
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from kernpatch.model.errors import KernpatchError
from kernpatch.model.snapshot import Snapshot
from kernpatch.preprocess.includes import mentions
from kernpatch.syntax.document import may_define_kernel
from kernpatch.workspace import git
from kernpatch.workspace.discover import disk_snapshot


def is_revision(against: str) -> bool:
    return not os.path.exists(against)


def included_by(current: Snapshot, paths: Collection[str], among: Collection[str]) -> list[str]:
    """Those of `among` that `paths` may include, at any depth, going by the names of files."""
    by_name: dict[str, list[str]] = {}
    for path in {*current.paths, *among} if among else ():
        by_name.setdefault(path.rpartition("/")[2], []).append(path)
    seen, pending = set(), list(paths) if among else []
    while pending:
        for mention in mentions(current.read(pending.pop()) or b""):
            found = by_name.pop(posixpath.basename(mention.name), [])
            seen.update(found)
            pending += found
    return [path for path in among if path in seen]


def compiled(current: Snapshot, paths: Collection[str]) -> set[str]:
    """Those that are sources, or that one includes whatever their extension."""
    sources = {path for path in paths if current.language(path)}
    return sources.union(
        included_by(current, [*filter(current.language, current.paths)], set(paths) - sources)
    )


def since_revision(root: Path, revision: str) -> git.Difference:
    try:
        return git.difference(root, revision)
    except KernpatchError as error:
        raise KernpatchError(f"{error}; --against also takes an existing file or folder") from error


def earlier_copy(
    current: Snapshot, against: str, named: Sequence[str], in_spec: Collection[str | None]
) -> tuple[Snapshot, list[str]]:
    """The version in the file or folder `against`, and the paths that differ."""
    old: dict[str, bytes | None]
    if os.path.isdir(against):
        other = disk_snapshot(Path(against).resolve(), current.extensions)
        prefix = _copied_folder(current, other)
        mine = [p.removeprefix(prefix) for p in current.paths if p.startswith(prefix)]
        sources = compiled(current, [prefix + p for p in {*mine, *other.paths}])
        paths = [
            p
            for p in {*mine, *other.paths}
            if prefix + p in sources and not (current.root / prefix / p).is_relative_to(other.root)
        ]
        # As with an untracked file, a header that the copy lacks serves both versions.
        old = {
            prefix + p: other.read(p)
            for p in paths
            if other.read(p) is not None or may_define_kernel(current.read(prefix + p) or b"")
        }
    else:
        try:
            old = _with_headers(_counterpart(current, Path(against), named, in_spec), Path(against))
        except OSError as error:
            raise KernpatchError(f"cannot read {against}: {error.strerror}") from error
    return current.changed(old), sorted(path for path, data in old.items() if data != current.read(path))


def _with_headers(path: str, file: Path) -> dict[str, bytes | None]:
    """An earlier file, and the earlier headers that lie beside it, by their paths in the tree."""
    old: dict[str, bytes | None] = {}
    queue = [(path, file)]
    for mine, theirs in queue:
        if mine not in old:
            old[mine] = data = theirs.read_bytes()
            for name in (mention.name for mention in mentions(data) if mention.quoted):
                header = posixpath.normpath(posixpath.join(posixpath.dirname(mine), name))
                if not header.startswith(("/", "../")) and (theirs.parent / name).is_file():
                    queue.append((header, theirs.parent / name))
    return old


def _copied_folder(current: Snapshot, other: Snapshot) -> str:
    """The folder that `other` is a copy of: the one with most of its files, the root if in doubt."""
    theirs = set(other.paths)
    votes: Counter[str] = Counter()
    for path in current.paths:
        if not (current.root / path).is_relative_to(other.root):
            parts = path.split("/")
            votes.update(
                path.removesuffix(tail) for n in range(len(parts)) if (tail := "/".join(parts[n:])) in theirs
            )
    if not votes:
        raise KernpatchError(f"--against {other.root} has no file in common with {current.root}")
    return max(votes, key=lambda folder: (votes[folder], -len(folder)))


def _counterpart(current: Snapshot, old: Path, named: Sequence[str], in_spec: Collection[str | None]) -> str:
    """The file of the tree that `old` is an earlier version of."""
    sources = [p for p in named or current.paths if current.language(p) and current.root / p != old.resolve()]
    stated = [path for path in sources if path in in_spec]
    alike = [path for path in sources if Path(path).name.split(".")[0] == old.name.split(".")[0]]
    for candidates in (sources, stated, alike, [path for path in alike if Path(path).name in old.name]):
        if len(candidates) == 1:
            return candidates[0]
    raise KernpatchError(
        f"name the one file that {old} is an earlier version of: kernpatch validate FILE --against {old}"
    )
