"""Which of a project's checks to use at a place."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from kernpatch import Document, Node, Project
from kernpatch.analysis.calls import calls
from kernpatch.analysis.checks import (
    CHECK_WORD,
    LAST_ERROR,
    RUNTIME_CALL,
    STATUS_WORDS,
    TORCH_LAUNCH,
    has_one_argument,
    is_one_statement,
    leans_on_caller,
    locals_of,
    may_check,
    reaches,
    reads_last_error,
    runs_argument_once,
    takes_a_status,
)
from kernpatch.analysis.control import macro_words
from kernpatch.analysis.ctype import BOOL, builtin
from kernpatch.analysis.facts import facts_at, unit_of
from kernpatch.analysis.macros import Define
from kernpatch.analysis.scopes import is_in_scope
from kernpatch.analysis.statuses import heeds
from kernpatch.analysis.symbols import Symbols, owner
from kernpatch.analysis.text import code_of
from kernpatch.analysis.visibility import has_aten, is_declared, is_implied, undefined_at
from kernpatch_codemods.check_launches.headers import addable

_PARENTHESES = r"\((?:[^();]|\((?:[^();]|\([^();]*\))*\))*\)"
_WRAPPED = re.compile(rf"(?<![\w.>:])((?:\w++::)*+\w++)\s*+\(\s*+{RUNTIME_CALL}\s*{_PARENTHESES}\s*\)\s*;")
_WITH_MESSAGE = re.compile(r'^[ \t]*(\w+)\s*\(\s*"[^"\n]*"\s*\)\s*;', re.MULTILINE)
_CHECK_FUNCTION = re.compile(rb"\(\s*(?:const\s+)?cudaError(?:_t)?\s+\w+\s*(?:,[^(),=]*=[^(),]*)*\)\s*\{")
_EXITS = frozenset({"exit", "abort", "terminate"})
_STATUS_CODE = re.compile(r"-?\d|[A-Z][A-Z\d_]+|cuda(Success|Error\w+)|status|err(or)?|ret|rc")
RETURNS_STATUS, C_LINKAGE = "returns a CUDA status", 'is `extern "C"`'
_JUMPING = re.compile("RETURN|GOTO")
_OTHER_LIBRARY = re.compile("(?i)blas|dnn|rand|nccl|fft|sparse|solver|nvrtc|npp|mpi|last|drv|driver")


@dataclass(frozen=True)
class Check:
    name: str
    include: str | None = None
    launch: str | None = None  # its form after a launch, if that is not `name(cudaGetLastError())`
    takes_status: bool = True
    reads_itself: bool = False  # it tests the last error, not its argument, which must not clear that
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
        self._used_in: dict[str, set[Node | None]] = {}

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
        """The check that this function or file uses, else one that it sees, PyTorch's, or one from another header."""
        own = (check for check in self._used_checks if _callable(place) in self._users(check))
        for check in chain(self._for_launches if launch else (), own, self._for_statuses()):
            fits = not (launch and check.reads_itself) and (not check.local or self._suits(check, place))
            if (
                fits
                and not self._is_foreign(check, place)
                and self._is_defined(check.name, place)
                and self._has_its_variables(check, place)
            ):
                return check
        # A project that builds without PyTorch may keep its names, for checks that do nothing.
        if not self._macros(_TORCH.name) and has_aten(self.project, place):
            return _TORCH
        labelled = (c for c in self._labelled if launch and self._is_defined(c.name, place))
        others = (check for check in self._elsewhere if not (launch and check.reads_itself))
        return next(labelled, None) or next((c for c in others if not self._is_foreign(c, place)), None)

    def foreign(self, place: Node) -> str | None:
        """A check that is within reach, but is not the way in which this function fails."""
        return next(
            (c.name for c in chain(self._for_statuses(), self._elsewhere) if self._is_foreign(c, place)), None
        )

    def _is_foreign(self, check: Check, place: Node) -> bool:
        """Whether it throws or exits where callers expect something else, and no such function here does."""
        if check.local or (contract := contract_of(place)) is None:
            return False
        leaves = "throw" in check.reaches or (contract == RETURNS_STATUS and bool(check.reaches & _EXITS))
        return leaves and contract not in map(
            contract_of, calls(self.document, check.name.rpartition("::")[2])
        )

    def _users(self, check: Check) -> set[Node | None]:
        if check.name not in self._used_in:
            self._used_in[check.name] = {_callable(call) for call in calls(self.document, check.name)}
        return self._used_in[check.name]

    @cached_property
    def idle(self) -> str | None:
        """A macro that the file uses or defines as a check, but that does nothing about a failure."""
        own = (
            name for name in self._unit.defines if re.search("(?i)cuda|gpu", name) and CHECK_WORD.search(name)
        )
        names = (name for name in (*self._wrappers, *own) if self._macros(name))
        return next(
            (name for name in names if not self._heeds(name, 0) and not self._heeds(name, None)), None
        )

    def _heeds(self, name: str, position: int | None) -> bool:
        return heeds(self.project, self.document, name.rpartition("::")[2], position)

    @cached_property
    def _code(self) -> str:
        return code_of(self.document, *self.document.span)

    @cached_property
    def _wrappers(self) -> Counter[str]:
        return Counter(_WRAPPED.findall(self._code))

    def _for_statuses(self) -> Iterator[Check]:
        yield from self._used_checks
        yield from self._unused_checks

    @cached_property
    def _used_checks(self) -> list[Check]:
        """What the file wraps around its statuses, the commonest first."""
        names = (name for name, _ in self._wrappers.most_common())
        return self._usable(name for name in names if may_check(self.project, self.document, name))

    @cached_property
    def _unused_checks(self) -> list[Check]:
        """What the file wraps around other calls comes first. A file that throws does not start to exit."""
        names = sorted(self._unused(), key=lambda name: ("check" not in name.lower(), len(name), name))
        known = [check for check in self._usable(names) if self._is_used(check) or self._is_in_style(check)]
        if len(known) < 2:
            return known
        return sorted(known, key=lambda c: (not self._is_used(c), -self._nearby(c), "throw" not in c.reaches))

    def _nearby(self, check: Check) -> int:
        """How many files of this folder wrap a call of the runtime in it."""
        folder, use = posixpath.dirname(self.document.path), rf"\b{check.name}\s*\(\s*cuda[A-Z]".encode()
        return sum(
            posixpath.dirname(it.path) == folder for it in self.project.sources(check.name, matching=use)
        )

    def _is_used(self, check: Check) -> bool:
        return re.search(rf"\b{re.escape(check.name)}\s*\(", self._code) is not None

    def _is_in_style(self, check: Check) -> bool:
        return "throw" in check.reaches or not check.reaches & _EXITS or not self._throws

    @cached_property
    def _throws(self) -> bool:
        words = set(re.findall(r"\w+", self._code))
        return not words.isdisjoint({"throw", *self._unit.macros_with("throw")}) and not words & _EXITS

    def _usable(self, names: Iterable[str]) -> list[Check]:
        once = (name for name in names if all(map(runs_argument_once, self._macros(name))))
        return [self._described(name) for name in once if self._heeds(name, 0) or self._heeds(name, None)]

    @cached_property
    def _for_launches(self) -> list[Check]:
        """Macros that are made for the line after a launch."""
        used = TORCH_LAUNCH in self._code and self._heeds(TORCH_LAUNCH, None)
        found = [replace(_TORCH, name=TORCH_LAUNCH, include=None)] if used else []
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
                and self._heeds(name, None)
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
            and self._heeds(name, None)
            and not self._described(name).local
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
            if self._is_in_style(check) and is_declared(self.project, header, header.span[1], check.name)
        ]

    def _macros(self, name: str) -> list[Define]:
        return self._unit.macros.get(name, [])

    def _unused(self) -> Iterator[str]:
        """The visible macros and functions that test a status of the runtime's."""
        for name, macros in self._unit.macros.items():
            if not has_one_argument(macros[0]) or _OTHER_LIBRARY.search(name):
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
        inner = [
            m for word in reaches(self.project, self.document, name) for m in self._macros(word.rstrip("("))
        ]
        jumps = any(map(leans_on_caller, macros)) or any(m.words & {"return", "goto"} for m in inner)
        return Check(
            name,
            reads_itself=not self._heeds(name, 0) and self._heeds(name, None),
            needs_braces=not all(map(is_one_statement, macros)),
            local=jumps or any(owner(f.declarator.node) for f in functions) or bool(_JUMPING.search(name)),
            hides=frozenset().union(*map(locals_of, macros)),
            reaches=reaches(self.project, self.document, name),
        )

    def _suits(self, check: Check, place: Node) -> bool:
        """Whether the function or lambda around `place` uses `check`, or returns what one of its users does."""
        own, users = _callable(place), self._users(check)
        only_returns = ("return" in check.reaches or "RETURN" in check.name) and "goto" not in check.reaches
        results = {_result(user) for user in users} - {None} if only_returns else set()
        return own is not None and (own in users or (_result(own) in results and not _computes_number(own)))

    def _is_defined(self, name: str, place: Node) -> bool:
        """Whether `name` can be used where `place` is expanded."""
        document = self.document
        outer = document.macro_at(place.start)
        uses = [at for at in document.find_words(outer.name) if at >= outer.span[1]] if outer else []
        at = min(uses, default=place.start)
        if is_declared(self.project, document, at, name):
            return True
        # Else the file's own uses show where it exists. One in a macro's body shows nothing.
        plain = name.rpartition("::")[2]
        known = self._macros(name) or self.symbols.lookup(document, plain).functions
        earlier = (call.start for call in calls(document, plain) if not known or call.start < at)
        shown = [start for start in earlier if not document.macro_at(start) or not known]
        return not undefined_at(document, at, name) and is_implied(self.project, document, at, shown)

    def _has_its_variables(self, check: Check, place: Node) -> bool:
        """A macro may name a variable that its users declare, such as a context to report to."""
        free = macro_words(self.project, self.document, check.name) if self._macros(check.name) else set()
        inner = (it for word in check.reaches for it in self._macros(word.rstrip("(")))
        free -= check.hides.union(*map(locals_of, inner))
        user = next((c for c in calls(self.document, check.name) if self.document.function_at(c.start)), None)
        return not free or user is None or free & self._variables(user) <= self._variables(place)

    def _variables(self, place: Node) -> set[str]:
        types = facts_at(self.project, place)
        return {v.name for v in types.scopes.variables if is_in_scope(v, place)} if types else set()


def contract_of(place: Node) -> str | None:
    """What tells the callers of the function around `place` that it does not throw."""
    function = place.enclosing("function_definition")
    if re.fullmatch(r"cudaError(_t)?", _result(function) or ""):
        return RETURNS_STATUS
    return C_LINKAGE if function and function.enclosing("linkage_specification") else None


def _callable(node: Node) -> Node | None:
    return node.enclosing("lambda_expression", "function_definition")


def _computes_number(function: Node) -> bool:
    """Whether its callers would take a status for a count or a size."""
    kind = builtin(_result(function) or "")
    values = (s.children[0].text for s in function.find("return_statement") if s.children)
    return kind is not None and kind != BOOL and not all(map(_STATUS_CODE.fullmatch, values))


def _result(function: Node | None) -> str | None:
    """A function's result type as written, if that says all about it."""
    declarator = function.field("declarator") if function else None
    written = (
        function.field("type")
        if function and declarator and declarator.kind == "function_declarator"
        else None
    )
    return written.text if written and written.text != "auto" else None
