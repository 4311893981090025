"""The report for a terminal. The text always has colours; the CLI drops them where they don't belong."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby

from typer import style

from kernpatch.engine.changeset import Note
from kernpatch.engine.splice import FileChange
from kernpatch.model.verdict import KernelResult
from kernpatch.report import wording
from kernpatch.report.hunks import Hunk, Row, hunks, words
from kernpatch.report.model import Report

_COLOURS = {"good": "green", "doubt": "yellow", "bad": "red"}
RESULT_COLOURS = {"passed": "green", "skipped": "yellow", "failed": "red"}
_MOST_ERRORS = 20
_MARKS = {"-": "red", "+": "green"}


def render_text(report: Report, *, diffs: bool, quiet: bool = False, verbose: bool = False) -> str:
    """With `diffs`, changes are shown as diffs, else a line each. `quiet` keeps only what needs action."""
    if diffs and not quiet:
        by_path = {path: list(notes) for path, notes in groupby(report.changes, lambda note: note.path)}
        changes = [line for path, c in report.files.items() for line in diff_lines(c, by_path.get(path, []))]
    else:
        changes = list(_notes(report.changes, "cyan")) if report.command == "check" or not quiet else []
    return _joined([changes, *_sections(report, quiet, verbose)])


def render_remainder(report: Report, *, quiet: bool = False, verbose: bool = False) -> str:
    """All but the changes: what goes to stderr beside a patch."""
    return _joined(_sections(report, quiet, verbose))


def _joined(sections: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(lines).strip("\n") for lines in sections if lines)


def _sections(report: Report, quiet: bool, verbose: bool) -> list[list[str]]:
    findings = _titled("Findings", _notes(report.findings, "red"))
    errors = [
        f"{style('error:', fg='red', bold=True)} {error}" for error in (*report.crashes, *report.errors)
    ]
    if len(errors) > _MOST_ERRORS and report.validation and not verbose:  # they repeat the rows
        errors[_MOST_ERRORS - 1 : -1] = [f"... and {len(errors) - _MOST_ERRORS:,} more"]
    kernels = [k for k in report.validation if not quiet or wording.tone(k) != "good"]
    validation = _titled("Validation", _kernels(report, kernels, verbose))
    verify = _titled("Verify", _commands(report, quiet))
    warnings = [f"{style('warning:', fg='yellow', bold=True)} {warning}" for warning in report.warnings]
    if quiet:
        unread = _titled("Not read", _notes(report.unread, "yellow"))
        return [findings, unread, validation, verify, [*warnings, *errors]]
    colour = "red" if report.status == "rejected" else "yellow" if report.status == "pending" else "green"
    doubtful = (
        report.findings
        or report.unread
        or any(wording.tone(kernel) == "doubt" for kernel in report.validation)
    )
    closing = [
        style(wording.summary(report), fg="yellow" if colour == "green" and doubtful else colour, bold=True)
    ]
    gaps = wording.unlisted_gaps(report)
    if covered := wording.coverage(report):
        hint = " `--verbose` lists the others." if gaps and not verbose else ""
        closing.insert(0, style(covered + hint, dim=True))
    if report.status == "applied":
        closing.append(style(f"Backed up as run {report.run}; `kernpatch undo` restores it.", dim=True))
    return [
        findings,
        _titled("Left alone", _notes(report.skipped, "yellow")),
        _titled("Notes", _notes(report.remarks, "cyan")),
        _titled("Not covered", _notes(gaps, "yellow")) if verbose else [],
        _titled("Steps", _steps(report)) if verbose or any(s.already_applied for s in report.steps) else [],
        validation,
        verify,
        [*warnings, *errors, *closing],
        _titled("Next steps", (f"  - {step.strip()}" for step in report.next_steps)),
    ]


def _titled(title: str, lines: Iterator[str]) -> list[str]:
    body = list(lines)
    return [style(title, bold=True, underline=True), *body] if body else []


def _notes(notes: Sequence[Note], colour: str) -> Iterator[str]:
    for note in notes:
        yield f"{style(f'{note.path}:{note.line}:', bold=True)} {style(note.step, fg=colour)}: {note.message}"
        for other in note.related:
            yield f"  {other.path}:{other.line}: {other.message}"


def _steps(report: Report) -> Iterator[str]:
    for step in report.steps:
        counts = f"{step.changed} changed, {step.findings} found, {step.refused} left alone"
        counts += f", {step.present} as wanted" if step.present else ""
        yield f"  {step.name}: {'already applied' if step.already_applied else counts}"


def diff_lines(change: FileChange, notes: Sequence[Note]) -> Iterator[str]:
    """A file's hunks, each headed by its function and followed by the reasons. `notes` are sorted by line."""
    lines = [note.line for note in notes]
    parts = hunks(change)
    taken = 0
    for hunk in parts:
        # A note above the hunk still belongs to it: a fix can edit far from the site that it reports.
        stop = len(notes) if hunk is parts[-1] else bisect_right(lines, hunk.old_start + hunk.count("-"))
        mine, taken = notes[taken:stop], stop
        above = notes[max(0, stop - 1) : stop] if _inside_function(hunk) else []
        yield from _hunk(change.before.path, hunk, mine or above)
        for (step, message), same in groupby(mine, lambda note: (note.step, note.message)):
            where = ", ".join(dict.fromkeys(str(note.line) for note in same))
            bullet = style("  • ", fg="cyan") + style(f"line {where}", dim=True)
            yield f"{bullet} {message} {style(f'[{step}]', dim=True)}"
        yield ""


def _inside_function(hunk: Hunk) -> bool:
    return all(row.text[:1] in b" \t" for row in hunk.rows if row.mark != " ")


def _hunk(path: str, hunk: Hunk, notes: Sequence[Note]) -> Iterator[str]:
    functions = ", ".join(dict.fromkeys(note.function for note in notes if note.function))
    first = hunk.old_start + 1 + next(n for n, row in enumerate(hunk.rows) if row.mark != " ")
    yield style(f"{path}:{first}", bold=True) + (
        f" in {style(functions, fg='cyan', bold=True)}" if functions else ""
    )
    width = len(str(max(hunk.old_start, hunk.new_start) + len(hunk.rows)))
    for row in hunk.rows:
        yield f"{style(f'{row.old or row.new:>{width + 2}}', dim=True)} {_row(row)}"


def _row(row: Row) -> str:
    if row.mark == " ":
        return f"  {words(row)[0][0]}"
    colour = _MARKS[row.mark]
    pieces = (style(text, fg=colour, bold=changed, reverse=changed) for text, changed in words(row))
    return style(f"{row.mark} ", fg=colour) + "".join(pieces)


def _kernels(report: Report, kernels: Sequence[KernelResult], verbose: bool) -> Iterator[str]:
    """Kernels that were skipped for one reason get a line each, and the reason once."""
    skipped: dict[object, list[KernelResult]] = {}
    for kernel in kernels:
        if kernel.verdict == "skipped" and not (kernel.cases or kernel.notes or wording.measures(kernel)):
            skipped.setdefault((kernel.reason, kernel.fails(strict=False)), []).append(kernel)
        else:
            yield from _kernel(report, kernel, verbose)
    for *others, last in skipped.values():
        yield from (f"  {headline(kernel)}" for kernel in others)
        yield from _kernel(report, last, verbose)


def headline(kernel: KernelResult) -> str:
    verdict = style(wording.verdict(kernel), fg=_COLOURS[wording.tone(kernel)], bold=True)
    place = ", ".join(filter(None, (kernel.path, wording.setting(kernel))))
    return f"{verdict}  {style(kernel.kernel, bold=True)}  {style(place, dim=True)}"


def _kernel(report: Report, kernel: KernelResult, verbose: bool) -> Iterator[str]:
    yield f"  {headline(kernel)}"
    for name, before, after in wording.measures(kernel):
        if name != "spilled bytes" or (before, after) != ("0", "0"):
            yield f"      {name:<15}{before:>9} → {after}"
    yield from (f"      {line}" for line in (kernel.reason or "").splitlines())
    if kernel.witness:
        yield f"      {style('witness', bold=True)}"
        yield from (f"        {label:<12} {text}" for label, text in wording.witness(kernel.witness))
    if advice := wording.acceptance(report, kernel):
        yield f"      {advice}"
    yield from (style(f"      {note}", dim=True) for note in kernel.notes)
    for case in kernel.cases if verbose else ():
        yield f"      case {case.name}: {case.verdict}" + (f": {case.reason}" if case.reason else "")


def _commands(report: Report, quiet: bool) -> Iterator[str]:
    for command in report.verify:
        if quiet and command.result == "passed":
            continue
        took = f"{command.seconds:.1f} s" if command.seconds is not None else None
        warned = "on_failure: warn" if command.result == "failed" and not command.required else None
        detail = "; ".join(filter(None, (command.reason, warned, took)))
        label = style(f"{command.result:<7}", fg=RESULT_COLOURS[command.result], bold=True)
        yield f"  {label}  {command.name or command.run.strip()}  {style(f'({detail})', dim=True)}"
        if command.result == "failed":
            yield from (f"      {style('│', dim=True)} {line}" for line in command.tail.splitlines())
            yield f"      full log: {command.log}"
