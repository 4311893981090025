"""From a kernel's syntax tree to PTX, with no GPU. Triton may abort, so call it in a process of its own."""

import io
import re
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import triton
import triton.compiler.code_generator  # or else each forked process would
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.semantic import TritonSemantic

from kernpatch.analysis.host.modules import Jit, Unloadable
from kernpatch.validate.triton import ptx, ttir
from kernpatch.validate.triton.load import FILE, Loader
from kernpatch.validate.triton.types import ELEMENTS, LANGUAGE_TYPES, Compiled, Rejected, Signature, TypeName

_NEWER_CARD = re.compile(r"error\s*: (\w+ '[^']+') (?:requires|not supported on) \.target")
_ALIGNED = [["tt.divisibility", 16]]


class _Source(ASTSource):  # type: ignore[misc]
    """One whose first IR is rewritten as text."""

    rewrite: Callable[[str], str]
    folder: str

    def make_ir(self, *arguments: Any) -> Any:
        file, context = Path(self.folder, "rewritten.ttir"), arguments[-1]
        file.write_text(self.rewrite(str(super().make_ir(*arguments))), encoding="utf-8")
        module = ir.parse_mlir_module(str(file), context)
        module.context = context
        return module


def compile_kernel(kernel: Jit, signature: Signature, twin: bool = False) -> Compiled:
    """Raises `Rejected`, or `Unloadable`."""
    loader, literals = Loader(), _watch_literals()
    loader.recorded = {name: tl.constexpr(_constant(it, loader)) for name, it in signature.constants}
    types = {it.name: "*" * it.pointer + ELEMENTS[it.dtype] for it in signature.arguments}
    names = [it.arg for it in kernel.parameters]
    # Newer cards get instructions that the CPU backend lacks. This is the first with all of the 8-bit floats.
    arch = 89 if "float8" in repr(signature.arguments) or "float8" in kernel.module.text else 80
    options: dict[str, Any] = {
        "num_warps": signature.num_warps,
        "num_stages": 1 if twin else signature.num_stages,
    }
    options |= {"enable_fp_fusion": True, "ptx_options": "--opt-level=0"}  # its machine code is not used
    try:
        source = _Source(
            loader.jit(kernel),
            {name: types.get(name, "constexpr") for name in names},
            {name: _constant(value, loader) for name, value in signature.constexprs},
            {(names.index(it.name),): _ALIGNED for it in signature.arguments if it.aligned},
        )
        source.rewrite = lambda text: ttir.marking_math(ttir.widened(text, literals) if twin else text)
        with tempfile.TemporaryDirectory(prefix="kernpatch-") as source.folder, triton.knobs.cache.scope():
            triton.knobs.cache.dir = source.folder
            with redirect_stdout(io.StringIO()):  # it prints a module that does not verify
                made = triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)
            text = made.asm["ptx"]
    except (Unloadable, OSError, MemoryError) as error:
        raise Unloadable(str(error)) from None
    except Exception as error:  # its passes raise anything
        for name, why in loader.missing.items():
            if re.search(rf"(?:NameError|AttributeError).*\b{name}\b", _cause(error)):
                raise Unloadable(f"`{name}` cannot be made without running its module: {why}") from None
        if newer := _NEWER_CARD.search(str(error)):  # the patch is not to blame
            raise Unloadable(f"{newer[1]} needs a newer card than sm_{arch}") from None
        line = getattr(getattr(error, "node", None), "lineno", None)
        raise Rejected(_cause(error), line and kernel.node.lineno + line - 1) from None
    cleaned = ptx.cleaned(text, made.metadata.name, len(signature.arguments), FILE)
    return Compiled(cleaned, 32 * made.metadata.num_warps, made.metadata.shared, frozenset(loader.marks))


def _constant(value: Any, loader: Loader) -> Any:
    if isinstance(value, TypeName | Jit):
        return loader.jit(value) if isinstance(value, Jit) else getattr(tl, LANGUAGE_TYPES[value.name])
    return tuple(_constant(it, loader) for it in value) if isinstance(value, tuple) else value


def _watch_literals() -> list[float]:
    """The IR has a constant only as it was rounded to its type. A twin needs the one that was meant."""
    found: list[float] = []
    make = getattr(TritonSemantic.scalar_constant, "plain", TritonSemantic.scalar_constant)

    def watched(self: Any, value: Any, dtype: Any) -> Any:
        found.extend([value] * isinstance(value, int | float))
        return make(self, value, dtype)

    vars(watched)["plain"] = make
    TritonSemantic.scalar_constant = watched
    return found


def _cause(error: BaseException) -> str:
    """An error in a helper is wrapped once for each call."""
    while error.__cause__:
        error = error.__cause__
    text = getattr(error, "error_message", None) or str(error) or type(error).__name__
    return " ".join(text.split())[:300]
