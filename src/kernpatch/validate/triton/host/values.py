"""What host code holds beside numbers: tensors without data, their types, and things that only their use tells."""

import math
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from kernpatch.validate.triton.host.path import Kind, Numeric, Path, Retry, Size, identifier
from kernpatch.validate.triton.uses import INDICES, REAL

ELEMENT = "element type"  # among the choices: of the tensors whose type nothing decides
FLOATS = ("float32", "float16", "bfloat16")
MOST_AXES = 6
WINDOW = re.compile(r"(stride|padding|dilation)s?(_[0-2dhw]|_height|_width)?")  # of a convolution
AXIS = r"dim|axis"  # the name of a parameter that picks one
UNSET: Any = object()


@dataclass(frozen=True, eq=False)
class DType:
    """PyTorch's or Triton's, by NumPy's name."""

    name: str
    of: "Free | None" = None  # the input whose type it is

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, DType):
            return NotImplemented
        for one, wanted in ((other, self), (self, other)):
            if one.of is not None and one.name != wanted.name:
                path, key = one.of.path, f"{one.of.name} dtype"
                path.decide(None, {key: wanted.name})
                if key not in path.choices and {one.name, wanted.name} <= {*FLOATS}:
                    path.decide(None, {ELEMENT: wanted.name})
        return self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


class Dims(tuple[Any, ...]):
    """A shape or strides. `rank` is the variable on which their number depends."""

    rank: Size | None = None

    @classmethod
    def of(cls, items: Iterable[Any], *sources: Any) -> "Dims":
        made = cls(items)
        ranks = (it.rank for it in sources if isinstance(it, Dims))
        made.rank = next((it for it in ranks if it is not None), None)
        return made

    def need(self, count: int, exactly: bool = False) -> None:
        """Start again with another rank, if that gives it so many."""
        if self.rank is not None and (len(self) < count or (exactly and len(self) != count)):
            rank = int(self.rank.value) + count - len(self)
            if 0 < rank <= MOST_AXES:
                raise Retry({self.rank.text: rank})

    def axis(self, given: Any, extra: int = 0) -> int:
        """From the front. Code that counts from the back has more than one axis in mind."""
        index = int(given.number("size", -1) if isinstance(given, Free) else given)
        self.need((index + 1 if index >= 0 else max(-index, 2)) - extra)
        if self.rank is not None and index == len(self) - 1 > 0 and len(self) < MOST_AXES:
            self.rank.path.last_resorts.append(
                {self.rank.text: self.rank.value + 1}
            )  # `[1]` need not be `[-1]`
        return range(len(self) + extra)[index]

    def __add__(self, other: Any) -> "Dims":
        return Dims.of((*self, *other), self, other)

    def __radd__(self, other: Any) -> "Dims":
        return Dims.of((*other, *self), self)


def packed(shape: Dims) -> Dims:
    return Dims.of((math.prod(shape[axis + 1 :]) for axis in range(len(shape))), shape)


@dataclass(eq=False)
class Tensor(Numeric):
    name: str  # of its memory. A new one has none until a variable holds it
    shape: Dims
    strides: Dims
    dtype: DType
    contents: str = "given"  # how it was filled
    copied: bool = False  # it is an input that the host made contiguous
    members: dict[str, Any] = field(default_factory=dict)
    view: str = ""  # how its axes were reordered or thinned out

    def combine(self, symbol: str, other: Any, reflected: bool) -> Any:
        dtype = DType("bool") if symbol in ("==", "!=", "<", "<=", ">", ">=") else self.dtype
        operands = (other, self) if reflected else (self, other)
        return Tensor("", self.shape, packed(self.shape), dtype, f" {symbol} ".join(map(described, operands)))

    def __bool__(self) -> bool:
        raise TypeError("its truth depends on its data")

    def __repr__(self) -> str:
        """Whatever variable holds it."""
        text = self.contents.replace("given", self.name, self.contents.startswith("given")) + self.view
        return text if len(text) < 200 else f"{zlib.crc32(text.encode()):x}"


class Free(Numeric):
    """A parameter, or what comes of code that is not followed. It is whatever its use makes of it."""

    def __init__(self, path: Path, name: str, default: Any = UNSET, computed: bool = False) -> None:
        self.path, self.name, self.computed = path, name, computed
        self.default = default
        self.members: dict[str, Any] = {}
        self.owner: Any = None  # the class of `self`
        self.kind: Kind | None = None  # by its annotation
        self._tensor: Tensor | None = None

    @property
    def label(self) -> Any:
        """The text or type that it is taken to be, if any."""
        default = self.default if isinstance(self.default, str | DType) else UNSET
        return self.path.choices.get(f"{self.name} is", default)

    def number(self, kind: Kind | None = None, example: Any = None) -> Size:
        if isinstance(self.default, int | float):
            example = self.default
            kind = "flag" if isinstance(example, bool) else "real" if isinstance(example, float) else "size"
        elif REAL.fullmatch(self.name) and not re.search(r"stride|dim\d|size", self.name):
            kind, example = "real", 1e-5 if "eps" in self.name.lower() else None
        elif re.fullmatch(AXIS, self.name):
            example = -1
        elif window := WINDOW.fullmatch(self.name):
            example = 1 if window[1] == "padding" else 2  # larger ones step over all of a small image
        size = self.path.variable(self.name, self.kind or kind or "size", example)
        self.path.computed |= {size.text} if self.computed else set()
        return size

    def tensor(self) -> Tensor:
        if self._tensor is None:
            path, name = self.path, self.name
            rank = path.variable(f"{name}_rank", "rank", 1)
            shape = Dims(path.variable(f"{name}_dim{axis}", "size") for axis in range(int(rank.value)))
            shape.rank = rank
            path.computed |= {it.text for it in shape if self.computed}
            order = [*shape[:-2], *shape[-2:][::-1]] if path.choices.get(f"{name} is transposed") else shape
            strides = [1 + path.variable(f"{name}_step", "layout")]
            for axis, size in enumerate(reversed(order[1:])):
                padding = 0 if axis else path.variable(f"{name}_padding", "layout")
                strides.insert(0, strides[0] * size + padding)
            strides[-2:] = strides[-2:] if order is shape else strides[-2:][::-1]
            usual = "int32" if INDICES.fullmatch(name) else path.choices[ELEMENT]
            dtype = DType(path.choices.get(f"{name} dtype", usual), self)
            self._tensor = Tensor(name, shape, Dims.of(strides, shape), dtype)
            self._tensor.contents += f" as {name}" * self.computed
        return self._tensor

    @property
    def is_tensor(self) -> bool:
        return self._tensor is not None

    def derived(self, *words: Any) -> Any:
        return free(self.path, " ".join([self.name, *map(described, words)]), computed=self.computed)

    def is_none(self) -> bool:
        self.path.decide(None, {f"{self.name} is": None})
        return False

    def combine(self, symbol: str, other: Any, reflected: bool) -> Any:
        if symbol in ("==", "!=") and not isinstance(other, int | float | Size):
            return self._equals(other) == (symbol == "==")
        if self._tensor is not None:
            return self._tensor.combine(symbol, other, reflected)
        other = other.number() if isinstance(other, Free) and not other.is_tensor else other
        if not isinstance(other, int | float | Size):
            return NotImplemented
        return self.number("real" if isinstance(other, float) else None).combine(symbol, other, reflected)

    def _equals(self, other: Any) -> bool:
        if other is None:
            return self.is_none()
        if isinstance(other, Free) and other.label is UNSET:
            return other is self or (self.label is UNSET and bool(self.number() == other.number()))
        other = other.label if isinstance(other, Free) else other
        if not isinstance(other, str | DType):
            return True
        if not (same := bool(self.label == other)):
            self.path.decide(
                None, {f"{self.name} is": DType(other.name) if isinstance(other, DType) else other}
            )
        return same

    def __bool__(self) -> bool:
        return bool(self.label) if self.label is not UNSET else bool(self.number("flag"))

    def __index__(self) -> int:
        return int(self.number())

    def __iter__(self) -> Iterator[Any]:
        return (self.derived(at) for at in range(int(self.length())))

    def length(self) -> Size:
        return self.path.variable(f"len_{self.name}", "rank", 1)

    def __repr__(self) -> str:
        return self.name


def free(path: Path, name: str, default: Any = UNSET, computed: bool = True) -> Any:
    """The one of that name, or None if it is taken to be that."""
    is_plain = re.fullmatch(r"[\w ]{0,40}", name)  # or else its signs would be lost
    name = identifier(name if is_plain else f"{name[:32]} {zlib.crc32(name.encode()) % 4096:x}")
    made = path.known.setdefault(name, Free(path, name, default, computed))
    if path.choices.get(f"{name} is", default) is None:
        path.decide(None, {f"{name} is": UNSET})
        return None
    return made


def described(value: Any) -> str:
    """The same in both versions of the host code, unless it is made in another way."""
    if isinstance(value, tuple | list):
        return " ".join(map(described, value))
    if isinstance(value, dict):
        return described(list(value.items()))
    plain = value is None or isinstance(value, int | float | str | slice | Size | Free | Tensor | DType)
    return str(value) if plain else getattr(value, "name", "")


def numeric(value: Any) -> Any:
    return value.number() if isinstance(value, Free) else value
