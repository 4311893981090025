"""Results to stdout, remarks to stderr."""

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from typer import style

from kernpatch.cli.options import Format
from kernpatch.model.errors import KernpatchError

if TYPE_CHECKING:
    from kernpatch.api import Report

_PAGES = (".html", ".htm")
# A CI runner obeys `::command::` at the start of a line and `##[command]` anywhere, on stderr too.
_COMMAND = re.compile(r"(?:^|[\r\n])(?:\s|\x1b\[[0-9;]*m)*(?=::)|##(?=\[)")


def coloured(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (stream.isatty() and os.environ.get("TERM") != "dumb")


def write(data: str | bytes, stream: TextIO | None = None) -> None:
    """Write exactly these bytes, or this text with "?" for what the stream's encoding lacks."""
    stream = stream or sys.stdout
    stream.flush()
    stream.buffer.write(data.encode(stream.encoding, "replace") if isinstance(data, str) else data)
    stream.buffer.flush()


def show(text: str, stream: TextIO | None = None) -> None:
    """Print styled text, without the styles where they don't belong."""
    stream = stream or sys.stdout
    if text:
        write((text if coloured(stream) else re.sub(r"\x1b\[[0-9;]*m", "", text)) + "\n", stream)


def say(text: str, label: str | None = None) -> None:
    prefix = style(f"{label}: ", fg="red" if label == "error" else "yellow", bold=True) if label else ""
    show(prefix + _COMMAND.sub(r"\g<0>\\", text), sys.stderr)


def announce(file: Path) -> None:
    from kernpatch.recipe.scope import shown

    say(f"running the project's own Python codemod {shown(file)}")


def show_json(data: Any) -> None:
    from kernpatch.report.data import dumps

    write(dumps(data))


def check_destination(path: Path | None) -> None:
    """Before the work, so that a mistyped report path does not fail a run that has patched files."""
    if path and (path.is_dir() or not os.access(path if path.exists() else path.absolute().parent, os.W_OK)):
        raise KernpatchError(f"cannot write {path}: it is a folder, or its folder is missing or read-only")


def check_page(path: Path | None) -> None:
    """`--report k.cu`, with the page's name forgotten, must not cost the file."""
    check_destination(path)
    if path and path.is_file() and path.stat().st_size and path.resolve().suffix.lower() not in _PAGES:
        raise KernpatchError(f"--report would overwrite {path}; name a new file or an .html one")


def emit(
    report: "Report", form: Format, page: Path | None, *, quiet: bool, verbose: bool, diffs: bool
) -> None:
    from kernpatch.report import wording
    from kernpatch.report.text import render_remainder, render_text

    if page:
        from kernpatch.report.page import render_page

        page.write_text(render_page(report), encoding="utf-8", errors="replace")
    if form is Format.text:
        show(render_text(report, diffs=diffs, quiet=quiet, verbose=verbose))
    elif form is Format.diff:
        from kernpatch.report.patch import render_patch

        # A rejected change must not get into the tree through a pipe to `git apply`.
        write(b"" if report.status == "rejected" else render_patch(report.files, bool(report.prefix)))
        say(render_remainder(report, quiet=quiet, verbose=verbose))
    elif form is Format.json:
        from kernpatch.report.data import as_data

        show_json(as_data(report))
    else:
        from kernpatch.report.annotations import as_sarif, render_github

        if form is Format.sarif:
            show_json(as_sarif(report))
        else:
            write(render_github(report))
    if form not in (Format.text, Format.diff):
        for label, texts in (("warning", report.warnings), ("error", [*report.crashes, *report.errors])):
            for text in texts:
                say(text, label=label)
    if form in (Format.github, Format.sarif) and not quiet:
        say(wording.coverage(report))
