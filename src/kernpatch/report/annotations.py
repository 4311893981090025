"""Reports for CI systems: SARIF 2.1.0 and GitHub's workflow commands."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

from kernpatch.engine.changeset import Note
from kernpatch.model.verdict import FAILING, UNPROVEN, KernelResult, Witness
from kernpatch.report import wording
from kernpatch.report.model import Report
from kernpatch.version import VERSION

Level = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class _Annotation:
    level: Level
    note: Note


def _annotations(report: Report) -> Iterator[_Annotation]:
    for note in report.changes:
        yield _Annotation("note" if report.status == "applied" else "warning", note)
    for note in report.findings:
        yield _Annotation("error", note)
    unread = {note.path for note in report.unread}
    for note in report.skipped:
        yield _Annotation(
            "warning" if note.path in unread else "note",
            Note(note.path, note.line, note.step, f"left alone: {note.message}", note.column),
        )
    for kernel in report.validation:
        level: Level = "warning" if kernel.verdict in (*FAILING, *UNPROVEN) else "note"
        numbers = "".join(f"; {name} {before} → {after}" for name, before, after in wording.measures(kernel))
        message = ": ".join(filter(None, (kernel.kernel, wording.verdict(kernel), kernel.reason))) + numbers
        place: KernelResult | Witness = kernel.witness or kernel
        if kernel.witness:
            message += "".join(f"\n{label}: {text}" for label, text in wording.witness(kernel.witness)[1:])
        note = Note(place.path, place.line, f"validate/{kernel.verdict}", message)
        yield _Annotation("error" if kernel.fails(report.strict) else level, note)


def _notices(report: Report) -> Iterator[tuple[Level, str]]:
    """What belongs to no line of source."""
    yield from (("error", error) for error in (*report.crashes, *report.errors))
    yield from (("warning", warning) for warning in report.warnings)
    for command in report.verify:
        if command.result != "passed" and not command.fails(report.strict):
            yield "warning", f"`{command.name or command.run}` {command.result}: {command.reason}"


def as_sarif(report: Report) -> dict[str, Any]:
    found = list(_annotations(report))
    rules = {step: index for index, step in enumerate(dict.fromkeys(a.note.step for a in found))}
    results = [
        {
            "ruleId": a.note.step,
            "ruleIndex": rules[a.note.step],
            "level": a.level,
            "message": {"text": a.note.message},
            "locations": [_location(report, a.note)],
            "relatedLocations": [
                {"id": index, "message": {"text": other.message}, **_location(report, other)}
                for index, other in enumerate(a.note.related)
            ],
        }
        for a in found
    ]
    notices = [{"level": level, "message": {"text": text}} for level, text in _notices(report)]
    ran = not (report.crashes or report.interrupted)  # a verdict is a result, and no failure of the tool
    run = {
        "tool": {
            "driver": {"name": "kernpatch", "version": VERSION, "rules": [{"id": step} for step in rules]}
        },
        "columnKind": "unicodeCodePoints",
        "invocations": [{"executionSuccessful": ran, "toolExecutionNotifications": notices}],
        "results": results,
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _location(report: Report, note: Note) -> dict[str, Any]:
    artifact = {"uri": quote(os.fsencode(report.prefix + note.path)), "uriBaseId": "%SRCROOT%"}
    return {
        "physicalLocation": {
            "artifactLocation": artifact,
            "region": {"startLine": note.line, "startColumn": note.column},
        }
    }


def render_github(report: Report) -> str:
    def escape(text: str, also: str = "") -> str:
        return re.sub(f"[%\r\n{also}]", lambda found: f"%{ord(found[0]):02X}", text)

    lines = []
    for a in _annotations(report):
        note = a.note
        message = "\n".join([note.message, *(f"{o.path}:{o.line}: {o.message}" for o in note.related)])
        place = f"file={escape(report.prefix + note.path, ':,')},line={note.line},col={note.column}"
        title = escape(f"kernpatch ({note.step})", ":,")
        lines.append(
            f"::{'notice' if a.level == 'note' else a.level} {place},title={title}::{escape(message)}\n"
        )
    lines += [f"::{level} title=kernpatch::{escape(text)}\n" for level, text in _notices(report)]
    return "".join(lines)
