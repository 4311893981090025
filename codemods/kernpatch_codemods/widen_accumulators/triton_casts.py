"""Values of a Triton function that go from half to float32, and the casts that keep all else as it was."""

from collections.abc import Sequence

from kernpatch import Node
from kernpatch.analysis.expressions import operator
from kernpatch.analysis.host.python import arguments
from kernpatch.analysis.messages import shown
from kernpatch.analysis.triton_floats import INTEGER, SUMS, WIDE, FloatTypes, is_bitcast
from kernpatch.analysis.triton_sums import Accumulator, is_shared, terms
from kernpatch.analysis.triton_values import Binding, conversion
from kernpatch.retyping.splice import Splice

Seed = Accumulator | Node  # or a call of `tl.dot` or `tl.sum`
_TAKES_A_METHOD = ("Name", "Parenthesized", "Subscript", "Call", "Attribute")
_ANY_TYPE = ("device_print", "static_print")


class Stuck(Exception):
    def __init__(self, seed: Seed, reason: str) -> None:
        super().__init__(reason)
        self.seed = seed


class Widening:
    """A wider value goes on as far as every use of it takes any type. Before one that does not, it is cast back."""

    def __init__(self, types: FloatTypes, language: str, seeds: Sequence[Seed]) -> None:
        """Raises `Stuck`."""
        self.types, self.values, self.language = types, types.values, language
        self.splice = Splice(self.values.function.node.document)
        self.float32 = f"{language}.float32"
        sums = [it for it in seeds if isinstance(it, Accumulator)]
        calls = sorted((it for it in seeds if isinstance(it, Node)), key=lambda it: it.end)
        self.members = {binding for it in sums for binding in (it.start, *it.updates)}
        self.wide: set[Node | Binding] = set(self.members)  # those that are sure to be
        self._followed: set[Node] = set()
        self._rewritten: set[Node] = set()  # types
        self._back: dict[Node, str] = {}
        self._tolerant: dict[Binding, bool] = {}
        # The calls that get another type, each with that type and what it is done for.
        self.retyped: dict[Node, tuple[str, Seed]] = {it: (self.float32, it) for it in calls}
        for found in sums:
            for call in self._roundings(found):
                written = types.written_type(call) if types.builtin(call) == "dot" else None
                halves = written and (element := types.named(written)) and element.kind == "half"
                self.retyped[call] = self.float32 if halves else self._type(found), found
        for found in sums:
            self._start(found)
        for call, (dtype, seed) in sorted(self.retyped.items(), key=lambda it: it[0].end):
            self._retype(call, dtype)
            self._follow(call, seed)
        for found in sums:
            self._finish(found)
        for node, dtype in self._back.items():
            self._cast_back(node, dtype)

    def _type(self, found: Accumulator) -> str:
        return self.float32 if found.element.kind == "half" else f"{found.name}.dtype"

    def _roundings(self, found: Accumulator) -> list[Node]:
        """The casts, dots and sums that round to its type on their way into it."""
        types, result = self.types, []
        for update in found.updates:
            for term in terms(types, update.value) if update.value else ():
                written, parts = types.written_type(term), types.operands(term)
                element = written and types.named(written)
                if element and not is_bitcast(term) and (element == found.element or element.kind == "half"):
                    result.append(term)
                elif not written and types.builtin(term) in SUMS and types.of(update) == found.element:
                    result += [term for part in parts if types.of(part) not in (INTEGER, WIDE)]
        return result

    def _start(self, found: Accumulator) -> None:
        old, dtype = found.element.spelling, self.float32
        written = self.types.written_type(found.value)
        if found.element.kind == "own":  # a kernel that runs in float64 or on integers stays as it is
            old = written.text if written else old
            dtype = f"{self.float32} if {old}.is_fp16() or {old}.is_bf16() else {old}"
        if written and self.types.builtin(found.value) in ("zeros", "full"):
            self._rewrite(written, dtype)
        elif found.value not in self.retyped:
            self._cast(found.value, dtype)
        for binding in (found.start, *found.updates):
            self._follow_uses(binding, found)

    def _finish(self, found: Accumulator) -> None:
        """What is assigned to it must have its new type."""
        for update in found.updates:
            if update.value and not update.updates and update.value not in self.wide:
                if self.types.of(update) != found.element:
                    raise Stuck(
                        found, f"the type that it is given on line {update.statement.line} is not known"
                    )
                self._cast(update.value, self._type(found))

    def _retype(self, call: Node, dtype: str) -> None:
        written = self.types.written_type(call)
        if written:
            self._rewrite(written, dtype)
        for part in self.types.operands(call):
            if part in self.wide or (written and self.types.builtin(call) in SUMS):
                continue
            inner = self.types.written_type(part) if conversion(part) and len(arguments(part)) == 1 else None
            if inner and (element := self.types.named(inner)) and element.kind == "half":
                self._rewrite(inner, dtype)
            else:
                self._cast(part, dtype)

    def _rewrite(self, written: Node, dtype: str) -> None:
        self._rewritten.add(written)
        if written.text != dtype:
            self.splice.replace(written, dtype)

    def _cast(self, node: Node, dtype: str) -> None:
        if node.kind not in _TAKES_A_METHOD:
            self.splice.wrap(node, "(", ")")
        self.splice.wrap(node, "", f".to({dtype})")

    def _cast_back(self, node: Node, dtype: str) -> None:
        outer = node.parent
        if outer and outer.kind == "AugAssign" and node.role == "target":
            self.splice.replace(outer.children[1], f"= {node.text}.to({dtype}) {operator(outer)[:-1]}")
            if outer.children[-1].kind not in _TAKES_A_METHOD:
                self.splice.wrap(outer.children[-1], "(", ")")
        elif outer and outer.kind == "Attribute" and outer.children[-1].text == "dtype":
            if outer not in self._rewritten:
                self.splice.replace(outer, dtype)
        else:
            self._cast(node, dtype)

    def _follow_uses(self, binding: Binding, seed: Seed) -> None:
        for use in self.types.uses[binding]:
            self._follow(use, seed, self.wide.issuperset(self.types.latest(use)))

    def _follow(self, node: Node, seed: Seed, sure: bool = True) -> None:
        """`node` is wider now, or if not `sure`, on some paths."""
        if node in self.wide or (node in self._followed and not sure):
            return
        self._followed.add(node)
        self.wide.update([node] * sure)
        taker = _taker(node)
        if self._absorbs(node, taker):
            return
        bindings = self._bindings(node, taker)
        if bindings and all(map(self._tolerates_binding, bindings)):
            for binding in (it for it in bindings if it not in self.members):
                self.wide.update([binding] * sure)
                self._follow_uses(binding, seed)
        elif not bindings and self._passes(node, taker) and (self._tolerates(taker) or self._old_type(taker)):
            self._follow(taker, seed, sure)
        elif dtype := self._old_type(node) or self._needed_type(node, taker):
            self._back[node] = dtype
        else:
            place = f"`{shown(taker)}` on line {taker.line}"
            raise Stuck(seed, f"{place} needs the type that it has now, which is not known")

    def _bindings(self, node: Node, taker: Node) -> list[Binding]:
        value = taker.children[-1] if taker.kind == "AugAssign" else node
        return self.values.made_by.get(value, [])

    def _passes(self, node: Node, taker: Node) -> bool:
        free = taker in self.retyped or not self.types.written_type(taker)
        return free and node in self.types.operands(taker)

    def _absorbs(self, node: Node, taker: Node) -> bool:
        """Whether what takes it gives the same type as before."""
        types, name = self.types, self.types.builtin(taker)
        if converted := conversion(taker):
            return (
                node is converted[0] and not is_bitcast(taker) and "rounding" not in taker.children[-1].text
            )
        if name == "store" or (name.startswith("atomic_") and name != "atomic_cas"):
            address = types.given(taker, 0, "pointer")
            stored = node is types.given(taker, 1, "value", "val")
            return stored and address is not None and (name != "store" or types.is_plain_address(address))
        if node in types.operands(taker):
            return name != "dot" and types.of(taker) == WIDE
        return taker.kind == "Comparison" or name in _ANY_TYPE or taker.text == f"{node.text}.shape"

    def _tolerates(self, node: Node) -> bool:
        taker = _taker(node)
        if self._absorbs(node, taker):
            return True
        if bindings := self._bindings(node, taker):
            return all(map(self._tolerates_binding, bindings))
        return self._passes(node, taker) and self._tolerates(taker)

    def _tolerates_binding(self, binding: Binding) -> bool:
        if binding not in self.members and binding not in self._tolerant:
            self._tolerant[binding] = False  # while its uses are looked at
            free = not is_shared(self.types, binding)
            self._tolerant[binding] = free and all(map(self._tolerates, self.types.uses[binding]))
        return binding in self.members or self._tolerant[binding]

    def _old_type(self, node: Node) -> str | None:
        element = self.types.of(node)
        return element.spelling if element and element.may_be_half else None

    def _needed_type(self, node: Node, taker: Node) -> str | None:
        """The one type with which it compiled: a dot's operands agree, and so do a block pointer and its value."""
        name, first, second = self.types.builtin(taker), *(self.types.given(taker, at) for at in (0, 1))
        if name == "dot" and first and second and node in (first, second):
            other = second if node is first else first
            steady = other.kind == "Name" and self.members.isdisjoint(self.types.latest(other))
            return f"{other.text}.dtype" if steady and other not in self._followed else None
        element = self.types.pointee(first) if name == "store" and first and node is second else None
        return element.spelling if element and element.may_be_half else None


def _taker(node: Node) -> Node:
    """The expression or statement that gets its value."""
    outer = node.parent or node
    method = outer.kind == "Attribute" and outer.role == "func"
    return outer.parent or outer if method or outer.kind in ("Arg", "ComparisonTarget") else outer
