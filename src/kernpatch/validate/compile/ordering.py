"""Orderings of memory that a patch takes away.

The CPU runs one launch, and its blocks in one order, so it sees only some of the races that this allows.
"""

from collections.abc import Iterable

from kernpatch.validate.backends.ptx.graph import Op
from kernpatch.validate.compile.flow import Flow

_BLOCK, _DEVICE, _SYSTEM = range(3)  # who is promised to see it


def weakened(before: Flow, after: Flow) -> str | None:
    old, new = (_scopes(filter(_is_fence, it.graph.ops)) for it in (before, after))
    if any(_from(new, scope) < _from(old, scope) for scope in (_BLOCK, _DEVICE, _SYSTEM)):
        return "the patch removes or weakens a memory fence"
    replaced = len(new) > len(old) or not _from(old, _DEVICE)
    if _is_volatile(before) and not _is_volatile(after) and not replaced:
        return "the patch no longer reads or writes global memory as `volatile`"
    old, new = (_scopes(filter(_is_global_atomic, it.graph.ops)) for it in (before, after))
    if _from(new, _SYSTEM) < _from(old, _SYSTEM):
        return "an update is no longer atomic for other GPUs and the host"
    if _from(new, _DEVICE) < _from(old, _DEVICE) and new.count(_BLOCK) > old.count(_BLOCK):
        return "an update of global memory is now atomic only within its block"
    return None


def _scopes(ops: Iterable[Op]) -> list[int]:
    """One for each line, so that unrolling changes nothing."""
    found = {
        (_SYSTEM if "sys" in op.form else _BLOCK if "cta" in op.form else _DEVICE, op.lines) for op in ops
    }
    return [scope for scope, _ in found]


def _from(scopes: Iterable[int], least: int) -> int:
    return sum(scope >= least for scope in scopes)


def _is_fence(op: Op) -> bool:
    return op.form.name in ("membar", "fence") or bool(op.form.pick("acquire|release|acq_rel"))


def _is_global_atomic(op: Op) -> bool:
    return op.form.name in ("atom", "red") and "shared" not in op.form


def _is_volatile(flow: Flow) -> bool:
    return any("volatile" in op.form and "global" in op.form for op in flow.graph.ops)
