"""How a copy is written in each language. A method gives None where it cannot be."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable

from kernpatch import CannotEdit, Document, Edit, Node, add_import, insert_after, insert_before
from kernpatch.analysis.arms import is_conditional_within
from kernpatch.analysis.expressions import operator
from kernpatch.analysis.host.python import is_never_none, is_starred
from kernpatch.analysis.rust import is_result, returns
from kernpatch.analysis.scopes import is_captured
from kernpatch.analysis.tensors import Graph, Need, Value, bound_to, downstream, members, reads_of, upstream

Edits = list[Edit] | None
_POSTFIX = {
    *("identifier", "self", "scoped_identifier", "call_expression", "field_expression", "try_expression"),
    *("index_expression", "subscript_expression", "parenthesized_expression"),
    *("Name", "Call", "Attribute", "Subscript", "Parenthesized"),
}
# A statement before one of these would run its operand at another time, or where its names mean nothing.
_CONDITIONAL = frozenset(("IfExp", "BooleanOperation", "conditional_expression"))


class Speller(ABC):
    def __init__(self, document: Document) -> None:
        self.document = document
        self._names: dict[Node, str] = {}

    @abstractmethod
    def append(self, value: Value) -> Edits:
        """The copy of an expression, in its place."""

    @abstractmethod
    def rebind(self, value: Value) -> Edits:
        """A statement that gives a variable a copy of itself."""

    def call_name(self, value: Value) -> str:
        return ".contiguous()"

    def reshape(self, need: Need) -> Edits:
        return None

    def at_source(self, value: Value, named: bool) -> Edits:
        if value.name:
            return self.rebind(value) if value.statement else None
        return None if value.may_be_none or (named and not any(bound_to(value))) else self.append(value)

    def at_consumer(self, need: Need) -> Edits:
        return self.append(need.value)

    def is_initializer(self, source: Value, variable: Value) -> bool:
        """Whether `source` is a call that stands alone on the right of the variable's `=`."""
        whole = source.node.role in ("value", "right") and source.node.start > variable.node.start
        alone = variable.node.parent is not None and variable.node.parent.kind not in (
            "Element",
            "tuple_pattern",
        )
        call = source.node.kind in ("Call", "call_expression", "try_expression")
        return whole and alone and call and not source.may_be_none and not source.sources[1:]

    def offset(self, value: Value) -> int:
        """Of a chain on several lines, its last link."""
        return value.node.start if value.name else self._link(value.node).start

    def line(self, node: Node) -> int:
        return self._link(node).line

    @staticmethod
    def _link(node: Node) -> Node:
        inner = node.children[0] if node.kind == "try_expression" else node
        callee = inner.field("function") or inner.field("func")
        chained = callee is not None and callee.kind in ("field_expression", "Attribute")
        return callee.children[-1] if callee and chained else node

    def suffix(self, node: Node, text: str, prefix: str = "") -> list[Edit]:
        """`text` after `node`, on a line of its own if the chain's last link has one."""
        document = self.document
        if node.kind not in _POSTFIX:
            prefix, text = f"{prefix}(", f"){text}"
        elif (link := self._link(node)) is not node:
            indent = document.source.indent(link.start)
            start = document.source.line_starts[link.line - 1]
            continued = document.source.data[max(start - 3, 0) : start].rstrip().endswith(b"\\")
            if document.text(start, link.start) == f"{indent}." and not continued:
                text = f"\n{indent}{text}"
        return [*([document.insert(node.start, prefix)] if prefix else []), document.insert(node.end, text)]

    def fresh_name(self, value: Value) -> str:
        if value.node not in self._names:
            stem = next((v.name for v in upstream(value) if v.name), "tensor") + "_contig"
            scope = value.frame.function.node
            taken = set(re.findall(rf"\b{stem}\w*", scope.text))
            taken |= {name for node, name in self._names.items() if scope.contains(node)}
            numbered = (f"{stem}{n if n > 1 else ''}" for n in range(1, len(taken) + 2))
            self._names[value.node] = next(name for name in numbered if name not in taken)
        return self._names[value.node]

    def hoist(self, value: Value, statement: str) -> Edits:
        """Names a copy in a statement before the consumer, so that its address stays valid."""
        node = value.node
        for ancestor in node.ancestors():
            if ancestor.kind in _CONDITIONAL or (ancestor.kind == "binary_expression" and _is_lazy(ancestor)):
                return None
        name, text = self.fresh_name(value), node.text if node.kind in _POSTFIX else f"({node.text})"
        edits = _tried(lambda: insert_before(node, statement.format(name=name, value=text)))
        return [*edits, self.document.replace(node, name)] if edits and "\n" not in text else None


def speller_for(document: Document, graph: Graph) -> Speller:
    if document.language == "rust":
        return RustSpeller(document, fallible=graph.library == "candle")
    return PythonSpeller(document) if document.language == "python" else AtenSpeller(document)


def _is_lazy(node: Node) -> bool:
    return any(part.kind in ("&&", "||") for part in node.parts)


def _tried(edit: Callable[[], list[Edit]]) -> Edits:
    try:
        return edit() or None
    except CannotEdit:
        return None


def _beside(value: Value, text: str) -> Edits:
    """`text` after the statement that binds `value`, or first in the body of a parameter's function."""
    statement = value.statement
    assert statement is not None
    if statement is not value.frame.function.body:
        return _tried(lambda: insert_after(statement, text))
    body = [child for child in statement.children if child.kind != "attribute_item"]
    if body and re.match(r"""[rRuU]?["']""", body[0].text):
        body = body[1:]  # a docstring
    first = body[0].children[0] if body and body[0].kind == "SimpleStatementLine" else next(iter(body), None)
    return _tried(lambda: insert_before(first, text)) if first else None


class RustSpeller(Speller):
    def __init__(self, document: Document, fallible: bool) -> None:
        super().__init__(document)
        self.fallible = fallible  # candle's `contiguous` returns a `Result`; tch's does not

    def _unwrap(self, value: Value) -> str:
        """How the code around `value` takes a tensor out of a `Result`."""
        if not self.fallible:
            return ""
        scope = _scope(value.node)
        for near in upstream(value):
            if near.unwrap and _scope(near.node) is scope:
                style = near.unwrap
                if style.startswith(".expect"):
                    return '.expect("contiguous copy")'
                if re.fullmatch(r"\?|\.unwrap\(\)|\.\w+\([\w:]*\)\?", style):
                    return style
                if style.startswith(".map_err") and not re.search(r"\bmove\b", style):
                    return self._own_line(near.node) + style.replace("\r\n", "\n")
        if scope is None:
            return ".unwrap()"
        own = [node for node in scope.find("try_expression") if _scope(node) is scope]
        if returns(scope).startswith("Option"):
            return ".ok()?"
        tail = scope.children[-1]
        gives_result = not returns(scope) and (
            own or (tail.kind == "call_expression" and self._in_result(scope))
        )
        if is_result(returns(scope)) or gives_result:
            return "?"
        return (
            '.expect("contiguous copy")'
            if ".expect(" in scope.text and ".unwrap()" not in scope.text
            else ".unwrap()"
        )

    def _own_line(self, node: Node) -> str:
        """The line break before the last link of the chain at `node`, if it has one."""
        source, link = self.document.source, self._link(node)
        indent = source.indent(link.start)
        alone = self.document.text(source.line_starts[link.line - 1], link.start) == f"{indent}."
        return f"\n{indent}" if alone else ""

    @staticmethod
    def _in_result(closure: Node) -> bool:
        """Whether a closure that ends in a call hands on that call's `Result`."""
        body = closure.children[-1].text
        return closure.kind == "closure_expression" and not re.search(r"\.(unwrap|expect)\(", body)

    def append(self, value: Value) -> Edits:
        if not value.fallible:
            return self.suffix(value.node, f".contiguous(){self._unwrap(value)}")
        if value.node.parent and value.node.parent.kind == "field_expression":
            return None  # what follows sees to the error, which `?` might not convert
        scope = _scope(value.node)
        propagates = scope is not None and re.fullmatch(r"([\w:]*Result<.*>)?", returns(scope), re.DOTALL)
        closure_tail = scope is not None and scope.kind == "closure_expression"
        if not self.fallible or not propagates or not (closure_tail or returns(scope or value.node)):
            return None
        # The copy's `Result` must have the error type that the expression had.
        converted = value.unwrap.replace("\r\n", "\n")
        foreign = "," in returns(scope or value.node) or self.document.find_words("anyhow", "eyre")
        if re.search(r"\bmove\b", converted) or (foreign and not value.label and not converted):
            return None
        (edit,) = self.suffix(value.node, f".contiguous(){converted}")
        return [Edit(edit.path, edit.start, edit.end, b"?" + edit.text)]

    def at_consumer(self, need: Need) -> Edits:
        node, parent = need.value.node, need.value.node.parent
        if parent is None or not need.call.contains(node) or need.value.fallible:
            return None
        owned = need.value.made or parent.kind in ("reference_expression", "field_expression")
        by_value = need.consumer.endswith("::new`")
        return self.suffix(node, f".contiguous(){self._unwrap(need.value)}", "" if owned or by_value else "&")

    def rebind(self, value: Value) -> Edits:
        name, holder = value.name, value.node.parent
        if holder is None or name == "self":
            return None
        mutable = (
            any(part.kind == "mutable_specifier" for part in holder.parts) and holder.kind != "parameter"
        )
        mutable |= holder.text.startswith("mut ")
        declaration = value.node.enclosing("parameter", "let_declaration") or holder
        typed = declaration.field("type") or declaration.field("value")
        source = next((v for v in list(upstream(value))[1:] if v.name or v.made or v.unwrap), None)
        borrowed = typed is not None and typed.text.startswith("&")
        if typed and typed.kind == "identifier" and source and source.name:
            earlier = source.node.enclosing("parameter", "let_declaration")
            borrowed = earlier is not None and re.search(r"[:=]\s*&", earlier.text) is not None
        if (typed and typed.text.startswith("&mut")) or value.fallible:
            return None
        copy = f"{'&' * borrowed}{name}.contiguous(){self._unwrap(value)}"
        return _beside(
            value,
            f"{name} = {copy};" if mutable and not borrowed else f"let {'mut ' * mutable}{name} = {copy};",
        )


def _scope(node: Node) -> Node | None:
    return node.enclosing("closure_expression", "function_item")


class PythonSpeller(Speller):
    def call_name(self, value: Value) -> str:
        return "ascontiguousarray" if _is_array(value) else ".contiguous()"

    def _with_module(self, value: Value, spell: Callable[[str], Edits]) -> Edits:
        """`spell` gets the file's name for `ascontiguousarray`. The import is added if there is none."""
        module = "numpy" if _library(value) == "numpy" else "cupy"
        imported = rf"(?m)^\s*import\s+(?:[\w., ]+,\s*)?{module}(?:\s+as\s+(\w+))?\s*(?:$|[,#])"
        code = self.document.code()
        found = re.search(imported, code)
        if not found and "import " not in code:
            found = re.search(rf"\b({module}|{module[0]}p)\.", code)
        edits = spell(f"{(found and found[1]) or module}.ascontiguousarray")
        if found or not edits:
            return edits
        return _tried(lambda: add_import(self.document, f"import {module}", at=value.node) + edits)

    def append(self, value: Value) -> Edits:
        node, insert = value.node, self.document.insert
        if not _is_array(value):
            return self.suffix(node, ".contiguous()")
        return self._with_module(value, lambda copy: [insert(node.start, f"{copy}("), insert(node.end, ")")])

    def rebind(self, value: Value) -> Edits:
        name = value.name
        if value.may_be_none or members(value):
            return None
        if not _is_array(value):
            return _beside(value, f"{name} = {name}.contiguous()")
        return self._with_module(value, lambda copy: _beside(value, f"{name} = {copy}({name})"))

    def at_consumer(self, need: Need) -> Edits:
        value, node = need.value, need.value.node
        if need.named:
            return None if _is_array(value) else self.hoist(value, "{name} = {value}.contiguous()")
        written = node.role in ("value", "elt") or need.call.contains(node)
        if not written or value.name or node is need.call or is_starred(node):
            return None
        edits = self.append(value)
        is_receiver = node.parent is not None and node.parent.kind == "Attribute"
        if not edits or not value.may_be_none or is_receiver or is_never_none(node):
            return edits
        if node.kind not in ("Name", "Attribute", "Subscript") or "(" in node.text or "\n" in node.text:
            return None  # it would run twice
        last = edits[-1]
        guard = self.document.insert(node.end, f" if {node.text} is not None else None")
        return [*edits[:-1], Edit(last.path, last.start, last.end, last.text + guard.text)]

    def reshape(self, need: Need) -> Edits:
        name = self._link(need.call)
        if name.text not in ("view", "view_as") or need.result is None:
            return None
        return [self.document.replace(name, name.text.replace("view", "reshape"))]


def _library(value: Value) -> str | None:
    return next((v.facts.library for v in upstream(value) if v.facts.library), None)


def _is_array(value: Value) -> bool:
    return _library(value) in ("cupy", "numpy")


class AtenSpeller(Speller):
    def append(self, value: Value) -> Edits:
        return self.suffix(value.node, ".contiguous()")

    def rebind(self, value: Value) -> Edits:
        """A parameter may be const or the caller's own, so the copy gets a name for the uses that need it."""
        body = value.frame.function.body
        if value.statement is not body:
            return None
        if (users := reads_of(value)) is None:
            return None
        reads = list({user.node: user for user in users if any(v.needs for v in downstream(user))})
        reads = reads or [user.node for user in users if user.node.role != "argument" and not _checked(user)]
        first = body.part_at(min(read.start for read in reads)) if reads else None
        if first is None or not all(map(is_captured, reads)):
            return None
        if is_conditional_within(body, first):
            first = body.children[0]
        name = self.fresh_name(value)
        copy = f"auto {name} = {value.name}.contiguous();"
        if value.facts.optional:  # this spelling suits `c10::optional` and `std::optional`
            copy = f"auto {name} = {value.name};\nif ({name}.has_value()) {name} = {name}->contiguous();"
        edits = _tried(lambda: insert_before(first, copy))
        return [*edits, *(self.document.replace(read, name) for read in reads)] if edits else None

    def at_consumer(self, need: Need) -> Edits:
        parent = need.value.node.parent
        if need.value.facts.optional or (parent is not None and operator(parent) == "->"):
            return None
        if not need.named:
            return self.append(need.value)
        if need.value.node.enclosing("assignment_expression"):
            return None  # the pointer may outlive this block
        return self.hoist(need.value, "auto {name} = {value}.contiguous();")


def _checked(read: Value) -> bool:
    call = read.node.enclosing("call_expression")
    return call is not None and "CHECK" in call.children[0].text
