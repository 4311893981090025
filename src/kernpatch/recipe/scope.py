"""What a step inherits from the recipes around it and from the command line."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from kernpatch.model.errors import KernpatchError, OptionError, RecipeError
from kernpatch.recipe.convert import convert
from kernpatch.recipe.model import Globs, glob_problem
from kernpatch.recipe.schema import NamedStep, PatternStep, RecipeFile, listed
from kernpatch.recipe.yamltree import Yaml, parse_yaml

_COMMAND_LINE = "--set"


def shown(path: Path) -> str:
    """A path as messages give it: relative if it is below the current folder."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


class Setting(Struct):
    """An option from `--set` or from the `with` of an including step."""

    value: Yaml
    file: str
    used: bool = False

    @classmethod
    def given(cls, value: Any) -> "Setting":
        """A `--set` value. Text is taken as typed, unless it is a list or mapping in brackets."""
        if not isinstance(value, str):
            import json

            return cls(parse_yaml(json.dumps(value), _COMMAND_LINE), _COMMAND_LINE)
        bracketed = value.startswith(("[", "{")) and value.endswith(("]", "}"))
        return cls(
            parse_yaml(value, _COMMAND_LINE) if bracketed else Yaml(value, 1, plain=True), _COMMAND_LINE
        )

    def error(self, cause: str) -> KernpatchError:
        if self.file == _COMMAND_LINE:
            return KernpatchError(f"{self.file}: {cause}")
        return RecipeError(self.file, self.value.line, cause)

    def read(self, target: Any, key: str) -> Any:
        self.used = True
        try:
            return convert(self.value, target, self.file, key)
        except RecipeError as error:
            raise (self.error(error.cause) if self.file == _COMMAND_LINE else error) from None


@dataclass(frozen=True)
class Scope:
    file: str = ""
    folder: Path = Path()
    chain: tuple[Path, ...] = ()
    names: tuple[str, ...] = ()
    globs: tuple[Globs, ...] = ()
    functions: tuple[str, ...] = ()
    settings: Mapping[str, Setting] = field(default_factory=dict)

    def error(self, line: int, cause: str) -> KernpatchError:
        return RecipeError(self.file, line, cause) if self.file else KernpatchError(cause)

    @contextmanager
    def blaming(self, node: Yaml) -> Iterator[None]:
        try:
            yield
        except OptionError as error:
            raise self.error(node.line_of(*error.key), str(error)) from error

    def narrowed(self, keys: NamedStep | PatternStep | RecipeFile, node: Yaml) -> "Scope":
        globs = Globs(listed(keys.files), listed(keys.exclude))
        for key in ("files", "exclude"):
            for glob in getattr(globs, key):
                if problem := glob_problem(glob):
                    raise self.error(node.line_of(key), problem)
        return replace(
            self,
            names=(*self.names, keys.name) if keys.name else self.names,
            globs=(*self.globs, globs) if globs.files or globs.exclude else self.globs,
            functions=self.functions or listed(getattr(keys, "function", [])),
        )
