"""Branches and calls."""

from kernpatch.validate.backends.cpu.isa.table import Context, Table
from kernpatch.validate.backends.ptx.model import Form, Group, Operand, PtxError

RULES = Table()


@RULES.rule("bra uni?", 1)
def _branch(context: Context, form: Form, operands: list[Operand]) -> str:
    return context.jump(operands[0])


@RULES.rule("brx idx uni?", 2)
def _branch_by_index(context: Context, form: Form, operands: list[Operand]) -> str:
    cases = "".join(
        f"case {i}: {context.jump(label)}" for i, label in enumerate(context.jump_table(operands[1]))
    )
    index = context.operands.read(operands[0], "u32")
    return f"switch ({index}) {{ {cases} default: kp_stop(t, STOP_CALL, {context.site}); }}"


@RULES.rule("ret uni?", 0)
def _return(context: Context, form: Form, operands: list[Operand]) -> str:
    return "goto leave;"


@RULES.rule("exit", 0)
def _exit(context: Context, form: Form, operands: list[Operand]) -> str:
    return "EXIT;"


@RULES.rule("trap|brkpt", 0)
def _trap(context: Context, form: Form, operands: list[Operand]) -> str:
    return f"kp_stop(t, STOP_TRAP, {context.site});"


@RULES.rule("call uni?", 1, 2, 3, 4)
def _call(context: Context, form: Form, operands: list[Operand]) -> str:
    target = next((operand for operand in operands if not isinstance(operand, Group)), None)
    if target is None:
        raise PtxError("the call names no function")
    context.depends_on_others(polls=True)
    return context.call(
        target, [item for group in operands if isinstance(group, Group) for item in group.items]
    )
