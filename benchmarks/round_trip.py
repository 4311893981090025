"""Does a migration bring back code that was turned into its old spelling?

    python benchmarks/round_trip.py RECIPE FOLDER [--only REGEX] [--diff FILE] [--compile] [--flag=-I...]

Today's repositories have few legacy names left. This puts them back into a copy of FOLDER in memory, applies the
recipe, and counts what it changes, refuses and reports. With --compile, nvcc compiles each touched file as FOLDER
has it and as the recipe leaves it. Exits with 1 if one broke or a second run changes more.
"""

import argparse
import re
import sys
from pathlib import Path

from still_compiles import breaks, patch, summarise

from kernpatch import Project
from kernpatch.codemod.registry import Registry
from kernpatch.engine.changeset import ChangeSet
from kernpatch.engine.plan import Selection, plan
from kernpatch.model.source import EXTENSIONS
from kernpatch.recipe.load import Loader
from kernpatch.workspace.discover import disk_snapshot

# For each recipe: today's spelling, and the old one.
AGED = {
    "warp-sync": [
        (rb"(__(?:shfl\w*?|any|all|ballot))_sync\s*\(\s*(?:0x[fF]{8}[uU]?|FULL_MASK)\s*,\s*", rb"\1(")
    ],
    "aten-modernize": [
        (rb"\bTORCH_CHECK\(", rb"AT_CHECK("),
        (rb"\.data_ptr<", rb".data<"),
        (rb"(AT_DISPATCH_\w+\([^\"]*?)\.scalar_type\(\)", rb"\1.type()"),
        (rb"(?:\.device\(\))?\.is_cuda\(\)", rb".type().is_cuda()"),
    ],
    "cuda-13": [
        (rb"(?:::)?(?:cuda::std|thrust)::plus<\w*>", rb"cub::Sum"),
        (rb"(?:::)?(?:cuda|thrust)::maximum<\w*>", rb"cub::Max"),
        (rb"(?:::)?(?:cuda|thrust)::minimum<\w*>", rb"cub::Min"),
        (rb"(?:::)?cuda::ceil_div\(", rb"cub::DivideAndRoundUp("),
        (rb"(?:thrust|cuda)::counting_iterator<", rb"cub::CountingInputIterator<"),
        (rb"(Reduce\w*\(\w+\))\s*\.Sum\((\w+)\)", rb"\1.Reduce(\2, cub::Sum())"),
        (rb"__syncthreads\(\)", rb"cub::CTA_SYNC()"),
    ],
    "torch-streams": [
        (rb",\s*0,\s*(?:stream|at::cuda::getCurrentCUDAStream\(\))\s*>>>", rb">>>"),
        (rb",\s*(?:stream|at::cuda::getCurrentCUDAStream\(\))\s*>>>", rb">>>"),
        (rb"\n *(?:const )?(?:c10|at)::cuda::(?:MaybeSetDevice|\w*CUDAGuard \w+)[({].*;", rb""),
    ],
    "cuda-thread-api": [(rb"cudaDeviceSynchronize\(", rb"cudaThreadSynchronize(")],
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe", choices=AGED)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="REGEX", help="age and patch only the paths that match")
    parser.add_argument("--diff", type=Path, help="write the patch here")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument(
        "--flag", action="append", default=[], help="an include folder or a define, as --flag=-Iinclude"
    )
    given = parser.parse_args()

    today = Project(disk_snapshot(given.folder.resolve(), EXTENSIONS))
    aged, places = age(today, given.recipe, given.only)
    recipe = Loader(Registry()).load(given.recipe)
    result = plan(recipe, today.changed(aged), Selection(list(aged), expects=False))
    again = plan(recipe, result.after, Selection(list(result.files), expects=False))
    print(f"{places} places aged in {len(aged)} files, {len(result.findings)} findings")
    summarise(result, True)
    for note in result.findings:
        print(f"finding {note.path}:{note.line}: {' '.join(n.message for n in note.related) or note.message}")
    for problem in (*result.errors, *(f"a second run changes {n.path}:{n.line}" for n in again.changes)):
        print(f"FAULT {problem}")
    if given.diff:
        given.diff.write_text("".join(patch(result)), errors="surrogateescape")

    # A file in which a site was left keeps a name that CUDA 13 lacks, so it says nothing about the edits.
    left = {note.path for note in (*result.skipped, *result.findings)}
    mended = ChangeSet(today, result.after, {p: c for p, c in result.files.items() if p not in left})
    broken = given.compile and breaks(mended, given.flag, verbose=True)
    return int(bool(broken or result.errors or again.changes))


def age(project: Project, recipe: str, only: str) -> tuple[dict[str, bytes], int]:
    aged, places = {}, 0
    for path in project.snapshot.paths:
        if project.snapshot.language(path) == "cuda" and re.search(only, path):
            data = original = project.snapshot.read(path) or b""
            uses_cccl = b"cub::" in data or b"thrust::" in data
            for new, old in AGED[recipe] if uses_cccl or recipe != "cuda-13" else ():
                data, count = re.subn(new, old, data)
                places += count
            if data != original:
                aged[path] = data
    return aged, places


if __name__ == "__main__":
    sys.exit(main())
