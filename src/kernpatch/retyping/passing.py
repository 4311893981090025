"""What becomes of a wider value that is passed to a function or a macro."""

import re
from dataclasses import dataclass
from typing import Literal

from kernpatch.analysis import mathlib
from kernpatch.analysis.calls import is_writable
from kernpatch.analysis.ctype import DOUBLE, FLOAT, CType
from kernpatch.analysis.declarations import Variable, declared
from kernpatch.analysis.expressions import (
    argument_position,
    arguments,
    bare,
    callee,
    last_name,
    template_arguments,
)
from kernpatch.analysis.integers import EXTREMES
from kernpatch.analysis.symbols import Callee, owner, qualifier
from kernpatch.analysis.text import macro_code
from kernpatch.analysis.types import Types, macro_expression, template_parameters
from kernpatch.analysis.writes import may_write
from kernpatch.syntax.document import Macro
from kernpatch.syntax.node import Node

_ANY_TYPE = re.compile(r"f?printf|assert|__builtin_expect")
_TAKES_FLOAT = re.compile(
    r"__(float|saturatef)\w*|make_\w+\d|(__)?sincos(pi)?f|atomic(Add|Exch)\w*"
    r"|(nextafter|frexp|modf|remquo|jn|yn)f"
)
_BY_VALUE = re.compile(
    r"__\w+|make_\w+|atomic\w+|(surf|tex)(\dD|Cube)\w*|nextafter|frexp|modf|sincos(pi)?|\w+_cast"
    r"|(push|emplace)_back|to_string|store|fetch_\w+|fill(_fragment)?"
)
# These take any integer, or pick their overload by another argument.
_ANY_INTEGER = re.compile(r"assert|curand_init|atomic[A-Z]\w*|make_\w+\d|__shfl\w*|__builtin_\w+|[a-z0-9]+f")
_BINDS = re.compile(r"c?ref|addressof|tie|forward\w*")
_READERS = (
    "binary_expression",
    "unary_expression",
    "conditional_expression",
    "macro_body",
    "condition_clause",
)
_REDUCES = re.compile(r"Reduce|Sum|Max|Min|reduce|(inclusive|exclusive)_scan|Shuffle\w+")
_BARRIERS = re.compile(r"__sync\w+|__activemask|__threadfence\w*|sync|thread_rank|size|static_assert")


@dataclass(frozen=True)
class Passing:
    """How a call takes one argument once that is wider.

    "through": the call works in the wider type and returns it. "implicit": the compiler converts it.
    "cast": it has to be cast back. "escapes": the callee may write to it, or needs its type.
    """

    mode: Literal["through", "implicit", "cast", "escapes"]
    peers: tuple[int, ...] = ()  # arguments that must have the same type
    name: str | None = None  # the function to call instead; an operator for `__hadd` and its kin
    computes: bool = False  # the callee goes on computing in the narrow type; it does not only store
    lenient: bool = False  # not overloaded, so the compiler converts the peers
    retyped: Node | None = None  # a template argument that becomes the wider type


def passing(call: Node, index: int, to: CType, types: Types) -> Passing:
    """How `call` takes its argument `index` once that has the type `to`."""
    return _integer(call, index, types) if to.is_integer else _floating(call, index, to, types)


def peers(call: Node, index: int, types: Types) -> list[Node]:
    """The arguments that must have the type of that one, since a template's parameter is deduced from them all."""
    given, found = arguments(call), types.symbols.callees(call)
    if template_arguments(last_name(call.field("function"))):
        return []
    if callee(call) in EXTREMES:
        return given
    wanted = [[types.of_variable(it) for it in each.parameters] for each in found]
    return [
        argument
        for at, argument in enumerate(given)
        if wanted
        and all(it[index:] and it[index].kind == "generic" and it[at:][:1] == [it[index]] for it in wanted)
    ]


def _integer(call: Node, index: int, types: Types) -> Passing:
    """It is cast back where it could pick another overload, fail to deduce or be misread."""
    if (name := callee(call)) in EXTREMES:
        return Passing("through")
    found, variable = types.symbols.callees(call), types.scopes.variable(arguments(call)[index])
    wanted = [f.parameters[index] for f in found if index < len(f.parameters)]
    if variable and may_write(types.symbols.project, call, index):
        return Passing("escapes")
    kinds = {types.of_variable(parameter) for parameter in wanted}
    if len(kinds) == 1 and len(wanted) == len(found):
        kind = kinds.pop()
        alone = all(sum(types.of_variable(p).element == kind for p in f.parameters) == 1 for f in found)
        converts = kind.is_builtin or (kind.kind == "generic" and alone)
    elif bodies := [macro_code(macro) for macro in types.symbols.macros(call.document, name)]:
        if variable and any(re.search(r"[^=!<>]=[^=]", body) for body in bodies):
            return Passing("escapes")  # it may copy it into a variable of the old type
        converts = not any(re.search(r"\w\s*\(", body) for body in bodies)
    else:
        converts = not found and bool(_ANY_INTEGER.fullmatch(name)) and not name.endswith("printf")
    return Passing("implicit" if converts else "cast")


def _floating(call: Node, index: int, to: CType, types: Types) -> Passing:
    name, function = callee(call), call.field("function")
    given = arguments(call)
    local = types.scopes.variable(function) if function else None
    if local is not None:
        return _functor(local, call, index, types)
    member = function is not None and function.kind == "field_expression"
    if name in mathlib.SHUFFLES:
        return Passing("through" if index == mathlib.SHUFFLES[name] else "cast")
    macros = types.symbols.macros(call.document, name) if name and not member else []
    if macros and name not in (*mathlib.BY_SINGLE, *mathlib.SHUFFLES):
        return _agree([_macro(macro, index, len(given), types) for macro in macros])
    if not member and (library := _math(call, name, index, to, types)):
        return library
    if _ANY_TYPE.fullmatch(name):
        return Passing("implicit")
    callees = types.symbols.callees(call)
    if callees and not (member and _REDUCES.fullmatch(name)):
        return _project(callees, call, index, to, types)
    if _TAKES_FLOAT.fullmatch(name):
        return Passing("implicit" if types.of(given[index]) == FLOAT else "cast")
    if _REDUCES.fullmatch(name):
        return _library_reduction(call, index)
    return Passing("cast") if _BY_VALUE.fullmatch(name) or name in mathlib.HALF else _unseen(call, index)


def _library_reduction(call: Node, index: int) -> Passing:
    """Cooperative groups reduce in the type of their operator: `cg::reduce(warp, x, cg::plus<float>())`."""
    given = arguments(call)
    if len(given) == 3 and index == 1 and callee(call).islower():
        functor = last_name(given[2].field("function") or given[2].field("type"))
        written = template_arguments(functor)
        if functor and functor.text in ("plus", "less", "greater") and len(written) == 1:
            return Passing("through", retyped=written[0])
    return Passing("cast", computes=True)


def _math(call: Node, name: str, index: int, to: CType, types: Types) -> Passing | None:
    given = arguments(call)
    if any(types.of(argument).kind == "record" for argument in given):
        return None
    own = last_name(call.field("function"))
    plain = name in mathlib.BY_SINGLE and not (own and qualifier(own))
    rivals = [] if plain else types.symbols.callees(call)
    if own and any(qualifier(own) or owner(f.declarator.node) is not None for f in rivals):
        return None  # a member of the project's own class or namespace
    if name in mathlib.HALF:
        if types.of(given[index]).is_builtin:
            return Passing("cast")  # a float that the call rounds to half on purpose
        single = mathlib.HALF[name]
        wider = mathlib.BY_SINGLE[single].double if to == DOUBLE and single in mathlib.BY_SINGLE else single
        return Passing("through", tuple(range(len(given))), wider)
    if name in mathlib.GENERIC and (name != "clamp" or not types.symbols.callees(call)):
        written = template_arguments(own)
        return Passing("through", tuple(range(len(given))), retyped=written[0] if written else None)
    math = mathlib.BY_SINGLE.get(name) or mathlib.BY_DOUBLE.get(name)
    if math is None or index >= math.floats:
        return None
    if math.returns:
        return Passing("implicit")
    return Passing("through", tuple(range(math.floats)), math.double if to.bits == 64 else None)


def _unseen(call: Node, index: int) -> Passing:
    """A callee without a declaration takes a copy if its result replaces the argument: `x = f(x, y)`."""
    given, parent = arguments(call), call.parent
    target = parent.field("left") if parent and parent.kind == "assignment_expression" else None
    used = parent is not None and parent.kind != "expression_statement" and not _BINDS.fullmatch(callee(call))
    if used and (len(given) == 1 or (target and target.text == bare(given[index]).text)):
        return Passing("cast", computes=True)
    return Passing("escapes")


def _functor(variable: Variable, call: Node, index: int, types: Types) -> Passing:
    value = variable.value
    written = value.field("declarator") if value and value.kind == "lambda_expression" else None
    listed = written.field("parameters") if written else None
    parameters = [v for node in (listed.children if listed else ()) for v in declared(node)]
    if index >= len(parameters):
        return _unseen(call, index)
    if is_writable(parameters[index]):
        return Passing("escapes")
    wanted = types.of_variable(parameters[index])
    return Passing("implicit" if wanted.is_builtin else "cast", computes=wanted != DOUBLE)


def _project(callees: list[Callee], call: Node, index: int, to: CType, types: Types) -> Passing:
    given = [types.of(argument) for argument in arguments(call)]
    if any(index >= len(f.parameters) for f in callees):
        return Passing("cast")
    wanted = {f: types.of_variable(f.parameters[index]) for f in callees}
    scalar = [f for f in callees if wanted[f].depth == 0 and wanted[f].kind != "record"] or callees
    if any(is_writable(f.parameters[index]) for f in scalar):
        return Passing("escapes")
    results = {types.of_variable(f.declarator) for f in scalar}
    computes = all(types.of_variable(f.declarator) == wanted[f] for f in scalar)
    if len({wanted[f] for f in callees}) == 1 and wanted[callees[0]].is_builtin:
        narrower = wanted[callees[0]].is_float and wanted[callees[0]].bits < to.bits
        exact = all(not _deduces(f, types) for f in callees) or len(callees) == 1
        if not narrower and results == {to}:
            return Passing("through")
        return Passing("implicit" if exact or not narrower else "cast", computes=computes and narrower)
    explicit = template_arguments(last_name(call.field("function")))
    for function in sorted(scalar, key=lambda f: wanted[f] != to):
        own = wanted[function]
        generics = template_parameters(function.declarator.node)
        deduced = own.name in generics and owner(function.declarator.node) is None
        written = dict(zip(generics, explicit, strict=False)).get(own.name)
        templates = sum(wanted[f].kind == "generic" for f in callees)
        fits = own == to or (deduced and templates == 1 and _takes_any_type(function, types))
        parameters = [types.of_variable(parameter) for parameter in function.parameters]
        peers = tuple(i for i, other in enumerate(parameters[: len(given)]) if other == own)
        alone = all(other == own or other.is_integer for other in parameters)
        if fits and alone and types.of_variable(function.declarator) == own:
            return Passing("through", peers, retyped=written)
    return Passing("cast", computes=computes)


def _deduces(function: Callee, types: Types) -> bool:
    return any(types.of_variable(parameter).kind == "generic" for parameter in function.parameters)


def _takes_any_type(function: Callee, types: Types, depth: int = 0) -> bool:
    """Whether a template's body is plain enough to be right for double: arithmetic, shuffles and barriers."""
    body = function.function.body if function.function else None
    if (
        body is None
        or depth > 3
        or re.search(r"\b(asm|extern|float|union|sizeof|static_assert)\b|_cast\b|\*\s*\)", body.text)
    ):
        return False
    if re.search(r"__shared__[^;]*\[(?!\s*(\d\d?|\w*WARP\w*|\w*[wW]arp\w*)\s*\])", body.text):
        return False  # twice the bytes might not fit
    for call in body.find("call_expression"):
        name = callee(call)
        if name in mathlib.SHUFFLES or _BARRIERS.fullmatch(name):
            continue
        if (target := types.cast_target(call)) and (target.kind == "generic" or target.is_integer):
            continue
        meanings = types.symbols.lookup(call.document, name)
        if meanings.macros and all(_macro(m, 0, 1, types).mode == "through" for m in meanings.macros):
            continue
        if name in ("max", "min") and all(bare(a).kind != "number_literal" for a in arguments(call)):
            continue
        inner = meanings.functions
        if (
            len(inner) != 1
            or not _deduces(inner[0], types)
            or not _takes_any_type(inner[0], types, depth + 1)
        ):
            return False
    return True


def _macro(macro: Macro, index: int, count: int, types: Types, depth: int = 0) -> Passing:
    names, body = list(macro.parameters or ()), macro.body
    text = body.document.text(*macro.body_span).strip() if body else ""
    if macro.parameters is None:  # another name for a function
        if text in mathlib.SHUFFLES:
            return Passing("through" if index == mathlib.SHUFFLES[text] else "cast")
        return Passing(
            "cast" if text in (*mathlib.BY_SINGLE, *mathlib.BY_DOUBLE) else "escapes", computes=True
        )
    if body is None or index >= len(names) or "." in names[index]:
        return Passing("cast" if not text or "printf" in text else "escapes")
    mentions = [n for n in body.walk() if n.kind.endswith("identifier") and n.text == names[index]]
    written = re.findall(rf"(?<![\w#]){re.escape(names[index])}\b", text)
    if body.damaged or depth > 4 or len(mentions) < len(written):
        return Passing("escapes")
    if not all(_only_read(mention, types, depth) for mention in mentions):
        return Passing("escapes")
    around = [outer for mention in mentions for outer in mention.ancestors()]
    calls = [callee(node) for node in around if node.kind == "call_expression"]
    is_value = macro_expression(macro) is not None
    converts = any(n.kind in ("cast_expression", "assignment_expression", "initializer_list") for n in around)
    if calls and is_value and not converts and all(name in mathlib.SHUFFLES for name in calls):
        return Passing("through", (index,))
    if is_value and not converts and not any(body.find("call_expression")):
        return Passing("through", tuple(range(count)))
    return Passing("cast", computes=is_value and not converts)


def _only_read(mention: Node, types: Types, depth: int) -> bool:
    """Whether any value could stand for this use of a macro's parameter."""
    while mention.parent and mention.parent.kind == "parenthesized_expression":
        mention = mention.parent
    if position := argument_position(mention):
        call, index = position
        nested = types.symbols.macros(call.document, callee(call))
        ways = [_macro(macro, index, len(arguments(call)), types, depth + 1) for macro in nested]
        return (_agree(ways) if ways else passing(call, index, DOUBLE, types)).mode != "escapes"
    kind = mention.parent.kind if mention.parent else ""
    return kind in _READERS or (mention.role in ("right", "value") and kind != "sizeof_expression")


def _agree(ways: list[Passing]) -> Passing:
    """One answer for a macro that has several definitions."""
    if len(set(ways)) == 1:
        return ways[0]
    return (
        Passing("escapes") if any(way.mode == "escapes" for way in ways) else Passing("cast", computes=True)
    )
