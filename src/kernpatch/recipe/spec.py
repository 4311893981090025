"""The `validate:` list of a recipe or spec file."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from kernpatch.model.errors import OptionError, did_you_mean
from kernpatch.model.verdict import Verdict
from kernpatch.recipe import expression
from kernpatch.recipe.expression import ExpressionError

Expression = int | float | str
Key = tuple[str | int, ...]
Family = Literal[
    "normal",
    "positive",
    "cancelling",
    "constant",
    "large",
    "scattered",
    "zero",
    "negative",
    "tied",
    "spread",
    "offset",
    "ascending",
    "descending",
]

BUFFER_KEYS = ("shape", "fill", "file", "dtype", "offset", "same_as")
RANDOM = ("normal", "uniform")
_MAX_NESTING = 16


class Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Tolerance(Strict, frozen=True):
    """An element passes when |got - wanted| <= atol + rtol * |wanted|."""

    rtol: float = 0.0
    atol: float = 0.0


class LaunchKeys(Strict, frozen=True):
    """The keys that `before` and each of `cases` may override."""

    sizes: dict[str, Expression] = {}
    grid: Expression | list[Expression] | None = None
    block: Expression | list[Expression] | None = None
    shared: Expression | None = None
    args: dict[str, Any] = {}


class Inputs(Strict, frozen=True):
    """One draw of the buffers that have no `fill` or `file`."""

    family: Family = "normal"
    seed: Annotated[int, msgspec.Meta(ge=0)] = 0
    only: str | None = None  # the one buffer that is drawn so; the others are normal
    scale: float = 1.0
    values: tuple[int | float, ...] = ()  # these replace a share of the elements
    share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 1.0


class Case(LaunchKeys, frozen=True):
    name: str | None = None
    before: LaunchKeys | None = None
    constexprs: dict[str, Any] = {}  # of a Triton kernel, with `num_warps` and `num_stages`
    expect: dict[str, Any] = {}
    reference: str | None = None
    tolerance: Tolerance | None = None
    inputs: Inputs | None = None  # tried first
    sample: Annotated[int, msgspec.Meta(ge=1, le=4096)] | None = None  # how many blocks run, if not all


class Entry(Case, frozen=True, kw_only=True):
    """How to build and launch one kernel. What is left out is inferred."""

    kernel: str
    file: str | None = None
    include_dirs: list[str] = []
    defines: list[str] | dict[str, Expression | None] = []
    flags: list[str] = []
    arch: int | str | None = None
    allow: list[Verdict] = []
    cases: list[Case] = []


@dataclass(frozen=True)
class Spec:
    """An entry with the place it was read from. Data files and oracles are relative to `file`."""

    entry: Entry
    file: Path
    line: int


def is_buffer(value: Any) -> bool:
    """Whether a value under `args` or `expect` has the keys of a buffer, rather than of a struct."""
    return isinstance(value, dict) and all(key in BUFFER_KEYS for key in value)


def architecture(arch: int | str) -> str:
    """The "80" of `80`, `sm_80`, `compute_80` or `8.0`, and the "90a" of `sm_90a`."""
    name = str(arch).removeprefix("sm_").removeprefix("compute_").replace(".", "")
    if not re.fullmatch(r"[0-9]{2,3}[af]?", name):
        raise OptionError(f"`{arch}` is not an architecture; write it as 80 or sm_80", "arch")
    return name


def oracle_parts(reference: str) -> tuple[str, str]:
    """The file and the function of `oracle.py:drift`."""
    file, _, function = reference.rpartition(":")
    return file, function


def check_entry(entry: Entry, folder: Path) -> None:
    """Raise `OptionError` for what can be seen to be wrong without compiling or running anything."""
    if not entry.kernel.strip():
        raise OptionError("`kernel` is empty", "kernel")
    if entry.arch is not None:
        architecture(entry.arch)
    layers: list[tuple[Key, LaunchKeys]] = []
    cases: list[tuple[Key, Case]] = [(("cases", index), case) for index, case in enumerate(entry.cases)]
    for key, case in [((), entry), *cases]:
        layers.append((key, case))
        if case.before:
            layers.append(((*key, "before"), case.before))
        _check_claims(case, folder, key)
    known = {name for _, layer in layers for name in (*layer.sizes, *layer.args)}
    known.update(name for case in (entry, *entry.cases) for name in case.constexprs)
    for key, layer in layers:
        _check_launch(layer, known, folder, key)
    for key, case in [((), entry), *cases]:
        for name, value in case.expect.items():
            _check_value(value, known, folder, (*key, "expect", name))
    seen = set()
    for key, case in cases:
        if case.name is not None and case.name in seen:
            raise OptionError(f"two cases are named `{case.name}`", *key, "name")
        seen.add(case.name)


@contextmanager
def _at(*key: str | int) -> Iterator[None]:
    try:
        yield
    except ExpressionError as error:
        raise OptionError(str(error), *key) from None


def _check_claims(case: Case, folder: Path, key: Key) -> None:
    if case.tolerance and not (case.tolerance.rtol >= 0 and case.tolerance.atol >= 0):
        raise OptionError("a tolerance cannot be negative", *key, "tolerance")
    if case.sample and (case.expect or case.reference):
        raise OptionError("a sample of blocks cannot meet `expect` or `reference`", *key, "sample")
    if case.reference is not None:
        file, function = oracle_parts(case.reference)
        if not file or not function.isidentifier():
            raise OptionError("write `reference` as FILE.py:FUNCTION", *key, "reference")
        _check_file(file, folder, (*key, "reference"))


def _check_file(file: Any, folder: Path, key: Key) -> None:
    if not isinstance(file, str):
        raise OptionError("`file` must be a path", *key)
    try:
        found = (folder / file).is_file()
    except OSError:
        found = False
    if not found:
        raise OptionError(f"there is no file `{file}`; it is looked for in {folder}", *key)


def _check_launch(layer: LaunchKeys, known: Collection[str], folder: Path, key: Key) -> None:
    for name, size in layer.sizes.items():
        if not name.isidentifier() or name in ("i", *RANDOM):
            raise OptionError(f"`{name}` cannot name a size", *key, "sizes", name)
        with _at(*key, "sizes", name):
            expression.check(size, known)
    for name, value in (("grid", layer.grid), ("block", layer.block), ("shared", layer.shared)):
        if value is not None:
            if isinstance(value, list) and not 1 <= len(value) <= 3:
                raise OptionError(f"`{name}` takes one to three numbers", *key, name)
            _check_counts(value, known, (*key, name))
    for name, value in layer.args.items():
        _check_value(value, known, folder, (*key, "args", name))


def _check_counts(value: Any, known: Collection[str], key: Key) -> None:
    for count in value if isinstance(value, list) else [value]:
        if isinstance(count, bool) or not isinstance(count, int | float | str):
            raise OptionError(f"`{key[-1]}` takes a number, an expression or a list of them", *key)
        with _at(*key):
            expression.check(count, known)
            if not expression.names(count) and expression.integer(count, {}) < 0:
                raise OptionError(f"`{key[-1]}` cannot be negative", *key)


def _check_value(value: Any, known: Collection[str], folder: Path, key: Key) -> None:
    """A scalar, a buffer, a list or a struct. Only the signature says which one is wanted."""
    if len(key) > _MAX_NESTING:
        raise OptionError("this value nests too deep", *key)
    if isinstance(value, str):
        with _at(*key):
            expression.check(value, (*known, "i", *RANDOM))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _check_value(item, known, folder, (*key, index))
    elif is_buffer(value):
        _check_buffer(value, known, folder, key)
    elif isinstance(value, dict):
        for name, item in value.items():
            if "fill" in value or "file" in value:
                if name not in BUFFER_KEYS:
                    raise OptionError(
                        f"unknown key `{name}`{did_you_mean(str(name), BUFFER_KEYS)}", *key, name
                    )
            elif name not in BUFFER_KEYS:
                _check_value(item, known, folder, (*key, name))
    elif value is not None and not isinstance(value, int | float):
        raise OptionError("this must be a number, an expression, a list or a mapping", *key)


def _check_buffer(buffer: Mapping[str, Any], known: Collection[str], folder: Path, key: Key) -> None:
    if "fill" in buffer and "file" in buffer:
        raise OptionError("give `fill` or `file`, not both", *key)
    if "same_as" in buffer and (len(buffer) > 1 or not isinstance(buffer["same_as"], str)):
        raise OptionError("`same_as` names another buffer, and stands alone", *key)
    if "shape" in buffer:
        _check_counts(buffer["shape"], known, (*key, "shape"))
    if "offset" in buffer:
        _check_counts(buffer["offset"], known, (*key, "offset"))
    if "file" in buffer:
        _check_file(buffer["file"], folder, (*key, "file"))
    if isinstance(buffer.get("fill"), dict):
        raise OptionError("`fill` is a number, `normal`, `uniform`, an expression or a list", *key, "fill")
    _check_value(buffer.get("fill"), known, folder, (*key, "fill"))
