"""How many of the kernels that a recipe touches get a verdict with no spec, and how long that takes.

    python benchmarks/validate_repos.py FOLDER [--recipe widen-accumulators] [--time 20] [--json FILE]

Nothing is written to FOLDER. `--time N` also validates N of the kernels one at a time, with nothing cached,
and compiles the file of each with nvcc. Those times are processor seconds, child processes included.
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from kernpatch import api
from kernpatch.model.verdict import UNPROVEN, KernelResult
from kernpatch.recipe.spec import Entry, Spec
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda import Builder, BuildOptions, flags, toolchain
from kernpatch.validate.run import validate
from kernpatch.validate.settings import Settings


def processor_seconds() -> float:
    used = (resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in used)


def planned(arguments: argparse.Namespace) -> api.Plan:
    os.chdir(arguments.folder)
    return api.plan(arguments.recipe, arguments.paths, root=arguments.root)


def sampled(project: Project, paths: list[str], count: int) -> list[Spec]:
    """Entries that only name a kernel, for some of those in the changed `.cu` files."""
    builder = Builder(project)
    refs = [ref for path in paths if path.endswith(".cu") for ref in builder.kernels(path, BuildOptions())]
    random.Random(0).shuffle(refs)
    return [Spec(Entry(kernel=ref.name, file=ref.path), Path(ref.path), 1) for ref in refs[:count]]


def time_one(arguments: argparse.Namespace) -> None:
    """In a process of its own, so that nothing is warm."""
    path, kernel = arguments.one
    changes = planned(arguments).changes
    before, after = Project(changes.before.snapshot), Project(changes.after.snapshot)
    start = processor_seconds()
    spec = Spec(Entry(kernel=kernel, file=path), Path(path), 1)
    validate(before, after, [path], [spec], False, Settings(backend=arguments.backend))
    ours = processor_seconds() - start
    options = flags.complete(before, path, BuildOptions())
    command = [str(toolchain().nvcc), "-x", "cu", "-c", "-o", os.devnull, "-arch=sm_80", "-std=c++17", path]
    command += [f"-I{folder}" for folder in options.include_dirs] + [f"-D{name}" for name in options.defines]
    start = processor_seconds()
    done = subprocess.run(command, cwd=before.snapshot.root, capture_output=True, check=False)
    print(json.dumps([ours, processor_seconds() - start if done.returncode == 0 else None]))


def time_sample(arguments: argparse.Namespace, results: list[KernelResult]) -> None:
    ran = [result for result in results if result.verdict not in UNPROVEN]
    times = []
    for result in random.Random(0).sample(ran, min(arguments.time, len(ran))):
        command = [sys.executable, __file__, *sys.argv[1:], "--one", result.path, result.kernel]
        times.append(json.loads(subprocess.run(command, cwd=START, capture_output=True, check=True).stdout))
    print(f"one kernel, cold: median {statistics.median(ours for ours, _ in times):.1f} s")
    if pairs := [(ours, nvcc) for ours, nvcc in times if nvcc]:
        nvcc, ratio = statistics.median(b for _, b in pairs), statistics.median(a / b for a, b in pairs)
        print(f"nvcc -c ({len(pairs)} of {len(times)} compile): median {nvcc:.1f} s, ratio {ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("paths", nargs="*", help="only these files or folders, below FOLDER")
    parser.add_argument("--root", type=Path)
    parser.add_argument("--recipe", default="widen-accumulators")
    parser.add_argument("--backend", default="cpu", choices=("cpu", "gpu"))
    parser.add_argument("--cache", type=lambda text: Path(text).resolve(), help="keep compiled code here")
    parser.add_argument("--seconds", type=float, default=Settings.seconds, help="the budget for each kernel")
    parser.add_argument("--sample", type=int, default=0, metavar="N", help="try only N random kernels")
    parser.add_argument("--time", type=int, default=0, metavar="N")
    parser.add_argument("--json", type=lambda text: Path(text).resolve(), help="write every result here")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        time_one(arguments)
        return
    changes = planned(arguments).changes
    settings = Settings(arguments.backend, cache=arguments.cache, seconds=arguments.seconds)
    start, used = time.monotonic(), processor_seconds()
    specs = sampled(changes.after, list(changes.files), arguments.sample) if arguments.sample else []
    results = validate(changes.before, changes.after, list(changes.files), specs, not specs, settings)
    if specs:  # a sampled kernel that the recipe left alone is identical without a run
        results = [result for result in results if result.cases or result.verdict != "identical"]
    wall, used = time.monotonic() - start, processor_seconds() - used
    for result in results:
        reason = f": {result.reason.splitlines()[0]}" if result.reason else ""
        print(f"{result.verdict:13}{result.path}:{result.line} {result.kernel}{reason}")
    judged = sum(result.verdict not in UNPROVEN for result in results)
    print(
        ", ".join(
            f"{count} {verdict}" for verdict, count in Counter(r.verdict for r in results).most_common()
        )
    )
    print(f"{judged} of {len(results)} kernels judged, in {wall:.0f} s ({used:.0f} processor seconds)")
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(result) for result in results], indent=1))
    if arguments.time and judged:
        time_sample(arguments, results)


START = Path.cwd()

if __name__ == "__main__":
    main()
