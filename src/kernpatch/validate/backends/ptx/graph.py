"""A kernel's instructions, with what each one reads and which branches decide whether it runs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kernpatch.validate.backends.protocol import Line, Spot
from kernpatch.validate.backends.ptx.model import (
    Address,
    Float,
    Form,
    Function,
    Group,
    Instruction,
    Label,
    Location,
    Module,
    Name,
    Operand,
    PtxError,
    Scope,
    Statement,
    Variable,
)
from kernpatch.validate.backends.ptx.parser import parse_body, parse_module, parse_operands

Atom = Name | Float | int
_NO_RESULT = ("bra", "brx", "call", "nanosleep", "cp")
_LEAVING = ("ret", "exit", "trap")


@dataclass(eq=False)
class Op:
    """One instruction. Its registers have names that are unique in the module."""

    spot: Spot
    form: Form
    lines: tuple[Line, ...]  # its line, then the calls through which it was inlined
    results: tuple[str, ...]
    operands: tuple[Atom, ...]  # all that it reads but its address and its guard
    address: Name | None
    guard: Name | None
    target: int | None = None  # of a branch, as an index in its function
    deciders: list[tuple["Op", bool]] = field(
        default_factory=list
    )  # branches, and whether it needs them taken

    @property
    def reads(self) -> list[Name]:
        return [it for it in (*self.operands, self.address, self.guard) if isinstance(it, Name)]

    @property
    def repeats(self) -> bool:
        """Whether it jumps back."""
        return self.target is not None and self.target <= self.spot[1]


@dataclass(frozen=True)
class Graph:
    module: Module
    entry: Function
    ops: Sequence[Op]
    writers: Mapping[str, Sequence[Op]]  # by register

    def sources(self, operand: Atom | None) -> Sequence[Op]:
        return self.writers.get(operand.text, ()) if isinstance(operand, Name) else ()

    def constants(self, operand: Atom) -> list[Float | int]:
        """The literal, or those that are moved into the register."""
        if not isinstance(operand, Name):
            return [operand]
        moved = (op.operands for op in self.sources(operand) if op.form.name == "mov")
        return [values[0] for values in moved if len(values) == 1 and not isinstance(values[0], Name)]


def graph_of(ptx: str, entry: str) -> Graph:
    """Of the kernel and the functions that it names."""
    module = parse_module(ptx)
    functions, ops = [module.entry(entry)], []
    for function in functions:
        own = list(_ops(module, function))
        _spread_literals(own)
        _find_deciders(own)
        ops += own
        named = (module.functions.get(name.text) for op in own for name in op.reads)
        functions += dict.fromkeys(it for it in named if it and it.body and it not in functions)
    writers = defaultdict(list)
    for op in ops:
        for register in op.results:
            writers[register].append(op)
    return Graph(module, functions[0], ops, dict(writers))


def _declared(statements: Sequence[Statement]) -> list[dict[str, int | None]]:
    """For each scope, as they open: its registers, and its labels with the instruction after each."""
    scopes: list[dict[str, int | None]] = [{}]
    stack, count = [scopes[0]], 0
    for statement in statements:
        if isinstance(statement, Instruction):
            count += 1
        elif isinstance(statement, Label):
            stack[-1][statement.name] = count
        elif isinstance(statement, Variable) and statement.space == "reg":
            numbers = [""] if statement.count is None else map(str, range(statement.count))
            stack[-1].update(dict.fromkeys(statement.name + number for number in numbers))
        elif isinstance(statement, Scope) and statement.opens:
            scopes.append({})
            stack.append(scopes[-1])
        elif isinstance(statement, Scope):
            stack.pop()
    return scopes


def _ops(module: Module, function: Function) -> Iterator[Op]:
    statements = parse_body(function.body or "")
    scopes = _declared(statements)
    stack, opened, count = [0], 0, 0
    lines: tuple[Line, ...] = ()
    prefix = list(module.functions).index(function.name)

    def scope_of(text: str) -> int | None:
        return next((number for number in reversed(stack) if text in scopes[number]), None)

    def unique(name: Name) -> Name:
        scope = scope_of(name.text)
        return name if scope is None else name._replace(text=f"{prefix}:{scope}:{name.text}")

    def atoms(operands: Sequence[Operand]) -> Iterator[Atom]:
        for operand in operands:
            if isinstance(operand, Group):
                yield from atoms(operand.items)
            elif not isinstance(operand, Address):
                yield unique(operand) if isinstance(operand, Name) else operand

    for statement in statements:
        if isinstance(statement, Location):
            known = (
                (module.files[file], line) for file, line in statement.stack if line and file in module.files
            )
            lines = tuple(known) or lines
        elif isinstance(statement, Scope) and statement.opens:
            stack.append(opened := opened + 1)
        elif isinstance(statement, Scope):
            stack.pop()
        elif isinstance(statement, Instruction):
            form = Form.of(statement.opcode)
            try:
                operands = parse_operands(statement.operands)
            except PtxError:
                operands = []  # the backend that runs it will say so
            silent = form.name in _NO_RESULT or (form.name in ("bar", "barrier") and "red" not in form)
            split = int(not silent)
            places = [Name(it.base, it.offset) for it in operands if isinstance(it, Address) and it.base]
            label = operands[0] if form.name == "bra" and operands else None
            scope = scope_of(label.text) if isinstance(label, Name) else None
            yield Op(
                (function.name, count),
                form,
                lines,
                tuple(it.text for it in atoms(operands[:split]) if isinstance(it, Name)),
                () if label else tuple(atoms(operands[split:])),
                unique(places[-1]) if places else None,
                statement.guard and unique(statement.guard),
                scopes[scope][label.text] if isinstance(label, Name) and scope is not None else None,
            )
            count += 1


def _spread_literals(ops: Sequence[Op]) -> None:
    """A counter may start as a copy of a sum that is still 0. It does not depend on what the sum becomes."""
    targets = {op.target for op in ops}
    known: dict[str, Atom] = {}
    for at, op in enumerate(ops):
        known = {} if at in targets else known
        moves = op.form.name == "mov" and not op.guard and len(op.operands) == len(op.results) == 1
        if moves and isinstance(source := op.operands[0], Name):
            op.operands = (known.get(source.text, source),)
        for register in op.results:
            known.pop(register, None)
        if moves and not isinstance(op.operands[0], Name):
            known[op.results[0]] = op.operands[0]


def _find_deciders(ops: Sequence[Op]) -> None:
    """A branch decides the blocks that must follow one of its sides, but need not follow the branch."""
    end = len(ops)
    cuts = {0, end, *(op.target for op in ops if op.target is not None)}
    cuts.update(at + 1 for at, op in enumerate(ops) if op.target is not None or op.form.name in _LEAVING)
    starts = sorted(cuts)
    number = {start: index for index, start in enumerate(starts)}
    sides: list[list[int]] = []  # of each block: where it jumps to, then where it falls to
    for index, stop in enumerate(starts[1:]):
        last = ops[stop - 1]
        jump = end if last.form.name in _LEAVING else last.target
        sides.append([index + 1] if jump is None else [number[jump], *[index + 1] * bool(last.guard)])
    following = [*[(1 << len(starts)) - 1] * len(sides), 1 << len(sides)]  # as bit sets
    shrinking = True
    while shrinking:
        shrinking = False
        for index in reversed(range(len(sides))):
            bits = following[sides[index][0]] & following[sides[index][-1]] | 1 << index
            shrinking |= bits != following[index]
            following[index] = bits
    for index, both in enumerate(sides):
        for side, taken in zip(both, (True, False), strict=False) if len(both) == 2 else ():
            bits = following[side] & ~(following[index] & ~(1 << index)) & ~(1 << len(sides))
            while bits:
                block = bits.bit_length() - 1
                bits ^= 1 << block
                for op in ops[starts[block] : starts[block + 1]]:
                    op.deciders.append((ops[starts[index + 1] - 1], taken))
