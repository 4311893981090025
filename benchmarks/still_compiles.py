"""Does everything that compiled before a recipe still compile after it?

    python benchmarks/still_compiles.py RECIPE FOLDER [--set KEY=VALUE] [--diff FILE] [--flag=-I...]

The recipe is applied to a copy of FOLDER in memory; nothing in FOLDER is written. Every touched file then goes
through the compile gate, with nothing held back. Exits with 1 if anything broke or a second run changes more.
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from pathlib import Path

from kernpatch import Project
from kernpatch.codemod.registry import Registry
from kernpatch.engine.changeset import ChangeSet
from kernpatch.engine.plan import Selection, plan
from kernpatch.model.source import EXTENSIONS, decode
from kernpatch.preprocess.commands import sort_out
from kernpatch.recipe.load import Loader
from kernpatch.validate.gate.blame import explained
from kernpatch.validate.gate.survey import Survey
from kernpatch.validate.settings import Settings
from kernpatch.workspace.discover import disk_snapshot


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--only", default="", metavar="REGEX", help="patch only the paths that match")
    parser.add_argument("--diff", type=Path, help="write the patch here")
    parser.add_argument(
        "--flag", action="append", default=[], help="an include folder or a define, as --flag=-Iinclude"
    )
    parser.add_argument("--no-compile", action="store_true", help="only count sites")
    parser.add_argument("--verbose", action="store_true", help="list every refusal and uncompiled file")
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

    broken = not given.no_compile and breaks(result, given.flag, given.verbose)
    return int(bool(broken or result.errors or again.changes))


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


def breaks(result: ChangeSet, flags: Sequence[str], verbose: bool) -> int:
    """Put each touched file through the gate, and print what became of them. Gives how many broke."""
    given = sort_out(flags, "")
    survey = Survey(result.before, Settings(include_dirs=given.include_dirs, defines=given.defines))
    counts = dict.fromkeys(("compile", "broken", "not compiled, or only in part"), 0)
    for path, found in survey.of(result).items():
        counts["broken" if found.broken else "not compiled, or only in part" if found.gap else "compile"] += 1
        if found.broken:
            print(f"BROKEN {path}: {explained(found.broken, found.broken.errors(result.after)[0], result)}")
        elif found.gap and verbose:
            print(f"not compiled {path}:{found.gap[0][1]}: {found.gap[1]}")
    print("files: " + ", ".join(f"{count} {name}" for name, count in counts.items()))
    return counts["broken"]


if __name__ == "__main__":
    sys.exit(main())
