"""Tune the instantiations of one kernel, which have to share one patch."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace

import numpy as np

from kernpatch.model.errors import OptionError
from kernpatch.model.verdict import KernelResult
from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.cases.layout import Unplannable
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.compile.flow import flow_of, is_floating
from kernpatch.validate.compile.stage import compile_kernel
from kernpatch.validate.cuda.ptx import is_reordered, same_code
from kernpatch.validate.cuda.types import Binary, plain_name
from kernpatch.validate.infer.recorded import measured_cases
from kernpatch.validate.infer.stage import NoCases
from kernpatch.validate.judge.trial import Bench
from kernpatch.validate.observation import Observation
from kernpatch.validate.select.subject import blaming
from kernpatch.validate.select.target import Target
from kernpatch.validate.settings import Settings
from kernpatch.validate.tune.gauge import Gauge, Reading
from kernpatch.validate.tune.moves import GIVES_UP, Patch, Spots, Step, spelled
from kernpatch.validate.tune.results import ALL_DOUBLE, Candidate, Status, TunedKernel
from kernpatch.validate.tune.search import Search
from kernpatch.validate.tune.workshop import Edited, Planner, Tried, Workshop

_MOST_CHECKED = 8  # winners
_MOST_CLOSE = 5  # of those; the rest must be clear of the target
_CLEAR = 0.85
_MOST_WRONG = 3
_FINEST = 1e-12  # of the targets that a kernel in double is taken to meet
_NO_WORSE = 1.25  # times its error, for an instantiation that the patch is not for


@dataclass(frozen=True)
class Task:
    max_error: float | None
    arch: int  # for estimates
    seconds: float  # for one search
    planner: Planner
    judge: Callable[[Edited, bool], list[KernelResult]]  # the flag says that digits are given up on purpose
    machine: Machine
    settings: Settings
    pool: Executor
    tell: Callable[[int, int, str], None]
    taken: frozenset[str] = frozenset()  # functions that another kernel's patch has changed


@dataclass(frozen=True)
class Outcome:
    rows: Sequence[TunedKernel] = ()
    steps: Sequence[Step] = ()
    patch: Patch = field(default_factory=Patch)
    edited: Edited | None = None
    validation: Sequence[KernelResult] = ()


def tune_family(targets: Sequence[Target], task: Task) -> Outcome:
    with np.errstate(all="ignore"):
        members = [_Member(it, task) for it in targets]
        ready = [it for it in members if it.shop]
        limit = task.max_error
        reachable = [it for it in ready if limit is None or it.gauge.floor[0] <= limit]
        needy = [it for it in reachable if limit is not None and it.error > limit]
        lead = max(
            needy or reachable or ready,
            key=lambda it: it.error / max(it.gauge.floor[0], 1e-300),
            default=None,
        )
        if lead is None:
            return Outcome([it.row for it in members])
        try:
            outcome = _Tuning(lead, members, needy or reachable, task).run()
        except (Unsupported, Unplannable) as problem:
            return Outcome([replace(it.row, reason=it.row.reason or str(problem)) for it in members])
        return replace(outcome, rows=[it.finished() for it in members])


class _Member:
    """One instantiation. It has a `shop` if its error can be measured."""

    def __init__(self, target: Target, task: Task) -> None:
        self.target, self.shop = target, None
        self.row = TunedKernel(target.reached.defined_in, target.ref.name, target.reached.line)
        task.tell(0, 0, target.ref.name)
        notes: list[str] = []
        try:
            with blaming(target.spec):
                compiled = compile_kernel(target, task.machine, task.pool)
                if isinstance(compiled, Observation):
                    raise Unplannable(compiled.reason)
                if not any(map(is_floating, flow_of(compiled.before).graph.ops)):
                    self.row = replace(self.row, status="kept", reason="it computes no floating-point value")
                    return
                if isinstance(cases := measured_cases(compiled, task.machine, task.settings, notes), NoCases):
                    raise Unplannable(cases.reason)
                self.gauge = Gauge(cases, Bench.of(cases.compiled, task.machine, task.settings))
                self._check(cases.origin, task.max_error, notes)
                self.shop = Workshop(target, self.gauge, task.planner, task.arch)
        except (Unsupported, Unplannable, OptionError) as problem:
            self.row = replace(self.row, reason=str(problem), notes=notes)
            return
        original, timed = self.shop.original, self.shop.original.time is not None
        self.error = original.error
        self.row = replace(
            self.row,
            launch=cases.origin,
            case=original.reading.worst[0],
            cost_from="timed" if timed else "estimated",
            card=task.machine.backend.device if timed else f"sm_{task.arch}",
            notes=notes,
            candidates=[self.candidate(original)],
        )

    def _check(self, origin: str, limit: float | None, notes: list[str]) -> None:
        """A target is not met on cases that the user gave, and that did not count."""
        for case, why in self.gauge.unmeasured.items() if limit and origin in ("stated", "recorded") else ():
            raise Unplannable(f"case `{case}` cannot be measured: {why}")
        if self.gauge.is_own_reference:
            if limit and limit < _FINEST:
                raise Unplannable(
                    f"it is all double, and only a `reference` can measure an error of {limit:g}"
                )
            notes.append("it is all double, so errors are measured from its own results")

    def finished(self) -> TunedKernel:
        left = self.gauge.unmeasured.items() if self.shop else ()
        notes = [f"case `{case}` was not measured: {why}" for case, why in left]
        return replace(self.row, notes=[*self.row.notes, *notes])

    def candidate(self, tried: Tried, chosen: bool = False) -> Candidate:
        assert self.shop
        words = self.shop.spots.complete(tried.patch).words(plain_name(self.target.ref))
        if tried.patch.whole and self.shop.is_same(tried.patch, replace(tried.patch, shared=True)):
            words = (ALL_DOUBLE,)  # there is no reduction to widen
        return Candidate(words, tried.error, tried.cost, tried.estimate, chosen)

    def is_unchanged(self, edited: Edited) -> bool:
        binary = edited.build(self.target)
        return binary is not None and _alike(binary, self.gauge.original.binary)

    def on_fresh_inputs(self, edited: Edited) -> tuple[Reading, Reading] | None:
        """Of the original and of the patch."""
        assert self.shop
        binary = edited.build(self.target, self.gauge.machine.on_gpu)
        try:
            samples = self.gauge.fresh() if binary else []
            old = self.gauge.read(self.gauge.original, 1, samples) if samples else None
            new = (
                self.gauge.read(self.shop.program(binary), edited.factor(self.target), samples)
                if binary and old
                else None
            )
        except Unsupported:
            return None
        return (old, new) if old and new else None


class _Tuning:
    def __init__(
        self, lead: _Member, members: Sequence[_Member], wanted: Sequence[_Member], task: Task
    ) -> None:
        """The patch is searched on `lead`, and is for those that are `wanted`."""
        assert lead.shop
        self.lead, self.shop, self.task, self.wanted = lead, lead.shop, task, wanted
        self.others = [it for it in members if it.shop and it not in wanted]
        self.spots = self._spots()
        name, deadline = lead.target.ref.name, time.monotonic() + task.seconds
        self.search = Search(
            lead.shop,
            self.spots,
            task.max_error,
            deadline,
            task.pool,
            lambda done, most: task.tell(done, most, name),
        )
        self.notes: list[str] = []

    def _spots(self) -> Spots:
        spots = self.shop.spots
        doubles, precise = (
            [it for it in own if it.function not in self.task.taken] for own in (spots.doubles, spots.precise)
        )
        return replace(spots, doubles=doubles, precise=precise)

    def run(self) -> Outcome:
        self.search.run()
        limit = self.task.max_error
        if limit is None:
            return self._outcome("searched", None)
        refused: set[Patch] = set()
        wrong: list[Patch] = []  # by the judge; another that changes the same types is likely to be so too
        while len(refused) < _MOST_CHECKED and len(wrong) < _MOST_WRONG:
            goal = limit * (_CLEAR if len(refused) >= _MOST_CLOSE else 1)
            left = (it for it in self.search.meeting(goal) if it.patch not in refused)
            winner = next((it for it in left if not _holds(it.patch, wrong)), None)
            if winner is None:
                break
            if winner.patch == Patch():
                if not (case := self._case_over(limit)):
                    return self._outcome("kept", "it meets the target as it is, and nothing cheaper does")
                if self.lead.gauge.widen(case):
                    self.shop.measure_again()
                    self.search.run()
                else:
                    refused.add(winner.patch)
                    self.notes.append("the original misses the target on fresh inputs")
                    self.search.strengthen()
                continue
            when = self._gates(winner.patch)
            edited = self.shop.edited(winner.patch, when)
            errors = self._checked(edited, limit) if edited else None
            if isinstance(errors, str) and self.lead.gauge.widen(errors):
                self.shop.measure_again()
                self.search.run()
                continue
            refused.add(winner.patch)
            label = self.lead.candidate(winner).label
            if not isinstance(errors, dict):
                self.notes.append(f"`{label}` misses the target on fresh inputs, or fails there")
            if edited and isinstance(errors, dict):
                self.task.tell(0, 0, f"the judge on {self.lead.target.ref.name}")
                rows = self.task.judge(edited, bool(winner.patch.of_kind(*GIVES_UP)))
                names = {it.row.kernel for it in self.wanted}
                worst = max((it.after.error or 0 for it in rows if it.kernel in names), default=0)
                if worst > limit and not any(it.fails(strict=False) for it in rows):
                    self.notes.append(f"`{label}` has an error of {worst:.2e} on the validator's inputs")
                    continue
                if not rows:
                    continue
                if not (failed := [it for it in rows if it.fails(strict=False) or _too_coarse(it, limit)]):
                    outcome = self._outcome("met", None, winner, errors)
                    return replace(
                        outcome,
                        steps=self.shop.steps(winner.patch, when),
                        patch=winner.patch,
                        edited=edited,
                        validation=rows,
                    )
                wrong.append(winner.patch)
                self.notes.append(
                    f"with `{label}`, {failed[0].kernel} is {failed[0].verdict}: {failed[0].reason}"
                )
        if self.lead.error <= limit and not self._case_over(limit):
            return self._outcome("kept", "it meets the target as it is, and nothing cheaper passed")
        return self._outcome("missed", self._why_missed(limit))

    def _case_over(self, limit: float) -> str | None:
        """In which the original misses the target on fresh inputs."""
        gauge = self.lead.gauge
        if not (reading := gauge.read(gauge.original, 1, gauge.fresh())):
            raise Unplannable("the original does not give the same results each time")
        return reading.worst[0] if reading.error > limit else None

    def _checked(self, edited: Edited, limit: float) -> dict[_Member, float] | str | None:
        """The errors on fresh inputs of those that change; or else the case in which the lead misses."""
        errors = {}
        for member in (*self.wanted, *self.others):
            if member not in self.wanted and member.is_unchanged(edited):
                continue
            if not (readings := member.on_fresh_inputs(edited)):
                return None
            old, new = readings
            if new.error > (limit if member in self.wanted or old.error <= limit else _NO_WORSE * old.error):
                return new.worst[0] if member is self.lead else None
            errors[member] = new.error
        return errors

    def _gates(self, patch: Patch) -> dict[str, str]:
        """For each function, a condition that leaves the instantiations which gain nothing as they are."""
        plain = self.shop.edited(patch)
        if not (plain and self.others) or patch.shared or all(it.is_unchanged(plain) for it in self.others):
            return {}
        best: tuple[int, dict[str, str]] = (0, {})
        for when in self._conditions(patch):
            gated = self.shop.edited(patch, when)
            if gated and all(_alike(plain.build(it.target), gated.build(it.target)) for it in self.wanted):
                best = max(
                    best, (sum(it.is_unchanged(gated) for it in self.others), when), key=lambda it: it[0]
                )
            if best[0] == len(self.others):
                break
        return best[1]

    def _conditions(self, patch: Patch) -> Iterator[dict[str, str]]:
        """On the kernel's own parameters where it is the only function, else on the size of a type."""
        functions = {
            spot.function: self.spots.templates.get(spot.function, [])
            for spot in (*patch.whole, *dict(patch.moves))
        }
        sizes = dict.fromkeys(it.inputs[name].itemsize for it in self.lead.gauge.samples for name in it.exact)
        for place in range(min(max(map(len, functions.values()), default=0), 3)):
            for size in sizes:
                yield {
                    name: f"sizeof({own[place]}) == {size}" for name, own in functions.items() if own[place:]
                }
        kernel = plain_name(self.lead.target.ref)
        values = [it.target.template_values("after") for it in self.wanted]
        for name, value in values[0].items() if kernel in functions else ():
            if value[:1].isdigit() or value in ("true", "false"):
                yield {kernel: " || ".join(dict.fromkeys(f"{name} == {it[name]}" for it in values))}

    def _why_missed(self, limit: float) -> str:
        floor, output = self.lead.gauge.floor
        best = min(self.search.found, key=lambda it: (float(f"{it.error:.1e}"), it.cost))
        label = self.lead.candidate(best).label
        found = f"the best is {best.error:.1e}, with `{label}`"
        if floor > limit:
            return f"{found}; {output}, and rounding the true values to that alone gives {floor:.1e}"
        if best.error <= limit:
            return f"{found}, but nothing that meets the target passed on fresh inputs and before the judge"
        rest = (
            "the time ran out (`--seconds`)"
            if self.search.cut_short
            else "the rest lies in expressions, parameters or memory that no move widens"
        )
        return f"{found}, in `{best.reading.worst[1]}` at {best.reading.worst[0]}; {rest}"

    def _outcome(
        self,
        status: Status,
        reason: str | None,
        winner: Tried | None = None,
        errors: Mapping[_Member, float] | None = None,
    ) -> Outcome:
        lead, search, errors = self.lead, self.search, errors or {}
        chosen = winner or (self.shop.original if status == "kept" else None)
        candidates = [lead.candidate(it, it is chosen) for it in search.found]
        name = plain_name(lead.target.ref)
        shares = sorted(
            ((spelled(it, name), own) for it, own in search.shares.items()), key=lambda it: -it[1]
        )
        notes = [
            *lead.row.notes,
            *self.notes,
            *["the time ran out before the search did (`--seconds`)"] * search.cut_short,
        ]
        notes += [f"on fresh inputs its error is {errors[lead]:.2e}"] if winner else []
        lead.row = replace(
            lead.row,
            status=status,
            reason=reason,
            candidates=candidates,
            shares=shares,
            noise=search.noise,
            notes=notes,
        )
        for member in (it for it in (*self.wanted, *self.others) if it is not lead):
            own, text = self._of_sibling(member, errors.get(member))
            member.row = replace(member.row, status=own, reason=text)
        return Outcome()

    def _of_sibling(self, member: _Member, patched: float | None) -> tuple[Status, str]:
        (floor, output), limit = member.gauge.floor, self.task.max_error
        error = member.error if patched is None else patched
        text = f"its error is {error:.1e}, and is left so; the search was on `{self.lead.row.kernel}`"
        if patched is not None:
            text = f"with that patch its error goes from {member.error:.1e} to {patched:.1e}"
        if limit is None or error <= limit:
            return "met" if patched is not None and member in self.wanted else "kept", text
        if floor > limit:
            text = "it is left as it is" if patched is None else text
            text += f": {output}, and rounding the true values to that alone gives {floor:.1e}"
        # Nobody who asks for a float's digits expects them of a half.
        return "kept" if floor > limit and self.wanted and member.gauge.writes_halves else "missed", text


def _alike(a: Binary | None, b: Binary | None) -> bool:
    """Code that is switched off can still change the order of instructions. The judge has the last word."""
    return a is not None and b is not None and (same_code(a, b) or is_reordered(a, b))


def _holds(patch: Patch, wrong: Sequence[Patch]) -> bool:
    risky = ({it for it in own.moves if it[1] in ("widen", *GIVES_UP)} for own in wrong)
    return any(it and it == {own for own in patch.moves if own[1] in ("widen", *GIVES_UP)} for it in risky)


def _too_coarse(row: KernelResult, limit: float) -> bool:
    """`allow: regressed` would also let through another kernel that the same helper serves."""
    return row.verdict == "regressed" and (row.after.error is None or row.after.error > limit)
