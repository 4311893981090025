"""The kernels that Python launches, and which of their parameters they write through."""

import re
from functools import cached_property

from kernpatch.analysis.host.pointers import Access, Pointers, worst
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project
from kernpatch.syntax.tokens import word_set

_STORES = re.compile(r"store|atomic_\w+")
_LOADS = frozenset(("load", "gather"))
# Calls whose result is still an address.
_ADDRESSES = word_set(
    "make_block_ptr make_tensor_descriptor advance multiple_of max_contiguous where to cast reshape"
)


def decorators(function: Function) -> list[str]:
    return [node.text.strip("@ \r\n").partition("(")[0] for node in function.node.fields("decorators")]


class Kernels:
    def __init__(self, document: Document, project: Project) -> None:
        self.document = document
        self.project = project
        self.raw = bool(document.find_words("RawKernel", "RawModule"))
        self._accesses: dict[Function, dict[str, Access | None]] = {}

    @cached_property
    def imports(self) -> str:
        return "\n".join(re.findall(r"(?m)^\s*import .*", self.document.code()))

    def is_python(self, module: str) -> bool:
        """Whether the repository has this module as Python source."""
        end = "/" + module.lstrip(".").replace(".", "/")
        return any(
            f"/{path}".endswith((f"{end}.py", f"{end}/__init__.py")) for path in self.project.snapshot.paths
        )

    def is_python_operator(self, name: str) -> bool:
        """Whether the operator `namespace::name` is defined by `torch.library.custom_op`."""
        defined = re.compile(rf"""custom_op\(\s*["']{re.escape(name)}["']""".encode())
        return any(defined.search(source.data) for source in self.project.sources(name))

    def is_built(self, module: str) -> bool:
        """Whether a `setup.py` of the repository builds an extension of this name."""
        declared = re.compile(rf"""Extension\(\s*(name\s*=\s*)?["']{re.escape(module)}["']""".encode())
        paths = (path for path in self.project.snapshot.paths if path.rpartition("/")[2] == "setup.py")
        return any((d := self.project.document(path)) and declared.search(d.source.data) for path in paths)

    @staticmethod
    def is_triton(function: Function) -> bool:
        return any(name in ("jit", "triton.jit") for name in decorators(function))

    def triton(self, callee: Node) -> Function | None:
        """The `@triton.jit` function that `callee` names, here or in the file that it is imported from."""
        name = (callee.document.qualified_name(callee) or callee.text).rpartition(".")[2]
        if not name.isidentifier():
            return None
        found = [f for f in callee.document.functions if f.name == name and self.is_triton(f)]
        if not found:
            sources = (s for s in self.project.sources(f"def {name}(") if b"triton" in s.data)
            documents = [d for s in sources for d in self.project.documents_in(s.path, "python")]
            found = [f for d in documents[:2] for f in d.functions if f.name == name and self.is_triton(f)]
        return found[0] if len(found) == 1 else None

    def triton_accesses(self, kernel: Function) -> dict[str, Access | None]:
        """For each parameter, what the kernel does at that address; None if it is no address."""
        if kernel not in self._accesses:
            names = [name.text for p in kernel.parameters if (name := p.field("name"))]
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
                elif top.kind == "BinaryOperation" and top.children[1].text.strip() not in "+-":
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
        callee, arguments = call.children[0], call.fields("args")
        name = callee.text.rpartition(".")[2]
        builtin = (call.document.qualified_name(callee) or "").startswith(
            "triton."
        ) or callee.text.startswith("tl.")
        if _STORES.fullmatch(name) or name in _LOADS:
            address = arguments[:1] if builtin else callee.children[:1]  # or a descriptor's method
            return [(node, "read" if name in _LOADS else "write") for node in address]
        if builtin or name in _ADDRESSES or name in ("range", "min", "max", "float", "int"):
            return []
        helper = self.triton(callee)
        accesses = self.triton_accesses(helper) if helper else {}
        effects: list[tuple[Node, Access]] = []
        for position, argument in enumerate(arguments):
            keyword = argument.field("keyword")
            key = keyword.text if keyword else next(iter(list(accesses)[position:]), "")
            if access := accesses.get(key, "unknown"):
                effects.append((argument.field("value") or argument, access))
        return effects

    @staticmethod
    def name_in(call: Node, position: int) -> str:
        """The kernel's name, if the call spells it out."""
        arguments = call.fields("args")
        named = [a for a in arguments if a.text.startswith("name")] or arguments[position : position + 1]
        found = re.search(r"""["'](\w+)(<.*>)?["']$""", named[0].text.rstrip(", \r\n")) if named else None
        return found[1] if found else ""

    def raw_accesses(self, name: str) -> list[Access | None]:
        """For each parameter of a CUDA kernel in this file's strings or in the repository."""
        if not name:
            return []
        documents = [*self.document.embedded, *self.project.documents("cuda", name)]
        kernel = next((f for d in documents for f in d.functions_with(name) if f.name == name), None)
        pointers = self.project.index(Pointers)
        return (
            [pointers.of_parameter(p) if "*" in p.text else None for p in kernel.parameters] if kernel else []
        )
