"""What a C++ function of the repository asks of a tensor that Python gives it."""

import re
from typing import NamedTuple

from kernpatch.analysis.facts import remembered
from kernpatch.analysis.host.bindings import argument_count, bound_functions, called_name, definitions
from kernpatch.analysis.host.cuda import declared_name
from kernpatch.analysis.host.pointers import Use, worst
from kernpatch.analysis.tensors.aten import AtenWalker
from kernpatch.analysis.tensors.aten_checks import Checks
from kernpatch.analysis.tensors.graph import Value
from kernpatch.analysis.tensors.tables import Given
from kernpatch.analysis.writes import macros_naming
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

DEPTH = 4  # of C++ calls
_LOOKS_ONLY = re.compile(r"(?i)check|assert|guard|device|accessor|make_tuple|save_for_backward")


class Demand(NamedTuple):
    """All false for a function that copies the tensor, passes its strides on, or leaves it to ATen."""

    checked: bool = False  # it raises unless the tensor is contiguous
    access: Use = None  # what it does through the tensor's bare address
    hidden: bool = False  # the tensor goes on to code that cannot be read


def demand_at(project: Project, call: Node, key: int | str) -> Demand | None:
    """For the argument at a position or keyword of a Python call. None if no C++ here is bound to its name."""
    found = []
    for function in bound_functions(project, called_name(call), argument_count(call)):
        names = parameter_names(function)
        position = key if isinstance(key, int) else names.index(key) if key in names else len(names)
        found.append(_demand(project, function, position, 0))
    return _strictest(found) if found else None


def parameter_names(function: Function) -> list[str]:
    return [name.text if (name := declared_name(parameter)) else "" for parameter in function.parameters]


def _strictest(found: list[Demand]) -> Demand:
    return Demand(any(d.checked for d in found), worst(d.access for d in found), any(d.hidden for d in found))


@remembered
def _walked(project: Project, function: Function) -> AtenWalker:
    walker = AtenWalker(function.node.document, Given(), project, inputs=None)
    walker.walk([function])
    return walker


@remembered
def _demand(project: Project, function: Function, position: int, depth: int) -> Demand:
    name = next(iter(parameter_names(function)[position:]), "")
    if not name or function.body.damaged or depth > DEPTH:
        return Demand(hidden=True)
    walker, checks = _walked(project, function), project.index(Checks)
    graph = walker.graph
    if not any(value.suspect and value.name == name for value in graph.bindings):
        return Demand(hidden=True)  # a list of tensors, or a type of the project's own

    def is_it(value: Value) -> bool:
        return graph.strided(value) and graph.producer(value).node.text == name

    found = [Demand(access=need.access) for need in graph.needs if is_it(need.value)]
    for call in (call for calls in walker.calls.values() for call in calls):
        for index, value in enumerate(call.arguments):
            if is_it(value) and not _LOOKS_ONLY.search(call.name):
                callees = definitions(project, call.name, len(call.arguments))
                found += [_demand(project, f, index, depth + 1) for f in callees] or [Demand(hidden=True)]
    found.append(Demand(hidden=bool(macros_naming(project, function.body, name))))
    inner = _strictest(found)
    if checks.rejects(function, name):
        return inner._replace(checked=True)
    return Demand(inner.checked) if checks.in_function(function, name) else inner
