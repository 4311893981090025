"""Python's expressions, statements and control flow."""

import re
from functools import partial

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.host import triton
from kernpatch.analysis.host.bindings import python_files
from kernpatch.analysis.host.imports import copies_arguments, imported
from kernpatch.analysis.host.python import decorators, owner, parameters
from kernpatch.analysis.tensors import python_file, rules
from kernpatch.analysis.tensors.builder import Call, literal, members
from kernpatch.analysis.tensors.graph import Check, Facts, Need, Value
from kernpatch.analysis.tensors.layouts import Layout
from kernpatch.analysis.tensors.python_calls import PythonCalls
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.tokens import word_set

_SKIPPED = word_set("SimpleString ConcatenatedString FormattedString Annotation")
_TRANSPOSES = ("`transpose`", "`permute`", "`t`", "`T`", "`mT`")
_BY_COLUMNS = re.compile(rb"(?i)col(?:umn)?[-_ ]?major")


class PythonWalker(PythonCalls):
    def run(self) -> None:
        """The module's own statements go first, then `__init__`, so that the others find what they stored."""
        root = self.document.roots[0]
        # Any call may be a `RawKernel`'s, or one that the caller describes.
        anywhere = self._cupy or self.given.words or self.given.consumers or self.given.reshapes
        functions = self.document.functions if anywhere else python_file.with_consumers(self.document)
        functions = [f for f in functions if not triton.is_kernel(self.project, f)]
        functions.sort(key=lambda function: function.name != "__init__")
        self.walk([Function("<module>", "<module>", root, root), *functions])
        self._drop_undone_transposes()

    def _drop_undone_transposes(self) -> None:
        """To transpose a parameter may undo a caller's transpose. Then only the callers show the layout."""
        graph = self.graph
        for need in graph.needs:
            if not (need.result or need.named) or need.value.frame.caller or not graph.fails(need):
                continue
            made = graph.producer(need.value)
            roots = graph.unknown_roots(made.sources[0]) if made.label in _TRANSPOSES else []
            if roots and self._may_come_transposed(need, roots):
                need.rule = rules.anything
                graph.untraced += roots

    def _may_come_transposed(self, need: Need, roots: list[Value]) -> bool:
        if need.named:  # a copy would reorder the bytes that a kernel out of sight expects
            return _BY_COLUMNS.search(self.document.source.data) is not None
        function = need.value.frame.function
        plain = not owner(function) and function.name != "<module>"
        return plain and all(root.is_parameter for root in roots) and self._has_transposing_caller(function)

    def _has_transposing_caller(self, function: Function) -> bool:
        if function in self.given_permuted:
            return True
        callers = python_files(self.project, f"{function.name}(", r"\.(transpose|permute)\(|rearrange\(")
        imported_by = re.compile(rf"import\s[\w\s,(]*\b{function.name}\b")
        return any(other is not self.document and imported_by.search(other.code()) for other in callers)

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
        method = owner(function) is not None and "staticmethod" not in decorators(function)
        starred, copied = False, copies_arguments(self.project, function)
        for position, (parameter, name) in enumerate(parameters(function)):
            starred |= parameter.text.startswith("*")
            given = call.get(1000 if starred else position, name.text) if call else None
            if given and copied and self.graph.strided(given):
                given = self.each(name, given, Layout.packed)
            if given is None and position == 0 and method:
                given = self.new(name, Facts(type=owner(function)))
            elif (
                given is None
                and position
                and call is None
                and not copied
                and self._is_gradient(function, name.text)
            ):
                given = self.gradient(name)
                given.facts.optional = self._may_be_absent(function, parameter, position)
                given = self.new(name, Facts(element=given)) if starred else given
            bound = self.define(
                name, given or self._declared(parameter, called=bool(call)), statement=function.body
            )
            bound.suspect = given is not None and given.node is name and bool(given.label)

    def _is_gradient(self, function: Function, name: str) -> bool:
        """One whose last stride the code does not look at."""
        looks = rf"\b{name}\.stride\(-1\)\s*[!=]=\s*1"
        return self._is_backward(function) and not re.search(looks, function.body.text)

    def _may_be_absent(self, function: Function, parameter: Node, position: int) -> bool:
        """A gradient is None if its output was, or if the output went unused and zeros are not asked for."""
        holder = (function.node.enclosing("ClassDef") or self.document.roots[0]).text
        if re.search(r"Optional|None", parameter.text) or "set_materialize_grads(False)" in holder:
            return True
        forward = self.helper(owner(function), "forward")
        name = parameter.text.partition(":")[0].strip("*, ")
        later = position > 1 or parameter.text.startswith("*")
        used = re.search(rf"\b{re.escape(name)}\.", function.body.text)
        return later and not used and forward is not None and "None" in forward.node.text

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
            return self.read(default)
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

    def other(self, node: Node) -> Value:
        if node.kind not in _SKIPPED:
            for child in node.children:
                if not self.dead:
                    self.read(child)
        return self.new(node)

    def absent(self, node: Node) -> Value:
        return self.new(node, Facts(literal="None"))

    def on_DictElement(self, node: Node) -> Value:
        return self.inner(node)

    def on_Lambda(self, node: Node) -> Value:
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
        with self.variables.scope():
            self.escape(self.run_closure(node))

    on_FunctionDef = on_Lambda

    def on_Module(self, node: Node) -> Value:
        for statement in python_file.statements(self.document):
            if not self.dead:
                self.read(statement)
        self.globals = {
            v.name: self.variable(v.name) or v for v in self.graph.bindings if v.frame is self.frame
        }
        return self.new(node)

    def on_Name(self, node: Node) -> Value:
        name = node.text
        if name in ("None", "Ellipsis"):
            return self.new(node, Facts(literal="None" if name == "None" else "..."))
        if self.variable(name) is None:
            if name in self.globals:
                shared = self.globals[name]
                shared.escapes = True
                return self.alias(node, shared)
            if path := imported(node):
                return self.new(node, Facts(literal=path))
        return self.use(node)

    def on_Ellipsis(self, node: Node) -> Value:
        return self.new(node, Facts(literal="..."))

    def on_Float(self, node: Node) -> Value:
        return self.number(node, self.symbols.named(node.text))

    def on_Tuple(self, node: Node) -> Value:
        items: list[Value] = []
        for element in node.fields("elements"):
            items += self.spread(self.read(element), element.kind.startswith("Starred"))
        return self.new(node, Facts(items=items))

    on_List = on_Dict = on_Tuple

    def on_Slice(self, node: Node) -> Value:
        low, high, step = (self.part(node, role) for role in ("lower", "upper", "step"))
        low_, high_, step_ = (None if value.facts.literal == "None" else value for value in (low, high, step))
        return self.new(node, Facts(range=(low_, high_, step_)))

    def on_Attribute(self, node: Node) -> Value:
        return self.attribute(node, self.part(node, "value"), node.children[-1].text)

    def on_Subscript(self, node: Node) -> Value:
        base = self.part(node, "value")
        items = [self.part(element, "slice") for element in node.fields("slice")]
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

    def unary(self, node: Node, symbol: str, operand: Value) -> Value:
        if operand.facts.library and symbol == "-":
            return self.operate(node, [operand])
        return super().unary(node, symbol, operand)

    def binary(self, node: Node, symbol: str, left: Value, right: Value) -> Value:
        if symbol == "+" and any(v.facts.shape_of or v.facts.items is not None for v in (left, right)):
            return self.new(node, Facts(items=[*self.spread(left, True), *self.spread(right, True)]))
        if symbol == "@":
            return self.packed(node)
        if (left.facts.library or right.facts.library) and symbol not in ("and", "or"):
            return self.operate(node, [right] if left.facts.number is not None else [left, right])
        return super().binary(node, symbol, left, right)

    def on_Comparison(self, node: Node) -> Value:
        left, result = self.part(node, "left"), self.new(node)
        for target in node.fields("comparisons"):
            right = self.part(target, "comparator")
            left.facts.optional |= right.facts.literal == "None"
            if left.facts.library == "torch" and operator(target) in ("<", ">", "<=", ">="):
                result = self.operate(node, [left, right])
            elif left.facts.strides and literal(right) == 1 and operator(target) in ("==", "!=", ">"):
                tensor, dim = left.facts.strides[0]
                checks = (Check(tensor, operator(target) == "==", last_only=True),) if dim == -1 else ()
                result = self.new(node, Facts(checks=checks))
            elif operator(target) == "==":
                result = self.new(node, Facts(ranks=super().binary(node, "==", left, right).facts.ranks))
        return result

    def on_IfExp(self, node: Node) -> Value:
        return self.choose(node)

    def on_ListComp(self, node: Node) -> Value:
        with self.variables.scope():
            for clause in node.find("CompFor"):
                if (target := clause.field("target")) and clause.enclosing(node.kind) is node:
                    self.bind(target, self.item(self.part(clause, "iter"), clause))
            return self.new(
                node, Facts(element=self.part(node, "value" if node.kind == "DictComp" else "elt"))
            )

    on_GeneratorExp = on_SetComp = on_DictComp = on_ListComp

    # Statements

    def set_attribute(self, target: Node, value: Value) -> None:
        self.store(self.part(target, "value"), target.children[-1].text, value)

    def set_item(self, target: Node, value: Value) -> None:
        base = self.part(target, "value")
        keyed = re.search(r"""\[f?["'][^\]]*\]$""", target.text) and not base.facts.library
        to_save = keyed and self.document.find_words("safetensors", "save_file")
        if to_save or base.facts.items is not None or base.facts.element:
            self.collect(target, base, value)
        else:
            self.graph.write(base, target)
            if not base.facts.library:
                self.escape(value)

    def on_AugAssign(self, node: Node) -> Value:
        self.part(node, "value")
        target = self.part(node, "target")
        if target.node.kind == "Name" and (target.facts.number is not None or target.facts.items is not None):
            self.define(target.node, self.new(node))
        else:
            self.graph.write(target, node)
        return target

    def on_Assert(self, node: Node) -> Value:
        self.assume(self.part(node, "test"), True)
        return self.new(node)

    def on_Yield(self, node: Node) -> Value:
        self.escape(self.part(node, "value"))
        return self.new(node)

    def on_Break(self, node: Node) -> Value:
        return self.jump(node)

    def on_For(self, node: Node) -> Value:
        self.loop(node)
        return self.part(node, "orelse")

    on_While = on_For

    def on_Try(self, node: Node) -> Value:
        def normal() -> Value:
            self.part(node, "body")
            return self.part(node, "orelse")

        self.branch(
            node, [normal, *(partial(self.part, handler, "body") for handler in node.fields("handlers"))]
        )
        dead, self.dead = self.dead, False
        self.part(node, "finalbody")
        self.dead |= dead
        return self.new(node)

    on_TryStar = on_Try

    def on_Match(self, node: Node) -> Value:
        self.part(node, "subject")
        return self.branch(
            node, [lambda: None, *(partial(self.part, case, "body") for case in node.fields("cases"))]
        )
