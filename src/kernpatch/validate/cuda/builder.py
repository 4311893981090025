"""From one version of a repository to the PTX of a kernel."""

import re
import threading
from collections import OrderedDict
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from kernpatch.analysis import builds
from kernpatch.analysis.kernels import all_kernels, find_kernels
from kernpatch.model.errors import did_you_mean
from kernpatch.model.source import encode
from kernpatch.preprocess.commands import forced_includes
from kernpatch.preprocess.macros import PreprocessError
from kernpatch.preprocess.tokens import lex, spell
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda import flags
from kernpatch.validate.cuda.compile import Compiler, Memory
from kernpatch.validate.cuda.fallback import Failure, Fallback
from kernpatch.validate.cuda.files import compiled_with, kernel_files, own_code
from kernpatch.validate.cuda.instances import instances
from kernpatch.validate.cuda.program import with_scopes
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.cuda.source.headers import Headers, bundled
from kernpatch.validate.cuda.source.preprocess import preprocess
from kernpatch.validate.cuda.source.unit import Cut, Unit
from kernpatch.validate.cuda.toolchain import toolchain
from kernpatch.validate.cuda.twin import build_twin
from kernpatch.validate.cuda.types import Binary, BuildError, BuildOptions, KernelRef

_UNITS_KEPT = 32
_CUTS_KEPT = 64
_UNDEFINED = re.compile(r'identifier "(\w+)" is undefined')


class Builder:
    """Thread-safe. `cache` is a folder for compiled kernels, which are found again by their content."""

    def __init__(self, project: Project, cache: Path | None = None) -> None:
        self.project = project
        self.cache = cache
        self.memory = Memory()
        self.cut = lru_cache(_CUTS_KEPT)(self._cut)
        self._lock = threading.RLock()  # for preprocessing, which holds the GIL anyway
        self._units: OrderedDict[tuple[str, BuildOptions], list[Unit]] = OrderedDict()
        self._fallback = Fallback(project.snapshot)
        self._spared: set[tuple[KernelRef, BuildOptions]] = set()
        self._built: dict[tuple[KernelRef, BuildOptions], tuple[Compiler, Cut, Binary] | BuildError] = {}

    def build(
        self, ref: KernelRef, options: BuildOptions, *, twin: bool = False, machine_code: bool = False
    ) -> Binary:
        """Raises `BuildError`. With `machine_code` the binary has a cubin, and its registers and spills."""
        machine_code &= (ref, options) not in self._spared
        compiler, cut, binary = self.compiled(ref, options, machine_code=machine_code and not twin)
        if machine_code and (twin or binary.cubin is None):
            compiler = replace(compiler, machine_code=True)
            binary = binary if twin else compiler.binary(cut)
        return build_twin(replace(compiler, machine_code=machine_code), cut, binary) if twin else binary

    def compiled(
        self, ref: KernelRef, options: BuildOptions, *, machine_code: bool = False
    ) -> tuple[Compiler, Cut, Binary]:
        """The binary with what it was made from."""
        key = ref, options
        if key not in self._built:
            try:
                self._built[key] = self._compile(ref, options, machine_code and key not in self._spared)
            except BuildError as error:
                self._built[key] = error
        found = self._built[key]
        if isinstance(found, BuildError):
            raise BuildError(found.kind, found.message)
        return found

    def spare(self, ref: KernelRef, options: BuildOptions) -> None:
        """Make no machine code for it, whoever asks, until it is forgotten. That halves the time of a compile."""
        self._spared.add((ref, options))

    def forget(self, ref: KernelRef, options: BuildOptions) -> None:
        self._built.pop((ref, options), None)
        self._spared.discard((ref, options))

    def _compile(
        self, ref: KernelRef, options: BuildOptions, machine_code: bool
    ) -> tuple[Compiler, Cut, Binary]:
        """With NVRTC, which is several times faster, and then with nvcc and the real headers."""
        tools = toolchain()
        if not (tools.nvrtc or tools.nvcc):
            raise BuildError("toolchain", str(tools.problem))
        failures: list[Failure] = []
        errors = []
        attempt: tuple[KernelRef, BuildOptions] | None = ref, options
        while attempt:
            try:
                unit, cut = self.cut(*attempt)
            except BuildError as error:
                errors.append(error)
            else:
                completed = flags.complete(self.project, attempt[0].path, attempt[1])
                compiler = Compiler(unit, completed, self.cache, machine_code, memory=self.memory)
                compiler = compiler if tools.nvrtc else self._fallback.with_nvcc(compiler)
                try:
                    return compiler, cut, compiler.binary(cut)
                except BuildError as error:
                    errors.append(error)
                    failures.append(Failure(compiler, cut, error))
            attempt = self._amended(*attempt, errors[-1])
        if not failures:
            raise errors[0]
        return self._fallback.compiled(failures)

    def _amended(
        self, ref: KernelRef, options: BuildOptions, error: BuildError
    ) -> tuple[KernelRef, BuildOptions] | None:
        """What to try after `error`."""
        with self._lock:
            passed = self.project.index(builds.defines)
            defines = [passed.get(name, "") for name in _UNDEFINED.findall(error.message) if name.isupper()]
            if constants := [it for it in defines if "=" in it and it not in options.defines]:
                return ref, replace(options, defines=(*constants, *options.defines))
            # A header may lean on what stands before its `#include`.
            home = next(iter(compiled_with(self.project, ref.path)), None)
        return (replace(ref, path=home), options) if home else None

    def source(self, ref: KernelRef, options: BuildOptions) -> str:
        """The kernel and what it depends on, preprocessed, line by line as in their files."""
        tokens = with_scopes(self.cut(ref, options)[1].own)
        starts = [at for at, token in enumerate(tokens) if at == 0 or token.place != tokens[at - 1].place]
        return "".join(spell(tokens[a:b]) + "\n" for a, b in zip(starts, [*starts[1:], None], strict=True))

    def find(self, name: str) -> list[str]:
        """The files that define the kernel `name`, or make it with a macro."""
        base = KernelRef("", name).base
        bare = base.partition("#")[0].rpartition("::")[2]
        with self._lock:
            mention = (
                p
                for p in kernel_files(self.project)
                if encode(bare) in (self.project.snapshot.read(p) or b"")
            )
            found = [path for path in mention if self._defines(path, base)]
            # The name may be pasted together, or stand in an `#if` arm that only a spec's `defines` take.
            return found or sorted({kernel.document.path for kernel in find_kernels(self.project, bare)})

    def _defines(self, path: str, name: str) -> bool:
        units = self.readable_units(path, BuildOptions())
        return any((kernel := unit.kernel(name)) and unit.written_at(kernel)[0] == path for unit in units)

    def names(self) -> list[str]:
        """Every kernel's name, for a "did you mean"."""
        with self._lock:
            return sorted({kernel.name for kernel in all_kernels(self.project)})

    def kernels(self, path: str, options: BuildOptions) -> list[KernelRef]:
        """Every kernel that the file defines. A template comes with the three most unlike sets of arguments."""
        return [
            ref
            for unit in self.units(path, options)
            for name, kernel in unit.kernels.items()
            if unit.written_at(kernel)[0] == path
            for ref in self.instances(KernelRef(path, name), options)[:3]
        ]

    def instances(self, ref: KernelRef, options: BuildOptions) -> list[KernelRef]:
        """`ref`, or if that is a template without arguments, its instantiations in all files, else likely ones."""
        unit, kernel = self._kernel(ref, options)
        if "<" in ref.name or kernel.template is None:
            return [ref]
        with self._lock:
            found = instances(unit, kernel)
            homes = dict.fromkeys(found.ordered if found.seen else (), ref.path)
            for home in compiled_with(self.project, ref.path):  # they launch the kernels of a header
                for other in self.readable_units(home, options):
                    same = other.kernel(ref.base)
                    if same and same.at.place == kernel.at.place and (there := instances(other, same)).seen:
                        homes |= {text: home for text in there.ordered if text not in homes}
        homes = homes or dict.fromkeys(found.ordered, ref.path)
        return [KernelRef(home, f"{ref.base}<{text}>") for text, home in homes.items()]

    def _cut(self, ref: KernelRef, options: BuildOptions) -> tuple[Unit, Cut]:
        unit, kernel = self._kernel(ref, options)
        if kernel.template is not None and "<" not in ref.name:
            return self.cut(self.instances(ref, options)[0], options)
        _, angle, arguments = ref.name.partition("<")
        name = lex(f"::{kernel.qualified}") + unit.from_outside(unit.preprocessed.expand(angle + arguments))
        return unit, unit.cut(kernel, name)

    def _kernel(self, ref: KernelRef, options: BuildOptions) -> tuple[Unit, Declaration]:
        units = self.units(ref.path, options)
        for unit in units:
            if kernel := unit.kernel(ref.base):
                return unit, kernel
        data = self.project.snapshot.read(ref.path) or b""
        for found in re.finditer(rb"\b%s\b" % re.escape(encode(ref.base)), data):
            line = data.count(b"\n", 0, found.start()) + 1
            for unit in units:
                if guard := unit.preprocessed.inactive.get((ref.path, line)):
                    cause = f"the `#if` at {guard.path}:{guard.line} leaves it out (see `defines` and `arch`)"
                    raise BuildError("missing", f"`{ref.base}` is not compiled: {cause}")
        hint = did_you_mean(ref.base, (name for unit in units for name in unit.kernels))
        raise BuildError("missing", f"{ref.path} has no kernel `{ref.base}`{hint}")

    def units(self, path: str, options: BuildOptions) -> list[Unit]:
        """The file, preprocessed: one unit, or one for each string of CUDA source in it."""
        with self._lock:
            if (path, options) not in self._units:
                self._units[path, options] = self._preprocess(
                    path, flags.complete(self.project, path, options)
                )
                if len(self._units) > _UNITS_KEPT:
                    self._units.popitem(last=False)
            self._units.move_to_end((path, options))
            return self._units[path, options]

    def readable_units(self, path: str, options: BuildOptions) -> list[Unit]:
        try:
            return self.units(path, options)
        except BuildError:
            return []

    def _preprocess(self, path: str, options: BuildOptions) -> list[Unit]:
        tools = toolchain()
        implied = builds.include_dirs(self.project, path)
        headers = Headers(self.project, options.include_dirs, tools.include_dirs, implied)
        pieces = own_code(self.project, path)
        if pieces is None:
            raise BuildError("missing", f"{path} does not exist")
        major, minor = tools.version
        defines = [
            *flags.architecture_defines(flags.architecture(options)),
            f"__CUDACC_VER_MAJOR__={major}",
            f"__CUDACC_VER_MINOR__={minor}",
            f"CUDA_VERSION={major * 1000 + minor * 10}",
            f"CUDART_VERSION={major * 1000 + minor * 10}",
            "__cplusplus=201703L",
            *options.defines,
        ]
        forced = [headers.read(header) for header in forced_includes(options.flags)]
        everywhere = any(
            re.fullmatch(r"--?(default-device|device-as-default.*)", flag) for flag in options.flags
        )
        units = []
        for piece in pieces:
            extra = ["__CUDACC_RTC__"] * piece.embedded
            try:
                read = preprocess(
                    [bundled("macros.h"), *filter(None, forced), piece], headers, extra + defines
                )
            except PreprocessError as error:
                raise BuildError("compile", str(error)) from None
            except RecursionError:
                raise BuildError("compile", f"{path}: macro calls are nested too deeply") from None
            units.append(Unit(path, read, everywhere))
        return units
