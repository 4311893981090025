"""Whether code runs on the GPU or on the host, for a step's `space`."""

from functools import lru_cache

from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.statements import statement_of
from kernpatch.preprocess.conditions import Setting
from kernpatch.preprocess.switches import conditions_at
from kernpatch.syntax.document import Document, Macro
from kernpatch.syntax.node import Node

_PASSES: dict[str, Setting] = {"device": "defined", "host": "undefined"}  # what `__CUDA_ARCH__` is
_SOURCES = (".cu", ".c", ".cc", ".cpp", ".cxx", ".hip", ".maca", ".mu", ".rs", ".py")


def in_space(document: Document, offset: int, wanted: str, *, edits: bool) -> bool:
    """Whether the code at `offset` is in the `wanted` space. Raises `CannotEdit` if that is not certain."""
    spaces = _spaces(document, offset, 0)
    if wanted not in spaces or len(spaces) == 1:
        return wanted in spaces
    other = "host" if wanted == "device" else "device"
    if document.function_at(offset) is None and (macro := document.macro_at(offset)):
        raise CannotEdit(f"the macro `{macro.name}` may be used in {other} code too")
    if document.function_at(offset) is None and (call := _invocation(document, offset)):
        raise CannotEdit(f"the macro `{call.parts[0].text}` may put it in {other} code")
    if edits:
        raise CannotEdit(f"this `__host__ __device__` function is {other} code too")
    return True


def _spaces(document: Document, offset: int, depth: int) -> frozenset[str]:
    function = document.function_at(offset)
    if function is None and (macro := document.macro_at(offset)) and not document.on_device(offset):
        return _macro_spaces(document, macro, depth)
    if function is None and (call := _invocation(document, offset)) and not document.on_device(offset):
        return _argument_spaces(call, offset, depth)
    if function is None or function.space != "both":
        if not document.on_device(offset):
            return frozenset({"host"})
        if (function and function.on_device) or not _in_lambda_for_both(document, offset):
            return frozenset({"device"})
    conditions = conditions_at(document, offset)

    def is_compiled(architecture: Setting) -> bool:
        met = (
            it.holds(lambda name: architecture if name == "__CUDA_ARCH__" else "unknown") for it in conditions
        )
        return False not in met

    return frozenset(it for it, setting in _PASSES.items() if is_compiled(setting)) or frozenset(_PASSES)


def _in_lambda_for_both(document: Document, offset: int) -> bool:
    node = document.node_at(offset)
    lambdas = (outer for outer in (node.ancestors() if node else ()) if outer.kind == "lambda_expression")
    return any(
        part.kind == "attribute_macro" and "host" in part.text.lower()
        for one in lambdas
        for part in one.parts
    )


def _invocation(document: Document, offset: int) -> Node | None:
    """The macro whose arguments hold `offset`, where it stands outside every function."""
    node = document.node_at(offset)
    statement = statement_of(node) if node else None
    call = statement.parts[0] if statement and statement.kind == "expression_statement" else None
    return call if call and call.kind == "call_expression" and offset > call.parts[-1].start else None


def _argument_spaces(call: Node, offset: int, depth: int) -> frozenset[str]:
    """Where the macro's body uses the argument at `offset`."""
    document = call.document
    index = sum(argument.end <= offset for argument in call.parts[-1].children)
    uses = [
        at
        for macro in document.macros
        if macro.name == call.parts[0].text
        for name in (macro.parameters or ())[index : index + 1]
        for at in document.find_words(name)
        if macro.body_span[0] <= at < macro.body_span[1]
    ]
    if depth > 4 or not uses:
        return frozenset({"device", "host"})
    return frozenset().union(*(_spaces(document, at, depth + 1) for at in uses))


@lru_cache(maxsize=64)
def _macro_spaces(document: Document, macro: Macro, depth: int) -> frozenset[str]:
    """Where the macro is used. A header's macros may be used anywhere."""
    nodes = (document.node_at(offset) for offset in document.find_words(macro.name))
    uses = [
        n.start for n in nodes if n and n.text == macro.name and not macro.span[0] <= n.start < macro.span[1]
    ]
    if depth > 4 or not uses or not document.path.endswith(_SOURCES):
        return frozenset({"device", "host"})
    return frozenset().union(*(_spaces(document, offset, depth + 1) for offset in uses))
