"""How many of a folder's kernels use only instructions that the CPU backend runs.

    python benchmarks/ptx_coverage.py FOLDER... [--per-file N] [--keep DIR]

Each FOLDER is a repository's root.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from compile_rate import sample, snapshot

from kernpatch.syntax.project import Project
from kernpatch.validate.backends.cpu.translate import translate
from kernpatch.validate.backends.protocol import Unsupported
from kernpatch.validate.cuda import Binary, Builder, BuildError, BuildOptions
from kernpatch.validate.cuda.files import kernel_files


def binaries(folder: Path, per_file: int) -> Iterator[Binary]:
    builder = Builder(Project(snapshot(folder)))
    for path in kernel_files(builder.project):
        with suppress(BuildError):
            for ref in sample(builder, path, per_file):
                with suppress(BuildError):
                    yield builder.build(ref, BuildOptions())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--per-file", type=int, default=10_000, help="at most this many kernels of each file")
    parser.add_argument("--keep", type=Path, help="a folder for the PTX")
    arguments = parser.parse_args()
    missing: Counter[str] = Counter()
    for folder in arguments.folders:
        total = covered = 0
        for binary in binaries(folder, arguments.per_file):
            if arguments.keep:
                (arguments.keep / f"{folder.name}-{total}-{binary.entry[:60]}.ptx").write_text(binary.ptx)
            try:
                causes = set(translate(binary.ptx, binary.entry).unsupported.values())
            except Unsupported as error:
                causes = {str(error)}
            missing.update(causes)
            total, covered = total + 1, covered + (not causes)
        print(f"{folder.name}: {covered} of {total} kernels", flush=True)
    for cause, count in missing.most_common():
        print(f"{count:5} {cause}")


if __name__ == "__main__":
    main()
