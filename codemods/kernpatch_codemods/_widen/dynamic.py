"""Growing the dynamic shared memory of a kernel at every place that launches it."""

from collections.abc import Mapping
from dataclasses import dataclass

from kernpatch import Edit, Project
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.types import Types
from kernpatch_codemods._widen.targets import Widening


@dataclass(frozen=True)
class Resize:
    problem: str | None = None
    edits: tuple[Edit, ...] = ()
    kernels: tuple[str, ...] = ()
    places: tuple[str, ...] = ()  # as `path:line`
    name: str | None = None  # a new name for the array


def resize(array: Variable, chosen: Mapping[Variable, Widening], types: Types, project: Project) -> Resize:
    return Resize("its launch sites were not found")
