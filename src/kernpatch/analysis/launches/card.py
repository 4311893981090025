"""Values that the host asks the card for, and what cards answer."""

import re

from kernpatch.analysis.launches.terms import Term, bare

_MULTIPROCESSORS = (4, 7, 46)  # few, so that a small launch fills the grid that is made from them
_ANSWERS = (
    (r"multiprocessorcount|(?:num|nr)(?:of)?(?:sms?|multiprocessors)$|smcount$", _MULTIPROCESSORS),
    (r"maxthreadsperblock$", (1024,)),
    (r"maxthreadspermultiprocessor$", (1536, 2048, 1024)),
    (r"warpsize$", (32,)),
)
_AXES = {"maxGridSize": (2**31 - 1, 65535, 65535), "maxThreadsDim": (1024, 1024, 64)}
_BLOCKS = (256, 1024, 128)
_RESIDENT = (2, 1, 8)  # blocks on one multiprocessor


def answers(term: Term) -> tuple[int, ...]:
    """Empty if the value is not the card's."""
    inner = bare(term)
    if inner.op == "field" and re.search(r"[a-z][A-Z]", str(inner.data)):  # as `cudaDeviceProp` spells them
        return _named(inner.data)
    if inner.op == "index" and (limits := _AXES.get(str(bare(inner.args[0]).data))):
        axis = bare(inner.args[1])
        return limits[axis.data : axis.data + 1] if axis.op == "number" and isinstance(axis.data, int) else ()
    if inner.op in ("call", "method"):
        return _named(str(inner.args[0].data if inner.op == "call" else inner.data))
    listed = inner.node.parent if inner.op == "unknown" and inner.node else None
    if not (listed and listed.kind == "argument_list" and listed.parent):
        return ()
    # The call filled it in through its address.
    function, given = listed.parent.children[0].text, listed.children
    if re.match(r"(?:cuda|cu|hip)DeviceGetAttribute$", function) and given[1:]:
        return _named(given[1].text)
    if re.match(r"(?:cuda|cu|hip)OccupancyMaxActiveBlocksPerMultiprocessor", function):
        return _RESIDENT
    if re.match(r"(?:cuda|cu|hip)OccupancyMaxPotentialBlockSize", function):
        if inner.node is given[0]:
            return tuple(2 * count for count in _MULTIPROCESSORS)
        return _BLOCKS if all(limit.text in ("0", "NULL", "nullptr") for limit in given[4:]) else ()
    return ()


def _named(name: str) -> tuple[int, ...]:
    plain = name.replace("_", "").lower()
    return next((values for pattern, values in _ANSWERS if re.search(pattern, plain)), ())
