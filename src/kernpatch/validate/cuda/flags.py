"""Include paths, defines and flags for a file: from the options, `compile_commands.json` and the build files."""

import re
from collections.abc import Sequence
from dataclasses import replace

from kernpatch.analysis import builds
from kernpatch.preprocess.commands import command_for, sort_out
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda.toolchain import toolchain
from kernpatch.validate.cuda.types import BuildOptions

ARCH = "-arch=sm_"  # as a flag, an architecture can have a suffix, and wins over that of the build
# Usual on an nvcc command line, unknown to NVRTC, and without effect on the kernel.
_HOST_ONLY = re.compile(r"-O\d|-g|-c|--?(expt-.*|extended-lambda|lineinfo|generate-line-info|Xcompiler=.*)")


def complete(project: Project, path: str, options: BuildOptions) -> BuildOptions:
    """The options with those of the file's build. The given ones win. The last flag is the architecture."""
    recorded, given = command_for(project, path), sort_out(options.flags, "")
    flags = (
        *builds.standard(project, path),
        *recorded.flags,
        *(flag for flag in given.flags if not _HOST_ONLY.fullmatch(flag)),
    )
    built_for = [it for it in recorded.architectures if _number(it) >= toolchain().oldest_arch]
    arch = _nearest(given.architectures or built_for, options.arch)
    return replace(
        options,
        include_dirs=(*options.include_dirs, *given.include_dirs, *recorded.include_dirs),
        defines=(*builds.cuda_switches(project), *recorded.defines, *given.defines, *options.defines),
        flags=(*{_key(flag): flag for flag in flags}.values(), ARCH + arch),
        arch=_number(arch),
    )


def architecture(completed: BuildOptions) -> str:
    """Such as "80" or "90a"."""
    return completed.flags[-1].removeprefix(ARCH)


def for_architecture(options: BuildOptions, arch: str) -> BuildOptions:
    flags = (flag for flag in options.flags if not flag.startswith(ARCH))
    return replace(options, flags=(*flags, ARCH + arch), arch=_number(arch))


def architecture_defines(arch: str) -> list[str]:
    number = _number(arch)
    names = ["__CUDA_ARCH__", "__CUDA_ARCH_LIST__"]
    names += ["__CUDA_ARCH_FAMILY_SPECIFIC__"] * (not arch.isdigit())
    names += ["__CUDA_ARCH_SPECIFIC__"] * arch.endswith("a")
    return [f"{name}={number}0" for name in names] + [f"__CUDA_ARCH_FEAT_SM{number}_ALL"] * arch.endswith("a")


def _nearest(architectures: Sequence[str], card: int) -> str:
    """The one whose code that card would run, else the oldest."""
    ordered = sorted(architectures, key=lambda arch: (_number(arch), arch)) or [str(card)]
    return next((arch for arch in reversed(ordered) if _number(arch) <= card), ordered[0])


def _number(arch: str) -> int:
    return int(arch.rstrip("af"))


def _key(flag: str) -> str:
    return flag if flag.startswith("-include=") else flag.lstrip("-").partition("=")[0]
