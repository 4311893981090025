"""Python host code as terms."""

from collections.abc import Iterator
from functools import partial

from kernpatch.analysis.launches.flow import Action, Flow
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
from kernpatch.analysis.scalars import NUMPY_SCALARS, DataType
from kernpatch.model.arithmetic import SYMBOLS
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node

_INT = DataType("i64")  # CuPy passes Python's own numbers as 64-bit
_FLOAT = DataType("f64")
_FILLED = ("zeros", "ones", "empty")  # float64 unless told otherwise
_SAMPLED = ("linspace", "random.rand", "random.randn")  # float64 too, and told by keyword only
_USUAL_NAMES = {"cp": "cupy", "np": "numpy"}  # in a fragment without its imports
_ARRAYS = (*_FILLED, "full", "arange", "array", "asarray", "ascontiguousarray", *_SAMPLED)


def owner(node: Node) -> str | None:
    block = node.enclosing("ClassDef")
    name = block.field("name") if block else None
    return name.text if name else None


def summarize(function: Function) -> Summary:
    flow = PythonFlow(function)
    for node in function.parameters:
        if name := node.field("name"):
            annotation = node.field("annotation")
            kind = {"int": _INT, "float": _FLOAT}.get(annotation.children[-1].text) if annotation else None
            parameter = Term(
                "parameter", name.text, (), name, kind, owner(node) if name.text == "self" else None
            )
            flow.summary.parameters.append(parameter)
            flow.declare(name.text, parameter)
            if default := node.field("default"):
                flow.summary.defaults[parameter] = flow.read(default)
    flow.read(function.body)
    return flow.finish(NEVER)


def _library(node: Node) -> tuple[str, str]:
    """`("cupy", "zeros")` for `cp.zeros`."""
    library, _, name = (node.document.qualified_name(node) or "").partition(".")
    return _USUAL_NAMES.get(library, library), name


def _dtype(node: Node | None) -> str | None:
    if node is None or node.kind == "SimpleString":
        return NUMPY_SCALARS.get(node.text.strip("'\"")) if node else None
    library, name = _library(node)
    return NUMPY_SCALARS.get(name) if library in ("cupy", "numpy") else None


class PythonFlow(Flow):
    """Python has no block scopes, so variables are assigned and never declared."""

    def changed_in(self, node: Node) -> Iterator[str]:
        for found in node.find("AssignTarget", "AugAssign", "AnnAssign"):
            yield from (name.text for name in found.children[0].find("Name") if name.text != "self")

    def assign(self, name: str, value: Term, node: Node | None) -> None:
        self.variables[name] = Term("local", name, (value,), node)

    # Values

    def on_Integer(self, node: Node) -> Term:
        return number(int(node.text, 0), node, _INT.scalar)

    def on_Float(self, node: Node) -> Term:
        return number(float(node.text), node, _FLOAT.scalar)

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

    def on_BinaryOperation(self, node: Node) -> Term:
        left, symbol, right = node.children
        return self._operate(symbol.kind, self.read(left), self.read(right), node)

    on_BooleanOperation = on_BinaryOperation

    def _operate(self, kind: str, left: Term, right: Term, node: Node) -> Term:
        if kind == "Add" and {bare(left).op, bare(right).op} & {"text", "concat"}:
            return Term("concat", None, (left, right), node)
        return operator(SYMBOLS[kind], left, right, node=node) if kind in SYMBOLS else unknown(node)

    def on_Comparison(self, node: Node) -> Term:
        left, tests = self.read(node.children[0]), []
        for target in node.children[1:]:
            right = self.inner(target)
            tests.append(self._operate(target.children[0].kind, left, right, target))
            left = right
        return all_of(tests)

    def on_UnaryOperation(self, node: Node) -> Term:
        symbol = {"Minus": "neg", "Not": "not"}.get(node.children[0].kind)
        return operator(symbol, self.inner(node), node=node) if symbol else unknown(node)

    def on_IfExp(self, node: Node) -> Term:
        test, then, otherwise = (self.read(node.field(role)) for role in ("test", "body", "orelse"))
        return choice(test, then, otherwise, node)

    def on_Tuple(self, node: Node) -> Term:
        items = [
            Term("many") if item.kind == "StarredElement" else written(self.inner(item), item.children[-1])
            for item in node.children
        ]
        return record(items, node)

    def on_List(self, node: Node) -> Term:
        return Term("array", None, self.on_Tuple(node).args, node)

    on_Parenthesized = on_Expr = on_Else = on_SubscriptElement = on_Index = Flow.inner

    def on_Lambda(self, node: Node) -> Term:
        def run() -> Term:
            for parameter in node.find("Param"):
                self.assign(parameter.children[0].text, unknown(parameter), parameter)
            return self.read(node.field("body"))

        return self.closure(node, run)

    def on_ListComp(self, node: Node) -> Term:
        def run() -> Term:
            for loop in node.find("CompFor"):
                self._store(loop.field("target") or loop.children[0], unknown(loop))
            return self.other(node)

        return self.closure(node, run)

    on_SetComp = on_DictComp = on_GeneratorExp = on_ListComp

    def on_AsName(self, node: Node) -> Term:
        self._store(node.children[0], unknown(node))
        return unknown(node)

    def on_NamedExpr(self, node: Node) -> Term:
        self._store(node.children[0], value := self.inner(node))
        return value

    # Calls

    def on_Call(self, node: Node) -> Term:
        function, given = node.children[0], node.fields("args")
        nodes: dict[str | int, Node] = {}
        for position, argument in enumerate(given):
            keyword = argument.field("keyword")
            nodes[keyword.text if keyword else position] = argument.children[-1]
        values = {key: written(self.read(value), value) for key, value in nodes.items()}
        if any(argument.text.startswith("*") for argument in given):
            return unknown(node)
        if (known := self._library_call(node, function, nodes, values)) is not None:
            return known
        grid, block, listed = (
            values.get(i) or values.get(k) for i, k in enumerate(("grid", "block", "args"))
        )
        subject = self.read(function)
        if grid and block and listed and len(given) <= 6:
            config = configuration(grid, block, values.get("shared_mem"))
            self.launch(node, "cupy", subject, config, listed, nodes.get("stream"))
        arguments = [v if isinstance(k, int) else Term("keyword", k, (v,)) for k, v in values.items()]
        if subject.op != "field":
            return self.called(function.text, Term("call", None, (subject, *arguments), node))
        if function.children[0].text in self.variables and bare(subject.args[0]).op == "array":
            self.forget(function.children[0].text, node)  # `args.append(x)`
        return self.called(subject.data, Term("method", subject.data, (subject.args[0], *arguments), node))

    def _library_call(
        self, node: Node, function: Node, nodes: dict[str | int, Node], values: dict[str | int, Term]
    ) -> Term | None:
        library, name = _library(function)
        method = function.children[-1].text if function.kind == "Attribute" else None
        if library == "cupy" and name == "RawModule":
            return Term("module", None, (), node)
        kernel = values.get(0 if method == "get_function" else 1) or values.get("name")
        if kernel and (method == "get_function" or (library == "cupy" and name == "RawKernel")):
            module = (
                self.read(function.children[0])
                if method == "get_function"
                else Term("module", None, (), node)
            )
            self.summary.loads.append(Term("handle", None, (kernel, module), node))
            return self.summary.loads[-1]
        if 0 in values and (scalar := _dtype(function)):
            return Term("cast", None, (values[0],), node, DataType(scalar))
        if 0 in values and function.text in ("int", "float") and len(values) == 1:
            return Term("cast", None, (values[0],), node, _INT if function.text == "int" else _FLOAT)
        if 0 in values and library == "math" and name in ("sqrt", "log2", "ceil", "floor"):
            whole = name in ("ceil", "floor")
            return Term("cast", None, (operator(name, values[0]),), node, _INT if whole else _FLOAT)
        if 0 in values and function.text == "len":
            return Term("method", "len", (values[0],), node, _INT)
        if library == "cupy" and name.removesuffix("_like") in _ARRAYS:
            told = nodes.get("dtype") or (nodes.get(1) if name in _FILLED else None)
            scalar = _dtype(told) if told or name not in (*_FILLED, *_SAMPLED) else "f64"
            if name == "arange" and all(value.kind == "Integer" for value in nodes.values()):
                scalar = "i64"
            return Term("unknown", "array", (), told or node, DataType(scalar, True))
        if method == "astype" and (scalar := _dtype(nodes.get(0))):
            held = self.read(function.children[0])
            if (kind := bare(held).type) and kind.pointer:
                return Term("unknown", "array", (), nodes[0], DataType(scalar, True))
        return None

    # Statements

    def on_IndentedBlock(self, node: Node) -> Term:
        return self.sequence(node.children)

    on_Module = on_SimpleStatementLine = on_SimpleStatementSuite = on_IndentedBlock

    def on_FunctionDef(self, node: Node) -> Term:
        return unknown(node)

    on_ClassDef = on_Import = on_ImportFrom = on_FunctionDef

    def on_Assign(self, node: Node) -> Term:
        value = self.read(node.field("value"))
        for target in [holder.children[0] for holder in node.fields("targets")] or node.fields("target"):
            self._store(target, value)
        return unknown(node)

    on_AnnAssign = on_Assign

    def on_AugAssign(self, node: Node) -> Term:
        target, symbol, value = node.children
        self._store(
            target,
            self._operate(symbol.kind.removesuffix("Assign"), self.read(target), self.read(value), node),
        )
        return unknown(node)

    def _store(self, target: Node, value: Term) -> None:
        if target.kind == "Name":
            self.assign(target.text, value, target)
        elif target.kind == "Attribute":
            holder = owner(target) if target.children[0].text == "self" else None
            self.summary.stores.append((holder, target.children[-1].text, value))
        elif target.kind == "Subscript":
            self.forget(target.children[0].text, target)
        elif target.kind == "Parenthesized":
            self._store(target.children[0], value)
        else:
            starred = any(item.kind == "StarredElement" for item in target.children)
            for position, item in enumerate(target.children):
                part = Term("field", position, (value,), item)
                part.type = _INT if value.op == "field" and value.data == "shape" else None
                self._store(item.children[-1], unknown(item) if starred else part)

    def on_If(self, node: Node) -> Term:
        arms: list[tuple[Term | None, Action]] = []
        link: Node | None = node
        while link is not None and link.kind == "If":
            arms.append((self.read(link.field("test")), partial(self.read, link.field("body"))))
            link = link.field("orelse")
        return self.branch(node, [*arms, (None, partial(self.read, link))])

    def on_For(self, node: Node) -> Term:
        items = self.read(node.field("iter"))

        def run() -> Term:
            if target := node.field("target"):
                self._store(target, Term("index", None, (items, unknown(target)), target))
            return self.read(node.field("body"))

        return self.repeat(node, run)

    on_While = on_For

    def on_ExceptHandler(self, node: Node) -> Term:
        return self.conditional(node, unknown(node), node.field("body"), None)

    on_MatchCase = on_ExceptHandler

    def on_Assert(self, node: Node) -> Term:
        self.facts.append(Fact(self.read(node.field("test")), "assert", node))
        return unknown(node)

    def on_Return(self, node: Node) -> Term:
        return self.give(self.inner(node))

    def on_Raise(self, node: Node) -> Term:
        return NEVER

    on_Continue = on_Raise
