"""Which of a project's checks to use at a place."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from kernpatch import Document, Node, Project
from kernpatch.analysis.arms import arms_around
from kernpatch.analysis.aten import uses_torch
from kernpatch.analysis.calls import calls
from kernpatch.analysis.checks import (
    CHECK_WORD,
    LAST_ERROR,
    RUNTIME_CALL,
    STATUS_WORDS,
    TORCH_LAUNCH,
    is_one_statement,
    leans_on_caller,
    locals_of,
    may_check,
    reaches,
    reads_last_error,
    runs_argument_once,
    takes_a_status,
)
from kernpatch.analysis.facts import unit_of
from kernpatch.analysis.macros import Define
from kernpatch.analysis.symbols import Symbols, owner
from kernpatch.analysis.text import code_of
from kernpatch_codemods.check_launches.headers import addable

_PARENTHESES = r"\((?:[^();]|\((?:[^();]|\([^();]*\))*\))*\)"
_WRAPPED = re.compile(rf"(?<![\w.>:])((?:\w+::)*\w+)\s*\(\s*{RUNTIME_CALL}\s*{_PARENTHESES}\s*\)\s*;")
_WITH_MESSAGE = re.compile(r'^[ \t]*(\w+)\s*\(\s*"[^"\n]*"\s*\)\s*;', re.MULTILINE)
_CHECK_FUNCTION = re.compile(rb"\(\s*(?:const\s+)?cudaError(?:_t)?\s+\w+\s*(?:,[^(),=]*=[^(),]*)*\)\s*\{")
_OTHER_LIBRARY = re.compile("(?i)blas|dnn|rand|nccl|fft|sparse|solver|nvrtc|npp|mpi|last|drv|driver")


@dataclass(frozen=True)
class Check:
    name: str
    include: str | None = None
    launch: str | None = None  # its form after a launch, if that is not `name(cudaGetLastError())`
    takes_status: bool = True
    needs_braces: bool = False  # it does not expand to one statement, so `if (a) X(); else` would break
    local: bool = False  # it returns, jumps or is a method, which suits only some functions
    hides: frozenset[str] = frozenset()  # its own variables, which its argument must not name
    reaches: frozenset[str] = frozenset()  # the words of its expansion, and `name(` for what it calls


_TORCH = Check("C10_CUDA_CHECK", "<c10/cuda/CUDAException.h>", f"{TORCH_LAUNCH}()")


class Checks:
    """The checks that one file can use."""

    def __init__(self, document: Document, project: Project) -> None:
        self.document = document
        self.project = project
        self.symbols = project.index(Symbols)
        self._unit = unit_of(project, document)

    def may_be_macro(self, name: str) -> bool:
        return name.isupper() or name in self._unit.macros

    def named(self, name: str, include: str | None) -> Check:
        """The check that the user chose."""
        macros = self._unit.macros.get(name, [])
        if name == TORCH_LAUNCH or (macros and macros[0].parameters == ()):
            return Check(name, include, f"{name}()", takes_status=False)
        if not macros and not include and not self._unit.holds(name):
            known = (check for check in (*self._elsewhere, _TORCH) if check.name == name)
            return replace(next(known, Check(name)), launch=None)
        return replace(self._described(name), include=include)

    def best(self, place: Node, *, launch: bool) -> Check | None:
        """The check that this file uses most, else one that it sees, PyTorch's, or one from another header."""
        if launch and TORCH_LAUNCH in self._code:
            return replace(_TORCH, include=None)
        for check in chain(self._for_launches if launch else (), self._for_statuses()):
            if self._is_defined(check.name, place) and (not check.local or self._suits(check, place)):
                return check
        if self._is_torch:
            return _TORCH
        labelled = (c for c in self._labelled if launch and self._is_defined(c.name, place))
        return next(labelled, None) or next(iter(self._elsewhere), None)

    @cached_property
    def _code(self) -> str:
        return code_of(self.document, *self.document.span)

    @cached_property
    def _is_torch(self) -> bool:
        return uses_torch(self.project, self.document)

    def _for_statuses(self) -> Iterator[Check]:
        yield from self._used_checks
        yield from self._unused_checks

    @cached_property
    def _used_checks(self) -> list[Check]:
        """What the file wraps around its statuses, the commonest first."""
        names = (name for name, _ in Counter(_WRAPPED.findall(self._code)).most_common())
        return self._usable(name for name in names if may_check(self.project, self.document, name))

    @cached_property
    def _unused_checks(self) -> list[Check]:
        return self._usable(
            sorted(self._unused(), key=lambda name: ("check" not in name.lower(), len(name), name))
        )

    def _usable(self, names: Iterable[str]) -> list[Check]:
        return [self._described(n) for n in names if all(map(runs_argument_once, self._macros(n)))]

    @cached_property
    def _for_launches(self) -> list[Check]:
        """Macros that are made for the line after a launch."""
        found = []
        for name, macros in self._unit.macros.items():
            if macros[0].parameters or not CHECK_WORD.search(name):
                continue
            reached = reaches(self.project, self.document, name)
            plain = all(is_one_statement(m) and not leans_on_caller(m) for m in macros)
            if (
                reached & LAST_ERROR
                and reached & STATUS_WORDS
                and not reached & {"<<<", "cudaDeviceSynchronize"}
                and plain
            ):
                call = name if macros[0].parameters is None else f"{name}()"
                found.append(Check(name, launch=call, takes_status=False))
        return found

    @cached_property
    def _labelled(self) -> list[Check]:
        """Checks of the last error that the file calls with a message, as in `getLastCudaError("copy")`."""
        names = dict.fromkeys(_WITH_MESSAGE.findall(self.document.text(*self.document.span)))
        return [
            Check(name, launch=f'{name}("kernel launch")', takes_status=False)
            for name in names
            if reads_last_error(self.project, self.document, name)
            and not any(map(leans_on_caller, self._macros(name)))
        ]

    @cached_property
    def _elsewhere(self) -> list[Check]:
        """Checks in headers that the file could include. Embedded code has no include path."""
        headers = () if self._unit.embedded else addable(self.project, self.document)
        return [
            replace(check, include=name)
            for header, name in headers
            for check in Checks(header, self.project)._for_statuses()
            if not check.local and unit_of(self.project, header).defines.get(check.name)
        ]

    def _macros(self, name: str) -> list[Define]:
        return self._unit.macros.get(name, [])

    def _unused(self) -> Iterator[str]:
        """The visible macros and functions that test a status of the runtime's."""
        for name, macros in self._unit.macros.items():
            if len(macros[0].parameters or ()) != 1 or _OTHER_LIBRARY.search(name):
                continue
            reached = (
                reaches(self.project, self.document, name)
                if all(map(takes_a_status, macros))
                else frozenset()
            )
            if (reached & STATUS_WORDS and not reached & {*LAST_ERROR, "<<<"}) or name == "checkCudaErrors":
                yield name
        for unit in (unit for unit in self._unit.visible if unit.holds("cudaSuccess")):
            for found in _CHECK_FUNCTION.finditer(unit.data):
                function = unit.document.function_at(found.start())
                if (
                    function
                    and function.name == function.qualified
                    and re.search("(?i)che?c?k", function.name)
                ):
                    yield function.name

    def _described(self, name: str) -> Check:
        macros = self._macros(name)
        functions = [] if macros else self.symbols.lookup(self.document, name).functions
        return Check(
            name,
            needs_braces=not all(map(is_one_statement, macros)),
            local=any(map(leans_on_caller, macros)) or any(owner(f.declarator.node) for f in functions),
            hides=frozenset().union(*map(locals_of, macros)),
            reaches=reaches(self.project, self.document, name),
        )

    def _suits(self, check: Check, place: Node) -> bool:
        """Whether the function or lambda around `place` uses `check`, or returns what one of its users does."""
        own = _callable(place)
        users = {_callable(call) for call in calls(self.document, check.name)}
        only_returns = "return" in check.reaches and "goto" not in check.reaches
        results = {_result(user) for user in users} - {None} if only_returns else set()
        return own is not None and (own in users or _result(own) in results)

    def _is_defined(self, name: str, place: Node) -> bool:
        """Whether `name` can be used where `place` is expanded."""
        document = self.document
        outer = document.macro_at(place.start)
        uses = [at for at in document.find_words(outer.name) if at >= outer.span[1]] if outer else []
        at = min(uses, default=place.start)
        if macros := self._macros(name):
            return any(m.unit is not self._unit or (m.start < at and self._covers(m, at)) for m in macros)
        # A function, or a library's macro, which the file's own uses show to exist.
        declared = [f.declarator.node for f in self.symbols.lookup(document, name).functions]
        return not declared or any(node.document is not document or node.start < at for node in declared)

    def _covers(self, macro: Define, offset: int) -> bool:
        """False if only an `#if` arm that does not hold `offset` defines it."""
        return all(
            arm.body[0] <= offset < arm.body[1]
            or macro.name in arm.condition
            or len(self._macros(macro.name)) >= len(whole.arms) > 1
            for whole, arm in arms_around(self.document, macro.start)
        )


def _callable(node: Node) -> Node | None:
    return node.enclosing("lambda_expression", "function_definition")


def _result(function: Node | None) -> str | None:
    """A function's result type as written, if that says all about it."""
    declarator = function.field("declarator") if function else None
    written = (
        function.field("type")
        if function and declarator and declarator.kind == "function_declarator"
        else None
    )
    return written.text if written and written.text != "auto" else None
