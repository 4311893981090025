"""Whether evaluating code can do more than give a value."""

import re
from collections.abc import Mapping
from functools import cache

from kernpatch.pattern.macros import parameters_at
from kernpatch.syntax.node import Node
from kernpatch.syntax.tokens import word_set

_EFFECTS = word_set(
    """assignment_expression update_expression new_expression delete_expression throw_statement
    gnu_asm_expression co_await_expression return_statement break_statement continue_statement goto_statement
    compound_assignment_expr try_expression await_expression return_expression break_expression
    continue_expression yield_expression Assign AugAssign AnnAssign NamedExpr Yield Await Return Raise Del Break
    Continue"""
)
_UNEVALUATED = word_set(
    """lambda_expression function_definition sizeof_expression alignof_expression decltype closure_expression
    function_item Lambda FunctionDef"""
)
_CALLS = ("call_expression", "macro_invocation", "Call")
_MATH = (
    "abs|min|max|sqrt|rsqrt|cbrt|exp|exp2|exp10|expm1|log|log2|log10|log1p|pow|a?(?:sin|cos|tan)h?|atan2|erfc?"
    "|floor|ceil|round|trunc|hypot|copysign|clamp|isnan|isinf|isfinite"
)
_PURE_FUNCTIONS = {
    "cuda": rf"(?:__)?[fhlu]{{0,3}}2?(?:{_MATH}|l?l?rint|mod|ma|dim|ldexp|saturate|divide|add|sub|mul|div|rcp|neg"
    r"|popc|clz|ffs|brev|mulhi|mul24)(?:f|l|ll|2)?(?:_r[nzud])?|__(?:\w+_as_\w+|ldg|\w*(?:half|float|bfloat16)\w*)"
    r"|make_\w+[1-4]|(?:static|reinterpret|const|bit)_cast|strlen|strn?cmp|dim3|half|size_t|u?int\d+_t"
    r"|\w+GetError(?:String|Name)|(?i:ceil_?div|div_?up|min|max)",
    "rust": rf"{_MATH}|Some|Ok|Err|from|size_of|align_of|null|null_mut|cfg|concat|stringify|line|file",
    "python": rf"{_MATH}|len|int|float|bool|str|range|isinstance|type|hasattr|getattr|divmod|cdiv|prod",
}
_PURE_METHODS = {
    "cuda": r"size|sizes|length|empty|data|data_ptr|c_str|begin|end|front|back|at|dim|numel|strides?|count"
    r"|scalar_type|dtype|device|is_\w+|thread_rank",
    "rust": rf"{_MATH}|pow[if]|ln|recip|mul_add|len|is_\w+|as_\w+|dims|shape|stride|dtype|rank|elem_count|clone"
    r"|div_ceil|(?:wrapping|saturating|checked)_\w+|to_string|to_bits",
    "python": rf"{_MATH}|size|dim|numel|stride|data_ptr|is_\w+|element_size|keys|values|items",
}
_OWN_NAMESPACES = ("", "std", "cuda::std")


def has_side_effects(node: Node) -> bool:
    """Whether evaluating `node` may write, jump or call something not known to be pure."""
    return side_effect(node) is not None


def side_effect(node: Node, known: Mapping[Node, Node | None] = {}) -> Node | None:
    """The first part of `node` that may have a side effect. `known` has the answer for some parts."""
    parameters, stack = parameters_at(node), [node]
    while stack:
        part = stack.pop()
        if part in known:
            if known[part] is not None:
                return known[part]
        elif part.kind in _EFFECTS or (part.kind in _CALLS and not _is_pure(part)):
            return part
        elif parameters and part.kind == "identifier" and part.text in parameters:
            return part  # the macro's user may pass `i++`
        elif part.kind not in _UNEVALUATED:
            stack.extend(reversed(part.children))
    return None


@cache
def _compiled(expression: str) -> re.Pattern[str]:
    return re.compile(expression)


def _is_pure(call: Node) -> bool:
    language, callee = call.document.language, call.parts[0]
    if any(part.kind == "kernel_call_syntax" for part in call.parts):
        return False
    if callee.kind in ("primitive_type", "sized_type_specifier"):
        return True
    if callee.kind == "parenthesized_expression":
        return bool(re.fullmatch(r"\(\s*(?:[A-Z]\w*|\w+_t|_*half2?)\s*\)", callee.text))  # a cast
    if callee.kind == "generic_function":
        callee = callee.parts[0]
    if callee.kind in ("field_expression", "Attribute"):
        name = callee.parts[-1].text.partition("<")[0]
        owner = callee.parts[0].text if callee.parts[0].kind == "Name" else ""
        if name == "log" and language == "python" and owner not in ("math", "np", "numpy", "torch", "tl"):
            return False  # more likely a logger
        return bool(_compiled(_PURE_METHODS[language]).fullmatch(name))
    scope, _, name = callee.text.partition("<")[0].rpartition("::")
    if language == "cuda" and scope not in _OWN_NAMESPACES:
        return False
    return bool(_compiled(_PURE_FUNCTIONS[language]).fullmatch(name.strip()))
