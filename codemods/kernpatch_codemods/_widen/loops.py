"""Loops whose head is a macro, and the variables that only steer a loop."""

import re
from itertools import pairwise

from kernpatch import Document, Node
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, callee, operator
from kernpatch.analysis.scopes import LOOPS, Scopes
from kernpatch.analysis.types import Types
from kernpatch_codemods._widen.flow import Step

_LOOP_NAME = re.compile(r"(?i)loop|(?<![a-z])(for|repeat)(each)?(?![a-z])")
# A call that starts a statement and is followed by a block or a name instead of a semicolon.
_HEAD = re.compile(rb"[;{}\n][ \t]*([A-Za-z_]\w*)[ \t]*\((?:[^;{}()]|\([^;{}()]*\))*\)\s*[{\w]")
_KEYWORDS = {"if", "switch", "catch", "return", "__launch_bounds__", "__align__", "__attribute__"}


def head_words(document: Document) -> set[str]:
    """The names in a file that may be macros for the head of a loop."""
    return {name.decode() for name in _HEAD.findall(document.source.data, *document.span)} - _KEYWORDS


def macro_loops(types: Types) -> dict[Node, str]:
    """The statements that follow a head such as `CUDA_KERNEL_LOOP(i, n)`, each with the name of its index."""
    found = {}
    for block in types.function.body.find("compound_statement"):
        for head, body in pairwise(block.children):
            call = head.children[0] if head.kind == "expression_statement" and head.children else None
            if call is None or call.kind != "call_expression" or head.text.endswith(";"):
                continue
            macros = types.symbols.macros(call.document, callee(call))
            texts = [m.body.document.text(*m.body_span) for m in macros if m.body]
            if any(re.search(r"\b(for|while)\b", text) for text in texts) or _LOOP_NAME.search(callee(call)):
                found[body] = next((a.text for a in arguments(call) if a.kind == "identifier"), "")
    return found


def outlives(variable: Variable, loop: Node) -> bool:
    header = loop.field("initializer")
    return not loop.contains(variable.node) or (header is not None and header.contains(variable.node))


def counts(variable: Variable, loop: Node, own: list[Step], scopes: Scopes) -> bool:
    """Whether it steers the loop: stepped and tested in its header, or one of the two with a fixed step."""
    update = loop.field("update")
    tested = any(test.contains(use.node) for test in _exits(loop) for use in variable.uses)
    in_header = update is not None and any(update.contains(step.definition.node) for step in own)
    if tested and in_header:
        return True
    if update is not None and not in_header and all(step.definition.operator == "*=" for step in own):
        return False  # a product that can end the loop early; the loop has another counter
    return (tested or in_header) and all(_steps_evenly(step, loop, scopes) for step in own)


def _exits(loop: Node) -> list[Node]:
    """The loop's condition; for an endless loop, the tests that break out of it."""
    condition = loop.field("condition")
    if condition is not None and condition.text.strip("() ") not in ("true", "1"):
        return [condition]
    if loop.kind not in LOOPS or loop.kind == "for_range_loop":
        return []
    jumps = (j for j in loop.find("break_statement") if j.enclosing(*LOOPS, "switch_statement") is loop)
    guards = filter(None, (jump.enclosing("if_statement") for jump in jumps))
    return [test for guard in guards if loop.contains(guard) for test in guard.fields("condition")]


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
    return not any(_changes_in(use.variable, loop) for use in scopes.uses_in(value) if use not in own)


def _is_step(place: Node, value: Node) -> bool:
    return place.parent is value and operator(value) in ("+", "-", "*", "/")


def _changes_in(variable: Variable, loop: Node) -> bool:
    return not outlives(variable, loop) or any(u.assignment and loop.contains(u.node) for u in variable.uses)
