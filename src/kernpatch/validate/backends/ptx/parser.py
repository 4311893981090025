"""PTX text to a module, a function's statements, and an instruction's operands."""

import re
import struct
from collections.abc import Iterator
from functools import lru_cache

from kernpatch.model.source import unquoted
from kernpatch.validate.backends.ptx.model import (
    TYPE_BITS,
    Address,
    Float,
    Function,
    Group,
    Instruction,
    Label,
    Location,
    Module,
    Name,
    Operand,
    Position,
    PtxError,
    Scope,
    Statement,
    Variable,
)

MAX_TEXT = 256 << 20
MAX_NESTING = 1000
MAX_INLINING = 200

_ID = r"[A-Za-z_$%][\w$]*+"
_N = r"(\d{1,9})"
_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.S)
_TOP = re.compile(
    rf'\s*+(?:\.file\s+{_N}\s+"([^"\n]*)"[^\n]*|\.(?:version|target|address_size)\b([^\n]*)|([^;{{=]*+)([;{{=]|\Z))'
)
_BRACE = re.compile(r"[{}]")
_HEADER = re.compile(
    rf"\.(entry|func)\b\s*+(?:\.attribute\s*+\([^)]{{0,99}}\)+\s*+)?(?:\(([^()]*+)\)\s*+)?({_ID})\s*+(?:\(([^()]*+)\))?(.*)",
    re.S,
)
_STATEMENT = re.compile(
    rf"\s*+(?:([{{}}])|\.loc\s+{_N}\s+{_N}\s+{_N}([^\n]*)|({_ID})\s*+:(?!:)(?:\s*+\.branchtargets([^;]*+);)?"
    rf"|(\.[^;]*+);|(?:@\s*+(!?)\s*+({_ID})\s++)?([a-z][\w.:]*+(?:\s++\.[a-z][\w.:]*+)*+)([^;]*+);|;|\Z)"
)
_INLINED = re.compile(rf"inlined_at\s+{_N}\s+{_N}\s+{_N}")
_WORD = re.compile(rf"\s*+\.(\w+)(?:(?<=align)\s+{_N}|(?<=attribute)\s*+\([^)]{{0,99}}\)+)?")
_DECLARATOR = re.compile(rf"\s*+({_ID})\s*+(?:<\s*+{_N}\s*+>)?((?:\s*+\[\s*+\d{{0,15}}\s*+\])*)\s*+")
_SPACES = ("reg", "param", "local", "shared", "const", "global")
_PIECE = re.compile(r"\s*+(?:\[([^\]]*+)\]|([{(])([^})]*+)[})]|([^,]*+))\s*+(?:,|\Z)")
_NAME = re.compile(rf"(!?)\s*+({_ID}(?:\.\w+)?)\s*+(?:\+\s*+(-?\s*+\w+)|(-\s*+\w+))?")
_INTEGER = re.compile(r"([-+]?)\s*+(0[xX][0-9a-fA-F]{1,16}|0[bB][01]{1,64}|0[0-7]{0,22}|[1-9]\d{0,19})U?")
_HEX_FLOAT = re.compile(r"(-?)0(?:[fF]([0-9a-fA-F]{8})|[dD]([0-9a-fA-F]{16}))")
_DECIMAL = re.compile(r"-?(?:\d++\.\d*+|\.\d++|\d++(?=[eE]))(?:[eE][-+]?\d+)?")


def _excerpt(text: str) -> str:
    return " ".join(text[:200].split())[:60]


@lru_cache(maxsize=16)
def parse_module(text: str) -> Module:
    if len(text) > MAX_TEXT:
        raise PtxError(f"the PTX is larger than {MAX_TEXT >> 20} MB")
    text = _COMMENT.sub(lambda found: found[1] or " ", text)
    module = Module()
    at = 0
    while at < len(text):
        found = _TOP.match(text, at)
        assert found  # the last alternative matches anything
        at = found.end()
        head, end = found[4], found[5]
        if found[1]:
            module.files[int(found[1])] = unquoted(found[2])
        elif head is None:
            if "address_size" in found[0] and found[3].strip() != "64":
                raise PtxError("the PTX does not use 64-bit addresses")
        elif end == "{":
            close = _closing_brace(text, at)
            if not head.startswith(".section"):
                _add_function(module, head, text[at:close])
            at = close + 1
        elif not end:
            if head:
                raise PtxError(f"the PTX ends inside `{_excerpt(head)}`")
        elif re.search(r"\.(?:entry|func)\b", head):
            _add_function(module, head, None)
        else:
            close = text.find(";", at) if end == "=" else at - 1
            if close < 0:
                raise PtxError(f"the PTX ends inside `{_excerpt(head)}`")
            module.variables.update((found.name, found) for found in _declared(head, text[at:close]))
            at = close + 1
    return module


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
        if depth > MAX_NESTING:
            raise PtxError(f"the PTX nests more than {MAX_NESTING} braces")
    raise PtxError("the PTX ends inside a function")


def _add_function(module: Module, head: str, body: str | None) -> None:
    found = _HEADER.search(head)
    if not found:
        raise PtxError(f"cannot read the PTX at `{_excerpt(head)}`")
    results, parameters = (
        tuple(variable for part in (text or "").split(",") for variable in _declared(part))
        for text in (found[2], found[4])
    )
    directives = {
        name: tuple(map(int, re.findall(_N, numbers)))
        for name, numbers in re.findall(r"\.(\w+)([\s\d,]*)", found[5])
    }
    if body is not None or found[3] not in module.functions:
        module.functions[found[3]] = Function(
            found[3], found[1] == "entry", results, parameters, directives, body
        )


def _declared(text: str, initialiser: str = "") -> Iterator[Variable]:
    """The variables of a declaration. Other directives, and opaque types such as textures, have none."""
    words, align, at = [], 0, 0
    while found := _WORD.match(text, at):
        if found[2] and "ptr" not in words:  # after `.ptr` it is the alignment of what is pointed to
            align = int(found[2])
        words.append(found[1])
        at = found.end()
    space = next((word for word in words if word in _SPACES), None)
    type_ = next((word for word in words if word in TYPE_BITS), None)
    lanes = next((int(word[1]) for word in words if word in ("v2", "v4")), 1)
    if space is None or type_ is None or (space == "reg" and lanes > 1):
        return
    element = TYPE_BITS[type_] // 8 * lanes
    if align & (align - 1) or align > 1 << 16:
        raise PtxError(f"bad alignment in `{_excerpt(text)}`")
    for part in text[at:].split(","):
        if not (found := _DECLARATOR.fullmatch(part)):
            raise PtxError(f"cannot read the declaration `{_excerpt(text)}`")
        size = element
        for length in re.findall(r"\[\s*+(\d*)", found[3]):
            size = min(
                size * (int(length) if length else initialiser.count(",") + bool(initialiser)), 1 << 60
            )
        count = int(found[2]) if found[2] else None
        yield Variable(space, found[1], type_, size, align or element, count, "extern" in words, initialiser)


def parse_body(text: str) -> list[Statement]:
    statements: list[Statement] = []
    stacks: dict[tuple[str, ...], tuple[Position, ...]] = {}
    at = 0
    while at < len(text):
        found = _STATEMENT.match(text, at)
        if not found:
            raise PtxError(f"cannot read the PTX at `{_excerpt(text[at:].lstrip())}`")
        at = found.end()
        brace, file, line, column, rest, label, targets, directive, negated, guard, opcode, operands = (
            found.groups()
        )
        if opcode:
            condition = Name(guard, negated=bool(negated)) if guard else None
            statements.append(Instruction("".join(opcode.split()), operands.strip(), condition))
        elif file:
            stack: tuple[Position, ...] = ((int(file), int(line)),)
            if caller := _INLINED.search(rest):
                stack += stacks.get(caller.groups(), ((int(caller[1]), int(caller[2])),))[-MAX_INLINING:]
            stacks[file, line, column] = stack
            statements.append(Location(stack))
        elif brace:
            statements.append(Scope(brace == "{"))
        elif label:
            statements.append(Label(label, tuple(re.findall(_ID, targets or ""))))
        elif directive and not directive.startswith(".callprototype"):
            statements.extend(_declared(directive))
    return statements


def parse_operands(text: str) -> list[Operand]:
    operands: list[Operand] = []
    at = 0
    while at < len(text):
        found = _PIECE.match(text, at)
        assert found  # the last alternative matches anything
        at = found.end()
        address, bracket, inside, plain = found.groups()
        if address is not None:
            base = parse_atom(address)
            if not isinstance(base, Name | int):
                raise PtxError(f"cannot read the address `{_excerpt(address)}`")
            operands.append(
                Address(base.text, base.offset) if isinstance(base, Name) else Address(None, base)
            )
        elif bracket:
            operands.append(
                Group(bracket, tuple(map(parse_atom, inside.split(","))) if inside.strip() else ())
            )
        elif "|" in plain:
            operands.append(Group("|", tuple(map(parse_atom, plain.split("|")))))
        else:
            operands.append(parse_atom(plain))
    return operands


@lru_cache(maxsize=4096)
def parse_atom(text: str) -> Name | Float | int:
    text = text.strip()
    if found := _NAME.fullmatch(text):
        offset = _integer(found[3] or found[4] or "0")
        if offset is not None:
            return Name(found[2], offset, bool(found[1]))
    elif found := _HEX_FLOAT.fullmatch(text):
        width = 32 if found[2] else 64
        return Float(int(found[2] or found[3], 16) ^ bool(found[1]) << (width - 1), width)
    elif (number := _integer(text)) is not None:
        return number
    elif _DECIMAL.fullmatch(text):
        return Float(struct.unpack("<Q", struct.pack("<d", float(text)))[0], 64)
    raise PtxError(f"cannot read the operand `{_excerpt(text)}`")


def _integer(text: str) -> int | None:
    if not (found := _INTEGER.fullmatch(text)):
        return None
    number = int(found[2], 8 if found[2].isdigit() and found[2][0] == "0" else 0)
    return -number if found[1] == "-" else number
