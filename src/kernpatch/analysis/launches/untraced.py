"""Where the tracing of launches ends."""

import re
from collections.abc import Iterator
from itertools import chain

from kernpatch.analysis.kernels import Kernel, kernels_in
from kernpatch.analysis.launches.cuda_calls import LAUNCH_WORDS
from kernpatch.analysis.launches.index import (
    host_files,
    in_module,
    kernels_of,
    launches_in,
    launches_named_like,
    loads_in,
    may_be_loaded,
    naming,
    sees_only_rival,
)
from kernpatch.analysis.launches.types import Load
from kernpatch.analysis.macros import Unit, Units
from kernpatch.analysis.rust import files_defining
from kernpatch.model.outcome import Site
from kernpatch.model.source import decode, encode
from kernpatch.syntax import unreadable
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project
from kernpatch.syntax.tokens import scan

# Calls that name a kernel without launching it.
_QUERY = re.compile(r"(?:cuda|hip)(?:Func|Occupancy)\w+|decltype|sizeof|\w*SET_SHARED_MEMORY_LIMIT")
_RAW_DRIVER = re.compile(rb"cuModuleGetFunction|module::get_function|SourceModule|get_kernel\(")
_UNKNOWN = "the kernel launched here is not known; `wrappers` in the configuration can name its loader"
_MAY_LAUNCH = re.compile(r"(?i)launch|load|kernel|func|dispatch|exec|run|call|fetch")


def untraced_uses(project: Project, kernel: Kernel) -> list[Site]:
    """Places that may launch the kernel, but where no launch could be traced."""
    name, hosts = kernel.name, host_files(project)
    traced = {node for launch in launches_named_like(project, kernel) for node in launch.origins}
    loads = (
        [load for path in hosts for load in loads_in(project, path)] if may_be_loaded(project, name) else []
    )
    known = traced | {load.kernel_node for load in loads if load.kernel_node}
    sites = unread_uses(project, name)
    for document in filter(None, (project.document(source.path) for source in naming(project, name, kernel))):
        offsets = (
            _in_cuda(project, document, kernel)
            if document.language == "cuda"
            else _quoted(project, document, kernel)
        )
        if document.language != "cuda":
            offsets = chain(offsets, *(_in_string(it, kernel) for it in document.embedded))
        nodes = [node for node in known if node.document.path == document.path]
        sites += [
            document.site(at, f"`{name}` is named here, but no launch could be traced")
            for at in offsets
            if not any(node.start <= at < node.end for node in nodes)
        ]
    sites += [
        load.node.document.site(load.node, f"`{name}` is loaded here, but no launch could be traced")
        for load in loads
        if not load.listed and kernel in kernels_of(project, load) and not _is_launched(load, traced)
    ]
    for path in hosts if kernel.extern_c else ():
        for launch in launches_in(project, path):
            fits = launch.arguments is None or len(launch.arguments) == len(kernel.parameters)
            if launch.kernel is None and fits and (launch.module is None or in_module(kernel, launch.module)):
                sites.append(launch.listed_at.document.site(launch.listed_at, _UNKNOWN))
    return list(dict.fromkeys(sites))


def unread_uses(project: Project, name: str) -> list[Site]:
    """The files that hold the name, in UTF-16 or UTF-32 too, and cannot be parsed."""
    word = re.compile(rb"\b%s\b" % re.escape(encode(name)))
    return [
        Site(path, 0, f"this file names `{name}`, but {reason}")
        for path, reason in project.cached(dict[str, str], _unreadable).items()
        if word.search((project.snapshot.read(path) or b"").replace(b"\0", b""))
    ]


def _unreadable(project: Project) -> dict[str, str]:
    return {source.path: reason for source in project.sources() if (reason := unreadable(source))}


def _is_launched(load: Load, traced: set[Node]) -> bool:
    """A loader with a cache may load one name in several places, of which a launch knows one."""
    document = load.node.document
    function = document.function_at(load.node.start)
    scope = function.node if function else load.node
    near = (node for node in traced if node.document is document and scope.contains(node))
    twin = any(node is not load.node and node.text == load.node.text for node in near)
    return (load.node in traced or twin) and (load.kernel_node is None or load.kernel_node in traced)


def _in_cuda(project: Project, document: Document, kernel: Kernel) -> Iterator[int]:
    unit = project.index(Units).of(document)
    if sees_only_rival(unit, kernel):
        return
    rivals = [other for other in kernels_in(project, document.path) if other.name == kernel.name]
    sees = kernel.unit in unit.visible or any(map(unit.holds, ("__global__", *LAUNCH_WORDS)))
    sees = sees or any(it.holds(kernel.name) and it.holds("__global__") for it in unit.visible)  # a prototype
    if sees and (kernel in rivals or not rivals):
        yield from _uses(unit, kernel.name)


def _in_string(document: Document, kernel: Kernel) -> Iterator[int]:
    """Where CUDA source in a string names a kernel that it can see."""
    for at in document.find_words(kernel.name) if document.path == kernel.document.path else ():
        node = None if document.comments_in(at, at) else document.node_at(at)
        if (
            node
            and node.kind == "identifier"
            and node.enclosing("compound_statement")
            and not document.on_device(at)
        ):
            call = node.enclosing("call_expression")
            if not (call and _QUERY.fullmatch(call.children[0].text)):
                yield at


def _quoted(project: Project, document: Document, kernel: Kernel) -> Iterator[int]:
    """Where Rust or Python gives the name to a call that may load it. With a raw driver, anywhere."""
    data = document.source.data
    raw = _RAW_DRIVER.search(data)
    in_python = document.path in (kernel.document.path, *host_files(project)) or b"cupy" in data
    loadable = kernel.extern_c if document.language == "rust" else in_python
    for found in re.finditer(rb"[\"']" + re.escape(encode(kernel.name)) + rb"[\"'\\<]", data):
        if document.comments_in(found.start(), found.end()):
            continue
        node = document.node_at(found.start()) if loadable and not raw else None
        call = node.enclosing("call_expression", "macro_invocation", "Call") if node else None
        while call and node and call.children[0].contains(node):  # `"name".into()`
            call = call.enclosing("call_expression", "macro_invocation", "Call")
        callee = re.split(r"[.:]", call.children[0].text)[-1] if call else ""
        if raw or _may_launch(project, callee):
            yield found.start()


def _may_launch(project: Project, callee: str) -> bool:
    """By its name. A Rust function of the project must also stand in a file about CUDA."""
    if not _MAY_LAUNCH.search(callee) or callee in ("has_func", "load_ptx"):
        return False
    homes = [project.snapshot.read(path) or b"" for path in files_defining(project, "fn", callee)]
    return not homes or any(re.search(rb"(?i:cuda|ptx)|\bcu[A-Z]|\bcust\b", data) for data in homes)


def _uses(unit: Unit, name: str) -> Iterator[int]:
    """Where C++ names a kernel, other than to declare it or to ask about it."""
    for at in unit.document.find_words(name):
        line = unit.data.rfind(b"\n", 0, at) + 1
        token = next((token for token in scan(unit.data, line) if token.end > at), None)
        if token is None or token.start > at or re.match(rb"\s*#\s*(?!\s|define)", unit.data[line:at]):
            continue  # a comment, or a directive such as `#include`
        start = max(unit.data.rfind(mark, 0, at) for mark in (b";", b"{", b"}")) + 1
        before = [decode(word) for word in re.findall(rb"\w+", unit.data[start:at])]
        if token.kind == "string":
            if "cuModuleGetFunction" in before:
                yield at
            continue
        declares = {"__global__", "template", *unit.macros_with("__global__")}.intersection(before)
        member = unit.data[start:at].rstrip().endswith((b".", b"->"))
        if not (declares or member or any(map(_QUERY.fullmatch, before)) or _is_variable(unit, name, at)):
            yield at


def _is_variable(unit: Unit, name: str, at: int) -> bool:
    """Whether the function around `at` has a variable with the kernel's name, such as `sum`."""
    function = unit.document.function_at(at)
    names = (node for node in function.node.find("identifier") if node.text == name) if function else ()
    return any(n.role == "declarator" and n.parent and n.parent.kind != "function_declarator" for n in names)
