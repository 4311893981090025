"""What the later stages ask about a kernel, whichever front end compiles it."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from kernpatch.model.errors import OptionError, RecipeError
from kernpatch.recipe.expression import ExpressionError
from kernpatch.recipe.scope import shown
from kernpatch.recipe.spec import Entry, Spec
from kernpatch.syntax.project import Project
from kernpatch.validate.cases.program import Version
from kernpatch.validate.cuda import Binary, Builder, BuildError, BuildOptions, KernelRef
from kernpatch.validate.cuda.types import plain_name
from kernpatch.validate.recorded.files import Stored, recordings_in
from kernpatch.validate.select.reached import Reached
from kernpatch.validate.select.sites import Site
from kernpatch.validate.settings import Settings

_STARTS = re.compile(rb"<<<|\bthrust::|\bcublas\w+\(|\bcub::Device|\.launch\w*\(|\]\(|\.[a-z]\w*_\(")


class _Builder(Builder):
    """Every kernel's registers are reported, so its first compile goes on to machine code."""

    def compiled(self, ref: KernelRef, options: BuildOptions, *, machine_code: bool = True) -> Any:
        return super().compiled(ref, options, machine_code=True)


@dataclass(frozen=True)
class Change:
    """Two versions of a repository."""

    before: Builder
    after: Builder
    paths: Sequence[str]
    recordings: Sequence[Stored] = ()

    @classmethod
    def of(cls, before: Project, after: Project, paths: Sequence[str], settings: Settings) -> "Change":
        new = _Builder(after, settings.cache)
        old = _Builder(before, settings.cache) if paths else new
        return cls(old, new, paths, recordings_in(settings.recordings, settings.memory_mb))

    def recordings_of(self, name: str, *files: str) -> list[Stored]:
        """Of the kernels of that plain name in one of those files, or in a file that has since moved."""
        named = (it for it in self.recordings if plain_name(KernelRef("", it.recording.kernel)) == name)
        tree = self.after.project.snapshot
        return [it for it in named if it.recording.file in files or it.recording.file not in tree.paths]

    @property
    def drops_device_work(self) -> bool:
        """Whether the changed files start less on the GPU than they did, which a kernel may have taken over."""
        then, now = (
            sum(len(_STARTS.findall(it.project.snapshot.read(path) or b"")) for path in self.paths)
            for it in (self.before, self.after)
        )
        return now < then


@dataclass(frozen=True)
class Subject(ABC):
    """One compiled form of a kernel, in both versions."""

    change: Change
    ref: KernelRef
    options: BuildOptions
    spec: Spec | None = None
    audited: bool = False  # it is measured, not judged
    follows: bool = False  # the same change has passed in another type, so that a shorter search will do
    share: float = (
        math.inf
    )  # seconds of search, where the run is short of time and a sibling has had a whole one

    @property
    @abstractmethod
    def reached(self) -> Reached: ...

    @property
    @abstractmethod
    def entry(self) -> Entry: ...

    @property
    @abstractmethod
    def sites(self) -> list[Site]: ...

    @property
    @abstractmethod
    def host_changed(self) -> bool:
        """Whether the change may have touched a launch site."""

    @property
    @abstractmethod
    def obscure_launch(self) -> str | None:
        """Why a change to its launch cannot be followed."""

    @abstractmethod
    def build(self, version: Version, twin: bool = False, machine_code: bool = True) -> Binary | BuildError:
        """Raises `Unavailable` if there is no compiler."""

    @abstractmethod
    def source(self, version: Version) -> str:
        """Of the kernel and what it calls."""

    def unpatched(self) -> Self:
        """With the original as both versions."""
        return replace(self, change=replace(self.change, after=self.change.before, paths=()))

    @property
    def recordings(self) -> Sequence[Stored]:
        return ()

    @property
    def has_unseen_launch(self) -> bool:
        """Whether the change may have touched a launch of which no site is known."""
        return False

    def template_values(self, version: Version) -> Mapping[str, str]:
        """Its template arguments, by the parameters' names."""
        return {}

    @property
    def folder(self) -> Path:
        """Of the spec's data files and oracles."""
        return self.spec.file.parent if self.spec else Path()


@contextmanager
def blaming(spec: Spec | None) -> Iterator[None]:
    """Give a fault in a spec the place where the spec stands."""
    try:
        yield
    except (OptionError, ExpressionError) as error:
        if spec is None:
            raise
        raise RecipeError(shown(spec.file), spec.line, f"{spec.entry.kernel}: {error}") from None
