"""Constants, macros and helper functions that a C++ file can see."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from kernpatch.analysis.declarations import Variable, declared
from kernpatch.analysis.file_text import text_of
from kernpatch.analysis.kernels import Kernel
from kernpatch.analysis.launches.cuda import CudaFlow, spelled_type, summarize, summarize_macro
from kernpatch.analysis.launches.cuda_expressions import c_class
from kernpatch.analysis.launches.names import Names
from kernpatch.analysis.launches.resolve import Resolver
from kernpatch.analysis.launches.terms import Summary, Term, bare, choice, number, operator, record, unknown
from kernpatch.analysis.macros import Define, Unit, Units
from kernpatch.analysis.mentions import mentions
from kernpatch.analysis.scalars import DataType, c_base, c_bytes, c_type
from kernpatch.model.source import Source, encode
from kernpatch.preprocess.tokens import compact, listed
from kernpatch.syntax import parse
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

CONDITIONAL = "#if"  # the spelling of a constant that has other definitions too


class CudaNames(Names):
    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self.units = project.index(Units)
        self._constants: dict[tuple[Unit, str] | Define, Term | None] = {}
        self._includers: dict[Unit, list[Unit]] = {}
        self._macros: dict[Define, Summary | None] = {}
        self._functions: dict[tuple[Unit, str], list[Function]] = {}

    def summarize(self, function: Function) -> Summary:
        return summarize(self.units.of(function.node.document), function)

    def macro(self, define: Define) -> Summary | None:
        if define not in self._macros:
            macro = None if define.unit.embedded else define.unit.document.macro_at(define.start)
            self._macros[define] = summarize_macro(define.unit, macro) if macro and macro.body else None
        return self._macros[define]

    def constant(self, name: Term) -> Term | None:
        return self.lookup(self.units.of(name.node.document), name.data, name.node) if name.node else None

    def lookup(self, unit: Unit, name: str, use: Node | None) -> Term | None:
        if name == "warpSize":
            return number(32)
        define = unit.macro(name, use.start if use else len(unit.data))
        if define and len(unit.macros[name]) > 1 and not unit.compiles(define.unit, define.start):
            define = next((d for d in unit.macros[name] if unit.compiles(d.unit, d.start)), define)
        key = define or (unit, name)
        if key not in self._constants:
            self._constants[key] = self._defined(define) if define else self._global(unit, name, use)
        if self._constants[key] is None and not define and name.isupper():
            return self._from_includer(unit, name)
        return self._constants[key]

    def _from_includer(self, unit: Unit, name: str) -> Term | None:
        """A header may rely on a macro that was defined before it was included."""
        file = posixpath.basename(unit.document.path)
        if unit not in self._includers:
            others = (self.units.of(document) for document in self.project.documents("cuda", file))
            self._includers[unit] = [other for other in others if unit in other.included]
        defines = {other.macros[name][0] for other in self._includers[unit] if name in other.macros}
        return self.lookup(defines.pop().unit, name, None) if len(defines) == 1 else None

    def _defined(self, define: Define) -> Term | None:
        text = compact(define.tokens)
        several = len(define.unit.defines[define.name]) > 1
        if c_bytes(c_base(text)) or define.parameters is not None or not (summary := self.macro(define)):
            return None
        node = define.unit.document.node_at(define.tokens[0].start, define.tokens[-1].end)
        return Term("local", define.name, (summary.result,), node, spelling=CONDITIONAL if several else None)

    def _global(self, unit: Unit, qualified: str, use: Node | None) -> Term | None:
        scope, _, name = (part.strip() for part in qualified.rpartition("::"))
        spellings = unit.resolve_type(scope, lambda text: "<" in text, default_build=True) if scope else []
        if len(spellings) == 1 and "<" in spellings[0]:
            return self._member(unit, spellings[0], name, use)
        for seen in (seen for seen in unit.visible if seen.holds(name) and not seen.embedded):
            word = re.escape(encode(name))  # first, so that the search can skip ahead to it
            pattern = rb"%s(?<!\w%s)\s*(?:\[[^\]]*\]\s*)?(?:=(?!=)|[,}{])" % (word, word)
            nodes = (seen.document.node_at(found.start()) for found in re.finditer(pattern, seen.code))
            terms = [
                term
                for node in nodes
                if node and (term := self._definition(CudaFlow(seen, None), node, qualified))
            ]
            if len(terms) == 1:
                return terms[0]
            if terms:
                compiled = [term for term in terms if term.node and unit.compiles(seen, term.node.start)]
                return Term("local", None, (*compiled,), spelling=CONDITIONAL) if len(compiled) == 1 else None
        return None

    def _member(self, unit: Unit, instance: str, name: str, use: Node | None) -> Term | None:
        """A constant of a class template without specializations, such as `Packed<float>::size`."""
        found = re.fullmatch(r"(?:\w+::)*(\w+)\s*<([^<>]*)>", instance.strip())
        pattern = rb"\b(?:struct|class)\s+(?:alignas\([^)]*\)\s*)?%s\b(?!\s*;)" % encode(
            found[1] if found else ""
        )
        seen = [
            (u, m.start())
            for u in unit.visible
            if found and u.holds(found[1])
            for m in re.finditer(pattern, u.code)
        ]
        struct = seen[0][0].document.node_at(seen[0][1]) if len(seen) == 1 else None
        template = struct.enclosing("template_declaration") if struct else None
        if found is None or template is None:
            return None
        flow = CudaFlow(seen[0][0], None)
        for parameter, given in zip(template.children[0].children, listed(f"<{found[2]}>"), strict=False):
            value = number(int(given)) if given.strip().isdigit() else Term("name", given.strip(), (), use)
            flow.variables.declare(parameter.text.partition("=")[0].split()[-1], value)
        members = (node for node in template.find("field_identifier") if node.text == name)
        return next(filter(None, (self._definition(flow, member, name) for member in members)), None)

    def _definition(self, flow: CudaFlow, name: Node, qualified: str) -> Term | None:
        parent = name.parent
        if parent is None or name.enclosing("compound_statement", "parameter_list"):
            return None
        if name.enclosing("template_declaration") and not flow.variables:
            return None
        if parent.kind == "enumerator" and name.role == "name" and parent.parent:
            members = parent.parent.children
            start = next((m for m in reversed(members) if m.start <= parent.start and m.field("value")), None)
            steps = members.index(parent) - (members.index(start) if start else 0)
            value = operator("+", flow.read(start.field("value")) if start else number(0), number(steps))
            return Term("local", qualified, (value,), name, spelling="enum")
        declaration = name.enclosing("declaration", "field_declaration")
        if declaration is None or name.role != "declarator":
            return None
        declarator = next(part for part in declaration.children if part.contains(name))
        spelling = spelled_type(declaration, next((v for v in declared(declaration) if v.node is name), None))
        given = declaration.field("default_value")
        value = flow.read(given) if given else flow.initial(declarator, spelling, name)
        if not any(part.text in ("const", "constexpr") for part in declaration.parts):
            if value.op != "number" or not value.data:
                return None
            value = choice(unknown(name), value, unknown(name, name.text))  # other code may change it
        return Term("local", name.text, (value,), name, c_type(spelling), spelling)

    def callee(self, call: Term) -> Summary | None:
        name = call.args[0]
        if call.op != "call" or name.op != "name" or call.node is None:
            return None
        unit = self.units.of(call.node.document)
        if define := unit.macro(name.data, call.node.start):
            return self.macro(define) if define.parameters is not None else None
        fitting = [f for f in self.functions(unit, name.data) if _takes(f, len(call.args) - 1)]
        # Constructors that differ only in their parameters' types fill the same members.
        constructors = all(function.node.field("type") is None for function in fitting)
        alike = (
            constructors and len({tuple(p.data for p in self.summary(f).parameters) for f in fitting}) == 1
        )
        return self.summary(fitting[0]) if len(fitting) == 1 or alike else None

    def aggregate(self, call: Term) -> Term | None:
        name, node = call.args[0], call.node
        if call.op != "call" or name.op != "name" or node is None or not node.text.endswith("}"):
            return None
        fields = _plain_fields(self.units.of(node.document), name.data.rpartition("::")[2].strip())
        items = call.args[1:]
        if not fields or len(items) > len(fields):
            return None
        given = {}
        for variable, item in zip(fields, items, strict=False):
            if item.op == "keyword":
                given[item.data] = item.args[0]
            elif variable.dimensions and bare(item).op != "array":  # its braces are left out
                return None
            elif bare(item).op == "array" and not variable.dimensions and variable.type_node:
                inner = Term("name", c_class(variable.type_node.text), (), variable.node)
                given[variable.name] = Term("call", None, (inner, *bare(item).args), bare(item).node)
            else:
                given[variable.name] = item
        # The rest of `{0}` or `{}` is left to be filled in, maybe in ways that are not seen.
        for variable in fields if len(items) > 1 else ():
            default = variable.declaration.field("default_value")
            if variable.name not in given and not (default or variable.dimensions):
                given[variable.name] = number(0)
        return record(list(given.values()), node, list(given)) if len(fields) == 1 or items[1:] else None

    def functions(self, unit: Unit, qualified: str) -> list[Function]:
        name = qualified.rpartition("::")[2].strip()
        if (unit, name) not in self._functions:
            self._functions[unit, name] = next(filter(None, self._definitions(unit, name)), [])
        return self._functions[unit, name]

    def _definitions(self, unit: Unit, name: str) -> Iterator[list[Function]]:
        pattern = _definition_of(name)
        for seen in (seen for seen in unit.visible if seen.holds(name) and not seen.embedded):
            near = (seen.document.function_at(found.start()) for found in re.finditer(pattern, seen.code))
            yield list(dict.fromkeys(f for f in near if f and f.name == name and f.space != "kernel"))

    def may_call(self, function: Function) -> Iterable[Document]:
        return dict.fromkeys(it.document for it in mentions(self.project, function, trials=True))

    def reaches(self, call: Term, summary: Summary) -> bool:
        """A caller in another file sees only a prototype."""
        function, node = summary.function, call.node
        if function is None or node is None or not _takes(function, len(call.args) - 1):
            return False
        seen = self.functions(self.units.of(node.document), function.name)
        return not seen or function in seen

    def stored(self, field: Term) -> list[Term]:
        scopes = self.scopes(field.node.document, "cuModuleGetFunction") if field.node else []
        return [value for scope in scopes for _, name, value in scope.stores if name == field.data]

    def _spellings(self, term: Term, spelling: str) -> list[str]:
        if term.node is None:
            return [spelling]
        unit = self.units.of(term.node.document)
        return unit.resolve_type(spelling, lambda text: c_bytes(c_base(text)), default_build=True)

    def size_of(self, named: Term) -> int | None:
        sizes = {c_bytes(text) for text in self._spellings(named, named.data)}
        return sizes.pop() if len(sizes) == 1 else None

    def data_type(self, term: Term) -> DataType | None:
        if term.spelling in (None, "auto", "type", "enum", CONDITIONAL) or (term.type and term.type.scalar):
            return term.type
        kinds = {c_type(text) for text in self._spellings(term, term.spelling or "")}
        return kinds.pop() if len(kinds) == 1 else term.type


def _plain_fields(unit: Unit, name: str) -> list[Variable]:
    """Of the one struct of that name, unless a constructor, a base or an `#if` may move them."""
    if not name.isidentifier():
        return []
    homes = (seen.document for seen in unit.visible if seen.holds(name) and not seen.embedded)
    bodies = {body for home in homes for body in home.once(_struct_bodies, name)}
    body = bodies.pop() if len(bodies) == 1 else None
    if body is None or re.search(rf"\b{name}\s*\(|#\s*if|\bunion\b", body.text):
        return []
    members = (it for part in body.children if part.kind == "field_declaration" for it in declared(part))
    return [it for it in members if not (it.signature or "static" in it.specifiers)]


def _struct_bodies(document: Document, name: str) -> list[Node | None]:
    word = re.escape(encode(name))
    # Each branch starts with a literal, so that the search can skip ahead to it.
    keyword = rb"(?:struct(?<!\wstruct)|class(?<!\wclass))"
    patterns = (keyword + rb"\s+(?:\w+\([^)]*\)\s*)?%s\s*(\{)" % word, rb"(\})\s*%s\s*;" % word)
    braces = (it.start(1) for pattern in patterns for it in re.finditer(pattern, text_of(document).code))
    return [
        node if node.kind == "field_declaration_list" else node.enclosing("field_declaration_list")
        for node in filter(None, map(document.node_at, braces))
    ]


def _definition_of(name: str) -> bytes:
    return re.escape(encode(name)) + rb"\s*\((?:[^(){};]|\([^(){};]*\))*+\)[\w\s]*[{:]"


def _takes(function: Function, count: int) -> bool:
    kinds = [parameter.kind for parameter in function.parameters if parameter.text != "void"]
    most = count if "variadic_parameter_declaration" in kinds else len(kinds)
    return kinds.count("parameter_declaration") <= count <= most


def launch_bounds(kernel: Kernel) -> int | None:
    """The most threads that a block may have, if that is a constant."""
    unit, text = kernel.unit, kernel.bounds
    if text is None:
        return None
    names = unit.units.project.index(CudaNames)
    scratch = parse(Source(unit.document.path, encode(f"int value = {text};"), "cuda"))
    flow = CudaFlow(unit, None)
    for word in set(re.findall(r"[A-Za-z_]\w*", text)):
        if known := names.lookup(unit, word, None):
            flow.variables.declare(word, known)
    declarator = next(scratch.find("init_declarator"), None)
    resolver = Resolver(names)
    value = resolver.facts.fold(resolver.resolve(flow.read(declarator and declarator.field("value"))))
    return None if value is None else int(value)
