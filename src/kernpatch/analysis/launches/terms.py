"""Host code of any language as terms: each variable replaced by what it holds at that point.

| op        | data                  | args                                      |
| --------- | --------------------- | ----------------------------------------- |
| number    | its value             |                                           |
| text      | a string              |                                           |
| concat    |                       | the parts of a string                     |
| unknown   | a name for it         |                                           |
| parameter | its name              |                                           |
| name      | a non-local name      | its template arguments                    |
| type      | its spelling          |                                           |
| sizeof    |                       | a type or a value                         |
| local     | the variable's name   | its value                                 |
| cast      |                       | the value; `type` is the target           |
| operator  | `+`, `and`, `min` ... | the operands; `div` is C's and Rust's `/` |
| if        |                       | condition, then, else                     |
| record    | the field names       | the fields: a tuple, `dim3`, struct       |
| field     | its name or position  | the record                                |
| with      | a field's name        | a record, and that field's new value      |
| array     |                       | its items                                 |
| spread    |                       | a parameter pack                          |
| address   |                       | the value pointed at                      |
| index     |                       | the sequence and the position             |
| call      |                       | a name, then the arguments                |
| method    | its name              | the receiver, then the arguments          |
| after     | a position            | a call, and that argument's value before  |
| handle    |                       | a kernel's name, and its module           |
| builder   |                       | a handle, then the arguments so far       |
| module    |                       | (a CuPy module)                           |
| keyword   | a parameter's name    | the argument                              |
| push      |                       | a builder and one more argument           |
| adopted   |                       | what other code made, used as a builder   |
| extend    | a position            | a builder, and a call that is lent it     |
| closure   | its builder parameter | its result, and that builder at its end   |
| many      | `open`: callers know  | (any number of arguments)                 |
| never     |                       | (control does not get here)               |
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from kernpatch.analysis.launches.types import Api
from kernpatch.analysis.scalars import DataType
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node

AXES = ("x", "y", "z")
C_SYMBOLS = {"/": "div", "&&": "and", "||": "or"}  # of C and Rust, where they differ from a term's
CONFIG = ("grid_dim", "block_dim", "shared_mem_bytes")
INSTANCE = "instance"  # the spelling of a condition that picks an `impl`, or a use of a macro


class Term(Struct, eq=False):
    op: str
    data: Any = None
    args: tuple["Term", ...] = ()
    node: Node | None = None
    type: DataType | None = None
    spelling: str | None = None  # its declared type, as written
    height: int = 0  # of a resolved term


NEVER = Term("never")


def number(value: int | float, node: Node | None = None, scalar: str | None = None) -> Term:
    return Term("number", value, (), node, DataType(scalar) if scalar else None)


def unknown(node: Node | None, name: str = "value") -> Term:
    return Term("unknown", name, (), node)


def written(value: Term, node: Node) -> Term:
    """Remembers where a value is used, which a variable's term does not."""
    return Term("local", None, (value,), node)


def operator(symbol: str, *operands: Term, node: Node | None = None) -> Term:
    return Term("operator", symbol, operands, node)


def all_of(conditions: Sequence[Term]) -> Term:
    return conditions[0] if len(conditions) == 1 else operator("and", *conditions)


def any_of(conditions: Sequence[Term]) -> Term:
    return conditions[0] if len(conditions) == 1 else operator("or", *conditions)


def choice(condition: Term, then: Term, otherwise: Term, node: Node | None = None) -> Term:
    if then is otherwise or otherwise is NEVER:
        return then
    return otherwise if then is NEVER else Term("if", None, (condition, then, otherwise), node)


def record(items: Sequence[Term], node: Node | None = None, names: Sequence[str] = ()) -> Term:
    return Term("record", tuple(names), tuple(items), node)


def dim3(items: Sequence[Term], node: Node | None = None) -> Term:
    if len(items) == 1:  # may be a copy of another dim3
        items = [Term("field", axis, (items[0],), spelling="dim3") for axis in AXES]
    return record([*items, number(1), number(1), number(1)][:3], node, AXES)


def configuration(grid: Term, block: Term, shared: Term | None) -> Term:
    return record([grid, block, shared or number(0)], None, CONFIG)


def bare(term: Term) -> Term:
    """The term behind variables."""
    while term.op == "local":
        term = term.args[0]
    return term


def leaves(term: Term) -> Iterator[Term]:
    """The values among which a term chooses."""
    pending, seen = [term], set()
    while pending:
        inner = bare(whole := pending.pop())
        if inner in seen:
            continue
        seen.add(inner)
        if inner.op == "if":
            pending += inner.args[:0:-1]
        elif inner.op == "index" and bare(inner.args[0]).op in ("array", "record"):
            pending += bare(inner.args[0]).args[::-1]
        else:
            yield whole


def from_parameter(term: Term) -> bool:
    while term.op in ("local", "field", "index", "cast", "address"):
        term = term.args[0]
    return term.op == "parameter" and term.data != "self"


def lookup_key(term: Term) -> Term | None:
    """The key of `map[key]` or `map.get(key)`."""
    looks_up = term.op == "index" or (term.op == "method" and term.data in ("get", "get_mut"))
    return term.args[1] if looks_up and len(term.args) == 2 else None


class Fact(Struct, frozen=True):
    """A condition that holds at some point."""

    term: Term
    kind: Literal["branch", "assert"]
    node: Node


@dataclass(frozen=True, eq=False)
class RawLaunch:
    node: Node
    api: Api
    kernel: Term
    config: Term  # a record with the fields in CONFIG
    arguments: Term  # a record or a builder
    stream: Node | None
    facts: tuple[Fact, ...]
    via: tuple[Node, ...] = ()


@dataclass(eq=False)
class Summary:
    """What one function, macro or file scope does, in terms of its parameters."""

    function: Function | None
    parameters: list[Term] = field(default_factory=list)
    defaults: dict[Term, Term] = field(default_factory=dict)
    template: list[Term] = field(default_factory=list)
    result: Term = NEVER
    variables: dict[str, Term] = field(default_factory=dict)  # at its end
    launches: list[RawLaunch] = field(default_factory=list)
    calls: list[tuple[str, Term, tuple[Fact, ...]]] = field(default_factory=list)  # by the callee's name
    returns: DataType | None = None
    gives_kernel: bool = False  # its result may be a kernel's handle
    pack: Term | None = None  # the parameter that takes the remaining arguments
    loads: list[Term] = field(default_factory=list)  # handles
    stores: list[tuple[str | None, str, Term]] = field(default_factory=list)  # struct, field, value
