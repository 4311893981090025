"""Template arguments for a kernel: those that the file itself uses, else likely ones."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise, product

from kernpatch.preprocess.conditions import evaluate
from kernpatch.preprocess.tokens import (
    Tokens,
    closing,
    is_name,
    lex,
    opening,
    outermost,
    spell,
    split,
    text_at,
    words,
)
from kernpatch.validate.cuda.source.declarations import TYPE_WORDS, Declaration
from kernpatch.validate.cuda.source.deduction import (
    Parameter,
    element_type,
    given_arguments,
    local_definition,
    stars,
    template_parameters,
)
from kernpatch.validate.cuda.source.unit import Unit

MOST = 512  # sets of arguments that are followed for one template
_MOST_GUESSES = 4
_DEEPEST = 5
_KNOWN = re.compile(
    r"true|false|nullptr|sizeof|const|static_cast|typename|template|std|at|c10|thrust|cub|u?int\d+_t|size_t|uint"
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
            if chosen and met.issuperset(enumerate(best)):  # none is unlike the others any more
                chosen += rest[: (MOST if self.seen else _MOST_GUESSES) - len(chosen)]
                break
            rest.remove(best)
            chosen.append(best)
            met.update(enumerate(best))
        return [", ".join(filter(None, arguments)) for arguments in chosen]


def instances(unit: Unit, kernel: Declaration) -> Instances:
    search = _Search(unit)
    parameters = template_parameters(kernel)
    seen = [tuple(binding.values()) for binding in search.bindings(kernel, 0)]
    guessed = [tuple(binding.values()) for binding in search.complete(parameters, {})]
    if takes_only_elements(kernel):
        guessed.append(("__half",) * len(parameters))
    return Instances(list(dict.fromkeys(seen)), guessed)


def takes_only_elements(kernel: Declaration) -> bool:
    """Whether each template parameter is just the type of a buffer's numbers."""
    pointed = {spell(element_type(it)) for it in kernel.parameters if stars(it) == 1}
    texts = words(kernel.tokens)
    classes = {name for name, after in pairwise(texts) if after == "::"}
    return bool(kernel.template) and all(
        it.name in pointed - classes and not (it.type or it.default or _INDEX_TYPE.fullmatch(it.name))
        for it in template_parameters(kernel)
    )


def bound(kernel: Declaration, arguments: str) -> dict[str, str]:
    """`arguments` is what follows the kernel's name: `<float, 4>`, or nothing."""
    parts = split(lex(arguments.strip()[1:-1]))
    return {it.name: spell(part) for it, part in zip(template_parameters(kernel), parts, strict=False)}


def counterparts(
    old: Declaration, new: Declaration, had: Sequence[str], has: Sequence[str]
) -> list[tuple[str, str | None]]:
    """Each instantiation with those that it replaces, or with None, if template parameters came or went."""
    before, after = template_parameters(old), template_parameters(new)
    if len(before) == len(after):
        return []
    shared = {it.name: it.name for it in after if any(it.name == other.name for other in before)}
    renamed = ([it.name for it in side if not (it.type or it.name in shared)] for side in (after, before))
    shared |= dict(zip(*renamed, strict=False))
    earlier = {then: bound(old, then) for then in had}
    added = [it.name for it in after if not (it.type or it.name in shared)]
    pairs: list[tuple[str, str, bool]] = []
    for now in has:
        values = bound(new, now)
        kept = {theirs: values.get(name, "") for name, theirs in shared.items()}
        partners = [then for then, it in earlier.items() if kept.items() <= it.items()]
        partners = partners or [then for then, it in earlier.items() if _aliased(it, kept)]
        # A type that became a parameter was spelled out in the original.
        spelled = all(_names(values.get(name, "?"))[-1] in words(old.tokens) for name in added)
        pairs += [(now, then, spelled) for then in partners]
    found = [
        (now, then)
        for now, then, spelled in pairs
        if spelled or not any(it[1:] == (then, True) for it in pairs)
    ]
    return [*found, *((now, None) for now in has if all(now != it[0] for it in found))]


def _names(argument: str) -> list[str]:
    return re.findall(r"\w+", argument) or [argument]


def _aliased(then: Binding, now: Binding) -> bool:
    """Whether the same arguments may be spelled through an alias, as `Add<native<float>>` for `Add<float>`."""
    return all({*_names(then.get(name, "?"))} <= {*_names(text)} for name, text in now.items())


class _Search:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._found: dict[Declaration, list[Binding]] = {}
        self._locals: dict[tuple[int, int, str], tuple[Tokens, tuple[int, Tokens] | None]] = {}

    def _local(self, scope: Tokens, at: int, name: str) -> tuple[int, Tokens] | None:
        """Remembered: nested dispatch macros ask again for every combination of their arguments."""
        if (key := (id(scope), at, name)) not in self._locals:
            self._locals[key] = (
                scope,
                local_definition(scope, at, name),
            )  # with the scope, so that its id stays its own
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
        parameters = template_parameters(template)
        explicit = user.kind == "instantiation" or user.template == []
        for at, token in enumerate(user.tokens):
            if token.text != template.name or user is template or (at == user.name_at and not explicit):
                continue
            given = given_arguments(
                user.tokens, at, template, parameters, at == user.name_at, self._unit.index.get
            )
            given = {name: it for name, it in given.items() if not self._names_function(it, parameters, name)}
            if not given:
                continue
            outers: Sequence[Binding] = [{}]
            if user.template:
                outers = self.bindings(user, depth + 1) or list(self.complete(template_parameters(user), {}))
            for outer in outers:
                choices = {
                    name: self._resolve(tokens, user.tokens, at, outer) for name, tokens in given.items()
                }
                known = {name: texts for name, texts in choices.items() if texts}
                for values in islice(product(*known.values()), MOST):
                    yield from self.complete(parameters, dict(zip(known, values, strict=True)))

    def _names_function(self, argument: Tokens, parameters: Sequence[Parameter], name: str) -> bool:
        """Whether a call was taken for a temporary, and its function for a type."""
        head = [argument[at].text for at in outermost(argument) if is_name(argument[at].text)]
        kinds = {it.kind for it in self._unit.index.get(head[-1])} if head else set()
        return kinds == {"function"} and any(it.name == name and not it.type for it in parameters)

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
            return [outer[tokens[0].text]] if len(tokens) == 2 and outer.get(tokens[0].text) else []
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
    return spell(tokens).replace(" ,", ",") if value is None else str(value)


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
