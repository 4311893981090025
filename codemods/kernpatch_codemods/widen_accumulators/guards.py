"""Reasons to leave a variable alone that do not depend on what else is widened."""

import re
from collections import defaultdict
from collections.abc import Container
from functools import cached_property

from kernpatch import Node, Project
from kernpatch.analysis import mathlib
from kernpatch.analysis.ctype import lane_of
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.expressions import argument_position, callee
from kernpatch.analysis.flow import Flow
from kernpatch.analysis.instances import AGGREGATE_NAME, Instances
from kernpatch.analysis.types import template_parameters
from kernpatch_codemods.widen_accumulators.targets import FLOATING_NAME, is_container

_WORD = re.compile(rb"(?<![\w.])[A-Za-z_]\w*")
_NUMBER = re.compile(r"(\w+(<\w+>)?)?[({\s]*(\(\w+\))?\s*-?([\d.][\w.+-]*|INFINITY|\w+_MAX)[)}\s]*")
_SCALAR_FUNCTIONS = {*mathlib.BY_SINGLE, *mathlib.BY_DOUBLE, *mathlib.GENERIC, *mathlib.SHUFFLES}
_HARMLESS = ("string_content", "string_literal", "raw_string_content", "field_identifier")


class Guards:
    def __init__(self, flow: Flow, project: Project) -> None:
        self.flow = flow
        self.types = flow.types
        self.function = flow.types.function
        self.project = project

    def obstacle(self, variable: Variable, allowed: Container[Use]) -> str | None:
        """Why it cannot be widened, as the end of a sentence. `allowed` uses are someone else's concern."""
        if self._damaged:
            return "its function could not be parsed in full"
        return self._of_type(variable) or self._of_uses(variable, allowed) or self._unseen(variable)

    def _of_type(self, variable: Variable) -> str | None:
        element = self.types.of_variable(variable).element
        if any(self.types.of_variable(twin).element != element for twin in variable.twins):
            return "its type differs between `#if` arms"
        if variable.type_node and is_container(variable):
            return f"it is a `{variable.type_node.text}`; accumulate in scalars to have them widened"
        if element.kind == "record":
            kind = "the vector type" if lane_of(element) else "the struct"
            return f"it has {kind} `{element.name}`; accumulate in scalars to have them widened"
        if element.kind == "unknown" or variable.type_node is None:
            return f"its type `{getattr(variable.type_node, 'text', 'auto')}` could not be resolved"
        if variable.reference and not variable.is_parameter:
            return "it is a reference"
        if other := next((choice for choice in element.choices if choice.kind != "float"), None):
            return f"`{element.name}` can be `{other.name}`"
        if element.kind == "generic" and not element.choices:
            for name in self._parameters_of(element.name):
                if found := self.project.index(Instances).not_floating(name, variable.node):
                    where = f"{found[1].document.path}:{found[1].line}"
                    return f"`{name}` is also `{found[0].name}` ({where}), which double cannot stand in for"
            if not self._is_scalar(variable, element.name):
                return f"`{element.name}` is not shown to be a floating scalar"
        return None

    def _is_scalar(self, variable: Variable, name: str) -> bool:
        """Evidence that a template's type is no vector, fragment or struct."""
        aliases = [
            *self.types.scopes.aliases.get(name, ()),
            *self.types.symbols.lookup(variable.node.document, name).aliases,
        ]
        if any(AGGREGATE_NAME.search(text) for text in (name, *(alias.text for alias in aliases))):
            return False
        steps = self.flow.steps_of[variable]
        values = [step.definition.value for step in steps if step.definition.value]
        numbered = any(_NUMBER.fullmatch(value.text[:200]) for value in values)
        macro = variable.node.document.macro_at(variable.node.start)
        if name not in (*template_parameters(variable.node), *((macro and macro.parameters) or ())):
            return numbered and bool(FLOATING_NAME.search(name))  # its instances are not followed
        if FLOATING_NAME.search(name):
            return True
        calls = (call for value in values for call in value.find("call_expression"))
        taking = (c for c in calls if any(use.variable is variable for use in self.types.scopes.uses_in(c)))
        return numbered or all(callee(c) in _SCALAR_FUNCTIONS or self.types.cast_target(c) for c in taking)

    def _parameters_of(self, name: str) -> list[str]:
        """The names that a type is made from, through local aliases."""
        texts = [name, *(alias.text for alias in self.types.scopes.aliases.get(name, ()))]
        return list(dict.fromkeys(re.findall(r"\w+", " ".join(texts))))

    def _of_uses(self, variable: Variable, allowed: Container[Use]) -> str | None:
        escapes = set(self.types.scopes.escapes(variable))
        for use in variable.uses:
            if use not in allowed and (reason := self._of_use(use, use in escapes)):
                return f"{reason} on line {use.node.line}"
        return None

    def _of_use(self, use: Use, escapes: bool) -> str | None:
        parent = use.place.parent
        if parent is None or parent.kind == "lambda_capture_specifier":
            return None
        if use.access == "address":
            return "its address escapes"
        if use.access == "unevaluated":
            return "sizeof or decltype depends on its type"
        if use.node.kind != "identifier":
            return "it is used in code that was not understood"
        if use.member or use.depth > use.variable.depth:
            return "it is used as a vector or a struct"
        if use.depth < use.variable.depth and parent.kind == "for_range_loop":
            return "a range-based `for` takes its elements by their type"
        if use.depth < use.variable.depth:
            position = argument_position(use.place)
            return f"its address escapes to `{callee(position[0])}`" if position else "its address escapes"
        if escapes or (parent.kind == "lambda_capture_initializer" and parent.text.startswith("&")):
            return "a reference to it escapes"
        return "inline assembly writes to it" if parent.kind == "gnu_asm_output_operand" else None

    def _unseen(self, variable: Variable) -> str | None:
        if macro := self._in_macros.get(variable.name):
            return f"the macro `{macro}` uses it by name"
        document = variable.node.document
        for offset in self._words.get(variable.name.encode(), ()):
            node = document.node_at(offset)
            if offset < variable.node.start or document.comments_in(offset, offset + 1):
                continue
            if node is not None and (node.kind in _HARMLESS or self._in_tree(node, variable.name)):
                continue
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
    def _damaged(self) -> bool:
        return self.function.node.damaged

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

    @cached_property
    def _in_macros(self) -> dict[str, str]:
        """The free names in the macros that the function uses, each with its macro."""
        document = self.function.node.document
        found: dict[str, str] = {}
        queue = [word.decode() for word in self._words]
        seen = set(queue)
        for name in queue:
            for macro in self.types.symbols.macros(document, name):
                body = macro.body.document.source.data[slice(*macro.body_span)] if macro.body else b""
                free = {word.decode() for word in _WORD.findall(body)} - set(macro.parameters or ())
                found.update(dict.fromkeys(free - found.keys(), name))
                queue += sorted(free - seen)
                seen |= free
        return found
