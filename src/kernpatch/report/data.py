"""The JSON report. Keys may be added; none is removed or changed."""

import math
from typing import Any

from msgspec.structs import asdict

from kernpatch.engine.changeset import Note
from kernpatch.model.verdict import CaseResult, KernelResult, Measures
from kernpatch.report.model import Report

VERSION = 1


def as_data(report: Report) -> dict[str, Any]:
    return {
        "version": VERSION,
        "status": report.status,
        "changes": [_note(note) for note in report.changes],
        "findings": [_note(note) for note in report.findings],
        "skipped": [_note(note, "reason") for note in report.skipped],
        "validation": [_kernel(kernel) for kernel in report.validation],
        "verify": [
            {key: getattr(c, key) for key in ("run", "result", "log", "name", "reason", "tail", "seconds")}
            for c in report.verify
        ],
        "remarks": [_note(note) for note in report.remarks],
        "steps": [asdict(step) for step in report.steps],
        "coverage": [
            {"step": it.step, "subject": it.subject, "covered": it.covered, "total": it.total}
            | {"gaps": [_note(gap, "reason") for gap in it.gaps]}
            for it in report.coverage
        ],
        "files": list(report.files),
        "errors": [*report.crashes, *report.errors],
        "warnings": report.warnings,
        "next_steps": list(report.next_steps),
        "run": report.run,
    }


def dumps(data: Any) -> str:
    import json

    return json.dumps(data, indent=1) + "\n"


def _note(note: Note, key: str = "message") -> dict[str, Any]:
    row: dict[str, Any] = {"path": note.path, "line": note.line, "step": note.step, key: note.message}
    row |= {"column": note.column, "function": note.function}
    if note.related:
        row["related"] = [_note(other) for other in note.related]
    return row


def _kernel(kernel: KernelResult) -> dict[str, Any]:
    keys = (
        "path",
        "kernel",
        "backend",
        "verdict",
        "reason",
        "line",
        "device",
        "reference",
        "allowed",
        "moot",
    )
    row = {key: getattr(kernel, key) for key in keys} | _measures(kernel)
    cases = [
        {"name": c.name, "verdict": c.verdict, "size": c.size, "reason": c.reason} | _measures(c)
        for c in kernel.cases
    ]
    return row | {
        "notes": list(kernel.notes),
        "cases": cases,
        "launch": kernel.launch,
        "witness": _witness(kernel),
    }


def _witness(kernel: KernelResult) -> dict[str, Any] | None:
    keys = ("launch", "inputs", "element", "before", "after", "path", "line", "unusual")
    return {key: getattr(kernel.witness, key) for key in keys} if kernel.witness else None


def _measures(result: KernelResult | CaseResult) -> dict[str, Any]:
    sides = (("before", result.before), ("after", result.after))
    return {
        f"{key}_{side}": finite(getattr(m, key)) for key in Measures.__dataclass_fields__ for side, m in sides
    }


def finite(value: float | None) -> float | None:
    """JSON has no NaN or infinity."""
    return value if value is not None and math.isfinite(value) else None
