"""Phrases that the terminal, HTML and CI renderers share."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Literal

from kernpatch.engine.changeset import FILES, Note
from kernpatch.model.verdict import FAILING, UNPROVEN, KernelResult, Witness
from kernpatch.report.model import Report

Tone = Literal["good", "doubt", "bad"]

_REFERENCES = {
    "twin": "a double-precision twin",
    "oracle": "the recipe's reference",
    "tolerance": "the original, within a tolerance",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tone(kernel: KernelResult) -> Tone:
    if kernel.verdict in FAILING and not kernel.allowed:
        return "bad"
    return "doubt" if kernel.verdict in (*FAILING, *UNPROVEN) or kernel.witness else "good"


def verdict(kernel: KernelResult) -> str:
    return kernel.verdict + (
        " (allowed)" if kernel.allowed and kernel.verdict in (*FAILING, *UNPROVEN) else ""
    )


def setting(kernel: KernelResult) -> str:
    """Where a kernel ran and what it was measured against."""
    parts = [f"on {kernel.device if kernel.backend == 'gpu' else 'the CPU'}"] if kernel.backend else []
    parts += [f"against {_REFERENCES.get(kernel.reference, kernel.reference)}"] if kernel.reference else []
    return ", ".join(parts)


def duration(ms: float) -> str:
    return f"{ms * 1000:.3g} µs" if ms < 1 else f"{ms:.3g} ms" if ms < 1000 else f"{ms / 1000:.3g} s"


def measures(kernel: KernelResult) -> list[tuple[str, str, str]]:
    """Each quantity that was measured: its name, before and after."""
    formats: dict[str, tuple[str, Callable[[Any], str]]] = {
        "error": ("relative error", lambda value: f"{value:.1e}" if value else "0"),
        "ulp": ("error in ULP", "{:.3g}".format),
        "time_ms": ("kernel time", duration),
        "registers": ("registers", str),
        "spill_bytes": ("spilled bytes", str),
    }
    rows = []
    for key, (name, show) in formats.items():
        values = getattr(kernel.before, key), getattr(kernel.after, key)
        if values != (None, None):
            before, after = ("–" if value is None else show(value) for value in values)
            rows.append((name, before, after))
    return rows


def witness(found: Witness) -> list[tuple[str, str]]:
    """Each part of it, with its label."""

    def launch(keys: Mapping[str, Any]) -> str:
        sizes = {
            key: " x ".join(map(str, keys[key])).removesuffix(" x 1").removesuffix(" x 1")
            for key in ("grid", "block")
            if key in keys
        }
        shared = [f"{keys['shared']} shared bytes"] if keys.get("shared") else []
        return ", ".join([*(f"{key} {text}" for key, text in sizes.items()), *shared])

    earlier = f" (was {launch(found.launch['before'])})" if "before" in found.launch else ""
    sample = f"; {found.launch['sample']} of its blocks ran" if "sample" in found.launch else ""
    scalars = ", ".join(
        f"{name} = {value:.9g}" if isinstance(value, float) else f"{name} = {value}"
        for name, value in found.inputs.items()
        if not isinstance(value, str)
    )
    subject = f"{found.element} = " if found.element else ""
    rows = [
        ("at", f"{found.path}:{found.line}"),
        ("launch", launch(found.launch) + earlier + sample),
        ("arguments", scalars),
        *((name, value) for name, value in found.inputs.items() if isinstance(value, str)),
        ("before", found.before and subject + found.before),
        ("after", subject + found.after),
    ]
    return [(label, text) for label, text in rows if text]


def acceptance(report: Report, kernel: KernelResult) -> str | None:
    """How to accept a failing verdict on purpose."""
    if not kernel.fails(strict=False) or kernel.verdict == "fault":
        return None
    recipe = f"add `allow: [{kernel.verdict}]` to the recipe or " if report.command == "apply" else ""
    wish = "To accept it unjudged" if kernel.verdict in UNPROVEN else "If this is meant"
    return f"{wish}, {recipe}pass `--allow {kernel.verdict}`."


def coverage(report: Report) -> str:
    """What the run looked at. Where its steps differ, the one that had most to look at stands for them."""
    parts = []
    for subject in dict.fromkeys(it.subject for it in report.coverage):
        most = max((it for it in report.coverage if it.subject == subject), key=lambda it: it.total)
        missed = len(_gaps(report, subject))
        total = max(most.total, missed)
        parts += [f"{total - missed:,} of {total:,} {subject}"] if total else []
    return f"Covered: {'; '.join(parts)}." if parts else ""


def unlisted_gaps(report: Report) -> list[Note]:
    """What it could not look at, less the files and kernels that are shown as refusals and verdicts."""
    subjects = dict.fromkeys(it.subject for it in report.coverage if it.step != "validate")
    return [gap for subject in subjects if subject != FILES for gap in _gaps(report, subject)]


def _gaps(report: Report, subject: str) -> list[Note]:
    """Each once, however many steps met it."""
    found = {
        (gap.path, gap.line, gap.column, gap.function): gap
        for it in report.coverage
        if it.subject == subject
        for gap in it.gaps
    }
    return list(found.values())


def summary(report: Report) -> str:
    """The closing line."""
    changes = f"{counted(len(report.changes), 'change')} in {counted(len(report.files), 'file')}"
    if report.command == "validate":
        judged = any(kernel.verdict not in UNPROVEN for kernel in report.validation)
        outcome = "Checked" if judged else "Not validated" if report.validation else "No kernel changed"
        outcome += ": the PTX is the same" if report.remarks and not report.validation else ""
        parts = ["Rejected" if report.status == "rejected" else outcome]
    elif report.status == "rejected":
        parts = ["Rejected: no file is patched"]
    elif report.status == "clean":
        applied = any(step.already_applied for step in report.steps)
        parts = ["Already applied: nothing to change" if applied else "Nothing to change"]
        parts[0] += " in the files that were read" if report.unread else ""
    else:
        parts = [f"Applied {changes}" if report.status == "applied" else f"Would make {changes}"]
    if report.findings:
        parts.append(counted(len(report.findings), "finding"))
    if report.skipped:
        parts.append(f"{counted(len(report.skipped), 'site')} left alone")
    if report.validation:
        counts = Counter(map(verdict, report.validation))
        parts.append("kernels: " + ", ".join(f"{count} {name}" for name, count in counts.items()))
    if report.verify:
        results = Counter(command.result for command in report.verify)
        parts.append("commands: " + ", ".join(f"{count} {name}" for name, count in results.items()))
    return "; ".join(parts) + "."
