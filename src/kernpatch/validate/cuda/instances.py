"""Template arguments for a kernel: those that the file itself uses, else likely ones."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice, pairwise, product
from typing import NamedTuple

from kernpatch.preprocess.tokens import (
    Tokens,
    closing,
    is_name,
    lex,
    outermost,
    spell,
    split,
    text_at,
    words,
)
from kernpatch.validate.cuda.source.blocks import guards, is_local, local_definition, places_of
from kernpatch.validate.cuda.source.constants import grouped, literal_value, value
from kernpatch.validate.cuda.source.declarations import TYPE_WORDS, Declaration
from kernpatch.validate.cuda.source.deduction import (
    Parameter,
    element_type,
    given_arguments,
    stars,
    template_parameters,
)
from kernpatch.validate.cuda.source.dispatch import dispatched
from kernpatch.validate.cuda.source.generic import Call, lambda_calls
from kernpatch.validate.cuda.source.unit import Unit

MOST = 512  # sets of arguments that are followed for one template
_MOST_GUESSES = 4
_DEEPEST = 5
_KNOWN = re.compile(
    r"true|false|nullptr|sizeof|const|static_cast|typename|template|std|at|c10|thrust|cub|u?int\d+_t|size_t|uint"
    r"|\w*(half|bfloat16|fp8)\w*|u?(float|double|char|short|int|long|longlong)\d"
    r"|curand(State|DirectionVectors)\w*|cu(Float|Double)?Complex|cuda(Texture|Surface)Object_t|dim3|ptrdiff_t"
)
_INDEX_TYPE = re.compile(r"(?i:.*(index|idx|offset|size|count).*|I|Int|ids?_t\w*)|.*Ids?(?![a-z]).*")
_GUESSES = {
    "^n?dims?$|axis|mode|rank": "1",
    "head_?(dim|size)": "128",
    "warp": "32",
    "block|thread|^nt$|^bs$": "128",
    "vec|unroll|ilp|pack|item|per_|stage": "4",
    "": "32",
}
# A lambda's `integral_constant` is bound to its value.
_UNWRAPPED = re.compile(
    r"decltype ?\( ?([\w:]+) ?\) ?:: ?value\b|\b(\d\w*|true|false) ?(?:(?:::|\.) ?value\b|\( ?\))"
)
_EXTREME = re.compile(r"\b(std ?:: ?(?:max|min)) ?\(")

_ELEMENTS = ("float", "double", "__half", "int")
_COMPARISONS = ("==", "!=", "<", ">", "<=", ">=")

Binding = Mapping[str, str]  # template parameter -> argument
_NO_OUTERS: Sequence[Binding] = ({},)


@dataclass(frozen=True)
class Instances:
    seen: Sequence[tuple[str, ...]]
    guessed: Sequence[tuple[str, ...]]
    truncated: bool = False  # there were too many on the way to these

    @property
    def partial(self) -> bool:
        return self.truncated or len(self.seen) >= MOST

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
    search = _Search(unit, "float")
    parameters = template_parameters(kernel)
    if _is_refused(kernel, search) and not _is_refused(kernel, narrow := _Search(unit, "__half")):
        search = narrow
    seen = [tuple(binding.values()) for binding in search.bindings(kernel, 0)]
    guessed = [tuple(binding.values()) for binding in search.complete(parameters, {})]
    if takes_only_elements(kernel):
        guessed.append(("__half",) * len(parameters))
    return Instances(list(dict.fromkeys(seen)), list(dict.fromkeys(guessed)), search.truncated)


def _is_refused(kernel: Declaration, search: "_Search") -> bool:
    """Whether the `static_assert`s at the top of its body rule out all the arguments that were found."""
    tokens = kernel.tokens
    starts = (at for at in outermost(tokens, (kernel.body_at or 0) + 1) if tokens[at].text == "static_assert")
    conditions = [it for at in starts for it in split(tokens[at + 2 : closing(tokens, at + 1)])[:1]]
    found = search.bindings(kernel, 0) or search.complete(template_parameters(kernel), {})
    return bool(conditions) and all(
        any(value(it, search.unit.index.get, given) == 0 for it in conditions)
        for given in ({name: lex(text) for name, text in binding.items()} for binding in found)
    )


def takes_only_elements(kernel: Declaration) -> bool:
    """Whether each template parameter is just the type of a buffer's numbers."""
    pointed = {spell(element_type(it)) for it in kernel.parameters if stars(it) == 1}
    texts = words(kernel.tokens)
    classes = {name for name, after in pairwise(texts) if after == "::"}
    return bool(kernel.template) and all(
        it.name in pointed - classes and not (it.type or it.default or _INDEX_TYPE.fullmatch(it.name))
        for it in template_parameters(kernel)
    )


def alternatives(unit: Unit, kernel: Declaration) -> list[tuple[int, str]]:
    """Other arguments that a template may take, each with its place. The likeliest to open a branch come first."""
    search, texts = _Search(unit, "float"), words(kernel.tokens)
    found = []
    for place, parameter in enumerate(template_parameters(kernel)):
        values = search.guess(parameter)
        if not parameter.type:
            values = [] if parameter.pack else list(_ELEMENTS)
        elif values[0].isdigit():
            tests = (texts[at + 1 : at + 3] for at, text in enumerate(texts) if text == parameter.name)
            marks = (int(it[1]) for it in tests if it[0] in _COMPARISONS and it[1].isdecimal())
            values = [*(str(max(mark + step, 0)) for mark in marks for step in (0, 1, -1)), *values, "2"]
        found += [(not parameter.type, turn, place, it) for turn, it in enumerate(dict.fromkeys(values))]
    return [(place, text) for _, _, place, text in sorted(found)]


def bound(kernel: Declaration, arguments: str) -> dict[str, str]:
    """`arguments` is what follows the kernel's name: `<float, 4>`, or nothing."""
    parts = split(lex(arguments.strip()[1:-1]))
    return {it.name: spell(part) for it, part in zip(template_parameters(kernel), parts, strict=False)}


class _Argument(NamedTuple):
    names: set[str]
    meaning: Hashable
    resolve: Callable[[Binding], list[str]]


class _Search:
    def __init__(self, unit: Unit, element: str) -> None:
        """`element` is the guess for a type."""
        self.unit, self._element = unit, element
        self.truncated = False
        self._holders = {id(it.tokens): it for it in unit.index.all}
        self._names: dict[tuple[int, int, int], tuple[set[str], Hashable]] = {}
        self._resolved: dict[Hashable, dict[Hashable, list[str]]] = {}
        self._values: dict[str, int | None] = {}
        self._found: dict[Declaration, list[Binding]] = {}
        self._locals: dict[tuple[int, int, str], tuple[Tokens, tuple[int, Tokens] | None]] = {}

    def _local(self, scope: Tokens, at: int, name: str) -> tuple[int, Tokens] | None:
        """Remembered: nested dispatch macros ask again for every combination of their arguments."""
        if not is_local(scope, name):
            return None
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
            users = (it for it in self.unit.users(template.name) if it.name not in template.names[1:])
            given = (it for user in users for it in self._given_by(user, template, depth))
            for binding in chain(self._of_its_class(template, depth), given):
                distinct[tuple(binding.values())] = binding
                if len(distinct) == MOST:
                    break
            self._found[template] = list(distinct.values())
        return self._found.get(template, [])

    def _of_its_class(self, method: Declaration, depth: int) -> Iterator[Binding]:
        """A method that is defined outside a class template is instantiated with that."""
        own = [it.name for it in template_parameters(method)]
        for owner in (it for name in method.names[1:] for it in self.unit.index.get(name)):
            if owner.kind == "type" and len(owner.template or ()) == len(own):
                yield from (
                    dict(zip(own, it.values(), strict=True)) for it in self.bindings(owner, depth + 1)
                )

    def _given_by(self, user: Declaration, template: Declaration, depth: int) -> Iterator[Binding]:
        parameters = template_parameters(template)
        explicit = user.kind == "instantiation" or user.template == []
        # Dispatch macros write a use thousands of times, and it reads few of the outer arguments.
        distinct: dict[tuple[int, frozenset[str]], tuple[Sequence[Binding], list[Binding]]] = {}
        met: set[tuple[str, ...]] = set()
        for at in places_of(user.tokens, template.name):
            if user is template or (at == user.name_at and not explicit):
                continue
            given = given_arguments(
                user.tokens, at, template, parameters, at == user.name_at, self.unit.index.get
            )
            given = {name: it for name, it in given.items() if not self._names_function(it, parameters, name)}
            if not given:
                continue
            outers = _NO_OUTERS
            if user.template:
                outers = self.bindings(user, depth + 1) or list(self.complete(template_parameters(user), {}))
            for calls in lambda_calls(user.tokens, at, self.unit.index.get):
                inner = (
                    it for outer in outers for call in calls for it in self._inside(user.tokens, call, outer)
                )
                outers = list(islice(inner, MOST))
                self.truncated |= len(outers) == MOST
            around = guards(user.tokens, at)
            conditions = [(self._resolver(it, user.tokens, place), wanted) for place, it, wanted in around]
            arguments = {name: self._resolver(tokens, user.tokens, at) for name, tokens in given.items()}
            parts = (*arguments.values(), *(it for it, _ in conditions))
            read = frozenset[str]().union(*(it.names for it in parts))
            if (key := (id(outers), read)) not in distinct:
                distinct[key] = outers, _distinct(outers, read)
            # Every argument that reads a dispatch macro's type reads the same one.
            types = {it: found for it in sorted(read) if (found := self._dispatched(user.tokens, at, it))}
            chosen_types = [dict(zip(types, it, strict=True)) for it in product(*types.values())]
            for outer in (it | {**each} for each in distinct[key][1] for it in chosen_types):
                if any(self._truths(it.resolve(outer)) == {not wanted} for it, wanted in conditions):
                    self.truncated |= len(outers) == MOST
                    continue  # an `if constexpr` discards this use
                choices = {name: it.resolve(outer) for name, it in arguments.items()}
                known = {name: texts for name, texts in choices.items() if texts}
                for values in islice(product(*known.values()), MOST):
                    if (chosen := (*known, *values)) not in met:
                        met.add(chosen)
                        yield from self.complete(parameters, dict(zip(known, values, strict=True)))

    def _dispatched(self, scope: Tokens, at: int, name: str) -> list[str]:
        return [] if self._local(scope, at, name) else dispatched(scope, at, name)

    def _inside(self, scope: Tokens, call: Call, outer: Binding) -> Iterator[Binding]:
        """`outer`, with what this call of a lambda gives that lambda's parameters."""
        choices = {name: self._resolve(it, scope, call[0], outer) for name, it in call[1].items()}
        known = {name: texts for name, texts in choices.items() if texts}
        return ({**outer, **dict(zip(known, values, strict=True))} for values in product(*known.values()))

    def _resolver(self, tokens: Tokens, scope: Tokens, at: int) -> _Argument:
        """`_resolve`, done once for all that is written alike and has the same outer arguments where it looks."""
        names, meaning = self._reached(tokens, scope, at, 0)
        found = self._resolved.setdefault(meaning, {})

        def resolve(outer: Binding) -> list[str]:
            key = tuple(it for it in outer.items() if it[0] in names)
            if key not in found:
                found[key] = self._resolve(tokens, scope, at, outer)
            return found[key]

        return _Argument(names, meaning, resolve)

    def _reached(self, tokens: Tokens, scope: Tokens, at: int, depth: int) -> tuple[set[str], Hashable]:
        """The names that it reads, also through local constants, and a key that is equal for equal meanings."""
        texts = words(tokens)
        names = set(filter(is_name, texts))
        meaning: list[Hashable] = [texts, *(tuple(dispatched(scope, at, it)) for it in texts)]
        for name in sorted(names) if depth < _DEEPEST else ():
            if local := self._local(scope, at, name):
                if (key := (id(scope), local[0], depth)) not in self._names:
                    self._names[key] = self._reached(local[1], scope, local[0], depth + 1)
                names |= self._names[key][0]
                meaning += name, self._names[key][1]
        return names, tuple(meaning)

    def _truths(self, texts: Sequence[str]) -> set[bool | None]:
        for text in set(texts) - self._values.keys():
            self._values[text] = value(lex(text), self.unit.index.get)
        return {None if (it := self._values[text]) is None else bool(it) for text in texts}

    def _names_function(self, argument: Tokens, parameters: Sequence[Parameter], name: str) -> bool:
        """Whether a call was taken for a temporary, and its function for a type."""
        head = [argument[at].text for at in outermost(argument) if is_name(argument[at].text)]
        kinds = {it.kind for it in self.unit.index.get(head[-1])} if head else set()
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
                longer += [{**binding, parameter.name: value} for value in values or self.guess(parameter)]
            bindings = longer[:MOST]
        return iter(bindings)

    def guess(self, parameter: Parameter) -> list[str]:
        if parameter.pack:
            return [""]
        if not parameter.type:
            return ["int"] if _INDEX_TYPE.fullmatch(parameter.name) else [self._element]
        if "(" in parameter.type:  # a function: nothing is likely
            return ["nullptr"]
        if parameter.type == "bool":
            return ["false", "true"]
        for found in self.unit.index.get(parameter.type.split()[-1]):
            if "enum" in found.head and found.body_at is not None:
                inside = found.tokens[found.body_at + 1 : closing(found.tokens, found.body_at)]
                return [f"{found.qualified}::{part[0].text}" for part in split(inside) if part]
        return [next(value for hint, value in _GUESSES.items() if re.search(hint, parameter.name.lower()))]

    def _nearest(self, named: Sequence[Declaration], scope: Tokens) -> Declaration:
        """Of namesakes in several namespaces, the one that the function `scope` sees first."""
        if len({it.namespaces for it in named}) == 1:
            return named[0]
        around = holder.namespaces if (holder := self._holders.get(id(scope))) else ()
        seen = (it for it in named if around[: len(it.namespaces)] == it.namespaces)
        return max(seen, key=lambda it: len(it.namespaces), default=named[0])

    def _class_constant(self, scope: Tokens, name: str) -> Tokens | None:
        """The value of a static member, where `scope` is its class or a method that is defined outside it."""
        holder = self._holders.get(id(scope))
        owners = (it for own in holder.names[1:] for it in self.unit.index.get(own)) if holder else ()
        members = (
            it for owner in (holder, *owners) if owner and name in owner.uses for it in owner.members()
        )
        for member in (it for it in members if it.kind == "variable" and it.names == (name,)):
            if "static" in member.head and text_at(member.tokens, member.name_at + 1) == "=":
                return member.tokens[member.name_at + 2 : -1]
        return None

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
                values = [grouped(outer[text]) if len(tokens) > 1 else outer[text]]
            elif depth < _DEEPEST and (local := self._local(scope, at, text)):
                values = self._resolve(local[1], scope, local[0], outer, depth + 1)
                if len(tokens) > 1:
                    values = list(map(grouped, values))
            elif depth < _DEEPEST and (constant := self._class_constant(scope, text)):
                values = list(map(grouped, self._resolve(constant, scope, 0, outer, depth + 1)))
            elif named := [d for d in self.unit.index.get(text) if d.on_device]:
                meant = self._nearest(named, scope)
                values = [meant.qualified if meant.name == text else "::".join((*meant.namespaces, text))]
            elif _KNOWN.fullmatch(text) or text in self.unit.namespaces or _unwraps(tokens, place, outer):
                values = [text]
            else:
                values = dispatched(scope, at, text)
            parts.append([" " * token.space + value for value in values])
        return [_simplified("".join(choice)) for choice in islice(product(*parts), MOST)]


def _distinct(bindings: Sequence[Binding], names: frozenset[str]) -> list[Binding]:
    """One of those that differ only in other names."""
    return list({tuple(it for it in each.items() if it[0] in names): each for each in bindings}.values())


def _unwraps(tokens: Tokens, at: int, outer: Binding) -> bool:
    name = text_at(tokens, at + 2)
    return name in outer and words(tokens[at : at + 6]) == ("decltype", "(", name, ")", "::", "value")


@lru_cache(maxsize=4096)
def _simplified(text: str) -> str:
    """A number where it can be worked out: apart from its declaration, `std::max(a, b)` may not compile."""
    tokens = lex(_UNWRAPPED.sub(lambda found: found[1] or found[2], text))
    if len(tokens) > 1 and (number := literal_value(tokens)) is not None:
        return str(number)
    return _EXTREME.sub(r"\1<long>(", spell(tokens).replace(" ,", ","))  # a folded operand has lost its type
