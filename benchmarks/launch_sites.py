"""How many of a repository's launches are traced, and how many planted faults `launch-contract` finds.

    python benchmarks/launch_sites.py FOLDER [--plant COUNT]

Faults are planted in memory; the folder is only read.
"""

import argparse
import random
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

from kernpatch import Context, Finding, Fix, Project, Remark
from kernpatch.analysis.kernels import all_kernels
from kernpatch.analysis.launches import host_files, kernels_of, launches_in
from kernpatch.analysis.macros import Units
from kernpatch.model.snapshot import Snapshot
from kernpatch.syntax.tokens import scan
from kernpatch_codemods.launch_contract import LaunchContract

# What to look for in a kernel's parameter list, and what to make of it.
FAULTS = {
    "parameter added": (r"\)\Z", ", int planted)"),
    "parameter removed": (r",[^,]*\)\Z", ")"),
    "int widened": (r"\b(?:int|uint32_t)\b(?=\s+\w)", "int64_t"),
    "float widened": (r"\bfloat\b(?=\s+\w)", "double"),
    "size made a float": (r"\bsize_t\b(?=\s+\w)", "double"),
    "element type changed": (r"\bfloat\b(?=\s*\*)", "double"),
}


def open_project(root):
    paths = subprocess.check_output(["git", "ls-files", "-z"], cwd=root, text=True).split("\0")
    return Project(
        Snapshot(root, lambda p: (root / p).read_bytes() if (root / p).is_file() else None, lambda: paths)
    )


def survey(project):
    counts = Counter(kernels=len(all_kernels(project)))
    launches = [launch for source in project.sources() for launch in launches_in(project, source.path)]
    traced = {launch.node for launch in launches}
    for source in project.sources("<<<"):
        if source.language == "cuda":
            unit = project.index(Units).of(project.document(source.path))
            spans = [(node.start, node.end) for node in traced if node.document is unit.document]
            for token in (token for token in scan(unit.data) if token.text == "<<<"):
                counts["<<< written"] += 1
                counts["<<< traced"] += any(start <= token.start < end for start, end in spans)
    counts["sites"] = len(traced)
    counts["sites with their kernel found"] = len(
        {each.node for each in launches if kernels_of(project, each)}
    )
    return counts


def reports(project):
    outcomes = (
        outcome
        for path in host_files(project)
        for outcome in LaunchContract().run(project.document(path), Context(project))
    )
    return {outcome for outcome in outcomes if isinstance(outcome, Finding | Fix | Remark)}


def planted(project):
    """Each fault that can be planted in the signature of a kernel that Rust or Python launches."""
    launches = (launch for path in host_files(project) for launch in launches_in(project, path))
    functions = {kernel.function for launch in launches for kernel in kernels_of(project, launch)}
    lists = {function.parameters[0].parent for function in functions if function and function.parameters}
    for node in sorted(lists, key=lambda node: (node.document.path, node.start)):
        data = node.document.source.data
        for fault, (pattern, replacement) in FAULTS.items():
            text, count = re.subn(pattern, replacement, node.text, count=1)
            if count:
                yield fault, node, {node.document.path: data[: node.start] + text.encode() + data[node.end :]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plant", type=int, default=0, help="how many faults of each kind")
    options = parser.parse_args()
    project = open_project(options.folder)
    if not options.plant:
        print(dict(survey(project)), f"{time.process_time():.1f} CPU seconds")
        return
    known, faults = len(reports(project)), list(planted(project))
    random.Random(0).shuffle(faults)
    for kind in FAULTS:
        sample = [(node, files) for fault, node, files in faults if fault == kind][: options.plant]
        missed = [node for node, files in sample if len(reports(project.changed(files))) <= known]
        places = " ".join(f"{node.document.path}:{node.line}" for node in missed)
        print(f"{kind}: {len(sample) - len(missed)} of {len(sample)} found", places, flush=True)


if __name__ == "__main__":
    main()
