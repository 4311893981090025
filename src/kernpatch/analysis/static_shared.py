"""How much static shared memory a function takes, also if some arrays had other element types."""

from collections.abc import Mapping

from kernpatch.analysis.constants import constant
from kernpatch.analysis.ctype import CType
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import bare
from kernpatch.analysis.instances import Instances
from kernpatch.analysis.types import Types

LIMIT = 48 * 1024  # bytes a block, without opting in to more
MAX_THREADS = 1024
_THREAD_WORDS = ("block", "thread", "warp", "tpb")


def static_bytes(retyped: Mapping[Variable, CType], types: Types) -> int | None:
    """An upper bound of the function's static shared memory; None if one of `retyped` has no known size."""
    total = 0
    for variable in types.scopes.variables:
        if variable.is_shared and "extern" not in variable.specifiers:
            element = retyped.get(variable) or types.of_variable(variable).element
            count = _elements(variable, types)
            if count is None and variable in retyped:
                return None
            total += (count or 0) * (element.bits // 8 or 8)
    return total


def _elements(variable: Variable, types: Types) -> int | None:
    count, bounded = 1, False
    for size in variable.dimensions:
        known = constant(size, types)
        if known is None and size is not None:
            known = types.symbols.project.index(Instances).largest(bare(size))
        if known is None:
            # A template parameter that counts threads or warps cannot pass the largest block.
            text = bare(size).text.lower() if size else ""
            if bounded or "*" in text or not any(word in text for word in _THREAD_WORDS):
                return None
            known, bounded = MAX_THREADS, True
        count *= known
    return count


def static_excess(retyped: Mapping[Variable, CType], types: Types) -> str | None:
    """Why the static shared arrays among `retyped` cannot grow."""
    if not any(variable.is_shared and "extern" not in variable.specifiers for variable in retyped):
        return None
    total = static_bytes(retyped, types)
    if total is None:
        return "its size is not a known constant, so it may pass the limit of 48 KiB of shared memory"
    return f"shared memory would grow to {total} bytes, past the limit of 48 KiB" if total > LIMIT else None
