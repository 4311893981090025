"""Does everything that compiled before a recipe still compile after it?

    python benchmarks/still_compiles.py RECIPE FOLDER [--set KEY=VALUE] [--diff FILE] [--nvcc]

The recipe is applied to a copy of FOLDER in memory; nothing in FOLDER is written. Each kernel that the
changes reach is then compiled with NVRTC, before and after. With --nvcc, whole touched files are compiled
instead, which covers host code too. Exits with 1 if anything broke or a second run changes more.
"""

import argparse
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from pathlib import Path

from kernpatch import Project
from kernpatch.analysis.symbols import Symbols
from kernpatch.codemod.registry import Registry
from kernpatch.engine.changeset import ChangeSet
from kernpatch.engine.plan import Selection, plan
from kernpatch.model.source import EXTENSIONS, decode
from kernpatch.recipe.load import Loader
from kernpatch.validate.cuda import Builder, BuildError, BuildOptions, KernelRef
from kernpatch.workspace.discover import disk_snapshot

Trial = tuple[str, str | None, str | None]  # what was compiled, and its error before and after


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--only", default="", metavar="REGEX", help="patch only the paths that match")
    parser.add_argument("--diff", type=Path, help="write the patch here")
    parser.add_argument("--nvcc", action="store_true", help="compile whole .cu files with nvcc")
    parser.add_argument("--flag", action="append", default=[], help="a compiler flag, as --flag=-Iinclude")
    parser.add_argument("--most", type=int, help="of the kernels with the same changes, compile only so many")
    parser.add_argument("--no-compile", action="store_true", help="only count sites")
    parser.add_argument("--verbose", action="store_true", help="list every refusal and earlier failure")
    given = parser.parse_args()

    settings = {
        key: {"true": True, "false": False}.get(value, value)
        for key, value in (s.split("=", 1) for s in given.set)
    }
    recipe = Loader(Registry(), settings).load(given.recipe)
    snapshot = disk_snapshot(given.folder.resolve(), EXTENSIONS)
    paths = [path for path in snapshot.paths if snapshot.language(path) and re.search(given.only, path)]
    result = plan(recipe, Project(snapshot), Selection(paths, expects=False))
    again = plan(recipe, result.after, Selection(list(result.files), expects=False))
    summarise(result, given.verbose)
    for error in result.errors:
        print(f"REJECTED {error}")
    for note in again.changes:
        print(f"SECOND RUN changes {note.path}:{note.line}: {note.message}")
    if given.diff:
        given.diff.write_text("".join(patch(result)), errors="surrogateescape")

    counts: Counter[str] = Counter()
    trials = files(result, given.flag) if given.nvcc else kernels(result, given.flag, given.most)
    for name, before, after in () if given.no_compile else trials:
        counts["failed before" if before else "broken" if after else "compile before and after"] += 1
        if not before and after:
            print(f"BROKEN {name}\n{after}", flush=True)
        elif before and given.verbose:
            print(f"failed before: {name}: {before.splitlines()[0][:160]}")
    tally = ", ".join(
        f"{counts[key]} {key}" for key in ("compile before and after", "broken", "failed before")
    )
    print("nothing was compiled" if given.no_compile else f"{'files' if given.nvcc else 'kernels'}: {tally}")
    return int(bool(counts["broken"] or result.errors or again.changes))


def summarise(result: ChangeSet, verbose: bool) -> None:
    print(f"{len(result.changes)} sites changed in {len(result.files)} files, {len(result.skipped)} refused")
    kinds = Counter(re.sub(r"`[^`]*`|\S*\d\S*", "_", note.message) for note in result.skipped)
    for reason, count in kinds.most_common():
        print(f"{count:6}  {reason}")
    for note in result.skipped if verbose else ():
        print(f"refused {note.path}:{note.line}: {note.message}")


def patch(result: ChangeSet) -> Iterator[str]:
    for path, change in result.files.items():
        old, new = (decode(data).split("\n") for data in (change.before.data, change.after))
        yield from (
            f"{line}\n" for line in unified_diff(old, new, f"a/{path}", f"b/{path}", n=1, lineterm="")
        )


def reached(result: ChangeSet) -> list[str]:
    """The touched files with kernels, and for each touched header one .cu file that includes it."""
    project, symbols = result.before, result.before.index(Symbols)
    units = [d for path in project.snapshot.paths if path.endswith(".cu") and (d := project.document(path))]
    found = [
        path for path, change in result.files.items() if b"__global__" in change.after or path.endswith(".cu")
    ]
    for path in result.files:
        including = (u.path for u in units if any(header.path == path for header in symbols.visible(u)))
        found += [] if path.endswith(".cu") else [next(including, "")]
    return list(dict.fromkeys(filter(None, found)))


def kernels(result: ChangeSet, flags: Sequence[str], most: int | None) -> Iterator[Trial]:
    options = BuildOptions(
        include_dirs=tuple(flag[2:] for flag in flags if flag.startswith("-I")),
        defines=tuple(flag[2:] for flag in flags if flag.startswith("-D")),
        flags=tuple(flag for flag in flags if not flag.startswith(("-I", "-D"))),
    )
    before, after = Builder(result.before), Builder(result.after)

    def error_of(builder: Builder, ref: KernelRef) -> str | None:
        try:
            builder.build(ref, options)
        except BuildError as error:
            return error.message
        return None

    for path in reached(result):
        try:
            alike = defaultdict(list)  # by the lines that changed
            for ref in before.kernels(path, options):
                old, new = (builder.source(ref, options).splitlines() for builder in (before, after))
                if old != new:
                    alike[frozenset(new) - frozenset(old)].append(ref)
        except BuildError as error:
            yield path, error.message, None
            continue
        for ref in (ref for refs in alike.values() for ref in refs[:most]):
            earlier = error_of(before, ref)
            yield f"{path}: {ref.name}", earlier, earlier or error_of(after, ref)


def files(result: ChangeSet, flags: Sequence[str]) -> Iterator[Trial]:
    bundled = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin/nvcc")
    nvcc = shutil.which("nvcc") or str(bundled)
    with tempfile.TemporaryDirectory() as scratch:
        root, copy = result.before.snapshot.root, Path(scratch, "after")
        shutil.copytree(root, copy, symlinks=True, ignore=shutil.ignore_patterns(".git", "target"))
        for path, change in result.files.items():
            (copy / path).unlink()  # it may be a link out of the copy
            (copy / path).write_bytes(change.after)

        def error_of(folder: Path, path: str) -> str | None:
            command = [nvcc, "-ptx", "-arch=sm_80", "-w", "-o", f"{scratch}/out.ptx", *flags, path]
            done = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, errors="replace", check=False
            )
            return (done.stderr[:2000] or "nvcc failed") if done.returncode else None

        for path in (path for path in reached(result) if path.endswith(".cu")):
            earlier = error_of(root, path)
            yield path, earlier, earlier or error_of(copy, path)


if __name__ == "__main__":
    sys.exit(main())
