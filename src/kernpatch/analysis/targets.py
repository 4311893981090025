"""Which code a build leaves out, when only some of its macros are known."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from kernpatch.preprocess.conditions import Setting, deciding_arms, holds
from kernpatch.preprocess.tokens import lex, words
from kernpatch.syntax.document import Arm, Document


@dataclass(frozen=True)
class Target:
    """A kind of build. Any macro that it does not name may have any value, or none."""

    values: Mapping[str, int]
    on: str = ""  # a regex for the macros that are 1
    off: str = ""  # and for those that are not defined

    def excluding(self, document: Document, offset: int) -> Arm | None:
        """The arm whose condition keeps every such build from compiling `offset`."""
        for arm, needed in deciding_arms(document, offset):
            with_switches = replace(self, values={**self._switches(document, arm), **self.values})
            if with_switches._holds(arm) is (not needed):
                return arm
        return None

    def _holds(self, arm: Arm) -> bool | None:
        return holds(arm.keyword, words(lex(arm.condition)), self._setting)

    def _setting(self, name: str) -> Setting:
        if name in self.values:
            return self.values[name]
        if re.fullmatch(self.on, name):
            return 1
        return "undefined" if re.fullmatch(self.off, name) else "unknown"

    def _switches(self, document: Document, arm: Arm) -> dict[str, int]:
        """The file's own macros in a condition, such as `USE_THRUST`, where the target alone sets them."""
        by_value = arm.keyword in ("if", "elif") and "defined" not in arm.condition
        names, found = words(lex(arm.condition)), {}
        for macro in (m for m in document.macros if m.name in names and m.span[0] < arm.directive[0]):
            value = document.text(*macro.body_span).strip() if by_value else "1"
            met = [self._holds(a) is needed for a, needed in deciding_arms(document, macro.span[0])]
            if met and all(met) and value.isdigit():
                found[macro.name] = int(value)
        return found
