"""The names under which Python reaches C++ functions, through pybind11 or PyTorch's operator library."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernpatch.analysis.facts import remembered
from kernpatch.analysis.host.cuda import declarators
from kernpatch.analysis.host.python import arguments
from kernpatch.analysis.trials import is_test
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_REGISTERS = ("PYBIND11_MODULE", "TORCH_LIBRARY", "RegisterOperators", "py::module", "pybind11::module")
_BINDING = re.compile(
    r"""\.\s*(?:def|impl|op)\s*\(\s*(?:TORCH_SELECTIVE_NAME\(\s*)?
    "(?:\w+::)?(\w+)[^"]*"(?:\s*"[^"]*")*\)?\s*,  # the name, or a schema that starts with it
    \s*(?:[\w:]*::(?:k[A-Z]\w*|DispatchKey::\w+)\s*,\s*)?
    (?:[\w:]+\s*(?:\(\s*|<\s*(?=&)))*  # TORCH_FN(f), wrap<&f>
    &?\s*(?:\w+::)*(\w+)\s*[<>),]""",
    re.VERBOSE,
)
# How the module of an extension is usually named.
EXTENSION = re.compile(r"(^|[._])(_?C|cuda|cpp|cpu|ext|extension|kernels?|ops|backend|lib|module)$")


class Binding(NamedTuple):
    name: str  # in Python
    function: str  # in C++
    path: str


def bindings(project: Project) -> Sequence[Binding]:
    """Use as `project.index(bindings)`."""
    return [
        Binding(found[1], found[2], document.path)
        for document in project.documents("cuda", *_REGISTERS)
        for found in _BINDING.finditer(document.code())
    ]


def definitions(project: Project, name: str, count: int) -> list[Function]:
    """The host functions of this name that take `count` arguments, or more of which some may have defaults."""
    found = (mention.document.function_at(mention.start) for mention in declarators(project, name))
    named = [f for f in dict.fromkeys(found) if f and f.name == name and not f.on_device]
    exact = [function for function in named if len(function.parameters) == count]
    return exact or [function for function in named if len(function.parameters) > count]


def called_name(call: Node) -> str:
    """The `f` of `_C.f(...)`, `torch.ops.ours.f.default(...)` and `getattr(_C, "f")(...)`."""
    callee = call.children[0]
    found = re.search(
        r"""(\w+)(?:\.default|["']\s*,?\s*\))?$""", call.document.qualified_name(callee) or callee.text
    )
    return found[1] if found else ""


@remembered
def bound_functions(project: Project, name: str, count: int) -> Sequence[Function]:
    """The C++ functions that a Python call of `name` with `count` arguments may run."""
    targets = dict.fromkeys(b.function for b in project.index(bindings) if b.name == name)
    found = [function for target in targets for function in definitions(project, target, count)]
    return [function for function in found if len(function.parameters) == count] or found


def python_files(project: Project, word: str, pattern: str) -> Iterator[Document]:
    """The Python files, tests aside, that hold `word` and match `pattern`. Nothing is parsed."""
    for source in project.sources(word, matching=pattern.encode(), suffixes=(".py",)):
        if not is_test(source.path):
            yield from project.documents_in(source.path, "python")


@remembered
def is_used_in_python(project: Project, name: str) -> bool:
    return any(python_files(project, name, rf"""[."']{name}\b|import\b[\w\s,(]*\b{name}\b"""))


@remembered
def python_calls(project: Project, name: str) -> Sequence[Node]:
    """The calls of an extension's function. Where Python defines the name too, what holds it must look like one."""
    shared = any(python_files(project, f"def {name}(", ""))
    usage = re.compile(
        rf"""(?:(\w*)\)?\s*\.\s*|(["'])|(?<!def )\b){name}(?:\.default|["']\s*,?\s*\))?\s*\(""".encode()
    )
    found = []
    for document in python_files(project, name, ""):
        data = document.source.data
        for offset in document.find_words(name):
            line = data.rfind(b"\n", 0, offset) + 1
            use = next(
                (u for u in usage.finditer(data, line, offset + len(name) + 80) if u.end() > offset), None
            )
            if use is None or use.start() > offset or use[1] in (b"self", b"cls"):
                continue
            before = data[line:offset].decode(errors="replace")
            if shared and not (
                use[2] or re.search(r"\b(_C|ops)\.", before) or EXTENSION.search(before[:-1].split(" ")[-1])
            ):
                continue
            node = document.node_at(use.end() - 1)
            call = node and (node if node.kind == "Call" else node.enclosing("Call"))
            if call and called_name(call) == name:
                found.append(call)
    return found


def argument_count(call: Node) -> int:
    """0 if `*args` hides it."""
    given = arguments(call)
    return 0 if any(argument.starred for argument in given) else len(given)
