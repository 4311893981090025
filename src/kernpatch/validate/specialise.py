"""Judge a Triton kernel: under one choice of types and constexprs after another, until all of the change has run."""

import ast
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from kernpatch.model.verdict import FAILING, CaseResult, KernelResult
from kernpatch.recipe.spec import Entry
from kernpatch.validate.backends.protocol import MAX_SHARED
from kernpatch.validate.beside import beside
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.cases.program import VERSIONS
from kernpatch.validate.compile.stage import compile_kernel, has_claims
from kernpatch.validate.cuda import Binary, BuildError, BuildOptions, KernelRef
from kernpatch.validate.judge.result import Row, results
from kernpatch.validate.judge.stage import Observed
from kernpatch.validate.observation import Observation, spell_lines
from kernpatch.validate.recorded.files import set_aside
from kernpatch.validate.rows import SAME, recorded_row, row_of
from kernpatch.validate.select.jitted import Jitted
from kernpatch.validate.select.replayed import Replayed, as_recorded, recorded_constants
from kernpatch.validate.select.specialised import JitSubject, Specialised
from kernpatch.validate.select.stated import Stated, stated_cases, with_signature
from kernpatch.validate.select.subject import blaming
from kernpatch.validate.select.variants import Route, Routes, Wanted, best
from kernpatch.validate.settings import Settings
from kernpatch.validate.siblings import has_failed
from kernpatch.validate.triton.builder import GAVE_UP, missing_triton
from kernpatch.validate.triton.callers import CALLED, with_caller
from kernpatch.validate.triton.host.path import value_of
from kernpatch.validate.triton.host.values import FLOATS
from kernpatch.validate.triton.types import Signature
from kernpatch.validate.triton.variant import Variant

_MOST = 10  # variants
_OTHER_ELEMENTS = ("int32", "int8", "float8_e4m3fn")
_RECORD = "a spec can state its `constexprs` and types, and `kernpatch record` keeps those and its globals"


def waiting(kernel: Jitted, settings: Settings) -> Row:
    jit, edited = kernel.latest, kernel.edited["after"] if kernel.before and kernel.after else []
    lines = frozenset((it.path, line) for it in edited for line in it.lines)
    head = KernelResult(jit.module.path, jit.node.name, "skipped", line=jit.node.lineno, edited=lines)
    return Row(head, Observed([]), (*settings.allow, *(kernel.spec.entry.allow if kernel.spec else ())))


def judge_jitted(kernel: Jitted, machine: Machine, settings: Settings, pool: Executor) -> list[Row]:
    """A row for each variant. They have one name, so that the gravest stands for all."""
    blank = waiting(kernel, settings)
    if not kernel.after:
        name, after = kernel.latest.node.name, kernel.change.after.project
        moot = not any(
            it.language == "python" and f"{name}[".encode() in it.data for it in after.sources(name)
        )
        return [
            _only(replace(blank, head=replace(blank.head, moot=moot)), "unrunnable", "the patch removes it")
        ]
    if reason := missing_triton():
        return [_only(blank, "unrunnable", reason)]
    targets, notes = as_recorded(kernel)
    if constants := recorded_constants(kernel):
        values = ", ".join(f"`{name}` = {it!r}" for name, it in constants)
        notes.append(f"it rests on recorded values of its globals: {values}")
    recorded = [replace(blank, observed=Observed([], notes=notes))]
    ran: list[JitSubject] = []
    for target in targets:
        recorded.append(row := _replayed(replace(target, follows=bool(ran)), blank, machine, settings, pool))
        ran += [target] * bool(row.observed.cases)
        if has_failed([row]) and not results([row])[0].allowed:
            return beside(recorded, [], doubted=False)
    kernel = called(kernel)
    judging = _Judging(kernel, blank, machine, settings, pool)
    with blaming(kernel.spec):
        for case in cases_for(kernel):
            judging.judge(case)
    # Inference may have failed with just those constexprs that hold the rest of the change.
    doubted = bool(kernel.spec and judging.tried) or any(_uncompiled(kernel, ran))
    return beside(recorded, judging.concluded(ran), doubted)


def _replayed(target: Replayed, blank: Row, machine: Machine, settings: Settings, pool: Executor) -> Row:
    """With no cases if the recordings say nothing of the change."""
    compiled = compile_kernel(target, machine, pool)
    if isinstance(compiled, Observation) and compiled.kind != "fault":
        return replace(
            blank, observed=Observed([], notes=[set_aside(len(target.recordings), str(compiled.reason))])
        )
    row = recorded_row(blank.head, compiled, machine, settings)
    if row is None:  # it needs no run
        case = CaseResult("default", "skipped", 0)
        observation = replace(
            compiled if isinstance(compiled, Observation) else Observation("same"), case=case.name
        )
        head = replace(blank.head, launch="recorded")
        row = Row(head, Observed([observation], [case], {case.name: None}))
    return _labelled(replace(row, allow=blank.allow), target.label, target.compiled_with)


def check_stated(kernel: Jitted) -> None:
    """Raise `RecipeError` for a spec that names what the kernel does not have."""
    with blaming(kernel.spec):
        list(cases_for(called(kernel)) if kernel.spec else ())


def called(kernel: Jitted) -> Jitted:
    """A function that only computes, as for an elementwise operator, gets a kernel that calls it."""
    after = kernel.after and not kernel.hosts and with_caller(kernel.after)
    return (
        replace(kernel, before=kernel.before and with_caller(kernel.before), after=after) if after else kernel
    )


def cases_for(kernel: Jitted) -> Iterator[Stated]:
    """A spec says nothing of a changed launch, which is then inferred too."""
    jit = kernel.latest
    bare = Entry(kernel=kernel.name, file=jit.module.path)
    cases = list(stated_cases(kernel.spec.entry, jit)) if kernel.spec else []
    yield from cases
    if not cases or (kernel.host_changed and any(it.values for it in cases)):
        yield Stated(bare, {})


def specialised(
    kernel: Jitted, variant: Variant, case: Stated, built: dict[object, Binary | BuildError]
) -> Specialised:
    ref = KernelRef(kernel.latest.module.path, kernel.name)
    entry = case.rest(variant.before.signature, variant.after.signature)
    return Specialised(
        kernel.change,
        ref,
        BuildOptions(),
        kernel.spec,
        kernel=kernel,
        variant=variant,
        stated=entry,
        built=built,
        constants=recorded_constants(kernel),
    )


def in_each_type(kernel: Jitted) -> Iterator[JitSubject]:
    """Its largest recorded launch, or else its plainest, named as a template's instantiation is."""
    largest = sorted(as_recorded(kernel)[0], key=lambda it: max(own.recording.size for own in it.recordings))
    if recorded := {it.label.partition(",")[0]: it for it in largest if not kernel.spec}:
        yield from (
            replace(it, ref=replace(it.ref, name=f"{kernel.name}<{own}>")) for own, it in recorded.items()
        )
        return
    kernel, seen = called(kernel), set()
    with blaming(kernel.spec):
        cases = list(cases_for(kernel))
    for case in cases:
        routes = Routes(kernel, case.values)
        for element in FLOATS[: 1 if case.is_typed or has_claims(case.entry) else None] * bool(routes.all):
            variant = routes.variant(best(routes.all, []), Wanted(element))
            if variant and (key := repr((variant.before.launch, case.entry))) not in seen:
                seen.add(key)
                target = specialised(kernel, variant, case, {})
                yield replace(target, ref=replace(target.ref, name=f"{kernel.name}<{variant.element}>"))


def _only(row: Row, kind: str, reason: str) -> Row:
    return replace(row, observed=Observed([Observation(kind, reason)]))  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Tried:
    route: Route
    wanted: Wanted
    target: Specialised
    row: Row

    @property
    def is_stuck(self) -> bool:
        """No launch of it could be compared."""
        return not self.row.observed.cases and any(
            it.kind in ("gap", "unrunnable") for it in self.row.observed.observations
        )


class _Judging:
    def __init__(
        self, kernel: Jitted, blank: Row, machine: Machine, settings: Settings, pool: Executor
    ) -> None:
        self.kernel, self.blank = kernel, blank
        self.machine, self.settings, self.pool = machine, settings, pool
        self.tried: list[_Tried] = []
        self.left_out: list[str] = []  # why variants were
        self.gaps: list[str] = []
        self.broken: str | None = None
        self._built: dict[object, Binary | BuildError] = {}
        self._seen: set[str] = set()
        self._needed: set[Hashable] = set()

    @property
    def verdict(self) -> KernelResult | None:
        return results([it.row for it in self.tried])[0] if self.tried else None

    @property
    def has_failed(self) -> bool:
        return bool(self.verdict and self.verdict.verdict in FAILING and self.verdict.verdict != "regressed")

    def judge(self, case: Stated) -> None:
        routes = Routes(self.kernel, case.values)
        self.broken = self.broken or routes.broken
        if not routes.all or self.has_failed or self.broken:
            self.left_out += [] if routes.all else ["no arguments were found that it takes"]
            return
        wanted, first = routes.wanted(), len(self.tried)
        single = case.is_typed or has_claims(case.entry)
        taken: list[Route] = []

        def attempt(route: Route, it: Wanted) -> bool:
            taken.append(route)
            return not self.has_failed and self._attempt(routes, route, it, case)

        for it in wanted:
            if not (single and self.tried[first:]) and not attempt(route := best(routes.all, taken), it):
                # These features or so large a tile may not go with this type.
                for other in dict.fromkeys(
                    [(route, replace(it, config=0)), (best(routes.all, []), replace(it, config=0))]
                ):
                    if other != (route, it) and attempt(*other):
                        break
        for element in () if self.tried[first:] else _OTHER_ELEMENTS:
            if attempt(best(routes.all, []), Wanted(element)):
                break
        usual = next((it.wanted for it in self.tried[first:] if not it.is_stuck), None)
        if usual and not single:
            self._needed.update(*(it.needed for it in routes.all))
            self._go_on(routes, taken, replace(usual, config=0), case)
        self.left_out += filter(None, [routes.problem])
        self.gaps += filter(None, [routes.obscure])

    def _go_on(self, routes: Routes, taken: list[Route], usual: Wanted, case: Stated) -> None:
        """With the ways that hold the rest of the change, and with other features while something is missing."""
        for it in self.tried:  # more variants would not lift a doubt of the launch
            doubt = it.target.variant.doubt
            if doubt and any(doubt in (seen.reason or "") for seen in it.row.observed.observations):
                return
        while not self.has_failed:
            needed, features = (
                frozenset().union(*(getattr(it, key) for it in taken)) for key in ("needed", "features")
            )
            others = [it for it in routes.all if it.needed - needed]
            if others and len(taken) >= _MOST:
                self.gaps.append(f"its change needs more than {_MOST} sets of constexprs")
            others = others or [it for it in routes.all if it.features - features and self._is_lacking]
            if not others or len(taken) >= _MOST:
                break
            taken.append(route := best(others, taken))
            self._attempt(routes, route, usual, case)
        for route in routes.all:  # a change may show in half alone
            halves = (it.route.edited for it in self.tried if it.wanted.element in FLOATS[1:])
            if route.edited.difference(*halves) and not self.has_failed and len(taken) < _MOST + 2:
                taken.append(route)
                self._attempt(routes, route, replace(usual, element=FLOATS[1]), case)
        element = next((it.wanted.element for it in self.tried[::-1] if it.row.observed.cases), usual.element)
        loops = any(it.kind in (ast.For, ast.While) for own in self.kernel.edited.values() for it in own)
        if (loops or self._has_gap or self._turned_once) and not self.has_failed:
            self._attempt(routes, best(routes.all, []), replace(usual, long=True, element=element), case)

    @property
    def _turned_once(self) -> bool:
        """The change stands in a loop, and each tile so far has covered all of that."""
        nodes = (
            (it.module.path, node) for it in self.kernel.functions["after"] for node in ast.walk(it.node)
        )
        loops = [(path, it) for path, it in nodes if isinstance(it, ast.For)]
        turns = (it for own in self.tried for it in own.target.variant.after.sighting.footing.turns)
        return all(value_of(it) <= 1 for it in turns) and any(
            it.path == path and loop.lineno < it.lines[0] <= (loop.end_lineno or 0)
            for it in self.kernel.edited["after"]
            for path, loop in loops
        )

    @property
    def _has_gap(self) -> bool:
        return bool(self.verdict and self.verdict.verdict == "inconclusive")

    @property
    def _is_lacking(self) -> bool:
        """A changed statement that made no code may make some under other constexprs."""
        return self._has_gap or any(
            not any(it.target.with_code(version, statement) for it in self.tried)
            for version in VERSIONS * bool(self.kernel.before)
            for statement in self.kernel.edited[version]
        )

    def _attempt(self, routes: Routes, route: Route, wanted: Wanted, case: Stated) -> bool:
        """Whether a launch was compared, now or before."""
        if (variant := routes.variant(route, wanted)) is None:
            return False
        key = repr((variant.before.launch, variant.after.launch, variant.obscure, case.entry))
        if key in self._seen:
            return any(
                it.target.variant.after.launch == variant.after.launch and not it.is_stuck
                for it in self.tried
            )
        self._seen.add(key)
        target = specialised(self.kernel, variant, case, self._built)
        old, new = self.pool.map(target.build, VERSIONS)
        label = variant.label([it.target.variant for it in self.tried])
        tuned = bool(variant.after.sighting.configs)
        for binary in (old if self.kernel.before else new, *[new] * tuned):
            too_large = isinstance(binary, Binary) and binary.tiling and binary.tiling.shared > MAX_SHARED
            if (
                too_large
                or (isinstance(binary, BuildError) and binary is not new)
                or (isinstance(binary, BuildError) and (not self.kernel.before or new is old))
            ):
                if str(binary) in GAVE_UP:  # which says nothing of whether the host would launch it
                    self.gaps.append(f"with {label}, {binary}")
                self.left_out.append(
                    f"with {label}, {'it needs too much shared memory' if too_large else binary}"
                )
                return False
        passed = [
            it
            for it in self.tried
            if it.row.observed.cases and it.route.needed >= route.needed and not self._has_gap
        ]
        target = replace(target, follows=bool(passed) and not (wanted.long or wanted.config))
        row = row_of(
            target,
            self.blank.head,
            compile_kernel(target, self.machine, self.pool),
            self.machine,
            self.settings,
        )
        if target.follows and all(it.kind == "same" for it in row.observed.observations):
            row = replace(row, observed=replace(row.observed, notes=()))  # it needed no twin
        self.tried.append(
            _Tried(
                route,
                wanted,
                target,
                _labelled(replace(row, allow=self.blank.allow), label, variant.after.signature),
            )
        )
        return not self.tried[-1].is_stuck

    def concluded(self, recorded: Sequence[JitSubject]) -> list[Row]:
        if self.broken:
            return [_only(self.blank, "fault", self.broken)]
        if not self.tried:
            return [
                _only(self.blank, "unrunnable", f"it does not compile here: {self.left_out[0]}; {_RECORD}")
            ]
        ran = [it for it in self.tried if not it.is_stuck]
        needed = frozenset().union(*(it.route.needed for it in ran))
        # A choice of features that the original itself cannot run with was only a bad guess.
        kept = [
            it
            for it in self.tried
            if it in ran
            or it.route.needed - needed
            or all(it.wanted.element != other.wanted.element for other in ran)
        ]
        notes = [f"not run: {it}" for it in self.left_out[:2]]
        notes += [
            f"not run: {it.row.observed.observations[0].reason}" for it in self.tried if it not in kept
        ][:1]
        notes += [
            "nothing is seen to launch it, so it was called by itself"
        ] * self.kernel.latest.node.name.endswith(CALLED)
        if any(it[0] == "launch" for it in self._needed - needed):  # type: ignore[index]
            self.gaps += ["one of the changed launches could not be run"] * (not self.has_failed)
        for it in ran:
            errors = [case.before.ulp for case in it.row.observed.cases]
            if it.route.way.sighting.footing.multiplies and errors and all(error == 0 for error in errors):
                self.gaps.append(f"with {it.wanted.element}, its products were exact, as if of zeros alone")
        uncompiled = (
            () if self.has_failed else _uncompiled(self.kernel, [*(it.target for it in kept), *recorded])
        )
        gaps = [Observation("gap", it) for it in dict.fromkeys((*uncompiled, *self.gaps))]
        rows = [it.row for it in kept]
        rest = replace(SAME, observations=gaps or SAME.observations, notes=tuple(notes))
        return [*rows, replace(rows[0], observed=rest)] if gaps or notes else rows


def _uncompiled(kernel: Jitted, tried: Sequence[JitSubject]) -> Iterator[str]:
    edited, lines = kernel.edited, set()
    for version, other in zip(VERSIONS, VERSIONS[::-1], strict=True) if kernel.before else ():
        binaries = (it.build(version) for it in tried)
        marks = {mark for it in binaries if isinstance(it, Binary) and it.tiling for mark in it.tiling.marks}
        lines |= {it[:2] for it in kernel.alternatives - marks if version == "after"}
        for it in edited[version]:
            if not marks >= {it.block, *it.new_arms(edited[other])}:
                lines.add((it.path, it.lines[0]))
    # If it was never built, its row says why.
    is_built = any(isinstance(it.build("after"), Binary) for it in tried)
    if lines and is_built:
        yield (
            f"changed lines were never compiled: {spell_lines(lines)}; "
            "a spec would have to state `constexprs` that select them"
        )


def _labelled(row: Row, label: str, signature: Signature) -> Row:
    """Its cases say what they were compiled with."""
    observed = row.observed

    def named(case: str) -> str:
        return label if case == "default" else f"{label}: {case}"

    witness = observed.witness
    if witness and witness.spec:
        witness = replace(witness, spec=with_signature(witness.spec, signature))
    observations = [
        replace(it, case=named(it.case))
        if it.case
        else replace(it, reason=f"with {label}, {it.reason}")
        if it.kind in ("fault", "unrunnable")
        else it
        for it in observed.observations
    ]
    cases = [replace(it, name=named(it.name)) for it in observed.cases]
    references = {named(case): it for case, it in observed.references.items()}
    return replace(
        row,
        head=replace(row.head, spec=row.head.spec and with_signature(row.head.spec, signature)),
        observed=replace(
            observed, observations=observations, cases=cases, references=references, witness=witness
        ),
    )
