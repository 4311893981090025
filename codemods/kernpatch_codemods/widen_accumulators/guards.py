"""Reasons to leave a variable alone that do not depend on what else is widened."""

import re
from collections.abc import Container

from kernpatch import Project
from kernpatch.analysis import mathlib
from kernpatch.analysis.ctype import lane_of
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.expressions import callee
from kernpatch.analysis.flow import Flow
from kernpatch.analysis.instances import AGGREGATE_NAME, Instances
from kernpatch.analysis.types import template_parameters
from kernpatch.retyping.obstacles import Obstacles
from kernpatch_codemods.widen_accumulators.targets import FLOATING_NAME, is_container

_NUMBER = re.compile(r"(\w+(<\w+>)?)?[({\s]*(\(\w+\))?\s*-?([\d.][\w.+-]*|INFINITY|\w+_MAX)[)}\s]*")
_SCALAR_FUNCTIONS = {*mathlib.BY_SINGLE, *mathlib.BY_DOUBLE, *mathlib.GENERIC, *mathlib.SHUFFLES}


class Guards:
    def __init__(self, flow: Flow, project: Project) -> None:
        self.flow = flow
        self.types = flow.types
        self.obstacles = Obstacles(flow.types)
        self.project = project

    def obstacle(self, variable: Variable, allowed: Container[Use]) -> str | None:
        """Why it cannot be widened, as the end of a sentence. `allowed` uses are someone else's concern."""
        typed = None if self.obstacles.damaged else self._of_type(variable)
        return typed or self.obstacles.of(variable, allowed)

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
                    where = found[1].where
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
