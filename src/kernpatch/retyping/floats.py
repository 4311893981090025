"""The edits that go with giving some variables of a function a wider floating type.

A wider value travels up its expression as far as that is known to compile. There the compiler converts it,
or it is cast back to the type that the expression had, which always compiles.
"""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property

from kernpatch.analysis import mathlib
from kernpatch.analysis.ctype import DOUBLE, FLOAT, CType, lane_of
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.destinations import Destination, destination
from kernpatch.analysis.expressions import argument_position, arguments, bare, callee, named_cast, operator
from kernpatch.analysis.flow import Flow, contributors, is_picked
from kernpatch.analysis.instances import AGGREGATE_NAME
from kernpatch.analysis.types import COMPARISONS
from kernpatch.analysis.values import reachable
from kernpatch.retyping import casts
from kernpatch.retyping.declarations import can_redeclare, redeclare
from kernpatch.retyping.obstacles import escape_to
from kernpatch.retyping.operands import ARITHMETIC, Operands, Wide
from kernpatch.retyping.passing import Passing, passing
from kernpatch.retyping.splice import Splice
from kernpatch.syntax.node import Node

_CHEAP = ("fma", "fmax", "fmin", "fabs", "copysign", "__fma_rn", "__dadd_rn", "__dsub_rn", "__dmul_rn")


@dataclass(frozen=True)
class Narrowing:
    """A call that takes a widened value in the old type."""

    call: Node
    variable: Variable
    computes: bool


class WiderFloats:
    def __init__(
        self,
        flow: Flow,
        chosen: Mapping[Variable, CType],
        helpers: Mapping[Node, Passing],
        addresses: Container[Use],
        *,
        returns_wide: bool = False,
        narrow_math: bool = False,
    ) -> None:
        """`helpers` are calls whose callee is widened too. `addresses` are uses that read no value.

        With `narrow_math`, functions such as `expf` go on computing in the old type.
        The edits are in `splice`, and hold only if there are no `obstacles`.
        """
        self.flow, self.types, self.chosen = flow, flow.types, chosen
        self.helpers, self.returns_wide, self._narrow_math = helpers, returns_wide, narrow_math
        self.splice = Splice(flow.types.function.node.document)
        self.obstacles: dict[Variable, str] = {}
        self.narrowings: dict[Node, Narrowing] = {}
        self.wide: dict[Node, Wide] = {}
        self._below: dict[Node, list[Node]] = defaultdict(list)
        self._carried: set[Node] = set()  # all that are listed in `_below`
        self._ways: dict[Node, Passing] = {}
        steps = [step for variable in chosen for step in flow.steps_of[variable]]
        self._feeding = {read for step in steps for read in step.reads}
        for variable, to in chosen.items():
            wide = Wide(to, self._old(variable) != FLOAT, variable)
            for use in variable.uses:
                position = argument_position(use.place)
                if use not in addresses:
                    self._climb(use.place, use, wide)
                elif position and position[0] in helpers:
                    self._ways[position[0]] = helpers[position[0]]
                    self._below.setdefault(position[0], [])
                    self._climb(position[0], use, wide)
        self.operands = Operands(self.types, self.splice, self.wide)
        for root in [node for node in self.wide if node not in self._carried]:
            self._settle(root)
        for node in self.wide:
            self._adapt(node)
        for step in steps:
            if value := step.definition.value:
                foreign, assigned = self._old(step.target) != FLOAT, step.definition.operator == "="
                self.operands.feed(value, chosen[step.target], foreign=foreign, initial=assigned)
        self.operands.finish()
        self._declare()
        result = self.types.function.node.field("type")
        if returns_wide and result and self.types.named(result) == FLOAT:
            self.splice.replace(result, "double")

    def _declare(self) -> None:
        changed: dict[Node, dict[Node, str]] = defaultdict(dict)
        for variable, to in self.chosen.items():
            for twin in variable.twins:
                changed[twin.declaration][twin.declarator] = to.name
        for variable in self.chosen:
            if not all(can_redeclare(twin.declaration, changed[twin.declaration]) for twin in variable.twins):
                self.obstacles[variable] = "its declaration names others too and cannot be split there"
        for declaration, types in changed.items():
            redeclare(declaration, types, self.splice, own_lines=True)

    def _old(self, variable: Variable) -> CType:
        return self.types.of_variable(variable.twins[0]).element

    def _above(self, node: Node) -> Node | None:
        position = argument_position(node)
        return position[0] if position else node.parent

    def _climb(self, node: Node, use: Use, wide: Wide) -> None:
        self.wide[node] = wide
        while (above := self._above(node)) is not None and self._carries(above, node, use):
            if node not in self._carried:
                self._carried.add(node)
                self._below[above].append(node)
            known = self.wide.get(above)
            if known is not None:
                wide = Wide(
                    max(known.to, wide.to, key=lambda t: t.bits), known.foreign or wide.foreign, known.source
                )
                if wide == known:
                    return
            self.wide[above] = wide
            node = above

    def _carries(self, above: Node, node: Node, use: Use) -> bool:
        """Whether `above` becomes wider along with its operand `node`."""
        wide, kind = self.wide[node], above.kind
        if kind == "parenthesized_expression":
            return above.role not in ("condition", "function")
        if kind in ("binary_expression", "unary_expression"):
            return operator(above) in ARITHMETIC and not any(map(self._is_class, above.children))
        if kind in ("assignment_expression", "update_expression"):
            return node is use.place and node.role != "right"
        if kind in ("conditional_expression", "comma_expression"):
            return node.role in ("consequence", "alternative", "right")
        target = self.types.cast_target(above)
        if target is not None or casts.TO_HALF.fullmatch(callee(above)):
            # On the way back into an accumulator, a cast to the old type would undo the widening.
            # One to another type rounds on purpose.
            target = target or self.types.of(above)
            old = self._old(use.variable)
            undoes = target in (old, FLOAT) and target.bits < wide.to.bits
            return undoes and use in self._feeding and not _binds(above)
        if casts.TO_FLOAT.fullmatch(callee(above)):
            return True
        position = argument_position(node)
        if position is None:
            return False
        way = self._passing(*position, max(wide.to, self.wide.get(above, wide).to, key=lambda t: t.bits))
        if way.mode == "through":
            self._ways[above] = way
        return way.mode == "through"

    def _is_class(self, node: Node) -> bool:
        """Whether its operators may be templates that need exactly the old type."""
        variable = self.types.scopes.variable(bare(node))
        written = variable.type_node.text if variable and variable.type_node else ""
        kind = self.types.of(node).kind
        return kind == "record" or (kind in ("generic", "unknown") and bool(AGGREGATE_NAME.search(written)))

    def _passing(self, call: Node, index: int, to: CType) -> Passing:
        helper = self.helpers.get(call)
        if helper and index in helper.peers:
            return helper
        name, way = callee(call), passing(call, index, to, self.types)
        math = mathlib.BY_SINGLE.get(name) or mathlib.BY_DOUBLE.get(name)
        # A type that is double in some instantiations must leave the others' intrinsics as they are.
        intrinsic = name.startswith("__") and to.bits == 64 and to != DOUBLE
        if (
            math
            and way.mode == "through"
            and (intrinsic or (self._narrow_math and math.double not in _CHEAP))
        ):
            is_float = name == math.single and self.types.of(arguments(call)[index]) == FLOAT
            return Passing("implicit" if is_float else "cast")
        return way

    def _adapt(self, node: Node) -> None:
        """Make the other operands of a wide expression fit."""
        wide, kind = self.wide[node], node.kind
        if node not in self._below:
            return
        if kind == "binary_expression":
            for side in node.children:
                self.operands.convert(side, wide.to, foreign=wide.foreign)
        elif kind == "conditional_expression":
            for arm in (*node.fields("consequence"), *node.fields("alternative")):
                self.operands.feed(arm, wide.to, foreign=wide.foreign, initial=True)
        elif node in self._ways:
            self.operands.call(node, self._ways[node], wide.to, foreign=wide.foreign)
        elif kind in ("call_expression", "cast_expression", "compound_literal_expression"):
            casts.unwrap(node, self.splice)

    def _settle(self, root: Node) -> None:
        """Decide what happens where a wide value is used."""
        to, way = destination(root, self.types), self._ways.get(bare(root))
        if to.kind == "comparison" and not any(map(self._is_class, to.node.children)):
            self._compare(root, to.node)
        elif to.kind == "nothing" or (way and way.name in COMPARISONS):
            return
        elif to.variable:
            self._into_variable(root, to, to.variable)
        elif to.brackets:
            self._cast_back(root)
        elif to.kind == "cast":
            if _binds(to.node):
                self._refuse(root, "a cast to a reference reads its bits")
            elif to.type.kind == "record":
                self._cast_back(root)
        elif to.kind == "argument":
            self._into_call(root, to)
        elif to.kind == "assignment":
            if (left := to.node.children[0]) not in self.wide:
                self._store(root, CType("record") if self._is_class(left) else to.type)
        elif to.kind == "result":
            self._into_result(root, to)
        elif root.role in ("left", "argument") and to.node.kind != "binary_expression":
            self._refuse(root, "it is changed or addressed through an expression")
        else:
            self._cast_back(root)

    def _compare(self, root: Node, comparison: Node) -> None:
        wide, scopes = self.wide[root], self.types.scopes
        narrow = [side for side in comparison.children if side not in self.wide]
        reads = (
            use for side in narrow for part in contributors(side, self.types) if (use := scopes.use(part))
        )
        if any(use.variable.twins[0] in self._rounded for use in reads) and not self._picks_narrow(root):
            self._cast_back(root)  # values that were equal would differ by the rounding of one of them
        else:
            self.operands.compare(comparison, wide.to, foreign=wide.foreign, exact=self._is_extreme(root))

    @cached_property
    def _rounded(self) -> set[Variable]:
        """The variables, and the pointers to memory, that hold a narrow result of this function's sums."""
        flow, scopes = self.flow, self.types.scopes
        sums = [variable for variable, fed in flow.feeds.items() if variable in fed]
        found = set(reachable([*self.chosen, *sums], flow.feeds))
        for pointer in (variable for variable in scopes.variables if variable.pointers):
            stores = (d.value for d in scopes.definitions(pointer) if d.value and d.use and d.use.depth)
            parts = (part for value in stores for part in contributors(value, self.types))
            if any(scopes.variable(part) in found for part in parts):
                found.add(pointer)
        return {v for v in found if v not in self.chosen and self._old(v).bits < 64}

    def _is_extreme(self, node: Node) -> bool:
        """Whether it names a variable that only ever takes one of the values that it is compared with."""
        use = next(self.types.scopes.uses_in(node), None)
        if use is None or bare(use.place) is not bare(node):
            return False
        steps = self.flow.steps_of[use.variable.twins[0]]
        own = ((read, step) for step in steps for read in step.reads if read.variable is use.variable)
        return all(is_picked(read, step, self.types) for read, step in own)

    def _picks_narrow(self, node: Node) -> bool:
        """Whether it is the maximum of values that stay narrow, which it holds exactly."""
        if not self._is_extreme(node):
            return False
        variable = next(self.types.scopes.uses_in(node)).variable.twins[0]
        return all(source is variable or source not in self.chosen for source in self.flow.fed_by[variable])

    def _into_call(self, root: Node, to: Destination) -> None:
        wide, call = self.wide[root], to.node
        way = self._passing(call, to.index, wide.to)
        if way.mode == "escapes" and self._is_place(root) and "const" not in wide.source.specifiers:
            self._refuse(root, escape_to(call, self.types))
            return
        # A helper that takes the old type narrows the value. A store or a conversion of CUDA's own does not count.
        wanted = [self.types.of_variable(parameter) for parameter in to.parameters]
        if way.mode == "implicit":
            wanted = [kind for kind in wanted if kind.is_float and kind.bits < wide.to.bits]
        else:
            self._cast_back(root)
        if way.computes or wanted:
            feeds = any(use in self._feeding for use in self.types.scopes.uses_in(root))
            self.narrowings.setdefault(call, Narrowing(call, wide.source, way.computes or feeds))

    def _into_result(self, root: Node, to: Destination) -> None:
        if to.node.kind != "function_definition":
            self._cast_back(root)
        elif "&" in getattr(to.node.field("declarator"), "text", "")[:1]:
            self._refuse(root, "a reference to it is returned")
        elif not self.returns_wide:
            self._store(root, to.type) if to.type.kind != "unknown" else self._cast_back(root)

    def _into_variable(self, root: Node, to: Destination, variable: Variable) -> None:
        wanted, written, new = to.type, variable.type_node, self.chosen.get(variable.twins[0])
        if new and (new.bits >= self.wide[root].to.bits or to.brackets != "{"):
            return
        if written and written.kind == "placeholder_type_specifier":
            alone = len(variable.declaration.fields("declarator")) == 1 and not variable.reference
            if wanted == FLOAT and alone and not to.brackets:
                self.splice.replace(written, "float")
            else:
                self._cast_back(root)
        elif to.brackets == "{" and wanted != DOUBLE:
            self._cast_back(root)  # braces do not narrow
        elif to.brackets == "(" and self._is_place(root) and _may_bind(wanted):
            self._refuse(root, f"a reference to it may escape to the constructor of `{variable.name}`")
        else:
            self._store(root, wanted)

    def _store(self, root: Node, wanted: CType) -> None:
        wide = self.wide[root]
        if wanted.is_builtin or (not wide.foreign and wanted.kind != "record"):
            return
        if wanted.kind in ("float", "generic") and wanted.name and not wanted.depth:
            if not self.types.of(root).is_builtin:
                self.operands.later(root, wide.to, wanted)
        else:
            self._cast_back(root)

    def _cast_back(self, root: Node) -> None:
        """Give `root` its old type: as a whole if that is known, else through its operands."""
        stack = [root]
        while stack:
            node = stack.pop()
            old, wide = self.types.of(node), self.wide[node]
            if old.is_builtin and old.is_float and old.bits >= wide.to.bits:
                continue
            if node not in self._below or (old.kind in ("float", "generic") and old.name and not old.depth):
                self.operands.later(node, wide.to, old)
            elif node.kind in ("assignment_expression", "update_expression"):
                self._refuse(node, "the type of an expression with it could not be resolved")
            else:
                del self.wide[node]
                stack += self._below.pop(node)

    def _is_place(self, node: Node) -> bool:
        node = bare(node)
        if node.kind == "conditional_expression":
            arms = (*node.fields("consequence"), *node.fields("alternative"))
            return all(self._is_place(arm) for arm in arms)
        return node.kind in ("identifier", "subscript_expression", "pointer_expression")

    def _refuse(self, node: Node, reason: str) -> None:
        self.obstacles.setdefault(self.wide[node].source, f"{reason} on line {node.line}")


def _may_bind(constructed: CType) -> bool:
    return constructed.kind in ("record", "unknown") and not lane_of(constructed)


def _binds(conversion: Node) -> bool:
    """Whether a cast is to a reference."""
    written = conversion.field("type") or named_cast(conversion)
    return written is not None and "&" in written.text
