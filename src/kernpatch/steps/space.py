"""Whether code runs on the GPU or on the host, for a step's `space`."""

import re
from functools import lru_cache

from kernpatch.model.regex import regex
from kernpatch.pattern.errors import CannotEdit
from kernpatch.syntax.document import Document, Macro

_DEVICE_PASS = regex(r"(?:defined\W*)?__CUDA_ARCH__\b[^|]*")
_SOURCES = (".cu", ".c", ".cc", ".cpp", ".cxx", ".hip", ".maca", ".mu", ".rs", ".py")


def in_space(document: Document, offset: int, wanted: str, *, edits: bool) -> bool:
    """Whether the code at `offset` is in the `wanted` space. Raises `CannotEdit` if that is not certain."""
    spaces = _spaces(document, offset, 0)
    if wanted not in spaces or len(spaces) == 1:
        return wanted in spaces
    other = "host" if wanted == "device" else "device"
    if document.function_at(offset) is None and (macro := document.macro_at(offset)):
        raise CannotEdit(f"the macro `{macro.name}` may be used in {other} code too")
    if edits:
        raise CannotEdit(f"this `__host__ __device__` function is {other} code too")
    return True


def _spaces(document: Document, offset: int, depth: int) -> frozenset[str]:
    function = document.function_at(offset)
    if function is None and (macro := document.macro_at(offset)) and not document.on_device(offset):
        return _macro_spaces(document, macro, depth)
    if function is None or function.space != "both":
        return frozenset({"device" if document.on_device(offset) else "host"})
    for conditional in document.conditionals:
        first = conditional.arms[0]
        if conditional.span[0] <= offset < conditional.span[1] and _DEVICE_PASS.fullmatch(
            first.condition.strip()
        ):
            in_first = offset < first.body[1]
            if in_first or re.search(r"__\W*$", first.condition):
                return frozenset({"device" if in_first == (first.keyword != "ifndef") else "host"})
    return frozenset({"device", "host"})


@lru_cache(maxsize=64)
def _macro_spaces(document: Document, macro: Macro, depth: int) -> frozenset[str]:
    """Where the macro is used. A header's macros may be used anywhere."""
    nodes = (document.node_at(offset) for offset in document.find_words(macro.name))
    uses = [
        n.start for n in nodes if n and n.text == macro.name and not macro.span[0] <= n.start < macro.span[1]
    ]
    if depth > 4 or not uses or not document.path.endswith(_SOURCES):
        return frozenset({"device", "host"})
    return frozenset().union(*(_spaces(document, offset, depth + 1) for offset in uses))
