"""Giving local variables a wider type, with all that must change along with them."""

from collections.abc import Sequence

from kernpatch.analysis.ctype import DOUBLE, FLOAT, INT64, UINT64, CType
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import operator
from kernpatch.analysis.flow import Flow
from kernpatch.analysis.types import Types
from kernpatch.analysis.values import Frame
from kernpatch.model.outcome import Edit
from kernpatch.pattern.errors import CannotEdit
from kernpatch.retyping.floats import WiderFloats
from kernpatch.retyping.integers import Stuck, WiderIntegers
from kernpatch.retyping.obstacles import Obstacles
from kernpatch.retyping.wrapping import may_wrap

_CHAINS = {"+": "sum", "-": "sum", "*": "product"}


def retype(types: Types, variables: Sequence[Variable], to: CType) -> list[Edit]:
    """The edits that give local variables of one function the wider type `to`. Raises `CannotEdit`.

    `to` is `FLOAT` or `DOUBLE` for floating scalars and arrays, `INT64` for an `int` and `UINT64` for an `unsigned`.
    """
    if to not in (FLOAT, DOUBLE, INT64, UINT64):
        raise ValueError(f"variables cannot be widened to `{to.name}`")
    chosen, obstacles = dict.fromkeys((variable.twins[0] for variable in variables), to), Obstacles(types)
    for variable in chosen:
        if reason := _of_kind(variable, to, types) or obstacles.of(variable):
            raise CannotEdit(f"`{variable.name}` keeps its type: {reason}")
    if to.is_integer:
        try:
            return _integers(Frame(types.symbols.project, types.function), list(chosen))
        except Stuck as stuck:
            raise CannotEdit(str(stuck)) from None
    wider = WiderFloats(Flow(types), chosen, {}, ())
    for variable, reason in wider.obstacles.items():
        raise CannotEdit(f"`{variable.name}` keeps its type: {reason}")
    return wider.splice.edits()


def _of_kind(variable: Variable, to: CType, types: Types) -> str | None:
    if variable.is_parameter or variable.is_shared or variable.reference or variable.pointers:
        return "it is a parameter, a reference, a pointer or in shared memory"
    olds = {types.of_variable(twin).element for twin in variable.twins}
    if len(olds) > 1:
        return "its type differs between `#if` arms"
    old = olds.pop()
    if variable.type_node is None or (old.kind, old.signed) != (to.kind, to.signed) or old.bits >= to.bits:
        return f"`{to.name}` is not a wider form of it"
    return None


def _integers(frame: Frame, variables: list[Variable]) -> list[Edit]:
    wider, types = WiderIntegers(frame.project), frame.types
    widened = [each for variable in variables for each in wider.variable(frame, variable)]
    for node in frame.function.body.find("binary_expression"):
        chain = _CHAINS.get(operator(node))
        if chain and not (
            node.role == "left" and node.parent and _CHAINS.get(operator(node.parent)) == chain
        ):
            wider.keep_signs(frame, node)
    # `int i = threadIdx.x - 1` is -1 only because 32 bits wrap.
    for variable in (variable for variable in widened if types.of_variable(variable).signed):
        for value in filter(None, (definition.value for definition in types.scopes.definitions(variable))):
            if may_wrap(frame, value) and not wider.is_wide(frame, value):
                wider.cast(frame, value)
    return wider.finish([])
