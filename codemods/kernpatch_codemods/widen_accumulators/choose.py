"""Which variables of a function are widened, and which are left and why."""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property

from kernpatch import Node, Project
from kernpatch.analysis.carried import Carried
from kernpatch.analysis.control import loops
from kernpatch.analysis.ctype import DOUBLE, FLOAT, CType
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.expressions import bare, callee, operator
from kernpatch.analysis.flow import Flow, is_picked
from kernpatch.analysis.reductions import Helper, Helpers, is_shuffle
from kernpatch.analysis.types import COMPARISONS, unfit_condition
from kernpatch.analysis.values import reachable
from kernpatch.retyping.floats import WiderFloats
from kernpatch.retyping.passing import Passing
from kernpatch_codemods.widen_accumulators.guards import Guards
from kernpatch_codemods.widen_accumulators.harm import Harm
from kernpatch_codemods.widen_accumulators.reduction import Reduction
from kernpatch_codemods.widen_accumulators.targets import is_container, is_floating, is_half, target, wide_if

_REPEATER = {"lambda_expression": "calls of the lambda"}
STAYS_SHARED = "it is in shared memory; `shared: true` widens that too"
STAYS_DYNAMIC = "it is `extern __shared__`, which the launch sizes; `shared: true` changes both"


@dataclass(frozen=True)
class Settings:
    to: CType | None
    variables: tuple[str, ...]
    shared: bool
    every: bool  # also the sums that lose nothing
    named: bool  # the recipe names this function, so host code counts
    narrow_math: bool = False
    when: str | None = None  # a condition on template parameters, under which alone a variable is wide


class Choice:
    def __init__(self, flow: Flow, project: Project, settings: Settings) -> None:
        self.flow, self.types, self.project, self.settings = flow, flow.types, project, settings
        self.guards = Guards(flow, project)
        self.reduction = Reduction(flow, project) if settings.shared else None
        self.refused: dict[Variable, str] = {}
        self.chosen: dict[Variable, CType] = {}
        self.why: dict[Variable, str] = {}
        self.harmless: dict[Variable, str] = {}  # each with the reason
        self.helpers: dict[Node, Passing] = {}
        self.addresses: set[Use] = set()
        self._carried = Carried(flow, project)
        self.seeds = self._seeds(self._carried)
        self._targets = {seed: target(seed, flow, settings.to) for seed in self.seeds}
        if (
            settings.when and settings.to == FLOAT
        ):  # the condition, and not a double, keeps a wide `T` as it is
            self._targets = {seed: to and FLOAT for seed, to in self._targets.items()}
        self.wide = [seed for seed, to in self._targets.items() if to is None]
        while obstacles := self._attempt():
            self.refused |= obstacles

    @cached_property
    def helper_calls(self) -> dict[Node, Helper]:
        return self.project.index(Helpers).in_function(self.types)

    def rewrite(self, chosen: Mapping[Variable, CType], helpers: Mapping[Node, Passing]) -> WiderFloats:
        if when := self.settings.when:
            chosen = {it: wide_if(when, self.types.of_variable(it).element, to) for it, to in chosen.items()}
        return WiderFloats(self.flow, chosen, helpers, self.addresses, narrow_math=self.settings.narrow_math)

    def present(self) -> list[Variable]:
        """The variables that a run would have widened, and that are wide."""
        between = {} if self.settings.variables else self._between(self.wide, self.wide)
        bits = {v: self.types.of_variable(v).element.bits for v in (*self.wide, *between)}
        also = [v for v, source in between.items() if bits[v] >= bits[source] and not v.is_parameter]
        return [v for v in dict.fromkeys((*self.wide, *also)) if self.settings.shared or not v.is_shared]

    def _seeds(self, carried: Carried) -> dict[Variable, str]:
        seeds = {
            variable: f"it accumulates over {_REPEATER.get(loop.kind, 'the loop')} on line {loop.line}"
            for variable, loop in carried.accumulators.items()
        }
        folded = self.reduction.folded(carried.accumulators) if self.reduction else {}
        seeds = folded | seeds
        seeds = {variable: seeds[variable] for variable in self._inexact(list(seeds), carried)}
        if names := self.settings.variables:
            named = [v for v in self.types.scopes.variables if v.name in names and self.flow.home(v) is v]
            seeds = {variable: seeds.get(variable, "the recipe names it") for variable in named}
        seeds = {v: why for v, why in seeds.items() if is_floating(v, self.flow) and self._concerns(v)}
        return seeds if self.settings.every or not seeds else self._harmful(seeds, folded, carried)

    def _harmful(
        self, seeds: dict[Variable, str], folded: Container[Variable], carried: Carried
    ) -> dict[Variable, str]:
        """The sums that lose digits, the maxima that meet them, and what `shared: true` asks for."""
        harm = Harm(self.flow, carried, self.project)
        kept = {
            v: why for v, why in seeds.items() if v in folded or not target(v, self.flow, self.settings.to)
        }
        across = reachable([v for v in seeds if v in folded], self.flow.fed_by)
        for variable in (v for v in seeds if v in carried.sums):
            verdict = harm.of(variable) if variable not in kept else None
            if verdict and verdict.harmful:
                kept[variable] = verdict.reason
            elif variable in across:
                kept[variable] = seeds[variable]
            elif verdict:
                self.harmless[variable] = verdict.reason
        sums = [v for v in kept if v in carried.sums and target(v, self.flow, self.settings.to)]
        related = {*reachable(sums, self.flow.fed_by), *reachable(sums, self.flow.feeds)}
        kept |= {v: why for v, why in seeds.items() if v not in carried.sums and v in related}
        return {v: kept[v] for v in seeds if v in kept}

    def _inexact(self, seeds: list[Variable], carried: Carried) -> list[Variable]:
        """A maximum is exact in its own type. It gains only where it feeds a sum, or is taken of sums."""
        sums = [
            v for v in seeds if v in carried.sums or not (v in carried.accumulators or self._is_extreme(v))
        ]
        if len(sums) == len(seeds):
            return seeds
        related = {*reachable(sums, self.flow.fed_by), *reachable(sums, self.flow.feeds)}
        return [variable for variable in seeds if variable in related]

    def _is_extreme(self, variable: Variable) -> bool:
        """Whether a reduction across threads only picks one of its values."""
        steps = self.flow.steps_of[variable]
        own = [
            (read, step) for step in steps for read in step.reads if self.flow.home(read.variable) is variable
        ]
        return bool(own) and all(is_picked(read, step, self.types) for read, step in own)

    def _concerns(self, variable: Variable) -> bool:
        if not self.settings.named and not variable.node.document.on_device(variable.node.start):
            return False
        if variable.is_parameter and (is_container(variable) or any(use.member for use in variable.uses)):
            return False
        if variable.is_parameter and not (self.settings.named or self.settings.variables):
            # The callers of a shuffle helper say that it narrows their values.
            values = (step.definition.value for step in self.flow.steps_of[variable])
            calls = (call for value in values if value for call in value.find("call_expression"))
            return not any(is_shuffle(call, self.types) for call in calls)
        return True

    def _attempt(self) -> dict[Variable, str]:
        """Choose from what is not refused. Returns what stands in the way of that choice."""
        left = [seed for seed in self.seeds if seed not in self.refused]
        left = left if self.settings.variables else self._inexact(left, self._carried)
        self.chosen = {seed: to for seed in left if (to := self._targets[seed])}
        self.why = {seed: self.seeds[seed] for seed in self.chosen}
        if obstacles := {v: reason for v in self.chosen if (reason := self._by_kind(v))}:
            return obstacles
        if not self.settings.variables:
            self._add_feedback()
        obstacles = {}
        if self.reduction:
            obstacles = self.reduction.complete(self.chosen)
            self.helpers, self.addresses = self.reduction.helpers, self.reduction.addresses
        for variable in self.chosen:
            if reason := self.guards.obstacle(variable, self.addresses):
                obstacles.setdefault(variable, reason)
        if self.chosen and not obstacles:
            rewrite = self.rewrite(self.chosen, self.helpers)
            obstacles = rewrite.obstacles or ({} if self.settings.variables else self._futile(rewrite))
        views = self.flow.views
        found = {
            views.get(v, v): f"through `{v.name}`, {why}" if v in views else why
            for v, why in obstacles.items()
        }
        # An accumulator that stays takes along the locals that were chosen for its sake.
        return {variable: why for variable, why in found.items() if variable in self.seeds} or found

    def _futile(self, rewrite: WiderFloats) -> dict[Variable, str]:
        """The sums that a call rounds to the old type in every turn, as `s = add(s, x)` does."""
        calls = [call for call in rewrite.narrowings if loops(self.project, call)]
        feeds: dict[Variable, list[Variable]] = defaultdict(list)
        narrowed: dict[Variable, Node] = {}
        for step in self.flow.steps if calls else ():
            for read in step.reads if loops(self.project, step.definition.node) else ():
                source = self.flow.home(read.variable) or read.variable
                if call := next((call for call in calls if call.contains(read.node)), None):
                    narrowed.setdefault(source, call)
                else:
                    feeds[source].append(step.target)
        return {
            variable: f"`{callee(call)}` narrows it again in every turn of its loop"
            for variable, call in narrowed.items()
            if variable in self._carried.sums and variable in self.chosen
            if variable not in reachable(feeds[variable], feeds)
        }

    def _by_kind(self, variable: Variable) -> str | None:
        if variable in self._carried.counters:
            return "it counts a loop"
        if variable.is_parameter:
            return "it is a parameter, and signatures stay as they are"
        if reason := unfit_condition(self.settings.when, self.types.function):
            return reason
        if self.settings.when and is_half(self.types.of_variable(variable).element):
            return "it is a half in every instantiation, so it needs no `when`"
        if variable in self.flow.carved:
            return (
                "it is carved out of shared bytes, whose layout is not known"
                if self.settings.shared
                else STAYS_SHARED
            )
        if variable.is_shared and not self.settings.shared:
            return STAYS_DYNAMIC if "extern" in variable.specifiers else STAYS_SHARED
        return None

    def _between(self, sources: list[Variable], ends: list[Variable]) -> dict[Variable, Variable]:
        """The variables computed from `sources` that feed one of `ends`, each with its source."""
        also = self.reduction.results() if self.reduction else []
        feeding = reachable([*ends, *also], self._followed(self.flow.fed_by))
        widest = sorted(sources, key=lambda v: self.chosen.get(v) != DOUBLE)
        found: dict[Variable, Variable] = {}
        for variable, source in reachable(widest, self._followed(self.flow.feeds)).items():
            if variable not in self.seeds and (
                variable in feeding or self._is_compared_copy(variable, source)
            ):
                found[variable] = source
        return found

    def _followed(self, graph: Mapping[Variable, list[Variable]]) -> dict[Variable, list[Variable]]:
        """Structs and shared arrays stay narrow, and the flow does not tell one of their parts from another."""
        tiles = self.settings.shared or self.settings.every
        return {
            v: others
            for v, others in graph.items()
            if not any(use.member for use in v.uses) and (tiles or not (v.is_shared and v.dimensions))
        }

    def _add_feedback(self) -> None:
        seeds = list(self.chosen)
        for variable, source in self._between(seeds, [*seeds, *self.wide]).items():
            old, to = self.types.of_variable(variable).element, self.chosen[source]
            if old.kind == "generic" and not is_half(old):
                to = DOUBLE
            skipped = variable in self.refused or self._by_kind(variable) or old.kind in ("record", "unknown")
            if not skipped and old.bits < to.bits and is_floating(variable, self.flow):
                self.chosen[variable] = to
                self.why[variable] = f"it is computed from `{source.name}` and feeds back"

    def _is_compared_copy(self, variable: Variable, source: Variable) -> bool:
        """`last` in `last = x; ...; while (x != last)`: as a float it would never be equal again."""
        scopes = self.types.scopes
        values = (step.definition.value for step in self.flow.steps_of[variable])
        if not any(value and scopes.variable(bare(value)) is source for value in values):
            return False
        tests = (a for use in variable.uses for a in use.node.ancestors() if operator(a) in COMPARISONS)
        return any(
            use.variable is source for t in tests if loops(self.project, t) for use in scopes.uses_in(t)
        )
