"""The options of `insert-contiguous`, and the tables that a recipe adds with them."""

from typing import Literal

from kernpatch import OptionError, Options
from kernpatch_codemods.insert_contiguous.tables import CANDLE, CANDLE_0_11, EVERY, Library, Operand


class Settings(Options, frozen=True):
    variables: tuple[str, ...] | str = ()
    reshape: bool = False
    producers: dict[str, Literal["strided", "contiguous", "same"]] = {}
    consumers: dict[str, tuple[int | str, ...]] = {}
    writers: dict[str, tuple[int | str, ...]] = {}
    candle: str | float = "0.11"

    @property
    def names(self) -> tuple[str, ...]:
        return (self.variables,) if isinstance(self.variables, str) else self.variables

    @property
    def words(self) -> list[str]:
        """The last parts of the names that the recipe adds."""
        return [_path(name).rpartition("::")[2] for name in (*self.producers, *self.consumers, *self.writers)]

    @property
    def candle_tables(self) -> Library:
        parts = str(self.candle).split(".")
        if len(parts) < 2 or not all(part.isdigit() for part in parts):
            raise OptionError(
                f"`{self.candle}` is no version of candle; write it like 0.9.1", "with", "candle"
            )
        return CANDLE_0_11 if (int(parts[0]), int(parts[1])) >= (0, 11) else CANDLE

    def check(self) -> None:
        """Raises `OptionError` for what the types let through."""
        _ = self.candle_tables
        for name in self.names:
            if not name.isidentifier():
                raise OptionError(f"`{name}` is not the name of a variable", "with", "variables")
        for key, table in (("consumers", self.consumers), ("writers", self.writers)):
            for name, operands in table.items():
                if any(isinstance(operand, int) and operand < 0 for operand in operands):
                    raise OptionError(f"the arguments of `{name}` count from 0", "with", key, name)

    def library(self, method: bool) -> Library:
        """The recipe's own functions. It counts arguments from 0, and calls a receiver `self`."""

        def shifted(operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
            moved = (0 if o == "self" else o + method if isinstance(o, int) else o for o in operands)
            return tuple(moved) or (EVERY,)

        return Library(
            "recipe",
            {_path(name): kind for name, kind in self.producers.items()},
            {_path(name): dict.fromkeys(shifted(o), "contiguous") for name, o in self.consumers.items()},
            {_path(name): shifted(operands) for name, operands in self.writers.items()},
        )


def _path(name: str) -> str:
    return name.replace(".", "::")
