"""Which edits break a build. They are named by their original lines, as `Plan.holding` takes them."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence

from kernpatch.engine.changeset import ChangeSet, Line
from kernpatch.validate.gate.spots import Break, Error, Unanswered

Without = Callable[[Mapping[Line, str]], ChangeSet]
Edit = frozenset[Line]


def culprits(broken: Break, changes: ChangeSet, without: Without) -> dict[Line, str]:
    """Edits without which the build works, each with the compiler's error."""
    try:
        return _sought(broken, changes, without)
    except Unanswered:  # no time is left to tell them apart
        return _reasons(
            broken, dict.fromkeys(_edits(changes, broken.files), broken.errors(changes.after)[0]), changes
        )


def _sought(broken: Break, changes: ChangeSet, without: Without) -> dict[Line, str]:
    held: dict[Line, str] = {}
    trust_places = True
    while (edits := [it for it in _edits(changes, broken.files) if not it <= held.keys()]) and (
        errors := broken.errors(changes.after)
    ):
        blamed = _at_their_places(edits, errors, changes) if trust_places else {}
        if blamed:
            # An error that outlives the edit on its line came from another one.
            rest = without(held | _reasons(broken, blamed, changes))
            staying = {_identity(it, rest) for it in broken.errors(rest.after)}
            blamed = {edit: it for edit, it in blamed.items() if _identity(it, changes) not in staying}
            trust_places = bool(blamed)
        if not blamed:
            ordered = _nearest_last(edits, errors[0], changes)
            blamed = {_first_to_break(broken, ordered, held, without): errors[0]}
        held |= _reasons(broken, blamed, changes)
        changes = without(held)
    return held


def explained(broken: Break, error: Error, changes: ChangeSet) -> str:
    places = [min(changes.original_lines([it]), default=it) for it in error.places[:1]]
    return f"{broken.title} no longer compiles: {''.join(f'{p}:{n}: ' for p, n in places)}{error.message}"


def _edits(changes: ChangeSet, files: Collection[str]) -> list[Edit]:
    found = []
    for path in filter(files.__contains__, changes.files):
        line = changes.files[path].before.line
        for region in changes.files[path].regions:
            last = line(max(region.old_start, region.old_end - 1))
            found.append(frozenset((path, number) for number in range(line(region.old_start), last + 1)))
    return list(dict.fromkeys(found))


def _at_their_places(edits: Sequence[Edit], errors: Sequence[Error], changes: ChangeSet) -> dict[Edit, Error]:
    found: dict[Edit, Error] = {}
    for error in errors:
        places = (line for place in error.places for line in changes.original_lines([place]))
        if edit := next((edit for line in places for edit in edits if line in edit), None):
            found.setdefault(edit, error)
    return found


def _nearest_last(edits: Sequence[Edit], error: Error, changes: ChangeSet) -> list[Edit]:
    path, line = min(changes.original_lines(error.places[:1]), default=("", 0))
    return sorted(edits, key=lambda it: (min(it)[0] == path, min(it)[1] <= line, -abs(min(it)[1] - line)))


def _first_to_break(broken: Break, ordered: Sequence[Edit], held: dict[Line, str], without: Without) -> Edit:
    """As the edits are added in this order."""

    def breaks(index: int) -> bool:
        later = {line: "" for edit in ordered[index + 1 :] for line in edit}
        return bool(broken.errors(without(held | later).after))

    last = len(ordered) - 1
    if not last or not breaks(last - 1):  # it mostly is the nearest
        return ordered[last]
    return ordered[bisect_left(range(last - 1), True, key=breaks)]


def _identity(error: Error, changes: ChangeSet) -> tuple[str, frozenset[Line]]:
    return error.message, frozenset(changes.original_lines(error.places))


def _reasons(broken: Break, blamed: Mapping[Edit, Error], changes: ChangeSet) -> dict[Line, str]:
    return {
        line: f"held back, since {explained(broken, error, changes)}"
        for edit, error in blamed.items()
        for line in edit
    }
