"""What PyTorch's C++ calls say of a tensor's memory and sizes."""

import re

from kernpatch.analysis.launches.terms import Term, bare, number

_DATA = re.compile(r"(?i)(?:template\s*)?(?:(?:const_|mutable_)?data(?:_ptr)?|contiguous)\b")
_DESCRIBES = re.compile(r"(?:template\s*|\w+::)*(?:(?:generic_)?packed_accessor\d*|getTensorInfo)\b")
_MAKES = re.compile(r"(?:at|torch)::(?:empty|zeros|ones|full|randn?)(_like)?")


def memory_of(term: Term) -> Term | None:
    """The `x` of `x.data_ptr<float>()`."""
    return term.args[0] if term.op == "method" and _DATA.match(term.data) else None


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
    return None
