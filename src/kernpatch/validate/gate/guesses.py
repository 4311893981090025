"""Guesses at a kernel's types and constexprs, under which the compile gate builds it whatever launches it."""

import ast
import re
from contextlib import suppress
from typing import Any, NamedTuple

from kernpatch.analysis.host.modules import Jit, Unloadable
from kernpatch.validate.triton.load import Loader
from kernpatch.validate.triton.types import Argument, Signature, TypeName
from kernpatch.validate.triton.uses import FLAG, REAL, Uses

_BLOCK = 32  # large enough for `tl.dot`


class Guess(NamedTuple):
    flags: bool  # what each switch is set to
    element: str  # of the buffers that hold no indices


GUESSES = tuple(Guess(flags, it) for it in ("float32", "float16", "int32", "int8") for flags in (True, False))


def guessed(loader: Loader, kernel: Jit, guess: Guess) -> Signature:
    uses, stated = Uses(kernel), _stated(loader, kernel)
    arguments = [
        Argument(name, uses.element(name) or guess.element, True, False)
        if uses.is_pointer(name)
        else Argument(
            name, "float32" if REAL.fullmatch(name) and "stride" not in name else "int32", False, False
        )
        for name in uses.parameters
        if name not in kernel.constexprs
    ]
    constexprs = ((name, _constexpr(name, stated.get(name), uses, guess)) for name in kernel.constexprs)
    return Signature(tuple(arguments), tuple(constexprs))


def _constexpr(name: str, stated: Any, uses: Uses, guess: Guess) -> Any:
    if isinstance(stated, bool) or (stated is None and (name in uses.switches or FLAG.fullmatch(name))):
        return guess.flags
    if stated is not None:
        return stated
    if name in uses.types or name.lower().endswith("dtype"):
        return TypeName(guess.element)
    choices = uses.choices[name]
    if choices and (guess.flags or len(set(choices)) > 1 or isinstance(choices[0], str)):
        return choices[0 if guess.flags else -1]
    few = "stages" in name.lower() or (name in uses.divisors and not re.search(r"(?i)block|tile|^B.$", name))
    return 2 if few else _BLOCK


def _stated(loader: Loader, jit: Jit) -> dict[str, Any]:
    """The defaults, and the first values in `autotune`'s configurations."""
    kernel = jit.node
    positional = [*kernel.args.posonlyargs, *kernel.args.args]
    pairs = [(it.arg, value) for it, value in zip(positional[::-1], kernel.args.defaults[::-1], strict=False)]
    for table in (it for top in kernel.decorator_list for it in ast.walk(top) if isinstance(it, ast.Dict)):
        pairs += [
            (str(key.value), value)
            for key, value in zip(table.keys, table.values, strict=True)
            if isinstance(key, ast.Constant)
        ]
    found: dict[str, Any] = {}
    for name, value in pairs:
        with suppress(Unloadable):
            found.setdefault(name, loader.of(jit.module).constant(value))
    return found
