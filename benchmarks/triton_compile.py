"""Triton's own cold compile of both versions of each edit in DIR, against the time of its verdict.

    python benchmarks/triton_compile.py DIR [--against results.jsonl] [--only GLOB]

Each edit gets a fresh process and an empty cache. The time is that of importing Triton and of a plain
`triton.compile` of the first variant of the first kernel that the edit reaches, before and after.
Finding that variant is kernpatch's work, and is left out. Times are processor seconds, with child processes.
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from statistics import median

from kernpatch.model.source import EXTENSIONS
from kernpatch.syntax.project import Project
from kernpatch.validate.select.jitted import Jits
from kernpatch.validate.select.subject import Change
from kernpatch.validate.select.variants import Routes, Wanted, best
from kernpatch.validate.settings import Settings
from kernpatch.validate.triton.types import ELEMENTS
from kernpatch.workspace.discover import disk_snapshot
from kernpatch.workspace.patchfile import apply_patch
from mutation import load


def cold_compile(root: Path, patch: Path) -> float:
    before, after, paths = apply_patch(disk_snapshot(root, EXTENSIONS), patch)
    kernel = next(Jits(Change.of(Project(before), Project(after), paths, Settings())).reached())
    routes = Routes(kernel, {})
    variant = routes.variant(best(routes.all, []), Wanted())
    start = sum(os.times()[:4])
    triton, ours = import_module("triton"), import_module("kernpatch.validate.triton.compile")
    with tempfile.TemporaryDirectory() as triton.knobs.cache.dir:
        for jit, form in ((kernel.before, variant.before), (kernel.after, variant.after)):
            loader, signature, names = ours.Loader(), form.signature, [it.arg for it in jit.parameters]
            types = {it.name: "*" * it.pointer + ELEMENTS[it.dtype] for it in signature.arguments}
            source = ours.ASTSource(
                loader.jit(jit),
                {name: types.get(name, "constexpr") for name in names},
                {name: ours._constant(value, loader) for name, value in signature.constexprs},
                {(names.index(it.name),): ours._ALIGNED for it in signature.arguments if it.aligned},
            )
            options = {"num_warps": signature.num_warps, "num_stages": signature.num_stages}
            triton.compile(source, target=ours.GPUTarget("cuda", 89, 32), options=options)
    return sum(os.times()[:4]) - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--against", type=Path, help="the results of mutation.py, run with --cold")
    parser.add_argument("--only", default="*", metavar="GLOB", help="only the edits with such an id")
    arguments = parser.parse_args()
    edits = json.loads((arguments.folder / "index.json").read_text())["edits"]
    seconds = {}
    for edit in (edit for edit in edits if fnmatch(edit["id"], arguments.only)):
        with ProcessPoolExecutor(1) as fresh:
            run = fresh.submit(cold_compile, Path(edit["root"]), arguments.folder / edit["patch"])
            if not run.exception():
                seconds[edit["id"]] = run.result()
            print(
                f"{edit['id']}: {run.exception()!r:.100}"
                if run.exception()
                else f"{edit['id']}: {run.result():.1f} s",
                flush=True,
            )
    print(f"median of {len(seconds)}: {median(seconds.values() or [0]):.1f} s")
    verdicts = load(arguments.against) if arguments.against else {}
    if both := [name for name in seconds if name in verdicts]:
        ours, theirs = median(verdicts[it]["cpu"] for it in both), median(seconds[it] for it in both)
        print(
            f"medians of {len(both)}: verdict {ours:.1f} s, compile {theirs:.1f} s, ratio {ours / theirs:.2f}"
        )


if __name__ == "__main__":
    main()
