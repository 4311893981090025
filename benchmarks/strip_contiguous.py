"""Takes every `.contiguous()` out of a folder's code, in memory, and counts what `insert-contiguous` puts back.

python benchmarks/strip_contiguous.py path/to/candle/candle-transformers [--missing]
"""

import argparse
import os
import re
from collections import Counter
from pathlib import Path

from kernpatch import Source, parse, testing

# Keeps the line breaks, so that lines can be compared. In tail position the `?` before the call goes.
CALL = re.compile(r"(\s*)\.contiguous\(\)(?:\?|\.unwrap\(\))|\?(\s*)\.contiguous\(\)|(\s*)\.contiguous\(\)")
NEAR = 1  # lines; a copy on a line of its own comes back on the line before


def strip(text: str) -> tuple[str, list[int]]:
    """The text without the calls, and the lines that they stood on."""
    lines = [text.count("\n", 0, found.end()) + 1 for found in CALL.finditer(text)]
    return CALL.sub(lambda found: "".join(filter(None, found.groups())), text), lines


def functions_of(path: str, text: str, lines: list[int]) -> list[str]:
    source = Source(path, text.encode(), "rust" if path.endswith(".rs") else "python")
    document = parse(source)
    found = (document.function_at(source.line_starts[line - 1]) for line in lines)
    return [function.qualified if function else "" for function in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--missing", action="store_true", help="list the calls that did not come back")
    arguments = parser.parse_args()
    paths = sorted(path for suffix in ("rs", "py") for path in arguments.folder.rglob(f"*.{suffix}"))
    original = {path.relative_to(arguments.folder).as_posix(): path.read_text() for path in paths}
    if not original:
        parser.error(f"there is no Rust or Python file in {arguments.folder}")
    stripped = {path: strip(text) for path, text in original.items()}

    started = sum(os.times()[:4])
    untouched = testing.run("insert-contiguous", original)
    seconds = sum(os.times()[:4]) - started
    restored = testing.run("insert-contiguous", {path: text for path, (text, _) in stripped.items()})
    again = testing.run("insert-contiguous", {n.path: restored.files[n.path] for n in restored.changes})

    proposed = {(note.path, note.line) for note in untouched.changes}
    counts: Counter[str] = Counter()
    for path, (text, lines) in stripped.items():
        added = [n.line for n in restored.changes if n.path == path and (path, n.line) not in proposed]
        if not lines:
            continue
        gone = []
        for line in lines:
            near = next((new for new in added if 0 <= line - new <= NEAR), None)
            if near is None:
                gone.append(line)
            else:
                added.remove(near)
                counts["back in the same place"] += 1
        spare = Counter(functions_of(path, text, added))
        for line, function in zip(gone, functions_of(path, text, gone), strict=True):
            moved = spare[function] > 0
            spare[function] -= moved
            counts["back elsewhere in the same function" if moved else "not back"] += 1
            if arguments.missing and not moved:
                print(f"{path}:{line}: {original[path].splitlines()[line - 1].strip()}")
        counts["new in another function, such as a caller"] += spare.total()

    print(f"{len(original)} files, {seconds:.1f} CPU seconds a run")
    print(f"untouched: {len(untouched.changes)} proposals, {len(untouched.findings)} findings")
    print(f"stripped: {sum(len(lines) for _, lines in stripped.values())} calls")
    for label, count in sorted(counts.items()):
        print(f"  {count:4} {label}")
    print(f"second run on the restored code: {len(again.changes)} changes")
    for error in (*untouched.errors, *restored.errors):
        print(f"error: {error}")


if __name__ == "__main__":
    main()
