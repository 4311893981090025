"""The edits that make one kernel's offsets 64-bit."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from kernpatch import Document, Edit, Node, Refusal, Site
from kernpatch.analysis.calls import callers
from kernpatch.analysis.declarations import Variable, declared
from kernpatch.analysis.expressions import (
    argument_position,
    arguments,
    callee,
    factors,
    is_primary,
    operator,
    terms,
)
from kernpatch.analysis.integers import EXTREMES, producer, sources, type_of
from kernpatch.analysis.messages import shown
from kernpatch.analysis.ranges import is_large, is_risky_product, macro_factors
from kernpatch.analysis.types import COMPARISONS
from kernpatch.analysis.values import Frame, Value
from kernpatch_codemods.widen_indices import uses
from kernpatch_codemods.widen_indices.uses import Stuck

Spelling = Callable[[Document, bool], str]  # the 64-bit type's name in a file: signed, or not

_INDEX_TYPE = re.compile("(?i)ind(ex|ice)|idx|offset")


@dataclass
class Rewrite:
    """Casts are prefixes and types are single words, so that two kernels which share a helper make the same
    edits in it or disjoint ones."""

    spelling: Spelling
    frozen: dict[object, Refusal]  # what has to stay 32-bit
    sites: dict[Site, None] = field(default_factory=dict)
    touched: dict[Document, Node] = field(default_factory=dict)
    _edits: dict[Edit, None] = field(default_factory=dict)
    _openings: dict[Edit, None] = field(default_factory=dict)  # of casts with parentheses
    _cast: set[Node] = field(default_factory=set)
    _wide: dict[Variable, Frame] = field(default_factory=dict)
    _results: set[Node] = field(default_factory=set)  # functions whose result type changes
    _seen: set[tuple[Frame, object]] = field(default_factory=set)
    _tops: dict[Node, Node] = field(default_factory=dict)
    _products: list[Value] = field(default_factory=list)
    _sums: list[Value] = field(default_factory=list)
    _calls: list[Value] = field(default_factory=list)  # those whose value gets wider

    @property
    def edits(self) -> list[Edit]:
        """An opening is the first insertion at its place, so that it goes around the cast of a first factor."""
        return [*reversed(self._openings), *self._edits]

    def need(self, start: Frame, offset: Node) -> None:
        """Follow an offset back to the products that it is made from, widening what lies between."""
        pending = [(start, offset)]
        while pending:
            frame, node = pending.pop()
            variable = frame.types.scopes.variable(node)
            if (frame, variable or node) not in self._seen and is_large(frame, node):
                self._seen.add((frame, variable or node))
                pending += self._widen(frame, node, variable)

    def finish(self) -> None:
        """Once the variables are settled: cast the products, then mend what the wider values reach."""
        for frame, product in sorted(self._products, key=lambda item: item[1].end - item[1].start):
            parts = factors(product)
            if is_risky_product(frame, product) and not any(self._is_wide(frame, p) for p in parts[:2]):
                self._prefix(frame, parts[0])
                self._note(parts[0], f"`{shown(product)}` can pass 2^31: its first factor is cast")
        for frame, call in self._calls:
            for factor in (f for f in macro_factors(frame, call) if not self._is_wide(frame, f)):
                self._prefix(frame, factor)
                self._note(factor, f"`{shown(call)}` can pass 2^31: the index is cast")
        for frame, node in (*self._products, *self._sums):
            parts = (factors if operator(node) == "*" else terms)(node)
            if any(self._changes(frame, part) for part in parts):
                self._keep_signs(frame, node, parts)
        pending = [(frame, use.node) for variable, frame in self._wide.items() for use in variable.uses]
        pending += [value for value in (*self._calls, *self._products) if self._changes(*value)]
        while pending:
            pending += self._mend(*pending.pop())
        declarations: dict[Node, dict[Node, tuple[Frame, Variable]]] = defaultdict(dict)
        for variable, frame in self._wide.items():
            declarations[variable.declaration][variable.declarator] = frame, variable
        for declaration, wide in declarations.items():
            self._retype(declaration, wide)

    def _widen(self, frame: Frame, node: Node, variable: Variable | None) -> list[Value]:
        """Gives the values to go on with."""
        if variable:
            if variable in self.frozen:
                return []
            try:
                self._widen_variable(frame, variable)
            except Stuck as stuck:
                if variable in self._wide:
                    raise  # something was widened for its sake, so the work starts again
                self.frozen[variable] = stuck.refusal
                return []
        elif node.kind == "binary_expression" and operator(node) in ("*", "+", "-"):
            multiplies = operator(node) == "*"
            (self._products if multiplies else self._sums).append((frame, node))
            return [(frame, part) for part in (factors if multiplies else terms)(node)]
        elif macro_factors(frame, node):
            self._calls.append((frame, node))
            return [(frame, given) for given in arguments(node)]
        elif (inner := producer(frame, node)) and not self._widen_result(frame, node, inner):
            return []
        return sources(frame, node)

    def _widen_variable(self, frame: Frame, variable: Variable) -> None:
        kind, written, name = frame.types.of_variable(variable), variable.type_node, f"`{variable.name}`"
        follows = written is not None and written.text == "auto" and not kind.is_integer
        if kind.bits == 64 or kind.kind == "generic" or follows or variable in self._wide:
            return  # the width of a template's type is its user's choice
        problem = None
        if written is None or not kind.is_integer or kind.bits != 32:
            problem = f"has a type that cannot be replaced: `{written and written.text}`"
        elif variable.is_parameter and frame.caller is None:
            problem = "is a parameter that callers elsewhere depend on"
        elif (
            variable.reference or frame.types.scopes.escapes(variable) or "__shared__" in variable.specifiers
        ):
            problem = "stays 32-bit: it is shared, a reference, or its address is taken"
        elif any(use.access == "unevaluated" and use.node.enclosing("decltype") for use in variable.uses):
            problem = "stays 32-bit: `decltype` passes its type on"
        if problem:
            raise Stuck(variable, variable.node, f"{name} {problem}")
        if variable.is_parameter:
            uses.check_signature(frame, variable)
        for use in variable.uses:  # now, since finding it out while mending means starting again
            self._check_not_written(frame, use.node)
        self._wide.update(dict.fromkeys(variable.twins, frame))
        self._note(variable.node, f"{name} holds an offset into global memory")
        if not _can_split(frame, variable.declaration):
            self._widen_siblings(frame, variable)

    def _check_not_written(self, frame: Frame, name: Node) -> None:
        """Raises `Stuck` if inline PTX, a function or a macro may assign to the variable here."""
        if name.parent and name.parent.kind == "gnu_asm_output_operand":
            raise uses.written_by_ptx(frame, name)
        if name.parent and (position := argument_position(name)) and callee(position[0]) not in EXTREMES:
            self._is_picky(frame, name, name.parent, position[0])

    def _widen_siblings(self, frame: Frame, variable: Variable) -> None:
        names = (frame.types.scopes.variable(other.node) for other in declared(variable.declaration))
        for sibling in filter(None, names):
            if sibling.depth or sibling in self.frozen:
                reason = f"`{variable.name}` shares its declaration, which cannot be split here"
                raise Stuck(variable, variable.node, reason)
            self._widen_variable(frame, sibling)

    def _widen_result(self, frame: Frame, call: Node, inner: Frame) -> bool:
        function, kind = inner.function, frame.types.of(call)
        written, document = function.node.field("type"), function.node.document
        if kind.bits == 64 or function.node in self._results:
            return True
        if function.node in self.frozen or written is None or not inner.types.named(written).is_integer:
            return False
        uses.check_signature(inner, function.node)
        for other in callers(frame.project, document, function.name):  # each gets the wider value
            user = other.document.function_at(other.start)
            if user is None:
                raise Stuck(
                    function.node, other, f"the result of `{function.name}` is also used outside a function"
                )
            self._calls.append((frame if user is frame.function else Frame(frame.project, user), other))
        self._results.add(function.node)
        self._add(document.replace(written, self.spelling(document, kind.signed)), written)
        self._note(written, f"`{function.name}` returns an offset into global memory")
        return True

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
                and _INDEX_TYPE.search(kind.name)
            )
            if (kind.is_integer and kind.bits == 64) or (chosen and not kind.choices):
                return True, False
            if (
                node in self._cast
                or variable in self._wide
                or (inner and inner.function.node in self._results)
            ):
                changed = True
            elif uses.passes_on(node):
                parts = [child for child in node.children if child.role != "condition"]
                pending += parts[:1] if operator(node) in ("<<", ">>") else parts
            elif node.kind == "call_expression" and (callee(node) in EXTREMES or macro_factors(frame, node)):
                pending += arguments(node)
        return changed, changed

    def _is_wide(self, frame: Frame, node: Node) -> bool:
        return self._width(frame, node)[0]

    def _changes(self, frame: Frame, node: Node) -> bool:
        return self._width(frame, node)[1]

    def _prefix(self, frame: Frame, node: Node) -> None:
        """Cast the leftmost operand, which widens all the arithmetic that follows it."""
        while node.kind == "binary_expression" or (
            node.kind == "parenthesized_expression" and uses.may_wrap(frame, node)
        ):
            node = node.children[0]
        self._cast.add(node)
        self._add(node.document.insert(node.start, f"({self.spelling(node.document, True)})"), node)

    def _keep_signs(self, frame: Frame, node: Node, parts: list[Node]) -> None:
        """`threadIdx.x - 1` wraps to 2^32 - 1, which only a 32-bit sum turns back into -1."""
        narrow = next(index for index, part in enumerate(parts) if self._is_wide(frame, part))
        lead = parts[narrow - 1].parent if narrow > 1 and operator(node) != "*" else None
        for part in (*parts, *([lead] if lead else [])):
            if not self._is_wide(frame, part) and uses.may_wrap(frame, part):
                self._prefix(frame, part)

    def _mend(self, frame: Frame, node: Node) -> list[Value]:
        """Keep the code around a value that is now wider as it was. Gives more values that are wider by it."""
        top, types = uses.widest(node, self._tops), frame.types
        parent, kind = top.parent, types.of(top)
        if parent is None or kind.depth or kind.kind not in ("integer", "unknown") or kind.bits == 64:
            return []
        call = parent.parent if parent.kind == "argument_list" else None
        if uses.is_hashed(frame, node):
            self._narrow(frame, node)
        elif parent.kind == "init_declarator":
            return self._follow_auto(frame, parent)
        elif operator(parent) in COMPARISONS:
            self._compare_unsigned(frame, parent, top)
        elif call is not None and call.kind == "call_expression" and callee(call) in EXTREMES:
            return self._match(frame, call)
        elif parent.kind == "gnu_asm_output_operand":
            raise uses.written_by_ptx(frame, node)
        elif kind.is_integer and self._is_picky(frame, top, parent, call):
            self._narrow(frame, top)
        return []

    def _follow_auto(self, frame: Frame, declarator: Node) -> list[Value]:
        target = frame.types.scopes.variable(declarator.children[0])
        if (
            target is None
            or target in self._wide
            or target.type_node is None
            or target.type_node.text != "auto"
        ):
            return []
        self._wide[target] = frame
        return [(frame, use.node) for use in target.uses]

    def _is_picky(self, frame: Frame, value: Node, parent: Node, call: Node | None) -> bool:
        if (target := frame.types.cast_target(call or parent)) is not None:
            return not (target.is_builtin or target.depth or _INDEX_TYPE.search(target.name))
        if call is not None and call.kind == "call_expression":
            return not macro_factors(frame, call) and uses.is_picky(frame, call, value)
        if (
            call is not None or parent.kind == "initializer_list"
        ):  # a constructor, or braces that must not narrow
            holder = parent.parent if parent.role == "value" else None
            name = holder.field("declarator") if holder else None
            return name is None or frame.types.scopes.variable(name) not in self._wide
        return "asm" in parent.kind or (parent.kind == "return_statement" and uses.deduces_result(parent))

    def _compare_unsigned(self, frame: Frame, comparison: Node, value: Node) -> None:
        """`i < width` with an unsigned `width` turns a negative `i` away too. A signed 64-bit test would not."""
        other = next(child for child in comparison.children if child is not value)
        kinds = frame.types.of(value), frame.types.of(other)
        unsigned = all(k.is_integer and k.bits <= 32 for k in kinds) and any(
            k.bits == 32 and not k.signed for k in kinds
        )
        if unsigned and not self._is_size(frame, comparison) and uses.may_be_negative(frame, value):
            self._wrap(other, "size_t")

    def _match(self, frame: Frame, call: Node) -> list[Value]:
        """`min` and `max` have no overload for operands of different widths."""
        if (frame, (call, "matched")) in self._seen:
            return []
        self._seen.add((frame, (call, "matched")))
        wide, function = self.spelling(call.document, True), call.field("function")
        if function and (explicit := next(function.find("template_argument_list"), None)):
            self._add(call.document.replace(explicit, f"<{wide}>"), call)
        else:
            for argument in arguments(call):
                if self._is_size(frame, argument) or not self._changes(frame, argument):
                    self._wrap(argument, wide)
        return [(frame, call)]

    def _is_size(self, frame: Frame, node: Node) -> bool:
        """Whether it names a variable that becomes `size_t`."""
        variables = (use.variable for use in frame.types.scopes.uses_in(node) if use.variable in self._wide)
        return any(not frame.types.of_variable(v).signed and not _stays_auto(frame, v) for v in variables)

    def _narrow(self, frame: Frame, node: Node) -> None:
        self._wrap(node, "int" if frame.types.of(node).signed else "unsigned")

    def _wrap(self, node: Node, name: str) -> None:
        document = node.document
        if is_primary(node):
            self._add(document.insert(node.start, f"({name})"), node)
        else:
            self._openings[document.insert(node.start, f"({name})(")] = None
            self._add(document.insert(node.end, ")"), node)

    def _retype(self, declaration: Node, wide: dict[Node, tuple[Frame, Variable]]) -> None:
        document, written = declaration.document, declaration.field("type")
        frame, variable = next(iter(wide.values()))
        if written is None or _stays_auto(frame, variable):
            return
        new = self.spelling(document, frame.types.of_variable(variable).signed)
        declarators = declaration.fields("declarator")
        if declarators[0] in wide:
            self._add(document.replace(written, new), written)
        lead, trail = (
            document.text(declaration.start, written.start),
            document.text(written.end, declarators[0].start),
        )
        commas = [part for part in declaration.parts if part.kind == ","]
        for comma, before, after in zip(commas, declarators, declarators[1:], strict=False):
            if (before in wide) != (after in wide):
                gap = "" if comma.end < after.start else " "
                head = f"{gap}{lead}{new if after in wide else written.text}{trail or ' '}"
                self._add(document.replace(comma, ";"), comma)
                self._add(document.insert(after.start, head), after)

    def _add(self, edit: Edit, place: Node) -> None:
        self._edits[edit] = None
        self.touched.setdefault(place.document, place)

    def _note(self, place: Node, message: str) -> None:
        self.sites[place.document.site(place, message)] = None


def _can_split(frame: Frame, declaration: Node) -> bool:
    """Not in a loop's head, nor in a helper, which another kernel's fix might split differently."""
    in_block = declaration.parent is not None and declaration.parent.kind == "compound_statement"
    return in_block and frame.caller is None


def _stays_auto(frame: Frame, variable: Variable) -> bool:
    """`auto` follows its initialiser, unless that would give a sign to a difference that had none."""
    alone = len(variable.declaration.fields("declarator")) == 1
    safe = frame.types.of_variable(variable).signed or "-" not in variable.declarator.text
    scaled = any(d.operator != "=" or d.use for d in frame.types.scopes.definitions(variable))
    return (
        variable.type_node is not None and variable.type_node.text == "auto" and alone and safe and not scaled
    )
