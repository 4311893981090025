"""What the code around a 32-bit value would do with a 64-bit one."""

import re
from itertools import islice

from kernpatch import Node, Project, Refusal
from kernpatch.analysis.calls import is_named_as_value
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, bare, callee, factors, operator, terms
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.ranges import scrambles
from kernpatch.analysis.text import macro_code
from kernpatch.analysis.types import COMPARISONS, Types
from kernpatch.analysis.values import Frame

_ARITHMETIC = ("parenthesized_expression", "binary_expression", "unary_expression", "conditional_expression")
# These take any integer, or pick their overload by another argument.
_TOLERANT = re.compile(r"assert|curand_init|atomic[A-Z]\w*|make_\w+\d|__shfl\w*|__builtin_\w+|[a-z0-9]+f")

_ALL_ONES = re.compile(r"(?i)0xf{8}u?|~0u|UINT(32)?_MAX|4294967295u?")
_NEAR = 6  # levels of an expression


class Stuck(Exception):
    """A variable or function result that has to stay 32-bit."""

    def __init__(self, subject: object, place: Node, reason: str) -> None:
        super().__init__(reason)
        self.subject = subject
        self.refusal = Refusal(place.document.site(place, reason))


def written_by_ptx(frame: Frame, name: Node) -> Stuck:
    return Stuck(frame.types.scopes.variable(name), name, f"`{name.text}` is written by inline PTX")


def passes_on(node: Node) -> bool:
    """Whether its width follows that of its operands."""
    return node.kind in _ARITHMETIC and operator(node) not in (*COMPARISONS, "&&", "||", "!")


def widest(node: Node, known: dict[Node, Node]) -> Node:
    """The largest expression that gets wider with `node`. `known` spares each term of a long sum the climb."""
    path = []
    while node not in known and node.parent and node.role != "condition" and passes_on(node.parent):
        path.append(node)
        node = node.parent
    top = known.get(node, node)
    known.update(dict.fromkeys(path, top))
    return top


def is_hashed(frame: Frame, node: Node) -> bool:
    """Whether the arithmetic close around `node` counts on losing the bits past 32."""
    for outer in islice(node.ancestors(), _NEAR):
        op = operator(outer)
        if op in ("==", "!="):
            return any(_ALL_ONES.fullmatch(side.text) for side in outer.children if side is not node)
        if node.role == "condition" or not passes_on(outer):
            break
        if op == "*" and any(map(scrambles, outer.children)):
            return True
        if op in (">>", "/", "%") and node.role == "left" and operator(bare(node)) in ("<<", "~"):
            return not frame.types.of(node).signed
        node = outer
    return False


def deduces_result(statement: Node) -> bool:
    """Whether the type of this `return`'s value becomes that of its lambda or function."""
    outer = statement.enclosing("lambda_expression", "function_definition")
    head = outer.document.text(outer.start, (outer.field("body") or outer).start) if outer else "->"
    return "->" not in head and (
        head.startswith("[") or re.search(r"\bauto\b", head.partition("(")[0]) is not None
    )


def may_be_negative(frame: Frame, node: Node) -> bool:
    """Whether it, or a variable that it names, holds a subtraction."""
    variables = (use.variable for use in frame.types.scopes.uses_in(node))
    return _subtracts(node) or any(_holds_difference(frame.project, frame.types, v) for v in variables)


@remembered
def _holds_difference(project: Project, types: Types, variable: Variable) -> bool:
    return any(d.value and _subtracts(d.value) for d in types.scopes.definitions(variable))


def _subtracts(node: Node) -> bool:
    return "-" in node.text.replace("->", "")


def may_wrap(frame: Frame, node: Node) -> bool:
    """Whether it is an unsigned 32-bit sum that may stand for a negative number."""
    node, kind = bare(node), frame.types.of(node)
    if (
        node.kind != "binary_expression"
        or operator(node) not in ("+", "-", "*")
        or kind.signed
        or kind.bits != 32
    ):
        return False
    parts = terms(node) if operator(node) != "*" else factors(node)
    names = (bare(part) for part in parts if bare(part).kind == "identifier")
    return _subtracts(node) or any(may_be_negative(frame, name) for name in names)


def is_picky(frame: Frame, call: Node, value: Node) -> bool:
    """Whether a 64-bit argument could pick another overload, fail to deduce or be misread.

    Raises `Stuck` if it is a variable that the call may write.
    """
    types, name, position = frame.types, callee(call), arguments(call).index(value)
    variable = types.scopes.variable(value)
    found = types.symbols.callees(call)
    wanted = [f.parameters[position] for f in found if position < len(f.parameters)]
    if variable and (name in ("swap", "tie") or any(map(_is_output, wanted))):
        raise Stuck(variable, value, f"`{variable.name}` is passed to `{name}` by reference")
    kinds = {types.of_variable(parameter) for parameter in wanted}
    if len(kinds) == 1 and len(wanted) == len(found):
        kind = kinds.pop()
        alone = all(sum(types.of_variable(p).element == kind for p in f.parameters) == 1 for f in found)
        return not (kind.is_builtin or (kind.kind == "generic" and alone))
    if bodies := [macro_code(macro) for macro in types.symbols.macros(call.document, name)]:
        if variable and any(re.search(r"[^=!<>]=[^=]|\+\+|--", body) for body in bodies):
            raise Stuck(variable, value, f"the macro `{name}` may assign to `{variable.name}`")
        return any(re.search(r"\w\s*\(", body) for body in bodies)
    return bool(found) or not _TOLERANT.fullmatch(name) or name.endswith("printf")


def check_signature(frame: Frame, subject: object) -> None:
    """Raises `Stuck` if other code depends on the exact type of the frame's function."""
    function, symbols = frame.function, frame.types.symbols
    document, name = function.node.document, function.name
    head = document.text(function.node.start, function.body.start)
    if len(symbols.lookup(document, name).functions) > 1 or re.search(
        r"\b(virtual|override)\b|template\s*<\s*>", head
    ):
        raise Stuck(
            subject,
            function.node,
            f"`{name}` is overloaded, virtual or declared apart, so its signature stays",
        )
    if is_named_as_value(frame.project, function):
        raise Stuck(
            subject, function.node, f"`{name}` is also used as a function pointer, so its signature stays"
        )


def _is_output(parameter: Variable) -> bool:
    return (
        parameter.reference and "const" not in parameter.specifiers and "&&" not in parameter.declarator.text
    )
