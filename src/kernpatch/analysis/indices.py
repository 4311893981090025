"""Which integers of device code depend on the block or thread, and which are parts of such an index."""

import math
import re
from itertools import permutations

from kernpatch.analysis.constants import constant
from kernpatch.analysis.control import guards
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import (
    arguments,
    bare,
    callee,
    cast_operand,
    factors,
    indices,
    operator,
    terms,
)
from kernpatch.analysis.extents import CONSTANT_NAME, TILE, holds_lengths, is_tile, numbers_sequences
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.global_memory import struct_offsets
from kernpatch.analysis.integers import sources
from kernpatch.analysis.text import macro_code
from kernpatch.analysis.types import template_parameters
from kernpatch.analysis.values import Frame, Trail, Value
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_RANKS = ("thread_rank", "meta_group_rank", "block_rank", "group_index", "thread_index")  # cooperative groups
_GROWING = ("blockIdx", "threadIdx", "gridDim")
DIVIDES = re.compile(r"(?i)ceil_?div|div_?(up|ceil|round_?up)|cdiv")
_LEAST_PACKED = 32  # elements in a block of quantised values
_COMPONENTS = 16  # of a vector or a small matrix
_MAX_DEPTH = 12


def is_index(frame: Frame, node: Node) -> bool:
    """Whether it depends on the block or thread, or grows with the grid."""
    return frame.traces(node, _to_an_index)


def is_fixed(frame: Frame, node: Node) -> bool:
    """Whether it is known while compiling."""
    if node.kind != "identifier":
        return node.kind in ("number_literal", "qualified_identifier", "sizeof_expression")
    if is_index(frame, node):
        return False
    if (CONSTANT_NAME.fullmatch(node.text) and len(node.text) > 2) or node.text in template_parameters(node):
        return True  # which spares reading the headers
    meanings = frame.types.lookup(node)
    if meanings.variables:
        return all(v.value and v.specifiers & {"const", "constexpr"} for v in meanings.variables)
    return bool(meanings.macros or meanings.enumerators or node.text.isupper())


def launch_variable(frame: Frame, node: Node) -> str:
    """`threadIdx` or one of its kin, also for a copy such as the parameter `dim3 tid = threadIdx`; else ""."""
    name = _origin(frame, node)[1].text
    return name if name in (*_GROWING, "blockDim") else ""


def _origin(frame: Frame, node: Node) -> Value:
    """The expression that `node` is a copy of, through casts and variables that never change."""
    for _ in range(_MAX_DEPTH):
        node, scopes = bare(node), frame.types.scopes
        if frame.types.cast_target(node) is not None and (operand := cast_operand(node)):
            node = operand
            continue
        variable = scopes.variable(node)
        if variable is None or any(definition.use for definition in scopes.definitions(variable)):
            break
        value = variable.value if variable.is_parameter else scopes.only_value(variable)
        if (given := frame.argument(variable) or (None if value is None else (frame, value))) is None:
            break
        frame, node = given
    return frame, node


def picks_a_length(variable: Variable) -> bool:
    """Whether it numbers the sequences of a batch, as in `seq_lens[b]` and `slots[batch]`."""
    lists = (use.node.parent for use in variable.uses if use.node.parent)
    reads = (given.parent for given in lists if given.kind == "subscript_argument_list" and given.parent)
    return any(numbers_sequences(variable.name) or holds_lengths(read.children[0].text) for read in reads)


def is_loaded(frame: Frame, node: Node, depth: int = _MAX_DEPTH) -> bool:
    """Whether it is read from memory as it is, on each path on which it depends on an index."""
    if node.kind == "subscript_expression" or not is_index(frame, node):
        return True
    values = [] if node.kind == "binary_expression" or not depth else sources(frame, node)
    return bool(values) and all(is_loaded(inner, value, depth - 1) for inner, value in values)


def divided(frame: Frame, product: Node) -> Value | None:
    """The `n` of `i % chunks * size` with `chunks = ceil_div(n, size)`, which the product stays near."""
    for index, size in permutations(parts) if len(parts := factors(product)) == 2 else ():
        inner, remainder = _origin(frame, index)
        if operator(remainder) != "%":
            continue
        inner, count = _origin(inner, remainder.children[1])
        sides = count.children if operator(count) == "/" else []
        sides = arguments(count) if DIVIDES.fullmatch(callee(count)) else sides
        if len(sides) == 2 and inner is frame and bare(sides[1]).text == bare(size).text:
            return inner, sides[0]
    return None


def modulus(frame: Frame, difference: Node) -> Node | None:
    """The `n` of `i - row * n` with `row = i / n`, which is `i % n`."""
    whole, taken = difference.children[0], bare(difference.children[-1])
    parts = factors(taken) if operator(difference) == "-" else []
    for row, size in permutations(parts) if len(parts) == 2 else ():
        quotient = _origin(frame, row)[1]
        if operator(quotient) == "/" and [side.text for side in quotient.children] == [whole.text, size.text]:
            return size
    return None


def unpacked(frame: Frame, product: Node) -> str:
    """For the `i * 256` of a block that reads `structs[i]` or `structs[8 * i + j]`: the name of the struct."""
    if any(is_tile(part.text) and not is_index(frame, part) for part in factors(product)):
        return ""  # `blockDim.x` too
    index, scale = _scaled(frame, product)
    for name, offset in struct_offsets(frame):
        inner, whole = _origin(frame, offset)
        same, smaller = _scaled(inner, bare(terms(whole)[0]))
        if same == index and smaller * _LEAST_PACKED <= scale:
            return name
    return ""


def _scaled(frame: Frame, product: Node) -> tuple[list[str], int]:
    """A product's indices, and the value of its other factors."""
    parts = factors(product)
    fixed = (constant(part, frame.types) or TILE for part in parts if not is_index(frame, part))
    return [_origin(frame, part)[1].text for part in parts if is_index(frame, part)], math.prod(fixed)


def _to_an_index(frame: Frame, node: Node) -> Trail:
    if node.kind == "identifier" and not frame.types.scopes.variable(node):
        return _of_free_name(frame, node)
    if node.kind == "field_expression" and launch_variable(frame, node.children[0]) in _GROWING:
        return [True]
    if node.kind == "call_expression" and callee(node) in _RANKS:
        return [True]
    # A row that is looked up by an index, or computed from one out of sight, is an index too.
    return sources(frame, node) or [(frame, given) for given in (*indices(node), *arguments(node))]


def _of_free_name(frame: Frame, name: Node) -> Trail:
    if macros := frame.types.symbols.macros(name.document, name.text):
        return [True for macro in macros if "Idx." in macro_code(macro)]
    for head in (guard.head for guard in guards(frame.project, name)):
        if head and name.text in head.indices:  # `CUDA_KERNEL_LOOP(index, n)` declares it
            if head.words is None or any(word.isupper() or word.endswith("Idx") for word in head.words):
                return [True]
            return [(frame, given) for given in arguments(head.use)]
    return ()


def rejoined(frame: Frame, product: Node) -> list[Node]:
    """For the `b * T` of `b = i / T`, which is no larger than `i`: the indices that the function divides."""
    dividends, divisors = _divisions(frame.project, frame)
    return dividends if divisors and _spare(frame, product, divisors, _MAX_DEPTH) is not None else []


@remembered
def _divisions(project: Project, frame: Frame) -> tuple[list[Node], frozenset[str]]:
    dividends, divisors = [], set()
    for node in frame.types.scopes.operations:
        if operator(node) in ("/", "%", "/=", "%=") and is_index(frame, node.children[0]):
            dividends.append(node.children[0])
            divisors.update(_names(frame, node.children[1]))
    return dividends, frozenset(divisors)


def _names(frame: Frame, size: Node, depth: int = _MAX_DEPTH) -> list[str]:
    """The factors of a size, through the variables that name products."""
    size = bare(size)
    variable = frame.types.scopes.variable(size)
    value = frame.types.scopes.only_value(variable) if variable else size
    if value is None or operator(bare(value)) != "*" or len(parts := factors(bare(value))) < 2 or not depth:
        return [size.text]
    return [name for part in parts for name in _names(frame, part, depth - 1)]


def _spare(frame: Frame, node: Node, divisors: frozenset[str], depth: int) -> frozenset[str] | None:
    """The divisors that a part of an index can still be multiplied by. None if it is no such part."""
    node = bare(node)
    op = operator(node) if node.kind == "binary_expression" else ""
    if op == "/":
        return divisors
    if op == "%":
        return divisors.difference(_names(frame, node.children[1]))
    if not depth:
        return None
    if op == "-" and operator(taken := bare(node.children[1])) == "*" and is_index(frame, taken):
        return None if _spare(frame, taken, divisors, depth - 1) is None else divisors  # `i - b * T`
    variable = frame.types.scopes.variable(node)
    if variable and any(d.operator == "/=" for d in frame.types.scopes.definitions(variable)):
        return divisors
    parts = (
        factors(node)
        if op == "*"
        else terms(node)
        if op
        else [s for f, s in sources(frame, node) if f is frame]
    )
    spare, indexed = divisors, [part for part in parts if part is not node and is_index(frame, part)]
    if len(indexed) > 1:
        depth -= len(indexed) - 1  # or a chain of sums would take exponential time
    for part in indexed:
        if (own := _spare(frame, part, divisors, max(depth - 1, 0))) is None:
            return None
        spare &= own
    used = [name for part in parts if op == "*" and part not in indexed for name in _names(frame, part)]
    used = [name for name in used if name in spare or not (name.isdecimal() and int(name) <= _COMPONENTS)]
    fits = len(set(used)) == len(used) and spare.issuperset(used)
    return spare.difference(used) if indexed and fits else None
