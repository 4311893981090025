"""Which files a run sees."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from kernpatch.model.errors import KernpatchError, did_you_mean
from kernpatch.model.snapshot import Snapshot
from kernpatch.model.source import Language, language_of
from kernpatch.syntax.limits import MAX_BYTES
from kernpatch.workspace import git

_NEVER = frozenset({".git", ".hg", ".svn", ".kernpatch"})
_BUILD_NAMES = frozenset({"build", "_build", "target"})  # a project may also give these to its sources
_FOREIGN_NAMES = frozenset({"node_modules", "__pycache__", "site-packages", "CMakeFiles"})
# A folder that holds one of these is a submodule, a build tree, a cache or an environment.
_FOREIGN_MARKS = frozenset({".git", "CMakeCache.txt", "CACHEDIR.TAG", "pyvenv.cfg", "conda-meta"})

NOT_SOURCE = "not a known kind of source file; map its extension under `extensions` in kernpatch.toml"

_Rules = tuple[tuple[str, Any], ...]  # each .gitignore in force: its folder, and its patterns


class Found(Struct):
    paths: dict[str, list[str]] = {}  # real paths, with the links that lead there
    skipped: dict[str, str] = {}  # by path: why it is left out
    closed: list[str] = []  # folders that could not be listed


def disk_snapshot(root: Path, extensions: Mapping[str, Language], also: Iterable[str] = ()) -> Snapshot:
    """The working tree. `also` lists files that were named, and so belong to it even if ignored."""
    folder = str(root)

    def read(path: str) -> bytes | None:
        full = os.path.join(folder, path)
        try:
            status = os.stat(full)
            if not stat.S_ISREG(status.st_mode):  # opening a pipe would block
                return None
            with open(full, "rb", buffering=0) as file:
                # Of an oversized source, only enough to see that it is past the limit.
                language = language_of(path, extensions)
                oversized = language and status.st_size > MAX_BYTES[language]
                return file.read(MAX_BYTES[language] + 1 if language and oversized else -1)
        except (OSError, ValueError):  # the latter for a NUL in the name
            return None

    def paths() -> set[str]:
        return {*also, *(path for path, link in _walk(root, "", []) if not link)}

    return Snapshot(root, read, paths, extensions)


def inside(root: Path, path: str | Path) -> str | None:
    """`path` from the root with every link followed, or None if that leads outside."""
    real = Path(os.path.realpath(root / path))
    if not real.is_relative_to(root) or _NEVER.intersection(real.relative_to(root).parts):
        return None
    return real.relative_to(root).as_posix()


def absolute(root: Path, name: str | Path) -> Path:
    """A path of the command line."""
    full = Path(os.path.abspath(name))
    if not Path.cwd().is_relative_to(root) and not os.path.lexists(full) and os.path.exists(root / name):
        return Path(os.path.abspath(root / name))  # with --root, from outside it
    return full


def discover(
    root: Path, named: Sequence[str | Path], extensions: Mapping[str, Language], globs: Sequence[str] = ()
) -> Found:
    """The source files at or below `named`. What is named is taken even if it is ignored or a build
    folder, and so is the folder or file that one of a recipe's `globs` spells out."""
    found = Found()
    folders = []
    for name in named:
        full = absolute(root, name)
        if not os.path.exists(full):
            beside = os.listdir(full.parent) if os.path.isdir(full.parent) else []
            raise KernpatchError(f"{name}: no such file or folder{did_you_mean(full.name, beside)}")
        # The last part may be a link, which is reported by its own name.
        path = inside(root, full) if full.is_dir() else inside(root, full.parent)
        if path is None:
            raise KernpatchError(f"{name} is outside the root {root}; name another with --root")
        if full.is_dir():
            folders.append("" if path == "." else f"{path}/")
        elif language_of(full.name, extensions):
            _add(found, root, f"{path}/{full.name}".removeprefix("./"), full.is_symlink())
        else:
            found.skipped[f"{path}/{full.name}".removeprefix("./")] = NOT_SOURCE
    spelt = [path for path in map(_literal_part, globs) if path and any(path.startswith(f) for f in folders)]
    for path in spelt:
        if (root / path).is_file() and language_of(path, extensions):
            _add(found, root, path, link=True)
        elif (root / path).is_dir() and (real := inside(root, path)):
            folders.append(f"{real}/".removeprefix("./"))
    for folder in dict.fromkeys(folders):
        for path, link in _walk(root, folder, found.closed):
            if language_of(path, extensions):
                _add(found, root, path, link)
    return found


def _literal_part(glob: str) -> str:
    parts = []
    for part in glob.removeprefix("./").strip("/").split("/"):
        if any(mark in part for mark in "*?[!"):
            break
        parts.append(part)
    return "/".join(parts)


def _add(found: Found, root: Path, path: str, link: bool) -> None:
    real = inside(root, path) if link else path
    if real is None:
        found.skipped[path] = "it is a link that leads outside the root"
    elif link and not (root / real).is_file():
        found.skipped[path] = "it is a link to no file"
    elif real != path and Path(real).suffix != Path(path).suffix:
        found.skipped[path] = f"it is a link to {real}, which has another extension"
    else:
        found.paths.setdefault(real, []).extend([path] if real != path else [])


def _with_rules(rules: _Rules, root: Path, folder: str, name: str = ".gitignore") -> _Rules:
    try:
        text = (root / folder / name).read_bytes().decode("utf-8-sig", "surrogateescape")
    except OSError:
        return rules
    from pathspec import GitIgnoreSpec

    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    patterns: list[Any] = []
    for line in lines:
        with suppress(ValueError, re.error):  # to git, a malformed line matches nothing
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return (*rules, (folder, GitIgnoreSpec(patterns))) if patterns else rules


def _ignored(rules: _Rules, path: str) -> bool:
    for folder, spec in reversed(rules):  # the nearest file decides
        name = path[len(folder) :]
        if name.endswith("/"):  # `check_file` would let `*` outrank a later `!*/`
            verdict = next((it.include for it in reversed(spec.patterns) if it.match_file(name)), None)
        else:
            verdict = spec.check_file(name).include
        if verdict is not None:
            return bool(verdict)
    return False


def _rules_above(root: Path, start: str) -> _Rules:
    in_git = any((folder / ".git").exists() for folder in (root, *root.parents))
    rules = _with_rules((), root, "", git.excludes_file(root)) if in_git else ()
    rules, folder = _with_rules(rules, root, "", ".git/info/exclude"), ""
    for part in start.split("/")[:-1]:
        rules = _with_rules(rules, root, folder)
        folder += f"{part}/"
        if _ignored(rules, folder):
            rules = ()  # it was named, so what ignores it no longer applies
    return rules


def _walk(root: Path, start: str, closed: list[str]) -> Iterator[tuple[str, bool]]:
    """Each file below `start` that git tracks or does not ignore, and whether it is a link.

    No link is followed. Folders that cannot be listed are added to `closed`.
    """

    @cache
    def tracked() -> set[str]:
        """With the folders that hold them."""
        files = git.tracked(root)
        folders = {path.rpartition("/")[0] + "/" for path in files}
        return {*files, *(it[: at.end()] for it in folders for at in re.finditer("/", it))}

    pending = [(start, _rules_above(root, start), False)]
    while pending:
        folder, rules, inside_ignored = pending.pop()
        try:
            with os.scandir(root / folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError:
            closed.append(folder or "./")
            continue
        called = "" if "__init__.py" in entries else os.path.basename(folder[:-1])
        built = called in _FOREIGN_NAMES or (called in _BUILD_NAMES and folder not in tracked())
        if folder != start and (built or not _FOREIGN_MARKS.isdisjoint(entries)):
            continue
        if ".gitignore" in entries:
            rules = _with_rules(rules, root, folder)
        for name, entry in entries.items():
            is_folder = entry.is_dir(follow_symlinks=False)
            path = folder + name + "/" * is_folder
            if is_folder and name in _NEVER:
                continue
            ignored = inside_ignored or _ignored(rules, path)
            if ignored and path not in tracked():
                continue
            if is_folder:
                pending.append((path, rules, ignored))
            else:
                yield path, entry.is_symlink()
