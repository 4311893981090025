"""Conversions."""

from kernpatch.validate.backends.cpu.isa.floating import MODES
from kernpatch.validate.backends.cpu.isa.integer import INTEGER
from kernpatch.validate.backends.cpu.isa.values import value
from kernpatch.validate.backends.ptx.model import TYPE_BITS, Form

_INTEGER = f"s8|u8|{INTEGER}"
_FLOAT = "f16|bf16|f32|f64"
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_WHOLE = "|".join(_TO_WHOLE)


def _clamped(name: str, type_: str) -> str:
    bits = int(type_[1:])
    if type_[0] == "u":
        return f"clamp({{{name}}}, 0, {(1 << bits) - 1}ull)"
    return f"clamp({{{name}}}, -(s128){1 << bits - 1}ull, {(1 << bits - 1) - 1}ll)"


def _whole(form: Form) -> str:
    return f"__builtin_{_TO_WHOLE[form.pick(_WHOLE)]}{{f}}({{a}})"


def _to_integer(form: Form) -> str:
    target = form.types[0]
    bits = TYPE_BITS[target]
    nan = 1 << bits - 1 if bits == 64 or form.type == "f64" else 0
    return f"to_{'signed' if target[0] == 's' else 'unsigned'}({_whole(form)}, {bits}, {nan}ull)"


def _from_integer(form: Form) -> str:
    target = form.types[0]
    if target in ("f32", "f64") and form.mode == "RN":
        return f"({target}){{a}}"
    if target == "f64":
        return "integer_to_f64({a}, {mode})"
    return "round32(integer_to_odd({a}), {mode})" if target == "f32" else "integer_to_odd({a})"


def _between_floats(form: Form) -> str:
    return "round32({a}, {mode})" if form.types == ("f32", "f64") and form.mode != "RN" else "{a}"


def _pack(form: Form) -> str:
    target = form.types[0]
    bits = int(target[1:])
    a, b = (f"((u32){_clamped(name, target)} & {(1 << bits) - 1})" for name in "ab")
    return f"{a} << {bits} | {b}" + (f" | {{c}} << {2 * bits}" if bits < 16 else "")


RULES = [
    value(f"cvt {_INTEGER} {_INTEGER}", "D T", "{a}"),
    value(f"cvt sat {_INTEGER} {_INTEGER}", "D T", lambda form: _clamped("a", form.types[0])),
    value(f"cvt {_WHOLE} ftz? sat? {_INTEGER} {_FLOAT}", "D T", _to_integer),
    value(f"cvt {MODES} ftz? sat? {_FLOAT} {_INTEGER}", "D T", _from_integer),
    value(f"cvt {_WHOLE} ftz? sat? {_FLOAT} {_FLOAT}", "D T", _whole),
    value("cvt f32 f32", "D T", "{a}", moves=True),
    value(f"cvt {MODES}? f32 bf16", "D T", "{a}", moves=True),
    value(f"cvt {MODES} ftz? f32 f64", "D T", _between_floats, moves=True),
    value(f"cvt {MODES}? ftz? sat? {_FLOAT} {_FLOAT}", "D T", _between_floats),
    value("cvt rn|rz relu? satfinite? f16|bf16 f32", "D T", "{a}"),
    value("cvt rn|rz relu? satfinite? f16x2|bf16x2 f32", "D T T", "{a}"),
    value("cvt rn relu? satfinite e4m3x2|e5m2x2 f32", "D T T", "{a}"),
    value("cvt rn relu? satfinite e4m3x2|e5m2x2 f16x2", "D T", "{a}"),
    value("cvt rn relu? f16x2 e4m3x2|e5m2x2", "D T", "{a}"),
    value(
        "cvt rna|rn|rz tf32 f32",
        "D T",
        lambda form: f"to_tf32({{a}}, {{mode}}, {int('rna' in form)})",
        moves=True,
    ),
    value("cvt pack sat u16|s16 s32", "u32 s32 s32", _pack),
    value("cvt pack sat u8|s8 s32 b32", "u32 s32 s32 b32", _pack),
]
