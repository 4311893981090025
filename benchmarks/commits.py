"""What the validator says of real commits, each against its parent, with no spec and no GPU.

    python benchmarks/commits.py draw REPOSITORY... --count 100 --seed 1 > commits.txt
    python benchmarks/commits.py run commits.txt --out results.jsonl [--only GLOB] [--nvcc]

A list has a line for each commit: the repository's folder and the hash. Commits that the results file already
holds are not run again. The repositories are only read: each commit is checked out in a scratch clone.

Submodules are not fetched. `--submodules FOLDER` fills one in from the subfolder that has its last name, such as `glm`.

`--nvcc` also times `nvcc -c` on both versions of a commit's files, one after the other: the changed `.cu` files, and
for each changed header one that includes it. A commit with a file that nvcc rejects has no ratio.
"""

import argparse
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from itertools import islice, zip_longest
from pathlib import Path
from statistics import median
from typing import Any

from kernpatch.model.source import EXTENSIONS, Source
from kernpatch.syntax import parse
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda import Builder, BuildOptions, flags, pytorch
from kernpatch.validate.cuda.files import compiled_with
from kernpatch.validate.cuda.toolchain import toolchain
from kernpatch.workspace.discover import disk_snapshot

Record = dict[str, Any]
DEVICE_FILES = ("*.cu", "*.cuh")
UNJUDGED = ("skipped", "inconclusive")
_HUNK = re.compile(rb"(?m)^@@ -\S+ \+(\d+)")


def git(repository: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", "-C", repository, *arguments], capture_output=True, check=True).stdout


def changes_device_code(repository: Path, commit: str) -> bool:
    """Whether a hunk of a file that existed before starts in a function for the GPU."""
    names = git(
        repository, "diff", "--name-only", "-z", "--diff-filter=M", f"{commit}~", commit, "--", *DEVICE_FILES
    )
    for path in filter(None, os.fsdecode(names).split("\0")):
        source = Source(path, git(repository, "show", f"{commit}:{path}"), "cuda")
        document, starts = parse(source), source.line_starts
        hunks = _HUNK.findall(git(repository, "diff", "-U0", f"{commit}~", commit, "--", path))
        if any(document.on_device(starts[min(max(int(line), 1), len(starts)) - 1]) for line in hunks):
            return True
    return False


def drawn(repository: Path, seed: int) -> Iterator[str]:
    commits = git(repository, "rev-list", "--min-parents=1", "--max-parents=1", "HEAD", "--", *DEVICE_FILES)
    shuffled = commits.decode().split()
    random.Random(seed).shuffle(shuffled)
    return (f"{repository} {commit}" for commit in shuffled if changes_device_code(repository, commit))


def draw(arguments: argparse.Namespace) -> None:
    """From the repositories in turn, so that a long history does not crowd out the others."""
    rounds = zip_longest(*(drawn(repository, arguments.seed) for repository in arguments.repositories))
    print(*islice((line for lines in rounds for line in lines if line), arguments.count), sep="\n")


@contextmanager
def checked_out(repository: Path, commit: str, submodules: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        git(repository, "clone", "--quiet", "--shared", "--no-checkout", ".", scratch)
        git(Path(scratch), "checkout", "--quiet", commit)
        for path in re.findall(rb"(?m)^160000 .*\t(.*)", git(Path(scratch), "ls-files", "--stage")):
            empty = Path(scratch, os.fsdecode(path))
            if submodules and (submodules / empty.name).is_dir():
                shutil.copytree(submodules / empty.name, empty, dirs_exist_ok=True)
        yield Path(scratch)


def nvcc_commands(root: Path, changed: list[str]) -> Iterator[list[str]]:
    """With the folders of the headers that the validator reads, since the project's build is not run."""
    project, tools = Project(disk_snapshot(root, EXTENSIONS)), toolchain()
    present = [path for path in changed if (root / path).is_file()]
    units = (unit for path in present for unit in compiled_with(project, path)[:1] or [path])
    for unit in dict.fromkeys(it for it in units if it.endswith(".cu")):
        read = Builder(project).readable_units(unit, BuildOptions())
        own = {folder for it in read for path in it.preprocessed.files for folder in Path(path).parents}
        command = [str(tools.nvcc), "-c", unit, "-o", os.devnull, "-arch=sm_80", "-w"]
        command += ["--expt-relaxed-constexpr", "--extended-lambda"]
        command += [f"-D{it}" for it in flags.complete(project, unit, BuildOptions()).defines]
        command += [f"-I{it}" for it in tools.nvcc_include_dirs]
        command += [f"-Xcompiler=-idirafter,{it}" for it in sorted(own) if (root / it).is_dir()]
        wants_torch = any(pytorch.HEADER.fullmatch(name) for it in read for name in it.missing)
        if wants_torch and (torch := pytorch.include_dir(root)):
            folders = torch, torch / "torch/csrc/api/include", sysconfig.get_path("include")
            command += ["-std=c++20", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", *pytorch.defines(frozenset())]
            command += [f"-I{it}" for it in folders]
        yield command


def nvcc_seconds(repository: Path, commit: str, submodules: Path | None) -> float | None:
    names = git(
        repository, "diff", "--name-only", "-z", "--no-renames", f"{commit}~", commit, "--", *DEVICE_FILES
    )
    changed, seconds = [*filter(None, os.fsdecode(names).split("\0"))], 0.0
    for version in (commit, f"{commit}~"):
        with checked_out(repository, version, submodules) as root:
            for command in nvcc_commands(root, changed):
                start = time.monotonic()
                if subprocess.run(command, cwd=root, capture_output=True).returncode:
                    return None
                seconds += time.monotonic() - start
    return seconds or None


def validated(repository: Path, commit: str, command: str, submodules: Path | None) -> Record:
    with checked_out(repository, commit, submodules) as scratch:
        options = ["validate", "--against", "HEAD~1", "--backend", "cpu", "--format", "json"]
        start = time.monotonic()
        done = subprocess.run([*shlex.split(command), *options], cwd=scratch, capture_output=True, text=True)
        wall = time.monotonic() - start
    rows = json.loads(done.stdout or "{}").get("validation", [])
    return {
        "subject": git(repository, "log", "-1", "--format=%s", commit).decode(errors="replace").strip(),
        "exit": done.returncode,
        "wall": wall,
        "rows": [
            {key: row.get(key) for key in ("path", "kernel", "verdict", "reason", "moot")} for row in rows
        ],
        "error": done.stderr[-500:] if not rows else "",
    }


def is_definite(result: Record) -> bool:
    """Every changed kernel has a verdict. With no row, only a pass is an answer."""
    rows = [row for row in result["rows"] if not row["moot"]]
    return (
        result["exit"] in (0, 1)
        and all(row["verdict"] not in UNJUDGED for row in rows)
        and bool(rows or not result["exit"])
    )


def run(arguments: argparse.Namespace) -> None:
    lines = [line for line in arguments.list.read_text().splitlines() if fnmatch(line, arguments.only)]
    arguments.out.touch()
    known = {it["id"]: it for it in map(json.loads, arguments.out.read_text().splitlines())}
    for line in lines:
        repository, _, commit = line.rpartition(" ")
        folder, submodules = Path(repository), arguments.submodules
        result = known.get(line) or {"id": line, **validated(folder, commit, arguments.command, submodules)}
        if arguments.nvcc and "nvcc" not in result:
            result = {**result, "nvcc": nvcc_seconds(folder, commit, submodules)}
        if result is not known.get(line):
            known[line] = result
            with arguments.out.open("a") as out:
                print(json.dumps(result), file=out)
        verdicts = Counter(row["verdict"] for row in result["rows"])
        print(f"{line}  exit {result['exit']}  {result['wall']:.0f} s  {dict(verdicts)}  {result['subject']}")
        reasons = dict.fromkeys(row["reason"] for row in result["rows"] if row["verdict"] in UNJUDGED)
        print("".join(f"    {reason}\n" for reason in islice(reasons, 3)), end="", flush=True)
    results = [known[line] for line in lines]
    seconds = median(it["wall"] for it in results)
    print(f"\n{sum(map(is_definite, results))} of {len(results)} definite; median {seconds:.1f} s")
    if arguments.nvcc:
        ratios = [it["wall"] / it["nvcc"] for it in results if it["nvcc"]]
        figure = f"; the median takes {median(ratios):.1f} times as long as nvcc" if ratios else ""
        print(f"nvcc compiles both versions of {len(ratios)} commits{figure}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    drawing, running = commands.add_parser("draw"), commands.add_parser("run")
    drawing.add_argument("repositories", type=Path, nargs="+")
    drawing.add_argument("--count", type=int, default=100)
    drawing.add_argument("--seed", type=int, default=1)
    drawing.set_defaults(work=draw)
    running.add_argument("list", type=Path)
    running.add_argument("--command", default="kernpatch")
    running.add_argument("--out", type=Path, required=True)
    running.add_argument("--only", default="*", metavar="GLOB", help="only such lines of the list")
    running.add_argument("--submodules", type=Path, metavar="FOLDER")
    running.add_argument("--nvcc", action="store_true", help="time nvcc too, and print the median ratio")
    running.set_defaults(work=run)
    arguments = parser.parse_args()
    if getattr(arguments, "nvcc", False) and not toolchain().nvcc:
        parser.error("--nvcc needs nvcc: install kernpatch[nvcc]")
    arguments.work(arguments)


if __name__ == "__main__":
    main()
