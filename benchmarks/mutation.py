"""What the validator says of the wrong and harmless edits that `mutants.py` or `triton_mutants.py` wrote to DIR.

    python benchmarks/mutation.py DIR --command kernpatch --out results.jsonl [--against other.jsonl]

Edits that the results file already holds are not run again. An edit that does not compile shows nothing,
so it counts only as invalid. Processor seconds include child processes.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from statistics import median
from typing import Any

Record = dict[str, Any]
CAUGHT = ("fault", "different", "regressed")
FAILING = (*CAUGHT, "inconclusive", "skipped")
ORDER = (*FAILING, "new", "fixed", "improved", "equivalent", "identical")


def validate(command: str, patch: Path, root: str) -> Record:
    words = ["timeout", "-k", "5", "600", *shlex.split(command), "validate", "--patch", str(patch.resolve())]
    words += ["--root", root, "--backend", "cpu", "--format", "json"]
    start = time.monotonic()
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)  # this run's time alone, whatever other jobs do
        process.returncode = code = os.waitstatus_to_exitcode(status)
        output, log = (os.pread(file.fileno(), 1 << 30, 0).decode(errors="replace") for file in (out, errors))
    if code in (126, 127):
        sys.exit(log)
    try:
        report = json.loads(output)
    except ValueError:
        report = {}
    keys = ("kernel", "verdict", "reason", "notes", "witness", "cases")
    rows = [{key: row.get(key) for key in keys} for row in report.get("validation", [])]
    times = {"wall": time.monotonic() - start, "cpu": usage.ru_utime + usage.ru_stime}
    return {"exit": code, **times, "rows": rows, "error": "; ".join(report.get("errors", [])) or log[-500:]}


def deciding(result: Record) -> tuple[str, str]:
    """The gravest verdict and its reason."""
    for row in result["rows"]:  # a skipped row is about the original, so the edit is not to blame
        if row["verdict"] == "fault" and "does not compile" in (row["reason"] or ""):
            return "invalid", row["reason"]
    if not result["rows"]:
        return {0: "no rows", 1: "no rows", 124: "timeout"}.get(result["exit"], "error"), result["error"]
    row = min(result["rows"], key=lambda row: ORDER.index(row["verdict"]))
    return row["verdict"], row["reason"] or "; ".join(row["notes"] or [])


def tally(edit: Record) -> Counter[str]:
    verdict, rows, passed = deciding(edit)[0], edit["rows"], edit["exit"] == 0
    if verdict == "invalid":
        return Counter(invalid=1)
    if edit["group"] == "wrong":
        witness = any(row["witness"] and row["verdict"] in FAILING for row in rows)
        return Counter({"valid": 1, verdict: 1, "exit 0": passed, "witness": witness})
    same = passed and verdict == "identical" and not any(row["cases"] for row in rows)
    wrong, unjudged = verdict in CAUGHT, verdict not in (*CAUGHT, *ORDER[len(FAILING) :])
    return Counter(
        {"valid": 1, "pass": passed, "same PTX": same, "called wrong": wrong, "unjudged": unjudged}
    )


def table(group: str, edits: list[Record]) -> None:
    seen = {deciding(edit)[0] for edit in edits}
    verdicts = [verdict for verdict in (*ORDER, "no rows", "timeout", "error") if verdict in seen]
    middle = {
        "wrong": [*verdicts, "exit 0", "witness"],
        "harmless": ["pass", "same PTX", "called wrong", "unjudged"],
    }
    columns = ["valid", *middle[group], "invalid"]
    print(f"\n{group:20}", *columns, "median s", sep="  ")
    for kind in [*sorted({edit["kind"] for edit in edits}), "total"]:
        some = [edit for edit in edits if kind in (edit["kind"], "total")]
        counts = sum(map(tally, some), Counter())
        seconds = median([edit["wall"] for edit in some if tally(edit)["valid"]] or [0])
        print(f"{kind:20}", *(f"{counts[name]:{len(name)}}" for name in columns), f"{seconds:8.1f}", sep="  ")


def show(title: str, edits: list[Record]) -> None:
    print(f"\n{title}: {len(edits)}")
    for edit in edits:
        print(f"\n{edit['id']}  {edit['path']}:{edit['line']}  exit {edit['exit']}")
        for sign, key in (("-", "old"), ("+", "new")):
            print("".join(f"  {sign} {line}\n" for line in edit[key].splitlines()), end="")
        print("  {}: {}".format(*deciding(edit)))


def load(path: Path) -> dict[str, Record]:
    return {result["id"]: result for result in map(json.loads, path.read_text().splitlines())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--command", default="kernpatch")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="*", metavar="GLOB", help="only the edits with such an id")
    parser.add_argument("--cold", action="store_true", help="remove the root's cache before each run")
    parser.add_argument("--against", type=Path, help="compare times with these results")
    arguments = parser.parse_args()
    if arguments.cold and arguments.jobs > 1:
        parser.error("--cold would remove the cache under the other jobs")
    index = json.loads((arguments.folder / "index.json").read_text())
    edits = [edit for edit in index["edits"] if fnmatch(edit["id"], arguments.only)]

    def run(edit: Record) -> Record:
        if arguments.cold:
            shutil.rmtree(Path(edit["root"], ".kernpatch", "cache"), ignore_errors=True)
        return {"id": edit["id"]} | validate(
            arguments.command, arguments.folder / edit["patch"], edit["root"]
        )

    with arguments.out.open("a") as file, ThreadPoolExecutor(arguments.jobs) as pool:
        results = load(arguments.out)
        for result in pool.map(run, [edit for edit in edits if edit["id"] not in results]):
            print(json.dumps(result), file=file, flush=True)
            print(f"{deciding(result)[0]:13}{result['id']}", file=sys.stderr)
            results[result["id"]] = result
    edits = [edit | results[edit["id"]] for edit in edits]
    for group in ("wrong", "harmless"):
        table(group, [edit for edit in edits if edit["group"] == group])
    valid = [edit for edit in edits if tally(edit)["valid"]]
    other = load(arguments.against) if arguments.against else {}
    if both := [edit for edit in valid if edit["id"] in other]:
        print(f"\nmedians of the {len(both)} edits that {arguments.against} has too")
        for key in ("wall", "cpu"):
            ours, theirs = median(e[key] for e in both), median(other[e["id"]][key] for e in both)
            print(f"{key:5}{ours:.1f} s against {theirs:.1f} s, ratio {ours / theirs:.2f}")
    show("survivors", [edit for edit in valid if tally(edit)["exit 0"]])
    show("harmless edits that did not pass", [e for e in valid if e["group"] == "harmless" and e["exit"]])


if __name__ == "__main__":
    main()
