"""The macros and headers that a file sees, in every `#if` arm: following a name must not cost a parse."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from kernpatch.analysis.builds import include_dirs
from kernpatch.analysis.file_text import Definition, text_of
from kernpatch.preprocess.commands import command_for, forced_includes
from kernpatch.preprocess.conditions import Setting, deciding_arms, holds
from kernpatch.preprocess.includes import File, Includes
from kernpatch.preprocess.macros import Expander, Macro, PreprocessError
from kernpatch.preprocess.switches import is_guarded
from kernpatch.preprocess.tokens import Token, Tokens, compact, lex, words
from kernpatch.syntax.document import Arm, Document
from kernpatch.syntax.project import Project

# Every CUDA build defines these, to values that depend on its toolkit and its GPU.
_OF_TOOLKIT = re.compile(
    r"__(CUDACC|NVCC|CUDA_ARCH|CUDA_ARCH_LIST|CUDACC_VER_\w+)__|__cplusplus|__has_\w+"
    r"|(CUDA|CUDART|CUB|THRUST|CCCL)_(M\w+_)?VERSION"
)
_MOST_TOKENS = 200_000
# Portability headers redefine CUDA's own words, such as `__global__`, for other compilers.
_RESERVED = re.compile(r"__.*|half|nv_bfloat16|const|inline")


class Define:
    """A `#define` of a unit."""

    def __init__(self, unit: "Unit", definition: Definition) -> None:
        self.unit = unit
        self.name, self.parameters, _, self.start, self.end = self._definition = definition

    @cached_property
    def macro(self) -> Macro:
        return self.unit.text.macro(self._definition)

    @property
    def tokens(self) -> Tokens:
        return self.macro.body

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(words(self.tokens))


class Unit:
    """One CUDA document, with the headers that its build would give it."""

    def __init__(self, units: "Units", document: Document) -> None:
        self.units = units
        self.document = document
        self.text = text_of(document)
        self.embedded = self.text.file.embedded
        self.holds = self.text.holds
        self._macros_with: dict[tuple[str, ...], set[str]] = {}

    @property
    def data(self) -> bytes:
        return self.text.data

    @property
    def code(self) -> bytes:
        return self.text.code

    def offset(self, token: Token) -> int:
        """Where a token of `data` stands in the file. A string's escapes shift columns, but not lines."""
        if not self.embedded:
            return token.start
        starts = self.document.source.line_starts
        line = starts[min(self.text.file.data.count(b"\n", 0, token.start), len(starts) - 1)]
        places = self.document.find_words(token.text)
        return next((at for at in places if at >= line), self.document.span[0])

    @cached_property
    def defines(self) -> dict[str, list[Define]]:
        found: dict[str, list[Define]] = {}
        for definition in self.text.definitions:
            found.setdefault(definition.name, []).append(Define(self, definition))
        return found

    @cached_property
    def _includes(self) -> Includes:
        return self.units.includes(command_for(self.units.project, self.document.path).include_dirs)

    def header(self, name: str, includer: "Unit") -> "Unit | None":
        """Where `"name"` or `<name>` leads in this unit's build, written in the visible unit `includer`."""
        file = self._includes.find(name[1:-1], includer.document.path, name.startswith('"'))
        return next(iter(self._units([file] if file else [])), None)

    @cached_property
    def included(self) -> list["Unit"]:
        return self._units(self._includes.included(self.text.file))

    @cached_property
    def visible(self) -> list["Unit"]:
        """This unit, then everything that it includes, nearest first."""
        forced = (unit.document.path for unit in self.forced)
        return [self, *self._units(self._includes.reachable(self.text.file, forced))]

    @property
    def is_guarded(self) -> bool:
        return is_guarded(self.document)

    def meets(self, other: "Unit") -> bool:
        """Whether one of the two includes the other, or is it."""
        return other in self.visible or self in other.visible

    @cached_property
    def forced(self) -> list["Unit"]:
        """The headers that its command line includes."""
        paths = forced_includes(command_for(self.units.project, self.document.path).flags)
        return self._units(list(filter(None, map(self._includes.read, paths))))

    def _units(self, files: Sequence[File]) -> list["Unit"]:
        documents = (self.units.project.document(file.path) for file in files)
        return [self.units.of(d) for d in documents if d is not None and d.language == "cuda"]

    @cached_property
    def macros(self) -> dict[str, list[Define]]:
        """The definitions of each visible macro, from the nearest file that has any."""
        return {name: found for unit in reversed(self.visible) for name, found in unit.defines.items()}

    def macro(self, name: str, offset: int) -> Define | None:
        """The definition in force at `offset`: the last one before it, else a header's first."""
        found = self.macros.get(name)
        if not found:
            return None
        return next((d for d in reversed(found) if d.unit is self and d.start <= offset), found[0])

    def macros_with(self, *words: str) -> set[str]:
        """The visible macros whose expansion holds one of `words`."""
        if words not in self._macros_with:
            found = self._macros_with[words] = set()
            new = set(words)
            while new:
                users = (
                    unit.text.users.get(word, ()) for word in new for unit in self.visible if unit.holds(word)
                )
                new = {name for names in users for name in names} - found
                found |= new
        return self._macros_with[words]

    def expand(self, tokens: Tokens, offset: int) -> tuple[Tokens, list[Define]]:
        """What the macros in force at `offset` make of `tokens`, and those that did, outermost first."""
        return self._expand(
            tokens, lambda name: None if _RESERVED.fullmatch(name) else self.macro(name, offset)
        )

    def _expand(
        self, tokens: Tokens, define_named: Callable[[str], Define | None]
    ) -> tuple[Tokens, list[Define]]:
        """Tokens that expand without measure stay as they are."""
        visible = self.macros
        defines: dict[Macro, Define] = {}

        def macro_named(name: str) -> Macro | None:
            if name not in visible or (define := define_named(name)) is None:
                return None
            defines[define.macro] = define
            return define.macro

        out: list[Token] = []
        used: list[tuple[int, Macro]] = []
        try:
            Expander(macro_named, _MOST_TOKENS).expand(tokens, out, used)
        except (PreprocessError, RecursionError):
            return tokens, []
        return out, [defines[macro] for _, macro in used]

    def compiles(self, unit: "Unit", offset: int) -> bool:
        """Whether `offset` of a visible unit is compiled if the build defines no macro of its own.

        A condition that cannot be decided counts as met.
        """
        return unit.embedded or all(
            self._may_hold(arm, unit) == needed for arm, needed in deciding_arms(unit.document, offset)
        )

    def _may_hold(self, arm: Arm, unit: "Unit") -> bool:
        def earlier(name: str) -> Define | None:
            found = () if _OF_TOOLKIT.fullmatch(name) else self.macros.get(name, ())
            return next(
                (d for d in reversed(found) if d.unit is not unit or d.start < arm.directive[0]), None
            )

        def setting(name: str) -> Setting:
            return "defined" if _OF_TOOLKIT.fullmatch(name) or earlier(name) else "undefined"

        tokens = lex(arm.condition)
        condition = tokens if arm.keyword.endswith("def") else self._expand(tokens, earlier)[0]
        return holds(arm.keyword, words(condition), setting) is not False

    def aliases(self, name: str, *, default_build: bool = False) -> list[str]:
        """What a `typedef`, `using` or `#define` makes of a type's name. `#if` arms can give several."""
        found = self._aliases(name)
        if default_build and len(found) > 1:
            found = [alias for alias in found if self.compiles(*alias[1:])] or found
        return [alias[0] for alias in found]

    def _aliases(self, name: str) -> list[tuple[str, "Unit", int]]:
        if name in self.macros:
            return [(compact(d.tokens), d.unit, d.start) for d in self.macros[name] if d.parameters is None]
        home = next((unit for unit in self.visible if name in unit.text.typedefs), self)
        return [(spelling, home, at) for spelling, at in home.text.typedefs.get(name, ())]

    def resolve_type(
        self, spelling: str, known: Callable[[str], object], *, default_build: bool = False
    ) -> list[str]:
        """Every type that `spelling` may stand for, following aliases until `known` accepts one."""
        found, pending = [], [(spelling, 0)]
        while pending:
            text, depth = pending.pop(0)
            name = re.fullmatch(r"\s*(?:(?:const|static|constexpr)\s+)*(\w+)(\W.*)?", text, re.DOTALL)
            aliases = (
                self.aliases(name[1], default_build=default_build)
                if name and depth < 4 and not known(text)
                else []
            )
            pending.extend((alias + (name[2] or ""), depth + 1) for alias in aliases if name)
            if not aliases:
                found.append(text)
        return list(dict.fromkeys(found))


class Units:
    """The units of a project: `project.index(Units)`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._units: dict[Document, Unit] = {}
        self._includes: dict[tuple[str, ...], Includes] = {}

    def of(self, document: Document) -> Unit:
        if document not in self._units:
            self._units[document] = Unit(self, document)
        return self._units[document]

    def includes(self, folders: tuple[str, ...]) -> Includes:
        """Units with the same include folders share what was found."""
        if folders not in self._includes:
            self._includes[folders] = Includes(self.project, folders, partial(include_dirs, self.project))
        return self._includes[folders]
