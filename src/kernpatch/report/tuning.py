"""The result of `tune`: as text, as data, and as sections of a page."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Any

from typer import style

from kernpatch.model.source import decode
from kernpatch.report import data
from kernpatch.report.model import Report
from kernpatch.report.page import prose, render_page, table
from kernpatch.report.patch import render_patch
from kernpatch.report.plot import front_plot
from kernpatch.report.text import render_text as render_report
from kernpatch.report.wording import counted
from kernpatch.validate.tune.results import Candidate, TunedKernel

_COLOURS = {"met": "green", "missed": "red", "skipped": "yellow"}


@dataclass
class Tuning:
    kernels: Sequence[TunedKernel]
    max_error: float | None
    report: Report  # the chosen diff with its verdicts, or what became of applying it
    plan: Any = None  # for `api.apply`, if a patch was chosen
    recipe: Callable[[Path], str] | None = None  # that patch as YAML, for a file in that folder

    @property
    def missed(self) -> list[TunedKernel]:
        """With a target, a kernel that was not measured has not met it."""
        return [it for it in self.kernels if it.status in ("missed", "skipped") and self.max_error]

    @property
    def exit_code(self) -> int:
        nothing = all(it.status == "skipped" for it in self.kernels)
        return int(nothing or bool(self.missed) or self.report.status == "rejected")

    @property
    def summary(self) -> str:
        if self.report.command == "apply":
            return ""
        if self.max_error is None:
            searched = sum(it.status == "searched" for it in self.kernels)
            return f"{counted(searched, 'kernel')} searched." + " `--max-error X` chooses a patch." * bool(
                searched
            )
        target, met = (
            f"an error of at most {self.max_error:g}",
            sum(it.status == "met" for it in self.kernels),
        )
        landing = "" if self.missed else "; `--apply` lands it"
        parts = [f"A patch brings {counted(met, 'kernel')} to {target}{landing}."] * bool(met)
        parts += [f"{counted(len(self.missed), 'kernel')} did not reach {target}."] * bool(self.missed)
        return " ".join(parts) or f"Nothing to change for {target}."


def as_data(tuning: Tuning) -> dict[str, Any]:
    def row(kernel: TunedKernel, it: Candidate) -> dict[str, Any]:
        return {
            "kernel": kernel.kernel,
            "moves": list(it.moves),
            "error": data.finite(it.error),
            "cost": it.cost,
            "cost_from": kernel.cost_from,
            "chosen": it.chosen,
            "on_front": it in kernel.front,
            "estimate": it.estimate,
        }

    keys = ("path", "kernel", "line", "status", "reason", "launch", "case", "card", "noise", "notes")
    report = tuning.report
    return data.as_data(report) | {
        "command": "tune",
        **({"status": "rejected"} if tuning.exit_code and report.status != "applied" else {}),
        "max_error": tuning.max_error,
        "kernels": [
            {key: getattr(it, key) for key in keys} | {"shares": dict(it.shares)} for it in tuning.kernels
        ],
        "candidates": [row(kernel, it) for kernel in tuning.kernels for it in kernel.candidates],
        "diff": decode(render_patch(report.files, bool(report.prefix))),
    }


def _setting(kernel: TunedKernel) -> str:
    cost = f"cost estimated for {kernel.card}"
    if kernel.cost_from == "timed":
        cost = f"timed on {kernel.card}, to ±{max(kernel.noise, 0.001):.1%}"
    return ", ".join(
        [f"{kernel.path}:{kernel.line}", *([f"{kernel.launch} launch", cost] if kernel.launch else ())]
    )


def _remarks(kernel: TunedKernel) -> list[str]:
    shares = ", ".join(f"`{name}` {share:.0%}" for name, share in kernel.shares)
    found = [f"share of the error, at {kernel.case}: {shares}"] * bool(shares)
    return [*found, *filter(None, [kernel.reason]), *kernel.notes]


def _rows(kernel: TunedKernel, every: bool) -> list[tuple[str, str, str, str]]:
    shown = sorted(kernel.candidates, key=lambda it: it.cost) if every else kernel.shown
    rows = [("→" * it.chosen, f"{it.error:.1e}", f"{it.cost:.2f}", it.label) for it in shown]
    return rows if rows[1:] else []


def render_text(tuning: Tuning, *, quiet: bool, verbose: bool) -> str:
    kernels = tuning.missed if quiet else tuning.kernels
    sections = ["\n".join(_kernel(it, verbose)) for it in kernels]
    if tuning.report.files or tuning.report.warnings:
        sections.append(render_report(tuning.report, diffs=True, quiet=quiet, verbose=verbose))
    colour = "red" if tuning.exit_code else "green"
    sections += [style(tuning.summary, fg=colour, bold=True)] * bool(
        tuning.summary and (tuning.exit_code or not quiet)
    )
    return "\n\n".join(filter(None, sections))


def _kernel(kernel: TunedKernel, verbose: bool) -> Iterator[str]:
    name = style(kernel.kernel, fg=_COLOURS.get(kernel.status), bold=True)
    yield f"{name}  {style(_setting(kernel), dim=True)}"
    if rows := _rows(kernel, verbose):
        yield style(f"{'error':>11}{'cost':>7}  moves", dim=True)
    for mark, error, cost, label in rows:
        yield style(f"  {mark:1}{error:>8}{cost:>7}  {label}", bold=bool(mark) or None)
    yield from (f"    {it}" for it in _remarks(kernel))


def render_tuning_page(tuning: Tuning) -> str:
    def card(kernel: TunedKernel) -> str:
        rows = _rows(kernel, every=False)
        plot = front_plot(kernel, tuning.max_error) if rows else ""
        head = f"<h3><code>{escape(kernel.kernel)}</code> <small>{escape(_setting(kernel))}</small></h3>"
        numbers = f'<div class="numbers">{table(("", "error", "cost", "moves"), rows)}{plot}</div>'
        return f'<div class="card">{head}{numbers}{"".join(f"<p>{prose(it)}</p>" for it in _remarks(kernel))}</div>'

    first = "<h2>Error against cost</h2>\n" + "\n".join(map(card, tuning.kernels))
    report = replace(tuning.report, status="rejected") if tuning.missed else tuning.report
    return render_page(report, first, tuning.summary)
