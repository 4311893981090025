"""The values of a Triton function: what each name is bound to, which are pointers, and how wide the integers are."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.host.imports import in_library
from kernpatch.analysis.host.python import argument, arguments, called, parameters
from kernpatch.analysis.host.triton import TritonKernels
from kernpatch.analysis.values import Solver
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

SEQUENCES = ("Tuple", "List")
_LOOPS = ("For", "While")
_ACCESS = re.compile(r"load|store|atomic_\w+|make_block_ptr|make_tensor_descriptor")
_NARROW = re.compile(r"(?:\w+\.)*(u?int(1|8|16|32)|b?float\w+)")
# The calls whose result has the type of some arguments, with the positions of those. None stands for all.
_PASSING: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("min", "max", "minimum", "maximum", "cdiv", "range", "abs")),
    **dict.fromkeys(("multiple_of", "max_contiguous", "max_constancy", "broadcast_to", "expand_dims"), (0,)),
    **dict.fromkeys(("reshape", "view", "ravel", "trans", "permute"), (0,)),
    "where": (1, 2),
}


@dataclass(frozen=True, eq=False)
class Binding:
    name: str
    statement: Node  # or the parameter
    value: Node | None  # None for a parameter; for a loop, what it runs over

    @property
    def updates(self) -> bool:
        return self.statement.kind == "AugAssign"


def language_of(call: Node) -> str | None:
    """The `tl` of `tl.load(...)`; "" if the function is imported alone; None if it is not Triton's."""
    function = call.field("func")
    module = in_library(function).rpartition(".")[0] if function else ""
    return function.text.rpartition(".")[0] if function and module == "triton.language" else None


def conversion(call: Node) -> tuple[Node, Node] | None:
    """The value and the type of `x.to(type)` and `tl.cast(x, type)`."""
    if called(call) not in ("to", "cast"):
        return None
    free = language_of(call) is not None
    value = argument(call, 0, "input") if free else call.children[0].field("value")
    dtype = argument(call, int(free), "dtype")
    return (value, dtype) if value and dtype else None


def is_wide_type(dtype: Node) -> bool:
    """A type that is not written out is the author's choice, and counts as wide."""
    return not _NARROW.fullmatch(dtype.text)


def operands(node: Node) -> list[Node]:
    """The parts whose integer type decides that of `node`. A load or a conversion has a type of its own."""
    if node.kind in ("BinaryOperation", "IfExp"):
        return [part for part in node.children if part.role in ("left", "right", "body", "orelse")]
    if node.kind in ("Parenthesized", "Subscript", "UnaryOperation"):
        return [] if operator(node) == "not" else node.fields("value") or node.fields("expression")
    if (name := called(node)) not in _PASSING:
        return []
    given = [each.value for each in arguments(node) if isinstance(each.key, int)]
    receiver = node.children[0].fields("value") if language_of(node) is None else []
    if receiver and receiver[0].text != "triton":
        given.insert(0, receiver[0])
    positions = (0,) if name in ("min", "max") and (receiver or language_of(node)) else _PASSING[name]
    return [value for position, value in enumerate(given) if positions is None or position in positions]


@remembered
def values_of(project: Project, function: Function) -> "TritonValues":
    return TritonValues(project, function)


class TritonValues:
    """Get it from `values_of`."""

    def __init__(self, project: Project, function: Function) -> None:
        self.project, self.function = project, function
        self.bindings: dict[str, list[Binding]] = defaultdict(list)
        self.made_by: dict[Node, list[Binding]] = defaultdict(list)  # by their values
        self.mentions: dict[str, list[Node]] = defaultdict(list)
        self.calls: list[Node] = []
        self._reaching: dict[Node, list[Binding]] = {}
        self._pointers: set[str] | None = None
        self._returns_wide: bool | None = None
        for parameter, name in parameters(function):
            self.bindings[name.text].append(Binding(name.text, parameter, None))
        targets: set[Node] = set()
        for node in function.body.walk():
            if node.kind == "Call":
                self.calls.append(node)
            elif node.kind in ("Assign", "AugAssign", "AnnAssign", "For"):
                for name, value in _assigned(node):
                    binding = Binding(name.text, node, value)
                    self.bindings[name.text].append(binding)
                    self.made_by[value].append(binding)
                    targets.update(() if binding.updates else (name,))
            elif node.kind == "Name" and node.role not in ("attr", "keyword") and node not in targets:
                self.mentions[node.text].append(node)

    @cached_property
    def constants(self) -> set[str]:
        """The names that are marked `constexpr`."""
        bindings = (binding for own in self.bindings.values() for binding in own)
        return {binding.name for binding in bindings if "constexpr" in _annotation(binding)}

    @cached_property
    def addresses(self) -> list[Node]:
        """What is loaded from or stored to, here or in a helper."""
        found = []
        for call in self.calls:
            if language_of(call) is not None:
                found += [argument(call, 0, "pointer", "base")] if _ACCESS.fullmatch(called(call)) else []
            elif helper := self.helper(call):
                found += [value for value, name in helper.passed(call) if name in helper.pointers]
        return list(filter(None, found))

    @property
    def pointers(self) -> set[str]:
        if self._pointers is None:
            self._pointers = set()  # what a helper that calls itself sees
            self._pointers = self.starts(self.addresses)
        return self._pointers

    def starts(self, addresses: Iterable[Node]) -> set[str]:
        """The names that these addresses start from, back to the parameters."""
        found, pending = set(), list(addresses)
        while pending:
            for name in self._bases(pending.pop()):
                if name not in found:
                    found.add(name)
                    pending += [b.value for b in self.bindings[name] if b.value and not b.updates]
        return found

    @property
    def returns_wide(self) -> bool:
        """Whatever it is given, as with a project's own 64-bit `program_id`."""
        if self._returns_wide is None:
            self._returns_wide = False  # what a helper that calls itself sees
            results = [
                it for returned in self.function.body.find("Return") for it in returned.fields("value")
            ]
            self._returns_wide = bool(results) and all(map(Widths(self, ()).is_wide, results))
        return self._returns_wide

    def is_pointer(self, node: Node) -> bool:
        return "pointer_type" in node.text[-60:] or any(name in self.pointers for name in self._bases(node))

    def helper(self, call: Node) -> "TritonValues | None":
        """The `@triton.jit` function that `call` calls. Of several definitions, the first."""
        function = call.field("func")
        if function is None or function.text in (*_PASSING, "float", "int"):
            return None
        if function.kind != "Name":
            module = function.children[0] if function.kind == "Attribute" else function
            is_own = module.kind == "Name" and module.text not in self.bindings
            if not is_own or in_library(module).partition(".")[0] in ("triton", "math"):
                return None
        found = self.project.index(TritonKernels).candidates(function)
        return values_of(self.project, found[0]) if found else None

    def passed(self, call: Node) -> Iterator[tuple[Node, str]]:
        """Each argument of a call of this function, with the name of its parameter."""
        names = [name.text for _, name in parameters(self.function)]
        for key, value, starred in arguments(call):
            name = key if isinstance(key, str) else next(iter(names[key:]), "")
            if name in names and not starred:
                yield value, name

    def reaching(self, name: Node) -> list[Binding]:
        """The bindings whose value a mention may have."""
        if name not in self._reaching:
            own, found = self.bindings.get(name.text, []), []
            for binding in map(own.__getitem__, reversed(range(bisect_right(own, name.start, key=_done_at)))):
                if not _in_other_arm(binding.statement, name):
                    found.append(binding)
                    if not binding.updates and (binding.value is None or _block(binding).contains(name)):
                        break
            # A loop carries only the variables that it finds defined.
            loops = [outer for outer in name.ancestors() if outer.kind in _LOOPS]
            for loop in (loop for loop in loops if found and not loop.contains(found[-1].statement)):
                found[-1:-1] = [b for b in own if b not in found and loop.contains(b.statement)]
            self._reaching[name] = found
        return self._reaching[name]

    @cached_property
    def uses(self) -> dict[Binding, list[Node]]:
        """The mentions that each binding reaches."""
        found = defaultdict(list)
        for name in (name for own in self.mentions.values() for name in own):
            for binding in self.reaching(name):
                found[binding].append(name)
        return found

    @cached_property
    def merges(self) -> dict[Binding, list[tuple[Binding, Binding]]]:
        """For each binding, the pairs with it of a value and what replaces that in a loop or a branch."""
        found = defaultdict(list)
        for own in self.bindings.values():
            for position, later in enumerate(own):
                region = next(self.regions(later.statement), None)
                outside = (b for b in reversed(own[:position]) if region and not region.contains(b.statement))
                if region and (earlier := next((b for b in outside if _in_scope(b, later.statement)), None)):
                    found[earlier].append((earlier, later))
                    found[later].append((earlier, later))
        return found

    def sources(self, node: Node) -> list[Node]:
        """What an integer is made from, one step back."""
        if node.kind == "Name":
            return [binding.value for binding in self.reaching(node) if binding.value]
        return operands(node)

    def regions(self, statement: Node) -> Iterator[Node]:
        """The loops and run-time conditions around it. A variable that passes through one keeps its type."""
        for outer in statement.ancestors():
            loops = outer.kind in _LOOPS and called(outer.field("iter") or outer) != "static_range"
            if loops or (outer.kind == "If" and not self.is_constant(outer.children[0])):
                yield outer

    def is_constant(self, test: Node) -> bool:
        if test.kind == "Comparison" and re.search(r"\bis (not )?None\Z", test.text):
            return True
        names = (name.text for name in test.find("Name") if name.role != "attr")
        return all(name in self.constants or name not in self.bindings for name in names) and not any(
            test.find("Call")
        )

    def _bases(self, address: Node) -> list[str]:
        """The names that an address may start from: the first term that can be a pointer."""
        if address.kind == "Name":
            return [address.text] if self._may_point.holds(address) else []
        if converted := conversion(address):
            # A loaded address has no name, and yet no later term is the pointer.
            return (self._bases(converted[0]) or [""]) if "pointer_type" in converted[1].text else []
        if address.kind != "BinaryOperation":
            return [name for part in operands(address) for name in self._bases(part)]
        added = []
        while address.kind == "BinaryOperation" and operator(address) in ("+", "-"):
            address, right = operands(address)
            added.append(right)
        return next(filter(None, map(self._bases, (address, *reversed(added)))), []) if added else []

    @cached_property
    def _may_point(self) -> Solver[Node]:
        def step(node: Node) -> Iterator[Node | bool]:
            if node.kind == "Name":
                for binding in self.reaching(node):
                    if not binding.updates and binding.statement.kind != "For":
                        yield binding.value or not re.search(
                            r"^(?!.*pointer).*(?:constexpr|int\d)", _annotation(binding)
                        )
            elif called(node) in ("make_block_ptr", "advance") or "pointer_type" in node.text[-60:]:
                yield True
            elif node.kind != "BinaryOperation" or operator(node) in ("+", "-"):
                yield from operands(node)

        return Solver(lambda node: (True if found is True else found for found in step(node) if found))


class Widths:
    """Which integers are sure to be 64-bit, if the `converted` ones are made so."""

    def __init__(self, values: TritonValues, converted: Container[Node | Binding]) -> None:
        self.values, self.converted = values, converted
        self._known: dict[Node | Binding, bool] = {}

    def is_wide(self, node: Node) -> bool:
        pending = [node]
        while pending:
            node = pending.pop()
            converted = conversion(node)
            if node in self.converted or (converted and is_wide_type(converted[1])):
                return True
            if node.kind == "Name":
                if self._all_wide(self.values.reaching(node)):
                    return True
            elif node.kind == "IfExp":
                if all(map(self.is_wide, operands(node))):
                    return True
            elif node.kind == "Call" and any(
                given.value.text.endswith(".int64") for given in arguments(node)
            ):
                return True  # `tl.zeros`, or a project's own cast
            elif node.kind == "Call" and (helper := self.values.helper(node)):
                if helper.returns_wide:
                    return True
            else:
                pending += operands(node)
        return False

    def binds_wide(self, binding: Binding) -> bool:
        if binding not in self._known:
            self._known[binding] = True  # a value that is carried round a loop keeps its type
            value = binding.value
            own = self.is_wide(value) if value else "int64" in _annotation(binding)
            self._known[binding] = own or binding in self.converted
        return self._known[binding]

    def _all_wide(self, bindings: list[Binding]) -> bool:
        plain = [binding for binding in bindings if not binding.updates]
        always = (b for b in bindings if b.updates and b.statement.enclosing("If", *_LOOPS) is None)
        if any(map(self.binds_wide, always)):
            return True
        return bool(plain) and all(map(self.binds_wide, plain))


def _annotation(binding: Binding) -> str:
    return getattr(binding.statement.field("annotation"), "text", "")


def _assigned(statement: Node) -> Iterator[tuple[Node, Node]]:
    value = statement.field("value") or statement.field("iter")
    for target in (*statement.fields("targets"), *statement.fields("target")):
        names = list(target.find("Name"))
        if value is not None:
            paired = (
                value.kind in SEQUENCES
                and statement.kind == "Assign"
                and 1 < len(names) == len(value.children)
            )
            for position, name in enumerate(names):
                yield name, value.children[position].children[0] if paired else value


def _done_at(binding: Binding) -> int:
    """Where the name starts to have this value."""
    return binding.value.end if binding.value and binding.statement.kind == "For" else binding.statement.end


def _block(binding: Binding) -> Node:
    """The code that runs only after the binding did."""
    statement = binding.statement
    inner = statement.field("body") if statement.kind == "For" else None
    return inner or statement.enclosing("IndentedBlock", "SimpleStatementSuite") or statement


def _in_scope(binding: Binding, place: Node) -> bool:
    return binding.value is None or _block(binding).contains(place)


def _in_other_arm(statement: Node, place: Node) -> bool:
    for outer in statement.ancestors():
        other = outer.field("orelse") if outer.kind == "If" else None
        if other and other.contains(place) and not other.contains(statement):
            return True
    return False
