"""C++ that reads ATen tensors through `data_ptr`."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import argument_position, arguments, operator
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.host.cuda import (
    CudaWalk,
    declarators,
    declared_name,
    function_name,
    outside_casts,
    receiver,
)
from kernpatch.analysis.host.pointers import Pointers, outlives
from kernpatch.analysis.tensors import rules, views
from kernpatch.analysis.tensors.aten_checks import Checks, unwrapped
from kernpatch.analysis.tensors.builder import Call
from kernpatch.analysis.tensors.consumers import is_output
from kernpatch.analysis.tensors.graph import Check, Facts, Need, Value, upstream, views_of
from kernpatch.analysis.tensors.tables import TORCH, Given
from kernpatch.analysis.tensors.walker import Walker
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

POINTER_WORDS = ("data_ptr", "const_data_ptr", "mutable_data_ptr")
_TYPE = r"(?:const\s+)?(?:::)?(?:(?:at|torch)::)?Tensor\b"
_DECLARATOR = r"(?:\s+const)?\s*&{0,2}\s*\w+\s*(?:=.*)?"
_TENSOR = re.compile(_TYPE + _DECLARATOR, re.DOTALL)
_OPTIONAL = re.compile(rf"(?:const\s+)?(?:::)?(?:\w+::)?optional<\s*{_TYPE}\s*>{_DECLARATOR}", re.DOTALL)
_IN_PLACE = re.compile(
    r"_$|in_?place|update|accum|residual|state|running|param|avg|moment|step|adam|sgd|self", re.IGNORECASE
)
_STRIDE = re.compile(r"\b(\w+)\.stride\([^()]*\)(?!\s*[=!]=)")
# Seldom of the shape of the data, so its strides are not meant for them.
_OTHER_SHAPE = re.compile(r"(?i)weight|bias|gamma|beta|scale|ind(ex|ices)|idx|ids|pos|len|offsets|ptr")
_COPIES = re.compile(r"(cudaM|m)emcpy(Async)?")
_ONE_ELEMENT = re.compile(r"sizeof\((u?int\d*(_t)?|long|float|double|bool|scalar_t)\)")
_NAMESPACES = re.compile(r"(at|torch)::")


class Origin(NamedTuple):
    """What the callers of a function give it for one parameter."""

    path: str = ""  # by which a strided tensor gets there
    untraced: bool = False  # there is no path, but some caller could not be followed


class AtenWalker(Walker, CudaWalk[Value]):
    """`inputs` tells the origin of a parameter. Without it, all are strided and no check counts."""

    # `view` is left to raise its own error: only a raw pointer goes wrong in silence.
    library = replace(TORCH, consumers={})

    def __init__(
        self,
        document: Document,
        given: Given,
        project: Project,
        inputs: Callable[[Function, int], Origin] | None,
        pointers: bool = True,
    ) -> None:
        super().__init__(document, given)
        self.project, self._inputs = project, inputs
        self.checks = project.index(Checks)
        self.pointers = project.index(Pointers) if pointers else None
        self._untraced: set[Value] = set()
        self._taken: list[Value] = []  # tensors, not known to be strided, whose address is taken

    def run(self) -> None:
        words = (*POINTER_WORDS, "data", *self.given.words)
        self.walk(f for f in self.document.functions_with(*words) if not f.on_device and not f.body.damaged)
        roots = (root for tensor in self._taken for root in self.graph.unknown_roots(tensor))
        self.graph.untraced += [root for root in dict.fromkeys(roots) if root in self._untraced]

    def enter(self, function: Function, call: Call | None) -> None:
        for position, parameter in enumerate(function.parameters):
            if (name := declared_name(parameter)) is None:
                continue
            optional = bool(_OPTIONAL.fullmatch(parameter.text))
            if optional or _TENSOR.fullmatch(parameter.text):
                self._enter_tensor(function, position, name, optional)
            elif function.name == "backward" and re.search(r"\b(variable|tensor)_list\b", parameter.text):
                self.define(name, self.new(name, Facts(element=self.gradient(name))))
            else:
                self.define(name, self.new(name))

    def _enter_tensor(self, function: Function, position: int, name: Node, optional: bool) -> None:
        origin = Origin()
        if self._inputs and not self.checks.in_function(function, name.text):
            origin = self._inputs(function, position)
        suspect = bool(origin.path) or self._inputs is None
        value = self.suspect(name, f"the unchecked input `{name.text}`") if suspect else self.new(name)
        value.facts.library, value.facts.optional, value.path = "torch", optional, origin.path
        bound = self.define(name, value, statement=function.body)
        bound.suspect = suspect
        if origin.untraced:
            self._untraced.add(bound)

    def on_condition_clause(self, node: Node) -> Value:
        return self._as_condition([self.new(node), *map(self.read, node.children)][-1])

    def _as_condition(self, value: Value) -> Value:
        return self.new(value.node, Facts(checks=(Check(value, False),))) if value.facts.optional else value

    def on_pointer_expression(self, node: Node) -> Value:
        inner = self.inner(node)
        return self._held(node, inner) if inner.facts.optional and operator(node) == "*" else self.new(node)

    def _held(self, node: Node, holder: Value) -> Value:
        """The tensor in an `optional`."""
        value = self.alias(node, holder)
        value.facts = Facts(library="torch")
        return value

    def on_identifier(self, node: Node) -> Value:
        return self.use(node)

    def on_qualified_identifier(self, node: Node) -> Value:
        contiguous = node.text.endswith("MemoryFormat::Contiguous")
        plain = "None" if node.text.endswith("::nullopt") else node.text
        return self.new(node, Facts(literal="contiguous_format" if contiguous else plain))

    def on_initializer_list(self, node: Node) -> Value:
        return self.new(node, Facts(items=list(map(self.read, node.children))))

    def binary(self, node: Node, symbol: str, left: Value, right: Value) -> Value:
        if left.facts.library and symbol in ("+", "-", "*", "/"):
            return self.produce(Call(node, symbol, "add", [left, right]), self.library) or self.new(node)
        return super().binary(node, symbol, left, right)

    def on_subscript_expression(self, node: Node) -> Value:
        base, _ = self.part(node, "argument"), self.part(node, "indices")
        if not base.facts.library:
            item = self.item(base, node)
            item.made = item.facts.library is not None
            return item
        value = views.first(self, Call(node, "[]", "[]", [base]))
        value.facts.library, value.made, base.chained = "torch", True, True
        return value

    def on_compound_statement(self, node: Node) -> Value:
        with self.variables.scope():
            for child in node.children:
                self.dead &= child.kind not in ("case_statement", "labeled_statement")
                if not self.dead:
                    self.read(child)
        return self.new(node)

    def initialize(self, variable: Variable) -> None:
        value = self.part(variable.declarator, "value")
        if variable.type_node and re.search(r"optional<\s*" + _TYPE, variable.type_node.text):
            value = self.alias(variable.node, value)
            value.facts = Facts(library="torch", literal=value.facts.literal, optional=True)
        self.bind(variable.node, value, variable.declaration)

    def absent(self, node: Node) -> Value:
        return self.new(node, Facts(literal="None"))

    def on_assignment_expression(self, node: Node) -> Value:
        value, target = self.part(node, "right"), node.children[0]
        name = next(target.find("identifier"), target)
        old = self.variable(name.text) if unwrapped(target.text) == name.text else None
        if old and old.facts.optional:  # it stays an `optional`, whatever is put in
            value = self.alias(node, value)
            value.facts = Facts(library="torch", optional=True)
            return self.define(name, value)
        if target.kind == "identifier" and operator(node) == "=":
            return self.define(target, value)
        written = self.read(target)
        if written.facts.library:
            self.graph.write(written, node)
        self.escape(value)
        return value

    def on_if_statement(self, node: Node) -> Value:
        with self.variables.scope():
            return self.choose(node)

    on_conditional_expression = on_if_statement

    def on_for_statement(self, node: Node) -> Value:
        with self.variables.scope():
            return self.repeat(node, partial(self.other, node))

    on_while_statement = on_do_statement = on_for_range_loop = on_switch_statement = on_for_statement

    def on_try_statement(self, node: Node) -> Value:
        return self.branch(node, [partial(self.read, child) for child in node.children])

    def on_lambda_expression(self, node: Node) -> Value:
        """Most are the body of an `AT_DISPATCH` macro, and run where they stand."""
        self.returning(node, partial(self.run_closure, node))
        return self.new(node)

    def on_call_expression(self, node: Node) -> Value:
        callee, subject = node.children[0], receiver(node)
        method = subject is not None
        operands = [self.read(given) for given in (subject, *arguments(node)) if given]
        path = re.sub(r"(?s)^template\s+|<.*", "", callee.children[-1].text if method else callee.text)
        call = Call(node, path.rpartition("::")[2], _NAMESPACES.sub("torch::", path), operands, method)
        if result := self.given_call(call):
            return result
        if call.name in ("optional", "make_optional", "move") and len(operands) == 1 and not method:
            return self.alias(node, operands[0])
        if not (operands[0].facts.library if method else _NAMESPACES.match(path)):
            self.note(call)
            self.hand_over(call)
            return self.new(node)
        if method and call.name in ("value", "value_or") and operands[0].facts.optional:
            return self._held(node, operands[0])
        if call.name in POINTER_WORDS or (call.name == "data" and method and callee.text.endswith(">")):
            return self._pointer(call)
        if operands and call.name.endswith(("_", "_out")):
            self.graph.write(operands[0], node)
            return self.alias(node, operands[0])
        if call.name.endswith("_like") and any(v.facts.literal == "contiguous_format" for v in operands):
            call.path = "contiguous_like"
        return self.library_call(call, self.library) or self.new(node)

    def _pointer(self, call: Call) -> Value:
        tensor, node, function = call.operands[0], call.node, self.frame.function
        if self.pointers is None:
            return self.new(node)
        if not self._may_matter(tensor):
            self._taken.append(tensor)
            return self.new(node)
        access = "read" if call.name == "const_data_ptr" else self.pointers.of(node)
        if access is None:
            return self.new(node)
        if access == "unknown" and self._is_plain_input(tensor, node):
            access = "read"
        kept = access == "read" and outlives(self.project, node)
        access = "unknown" if kept else access
        if access != "read":
            self.graph.write(tensor, node, surely=access == "write")
        if tensor.copied and _is_saved(node):
            self.graph.dangling.append(node)
        name = next((value.name for value in upstream(tensor) if value.name), None)
        if not _reads_one(node) and not (
            name and self._inputs and not tensor.made and self.checks.in_function(function, name)
        ):
            need = Need(tensor, f"`{call.name}`", node, rules.contiguous, access, named=True, kept=kept)
            need.borrowed = [] if _OTHER_SHAPE.search(name or "") else self._lenders()
            self.graph.need(need)
        return self.new(node)

    def _lenders(self) -> list[Value]:
        """The tensors whose strides the function passes on, and may use for its other tensors too."""
        function, found = self.frame.function, []
        for name in _with_strides_read(function):
            if (value := self.variable(name)) is None or self.checks.rejects(function, name):
                continue
            if self._inputs and value.is_parameter:
                position = next(i for i, p in enumerate(function.parameters) if p.contains(value.node))
                value = self.suspect(value.node, "") if any(self._inputs(function, position)) else value
            found.append(value)
        return found

    def _may_matter(self, tensor: Value) -> bool:
        """To follow a pointer through kernels is slow, and only pays where some view of its memory may be copied."""
        *_, base = upstream(tensor)
        return bool(self.given.words) or tensor.copied or any(map(self.graph.of_interest, views_of(base)))

    def _is_plain_input(self, tensor: Value, pointer: Node) -> bool:
        """Whether it goes to a callee that is not in the repository, beside that callee's output."""
        function, name = self.frame.function, unwrapped(tensor.node.text.strip("()"))
        given = argument_position(outside_casts(pointer))
        if given is None:
            return False
        callee = function_name(given[0])
        if (
            not callee.isidentifier()
            or _IN_PLACE.search(callee)
            or _IN_PLACE.search(name)
            or is_output(tensor)
        ):
            return False
        if declarators(self.project, callee):
            return False
        if any(
            re.search(rf"\b{re.escape(name)}\s*[;,}})]", text) for text in _returns(self.project, function)
        ):
            return False
        declared = {n.text: p.text for p in function.parameters if (n := declared_name(p))}
        if name not in declared or _is_mutable(declared[name]):
            return False
        others = set(re.findall(r"(\w+)\s*\.\s*(?:mutable_)?data", unwrapped(given[0].parts[-1].text))) - {
            name
        }
        made_here = any((v := self.variable(o)) and v.facts.fresh for o in others)
        const = "const" in declared[name].split()
        return made_here or (const and any(_is_mutable(declared.get(o, "")) for o in others))


@remembered
def _returns(project: Project, function: Function) -> list[str]:
    return re.findall(r"\breturn\b[^;]*;?", function.body.text)


def _is_mutable(parameter: str) -> bool:
    return "&" in parameter and not re.search(r"\bconst\b", parameter)


def _is_saved(node: Node) -> bool:
    parent = outside_casts(node).parent
    return parent is not None and parent.kind in (
        "init_declarator",
        "assignment_expression",
        "return_statement",
    )


def _reads_one(node: Node) -> bool:
    """The first element is the same in any layout."""
    parent = outside_casts(node).parent
    if parent is None:
        return False
    if given := argument_position(outside_casts(node)):
        copy, at = given
        size = "".join(it.text for it in arguments(copy)[2:3])
        return at == 1 and bool(_COPIES.fullmatch(function_name(copy)) and _ONE_ELEMENT.fullmatch(size))
    first = parent.kind == "subscript_expression" and parent.children[-1].text == "[0]"
    first |= parent.kind == "pointer_expression"
    return first and not (parent.parent is not None and parent.parent.text.startswith("&"))


@lru_cache(maxsize=8)
def _with_strides_read(function: Function) -> list[str]:
    return list(dict.fromkeys(_STRIDE.findall(function.body.text)))
