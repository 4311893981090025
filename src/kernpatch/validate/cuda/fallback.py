"""When NVRTC and the stand-ins fail: nvcc with the real headers, or what to install for that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernpatch.model.snapshot import Snapshot
from kernpatch.preprocess.tokens import inside_angles, split, words
from kernpatch.validate.cuda import pytorch
from kernpatch.validate.cuda.compile import UNKNOWN_NAME, Compiler
from kernpatch.validate.cuda.source.deduction import template_parameters
from kernpatch.validate.cuda.source.unit import Cut
from kernpatch.validate.cuda.toolchain import toolchain
from kernpatch.validate.cuda.types import Binary, BuildError
from kernpatch.validate.extra import INSTALL_PYTORCH, install_command


@dataclass(frozen=True)
class Failure:
    compiler: Compiler
    cut: Cut
    error: BuildError


class Fallback:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        # First errors that nvcc gave as well. Every instantiation would spend seconds on hearing it again.
        self._confirmed: set[str] = set()

    def with_nvcc(self, compiler: Compiler) -> Compiler:
        wanted = _includes_pytorch(compiler)
        torch = pytorch.include_dir(self._snapshot.root, compiler.options.include_dirs) if wanted else None
        return replace(compiler, name="nvcc", torch=torch)

    def compiled(self, failures: Sequence[Failure]) -> tuple[Compiler, Cut, Binary]:
        """Of the ways in which a kernel was tried, the last is the most complete. Raises `BuildError`."""
        tools, last = toolchain(), failures[-1]
        compiler, error = self.with_nvcc(last.compiler), failures[0].error
        absent = self._absent_submodules(compiler.unit.missing)
        named = [it for it in absent if it.rpartition("/")[2] in last.cut.uses]
        if named and UNKNOWN_NAME.search(_first(last.error)):  # nvcc would take seconds to say the same
            raise BuildError("headers", f"{_not_checked_out(named[0])}\n{_first(last.error)}")
        hopeless = _first(last.error) in self._confirmed or _has_spare_arguments(last.cut)
        if tools.nvcc and last.compiler.name != "nvcc" and not hopeless:
            try:
                return _with_real_headers(compiler, last.cut)
            except BuildError as second:
                if _first(second) == _first(last.error):
                    self._confirmed.add(_first(second))
                elif _first(second).partition(":")[0] in compiler.unit.preprocessed.files:
                    error = second  # NVRTC's may be the fault of a stand-in
                else:
                    error = BuildError(error.kind, f"{error}\nnvcc fails too: {_first(second)}")
        if tools.problem and tools.nvrtc:
            raise BuildError("toolchain", f"{tools.problem} ({error})")
        lines = [error.message]
        if not tools.nvcc:
            lines.append(f"nvcc, with the real headers, may compile it: {install_command('nvcc')}")
        lacking = []
        if tools.nvcc and "curand_kernel.h" in compiler.unit.missing:
            lacking.append(f"cuRAND's headers were not found: {install_command('nvcc')}")
        if _includes_pytorch(compiler) and not compiler.torch:
            lacking.append(f"PyTorch's own headers were not found: {INSTALL_PYTORCH}")
        lacking += map(_not_checked_out, absent)
        kind = "headers" if lacking and UNKNOWN_NAME.search(_first(error)) else error.kind
        raise BuildError(kind, "\n".join((*lines, *lacking)))

    def _absent_submodules(self, missing: Sequence[str]) -> list[str]:
        """Those that are empty, and whose name is in the path of a missing header."""
        listed = (self._snapshot.read(".gitmodules") or b"").decode(errors="replace")
        folders = {part for header in missing for part in header.split("/")[:-1]}
        named = (it for it in re.findall(r"path\s*=\s*(\S+)", listed) if it.rpartition("/")[2] in folders)
        return [it for it in named if not any(p.startswith(f"{it}/") for p in self._snapshot.paths)]


def _with_real_headers(compiler: Compiler, cut: Cut) -> tuple[Compiler, Cut, Binary]:
    """Code that names CUDA's half types may still be built without their operators, as PyTorch does by default."""
    try:
        return compiler, cut, compiler.binary(cut)
    except BuildError as error:
        if not (compiler.torch and "more than one" in _first(error)):
            raise
    options = compiler.options
    strict = replace(compiler, options=replace(options, flags=(*pytorch.NO_OPERATORS, *options.flags)))
    return strict, cut, strict.binary(cut)


def _has_spare_arguments(cut: Cut) -> bool:
    """As when the original is asked for an instantiation that only the patch can have."""
    texts, parameters = words(cut.expression), template_parameters(cut.kernel)
    given = split(inside_angles(cut.expression, texts.index("<"), len(texts) - 1)) if "<" in texts else []
    return len(given) > len(parameters) and not any(it.pack for it in parameters)


def _not_checked_out(submodule: str) -> str:
    return f"a submodule is not checked out: git submodule update --init {submodule}"


def _includes_pytorch(compiler: Compiler) -> bool:
    return any(map(pytorch.HEADER.fullmatch, compiler.unit.missing))


def _first(error: BuildError) -> str:
    return error.message.partition("\n")[0]
