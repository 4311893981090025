"""Follows terms through constants, helper functions, fields and decided branches."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kernpatch.analysis.launches.folding import COMPARISONS, Folder, Keys, floating
from kernpatch.analysis.launches.names import Names
from kernpatch.analysis.launches.rust_builders import is_builder
from kernpatch.analysis.launches.shapes import described, size_of
from kernpatch.analysis.launches.terms import (
    AXES,
    INSTANCE,
    NEVER,
    Summary,
    Term,
    bare,
    choice,
    from_parameter,
    leaves,
    lookup_key,
    number,
    operator,
    record,
    unknown,
    written,
)
from kernpatch.analysis.scalars import DataType

_MAX_HEIGHT = 120
_MAX_CALLS = 6
# Helpers that mean the same in every project, for when their definition is out of sight or loops.
_HELPERS = (
    (re.compile(r"ceil_?div|div_?ceil|i?div_?up|cdiv"), "ceil_div", 2),
    (re.compile(r"next_?pow(?:er)?_?(?:of_?)?(?:2|two)"), "next_power_of_two", 1),
    *((re.compile(f"f?{name}f?"), name, 2) for name in ("min", "max")),
    *((re.compile(f"f?{name}f?"), name, 1) for name in ("abs", "floor", "ceil", "sqrt", "log2")),
)
_ZEROS = re.compile(r"__builtin_c([lt])z(ll)?")
_SAME_TYPE = ("slice", "slice_mut", "as_view", "as_view_mut", "try_slice")
_PLAIN = (DataType("i64"), DataType("f64"))
_COUNTS = ("len", "elem_count")
Bindings = Mapping[Term, tuple["Resolver", Term]]


def bind(summary: Summary, call: Term, caller: "Resolver") -> Bindings:
    """A callee's parameters, each with what `call` passes for it."""
    parameters, given = summary.parameters, list(call.args[1:] if call.op == "call" else call.args)
    receives = bool(parameters) and parameters[0].data == "self"
    if call.op == "method" and not receives:
        given = given[1:]
    elif call.op == "call" and summary.function and summary.function.name == "__init__":
        parameters = parameters[1:]
    named = {term.data: term.args[0] for term in given if term.op == "keyword"}
    given = [term for term in given if term.op != "keyword"]
    first = parameters.index(summary.pack) if summary.pack in parameters else len(parameters)
    pairs = {**summary.defaults, **dict(zip(parameters[:first], given, strict=False))}
    if summary.pack:
        pack = given[first:]
        in_cpp = call.node and call.node.document.language == "cuda"  # Python's know where they are written
        nodes = call.node.children[-1].children[first:] if call.node and in_cpp else []
        if len(nodes) == len(pack):
            pack = [it if it.op == "spread" else written(it, at) for it, at in zip(pack, nodes, strict=True)]
        pairs[summary.pack] = record(pack)
    pairs.update((parameter, named[parameter.data]) for parameter in parameters if parameter.data in named)
    if call.op == "call" and call.args[0].op == "name":
        pairs.update(zip(summary.template, call.args[0].args, strict=False))
    return {parameter: (caller, value) for parameter, value in pairs.items()}


class Resolver:
    """Resolves the terms of one function, given what its parameters hold. The result is not folded,
    so that each part still knows the node that it came from."""

    def __init__(
        self, names: Names, facts: Folder | None = None, bindings: Bindings | None = None, calls: int = 0
    ) -> None:
        self.names = names
        self.facts = facts or Folder(Keys(), {})
        self.bindings = bindings or {}
        self._calls = calls
        self._done: dict[Term, Term] = {}
        self._depth = 0

    def inside(self, summary: Summary, call: Term) -> "Resolver":
        inner = Resolver(self.names, self.facts, bind(summary, call, self), self._calls + 1)
        inner._depth = self._depth
        return inner

    def resolve(self, term: Term) -> Term:
        if term not in self._done:
            if self._depth > _MAX_HEIGHT:
                return unknown(term.node)
            self._done[term] = unknown(term.node)  # what a definition in terms of itself comes to
            self._depth += 1
            result: Term = getattr(self, f"_{term.op}", self._plain)(term)
            self._depth -= 1
            self._done[term] = result if result.height < _MAX_HEIGHT else unknown(term.node)
        return self._done[term]

    def _plain(self, term: Term) -> Term:
        return _with(term, [self.resolve(argument) for argument in term.args]) if term.args else term

    def _parameter(self, term: Term) -> Term:
        if term not in self.bindings:
            return term
        caller, value = self.bindings[term]
        return _with(replace(term, op="local"), [caller.resolve(value)])

    def _local(self, term: Term) -> Term:
        result = self._plain(term)
        result.type = self.names.data_type(term)
        return NEVER if result.args[0] is NEVER else result

    _cast = _local

    def _name(self, term: Term) -> Term:
        value = None if term.args else self.names.constant(term)
        return self.resolve(value) if value else self._plain(term)

    def _sizeof(self, term: Term) -> Term:
        result = self._plain(term)
        operand = result.args[0]
        while operand.op == "local" and operand.spelling in (None, "type"):
            operand = operand.args[0]
        if operand.op in ("type", "name"):
            result.data = self.names.size_of(operand)
        elif operand.type and not operand.type.pointer:
            result.data = operand.type.bytes
        return result

    def _operator(self, term: Term) -> Term:
        result = self._plain(term)
        operands = result.args[:1] if term.data in ("<<", ">>") else result.args
        kinds = {kind for operand in operands if (kind := type_of(operand))}
        language = term.node.document.language if term.node else None
        if term.data in COMPARISONS or (term.data in ("and", "or") and language != "python"):
            result.type = DataType("bool")
        elif language == "rust":  # both sides have one type
            result.type = kinds.pop() if len(kinds) == 1 else None
        elif language == "python":  # NumPy's narrower types have rules of their own
            if all(type_of(operand) in _PLAIN for operand in operands) and term.data not in ("and", "or"):
                result.type = _PLAIN[term.data == "/" or _PLAIN[1] in kinds]
        elif any(kind.pointer for kind in kinds):
            result.type = next(kind for kind in kinds if kind.pointer)
        elif term.data in ("/", "sqrt", "log2") or any(floating(operand) for operand in operands):
            result.type = DataType("f64")
        return result

    def _if(self, term: Term) -> Term:
        condition = self.resolve(term.args[0])
        truth = self.facts.truth(condition)
        if truth is not None:
            return self.resolve(term.args[1 if truth else 2])
        then, otherwise = self.resolve(term.args[1]), self.resolve(term.args[2])
        one, other = bare(then), bare(otherwise)
        if one.op == other.op == "builder":
            if len(one.args) != len(other.args):
                return _with(one, [_choice(term, condition, one.args[0], other.args[0]), Term("many")])
            return _with(
                one, [_either(term, condition, *pair) for pair in zip(one.args, other.args, strict=True)]
            )
        return _choice(term, condition, then, otherwise)

    def _record(self, term: Term) -> Term:
        return _with(term, self._items(term.args))

    _array = _record

    def _items(self, terms: Sequence[Term]) -> list[Term]:
        items: list[Term] = []
        for item in map(self.resolve, terms):
            pack = bare(item.args[0]) if item.op == "spread" else None
            items += [item] if pack is None else pack.args if pack.op == "record" else [Term("many")]
        return items

    def _closure(self, term: Term) -> Term:
        """Its parts are resolved if it is called, by the resolver that it came through."""
        return Term("closure", (self, term), (), term.node)

    def _field(self, term: Term) -> Term:
        return self.project(self.resolve(term.args[0]), term)

    def project(self, holder: Term, field: Term) -> Term:
        inner, name = bare(holder), field.data
        if inner is NEVER:
            return NEVER
        if inner.op == "address":
            return self.project(inner.args[0], field)
        if inner.op == "if":
            return _choice(inner, inner.args[0], *(self.project(arm, field) for arm in inner.args[1:]))
        if inner.op == "with":
            return inner.args[1] if inner.data == name else self.project(inner.args[0], field)
        if inner.op in ("record", "array"):
            position = AXES.index(name) if field.spelling == "dim3" and not inner.data else name
            if inner.data and name in inner.data:
                return inner.args[int(inner.data.index(name))]
            if isinstance(position, int) and position < len(inner.args):
                return inner.args[position]
            if field.spelling == "dim3":
                return number(1)
        elif field.spelling == "dim3" and "dim3" not in (inner.spelling or ""):
            return holder if name == "x" else number(1)
        result = _with(field, [holder])
        if declared := self.names.field_type(result):
            result.type, result.spelling, result.node = declared.type, declared.spelling, declared.node
        return result

    def _index(self, term: Term) -> Term:
        return self.item(self.resolve(term.args[0]), self.resolve(term.args[1]), term)

    def item(self, holder: Term, index: Term, term: Term | None = None) -> Term:
        sequence, position = bare(holder), self.facts.fold(index)
        if sequence.op == "if" and sequence.args[0].spelling == INSTANCE:
            arms = [(bare(it), self.item(it, index, term)) for it in sequence.args[1:]]
            short = isinstance(position, int)  # an `impl` whose list is too short would panic
            items = [NEVER if short and it.op == "array" and got.op == "index" else got for it, got in arms]
            return _choice(sequence, sequence.args[0], *items)
        if sequence.op == "method" and isinstance(position, int) and (size := described(sequence, position)):
            return self.settle(size)
        if sequence.op == "with" and isinstance(position, int):
            return sequence.args[1] if sequence.data == position else self.item(sequence.args[0], index, term)
        if (
            sequence.op in ("array", "record")
            and isinstance(position, int)
            and position in range(len(sequence.args))
        ):
            return sequence.args[position]
        return _with(term or Term("index"), [holder, index])

    def settle(self, call: Term) -> Term:
        """A call whose parts are resolved, or the size that it asks for if that is known."""
        known = size_of(call)
        return call if known is None else self.settle(known)

    def _push(self, term: Term) -> Term:
        inner, items = bare(self.resolve(term.args[0])), self._items(term.args[1:])
        return _with(inner, [*inner.args, *items]) if inner.op == "builder" else unknown(inner.node)

    def _adopted(self, term: Term) -> Term:
        made = self.resolve(term.args[0])
        if bare(made).op == "builder":
            return made
        rest = [] if bare(made).op == "handle" else [_many(made)]
        return _with(Term("builder", None, (), term.node), [made, *rest])

    def _extend(self, term: Term) -> Term:
        """A builder after the helper or the closure that it was lent to has run."""
        before, call = term.args
        target = self.resolve(call.args[0]) if call.op == "call" else NEVER
        summary = self.names.callee(call) if self._calls < _MAX_CALLS else None
        after = NEVER
        if bare(target).op == "closure":
            maker, closure = bare(target).data
            inner = Resolver(
                self.names, self.facts, {**maker.bindings, closure.data: (self, before)}, self._calls
            )
            after = inner.resolve(closure.args[1])
        elif summary and summary.function and "return" not in summary.function.body.text:
            end = summary.variables.get(summary.parameters[term.data + (call.op == "method")].data)
            after = self.inside(summary, call).resolve(end) if end and is_builder(end) else NEVER
        if bare(after).op == "builder":
            return after
        return self.resolve(Term("push", None, (before, _many(target))))

    def _after(self, term: Term) -> Term:
        call, before = term.args
        summary = self.names.callee(call) if self._calls < _MAX_CALLS else None
        if summary is None or term.data >= len(summary.parameters):
            return unknown(term.node)
        parameter = summary.parameters[term.data]
        if "&" not in (parameter.spelling or ""):
            return self.resolve(before)
        return self.inside(summary, call).resolve(summary.variables.get(parameter.data, parameter))

    def _call(self, term: Term) -> Term:
        if term.type is not None:  # a library's method, which the reader knew
            return self._plain(term)
        operands = term.args[1:] if term.op == "call" else term.args
        written = str(term.args[0].data if term.op == "call" else term.data)
        name = re.split(r"::|\.", written)[-1].strip().lower()
        for pattern, symbol, count in _HELPERS:
            if count == len(operands) and pattern.fullmatch(name):
                value = Term("operator", symbol, operands, term.node)
                own = term.op == "call" and not re.search(r"(?:cmp|[iuf]\d+|[iu]size)::", written)
                if own and term.node and term.node.document.language == "rust":  # it may return any type
                    helper = self.names.callee(term)
                    value = Term("cast", None, (value,), term.node, helper.returns if helper else None)
                return self.resolve(value)
        if len(operands) == 1 and (zeros := _ZEROS.fullmatch(name)):
            return self.resolve(_zero_bits(operands[0], zeros[1] == "l", 64 if zeros[2] else 32))
        summary = self.names.callee(term) if self._calls < _MAX_CALLS else None
        if summary is not None:
            inside = self.inside(summary, term)
            result = inside._kernel(summary) if summary.gives_kernel else inside.resolve(summary.result)
            if _is_complete(result) or (summary.gives_kernel and lookup_key(bare(result))):
                return _with(Term("local", None, (), term.node, summary.returns), [result])
        elif aggregate := self.names.aggregate(term):
            return self.resolve(aggregate)
        result = self._plain(term)
        if (size := self.settle(result)) is not result:
            return size
        if summary is not None and summary.returns:
            result.type = summary.returns
        elif term.op == "method" and term.node and term.node.document.language == "rust":
            if name in _COUNTS and len(operands) == 1:
                result.type = DataType("u64")
            elif name in _SAME_TYPE and (kind := type_of(result.args[0])) and kind.pointer:
                result.type = kind
            else:
                result.type = self.names.result_type(term)
        return result

    _method = _call

    def _kernel(self, summary: Summary) -> Term:
        """A loader's result. What it takes from a cache is the one kernel that it loads."""
        result = self.resolve(summary.result)
        if all(bare(leaf).op in ("handle", "builder", "with") for leaf in leaves(result)):
            return result
        loaders = (
            call for _, call, _ in summary.calls if (it := self.names.callee(call)) and it.gives_kernel
        )
        handles = [it for it in map(bare, map(self.resolve, (*summary.loads, *loaders))) if it.op == "handle"]
        return handles[0] if len({self.facts.keys(it.args[0]) for it in handles}) == 1 else result


def _zero_bits(value: Term, leading: bool, bits: int) -> Term:
    bit = value if leading else operator("&", value, operator("neg", value))
    place = Term("cast", None, (operator("floor", operator("log2", bit)),), None, DataType("i32"))
    return operator("-", number(bits - 1), place) if leading else place


def _many(source: Term) -> Term:
    return Term("many", "open" if from_parameter(source) else None)


def _with(term: Term, arguments: Sequence[Term]) -> Term:
    height = 1 + max((argument.height for argument in arguments), default=0)
    return Term(term.op, term.data, tuple(arguments), term.node, term.type, term.spelling, height)


def _choice(term: Term, condition: Term, then: Term, otherwise: Term) -> Term:
    result = choice(condition, then, otherwise, term.node)
    return result if result is then or result is otherwise else _with(result, result.args)


def _either(term: Term, condition: Term, then: Term, otherwise: Term) -> Term:
    """One of two arguments. No one node stands for it, and a list that was open stays open."""
    if "many" in (then.op, otherwise.op):
        return Term("many")
    return _choice(Term("if"), condition, then, otherwise)


def _is_complete(result: Term) -> bool:
    """Whether a helper's result says more than the call does."""
    pending = [bare(result)]
    for _ in range(200):
        if not pending:
            break
        inner = pending.pop()
        if inner.op in ("never", "unknown", "closure", "call", "method"):
            return False
        pending += map(bare, inner.args[1:]) if inner.op == "if" else ()
    return True


def typed(term: Term) -> Term | None:
    """The part of a resolved term that decides its type."""
    while term.type is None:
        if term.op == "if":
            then, otherwise = typed(term.args[1]), typed(term.args[2])
            return term if then is None else then if otherwise and then.type == otherwise.type else None
        if term.op != "local" or term.spelling not in (None, "auto"):
            return None
        term = term.args[0]
    return term


def type_of(term: Term) -> DataType | None:
    decisive = typed(term)
    return decisive.type if decisive else None
