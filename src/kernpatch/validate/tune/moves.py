"""The edits that a search combines, and a combination as the steps of a recipe."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Literal, NamedTuple

from kernpatch.analysis.additions import float_sums
from kernpatch.analysis.calls import swappable_calls
from kernpatch.analysis.carried import Carried
from kernpatch.analysis.ctype import DOUBLE
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import callee
from kernpatch.analysis.flow import Flow, is_picked
from kernpatch.analysis.mathlib import FAST_FORMS
from kernpatch.analysis.types import template_parameters
from kernpatch.analysis.values import Frame, reachable
from kernpatch.syntax.document import Function
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda import Binary
from kernpatch.validate.tune.results import ALL_DOUBLE, WIDENED

Kind = Literal[
    "fast", "precise", "narrow", "split", "split more", "compensate", "compensate exactly", "widen", "float"
]
KINDS: tuple[Kind, ...] = (
    "fast",
    "precise",
    "narrow",
    "float",
    "widen",
    "split",
    "split more",
    "compensate",
    "compensate exactly",
)  # as applied
GIVES_UP: tuple[Kind, ...] = ("fast", "narrow")
_WAYS = {"split": 4, "split more": 16}
_CODEMODS = {
    "narrow": "narrow-variables",
    "compensate": "compensate-sums",
    "compensate exactly": "compensate-sums",
    "widen": "widen-accumulators",
    "float": "widen-accumulators",
}
Step = dict[str, Any]


class Spot(NamedTuple):
    """A variable, or with `nth` a math call."""

    path: str
    function: str
    name: str
    nth: int = 0
    generic: str = ""  # the template parameter that is its type


@dataclass(frozen=True)
class Patch:
    moves: frozenset[tuple[Spot, Kind]] = frozenset()
    wide_math: bool = False  # of widened values
    shared: bool = False  # the reductions of widened sums are widened too
    whole: tuple[Spot, ...] = ()  # functions that `widen-accumulators` does as it sees fit

    def but(self, spots: Iterable[Spot], kind: Kind | None) -> "Patch":
        kinds = dict(self.moves) | dict.fromkeys(spots, kind)
        moves = frozenset((spot, it) for spot, it in kinds.items() if it)
        widens = bool(self.whole) or any(it == "widen" for _, it in moves)
        return replace(self, moves=moves, wide_math=self.wide_math and widens, shared=self.shared and widens)

    def of_kind(self, *kinds: Kind) -> list[Spot]:
        return sorted(spot for spot, it in self.moves if it in kinds)

    def words(self, kernel: str) -> tuple[str, ...]:
        """`kernel` is the function whose variables need no prefix."""
        if self.whole:
            return (ALL_DOUBLE if self.shared else WIDENED,)
        found = []
        for kind in (it for it in KINDS if self.of_kind(it)):
            names = ", ".join(spelled(it, kernel) for it in self.of_kind(kind))
            extras = [it for it, on in (("its math", self.wide_math), ("its reduction", self.shared)) if on]
            text = f"split {names} {_WAYS[kind]} ways" if kind in _WAYS else f"{kind} {names}"
            text = f"widen {names} to float" if kind == "float" else text
            found.append(text + f" with {' and '.join(extras)}" * (kind == "widen" and bool(extras)))
        return tuple(found)

    def steps(self, when: Mapping[str, str] | None = None) -> list[Step]:
        """`when` has a condition on the template parameters of some functions."""
        if self.whole:
            gate = next(({"when": it} for it in (when or {}).values()), {})
            return [_step("widen-accumulators", self.whole, {"shared": True} if self.shared else gate)]
        found = []
        for kind in KINDS:
            for _, group in groupby(self.of_kind(kind), lambda it: it if it.nth else it[:2]):
                spots = list(group)
                gate = {"when": when[spots[0].function]} if when and spots[0].function in when else {}
                found += self._steps(kind, spots, gate)
        return found

    def _steps(self, kind: Kind, spots: list[Spot], gate: Mapping[str, str]) -> list[Step]:
        options: dict[str, Any] = {"variables": [it.name for it in spots]}
        if kind in ("fast", "precise"):
            return [_step("swap-math", spots, {"to": kind, "call": spots[0].name, "nth": spots[0].nth})]
        if kind == "narrow":
            literals = _step("single-precision", spots, {})
            del literals["expect"]
            return [_step(_CODEMODS[kind], spots, options), literals]
        if kind in _WAYS:
            options["ways"] = _WAYS[kind]
        if kind == "float":
            gate = {"when": f"sizeof({spots[0].generic}) == 2", "to": "float"}
        if kind == "compensate exactly":
            options["exact"] = True
        if kind == "widen":
            options |= ({} if self.wide_math else {"math": "narrow"}) | (
                {"shared": True} if self.shared else {}
            )
        return [
            _step(
                _CODEMODS.get(kind, "split-sums"),
                spots,
                options | ({} if options.get("shared") else dict(gate)),
            )
        ]


def spelled(spot: Spot, kernel: str) -> str:
    return f"{spot.function}::" * (spot.function != kernel) + spot.name + f"#{spot.nth}" * (spot.nth > 1)


def _step(codemod: str, spots: Iterable[Spot], options: Mapping[str, Any]) -> Step:
    paths, functions = (list(dict.fromkeys(it)) for it in zip(*(own[:2] for own in spots), strict=True))
    step = {"codemod": codemod, "files": [re.sub(r"[\\\[\]*?!#]", r"\\\g<0>", f"/{it}") for it in paths]}
    step |= {"function": functions[0] if len(functions) == 1 else functions}
    return {**step, **({"with": dict(options)} if options else {}), "expect": {"min": 1}}


@dataclass(frozen=True)
class Spots:
    """What can be moved in a kernel and in the functions that it runs."""

    functions: list[Spot]
    sums: list[Spot]
    adding: list[Spot]  # the sums that can be compensated or split
    others: list[Spot]  # floating variables
    doubles: list[Spot]
    fast: list[Spot]
    precise: list[Spot]
    templates: dict[str, list[str]]  # the parameters of each function
    # The maxima that are taken of a variable, and their copies. Left narrow, they could be smaller than it is.
    companions: dict[Spot, list[Spot]]

    def complete(self, patch: Patch) -> Patch:
        return patch.but(
            (it for own in patch.of_kind("widen") for it in self.companions.get(own, ())), "widen"
        )


def spots_of(project: Project, binary: Binary) -> Spots:
    found = Spots([], [], [], [], [], [], [], {}, {})
    for function in _functions(project, binary):
        path, frame = function.node.document.path, Frame(project, function)
        flow = Flow(frame.types)
        carried, adding = Carried(flow, project), float_sums(flow, frame, long=False)
        sums = carried.sums
        _add(found.functions, Spot(path, function.name, ""))
        found.templates[function.name] = list(template_parameters(function.body))
        for variable in (
            it for it in frame.types.scopes.variables if flow.home(it) is it and not it.is_parameter
        ):
            spot, element = (
                Spot(path, function.name, variable.name),
                frame.types.of_variable(variable).element,
            )
            if element.kind == "generic" and element.name in found.templates[function.name]:
                spot = spot._replace(generic=element.name)
            if element == DOUBLE:
                _add(found.doubles, spot)
            elif variable in sums or (element.kind in ("float", "generic") and flow.steps_of[variable]):
                _add(found.sums if variable in sums else found.others, spot)
            found.companions[spot] = [
                Spot(path, function.name, it.name) for it in _picked_from(variable, flow)
            ]
            if variable in adding:
                _add(found.adding, spot)
        for (name, nth), call in swappable_calls(function).items():
            _add(
                found.fast if callee(call) == FAST_FORMS[name] else found.precise,
                Spot(path, function.name, name, nth),
            )
    return replace(found, others=[it for it in found.others if it not in found.sums])


def _picked_from(variable: Variable, flow: Flow) -> list[Variable]:
    picks: dict[Variable, list[Variable]] = {}
    for step in (it for it in flow.steps if not (it.target.is_shared or it.target.is_parameter)):
        for read in (it for it in step.reads if is_picked(it, step, flow.types)):
            picks.setdefault(read.variable, []).append(step.target)
    found = [it for it in reachable([variable], picks) if it is not variable]
    return found if any(it in picks.get(it, ()) for it in found) else []


def _add(spots: list[Spot], spot: Spot) -> None:
    spots += [spot] * (spot not in spots)


def _functions(project: Project, binary: Binary) -> Iterator[Function]:
    """Those of the project that made an instruction of it."""
    for path, lines in sorted(binary.lines.items()):
        for document in project.documents_in(path, "cuda"):
            starts = document.source.line_starts
            spans = [(starts[it - 1], starts[min(it, len(starts) - 1)]) for it in lines if it <= len(starts)]
            for function in (it for it in document.functions if it.on_device):
                if any(function.body.start < end and start < function.body.end for start, end in spans):
                    yield function
