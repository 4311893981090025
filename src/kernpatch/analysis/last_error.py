"""Who reads the error that a launch or a call leaves behind.

It stays until `cudaGetLastError` fetches it: later launches and calls that succeed do not clear it.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from kernpatch.analysis.checks import reads_last_error
from kernpatch.analysis.control import following
from kernpatch.analysis.expressions import callee
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.mentions import definitions, entries, holder_of, run_by_callee
from kernpatch.analysis.text import body_code, code_of
from kernpatch.syntax.document import Function, Macro
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_RETURN = re.compile(r"\breturn\b")
_NEAR = 3  # statements, in which a call is followed whatever its name
_LEVELS = 10  # of callers, lambdas and macros


class Fate(NamedTuple):
    readers: tuple[Node, ...] = ()  # the first statement that reads it, on each way that has one
    lost: Node | None = None  # on a way that has none, the last place that was followed


@remembered
def fate(project: Project, node: Node, levels: int = _LEVELS) -> Fate:
    """What becomes of an error at `node`: in its function, and then in each of the callers."""
    if reader := reader_after(project, node):
        return Fate((reader,))
    inner = [reader_after(project, call) for call in run_by_callee(project, node)]
    if inner and all(inner):
        return Fate(tuple(filter(None, inner)))
    sites = entries(project, node) if levels else ()
    fates = [fate(project, site, levels - 1) for site in sites if holder_of(site)]
    readers = tuple(dict.fromkeys(reader for each in fates for reader in each.readers))
    return Fate(readers, next((each.lost for each in fates if each.lost), None) if fates else node)


def reader_after(project: Project, node: Node) -> Node | None:
    """The first statement after `node` in its function that reads the last error, or a check around it."""
    for outer in node.ancestors():
        name = callee(outer) if outer.kind == "call_expression" else ""
        if name and reads_last_error(project, node.document, name):
            return outer
    may_leave, function = False, node.enclosing("function_definition")
    far = function is None or _holds_reader(project, function)
    for count, statement in enumerate(islice(_next(project, node), None if far else _NEAR)):
        if may_leave and "<<<" in statement.text:  # that launch's check is not reached on the way out
            return None
        if _reads(project, statement) or (count < _NEAR and _calls_reader(project, statement)):
            return statement
        may_leave |= statement.kind == "if_statement" and _RETURN.search(statement.text) is not None
    return None


def name_of(place: Node) -> str:
    """The function or macro that holds `place`."""
    document = place.document
    around: Function | Macro | None = document.function_at(place.start) or document.macro_at(place.start)
    return around.name if around else document.path


def _next(project: Project, node: Node) -> Iterator[Node]:
    if (
        returned := node.enclosing("return_statement", "lambda_expression")
    ) is None or returned.kind != "return_statement":
        yield from following(project, node)


def _calls_reader(project: Project, statement: Node) -> bool:
    """Whether it calls a helper of any name that reads the last error, and launches nothing itself."""
    call = statement.children[0] if statement.kind == "expression_statement" and statement.children else None
    helpers = definitions(project, call) if call and call.kind == "call_expression" else ()
    bodies = ((helper.node.document, body_code(helper)) for helper in helpers)
    return any("<<<" not in code and reads_last_error(project, home, code) for home, code in bodies)


@remembered
def _holds_reader(project: Project, node: Node) -> bool:
    return reads_last_error(project, node.document, code_of(node.document, node.start, node.end))


def _reads(project: Project, statement: Node) -> bool:
    """A check in one branch, after a launch of that branch's own, does not serve the others."""
    if not _holds_reader(project, statement):
        return False
    if "<<<" not in code_of(statement.document, statement.start, statement.end):
        return True
    if statement.kind == "if_statement":
        test, arms = (
            statement.field("condition"),
            [statement.field(r) for r in ("consequence", "alternative")],
        )
        return bool(test and _reads(project, test)) or all(arm and _reads(project, arm) for arm in arms)
    if statement.kind in ("compound_statement", "else_clause"):
        return any(_reads(project, inner) for inner in statement.children)
    return statement.kind != "declaration"  # a lambda that is kept for later
