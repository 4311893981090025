"""The edits that go with making 32-bit variables, factors and results 64-bit, also across calls.

Casts are prefixes and types are single words, so that two fixes which share a helper make the same edits in it
or disjoint ones.
"""

import re
from collections import defaultdict
from collections.abc import Container

from kernpatch.analysis.ctype import INT64, CType
from kernpatch.analysis.declarations import Variable, declared
from kernpatch.analysis.destinations import Destination, destination
from kernpatch.analysis.expressions import argument_position, arguments, callee, factors, operator, terms
from kernpatch.analysis.integers import EXTREMES, producer, type_of
from kernpatch.analysis.mentions import calls_of
from kernpatch.analysis.ranges import macro_factors
from kernpatch.analysis.values import Frame, Value
from kernpatch.model.outcome import Edit, Refusal
from kernpatch.retyping import wrapping
from kernpatch.retyping.casts import c_cast
from kernpatch.retyping.declarations import can_split, redeclare
from kernpatch.retyping.int64 import int64_include, int64_name
from kernpatch.retyping.obstacles import escape, escape_to, fixed_signature
from kernpatch.retyping.passing import passing
from kernpatch.retyping.splice import Splice
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

INDEX_TYPE = re.compile("(?i:ind(ex|ice)|idx|offset)|^SizeT(ype)?$")


class Stuck(Exception):
    """A variable or function result that has to stay 32-bit."""

    def __init__(self, subject: object, place: Node, reason: str) -> None:
        super().__init__(reason)
        self.subject = subject
        self.refusal = Refusal(place.document.site(place, reason))


class WiderIntegers:
    """Say what is widened, then `finish`. A signed value becomes `int64_t`, an unsigned one `size_t`.

    Any step may raise `Stuck`. Start again with its subject among `fixed`, unless that is a variable which is not
    in `variables`: then nothing was done for it.
    """

    def __init__(self, project: Project, fixed: Container[object] = ()) -> None:
        self.project, self.fixed = project, fixed
        self.variables: dict[Variable, Frame] = {}
        self.results: set[Node] = set()  # functions whose result type changes
        self._values: list[Value] = []  # calls of those functions
        self._cast: set[Node] = set()  # operands that are cast to 64 bits
        self._wrapped: set[tuple[Node, str]] = set()
        self._matched: set[Value] = set()
        self._tops: dict[Node, Node] = {}
        self._splices: dict[Document, tuple[Splice, Node]] = {}  # each with the first place that changes

    def variable(self, frame: Frame, variable: Variable) -> list[Variable]:
        """Gives the variables that it widens: none if it is wide, more if its declaration cannot be split."""
        kind, written = frame.types.of_variable(variable), variable.type_node
        follows = written is not None and written.text == "auto" and not kind.is_integer
        if kind.bits == 64 or kind.kind == "generic" or follows or variable in self.variables:
            return []  # the width of a template's type is its user's choice
        _check(frame, variable)
        self.variables.update(dict.fromkeys(variable.twins, frame))
        # In a helper, the fix for another caller might split it differently.
        if can_split(variable.declaration) and frame.caller is None:
            return [variable]
        found = [variable]
        names = (frame.types.scopes.variable(other.node) for other in declared(variable.declaration))
        for sibling in filter(None, names):
            if sibling.depth or sibling in self.fixed:
                reason = f"`{variable.name}` shares its declaration, which cannot be split here"
                raise Stuck(variable, variable.node, reason)
            found += self.variable(frame, sibling)
        return found

    def result(self, frame: Frame, call: Node, inner: Frame) -> Node | None:
        """Widen what the helper `inner` returns to `call`. Gives the type that is replaced, if one is."""
        function, written = inner.function, inner.function.node.field("type")
        if function.node in self.fixed or written is None or not inner.types.named(written).is_integer:
            return None
        if reason := fixed_signature(self.project, function):
            raise Stuck(function.node, function.node, reason)
        for other in calls_of(self.project, function):  # each gets the wider value
            user = other.document.function_at(other.start)
            if user is None:
                reason = f"the result of `{function.name}` is also used outside a function"
                raise Stuck(function.node, other, reason)
            self._values.append((frame if user is frame.function else Frame(self.project, user), other))
        self.results.add(function.node)
        self._splice(written).replace(written, self._name(written, signed=frame.types.of(call).signed))
        return written

    def cast(self, frame: Frame, node: Node) -> None:
        """Cast the leftmost operand, which widens all the arithmetic that follows it."""
        while node.kind == "binary_expression" or (
            node.kind == "parenthesized_expression" and wrapping.may_wrap(frame, node)
        ):
            node = node.children[0]
        self._cast.add(node)
        if (node, name := self._name(node)) not in self._wrapped:
            self._wrapped.add((node, name))
            self._splice(node).wrap(node, f"({name})", "")

    def keep_signs(self, frame: Frame, node: Node) -> None:
        """For a sum or product: `threadIdx.x - 1` wraps to 2^32 - 1, which only 32 bits turn back into -1."""
        parts = (factors if operator(node) == "*" else terms)(node)
        if not any(self._changes(frame, part) for part in parts):
            return
        narrow = next(index for index, part in enumerate(parts) if self.is_wide(frame, part))
        lead = parts[narrow - 1].parent if narrow > 1 and operator(node) != "*" else None
        for part in (*parts, *([lead] if lead else [])):
            if not self.is_wide(frame, part) and wrapping.may_wrap(frame, part):
                self.cast(frame, part)

    def is_wide(self, frame: Frame, node: Node) -> bool:
        return self._width(frame, node)[0]

    def finish(self, values: list[Value]) -> list[Edit]:
        """Mend what the wider values reach. `values` are those that hold a `cast`. Raises `CannotEdit` too."""
        pending = [(frame, use.node) for variable, frame in self.variables.items() for use in variable.uses]
        pending += [value for value in (*self._values, *values) if self._changes(*value)]
        while pending:
            pending += self._mend(*pending.pop())
        changed: dict[Node, dict[Node, str]] = defaultdict(dict)
        for variable, frame in self.variables.items():
            if variable.type_node and not _stays_auto(frame, variable):
                name = self._name(variable.node, signed=frame.types.of_variable(variable).signed)
                changed[variable.declaration][variable.declarator] = name
        for declaration, names in changed.items():
            redeclare(declaration, names, self._splice(declaration), own_lines=False)
        includes = [
            edit for _, place in self._splices.values() for edit in int64_include(self.project, place)
        ]
        return [*includes, *(edit for splice, _ in self._splices.values() for edit in splice.edits())]

    def _width(self, frame: Frame, node: Node) -> tuple[bool, bool]:
        """Whether the value is 64-bit after the edits, and whether it is the edits that make it so."""
        changed = False
        pending = [node]
        while pending:
            node = pending.pop()
            variable, kind, inner = (
                frame.types.scopes.variable(node),
                type_of(frame, node),
                producer(frame, node),
            )
            chosen = (
                kind.kind == "generic"
                and node.kind != "subscript_expression"
                and INDEX_TYPE.search(kind.name)
            )
            if _is_64_bit(kind) or (chosen and not kind.choices):
                return True, False
            if (
                node in self._cast
                or variable in self.variables
                or (inner and inner.function.node in self.results)
            ):
                changed = True
            elif wrapping.passes_on(node):
                parts = [child for child in node.children if child.role != "condition"]
                pending += parts[:1] if operator(node) in ("<<", ">>") else parts
            elif node.kind == "call_expression" and (callee(node) in EXTREMES or macro_factors(frame, node)):
                pending += arguments(node)
        return changed, changed

    def _changes(self, frame: Frame, node: Node) -> bool:
        return self._width(frame, node)[1]

    def _mend(self, frame: Frame, node: Node) -> list[Value]:
        """Keep the code around a value that is now wider as it was. Gives more values that are wider by it."""
        top = wrapping.widest(node, self._tops)
        kind = frame.types.of(top)
        if kind.depth or kind.kind not in ("integer", "unknown") or kind.bits == 64:
            return []
        to = destination(top, frame.types)
        if wrapping.is_hashed(frame, node):
            self._narrow(frame, node)
        elif to.variable and not to.brackets:
            return self._follow_auto(frame, to.variable)
        elif to.variable and (to.variable in self.variables or _is_64_bit(to.type)):
            self._match_sign(frame, top, to)
        elif to.kind == "comparison":
            self._compare_unsigned(frame, to.node, top)
        elif to.kind == "argument" and not to.brackets and callee(to.node) in EXTREMES:
            return self._match(frame, to.node)
        elif to.node.kind == "gnu_asm_output_operand":
            raise _stuck(frame, node, "inline assembly writes to it")
        elif kind.is_integer and self._is_picky(frame, top, to):
            self._narrow(frame, top)
        return []

    def _follow_auto(self, frame: Frame, target: Variable) -> list[Value]:
        written = target.type_node
        if target in self.variables or target.reference or written is None or written.text != "auto":
            return []
        self.variables[target] = frame
        return [(frame, use.node) for use in target.uses]

    def _match_sign(self, frame: Frame, value: Node, to: Destination) -> None:
        """A 64-bit variable takes the whole value, but braces allow no change of sign."""
        if to.brackets == "{" and to.type.signed == self._is_size(frame, value):
            self._wrap(value, self._name(value, signed=to.type.signed))

    def _is_picky(self, frame: Frame, value: Node, to: Destination) -> bool:
        if to.brackets:  # a constructor, or braces that must not narrow
            return True
        if to.kind == "cast":
            return not (to.type.is_builtin or to.type.depth or INDEX_TYPE.search(to.type.name))
        if to.kind == "argument":
            return _passing(frame, value, to) == "cast"
        return to.kind == "asm" or (to.kind == "result" and _deduces_result(to.node))

    def _compare_unsigned(self, frame: Frame, comparison: Node, value: Node) -> None:
        """`i < width` with an unsigned `width` turns a negative `i` away too. A signed 64-bit test would not."""
        other = next(child for child in comparison.children if child is not value)
        kinds = frame.types.of(value), frame.types.of(other)
        unsigned = all(k.is_integer and k.bits <= 32 for k in kinds) and any(
            k.bits == 32 and not k.signed for k in kinds
        )
        if unsigned and not self._is_size(frame, comparison) and wrapping.may_be_negative(frame, value):
            self._wrap(other, "size_t")

    def _match(self, frame: Frame, call: Node) -> list[Value]:
        """`min` and `max` have no overload for operands of different widths."""
        if (frame, call) in self._matched:
            return []
        self._matched.add((frame, call))
        wide, function = self._name(call), call.field("function")
        if function and (explicit := next(function.find("template_argument_list"), None)):
            self._splice(call).replace(explicit, f"<{wide}>")
        else:
            for argument in arguments(call):
                if self._is_size(frame, argument) or not self._changes(frame, argument):
                    self._wrap(argument, wide)
        return [(frame, call)]

    def _is_size(self, frame: Frame, node: Node) -> bool:
        """Whether it names a variable that becomes `size_t`."""
        variables = (
            use.variable for use in frame.types.scopes.uses_in(node) if use.variable in self.variables
        )
        return any(not frame.types.of_variable(v).signed and not _stays_auto(frame, v) for v in variables)

    def _narrow(self, frame: Frame, node: Node) -> None:
        self._wrap(node, "int" if frame.types.of(node).signed else "unsigned")

    def _wrap(self, node: Node, name: str) -> None:
        if (node, name) not in self._wrapped:
            self._wrapped.add((node, name))
            c_cast(node, name, self._splice(node))

    def _name(self, place: Node, *, signed: bool = True) -> str:
        return int64_name(self.project, place.document) if signed else "size_t"

    def _splice(self, place: Node) -> Splice:
        return self._splices.setdefault(place.document, (Splice(place.document), place))[0]


def _check(frame: Frame, variable: Variable) -> None:
    """Raises `Stuck` now, since finding it out while mending means starting again."""
    kind, written, problem = frame.types.of_variable(variable), variable.type_node, None
    if written is None or not kind.is_integer or kind.bits != 32:
        problem = f"has a type that cannot be replaced: `{written and written.text}`"
    elif variable.is_parameter and frame.caller is None:
        problem = "is a parameter that callers elsewhere depend on"
    elif variable.reference or variable.is_shared:
        problem = "stays 32-bit: it is shared or a reference"
    if problem:
        raise Stuck(variable, variable.node, f"`{variable.name}` {problem}")
    if variable.is_parameter and (reason := fixed_signature(frame.project, frame.function)):
        raise Stuck(variable, frame.function.node, reason)
    escapes = set(frame.types.scopes.escapes(variable))
    for use in variable.uses:
        measured = use.access == "unevaluated" and not use.node.enclosing("decltype")  # `sizeof(y[i])`
        if not measured and (reason := escape(use, escapes)):
            reason = f"`{variable.name}` stays 32-bit: {reason} on line {use.node.line}"
            raise Stuck(variable, variable.node, reason)
        if argument_position(use.node) and (to := destination(use.node, frame.types)).kind == "argument":
            _passing(frame, use.node, to)


def _passing(frame: Frame, value: Node, to: Destination) -> str:
    mode = passing(to.node, to.index, INT64, frame.types).mode
    if mode == "escapes":
        raise _stuck(frame, value, escape_to(to.node, frame.types))
    return mode


def _is_64_bit(kind: CType) -> bool:
    return kind.is_integer and kind.bits == 64


def _stuck(frame: Frame, name: Node, reason: str) -> Stuck:
    return Stuck(frame.types.scopes.variable(name), name, f"`{name.text}` stays 32-bit: {reason}")


def _deduces_result(function: Node) -> bool:
    """Whether a lambda or function takes its result type from its `return`."""
    head = function.document.text(function.start, (function.field("body") or function).start)
    return "->" not in head and (head.startswith("[") or bool(re.search(r"\bauto\b", head.partition("(")[0])))


def _stays_auto(frame: Frame, variable: Variable) -> bool:
    """`auto` follows its initialiser, unless that would give a sign to a difference that had none."""
    alone = len(variable.declaration.fields("declarator")) == 1
    safe = frame.types.of_variable(variable).signed or "-" not in variable.declarator.text
    scaled = any(d.operator != "=" or d.use for d in frame.types.scopes.definitions(variable))
    return (
        variable.type_node is not None and variable.type_node.text == "auto" and alone and safe and not scaled
    )
