"""One translation unit with the headers that it may read, laid out in a folder for nvcc.

nvcc hands its arguments to a shell, so no name or define of the project's is ever among them.
"""

import os
import re
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernpatch.analysis import builds
from kernpatch.model.source import decode, encode
from kernpatch.preprocess.commands import forced_includes, in_snapshot
from kernpatch.preprocess.includes import File, mentions
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda import BuildOptions, flags, pytorch, toolchain
from kernpatch.validate.cuda.source.headers import STAND_IN, Headers

_HOST_SUFFIXES = {".c": ".c", ".cc": ".cpp", ".cpp": ".cpp", ".cxx": ".cpp"}
_DEVICE_CODE = re.compile(rb"__global__|<<<")
_CXX20 = re.compile(rb"(?m)^\s*(?:concept|requires|consteval)\b|<(?:concepts|span|bit|numbers|ranges)>")
_LIBRARIES = ("cublas_v2.h", "cublasLt.h", "cusparse.h", "cusolverDn.h", "cusolver_common.h")
_TREE = "tree"


def suffix_of(project: Project, path: str) -> str:
    """How the file is compiled: `.c`, `.cpp`, or `.cu`, as a header alone is too."""
    suffix = _HOST_SUFFIXES.get(os.path.splitext(path)[1], ".cu")
    return ".cu" if _DEVICE_CODE.search(project.snapshot.read(path) or b"") else suffix


@dataclass(frozen=True)
class Layout:
    """All that a compiler's answer depends on."""

    suffix: str
    files: tuple[tuple[str, bytes], ...]  # the forced headers and the unit come first
    entries: int  # how many those are
    folders: tuple[str, ...]  # relative to the root, or absolute
    defines: tuple[str, ...]
    arch: str
    standard: str
    torch: Path | None

    @classmethod
    def of(cls, project: Project, path: str, options: BuildOptions) -> "Layout":
        options, snapshot = flags.complete(project, path, options), project.snapshot
        implied = builds.include_dirs(project, path)
        headers = Headers(project, options.include_dirs, toolchain().nvcc_include_dirs, implied)
        queue = [it for it in map(headers.read, (*forced_includes(options.flags), path)) if it]
        entries, files = len(queue), {it.path: it.data for it in queue}
        folders = dict.fromkeys(in_snapshot(snapshot, it) for it in options.include_dirs)
        uses_torch = False
        for file in queue:
            for mention in (it for it in mentions(file.data) if it.starts_line):
                found = headers.for_compiler(mention.name, file.path, mention.quoted)
                if not isinstance(found, File):
                    uses_torch |= bool(pytorch.HEADER.fullmatch(mention.name))
                elif not (os.path.isabs(found.path) or found.path.startswith(STAND_IN)):
                    beside = mention.quoted and headers.search(mention.name, [os.path.dirname(file.path)])
                    if not beside and (folder := _folder_of(found.path, mention.name)) is not None:
                        folders.setdefault(folder)
                    if found.path not in files:
                        files[found.path] = found.data
                        queue.append(found)
        torch = pytorch.include_dir(snapshot.root, options.include_dirs) if uses_torch else None
        stated = re.findall(r"std=(?:c|gnu)\+\+(\d\d)\b", " ".join(options.flags))
        newer = torch or any(map(_CXX20.search, files.values()))
        # The `#if` arms of a card that this nvcc has dropped are out of its reach.
        arch = flags.architecture(options) if options.arch >= toolchain().oldest_arch else "80"
        defines = (*(_torch_defines(files) if torch else ()), *options.defines)
        standard = "20" if newer else stated[-1] if stated else "17"
        return cls(
            suffix_of(project, path),
            tuple(files.items()),
            entries,
            tuple(folders),
            defines,
            arch,
            standard,
            torch,
        )

    def write(self, folder: Path, head: str = "", tail: str = "") -> list[str]:
        """The arguments that compile it. `head` and `tail` stand around the unit."""
        for path, data in self.files:
            if not os.path.isabs(path):
                (folder / _TREE / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / _TREE / path).write_bytes(data)
        arguments = [f"-arch=sm_{self.arch}", "-w", "--expt-relaxed-constexpr", "--extended-lambda"]
        arguments += [f"-std=c++{self.standard}"] * (self.suffix != ".c")
        own = [folder / _TREE / it for it in self.folders]
        for inner in (it for it in own if it.is_relative_to(folder)):
            inner.mkdir(parents=True, exist_ok=True)
        system = [*toolchain().nvcc_include_dirs, *(_torch_folders(self.torch, folder) if self.torch else ())]
        for number, place in enumerate((*own, *system)):
            (folder / f"i{number}").symlink_to(place)
            arguments += ["-I" if number < len(own) else "-isystem", str(folder / f"i{number}")]
        values = {
            name: value if equals else "1"
            for name, equals, value in (it.partition("=") for it in self.defines)
        }
        lines = [head, *(f"#define {name} {value}" for name, value in values.items())]
        lines += [f'#include "{os.path.join(_TREE, path)}"' for path, _ in self.files[: self.entries]]
        unit = folder / f"unit{self.suffix}"
        unit.write_bytes(encode("\n".join([*lines, tail, ""])))
        return [*arguments, str(unit)]

    @staticmethod
    def path_in(folder: Path, printed: str) -> str | None:
        """The repository's name for a file that the compiler has printed."""
        real, tree = Path(os.path.realpath(printed)), folder.resolve() / _TREE
        return real.relative_to(tree).as_posix() if real.is_relative_to(tree) else None


def _folder_of(path: str, name: str) -> str | None:
    """The include folder in which `name` leads to `path`."""
    parts = os.path.normpath(name).split("/")
    upwards = parts.count("..")
    tail = "/".join(parts[upwards:])
    return path.removesuffix(tail) + "_/" * upwards or "." if f"/{path}".endswith(f"/{tail}") else None


def _torch_defines(files: Mapping[str, bytes]) -> Sequence[str]:
    words = frozenset(
        decode(word) for data in files.values() for word in re.findall(rb"\w*(?:half|bfloat)\w*", data)
    )
    usual = ("C10_CUDA_NO_CMAKE_CONFIGURE_FILE", "TORCH_EXTENSION_NAME=extension")
    return [*usual, *(flag.removeprefix("-D") for flag in pytorch.defines(words))]


def _torch_folders(torch: Path, folder: Path) -> Iterator[Path]:
    yield from (torch, torch / "torch/csrc/api/include")
    pythons = (Path(sysconfig.get_path("include")), *sorted(torch.glob("python3*")))
    yield from [it for it in pythons if (it / "Python.h").is_file()][:1]
    (folder / "libraries").mkdir()
    for name in _LIBRARIES:
        (folder / "libraries" / name).symlink_to(Path(__file__).with_name("stand_ins.h"))
    yield folder / "libraries"
