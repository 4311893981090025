"""What the runs have shown of each changed instruction, and what a pass still needs."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from kernpatch.validate.backends.protocol import EQUAL, Seen
from kernpatch.validate.cases.inputs import Draw
from kernpatch.validate.cases.machine import Result
from kernpatch.validate.cases.program import Version
from kernpatch.validate.compile.edit import Condition, Edit, Piece, Term
from kernpatch.validate.infer.space import Scene


@dataclass(frozen=True, eq=False)
class Attempt:
    scene: Scene
    draw: Draw


def seen_in(condition: Condition, result: Result) -> Seen | None:
    """Of all its copies together. None if none ran."""
    found = None
    for spot in condition.spots:
        if (seen := result.watched.get(spot)) is not None:
            found = seen if found is None else found | seen
    return found


def distance(seen: Seen) -> float:
    """The difference of a comparison's operands that came nearest to a tie."""
    return 0.0 if seen.outcomes & EQUAL else min(seen.below, seen.above, key=abs)


class Ledger:
    def __init__(self, edit: Edit) -> None:
        self.edit = edit
        self.seen: dict[Condition, Seen] = {}
        self.nearest: dict[Condition, Attempt] = {}  # where its operands were closest
        self._far: dict[Condition, tuple[bool, float]] = {}
        self.ran: dict[Piece, list[Attempt]] = {}
        self.largest: dict[str, float] = {}  # of each of the host's variables
        self.computed: set[Piece] = set()  # a value of theirs was, and not just a condition
        self.shown: set[Piece] = set()  # their values reach an output
        self.terms: dict[Term, bool] = {}  # of those that ran: whether it was ever other than zero

    def add(self, version: Version, result: Result, attempt: Attempt) -> bool:
        """Whether the run showed something new of the change."""
        fresh = False
        for name, value in attempt.scene.point.values.items() if attempt.scene.point else ():
            self.largest[name] = max(value, self.largest.get(name, 0))
        for condition in self.edit.conditions:
            if condition.version == version and (seen := seen_in(condition, result)) is not None:
                earlier = self.seen.get(condition)
                # A whole run is the better start: a sample may be of a launch in which the original races.
                far = bool(attempt.scene.plan.sample), abs(distance(seen))
                if earlier is None or far < self._far[condition]:
                    self.nearest[condition], self._far[condition] = attempt, far
                sides = self.sides(condition)
                self.seen[condition] = seen | (earlier or seen)
                fresh |= (condition.changed or condition.guards) and self.sides(condition) != sides
        for piece in self.edit.pieces:
            if piece.version == version and any(spot in result.watched for spot in piece.spots):
                fresh |= piece not in self.ran
                self.ran.setdefault(piece, []).append(attempt)
                if not piece.values.isdisjoint(result.watched):
                    self.computed.add(piece)
        for term in (it for it in self.edit.terms if it.version == version and not self.terms.get(it)):
            if outcomes := [result.watched[spot].outcomes for spot in term.spots & result.watched.keys()]:
                self.terms[term] = any(it & ~EQUAL for it in outcomes)
                fresh |= self.terms[term]
        return fresh

    def sides(self, condition: Condition) -> int:
        """How many ways it has gone."""
        outcomes = self.seen.get(condition, Seen()).outcomes
        return bool(outcomes & condition.true_on) + bool(outcomes & ~condition.true_on)

    def tied(self, condition: Condition) -> bool:
        return bool(self.seen.get(condition, Seen()).outcomes & EQUAL)

    def one_way(self) -> Iterator[Condition]:
        """The changed conditions that ran and always went the same way.

        A loop that has gone round stands for the tests with which the compiler picks among its unrolled copies.
        """
        conditions = self.edit.conditions
        looped = self._looped
        for it in conditions:
            if it.changed and (self.sides(it) == 1 or (it.repeats and self._is_bypassed(it))):
                data = {name for name in it.inputs if name[0] == "*"}
                loops = (loop for loop in looped if (loop.version, loop.line) == (it.version, it.line))
                if it.floating or not any(data <= loop.inputs for loop in loops):
                    yield it

    def _is_bypassed(self, loop: Condition) -> bool:
        """An unrolled loop that never ran, though its copy for the rest did."""
        return loop not in self.seen and any(
            (it.version, it.line) == (loop.version, loop.line) for it in self.seen
        )

    def credit_guards(self) -> None:
        """For a patch that is seen to do better. What a new guard puts in place of `1 / 0` may only multiply a zero."""
        guarded = {it.line for it in self.seen if it.rewritten and it.guards and self.sides(it) == 2}
        self.shown.update(it for it in self.computed if it.default and it.line in guarded)

    def always_zero(self) -> list[Term]:
        return [term for term, more in self.terms.items() if not more]

    def unreached(self) -> list[Piece]:
        return [piece for piece in self.edit.pieces if piece not in self.ran]

    def unshown(self) -> list[Piece]:
        """The values that count a loop's turns have shown what they do once it has gone round.

        Values that were never computed are a compiler's copy for a special case, if others of their line have shown.
        So is a default that no output shows though every arm ran: it only keeps a variable defined.
        """
        lines = {line for it in self.shown for line in (it.line, *it.callers)}
        guards = [it for it in self.seen if it.guards and it.version == "after"]
        every_arm = all(self.sides(it) == 2 for it in guards)
        looped = {(it.version, it.line) for it in self._looped}
        waiting = (piece for piece in self.ran if piece.poke and piece not in self.shown)
        waiting = (it for it in waiting if it in self.computed or it.line not in lines)
        waiting = (it for it in waiting if not (it.default and every_arm and it.line in lines))
        return [it for it in waiting if it.floating or (it.version, it.line) not in looped]

    @property
    def _looped(self) -> list[Condition]:
        return [it for it in self.edit.conditions if it.repeats and self.sides(it) == 2]


def on_launch(code: Condition | Piece) -> bool:
    """Whether the launch alone decides it, and no data."""
    return all(name[0] != "*" for name in code.inputs)


def demand_of(code: Condition | Piece | Term) -> Hashable:
    return type(code).__name__, code.version, code.line
