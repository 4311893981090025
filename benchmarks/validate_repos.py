"""How many of the kernels that a recipe touches get a verdict with no spec, and how long that takes.

    python benchmarks/validate_repos.py FOLDER [PATH...] [--recipe widen-accumulators] [--json FILE]

Nothing is written to FOLDER.
"""

import argparse
import json
import os
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from kernpatch import api
from kernpatch.model.verdict import UNPROVEN
from kernpatch.validate.run import validate
from kernpatch.validate.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("paths", nargs="*", help="only these files or folders, below FOLDER")
    parser.add_argument("--root", type=Path)
    parser.add_argument("--recipe", default="widen-accumulators")
    parser.add_argument("--backend", default="cpu", choices=("cpu", "gpu"))
    parser.add_argument("--cache", type=lambda text: Path(text).resolve(), help="keep compiled code here")
    parser.add_argument("--seconds", type=float, default=Settings.seconds, help="the budget for each kernel")
    parser.add_argument("--json", type=lambda text: Path(text).resolve(), help="write every result here")
    arguments = parser.parse_args()
    os.chdir(arguments.folder)
    changes = api.plan(arguments.recipe, arguments.paths, root=arguments.root).changes
    settings = Settings(arguments.backend, cache=arguments.cache, seconds=arguments.seconds)
    start = time.monotonic()
    results = validate(changes.before, changes.after, list(changes.files), [], settings)
    for result in results:
        reason = f": {result.reason.splitlines()[0]}" if result.reason else ""
        print(f"{result.verdict:13}{result.path}:{result.line} {result.kernel}{reason}")
    counts = Counter(result.verdict for result in results)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    judged = sum(result.verdict not in UNPROVEN for result in results)
    print(f"{judged} of {len(results)} kernels judged, in {time.monotonic() - start:.0f} s")
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(result) for result in results], indent=1, default=list))


if __name__ == "__main__":
    main()
