"""Variables in device memory that a change renamed. Both versions must find the same data in them."""

from kernpatch.validate.cases.program import Program
from kernpatch.validate.cuda.source.unit import Unit
from kernpatch.validate.cuda.types import Symbol


def renamed_symbols(before: Program, after: Program, old: Unit, new: Unit) -> dict[str, str]:
    """The original's name for each such variable, and for each renamed field of a variable."""

    def alone(program: Program, other: Unit) -> list[Symbol]:
        """A kernel that turns from one table to another has renamed neither."""
        return [it for it in program.binary.symbols if not other.index.get(it.name.rpartition("::")[2])]

    gone, names = alone(before, new), {}
    for symbol in alone(after, old):
        alike = [it for it in gone if (it.type.kind, it.type.size) == (symbol.type.kind, symbol.type.size)]
        if alike:
            gone.remove(partner := next((it for it in alike if it.type == symbol.type), alike[0]))
            names[symbol.name] = partner.name
    slots = after.renamed(names).slots
    lost = {(it.owner, it.offset, it.type): name for name, it in before.slots.items() if name not in slots}
    for name, slot in slots.items():
        if (
            slot.symbol
            and name not in before.slots
            and (field := lost.get((slot.owner, slot.offset, slot.type)))
        ):
            names[name] = field
    return names
