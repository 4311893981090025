"""The headers that only a compiler sees: CUDA's, those outside the root, and our stand-ins."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from kernpatch.preprocess.includes import STANDARD, File, Includes
from kernpatch.syntax.project import Project

# "cuda": the compiler reads it. "host": stand-ins take its place. "missing": nobody has it.
Outside = Literal["cuda", "host", "missing"]
STAND_IN = "<kernpatch>"  # the folder in the paths of our own headers

_PYTORCH = re.compile(r"(torch|ATen|c10|THC|pybind11)/.*")
_WIDENED = ("math_constants.h", "cuComplex.h")  # read like the project's own, so that a twin widens them


@cache
def bundled(name: str) -> File:
    """One of the headers in this package."""
    return File(f"{STAND_IN}/{name}", (Path(__file__).parents[1] / "include" / name).read_bytes())


class Headers(Includes):
    def __init__(self, project: Project, folders: Sequence[str], cuda: Sequence[Path]) -> None:
        super().__init__(project, folders)
        self._cuda = cuda

    def for_compiler(self, name: str, includer: str, quoted: bool) -> File | Outside:
        of_cuda = next((folder / name for folder in self._cuda if os.path.isfile(folder / name)), None)
        folders = self.folders(includer, quoted)
        if of_cuda or _PYTORCH.fullmatch(name):  # ours replace the copies that the build has installed
            folders = [folder for folder in folders if not os.path.isabs(folder)]
        if file := self.search(name, folders):
            return file
        if of_cuda:
            return File(f"{STAND_IN}/{name}", of_cuda.read_bytes()) if name in _WIDENED else "cuda"
        return self.guess(name, includer) or ("host" if STANDARD.fullmatch(name) else "missing")

    def read_outside(self, path: str) -> bytes | None:
        return Path(path).read_bytes() if os.path.isfile(path) else None
