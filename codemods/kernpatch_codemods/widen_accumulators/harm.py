"""Whether a sum loses digits that its result would have kept."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from kernpatch import Function, Node, Project
from kernpatch.analysis.carried import Carried
from kernpatch.analysis.control import loops
from kernpatch.analysis.ctype import FLOAT, CType, lane_of
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, callee, factors, operator, terms
from kernpatch.analysis.facts import unit_of
from kernpatch.analysis.flow import Flow, Step, contributors
from kernpatch.analysis.instances import Instances
from kernpatch.analysis.launch_sizes import LaunchSizes
from kernpatch.analysis.mentions import mentions
from kernpatch.analysis.messages import shown
from kernpatch.analysis.turns import ANY, Turns, nested
from kernpatch.analysis.types import COMPARISONS
from kernpatch.analysis.values import Frame, reachable
from kernpatch_codemods.widen_accumulators.targets import is_half

# The error of a sum grows with the root of its length. From these lengths on, it is worth a wider type.
_LONG_IN_HALF = 5
_LONG = 2**9
_LONG_OF_HALVES = ANY  # only then does it pass the error that the terms came with
_WARP, _BLOCK = 32, 128  # threads
_SHORT_TYPE = re.compile(r"half|bf(?:loat)?16|(?:f|fp|float)_?16|float8|fp[48]|e[45]m[23]", re.IGNORECASE)
_CONVERSION = re.compile(rf"(?:(?<=[a-z])2|to_?|make_)({_SHORT_TYPE.pattern})", re.IGNORECASE)
_QUANTISED = re.compile(r"(?i)quant|(?<![a-z])i?q\d|dot_q(?![a-z])|mxfp|fp[48]|int[48](?!_t)|awq|gptq")
_COPIES_ROUNDING = re.compile(
    r"(?i)\bbit(-for-bit|(wise)?[- ](exact|identical|comparable))\b"
    r"|\b(mirror|emulat|mimic)\w*(?= [^\n]*(precision|rounding))"
)
_NORM = re.compile(r"(?i)(layer|rms|l2)_?norm")
_ROWS = re.compile(r"(?i)rows|batch|tokens")
_SHORT_HEADERS = ("cuda_fp16.h", "cuda_bf16.h")


class Verdict(NamedTuple):
    harmful: bool
    reason: str


class Harm:
    def __init__(self, flow: Flow, carried: Carried, project: Project) -> None:
        self.flow, self.types, self.carried, self.project = flow, flow.types, carried, project
        self.frame = Frame(project, flow.types.function)
        self._first_ends: dict[Variable, dict[CType | None, Node]] = {}  # many sums may feed one variable

    def of(self, variable: Variable) -> Verdict:
        element = self.types.of_variable(variable).element
        length, loop = self._length(variable, self.frame)
        if reason := on_purpose(self.types.function):
            return Verdict(False, reason)
        kinds = self._may_be(lane_of(element) or element, variable.node)
        if (half := next(filter(is_half, kinds), None)) and length.times >= _LONG_IN_HALF:
            where = "" if half == element else f" where `{element.name}` is that"
            return Verdict(True, f"it {_adds(length, loop)}, rounded to {half.name} in each turn{where}")
        if self._only_counts(variable):
            return Verdict(False, "it only counts, which float does exactly")
        if length.times < _LONG:
            size = f"`{shown(length.limit)}` is taken to be small" if length.limit else "it has few terms"
            return Verdict(False, size)
        if reason := self._no_sum(variable) or self._no_gain(variable, length, loop):
            return Verdict(False, reason)
        # Launches are costly to read, so they come last.
        launched = Frame(self.project, self.types.function)
        launched.launched = LaunchSizes(launched)
        if self._length(variable, launched)[0].times < _LONG:
            return Verdict(False, "every launch keeps it short")
        return Verdict(True, f"it {_adds(length, loop)}, and keeps the error of each turn")

    def _in_loops(self, variable: Variable) -> list[Step]:
        around, steps = self.carried.carriers[variable], self.flow.steps_of[variable]
        return [step for step in steps if any(loop.contains(step.definition.node) for loop in around)]

    def _updates(self, variable: Variable) -> list[Step]:
        """The steps in its loops that compute it from itself."""
        inside = self._in_loops(variable)
        return [s for s in inside if any(self.flow.home(read.variable) is variable for read in s.reads)]

    def _only_counts(self, variable: Variable) -> bool:
        """`hits += x > 0`, which float adds exactly."""
        made = [step.definition for step in self._updates(variable)]
        return bool(made) and all(
            it.operator != "=" and (it.value is None or _is_whole_number(it.value)) for it in made
        )

    def _no_sum(self, variable: Variable) -> str | None:
        """Why it does not simply keep the error of each turn. What a running maximum rescales does."""
        sources, sums = reachable([variable], self.flow.fed_by), self.carried.sums
        ways = set(map(_way, self._updates(variable)))
        if self._divides_by_itself(variable):
            return "it is refined step by step, and each step mends the error of the last"
        if not ways and self._only_picks(variable):
            return "it is a bound that each turn tightens, and no sum"
        if ways == {"adds"} or any(it in sources for it in self.carried.accumulators.keys() - sums):
            return None
        if ways - {"scales"} and variable.dimensions:
            return "it is a state that each turn scales or mixes, and no sum"
        partners = sums & self._cycle(variable) - {variable}
        if partner := min(partners, key=lambda it: it.node.start, default=None):
            return f"it is iterated together with `{partner.name}`, and no sum"
        return None

    def _only_picks(self, variable: Variable) -> bool:
        """`high = min(pivot, high_seen)`, as in a bisection."""
        values = (step.definition.value for step in self._in_loops(variable))
        return {callee(bare(value)).strip("f") if value else "" for value in values} in ({"min"}, {"max"})

    def _divides_by_itself(self, variable: Variable) -> bool:
        """As in Newton's `x -= f(x) / slope(x)`. A running mean divides by a count."""
        cycle = self._cycle(variable)
        around = self.carried.carriers[variable]
        made = (step.definition for it in cycle for step in self.flow.steps_of[it])
        inside = [
            (it.operator, it.value) for it in made if it.value and any(o.contains(it.node) for o in around)
        ]
        parts = (part for _, value in inside for part in contributors(value, self.types))
        divisors = [it.children[-1] for it in parts if operator(it) == "/"]
        divisors += [value for sign, value in inside if sign == "/="]
        return any(use.variable in cycle for it in divisors for use in self.types.scopes.uses_in(it))

    def _cycle(self, variable: Variable) -> set[Variable]:
        """The variables that it feeds and that feed it, with itself. A shared array may only be reused."""
        up, down = self._ways
        return reachable([variable], up).keys() & reachable([variable], down).keys()

    @cached_property
    def _ways(self) -> list[dict[Variable, list[Variable]]]:
        both = (self.flow.fed_by, self.flow.feeds)
        return [{v: list(others) for v, others in it.items() if not v.is_shared} for it in both]

    def _length(self, variable: Variable, frame: Frame) -> tuple[Turns, Node]:
        """The most terms that one thread adds to one element, and the outermost loop that does so."""
        carriers = self.carried.carriers[variable]
        nests = [[it for it in carriers if it.contains(inner)] for inner in carriers]
        lengths = [(nested(frame, nest), min(nest, key=lambda it: it.start)) for nest in nests]
        return max(lengths, key=lambda it: it[0].times)

    def _no_gain(self, variable: Variable, length: Turns, loop: Node) -> str | None:
        ends = list(self._ends(variable))
        if any(kind for _, kind in ends) and not any(kind and kind.element.is_float for _, kind in ends):
            ends += self._outputs()  # where it goes is out of sight
        for place, kind in ends:
            if kind and (short := self._only_short(kind, place)):
                return f"its result is rounded to {short} (line {place.line})"
        is_weight = "adds" not in map(_way, self._updates(variable))
        if ends and not any(kind for _, kind in ends) and (is_weight or loops(self.project, loop)):
            return f"it only steers or scores a candidate, as on line {ends[0][0].line}"
        if length.limit and self._shares_a_row(length.parts, length.limit):
            return f"threads share one row of `{shown(length.limit)}`, and their errors average out"
        if any(map(self._multiplies_tiles, self._updates(variable))):
            return "it is a matrix product of tiles, which double would slow down many times"
        short = self._short_input(variable)
        if short and (length.times < _LONG_OF_HALVES or short == "quantised"):
            return f"its terms come from {short} data, whose own error is larger"
        return None

    def _shares_a_row(self, threads: float, limit: Node) -> bool:
        """A block is enough for any row, and a warp for a model's width.

        A lone block may sum a whole tensor. With no launch in sight, one thread may do all of it.
        """
        function = self.types.function
        is_norm = _NORM.search(function.name) and not _ROWS.search(limit.text)
        one_of_many = function.space != "kernel" or "blockIdx" in function.body.text
        enough = threads >= (_WARP if is_norm else _BLOCK)
        return one_of_many and enough and bool(mentions(self.project, function))

    def _may_be(self, element: CType, place: Node) -> list[CType]:
        return self.project.index(Instances).floating(element, place)

    def _only_short(self, kind: CType, place: Node) -> str | None:
        """The name of a type that has fewer digits than float wherever it is seen to be used."""
        kinds = self._may_be(kind.element, place)
        if kinds and not kind.choices:
            return None if any(it.bits >= FLOAT.bits for it in kinds) else kinds[0].name
        if any(map(is_half, kinds)) or _SHORT_TYPE.search(kind.name):
            return f"`{kind.name}`"
        unseen = kind.kind == "generic" and not kinds and self._knows_halves(place)
        return f"`{kind.name}`, which is not seen to be float" if unseen else None

    def _knows_halves(self, place: Node) -> bool:
        visible = unit_of(self.project, place.document).visible
        return any(it.name[1:-1] in _SHORT_HEADERS for unit in visible for it in unit.document.includes)

    def _ends(self, variable: Variable) -> Iterator[tuple[Node, CType | None]]:
        """Where its value leaves the function or is narrowed, and as which type. None for a test or an integer."""
        own = self.types.of_variable(variable).element
        for holder in reachable([variable], self.flow.feeds):
            if holder not in self._first_ends:
                first = self._first_ends.setdefault(holder, {})
                uses = (use for it in (holder, *self.flow.views_of(holder)) for use in it.uses)
                for node, kind in (
                    end for use in uses if use.access == "read" for end in self._end(use.place)
                ):
                    first.setdefault(kind, node)
            for kind, node in self._first_ends[holder].items():
                # A template that sums in the type which it stores has no narrower result.
                yield node, FLOAT if kind and kind.element == own else kind

    def _outputs(self) -> Iterator[tuple[Node, CType]]:
        for it in self.types.scopes.variables:
            kind = self.types.of_variable(it)
            if it.is_parameter and it.pointers and "const" not in it.specifiers and kind.choices:
                yield it.node, kind

    def _end(self, value: Node) -> Iterator[tuple[Node, CType | None]]:
        types = self.types
        for node in value.ancestors():
            target = types.cast_target(node)
            if operator(node) in COMPARISONS or (target and target.is_integer):
                yield node, None
            elif target and not target.is_builtin:
                yield node, target
                continue
            elif node.kind == "assignment_expression":
                left = node.children[0]
                use = next(types.scopes.uses_in(left), None)
                local = use and self.flow.home(use.variable) and not use.variable.is_parameter
                if not local or is_half(types.of(left)):
                    yield node, types.of(left)
            elif node.kind == "return_statement":
                yield node, types.named(types.function.node.field("type"))
            elif node.kind == "call_expression":
                if short := _CONVERSION.search(callee(node)):
                    yield node, CType("unknown", short[1])
                elif node.parent and node.parent.kind == "expression_statement":  # `store(out + i, sum)`
                    pointers = [kind for it in arguments(node) if (kind := types.of(it)).depth]
                    yield node, pointers[0] if pointers else CType("unknown")
                continue
            elif not node.kind.endswith(("_statement", "declaration", "lambda_expression")):
                continue
            return

    def _multiplies_tiles(self, step: Step) -> bool:
        """`c[i][j] += a[i] * b` or `c[i] += a[i] * b[j]`, of arrays that the kernel has loaded, or `c += a[k] * b[k]`
        of shared ones."""
        value, target = step.definition.value, step.definition.use
        for node in contributors(value, self.types) if value and target else ():
            sides = arguments(node)[:2] if "fma" in callee(node) else factors(node)
            tiles = set(filter(None, map(self._tile, sides))) if len(sides) > 1 else set()
            shared = [it for it in tiles if it.is_shared or it in self.flow.carved]
            if len(shared) > 1 or (target and target.depth and len(tiles) + target.depth > 2):
                return True
        return False

    def _tile(self, value: Node) -> Variable | None:
        use = next(self.types.scopes.uses_in(value), None)
        home = use and self.flow.home(use.variable)
        return home if home and (home.dimensions or home in self.flow.carved) else None

    def _short_input(self, variable: Variable) -> str | None:
        if _QUANTISED.search(self.types.function.name):
            return "quantised"
        own = self.types.of_variable(variable).element
        for source in reachable([variable], self.flow.fed_by):
            values = (step.definition.value for step in self.flow.steps_of[source])
            for part in (part for value in values if value for part in contributors(value, self.types)):
                if part.kind == "call_expression" and _QUANTISED.search(callee(part)):
                    return "quantised"
                if read := self.types.scopes.variable(part):
                    kind = self.types.of_variable(read).element
                    if kind != own and (short := self._only_short(kind, part)):
                        return short.partition(",")[0]
        return None


@lru_cache(maxsize=1)
def on_purpose(function: Function) -> str | None:
    """Why its rounding is to stay, if its own comments say that it copies that of other code."""
    said = _COPIES_ROUNDING.search(function.body.text)
    return said and f'its function says "{said[0]}", so its rounding may be meant'


def _adds(length: Turns, loop: Node) -> str:
    place = f"{'calls of the lambda' if loop.kind == 'lambda_expression' else 'the loop'} on line {loop.line}"
    if length.limit is None:
        return f"accumulates over {place}"
    return f"accumulates over {place}, as long as `{shown(length.limit)}` makes it"


def _way(step: Step) -> str:
    """How a step updates its own target."""
    sign, value, target = step.definition.operator, step.definition.value, step.definition.use
    if sign != "=" or value is None or target is None:
        return "scales" if sign in ("*=", "/=") else "adds"
    value = bare(value)
    given, name = arguments(value), callee(value).lower()
    added = given[2:] if "fma" in name else given if "add" in name else terms(value)
    for way, parts in (("adds", added), ("scales", factors(value))):
        if any(bare(it).text == target.place.text for it in parts):
            return way
    return "mixes"


def _is_whole_number(value: Node) -> bool:
    """`1.0f`, `a < b` and `a < b ? 1 : 0`, which float adds exactly."""
    value = bare(value)
    if value.kind == "conditional_expression":
        return all(_is_whole_number(it) for it in value.children if it.role != "condition")
    return operator(value) in COMPARISONS or re.fullmatch(r"[01](\.0*f?)?", value.text) is not None
