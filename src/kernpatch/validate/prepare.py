"""Everything that comes before a kernel's cases run: building, pairing, inferring and planning."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from kernpatch.model.errors import OptionError
from kernpatch.model.verdict import Verdict
from kernpatch.recipe.spec import Entry, LaunchKeys
from kernpatch.validate.backends.protocol import Fault
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.layout import Unplannable
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.cases.oracle import Oracle
from kernpatch.validate.cases.plan import Plan, cases_of, given, make_plans, stated_bytes
from kernpatch.validate.cases.program import Program
from kernpatch.validate.compile import pairing
from kernpatch.validate.cuda import Binary, BuildError
from kernpatch.validate.infer.complete import GUESSED, NotInferred, Request, complete
from kernpatch.validate.infer.entry import Unlaunchable
from kernpatch.validate.judge.trial import SYNTHETIC, VERSIONS, Bench, Trial, Version
from kernpatch.validate.lazy import lazy
from kernpatch.validate.select.sites import Site, plain_name
from kernpatch.validate.select.target import Target, blaming
from kernpatch.validate.settings import Settings

_FEW = 4  # elements
_THREADS_A_SECOND = {False: 2e8, True: 2e11}  # of an empty kernel on a CPU and a GPU: no real one is faster


class Decided(Exception):
    """The kernel has its verdict without any case."""

    def __init__(self, verdict: Verdict, reason: str | None) -> None:
        super().__init__(verdict, reason)
        self.verdict: Verdict = verdict
        self.reason = reason


@dataclass(frozen=True)
class Versions:
    before: Program
    after: Program
    alone: str | None  # why there is no original to compare with; `before` is then the patched version too
    names: Mapping[Version, Mapping[str, str]]  # how each version's parameters were renamed


class Preparation:
    """The steps are properties, so that each is taken once, and only when a later one needs it."""

    def __init__(self, target: Target, machine: Machine, settings: Settings, pool: Executor) -> None:
        self.target = target
        self.machine = machine
        self.settings = settings
        self.pool = pool
        self.entry = target.entry
        self.folder = target.spec.file.parent if target.spec else Path()
        self.notes: list[str] = []
        self.doubt: str | None = None  # what keeps the cases from showing a pass
        self.faults: dict[str, Fault] = {}  # of the original, in inferred cases that were not kept
        self.twin_problem = "the twin does not compute what the kernel does"
        self.inferred: dict[str, Any] | None = None
        self._binaries = {version: pool.submit(self._build, version) for version in ("before", "after")}
        self._twins: dict[Version, Future[Program | BuildError]] = {}

    def _build(self, version: str, twin: bool = False, machine_code: bool = True) -> Binary | BuildError:
        target = self.target
        builder, ref = (
            (target.change.before, target.before_ref)
            if version == "before"
            else (target.change.after, target.ref)
        )
        try:
            return builder.build(ref, target.options, twin=twin, machine_code=machine_code)
        except BuildError as error:
            return error

    def binary(self, version: Version) -> Binary | None:
        built = self._binaries[version].result()
        return None if isinstance(built, BuildError) else built

    @property
    def has_claims(self) -> bool:
        return any(case.expect or case.reference for case in (self.entry, *self.entry.cases))

    @lazy
    def _stated(self) -> set[str]:
        return {name.partition(".")[0] for layer in _layers(self.entry) for name in layer.args}

    @property
    def sites(self) -> list[Site]:
        return self.target.sites

    @lazy
    def relaunched(self) -> bool:
        """Whether a launch site gives the kernel something else than it did."""
        return self.target.host_changed and any(site.changed for site in self.sites)

    @lazy
    def versions(self) -> Versions:
        old, new = (self._binaries[version].result() for version in ("before", "after"))
        if isinstance(new, BuildError):
            if new.kind == "missing":
                raise Decided("skipped", f"the patch removes it: {new}")
            if new.kind == "compile" and not isinstance(old, BuildError):
                raise Decided("fault", f"the patched kernel does not compile: {new}")
            raise Decided(
                "skipped", f"it does not compile here: {new}" if new.kind == "compile" else str(new)
            )
        after = Program(new)
        if isinstance(old, BuildError):
            reason = (
                "the kernel is new" if old.kind == "missing" else f"the original does not compile here: {old}"
            )
            return Versions(after, after, reason, {})
        before = Program(old)
        if not before.same_code(after):  # traced code shows whether the body of a one-line `if` ran
            reached = self.target.reached
            before, after = Program(reached.traced_before or old), Program(reached.traced_after or new)
        # Sites are read only where they can matter: they cost more than a compile.
        moved = self.relaunched or [p.name for p in old.parameters] != [p.name for p in new.parameters]
        names = pairing.new_names(before, after, self.sites if moved else (), self._stated)
        renames: dict[Version, Mapping[str, str]] = {"after": names}
        if self._stated & names.keys():
            renames = {"before": {old: new for new, old in names.items()}}
        before, after = before.renamed(renames.get("before", {})), after.renamed(renames.get("after", {}))
        if before.same_code(after):
            return Versions(after, after, None, {"before": renames.get("after", {}), **renames})
        try:
            pairing.check_paired(before, after, self._stated)
        except Unplannable as problem:
            return Versions(Program(new), Program(new), str(problem), {})
        return Versions(before, after, None, renames)

    @property
    def unchanged(self) -> bool:
        """The same code, launched in the same way."""
        return self.versions.before is self.versions.after and not self.relaunched

    @property
    def guessed(self) -> bool:
        """Whether inference had no launch site to go by."""
        return GUESSED in self.notes or not self.sites

    def start_twins(self) -> None:
        """Build and translate all four programs side by side."""
        if self._twins or not self.machine.backend:
            return
        versions = self.versions
        for version in VERSIONS[bool(versions.alone) :]:
            self._twins[version] = self.pool.submit(self._twin, version)
        for program in {versions.before, versions.after}:
            self.pool.submit(self.machine.prepare, program)

    def _twin(self, version: Version) -> Program | BuildError:
        built = self._build(version, twin=True, machine_code=self.machine.on_gpu)
        if isinstance(built, BuildError) and self.machine.on_gpu:  # its shared arrays may fit only the CPU
            built = self._build(version, twin=True, machine_code=False)
        if isinstance(built, BuildError):
            return built
        return Program(built).renamed(self.versions.names.get(version, {}))

    @lazy
    def bench(self) -> Bench:
        self.start_twins()
        twins: dict[Version, Program] = {}
        for version, future in self._twins.items():
            twin = future.result()
            if isinstance(twin, Program):
                twins[version] = twin
            else:
                self.twin_problem = str(twin)
        if self.versions.alone and twins:
            twins["before"] = twins["after"]
        bench = Bench(
            self.machine, self.settings, self.versions.before, self.versions.after, twins, self.oracles
        )
        self.notes += [SYNTHETIC] * bench.synthetic
        return bench

    @lazy
    def oracles(self) -> dict[str, Oracle]:
        references = {case.reference for case in (self.entry, *self.entry.cases) if case.reference}
        return {
            reference: Oracle(reference, self.folder, self.versions.after.slots) for reference in references
        }

    @lazy
    def complete(self) -> bool:
        """Whether the spec leaves nothing to infer."""
        versions = self.versions
        known = {**versions.before.slots, **versions.after.slots}
        gaps = [
            said.missing(program.slots) or (said.shared is None and program.dynamic_shared)
            for case in cases_of(self.entry)
            for program, original in ((versions.before, True), (versions.after, False))
            for said in [given(self.entry, case, program.slots, original, known)]
        ]
        return not any(gaps)

    def check(self) -> None:
        """Raise `RecipeError` for a spec that cannot work. No kernel runs."""
        try:
            with blaming(self.target.spec):
                if self.has_claims or not self.unchanged:
                    self.start_twins()
                bench = Bench(
                    self.machine, self.settings, self.versions.before, self.versions.after, {}, self.oracles
                )
                slots = self.versions.after.slots
                for case in () if self.complete else cases_of(self.entry):
                    said = given(self.entry, case, slots, False, {**self.versions.before.slots, **slots})
                    self._check_memory(case.name or "default", stated_bytes(said, slots, self.folder))
                for plan in self._stated_plans if self.complete else ():
                    trial = Trial(bench, plan, Draw())
                    if plan.size <= 1 << 24:
                        _ = trial.inputs, trial.expected, trial.oracle
        except (Decided, Unplannable):
            return  # these are verdicts, and are raised again when the kernel's turn comes

    @lazy
    def _stated_plans(self) -> list[Plan]:
        return self._plans(self.entry, inferred=False)

    def plans(self, deadline: float) -> list[Plan]:
        """Raises `Decided` if there can be none."""
        if not self.complete:
            return self._infer(self.entry, deadline)
        plans = self._stated_plans
        # A spec says nothing of a changed launch site, unless it has `before` or the patch scaled its bytes.
        if (
            self.relaunched
            and self._shared_factor == 1
            and not any(c.before for c in (self.entry, *self.entry.cases))
        ):
            try:
                return plans + self._infer(Entry(kernel=self.target.ref.name), deadline)
            except Decided as decided:
                if decided.verdict == "fault":
                    raise
                self.doubt = f"the spec does not cover the changed launch site, and {decided.reason}"
        return plans

    def _infer(self, entry: Entry, deadline: float) -> list[Plan]:
        versions, cpu = self.versions, self.machine.cpu
        if cpu is None:
            raise Decided("skipped", f"inferring a launch needs the CPU backend: {self.machine.cpu_problem}")
        entry = msgspec.structs.replace(entry, kernel=self.target.ref.name, file=self.target.ref.path)
        wanted = [change.evidence for change in self.target.reached.after if change.evidence]
        sites = [Site(site.after, site.after) for site in self.sites] if versions.alone else self.sites
        source = self.target.change.after.source(self.target.ref, self.target.options)
        request = Request(entry, self.folder, versions.before, versions.after, source, sites, wanted)
        self.faults = request.faults
        now = time.monotonic()
        try:
            keys, notes = complete(request, cpu, now + (deadline - now) / 2)
        except NotInferred as problem:
            raise Decided("inconclusive", str(problem)) from None
        except Unlaunchable as problem:
            raise Decided("fault", f"the patched launch cannot run: {problem}") from None
        self.notes += notes
        if not self.complete:
            self.inferred = keys
        return self._plans(msgspec.convert(keys, Entry), inferred=True)

    @property
    def _shared_factor(self) -> int:
        """By how much the patch has scaled the dynamic shared bytes that the spec gives."""
        names = (plain_name(self.target.ref), self.target.ref.base)
        factors = {scale.factor for scale in self.settings.shared if scale.kernel in names}
        stated = any(layer.shared is not None for layer in _layers(self.entry))
        own = any(case.before and case.before.shared is not None for case in (self.entry, *self.entry.cases))
        return math.prod(factors) if stated and not own else 1

    def _plans(self, entry: Entry, inferred: bool) -> list[Plan]:
        versions = self.versions
        plans = []
        for plan in make_plans(entry, self.folder, versions.before.slots, versions.after.slots):
            after = replace(plan.after, shared=plan.after.shared * self._shared_factor)
            before = after if self.unchanged or versions.alone else plan.before
            plans.append(replace(plan, before=before, after=after, inferred=inferred))
            self._check_budget(plans[-1])
        longest = max(plan.size for plan in plans)
        return [replace(plan, degenerate=plan.size <= _FEW < longest) for plan in plans]

    def _check_memory(self, case: str, needed: int) -> None:
        if needed > self.settings.memory_mb << 20:
            raise OptionError(
                f"the case `{case}` needs {needed >> 20:,} MB for its buffers, "
                f"past the memory budget of {self.settings.memory_mb:,} MB (`memory_mb`)"
            )

    def _check_budget(self, plan: Plan) -> None:
        settings = self.settings
        self._check_memory(plan.name, plan.bytes)
        threads = max(plan.before.threads, plan.after.threads)
        if threads > settings.seconds * _THREADS_A_SECOND[self.machine.on_gpu or not self.machine.backend]:
            raise OptionError(
                f"the case `{plan.name}` launches {threads:,} threads, "
                f"which cannot finish within the time budget of {settings.seconds:g} s (`seconds`)"
            )


def _layers(entry: Entry) -> Sequence[LaunchKeys]:
    cases = (entry, *entry.cases)
    return [*cases, *(case.before for case in cases if case.before)]
