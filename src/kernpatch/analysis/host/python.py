"""The syntax of Python host code."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from kernpatch.analysis.host.walk import V, Walk
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node


class Argument(NamedTuple):
    key: int | str  # its position or keyword
    value: Node
    starred: bool


def arguments(call: Node) -> list[Argument]:
    found = []
    for position, given in enumerate(call.fields("args")):
        keyword, starred = given.field("keyword"), given.parts[0].kind in ("*", "**")
        found.append(Argument(keyword.text if keyword else position, given.children[-1], starred))
    return found


def argument(call: Node, *keys: int | str) -> Node | None:
    """The argument at one of these positions or keywords."""
    return next((given.value for given in arguments(call) if given.key in keys), None)


def called(call: Node) -> str:
    """The last name of what `call` calls, or ""."""
    function = call.field("func") if call.kind == "Call" else None
    return (function.field("attr") or function).text if function else ""


def is_starred(node: Node) -> bool:
    """Whether `node` is the `x` of `*x` or `**x`."""
    holder = node.parent
    return holder is not None and holder.children[-1] is node and holder.parts[0].kind in ("*", "**")


def is_never_none(name: Node) -> bool:
    """Whether a test around `name`, or an early exit before it, shows that it is not None."""
    text = re.escape(name.text)
    present = re.compile(rf"(?s)(?!.*\bor\b)(.* and )?{text} is not None( and .*)?")
    absent = re.compile(rf"(?s)(?!.*\band\b)(.* or )?{text} is None( or .*)?")
    for inner in (name, *name.ancestors()):
        outer = inner.parent
        if outer is None or outer.kind == "FunctionDef":
            break
        test = outer.field("test") if outer.kind in ("If", "IfExp") else None
        if test and inner is not test and (present if inner.role == "body" else absent).fullmatch(test.text):
            return True
        for earlier in outer.children[: outer.children.index(inner)] if outer.kind == "IndentedBlock" else ():
            test, body = earlier.field("test"), earlier.field("body")
            leaves = body is not None and re.match(r"(return|raise|continue)\b", body.children[-1].text)
            if earlier.kind == "If" and test and leaves and absent.fullmatch(test.text):
                return True
    return False


def functions_named(document: Document, name: str) -> list[Function]:
    """Only their own pieces of the file are parsed."""
    found = (document.function_at(offset) for offset in document.once(_definitions).get(name, ()))
    return [function for function in dict.fromkeys(found) if function and function.name == name]


def _definitions(document: Document) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for definition in re.finditer(rb"\bdef\s+([^\s(\[]+)", document.source.data):
        found.setdefault(definition[1].decode(errors="replace"), []).append(definition.start())
    return found


def parameters(function: Function) -> list[tuple[Node, Node]]:
    """Each parameter with its name."""
    return [(node, name) for node in function.parameters if (name := node.field("name"))]


def decorators(function: Function) -> list[str]:
    return [node.text.strip("@ \r\n").partition("(")[0] for node in function.node.fields("decorators")]


def self_type(node: Node) -> str | None:
    """The class that `self` means at `node`."""
    block = node.enclosing("ClassDef")
    name = block.field("name") if block else None
    return name.text if name else None


def owner(function: Function) -> str | None:
    """The class that has this function as a member."""
    holder = function.node.enclosing("ClassDef", "FunctionDef")
    return self_type(function.node) if holder and holder.kind == "ClassDef" else None


class PythonWalk(Walk[V]):
    KINDS = {
        **dict.fromkeys(("Parenthesized", "Expr", "Else", "Element", "StarredElement"), "inner"),
        **dict.fromkeys(("SubscriptElement", "Index"), "inner"),
        **dict.fromkeys(("ClassDef", "Import", "ImportFrom"), "unknown"),
        **dict.fromkeys(("BinaryOperation", "BooleanOperation"), "infix"),
        **dict.fromkeys(("For", "While"), "loop"),
        "UnaryOperation": "prefix",
        "If": "choose",
        "Return": "give",
        "Continue": "jump",
        "Raise": "stop",
    }
    IF = ("test", "body", "orelse")
    LOOP = ("target", "iter", "test")

    @abstractmethod
    def set_attribute(self, target: Node, value: V) -> None: ...

    @abstractmethod
    def set_item(self, target: Node, value: V) -> None: ...

    def bind(self, pattern: Node, value: V, statement: Node | None = None) -> None:
        if pattern.kind == "Name":
            # Only comprehensions and lambdas have variables of their own.
            holder = pattern.enclosing("CompFor", "Param", "NamedExpr")
            self.define(pattern, value, holder is not None and holder.kind != "NamedExpr", statement)
        elif pattern.kind in ("Tuple", "List"):
            parts = pattern.fields("elements")
            exact = all(part.kind != "StarredElement" for part in parts)
            for part, item in zip(parts, self.unpack(value, pattern, parts, exact), strict=True):
                self.bind(part, self.unknown(part) if part.kind == "StarredElement" else item, statement)
        elif pattern.kind == "Attribute":
            self.set_attribute(pattern, value)
        elif pattern.kind == "Subscript":
            self.set_item(pattern, value)
        elif inner := pattern.field("value"):
            self.bind(inner, value, statement)

    def closure_parameters(self, node: Node) -> Sequence[Node]:
        return [name for parameter in node.find("Param") for name in parameter.fields("name")]

    def on_Assign(self, node: Node) -> V:
        if node.field("value") is None:  # `x: int`
            return self.unknown(node)
        value = self.part(node, "value")
        for holder in node.fields("targets") or [node]:
            for target in holder.fields("target"):
                self.bind(target, value, None if node.kind == "NamedExpr" else node)
        return value

    on_AnnAssign = on_NamedExpr = on_Assign

    def on_AsName(self, node: Node) -> V:
        self.bind(node.children[0], self.unknown(node))
        return self.unknown(node)

    def on_Integer(self, node: Node) -> V:
        return self.literal(node, int(node.text, 0))

    def on_Float(self, node: Node) -> V:
        return self.literal(node, float(node.text))
