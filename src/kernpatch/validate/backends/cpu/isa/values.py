"""Rules that compute one register from others.

A rule is a pattern, a signature and a C expression. The signature gives the operands' types, the result
first: a PTX type, or `T` for the opcode's last type, `D` for its first and `W` for twice `T`'s width.
The expression names the inputs `{a}` to `{e}`, and may use `{T}`, `{W}`, `{U}` (unsigned `T`), `{bits}`,
`{mode}` and `{f}` (the suffix of a C math function).

What modifiers and narrow types have in common is done here, once: `.ftz`, `.sat` and `.relu`; halves,
which reach the expression as doubles and are rounded once after it; and packed pairs, lane by lane.
"""

from collections.abc import Callable

from kernpatch.validate.backends.cpu.isa.table import Context, Error, Rule
from kernpatch.validate.backends.cpu.operands import c_type
from kernpatch.validate.backends.ptx.model import TYPE_BITS, Form, Group, Operand

NARROW = {"f16": "half", "bf16": "bfloat", "e4m3": "e4m3", "e5m2": "e5m2"}
Code = str | Callable[[Form], str]


def value(pattern: str, signature: str, code: Code, error: Error | None = None, moves: bool = False) -> Rule:
    """A rule that `moves` passes a NaN's bits through, where any other gives the canonical NaN."""

    def emit(context: Context, form: Form, operands: list[Operand]) -> str:
        result, *types = operand_types(signature, form)
        template = code if isinstance(code, str) else code(form)
        inputs = [
            context.operands.read(operand, type_, hides_nan=not moves)
            for operand, type_ in zip(operands[1:], types, strict=True)
        ]
        expression = evaluate(form, template, result, types, inputs)
        return context.operands.write(operands[0], result, expression, computed=not moves)

    return Rule(pattern, emit, (len(signature.split()),), signature, error)


def operand_types(signature: str, form: Form) -> list[str]:
    named = {"T": form.type, "D": form.types[0], "W": _wide(form.type)}
    return [named.get(word, word) for word in signature.split()]


def _wide(type_: str) -> str:
    return f"{type_[0]}{2 * TYPE_BITS[type_]}"


def evaluate(form: Form, template: str, result: str, types: list[str], inputs: list[str]) -> str:
    if not result.endswith("x2"):
        return _lane(form, template, result, types, inputs)
    width = TYPE_BITS[result] // 2
    if all(type_.endswith("x2") for type_ in types):
        low, high = (_lane(form, template, result[:-2], *_select(types, inputs, lane)) for lane in (0, 1))
    else:  # a conversion that packs its two inputs, the first on top
        high, low = (_lane(form, template, result[:-2], types[:1], [text]) for text in inputs)
    return f"(u{width})({low}) | (u32)(u{width})({high}) << {width}"


def _select(types: list[str], inputs: list[str], lane: int) -> tuple[list[str], list[str]]:
    return [type_[:-2] for type_ in types], [
        f"({'s' if type_[0] == 's' else 'u'}{TYPE_BITS[type_] // 2})({text} >> {lane * TYPE_BITS[type_] // 2})"
        for type_, text in zip(types, inputs, strict=True)
    ]


def _lane(form: Form, template: str, result: str, types: list[str], inputs: list[str]) -> str:
    last = form.type.removesuffix("x2")
    bits = TYPE_BITS.get(last, 8)
    code = template.format(
        **{
            name: decode(form, type_, text) for name, type_, text in zip("abcde", types, inputs, strict=False)
        },
        T=c_type(last) if last in TYPE_BITS else "",
        W=f"{'s' if last[0] == 's' else 'u'}{2 * bits}",
        U=f"u{bits}",
        bits=bits,
        mode=form.mode,
        f="f" if last == "f32" else "",
    )
    if result not in NARROW and result[0] != "f":
        return code
    if "sat" in form:
        code = f"saturate({code})"
    if "relu" in form:
        code = f"relu({code})"
    if result in NARROW and types == ["f64"]:
        code = f"narrow_double({code}, {NARROW[result].upper()}, {form.mode})"
    elif result in NARROW:
        code = f"kp_narrow({code}, {NARROW[result].upper()}, {form.mode}, {int('satfinite' in form)})"
    return _flushed(form, result, code)


def decode(form: Form, type_: str, text: str) -> str:
    """An operand's bits as the number that the instruction sees."""
    text = _flushed(form, type_, text)
    if type_ not in NARROW:
        return text
    return f"{'' if form.name == 'cvt' else '(f64)'}from_{NARROW[type_]}({text})"


def _flushed(form: Form, type_: str, text: str) -> str:
    # A conversion flushes only floats, and not even those on their way to a half.
    flushes = type_ in ("f32", "f16") if form.name != "cvt" else type_ == "f32" and form.types[0] != "f16"
    return f"flush{type_[1:]}({text})" if flushes and "ftz" in form else text


def results(operand: Operand) -> tuple[Operand, ...]:
    """The destinations of `p|q`, or of a plain `p`."""
    return operand.items if isinstance(operand, Group) and operand.bracket == "|" else (operand,)
