"""Program ids of Triton kernels that are multiplied into a pointer."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from kernpatch import Fix, Function, Node, Outcome, Present, Refusal

_ACCESSES = ("load", "store", "make_block_ptr", "make_tensor_descriptor")
_NEEDS_32_BITS = re.compile(r"make_block_ptr|\.advance\(|descriptor")
_SEQUENCES = ("Tuple", "List")
_MESSAGE = "the program id is 32-bit and is multiplied into a pointer"


@dataclass(frozen=True)
class _Binding:
    name: str
    value: Node
    statement: Node


def widen_program_ids(function: Function) -> Iterator[Outcome]:
    kernel, document = _Kernel(function), function.node.document
    for call in (call for call, name in kernel.calls if name == "program_id"):
        flow = _Flow(kernel, call)
        if kernel.is_converted(call):
            yield Present(document.site(call, "the program id is 64-bit"))
        elif any(map(flow.is_large, kernel.addresses)):
            yield from _widen(flow)


def _widen(flow: "_Flow") -> Iterator[Outcome]:
    """Convert the id itself; where some use needs its 32 bits, each factor that it goes into."""
    call, document = flow.seed, flow.seed.document
    module = (call.field("func") or call).text.rpartition(".")[0]
    reason = (
        flow.obstacle() if module else "`program_id` is imported alone, so there is no `tl.int64` to cast to"
    )
    seeds = [call]
    if reason:
        flows = [_Flow(flow.kernel, factor) for factor in flow.factors()] if module else []
        flows = [inner for inner in flows if any(map(inner.is_large, flow.kernel.addresses))]
        seeds = [inner.seed for inner in flows if not inner.obstacle()]
        if len(seeds) < len(flows) or not flows:
            yield Refusal(document.site(call, reason))
    for seed in seeds:
        yield Fix((document.insert(seed.end, f".to({module}.int64)"),), (document.site(seed, _MESSAGE),))


class _Kernel:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.calls = [(call, _triton_name(call)) for call in function.body.find("Call")]
        self.bindings = [
            b for s in function.body.find("Assign", "AugAssign", "AnnAssign", "For") for b in _bindings(s)
        ]
        self.addresses = [
            _values_of(call)[0]
            for call, name in self.calls
            if (name in _ACCESSES or name.startswith("atomic_")) and call.fields("args")
        ]
        annotated = {name.text: p.text for p in function.parameters for name in p.fields("name")}
        self.constants = {name for name, text in annotated.items() if "constexpr" in text}
        self.wide = {name for name, text in annotated.items() if "int64" in text}
        self.pointers = {_base(address) for address in self.addresses}
        for binding in reversed(self.bindings):
            if binding.name in self.pointers and binding.statement.kind != "AugAssign":
                self.pointers.add(_base(binding.value))
        for binding in self.bindings:
            if binding.name not in self.pointers and self.is_wide(binding.value):
                self.wide.add(binding.name)

    def is_wide(self, node: Node) -> bool:
        return any(
            _converts(part) or (part.kind == "Name" and part.text in self.wide) for part in _operands(node)
        )

    def is_converted(self, node: Node) -> bool:
        """Whether `node` is made 64-bit at once, or under the name that it is given."""
        return any(b.value is node and b.name in self.wide for b in self.bindings) or any(
            _converts(outer) for outer in node.ancestors() if outer.kind == "Call"
        )

    def is_static(self, statement: Node) -> bool:
        """Whether no loop or run-time condition stands around it."""
        tests = (
            outer.field("test") or outer
            for outer in statement.ancestors()
            if outer.kind in ("If", "For", "While")
        )
        names = (name for test in tests for name in (test.find("Name") if test.role == "test" else [test]))
        return all(name.text in self.constants or name.text in ("None", "True", "False") for name in names)


class _Flow:
    """The names that one value flows into, and those that hold it times something."""

    def __init__(self, kernel: _Kernel, seed: Node) -> None:
        self.kernel = kernel
        self.seed = seed
        self.derived: set[str] = set()
        self.large: set[str] = set()
        known = -1
        while known < (known := len(self.derived) + len(self.large)):
            self.derived.update([b.name for b in kernel.bindings if self.depends(b.value)])
            self.large.update([b.name for b in kernel.bindings if self.is_large(b.value)])

    def depends(self, node: Node) -> bool:
        return any(n is self.seed or (n.kind == "Name" and n.text in self.derived) for n in _operands(node))

    def is_large(self, node: Node) -> bool:
        return any(
            (n.kind == "Name" and n.text in self.large) or self._is_product(n) for n in _operands(node)
        )

    def factors(self) -> Iterator[Node]:
        """The operands that carry it into a product and can take a `.to(...)`."""
        for product in filter(self._is_product, self.kernel.function.body.find("BinaryOperation")):
            sides = (
                side
                for side in product.children
                if side.kind in ("Name", "Parenthesized", "Subscript", "Call")
            )
            yield from [side for side in sides if self.depends(side)][:1]

    def obstacle(self) -> str | None:
        for call, name in self.kernel.calls:
            if any(map(self._is_wider, _narrow_arguments(call, name, self.kernel.function))):
                taker = name or (call.field("func") or call).text
                return f"it also goes into the offsets of `{taker}` on line {call.line}, which must be 32-bit"
        # Triton refuses a variable whose type changes in a loop or differs between branches.
        assigned = defaultdict(list)
        for binding in self.kernel.bindings:
            if binding.name in self.derived - self.kernel.pointers and binding.statement.kind != "For":
                assigned[binding.name].append(binding)
        for name, bindings in assigned.items():
            plain = (
                b for b in bindings if b.statement.kind != "AugAssign" and not self.kernel.is_wide(b.value)
            )
            narrow = any(not _is_float(b.value) and not self.depends(b.value) for b in plain)
            if narrow and (
                later := next((b for b in bindings[1:] if not self.kernel.is_static(b.statement)), None)
            ):
                return f"`{name}` would change its type on line {later.statement.line}, which Triton refuses"
        return None

    def _is_wider(self, node: Node) -> bool:
        return self.depends(node) and _base(node) not in self.kernel.pointers

    def _is_product(self, node: Node) -> bool:
        multiplies = (
            node.kind == "BinaryOperation" and getattr(node.field("operator"), "kind", "") == "Multiply"
        )
        return multiplies and self.depends(node) and not self.kernel.is_wide(node)


def _triton_name(call: Node) -> str:
    function = call.field("func")
    module, _, name = ((function and call.document.qualified_name(function)) or "").rpartition(".")
    return name if module in ("triton.language", "tl") else ""


def _values_of(call: Node) -> list[Node]:
    return [argument.field("value") or argument for argument in call.fields("args")]


def _narrow_arguments(call: Node, name: str, function: Function) -> list[Node]:
    """The offsets of block pointers and descriptors, and all that goes to a helper which uses them."""
    given, called = _values_of(call), (call.field("func") or call).text
    if name in ("make_block_ptr", "advance"):
        named = [a for a in call.fields("args") if getattr(a.field("keyword"), "text", "") == "offsets"]
        return named or given[3 if name == "make_block_ptr" else 1 :][:1]
    if "descriptor_" in called or (not name and called.endswith((".load", ".store", ".advance"))):
        return [value for value in given if value.kind in _SEQUENCES or value.kind == "Parenthesized"]
    helpers = (
        (f for f in function.node.document.functions_with(called) if f.name == called) if not name else ()
    )
    return given if any(_NEEDS_32_BITS.search(helper.body.text) for helper in helpers) else []


def _bindings(statement: Node) -> Iterator[_Binding]:
    value = statement.field("value") or statement.field("iter")
    for target in (*statement.fields("targets"), *statement.fields("target")) if value else ():
        assert value is not None
        names = list(target.find("Name"))
        paired = (
            value.kind in _SEQUENCES and statement.kind == "Assign" and 1 < len(names) == len(value.children)
        )
        for position, name in enumerate(names):
            own = (value.children[position].field("value") or value.children[position]) if paired else value
            yield _Binding(name.text, own, statement)


def _base(address: Node) -> str:
    """The name that a sum starts with, which for an address is its pointer."""
    while address.kind in ("BinaryOperation", "Parenthesized", "Subscript", "Arg") and address.children:
        address = address.field("left") or address.field("value") or address.children[0]
    return address.text if address.kind == "Name" else "?"


def _operands(node: Node) -> Iterator[Node]:
    """The parts of `node` whose integer type decides its own. A load or a conversion has a type of its own."""
    pending = [node]
    while pending:
        node = pending.pop()
        if node.kind != "Comparison" and node.role not in ("attr", "keyword", "test"):
            yield node
            if not (node.kind == "Call" and _method(node) in (*_ACCESSES, "to", "cast")):
                pending += node.children


def _method(call: Node) -> str:
    function = call.field("func")
    return getattr(function.field("attr") or function, "text", "") if function else ""


def _converts(node: Node) -> bool:
    converts = node.kind == "Call" and _method(node) in ("to", "cast")
    return converts and any("int64" in argument.text for argument in node.fields("args"))


def _is_float(value: Node) -> bool:
    """A value that a wider integer would not widen."""
    return any(part.kind == "Float" for part in value.walk()) or "float" in value.text
