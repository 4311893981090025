"""The edits that make one kernel's offsets 64-bit."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from kernpatch import Document, Edit, Node, Refusal, Site
from kernpatch.analysis.ctype import CType
from kernpatch.analysis.declarations import Variable, declared
from kernpatch.analysis.expressions import arguments, bare, callee, is_primary, operator
from kernpatch.analysis.types import COMPARISONS
from kernpatch_codemods._code import callers, macro_code
from kernpatch_codemods._indices.flow import EXTREMES, Frame, factors, terms

Spelling = Callable[[Document, bool], str]  # the 64-bit type's name in a file: signed, or not

_PASSES_ON = ("parenthesized_expression", "binary_expression", "unary_expression", "conditional_expression")
# These take any integer, or pick their overload by another argument.
_TOLERANT = re.compile(r"assert|curand_init|atomic[A-Z]\w*|make_\w+\d|__shfl\w*|__builtin_\w+|[a-z0-9]+f")


class Stuck(Exception):
    """A variable or function result that has to stay 32-bit."""

    def __init__(self, subject: object, place: Node, reason: str) -> None:
        super().__init__(reason)
        self.subject = subject
        self.refusal = Refusal(place.document.site(place, reason))


@dataclass
class Rewrite:
    """Casts are prefixes and types are single words, so that two kernels which share a helper make the same
    edits in it or disjoint ones."""

    spelling: Spelling
    frozen: set[object]
    edits: dict[Edit, None] = field(default_factory=dict)
    sites: dict[Site, None] = field(default_factory=dict)
    touched: dict[Document, Node] = field(default_factory=dict)
    _cast: set[Node] = field(default_factory=set)
    _wide: dict[Variable, Frame] = field(default_factory=dict)
    _results: dict[Node, None] = field(default_factory=dict)  # functions whose result type changes
    _seen: set[tuple[Frame, object]] = field(default_factory=set)
    _products: list[tuple[Frame, Node]] = field(default_factory=list)
    _sums: list[tuple[Frame, Node]] = field(default_factory=list)
    _calls: list[tuple[Frame, Node]] = field(default_factory=list)

    def need(self, start: Frame, offset: Node) -> None:
        """Follow an offset back to the products that it is made from, widening what lies between."""
        pending = [(start, offset)]
        while pending:
            frame, node = pending.pop()
            variable = frame.types.scopes.variable(node)
            if (frame, variable or node) in self._seen or not frame.is_large(node):
                continue
            self._seen.add((frame, variable or node))
            sources = frame.sources(node)
            if variable:
                if variable in self.frozen or not self._widen_variable(frame, variable):
                    continue
            elif node.kind == "binary_expression" and operator(node) in ("*", "+", "-"):
                multiplies = operator(node) == "*"
                (self._products if multiplies else self._sums).append((frame, node))
                sources = [(frame, part) for part in (factors if multiplies else terms)(node)]
            elif (inner := _helper(frame, node)) and not self._widen_result(frame, node, inner):
                continue
            pending += sources

    def finish(self) -> None:
        """Once the variables are settled: cast the products, then mend what the wider values reach."""
        for frame, product in sorted(self._products, key=lambda item: item[1].end - item[1].start):
            parts = factors(product)
            if frame.is_risky_product(product) and not any(self._is_wide(frame, part) for part in parts[:2]):
                self._prefix(frame, parts[0], f"`{_shown(product)}` can pass 2^31: its first factor is cast")
        for frame, node in (*self._products, *self._sums):
            parts = (factors if operator(node) == "*" else terms)(node)
            if any(map(self._changes, [frame] * len(parts), parts)):
                self._keep_signs(frame, node, parts)
        pending = [(frame, use.node) for variable, frame in self._wide.items() for use in variable.uses]
        pending += self._calls
        pending += [(frame, bare(node)) for frame, node in self._products if self._changes(frame, node)]
        while pending:
            pending += self._mend(*pending.pop())
        for declaration in dict.fromkeys(variable.declaration for variable in self._wide):
            self._retype(declaration)

    def _widen_variable(self, frame: Frame, variable: Variable) -> bool:
        kind, written = frame.types.of_variable(variable), variable.type_node
        if kind.is_integer and kind.bits == 64:
            return True
        name = f"`{variable.name}`"
        if written is None or not kind.is_integer or kind.bits != 32:
            if kind.kind == "generic" and re.search("(?i)ind(ex|ice)|idx|offset", kind.name):
                return False  # the caller chooses its width
            raise Stuck(
                variable,
                variable.node,
                f"{name} has a type that cannot be replaced: `{written and written.text}`",
            )
        if variable.is_parameter and frame.caller is None:
            raise Stuck(variable, variable.node, f"{name} is a parameter that callers elsewhere depend on")
        if variable.reference or frame.types.scopes.escapes(variable) or "__shared__" in variable.specifiers:
            raise Stuck(
                variable,
                variable.node,
                f"{name} stays 32-bit: it is shared, a reference, or its address is taken",
            )
        if variable.is_parameter:
            self._check_signature(frame, variable)
        if variable not in self._wide:
            self._wide.update(dict.fromkeys(variable.twins, frame))
            self._note(variable.node, f"{name} holds an offset into global memory")
        return True

    def _check_signature(self, frame: Frame, subject: object) -> None:
        function = frame.function
        head = function.node.document.text(function.node.start, function.body.start)
        overloads = frame.types.symbols.lookup(function.node.document, function.name).functions
        if len(overloads) > 1 or re.search(r"\b(virtual|override)\b|template\s*<\s*>", head):
            reason = f"`{function.name}` is overloaded, virtual or declared apart, so its signature stays"
            raise Stuck(subject, function.node, reason)

    def _widen_result(self, frame: Frame, call: Node, inner: Frame) -> bool:
        function, kind = inner.function, frame.types.of(call)
        written = function.node.field("type")
        if kind.bits == 64:
            return True
        if function.node in self.frozen or written is None:
            return False
        self._check_signature(inner, function.node)
        document = function.node.document
        for other in callers(inner.types.symbols.project, document, function.name):
            user = other.document.function_at(other.start)
            if user is None:
                raise Stuck(
                    function.node, other, f"the result of `{function.name}` is also used outside a function"
                )
            if other is not call:  # every caller gets the wider value
                self._calls.append(
                    (
                        frame if user is frame.function else Frame(frame.types_for(user), frame.types_for),
                        other,
                    )
                )
        self._results[function.node] = None
        self._calls.append((frame, call))
        self._add(document.replace(written, self.spelling(document, kind.signed)), written)
        self._note(written, f"`{function.name}` returns an offset into global memory")
        return True

    def _width(self, frame: Frame, node: Node) -> tuple[bool, bool]:
        """Whether the value is 64-bit after the edits, and whether it is the edits that make it so."""
        wide = changed = False
        pending = [node]
        while pending:
            node = pending.pop()
            variable, kind = frame.types.scopes.variable(node), frame.types.of(node)
            inner = _helper(frame, node)
            if kind.is_integer and kind.bits == 64:
                return True, False
            if (
                node in self._cast
                or variable in self._wide
                or (inner and inner.function.node in self._results)
            ):
                wide = changed = True
            elif node.kind in _PASSES_ON and _passes_on(node):
                parts = [child for child in node.children if child.role != "condition"]
                pending += parts[:1] if operator(node) in ("<<", ">>") else parts
            elif node.kind == "call_expression" and callee(node) in EXTREMES:
                pending += arguments(node)
        return wide, changed

    def _is_wide(self, frame: Frame, node: Node) -> bool:
        return self._width(frame, node)[0]

    def _changes(self, frame: Frame, node: Node) -> bool:
        return self._width(frame, node)[1]

    def _prefix(self, frame: Frame, node: Node, message: str | None) -> None:
        """Cast the leftmost operand, which widens all the arithmetic that follows it."""
        first = node
        while first.kind == "binary_expression" or (
            first.kind == "parenthesized_expression" and _may_wrap(frame, first)
        ):
            first = first.children[0]
        if first not in self._cast:
            self._cast.add(first)
            self._add(first.document.insert(first.start, f"({self.spelling(first.document, True)})"), first)
        if message:
            self._note(node, message)

    def _keep_signs(self, frame: Frame, node: Node, parts: list[Node]) -> None:
        """`threadIdx.x - 1` wraps to 2^32 - 1, which only a 32-bit sum turns back into -1."""
        narrow = next(index for index, part in enumerate(parts) if self._is_wide(frame, part))
        lead = parts[1].parent if narrow > 1 and operator(node) != "*" else None
        while lead is not None and lead.parent is not None and lead.end < parts[narrow - 1].end:
            lead = lead.parent
        for part in (*parts, *([lead] if lead else [])):
            if not self._is_wide(frame, part) and _may_wrap(frame, part):
                self._prefix(frame, part, None)

    def _mend(self, frame: Frame, node: Node) -> list[tuple[Frame, Node]]:
        """Keep the code around a value that is now wider compiling. Gives more values that are wider by it."""
        top = node
        while (
            top.parent
            and top.parent.kind in _PASSES_ON
            and top.role != "condition"
            and _passes_on(top.parent)
        ):
            top = top.parent
        parent, types = top.parent, frame.types
        if parent is None or not types.of(top).is_integer or types.of(top).bits == 64:
            return []
        variable = types.scopes.variable(node)
        if parent.kind == "init_declarator" and parent.parent:
            target = next((v for v in declared(parent.parent) if v.declarator is parent), None)
            target = target and types.scopes.variable(target.node)
            if target and target not in self._wide and target.type_node and target.type_node.text == "auto":
                self._wide[target] = frame
                return [(frame, use.node) for use in target.uses]
        call = parent.parent if parent.kind == "argument_list" else None
        if call is not None and call.kind == "call_expression" and callee(call) in EXTREMES:
            return self._match(frame, call)
        if parent.kind == "gnu_asm_output_operand":
            raise Stuck(variable, node, f"`{node.text}` is written by inline PTX")
        picky = "asm" in parent.kind or (
            parent.kind == "initializer_list" and all(v.value is not parent for v in self._wide)
        )
        if parent.kind == "cast_expression" or (call is not None and types.cast_target(call) is not None):
            picky = not (types.cast_target(call or parent) or CType("unknown")).is_builtin
        elif call is not None:
            picky = self._is_picky(frame, call, top, variable)
        if picky:
            self._wrap(top, "int" if types.of(top).signed else "unsigned")
        return []

    def _is_picky(self, frame: Frame, call: Node, value: Node, variable: Variable | None) -> bool:
        """Whether a 64-bit argument could pick another overload, fail to deduce or be misread."""
        if call.kind != "call_expression":
            return not any(v.value is value.parent for v in self._wide)  # a constructor
        name, position = callee(call), arguments(call).index(value)
        found = frame.types.symbols.callees(call)
        wanted = [f.parameters[position] for f in found if position < len(f.parameters)]
        if (
            any(p.reference and "const" not in p.specifiers for p in wanted)
            and variable
            and value.kind == "identifier"
        ):
            raise Stuck(variable, value, f"`{variable.name}` is passed to `{name}` by reference")
        kinds = {frame.types.of_variable(parameter) for parameter in wanted}
        if len(kinds) == 1 and len(wanted) == len(found):
            kind = kinds.pop()
            alone = all(
                sum(frame.types.of_variable(p).element == kind for p in f.parameters) == 1 for f in found
            )
            return not (kind.is_builtin or (kind.kind == "generic" and alone))
        if macros := frame.types.symbols.macros(call.document, name):
            assigns = any(re.search(r"[^=!<>]=[^=]|\+\+|--", macro_code(macro)) for macro in macros)
            if assigns and variable and value.kind == "identifier":
                raise Stuck(variable, value, f"the macro `{name}` may assign to `{variable.name}`")
            return any(re.search(r"\w\s*\(", macro_code(macro)) for macro in macros)
        if name in ("swap", "tie") and variable:
            raise Stuck(variable, value, f"`{variable.name}` is passed to `{name}` by reference")
        return bool(found) or not _TOLERANT.fullmatch(name) or name.endswith("printf")

    def _match(self, frame: Frame, call: Node) -> list[tuple[Frame, Node]]:
        """`min` and `max` have no overload for operands of different widths."""
        if (frame, (call, "matched")) in self._seen:
            return []
        self._seen.add((frame, (call, "matched")))
        function = call.field("function")
        if function and (explicit := next(function.find("template_argument_list"), None)):
            self._add(call.document.replace(explicit, f"<{self.spelling(call.document, True)}>"), call)
            return [(frame, call)]
        for argument in arguments(call):
            unsigned = any(
                not frame.types.of_variable(use.variable).signed
                and use.variable in self._wide
                and use.variable.type_node.text != "auto"
                for use in frame.types.scopes.uses_in(argument)
                if use.variable.type_node
            )
            if unsigned or not self._is_wide(frame, argument):
                self._wrap(argument, self.spelling(call.document, True))
        return [(frame, call)]

    def _wrap(self, node: Node, name: str) -> None:
        document = node.document
        if is_primary(node):
            self._add(document.insert(node.start, f"({name})"), node)
        else:  # first among the insertions here, so that it goes around the cast of a first factor
            self.edits = {document.insert(node.start, f"({name})("): None, **self.edits}
            self._add(document.insert(node.end, ")"), node)

    def _retype(self, declaration: Node) -> None:
        document, written = declaration.document, declaration.field("type")
        wide = {v.declarator: (v, frame) for v, frame in self._wide.items() if v.declaration is declaration}
        variable, frame = next(iter(wide.values()))
        declarators = declaration.fields("declarator")
        assert written is not None
        signed = frame.types.of_variable(variable).signed
        if (
            written.text == "auto"
            and len(declarators) == 1
            and (signed or "-" not in variable.declarator.text)
        ):
            return  # it follows its initialiser
        new = self.spelling(document, signed)
        if len(wide) < len(declarators):
            in_header = declaration.parent is not None and declaration.parent.kind != "compound_statement"
            if in_header or frame.caller is not None:
                raise Stuck(
                    variable,
                    variable.node,
                    f"`{variable.name}` shares its declaration, which cannot be split here",
                )
            lead = (
                document.text(declaration.start, written.start),
                document.text(written.end, declarators[0].start),
            )
            commas = [part for part in declaration.parts if part.kind == ","]
            for comma, before, after in zip(commas, declarators, declarators[1:], strict=False):
                if (before in wide) != (after in wide):
                    name = new if after in wide else written.text
                    spaced = document.text(comma.end, after.start)
                    self._add(document.replace(comma, ";"), comma)
                    self._add(
                        document.insert(
                            after.start, f"{'' if spaced else ' '}{lead[0]}{name}{lead[1] or ' '}"
                        ),
                        after,
                    )
        if declarators[0] in wide:
            self._add(document.replace(written, new), written)

    def _add(self, edit: Edit, place: Node) -> None:
        self.edits[edit] = None
        self.touched.setdefault(place.document, place)

    def _note(self, place: Node, message: str) -> None:
        self.sites[place.document.site(place, message)] = None


def _helper(frame: Frame, node: Node) -> Frame | None:
    return frame.enter(node) if node.kind == "call_expression" and callee(node) not in EXTREMES else None


def _shown(node: Node) -> str:
    text = " ".join(node.text.replace("\\", " ").split())
    return text if len(text) <= 60 else f"{text[:57]}..."


def _passes_on(node: Node) -> bool:
    return operator(node) not in (*COMPARISONS, "&&", "||", "!")


def _may_wrap(frame: Frame, node: Node) -> bool:
    """Whether it is an unsigned 32-bit sum that may stand for a negative number."""
    node, kind = bare(node), frame.types.of(node)
    if (
        node.kind != "binary_expression"
        or operator(node) not in ("+", "-", "*")
        or kind.signed
        or kind.bits != 32
    ):
        return False
    parts = terms(node) if operator(node) != "*" else factors(node)
    variables = (frame.types.scopes.variable(bare(part)) for part in parts)
    negative = any(
        v and any(d.value and "-" in d.value.text for d in frame.types.scopes.definitions(v))
        for v in variables
    )
    return negative or "-" in node.text.replace("->", "")
