"""Applying a unified diff in memory."""

import codecs
import io
import re
from pathlib import Path
from typing import Any

from kernpatch.model.errors import KernpatchError
from kernpatch.model.snapshot import Snapshot
from kernpatch.model.source import decode, encode
from kernpatch.workspace.discover import inside

_SAME_FILE = re.compile(r'diff --git "?(?P<old>[^/]+/)(?P<path>.+) "?(?P<new>[^/]+/)(?P=path)')
_MNEMONIC = re.compile(r'diff --git "?(?P<old>[ciow12]/).+ "?(?P<new>[ciow12]/).+')


class _Mismatch(Exception):
    pass


def apply_patch(current: Snapshot, patch_file: Path) -> tuple[Snapshot, Snapshot, list[str]]:
    """The tree without and with the patch, and the paths it touches. It may be applied already."""
    files = _read(patch_file)
    names = [_paths(current, patched, patch_file) for patched in files]
    touched = sorted({path for pair in names for path in pair if path})
    try:
        return current, _patched(current, files, names, reverse=False), touched
    except _Mismatch as mismatch:
        try:
            return (
                _patched(current, files[::-1], [(b, a) for a, b in names[::-1]], reverse=True),
                current,
                touched,
            )
        except _Mismatch:
            raise KernpatchError(f"{patch_file} does not apply: {mismatch}") from None


def _read(patch_file: Path) -> list[Any]:
    from unidiff import PatchSet, UnidiffParseError

    try:
        text = decode(patch_file.read_bytes().removeprefix(codecs.BOM_UTF8))
        files = list(PatchSet(io.StringIO(text, newline="\n")))
    except OSError as error:
        raise KernpatchError(f"cannot read {patch_file}: {error.strerror}") from error
    except UnidiffParseError as error:
        raise KernpatchError(f"{patch_file} is not a valid unified diff: {error}") from error
    if not any(len(patched) for patched in files):
        raise KernpatchError(f"{patch_file} holds no hunk of a unified diff")
    return [patched for patched in files if len(patched) or patched.is_rename]


def _paths(current: Snapshot, patched: Any, patch_file: Path) -> tuple[str | None, str | None]:
    """The old and the new path, None for a file that does not exist on that side."""
    names = []
    for name in (patched.source_file, patched.target_file):
        name = name.rstrip("\r")
        if name.startswith('"'):  # git writes other than plain ASCII as C escapes
            name = decode(codecs.escape_decode(encode(name[1:-1]))[0])
        if name.startswith(_prefixes(patched)) and current.read(name) is None:
            name = name.partition("/")[2]
        if name != "/dev/null" and inside(current.root, name) is None:
            raise KernpatchError(f"{patch_file} names {name}, which is outside the root")
        names.append(None if name == "/dev/null" else inside(current.root, name))
    old, new = names
    if (
        old
        and new
        and old != new
        and not any(line.startswith("diff --git") for line in patched.patch_info or ())
    ):
        # `diff -u k.cu.orig k.cu` and `diff -ru old new` mean one file, under whichever name exists.
        choices = (new, old, new.partition("/")[2])
        old = new = next((p for p in choices if p and current.source(p) is not None), new)
    return old, new


def _prefixes(patched: Any) -> tuple[str, ...]:
    """`a/` and `b/`, or those that `diff.mnemonicPrefix` or `--src-prefix` put in their place."""
    header = next((line.rstrip() for line in patched.patch_info or () if line.startswith("diff --git")), "")
    found = _SAME_FILE.fullmatch(header) or _MNEMONIC.fullmatch(header)
    return (found["old"], found["new"]) if found and found["old"] != found["new"] else ("a/", "b/")


def _patched(
    current: Snapshot, files: list[Any], names: list[tuple[str | None, str | None]], reverse: bool
) -> Snapshot:
    result: dict[str, bytes | None] = {}
    for patched, (old, new) in zip(files, names, strict=True):
        data = b"" if old is None else result.get(old, current.read(old))
        if data is None:
            raise _Mismatch(f"{old} does not exist")
        if old is None and new and result.get(new, current.read(new)) is not None:
            raise _Mismatch(f"{new} exists already")
        if old:
            result[old] = None
        if new:
            result[new] = _hunks(data, patched, reverse, old or new)
    return current.changed(result)


def _side(hunk: Any, mark: str) -> list[bytes]:
    lines: list[bytes] = []
    mine = False
    for line in hunk:
        if line.line_type == "\\":
            if mine:
                lines[-1] = lines[-1].removesuffix(b"\n")
        elif mine := line.line_type in (" ", mark):
            lines.append(encode(line.value))
    return lines


def _hunks(data: bytes, patched: Any, reverse: bool, path: str) -> bytes:
    lines = io.BytesIO(data).readlines()
    bare = [line.rstrip(b"\r\n") for line in lines]  # a patch that was mailed may have lost or gained CRs
    output: list[bytes] = []
    position = 0
    for hunk in patched:
        old, new = (_side(hunk, mark) for mark in ("+-" if reverse else "-+"))
        wanted = [line.rstrip(b"\r\n") for line in old]
        stated = (hunk.target_start if reverse else hunk.source_start) - bool(old)
        starts = sorted(range(position, len(lines) - len(old) + 1), key=lambda start: abs(start - stated))
        start = next((s for s in starts if bare[s : s + len(old)] == wanted), None)
        if start is None:
            raise _Mismatch(f"the hunk at {path}:{stated + 1} does not match the file")
        output += [*lines[position:start], *new]
        position = start + len(old)
    return b"".join([*output, *lines[position:]])
