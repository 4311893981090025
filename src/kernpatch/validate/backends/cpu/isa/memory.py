"""Moves, loads, stores, atomics and asynchronous copies."""

from kernpatch.validate.backends.cpu.isa.table import Context, Table
from kernpatch.validate.backends.cpu.isa.values import evaluate
from kernpatch.validate.backends.cpu.operands import Storage, c_type, items
from kernpatch.validate.backends.ptx.model import TYPE_BITS, Address, Form, Group, Operand, PtxError

RULES = Table()

SHARED = "shared|shared::cta"
_SPACES = f"global|{SHARED}|local|const|param|param::entry|param::func"
_DATA = "b8|b16|b32|b64|b128|u8|u16|u32|u64|s8|s16|s32|s64|f32|f64"
SCOPE = "cta|cluster|gpu|sys"
_HINTS = (
    "ca|cg|cs|lu|cv|wb|wt? "
    "L1::evict_normal|L1::evict_unchanged|L1::evict_first|L1::evict_last|L1::no_allocate? "
    "L2::evict_normal|L2::evict_first|L2::evict_last? L2::cache_hint? L2::64B|L2::128B|L2::256B?"
)
_ORDER = "relaxed|acquire|release|acq_rel"
_WINDOWS = {"shared": "SHARED_BASE", "local": "LOCAL_BASE"}
_VOLATILE, _ACQUIRE, MAY_BE_UNWRITTEN, _SWAP = 8, 16, 32, 64


def space_of(form: Form) -> str:
    return form.pick(_SPACES).partition("::")[0]


def access(context: Context, size: int, flags: int = 0) -> int:
    """The word that describes an access to the runtime."""
    if size > 16:
        raise PtxError("an access is wider than 16 bytes")
    return context.site << 8 | flags | MAY_BE_UNWRITTEN * context.in_library | size.bit_length() - 1


def generic(context: Context, form: Form, operand: Operand) -> str:
    address, window = context.operands.address(operand), _WINDOWS.get(space_of(form))
    return f"({window} | (u32){address})" if window else address


def _ordering(context: Context, form: Form) -> int:
    if form.pick(_ORDER) and form.name in ("ld", "st"):
        context.uses("polls")
    if form.pick("acquire|release|acq_rel"):
        context.uses("fence")
    flags = _VOLATILE if form.pick(f"volatile|{_ORDER}") else 0
    if flags:
        context.pauses()
    return flags | (_ACQUIRE if form.pick("acquire|acq_rel") else 0)


def _releasing(form: Form) -> str:
    """What makes a block's earlier writes visible to other blocks."""
    releases = form.name in ("membar", "fence") or form.pick("release|acq_rel")
    return "kp_fence(t);" if releases and "cta" not in form else ""


def _shape(form: Form) -> tuple[int, int]:
    """How many elements an access has, and the bytes of each."""
    return int(form.pick("v2|v4|v8", "v1")[1]), TYPE_BITS[form.type] // 8


def _own_memory(context: Context, form: Form, operand: Operand, word: int, write: bool) -> str | None:
    """A pointer, if the access is to the thread's own parameters or local memory."""
    count, size = _shape(form)
    if isinstance(operand, Address) and operand.base:
        named = context.operands.find(operand.base)
        if isinstance(named, Storage) and 0 <= operand.offset <= named.variable.size - count * size:
            return f"{named.c} + {operand.offset}"
    if space_of(form) == "local":
        return f"LOCAL({context.operands.address(operand)}, {word}, {int(write)})"
    return None


@RULES.rule(f"mov {_DATA}|pred", 2)
def _move(context: Context, form: Form, operands: list[Operand]) -> str:
    to, source = operands
    names, bits = context.operands, TYPE_BITS[form.type]
    vector = next((operand for operand in operands if isinstance(operand, Group)), None)
    if vector is None:
        return names.write(to, form.type, names.read(source, form.type))
    if len(vector.items) not in (1, 2, 4) or bits // len(vector.items) < 8:
        raise PtxError("a vector has 2 or 4 elements")
    width = bits // len(vector.items)
    if vector is source:
        parts = (
            f"(u{bits}){names.read(item, f'b{width}')} << {i * width}" for i, item in enumerate(vector.items)
        )
        return names.write(to, f"b{bits}", " | ".join(parts))
    return f"u{bits} whole = {names.read(source, f'b{bits}')};" + "".join(
        names.write(item, f"b{width}", f"whole >> {i * width}") for i, item in enumerate(vector.items)
    )


@RULES.rule(f"ld|ldu weak|volatile|relaxed|acquire? {SCOPE}? {_SPACES}? nc? {_HINTS} v2|v4|v8? {_DATA}", 2, 3)
def _load(context: Context, form: Form, operands: list[Operand]) -> str:
    count, size = _shape(form)
    flags = _ordering(context, form)
    word = access(context, count * size, flags)
    context.depends_on_others(polls=bool(flags))
    pointer = _own_memory(context, form, operands[1], word, write=False)
    if pointer is None and flags:
        function = "kp_load_shared" if space_of(form) == "shared" else "kp_load"
        pointer = f"{function}(t, {context.operands.address(operands[1])}, {word})"
    pointer = pointer or context.load(operands[1], count * size, word, space_of(form) == "shared")
    type_ = c_type(form.type)
    return f"const {type_} *p = (const {type_} *)({pointer});" + "".join(
        context.operands.write(item, form.type, f"p[{i}]") for i, item in enumerate(items(operands[0], count))
    )


@RULES.rule(f"st weak|volatile|relaxed|release? {SCOPE}? {_SPACES}? {_HINTS} v2|v4|v8? {_DATA}", 2, 3)
def _store(context: Context, form: Form, operands: list[Operand]) -> str:
    count, size = _shape(form)
    word = access(context, count * size, _ordering(context, form))
    values = [context.operands.read(item, f"b{8 * size}") for item in items(operands[1], count)]
    if pointer := _own_memory(context, form, operands[0], word, write=True):
        stores = "".join(f"p[{i}] = {value};" for i, value in enumerate(values))
        return f"u{8 * size} *p = (u{8 * size} *)({pointer});{stores}"
    context.stores(space_of(form), count * size)
    if size == 16:
        size, values = 8, [values[0], f"({values[0]} >> 64)"]
    halves = [
        " | ".join(f"(u64){value} << {8 * size * i}" for i, value in enumerate(part)) or "0"
        for part in (values[: 8 // size], values[8 // size :])
    ]
    function = (
        "kp_store_shared" if space_of(form) == "shared" else "kp_store" if word & _VOLATILE else "store"
    )
    address = context.operands.address(operands[0])
    return f"{_releasing(form)}{function}(t, {address}, {halves[0]}, {halves[1]}, {word});"


@RULES.rule(f"cvta to? {_SPACES} u64", 2)
def _convert_address(context: Context, form: Form, operands: list[Operand]) -> str:
    address = context.operands.read(operands[1], "u64")
    if window := _WINDOWS.get(space_of(form)):
        address = f"(u32){address}" if "to" in form else f"{window} | (u32){address}"
    return context.operands.write(operands[0], "u64", address)


@RULES.rule(f"isspacep global|{SHARED}|local", 2)
def _is_space(context: Context, form: Form, operands: list[Operand]) -> str:
    test = {"shared": "== SHARED_REGION", "local": "== LOCAL_REGION", "global": "> LOCAL_REGION"}[
        space_of(form)
    ]
    region = f"{context.operands.read(operands[1], 'u64')} >> REGION_SHIFT"
    return context.operands.write(operands[0], "pred", f"{region} {test}")


_UPDATES = {
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "exch": "{b}",
    "cas": "{a} == {b} ? {c} : {a}",
    "add": "{a} + {b}",
    "inc": "{a} >= {b} ? 0 : {a} + 1",
    "dec": "{a} == 0 || {a} > {b} ? {b} : {a} - 1",
    "min": "MIN({a}, {b})",
    "max": "MAX({a}, {b})",
}
_ATOMIC = f"{_ORDER}? {SCOPE}? global|{SHARED}? L2::cache_hint?"


@RULES.rule(f"atom|red {_ATOMIC} and|or|xor|exch b32|b64", 2, 3, 4)
@RULES.rule(f"atom {_ATOMIC} cas b16|b32|b64", 4)
@RULES.rule(f"atom|red {_ATOMIC} add|inc|dec|min|max u32|s32|u64|s64", 2, 3, 4)
@RULES.rule(f"atom|red {_ATOMIC} add f32|f64", 2, 3, 4)
@RULES.rule(f"atom|red {_ATOMIC} add noftz f16|f16x2|bf16|bf16x2", 2, 3, 4)
def _atomic(context: Context, form: Form, operands: list[Operand]) -> str:
    names, bits = context.operands, TYPE_BITS[form.type]
    operation = form.pick("|".join(_UPDATES))
    where, *inputs = operands[1:] if form.name == "atom" else operands
    inputs = inputs[: 2 if operation == "cas" else 1]
    if not inputs:
        raise PtxError("a value is missing")
    flags = _ordering(context, form) & _ACQUIRE
    swaps = operation in ("cas", "exch")
    if swaps:
        context.uses("swap")
        flags |= _SWAP | (MAY_BE_UNWRITTEN if operation == "exch" else 0)
    context.stores(space_of(form), bits // 8)
    context.depends_on_others(polls=form.name == "atom")
    is_float = form.type in ("f32", "f64")
    values = [f"F{bits}(old)" if is_float else f"({c_type(form.type)})old"]
    values += [names.read(operand, form.type) for operand in inputs]
    new = evaluate(form, _UPDATES[operation], form.type, [form.type] * len(values), values)
    if form.type == "f32":  # global memory flushes subnormals, shared memory keeps them
        flushed = f"flush32(flush32({values[0]}) + flush32({values[1]}))"
        new = f"canonical(at >> REGION_SHIFT == SHARED_REGION ? {new} : {flushed})"
    code = (
        f"{_releasing(form)}u64 at = {generic(context, form, where)};"
        f"u{bits} *p = kp_atomic(t, at, {access(context, bits // 8, flags)}), old = *p, next;"
        f"do next = {f'B{bits}({new})' if is_float else new};"
        "while (!__atomic_compare_exchange_n(p, &old, next, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));"
    )
    if form.name == "atom" and (swaps or inputs == [0]):  # perhaps it waits for another thread
        code += f"if (next == old) kp_pause(t, {context.site}, at);"
    return code + (names.write(operands[0], f"b{bits}", "old") if form.name == "atom" else "")


@RULES.rule("membar cta|gl|sys", 0)
@RULES.rule(f"fence sc|acq_rel|acquire|release? {SCOPE}", 0)
def _fence(context: Context, form: Form, operands: list[Operand]) -> str:
    context.uses("fence")
    return _releasing(form) + "__atomic_thread_fence(__ATOMIC_SEQ_CST);"


@RULES.rule("griddepcontrol launch_dependents|wait", 0)  # there is only ever one grid
@RULES.rule("prefetch|prefetchu global|local? L1|L2|L2::evict_last|L2::evict_normal", 1)
def _hint(context: Context, form: Form, operands: list[Operand]) -> str:
    return ""


_PRIORITY = "L2::evict_last|L2::evict_normal|L2::evict_first|L2::evict_unchanged"


@RULES.rule(f"createpolicy fractional {_PRIORITY} {_PRIORITY}? b64", 1, 2)
def _policy(context: Context, form: Form, operands: list[Operand]) -> str:
    """It only steers a cache."""
    return context.operands.write(operands[0], "b64", "0")


@RULES.rule(f"cp async ca|cg {SHARED} global L2::cache_hint? L2::64B|L2::128B|L2::256B?", 3, 4, 5)
def _copy_async(context: Context, form: Form, operands: list[Operand]) -> str:
    names = context.operands
    to, source, size, *rest = operands[: -1 if "L2::cache_hint" in form else None]
    if not isinstance(size, int) or size not in (4, 8, 16):
        raise PtxError("a copy has 4, 8 or 16 bytes")
    count = names.read(rest[0], "u32") if rest else str(size)
    if rest and not isinstance(rest[0], int) and names.reads and names.reads[-1].type == "u8":
        count = f"{count} ? 0 : {size}"  # a predicate: ignore the source
    context.stores("shared", size)
    return (
        f"kp_copy_async(t, {names.address(to)}, {names.address(source)}, {count}, {access(context, size)});"
    )


@RULES.rule("cp async commit_group|wait_all", 0)
def _commit_copies(context: Context, form: Form, operands: list[Operand]) -> str:
    return "kp_commit_copies(t);" + ("kp_wait_copies(t, 0);" if "wait_all" in form else "")


@RULES.rule("cp async wait_group", 1)
def _wait_copies(context: Context, form: Form, operands: list[Operand]) -> str:
    return f"kp_wait_copies(t, {context.operands.read(operands[0], 'u32')});"
