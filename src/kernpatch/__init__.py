"""kernpatch's public API: what codemods and other programs may import.

`kernpatch.analysis`, `kernpatch.retyping` and `kernpatch.testing` are public too.
Names load on first use, to keep start-up short.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernpatch.codemod import Codemod as Codemod
    from kernpatch.codemod import Context as Context
    from kernpatch.codemod import Example as Example
    from kernpatch.codemod import Options as Options
    from kernpatch.codemod import listed as listed
    from kernpatch.model.errors import KernpatchError as KernpatchError
    from kernpatch.model.errors import OptionError as OptionError
    from kernpatch.model.errors import RecipeError as RecipeError
    from kernpatch.model.errors import did_you_mean as did_you_mean
    from kernpatch.model.outcome import Covered as Covered
    from kernpatch.model.outcome import Edit as Edit
    from kernpatch.model.outcome import Finding as Finding
    from kernpatch.model.outcome import Fix as Fix
    from kernpatch.model.outcome import Outcome as Outcome
    from kernpatch.model.outcome import Present as Present
    from kernpatch.model.outcome import Refusal as Refusal
    from kernpatch.model.outcome import Remark as Remark
    from kernpatch.model.outcome import SharedScale as SharedScale
    from kernpatch.model.outcome import Site as Site
    from kernpatch.model.source import Source as Source
    from kernpatch.pattern.define import define_before as define_before
    from kernpatch.pattern.delete import delete as delete
    from kernpatch.pattern.effects import has_side_effects as has_side_effects
    from kernpatch.pattern.errors import CannotEdit as CannotEdit
    from kernpatch.pattern.errors import PatternError as PatternError
    from kernpatch.pattern.imports import add_import as add_import
    from kernpatch.pattern.insert import insert_after as insert_after
    from kernpatch.pattern.insert import insert_before as insert_before
    from kernpatch.pattern.matcher import Capture as Capture
    from kernpatch.pattern.matcher import Match as Match
    from kernpatch.pattern.replace import replace as replace
    from kernpatch.pattern.search import Pattern as Pattern
    from kernpatch.retyping.variables import retype as retype
    from kernpatch.syntax import parse as parse
    from kernpatch.syntax.document import Arm as Arm
    from kernpatch.syntax.document import Conditional as Conditional
    from kernpatch.syntax.document import Document as Document
    from kernpatch.syntax.document import Function as Function
    from kernpatch.syntax.document import Macro as Macro
    from kernpatch.syntax.node import Node as Node
    from kernpatch.syntax.project import Project as Project

_EXPORTS = {
    "codemod": "Codemod Context Example Options listed",
    "model.errors": "KernpatchError OptionError RecipeError did_you_mean",
    "model.outcome": "Covered Edit Finding Fix Outcome Present Refusal Remark SharedScale Site",
    "model.source": "Source",
    "pattern.delete": "delete",
    "pattern.effects": "has_side_effects",
    "pattern.errors": "CannotEdit PatternError",
    "pattern.imports": "add_import",
    "pattern.define": "define_before",
    "pattern.insert": "insert_after insert_before",
    "pattern.matcher": "Capture Match",
    "pattern.replace": "replace",
    "pattern.search": "Pattern",
    "retyping.variables": "retype",
    "syntax": "parse",
    "syntax.document": "Arm Conditional Document Function Macro",
    "syntax.node": "Node",
    "syntax.project": "Project",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'kernpatch' has no attribute {name!r}")
    return getattr(import_module(f"kernpatch.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
