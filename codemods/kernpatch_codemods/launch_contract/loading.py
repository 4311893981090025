"""Checks that a kernel can be loaded by the name that the host asks for."""

import posixpath
import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property

from kernpatch import Finding, Fix, Outcome, Project, Site, Source
from kernpatch.analysis.kernels import Kernel, all_kernels, kernels_in
from kernpatch.analysis.launches import Load, host_files, in_module, kernels_of, loads_in
from kernpatch.analysis.macros import Units

_BINARIES = (".ptx", ".cubin", ".fatbin")
# Source that is put together at run time can define any name.
_GENERATED = re.compile(rb"\.(?:replace|format|substitute|render)\(|[\"']-D")
_OTHER_SOURCE = re.compile(
    rb"\.(?:ptx|cubin|fatbin)\b|from_(?:file|binary)|get_or_load|compile_ptx|read_to_string|kernels?::|\bimport\b"
)
_WRAPPED = re.compile(rb'extern\s*\\?"C\\?"\s*\{+\s*(?:#\s*include|\\n|["\'{%])')
_SPECIFIERS = re.compile(r"(?:__global__|void|__launch_bounds__\s*\([^()]*\)|\s)+")


def builds_source(project: Project, path: str) -> bool:
    """Whether a Rust or Python file holds kernels that the index does not."""
    return (project.snapshot.read(path) or b"").count(b"__global__") > len(kernels_in(project, path))


class Loading:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._modules: dict[str | None, list[Kernel]] = {}
        self.loads = [load for path in host_files(project) for load in loads_in(project, path)]

    def check(self) -> Iterator[tuple[set[str], Outcome]]:
        """Each outcome, with the files that it concerns."""
        for load in self.loads:
            path = load.node.document.path
            kernels = kernels_of(self.project, load)
            if builds_source(self.project, path) and not any(k.document.path == path for k in kernels):
                continue
            outcome = self._unlisted(load) or (self._found(load, kernels) if kernels else self._missing(load))
            if outcome is not None:
                related = outcome.related if isinstance(outcome, Finding) else outcome.sites
                homes = kernels or self._module(load) or ([] if related else self._kernels)
                paths = {path, _site(load, "").path, *(site.path for site in related)}
                yield paths | {kernel.document.path for kernel in homes}, outcome

    @cached_property
    def _kernels(self) -> list[Kernel]:
        return [kernel for kernel in all_kernels(self.project) if kernel.extern_c]

    def _module(self, load: Load) -> list[Kernel]:
        if load.module not in self._modules:
            self._modules[load.module] = [
                kernel for kernel in self._kernels if in_module(kernel, load.module)
            ]
        return self._modules[load.module]

    def _found(self, load: Load, kernels: list[Kernel]) -> Finding | Fix | None:
        module = self._module(load) if load.module and load.module.isupper() else []
        if module and not any(kernel.unit in home.unit.visible for home in module for kernel in kernels):
            message = f"`{load.kernel}` is not in {module[0].document.path}, from which it is loaded"
            return Finding(_site(load, message), (kernels[0].site("it is defined here"),))
        if any(kernel.extern_c or kernel.template for kernel in kernels) or self._unmangled(load, kernels):
            return None
        kernel = kernels[0]
        if len(kernels) == 1 and (start := self._plain_start(kernel)) is not None:
            site = kernel.site(f'made `{kernel.name}` `extern "C"`, since {load.node.where} loads it by name')
            return Fix((kernel.document.insert(start, 'extern "C" '),), (site,))
        message = f'`{load.kernel}` cannot be loaded by name: it is not `extern "C"`'
        return Finding(_site(load, message), (kernel.site("its name is mangled"),))

    def _unmangled(self, load: Load, kernels: list[Kernel]) -> bool:
        """Whether the name may survive in a way that the kernel's own text does not show."""
        host = load.node.document.source.data
        includers = [
            source.data for source in self.project.sources(posixpath.basename(kernels[0].document.path))
        ]
        if b"name_expressions" in host or any(_WRAPPED.search(data) for data in (host, *includers)):
            return True
        heads = (self._head(kernel) for kernel in kernels)
        return any(re.search(r"\b[A-Z][A-Z_]+\b(?![^(]*\))", head) for head in heads)  # an export macro

    def _head(self, kernel: Kernel) -> str:
        function = kernel.function
        return (
            ""
            if function is None or kernel.macros
            else kernel.document.text(function.node.start, kernel.offset)
        )

    def _plain_start(self, kernel: Kernel) -> int | None:
        """Where `extern "C"` can go, if no prototype or `static` would contradict it."""
        declaration = re.compile(rb"__global__[^;{]*\b%s\s*\(" % re.escape(kernel.name.encode()))
        count = sum(len(declaration.findall(source.data)) for source in self.project.sources(kernel.name))
        plain = count == 1 and _SPECIFIERS.fullmatch(self._head(kernel)) and kernel.qualified == kernel.name
        return kernel.function.node.start if plain and kernel.function else None

    def _missing(self, load: Load) -> Finding | None:
        name, host = load.kernel, load.node.document
        stem = max(name.split("*"), key=len)
        if name.startswith("_Z") or len(stem.strip("_")) < 2 or self._may_exist(load, stem):
            return None
        candidates = self._module(load) or kernels_in(self.project, host.path) or self._kernels
        close = get_close_matches(name, [kernel.name for kernel in candidates], 1, 0.75)
        files = {posixpath.basename(kernel.document.path).partition(".")[0] for kernel in candidates}
        # The module may come from elsewhere. Something must show that its source is in this repository.
        at_home = (
            close
            or candidates is not self._kernels
            or (candidates and not self._names_other_source(load))
            or any(
                re.search(rb"\b%s\.(?:cu|ptx)\b" % re.escape(file.encode()), host.source.data)
                for file in files
            )
            or any(
                o.node.document is host and o.module == load.module and kernels_of(self.project, o)
                for o in self.loads
            )
        )
        if not at_home:
            return None
        related = tuple(
            kernel.site(f"did you mean `{kernel.name}`?") for kernel in candidates if kernel.name in close
        )
        return Finding(_site(load, f"no kernel is named `{name}`"), related[:1])

    def _names_other_source(self, load: Load) -> bool:
        """Whether the host file, or the repository, shows a way to get kernels that are not indexed."""
        return bool(
            _OTHER_SOURCE.search(load.node.document.source.data)
            or any(builds_source(self.project, s.path) for s in self._hosts_of_source)
        )

    @cached_property
    def _hosts_of_source(self) -> list[Source]:
        return [source for source in self.project.sources("__global__") if source.language != "cuda"]

    def _may_exist(self, load: Load, stem: str) -> bool:
        snapshot, host = self.project.snapshot, load.node.document
        if any(stem.encode() in (snapshot.read(p) or b"") for p in snapshot.paths if p.endswith(_BINARIES)):
            return True
        if b"__global__" in host.source.data and _GENERATED.search(host.source.data):
            return True
        if "*" in load.kernel:
            return False
        # A macro that is not in the repository may make the kernel from its name.
        in_macro = re.compile(
            rb"\b[A-Z][A-Z0-9_]+\s*(?:\([^(){};]*|void\s+)\b%s\b" % re.escape(stem.encode())
        )
        units = (self.project.index(Units).of(document) for document in self.project.documents("cuda", stem))
        return any(in_macro.search(unit.data) for unit in units)

    def _unlisted(self, load: Load) -> Finding | None:
        """Old cudarc finds only the functions that `load_ptx` was told about."""
        if load.listed or not load.node.children[0].text.endswith("get_func") or "*" in load.kernel:
            return None
        lists = [other for other in self.loads if other.listed]
        calls = sum(source.data.count(b".load_ptx(") for source in self.project.sources(".load_ptx("))
        known = len({other.node for other in lists}) == calls and all(
            o.module and "*" not in o.kernel for o in lists
        )
        if not lists or not known or load.module is None or load.module.isupper():
            return None
        if any((other.module, other.kernel) == (load.module, load.kernel) for other in lists):
            return None
        near = next(
            (other for other in lists if other.module == load.module or other.kernel == load.kernel), None
        )
        if near is None:
            return None
        message = f"`load_ptx` does not load `{load.kernel}` into the module `{load.module}`"
        return Finding(
            _site(load, message), (near.node.document.site(near.node, "the names are listed here"),)
        )


def _site(load: Load, message: str) -> Site:
    node = load.kernel_node or load.node
    return node.document.site(node, message)
