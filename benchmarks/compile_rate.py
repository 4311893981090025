"""How many of a folder's kernels compile, and how many get a twin.

    python benchmarks/compile_rate.py FOLDER [PATH...] [--per-file N] [--failures]

FOLDER is the repository's root. Each kernel counts once, a template in its first instantiation.
"""

import argparse
import re
import statistics
import time
from collections import Counter
from pathlib import Path

from kernpatch.model.snapshot import Snapshot
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda import Builder, BuildError, BuildOptions, KernelRef
from kernpatch.validate.cuda.files import kernel_files

NEEDS_NONE = "no floating type narrower than double"


def snapshot(root: Path) -> Snapshot:
    def read(path: str) -> bytes | None:
        return (root / path).read_bytes() if (root / path).is_file() else None

    def paths() -> list[str]:
        files = (file.relative_to(root) for file in root.rglob("*") if file.is_file())
        return [file.as_posix() for file in files if ".git" not in file.parts]

    return Snapshot(root, read, paths)


def sample(builder: Builder, path: str, most: int) -> list[KernelRef]:
    """Up to `most` of the file's kernels, evenly spread."""
    first = list({ref.base: ref for ref in reversed(builder.kernels(path, BuildOptions()))}.values())[::-1]
    return first if len(first) <= most else [first[n * len(first) // most] for n in range(most)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("paths", nargs="*", default=[""], help="only the files under these")
    parser.add_argument("--per-file", type=int, default=10_000, help="at most this many kernels of each file")
    parser.add_argument("--failures", action="store_true", help="print each failure")
    arguments = parser.parse_args()
    builder = Builder(Project(snapshot(arguments.folder)))
    counts: Counter[str] = Counter()
    causes: Counter[str] = Counter()
    seconds = []
    for path in kernel_files(builder.project):
        if not path.startswith(tuple(arguments.paths)):
            continue
        try:
            refs = sample(builder, path, arguments.per_file)
        except BuildError as error:
            counts["files that cannot be preprocessed"] += 1
            print(error)
            continue
        for ref in refs:
            counts["kernels"] += 1
            start = time.process_time()
            try:
                builder.build(ref, BuildOptions())
                seconds.append(time.process_time() - start)
                counts["compile"] += 1
                builder.build(ref, BuildOptions(), twin=True)
                counts["have a twin"] += 1
            except BuildError as error:
                if NEEDS_NONE in error.message:
                    counts["need no twin"] += 1
                    continue
                cause = re.sub(r'\S+:\d+:? ?|"[^"]*"', "", error.message.splitlines()[0])
                causes[f"{error.kind}: {cause[:90]}"] += 1
                if arguments.failures:
                    print(f"{path} {ref.name} [{error.kind}] {error.message.splitlines()[0]}", flush=True)
    print(", ".join(f"{count} {what}" for what, count in counts.items()))
    if seconds:
        print(f"median {statistics.median(seconds):.2f} CPU seconds to cut and compile a kernel")
    for cause, count in causes.most_common(12):
        print(f"{count:5} {cause}")


if __name__ == "__main__":
    main()
