"""What the validator says of real commits, each against its parent, with no spec and no GPU.

    python benchmarks/commits.py draw REPOSITORY... --count 100 --seed 1 > commits.txt
    python benchmarks/commits.py run commits.txt --out results.jsonl [--only GLOB]

A list has a line for each commit: the repository's folder and the hash. Commits that the results file already
holds are not run again. The repositories are only read: each commit is checked out in a scratch clone.
"""

import argparse
import json
import os
import random
import re
import shlex
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import islice, zip_longest
from pathlib import Path
from statistics import median
from typing import Any

from kernpatch.model.source import Source
from kernpatch.syntax import parse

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


def validated(repository: Path, commit: str, command: str) -> Record:
    with tempfile.TemporaryDirectory() as scratch:
        git(repository, "clone", "--quiet", "--shared", "--no-checkout", ".", scratch)
        git(Path(scratch), "checkout", "--quiet", commit)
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
        if line not in known:
            repository, _, commit = line.rpartition(" ")
            known[line] = {"id": line, **validated(Path(repository), commit, arguments.command)}
            with arguments.out.open("a") as out:
                print(json.dumps(known[line]), file=out)
        result = known[line]
        verdicts = Counter(row["verdict"] for row in result["rows"])
        print(f"{line}  exit {result['exit']}  {result['wall']:.0f} s  {dict(verdicts)}  {result['subject']}")
        reasons = dict.fromkeys(row["reason"] for row in result["rows"] if row["verdict"] in UNJUDGED)
        print("".join(f"    {reason}\n" for reason in islice(reasons, 3)), end="", flush=True)
    results = [known[line] for line in lines]
    seconds = median(it["wall"] for it in results)
    print(f"\n{sum(map(is_definite, results))} of {len(results)} definite; median {seconds:.1f} s")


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
    running.set_defaults(work=run)
    arguments = parser.parse_args()
    arguments.work(arguments)


if __name__ == "__main__":
    main()
