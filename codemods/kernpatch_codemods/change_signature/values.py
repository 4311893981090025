"""The argument for a new parameter as each language writes it, and the arguments that must stay as they are."""

import re
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from kernpatch import Node, Project, has_side_effects
from kernpatch.analysis import rust
from kernpatch.analysis.kernels import KernelParameter
from kernpatch.analysis.known import is_known
from kernpatch.analysis.messages import shown
from kernpatch.retyping.arguments import array_library, describe, rust_cast, rust_type
from kernpatch_codemods.change_signature.request import Blocked

_NUMBER = re.compile(r"([-+]?(?:0[xX][\da-fA-F]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?))[fFuUlL]*")
_NULL = ("nullptr", "NULL", "0", "None")
_ONLY_C = re.compile(
    r"\b\d+\.?\d*(?:[eE][-+]?\d+)?[fFuUlL]+\b|->|\?|\bsizeof\b|_cast<|\((?:float|double|int|\w+_t)\)"
)
_VARIABLE = re.compile(r"(?<![\w.$])(?<!::)(?<!->)[a-z_]\w*\b(?!\s*(?:::|[(<!]))")
_WORDS = re.compile(
    r"true|false|nullptr|this|as|mut|if|else|not|and|or|is|in|const|unsigned|int|long|float|double|bool"
    r"|half|[iuf]\d+|[iu]size|\w+_t"
)
# Calls that only convert or look up what they are given.
_READS = re.compile(
    r"(?!set|resize|advance|push|pop)(?:min|max|\w+_cast|from(?:_f\d+)?|into|u?int\d+|float\d+|\w+_t|\w*_ptr|get|\w*accessor\d*|contiguous|unwrap|slice\w*|view"
    r"|\w*stride\w*|\w*size\w*|\w*dims?\w*|\w*offset|\w*_count|num_\w+|next_power_of_2|item|value)"
)


def is_literal(value: str) -> bool:
    return bool(re.fullmatch(r"-?\d[\w.+-]*|true|false", value))


def for_cpp(options: Any, place: Node) -> str:
    if not options.value:
        raise Blocked(place, "this launch needs `value`")
    return str(options.value)


def for_rust(options: Any, parameter: KernelParameter, place: Node) -> str:
    if options.rust_value:
        return str(options.rust_value)
    value, kind, target = options.value or "", parameter.type, rust_type(parameter)
    if kind and value and not _ONLY_C.search(value) and (kind.pointer or kind.scalar == "bool"):
        return "0usize" if kind.pointer and value in _NULL else {"0": "false", "1": "true"}.get(value, value)
    number = _number(value, parameter, place)
    if target in ("", "f16", "bf16") or not (number or (value and not _ONLY_C.search(value))):
        raise Blocked(place, f"set `rust_value` to what Rust passes for `{parameter.spelling}`")
    if number:
        return f"{number}{target}"
    variable = rust.locals_at(place).named(value, place)
    declared = variable.written("type") if variable else None
    return value if declared and declared.text == target else rust_cast(value, target)


def for_cupy(options: Any, parameter: KernelParameter, place: Node) -> str:
    if options.python_value:
        return str(options.python_value)
    kind, library = parameter.type, array_library(place.document, place.start)
    if kind and kind.pointer:
        return "0" if options.value in _NULL else for_triton(options, place)
    if kind is None or kind.scalar == "bf16" or library is None:
        raise Blocked(place, f"set `python_value` to what Python passes for `{parameter.spelling}`")
    value = _number(options.value or "", parameter, place) or for_triton(options, place)
    return f"{library}.{'bool_' if kind.scalar == 'bool' else describe(kind, 'python')}({value})"


def for_triton(options: Any, place: Node) -> str:
    value = options.value or ""
    if options.python_value:
        return str(options.python_value)
    if number := _NUMBER.fullmatch(value):
        return number[1]
    if not value or _ONLY_C.search(value):
        raise Blocked(place, "set `python_value` to what Python passes")
    return {"true": "True", "false": "False", "nullptr": "None", "NULL": "None"}.get(value, value)


def _number(value: str, parameter: KernelParameter, place: Node) -> str | None:
    """A literal without its suffix, in a form that Rust and Python both read."""
    found, kind = _NUMBER.fullmatch(value), parameter.type
    if found is None or kind is None:
        return None
    text = re.sub(r"\.(?!\d)", ".0", re.sub(r"(?<!\d)\.", "0.", found[1].lstrip("+")))
    is_whole = re.fullmatch(r"-?(?:\d+|0[xX]\w+)", text)
    if not kind.floating and (not is_whole or (text.startswith("-") and (kind.scalar or "").startswith("u"))):
        raise Blocked(place, f"`{value}` is no `{parameter.spelling}`")
    return text


def require_known(project: Project, value: str, place: Node, uses: Sequence[Node] = ()) -> None:
    """Each variable in `value` must exist at `place`, or at one of the `uses` of the macro that holds it."""
    for name in _VARIABLE.findall(re.sub(r"\"[^\"]*\"|'[^']*'", "", value)):
        places = [place, *uses] if place.document.macro_at(place.start) else [place]
        if not _WORDS.fullmatch(name) and not any(is_known(project, name, it) for it in places):
            raise Blocked(places[-1], f"`{name}` is not known at this launch")


def _acts(argument: Node) -> bool:
    """Whether it may do more than give a value. A macro's parameter is taken to give only one."""
    if not has_side_effects(argument):
        return False
    if argument.kind in ("call_expression", "Call"):
        name = re.split(r"\.|::|->", re.sub(r"(?:::)?<.*", "", argument.children[0].text, flags=re.DOTALL))[
            -1
        ]
        is_cast = argument.children[0].kind in ("primitive_type", "parenthesized_expression")
        if not (is_cast or _READS.fullmatch(name.removeprefix("template ").strip())):
            return True
    elif re.search(r"assign|update|NamedExpr|[aA]wait|macro_invocation", argument.kind):
        return True
    return any(map(_acts, argument.children))


def require_removable(argument: Node) -> None:
    if _acts(argument):
        raise Blocked(argument, f"`{shown(argument)}` may have an effect, which would be lost")


def require_movable(arguments: Sequence[Node], order: Sequence[int]) -> None:
    """Rust and Python evaluate from left to right, so two that pass each other must be independent."""
    for first, second in combinations(order, 2):
        one, other = arguments[first], arguments[second]
        if first > second and (acting := [it for it in (one, other) if _acts(it)]):
            shared = set(_VARIABLE.findall(one.text)) & set(_VARIABLE.findall(other.text))
            if acting[1:] or any(not _WORDS.fullmatch(name) for name in shared):
                raise Blocked(one, f"`{shown(one)}` and `{shown(other)}` may depend on their order")
