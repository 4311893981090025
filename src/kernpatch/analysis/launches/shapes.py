"""What PyTorch's C++ calls say of a tensor's memory and sizes."""

import re
from collections.abc import Sequence
from functools import partial, reduce
from typing import TypeGuard

from kernpatch.analysis.launches.terms import Term, bare, number, operator

_DATA = re.compile(
    r"(?i)(?:template\s*)?(?:(?:const_|mutable_)?data(?:_ptr)?|contiguous|view|reshape|flatten)\b"
)
_VIEWS = ("view", "reshape", "flatten")
_DESCRIBES = re.compile(r"(?:template\s*|\w+::)*(?:(?:generic_)?packed_accessor\d*|getTensorInfo)\b")
_MAKES = re.compile(r"(?:at|torch)::(?:empty|zeros|ones|full|randn?)(_like)?")


def memory_of(term: Term) -> Term | None:
    """The `x` of `x.data_ptr<float>()`."""
    return term.args[0] if term.op == "method" and _DATA.match(term.data) else None


def typed_memory_of(term: Term) -> Term | None:
    """Likewise, if no cast stands between the tensor's elements and the kernel's."""
    inner = bare(term)
    return memory_of(inner) if inner.op == "method" and "<" in inner.data else None


def compared(test: Term) -> tuple[Term, Term] | None:
    """The sides of `a == b` and of `!(a != b)`."""
    inner = bare(test)
    negated = (inner.op, inner.data) == ("operator", "not")
    inner = bare(inner.args[0]) if negated else inner
    equal = (inner.op, inner.data) == ("operator", "!=" if negated else "==")
    return (bare(inner.args[0]), bare(inner.args[1])) if equal else None


def checked_rank(test: Term) -> tuple[Term, int] | None:
    """The tensor and the rank of `x.dim() == 2`."""
    sides = compared(test)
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
    """A simpler way to ask for a size, as where the function itself made the tensor or a view of it."""
    if call.op == "method" and (last := _from_the_end(call)):
        return last
    if call.op != "method" or call.data not in ("size", "stride", "numel"):
        return None
    made, axis = bare(call.args[0]), _whole(call.args[-1])
    makes = _MAKES.fullmatch(str(made.args[0].data)) if made.op == "call" and len(made.args) > 1 else None
    method = made.data if made.op == "method" else None
    if call.data == "stride":
        sizes = _listed(made) if makes and not makes[1] else []
        plainly = made.node is not None and "hannels" not in made.node.text  # `ChannelsLast`
        return _product(sizes[axis % len(sizes) + 1 :]) if plainly and _has(axis, sizes) else None
    if method == "view" and not _listed(made):
        return None  # as another type, it has another number of elements
    if method in ("contiguous", "clone") or (method in _VIEWS and call.data == "numel"):
        return _ask(call.data, made.args[0], *call.args[1:])
    if makes and makes[1]:
        return _ask(call.data, made.args[1], *call.args[1:])
    sizes = _listed(made) if makes else _of_view(made) if method in _VIEWS else []
    if call.data == "numel":
        return _product(sizes) if sizes else None
    return sizes[axis] if _has(axis, sizes) else None


def _of_view(view: Term) -> list[Term]:
    tensor, given = view.args[0], [*map(_whole, view.args[1:])]
    if view.data != "flatten":
        sizes = _listed(view)
    elif given in ([], [0], [0, -1], [0, -2]):
        sizes = [number(-1), *[_ask("size", tensor, number(-1))] * (-2 in given)]
    else:
        sizes = [_ask("size", tensor, number(0)), number(-1)] * (given in ([1], [1, -1]))
    rest = operator("div", _ask("numel", tensor), _product([it for it in sizes if _whole(it) != -1]))
    return [rest if _whole(it) == -1 else it for it in sizes]


def _ask(question: str, tensor: Term, *axis: Term) -> Term:
    call = Term("method", question, (tensor, *axis))
    return size_of(call) or call


def _listed(call: Term) -> list[Term]:
    """The sizes in braces that are its first argument."""
    shape = bare(call.args[1]) if call.args[1:] else call
    return list(shape.args) if shape.op == "array" else []


def _has(axis: int | None, sizes: Sequence[Term]) -> TypeGuard[int]:
    return axis is not None and -len(sizes) <= axis < len(sizes)


def _whole(term: Term) -> int | None:
    inner = bare(term)
    if (inner.op, inner.data) == ("operator", "neg") and (value := _whole(inner.args[0])) is not None:
        return -value
    return inner.data if inner.op == "number" and isinstance(inner.data, int) else None


def _product(sizes: Sequence[Term]) -> Term:
    return reduce(partial(operator, "*"), sizes) if sizes else number(1)
