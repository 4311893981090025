"""Statuses and launch errors that the host drops: whether they are lost, and whether that is meant."""

import re

from kernpatch.analysis.checks import LAST_ERROR, RUNTIME_CALL, reads_last_error
from kernpatch.analysis.constants import constant
from kernpatch.analysis.control import following
from kernpatch.analysis.expressions import arguments, callee
from kernpatch.analysis.facts import facts_at
from kernpatch.analysis.last_error import Fate, name_of, reader_after
from kernpatch.analysis.statuses import heeds
from kernpatch.analysis.text import code_of
from kernpatch.analysis.visibility import is_default_within
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_MAY_BE_PROBES = ("cudaMalloc", "cudaHostAlloc", "cudaGetDeviceCount")
_QUERIES = ("cudaDeviceGetAttribute", "cudaOccupancyMaxActiveBlocksPerMultiprocessor")
_KEPT = re.compile(rf"(?:\w\s*\(|=|\breturn)\s*{RUNTIME_CALL}\s*\(")
_ROUTINE_ERRORS = (
    "cudaStreamQuery",
    "cudaEventQuery",
    "cudaDeviceEnablePeerAccess",
    "cudaDeviceDisablePeerAccess",
)
_HINTS = ("cudaMemAdvise", "cudaMemPrefetchAsync", "cudaProfilerStart", "cudaProfilerStop")
_NEVER_FAIL = ("cudaDriverGetVersion", "cudaRuntimeGetVersion")  # but for a null pointer
# The host goes on with what these give it, so a check further down comes too late.
_GIVES = re.compile(
    r"cuda\w*(Malloc|Alloc|Get[A-Z]|Create|Elapsed|Occupancy|Instantiate|SetDevice)|.*ToHost", re.DOTALL
)
_PLAIN_ASSIGNMENT = re.compile(r"[^(){};]+=[^(){};]+;")
_BARE_READ = re.compile(r"(\(\s*void\s*\))?\s*cuda(GetLastError|PeekAtLastError)\s*\(\s*\)\s*;?\s*")
_CHECKED = re.compile(
    r"\s*(?!if\b|return\b|while\b)(?:\w+::)*(\w+)\s*\(\s*(?:(cuda(?:GetLast|PeekAtLast)Error)\b|[\s)]*;?\s*$)"
)


def why_dropped(project: Project, call: Node) -> str | None:
    """Why the status of `call` may be dropped on purpose."""
    name, after = callee(call), next(following(project, call), None)
    if name in LAST_ERROR:
        return f"a bare `{name}()` may be clearing an error on purpose"
    if name in _ROUTINE_ERRORS:
        return f"`{name}` returns errors in normal use"
    if name in _HINTS:
        return f"`{name}` fails where a system lacks it, and the program is right without it"
    if name in _NEVER_FAIL or after is None:
        return None
    if _BARE_READ.fullmatch(after.text):
        return "the `cudaGetLastError()` after it may be clearing its error on purpose"
    if name.startswith(_MAY_BE_PROBES) and (given := arguments(call)):
        result = given[0].text.rpartition("&")[2].strip("() ")
        tested = after.field("condition") if after.kind == "if_statement" else None
        tested = after if after.kind == "return_statement" and name == "cudaGetDeviceCount" else tested
        if tested and re.search(rf"\b{re.escape(result)}(?!\w)", tested.text):
            return f"the code after it handles a failure by testing `{result}`"
    if name in _QUERIES and (preset := _falls_back(project, call)):
        return f"`{preset}` has a value to fall back on, which the code after it may count on"
    return None


def is_lost(project: Project, call: Node) -> bool:
    """Whether `call` can fail, and nothing learns of that in time."""
    name = callee(call)
    if name in _NEVER_FAIL or (name == "cudaGetDevice" and _is_reported_later(project, call)):
        return False
    if not _GIVES.match(call.text):
        return reader_after(project, call) is None
    return not _is_read_before_use(project, call)


def _is_read_before_use(project: Project, call: Node) -> bool:
    """Whether the last error is read next, or after assignments that do not need what `call` gives."""
    given = [it.text.rpartition("&")[2].strip("() ") for it in arguments(call) if "&" in it.text]
    for statement in following(project, call):
        head = statement.field("condition") or statement
        code = code_of(call.document, head.start, head.end).partition("<<<")[0]
        if reads_last_error(project, call.document, code):
            return True
        if not given or not _PLAIN_ASSIGNMENT.fullmatch(statement.text) or any(it in code for it in given):
            break
    return False


def _is_reported_later(project: Project, call: Node) -> bool:
    """Asking for the device fails only if the runtime cannot start, and then so does each call that follows."""
    document = call.document
    codes = (code_of(document, it.start, it.end) for it in following(project, call))
    return any(_KEPT.search(code) or reads_last_error(project, document, code) for code in codes)


def _falls_back(project: Project, call: Node) -> str | None:
    """The result of a query, if it starts as a default other than 0, or is then tested for still being 0."""
    types, given = facts_at(project, call), arguments(call)
    name = given[0].children[0] if given and given[0].kind == "pointer_expression" else None
    variable = types.scopes.variable(name) if types and name else None
    if types is None or variable is None or (first := constant(variable.value, types)) is None:
        return None
    unset = re.compile(
        rf"!\s*{variable.name}\b|\b{variable.name}\s*(?:[<=!]=|>)\s*0\b|\b{variable.name}\s*<\s*1\b"
    )
    after = next(following(project, call), None)
    test = after and (after.field("condition") or (after if "?" in after.text else None))
    return variable.name if first > 0 or (test and unset.search(test.text)) else None


def why_left(project: Project, end: Fate) -> str | None:
    """Why a launch should get no check: its error is dropped on purpose, or a caller counts on getting it."""
    for reader in end.readers:
        code, where = code_of(reader.document, reader.start, reader.end), name_of(reader)
        if _BARE_READ.fullmatch(code):
            return f"the bare `cudaGetLastError()` in `{where}` may be clearing its error on purpose"
        function = reader.document.function_at(reader.start)
        launch = (
            reader.document.source.data.rfind(b"<<<", function.body.start, reader.start) if function else -1
        )
        if launch >= 0 and not is_default_within(project, reader.document, launch, reader.start):
            return f"only some builds have the check in `{where}` that reads its error"
        check = _CHECKED.match(code)
        if check and _is_idle(project, reader.document, check[1], 0 if check[2] else None):
            return f"`{check[1]}` in `{where}` reads its error, but may do nothing about it"
        if end.lost and not check:
            return f"`{where}` handles its error, and a check here would take it away"
    return None


def _is_idle(project: Project, document: Document, name: str, position: int | None) -> bool:
    """Whether a reader that is in sight does nothing about the error."""
    seen = position is not None or reads_last_error(project, document, name)
    return seen and not heeds(project, document, name, position)
