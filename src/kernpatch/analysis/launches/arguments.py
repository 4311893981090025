"""What a launch passes: numbers, buffers, and the members of structs and of tensors' descriptions."""

import re
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from kernpatch.analysis.launches.render import Renderer
from kernpatch.analysis.launches.resolve import Resolver, typed
from kernpatch.analysis.launches.shapes import described, memory_of, typed_memory_of
from kernpatch.analysis.launches.terms import RawLaunch, Term, bare, number, operator, unknown
from kernpatch.analysis.launches.types import Argument, Value
from kernpatch.analysis.scalars import DataType
from kernpatch.syntax.node import Node

_MOST_AXES = 6


@dataclass(frozen=True)
class Arguments:
    """Members are read when they are asked for, since only the compiler knows a parameter's type."""

    resolver: Resolver
    renderer: Renderer
    in_members: set[str] = field(default_factory=set)  # the free variables of those read so far

    def of(self, raw: RawLaunch) -> tuple[Argument, ...] | None:
        given = raw.arguments
        if given.op == "address" and (item := given.args[0]).op == "index" and item.args[1].data == 0:
            given = item.args[0]  # `&args[0]`
        inner = bare(self.resolver.resolve(given))
        while inner.op == "cast":
            inner = bare(inner.args[0])
        if inner.op == "array" and raw.api in ("runtime", "driver"):
            nodes = inner.node.children if inner.node else []
            pairs = zip(inner.args, nodes, strict=True) if len(nodes) == len(inner.args) else ()
            return tuple(replace(self._argument(_pointee(it)), places=(at,)) for it, at in pairs) or None
        items = inner.args[1:] if inner.op == "builder" else inner.args
        if inner.op not in ("builder", "record", "array") or any(bare(item).op == "many" for item in items):
            return None
        return tuple(replace(self._argument(item), places=_places(item)) for item in items)

    def _argument(self, term: Term) -> Argument:
        decisive = typed(term)
        kind = decisive.type if decisive else None
        if kind is None and term.node and re.fullmatch(r"-?\s*\d[\d_.eE+-]*", term.node.text):
            # A literal written in place has its language's default type; one in a variable need not.
            decisive, kind = term, DataType("i32" if re.fullmatch(r"-?\s*[\d_]+", term.node.text) else "f64")
        buffer = (kind and kind.pointer) or _is_memory(term)
        value = None if buffer else self.renderer.value(term)
        origin = decisive.node if decisive else None
        least = partial(self._least, tensor) if (tensor := typed_memory_of(term)) else None
        member = partial(self._member, term)
        return Argument(term.node, kind, value, origin, _source(term), _set_in(term), member, least=least)

    def _least(self, tensor: Term) -> Value | None:
        """Its `numel()`, else the product of those sizes that the launch asks for."""
        settle, known = self.resolver.settle, self.renderer.known
        if whole := known(settle(Term("method", "numel", (tensor,)))):
            return whole
        sizes = (settle(Term("method", "size", (tensor, number(axis)))) for axis in range(_MOST_AXES))
        asked = [it for it in sizes if known(it)]
        return known(reduce(partial(operator, "*"), asked)) if asked else None

    def _member(self, whole: Term, key: str | int) -> Argument:
        term = self._part(whole, key)
        if bare(term).op in ("field", "index", "method") and isinstance(key, str):
            # An opaque member is named after the whole, however long the way to it.
            term = Term("local", f"{_source(whole)[:24]} {key}", (term,), term.node)
        argument = self._argument(term)
        self.in_members.update(argument.value.variables if argument.value else ())
        return argument

    def _part(self, whole: Term, key: str | int) -> Term:
        resolver = self.resolver
        if part := described(bare(whole), key):
            return resolver.settle(part)
        if isinstance(key, str):
            return resolver.project(whole, Term("field", key))
        return resolver.item(whole, number(key))


def _places(item: Term) -> tuple[Node, ...]:
    if item.op == "if":
        then, otherwise = _places(item.args[1]), _places(item.args[2])
        return tuple(dict.fromkeys(then + otherwise)) if then and otherwise else ()
    return (item.node,) if item.op == "local" and item.data is None and item.node else ()


def _pointee(term: Term) -> Term:
    inner = term
    while inner.op in ("cast", "local"):
        inner = inner.args[0]
    return inner.args[0] if inner.op == "address" else unknown(term.node)


def _set_in(term: Term) -> tuple[str | int, ...]:
    found: dict[str | int, None] = {}
    pending, seen = [term], set()
    while pending:
        if (inner := bare(pending.pop())) in seen:
            continue
        seen.add(inner)
        if inner.op == "with":
            found[inner.data] = None
        elif inner.op in ("record", "array"):
            found |= dict.fromkeys(inner.data or range(len(inner.args)))
        pending += {"with": inner.args[:1], "if": inner.args[1:]}.get(inner.op, ())
    return tuple(sorted(found, key=str))


def _source(term: Term, depth: int = 0) -> str:
    """Casts, copies and the ways to get at a tensor's memory do not show in it."""
    name = None
    while inner := _behind(term):
        name, term = term.data or name if term.op == "local" else name, inner
    if term.op == "if" and (optional := _if_present(term, depth)):
        return optional
    if term.op in ("parameter", "name") or (term.op == "number" and not name):
        return str(term.data)
    if term.op in ("operator", "if", "field", "index", "address") and depth < 4:
        parts = [_source(part, depth + 1) for part in term.args]
        if term.op == "field":
            return f"{parts[0]}.{term.data}"
        return f"({f' {term.data or term.op} '.join(parts)})"
    return name or ("".join(term.node.text.split()) if term.node else "")


def _is_memory(term: Term) -> bool:
    """Whether it is a tensor's data, however it is cast."""
    inner = _behind(term)
    return bool(memory_of(term)) or (inner is not None and _is_memory(inner))


def _behind(term: Term) -> Term | None:
    if term.op in ("local", "cast") or _unwraps(term):
        return term.args[0]
    if term.op == "call" and len(term.args) == 2 and str(bare(term.args[0]).data).endswith("_cast"):
        return term.args[1]  # such as `thrust::raw_pointer_cast`
    return memory_of(term)


def _unwraps(term: Term) -> bool:
    """`bias.value()` and `*bias`, of an optional parameter."""
    takes = (term.op, term.data) == ("method", "value") or term.op == "index"
    return (
        takes and bare(term.args[0]).op == "parameter" and "optional" in (bare(term.args[0]).spelling or "")
    )


def _if_present(choice: Term, depth: int) -> str | None:
    """The `bias` of `bias.has_value() ? bias->data_ptr() : nullptr`."""
    test, then, otherwise = map(bare, choice.args)
    if test.op == "method" and test.data in ("has_value", "defined"):
        test = bare(test.args[0])
    null = (otherwise.op, otherwise.data) in (("number", 0), ("name", "NULL"))
    return test.data if null and test.op == "parameter" and _source(then, depth + 1) == test.data else None
