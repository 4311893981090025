"""The types that a project gives to a template's or a macro's type parameter."""

import re
from collections.abc import Iterator

from kernpatch.analysis.calls import users
from kernpatch.analysis.constants import constant
from kernpatch.analysis.ctype import BFLOAT16, FLOAT, HALF, INT, UNKNOWN, CType, builtin
from kernpatch.analysis.declarations import declared
from kernpatch.analysis.expressions import arguments, callee, last_name, template_arguments
from kernpatch.analysis.facts import facts, facts_at, remembered
from kernpatch.analysis.symbols import Callee, Symbols
from kernpatch.analysis.text import macro_code
from kernpatch.analysis.types import Types, template_parameters
from kernpatch.preprocess.tokens import listed
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

AGGREGATE_NAME = re.compile(r"(?i)vec|frag|tile|pack|tensor|array|complex|pair|tuple")
_INTEGER_DISPATCH = re.compile(r"DISPATCH\w*_(ALL|INTEGRAL|INT|INDEX|COMPLEX)")
_INTEGER_CASE = re.compile(r"(?:ScalarType::|\b(?:at|torch|c10)::k)(?:Long|Int|Short|Char|Byte|Bool)\b")
_DISPATCHED = {
    FLOAT: re.compile(r"FLOATING|ALL_TYPES|(?<![A-Za-z])(?:k?Float|FLOAT|FP32)(?![A-Za-z\d])"),
    HALF: re.compile(r"(?i)half|fp16"),
    BFLOAT16: re.compile(r"(?i)bf(?:loat)?16"),
}
_SCALAR = CType("generic", "scalar_t")  # a dispatch macro declares it, out of sight
_TORCH_HALVES = {"Half": HALF, "BFloat16": BFLOAT16}
_MAX_ARGUMENTS = 2000  # bytes

Instance = tuple[CType, Node]


class Instances:
    """Follows a type parameter through callers and macros. Use `project.index(Instances)`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._found: dict[tuple[object, str], Instance | None] = {}
        self._floating: dict[tuple[object, str], list[CType]] = {}

    def not_floating(self, name: str, place: Node) -> Instance | None:
        """A use that makes the parameter `name`, as seen from `place`, an integer, a vector or a struct."""
        key = _key(name, place)
        if key not in self._found:
            self._found[key] = None
            self._found[key] = self._first(self._given(name, place))
        return self._found[key]

    def floating(self, element: CType, place: Node) -> list[CType]:
        """The floating types that `element`, as seen from `place`, is seen to be."""
        if element.kind == "float" or element.choices:
            return [it for it in element.choices or (element,) if it.kind == "float"]
        if element.name in _TORCH_HALVES:
            return [_TORCH_HALVES[element.name]]
        if element.name not in template_parameters(place) and (dispatched := _dispatched(element, place)):
            return dispatched
        key = _key(element.name, place)
        if element.kind == "generic" and key not in self._floating:
            self._floating[key] = []
            given = self._given(element.name, place)
            self._floating[key] = list(dict.fromkeys(it for each in given for it in self.floating(*each)))
        return self._floating.get(key, [])

    def _given(self, name: str, place: Node) -> Iterator[Instance]:
        macro = place.document.macro_at(place.start)
        if parameter := template_parameters(place).get(name):
            yield from self._of_template(parameter, name)
        elif macro is not None and name in (names := list(macro.parameters or ())):
            uses = self._mentions(place.document, macro.name, macro.span[0], macro.body_span[0])
            yield from (self._written(*use, "(", names.index(name)) for use in uses)
        elif macro is not None:  # the name is that of the template in which the macro is used
            uses = self._mentions(place.document, macro.name, macro.span[0], macro.body_span[0])
            yield from ((CType("generic", name), node) for _, node, _ in uses)

    def largest(self, name: Node) -> int | None:
        """The largest value of a function template's parameter, if every use writes a constant for it."""
        parameter = template_parameters(name).get(name.text)
        listed = parameter.parent if parameter else None
        if parameter is None or listed is None or listed.parent is None:
            return None
        values = []
        for own in (v.node for v in declared(listed.parent.children[-1]) if v.signature):
            for _, node, _ in self._mentions(own.document, own.text, own.start, own.end):
                written = template_arguments(node)[listed.children.index(parameter) :]
                # A lone name is parsed as a type here.
                value = next(written[0].find("type_identifier"), written[0]) if written else None
                values.append(constant(value, self._types_at(node)))
        return None if None in values else max(filter(None, values), default=None)

    def _first(self, instances: Iterator[Instance]) -> Instance | None:
        for type_, place in instances:
            for choice in type_.choices or (type_,):
                if choice.kind in ("integer", "record") and not choice.depth:
                    return choice, place
                if choice.kind == "generic" and (found := self.not_floating(choice.name, place)):
                    return found
        return None

    def _of_template(self, parameter: Node, name: str) -> Iterator[Instance]:
        listed = parameter.parent
        template = listed.parent if listed else None
        if listed is None or template is None:
            return
        subject = template.children[-1]
        function = next((Callee(v) for v in declared(subject) if v.signature), None)
        own = function.declarator.node if function else last_name(subject.field("name"))
        if own is None:
            return
        for document, node, end in self._mentions(own.document, own.text, own.start, own.end):
            written = self._written(document, node, end, "<", listed.children.index(parameter))
            yield written
            call = node.enclosing("call_expression")
            if written[0] == UNKNOWN and function and call and last_name(call.field("function")) is node:
                types = self._types_at(node)
                for wanted, argument in zip(function.parameters, arguments(call), strict=False):
                    if types.of_variable(wanted).name == name:
                        given = types.of(argument).element
                        yield (_SCALAR if given == UNKNOWN and "<scalar_t>" in argument.text else given), node

    def _mentions(
        self, home: Document, name: str, start: int, end: int
    ) -> Iterator[tuple[Document, Node, int]]:
        """Where `name` stands in the files that see `home`, apart from its definition at `start:end`."""
        files = (self.project.document(user.path) for user in users(self.project, home, name))
        for document in dict.fromkeys([home, *filter(None, files)]):  # Python names instances in strings
            for offset in document.find_words(name):
                own = document.path == home.path and start <= offset < end
                node = None if own or document.comments_in(offset, offset + 1) else document.node_at(offset)
                if node is not None:
                    yield document, node, offset + len(name)

    def _written(self, document: Document, node: Node, end: int, opening: str, index: int) -> Instance:
        """The type written as argument `index` in the brackets that open at `end`."""
        rest = document.source.data[end : end + _MAX_ARGUMENTS].decode(errors="replace")
        texts = listed(rest) if rest.lstrip().startswith(opening) else []
        text = texts[index].removeprefix("const ") if index < len(texts) else ""
        if known := builtin(text):
            return known, node
        if AGGREGATE_NAME.search(text):
            return CType("record", text), node
        if not text.isidentifier() or document.language != "cuda":
            return UNKNOWN, node
        if any(self._gives_integers(call, text) for call in node.ancestors() if "DISPATCH" in callee(call)):
            return INT, node
        at = document.source.data.find(text.encode(), end)
        name = document.node_at(at)
        if name is not None and name.text == text:
            named = self._types_at(node).named(name)
            return (_SCALAR if named == UNKNOWN and text == _SCALAR.name else named), node
        return CType("generic", text), node

    def _gives_integers(self, dispatch: Node, name: str) -> bool:
        """Whether a dispatch macro makes an integer type of `name`, by its own name or the cases in its body."""
        if name not in ("scalar_t", "index_t", *(it.text for it in arguments(dispatch))):
            return False
        macros = self.project.index(Symbols).macros(dispatch.document, callee(dispatch))
        cases = (_INTEGER_CASE.search(macro_code(macro)) for macro in macros)
        return bool(_INTEGER_DISPATCH.search(callee(dispatch))) or any(cases)

    def _types_at(self, node: Node) -> Types:
        outer = [node, *(a for a in node.ancestors() if a.kind != "translation_unit")][-1]
        return facts_at(self.project, node) or _outside_functions(self.project, outer)


def _key(name: str, place: Node) -> tuple[object, str]:
    return template_parameters(place).get(name) or place.document.macro_at(place.start), name


def _dispatched(element: CType, place: Node) -> list[CType]:
    """What the dispatch macro around `place` makes of its `scalar_t`, going by the names in its head."""
    calls = (
        (it for it in place.ancestors() if "DISPATCH" in callee(it)) if element.name == _SCALAR.name else ()
    )
    heads = [re.split(r'["\[]', call.text, maxsplit=1)[0] for call in calls]
    return [kind for kind, word in _DISPATCHED.items() if any(map(word.search, heads))]


@remembered
def _outside_functions(project: Project, declaration: Node) -> Types:
    return facts(project, Function("", "", declaration, declaration))
