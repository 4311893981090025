"""Rust's calls and types: candle and tch, `Result` and `Option`, closures, and the file's own functions."""

import re
from functools import partial

from kernpatch.analysis.host.rust import ON_ERROR, SAME, UNWRAPS, RustWalk, wraps
from kernpatch.analysis.rust import (
    callee,
    elements,
    is_result,
    method_call,
    next_call,
    owner,
    resolve,
    returns,
    segments,
)
from kernpatch.analysis.tensors.builder import Call, members
from kernpatch.analysis.tensors.graph import Facts, Value
from kernpatch.analysis.tensors.rust_file import Names
from kernpatch.analysis.tensors.tables import CANDLE, CANDLE_0_11, CANDLE_FUNCTIONS, TORCH, Given, lookup
from kernpatch.analysis.tensors.walker import Walker
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node
from kernpatch.syntax.tokens import word_set

_WRAPPERS = word_set("Option Box Arc Rc Result Mutex RwLock RefCell Cow")
_LISTS = frozenset(("Vec", "VecDeque"))
_UNWRAPS = UNWRAPS | {"unwrap_or_else"}
_SAME = SAME | word_set(
    """as_mut as_deref borrow borrow_mut into take lock iter iter_mut into_iter rev collect as_slice to_vec
    as_tensor skip"""
)
_PICKS = frozenset(("first", "last", "get", "pop"))
# Where no declaration is in sight, a layer is known by the names that models give it.
_LINEAR_NAME = re.compile(r"(\w+_)?(linear|proj|projection|dense|fc|head|classifier)_?\d*")
_PLAIN_TENSOR = re.compile(r"(\w+::)*(\w*Result<\s*(\w+::)*Tensor\s*(,.*)?>|Tensor)", re.DOTALL)


class RustCalls(Walker, RustWalk[Value]):
    def __init__(self, document: Document, given: Given, names: Names) -> None:
        super().__init__(document, given)
        self.names = names
        self.library = TORCH if names.library == "tch" else CANDLE_0_11 if given.candle >= (0, 11) else CANDLE
        self._closures: list[Node] = []

    # Types

    def typed(self, node: Node, path: str) -> Value:
        crate, name = path.partition("::")[0], path.rpartition("::")[2]
        if name not in ("Tensor", "Var") or path in self.names.fields:
            return self.new(node, Facts(type=path or None))
        ours = crate in (name, "crate", "super", "tch") or "candle" in path
        return self.new(node, Facts(library=self.library.name if ours else "other"))

    def declared(self, node: Node) -> Value:
        """A value of the type at `node`."""
        arguments = node.field("type_arguments")
        inner = [a for a in arguments.children if a.kind != "lifetime"] if arguments else []
        name = segments(node.text)[-1]
        if node.kind == "tuple_type":
            return self.new(node, Facts(items=[self.declared(child) for child in node.children]))
        if node.kind == "array_type" or (node.kind == "generic_type" and inner and name in _LISTS):
            return self.new(node, Facts(element=self.declared((inner or node.children)[0])))
        if node.kind in ("reference_type", "dynamic_type", "abstract_type"):
            return self.declared(node.children[-1])
        if inner and (name in _WRAPPERS or is_result(name)):
            value = self.declared(inner[0])
            value.facts.optional |= name == "Option"
            value.fallible = is_result(name)
            return value
        if node.kind == "primitive_type":
            return self.new(node, Facts(number=self.symbols.named(self.graph.clock)))
        return self.typed(node, resolve(node.text, node) if name != "_" else "")

    def inform(self, value: Value, declared: Value) -> Value:
        """`value`, with what a declaration adds to it."""
        facts, told = value.facts, declared.facts
        if not (facts.library or facts.type or facts.literal or facts.closure or members(value)):
            facts.library, facts.type = told.library, told.type
            if told.number is not None and facts.number is None:
                facts.number = self.size(value)
            if members(declared) and not facts.shape_of:
                facts.items, facts.element = told.items, told.element
        return value

    def member(self, node: Node, base: Value, name: str) -> Value:
        declared = self.names.fields.get(base.facts.type or "", {}).get(name)
        return self.field(node, base, name, (lambda: self.declared(declared)) if declared else None)

    # Result

    def wrapped(self, value: Value | None, name: str = "") -> Value | None:
        """Every operation of candle returns a `Result`; of tch, those that start with `f_`."""
        if value and (value.facts.library or members(value)):
            value.fallible = name.startswith("f_") if self.library is TORCH else name != "detach"
        return value

    def unwrapped(self, node: Node, source: Value, fallible: bool = False) -> Value:
        value = self.alias(node, source)
        value.fallible = fallible
        if source.fallible and source.node.start == node.start:
            value.unwrap = source.unwrap + self.document.text(source.node.end, node.end).strip()
            value.made, source.chained = source.made, True
        return value

    # Calls

    def invoke(self, closure: Node, arguments: list[Value]) -> Value:
        if closure in self._closures or len(self._closures) > 4:
            return self.new(closure)
        self._closures.append(closure)
        try:
            return self.returning(closure, partial(self.run_closure, closure, arguments))
        finally:
            self._closures.pop()

    def on_call_expression(self, node: Node) -> Value:
        function, given = callee(node)[0], elements(node.parts[-1])
        if method := method_call(node):
            receiver, name = self.read(method.receiver), method.name.text
            if name in ("map", "and_then") and len(given) == 1 and given[0].kind == "closure_expression":
                return self._mapped(node, name, receiver, given[0])
            call = Call(node, name, name, [receiver, *map(self.read, given)], method=True)
            result = self._method(call)
        else:
            path = resolve(function.text, function)
            call = Call(node, path.rpartition("::")[2], path, list(map(self.read, given)))
            result = self._function(call, self.variable(function.text))
        if result is None:
            self.hand_over(call)
            for argument, value in zip(given, call.arguments, strict=False):
                if argument.text.startswith("&mut") and value.facts.library:
                    self.graph.write(value, node, surely=False)
        return result or self.new(node)

    def _mapped(self, node: Node, name: str, receiver: Value, closure: Node) -> Value:
        many = receiver.facts.element or receiver.facts.range
        given = self.item(receiver, node) if many and not receiver.fallible else self.alias(node, receiver)
        given.fallible = False
        result = self.branch(node, (lambda: self.invoke(closure, [given]), lambda: None))
        value = self.alias(node, result)
        value.fallible = receiver.fallible
        if many and not receiver.fallible:
            return self.new(node, Facts(element=value))
        value.made = name == "and_then" and receiver.fallible and result.made
        result.chained |= value.made  # the copy follows the chain, not the closure
        return value

    def _method(self, call: Call) -> Value | None:
        node, name, receiver = call.node, call.name, call.operands[0]
        facts = receiver.facts
        if name in _UNWRAPS or name in ON_ERROR:
            return self.unwrapped(node, receiver, fallible=name in ON_ERROR and receiver.fallible)
        if name in ("apply", "apply_t") and len(call.operands) > 1 and not facts.type:
            forward = "forward" if name == "apply" else "forward_t"
            return self._method(
                Call(node, forward, forward, [call.operands[1], receiver, *call.operands[2:]], True)
            )
        unseen = name == "forward" and not (facts.type or facts.library or facts.closure)
        if unseen and _LINEAR_NAME.fullmatch(receiver.node.text.rpartition(".")[2].strip()):
            facts.type = "Linear"
        if facts.type:
            call.path = f"{facts.type}::{name}"
        elif facts.library == self.library.name:
            call.path = f"Tensor::{name}"
        if result := self.given_call(call):
            return self._as_used(result)
        if facts.type and (result := self._helper(call, facts.type)):
            return result
        if name in _SAME or (name == "transpose" and len(call.operands) == 1):
            value = self.alias(node, receiver)
            value.made = name == "clone" and receiver.made and not receiver.fallible
            receiver.chained |= value.made
            return value
        if name == "unwrap_or" and len(call.operands) == 2:
            return self.alias(node, self.either(node, call.operands))
        if name == "push" and len(call.operands) == 2:
            self.escape(call.operands[1])
            facts.items, facts.element = None, self.either(node, [*members(receiver), call.operands[1]])
            return self.new(node)
        if name in _PICKS and facts.element and facts.element.facts.type:
            return self.alias(node, facts.element)
        if name == "enumerate":
            pair = [self.new(node), self.item(receiver, node)]
            return self.new(node, Facts(element=self.new(node, Facts(items=pair))))
        if facts.shape_of and name in ("dims", "len"):
            return (
                self.alias(node, receiver)
                if name == "dims"
                else self.new(node, Facts(rank_of=facts.shape_of[0]))
            )
        if counted := re.fullmatch(r"(?:dims|size)(\d)", name):
            tensor = self.of_rank(facts.shape_of[0] if facts.shape_of else receiver, int(counted[1]))
            sizes = [self.size_of(tensor, dim, node) for dim in range(int(counted[1]))]
            return sizes[0] if len(sizes) == 1 else self.new(node, Facts(items=sizes))
        return self._layer(call) if facts.type else self._tensor_method(call)

    def _layer(self, call: Call) -> Value | None:
        """Only entries that name the type apply: `self.rope(x)` is not candle's `rope`."""
        if call.name == "forward_t":
            call.name, call.path = "forward", call.path.removesuffix("_t")
        short = "::".join(call.path.split("::")[-2:])
        if short not in self.library.consumers and short not in self.library.producers:
            return None
        # A crate's own `Linear` or `QMatMul` wraps candle's. Its own cache is another thing altogether.
        crate = call.path.partition("::")[0]
        own_cache = call.name == "append" and not crate.startswith(("candle", "KvCache", "RotatingKvCache"))
        if crate in self.names.fields or own_cache:
            return None
        return self.wrapped(self.library_call(call, self.library))

    def _tensor_method(self, call: Call) -> Value | None:
        receiver, name = call.operands[0], call.name
        if (
            receiver.fallible
            or receiver.facts.library == "other"
            or members(receiver)
            or name in CANDLE_FUNCTIONS
        ):
            return None
        if self.library is TORCH:
            call.name = call.path = name.removeprefix("f_")
            if name.endswith("_"):
                self.graph.write(receiver, call.node)
                return self.alias(call.node, receiver)
            if call.name == "view" and len(call.operands) == 1:
                return None  # ndarray's
        elif name == "set" and receiver.facts.library:
            call.path = "Var::set"
        elif name == "i" and len(call.operands) == 2 and call.operands[1].facts.library:
            call.name = call.path = "index_select"
        return self.wrapped(self.library_call(call, self.library), name)

    def _function(self, call: Call, variable: Value | None) -> Value | None:
        if call.path.endswith("D::Minus") and call.operands:
            return self.unary(call.node, "-", call.operands[0])
        if wraps(call.path) and len(call.operands) == 1:
            value = self.alias(call.node, call.operands[0])
            value.fallible = call.name == "Ok"
            return value
        if variable and variable.facts.closure:
            result = self.invoke(variable.facts.closure, call.operands)
            value = self.alias(call.node, result)
            value.made = result.made
            return value
        if described := self.given_call(call):
            return self._as_used(described)
        type_name = call.path.rpartition("::")[0]
        if type_name.endswith(("Module", "ModuleT")) and call.operands and call.operands[0].facts.type:
            return self._method(Call(call.node, call.name, call.name, call.operands, method=True))
        if followed := self._helper(call, None if type_name in ("", "self", "super") else type_name):
            return followed
        if call.path in self.names.fields:
            made = self.typed(call.node, call.path.partition("::")[0])
            for position, value in enumerate(call.operands if not type_name else ()):
                self.store(made, str(position), value)
            return made
        if layer := lookup(self.library.modules, call.path):
            return self.typed(call.node, layer)
        last = type_name.rpartition("::")[2]
        if not type_name and call.name in ("rms_norm", "layer_norm") and call.operands:
            # The functions that build these layers take a size.
            last, call.path = "ops" if call.operands[0].facts.library else "", f"ops::{call.name}"
        if last[:1].isupper() and last != "Tensor":
            if f"{last}::{call.name}" in self.library.consumers:
                self.consume(call, self.library)
            return self.typed(call.node, type_name) if last not in _LISTS and call.name != "forward" else None
        if last == "Tensor" or call.name in CANDLE_FUNCTIONS or last in ("ops", "utils", "candle_flash_attn"):
            if self.library is TORCH and last == "Tensor":
                call.path = f"torch::{call.name}"
            return self.wrapped(self.library_call(call, self.library), call.name)
        return None

    def _as_used(self, value: Value) -> Value:
        """Whether a function that is `given` returns a `Result` shows in what is done with it."""
        parent, then = value.node.parent, next_call(value.node)
        method = then.name.text if then else ""
        tried = parent is not None and parent.kind == "try_expression"
        value.fallible = tried or method in _UNWRAPS or method in ON_ERROR
        value.made &= value.fallible or not (parent and parent.kind == "block")
        return value

    def _helper(self, call: Call, type_name: str | None) -> Value | None:
        function = self.names.helper(type_name, call.name, call.node)
        if function is None:
            return None
        declared, followed = function.node.field("return_type"), self.follow(function, call)
        if followed is None:
            self.hand_over(call)
        value = followed or self.new(call.node)
        if declared and declared.text.replace("Result<", "").rstrip(">") == "Self":
            value.facts.type = value.facts.type or owner(function.node)
        elif declared:
            self.inform(value, self.declared(declared))
        value.fallible = is_result(returns(function.node))
        value.made = bool(_PLAIN_TENSOR.fullmatch(returns(function.node)))
        return value
