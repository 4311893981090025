"""Compares what a launch passes with what its kernel takes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from kernpatch import Edit, Node
from kernpatch.analysis.kernels import Kernel, KernelParameter
from kernpatch.analysis.launches import Argument, Launch
from kernpatch.analysis.scalars import DataType

_NUMPY = {"i": "int", "u": "uint", "f": "float"}
_RUST_ATOMS = (
    "identifier",
    "field_expression",
    "call_expression",
    "index_expression",
    "unary_expression",
    "boolean_literal",
)


@dataclass(frozen=True)
class Mismatch:
    position: int  # -1 for the number of arguments
    effect: str
    grade: Literal["fault", "fixable", "harmless"] = "fault"


def compare(launch: Launch, kernel: Kernel) -> Iterator[Mismatch]:
    given, wanted = launch.arguments, kernel.parameters
    if given is None or not kernel.exact:
        return
    if len(given) != len(wanted):
        effect = (
            "the driver reads past the list" if len(given) < len(wanted) else "the kernel ignores the last"
        )
        yield Mismatch(-1, effect)
        return
    found = [m for i, pair in enumerate(zip(given, wanted, strict=True)) if (m := _mismatch(i, *pair))]
    for mismatch in found:
        # Two arguments in each other's place need a swap, and a cast would hide that.
        swapped = any(_crossed(launch, kernel, mismatch.position, other.position) for other in found)
        doubtful = swapped or any(other.grade == "fault" for other in found)
        yield (
            Mismatch(mismatch.position, mismatch.effect)
            if doubtful and mismatch.grade == "fixable"
            else mismatch
        )


def _crossed(launch: Launch, kernel: Kernel, one: int, other: int) -> bool:
    given, wanted = launch.arguments or (), kernel.parameters
    pairs = ((given[one], wanted[other]), (given[other], wanted[one]))
    return one != other and not any(_mismatch(0, *pair) for pair in pairs)


def _mismatch(position: int, argument: Argument, parameter: KernelParameter) -> Mismatch | None:
    given, wanted = argument.type, parameter.type
    if given is None or wanted is None:
        return None
    literal = argument.node is not None and re.fullmatch(r"-?\d[\d_]*", argument.node.text) is not None
    if given.pointer and wanted.pointer:
        return Mismatch(position, "the data is reinterpreted") if _elements_differ(given, wanted) else None
    if given.pointer or wanted.pointer:
        scalar = wanted if given.pointer else given
        if not scalar.floating and scalar.bytes == 8:  # may well hold an address
            return None
        null = literal and argument.value is not None and argument.value.constant == 0
        effect = "an address is read as a number" if given.pointer else "that is not an address"
        return Mismatch(position, effect, "fixable" if null else "fault")
    if given.scalar == wanted.scalar or given.bytes is None or wanted.bytes is None:
        return None
    if given.floating or wanted.floating:
        fixable = wanted.scalar in ("f32", "f64") and (literal or given.scalar in ("f32", "f64"))
        return Mismatch(position, "its bits are reinterpreted", "fixable" if fixable else "fault")
    if given.bytes < wanted.bytes:
        return Mismatch(position, "the upper bytes are garbage", "fixable")
    if given.bytes > wanted.bytes:
        return Mismatch(position, "only the low bytes are read, which works for small values", "harmless")
    return None


def _elements_differ(given: DataType, wanted: DataType) -> bool:
    """Bytes stand for anything, 16-bit integers for halves, and a sign does not matter."""
    if given.bytes in (None, 1) or wanted.bytes in (None, 1) or given.scalar == wanted.scalar:
        return False
    if given.bytes != wanted.bytes:
        return True
    return given.floating and wanted.floating if given.bytes == 2 else given.floating != wanted.floating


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
    return _rust(
        node, "usize" if kind.pointer or "size_t" in parameter.spelling.split() else kind.scalar or ""
    )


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
    if _may_be_reference(node):
        return []
    value = node.text if node.kind in (*_RUST_ATOMS, "parenthesized_expression") else f"({node.text})"
    if not borrowed:
        return [document.replace(node, f"{value} as {target}")]
    if not _lives_long_enough(holder):
        return _hoist(holder, f"{value} as {target}", target)
    return [document.replace(holder, f"&({value} as {target})")]


def _may_be_reference(node: Node) -> bool:
    function = node.document.function_at(node.start)
    pattern = rf"\b{re.escape(node.text)}\s*(?::\s*&|=\s*&)"
    return function is not None and re.search(pattern, function.node.text) is not None


def _statement(node: Node) -> Node | None:
    return next((n for n in node.ancestors() if n.parent and n.parent.kind == "block"), None)


def _lives_long_enough(argument: Node) -> bool:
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
    text = document.text(0, node.start)
    for library in ("numpy", "cupy"):
        if found := re.search(rf"^import {library}(?: as (\w+))?[ \t]*(?:#.*)?\r?$", text, re.MULTILINE):
            return [document.replace(node, f"{found[1] or library}.{target}({node.text})")]
    return []
