"""Template arguments for a kernel: those that the file itself uses, else likely ones."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, product

from kernpatch.preprocess.conditions import evaluate
from kernpatch.preprocess.tokens import (
    Tokens,
    closing,
    closing_angle,
    inside_angles,
    is_name,
    lex,
    opening,
    spell,
    split,
    text_at,
    words,
)
from kernpatch.validate.cuda.source.declarations import QUALIFIERS, TYPE_WORDS, Declaration, declared_name
from kernpatch.validate.cuda.source.unit import Unit

MOST = 512  # sets of arguments that are followed for one template
_MOST_GUESSES = 4
_DEEPEST = 5
_KNOWN = re.compile(
    r"true|false|nullptr|sizeof|const|static_cast|typename|template|std|at|c10|u?int\d+_t|size_t|uint"
    r"|\w*(half|bfloat16|fp8)\w*|u?(float|double|char|short|int|long)\d"
)
_INDEX_TYPE = re.compile(r"(?i).*(index|idx|offset|size|count).*|I|Int")
_GUESSES = {
    "^n?dims?$|axis|mode|rank": "1",
    "warp": "32",
    "block|thread|^nt$|^bs$": "128",
    "vec|unroll|ilp|pack|item|per_|stage": "4",
    "": "32",
}
_SIZES = {"float": 4, "double": 8, "int": 4, "half": 2, "__half": 2, "__nv_bfloat16": 2, "nv_bfloat16": 2}
_SIZEOF = re.compile(rf"sizeof ?\( ?({'|'.join(_SIZES)}) ?\)")
_INNERMOST = re.compile(r"(?:(?:std ?:: ?)?\b(max|min) ?)?\(([^()]*)\)")

_INTEGRAL = ["int", "long", "short", "signed char", "unsigned char"]

Binding = Mapping[str, str]  # template parameter -> argument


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


@dataclass(frozen=True)
class Instances:
    seen: Sequence[tuple[str, ...]]
    guessed: Sequence[tuple[str, ...]]

    @property
    def partial(self) -> bool:
        return len(self.seen) >= MOST

    @property
    def ordered(self) -> list[str]:
        """Argument lists: one in float if there is one, then each as unlike the earlier ones as can be."""
        rest = sorted(self.seen or self.guessed, key=lambda found: ("double" in found, -found.count("float")))
        chosen: list[tuple[str, ...]] = []
        met: set[tuple[int, str]] = set()
        while rest and len(chosen) < (MOST if self.seen else _MOST_GUESSES):
            best = max(rest, key=lambda found: len(set(enumerate(found)) - met)) if chosen else rest[0]
            rest.remove(best)
            chosen.append(best)
            met.update(enumerate(best))
        return [", ".join(filter(None, arguments)) for arguments in chosen]


def instances(unit: Unit, kernel: Declaration) -> Instances:
    search = _Search(unit)
    parameters = _parameters(kernel)
    seen = [tuple(binding.values()) for binding in search.bindings(kernel, 0)]
    guessed = [tuple(binding.values()) for binding in search.complete(parameters, {})]
    return Instances(list(dict.fromkeys(seen)), guessed)


def _parameters(template: Declaration) -> list[Parameter]:
    return [Parameter.parse(tokens, place) for place, tokens in enumerate(template.template or ())]


class _Search:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._found: dict[Declaration, list[Binding]] = {}
        self._locals: dict[tuple[int, int, str], tuple[Tokens, tuple[int, Tokens] | None]] = {}

    def _local(self, scope: Tokens, at: int, name: str) -> tuple[int, Tokens] | None:
        """Remembered: nested dispatch macros ask again for every combination of their arguments."""
        if (key := (id(scope), at, name)) not in self._locals:
            self._locals[key] = scope, _local(scope, at, name)  # with the scope, so that its id stays its own
        return self._locals[key][1]

    def bindings(self, template: Declaration, depth: int) -> list[Binding]:
        """The arguments that the template is given, through the templates that use it."""
        if template not in self._found and depth < _DEEPEST:
            self._found[template] = []
            distinct: dict[tuple[str, ...], Binding] = {}
            for user in self._unit.users(template.name):
                for binding in self._given_by(user, template, depth):
                    if len(distinct) < MOST:
                        distinct[tuple(binding.values())] = binding
            self._found[template] = list(distinct.values())
        return self._found.get(template, [])

    def _given_by(self, user: Declaration, template: Declaration, depth: int) -> Iterator[Binding]:
        parameters = _parameters(template)
        explicit = user.kind == "instantiation" or user.template == []
        for at, token in enumerate(user.tokens):
            if token.text != template.name or user is template or (at == user.name_at and not explicit):
                continue
            given = _arguments(user.tokens, at, template, parameters, at == user.name_at)
            if not given:
                continue
            outers: Sequence[Binding] = [{}]
            if user.template:
                outers = self.bindings(user, depth + 1) or list(self.complete(_parameters(user), {}))
            for outer in outers:
                choices = {
                    name: self._resolve(tokens, user.tokens, at, outer) for name, tokens in given.items()
                }
                known = {name: texts for name, texts in choices.items() if texts}
                for values in islice(product(*known.values()), MOST):
                    yield from self.complete(parameters, dict(zip(known, values, strict=True)))

    def complete(self, parameters: Sequence[Parameter], given: Binding) -> Iterator[Binding]:
        """Every parameter bound, in order: as given, else to its default, else to a guess."""
        bindings: list[dict[str, str]] = [{}]
        for parameter in parameters:
            longer = []
            for binding in bindings:
                values = [given[parameter.name]] if parameter.name in given else []
                if not values and parameter.default:
                    values = self._resolve(parameter.default, (), 0, binding)
                longer += [{**binding, parameter.name: value} for value in values or self._guess(parameter)]
            bindings = longer[:MOST]
        return iter(bindings)

    def _guess(self, parameter: Parameter) -> list[str]:
        if parameter.pack:
            return [""]
        if not parameter.type:
            return ["int"] if _INDEX_TYPE.fullmatch(parameter.name) else ["float"]
        if "(" in parameter.type:  # a function: nothing is likely
            return ["nullptr"]
        if parameter.type == "bool":
            return ["false", "true"]
        for found in self._unit.index.get(parameter.type.split()[-1]):
            if "enum" in found.head and found.body_at is not None:
                inside = found.tokens[found.body_at + 1 : closing(found.tokens, found.body_at)]
                return [f"{found.qualified}::{part[0].text}" for part in split(inside) if part]
        return [next(value for hint, value in _GUESSES.items() if re.search(hint, parameter.name.lower()))]

    def _resolve(self, tokens: Tokens, scope: Tokens, at: int, outer: Binding, depth: int = 0) -> list[str]:
        """What an argument, written at `scope[at]`, can be in words that hold outside that function."""
        if "..." in words(tokens):
            return []
        parts: list[list[str]] = []
        for place, token in enumerate(tokens):
            text = token.text
            if not is_name(text) or text in TYPE_WORDS or text_at(tokens, place - 1) in ("::", "."):
                values = [text]
            elif text in outer:
                values = [outer[text]]
            elif depth < _DEEPEST and (local := self._local(scope, at, text)):
                values = self._resolve(local[1], scope, local[0], outer, depth + 1)
                if len(tokens) > 1:
                    values = [f"({value})" if re.search(r"[-+*/?]", value) else value for value in values]
            elif named := [d for d in self._unit.index.get(text) if d.on_device]:
                values = [
                    named[0].qualified if named[0].name == text else "::".join((*named[0].namespaces, text))
                ]
            elif _KNOWN.fullmatch(text) or text in self._unit.namespaces:
                values = [text]
            else:
                values = _dispatched(scope, at) if text == "scalar_t" else []
            parts.append([" " * token.space + value for value in values])
        return [_simplified("".join(choice)) for choice in islice(product(*parts), MOST)]


@lru_cache(maxsize=4096)
def _simplified(text: str) -> str:
    """A number where it can be worked out: apart from its declaration, `std::max(a, b)` may not compile."""
    tokens = lex(text)
    folded, count = _SIZEOF.sub(lambda found: str(_SIZES[found[1]]), spell(tokens)), 1
    while count:
        folded, count = _INNERMOST.subn(_fold, folded, count=1)
    value = evaluate(words(lex(folded))) if len(tokens) > 1 else None
    return spell(tokens) if value is None else str(value)


def _fold(call: re.Match[str]) -> str:
    values = [evaluate(words(lex(part))) for part in call[2].split(",")]
    known = [value for value in values if value is not None]
    return " ? " if len(known) < len(values) else f" {(min if call[1] == 'min' else max)(known)} "


def _dispatched(scope: Tokens, at: int) -> list[str]:
    """The types that PyTorch's `AT_DISPATCH_*` around `at` gives `scalar_t`."""
    while (at := opening(scope, at)) > 0:
        if scope[at - 1].text.startswith("AT_DISPATCH"):
            head = " ".join(words(scope[at - 1 : at + 16])).lower()
            if "integral" in head:
                return _INTEGRAL
            named = [f"at::{name}" for name in ("Half", "BFloat16") if name.lower() in head]
            return ["float", "double", *named, *(_INTEGRAL if "all_types" in head else ())]
    return []


def _visible(scope: Tokens, at: int, name: str) -> Iterator[int]:
    """The earlier places of `name`, nearest first, outside the blocks that have closed."""
    while at > 0:
        at -= 1
        if scope[at].text == "}":
            at = opening(scope, at)
        elif scope[at].text == name:
            yield at


def _statement_start(scope: Tokens, at: int, stops: tuple[str, ...]) -> int:
    while at > 0 and scope[at - 1].text not in stops:
        at -= 1
    return at


def _local(scope: Tokens, at: int, name: str) -> tuple[int, Tokens] | None:
    """Where the local constant or alias `name` is defined, and as what."""
    for place in _visible(scope, at, name):
        start = _statement_start(scope, place, (";", "{", "}"))
        head = words(scope[start:place])
        if head[:1] == ("typedef",) and text_at(scope, place + 1) == ";":
            return start, scope[start + 1 : place]
        if text_at(scope, place + 1) == "=" and not {"using", "const", "constexpr"}.isdisjoint(head):
            end = next((i for i in range(place, len(scope)) if scope[i].text == ";"), place)
            return place, (split(scope[place + 2 : end]) or [[]])[0]
    return None


def _arguments(
    tokens: Tokens, at: int, template: Declaration, parameters: Sequence[Parameter], declared: bool
) -> dict[str, Tokens]:
    """The template arguments at the use `tokens[at]`: written out, or deduced from a call's arguments."""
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
        for wanted, argument in zip(template.parameters, passed, strict=False):
            name = spell(_element(wanted))
            if name in open_types and name not in given and argument:
                type_ = _element(argument) if declared else _type_of(tokens, at, argument)
                given |= {name: type_} if type_ else {}
    return given


def _fits(arguments: Sequence[Tokens], parameters: Sequence[Parameter]) -> bool:
    for argument, parameter in zip(arguments, parameters, strict=False):
        first = text_at(argument, 0)
        if first[:1].isdigit() if not parameter.type else len(argument) == 1 and first in TYPE_WORDS:
            return False
    return len(arguments) <= len(parameters) or any(parameter.pack for parameter in parameters)


def _element(declaration: Tokens) -> Tokens:
    """`float` from `const float* __restrict__ x`."""
    type_ = declaration[: declared_name(declaration)]
    return [token for token in type_ if token.text not in QUALIFIERS and token.text not in ("*", "&", "&&")]


def _type_of(scope: Tokens, at: int, argument: Tokens) -> Tokens:
    """The type of an argument, or of what it points to, where that can be read off."""
    if argument[0].text == "(" and text_at(argument, (end := closing(argument, 0)) - 1) == "*":
        return _element(argument[1:end])
    for place, token in enumerate(argument):
        typed = token.text.endswith(("_cast", "data_ptr", "data")) and text_at(argument, place + 1) == "<"
        if typed and (close := closing_angle(argument, place + 1)):
            return _element(inside_angles(argument, place + 1, close))
    for place in _visible(scope, at, argument[0].text):
        start = _statement_start(scope, place, (";", "{", "}", "("))
        parts = split(scope[start : place + 1])
        for part in (parts[-1], parts[0]):  # a parameter, or the second name in `float *a, *b`
            if declared_name(part) is not None and all(t.text not in ("=", ".", "<<<", ")") for t in part):
                return [] if "auto" in words(part) else _element(part)
    return []
