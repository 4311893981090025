"""A kernel that does nothing but call a device function or a functor, for code that no kernel of the project uses."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kernpatch.preprocess.tokens import (
    Token,
    Tokens,
    closing,
    closing_angle,
    inside_angles,
    lex,
    outermost,
    spell,
    split,
    statements,
    text_at,
    words,
)
from kernpatch.validate.cuda.source.declarations import SPECIFIERS, Declaration, declared_name
from kernpatch.validate.cuda.source.deduction import element_type, stars, template_parameters, type_of
from kernpatch.validate.cuda.source.headers import STAND_IN

PREFIX = "call::"  # of such a kernel's name
_PLACE = Token("", f"{STAND_IN}/caller", 1)
_ITEM = "kp_i"
_OF_A_WARP = re.compile(r"__\w+_sync|__syncwarp")
_ITERATOR = re.compile(r"(?:thrust::)?(device_ptr|device_vector|co(?:unting|nstant)_iterator)<(const )?(.+)>")


@dataclass(frozen=True)
class Caller:
    kernel: Declaration
    callee: Declaration

    @property
    def interface(self) -> tuple[tuple[str, ...], ...]:
        """All that decides what the callee is given: its parameters, and a functor's fields and constructors."""
        members = (it for it in self.callee.members() if it.kind == "variable" or it.name == self.callee.name)
        parts = (self.kernel.words, *((word for word in it.words if word != "const") for it in members))
        return tuple(map(tuple, parts))

    @property
    def shape(self) -> tuple[tuple[str, ...], ...]:
        """What a new name leaves of its interface."""
        return tuple(tuple("" if it == self.callee.name else it for it in part) for part in self.interface)


def callers(found: Sequence[Declaration]) -> Iterator[tuple[str, Caller]]:
    """By name. The second overload of `scale` is `call::scale#2`."""
    counts: Counter[str] = Counter()
    warped = {it.name for it in found if it.kind == "function" and _uses_its_warp(it)}
    for callee, owner in (*((it, "") for it in found), *_static_methods(found)):
        if text := _source(callee, owner, found, warped):
            scope = (*(it for it in callee.scope if "namespace " in it), "namespace kp_call")
            counts[callee.name] += 1
            number = f"#{counts[callee.name]}" * (counts[callee.name] > 1)
            kernel = replace(callee.rewritten(lex(text, _PLACE)), scope=scope)
            yield f"{PREFIX}{callee.name}{number}", Caller(kernel, callee)


def _static_methods(found: Sequence[Declaration]) -> Iterator[tuple[Declaration, str]]:
    """Each with the name of its class, which is no template or one's full specialisation."""
    for type_ in (it for it in found if not it.template and "static" in it.uses and it.name):
        end = type_.name_at
        if text_at(type_.tokens, end + 1) == "<":
            end = closing_angle(type_.tokens, end + 1) or end
        for member in type_.members():
            if member.kind == "function" and "static" in member.head:
                start = type_.start + (type_.body_at or 0) + 1 + member.start
                yield member.placed(type_.scope, start), spell(type_.tokens[type_.name_at : end + 1])


def _function(callee: Declaration) -> Declaration | None:
    """What runs when it is called. None if that takes more than its own template arguments to say."""
    if callee.body_at is None:
        return None
    if callee.kind == "function":
        return callee if len(callee.names) == 1 and "__device__" in callee.head else None
    if callee.tokens[callee.name_at + 1].text == "<":
        return None
    calls = [
        it
        for it in callee.members()
        if it.kind == "function" and words(it.tokens[it.name_at : it.name_at + 2]) == ("operator", "(")
    ]
    return calls[0] if len(calls) == 1 and calls[0].on_device else None


def _zipped(callee: Declaration, function: Declaration, found: Sequence[Declaration]) -> Declaration | None:
    """An `operator()(Tuple t)` with the tuple that Thrust gives it, if every use zips the same iterators."""
    uses = (
        (user, start, end)
        for user in found
        if user.kind == "function" and user.body_at is not None and callee.name in user.uses
        for start, end in statements(user.tokens, user.body_at + 1)
        if callee.name in user.words[start:end]
    )
    types = {_zip_type(user.tokens, start, end) for user, start, end in uses}
    generic = template_parameters(function)
    if len(types) != 1 or not (type_ := types.pop()) or len(generic) != 1 or len(function.parameters) != 1:
        return None
    head = function.tokens[(closing_angle(function.tokens, 1) or 0) + 1 : function.parameters_at]
    return function.rewritten([*head, *lex(f"({type_} item)"), *function.tokens[function.body_at :]])


def _zip_type(scope: Tokens, start: int, end: int) -> str:
    """Of the first iterators that the statement zips. Empty if they cannot be told."""
    calls = [at + 1 for at in range(start, end) if scope[at].text in ("make_zip_iterator", "make_tuple")][:2]
    if not calls:
        return ""
    nested = len(calls) == 2 and calls[1] < closing(scope, calls[0])
    at = calls[nested]
    items = [_element(scope, start, it) for it in split(scope[at + 1 : closing(scope, at)]) if it]
    return f"thrust::tuple<{', '.join(items)}>" if all(items) else ""


def _element(scope: Tokens, at: int, iterator: Tokens) -> str:
    type_ = type_of(scope, at, iterator[:1] if text_at(iterator, 2) in ("begin", "data") else iterator)
    if stars(type_) == 1:
        return spell(element_type(type_)) + "&" * ("const" not in words(type_))
    found = _ITERATOR.fullmatch(spell(element_type(type_))) if type_ else None
    if found is None:
        return ""
    return found[3] + "&" * (found[1] in ("device_ptr", "device_vector") and not found[2])


def _source(callee: Declaration, owner: str, found: Sequence[Declaration], warped: set[str]) -> str | None:
    """Each thread makes one call, with its own item of each buffer. Code that takes pointers gets them as they are."""
    function = _function(callee)
    if function and function is not callee and function.template and "get" in function.uses:
        function = _zipped(callee, function, found)
    if function is None or not all(function.parameters):
        return None
    generic = [*(callee.template or ()), *(function.template or () if function is not callee else ())]
    if any("..." in words(it) for it in (*function.parameters, *generic)):
        return None
    target = _named(callee, owner)
    masks = _masks(function, warped)
    whole = any(stars(it) or "[" in words(it) for it in function.parameters)
    # A functor that holds its buffers is given the index, as by `for_each` over a counting iterator.
    indexed = any(it.kind == "variable" and stars(it.tokens) for it in callee.members())
    indexed &= len(function.parameters) == 1 and _is_integer(function.parameters[0])
    parameters, arguments = [], []
    if function is not callee:
        parameters, target = [f"{target} self"], "self"
    for place, parameter in enumerate(function.parameters):
        declared, passed = ([], _ITEM) if indexed else _given(split(parameter, "=")[0], place, whole)
        if (at := declared_name(parameter)) is not None and parameter[at].text in (masks or ()):
            declared, passed = [], "0xffffffffu"
        parameters += declared
        arguments.append(passed)
    call = f"{target}({', '.join(arguments)})"
    if words(function.tokens[: function.name_at])[-1:] != ("void",) and "return" in function.uses:
        parameters.append(f"decltype(_kp::copy({call.replace(_ITEM, '0')}))* returned")
        call = f"returned[{_ITEM}] = {call}"
    body = f"{call.replace(_ITEM, '0')};"
    if not whole:
        count, turn = ("calls", _ITEM) if masks is None else ("warps", f"{_ITEM} / 32")
        parameters.append(f"int {count}")
        body = f"const int {_ITEM} = blockIdx.x * blockDim.x + threadIdx.x; if ({turn} < {count}) {call};"
    template = f"template <{', '.join(map(spell, generic))}>" if generic else ""
    name = "kp_operator" if callee.name == "operator" else callee.name
    return f"{template} __global__ void {name}({', '.join(parameters)}) {{ {body} }}"


def _uses_its_warp(function: Declaration) -> bool:
    return any(map(_OF_A_WARP.fullmatch, function.uses))


def _masks(function: Declaration, warped: set[str]) -> set[str] | None:
    """The names that it gives a warp's operations as their mask. None if neither it nor its helpers have any."""
    if warped.isdisjoint(function.uses) and not _uses_its_warp(function):
        return None
    texts = function.words
    calls = (texts[at + 1 : at + 4] for at, text in enumerate(texts) if _OF_A_WARP.fullmatch(text))
    return {it[1] for it in calls if it[::2] in (("(", ","), ("(", ")"))}


def _named(callee: Declaration, owner: str) -> str:
    """With its template arguments, or its operator's sign."""
    end = callee.parameters_at if callee.kind == "function" else callee.name_at + 1
    qualified = "::".join(filter(None, (*callee.namespaces, owner, callee.name)))
    name = f"::{qualified}{spell(callee.tokens[callee.name_at + 1 : end])}"
    if callee.template == [] and end == callee.name_at + 1:  # a specialisation that only its type picks
        result = spell([it for it in callee.tokens[3 : callee.name_at] if it.text not in SPECIFIERS])
        parameters = ", ".join(map(spell, callee.parameters))
        return f"static_cast<{result} (*)({parameters})>({name})"
    names = ", ".join(it.name for it in template_parameters(callee))
    return name + f" <{names}>" * bool(names)


def _is_integer(parameter: Tokens) -> bool:
    return any(
        part in spell(element_type(parameter)) for part in ("int", "long", "unsigned", "size", "dim", "ind")
    )


def _given(parameter: Tokens, place: int, whole: bool) -> tuple[list[str], str]:
    """The kernel's parameters for one of the callee's, and the argument that is made of them."""
    at = declared_name(parameter)
    name = f"arg{place}" if at is None else parameter[at].text
    if stars(parameter) or "[" in words(parameter):
        return [spell(parameter) + f" {name}" * (at is None)], name
    type_ = element_type(parameter)
    angle = next((at for at in outermost(type_) if type_[at].text == "<"), 0)
    if angle and type_[angle - 1].text in ("tuple", "pair") and not _is_written(parameter):
        parts = split(inside_angles(type_, angle, len(type_) - 1))
        items = [_item(part, f"{name}{number}", whole) for number, part in enumerate(parts)]
        return [it[0] for it in items], f"{spell(type_)}({', '.join(it[1] for it in items)})"
    declared, passed = _item(parameter, name, whole)
    return [declared], passed


def _is_written(parameter: Tokens) -> bool:
    texts = [parameter[at].text for at in outermost(parameter)]
    return "&" in texts and "const" not in texts


def _item(parameter: Tokens, name: str, whole: bool) -> tuple[str, str]:
    type_ = spell(element_type(parameter))
    if _is_written(parameter):
        return f"{type_}* {name}", f"{name}[{_ITEM}]"
    return (f"{type_} {name}", name) if whole else (f"const {type_}* {name}", f"{name}[{_ITEM}]")
