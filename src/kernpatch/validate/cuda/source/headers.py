"""The headers that only a compiler sees: CUDA's, those outside the root, and our stand-ins."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from kernpatch.preprocess.includes import STANDARD, File, Includes
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda import pytorch

# "cuda": the compiler reads it. "host": stand-ins take its place. "missing": nobody has it.
Outside = Literal["cuda", "host", "missing"]
STAND_IN = "<kernpatch>"  # the folder in the paths of our own headers

_VERSIONS = {"cub": ["cub/version.cuh"], "thrust": ["thrust/version.h"]}
_WIDENED = ("math_constants.h", "cuComplex.h")  # read like the project's own, so that a twin widens them


@cache
def bundled(name: str) -> File:
    """One of the headers in this package."""
    return File(f"{STAND_IN}/{name}", (Path(__file__).parents[1] / "include" / name).read_bytes())


@cache
def _announced(header: Path) -> list[str]:
    text = header.read_text(errors="replace")
    guards = re.findall(r"#\s*if(?:ndef\s+|\s+!defined\s*\()(\w+_H_*)\)?\s+#\s*define\s+\1\b", text)
    return guards[:1] + re.findall(r"#\s*define\s+((?:CUB|THRUST)_VERSION \d+)", text)


@cache
def _of_cuda(folders: tuple[Path, ...], name: str) -> Path | None:
    return next((folder / name for folder in folders if os.path.isfile(folder / name)), None)


class Headers(Includes):
    def __init__(
        self, project: Project, folders: Sequence[str], cuda: Sequence[Path], implied: Sequence[str] = ()
    ) -> None:
        """`implied` are the folders that build files name. They never replace a header of CUDA or C."""
        super().__init__(project, folders, lambda _: implied)
        self._cuda = tuple(cuda)

    def for_compiler(self, name: str, includer: str, quoted: bool) -> File | Outside:
        of_cuda = _of_cuda(self._cuda, name)
        folders = self.folders(includer, quoted)
        if of_cuda or pytorch.HEADER.fullmatch(name):  # ours replace the copies that the build has installed
            folders = [folder for folder in folders if not os.path.isabs(folder)]
        if file := self.search(name, folders):
            return file
        if of_cuda:
            return File(f"{STAND_IN}/{name}", of_cuda.read_bytes()) if name in _WIDENED else "cuda"
        if STANDARD.fullmatch(name):
            return "host"
        return self.search(name, self.implied(includer)) or self.guess(name, includer) or "missing"

    def announced(self, name: str) -> list[str]:
        """The macros by which code can tell that it has included this header of CUDA's, and which version."""
        library = name.partition("/")[0]
        files = [folder / it for it in (name, *_VERSIONS.get(library, ())) for folder in self._cuda]
        return [define for file in files if os.path.isfile(file) for define in _announced(file)]

    def read_outside(self, path: str) -> bytes | None:
        return Path(path).read_bytes() if os.path.isfile(path) else None
