"""What a change renamed or moved: files, and kernels."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cache

from kernpatch.analysis.launches import launches_of
from kernpatch.preprocess.tokens import words
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.select.sites import spelled

_SHARED = 0.5  # of a file's lines, as git has it
_ALIKE = 0.7  # of a kernel's tokens


def moved_files(before: Project, after: Project, paths: Sequence[str]) -> dict[str, str]:
    """The earlier path of each added file that is much like a removed one."""

    def only_in(mine: Project, other: Project) -> dict[str, set[bytes]]:
        texts = {path: mine.snapshot.read(path) for path in paths if other.snapshot.read(path) is None}
        return {path: {it.strip() for it in text.splitlines()} for path, text in texts.items() if text}

    gone, come = only_in(before, after), only_in(after, before)
    scores = {
        (old, new): share + (posixpath.basename(old) == posixpath.basename(new))
        for old, then in gone.items()
        for new, now in come.items()
        if after.snapshot.language(old) == after.snapshot.language(new)
        if (share := len(then & now) / max(len(then), len(now))) >= _SHARED
    }
    order = sorted(scores, key=lambda pair: -scores[pair])
    found: dict[str, str] = {}
    for old, new in order:
        if new not in found and gone.pop(old, None) is not None:
            found[new] = old
    return found


def renamed_kernels(
    before: Project, after: Project, removed: Mapping[int, Declaration], added: Mapping[int, Declaration]
) -> Iterator[tuple[int, int]]:
    """Pairs of keys: a removed kernel, and the new one that has its text or else its place at a launch."""
    gone, come = ({key: words(it.tokens) for key, it in side.items()} for side in (removed, added))

    def take(pairs: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        for old, new in pairs:
            if old in gone and new in come:
                del gone[old], come[new]
                yield old, new

    def alike(same_name: bool) -> list[tuple[int, int]]:
        scores = {
            (old, new): likeness(then, now)
            for old, then in gone.items()
            for new, now in come.items()
            if not same_name or removed[old].name == added[new].name
        }
        return sorted((it for it in scores if scores[it] >= _ALIKE), key=lambda it: -scores[it])

    @cache
    def launches(project: Project, name: str) -> set[tuple[str, ...]]:
        """Each as the host function that makes it and the arguments that it passes."""
        found = set()
        for launch in launches_of(project, name):
            function = launch.document.function_at(launch.node.start)
            if function and launch.arguments:
                caller = launch.document.path if function.name == "main" else function.name
                found.add((caller, *(spelled(launch, at) for at in range(len(launch.arguments)))))
        return found

    yield from take(alike(same_name=True))
    placed = [
        (old, new)
        for old in gone
        for new in come
        if launches(before, removed[old].name) & launches(after, added[new].name)
    ]
    # One launch that became two says nothing of which is which.
    yield from take([it for it in placed if sum(it[0] == old or it[1] == new for old, new in placed) == 1])
    yield from take(alike(same_name=False))
    # Several kernels may have become the instantiations of one template.
    templates = [(old, new) for old, new in placed if old in gone and added[new].template]
    yield from (it for it in templates if sum(it[0] == old for old, _ in templates) == 1)


def likeness(old: Sequence[str], new: Sequence[str]) -> float:
    if old == new:
        return 1.0
    matcher = SequenceMatcher(None, old, new, False)
    return matcher.ratio() if matcher.real_quick_ratio() >= _ALIKE <= matcher.quick_ratio() else 0.0
