"""From a spec entry and two signatures to cases with every number decided."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kernpatch.model.arithmetic import Number
from kernpatch.model.errors import OptionError, did_you_mean
from kernpatch.recipe import expression
from kernpatch.recipe.expression import ExpressionError
from kernpatch.recipe.spec import BUFFER_KEYS, Case, Entry, Inputs, LaunchKeys, Tolerance, is_buffer
from kernpatch.validate.backends.launching import bad_shape, too_much_shared
from kernpatch.validate.backends.protocol import MAX_SHARED, Dim3
from kernpatch.validate.cases.datafile import read_array
from kernpatch.validate.cases.layout import Array, Layout, Planes, Slot, dtype_of, is_float, layout_of

Slots = Mapping[str, Slot]
PATTERN = 12288  # elements that repeat through a buffer of unknown length


@dataclass(frozen=True)
class Contents:
    """A buffer's first or expected values. With neither `fill` nor `data`, the validator chooses."""

    shape: tuple[int, ...]
    fill: Number | str | None = None
    source: object = None  # the file or list that `data` came from
    data: Array | None = field(default=None, compare=False)
    dtype: str | None = None
    offset: int = 0  # elements between an aligned address and the first
    same_as: str | None = None  # the buffer whose memory it is
    planes: Planes = field(default_factory=dict, compare=False, repr=False)  # recorded ones, by suffix

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def free(self) -> bool:
        return self.fill is None and self.data is None and not self.planes

    @property
    def freed(self) -> "Contents":
        return replace(self, fill=None, source=None, data=None, planes={})


@dataclass(frozen=True)
class Side:
    """One version's launch. A pointer that is not among `buffers` or `links` is null."""

    grid: Dim3
    block: Dim3
    shared: int
    scalars: Mapping[str, Number]
    buffers: Mapping[str, Contents]
    sizes: Mapping[str, Number] = field(default_factory=dict, compare=False)
    # The rest comes only from a recording.
    links: Mapping[str, tuple[str, float]] = field(default_factory=dict)  # to a buffer, and an element of it
    entries: Mapping[str, int] = field(default_factory=dict)  # of each table
    variables: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # that the host overwrote

    @property
    def threads(self) -> int:
        return math.prod(self.grid) * math.prod(self.block)

    @property
    def values(self) -> dict[str, Number]:
        """What expressions may read."""
        return {**self.scalars, **self.sizes}

    def with_lengths(self, lengths: Mapping[str, int]) -> "Side":
        """Buffers whose values are listed keep their length."""
        buffers = {
            name: replace(it, shape=(lengths[name],))
            if name in lengths and it.data is None and not it.planes
            else it
            for name, it in self.buffers.items()
        }
        return replace(self, buffers=buffers)

    def sharing(self, owners: Mapping[str, str]) -> "Side":
        """Each buffer named is then the memory of its owner."""
        shared = {name: replace(self.buffers[owner], same_as=owner) for name, owner in owners.items()}
        return replace(self, buffers={**self.buffers, **shared}) if shared else self


@dataclass(frozen=True)
class Plan:
    name: str
    before: Side
    after: Side
    layouts: Mapping[str, tuple[Layout, ...]]  # each buffer's elements, in each version that has it
    expect: Mapping[str, Contents] = field(default_factory=dict)
    reference: str | None = None
    tolerance: Tolerance | None = None
    inferred: bool = False
    degenerate: bool = False  # its errors say little, as those of a variance of one value; larger cases do
    inputs: Inputs | None = None
    sample: int = 0  # if not 0, only so many blocks run, and the buffers have no end unless `recorded`
    recorded: bool = False
    cut: frozenset[str] = frozenset()  # recorded buffers that may well be longer than they are here

    @property
    def size(self) -> int:
        return max((contents.count for contents in self.after.buffers.values()), default=0)

    @property
    def bytes(self) -> int:
        return max(
            sum(contents.count * self.layouts[name][0].size for name, contents in side.buffers.items())
            for side in (self.before, self.after)
        )


@dataclass
class Given:
    """What the layers of a spec say about one launch, by slot name."""

    sizes: dict[str, Any] = field(default_factory=dict)
    grid: Any = None
    block: Any = None
    shared: Any = None
    args: dict[str, Any] = field(default_factory=dict)

    def missing(self, slots: Slots) -> list[str]:
        """The keys that inference would have to supply, apart from `shared`."""
        names = [key for key in ("grid", "block") if getattr(self, key) is None]
        for name, slot in slots.items():
            value = self.args.get(name, {} if slot.is_buffer else self.sizes.get(name))
            if slot.symbol:
                continue
            if sized(value) is False if slot.is_buffer else value is None:
                names.append(name)
        return names


def sized(value: Any) -> bool:
    """Whether a pointer's value under `args` says how long its buffer is."""
    return (
        value is None
        or any(key in value for key in ("shape", "file", "same_as"))
        or isinstance(value.get("fill"), list)
    )


def cases_of(entry: Entry) -> list[Case]:
    return entry.cases or [Case()]


def given(entry: Entry, case: Case, slots: Slots, original: bool, known: Slots) -> Given:
    """`known` holds the slots of both versions: a name in neither is an error."""
    layers = [entry, entry.before, case, case.before] if original else [entry, case]
    result = Given()
    for layer in filter(None, layers):
        _overlay(result, layer, slots, known)
    return result


def _overlay(result: Given, layer: LaunchKeys, slots: Slots, known: Slots) -> None:
    result.sizes |= layer.sizes
    for key in ("grid", "block", "shared"):
        if getattr(layer, key) is not None:
            setattr(result, key, getattr(layer, key))
    for name, value in _flatten("", layer.args, known):
        if name not in slots:
            continue
        if slots[name].is_buffer:
            value = _as_buffer(name, value)
            if value is not None:
                old = result.args.get(name) or {}
                if "fill" in value or "file" in value:
                    old = {key: item for key, item in old.items() if key not in ("fill", "file")}
                value = old | value
        elif not isinstance(value, int | float | str):
            kind = slots[name].type.spelling
            raise OptionError(f"`{name}` is a `{kind}`, so it takes a number or an expression", "args", name)
        result.args[name] = value


def _as_buffer(name: str, value: Any) -> dict[str, Any] | None:
    if value is None or value == 0:
        return None
    if isinstance(value, list):
        return {"fill": value, "shape": len(value)}
    if is_buffer(value):
        return dict(value)
    if isinstance(value, dict):
        key = next(str(key) for key in value if key not in BUFFER_KEYS)
        raise OptionError(f"unknown key `{key}` for `{name}`{did_you_mean(key, BUFFER_KEYS)}", "args", name)
    raise OptionError(f"`{name}` is a pointer, so it takes {{shape: ...}}, a list or null", "args", name)


def _flatten(prefix: str, values: Mapping[str, Any], slots: Slots) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        name = f"{prefix}{key}"
        inside = [other for other in slots if other.startswith((f"{name}.", f"{name}["))]
        if name in slots:
            yield name, value
        elif not inside:
            choices = {*slots, *(slot.owner for slot in slots.values())}
            listed = f"; it has {', '.join(dict.fromkeys(slot.owner for slot in slots.values()))}"
            hint = did_you_mean(name, choices) or listed
            raise OptionError(f"the kernel has no parameter `{name}`{hint}", "args", name)
        elif slots[inside[0]].table == name and inside[0].endswith("]") and not isinstance(value, list):
            yield from ((entry, value) for entry in inside)
        elif isinstance(value, dict):
            yield from _flatten(f"{name}.", value, slots)
        elif isinstance(value, list) and len(value) <= len(inside):
            yield from zip(inside, value, strict=False)
            yield from ((rest, 0) for rest in inside[len(value) :])  # as a C initialiser does
        else:
            raise OptionError(f"`{name}` is a struct or an array; give {', '.join(inside[:8])}", "args", name)


def make_plans(entry: Entry, folder: Path, before: Slots, after: Slots) -> list[Plan]:
    """The entry must be complete. Raises `OptionError` or `ExpressionError` for what cannot work."""
    known = {**before, **after}
    plans = []
    for index, case in enumerate(cases_of(entry)):
        old = make_side(given(entry, case, before, True, known), before, after, folder)
        new = make_side(given(entry, case, after, False, known), after, before, folder)
        if (problem := launch_problem(new)) and launch_problem(old):
            raise OptionError(problem)
        name = case.name or (f"case {index + 1}" if entry.cases else "default")
        expect = {}
        for buffer, value in (entry.expect | case.expect).items():
            if buffer not in new.buffers:
                hint = did_you_mean(buffer, new.buffers)
                raise OptionError(f"`expect` names `{buffer}`, which is no buffer{hint}", "expect", buffer)
            expect[buffer] = _expected(after[buffer], value, new, folder)
        plans.append(
            Plan(
                name,
                old,
                new,
                layouts_of((after, new), (before, old)),
                expect,
                case.reference or entry.reference,
                case.tolerance or entry.tolerance,
                inputs=case.inputs or entry.inputs,
                sample=case.sample or entry.sample or 0,
            )
        )
    return plans


def layouts_of(*versions: tuple[Slots, Side]) -> dict[str, tuple[Layout, ...]]:
    layouts: dict[str, tuple[Layout, ...]] = {}
    for slots, side in versions:
        for name, contents in side.buffers.items():
            layouts[name] = (*layouts.get(name, ()), layout_of(slots[name], contents.dtype))
    return layouts


def resolve_sizes(sizes: Mapping[str, Any]) -> dict[str, Number]:
    """Sizes may use one another, in any order."""
    values: dict[str, Number] = {}
    pending = dict(sizes)
    while pending:
        ready = [name for name, size in pending.items() if not expression.names(size) & pending.keys()]
        if not ready:
            raise OptionError(f"the size `{next(iter(pending))}` depends on itself", "sizes")
        for name in ready:
            value = expression.evaluate(pending.pop(name), values, whole=True)
            values[name] = int(value) if isinstance(value, float) and value.is_integer() else value
    return values


def make_side(said: Given, slots: Slots, others: Slots, folder: Path) -> Side:
    sizes = resolve_sizes(said.sizes)
    scalars: dict[str, Number] = {}
    for name in dict.fromkeys((*said.args, *slots)):
        if not slots[name].is_buffer and (name in said.args or name in sizes):
            value = said.args.get(name, name)
            known = {**scalars, **sizes} if isinstance(value, str) else {}
            scalars[name] = _scalar(slots[name], others.get(name), value, known)
    values = {**scalars, **sizes}
    owners = {
        name: it["same_as"]
        for name, it in said.args.items()
        if slots[name].is_buffer and it and "same_as" in it
    }
    buffers = {
        name: _contents(slot, said.args.get(name, {}), values, folder)
        for name, slot in slots.items()
        if slot.is_buffer and said.args.get(name, {}) is not None and name not in owners
    }
    for name, owner in owners.items():
        if owner not in buffers or not can_share(slots[name], slots[owner]):
            raise OptionError(f"`{name}` can only be the same as another pointer of its type", "args", name)
    grid, block = dim3(said.grid, values), dim3(said.block, values)
    shared = expression.integer(said.shared or 0, values)
    return Side(grid, block, shared, scalars, buffers, sizes).sharing(owners)


def can_share(one: Slot, other: Slot) -> bool:
    return not (one.symbol or other.symbol) and layout_of(one) == layout_of(other)


def stated_bytes(said: Given, slots: Slots, folder: Path) -> int:
    """The bytes of the buffers whose lengths a partial spec decides. Raises `OptionError` as planning does."""
    values, total = resolve_sizes(said.sizes), 0
    for name, value in said.args.items():
        with suppress(ExpressionError):  # it reads a scalar that is yet to be inferred
            if not slots[name].is_buffer:
                values.setdefault(name, _scalar(slots[name], None, value, values))
    for name, value in said.args.items():
        if slots[name].is_buffer and value and "same_as" in value:
            raise OptionError("`same_as` needs a spec that leaves nothing to infer", "args", name)
        with suppress(ExpressionError):
            if slots[name].is_buffer and value is not None and sized(value):
                contents = _contents(slots[name], value, values, folder)
                total += contents.count * layout_of(slots[name], contents.dtype).size
    return total


def dim3(value: Any, values: Mapping[str, Number]) -> Dim3:
    items = value if isinstance(value, list) else [value]
    x, y, z = (expression.integer(item, values) for item in (*items, 1, 1)[:3])
    return x, y, z


def launch_problem(side: Side) -> str | None:
    """What no GPU runs, whatever the kernel. A launcher skips an empty grid."""
    grid = side.grid if all(side.grid) else (1, 1, 1)
    reason = bad_shape(grid, side.block, side.shared) or too_much_shared(side.shared, MAX_SHARED)
    return reason and f"no GPU runs this launch: {reason}"


def _scalar(slot: Slot, other: Slot | None, value: Any, values: Mapping[str, Number]) -> Number:
    dtype = slot.dtype
    if is_float(dtype):
        # Rounded to the type of both versions, so that they and their twins get the very same number.
        number = np.array(float(expression.evaluate(value, values)))
        with np.errstate(over="ignore"):
            if other and not other.is_buffer and is_float(other.dtype):
                number = number.astype(other.dtype).astype(np.float64)
            return float(number.astype(dtype))
    whole = expression.integer(value, values)
    bits = 8 * dtype.itemsize
    fits = -(2 ** (bits - 1)) <= whole < 2 ** (bits - (dtype.kind == "i"))
    if not fits:
        raise OptionError(f"{whole} does not fit `{slot.name}`, a `{slot.type.spelling}`", "args", slot.name)
    return whole


def _contents(slot: Slot, value: Mapping[str, Any], values: Mapping[str, Number], folder: Path) -> Contents:
    name, dtype, fill = slot.name, value.get("dtype"), value.get("fill")
    try:
        if dtype and not (is_float(dtype_of(dtype)) or dtype_of(dtype).kind in "iub"):
            raise TypeError
    except (TypeError, ValueError):
        raise OptionError(f"`{dtype}` is not a dtype such as float32 or int8", "args", name) from None
    layout = layout_of(slot, dtype)
    data = None
    if "file" in value:
        data = read_array(folder / value["file"], layout.planes[0].dtype)
    elif isinstance(fill, list):
        data = np.array([expression.evaluate(item, values) for item in _items(fill)])
    per_element = layout.planes[0].count
    if slot.symbol:
        shape: tuple[int, ...] = (slot.type.size // layout.size,)
    elif "shape" in value:
        items = value["shape"] if isinstance(value["shape"], list) else [value["shape"]]
        shape = tuple(expression.integer(item, values) for item in items)
    else:
        assert data is not None
        shape = (data.shape or (1,)) if per_element == 1 else (data.size // per_element,)
    if min(shape, default=0) < 0:
        raise OptionError(f"`{name}` has the negative shape {list(shape)}", "args", name)
    offset = expression.integer(value.get("offset", 0), values) % 256
    if data is None:
        return Contents(shape, fill, dtype=dtype, offset=offset)
    if len(layout.planes) > 1:
        raise OptionError(f"`{name}` holds structs of mixed types, so it takes no file or list", "args", name)
    if data.size != math.prod(shape) * per_element:
        wanted = math.prod(shape) * per_element
        source = f"`{value['file']}`" if "file" in value else "the list"
        raise OptionError(f"{source} has {data.size} values, but `{name}` holds {wanted}", "args", name)
    return Contents(shape, None, value.get("file") or tuple(data.tolist()), data.reshape(-1), dtype, offset)


def _items(values: list[Any]) -> Iterator[Number | str]:
    for item in values:
        if isinstance(item, list):
            yield from _items(item)
        elif isinstance(item, int | float | str):
            yield item
        else:
            raise OptionError("a list of values holds only numbers and expressions")


def _expected(slot: Slot, value: Any, side: Side, folder: Path) -> Contents:
    actual = side.buffers[slot.name]
    keys = value if is_buffer(value) else {"fill": value}
    if isinstance(keys.get("fill"), dict) or (keys.get("fill") is None and "file" not in keys):
        raise OptionError(
            "`expect` takes a list, a number, an expression or {file: ...}", "expect", slot.name
        )
    keys = {**keys, "shape": list(actual.shape), "dtype": actual.dtype}
    return replace(_contents(slot, keys, side.values, folder), shape=actual.shape)
