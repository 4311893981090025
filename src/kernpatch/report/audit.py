"""An audit, and how it is shown as text and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from typer import style

from kernpatch.model.verdict import Measures, Origin
from kernpatch.report.data import VERSION, finite
from kernpatch.report.wording import counted
from kernpatch.validate.audit.results import AuditedKernel, Hazard

_SURE = ("stated", "recorded")
_DOUBTS: dict[Origin, str] = {
    "stated": "with the spec's launch",
    "recorded": "in a recorded launch",
    "inferred": "with inferred sizes and inputs, which the host may never pass",
    "guessed": "with a guessed launch, which may itself be the cause",
}


@dataclass(frozen=True)
class Audit:
    kernels: Sequence[AuditedKernel]  # the largest error first, then those that have none
    command: str | None = None  # applies the widening, in the files of the kernels that gain from it
    warnings: Sequence[str] = ()
    tune: str | None = None  # the command that searches for a cheaper patch of the worst kernel

    @property
    def exit_code(self) -> int:
        """Only a fault under a launch that the user stated or recorded is sure enough to fail a run."""
        return int(any(hazard.launch in _SURE for kernel in self.kernels for hazard in kernel.hazards))


def as_data(audit: Audit) -> dict[str, Any]:
    return {
        "version": VERSION,
        "kernels": [_data(kernel) for kernel in audit.kernels],
        "command": audit.command,
        "tune": audit.tune,
        "warnings": list(audit.warnings),
    }


def _data(kernel: AuditedKernel) -> dict[str, Any]:
    row = {key: value for key, value in asdict(kernel).items() if key not in ("now", "widened")}
    for suffix, measures in (("", kernel.now), ("_widened", kernel.widened)):
        row |= {f"error{suffix}": finite(measures.error), f"ulp{suffix}": finite(measures.ulp)}
    return row | {"gains": kernel.gains}


def render_text(audit: Audit, *, quiet: bool = False) -> str:
    """`quiet` keeps what needs action: the kernels that gain from widening, the faults and the command."""
    kernels = audit.kernels
    ranked = [it for it in kernels if it.status == "measured" and (it.gains or not quiet)]
    sections = [_titled("Errors", _ranking(ranked)), _titled("Faults", _faults(kernels))]
    if not quiet:
        sections += [
            _titled("Ran, but not measured", _reasons(kernels, "unmeasured")),
            _titled("Not run", _reasons(kernels, "skipped")),
            [
                *(f"{style('warning:', fg='yellow', bold=True)} {it}" for it in audit.warnings),
                _summary(kernels),
            ],
        ]
    if audit.command:
        gaining = counted(sum(kernel.gains for kernel in kernels), "kernel")
        sections.append(
            [f"Widening at least halves the error of {gaining}. To apply it:", f"  {audit.command}"]
        )
    elif ranked and not any(kernel.gains for kernel in kernels):
        sections.append(["Widening would halve the error of no kernel that was measured."])
    if audit.tune and (audit.command or not quiet):
        sections.append(["To find the cheapest patch for the worst kernel:", f"  {audit.tune}"])
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _titled(title: str, lines: Iterator[str]) -> list[str]:
    body = list(lines)
    return [style(title, bold=True, underline=True), *body] if body else []


def _figures(measures: Measures) -> str:
    if measures.ulp is None or measures.error is None:
        return f"{'–':>9}{'':10}"
    ulp = f"{measures.ulp:,.0f}" if 100 <= measures.ulp < 1e6 else f"{measures.ulp:.3g}"
    return f"{ulp:>9}{f'{measures.error:.1e}' if measures.error else '0':>10}"


def _ranking(kernels: Sequence[AuditedKernel]) -> Iterator[str]:
    if kernels:
        yield style(f"{'ULP now':>9}{'relative':>10}  {'widened':>9}{'relative':>10}  kernel", dim=True)
    for kernel in kernels:
        left = style(_figures(kernel.widened), fg="green" if kernel.gains else None)
        guessed = ", guessed launch" * (kernel.launch == "guessed")
        where = f"{kernel.path}:{kernel.line}, `{kernel.output}` at {kernel.case}{guessed}"
        yield f"{_figures(kernel.now)}  {left}  {style(kernel.kernel, bold=True)}  {style(where, dim=True)}"
        yield from (style(f"{'':44}{note}", dim=True) for note in kernel.notes)


def _faults(kernels: Sequence[AuditedKernel]) -> Iterator[str]:
    """The instantiations of a template fault in one place, which is shown once. The surest come first."""
    places: dict[tuple[int, str, int, str], tuple[Hazard, list[str]]] = {}
    for kernel in kernels:
        for it in kernel.hazards:
            key = list(_DOUBTS).index(it.launch), it.path, it.line, it.kind
            places.setdefault(key, (it, []))[1].append(kernel.kernel)
    for key in sorted(places):
        hazard, (name, *others) = places[key]
        kind = style(hazard.kind, fg="red" if hazard.launch in _SURE else "yellow", bold=True)
        yield f"  {style(f'{hazard.path}:{hazard.line}:', bold=True)} {kind} in {name}: {hazard.message}"
        also = f"; also in {', '.join(others)}" if others else ""
        yield style(f"      case `{hazard.case}`, {_DOUBTS[hazard.launch]}{also}", dim=True)


def _reasons(kernels: Sequence[AuditedKernel], status: str) -> Iterator[str]:
    """The kernels of a file that share a reason share a line."""
    groups: dict[tuple[str, str], list[AuditedKernel]] = {}
    for kernel in kernels:
        if kernel.status == status:
            groups.setdefault((kernel.path, "; ".join([kernel.reason or "", *kernel.notes])), []).append(
                kernel
            )
    for (path, reason), group in groups.items():
        names = ", ".join(kernel.kernel for kernel in group)
        yield f"  {style(f'{path}:{group[0].line}:', bold=True)} {names}: {reason}"


def _summary(kernels: Sequence[AuditedKernel]) -> str:
    if not kernels:
        return style("No kernel was found.", fg="yellow", bold=True)
    words = {"measured": "measured", "unmeasured": "ran but not measured", "skipped": "not run"}
    counts = Counter[str](kernel.status for kernel in kernels)
    parts = [f"{counts[status]} {word}" for status, word in words.items() if counts[status]]
    faulty = sum(bool(kernel.hazards) for kernel in kernels)
    return style(
        f"{counted(len(kernels), 'kernel')}: {', '.join(parts)}{f'; {faulty} with faults' * bool(faulty)}.",
        bold=True,
    )
