"""A unified diff that `git apply` accepts."""

import os
import re
from collections.abc import Mapping

from kernpatch.engine.splice import FileChange
from kernpatch.model.source import Source
from kernpatch.report.hunks import Stretch, lines_between, stretches


def render_patch(files: Mapping[str, FileChange], nested: bool = False) -> bytes:
    """After a `diff --git` line, git reads paths from the top of its work tree and silently passes over those
    outside the current folder. Without one it reads them from the current folder, which a `nested` root needs."""
    parts = []
    for path, change in files.items():
        old, new = _name(f"a/{path}"), _name(f"b/{path}")
        tab = b"\t" if b" " in old and not old.startswith(b'"') else b""  # ends a name that has spaces
        parts.append(b"" if nested else b"diff --git %s %s\n" % (old, new))
        parts.append(b"--- %s%s\n+++ %s%s\n" % (old, tab, new, tab))
        parts += (_hunk(change.before, stretch) for stretch in stretches(change))
    return b"".join(parts)


def _hunk(source: Source, stretch: Stretch) -> bytes:
    parts: list[bytes] = []
    done, grown = stretch.start, 0
    for block in stretch.blocks:
        parts += (
            _marked(b" ", lines_between(source, done, block.old_start)),
            _marked(b"-", b"".join(block.removed)),
            _marked(b"+", b"".join(block.added)),
        )
        done, grown = block.old_end, grown + len(block.added) - len(block.removed)
    parts.append(_marked(b" ", lines_between(source, done, stretch.end)))
    count = stretch.end - stretch.start
    ranges = _range(stretch.start, count), _range(stretch.new_start, count + grown)
    return b"@@ -%s +%s @@\n" % ranges + b"".join(parts)


def _marked(mark: bytes, lines: bytes) -> bytes:
    text = mark + lines.replace(b"\n", b"\n" + mark)
    return text[:-1] if not lines or lines[-1] == 10 else text + b"\n\\ No newline at end of file\n"


def _range(start: int, count: int) -> bytes:
    return b"%d,%d" % (start + bool(count), count)


def _name(path: str) -> bytes:
    name = os.fsencode(path)
    escaped = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name else b'"%s"' % escaped
