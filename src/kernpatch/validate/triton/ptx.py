"""Triton's PTX, made to read as nvcc's does. No instruction changes what it does."""

import re
from collections import defaultdict

from kernpatch.analysis.host.modules import Unloadable

ENTRY = "jit_kernel"  # so that a renamed kernel has the same code

_NAMELESS = "$L__info_string0"  # the assembler wants a name for each inlined function
_DEBUG = re.compile(
    r"\.section\s+\.debug_\w+\s*\{[^}]*\}|^\$L__(?:tmp|func_begin|func_end)\d+:", re.MULTILINE
)
_ASSEMBLY = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_PLACE = re.compile(r"^\s*\.loc\s.*", re.MULTILINE)
_WIDENING = re.compile(r"ld\.param\.([su])32\s+(%rd\d+), (\[\w+\]);")
_MOVE = re.compile(r"\b(mov|selp)\.[bu](32|64)(\s+)(%\w+), ([^;{}]*);")


def cleaned(text: str, name: str, arguments: int, prefix: str) -> str:
    """`prefix` and a number stand before the project's paths."""
    # The lines of inline assembly are numbered on from the statement's, as if they were the source's next ones.
    text = _ASSEMBLY.sub(lambda it: _PLACE.sub("", it[0]), text)
    text = re.sub(r"(?<=, function_name )\S+(?=,)", _NAMELESS, _DEBUG.sub("", text))
    text = re.sub(rf'(\.file\s+\d+\s+")[^"]*?{prefix}\d+:', r"\1", text)
    text = re.sub(r'("[^"\n]*")|//.*', lambda it: it[1] or "", text)
    text = re.sub(rf"(?<=\.entry ){re.escape(name)}\b|\b{re.escape(name)}(?=_param_\d)", ENTRY, text)
    text = re.sub(r"ld\.param\.b32(?=\s+%rd)", "ld.param.u32", text)
    text = _WIDENING.sub(
        r"{ .reg .b32 narrow; ld.param.b32 narrow, \3; cvt.\g<1>64.\g<1>32 \2, narrow; }", text
    )
    names = f"\n.section .debug_str\n{{\n{_NAMELESS}:\n.b8 0\n}}\n"
    return _typed(_wide_addresses(_without_scratch(text, arguments))) + names


def _without_scratch(text: str, arguments: int) -> str:
    """The launcher adds pointers for scratch memory to every kernel's arguments."""
    head = re.search(rf"\.entry {ENTRY}\(([^)]*)\)", text)
    assert head
    parameters = head[1].split(",")
    if any(text.count(f"{ENTRY}_param_{at}]") for at in range(arguments, len(parameters))):
        raise Unloadable("it needs scratch memory from Triton's launcher")
    return text[: head.start(1)] + ",".join(parameters[:arguments]) + text[head.end(1) :]


def _wide_addresses(text: str) -> str:
    """LLVM chooses between two parameters by their addresses, in 32 bits. nvcc's have 64."""
    short = set(re.findall(rf"mov\.b32\s+%r(\d+), {ENTRY}_param_", text))
    moves = (
        [(it[4], re.findall(r"%r(\d+)", it[5])) for it in _MOVE.finditer(text) if it[2] == "32"]
        if short
        else []
    )
    while more := {result[2:] for result, sources in moves if short.intersection(sources)} - short:
        short |= more
    if not short:
        return text
    text = re.sub(r"%r(\d+)\b", lambda it: f"%rp{it[1]}" if it[1] in short else it[0], text)
    text = re.sub(r"\b(mov|selp)\.b32(?=\s+%rp)", r"\1.b64", text)
    return re.sub(r"\.reg \.b32\s+%r<(\d+)>;", r"\g<0> .reg .b64 %rp<\1>;", text)


def _typed(text: str) -> str:
    """LLVM moves floats as bits. The search learns a kernel's constants and clamps from their types."""
    floats = set()
    for found in re.finditer(r"\b(\w+)((?:\.\w+)*)\.f(?:32|64)\s+([^;]*);", text):
        registers = re.findall(r"%\w+", found[3])
        floats.update(registers[found[1] in ("cvt", "setp", "testp") :])
    floats.update(re.findall(r"\bcvt(?:\.\w+)*\.f(?:32|64)\.\w+\s+(%\w+)", text))
    joined = defaultdict(list)
    for found in _MOVE.finditer(text):
        for source in (it for it in found[5].split(", ")[:2] if it[0] == "%"):
            joined[source].append(found[4])
            joined[found[4]].append(source)
    queue = list(floats)
    for register in queue:
        queue += (fresh := [it for it in joined[register] if it not in floats])
        floats.update(fresh)

    def typed(found: re.Match[str]) -> str:
        operands, digits = found[5].split(", "), int(found[2]) // 4
        if found[4] not in floats or not all(re.fullmatch(r"%[rp]d?\d+|-?\d\w*", it) for it in operands):
            return found[0]
        for at, operand in enumerate(operands):
            if re.fullmatch(r"-?(\d+|0[xX][\da-fA-F]+)", operand):
                operands[at] = f"0{'f' if digits == 8 else 'd'}{int(operand, 0) % 16**digits:0{digits}X}"
        return f"{found[1]}.f{found[2]}{found[3]}{found[4]}, {', '.join(operands)};"

    return _MOVE.sub(typed, text)
