"""A launch of both versions, settled: what each is compiled with, and formulas for all that stays open."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernpatch.analysis.host.modules import Jit, Unloadable, annotation
from kernpatch.model.arithmetic import Number, evaluate
from kernpatch.validate.triton.host.formulas import simplified
from kernpatch.validate.triton.host.objects import Kernel
from kernpatch.validate.triton.host.path import Kind, Size, substituted, text_of, value_of, variables_of
from kernpatch.validate.triton.host.search import holds
from kernpatch.validate.triton.host.sighting import Sighting
from kernpatch.validate.triton.host.statements import LENIENT
from kernpatch.validate.triton.host.tiles import Stride
from kernpatch.validate.triton.host.values import ELEMENT, DType, Free, Tensor
from kernpatch.validate.triton.types import ELEMENTS, Argument, Signature, TypeName

STRIDED = "is_strided"  # the one variable that pads the rows of all inputs whose strides the kernel heeds
_ALWAYS = re.compile(r"(.+) [=<>]= \1")
_EQUATION = re.compile(r"(\w+) == (\w+|\w+\([^()]*\)|\([^()]*\))|(\([^()]*\)) == (\w+)")


@dataclass(frozen=True)
class Form:
    """Of one version."""

    sighting: Sighting
    signature: Signature
    grid: tuple[str, str, str] | None
    scalars: Mapping[str, str]  # by parameter
    tensors: Mapping[str, Tensor]
    variables: frozenset[str]  # with those that are compiled in

    @property
    def open(self) -> set[str]:
        """The variables that a launch of the compiled kernel still has."""
        return set(variables_of(" ".join((*(self.grid or ()), *self.scalars.values()))))

    @property
    def launch(self) -> object:
        return self.signature, self.grid, self.scalars, {name: it.name for name, it in self.tensors.items()}


@dataclass(frozen=True)
class Variant:
    before: Form
    after: Form
    variables: Mapping[str, tuple[Kind, Number]]  # each with an example
    conditions: Sequence[str]
    doubt: str | None  # why a difference between the two launches shows nothing
    fills: Mapping[str, str]  # of the buffers of integers whose use says what they hold
    counters: frozenset[str]  # the integers that the host zeroes for atomics
    obscure: str | None  # what the host now does otherwise, which no run can judge

    @property
    def element(self) -> str:
        """The type of its data."""
        buffers = [it.dtype for it in self.after.signature.arguments if it.pointer]
        chosen: str = self.after.sighting.path.choices[ELEMENT]
        return chosen if chosen in buffers or not buffers else buffers[0]

    def label(self, earlier: Sequence["Variant"]) -> str:
        """With some of the constexprs in which it differs from the first."""
        first = earlier[0].after.signature.constexprs if earlier else ()
        own = [
            it for it in self.after.signature.constexprs if it not in first and "stride" not in it[0].lower()
        ]
        shown = (f"{name}={it.node.name if isinstance(it, Jit) else it}" for name, it in own[-4:])
        return ", ".join([self.element, *shown])


class _Settling:
    def __init__(self, before: Sighting, after: Sighting, strided: bool) -> None:
        self.sightings = before, after
        self.values = {**before.path.choices, **after.path.choices, STRIDED: int(strided)}
        self.kinds: dict[str, Kind] = {**before.path.kinds, **after.path.kinds, STRIDED: "flag"}
        self.formulas: dict[str, str] = {}
        self.equal: dict[str, str] = {}  # those of them that are no choice of ours
        self.conditions = [it.holds for own in self.sightings for it in own.decisions if it.holds]

    def text(self, number: Any) -> str:
        text = substituted(number if isinstance(number, str) else text_of(number), self.formulas)
        with suppress(ValueError):  # it divides by zero, and no launch will be found
            return simplified(text)
        return text

    def define(self, name: str, formula: Any) -> None:
        text = self.text(formula)
        if name not in self.formulas and name not in variables_of(text):
            self.formulas = {key: substituted(it, {name: text}) for key, it in self.formulas.items()}
            self.formulas[name] = text

    def numbers(self, strides: bool) -> Iterator[Any]:
        for it in self.sightings:
            given = (*it.arguments.values(), *(it.grid or ()), *it.options.values())
            yield from (size for size in given if isinstance(size, Size) and bool(size.stride) == strides)

    def used(self, strides: bool = False) -> set[str]:
        return {name for it in self.numbers(strides) for name in variables_of(self.text(it))}

    def equate(self) -> None:
        """What the host asserts to be equal is one variable."""
        for condition in self.conditions:
            if found := _EQUATION.fullmatch(substituted(condition, self.formulas)):
                sides, used = [it for it in found.groups() if it], self.used()
                names = sorted((it for it in sides[::-1] if it in self.kinds), key=lambda it: it in used)
                if names:
                    self.define(names[0], sides[sides[0] == names[0]])

    def lay_out(self) -> None:
        """An axis that the host never asks for is as long as the original steps along it.

        An input is strided only as far as the original heeds its strides, and uses them for nothing else.
        """
        original, asked = self.sightings[0], self.used()
        addresses, own = original.footing.addresses, original.path.known
        reach: dict[Stride, list[Any]] = {}
        for address in addresses:
            for key in filter(None, address.steps):
                reach.setdefault(key, []).append(address.steps[key] + 1)
                reach.setdefault((key[0], 0), []).append(address.most + 1)
        inputs = [it for it in own.values() if isinstance(it, Free) and it.is_tensor]
        for number, given in enumerate(inputs):
            name, shape = given.name, given.tensor().shape
            lengths = {axis: reach.get((name, axis), []) for axis in range(-len(shape), 0)}
            lengths[-1] = [*lengths[-1], *reach.get((name, 0), ())]
            for axis, size in enumerate(shape, -len(shape)):
                if (text := self.text(size)) in self.kinds and text not in asked and lengths[axis]:
                    self.define(text, f"max({', '.join(map(text_of, lengths[axis]))})")
                    self.conditions = [
                        it
                        for it in self.conditions
                        if text not in variables_of(it) and holds(self.text(it), self.values)
                    ]
            uses = [
                it for it in addresses if it.base == name or any(key and key[0] == name for key in it.steps)
            ]
            heeded = [
                bool(uses) and all(it.base == name and (name, axis) in it.steps for it in uses)
                for axis in (-1, -2)
            ]
            heeded = heeded[:: -1 if self.values.get(f"{name} is transposed") else 1]
            heeded[0] &= all(value_of(it.most) == 0 for it in uses)
            amounts = 1 + number % 2, 16 * (1 + number)  # whole vectors, as a slice of a wider tensor has
            for kind, is_heeded, amount in zip(("step", "padding"), heeded, amounts, strict=True):
                tested = any(f"{name}_{kind}" in variables_of(self.text(it)) for it in self.conditions)
                if f"{name}_{kind}" in self.kinds and not tested:
                    free = is_heeded and self._alike(name)
                    self.define(f"{name}_{kind}", f"{amount} * {STRIDED}" if free else "0")
        for name in (it for it, kind in self.kinds.items() if kind in ("layout", "rank")):
            self.define(name, self.values[name])

    def _alike(self, tensor: str) -> bool:
        """Whether both versions get it in one layout."""
        old, new = (
            [it.copied for it in own.arguments.values() if isinstance(it, Tensor) and it.name == tensor]
            for own in self.sightings
        )
        return set(old) == set(new)

    def pin(self) -> None:
        """What is compiled in allows some variables a range, and others one value."""
        for seen in self.sightings:
            for size in (*(seen.arguments[it] for it in seen.constexprs), *seen.options.values()):
                for it in (part for part in _parts(size) if isinstance(part, Size)):
                    text = self.text(it)
                    self.conditions.append(f"({text}) == {evaluate(text, self.values) + 0!r}")
        for name in dict.fromkeys(name for it in self.conditions for name in variables_of(self.text(it))):
            own = [text for it in self.conditions if name in variables_of(text := self.text(it))]
            now = self.values[name]

            def permits(*values: Number, name: str = name, own: list[str] = own) -> bool:
                return any(all(holds(it, {**self.values, name: value}) for it in own) for value in values)

            if self.kinds[name] == "flag" or not permits(
                now + 1, now - 1, now + 2, now * 2, now + 16, now // 2
            ):
                self.define(name, now)
            elif self.kinds[name] == "size" and not permits(now << 12, (now << 12) + 1):
                self.conditions.append(
                    f"{name} < {next(now << it for it in range(1, 14) if it > 12 or not permits(now << it))}"
                )

    def version(self, sighting: Sighting, other: Sighting, plain: frozenset[str]) -> Form:
        """`plain` are the arguments that may get other values than the host's, so that nothing is assumed of them."""
        arguments, constexprs, scalars, tensors = [], [], {}, {}
        for parameter in sighting.kernel.parameters:
            name, value = parameter.arg, sighting.arguments[parameter.arg]
            if isinstance(value, Tensor):
                if value.dtype.name not in ELEMENTS:
                    raise Unloadable(f"`{name}` holds {value.dtype.name}")
                arguments.append(
                    Argument(
                        name, value.dtype.name, True, name not in plain and " from " not in value.contents
                    )
                )
                tensors[name] = value
            elif name in sighting.constexprs or not isinstance(value, int | float | Size):
                constexprs.append((name, self._constant(name, value, name in sighting.constexprs)))
            else:
                text, theirs = self.text(value), other.arguments.get(name)
                same = isinstance(theirs, int | Size) and self.text(theirs) == text and name not in plain
                number = int(text) if same and text.isdigit() else None
                if number == 1 and "stride" in name.lower():  # as Triton's launcher does with a 1
                    constexprs.append((name, 1))
                    continue
                dtype = _scalar_type(value, annotation(parameter), self.kinds.get(text))
                arguments.append(Argument(name, dtype, False, number is not None and number % 16 == 0))
                scalars[name] = text
        options = {name: self._constant(name, it, True) for name, it in sighting.options.items()}
        x, y, z = (self.text(it) for it in (*(sighting.grid or ()), 1, 1, 1)[:3])
        sizes = (it for it in (*sighting.arguments.values(), *(sighting.grid or ())) if isinstance(it, Size))
        variables = frozenset(name for it in sizes for name in variables_of(substituted(it.text, self.equal)))
        signature = Signature(tuple(arguments), tuple(constexprs), **options)
        return Form(sighting, signature, sighting.grid and (x, y, z), scalars, tensors, variables)

    def _constant(self, name: str, value: Any, is_constexpr: bool) -> Any:
        if isinstance(value, Size):
            kind = bool if self.kinds.get(value.text) == "flag" else type(value.value)
            return kind(evaluate(self.text(value), self.values))
        if isinstance(value, tuple | list) and is_constexpr:
            return tuple(self._constant(name, it, True) for it in value)
        if isinstance(value, DType | Kernel):
            return TypeName(value.name) if isinstance(value, DType) else value.jit
        if value is None or isinstance(value, int | float | str):
            return value
        raise Unloadable(f"the launch's `{name}` is no tensor, number or constant")


def _parts(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else [value]


def _scalar_type(value: Any, written: str, kind: Kind | None) -> str:
    if (stated := written.rpartition(".")[2]) in ELEMENTS and stated != "bool":
        return stated
    number = value_of(value)
    if isinstance(number, float):
        return "float32"
    return (
        "bool"
        if isinstance(number, bool) or kind == "flag"
        else "int32"
        if abs(number) < 1 << 31
        else "int64"
    )


def settled(before: Sighting, after: Sighting, strided: bool, plain: frozenset[str] = frozenset()) -> Variant:
    """Raises `Unloadable`. `strided` matters where the strides are constexprs."""
    settling = _Settling(before, after, strided)
    settling.equate()
    settling.lay_out()
    settling.equal = dict(settling.formulas)
    settling.pin()
    old, new = settling.version(before, after, plain), settling.version(after, before, plain)
    conditions = dict.fromkeys(text for it in settling.conditions if variables_of(text := settling.text(it)))
    names = [it for it in settling.kinds if it in old.open | new.open]
    fixed = {
        it: repr(value) for it, value in settling.values.items() if it in settling.kinds and it not in names
    }
    return Variant(
        old,
        new,
        {it: (settling.kinds[it], settling.values[it]) for it in names},
        [it for it in conditions if not (set(variables_of(it)) & fixed.keys() or _ALWAYS.fullmatch(it))],
        _doubt(old, new),
        {name: fill for name, it in old.tensors.items() if (fill := before.footing.fill(it.name))},
        frozenset(
            name
            for name, it in old.tensors.items()
            if it.contents == "zeros" and "int" in it.dtype.name and it.name in before.footing.atomic
        ),
        _obscure(old, new),
    )


def _doubt(old: Form, new: Form) -> str | None:
    """Two axes of one tensor are free of each other. Those of two tensors may well be equal."""
    if old.sighting.path.choices.get(LENIENT):
        return "no sizes were found that meet all of the host's asserts"
    for own, other in ((old, new), (new, old)):
        for name in sorted(own.variables - other.variables - {STRIDED}):
            tensor = re.fullmatch(r"(.*_dim)\d", name)
            related = tensor and not any(it.startswith(tensor[1]) for it in other.variables)
            if related or name in own.sighting.path.computed:
                return f"only one version is given `{name}`, which may depend on the other arguments"
    for name in old.tensors.keys() & new.tensors.keys():
        then, now = old.tensors[name], new.tensors[name]
        if now.copied == then.copied and [*map(value_of, now.strides)] != [*map(value_of, then.strides)]:
            return f"the host lays out `{name}` in another way"
    return None


def _obscure(old: Form, new: Form) -> str | None:
    for name, then in old.tensors.items():
        now = new.tensors.get(name, then)
        is_fresh = then.contents == "empty" and " from " not in now.contents
        if now.contents not in (then.contents, f"a copy of {then}") and not is_fresh:
            return f"fills `{name}` in another way"
        strided = any(
            isinstance(it, Size) and it.stride and it.stride[0] == now.name
            for it in new.sighting.arguments.values()
        )
        if then.copied and not (now.copied or strided):
            return f"no longer makes `{name}` contiguous"
        if then.view != now.view and (now.copied or not strided):
            return f"lays out `{name}` in another way"
    return new.sighting.unread_change(old.sighting)
