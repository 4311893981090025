"""How many of a repository's launches are traced, and how many planted faults `launch-contract` finds.

    python benchmarks/launch_sites.py FOLDER [--plant]

Faults are planted in memory; the folder is only read.
"""

import argparse
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

from kernpatch import Context, Fix, Project
from kernpatch.analysis.kernels import all_kernels
from kernpatch.analysis.launches import host_files, kernels_of, launches_in
from kernpatch.analysis.macros import Units
from kernpatch.model.snapshot import Snapshot
from kernpatch.syntax.tokens import scan
from kernpatch_codemods.launch_contract.codemod import LaunchContract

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


def reported(project):
    """The places of every finding, fix and remark."""
    places = set()
    for path in host_files(project):
        for outcome in LaunchContract().run(project.document(path), Context(project)):
            site = outcome.sites[0] if isinstance(outcome, Fix) else outcome.site
            places.add((site.path, site.offset))
    return places


def plant(project, pattern, replacement):
    """Changes every kernel that Rust or Python launches. Gives the new files, and those launches."""
    lists, touched = {}, []
    for launch in (launch for path in host_files(project) for launch in launches_in(project, path)):
        functions = (kernel.function for kernel in kernels_of(project, launch))
        nodes = [function.parameters[0].parent for function in functions if function and function.parameters]
        if nodes and all(re.search(pattern, node.text) for node in nodes):
            lists.update(dict.fromkeys(nodes))
            touched.append(launch)
    files = {}
    for node in sorted(lists, key=lambda node: -node.start):
        data = files.get(node.document.path, node.document.source.data)
        text = re.sub(pattern, replacement, node.text, count=1)
        files[node.document.path] = data[: node.start] + text.encode() + data[node.end :]
    return files, touched


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plant", action="store_true")
    options = parser.parse_args()
    project = open_project(options.folder)
    if not options.plant:
        print(dict(survey(project)), f"{time.process_time():.1f} CPU seconds")
        return
    for fault, change in FAULTS.items():
        files, launches = plant(project, *change)
        places, sites = reported(project.changed(files)), {launch.node for launch in launches}
        found = set()
        for launch in launches:
            nodes = [
                launch.listed_at,
                *(argument.node for argument in launch.arguments or () if argument.node),
            ]
            if any((node.document.path, node.start) in places for node in nodes):
                found.add(launch.node)
        missed = " ".join(sorted(f"{node.document.path}:{node.line}" for node in sites - found))
        print(f"{fault}: reported at {len(found)} of {len(sites)} launch sites", missed, flush=True)


if __name__ == "__main__":
    main()
