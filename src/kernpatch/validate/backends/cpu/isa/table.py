"""How instructions are described.

A pattern names an instruction, its modifiers and its types: `add rn|rz? ftz? f32|f64`. Bars separate
choices and `?` makes a word optional. Modifiers match in any order, types in theirs. An opcode with a
modifier that no pattern lists is unsupported, never guessed at.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Protocol

from kernpatch.validate.backends.cpu.operands import Operands
from kernpatch.validate.backends.ptx.model import TYPES, Form, Operand


class Context(Protocol):
    """What a rule may ask of the function that is being translated."""

    operands: Operands
    site: int  # the current instruction's number, for reports
    in_library: bool  # it comes from CUB, which reads unwritten shared memory on purpose

    def uses(self, feature: str) -> None:
        """`fence`, `swap`, `polls`, `grid`, or a header of the runtime."""

    def depends_on_others(self, polls: bool = False) -> None:
        """The instruction's result comes from memory or other threads; it `polls` if it can await them."""

    def pauses(self) -> None:
        """The runtime lets other threads catch up at this access."""

    def load(self, address: Operand, size: int, access: int, shared: bool) -> str:
        """A checked pointer for a plain load."""

    def stores(self, space: str, size: int) -> None: ...

    def jump(self, label: Operand) -> str: ...

    def jump_table(self, label: Operand) -> Sequence[Operand]: ...

    def call(self, target: Operand, arguments: Sequence[Operand]) -> str: ...

    def barrier_bit(self) -> int: ...


Emit = Callable[[Context, Form, list[Operand]], str]


@dataclass(frozen=True)
class Error:
    """How far from the true result the ISA lets an approximate instruction be."""

    ulp: float = 0
    relative: float = 0
    absolute: float = 0
    domain: float = float("inf")  # the bound holds for inputs up to this size


@dataclass(frozen=True, eq=False)
class Rule:
    pattern: str
    emit: Emit
    operands: tuple[int, ...]  # how many it may take
    signature: str = ""  # of a rule that only computes a value; see values.py
    error: Error | None = None

    @cached_property
    def _slots(self) -> list[tuple[list[str], bool]]:
        return [(word.rstrip("?").split("|"), word.endswith("?")) for word in self.pattern.split()]

    @property
    def names(self) -> list[str]:
        return self._slots[0][0]

    def matches(self, form: Form, operands: int) -> bool:
        types = [choices for choices, _ in self._slots[1:] if choices[0] in TYPES]
        if operands not in self.operands or len(types) != len(form.types):
            return False
        free = [slot for slot in self._slots[1:] if slot[0][0] not in TYPES]
        for modifier in form.modifiers:
            slot = next((slot for slot in free if modifier in slot[0]), None)
            if slot is None:
                return False
            free.remove(slot)
        return all(optional for _, optional in free) and all(map(list.__contains__, types, form.types))

    def opcodes(self) -> Iterator[str]:
        """Every opcode that the pattern allows, which may be more than the ISA does."""
        for words in product(*([""] * optional + choices for choices, optional in self._slots)):
            yield ".".join(filter(None, words))


class Table(list[Rule]):
    def rule(self, pattern: str, *operands: int) -> Callable[[Emit], Emit]:
        def add(emit: Emit) -> Emit:
            self.append(Rule(pattern, emit, operands))
            return emit

        return add
