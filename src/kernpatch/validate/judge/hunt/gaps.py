"""What a search left unshown, and so keeps a kernel from passing."""

from collections.abc import Hashable, Iterator, Sequence

from kernpatch.validate.backends.protocol import EQUAL, GREATER, LESS, UNORDERED
from kernpatch.validate.compile.edit import Condition, Piece, Term
from kernpatch.validate.infer.geometry import Geometry, variables_in
from kernpatch.validate.infer.space import Scene
from kernpatch.validate.judge.hunt.ledger import Ledger, demand_of, on_launch
from kernpatch.validate.observation import Observation

_FAR = 1 << 16
_EQUALITIES = (EQUAL, LESS | GREATER, EQUAL | UNORDERED)


def gaps(ledger: Ledger, scenes: Sequence[Scene], searched: bool) -> Iterator[Observation]:
    """`searched` says that the search came to its end, and did not run out of time."""
    geometries = [scene.point.geometry for scene in scenes if scene.point]
    stated, recorded = len(geometries) < len(scenes), any(it.plan.recorded for it in scenes)

    def gap(code: Condition | Piece | Term, text: str) -> Observation:
        where = f"{code.line[0]}:{code.line[1]}" + " of the original" * (code.version == "before")
        return Observation("gap", text.format(where), demand=demand_of(code))

    dead = ruled_out(ledger, scenes, searched)
    for piece in (it for it in ledger.unreached() if not (dead and it.version == "before")):
        yield gap(piece, "changed code was never reached: {}; a spec needs a case that runs it")
    for condition in ledger.one_way():
        in_loop = (condition.version, condition.line) in ledger.edit.loops
        if not (
            on_launch(condition)
            and ((stated and in_loop) or (searched and _settled(condition, geometries, ledger)))
        ):
            yield gap(
                condition,
                "a changed condition always went the same way: {}; a spec needs a case for the other",
            )
    for piece in ledger.unshown():
        if not (piece.inputs and on_launch(piece) and searched and _settled(piece, geometries, ledger)):
            yield gap(
                piece, "a changed value never reached an output: {}; a spec needs a case in which it matters"
            )
    for term in ledger.always_zero():
        if recorded or (geometries and all(_is_free(term, it) for it in geometries)):
            yield gap(
                term, "a changed term of an index was always zero: {}; a spec needs a case in which it is not"
            )


def _is_free(term: Term, geometry: Geometry) -> bool:
    """Whether the host leaves all of its scalars open. A constant among them may keep it at zero."""
    texts = [text for name, text in geometry.before.scalars.items() if name in term.inputs]
    return all(any(geometry.variables[it].role != "fixed" for it in variables_in(text)) for text in texts)


def ruled_out(ledger: Ledger, scenes: Sequence[Scene], searched: bool) -> bool:
    """Whether what never ran of the original cannot, as a tail cannot when the host asserts whole vectors."""
    geometries = [scene.point.geometry for scene in scenes if scene.point]
    guards = (it for it in ledger.edit.conditions if it.version == "before" and (it.guards or it.changed))
    closed = [it for it in guards if ledger.sides(it) == 1]
    asserted = bool(closed) and all(it.conditions for it in geometries)
    return searched and asserted and all(on_launch(it) and _settled(it, geometries, ledger) for it in closed)


def met(ledger: Ledger) -> set[Hashable]:
    """The demands that this instantiation answers for all others."""
    lacking: list[Condition | Piece | Term] = [*ledger.unreached(), *ledger.one_way(), *ledger.unshown()]
    lacking += ledger.always_zero()
    seen: list[Condition | Piece | Term] = [*ledger.ran, *(it for it in ledger.seen if it.changed)]
    seen += ledger.terms
    return set(map(demand_of, seen)) - set(map(demand_of, lacking))


def _settled(code: Condition | Piece, geometries: Sequence[Geometry], ledger: Ledger) -> bool:
    """Whether the launch sites rule the other way out, as they do a second turn of a loop that their grid covers.

    Steering a size up and down finds the other side of `<`. One value of `==` can hide from it, so an equality is
    settled only by constants, by an assertion of the host or by the size of the grid.
    """
    for geometry in geometries:
        if geometry.guessed and any("tid" in name for name in code.inputs):
            return False
        if not geometry.exact or (geometry.before.loose and any("ctaid" in name for name in code.inputs)):
            return False
        if geometry.before.capped and any("nctaid" in name for name in code.inputs):
            return False  # that grid does not cover every size
        texts = [text for name, text in geometry.before.scalars.items() if name in code.inputs]
        free = {name for name in variables_in(*texts) if geometry.variables[name].role != "fixed"}
        if any(geometry.variables[name].role in ("real", "rank") for name in free):
            return False  # only a few of their values are tried
        launch = geometry.before
        if len(free - {*variables_in(*launch.grid, *launch.block, launch.shared, *geometry.conditions)}) > 1:
            return False  # the sites say nothing of those, and the other way may need them to move together
        sizes = free | {
            name for name in variables_in(*geometry.before.grid) if any("ctaid" in it for it in code.inputs)
        }
        unbounded = {*geometry.named("size")} & sizes - {
            *variables_in(*(it for it in geometry.conditions if "<" in it or ">" in it))
        }
        if any(ledger.largest.get(name, 0) < _FAR for name in unbounded):
            return False  # no large launch was compared
        needle = isinstance(code, Condition) and code.compares and code.true_on in _EQUALITIES
        asserted = free <= set(variables_in(*geometry.conditions)) or any(
            "nctaid" in name for name in code.inputs
        )
        if needle and not asserted:
            return False
    return bool(geometries)
