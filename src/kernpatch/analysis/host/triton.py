"""Triton kernels, and which of their parameters they write through."""

import re

from kernpatch.analysis.expressions import operator
from kernpatch.analysis.host.pointers import Access, worst
from kernpatch.analysis.host.python import arguments, decorators, parameters
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project
from kernpatch.syntax.tokens import word_set

_STORES = re.compile(r"store|atomic_\w+")
_LOADS = frozenset(("load", "gather"))
# Calls whose result is still an address.
_ADDRESSES = word_set(
    "make_block_ptr make_tensor_descriptor advance multiple_of max_contiguous where to cast reshape"
)


def is_kernel(function: Function) -> bool:
    return any(name in ("jit", "triton.jit") for name in decorators(function))


class TritonKernels:
    """One for a repository: `project.index(TritonKernels)`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._accesses: dict[Function, dict[str, Access | None]] = {}

    def named(self, callee: Node) -> Function | None:
        """The `@triton.jit` function that `callee` names, here or in the file that it is imported from."""
        name = (callee.document.qualified_name(callee) or callee.text).rpartition(".")[2]
        if not name.isidentifier():
            return None
        found = [f for f in callee.document.functions if f.name == name and is_kernel(f)]
        if not found:
            sources = (s for s in self.project.sources(f"def {name}(") if b"triton" in s.data)
            documents = [d for s in sources for d in self.project.documents_in(s.path, "python")]
            found = [f for d in documents[:2] for f in d.functions if f.name == name and is_kernel(f)]
        return found[0] if len(found) == 1 else None

    def accesses(self, kernel: Function) -> dict[str, Access | None]:
        """For each parameter, what the kernel does at that address; None if it is no address."""
        if kernel not in self._accesses:
            names = [name.text for _, name in parameters(kernel)]
            self._accesses[kernel] = dict.fromkeys(names, "unknown")  # for a kernel that calls itself
            self._accesses[kernel] = self._trace(kernel, names)
        return self._accesses[kernel]

    def _trace(self, kernel: Function, names: list[str]) -> dict[str, Access | None]:
        roots = {name: {name} for name in names}

        def bases(node: Node) -> set[str]:
            """The parameters that the address at `node` may start from: no factor of a product is one."""
            found: set[str] = set()
            stack = [node]
            while stack:
                top = stack.pop()
                callee = top.field("func")
                if top.kind == "Name":
                    found |= roots.get(top.text, set())
                elif top.kind == "BinaryOperation" and operator(top) not in ("+", "-"):
                    continue
                elif callee is None or callee.text.rpartition(".")[2] in _ADDRESSES:
                    stack += top.children if top.kind != "Comparison" else []
            return found

        for _ in range(2):  # the second pass sees what a loop carries round
            for node in kernel.body.find("Assign", "AugAssign", "AnnAssign"):
                value = node.field("value")
                for target in node.fields("targets") + node.fields("target"):
                    for name in target.find("Name"):
                        roots.setdefault(name.text, set()).update(bases(value) if value else ())
        uses: dict[str, set[Access]] = {name: set() for name in names}
        for call in kernel.body.find("Call"):
            for address, access in self._effects(call):
                for base in bases(address):
                    uses[base].add(access)
        return {name: worst(used) for name, used in uses.items()}

    def _effects(self, call: Node) -> list[tuple[Node, Access]]:
        callee, given = call.children[0], arguments(call)
        name = callee.text.rpartition(".")[2]
        builtin = (call.document.qualified_name(callee) or "").startswith(
            "triton."
        ) or callee.text.startswith("tl.")
        if _STORES.fullmatch(name) or name in _LOADS:
            address = (
                [first.value for first in given[:1]] if builtin else callee.children[:1]
            )  # or a descriptor's method
            return [(node, "read" if name in _LOADS else "write") for node in address]
        if builtin or name in _ADDRESSES or name in ("range", "min", "max", "float", "int"):
            return []
        helper = self.named(callee)
        accesses = self.accesses(helper) if helper else {}
        effects: list[tuple[Node, Access]] = []
        for key, value, _ in given:
            parameter = key if isinstance(key, str) else next(iter(list(accesses)[key:]), "")
            if access := accesses.get(parameter, "unknown"):
                effects.append((value, access))
        return effects
