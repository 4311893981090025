"""The protocol that every recipe step implements, built-in or not."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import Struct

from kernpatch.model.outcome import Outcome, Safety
from kernpatch.model.source import Language
from kernpatch.model.verdict import Verdict
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.project import Project

if TYPE_CHECKING:
    from kernpatch.analysis.kernels import Kernel


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    """The base of a codemod's options: the keys under `with`, as typed fields with defaults."""


def listed(names: str | tuple[str, ...]) -> tuple[str, ...]:
    """An option that is a list, or names between commas as `--set` gives them."""
    return tuple(it.strip() for it in names.split(",")) if isinstance(names, str) else names


class Example(Struct, frozen=True, forbid_unknown_fields=True):
    """Code with its wanted result (`before` and `after`), or a near miss (`unchanged`)."""

    language: Language = "cuda"
    before: str | None = None
    after: str | None = None
    unchanged: str | None = None
    findings: int | None = None  # how many findings it must give
    note: str | None = None  # what it shows
    set: dict[str, Any] = {}  # as `--set`: `function`, or options


class Context(Struct, frozen=True):
    project: Project
    functions: tuple[str, ...] = ()  # the step's `function`: names and globs
    counting: bool = False  # `expect` will be checked, so `Present` sites are worth finding

    def selects(self, function: "Function | Kernel | None") -> bool:
        """Whether the step's `function` covers this one. Without that key, it covers everything."""
        if not self.functions:
            return True
        if function is None:
            return False
        qualified = function.qualified.replace(".", "::")
        wanted = (name.replace(".", "::") for name in self.functions)
        return any(fnmatchcase(function.name, w) or fnmatchcase(f"::{qualified}", f"*::{w}") for w in wanted)

    def selects_at(self, document: Document, offset: int) -> bool:
        """Whether `offset` lies in a selected function, in one nested in it, or where a macro makes one."""
        if not self.functions:
            return True
        if any(f.node.start <= offset < f.node.end and self.selects(f) for f in document.functions):
            return True
        from kernpatch.analysis.kernels import kernels_in  # a pattern step need not wait for this import

        kernels = kernels_in(self.project, document.path) if document.language == "cuda" else ()
        return any(it.offset == offset and self.selects(it) for it in kernels)


class Codemod(ABC):
    """A rule that describes changes. It neither prints nor touches the disk.

    The class's docstring is its user documentation, in Markdown, with a one-line summary first.
    A subclass declares its options in a nested `Options` class and reads them from `self.options`.
    """

    name: str
    languages: Sequence[Language] = ("cuda",)
    triggers: Sequence[str] = ()  # a file with none of these strings is not parsed
    safety: Safety = "safe"  # "numerics" makes `apply` validate by default
    allow: Sequence[Verdict] = ()  # verdicts that this change earns on purpose
    examples: Sequence[Example] = ()
    deletes: bool = False  # its wanted form is an absence, so `expect` passes when nothing is left
    Options: ClassVar[type[Options]] = Options

    def __init__(self, options: Any = None) -> None:
        """Raises `OptionError` for options that cannot work."""
        self.options: Any = self.Options() if options is None else options

    @cached_property
    def follows_launches(self) -> bool:
        """Whether its results rest on `kernpatch.analysis.launches`, so that a run says which launches that
        could not trace. They do if its module imports from there."""
        names = getattr(sys.modules.get(type(self).__module__), "__dict__", {})
        homes = (getattr(it, "__module__", None) or getattr(it, "__name__", "") for it in names.values())
        return any(f"{home}.".startswith("kernpatch.analysis.launches.") for home in homes)

    def wants(self, data: bytes) -> bool:
        """Whether a file with these bytes is worth parsing."""
        return not self.triggers or any(trigger.encode() in data for trigger in self.triggers)

    @abstractmethod
    def run(self, document: Document, context: Context) -> Iterable[Outcome]:
        """Outcomes for one document. Fixes must not overlap; the engine drops sites outside `function`."""
