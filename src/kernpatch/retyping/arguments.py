"""Giving a launch's argument in Rust or Python the type of the kernel's parameter."""

import re

from kernpatch.analysis.kernels import KernelParameter
from kernpatch.analysis.rust import is_reference
from kernpatch.analysis.scalars import DataType
from kernpatch.model.outcome import Edit
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node

_NUMPY = {"i": "int", "u": "uint", "f": "float"}
_RUST_ATOMS = (
    "identifier",
    "field_expression",
    "call_expression",
    "index_expression",
    "unary_expression",
    "boolean_literal",
)


def describe(kind: DataType | None, language: str) -> str:
    scalar = (kind.scalar if kind else None) or "?"
    if language == "python" and scalar not in ("bool", "bf16", "?"):
        scalar = _NUMPY[scalar[0]] + scalar[1:]
    if kind and kind.pointer:
        return "a buffer" if kind.scalar is None else f"a buffer of {scalar}"
    return scalar


def conversion(node: Node, parameter: KernelParameter) -> list[Edit]:
    """Edits that make the argument at `node` the parameter's type; none if there is no way to write it."""
    kind = parameter.type
    if kind is None or (kind.scalar is None and not kind.pointer):
        return []
    if node.document.language == "python":
        return _python(node, describe(kind, "python"))
    return _rust(node, rust_type(parameter)) if node.document.language == "rust" else []


def rust_type(parameter: KernelParameter) -> str:
    kind = parameter.type or DataType()
    return "usize" if kind.pointer or "size_t" in parameter.spelling.split() else kind.scalar or ""


def rust_cast(value: str, target: str) -> str:
    atom = re.fullmatch(r"[\w.:]+(?:\(\))?", value)
    return f"{value} as {target}" if atom else f"({value}) as {target}"


def array_library(document: Document, offset: int) -> str | None:
    """What the code before `offset` calls NumPy or CuPy."""
    for library in ("numpy", "cupy"):
        pattern = rf"(?m)^import {library}(?: as (\w+))?[ \t]*(?:#.*)?\r?$"
        if found := re.search(pattern, document.text(0, offset)):
            return found[1] or library
    return None


def _rust(node: Node, target: str) -> list[Edit]:
    document = node.document
    inner = node
    while inner.kind == "parenthesized_expression":
        inner = inner.children[0]
    if literal := re.fullmatch(r"(-?[\d_]+(?:\.[\d_]*)?(?:[eE][+-]?\d+)?)(?:[iuf](?:\d+|size))?", inner.text):
        if literal[1].startswith("-") and target.startswith("u"):
            return []
        return [document.replace(inner, literal[1].rstrip("_.") + target)]
    if inner.kind == "type_cast_expression":
        return [document.replace(inner.children[-1], target)]
    holder = node.parent
    borrowed = holder is not None and holder.kind == "reference_expression"
    if holder is None or (holder.kind == "arguments" and not borrowed):
        return []  # `.arg(n)` of a reference
    macro = holder.parent.children[0].text if holder.kind == "token_tree" and holder.parent else "barg"
    if is_reference(node) or not macro.endswith(("barg", "builder_arg")):
        return []  # another macro may borrow the temporary for too long
    value = node.text if node.kind in (*_RUST_ATOMS, "parenthesized_expression") else f"({node.text})"
    if not borrowed:
        return [document.replace(node, f"{value} as {target}")]
    if not lives_long_enough(holder):
        return _hoist(holder, f"{value} as {target}", target)
    return [document.replace(holder, f"&({value} as {target})")]


def _statement(node: Node) -> Node | None:
    return next((n for n in node.ancestors() if n.parent and n.parent.kind == "block"), None)


def lives_long_enough(argument: Node) -> bool:
    """A temporary lasts to the end of its statement, so the launch must be in the same one."""
    statement = _statement(argument)
    return (
        statement is not None and re.search(r"\.\s*launch(?:_cooperative)?\s*\(", statement.text) is not None
    )


def _hoist(argument: Node, value: str, target: str) -> list[Edit]:
    """Binds the value before the builder is made, so that it outlives the builder."""
    document, statement = argument.document, _statement(argument)
    function = document.function_at(argument.start)
    if statement is None or statement.parent is None or function is None:
        return []
    if not re.search(r"\b(?:launch_)?builder\s*\(", "".join(s.text for s in statement.parent.children)):
        return []  # pushed in a branch, which would end before the launch
    name = re.findall(r"[A-Za-z_]\w*", value.rpartition(" as ")[0])[-1].lower() + f"_{target}"
    if (
        re.search(rf"\b{name}\b", function.node.text)
        or len(re.findall(re.escape(argument.text) + r"\)", statement.text)) > 1
    ):
        return []
    binding = f"let {name} = {value};\n{document.source.indent(statement.start)}"
    return [document.insert(statement.start, binding), document.replace(argument, f"&{name}")]


def _python(node: Node, target: str) -> list[Edit]:
    document = node.document
    function = node.field("func")
    if function is not None and function.kind == "Attribute":
        library, _, name = (document.qualified_name(function) or "").partition(".")
        if library in ("numpy", "cupy") and re.fullmatch(r"u?int\w+|float\d+|single|double", name):
            return [document.replace(function.children[-1], target)]
    known = array_library(document, node.start)
    return [document.replace(node, f"{known}.{target}({node.text})")] if known else []
