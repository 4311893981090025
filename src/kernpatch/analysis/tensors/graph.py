"""The values of a file, how each one's layout follows from the others, and what is asked of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import Literal, NamedTuple

from msgspec import Struct

from kernpatch.analysis.host.pointers import Access
from kernpatch.analysis.tensors.layouts import RANKS, Layout, packed, plausible
from kernpatch.analysis.tensors.rules import Rule
from kernpatch.analysis.tensors.sizes import Symbols
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node

Layouts = tuple[Layout, ...]
Transfer = Callable[..., Iterable[Layout | None]]  # from the sources' layouts; None where the call fails
MOST_LAYOUTS = 32
GRADIENT = "the incoming gradient"  # how the label of one starts
_REPACKS = ("`reshape`", "`view`", "`flatten`")


@dataclass(eq=False)
class Frame:
    """One walk of a function: on its own, or for a call from `caller`."""

    function: Function
    caller: "Frame | None" = None
    discarded: bool = False  # a private helper on its own, when its callers tell more

    def chain(self) -> Iterator["Frame"]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.caller


class Facts(Struct, eq=False):
    """What is known of an object apart from its layout. Every name for the object shares them."""

    library: str | None = None  # set once it is known to be an array; "other" for a foreign library's
    type: str | None = None
    number: int | None = None  # a literal or a symbolic size
    literal: str | None = None  # None, ..., or a path such as torch.float32
    items: "list[Value] | None" = None  # of a tuple or list
    element: "Value | None" = None  # any item of a collection of unknown length
    range: "tuple[Value | None, Value | None, Value | None] | None" = None
    fields: "dict[str, Value] | None" = None
    closure: Node | None = None
    kernel: str | None = None  # the name of a `RawKernel`, or "" if that is not known
    shape_of: "tuple[Value, slice] | None" = None
    rank_of: "Value | None" = None
    ranks: "tuple[tuple[Value, int], ...]" = ()  # that tensors have if this is true
    counts: Literal["elements", "dim"] | None = None  # it was worked out from `numel()`, or from a size
    strides: "tuple[tuple[Value, int | None], ...]" = ()  # that it was worked out from; None is all dims
    pointer_to: "Value | None" = None
    checks: "tuple[Check, ...]" = ()
    optional: bool = False  # declared so, or compared with None
    fresh: bool = False  # allocated here, so likely an output


class Check(NamedTuple):
    """What a condition shows: the tensor is contiguous, or absent, if the condition has this truth value."""

    tensor: "Value"
    truth: bool
    last_only: bool = False  # it shows only that the last stride is 1


class Value(Struct, eq=False):
    """The result of one expression, in one frame."""

    time: int
    node: Node
    frame: Frame
    facts: Facts
    sources: "Sequence[Value]" = ()
    transfer: Transfer | None = None  # None hands on the sources' layouts
    known: Layouts | None = None  # None until someone asks about a value with no sources
    storage: frozenset[int] = frozenset()  # the allocations that it may be a view of
    users: "list[Value]" = []
    needs: "list[Need]" = []
    label: str = ""  # the operation that made it
    name: str = ""  # the variable that it defines
    made: bool = False  # by a call, so that a copy can follow it
    chained: bool = False  # the next call of the same chain is a view too
    shrinks: bool = False  # smaller than its source, so cheaper to copy
    like: bool = False  # `empty_like` and its kin
    suspect: bool = False  # strided for where it comes from: a gradient, an extension's input
    path: str = ""  # how a strided tensor gets to a suspect
    nullable: bool = False  # None on some way here
    copied: bool = False  # `.contiguous()` stands here, or is planned
    repaired: bool = False  # it would be strided but for a copy that is there already
    escapes: bool = False  # returned or stored, so others may write through it
    fallible: bool = False  # in Rust, still wrapped in a `Result`
    unwrap: str = ""  # in Rust, the text that took it out of its `Result`
    statement: Node | None = None  # after which its variable can be bound again; the body for a parameter

    @property
    def is_parameter(self) -> bool:
        return self.statement is self.frame.function.body and self.frame.function.node is not self.statement

    @property
    def may_be_none(self) -> bool:
        return self.nullable or self.facts.optional


@dataclass(eq=False)
class Need:
    """An operand of a call that does not take every layout."""

    value: Value
    consumer: str
    call: Node
    rule: Rule
    access: Access = "read"
    named: bool = False  # only its address is passed, so a copy must outlive the expression
    strides: Sequence[Value] = ()  # tensors whose strides are passed for it
    borrowed: Sequence[Value] = ()  # other tensors, whose strides the kernel may use for it too
    peers: Sequence[Value] = ()  # the call's other tensors
    flat: bool = False  # an elementwise kernel, which is right whenever all its operands lie alike
    result: Value | None = None  # a view of the operand that the call returns
    kept: bool = False  # its address outlives the function, and so would outlive a copy
    excuse: Rule | None = (
        None  # a guess at the rank that explains the call, so that the other guesses do not count
    )
    repairs: bool = False  # the call copies when it must, as `reshape` does


class Graph:
    def __init__(self) -> None:
        self.library = ""  # whose tables apply to the file: "candle", "torch" or "cupy"
        self.too_deep: list[Function] = []  # nested too deeply to walk
        self.dangling: list[Node] = []  # addresses that are saved, of copies that end with their statement
        self.untraced: list[
            Value
        ] = []  # parameters whose layout decides, and whose callers were not followed
        self.symbols = Symbols()
        self.needs: list[Need] = []
        self.at: dict[Node, list[Value]] = {}  # a node has one value for each time it was walked
        self.bindings: list[Value] = []
        self.copies: list[Value] = []  # the `.contiguous()` calls that are there already
        self.writes: dict[int, list[tuple[int, Node, bool]]] = {}  # by storage: when, where, whether surely
        self.write_count = 0  # of the sure ones
        self.clock = 0

    def add(
        self,
        node: Node,
        frame: Frame,
        facts: Facts,
        sources: Sequence[Value] = (),
        transfer: Transfer | None = None,
        view: bool = True,
    ) -> Value:
        """A new value. Without `transfer` it is any of `sources`; with it, a `view` of the first or a copy."""
        self.clock += 1
        value = Value(self.clock, node, frame, facts, sources, transfer)
        if not sources or not view:
            value.storage = frozenset((self.clock,))
        elif transfer or len(sources) == 1:
            value.storage = sources[0].storage
        else:
            value.storage = frozenset().union(*(source.storage for source in sources))
        is_known = transfer is not None
        for source in sources:
            source.users.append(value)
            value.repaired |= view and source.repaired
            value.nullable |= source.nullable and not transfer
            is_known |= source.known is not None
        if is_known:
            value.known = self._evaluate(value)
        self.at.setdefault(node, []).append(value)
        return value

    def need(self, need: Need) -> None:
        self.needs.append(need)
        for value in (need.value, *need.peers, *need.strides, *need.borrowed):
            self.layouts(value)
            value.needs.append(need)

    def write(self, value: Value, node: Node, surely: bool = True) -> None:
        self.clock += 1
        self.write_count += surely
        for storage in value.storage:
            self.writes.setdefault(storage, []).append((self.clock, node, surely))

    def writes_after(self, value: Value) -> Iterator[tuple[int, Node, bool]]:
        for storage in value.storage:
            for write in reversed(self.writes.get(storage, ())):
                if write[0] < value.time:
                    break
                yield write

    def write_after(self, value: Value, surely: bool) -> Node | None:
        """A later write to the memory of `value`, which a copy would miss or swallow."""
        writes = (write for twin in self.twins(value) for write in self.writes_after(twin))
        return next((node for _, node, sure in writes if sure or not surely), None)

    def written_through(self, need: Need) -> Node | None:
        """A write that must show in, or that goes through, the view that the consumer returns."""
        twins = (other for twin in self.twins(need.value) for other in twin.needs if other.call is need.call)
        for result in filter(None, (other.result for other in twins)):
            views = list(views_of(result))
            if writer := writer_of(views):
                return writer.call
            last_use = max(view.time for view in views)
            for time, node, sure in self.writes_after(result):
                if sure and (time < last_use or any(node.contains(view.node) for view in views)):
                    return node
        return None

    def twins(self, value: Value) -> list[Value]:
        """The values of every walk of its place: each call of a helper, each turn of a loop."""
        role = value.name, value.made, value.label
        return [twin for twin in self.at[value.node] if (twin.name, twin.made, twin.label) == role]

    def layouts(self, value: Value) -> Layouts:
        """Every layout that `value` may have. One of unknown origin is contiguous, of any rank."""
        stack = [value]
        while stack:
            top = stack[-1]
            if top.known is not None:
                stack.pop()
            elif waiting := [source for source in top.sources if source.known is None]:
                stack += waiting
            else:
                top.known = self._evaluate(top)
        return value.known or ()

    def any_rank(self, key: object, assumed: bool = True) -> Layouts:
        """The last size has one name at every rank, and so have the sizes counted from the front."""
        sizes = [self.symbols.named(key, i) for i in range(RANKS[-1])]
        return tuple(packed((*sizes[: rank - 1], sizes[-1]), rank, assumed) for rank in RANKS)

    def _evaluate(self, value: Value) -> Layouts:
        inputs = [source.known or self.layouts(source) for source in value.sources]
        found: Iterable[Layout | None]
        if value.transfer:
            found = value.transfer(*inputs)
        elif len(inputs) == 1 and not value.copied:
            return inputs[0]
        else:
            found = [layout for layouts in inputs for layout in layouts]
        kept = list(dict.fromkeys(layout for layout in found if layout))
        if value.copied:
            kept = list(dict.fromkeys(layout.packed() for layout in kept))
        if len(kept) > MOST_LAYOUTS:
            kept = sorted(kept, key=lambda layout: (layout.guess > 4, layout.contiguous))[:MOST_LAYOUTS]
        return tuple(kept) or self.any_rank(value.time, assumed=not value.copied)

    def strided(self, value: Value) -> bool:
        return any(not layout.contiguous for layout in value.known) if value.known else False

    def of_interest(self, value: Value) -> bool:
        return value.repaired or self.strided(value)

    def origins(self, value: Value) -> list[Value]:
        """The strided values that lead to `value`, earliest first, back to the last slice."""
        found = _reach(value, lambda top: () if top.shrinks else filter(self.strided, top.sources))
        return sorted(found, key=lambda origin: origin.time)

    def producer(self, value: Value) -> Value:
        """The operation that first left `value` strided."""
        found = value
        while True:
            found = value if value.label else found
            strided = [source for source in value.sources if self.strided(source)]
            if not strided:
                return found
            value = strided[-1]

    def unknown_roots(self, value: Value) -> list[Value]:
        """The values of unknown layout that `value` hands on as they are: variables, where they have a name."""

        def is_open(each: Value) -> bool:
            return each.label not in _REPACKS and any(layout.assumed for layout in self.layouts(each))

        def onward(top: Value) -> list[Value]:
            is_root = top.name and not top.sources[0].sources
            return [] if is_root else [s for s in top.sources if s.storage & top.storage and is_open(s)]

        found = _reach(value, onward) if is_open(value) else ()
        return [top for top in found if not top.sources or (top.name and not top.sources[0].sources)]

    def reaches_failure(self, value: Value) -> bool:
        later = _reach(value, lambda top: filter(self.strided, top.users))
        return any(self.fails(need) for each in later for need in each.needs)

    def fails(self, need: Need) -> bool:
        """Whether a plausible layout of the operand fails, where a contiguous copy would work."""
        layouts = plausible(self.layouts(need.value))
        bad = [x for x in layouts if not x.contiguous and not need.rule(x) and need.rule(x.packed())]
        if bad and need.excuse and any(map(need.excuse, layouts)):
            bad = [layout for layout in bad if not layout.guess]
        if bad and need.flat and all(layout.dims == layout.dense().dims for layout in bad):
            return not all(_orders(self.layouts(peer)) == _orders(layouts) for peer in need.peers)
        return bool(bad)

    def cures(self, value: Value, need: Need) -> bool:
        """Whether a copy at `value` is enough for `need`. Only the values on the way there are looked at."""
        way = {it for end in (need.value, *need.peers) for it in _reach(end, lambda top: top.sources)}
        twins = self.twins(value)
        self.set_copied(twins, True, way)
        cured = not self.fails(need)
        self.set_copied(twins, False, way)
        return cured

    def set_copied(self, values: Iterable[Value], copied: bool, only: set[Value] | None = None) -> set[Value]:
        """Puts a copy at `values`, or takes it away. Returns the values whose layouts changed."""
        queue: list[tuple[int, Value]] = []
        seen, changed = set(values), set()
        for value in seen:
            self.layouts(value)
            value.copied = copied
            heappush(queue, (value.time, value))
        while queue:
            _, value = heappop(queue)
            if value.known is None:
                continue
            before, value.known = value.known, self._evaluate(value)
            if before != value.known:
                changed.add(value)
                for user in value.users if only is None else filter(only.__contains__, value.users):
                    if user not in seen:
                        seen.add(user)
                        heappush(queue, (user.time, user))
        return changed


def _orders(layouts: Sequence[Layout]) -> set[tuple[int, ...]]:
    """The orders in which dense layouts keep their dims; an empty one stands for any with gaps."""
    return {
        tuple(sorted(range(x.rank), key=lambda i: x.strides[i])) if x.dims == x.dense().dims else ()
        for x in plausible(layouts)
    }


def upstream(value: Value) -> Iterator[Value]:
    """`value` and what it is a view of, back to the call that allocated it."""
    yield value
    while value.sources and value.sources[0].storage & value.storage:
        value = value.sources[0]
        yield value


def bound_to(value: Value) -> Iterator[Value]:
    """The variables that take `value`, straight away or after `?` and its kin."""
    for _ in range(4):
        yield from (user for user in value.users if user.name)
        if len(value.users) != 1:
            return
        value = value.users[0]


def reads_of(variable: Value) -> list[Value] | None:
    """Each place that names the variable, past what checks show of it. None if a branch assigns to it."""

    def is_same(user: Value) -> bool:
        return user.node.text != variable.name and user.facts is variable.facts

    same = list(_reach(variable, lambda top: filter(is_same, top.users)))
    reads = [user for each in same for user in each.users if user not in same]
    return reads if all(read.node.text == variable.name for read in reads) else None


def views_of(value: Value, apart: Iterable[Value] = ()) -> Iterator[Value]:
    """`value`, and every later value that may share its memory through it, short of those `apart`."""
    return _reach(value, lambda top: (user for user in top.users if user.storage & top.storage), apart)


def downstream(value: Value) -> Iterator[Value]:
    """`value`, and everything that is made from it."""
    return _reach(value, lambda top: top.users)


def writer_of(views: Iterable[Value]) -> Need | None:
    """A consumer that writes, or may write, through one of `views`."""
    return next((n for view in views for n in view.needs if n.value is view and n.access != "read"), None)


def _reach(
    start: Value, onward: Callable[[Value], Iterable[Value]], apart: Iterable[Value] = ()
) -> Iterator[Value]:
    seen, stack = {start, *apart}, [start]
    while stack:
        top = stack.pop()
        yield top
        fresh = dict.fromkeys(value for value in onward(top) if value not in seen)
        seen.update(fresh)
        stack += fresh
