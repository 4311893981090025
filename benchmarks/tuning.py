"""What `tune` finds for the kernels that `widen-accumulators` improves, and how long it searches.

    python benchmarks/tuning.py FOLDER... [--jobs 2] [--arch sm_86] [--each 20] [--ranking]

A kernel counts as won if a patch comes within twice the widened error, at less than half the added cost.
`--ranking` needs a GPU: it also times the patches there, and counts the pairs that the estimate puts in that order.
Each FOLDER is a repository. Nothing is written to its sources.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations, zip_longest
from pathlib import Path
from typing import Any

APART = 1.05  # times that are closer are in no order


@dataclass
class Score:
    won: bool
    slowdown: float  # the search's time over that of one validation
    pairs: list[bool]


def kernpatch(folder: Path, *arguments: str) -> tuple[dict[str, Any], float]:
    start = time.monotonic()
    command = [sys.executable, "-m", "kernpatch", *arguments, "--root", ".", "--format", "json", "-q"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if not done.stdout:
        print(f"failed: {' '.join(arguments)}: {done.stderr[-600:]}")
    return json.loads(done.stdout or "{}"), time.monotonic() - start


def widened_functions(folder: Path) -> list[tuple[Path, str, str]]:
    changes = kernpatch(folder, "apply", "widen-accumulators", "--dry-run", "--no-validate")[0]["changes"]
    found = ((it["path"], it["function"]) for it in changes if not it["path"].endswith(".py"))
    return [(folder, *it) for it in dict.fromkeys(found)]


def score(folder: Path, path: str, function: str, arch: str, ranking: bool) -> Score | None:
    widen = "apply", "widen-accumulators", path, f"--set=function={function}", "--dry-run", "--validate"
    report, once = kernpatch(folder, *widen, "--backend=cpu", "--minutes=1")
    improved = [it for it in report.get("validation", ()) if it["verdict"] == "improved"]
    if not improved:
        return None
    tune = "tune", improved[0]["path"], f"--kernel={improved[0]['kernel'].partition('<')[0]}"
    report, searched = kernpatch(folder, *tune, "--backend=cpu", f"--arch={arch}")
    patches = by_label(report)
    wide = patches.get("widen-accumulators") or patches.get("all double")
    name = f"{folder.name} {improved[0]['kernel']}"
    if not wide:
        print(f"lost  {name}: {[it['reason'] for it in report.get('kernels', ())][:2]}", flush=True)
        return Score(False, searched / once, [])
    near = {label: it for label, it in patches.items() if it["error"] <= 2 * wide["error"]}
    label = min(near, key=lambda it: near[it]["cost"])
    won = near[label]["cost"] - 1 < (wide["cost"] - 1) / 2
    figures = "; ".join(f"{it['error']:.1e} at {it['cost']:.2f}" for it in (patches[""], wide, near[label]))
    print(f"{'won ' if won else 'lost'}  {name}: {figures} `{label}`, {searched / once:.1f} x", flush=True)
    timed = by_label(kernpatch(folder, *tune, "--backend=gpu")[0]) if ranking else {}
    both = [(it["cost"], patches[key]["cost"]) for key, it in timed.items() if key in patches]
    pairs = [a[1] < b[1] for a, b in combinations(sorted(both), 2) if b[0] > APART * a[0]]
    if pairs:
        print(f"      {sum(pairs)} of {len(pairs)} pairs are in the card's order", flush=True)
    return Score(won, searched / once, pairs)


def by_label(report: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The patches of the instantiation that was searched."""
    searched = next((it["kernel"] for it in report.get("kernels", ()) if it["status"] == "searched"), None)
    return {"; ".join(it["moves"]): it for it in report.get("candidates", ()) if it["kernel"] == searched}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--arch", default="sm_86")
    parser.add_argument("--each", type=int, default=20, help="functions of one repository, at even distances")
    parser.add_argument("--ranking", action="store_true")
    arguments = parser.parse_args()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        lists = [
            it[:: -(-len(it) // arguments.each) or 1] for it in pool.map(widened_functions, arguments.folders)
        ]
        functions = [it for row in zip_longest(*lists) for it in row if it]
        found = pool.map(lambda it: score(*it, arguments.arch, arguments.ranking), functions)
        scores = [it for it in found if it]
    print(f"{len(scores)} of {len(functions)} functions improve; {sum(it.won for it in scores)} are won")
    if times := [it.slowdown for it in scores]:
        print(
            f"a search takes {statistics.median(times):.1f} validations in the median, {max(times):.1f} at most"
        )
    if pairs := [own for it in scores for own in it.pairs]:
        print(f"the estimate orders {sum(pairs)} of {len(pairs)} pairs as the card does")


if __name__ == "__main__":
    main()
