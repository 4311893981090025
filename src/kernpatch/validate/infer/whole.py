"""Sizes that the original's launch takes to be whole vectors, though nothing checks that they are."""

import ast
import re
from collections.abc import Iterator

from kernpatch.analysis.launches import Launch, Value
from kernpatch.validate.cases.layout import layout_of
from kernpatch.validate.cases.program import Program
from kernpatch.validate.infer.geometry import variables_in
from kernpatch.validate.select.sites import Site

_STORE = re.compile(r"\bst\.global[\w.:]*?(?:\.v(\d))?\.[bfus](\d+)\s")
_DIVIDED = re.compile(r"(.+) // (\d+)")


def undivided(site: Site) -> Iterator[Value]:
    """`n % 4 == 0`, where the original passes `n / 4` and the patch passes `n`."""
    old, new = ([it.value for it in side.arguments or () if it.value] for side in (site.before, site.after))
    passed = {text for it in new for text in (it.text, f"({it.text})")}
    found = (_DIVIDED.fullmatch(it.text) for it in old if it not in new)
    return (_no_rest(it[1], it[2]) for it in found if it and it[1] in passed)


def regrouped(site: Site, original: Program) -> Iterator[Value]:
    """`n % 4 == 0`, where the original stores only vectors of 4, and `rows * (n / 4)` became `rows * n / 4`."""
    old, new = _trees(site.before), _trees(site.after)
    kept = {ast.dump(node) for tree in new for node in ast.walk(tree)}
    for lanes in _lanes(original):
        divided = {name for tree in new for name in variables_in(ast.unparse(tree))}
        divided -= {name for tree in new for name in _with_rest(tree, lanes)}
        for node in (it for tree in old for it in ast.walk(tree) if ast.dump(it) not in kept):
            if count := _in_vectors(node, lanes):
                facts = [_no_rest(ast.unparse(count), str(lanes))]
                while isinstance(count, ast.BinOp) and isinstance(count.op, ast.FloorDiv):  # `n / heads / 4`
                    facts.append(_no_rest(ast.unparse(count.left), f"({ast.unparse(count.right)})"))
                    count = count.left
                yield from facts if divided.issuperset(variables_in(ast.unparse(count))) else ()


def _no_rest(count: str, divisor: str) -> Value:
    count, divisor = (re.sub(r"^\((\w+)\)$", r"\1", it) for it in (f"({count})", divisor))
    return Value(f"{count} % {divisor} == 0", frozenset(variables_in(count, divisor)))


def _trees(launch: Launch) -> list[ast.expr]:
    values = (*(launch.grid or ()), *(launch.block or ()), *(it.value for it in launch.arguments or ()))
    return [ast.parse(it.text, mode="eval").body for it in values if it]


def _lanes(program: Program) -> set[int]:
    """Elements to a store. With stores of two widths, it may take care of a rest."""
    widths = {int(count or 1) * int(bits) // 8 for count, bits in _STORE.findall(program.binary.ptx)}
    outputs = (it for it in program.slots.values() if it.is_buffer and it.type.element and not it.type.const)
    sizes = {layout_of(it).planes[0].dtype.itemsize for it in outputs}
    return {max(widths) // size for size in sizes if size < max(widths)} if len(widths) == 1 else set()


def _in_vectors(node: ast.AST, lanes: int) -> ast.expr | None:
    """The `n` of `n / 4` and `n >> 2`. A sum may be there to round up."""
    match node:
        case ast.BinOp(ast.BinOp(op=ast.Add() | ast.Sub())):
            return None
        case ast.BinOp(count, ast.FloorDiv(), ast.Constant(int() as divisor)) if divisor == lanes:
            return count
        case ast.BinOp(count, ast.RShift(), ast.Constant(int() as shift)) if shift == lanes.bit_length() - 1:
            return count
    return None


def _with_rest(node: ast.AST, lanes: int) -> Iterator[str]:
    """The variables that it reads other than in whole vectors."""
    if isinstance(node, ast.Name):
        yield node.id
    elif not _in_vectors(node, lanes):
        for child in ast.iter_child_nodes(node):
            yield from _with_rest(child, lanes)
