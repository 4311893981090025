"""Triton kernels, and how they read and write through their parameters."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.host.imports import defined_in, in_library, is_jit
from kernpatch.analysis.host.pointers import Access, Use, worst
from kernpatch.analysis.host.python import (
    argument,
    arguments,
    called,
    functions_named,
    parameters,
)
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project
from kernpatch.syntax.tokens import word_set

_STORES = re.compile(r"(\w*descriptor_)?store|scatter|atomic_\w+")
_LOADS = re.compile(r"(\w*descriptor_)?load|gather")
# Calls whose result is still an address.
_ADDRESSES = word_set(
    """make_block_ptr make_tensor_descriptor _experimental_make_tensor_descriptor advance multiple_of
    max_contiguous where to cast reshape broadcast_to expand_dims trans permute ravel view"""
)


Term = frozenset[str]  # the parameters in one term of a sum
_PLAIN: set[Term] = {frozenset()}


@dataclass
class Pointer:
    """What a kernel does with one parameter."""

    access: Use = None  # None if it is no address
    moves: bool = False  # it reaches more than the first element
    offsets: set[str] = field(default_factory=set)  # the parameters that go into its addresses
    terms: set[Term] = field(default_factory=set)  # what is added to it
    returned: bool = False


def is_kernel(project: Project, function: Function) -> bool:
    """Under `@triton.jit`, or given to it later: `kernel = triton.jit(kernel)`."""
    document = function.node.document
    later = map(document.node_at, document.once(_compiled_later).get(function.name, ()))
    return any(it and is_jit(project, it) for it in (*function.node.fields("decorators"), *later))


def _compiled_later(document: Document) -> dict[str, list[int]]:
    """For each name in `jit(name)`, the opening brackets."""
    found = defaultdict(list)
    for call in re.finditer(rb"jit(\()\s*(\w+)\s*[,)]", document.source.data):
        found[call[2].decode()].append(call.start(1))
    return found


class TritonKernels:
    """One for a repository: `project.index(TritonKernels)`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._pointers: dict[Function, dict[str, Pointer]] = {}

    def named(self, callee: Node) -> Function | None:
        """The only one of its `candidates`."""
        found = self.candidates(callee)
        return found[0] if len(found) == 1 else None

    def candidates(self, callee: Node) -> list[Function]:
        """The `@triton.jit` functions that `callee` may name, here or in the files that it is imported from."""
        places = defined_in(self.project, callee) or [(callee.document, callee.text)]
        named = (it for home, name in places for it in functions_named(home, name.rpartition(".")[2]))
        return [it for it in named if is_kernel(self.project, it)]

    def pointers(self, kernel: Function) -> dict[str, Pointer]:
        """For each parameter, in order."""
        if kernel not in self._pointers:
            names = [name.text for _, name in parameters(kernel)]
            self._pointers[kernel] = {name: Pointer("unknown", True) for name in names}  # if it calls itself
            self._pointers[kernel] = _Trace(self, kernel, names).pointers()
        return self._pointers[kernel]


class _Trace:
    """Follows the parameters of one kernel through its variables, in no order."""

    def __init__(self, kernels: TritonKernels, kernel: Function, names: list[str]) -> None:
        self.kernels, self.kernel, self.names = kernels, kernel, names
        self.roots = defaultdict(set, {name: {name} for name in names})  # where an address may start
        self.feeds = defaultdict(set, {name: {name} for name in names})  # all that a value is computed from
        self.sums: dict[str, set[Term]] = {name: {frozenset((name,))} for name in names}
        self.assigned: set[str] = set()
        assignments = [
            (name.text, value)
            for node in kernel.body.find("Assign", "AugAssign", "AnnAssign")
            if (value := node.field("value"))
            for target in node.fields("targets") + node.fields("target")
            for name in target.find("Name")
        ]
        for name, value in assignments * 2:  # the second pass sees what a loop carries round
            self.assigned.add(name)
            self.roots[name] |= self._bases(value)
            self.feeds[name] |= self._inputs(value)
            self.sums[name] = self.sums.get(name, set()) | self._terms(value)

    def pointers(self) -> dict[str, Pointer]:
        found = {name: Pointer() for name in self.names}
        for node in self.kernel.body.find("Call", "Return"):
            if node.kind == "Return":
                for base in self._bases(node):
                    found[base].returned = True
                continue
            for address, effect in self._effects(node):
                for base in self._bases(address):
                    pointer = found[base]
                    pointer.access = worst((pointer.access, effect.access))
                    pointer.moves |= effect.moves or address.text != base or base in self.assigned
                    pointer.offsets |= (effect.offsets | self._inputs(address)) - {base}
                    pointer.terms |= (effect.terms | self._terms(address)) - {frozenset((base,))}
        return found

    def _bases(self, node: Node) -> set[str]:
        """The parameters that the address at `node` may start from: no factor of a product is one."""
        found: set[str] = set()
        stack = [node]
        while stack:
            top = stack.pop()
            if top.kind == "Name":
                found |= self.roots.get(top.text, set()) if top.role != "keyword" else set()
            elif top.kind == "Comparison" or (
                top.kind == "BinaryOperation" and operator(top) not in ("+", "-")
            ):
                continue
            elif top.kind != "Call" or called(top) in _ADDRESSES:
                stack += top.children
            elif not _is_builtin(top):
                stack += [value for value, pointer in self._handed(top).values() if pointer.returned]
        return found

    def _inputs(self, node: Node) -> set[str]:
        """The parameters that `node` is computed from, short of what is loaded from memory."""
        found: set[str] = set()
        stack = [node]
        while stack:
            top = stack.pop()
            if top.kind == "Name":
                found |= self.feeds.get(top.text, set()) if top.role != "keyword" else set()
            elif top.kind != "Call" or not _LOADS.fullmatch(called(top)):
                stack += top.children
        return found

    def _terms(self, node: Node) -> set[Term]:
        """`node` as a sum. A block pointer has one term for each of its strides."""
        if node.kind == "Name":
            return self.sums.get(node.text, _PLAIN)
        if node.kind in ("Parenthesized", "Subscript"):
            return self._terms(node.field("value") or node.children[0])
        left, right = node.field("left"), node.field("right")
        if left and right and operator(node) in ("+", "-", "*"):
            one, other = self._terms(left), self._terms(right)
            if operator(node) != "*":
                return one | other
            return {a | b for a in one for b in other} if len(one) * len(other) < 64 else _PLAIN
        if node.kind == "Call" and called(node) in _ADDRESSES - {"where"}:
            first = (
                argument(node, 0, "base")
                if _is_builtin(node)
                else next(iter(node.children[0].children), None)
            )
            strides = argument(node, 2, "strides") if "make_" in called(node) else None
            steps = (strides.fields("elements") or [strides]) if strides else []
            return (self._terms(first) if first else _PLAIN) | {frozenset(self._inputs(s)) for s in steps}
        return _PLAIN

    def _handed(self, call: Node) -> dict[str, tuple[Node, Pointer]]:
        """By parameter, each argument of a helper and what the helper does with it."""
        helper = self.kernels.named(call.children[0])
        pointers = self.kernels.pointers(helper) if helper else {}
        found = {}
        for key, value, _ in arguments(call):
            name = key if isinstance(key, str) else next(iter(list(pointers)[key:]), str(key))
            found[name] = value, pointers.get(name, Pointer("unknown", True))
        return found

    def _effects(self, call: Node) -> Iterator[tuple[Node, Pointer]]:
        name = called(call)
        if _STORES.fullmatch(name) or _LOADS.fullmatch(name):
            access: Access = "read" if _LOADS.fullmatch(name) else "write"
            if not _is_builtin(call):  # a descriptor's method
                yield from ((holder, Pointer(access, True)) for holder in call.children[0].children[:1])
            elif address := argument(call, 0, "pointer", "desc", "desc_pointer"):
                yield address, Pointer(access, "descriptor" in name)
        elif name == "inline_asm_elementwise":
            yield from ((given.value, Pointer("unknown", True)) for given in arguments(call))
        elif not _is_builtin(call) and name not in _ADDRESSES:
            handed = self._handed(call)
            for value, pointer in handed.values():
                if pointer.access:
                    offsets = [self._inputs(handed[name][0]) for name in pointer.offsets & handed.keys()]
                    terms = {
                        frozenset(n for p in t & handed.keys() for n in self._inputs(handed[p][0]))
                        for t in pointer.terms
                    }
                    yield value, Pointer(pointer.access, pointer.moves, set().union(*offsets), terms)


def _is_builtin(call: Node) -> bool:
    callee = call.children[0]
    return callee.text in ("range", "min", "max", "float", "int") or in_library(callee).startswith("triton.")
