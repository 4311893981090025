"""The variables that only steer a loop."""

from kernpatch import Node
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import bare, operator
from kernpatch.analysis.scopes import Scopes
from kernpatch_codemods.widen_accumulators.flow import Step


def outlives(variable: Variable, loop: Node) -> bool:
    if not loop.contains(variable.node):
        return True
    header = loop.field("initializer") if loop.kind != "compound_statement" else None
    return header is not None and header.contains(variable.node)


def counts(variable: Variable, loop: Node, tests: list[Node], own: list[Step], scopes: Scopes) -> bool:
    """Whether it steers the loop: stepped and tested in its header, or one of the two with a fixed step."""
    update = loop.field("update") if loop.kind == "for_statement" else None
    tested = any(scopes.uses_of(variable, test) for test in tests)
    in_header = update is not None and any(update.contains(step.definition.node) for step in own)
    if tested and in_header:
        return True
    if update is not None and not in_header and all(step.definition.operator == "*=" for step in own):
        return False  # a product that can end the loop early; the loop has another counter
    return (tested or in_header) and all(_steps_evenly(step, loop, scopes) for step in own)


def _steps_evenly(step: Step, loop: Node, scopes: Scopes) -> bool:
    """`t += dt` and `t = t * 2`, but neither `t += x[i]` nor `t = t * r + p`."""
    value = step.definition.value
    if value is None:
        return True
    if next(value.find("call_expression"), None):
        return False
    own = [use for use in scopes.uses_in(value) if use.variable.twins[0] is step.target]
    if own and (len(own) > 1 or step.definition.operator != "=" or not _is_step(own[0].place, bare(value))):
        return False
    return not any(_changes_in(use.variable, loop, scopes) for use in scopes.uses_in(value) if use not in own)


def _is_step(place: Node, value: Node) -> bool:
    return place.parent is value and operator(value) in ("+", "-", "*", "/")


def _changes_in(variable: Variable, loop: Node, scopes: Scopes) -> bool:
    return not outlives(variable, loop) or any(use.assignment for use in scopes.uses_of(variable, loop))
