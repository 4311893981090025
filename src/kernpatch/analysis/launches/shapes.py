"""What PyTorch's C++ calls say of a tensor's memory and sizes."""

import re
from functools import partial, reduce

from kernpatch.analysis.launches.terms import Term, bare, number, operator

_DATA = re.compile(r"(?i)(?:template\s*)?(?:(?:const_|mutable_)?data(?:_ptr)?|contiguous)\b")
_DESCRIBES = re.compile(r"(?:template\s*|\w+::)*(?:(?:generic_)?packed_accessor\d*|getTensorInfo)\b")
_MAKES = re.compile(r"(?:at|torch)::(?:empty|zeros|ones|full|randn?)(_like)?")


def memory_of(term: Term) -> Term | None:
    """The `x` of `x.data_ptr<float>()`."""
    return term.args[0] if term.op == "method" and _DATA.match(term.data) else None


def typed_memory_of(term: Term) -> Term | None:
    """Likewise, if no cast stands between the tensor's elements and the kernel's."""
    inner = bare(term)
    return memory_of(inner) if inner.op == "method" and "<" in inner.data else None


def checked_rank(test: Term) -> tuple[Term, int] | None:
    """The tensor and the rank of `x.dim() == 2`."""
    inner = bare(test)
    if inner.op == "operator" and inner.data == "not" and bare(inner.args[0]).data == "!=":
        inner = operator("==", *bare(inner.args[0]).args)
    sides = [*map(bare, inner.args)] if (inner.op, inner.data) == ("operator", "==") else []
    for asked, rank in (sides, sides[::-1]) if sides else ():
        if asked.op == "method" and asked.data in ("dim", "ndimension") and rank.op == "number":
            return plain(asked.args[0]), int(rank.data)
    return None


def checked_dense(test: Term) -> Term | None:
    """The tensor of `x.is_contiguous()`. With an argument, it may be dense in another order."""
    inner = bare(test)
    return (
        inner.args[0] if (inner.op, inner.data, len(inner.args)) == ("method", "is_contiguous", 1) else None
    )


def plain(tensor: Term) -> Term:
    """The tensor that it has its sizes from."""
    inner = bare(tensor)
    return plain(inner.args[0]) if inner.op == "method" and inner.data in ("contiguous", "clone") else inner


def _tensor_in(term: Term) -> Term | None:
    """The `x` of `x.packed_accessor32<float, 2>()` and of `getTensorInfo<float, int>(x)`."""
    name = term.data if term.op == "method" else term.args[0].data if term.op == "call" else ""
    return term.args[-1] if _DESCRIBES.match(str(name)) else None


def described(whole: Term, key: str | int) -> Term | None:
    """A member of a tensor's description, as the host would ask the tensor for it."""
    if tensor := _tensor_in(whole):
        name = str(key).rstrip("_")
        return Term("method", {"dims": "dim"}.get(name, name), (tensor,))
    if whole.op == "method" and whole.data in ("sizes", "strides") and isinstance(key, int):
        return Term("method", whole.data[:-1], (whole.args[0], number(key)))
    return None


def _from_the_end(call: Term) -> Term | None:
    """`x.size(-1)` for `x.size(x.dim() - 1)`."""
    axis = bare(call.args[-1])
    if call.data not in ("size", "stride") or axis.op != "operator" or axis.data != "-":
        return None
    rank, back = map(bare, axis.args)
    own = rank.op == "method" and rank.data == "dim" and bare(rank.args[0]) is bare(call.args[0])
    if own and back.op == "number":
        return Term("method", call.data, (call.args[0], number(-back.data)), call.node)
    return None


def size_of(call: Term) -> Term | None:
    """A simpler way to ask for a size, as where the function itself made the tensor."""
    if call.op == "method" and (last := _from_the_end(call)):
        return last
    if call.op != "method" or call.data not in ("size", "numel"):
        return None
    made = bare(call.args[0])
    if made.op == "method" and made.data in ("contiguous", "clone"):
        return Term("method", call.data, (made.args[0], *call.args[1:]), call.node)
    makes = _MAKES.fullmatch(str(made.args[0].data)) if made.op == "call" and len(made.args) > 1 else None
    if makes and makes[1]:
        return Term("method", call.data, (made.args[1], *call.args[1:]), call.node)
    shape, axis = bare(made.args[1]) if makes else made, bare(call.args[-1])
    if makes and shape.op == "array" and axis.op == "number" and axis.data in range(len(shape.args)):
        return shape.args[int(axis.data)]
    if makes and shape.op == "array" and shape.args and call.data == "numel":
        return reduce(partial(operator, "*"), shape.args)
    return None
