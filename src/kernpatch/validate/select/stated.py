"""A spec for a Triton kernel. Its constexprs and types go to the compiler, and the rest is a spec like any other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from kernpatch.analysis.host.modules import Jit
from kernpatch.model.errors import OptionError, did_you_mean
from kernpatch.recipe import expression
from kernpatch.recipe.spec import Case, Entry, LaunchKeys
from kernpatch.validate.cases.plan import cases_of, dim3, resolve_sizes
from kernpatch.validate.triton.host.values import DType
from kernpatch.validate.triton.types import ELEMENTS, Signature, TypeName

_OPTIONS = ("num_warps", "num_stages")


@dataclass(frozen=True)
class Stated:
    """One case."""

    entry: Entry  # with no other case
    values: Mapping[str, Any]  # by parameter: a number, a constant, or a buffer's `DType` or else `...`

    @property
    def is_typed(self) -> bool:
        return any(isinstance(it, DType) for it in self.values.values())

    def rest(self, *signatures: Signature) -> Entry:
        """Without what is compiled in. A number among that may still stand in an expression."""
        taken = {it.name for own in signatures for it in own.arguments}
        numbers = {name: it + 0 for name, it in signatures[-1].constexprs if isinstance(it, int | float)}

        def lean(layer: Any) -> Any:
            args = {
                name: {key: it for key, it in value.items() if key != "dtype"}
                if isinstance(value, dict)
                else value
                for name, value in layer.args.items()
                if name in taken
            }
            own = {"before": lean(layer.before)} if getattr(layer, "before", None) else {}
            return replace(layer, args=args, block=None, shared=None, **own)

        entry = lean(
            replace(
                self.entry, cases=[lean(replace(it, constexprs={})) for it in self.entry.cases], constexprs={}
            )
        )
        named = {name: it for name, it in numbers.items() if name in self.values}
        result: Entry = replace(entry, sizes=named | entry.sizes)
        return result


def stated_cases(entry: Entry, kernel: Jit) -> Iterator[Stated]:
    """Raises `OptionError` or `ExpressionError`."""
    for number, case in enumerate(cases_of(entry), 1):
        cases = [replace(case, name=case.name or f"case {number}")] if entry.cases else []
        yield Stated(replace(entry, cases=cases), _values([entry, case], kernel))


def _values(layers: list[Case], kernel: Jit) -> dict[str, Any]:
    names = [*(it.arg for it in kernel.parameters), *_OPTIONS]
    sizes, args, constants = (
        {k: v for it in layers for k, v in getattr(it, key).items()}
        for key in ("sizes", "args", "constexprs")
    )
    earlier = {name for it in layers for name in (it.before or LaunchKeys()).args}
    for key, given in (("args", args), ("constexprs", constants)):
        if name := next((it for it in given if it not in names and it not in earlier), None):
            raise OptionError(f"the kernel has no parameter `{name}`{did_you_mean(name, names)}", key, name)
    numbers = resolve_sizes(
        {name: it for name, it in constants.items() if isinstance(it, int | float)} | sizes
    )
    values: dict[str, Any] = {name: it for name, it in numbers.items() if name in names}
    for name, value in args.items():
        if isinstance(value, dict | list):
            dtypes = [it.args[name].get("dtype") for it in layers if isinstance(it.args.get(name), dict)]
            dtype = next(filter(None, reversed(dtypes)), None)
            if dtype and dtype not in ELEMENTS:
                raise OptionError(f"Triton has no `{dtype}`{did_you_mean(dtype, ELEMENTS)}", "args", name)
            values[name] = DType(dtype) if dtype else ...
        elif not isinstance(value, str):
            values[name] = value
            numbers |= {name: value} if value is not None else {}
        elif expression.names(value) <= {*numbers, *expression.CONSTANTS}:
            values[name] = numbers.setdefault(name, expression.evaluate(value, numbers, whole=True))
    if block := next((it.block for it in reversed(layers) if it.block is not None), None):
        threads, *others = dim3(block, numbers)
        if threads not in (32, 64, 128, 256, 512, 1024) or others != [1, 1]:
            raise OptionError(
                "a Triton kernel's `block` is 32 times `num_warps`, which is a power of two", "block"
            )
        values["num_warps"] = threads // 32
    return values | {
        name: DType(it) if isinstance(it, str) and it in ELEMENTS else it for name, it in constants.items()
    }


def with_signature(keys: Mapping[str, Any], signature: Signature) -> dict[str, Any]:
    """An entry that inference or a witness wrote, with what it takes to compile the kernel so again."""
    constants = {
        name: it.name if isinstance(it, TypeName) else it
        for name, it in signature.constexprs
        if not isinstance(it, Jit)
    }
    constants |= {name: getattr(signature, name) for name in _OPTIONS}
    args = dict(keys.get("args", {}))
    for it in (it for it in signature.arguments if it.pointer and args.get(it.name, {}) is not None):
        if not any("same_as" in (case.get("args", {}).get(it.name) or {}) for case in keys.get("cases", ())):
            args[it.name] = {**args.get(it.name, {}), "dtype": it.dtype}
    rest = {key: value for key, value in keys.items() if key != "cases"}
    return {
        **rest,
        "constexprs": constants,
        "args": args,
        **({"cases": keys["cases"]} if "cases" in keys else {}),
    }
