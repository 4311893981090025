"""C, C++ and CUDA files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from kernpatch.model.source import Source, decode
from kernpatch.syntax.cuda import defines, parsing
from kernpatch.syntax.cuda.arms import ArmRoot, Arms, Branch
from kernpatch.syntax.cuda.functions import describe, function_nodes, local_spans, space_of
from kernpatch.syntax.cuda.heads import code_ends, last_word
from kernpatch.syntax.cuda.lexing import Directive, Lexed, lex
from kernpatch.syntax.cuda.vocabulary import Vocabulary
from kernpatch.syntax.document import (
    Arm,
    Conditional,
    Document,
    Function,
    Include,
    Macro,
    merged,
    overlapping,
)
from kernpatch.syntax.node import Node, Span, holder, touching
from kernpatch.syntax.outline import Outline
from kernpatch.syntax.pieces import BLOCK, Container, Parsed
from kernpatch.syntax.treesitter import Masked, Patch

_HEADER_NAME = re.compile(rb'\s*(<[^>]*>|"[^"]*"|\w*)')
_CONTEXTS = {"field_declaration_list": [parsing.CLASS, parsing.FILE], BLOCK: [parsing.STATEMENTS]}


class _CudaOutline(Outline):
    BODIES = ("declaration_list", "field_declaration_list", BLOCK)
    GOES_ON = re.compile(
        rb"\s*+(?:[-+*/%&|^<>=!?:.,;(\[{]|(?:and|or|else|while|catch|__attribute__)\b|\w++\s*+(?:[;,=\[]|(?:\([^()]*\)\s*)?\w++\s*;))"
    )
    HEADER = re.compile(
        rb'(?:namespace|struct|class|union)\b[^(){};=]*+(?:\([^(){};]*+\)\s*+\w[^(){};=]*+)?\Z|extern\s*"~*"\s*\Z'
    )

    def __init__(self, masked: Masked, words: Vocabulary) -> None:
        super().__init__(masked)
        self._words = words

    def parse(self, start: int, end: int, owner: Container, patches: list[Patch]) -> Parsed:
        contexts = _CONTEXTS.get(owner.kind, [parsing.FILE])
        flat = self.masked.flat
        if owner.kind == "translation_unit" and flat.find(b"{", start, end) < 0 <= flat.find(
            b"<<<", start, end
        ):
            contexts = [parsing.STATEMENTS]  # a launch on its own, in an example or an included fragment
        return parsing.parse_piece(self.masked, start, end, owner, self._words, contexts, patches)


class CudaDocument(Document):
    _FUNCTION = "function_definition"

    def __init__(self, source: Source) -> None:
        super().__init__(source, "cuda")
        self._escapes: Mapping[int, int] = {}
        self._macros: dict[Directive, Macro | None] = {}
        self._bodies: dict[str, list[str]] = {}
        self._views: dict[int, Container] = {}

    @cached_property
    def roots(self) -> Sequence[Node]:
        apart = [*(macro.body for macro in self.macros), *self._arm_roots]
        return [self._root, *sorted(filter(None, apart), key=lambda root: root.start)]

    @cached_property
    def comments(self) -> Sequence[Span]:
        spans = list(self._lexed.comments)
        for start, end, _, _ in self._lexed.directives:
            if self._data.find(b"/", start, end) >= 0:
                spans += [
                    (start + a, start + b) for a, b in lex(self._data[start:end], in_directive=True).comments
                ]
        return self._placed(sorted(spans))

    @cached_property
    def directives(self) -> Sequence[Span]:
        return self._placed([directive[:2] for directive in self._lexed.directives])

    @cached_property
    def macros(self) -> Sequence[Macro]:
        return [macro for directive in self._lexed.directives if (macro := self._macro(directive))]

    @cached_property
    def includes(self) -> Sequence[Include]:
        found, depth = [], 0
        for start, end, keyword, rest in self._lexed.directives:
            depth = max(depth + keyword.startswith(b"if") - (keyword == b"endif"), 0)
            if keyword == b"include" and (name := _HEADER_NAME.match(self._data, rest, end)):
                text = self.text(*self._masked.place(*name.span(1)))
                found.append(Include(text, self._masked.place(start, end), depth))
        return found

    @cached_property
    def conditionals(self) -> Sequence[Conditional]:
        place = self._masked.place
        return [
            Conditional(
                place(group.branches[0].directive.start, group.end), [*map(self._arm, group.branches)]
            )
            for group in self._arms.groups
        ]

    @cached_property
    def alternatives(self) -> Sequence[Span]:
        return self._placed([stretch[:2] for stretch in self._arms.stretches])

    @cached_property
    def strays(self) -> Sequence[Span]:
        return merged([*self._outline.strays, *self._placed(self._lexed.unclosed)])

    def macro_at(self, offset: int) -> Macro | None:
        directive = holder(self._lexed.directives, offset - self.span[0])
        return directive and self._macro(directive)

    def head_before(self, offset: int, *, surely: bool = False) -> int | None:
        origin, flat, directives = self.span[0], self._lexed.flat, self._lexed.directives
        if macro := self.macro_at(offset - 1):
            origin, directives = macro.body_span[0], []
            flat = lex(self._data[origin - self.span[0] : offset - self.span[0]], in_directive=True).flat
        for end in code_ends(flat, directives, offset - origin):
            if end and flat[end - 1] not in b";{}:":
                answer = self._words.is_head(*last_word(flat, end))
                if answer or (answer is None and not surely):
                    return origin + end
        return None

    def on_device(self, offset: int) -> bool:
        for root in self._trees_at(offset):
            inner = self._descend(root, offset, offset + 1)
            for node in (inner, *inner.ancestors()):
                if function := self.function_of(node):
                    if function.on_device:
                        return True
                    break
                body = node.field("body") if node.kind == "lambda_expression" else None
                if body and space_of(node, body.start, self._words) != "host":
                    return True
        return False

    def surely_local(self, offset: int) -> bool:
        at = offset - self.span[0]
        shown = self._masked.flat[at] == self._data[at]  # not in a directive, nor in a hidden arm
        return shown and bool(overlapping(self._local, at, at))

    def damage_near(self, start: int, end: int) -> list[Span]:
        spans = super().damage_near(start, end)
        origin = self.span[0]
        for directive in touching(self._lexed.directives, start - origin, end - origin):
            if macro := self._macro(directive):
                spans += macro.parsed.unparsed
        for stretch in touching(self._arms.stretches, start - origin, end - origin):
            low, high = self._masked.place(*stretch[:2])
            errors = (
                [(low, high)]
                if stretch.view is None
                else self._view(stretch.view).damage_near(max(low, start), min(high, end))
            )
            spans += [(max(a, low), min(b, high)) for a, b in errors if a < high and low < b]
        return spans

    def _fit(self, start: int, end: int, data: bytes) -> bytes:
        return super()._fit(start, end, self._continued(start, end, data))

    def _continued(self, start: int, end: int, data: bytes) -> bytes:
        if b"\n" not in data and b"//" not in data:
            return data
        macro = self.macro_at(start - 1)
        if (
            macro is None
            or end > macro.span[1]
            or (start == macro.span[1] and data.lstrip().startswith(b"#"))
        ):
            return data
        if overlapping(self.comments, start, start) and overlapping(self.comments, start - 1, start - 1):
            return data.replace(b"\\\n", b"\n").replace(b"\n", b"\\\n")
        return defines.continued(data)

    @cached_property
    def _data(self) -> bytes:
        """The code that `span` covers, byte for byte."""
        return self.source.data

    @cached_property
    def _lexed(self) -> Lexed:
        return lex(self._data)

    @cached_property
    def _arms(self) -> Arms:
        return Arms(self._data, self._lexed.flat, self._lexed.directives)

    @cached_property
    def _masked(self) -> Masked:
        return Masked(self, self._arms.view(0), self.span[0], self._escapes)

    @cached_property
    def _words(self) -> Vocabulary:
        return Vocabulary(self._lexed.flat, self._definitions)

    @cached_property
    def _outline(self) -> Outline:
        return _CudaOutline(self._masked, self._words)

    @cached_property
    def _root(self) -> Container:
        return self._outline.root("translation_unit")

    @cached_property
    def _local(self) -> list[Span]:
        return list(local_spans(self._outline))

    def _view(self, number: int) -> Container:
        if number not in self._views:
            masked = Masked(self, self._arms.view(number), self.span[0], self._escapes)
            self._views[number] = _CudaOutline(masked, self._words).root("translation_unit")
        return self._views[number]

    @cached_property
    def _arm_roots(self) -> list[ArmRoot]:
        place = self._masked.place
        return [
            ArmRoot(self, place(start, end), self._view(view))
            for start, end, view in self._arms.stretches
            if view
        ]

    def _trees_at(self, offset: int) -> Sequence[Node]:
        macro = self.macro_at(offset)
        body = (
            [macro.body] if macro and macro.body and macro.body_span[0] <= offset < macro.body_span[1] else []
        )
        stretch = holder(self._arms.stretches, offset - self.span[0])
        return [*body, self._view(stretch.view) if stretch and stretch.view else self._root]

    def _tops_at(self, offset: int) -> Sequence[Node]:
        tops = list(self._trees_at(offset)[:-1])
        if not tops and self.directives_in(offset, offset):
            return ()
        if not tops and self.alternatives and overlapping(self.alternatives, offset, offset):
            tops += filter(None, [holder(self._arm_roots, offset)])
        return [*tops, *super()._tops_at(offset)]

    def _function_nodes(self, top: Node) -> Iterator[Node]:
        return function_nodes(top)

    def _describe(self, node: Node) -> Function | None:
        return describe(node, self._words)

    def _macro(self, directive: Directive) -> Macro | None:
        if directive.keyword != b"define":
            return None
        if directive not in self._macros:
            self._macros[directive] = defines.read_macro(self._masked, self._data, directive, self._words)
        return self._macros[directive]

    @cached_property
    def _defines(self) -> Mapping[str, list[Directive]]:
        named = defaultdict(list)
        for directive in self._lexed.directives:
            if directive.keyword == b"define" and (
                name := defines.NAME.match(self._data, directive.rest, directive.end)
            ):
                named[name[1].decode()].append(directive)
        return named

    def _definitions(self, name: str) -> Sequence[str]:
        if name in self._defines and name not in self._bodies:
            found = (defines.flat_body(self._data, directive) for directive in self._defines[name])
            self._bodies[name] = [decode(body) for _, body in filter(None, found)]
        return self._bodies.get(name, ())

    def _arm(self, branch: Branch) -> Arm:
        start, end, keyword, rest = branch.directive
        condition = " ".join(decode(lex(self._data[rest:end], in_directive=True).flat).split())
        return Arm(
            keyword.decode(), condition, self._masked.place(start, end), self._masked.place(end, branch.end)
        )

    def _placed(self, spans: Sequence[Span]) -> Sequence[Span]:
        return [self._masked.place(*span) for span in spans] if self.span[0] else spans
