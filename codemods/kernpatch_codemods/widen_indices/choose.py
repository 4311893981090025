"""Which variables, results and factors of one kernel's offsets become 64-bit."""

import re
from itertools import takewhile

from kernpatch import Edit, Node, Project, Refusal, Site
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.estimates import estimate
from kernpatch.analysis.expressions import arguments, factors, operator, terms
from kernpatch.analysis.extents import LIMIT
from kernpatch.analysis.integers import producer, sources
from kernpatch.analysis.limits import reach
from kernpatch.analysis.messages import shown
from kernpatch.analysis.ranges import (
    bound,
    is_large,
    is_large_product,
    is_risky_product,
    is_small_grid,
    macro_factors,
    multiplies,
    stays_large,
)
from kernpatch.analysis.values import Frame, Value
from kernpatch.retyping.integers import INDEX_TYPE, Stuck, WiderIntegers


class Choice:
    def __init__(self, project: Project, frozen: dict[object, Refusal]) -> None:
        self.frozen = frozen  # what has to stay 32-bit
        self.sites: dict[Site, None] = {}
        self._wider = WiderIntegers(project, frozen)
        self._seen: set[tuple[Frame, object, bool]] = set()
        self._products: list[Value] = []
        self._sums: list[Value] = []
        self._macros: list[Value] = []  # those that multiply an index
        self._counts: set[Value] = set()  # the products in what a large index is compared with

    def need(self, start: Frame, offset: Node) -> None:
        """Follow an offset back to the products that it is made from, widening what lies between."""
        pending = [(start, offset, False)]
        while pending:
            frame, node, counts = pending.pop()
            variable = frame.types.scopes.variable(node)
            key = frame, variable or node, counts
            if key in self._seen or not (is_large(frame, node) or (counts and bound(frame, node) > LIMIT)):
                continue
            self._seen.add(key)
            pending += [(*value, counts) for value in self._widen(frame, node, variable)]
            if is_risky_product(frame, node):
                _check_type(frame, node)
                # `i < rows * cols` overflows at the very sizes that `i` is widened for.
                pending += [(f, limit, True) for limits, _ in reach(frame, node) for f, limit, _ in limits]
            elif counts and is_large_product(frame, node):
                self._counts.add((frame, node))

    def edits(self) -> list[Edit]:
        """Once the variables are settled, cast the products that no wide value starts."""
        wider = self._wider
        for frame, product in sorted(self._products, key=lambda item: item[1].end - item[1].start):
            parts = factors(product)
            large = (frame, product) in self._counts or is_risky_product(frame, product)
            if large and self._starts_narrow(frame, product) and not is_small_grid(frame, product):
                wider.cast(frame, parts[0])
                why = estimate(frame, product).reason
                self._note(
                    parts[0], why or f"`{shown(product)}` can pass 2^31, like the index that it limits"
                )
        for frame, call in self._macros:
            for factor in (f for f in macro_factors(frame, call) if not wider.is_wide(frame, f)):
                wider.cast(frame, factor)
                self._note(factor, f"`{shown(call)}` can pass 2^31: the index is cast")
        for frame, node in (*self._products, *self._sums):
            wider.keep_signs(frame, node)
        return wider.finish([*self._macros, *self._products])

    def _starts_narrow(self, frame: Frame, product: Node) -> bool:
        """Whether the factors before the first 64-bit one can pass 2^31 among themselves."""
        parts = factors(product)
        narrow = next((at for at, part in enumerate(parts) if self._wider.is_wide(frame, part)), len(parts))
        return narrow > 1 and bound(frame, parts[narrow - 1].parent or product) > LIMIT

    def _widen(self, frame: Frame, node: Node, variable: Variable | None) -> list[Value]:
        """Gives the values to go on with."""
        if variable and _stays_narrow(frame, variable):
            return sources(frame, node)
        if variable:
            return sources(frame, node) if self._widen_variable(frame, variable) else []
        if node.kind == "binary_expression" and operator(node) in ("*", "+", "-"):
            (self._products if multiplies(node) else self._sums).append((frame, node))
            return [(frame, part) for part in (factors if multiplies(node) else terms)(node)]
        if macro_factors(frame, node):
            self._macros.append((frame, node))
            return [(frame, given) for given in arguments(node)]
        inner = producer(frame, node)
        if inner and frame.types.of(node).bits != 64 and inner.function.node not in self._wider.results:
            if (written := self._wider.result(frame, node, inner)) is None:
                return []
            self._note(written, f"`{inner.function.name}` returns an offset that can pass 2^31")
        return sources(frame, node)

    def _widen_variable(self, frame: Frame, variable: Variable) -> bool:
        try:
            for widened in () if variable in self.frozen else self._wider.variable(frame, variable):
                why = estimate(frame, variable.node).reason or "its value can pass 2^31"
                self._note(widened.node, f"`{widened.name}` becomes 64-bit: {why}")
        except Stuck as stuck:
            if variable in self._wider.variables:
                raise  # something was widened for its sake, so the work starts again
            self.frozen[variable] = stuck.refusal
        return variable not in self.frozen

    def _note(self, place: Node, message: str) -> None:
        self.sites[place.document.site(place, message)] = None


def _check_type(frame: Frame, product: Node) -> None:
    """A project with a 32-bit `index_t` has one place to change, and a cast here would mend one kernel of many."""
    for variable in filter(None, map(frame.types.scopes.variable, factors(product))):
        written, kind = variable.type_node, frame.types.of_variable(variable)
        if written is None or not (variable.is_parameter and INDEX_TYPE.search(written.text)):
            continue
        alias = re.escape(written.text).encode()
        local = re.search(rb"\busing %s\b|\btypedef [^;]* %s;" % (alias, alias), product.document.source.data)
        if not local and kind.is_integer and kind.bits == 32 and frame.types.of(product).bits == 32:
            why = estimate(frame, product).reason or f"`{shown(product)}` can pass 2^31"
            raise Stuck(None, product, f"{why}, but the project sets the width of `{written.text}` elsewhere")


def _stays_narrow(frame: Frame, variable: Variable) -> bool:
    """A row or column that is taken out of a large index, unless widening it spares the casts of its products."""
    node = variable.node
    if not is_large(frame, node) or stays_large(frame, node) or bound(frame, node) > LIMIT:
        return False
    products = (it for use in variable.uses for it in takewhile(multiplies, use.node.ancestors()))
    return not any(is_risky_product(frame, it) and frame.types.of(it).bits != 64 for it in products)
