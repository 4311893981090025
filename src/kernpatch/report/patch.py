"""A unified diff that `git apply` accepts."""

import os
import re
from collections.abc import Mapping

from kernpatch.engine.splice import FileChange
from kernpatch.report.hunks import hunks


def render_patch(files: Mapping[str, FileChange], nested: bool = False) -> bytes:
    """After a `diff --git` line, git reads paths from the top of its work tree and silently passes over those
    outside the current folder. Without one it reads them from the current folder, which a `nested` root needs."""
    parts = []
    for path, change in files.items():
        old, new = _name(f"a/{path}"), _name(f"b/{path}")
        tab = b"\t" if b" " in old and not old.startswith(b'"') else b""  # ends a name that has spaces
        parts.append(b"" if nested else b"diff --git %s %s\n" % (old, new))
        parts.append(b"--- %s%s\n+++ %s%s\n" % (old, tab, new, tab))
        for hunk in hunks(change):
            ranges = _range(hunk.old_start, hunk.count("-")), _range(hunk.new_start, hunk.count("+"))
            parts.append(b"@@ -%s +%s @@\n" % ranges)
            for row in hunk.rows:
                parts.append(row.mark.encode() + row.text)
                if not row.text.endswith(b"\n"):
                    parts.append(b"\n\\ No newline at end of file\n")
    return b"".join(parts)


def _range(start: int, count: int) -> bytes:
    return b"%d,%d" % (start + bool(count), count)


def _name(path: str) -> bytes:
    name = os.fsencode(path)
    escaped = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name else b'"%s"' % escaped
