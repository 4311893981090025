"""The statements of a jit function that differ from another version's, and the blocks that hold them."""

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from kernpatch.analysis.host.modules import Jit, names_in

Place = tuple[str, int, int]  # a path, a line and a column


def place_of(path: str, node: ast.AST) -> Place:
    return path, getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def parts_of(function: ast.FunctionDef) -> Iterator[tuple[ast.AST, str]]:
    """The blocks, and the arms of conditional expressions, each as a node and its field."""
    yield function, "body"
    for node in (it for statement in function.body for it in ast.walk(statement)):
        if isinstance(node, ast.If | ast.IfExp | ast.For | ast.While):
            yield from ((node, name) for name in ("body", "orelse") if getattr(node, name))


@dataclass(frozen=True)
class Statement:
    """A simple one, or the head of a compound one."""

    path: str
    lines: range
    parts: tuple[ast.AST, ...]
    text: str  # with its depth, since moving it into a block is a change
    block: Place
    kind: type[ast.stmt]

    @property
    def decides(self) -> bool:
        return self.kind is ast.If or bool(self.arms)

    @property
    def arms(self) -> dict[str, Place]:
        choices = (it for part in self.parts for it in ast.walk(part) if isinstance(it, ast.IfExp))
        arms = ((name, it, getattr(it, name)) for it in choices for name in ("body", "orelse"))
        return {f"{name} {ast.dump(arm)}": place_of(self.path, arm) for name, _, arm in arms}

    def new_arms(self, others: Sequence["Statement"]) -> set[Place]:
        """But for those that one of `others` has too, and those with which it is one of them."""
        known = {arm for it in others for arm in it.arms}
        texts, own = {_dumped(it.parts) for it in others}, _dumped(self.parts)
        choices = (it for part in self.parts for it in ast.walk(part) if isinstance(it, ast.IfExp))
        same = {
            place_of(self.path, arm)
            for it in choices
            for arm in (it.body, it.orelse)
            if own.replace(ast.dump(it), ast.dump(arm)) in texts
        }
        return {place for arm, place in self.arms.items() if arm not in known} - same


def _dumped(parts: Sequence[ast.AST]) -> str:
    return " ".join(map(ast.dump, parts))


def statements(function: Jit) -> list[Statement]:
    def of(block: Sequence[ast.stmt], depth: str) -> Iterator[Statement]:
        for node in block:
            parts: tuple[ast.AST, ...] = (node,)
            if isinstance(node, ast.If | ast.While | ast.For):
                parts = (node.target, node.iter) if isinstance(node, ast.For) else (node.test,)
            lines = range(node.lineno, (getattr(parts[-1], "end_lineno", 0) or node.lineno) + 1)
            text = f"{depth}{type(node).__name__} {', '.join(map(ast.unparse, parts))}"
            yield Statement(path, lines, parts, text, place_of(path, block[0]), type(node))
            for name in ("body", "orelse") if parts[0] is not node else ():
                yield from of(getattr(node, name), depth + name[0])

    path = function.module.path
    return list(of(function.node.body, ""))


def users(functions: Sequence[Jit], edited: Sequence[Statement]) -> set[tuple[str, int]]:
    """The first lines of the statements that read what an edited one sets. Other constexprs may leave them out."""
    found = set()
    for listed in map(statements, functions):
        nodes = (node for it in edited if it in listed for part in it.parts for node in ast.walk(part))
        set_ = {it.id for it in nodes if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)}
        found |= {(it.path, it.lines[0]) for it in listed if any(set_ & names_in(part) for part in it.parts)}
    return found


def matcher(own: Sequence[Statement], others: Sequence[Statement]) -> SequenceMatcher[str]:
    return SequenceMatcher(None, [it.text for it in own], [it.text for it in others], autojunk=False)


def differing(
    own: Sequence[Statement], others: Sequence[Statement], constants: Collection[str]
) -> list[Statement]:
    """With those that name one of the `constants`, which have other values."""
    blocks = matcher(own, others).get_matching_blocks()
    kept = {at for start, _, count in blocks for at in range(start, start + count)}
    return [
        it
        for at, it in enumerate(own)
        if at not in kept or any(name in constants for part in it.parts for name in names_in(part))
    ]
