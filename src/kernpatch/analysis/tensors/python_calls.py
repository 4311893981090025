"""Python's calls: PyTorch and CuPy, kernel launches, extensions, and the file's own functions."""

import re
from collections.abc import Sequence
from itertools import takewhile

from kernpatch.analysis.host import bindings, cupy, imports, python, triton
from kernpatch.analysis.host.pointers import Access
from kernpatch.analysis.host.python import PythonWalk, decorators, owner
from kernpatch.analysis.tensors import consumers, rules, views
from kernpatch.analysis.tensors.builder import Call, flatten, members
from kernpatch.analysis.tensors.extensions import demand_at
from kernpatch.analysis.tensors.graph import GRADIENT, Facts, Need, Value, upstream
from kernpatch.analysis.tensors.tables import CUPY, TORCH, Given, Library
from kernpatch.analysis.tensors.walker import Walker
from kernpatch.syntax.document import Document, Function, may_define_kernel
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project
from kernpatch.syntax.tokens import word_set

_PROPERTIES = frozenset(("T", "mT", "mH", "data", "shape", "ndim", "size", "strides"))
_FOREIGN = frozenset(("jax", "tensorflow", "pandas", "paddle", "mlx", "xarray", "scipy", "mindspore", "PIL"))
_LOADERS = re.compile(r"cpp_extension::load(_inline)?$|Builder::(jit_)?load$|ctypes::CDLL$|LoadLibrary$")
_HARMLESS = word_set("print len isinstance type id str repr hash min max range format save_for_backward")
_TRANSPARENT = frozenset(("tuple", "list", "int", "c_void_p", "Size", "reversed", "values", "int32", "int64"))


class PythonCalls(Walker, PythonWalk[Value]):
    def __init__(self, document: Document, given: Given, project: Project) -> None:
        super().__init__(document, given)
        self.project = project
        self.unsure = not document.find_words("torch", "triton")
        self._cupy = bool(document.find_words("cupy", "RawKernel"))
        self._makes_kernels = bool(document.find_words(*cupy.MAKERS))
        self.library = CUPY if self._cupy and self.unsure else TORCH
        self.globals: dict[str, Value] = {}
        self.given_permuted: set[Function] = set()  # helpers that some caller gives a transposed tensor

    def helper(self, holder: str | None, name: str) -> Function | None:
        """The last function of this name in the file, or in one of its classes."""
        found = python.functions_named(self.document, name)
        return next((function for function in reversed(found) if owner(function) == holder), None)

    @staticmethod
    def library_of(path: str) -> str | None:
        root = re.split(r"[.:]", path)[0]
        return root if root in ("torch", "cupy", "numpy") else "other" if root in _FOREIGN else None

    def tables_for(self, value: Value) -> Library | None:
        library = value.facts.library
        if library == "other" or value.facts.type or members(value) or value.facts.literal:
            return None
        return self.library if library is None else TORCH if library == "torch" else CUPY

    def _through(self, call: Call, tables: Library, library: str | None = None) -> Value | None:
        """NumPy has CuPy's tables, and its arrays stay NumPy's."""
        result = self.library_call(call, tables)
        tensor = (result.facts.element or result) if result else None
        if tensor and tensor.facts.library and library == "numpy":
            tensor.facts.library = library
        return result

    def attribute(self, node: Node, base: Value, name: str) -> Value:
        if base.facts.literal:
            return self.new(node, Facts(literal=f"{base.facts.literal}.{name}"))
        tables = self.tables_for(base)
        if tables and name in _PROPERTIES and (name != "size" or tables is CUPY):
            call = Call(node, name, name, [base], method=True)
            if result := self._through(call, tables, base.facts.library):
                return result
        if name in ("real", "imag") and tables is CUPY and base.facts.number is None:
            part = self.each(node, base, lambda x: x._replace(strides=tuple(2 * s for s in x.strides)))
            part.facts.library, part.label, part.made = base.facts.library or "cupy", f"`{name}`", True
            return part
        if name == "data" and base.facts.library == "cupy":
            return self.new(node, Facts(pointer_to=base))
        return (
            self.alias(node, base)
            if name == "ptr" and base.facts.pointer_to
            else self.field(node, base, name)
        )

    def indexed(self, node: Node, base: Value, items: Sequence[Value]) -> Value:
        tables = self.tables_for(base)
        value = views.index(self, node, base, items) if tables else None
        if value is None or tables is None:
            return self.new(node, Facts(library=base.facts.library))
        # A slice of something unknown may be a list's: `shape[:-1]`, `layers[1:]`.
        value.facts.library = base.facts.library or (tables.name if len(items) > 1 else None)
        value.label, value.made, base.chained = "`[...]`", True, True
        return value

    def operate(self, node: Node, operands: list[Value]) -> Value:
        library = next((value.facts.library for value in operands if value.facts.library), None)
        like = "contiguous_like" if library == "cupy" else "add"  # CuPy's arithmetic gives C order
        result = self.produce(Call(node, "arithmetic", like, operands), TORCH) if library != "other" else None
        result = result or self.new(node)
        result.facts.library, result.label = library, ""
        return result

    def spread(self, value: Value, starred: bool) -> list[Value]:
        """`*value`, where its length is known."""
        if not starred or value.facts.shape_of or value.facts.strides:
            return [value]
        if value.facts.items is not None:
            return value.facts.items
        return [self.new(value.node, Facts(element=self.item(value, value.node)))]

    def collect(self, node: Node, collection: Value, value: Value) -> None:
        collection.facts.element = self.either(node, [*members(collection), value])
        collection.facts.items = None
        self.escape(value)

    def on_Call(self, node: Node) -> Value:
        callee = node.field("func")
        if callee is None:
            return self.new(node)
        method = callee.kind == "Attribute"
        base = self.read(callee.children[0] if method or callee.kind == "Subscript" else callee)
        name = callee.children[-1].text if method else callee.text
        call = Call(node, name, name, [])
        for key, given, starred in python.arguments(node):
            if isinstance(key, str):
                call.keywords[key] = self.read(given)
            else:
                call.operands += self.spread(self.read(given), starred)
        if callee.kind == "Subscript":
            return self._triton(call, callee.children[0])
        if base.facts.literal:
            call.path = base.facts.literal.replace(".", "::") + (f"::{name}" if method else "")
            call.name = call.path.rpartition("::")[2]
        elif method:
            call.operands, call.method = [base, *call.operands], True
            call.path = f"{base.facts.type}::{name}" if base.facts.type else name
        self.note(call)
        if "out" in call.keywords:
            self.graph.write(call.keywords["out"], node)
        target = self.field(callee, base, name) if call.method and base.facts.type else base
        if target.facts.kernel is not None and (target is not base or not method):
            return self._raw_kernel(call, target.facts.kernel)
        result = self.given_call(call) or (
            self._method(call, base) if call.method else self._function(call, callee)
        )
        if result is None and self._cupy and _is_raw_launch(node):
            return self._raw_kernel(call, "")
        return result or self._unknown(call, callee, base)

    def _method(self, call: Call, receiver: Value) -> Value | None:
        node, name, facts = call.node, call.name, receiver.facts
        if function := self.helper(facts.type, name) if facts.type else None:
            static = "staticmethod" in decorators(function)
            return self._helper(
                function, Call(node, name, name, call.operands[static:], not static, call.keywords)
            )
        if facts.type == "cupy::RawModule" and name == "get_function":
            return self.new(node, Facts(kernel=cupy.spelled_name(node)))
        if _LOADERS.search(call.path):
            return self.new(node, Facts(type="extension"))
        if members(receiver) or facts.items is not None:
            if name == "append" and len(call.operands) == 2:
                self.collect(node, receiver, call.operands[1])
            for value in flatten(call.arguments) if name in ("update", "extend") else ():
                self.collect(node, receiver, value)
            return self.alias(node, receiver) if name in _TRANSPARENT else self.new(node)
        if name == "numpy" or (name == "get" and facts.library == "cupy"):
            return self.new(node, Facts(library="numpy"))
        if name == "as_strided" or name == "storage_offset":
            self.escape(receiver)
        tables = self.tables_for(receiver)
        if tables is None or facts.pointer_to:
            return None
        if name.endswith("_") and not name.startswith("_") and name != "requires_grad_":
            self.graph.write(receiver, node)
            return self.alias(node, receiver)
        if facts.library is None and name == "transpose" and len(call.arguments) != 2:
            tables = CUPY  # only NumPy and its kin take no axes, or all of them
            return self._through(
                call, tables, "cupy" if self.library is CUPY or self._makes_kernels else "numpy"
            )
        sized = name == "split" and any(
            a.facts.number is not None or members(a) for a in call.arguments[1:] or call.arguments
        )
        if facts.library is None and name in ("split", "copy", "type", "slice", "select", "i") and not sized:
            return None  # strings, lists and others have these too
        if name == "reshape" and tables is TORCH and self.given.reshapes:
            self.graph.need(Need(receiver, "`reshape`", node, consumers.view_rule(self, call), repairs=True))
        return self._through(call, tables, facts.library)

    def _function(self, call: Call, callee: Node) -> Value | None:
        node, path = call.node, call.path
        holder = callee.children[0].text if callee.kind == "Attribute" else None
        if "::" not in path and (function := self.helper(holder, call.name)):
            return self._helper(function, call)
        if path in ("cupy::RawKernel", "cupy::RawModule"):
            return self.new(
                node, Facts(type=path, kernel=cupy.spelled_name(node) if "Kernel" in path else None)
            )
        if _LOADERS.search(path):
            return self.new(node, Facts(type="extension"))
        if call.name in _TRANSPARENT and len(call.operands) == 1:
            return self.alias(node, call.operands[0])
        if call.name == "map" and len(call.operands) == 2 and call.operands[0].node.text in _TRANSPARENT:
            return self.alias(node, call.operands[1])
        if call.name == "dict" and not call.operands:
            return self.new(node, Facts(items=call.arguments))
        if call.name == "range":
            return self.new(node, Facts(range=(None, None, None)))
        if call.name == "len" and call.operands and call.operands[0].facts.shape_of:
            return self.new(node, Facts(rank_of=call.operands[0].facts.shape_of[0]))
        if call.name.endswith("Builder") or (holder is None and self._is_class(call.name)):
            self.hand_over(call)
            return self.new(node, Facts(type=call.name))
        library = self.library_of(path) if "::" in path else None
        if path == "einops::rearrange":
            return self._through(call, TORCH) if self.library is TORCH and not self.unsure else None
        if path.startswith("torch::ops::") and "::aten::" not in path:
            return None
        if library in ("torch", "cupy", "numpy") or path.startswith("safetensors::"):
            inplace = "inplace" in call.keywords and call.keywords["inplace"].node.text != "False"
            if (call.name.endswith("_") or inplace) and call.operands:
                self.graph.write(call.operands[0], node)
            if library == "numpy":
                call.path = path.replace("numpy::", "cupy::", 1)
            result = self._through(call, CUPY if library in ("cupy", "numpy") else TORCH, library)
            if result is None and "::distributed::" in path:
                self.hand_over(call)
            return result or self.new(node, Facts(library=library if library != "torch" else None))
        return self.new(node, Facts(library=library)) if library else None

    def _is_class(self, name: str) -> bool:
        return (
            f"class {name}".encode() in self.document.source.data
            and self.helper(name, "__init__") is not None
        )

    def _helper(self, function: Function, call: Call) -> Value | None:
        if any(layout.permuted for value in call.arguments for layout in value.known or ()):
            self.given_permuted.add(function)
        result = None if triton.is_kernel(self.project, function) else self.follow(function, call)
        if result:
            result.made = bool(result.facts.library)
        return result

    def _unknown(self, call: Call, callee: Node, base: Value) -> Value:
        if call.name in _HARMLESS or re.match(r"log(ger|ging)?\b", callee.text):
            if call.name == "save_for_backward":
                self.hand_over(call)
            return self.new(call.node)
        arguments = flatten(call.arguments)
        pointers = [value.facts.pointer_to for value in arguments if value.facts.pointer_to]
        if pointers and not (call.method and call.name in ("append", "add", "get", "pop", "setdefault")):
            tensors = [(tensor, consumers.guess_access(tensor, call)) for tensor in pointers]
            consumers.launch(self, call.node, f"`{call.name}` (through `data_ptr`)", tensors, arguments)
        elif any(map(self._from_gradient, arguments)) and self._is_extension(call, callee, base):
            self._extension(call, arguments)
        known = call.method and base.facts.library
        if not known:
            self.hand_over(call)
        return self.new(
            call.node, Facts(library=base.facts.library if known and base.facts.library != "torch" else None)
        )

    def _extension(self, call: Call, arguments: Sequence[Value]) -> None:
        """A gradient needs a copy unless the extension's source shows that it takes any layout."""
        positional = takewhile(lambda value: not python.is_starred(value.node), call.operands[call.method :])
        keys: dict[Value, int | str] = {value: position for position, value in enumerate(positional)}
        keys.update({value: keyword for keyword, value in call.keywords.items()})
        for value in filter(self._from_gradient, arguments):
            demand = demand_at(self.project, call.node, keys[value]) if value in keys else None
            if demand and not any(demand):
                continue
            access = consumers.guess_access(value, call, output=False)
            if demand and (demand.access == "write" or (demand.access == "read" and not demand.hidden)):
                access = demand.access
            elif call.name.endswith("_") and value is arguments[0]:
                access = "write"
            strides = [t for a in arguments for t, _ in a.facts.strides if t.storage & value.storage]
            rule = rules.anything if strides else rules.contiguous
            title = f"the extension's `{bindings.called_name(call.node)}`"
            self.graph.need(Need(value, title, call.node, rule, access, strides=strides))

    def _is_extension(self, call: Call, callee: Node, base: Value) -> bool:
        if call.path.startswith("torch::ops::"):
            return not imports.is_python_operator(self.project, "::".join(call.path.split("::")[2:4]))
        if base.facts.type == "extension":
            return True
        if "::" in call.path and not call.method:
            module = call.path.rpartition("::")[0].replace("::", ".")
            named = (
                bindings.EXTENSION.search(module)
                or re.search(r"backward|bwd", call.name)
                or (callee.kind == "Attribute" and re.search(r"_grad(_|$)", call.name))
                or imports.is_built(self.project, module)
            )
            if imports.is_python_name(self.project, callee.document, f"{module}.{call.name}"):
                return False
            return self._is_bound(call) or (
                bool(named) and not re.search(r"(^|\.)[A-Z][a-z]\w*(\.\w+)?$", callee.text)
            )
        # A module that is loaded later, into a global.
        holder = callee.children[0].text if callee.kind == "Attribute" else ""
        loaded = re.search(r"(_C|cuda|_cpp|_ext|_op|(cuda|ext)_module|_kernels|backend)$", holder)
        if loaded:
            return call.name != "apply"
        return (callee.kind == "Call" or not imports.is_defined(self.project, call.name)) and self._is_bound(
            call
        )

    def _is_bound(self, call: Call) -> bool:
        name = bindings.called_name(call.node)
        return any(binding.name == name for binding in self.project.index(bindings.bindings))

    def _from_gradient(self, value: Value) -> bool:
        for _ in range(32):
            if any(v.label.startswith(GRADIENT) for v in upstream(value)):
                return True
            strided = [source for source in value.sources if self.graph.strided(source)]
            if not strided:
                return False
            value = strided[0]
        return False

    def _triton(self, call: Call, kernel: Node) -> Value:
        """`kernel[grid](...)`. Without the kernel's source, that form could be any lookup of a function."""
        kernels = self.project.index(triton.TritonKernels)
        function = kernels.named(kernel)
        index = call.node.children[0].text.removeprefix(kernel.text)
        hinted = index == "[grid]" or self.document.find_words("triton") or "kernel" in kernel.text.lower()
        if function is None and not (hinted and re.search(r"grid|,|lambda", index)):
            self.hand_over(call)
            return self.new(call.node)
        pointers = kernels.pointers(function) if function else {}
        names = list(pointers)
        # After `*args` of unknown length, or `**kwargs`, positions tell nothing.
        plain = [i for i, v in enumerate(call.operands) if v.facts.element or python.is_starred(v.node)]
        plain += [i for i, part in enumerate(call.node.fields("args")) if part.text.startswith("**")]
        known = min([*plain, len(names)])
        given = [(names[i] if i < known else None, v) for i, v in enumerate(call.operands)]
        given += call.keywords.items()
        tensors: list[tuple[Value, Access]] = []
        # Where the kernel is at hand, a guess at what it writes is not good enough.
        near = function is not None or self.document.once(_has_kernels)
        steps: dict[Value, Sequence[Value] | None] = {}
        for name, value in given:
            pointer = pointers.get(name or "")
            access = pointer.access if pointer else "unknown" if near else consumers.guess_access(value, call)
            if access and value.facts.number is None and not value.facts.strides and not value.facts.literal:
                tensors.append((value, access))
                if pointer:
                    steps[value] = consumers.triton_steps(value, pointer, given)
        consumers.launch(
            self, call.node, f"the Triton kernel `{kernel.text}`", tensors, call.arguments, steps
        )
        return self.new(call.node)

    def _raw_kernel(self, call: Call, name: str) -> Value:
        packed = call.keywords.get("args") or (call.arguments[2] if len(call.arguments) > 2 else None)
        arguments = (packed.facts.items or []) if packed else []
        accesses = cupy.accesses(self.project, self.document, name)
        tensors: list[tuple[Value, Access]] = []
        for position, argument in enumerate(arguments):
            value = argument.facts.pointer_to or argument
            access = (
                accesses[position] if len(accesses) == len(arguments) else consumers.guess_access(value, call)
            )
            if access and value.facts.number is None and not value.facts.strides:
                if not argument.facts.pointer_to:  # only CuPy's arrays can be passed as they are
                    for view in upstream(value):
                        view.facts.library = "cupy"
                tensors.append((value, access))
        consumers.launch(self, call.node, f"the RawKernel `{name or call.name}`", tensors, arguments)
        return self.new(call.node)


def _is_raw_launch(call: Node) -> bool:
    """`kernel((blocks,), (threads,), (x, y))`."""
    parts = cupy.raw_call(call)
    return parts is not None and all(part.kind == "Tuple" for part in parts)


def _has_kernels(document: Document) -> bool:
    return b"jit" in document.source.data and may_define_kernel(document.source.data)
