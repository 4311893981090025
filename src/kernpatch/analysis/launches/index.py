"""Finds the code that may launch a kernel by its text, and reads only that."""

import posixpath
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from kernpatch.analysis.calls import stands_alone
from kernpatch.analysis.host import modules
from kernpatch.analysis.host.cupy import MAKERS
from kernpatch.analysis.kernels import Kernel, find_kernels, kernels_among, kernels_in
from kernpatch.analysis.launches.build import (
    Frame,
    Name,
    Path,
    build,
    lifted,
    module_name,
    shared_bytes,
    sighted,
    variants,
)
from kernpatch.analysis.launches.cuda_calls import BY_ADDRESS, LAUNCH_WORDS
from kernpatch.analysis.launches.cuda_names import CudaNames
from kernpatch.analysis.launches.names import Names
from kernpatch.analysis.launches.python_names import PythonNames
from kernpatch.analysis.launches.resolve import Resolver
from kernpatch.analysis.launches.rust import RustNames
from kernpatch.analysis.launches.rust_builders import LAUNCHERS
from kernpatch.analysis.launches.rust_expressions import LOADERS, kernel_macros
from kernpatch.analysis.launches.terms import RawLaunch, Summary, Term, bare
from kernpatch.analysis.launches.types import Launch, Load
from kernpatch.analysis.launches.wrappers import configured
from kernpatch.analysis.macros import Unit, Units
from kernpatch.model.source import Source, decode, encode
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project
from kernpatch.syntax.searches import words_in
from kernpatch.syntax.tokens import without_comments

_CUDARC = ("LaunchConfig", "launch_builder", "CudaFunc", "LaunchAsync", "load_ptx", *LOADERS)
_UNCHECKED = re.compile(rb"Launch(?:Cooperative)?Kernel(?!Ex\b|GGL)")
_MAX_WRAPPERS = 3

_Way = tuple[Path, RawLaunch, Name, list[Resolver]]  # to a launch, under one choice of its kernel


def launches_in(project: Project, path: str) -> list[Launch]:
    """The launches that the functions and macros of one file make."""
    return project.index(_Index).within(path)


def launches_sighted(project: Project, path: str) -> list[Launch]:
    """`launches_in`, with only their places and their kernels' names."""
    return [launch for way in project.index(_Index).ways_in(path) if (launch := sighted(*way))]


def launches_of(project: Project, kernel: Kernel | str) -> list[Launch]:
    """The launches of a kernel, or of every kernel with that name."""
    if isinstance(kernel, Kernel):
        return list(each_launch_of(project, kernel))
    return list(project.index(_Index).named(kernel.rpartition("::")[2]))


def each_launch_of(project: Project, kernel: Kernel) -> Iterator[Launch]:
    """`launches_of`, each worked out only when it is asked for."""
    return (
        it for it in project.index(_Index).named(kernel.name, kernel) if kernel in kernels_of(project, it)
    )


def launches_by_address(project: Project, kernel: Kernel) -> list[Launch]:
    """Those of its launches in C++ whose arguments no compiler checks. Other files are not worked out."""
    index, found = project.index(_Index), list[Launch]()
    named = kernel.name in project.cached(set[str], _beside_addresses)
    for unit, words in index.users(kernel.name, kernel) if named else ():
        if may_launch_by_address(unit):
            found += index.launching(unit, words, kernel.name)
    return [it for it in found if not it.is_checked and kernel in kernels_of(project, it)]


def may_launch_by_address(unit: Unit) -> bool:
    """Itself, or through a helper in one of its headers."""
    return any(any(map(it.holds, BY_ADDRESS)) and _UNCHECKED.search(it.data) for it in unit.visible)


def _beside_addresses(project: Project) -> set[str]:
    """The words of the files that may launch by address."""
    codes = (without_comments(it.data) for it in project.sources(*BY_ADDRESS) if it.language == "cuda")
    return {decode(word) for code in codes for word in words_in(code)}


def launches_without_shared(project: Project, kernel: Kernel, seeing: Unit | None = None) -> list[Launch]:
    """Those of its launches in C++ that give no dynamic shared memory. The others are not worked out.

    With `seeing`, only those in that file and in the files that include it.
    """
    index, found = project.index(_Index), list[Launch]()
    for unit, words in index.users(kernel.name, kernel):
        if seeing is None or seeing in unit.visible:
            found += index.launching(unit, words, kernel.name, unshared=True)
    return [launch for launch in found if kernel in kernels_of(project, launch)]


def sees_only_rival(unit: Unit, kernel: Kernel) -> bool:
    """Whether `kernels_of` would take the unit's launches for those of another kernel with that name."""
    others = [] if kernel.unit in unit.visible else unit.visible
    defined, declared = (_holds(others, kernel.name, _declaration(kernel.name, end)) for end in (b"{", b";"))
    return defined and not declared


def _declaration(name: str, end: bytes) -> bytes:
    return rb"__global__[^;{}]*?\b%s\s*\([^;{}]*\)\s*%s" % (re.escape(encode(name)), re.escape(end))


def _holds(units: Iterable[Unit], name: str, pattern: bytes) -> bool:
    return any(it.holds(name) and re.search(pattern, it.code) for it in units)


def naming(project: Project, name: str, kernel: Kernel | None = None) -> list[Source]:
    """The files that hold a kernel's name. With `kernel`, not those that can only mean another of their own."""
    if kernel is None or not stands_alone(project, kernel.document):
        return list(project.naming(name))
    # Beside one in a namespace, a prototype of this one can stand.
    own = rb"(?s)\A(?!.*\bnamespace\s+[\w:]+\s*\{).*?" + _declaration(name, b"{")
    others = [it for it in project.naming(name, own) if it.path != kernel.document.path]
    return sorted([kernel.document.source, *others], key=lambda source: source.path)


def launches_named_like(project: Project, kernel: Kernel) -> list[Launch]:
    """The launches of any kernel with its name, in the files that are `naming` it."""
    return list(project.index(_Index).named(kernel.name, kernel))


def loads_in(project: Project, path: str) -> list[Load]:
    """Where a Rust or Python file asks for a kernel by name."""
    index = project.index(_Index)
    if path not in index.loaded:
        index.loaded[path] = list(index.loads(path))
    return index.loaded[path]


def host_files(project: Project) -> list[str]:
    """The Rust and Python files that may load or launch kernels."""
    return project.index(_Index).host_files


def kernels_of(project: Project, launch: Launch | Load) -> list[Kernel]:
    """The kernels that a launch may mean. Of several with one name, those that its file can see."""
    if launch.kernel is None:
        return []
    places = (launch.node, *launch.via) if isinstance(launch, Launch) else (launch.node,)
    found = _in_sight(project, launch.kernel, places) or find_kernels(project, launch.kernel)
    if "*" in launch.kernel:  # `rope_*` means `rope_f32`, and not `rope_thd_f32` too
        tight = re.compile(re.escape(launch.kernel).replace(r"\*", "(?:[^_]+|fp?8_e.m.)"))
        found = [kernel for kernel in found if tight.fullmatch(kernel.name)] or found
    paths = {node.document.path for node in places}
    tests: list[Callable[[Kernel], bool]] = [lambda kernel: kernel.document.path in paths]
    if launch.node.document.language == "cuda":
        units = project.index(Units)
        tests.append(lambda kernel: any(kernel.unit in units.of(node.document).visible for node in places))
        if len({kernel.qualified for kernel in found}) > 1:
            found = _looked_up(launch.kernel, places[-1], list(filter(tests[-1], found))) or found
        tests.append(lambda kernel: any(units.of(node.document) in kernel.unit.visible for node in places))
        tests.append(lambda kernel: posixpath.dirname(kernel.document.path) in map(posixpath.dirname, paths))
    else:
        tests.insert(0, lambda kernel: in_module(kernel, launch.module))
        tests.append(lambda kernel: kernel.extern_c)
    for test in tests if len(found) > 1 else ():
        if near := [kernel for kernel in found if test(kernel)]:
            found = near
            break
    scope = "::" + re.sub(r"\s", "", launch.kernel).lstrip(":")
    return [kernel for kernel in found if f"::{kernel.qualified}".endswith(scope)] or found


def _in_sight(project: Project, name: str, places: Sequence[Node]) -> list[Kernel]:
    """They go before all others, and a search for those would make the result depend on other files."""
    if any(node.document.source.language != "cuda" for node in places):
        return []
    visible = [it for node in places for it in project.index(Units).of(node.document).visible]
    near, plain = kernels_among(project, name, visible), name.rpartition("::")[2].strip()
    if not near or any(it.qualified == name for it in near):
        return near
    if _holds(visible, plain, _declaration(plain, b";")) and not _looked_up(name, places[-1], near):
        return _looked_up(name, places[-1], find_kernels(project, name)) or near  # a prototype is meant
    return near


def _looked_up(name: str, place: Node, visible: list[Kernel]) -> list[Kernel]:
    """Those that C++ finds under `name`, from the namespace of `place` outwards."""
    name, function = re.sub(r"\s", "", name), place.document.function_at(place.start)
    used = set(re.findall(r"\w+", " ".join(re.findall(r"\busing\s[\w\s:]+;", place.document.code()))))
    if "::" not in name and any(used.intersection(it.qualified.split("::")[:-1]) for it in visible):
        return []
    spaces = function.qualified.split("::")[:-1] if function and not name.startswith("::") else []
    for depth in reversed(range(len(spaces) + 1)):
        if meant := [it for it in visible if it.qualified == "::".join([*spaces[:depth], name.lstrip(":")])]:
            return meant
    return []


def in_module(kernel: Kernel, module: str | None) -> bool:
    """Whether the kernel's file has the module's name: `REDUCE` or `REDUCE_PTX` for `reduce.cu`."""
    return module is not None and _is_named_after(kernel.document.path, module)


@lru_cache(maxsize=4096)
def _is_named_after(path: str, module: str) -> bool:
    stem = posixpath.basename(path).partition(".")[0].lower().replace("-", "_")
    return re.sub(r"_(?:ptx|cubin|kernels?)$", "", module.lower()) == stem


def may_be_loaded(project: Project, name: str) -> bool:
    """Whether the project's Rust or Python could ask for a kernel of this name."""
    return project.index(_Index).may_load(name)


def _names_for(project: Project, document: Document) -> Names:
    kinds: dict[str, type[Names]] = {"cuda": CudaNames, "rust": RustNames, "python": PythonNames}
    return project.index(kinds[document.language])


def _head(term: Term) -> str | None:
    """The name that an argument may hold, if it is a kernel's."""
    while term.op in ("local", "cast", "address", "if"):
        term = term.args[-1]
    return term.data.rpartition("::")[2] if term.op in ("name", "parameter") else None


def _pasted(project: Project) -> set[tuple[str, str]]:
    """What stands before `##`, in the files that launch."""
    sources = project.sources("##", matching=encode("|".join(LAUNCH_WORDS)))
    return {(s.path, decode(piece)) for s in sources for piece in re.findall(rb"\b(\w{3,}+)\s*##", s.data)}


def _host_files(project: Project) -> list[str]:
    wrappers = project.index(_Index).wrappers
    found = [s.path for s in project.sources(*_CUDARC, *wrappers) if s.language == "rust"]
    fresh = {s.path for s in project.sources(*MAKERS, *wrappers) if s.language == "python"}
    while fresh:
        found += fresh
        stems = sorted(map(modules.module_name, fresh))
        imports = re.compile(rb"(?:from|import)\s[^\n]*\b(?:%s)\b" % encode("|".join(map(re.escape, stems))))
        users = {s.path for s in project.sources(*stems) if s.language == "python" and imports.search(s.data)}
        fresh = {it for it in users.difference(found) if it.endswith("/__init__.py")}  # these hand kernels on
        found += users
    return sorted(set(found))


class _Index:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._files: dict[str, list[Launch]] = {}
        self.loaded: dict[str, list[Load]] = {}
        self._users: dict[tuple[str, Kernel | None], list[tuple[Unit, set[str]]]] = {}
        self._ways: dict[Hashable, list[_Way]] = {}
        self._launches: dict[Hashable, Launch | None] = {}

    @cached_property
    def wrappers(self) -> list[str]:
        """The words that show a use of a configured wrapper, or of a Rust macro about kernels."""
        macros = (f"{name}!" for name in self.project.index(kernel_macros))
        return sorted({*self.project.index(configured), *macros})

    @cached_property
    def host_files(self) -> list[str]:
        return self.project.cached(list[str], _host_files)

    def within(self, path: str) -> list[Launch]:
        if path not in self._files:
            self._files[path] = [launch for way in self.ways_in(path) if (launch := build(*way))]
        return self._files[path]

    def ways_in(self, path: str) -> Iterator[_Way]:
        document = self.project.document(path)
        if document is not None and document.language == "cuda":
            unit = self.project.index(Units).of(document)
            seen = {k.name for other in unit.visible for k in kernels_in(self.project, other.document.path)}
            yield from self._cuda(unit, {name for name in seen if unit.holds(name)}, None)
        elif document and path in self.host_files:
            yield from self._host(document)

    def named(self, name: str, kernel: Kernel | None = None) -> Iterator[Launch]:
        if (name, kernel) not in self._users:
            self._users[name, kernel] = list(self.users(name, kernel))
        for unit, words in self._users[name, kernel]:
            yield from self.launching(unit, words, name)
        for path in self.host_files if self.may_load(name) else ():
            yield from (each for each in self.within(path) if each.kernel and self._means(each, name))

    def launching(self, unit: Unit, words: set[str], name: str, unshared: bool = False) -> Iterator[Launch]:
        asked = unit, name, frozenset(words)
        if asked not in self._ways:
            self._ways[asked] = list(self._cuda(unit, words, name))
        for number, way in enumerate(self._ways[asked]):
            if unshared and shared_bytes(way[1], way[3][-1]) != 0:
                continue
            if (key := (asked, number)) not in self._launches:
                self._launches[key] = build(*way)
            if launch := self._launches[key]:
                yield launch

    def users(self, name: str, kernel: Kernel | None) -> Iterator[tuple[Unit, set[str]]]:
        """The C++ files that may launch a kernel, each with its name or the starts of it that they hold."""
        # Other languages launch with `<<<` in strings, as for PyTorch's `load_inline`.
        sources = (
            it for it in naming(self.project, name, kernel) if it.language == "cuda" or b"<<<" in it.data
        )
        words = {source.path: {name} for source in sources}
        for path, piece in self.project.cached(set[tuple[str, str]], _pasted):
            if name.startswith(piece):
                words.setdefault(path, set()).add(piece)
        for document in (it for path in sorted(words) for it in self.project.documents_in(path, "cuda")):
            unit = self.project.index(Units).of(document)
            launches = any(seen.holds(word) for seen in unit.visible for word in LAUNCH_WORDS)
            if launches and not (kernel and sees_only_rival(unit, kernel)):
                yield unit, words[document.path]

    def may_load(self, name: str) -> bool:
        """Rust cannot ask for a template by name."""
        if not self.host_files or any(path.endswith(".py") for path in self.host_files):
            return bool(self.host_files)
        kernels = find_kernels(self.project, name)
        return not kernels or not all(kernel.template for kernel in kernels)

    def _means(self, launch: Launch, name: str) -> bool:
        written = (launch.kernel or "").rpartition("::")[2]
        if "*" not in written or not fnmatchcase(name, written):
            return written == name
        return any(kernel.name == name for kernel in kernels_of(self.project, launch))

    def _cuda(self, unit: Unit, kernels: set[str], only: str | None) -> Iterator[_Way]:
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
                        if last == only if only else len(path) == 1 or last in kernels:
                            yield path, raw, found, chain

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
        names = _names_for(self.project, document)
        if document.language == "python":
            return [*names.scopes(document), *map(names.summary, document.functions)]
        words = (*words, *self.wrappers)
        return names.scopes(document, *words) if document.find_words(*words) else []

    def _host(self, document: Document) -> Iterator[_Way]:
        names = _names_for(self.project, document)
        for scope in self._scopes(document, *LAUNCHERS):
            # A `launch` method of the project's own is followed from the launch inside it.
            calls = [call for name, call, _ in scope.calls if name in LAUNCHERS]
            own = {call.node for call in calls if (it := names.callee(call)) and it.launches}
            for raw in (raw for raw in scope.launches if raw.node not in own):
                for path, name, chain in lifted(names, (Frame(scope),), raw.kernel, raw):
                    yield path, raw, name, chain

    def loads(self, path: str) -> Iterator[Load]:
        document = self.project.document(path)
        if document is None or path not in self.host_files:
            return
        names = _names_for(self.project, document)
        for scope in self._scopes(document, *LOADERS, "load_ptx"):
            for handle in scope.loads:
                for _, name, _ in lifted(names, (Frame(scope),), handle):
                    cupy = name.module is not None and bare(name.module).op == "module"
                    if handle.node and name.text.strip("*_") and (cupy or document.language == "rust"):
                        yield Load(
                            handle.node, name.text.partition("<")[0], name.node, module_name(name.module)
                        )
