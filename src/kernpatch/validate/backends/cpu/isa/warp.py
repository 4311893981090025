"""Barriers, and instructions that the lanes of a warp run together."""

from collections.abc import Sequence

from kernpatch.validate.backends.cpu.isa.memory import MAY_BE_UNWRITTEN, SHARED, access, generic
from kernpatch.validate.backends.cpu.isa.table import Context, Table
from kernpatch.validate.backends.cpu.isa.values import results
from kernpatch.validate.backends.ptx.model import Form, Operand, PtxError

RULES = Table()


def meet(
    context: Context, inputs: Sequence[str], function: str, mask: str = "~0u", argument: int | str = 0
) -> str:
    """Hand in the inputs and wait for the lanes in the mask. The results are then in `t->out`."""
    context.uses("warp.h")
    context.depends_on_others()
    deposits = "".join(f"t->in[{i}] = {value};" for i, value in enumerate(inputs))
    return f"{deposits}kp_meet(t, {mask}, {function}, {argument}, {context.site});"


def _deliver(context: Context, to: Operand, type_: str, *values: str) -> str:
    targets = zip(results(to), (type_, "pred"), values, strict=False)
    return "".join(context.operands.write(*target) for target in targets)


@RULES.rule("shfl sync up|down|bfly|idx b32", 5)
def _shuffle(context: Context, form: Form, operands: list[Operand]) -> str:
    *inputs, mask = (context.operands.read(operand, "b32") for operand in operands[1:])
    code = meet(context, inputs, "shuffle", mask, f"SHFL_{form.pick('up|down|bfly|idx').upper()}")
    return code + _deliver(context, operands[0], "b32", "t->out[0]", "t->out[1]")


_VOTES = {
    "ballot": "t->out[0]",
    "any": "t->out[0] != 0",
    "all": "t->out[0] == t->out[1]",
    "uni": "t->out[0] == 0 || t->out[0] == t->out[1]",
}


@RULES.rule("vote sync all|any|uni pred", 3)
@RULES.rule("vote sync ballot b32", 3)
def _vote(context: Context, form: Form, operands: list[Operand]) -> str:
    names = context.operands
    code = meet(context, [names.read(operands[1], "pred")], "ballot", names.read(operands[2], "b32"))
    return code + names.write(operands[0], form.type, _VOTES[form.pick("|".join(_VOTES))])


@RULES.rule("match any|all sync b32|b64", 3)
def _match(context: Context, form: Form, operands: list[Operand]) -> str:
    value = context.operands.read(operands[1], form.type)
    code = meet(context, [value, f"(u64){value} >> 32"], "match", context.operands.read(operands[2], "b32"))
    if "any" in form:
        return code + _deliver(context, operands[0], "b32", "t->out[0]")
    agree = "t->out[0] == t->out[1]"
    return code + _deliver(context, operands[0], "b32", f"{agree} ? t->out[1] : 0", agree)


@RULES.rule("redux sync add|min|max u32|s32", 3)
@RULES.rule("redux sync and|or|xor b32", 3)
def _reduce(context: Context, form: Form, operands: list[Operand]) -> str:
    value, mask = (context.operands.read(operand, "b32") for operand in operands[1:])
    name = form.pick("add|and|or|xor") or f"{form.pick('min|max')}_{form.type}"
    return meet(context, [value], f"reduce_{name}", mask) + _deliver(context, operands[0], "b32", "t->out[0]")


@RULES.rule("elect sync", 2)
def _elect(context: Context, form: Form, operands: list[Operand]) -> str:
    code = meet(context, ["0"], "ballot", context.operands.read(operands[1], "b32"))
    leader = "__builtin_ctz(t->out[1])"
    return code + _deliver(context, operands[0], "b32", leader, f"t->lane == {leader}")


@RULES.rule("activemask b32", 1)
def _active_mask(context: Context, form: Form, operands: list[Operand]) -> str:
    context.depends_on_others()
    return context.operands.write(operands[0], "b32", f"kp_pause(t, {context.site}, 0)")


@RULES.rule("nanosleep u32", 1)
def _sleep(context: Context, form: Form, operands: list[Operand]) -> str:
    return f"t->clock += {context.operands.read(operands[0], 'u32')};"


@RULES.rule("bar warp sync", 1)
def _sync_warp(context: Context, form: Form, operands: list[Operand]) -> str:
    return f"kp_meet(t, {context.operands.read(operands[0], 'b32')}, 0, 0, {context.site});"


def _barrier(context: Context, form: Form, operands: list[Operand], operation: str, vote: str = "0") -> str:
    number, count = (context.operands.read(operand, "u32") for operand in [*operands, 0][:2])
    aligned = " | BAR_ALIGNED" if form.name == "bar" or "aligned" in form else ""
    how = f"BAR_{operation.upper()}{aligned}"
    return f"kp_barrier(t, {number}, {count}, {how}, {vote}, {context.barrier_bit()}ull, {context.site})"


@RULES.rule("bar|barrier cta? sync aligned?", 1, 2)
@RULES.rule("bar|barrier cta? arrive aligned?", 2)
def _sync(context: Context, form: Form, operands: list[Operand]) -> str:
    return _barrier(context, form, operands, form.pick("sync|arrive")) + ";"


@RULES.rule("bar|barrier cta? red popc aligned? u32", 3, 4)
@RULES.rule("bar|barrier cta? red and|or aligned? pred", 3, 4)
def _sync_and_count(context: Context, form: Form, operands: list[Operand]) -> str:
    context.depends_on_others()
    vote = context.operands.read(operands[-1], "pred")
    result = _barrier(context, form, operands[1:-1], form.pick("popc|and|or"), vote)
    return context.operands.write(operands[0], form.type, result)


def _mbarrier(context: Context, form: Form, operand: Operand) -> str:
    """Declares `m`. Any use of it orders memory, as the fence that it stands for would."""
    context.uses("warp.h")
    context.uses("fence")
    context.stores("shared", 8)
    word = access(context, 8, MAY_BE_UNWRITTEN if "init" in form else 0)
    return f"u64 at = {generic(context, form, operand)}; Mbarrier *m = kp_atomic(t, at, {word});"


@RULES.rule(f"mbarrier init {SHARED}? b64", 2)
def _mbarrier_init(context: Context, form: Form, operands: list[Operand]) -> str:
    count = context.operands.read(operands[1], "u32")
    return _mbarrier(context, form, operands[0]) + f"*m = (Mbarrier){{{count}, {count}}};"


@RULES.rule(f"mbarrier inval {SHARED}? b64", 1)
def _mbarrier_invalidate(context: Context, form: Form, operands: list[Operand]) -> str:
    return _mbarrier(context, form, operands[0])


@RULES.rule(f"mbarrier arrive|arrive_drop noComplete? release|relaxed? cta? {SHARED}? b64", 2, 3)
def _mbarrier_arrive(context: Context, form: Form, operands: list[Operand]) -> str:
    count = context.operands.read([*operands, 1][2], "u32")
    state = f"mbarrier_arrive(m, {count}, {int('arrive_drop' in form)})"
    return _mbarrier(context, form, operands[1]) + context.operands.write(operands[0], "b64", state)


@RULES.rule(f"mbarrier test_wait|try_wait parity? acquire|relaxed? cta? {SHARED}? b64", 3, 4)
def _mbarrier_test(context: Context, form: Form, operands: list[Operand]) -> str:
    context.depends_on_others(polls=True)
    state = context.operands.read(operands[2], "u32" if "parity" in form else "b64")
    phase = f"({state} & 1)" if "parity" in form else f"{state} >> 63"
    if len(results(operands[0])) > 1:
        raise PtxError("one result was expected")
    return (
        _mbarrier(context, form, operands[1])
        + f"u8 done = m->phase != {phase}; if (!done) kp_pause(t, {context.site}, at);"
        + context.operands.write(operands[0], "pred", "done")
    )


@RULES.rule(f"cp async mbarrier arrive noinc? {SHARED}? b64", 1)
def _arrive_after_copies(context: Context, form: Form, operands: list[Operand]) -> str:
    arrival = "mbarrier_arrive(m, 1, 0);" if "noinc" in form else ""
    return f"kp_wait_copies(t, -1);{_mbarrier(context, form, operands[0])}{arrival}"
