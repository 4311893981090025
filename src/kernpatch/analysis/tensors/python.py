"""Python's expressions, statements and control flow."""

import re
from collections.abc import Callable
from functools import partial

from kernpatch.analysis.tensors.builder import Call, literal, members
from kernpatch.analysis.tensors.graph import Facts, Value
from kernpatch.analysis.tensors.python_calls import GRADIENT, PythonCalls, owner
from kernpatch.analysis.tensors.python_kernels import decorators
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.tokens import word_set

_SKIPPED = word_set("ClassDef Import ImportFrom SimpleString ConcatenatedString FormattedString Annotation")


class PythonWalker(PythonCalls):
    def run(self) -> None:
        """The module's own statements go first, then `__init__`, so that the others find what they stored."""
        root = self.document.roots[0]
        functions = [f for f in self.document.functions if not self.kernels.is_triton(f)]
        functions.sort(key=lambda function: function.name != "__init__")
        self.walk([Function("<module>", "<module>", root, root), *functions])

    def is_private(self, function: Function) -> bool:
        return function.name.startswith("_") and not function.name.endswith("__") and not decorators(function)

    def is_meant_to_fail(self, call: Call) -> bool:
        for outer in call.node.ancestors():
            if outer.kind == "With" and any(
                re.search(r"[rR]aises\w*\(", i.text) for i in outer.fields("items")
            ):
                return True
            handlers = outer.fields("handlers") if outer.kind == "Try" else []
            if any(
                h.start > call.node.start and re.search(r"\.(reshape|contiguous)\(", h.text) for h in handlers
            ):
                return True
        return False

    def enter(self, function: Function, call: Call | None) -> None:
        parameters = [(p, name) for p in function.parameters if (name := p.field("name"))]
        method = owner(function) is not None and "staticmethod" not in decorators(function)
        starred = False
        for position, (parameter, name) in enumerate(parameters):
            starred |= parameter.text.startswith("*")
            given = call.get(1000 if starred else position, name.text) if call else None
            if given is None and position == 0 and method:
                given = self.new(name, Facts(type=owner(function)))
            elif given is None and position and call is None and self._is_gradient(function, name.text):
                given = self.suspect(name, f"{GRADIENT} `{name.text}`")
                given.facts.library = "torch"
                given = self.new(name, Facts(element=given)) if starred else given
            bound = self.bind(
                name, given or self._declared(parameter, called=bool(call)), statement=function.body
            )
            bound.suspect = given is not None and given.node is name and bool(given.label)

    def _is_gradient(self, function: Function, name: str) -> bool:
        """One that no decorator copies, and whose last stride the code does not look at."""
        return (
            self._is_backward(function)
            and not any(re.search(r"contig|input_guard", text) for text in decorators(function))
            and not re.search(rf"\b{name}\.stride\(-1\)\s*[!=]=\s*1", function.body.text)
        )

    def _is_backward(self, function: Function) -> bool:
        """Of a `torch.autograd.Function`, or of a custom operator: its first parameter is the context."""
        first = function.parameters[0].text.partition(":")[0].strip()
        method = function.name == "backward" and self._is_autograd(function)
        return method or ("backward" in function.name and first == "ctx")

    @staticmethod
    def _is_autograd(function: Function) -> bool:
        holder = function.node.enclosing("ClassDef")
        return holder is not None and any(base.text.endswith("Function") for base in holder.fields("bases"))

    def _declared(self, parameter: Node, called: bool) -> Value:
        annotation, default = parameter.field("annotation"), parameter.field("default")
        if called and default and default.kind in ("Integer", "UnaryOperation"):
            return self.evaluate(default)
        text = annotation.text if annotation else ""
        facts = Facts(
            optional=bool(re.search(r"Optional|None", text) or (default and default.text == "None"))
        )
        if re.search(r"(\bint|\bfloat)$", text) or (default and default.kind in ("Integer", "Float")):
            facts.number = self.symbols.named(self.graph.clock)
        elif annotation and not re.search(r"(?i)list|tuple|dict|sequence", text):
            paths = (self.document.qualified_name(n) or "" for n in annotation.find("Attribute", "Name"))
            facts.library = next(filter(None, map(self.library_of, paths)), None)
        return self.new(parameter, facts)

    def evaluate(self, node: Node) -> Value:
        handler: Callable[[Node], Value] = getattr(self, f"_{node.kind.lower()}", self._other)
        return handler(node)

    def _other(self, node: Node) -> Value:
        if node.kind not in _SKIPPED:
            for child in node.children:
                if not self.dead:
                    self.evaluate(child)
        return self.new(node)

    def _part(self, node: Node, role: str) -> Value:
        part = node.field(role)
        return self.evaluate(part) if part else self.new(node, Facts(literal="None"))

    def _value(self, node: Node) -> Value:
        return self._part(node, "value")

    def _lambda(self, node: Node) -> Value:
        """It may run at any time, and do anything with the variables that it names."""
        for name in (
            node.find("Name") if node.kind == "Lambda" or self.frame.function.name != "<module>" else ()
        ):
            if value := self.variable(name.text):
                self.escape(value)
        if node.kind == "Lambda":
            self.branch(node, (partial(self._lambda_body, node), lambda: None))
        return self.new(node)

    def _lambda_body(self, node: Node) -> None:
        with self.scope():
            for name in filter(None, (parameter.field("name") for parameter in node.find("Param"))):
                self.bind(name, self.new(name), declare=True)
            self.escape(self._part(node, "body"))

    _functiondef = _lambda
    _parenthesized = _element = _starredelement = _index = _dictelement = _value

    def _module(self, node: Node) -> Value:
        self._other(node)
        self.globals = {
            v.name: self.variable(v.name) or v for v in self.graph.bindings if v.frame is self.frame
        }
        return self.new(node)

    def _name(self, node: Node) -> Value:
        name = node.text
        if name in ("None", "Ellipsis"):
            return self.new(node, Facts(literal="None" if name == "None" else "..."))
        if self.variable(name) is None:
            if name in self.globals:
                shared = self.globals[name]
                shared.escapes = True
                return self.alias(node, shared)
            if path := self.imported(node):
                return self.new(node, Facts(literal=path))
        return self.read(node)

    def _ellipsis(self, node: Node) -> Value:
        return self.new(node, Facts(literal="..."))

    def _integer(self, node: Node) -> Value:
        return self.number(node, int(node.text, 0)) if node.text.strip("0") else self.number(node, 0)

    def _float(self, node: Node) -> Value:
        return self.number(node, self.symbols.named(node.text))

    def _tuple(self, node: Node) -> Value:
        items: list[Value] = []
        for element in node.fields("elements"):
            items += self.spread(self.evaluate(element), element.kind.startswith("Starred"))
        return self.new(node, Facts(items=items))

    _list = _dict = _tuple

    def _slice(self, node: Node) -> Value:
        low, high, step = (self._part(node, role) for role in ("lower", "upper", "step"))
        low_, high_, step_ = (None if value.facts.literal == "None" else value for value in (low, high, step))
        return self.new(node, Facts(range=(low_, high_, step_)))

    def _attribute(self, node: Node) -> Value:
        return self.attribute(node, self._value(node), node.children[-1].text)

    def _subscript(self, node: Node) -> Value:
        base = self._value(node)
        items = [self._part(element, "slice") for element in node.fields("slice")]
        facts, only = base.facts, items[0] if len(items) == 1 else None
        if only and (facts.shape_of or facts.strides or members(base)):
            return self._pick(node, base, only)
        if only and not only.facts.range and not only.facts.literal and not facts.library:
            return self.item(base, node)
        return self.indexed(node, base, items)

    def _pick(self, node: Node, base: Value, key: Value) -> Value:
        """From a list, a shape or strides."""
        facts, position = base.facts, literal(key)
        if key.facts.range:
            if any(end and literal(end) is None for end in key.facts.range):
                return self.new(node, Facts(element=self.item(base, node)))
            part = slice(*map(literal, key.facts.range))
            if facts.shape_of and facts.shape_of[1] == slice(None):
                return self.new(node, Facts(shape_of=(facts.shape_of[0], part), counts="dim"))
            if facts.items is not None and part.step != 0:
                return self.new(node, Facts(items=facts.items[part]))
            return self.alias(node, base) if facts.strides or facts.element else self.new(node)
        if facts.shape_of:
            return self.size_of(
                facts.shape_of[0], position if facts.shape_of[1] == slice(None) else None, node
            )
        if facts.strides:
            return self.new(node, Facts(strides=((facts.strides[0][0], position),)))
        if facts.items and position is not None and -len(facts.items) <= position < len(facts.items):
            return self.alias(node, facts.items[position])
        return self.item(base, node)

    def _unaryoperation(self, node: Node) -> Value:
        operand, operator = self._part(node, "expression"), node.children[0].text.strip()
        if operand.facts.library and operator == "-":
            return self.operate(node, [operand])
        return self.unary(node, operator, operand)

    def _binaryoperation(self, node: Node) -> Value:
        left, right = self._part(node, "left"), self._part(node, "right")
        operator = node.children[1].text.strip()
        if operator == "+" and any(v.facts.shape_of or v.facts.items is not None for v in (left, right)):
            return self.new(node, Facts(items=[*self.spread(left, True), *self.spread(right, True)]))
        if operator == "@":
            return self.packed(node)
        if left.facts.library or right.facts.library:
            return self.operate(node, [right] if left.facts.number is not None else [left, right])
        return self.arithmetic(node, operator, left, right)

    def _booleanoperation(self, node: Node) -> Value:
        return self.arithmetic(
            node, node.children[1].text.strip(), self._part(node, "left"), self._part(node, "right")
        )

    def _comparison(self, node: Node) -> Value:
        left, result = self._part(node, "left"), self.new(node)
        for target in node.fields("comparisons"):
            right = self._part(target, "comparator")
            left.facts.optional |= right.facts.literal == "None"
            if left.facts.library == "torch" and target.children[0].text.strip() in ("<", ">", "<=", ">="):
                result = self.operate(node, [left, right])
            elif target.children[0].text.strip() == "==":
                result = self.new(node, Facts(ranks=self.arithmetic(node, "==", left, right).facts.ranks))
        return result

    def _ifexp(self, node: Node) -> Value:
        return self.choose(
            node, self._part(node, "test"), partial(self._part, node, "body"), node.field("orelse")
        )

    _if = _ifexp

    def _call(self, node: Node) -> Value:
        return self.call(node)

    def _listcomp(self, node: Node) -> Value:
        with self.scope():
            for clause in node.find("CompFor"):
                if (target := clause.field("target")) and clause.enclosing(node.kind) is node:
                    self._bind(target, self.item(self._part(clause, "iter"), clause), None, declare=True)
            return self.new(
                node, Facts(element=self._part(node, "value" if node.kind == "DictComp" else "elt"))
            )

    _generatorexp = _setcomp = _dictcomp = _listcomp

    # Statements

    def _bind(self, target: Node, value: Value, statement: Node | None, declare: bool = False) -> None:
        inner = target.field("value")
        if target.kind == "Name":
            self.bind(target, value, declare, statement)
        elif target.kind in ("Tuple", "List"):
            parts = target.fields("elements")
            starred = any(part.kind == "StarredElement" for part in parts)
            items = (
                [self.item(value, p) for p in parts] if starred else self.unpack(value, len(parts), target)
            )
            for part, item in zip(parts, items, strict=True):
                self._bind(
                    part, self.new(part) if part.kind == "StarredElement" else item, statement, declare
                )
        elif inner and target.kind == "Attribute":
            name = target.children[-1].text
            self.store(self.evaluate(inner), name, value)
        elif inner and target.kind == "Subscript":
            self._set_item(target, self.evaluate(inner), value)
        elif inner:
            self._bind(inner, value, statement, declare)

    def _set_item(self, target: Node, base: Value, value: Value) -> None:
        keyed = re.search(r"""\[f?["'][^\]]*\]$""", target.text) and not base.facts.library
        to_save = keyed and self.document.find_words("safetensors", "save_file")
        if to_save or base.facts.items is not None or base.facts.element:
            self.collect(target, base, value)
        else:
            self.graph.write(base, target)
            if not base.facts.library:
                self.escape(value)

    def _assign(self, node: Node) -> Value:
        value = self._value(node)
        for target in node.fields("targets") or [node]:
            if inner := target.field("target"):
                self._bind(inner, value, node if node.kind != "NamedExpr" else None)
        return value

    _namedexpr = _assign

    def _annassign(self, node: Node) -> Value:
        return self._assign(node) if node.field("value") else self.new(node)

    def _augassign(self, node: Node) -> Value:
        self._value(node)
        target = self._part(node, "target")
        if target.node.kind == "Name" and (target.facts.number is not None or target.facts.items is not None):
            self.bind(target.node, self.new(node))
        else:
            self.graph.write(target, node)
        return target

    def _assert(self, node: Node) -> Value:
        self.assume(self._part(node, "test"), True)
        return self.new(node)

    def _return(self, node: Node) -> Value:
        self.leave(self._value(node))
        return self.new(node)

    def _yield(self, node: Node) -> Value:
        self.escape(self._value(node))
        return self.new(node)

    def _raise(self, node: Node) -> Value:
        self.dead = True
        return self.new(node)

    def _break(self, node: Node) -> Value:
        self.leave(None, loop=True)
        return self.new(node)

    _continue = _break

    def _for(self, node: Node) -> Value:
        collection, target = self._part(node, "iter"), node.field("target")

        def body() -> None:
            if target:
                self._bind(target, self.item(collection, target), None)
            self._part(node, "test")
            self._part(node, "body")

        self.loop(node, body, node.field("iter"))
        return self._part(node, "orelse")

    _while = _for

    def _try(self, node: Node) -> Value:
        def normal() -> Value:
            self._part(node, "body")
            return self._part(node, "orelse")

        self.branch(
            node, [normal, *(partial(self._part, handler, "body") for handler in node.fields("handlers"))]
        )
        dead, self.dead = self.dead, False
        self._part(node, "finalbody")
        self.dead |= dead
        return self.new(node)

    _trystar = _try

    def _withitem(self, node: Node) -> Value:
        self._part(node, "item")
        if (alias := node.field("asname")) and (name := alias.field("name")):
            self._bind(name, self.new(name), None)
        return self.new(node)

    def _match(self, node: Node) -> Value:
        self._part(node, "subject")
        return self.branch(
            node, [lambda: None, *(partial(self._part, case, "body") for case in node.fields("cases"))]
        )
