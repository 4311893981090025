"""A recording on disk: a ZIP archive with `launch.json`, and each buffer's bytes before and after the launch."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from kernpatch.model.errors import KernpatchError
from kernpatch.model.store import digest
from kernpatch.recipe.scope import shown
from kernpatch.recipe.spec import Strict
from kernpatch.validate.triton.types import ELEMENTS

VERSION = 1
SUFFIX = ".kprec"
MOST_ENTRIES = 4096  # of all tables of one launch
_LAUNCH = "launch.json"
_LONGEST_LAUNCH = 16 << 20

Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 48)]
Length = Annotated[int, msgspec.Meta(ge=1, lt=1 << 32)]
Bounds = Literal[
    "exact",
    "padded",  # the allocator may have added to it
    "cut",  # a part of a pool, as far as the kernel used it
]


class Memory(Strict, frozen=True):
    size: Count
    written: bool = False
    bounds: Bounds = "exact"
    misalignment: Annotated[int, msgspec.Meta(ge=0, lt=16)] = 0  # of its address, in bytes


class Constant(Strict, frozen=True, omit_defaults=True):
    """A constexpr of Triton's: a plain value, a type, a float that JSON lacks, or a tuple."""

    value: bool | int | float | str | None = None
    dtype: str | None = None
    special: Literal["inf", "-inf", "nan"] | None = None
    items: "list[Constant] | None" = None


class Specialisation(Strict, frozen=True):
    """What Triton compiled a kernel with, beside the types."""

    constexprs: dict[str, Constant]
    aligned: list[str]
    num_warps: Length
    num_stages: Count
    constants: dict[str, Constant] = {}  # globals that cannot be worked out without running their module


class Recording(Strict, frozen=True, kw_only=True):
    """One launch. Its keys are the names of the kernel's slots."""

    version: int = VERSION
    kernel: str  # as a spec would name it
    instance: str  # as a demangler spells it
    file: str  # that defines it
    grid: tuple[Length, Length, Length]
    block: tuple[Length, Length, Length]
    shared: Count
    types: dict[str, str]
    scalars: dict[str, int | float | Literal["inf", "-inf", "nan"]]
    pointers: dict[str, tuple[str, Count]]  # each to a key of `memory`, and a byte in it; the others are null
    memory: dict[str, Memory]
    entries: dict[str, Count] = {}  # of each table of pointers
    variables: list[str] = []  # keys of `memory`: variables whose initialiser the host had overwritten
    triton: Specialisation | None = None

    @property
    def size(self) -> int:
        return sum(it.size for it in self.memory.values())


Data = Mapping[str, tuple[bytes, bytes]]  # before and after, by the keys of `memory`


@dataclass(frozen=True)
class Stored:
    path: Path
    recording: Recording
    most_mb: int

    @cached_property
    def data(self) -> Data:
        """Raises `KernpatchError`."""
        if self.recording.size > self.most_mb << 20:
            raise KernpatchError(
                f"the recording {shown(self.path)} holds {self.recording.size >> 20:,} MB, "
                f"past the memory budget of {self.most_mb:,} MB (`memory_mb`)"
            )
        found = {}
        with _opened(self.path) as archive:
            for number, (name, memory) in enumerate(self.recording.memory.items()):
                before = _member(archive, f"{number}.before", memory.size)
                found[name] = (
                    before,
                    _member(archive, f"{number}.after", memory.size) if memory.written else before,
                )
        return found


def recordings_in(folders: Iterable[Path], most_mb: int) -> list[Stored]:
    """Raises `KernpatchError`. Buffers are read when they are first used."""
    paths = dict.fromkeys(path for folder in folders for path in sorted(folder.resolve().glob(f"*{SUFFIX}")))
    return [Stored(path, _recording(path), most_mb) for path in paths]


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (OSError, EOFError, KeyError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        cause = f"it is cut short or damaged ({error})"
        cause = str(error.strerror) if isinstance(error, PermissionError | FileNotFoundError) else cause
        raise KernpatchError(
            f"cannot read the recording {shown(path)}: {cause}; remove it, or record again"
        ) from None


def _member(archive: zipfile.ZipFile, name: str, size: int) -> bytes:
    with archive.open(name) as member:
        if len(data := member.read(size + 1)) != size:
            raise ValueError(f"`{name}` does not hold {size} bytes")
    return data


def _recording(path: Path) -> Recording:
    with _opened(path) as archive:
        text = _member(archive, _LAUNCH, min(archive.getinfo(_LAUNCH).file_size, _LONGEST_LAUNCH))
        version = msgspec.json.decode(text, type=dict[str, Any])["version"]
        if version != VERSION:
            raise KernpatchError(
                f"the recording {shown(path)} has format {version!r}, and this kernpatch reads {VERSION}; upgrade it"
            )
        found = msgspec.json.decode(text, type=Recording)
        if not {*found.variables, *(name for name, _ in found.pointers.values())} <= found.memory.keys():
            raise ValueError("it names memory that it does not hold")
        buffers = {name for name, it in found.types.items() if it.startswith("*")}
        if {*found.scalars} != {*found.types} - buffers or {*found.pointers, *found.memory} - {
            *buffers,
            *found.variables,
        }:
            raise ValueError("its values do not go with its `types`")
        if any(at > found.memory[name].size for name, at in found.pointers.values()):
            raise ValueError("a pointer leads past its memory")
        if found.triton and not {it.lstrip("*") for it in found.types.values()} <= ELEMENTS.keys():
            raise ValueError("it has a type that Triton lacks")
        if sum(found.entries.values()) > MOST_ENTRIES:
            raise ValueError(f"its tables have more than {MOST_ENTRIES} entries")
        return found


def packed(recording: Recording, data: Data) -> bytes:
    """The same launch gives the same bytes."""
    members = {_LAUNCH: msgspec.json.format(msgspec.json.encode(recording), indent=1)}
    for number, (name, memory) in enumerate(recording.memory.items()):
        members[f"{number}.before"] = data[name][0]
        members |= {f"{number}.after": data[name][1]} if memory.written else {}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, contents in members.items():
            archive.writestr(zipfile.ZipInfo(name), contents, zipfile.ZIP_DEFLATED, 1)
    return file.getvalue()


def set_aside(count: int, reason: str) -> str:
    return f"{count} of its recordings {'was' if count == 1 else 'were'} set aside: {reason}"


def stem_of(recording: Recording) -> str:
    """How the files of one instantiation begin."""
    name = re.sub(r"\W", "_", recording.kernel.partition("<")[0].rpartition("::")[2], flags=re.ASCII)[:80]
    return f"{name}-{digest(f'{recording.file} {recording.instance}'.encode()).hex()[:8]}"
