"""Host code that must not report an error: it may not throw, or it runs after something else has failed."""

import re

from kernpatch.analysis.control import guards
from kernpatch.analysis.expressions import callee
from kernpatch.analysis.mentions import entries, mentions
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_FAILED = re.compile(r"!=\s*\w*(Success|SUCCESS)\b|(Success|SUCCESS)\s*!=")
_FAILURE_LABEL = re.compile(r"(?i)err|fail|clean|exit|out|done")
_DELETER = re.compile(r"(shared|unique)_ptr\s*<|[dD]eleter")


def must_not_throw(call: Node) -> bool:
    document = call.document
    function, closure = document.function_at(call.start), call.enclosing("lambda_expression")
    statement = closure and closure.enclosing("declaration", "expression_statement", "return_statement")
    if closure and statement and _DELETER.search(document.text(statement.start, closure.start)):
        return True
    if function is None:
        return False
    head = document.text(function.node.start, function.body.start)
    return bool(
        _DELETER.search(function.qualified) or re.search(r"~\s*\w+\s*\(|\bnoexcept\b(?!\s*\(\s*false)", head)
    )


def is_last_resort(project: Project, call: Node) -> bool:
    """Whether `call` runs when something has failed already, or when the runtime may be gone."""
    if any(_follows_failure(project, place) for place in (call, *entries(project, call))):
        return True
    function = call.document.function_at(call.start)
    if function is None:
        return False
    labels = (s.children[0] for s in function.body.children if s.kind == "labeled_statement")
    if call.enclosing("catch_clause") or any(
        x.start < call.start and _FAILURE_LABEL.search(x.text) for x in labels
    ):
        return True
    for user in mentions(project, function):
        taker = user.parent.parent if user.parent else None
        if must_not_throw(user) or (taker and callee(taker) == "atexit"):
            return True
    return False


def _follows_failure(project: Project, place: Node) -> bool:
    for guard in guards(project, place):
        taken = guard.owner.field("consequence")
        if taken and taken.contains(place) and _FAILED.search(guard.test.text):
            return True
    return False
