"""What ties a variable or a function to the type that it has. Each reason is the end of a sentence."""

import re
from collections import defaultdict
from collections.abc import Container
from functools import cached_property

from kernpatch.analysis.calls import is_named_as_value
from kernpatch.analysis.ctype import FLOAT
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.expressions import argument_position, bare, callee, operator
from kernpatch.analysis.mathlib import SHUFFLES
from kernpatch.analysis.symbols import Symbols
from kernpatch.analysis.types import Types
from kernpatch.analysis.writes import macros_naming
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_WORD = re.compile(rb"(?<![\w.])[A-Za-z_]\w*")
_HARMLESS = ("string_content", "string_literal", "raw_string_content", "field_identifier")


def escape(use: Use, escapes: Container[Use]) -> str | None:
    """How a use lets other code depend on its variable's type. `escapes` are those that `Scopes` lists."""
    parent = use.place.parent
    if parent is None or parent.kind == "lambda_capture_specifier":
        return None
    if use.access == "address":
        return "its address escapes"
    if use.access == "unevaluated":
        return "sizeof or decltype depends on its type"
    if use.depth < use.variable.depth and not use.member:
        if parent.kind == "for_range_loop":
            return "a range-based `for` takes its elements by their type"
        position = argument_position(use.place)
        return f"its address escapes to `{callee(position[0])}`" if position else "its address escapes"
    if use in escapes or (parent.kind == "lambda_capture_initializer" and parent.text.startswith("&")):
        return "a reference to it escapes"
    return "inline assembly writes to it" if parent.kind == "gnu_asm_output_operand" else None


def escape_to(call: Node, types: Types) -> str:
    """The reason for an argument whose `passing` is "escapes"."""
    name = callee(call)
    if types.symbols.macros(call.document, name):
        return f"the macro `{name}` may change it or depend on its type"
    if types.symbols.callees(call) or types.scopes.variable(call.children[0]):
        return f"a reference to it escapes to `{name}`"
    return f"a reference to it may escape to `{name}` (not declared in the project)"


def fixed_signature(project: Project, function: Function) -> str | None:
    """Why the types of its parameters and its result have to stay."""
    document, name = function.node.document, function.name
    head = document.text(function.node.start, function.body.start)
    namesakes = project.index(Symbols).lookup(document, name).functions
    if len(namesakes) > 1 or re.search(r"\b(virtual|override)\b|template\s*<\s*>", head):
        return f"`{name}` is overloaded, virtual or declared apart, so its signature stays"
    if is_named_as_value(project, function):
        return f"`{name}` is also used as a function pointer, so its signature stays"
    return None


class Obstacles:
    """The uses in one function that escape, or that cannot be seen."""

    def __init__(self, types: Types) -> None:
        self.types, self.function = types, types.function

    @cached_property
    def damaged(self) -> bool:
        return self.function.node.damaged

    def of(self, variable: Variable, allowed: Container[Use] = ()) -> str | None:
        """`allowed` uses are the caller's concern."""
        if self.damaged:
            return "its function could not be parsed in full"
        escapes = set(self.types.scopes.escapes(variable))
        for use in variable.uses:
            if use not in allowed and (reason := escape(use, escapes) or _unexpected(use)):
                return f"{reason} on line {use.node.line}"
        return self._unseen(variable)

    def _unseen(self, variable: Variable) -> str | None:
        for macro in macros_naming(self.types.symbols.project, self.function.body, variable.name):
            return f"the macro `{macro.text}` uses it by name"
        document = variable.node.document
        for offset in self._words.get(variable.name.encode(), ()):
            node = document.node_at(offset)
            if offset < variable.node.start or document.comments_in(offset, offset + 1):
                continue
            if node is not None and (node.kind in _HARMLESS or self._in_tree(node, variable.name)):
                continue
            if node and self.types.of_variable(variable) == FLOAT and _only_updates(node, self.types):
                continue  # in an `#if` arm that has a tree of its own
            macro_there = document.macro_at(offset)
            local = macro_there is not None and macro_there.span[0] > self.function.node.start
            line = document.source.line(offset)
            start = document.source.line_starts[line - 1]
            if not local and not document.source.data[start:offset].lstrip().startswith(b"#"):
                return f"it is used in code that was not understood on line {line}"
        return None

    def _in_tree(self, node: Node, name: str) -> bool:
        return node.text == name and any(outer is self.function.node for outer in node.ancestors())

    @cached_property
    def _words(self) -> dict[bytes, list[int]]:
        """Where each word stands in the function, except as a name that is resolved."""
        body, scopes = self.function.body, self.types.scopes
        known = {node.start for v in scopes.variables for node in (v.node, *(use.node for use in v.uses))}
        found = defaultdict(list)
        for word in _WORD.finditer(body.document.source.data, body.start, body.end):
            if word.start() not in known:
                found[word[0]].append(word.start())
        return found


def _only_updates(mention: Node, types: Types) -> bool:
    """Whether it stands in `s += x` or `s += __shfl_down(s, d)`, which mean the same for a wider `s`."""
    statement = mention.enclosing("expression_statement")
    update = statement.children[0] if statement and statement.children and not statement.damaged else None
    if (
        update is None
        or operator(update) not in ("+=", "-=", "*=")
        or update.children[0].text != mention.text
    ):
        return False
    names = {name.text for name in update.find("identifier")}
    if not all(types.of_variable(v).element.is_builtin for v in types.scopes.variables if v.name in names):
        return False  # a half converts to float, but not to double
    value = bare(update.children[1])
    return mention is update.children[0] or argument_position(mention) == (value, SHUFFLES.get(callee(value)))


def _unexpected(use: Use) -> str | None:
    if use.node.kind != "identifier":
        return "it is used in code that was not understood"
    return "it is used as a vector or a struct" if use.member or use.depth > use.variable.depth else None
