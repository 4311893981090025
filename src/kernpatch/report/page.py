"""The report as one self-contained HTML page. It has no script and loads nothing."""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import groupby, zip_longest
from pathlib import Path

from kernpatch.engine.changeset import Note
from kernpatch.engine.splice import FileChange
from kernpatch.model.command import CommandResult
from kernpatch.model.verdict import KernelResult
from kernpatch.report import wording
from kernpatch.report.hunks import Row, hunks, words
from kernpatch.report.model import Report
from kernpatch.report.plot import error_plot
from kernpatch.version import VERSION

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_TONES = {"passed": "good", "skipped": "doubt", "failed": "bad", "rejected": "bad", "pending": "doubt"}


def render_page(report: Report, first: str = "", summary: str = "") -> str:
    """`first` is HTML for the top of the page, and `summary` takes the place of the report's own."""
    title = escape(f"kernpatch {report.command}: {report.title}")
    changes = {path: list(notes) for path, notes in groupby(report.changes, lambda note: note.path)}
    body = [
        f"<h1>{title}</h1>",
        f'<p class="{_TONES.get(report.status, "good")}"><b>{escape(summary or wording.summary(report))}</b></p>',
        *(f"<p>{escape(covered)}</p>" for covered in [wording.coverage(report)] if covered),
        *(f'<p class="bad">{prose(error)}</p>' for error in (*report.crashes, *report.errors)),
        *(f'<p class="doubt">{prose(warning)}</p>' for warning in report.warnings),
        first,
        _section("Validation", (_kernel(report, kernel) for kernel in report.validation)),
        _section("Verify", map(_command, report.verify)),
        _section("Findings", [_notes(report.findings)]),
        _section("Changes", (_file(change, changes.get(path, [])) for path, change in report.files.items())),
        _section("Left alone", [_notes(report.skipped)]),
        _section("Notes", [_notes(report.remarks)]),
        _section("Not covered", [_notes(wording.unlisted_gaps(report))]),
        _section("Next steps", [_list(map(escape, report.next_steps))]),
        f"<p><small>kernpatch {VERSION}</small></p>",
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{title}</title>\n<style>{Path(__file__).with_suffix('.css').read_text()}</style></head>\n<body>\n"
        + "\n".join(filter(None, body))
        + "\n</body></html>\n"
    )


def prose(message: str) -> str:
    return re.sub(r"`([^`]*)`", r"<code>\1</code>", escape(message))


def _section(title: str, parts: Iterable[str]) -> str:
    body = "\n".join(parts)
    return f"<h2>{title}</h2>\n{body}" if body else ""


def _list(items: Iterable[str]) -> str:
    body = "".join(f"<li>{item}</li>" for item in items)
    return f"<ul>{body}</ul>" if body else ""


def _notes(notes: Sequence[Note]) -> str:
    def item(note: Note) -> str:
        where = f" in <code>{escape(note.function)}</code>" if note.function else ""
        place = f"<code>{escape(note.path)}:{note.line}</code>{where}"
        return f"{place}: {prose(note.message)} <small>{escape(note.step)}</small>{_notes(note.related)}"

    return _list(map(item, notes))


def _kernel(report: Report, kernel: KernelResult) -> str:
    place = escape(", ".join(filter(None, (kernel.path, wording.setting(kernel)))))
    verdict = f'<span class="{wording.tone(kernel)}">{wording.verdict(kernel)}</span>'
    texts = [
        f"<pre>{escape(text)}</pre>" for text in (kernel.reason, wording.acceptance(report, kernel)) if text
    ]
    if kernel.witness:
        texts.insert(1, table(("witness", ""), wording.witness(kernel.witness)))
    cases = [(case.name, f"{case.size:,}", case.verdict) for case in kernel.cases]
    numbers = table(("", "before", "after"), wording.measures(kernel)) + error_plot(kernel.cases)
    numbers += table(("case", "size", "verdict"), cases)
    return (
        f'<div class="card"><h3>{verdict} <code>{escape(kernel.kernel)}</code> <small>{place}</small></h3>'
        + "".join(texts)
        + (f'<div class="numbers">{numbers}</div>' if numbers else "")
        + _list(f"<small>{prose(note)}</small>" for note in kernel.notes)
        + "</div>"
    )


def table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{line('th', head)}{''.join(line('td', row) for row in rows)}</table>" if rows else ""


def _command(command: CommandResult) -> str:
    name = escape(command.name or command.run)
    head = f'<span class="{_TONES[command.result]}">{command.result}</span> <code>{name}</code>'
    tail = f"<pre>{escape(command.tail)}</pre>" if command.result == "failed" else ""
    return f'<div class="card"><h3>{head} <small>{escape(command.reason or "")}</small></h3>{tail}</div>'


def _file(change: FileChange, notes: Sequence[Note]) -> str:
    bodies = "".join(f"<tbody>{''.join(_side_by_side(hunk.rows))}</tbody>" for hunk in hunks(change))
    diff = (
        f'<table class="diff"><colgroup><col class="n"><col><col class="n"><col></colgroup>{bodies}</table>'
    )
    return f'<div class="card"><h3><code>{escape(change.before.path)}</code></h3>{diff}{_notes(notes)}</div>'


def _side_by_side(rows: Sequence[Row]) -> Iterator[str]:
    for unchanged, group in groupby(rows, lambda row: row.mark == " "):
        run = list(group)
        sides = (
            (run, run)
            if unchanged
            else ([r for r in run if r.mark == "-"], [r for r in run if r.mark == "+"])
        )
        for old, new in zip_longest(*sides):
            yield f"<tr>{_cells(old, old.old if old else None)}{_cells(new, new.new if new else None)}</tr>"


def _cells(row: Row | None, number: int | None) -> str:
    if row is None:
        return '<td class="n"></td><td></td>'
    kind = {"-": "removed", "+": "added"}.get(row.mark, "same")
    text = "".join(
        f"<mark>{escape(piece)}</mark>" if changed else escape(piece) for piece, changed in words(row)
    )
    return f'<td class="n {kind}">{number}</td><td class="{kind}">{text}</td>'
