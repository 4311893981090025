"""Tensor-core instructions. runtime/tensor.h has the layouts of their fragments."""

import re
from dataclasses import dataclass

from kernpatch.validate.backends.cpu.isa.memory import SHARED, access, generic, space_of
from kernpatch.validate.backends.cpu.isa.table import Context, Table
from kernpatch.validate.backends.cpu.isa.warp import meet
from kernpatch.validate.backends.cpu.operands import items
from kernpatch.validate.backends.ptx.model import Form, Operand

RULES = Table()

_BITS = {
    "f16": 16,
    "bf16": 16,
    "tf32": 32,
    "f32": 32,
    "f64": 64,
    "s32": 32,
    "s8": 8,
    "u8": 8,
    "s4": 4,
    "u4": 4,
}
_WMMA_SHAPES = "m16n16k16|m8n32k16|m32n8k16"


@dataclass(frozen=True)
class _Matrix:
    role: str  # "a", "b" or "c"
    type: str
    rows: int
    columns: int
    opaque: bool  # a wmma fragment: the ISA does not say which lane holds what

    @property
    def elements(self) -> int:
        """In each lane. Half inputs of wmma hold the matrix more than once."""
        if self.opaque and self.type == "f16" and self.role != "c":
            return 16
        return self.rows * self.columns // 32

    @property
    def register(self) -> str:
        return "b64" if self.type == "f64" else "b32"

    def registers(self, operand: Operand) -> tuple[Operand, ...]:
        return items(operand, self.elements * _BITS[self.type] // int(self.register[1:]))

    def __str__(self) -> str:
        fields = (
            "'" + self.role + "'",
            f"{self.type.upper()}_ELEMENT",
            _BITS[self.type],
            self.rows,
            self.columns,
        )
        return f"(Matrix){{{', '.join(map(str, fields))}, {self.elements}}}"


def _matrix(form: Form, role: str, type_: str) -> _Matrix:
    shape = next(found for word in form.modifiers if (found := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", word)))
    m, n, k = map(int, shape.groups())
    rows, columns = {"a": (m, k), "b": (k, n), "c": (m, n)}[role]
    return _Matrix(role, type_, rows, columns, form.name == "wmma")


def _words(context: Context, matrix: _Matrix, operand: Operand) -> list[str]:
    values = [context.operands.read(item, matrix.register) for item in matrix.registers(operand)]
    return (
        [word for value in values for word in (value, f"{value} >> 32")] if matrix.type == "f64" else values
    )


def _assign(context: Context, matrix: _Matrix, operand: Operand, words: str) -> str:
    return "".join(
        context.operands.write(item, matrix.register, f"((u{matrix.register[1:]} *){words})[{i}]")
        for i, item in enumerate(matrix.registers(operand))
    )


@RULES.rule("mma sync aligned m16n8k8|m16n8k16 row col f16|f32 f16 f16 f16|f32", 4)
@RULES.rule("mma sync aligned m16n8k8|m16n8k16 row col f32 bf16 bf16 f32", 4)
@RULES.rule("mma sync aligned m16n8k4|m16n8k8 row col f32 tf32 tf32 f32", 4)
@RULES.rule("mma sync aligned m8n8k4 row col f64 f64 f64 f64", 4)
@RULES.rule("mma sync aligned m8n8k16|m16n8k16|m16n8k32 row col satfinite? s32 s8|u8 s8|u8 s32", 4)
@RULES.rule("mma sync aligned m8n8k32|m16n8k32|m16n8k64 row col satfinite? s32 s4|u4 s4|u4 s32", 4)
@RULES.rule(f"wmma mma sync aligned row|col row|col {_WMMA_SHAPES} f16|f32 f16|f32", 4)
@RULES.rule(f"wmma mma sync aligned row|col row|col {_WMMA_SHAPES} f32 bf16 bf16 f32", 4)
@RULES.rule(f"wmma mma sync aligned row|col row|col {_WMMA_SHAPES} s32 s8|u8 s8|u8 s32 satfinite?", 4)
@RULES.rule("wmma mma sync aligned row|col row|col m16n16k8 f32 tf32 tf32 f32", 4)
@RULES.rule("wmma mma sync aligned row|col row|col m8n8k4 rn? f64 f64 f64 f64", 4)
def _multiply(context: Context, form: Form, operands: list[Operand]) -> str:
    context.uses("tensor.h")
    types = form.types if len(form.types) == 4 else (form.types[0], "f16", "f16", form.types[1])
    d, a, b, c = (_matrix(form, role, type_) for role, type_ in zip("cabc", types, strict=True))
    inputs = [
        f"t->in[{8 * slot + i}] = {word};"
        for slot, (matrix, operand) in enumerate(zip((a, b, c), operands[1:], strict=True))
        for i, word in enumerate(_words(context, matrix, operand))
    ]
    shapes = ", ".join(str(matrix).removeprefix("(Matrix)") for matrix in (a, b, c, d))
    return (
        f"static const Matrix shapes[] = {{{shapes}}}; *(const Matrix **)&t->in[24] = shapes;"
        + "".join(inputs)
        + meet(context, [], "multiply", argument=int("satfinite" in form))
        + _assign(context, d, operands[0], "t->out")
    )


def _transfer(context: Context, form: Form, matrix: _Matrix, where: Operand, stride: list[Operand]) -> str:
    """The arguments that loading and storing a fragment share."""
    context.uses("tensor.h")
    packed = matrix.columns if "row" in form else matrix.rows
    step = context.operands.read(stride[0] if stride else packed, "u32")
    word = access(context, _BITS[matrix.type] // 8)
    return f"t, {matrix}, words, {generic(context, form, where)}, {step}, {int('row' in form)}, {word}"


_FRAGMENT = f"sync aligned row|col {_WMMA_SHAPES}|m16n16k8|m8n8k4 global|{SHARED}?"


@RULES.rule(f"wmma load a|b {_FRAGMENT} f16|bf16|tf32|f64|s8|u8", 2, 3)
@RULES.rule(f"wmma load c {_FRAGMENT} f16|f32|f64|s32", 2, 3)
def _load_fragment(context: Context, form: Form, operands: list[Operand]) -> str:
    matrix = _matrix(form, form.pick("a|b|c"), form.type)
    code = f"u64 words[8]; load_fragment({_transfer(context, form, matrix, operands[1], operands[2:])});"
    context.depends_on_others()
    return code + _assign(context, matrix, operands[0], "words")


@RULES.rule(f"wmma store d {_FRAGMENT} f16|f32|f64|s32", 2, 3)
def _store_fragment(context: Context, form: Form, operands: list[Operand]) -> str:
    matrix = _matrix(form, "c", form.type)
    context.stores(space_of(form), _BITS[form.type] // 8)
    words = ", ".join(_words(context, matrix, operands[1]))
    arguments = _transfer(context, form, matrix, operands[0], operands[2:])
    return f"u32 words[] = {{{words}}}; store_fragment({arguments});"


@RULES.rule(f"ldmatrix sync aligned m8n8 x1|x2|x4 trans? {SHARED}? b16", 2)
def _load_matrices(context: Context, form: Form, operands: list[Operand]) -> str:
    context.uses("tensor.h")
    count = int(form.pick("x1|x2|x4")[1])
    row = f"kp_load(t, {generic(context, form, operands[1])}, {access(context, 16)})"
    return (
        meet(context, [], "0")
        + f"if (t->lane < {8 * count}) __builtin_memcpy(t->in, {row}, 16);"
        + meet(context, [], "deal_rows", argument=2 * count + ("trans" in form))
        + "".join(
            context.operands.write(item, "b32", f"t->out[{i}]")
            for i, item in enumerate(items(operands[0], count))
        )
    )


@RULES.rule(f"stmatrix sync aligned m8n8 x1|x2|x4 trans? {SHARED}? b16", 2)
def _store_matrices(context: Context, form: Form, operands: list[Operand]) -> str:
    context.uses("tensor.h")
    context.stores("shared", 16)
    count = int(form.pick("x1|x2|x4")[1])
    words = [context.operands.read(item, "b32") for item in items(operands[1], count)]
    row = f"{generic(context, form, operands[0])}, ((u64 *)t->out)[0], ((u64 *)t->out)[1]"
    return (
        meet(context, words, "collect_rows", argument=int("trans" in form))
        + f"if (t->lane < {8 * count}) kp_store(t, {row}, {access(context, 16)});"
        + meet(context, [], "0")
    )


@RULES.rule("movmatrix sync aligned m8n8 trans b16", 2)
def _transpose(context: Context, form: Form, operands: list[Operand]) -> str:
    context.uses("tensor.h")
    code = meet(context, [context.operands.read(operands[1], "b32")], "transpose")
    return code + context.operands.write(operands[0], "b32", "t->out[0]")
