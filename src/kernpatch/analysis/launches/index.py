"""Finds the code that may launch a kernel by its text, and reads only that."""

import posixpath
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from kernpatch.analysis.kernels import Kernel, find_kernels, kernels_in
from kernpatch.analysis.launches.build import Frame, Path, build, lifted, module_name, variants
from kernpatch.analysis.launches.cuda_calls import LAUNCH_WORDS
from kernpatch.analysis.launches.cuda_names import CudaNames
from kernpatch.analysis.launches.names import names_for
from kernpatch.analysis.launches.python_names import MAKERS
from kernpatch.analysis.launches.rust import LAUNCHERS, LOADERS
from kernpatch.analysis.launches.terms import Summary, Term, bare
from kernpatch.analysis.launches.types import Launch, Load
from kernpatch.analysis.macros import Unit, Units
from kernpatch.model.outcome import Site
from kernpatch.model.source import decode, encode
from kernpatch.syntax.document import Document
from kernpatch.syntax.project import Project
from kernpatch.syntax.tokens import scan

_CUDARC = ("LaunchConfig", "launch_builder", "CudaFunc", "LaunchAsync", "load_ptx", *LOADERS)
# Calls that name a kernel without launching it.
_QUERY = re.compile(r"(?:cuda|hip)(?:Func|Occupancy)\w+|decltype|sizeof|\w*SET_SHARED_MEMORY_LIMIT")
_MAX_WRAPPERS = 3


def launches_in(project: Project, path: str) -> list[Launch]:
    """The launches that the functions and macros of one file make."""
    return project.index(_Index).within(path)


def launches_of(project: Project, kernel: Kernel | str) -> list[Launch]:
    """The launches of a kernel, or of every kernel with that name."""
    index = project.index(_Index)
    if isinstance(kernel, Kernel):
        return [launch for launch in index.named(kernel.name) if kernel in kernels_of(project, launch)]
    return index.named(kernel.rpartition("::")[2])


def loads_in(project: Project, path: str) -> list[Load]:
    """Where a Rust or Python file asks for a kernel by name."""
    return list(project.index(_Index).loads(path))


def host_files(project: Project) -> list[str]:
    """The Rust and Python files that may load or launch kernels."""
    return project.index(_Index).host_files


def kernels_of(project: Project, launch: Launch | Load) -> list[Kernel]:
    """The kernels that a launch may mean. Of several with one name, those that its file can see."""
    if launch.kernel is None:
        return []
    found = find_kernels(project, launch.kernel)
    if "*" in launch.kernel:  # `rope_*` means `rope_f32`, and not `rope_thd_f32` too
        tight = re.compile(re.escape(launch.kernel).replace(r"\*", "(?:[^_]+|fp?8_e.m.)"))
        found = [kernel for kernel in found if tight.fullmatch(kernel.name)] or found
    places = (launch.node, *launch.via) if isinstance(launch, Launch) else (launch.node,)
    paths = {node.document.path for node in places}
    tests: list[Callable[[Kernel], bool]] = [lambda kernel: kernel.document.path in paths]
    if launch.node.document.language == "cuda":
        units = project.index(Units)
        tests.append(lambda kernel: any(kernel.unit in units.of(node.document).visible for node in places))
        tests.append(lambda kernel: any(units.of(node.document) in kernel.unit.visible for node in places))
        tests.append(lambda kernel: posixpath.dirname(kernel.document.path) in map(posixpath.dirname, paths))
    else:
        tests.insert(0, lambda kernel: in_module(kernel, launch.module))
    for test in tests if len(found) > 1 else ():
        if near := [kernel for kernel in found if test(kernel)]:
            found = near
            break
    scope = "::" + re.sub(r"\s", "", launch.kernel).lstrip(":")
    return [kernel for kernel in found if f"::{kernel.qualified}".endswith(scope)] or found


def in_module(kernel: Kernel, module: str | None) -> bool:
    """Whether the kernel's file has the module's name: `REDUCE` or `REDUCE_PTX` for `reduce.cu`."""
    stem = posixpath.basename(kernel.document.path).partition(".")[0].lower().replace("-", "_")
    return module is not None and re.sub(r"_(?:ptx|cubin|kernels?)$", "", module.lower()) == stem


def untraced_uses(project: Project, kernel: Kernel) -> list[Site]:
    """Places that name the kernel, and may launch it, but where no launch could be traced."""
    index, name = project.index(_Index), kernel.name
    traced = {
        (node.document.path, node.start, node.end) for each in index.named(name) for node in each.origins
    }
    sites = []
    for source in project.sources(name):
        document = project.document(source.path)
        if document is None:
            continue
        spans = [(start, end) for path, start, end in traced if path == source.path]
        if source.language == "cuda":
            unit = project.index(Units).of(document)
            rivals = [other for other in kernels_in(project, source.path) if other.name == name]
            offsets = [] if rivals and kernel not in rivals else list(_uses(unit, name))
        else:
            quoted = re.compile(rb"[\"']" + re.escape(encode(name)) + rb"[\"'<]")
            loading = source.path in index.host_files or b"cuLaunchKernel" in source.data
            hits = [found.start() for found in quoted.finditer(source.data)] if loading else []
            offsets = [
                at for at in hits if not document.comments_in(at, at + 1) and not _listed(document, at)
            ]
        sites += [
            document.site(at, f"`{name}` is named here, but no launch could be traced")
            for at in offsets
            if not any(start <= at < end for start, end in spans)
        ]
    for path in index.host_files if kernel.extern_c else ():
        for launch in index.within(path):
            fits = launch.arguments is None or len(launch.arguments) == len(kernel.parameters)
            if launch.kernel is None and fits and (launch.module is None or in_module(kernel, launch.module)):
                sites.append(launch.document.site(launch.node, "the kernel launched here is not known"))
    return list(dict.fromkeys(sites))


def _listed(document: Document, offset: int) -> bool:
    """Whether a name only stands in the list given to `load_ptx` or `name_expressions`."""
    line = document.source.data[max(0, offset - 400) : offset]
    return bool(re.search(rb"(?:load_ptx\s*\([^;]*|name_expressions\s*=\s*)[\[(][^\])]*\Z", line))


def _uses(unit: Unit, name: str) -> Iterator[int]:
    """Where C++ names a kernel, other than to declare it or to ask about it."""
    for at in unit.document.find_words(name):
        if unit.data[at] == 32:  # in a comment
            continue
        start = max(unit.data.rfind(mark, 0, at) for mark in (b";", b"{", b"}")) + 1
        before = [token for token in scan(unit.data, start, at + len(name) + 1) if token.start <= at]
        texts = {token.text for token in before}
        declares = texts & {"__global__", "template", *unit.macros_with("__global__")}
        in_text = (
            not before or before[-1].start != at or b'"' in unit.data[unit.data.rfind(b"\n", 0, at) : at]
        )
        loads = "cuModuleGetFunction" in texts
        if loads or not (declares or in_text or any(_QUERY.fullmatch(text) for text in texts)):
            yield at


def _head(term: Term) -> str | None:
    """The name that an argument may hold, if it is a kernel's."""
    while term.op in ("local", "cast", "address", "if"):
        term = term.args[-1]
    return term.data.rpartition("::")[2] if term.op in ("name", "parameter") else None


class _Index:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._files: dict[str, list[Launch]] = {}
        self._names: dict[str, list[Launch]] = {}

    @cached_property
    def host_files(self) -> list[str]:
        found = [s.path for s in self.project.sources(*_CUDARC) if s.language == "rust"]
        makers = [s.path for s in self.project.sources(*MAKERS) if s.language == "python"]
        stems = {p.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2] for p in makers}
        imports = re.compile(
            rb"(?:from|import)\s[^\n]*\b(?:%s)\b" % b"|".join(re.escape(encode(s)) for s in stems)
        )
        users = self.project.sources(*stems) if stems else ()
        return sorted(
            {*found, *makers, *(s.path for s in users if s.language == "python" and imports.search(s.data))}
        )

    def within(self, path: str) -> list[Launch]:
        if path not in self._files:
            document = self.project.document(path)
            if document is not None and document.language == "cuda":
                unit = self.project.index(Units).of(document)
                seen = {
                    k.name for other in unit.visible for k in kernels_in(self.project, other.document.path)
                }
                self._files[path] = list(self._cuda(unit, {name for name in seen if unit.holds(name)}, None))
            else:
                self._files[path] = list(self._host(document)) if document and path in self.host_files else []
        return self._files[path]

    def named(self, name: str) -> list[Launch]:
        if name not in self._names:
            found: list[Launch] = []
            for source in self.project.sources(name, "##"):
                pastes = (decode(piece) for piece in re.findall(rb"(\w+)[ \t]*##", source.data))
                if source.language == "cuda" and (document := self.project.document(source.path)):
                    words = {name} if encode(name) in source.data else set()
                    if b"##" in source.data and any(encode(word) in source.data for word in LAUNCH_WORDS):
                        words.update(piece for piece in pastes if len(piece) > 2 and name.startswith(piece))
                    found += self._cuda(self.project.index(Units).of(document), words, name) if words else []
            for path in self.host_files:
                found += [each for each in self.within(path) if each.kernel and self._means(each, name)]
            self._names[name] = found
        return self._names[name]

    def _means(self, launch: Launch, name: str) -> bool:
        written = (launch.kernel or "").rpartition("::")[2]
        if "*" not in written or not fnmatchcase(name, written):
            return written == name
        return any(kernel.name == name for kernel in kernels_of(self.project, launch))

    def _cuda(self, unit: Unit, kernels: set[str], only: str | None) -> Iterator[Launch]:
        """The launches in a unit. With `only`, just that kernel's."""
        names, document = self.project.index(CudaNames), unit.document
        anchors = (*kernels, *(() if only else LAUNCH_WORDS))
        macros = unit.macros_with(*anchors)
        functions = document.functions_with(*anchors, *macros)
        scopes = [names.summary(f) for f in functions if not document.macro_at(f.node.start)]
        expanded = {raw.node for scope in scopes for raw in scope.launches}
        for name in sorted(macros & unit.macros_with(*LAUNCH_WORDS) & set(unit.defines)):
            alone = (names.macro(define) for define in unit.defines[name])
            scopes += [
                s for s in alone if s and any(r.node not in expanded and not r.via for r in s.launches)
            ]
        for scope in scopes:
            for path in self._wrapped((Frame(scope),), kernels):
                for raw in path[-1].summary.launches:
                    for found, chain in variants(names, path, raw.kernel):
                        last = found.text.rpartition("::")[2].strip()
                        wanted = last == only if only else len(path) == 1 or last in kernels
                        if wanted and (launch := build(names, path, raw, found, chain)):
                            yield launch

    def _wrapped(self, path: Path, passed: set[str]) -> Iterator[Path]:
        """`path`, and its ways into helpers that are handed one of the `passed` kernels."""
        yield path
        names, summary = self.project.index(CudaNames), path[-1].summary
        for _, call, facts in summary.calls if len(path) <= _MAX_WRAPPERS else ():
            heads = [_head(argument) for argument in call.args[1:]]
            if passed.intersection(heads) and (callee := names.callee(call)):
                taken = {p.data for p, head in zip(callee.parameters, heads, strict=False) if head in passed}
                yield from self._wrapped((*path[:-1], Frame(summary, call, facts), Frame(callee)), taken)

    def _scopes(self, document: Document, *words: str) -> list[Summary]:
        names = names_for(self.project, document)
        if document.language == "python":
            return [*names.scopes(document), *map(names.summary, document.functions)]
        return names.scopes(document, *words) if document.find_words(*words) else []

    def _host(self, document: Document) -> Iterator[Launch]:
        names = names_for(self.project, document)
        for scope in self._scopes(document, *LAUNCHERS):
            for raw in scope.launches:
                for path, name, chain in lifted(names, (Frame(scope),), raw.kernel, raw.config):
                    if launch := build(names, path, raw, name, chain):
                        yield launch

    def loads(self, path: str) -> Iterator[Load]:
        document = self.project.document(path)
        if document is None or path not in self.host_files:
            return
        names = names_for(self.project, document)
        for scope in self._scopes(document, *LOADERS):
            for handle in scope.loads:
                for _, name, _ in lifted(names, (Frame(scope),), handle):
                    cupy = name.module is not None and bare(name.module).op == "module"
                    if handle.node and name.text.strip("*_") and (cupy or document.language == "rust"):
                        yield Load(
                            handle.node, name.text.partition("<")[0], name.node, module_name(name.module)
                        )
