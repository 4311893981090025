"""C++'s deduction of template arguments, as far as tokens show the types."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernpatch.preprocess.tokens import (
    Tokens,
    closing,
    closing_angle,
    inside_angles,
    is_name,
    lex,
    opening,
    outermost,
    spell,
    split,
    text_at,
    words,
)
from kernpatch.validate.cuda.source.blocks import statement_start, visible
from kernpatch.validate.cuda.source.declarations import (
    QUALIFIERS,
    SPECIFIERS,
    TYPE_WORDS,
    Declaration,
    declared_name,
)

_LITERALS = {r"\d+": "int", r"[\d.e-]+f": "float", r"\d*\.[\de-]*": "double", "true|false": "bool"}
_COUNTS = ("size", "numel", "stride", "dim")  # of a tensor

Named = Callable[[str], Sequence[Declaration]]


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # "" for a type parameter
    default: Tokens | None
    pack: bool

    @classmethod
    def parse(cls, tokens: Tokens, place: int) -> "Parameter":
        head, *default = split(tokens, "=")
        texts = [text for text in words(head) if text != "..."]
        is_type = texts[0] == "template" or (texts[0] in ("typename", "class") and len(texts) <= 2)
        at = len(head) - 1 if is_type else declared_name(head)
        named = at is not None and is_name(head[at].text) and head[at].text not in ("typename", "class")
        name = head[at].text if named and at is not None else f"#{place}"
        type_ = "" if is_type else " ".join(text for text in texts if text not in ("const", name))
        return cls(name, type_, default[0] if default else None, "..." in words(head))


def template_parameters(template: Declaration) -> list[Parameter]:
    return [Parameter.parse(tokens, place) for place, tokens in enumerate(template.template or ())]


def given_arguments(
    tokens: Tokens,
    at: int,
    template: Declaration,
    parameters: Sequence[Parameter],
    declared: bool,
    named: Named,
    within: tuple[Tokens, int] | None = None,
) -> dict[str, Tokens]:
    """The template arguments at the use `tokens[at]`: written out, or deduced from a call's arguments.

    `within` is the function and the place of `tokens`, if they are only a part of it.
    """
    scope, site = within or (tokens, at)
    given: dict[str, Tokens] = {}
    end = at
    if text_at(tokens, at + 1) == "<" and (close := closing_angle(tokens, at + 1)):
        end = close
        written = inside_angles(tokens, at + 1, end)
        parts = split(written)
        if not _fits(parts, parameters):  # it names an overload
            return {}
        for place, parameter in enumerate(parameters[: len(parts)]):
            given[parameter.name] = (
                written[sum(len(p) + 1 for p in parts[:place]) :] if parameter.pack else parts[place]
            )
    if text_at(tokens, end + 1) == "<<<":
        end = next(
            (i for i in range(end + 1, len(tokens) - 1) if words(tokens[i : i + 2]) == (">>>", "(")), end
        )
    if text_at(tokens, end + 1) == "(" and template.kind == "function":
        open_types = {parameter.name for parameter in parameters if not parameter.type}
        passed = split(tokens[end + 2 : closing(tokens, end + 1)])
        for place, wanted in enumerate(template.parameters[: len(passed)]):
            name = spell(element_type(wanted))
            if name in open_types and name not in given:
                arguments = passed[place : None if "..." in words(wanted) else place + 1]
                types = [
                    deduced(wanted, _declared_type(it) if declared else _passed_type(scope, site, it, named))
                    for it in arguments
                    if it
                ]
                if types and all(types):
                    given[name] = [token for it in types for token in (*lex(","), *it)][1:]
    return given


def _passed_type(scope: Tokens, at: int, argument: Tokens, named: Named) -> Tokens:
    """Also of a call to one of the project's functions, such as `as_device(x.data<T>())`."""
    top = list(outermost(argument))
    if marks := [it for it in top if argument[it].text in ("?", ":")][:2]:  # either arm may be a null pointer
        arms = (it for it in (argument[marks[0] + 1 : marks[-1]], argument[marks[-1] + 1 :]) if it)
        typed = (it for it in arms if words(it) not in (("nullptr",), ("NULL",), ("0",)))
        return next(filter(None, (_passed_type(scope, at, it, named) for it in typed)), [])
    lead = [it for it in top if argument[it].text not in ("::", "<", "(")]
    if not lead or argument[top[-1]].text != "(" or not all(is_name(argument[it].text) for it in lead):
        return type_of(scope, at, argument)
    count = len(split(argument[top[-1] + 1 : -1]))
    overloads = (it for it in named(argument[lead[-1]].text) if it.kind == "function" and len(it.names) == 1)
    function = next((it for it in overloads if len(it.parameters) >= count), None)
    if function is None:
        return type_of(scope, at, argument)
    parameters = template_parameters(function)
    given = given_arguments(argument, lead[-1], function, parameters, False, named, (scope, at))
    start = (closing_angle(function.tokens, 1) or 0) + 1 if function.template is not None else 0
    result = [it for it in function.tokens[start : function.name_at] if it.text not in SPECIFIERS]
    unknown = {"auto", "decltype", *(it.name for it in parameters)} - given.keys()
    if not unknown.isdisjoint(words(result)):
        return type_of(scope, at, argument)
    return [token for it in result for token in given.get(it.text, [it])]


def deduced(wanted: Tokens, passed: Tokens) -> Tokens:
    """What the `T` in a parameter such as `const T* x` stands for."""
    if "..." in words(passed):
        return [*element_type(passed), *lex("...")]
    extra = stars(passed) - stars(wanted)
    const = lex("const") if extra > 0 and "const" in words(passed)[: words(passed).index("*")] else []
    if not passed or (extra <= 0 and words(element_type(passed)) == ("void",)):
        return []  # no kernel works on `void`: the call was misread
    return [*const, *element_type(passed), *lex("*" * extra)]


def _fits(arguments: Sequence[Tokens], parameters: Sequence[Parameter]) -> bool:
    for argument, parameter in zip(arguments, parameters, strict=False):
        first = text_at(argument, 0)
        if first[:1].isdigit() if not parameter.type else len(argument) == 1 and first in TYPE_WORDS:
            return False
    return len(arguments) <= len(parameters) or any(parameter.pack for parameter in parameters)


def _declared_type(declaration: Tokens) -> Tokens:
    return declaration[: declared_name(declaration)]


def stars(declaration: Tokens) -> int:
    return sum(declaration[at].text == "*" for at in outermost(declaration))


def element_type(declaration: Tokens) -> Tokens:
    """`float` from `const float* __restrict__ x`."""
    type_ = _declared_type(declaration)
    marks = {at for at in outermost(type_) if type_[at].text in (*QUALIFIERS, "*", "&", "&&", "...")}
    return [token for at, token in enumerate(type_) if at not in marks]


def type_of(scope: Tokens, at: int, argument: Tokens) -> Tokens:
    """The type of an argument, where that can be read off."""
    texts = words(argument)
    end = closing(argument, 0) if texts[0] == "(" else 0
    if end and (texts[end - 1] == "*" or is_name(text_at(argument, end + 1) or ";")):
        return argument[1:end]
    if texts[:3] in (("std", "::", "forward"), ("std", "::", "move")):
        return type_of(scope, at, argument[texts.index("(") + 1 :])
    if texts[:4] == ("thrust", "::", "raw_pointer_cast", "(") and texts[5:7] == (".", "data"):
        vector = type_of(scope, at, argument[4:5])
        start = words(vector).index("<") if "<" in words(vector) else 0
        return [*inside_angles(vector, start, len(vector) - 1), *lex("*")] if start else []
    if len(texts) == 1 and (literal := next((it for it in _LITERALS if re.fullmatch(it, texts[0])), None)):
        return lex(_LITERALS[literal])
    for place in outermost(argument):
        typed = texts[place].endswith(("_cast", "data_ptr", "data")) and text_at(argument, place + 1) == "<"
        if typed and (close := closing_angle(argument, place + 1)):
            return [*inside_angles(argument, place + 1, close), *lex("" if "_cast" in texts[place] else "*")]
    if any(texts[place] in (".", "->") for place in outermost(argument)):
        return lex("int64_t") if text_at(argument, 2) in _COUNTS else []
    for place in visible(scope, at, texts[0]):
        start = statement_start(scope, place, (";", "{", "}", "("))
        parts = split(scope[start : place + 1])
        for part in (parts[-1], parts[0]):  # a parameter, or the second name in `float *a, *b`
            if declared_name(part) is not None and all(t.text not in ("=", ".", "<<<", ")") for t in part):
                if "auto" not in words(part):
                    return [*_declared_type(part), *lex("*" * (text_at(scope, place + 1) == "["))]
                end = next((i for i in range(place, len(scope)) if scope[i].text == ";"), place)
                return type_of(scope, start, scope[place + 2 : end]) if end > place + 2 else []
    # A temporary, such as `Add<float>()`.
    made = argument[: opening(argument, len(argument) - 1)] if texts[-1] in ")}" else []
    return made if made and is_name(texts[0]) and not made[-1].text.endswith("_cast") else []
