"""The options of `insert-contiguous`."""

import re
from typing import Literal

from kernpatch import OptionError, Options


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
        return [re.split(r"\.|::", name)[-1] for name in (*self.producers, *self.consumers, *self.writers)]

    @property
    def candle_version(self) -> tuple[int, int]:
        parts = str(self.candle).split(".")
        if len(parts) < 2 or not all(part.isdigit() for part in parts):
            raise OptionError(
                f"`{self.candle}` is no version of candle; write it like 0.9.1", "with", "candle"
            )
        return int(parts[0]), int(parts[1])

    def check(self) -> None:
        """Raises `OptionError` for what the types let through."""
        _ = self.candle_version
        for name in self.names:
            if not name.isidentifier():
                raise OptionError(f"`{name}` is not the name of a variable", "with", "variables")
        for key, table in (("consumers", self.consumers), ("writers", self.writers)):
            for name, operands in table.items():
                if any(isinstance(operand, int) and operand < 0 for operand in operands):
                    raise OptionError(f"the arguments of `{name}` count from 0", "with", key, name)
