"""The instructions that the CPU backend runs, as tables of rules. table.py explains how to add one."""

from functools import lru_cache

from kernpatch.validate.backends.cpu.isa import (
    compare,
    control,
    convert,
    floating,
    integer,
    memory,
    tensor,
    warp,
)
from kernpatch.validate.backends.cpu.isa.table import Rule
from kernpatch.validate.backends.ptx.model import Form

RULES: list[Rule] = [
    rule
    for part in (integer, floating, convert, compare, memory, warp, tensor, control)
    for rule in part.RULES
]
NAMES = frozenset(name for rule in RULES for name in rule.names)


@lru_cache(maxsize=4096)
def find_rule(opcode: str, operands: int) -> tuple[Rule, Form] | None:
    form = Form.of(opcode)
    return next(
        ((rule, form) for rule in RULES if form.name in rule.names and rule.matches(form, operands)), None
    )
