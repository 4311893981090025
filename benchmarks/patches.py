"""What the generators of edits share: their options, how kinds take turns, and the files for `mutation.py`."""

import argparse
import difflib
import hashlib
import json
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from mutation import Record

Edit = tuple[str, str]  # its kind, and the new text


class Subject:
    """A function to edit, with the bytes of its file."""

    def __init__(self, root: Path, path: str, source: bytes, name: str) -> None:
        self.root, self.path, self.source, self.name = root, path, source, name
        self.place = {"root": str(root), "path": path, "kernel": name}

    def spliced(self, *changes: tuple[int, int, str]) -> str:
        source = self.source
        for start, end, new in sorted(changes, key=lambda change: change[:2], reverse=True):
            new = re.sub(r"\r?\n", "\r\n", new) if b"\r\n" in self.source else new
            source = source[:start] + new.encode() + source[end:]
        return source.decode()

    def diff(self, after: str) -> str:
        old, new = (re.findall(r".*\n|.+", source) for source in (self.source.decode(), after))
        lines = difflib.unified_diff(old, new, f"a/{self.path}", f"b/{self.path}")
        return "".join(
            line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in lines
        )


Pools = dict[str, dict[Subject, list[str]]]  # the edited files, by kind and function
Sample = Iterator[tuple[Subject, str, str]]


def options(description: str, **counts: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    for name, default in {"seed": 0, **counts}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    return parser


def in_turns(pools: Pools, rng: random.Random, periods: Mapping[str, int]) -> Sample:
    """Edits of each kind in turn, each from the kernel that has had the fewest of that kind, then of all.

    A kind with a period takes part only in one of so many turns.
    """
    counts: Counter[object] = Counter()
    turn = 0
    while any(pools.values()):
        resting, turn = [kind for kind, period in periods.items() if turn % period], turn + 1
        for kind, pool in sorted(item for item in pools.items() if item[1] and item[0] not in resting):
            kernel = min(pool, key=lambda k: (counts[k, kind], counts[k], rng.random()))
            after = pool[kernel].pop(rng.randrange(len(pool[kernel])))
            if not pool[kernel]:
                del pool[kernel]
            if not counts[after] and after != kernel.source.decode():
                counts.update([after, kernel, (kernel, kind)])
                yield kernel, kind, after


def write(arguments: argparse.Namespace, sample: Callable[[str], Sample], **facts: object) -> list[Record]:
    """The patches of both groups, and an index that also holds `facts`."""
    arguments.out.mkdir(parents=True, exist_ok=True)
    edits = []
    for group in ("wrong", "harmless"):
        for kernel, kind, after in islice(sample(group), getattr(arguments, group)):
            patch = kernel.diff(after)
            digest = hashlib.sha256(patch.encode()).hexdigest()[:8]
            name = re.sub(r"[^\w.-]+", "_", f"{group}-{kind}-{kernel.root.name}-{kernel.name}-{digest}")
            (arguments.out / f"{name}.patch").write_bytes(patch.encode())
            lines = patch.split("\n")[2:]
            for marks in (("-", "+"), (("-", " "), ("+", " "))):  # with context, if it only adds or moves
                old, new = ("\n".join(row[1:].strip() for row in lines if row.startswith(m)) for m in marks)
                if old and new and old != new:
                    break
            pairs = zip(kernel.source.decode().split("\n"), after.split("\n"), strict=False)
            line = next(number for number, (a, b) in enumerate(pairs, 1) if a != b)
            change = {"line": line, "group": group, "kind": kind, "old": old, "new": new}
            edits.append({"id": name, **kernel.place, **change, "patch": f"{name}.patch"})
        print(group, dict(Counter(edit["kind"] for edit in edits if edit["group"] == group)))
    index = {"seed": arguments.seed, **facts, "edits": edits}
    (arguments.out / "index.json").write_text(json.dumps(index, indent=1))
    return edits
