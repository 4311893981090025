"""From a YAML tree to typed structs, with errors that name the line."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from kernpatch.model.errors import RecipeError, did_you_mean
from kernpatch.recipe.yamltree import QUOTE_HINT, Yaml

T = TypeVar("T")

_FLOAT = re.compile(r"[-+]?(\.\d+|\d+\.?\d*)([eE][-+]?\d+)?")
_WORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "false": False}
_WORDS |= {".inf": float("inf"), "-.inf": float("-inf"), ".nan": float("nan")}
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_SEQUENCES = (inspect.ListType, inspect.VarTupleType, inspect.SetType, inspect.FrozenSetType)
_NAMES = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false"}
_NAMES |= {"array": "a list", "object": "a mapping", "null": "nothing"}

_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def convert(node: Yaml, target: type[T], shown: str, key: str = "") -> T:
    """`node` as a `target`. `key` is what messages call the node itself."""
    data = _Reader(shown).read(node, _type_info(target), key)
    try:
        return msgspec.convert(data, target)
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at `$")
        keys = [name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", where)]
        name = next((k for k in reversed(keys) if isinstance(k, str)), key)
        raise RecipeError(shown, node.line_of(*keys), _reword(cause, name)) from error


def _reword(cause: str, key: str) -> str:
    if missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        return f"`{missing[1]}` is missing"

    def names(found: re.Match[str]) -> str:
        kinds = found[1].split(" | ")
        return " or ".join(_NAMES.get(kind, kind) for kind in kinds if kind != "null" or len(kinds) == 1)

    cause = re.sub(r"`([\w |]+)`", names, cause[0].lower() + cause[1:])
    return f"`{key}`: {cause}" if key else cause


def scalar(text: str) -> Any:
    """A plain scalar by the rules of YAML 1.2, in which `1e-5` is a number and `no` is text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if len(text) > 400:
        return text
    if re.fullmatch(r"[-+]?\d+(_\d+)*", text):
        return int(text)
    if re.fullmatch(r"0x[0-9a-fA-F]+", text):
        return int(text, 16)
    return float(text) if _FLOAT.fullmatch(text) else text


def _choices(info: inspect.Type) -> list[inspect.Type]:
    if isinstance(info, inspect.Metadata):
        return _choices(info.type)
    if isinstance(info, inspect.UnionType):
        return [choice for member in info.types for choice in _choices(member)]
    return [info]


class _Reader:
    """Resolves scalars by the type that is wanted there, and finds the faults that deserve a hint."""

    def __init__(self, shown: str) -> None:
        self.shown = shown

    def read(self, node: Yaml, info: inspect.Type, key: str) -> Any:
        choices = _choices(info)
        if isinstance(node.value, str):
            return self.scalar(node, node.value, choices, key)
        anything = inspect.AnyType()
        for choice in choices:
            if isinstance(node.value, list):
                if isinstance(choice, _SEQUENCES):
                    return [self.read(item, choice.item_type, key) for item in node.value]
            elif isinstance(choice, inspect.StructType):
                return self.struct(node, node.value, choice)
            elif isinstance(choice, inspect.DictType):
                return {name: self.read(item, choice.value_type, name) for name, item in node.value.items()}
        if any(isinstance(choice, inspect.StrType) for choice in choices):
            found = "a list" if isinstance(node.value, list) else "a mapping"
            raise RecipeError(
                self.shown, node.line, f"`{key}` takes text, but YAML reads {found}; {QUOTE_HINT}"
            )
        if isinstance(node.value, list):
            return [self.read(item, anything, key) for item in node.value]
        return {name: self.read(item, anything, name) for name, item in node.value.items()}

    def struct(self, node: Yaml, values: dict[str, Yaml], info: inspect.StructType) -> dict[str, Any]:
        fields = {field.encode_name: field.type for field in info.fields}
        for name in values:
            if name not in fields:
                known = f"; the keys here are {', '.join(fields)}" if fields else "; no keys are taken here"
                cause = f"unknown key `{name}`{did_you_mean(name, fields) or known}"
                raise RecipeError(self.shown, node.key_lines[name], cause)
        return {name: self.read(item, fields[name], name) for name, item in values.items()}

    def scalar(self, node: Yaml, text: str, choices: list[inspect.Type], key: str) -> Any:
        def takes(*kinds: type) -> bool:
            return any(isinstance(choice, kinds) for choice in choices)

        value = scalar(text) if node.plain else text
        if takes(inspect.AnyType):
            return value
        if takes(inspect.BoolType) and node.plain and not takes(inspect.StrType):
            value = _SWITCHES.get(text.lower(), value)
        if takes(inspect.BoolType) if isinstance(value, bool) else self.number_fits(value, choices):
            return value
        if takes(inspect.StrType):
            return text
        words = [
            str(v) for choice in choices if isinstance(choice, inspect.LiteralType) for v in choice.values
        ]
        if words and text:
            if text not in words:
                cause = f"`{key}` cannot be `{text}`{did_you_mean(text, words)} (one of {', '.join(words)})"
                raise RecipeError(self.shown, node.line, cause)
            return value if isinstance(value, int) else text
        for choice in choices:
            if isinstance(choice, _SEQUENCES) and not takes(
                inspect.NoneType if value is None else inspect.IntType
            ):
                return (
                    [] if value is None else [self.read(node, choice.item_type, key)]
                )  # one item needs no brackets
        return value

    @staticmethod
    def number_fits(value: Any, choices: list[inspect.Type]) -> bool:
        kinds = (inspect.IntType, inspect.FloatType) if isinstance(value, int) else (inspect.FloatType,)
        return isinstance(value, int | float) and any(isinstance(choice, kinds) for choice in choices)
