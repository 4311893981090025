"""Python host code as terms."""

from collections.abc import Iterator, Sequence

from kernpatch.analysis import expressions
from kernpatch.analysis.host import cupy
from kernpatch.analysis.host.imports import USUAL_IMPORTS, in_library
from kernpatch.analysis.host.python import PythonWalk, argument, arguments, parameters, self_type
from kernpatch.analysis.launches.flow import Flow
from kernpatch.analysis.launches.terms import (
    NEVER,
    Fact,
    Summary,
    Term,
    all_of,
    bare,
    choice,
    configuration,
    number,
    operator,
    record,
    unknown,
    written,
)
from kernpatch.analysis.launches.wrappers import Wrappers
from kernpatch.analysis.scalars import NUMPY_SCALARS, DataType
from kernpatch.model.arithmetic import SYMBOLS
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node

_INT = DataType("i64")  # CuPy passes Python's own numbers as 64-bit
_FLOAT = DataType("f64")
_OPERATORS = set(SYMBOLS.values()) - {"**"}  # `render` has no powers
_FILLED = ("zeros", "ones", "empty")  # float64 unless told otherwise
_SAMPLED = ("linspace", "random.rand", "random.randn")  # float64 too, and told by keyword only
_ARRAYS = (*_FILLED, "full", "arange", "array", "asarray", "ascontiguousarray", *_SAMPLED)


def summarize(function: Function, wrappers: Wrappers) -> Summary:
    flow = PythonFlow(function, wrappers)
    for node, name in parameters(function):
        annotation = node.field("annotation")
        kind = {"int": _INT, "float": _FLOAT}.get(annotation.children[-1].text) if annotation else None
        parameter = Term(
            "parameter", name.text, (), name, kind, self_type(node) if name.text == "self" else None
        )
        flow.summary.parameters.append(parameter)
        flow.variables.declare(name.text, parameter)
        if node.text.startswith("*") and not node.text.startswith("**"):
            flow.summary.pack = parameter
        if default := node.field("default"):
            flow.summary.defaults[parameter] = flow.read(default)
    flow.read(function.body)
    flow.summary.gives_kernel = bool(flow.summary.loads) and not flow.summary.launches
    return flow.finish(NEVER)


def _library(node: Node) -> tuple[str, str]:
    """`("cupy", "zeros")` for `cp.zeros`."""
    library, _, name = in_library(node).partition(".")
    return USUAL_IMPORTS.get(library, library), name


def _dtype(node: Node | None) -> str | None:
    if node is None or node.kind == "SimpleString":
        return NUMPY_SCALARS.get(node.text.strip("'\"")) if node else None
    library, name = _library(node)
    return NUMPY_SCALARS.get(name) if library in ("cupy", "numpy") else None


class PythonFlow(Flow, PythonWalk[Term]):
    def __init__(self, function: Function | None, wrappers: Wrappers) -> None:
        super().__init__(function)
        self._wrappers = wrappers

    def changed_in(self, node: Node) -> Iterator[str]:
        for found in node.find("AssignTarget", "AugAssign", "AnnAssign"):
            yield from (name.text for name in found.children[0].find("Name") if name.text != "self")

    def assign(self, name: str, value: Term, node: Node | None) -> None:
        """A variable does not keep its type."""
        self.variables.put(name, Term("local", name, (value,), node))

    # Values

    def literal(self, node: Node, value: int | float, scalar: str | None = None) -> Term:
        return number(value, node, (_INT if isinstance(value, int) else _FLOAT).scalar)

    def on_SimpleString(self, node: Node) -> Term:
        return Term("text", node.text.lstrip("rRuU").strip("'\""), (), node)

    def on_FormattedString(self, node: Node) -> Term:
        parts = [
            Term("text", part.text, (), node)
            if part.kind == "FormattedStringText"
            else self.read(part.children[0])
            for part in node.children
        ]
        return Term("concat", None, tuple(parts), node)

    def on_Name(self, node: Node) -> Term:
        if node.text in ("True", "False"):
            return number(int(node.text == "True"), node, "bool")
        return self.variables.get(node.text) or Term("name", node.text, (), node)

    def on_Attribute(self, node: Node) -> Term:
        holder, name = node.children[0], node.children[-1].text
        if name == "itemsize":
            inner = holder.fields("args")[0].children[-1] if holder.fields("args") else None
            kind = inner or holder.field("func")
            if kind is not None and (scalar := _dtype(kind)):
                return Term("sizeof", None, (Term("type", scalar, (), kind),), node)
        return Term("field", name, (self.read(holder),), node, _INT if name in ("size", "ndim") else None)

    def on_Subscript(self, node: Node) -> Term:
        holder = self.read(node.children[0])
        kind = _INT if holder.op == "field" and holder.data == "shape" and ":" not in node.text else None
        return Term("index", None, (holder, self.inner(node)), node, kind)

    def binary(self, node: Node, symbol: str, left: Term, right: Term) -> Term:
        if symbol == "+" and {bare(left).op, bare(right).op} & {"text", "concat"}:
            return Term("concat", None, (left, right), node)
        return operator(symbol, left, right, node=node) if symbol in _OPERATORS else unknown(node)

    def on_Comparison(self, node: Node) -> Term:
        left, tests = self.read(node.children[0]), []
        for target in node.children[1:]:
            right = self.inner(target)
            tests.append(self.binary(target, expressions.operator(target), left, right))
            left = right
        return all_of(tests)

    def unary(self, node: Node, symbol: str, operand: Term) -> Term:
        return super().unary(node, symbol, operand) if symbol in ("-", "not") else unknown(node)

    def on_IfExp(self, node: Node) -> Term:
        test, then, otherwise = (self.part(node, role) for role in self.IF)
        return choice(test, then, otherwise, node)

    def on_Tuple(self, node: Node) -> Term:
        items = [
            Term("many") if item.kind == "StarredElement" else written(self.inner(item), item.children[-1])
            for item in node.children
        ]
        return record(items, node)

    def on_List(self, node: Node) -> Term:
        return Term("array", None, self.on_Tuple(node).args, node)

    def on_Lambda(self, node: Node) -> Term:
        return self.closure(node)

    def on_ListComp(self, node: Node) -> Term:
        def run() -> Term:
            for loop in node.find("CompFor"):
                self.bind(loop.field("target") or loop.children[0], unknown(loop))
            return self.other(node)

        return self.closure(node, run)

    on_SetComp = on_DictComp = on_GeneratorExp = on_ListComp

    # Calls

    def on_Call(self, node: Node) -> Term:
        function, given = node.children[0], arguments(node)
        values = {value: written(self.read(value), value) for _, value, _ in given}
        if any(each.starred for each in given):
            return unknown(node)
        wrappers = self._wrappers.get(function.text.rpartition(".")[2], ())
        if wrapped := self.wrapped(
            node, "cupy", wrappers, [values[v] for k, v, _ in given if isinstance(k, int)]
        ):
            return wrapped
        if (known := self._library_call(node, function, values)) is not None:
            return known
        subject = self.read(function)
        if raw := cupy.raw_call(node):
            shared = argument(node, "shared_mem")
            config = configuration(values[raw.grid], values[raw.block], values[shared] if shared else None)
            self.launch(node, "cupy", subject, config, values[raw.arguments], argument(node, "stream"))
        passed = [values[v] if isinstance(k, int) else Term("keyword", k, (values[v],)) for k, v, _ in given]
        if subject.op != "field":
            return self.called(function.text, Term("call", None, (subject, *passed), node))
        if function.children[0].text in self.variables and bare(subject.args[0]).op == "array":
            self.forget(function.children[0].text, node)  # `args.append(x)`
        return self.called(subject.data, Term("method", subject.data, (subject.args[0], *passed), node))

    def _library_call(self, node: Node, function: Node, values: dict[Node, Term]) -> Term | None:
        library, name = _library(function)
        method = function.children[-1].text if function.kind == "Attribute" else None
        if library == "cupy" and name == "RawModule":
            return Term("module", None, (), node)
        loads = method == "get_function" or (library == "cupy" and name == "RawKernel")
        if loads and (kernel := cupy.name_argument(node)):
            module = (
                self.read(function.children[0])
                if method == "get_function"
                else Term("module", None, (), node)
            )
            return self.load(node, values[kernel], module)
        first = argument(node, 0)
        if first and (scalar := _dtype(function)):
            return Term("cast", None, (values[first],), node, DataType(scalar))
        if first and function.text in ("int", "float") and len(values) == 1:
            return Term("cast", None, (values[first],), node, _INT if function.text == "int" else _FLOAT)
        if first and library == "math" and name in ("sqrt", "log2", "ceil", "floor"):
            whole = name in ("ceil", "floor")
            return Term("cast", None, (operator(name, values[first]),), node, _INT if whole else _FLOAT)
        if first and function.text == "len":
            return Term("method", "len", (values[first],), node, _INT)
        if library == "cupy" and name.removesuffix("_like") in _ARRAYS:
            told = argument(node, "dtype") or (argument(node, 1) if name in _FILLED else None)
            scalar = _dtype(told) if told or name not in (*_FILLED, *_SAMPLED) else "f64"
            if name == "arange" and all(value.kind == "Integer" for value in values):
                scalar = "i64"
            return Term("unknown", "array", (), told or node, DataType(scalar, True))
        if method == "astype" and (scalar := _dtype(first)):
            held = self.read(function.children[0])
            if (kind := bare(held).type) and kind.pointer:
                return Term("unknown", "array", (), first, DataType(scalar, True))
        return None

    # Statements

    def on_IndentedBlock(self, node: Node) -> Term:
        return self.sequence(node.children)

    on_Module = on_SimpleStatementLine = on_SimpleStatementSuite = on_IndentedBlock

    def on_FunctionDef(self, node: Node) -> Term:
        return unknown(node)

    def on_AugAssign(self, node: Node) -> Term:
        target, symbol, value = node.children
        self.bind(target, self.binary(node, symbol.text[:-1], self.read(target), self.read(value)))
        return unknown(node)

    def set_attribute(self, target: Node, value: Term) -> None:
        holder = self_type(target) if target.children[0].text == "self" else None
        self.summary.stores.append((holder, target.children[-1].text, value))

    def set_item(self, target: Node, value: Term) -> None:
        self.forget(target.children[0].text, target)

    def unpack(self, value: Term, pattern: Node, parts: Sequence[Node], exact: bool) -> Sequence[Term]:
        items = super().unpack(value, pattern, parts, exact)
        for item in items if exact and value.op == "field" and value.data == "shape" else ():
            item.type = _INT
        return items

    def on_ExceptHandler(self, node: Node) -> Term:
        return self.conditional(node, unknown(node), node.field("body"), None)

    on_MatchCase = on_ExceptHandler

    def on_Assert(self, node: Node) -> Term:
        self.facts.append(Fact(self.part(node, "test"), "assert", node))
        return unknown(node)
