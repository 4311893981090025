"""Reading recipes. Everything is checked before any source is opened, and no code of the recipe's runs."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernpatch.codemod import Codemod, Example
from kernpatch.codemod.registry import Registry
from kernpatch.model.errors import KernpatchError, OptionError, RecipeError, did_you_mean
from kernpatch.recipe.convert import convert
from kernpatch.recipe.model import Expectation, Globs, Recipe, Step
from kernpatch.recipe.schema import VERSION, Command, NamedStep, PatternStep, Range, RecipeFile, listed
from kernpatch.recipe.yamltree import Yaml, parse_yaml, read_yaml

if TYPE_CHECKING:
    from kernpatch.recipe.spec import Spec

MAX_INCLUDE_DEPTH = 16
MAX_STEPS = 2000
SUFFIXES = (".yaml", ".yml")
_COMMAND_LINE = "--set"


def builtin_recipes() -> dict[str, Path]:
    folder = Path(import_module("kernpatch_recipes").__path__[0])
    return {path.stem: path for path in recipes_in(folder)}


def recipes_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.suffix in SUFFIXES and not p.name.startswith("."))


def shown(path: Path) -> str:
    """A path as messages give it: relative if it is below the current folder."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


@dataclass
class _Setting:
    """An option from `--set` or from the `with` of an including step."""

    value: Yaml
    file: str
    used: bool = False


@dataclass(frozen=True)
class _Scope:
    """What a step inherits from the recipes around it."""

    file: str = ""
    folder: Path = Path()
    chain: tuple[Path, ...] = ()
    names: tuple[str, ...] = ()
    globs: tuple[Globs, ...] = ()
    functions: tuple[str, ...] = ()
    settings: Mapping[str, _Setting] = field(default_factory=dict)

    def error(self, line: int, cause: str) -> KernpatchError:
        return RecipeError(self.file, line, cause) if self.file else KernpatchError(cause)

    @contextmanager
    def blaming(self, node: Yaml) -> Iterator[None]:
        try:
            yield
        except OptionError as error:
            raise self.error(node.line_of(*error.key), str(error)) from error

    def narrowed(self, keys: NamedStep | PatternStep | RecipeFile, node: Yaml) -> "_Scope":
        globs = Globs(listed(keys.files), listed(keys.exclude))
        for key in ("files", "exclude"):
            for glob in getattr(globs, key):
                if not glob.strip() or ".." in glob.split("/") or glob.endswith("\\"):
                    raise self.error(node.line_of(key), f"`{glob}` is not a glob below the root")
        return replace(
            self,
            names=(*self.names, keys.name) if keys.name else self.names,
            globs=(*self.globs, globs) if globs.files or globs.exclude else self.globs,
            functions=self.functions or listed(getattr(keys, "function", [])),
        )


class Loader:
    """Loads recipes by path or name. `settings` are the `--set` overrides, as text or as values."""

    def __init__(self, registry: Registry | None = None, settings: Mapping[str, Any] | None = None) -> None:
        self.registry = registry or Registry()
        self._given = dict(settings or {})
        self._options: set[str] = {"function"}
        self._steps = 0

    def load(self, *references: str | Path, base: Path = Path()) -> Recipe:
        """One recipe that runs all of `references` in order: files, folders of them, or built-in names."""
        scope = self._top_scope(base)
        recipe = _joined([self._resolve(str(reference), scope, 1) for reference in references])
        self._check_used(scope.settings)
        return recipe

    def describe(self, reference: str) -> Recipe:
        """A recipe to read about. A codemod with required options gets those of its first example."""
        examples = self.registry.load(reference).examples if reference in self.registry else ()
        try:
            return self.load(reference)
        except KernpatchError:
            if not examples:
                raise
            return Loader(self.registry, examples[0].set).load(reference)

    def load_text(self, text: str, name: str = "recipe") -> Recipe:
        scope = self._top_scope(Path())
        recipe = self._recipe(parse_yaml(text, name), replace(scope, file=name), Path(name))
        self._check_used(scope.settings)
        return recipe

    def names(self) -> list[str]:
        return sorted({*self.registry.names(), *builtin_recipes()})

    def _top_scope(self, base: Path) -> _Scope:
        settings = {key: _Setting(_setting(value), _COMMAND_LINE) for key, value in self._given.items()}
        functions: tuple[str, ...] = ()
        if function := settings.pop("function", None):
            names = self._convert(function, list[str], "function")
            functions = tuple(part.strip() for name in names for part in name.split(","))
        return _Scope(folder=base, functions=functions, settings=settings)

    def _check_used(self, settings: Mapping[str, _Setting]) -> None:
        for key, setting in settings.items():
            if not setting.used:
                cause = f"no step has an option `{key}`{did_you_mean(key, self._options)}"
                if setting.file == _COMMAND_LINE:
                    raise KernpatchError(f"--set: {cause}")
                raise RecipeError(setting.file, setting.value.line, cause)

    @staticmethod
    def _convert(setting: _Setting, target: Any, key: str) -> Any:
        try:
            return convert(setting.value, target, setting.file, key)
        except RecipeError as error:
            raise (
                KernpatchError(f"--set: {error.cause}") if setting.file == _COMMAND_LINE else error
            ) from None

    def _resolve(self, reference: str, scope: _Scope, line: int, *, by_name: bool = False) -> Recipe:
        path = scope.folder / reference
        if not by_name and os.path.isfile(path):
            return self._file(path, scope, line)
        if reference in self.registry:
            return self._codemod(reference, scope, line)
        if reference in builtin_recipes():
            return self._file(builtin_recipes()[reference], scope, line)
        if by_name:
            raise scope.error(line, f"unknown codemod `{reference}`{did_you_mean(reference, self.names())}")
        if os.path.isdir(path):
            if not recipes_in(path):
                raise scope.error(line, f"the folder {shown(path)} holds no recipe (*.yaml)")
            return _joined([self._file(file, scope, line) for file in recipes_in(path)])
        beside = recipes_in(path.parent) if os.path.isdir(path.parent) else []
        hint = did_you_mean(
            reference, [*self.names(), *(str(Path(reference).parent / p.name) for p in beside)]
        )
        raise scope.error(
            line, f"no recipe file or built-in recipe `{reference}`{hint or '; see `kernpatch list`'}"
        )

    def _file(self, path: Path, scope: _Scope, line: int) -> Recipe:
        real = path.resolve()
        if real in scope.chain:
            cycle = " -> ".join(p.name for p in (*scope.chain[scope.chain.index(real) :], real))
            raise scope.error(line, f"recipes include each other in a cycle: {cycle}")
        if len(scope.chain) >= MAX_INCLUDE_DEPTH:
            raise scope.error(line, f"includes are nested deeper than the limit of {MAX_INCLUDE_DEPTH}")
        inner = replace(scope, file=shown(path), folder=path.parent, chain=(*scope.chain, real))
        return self._recipe(read_yaml(path, inner.file), inner, path)

    def _recipe(self, node: Yaml, scope: _Scope, path: Path) -> Recipe:
        values = _top_level(node, scope.file)
        keys = convert(node, RecipeFile, scope.file)
        if not (keys.steps or keys.validate or keys.verify):
            raise scope.error(node.line_of("steps"), "a recipe needs `steps`")
        recipe = Recipe(keys.name or path.stem, keys.description.strip(), examples=keys.examples)
        scope = replace(scope.narrowed(keys, node), names=(*scope.names, recipe.name))
        steps = _items(values["steps"]) if keys.steps else []
        for number, step in enumerate(steps, 1):
            recipe.include(
                self._step(step, scope, recipe.name if len(steps) == 1 else f"{recipe.name}#{number}")
            )
        if "validate" in values:
            specs, recipe.auto = _validation(values["validate"], scope, path)
            recipe.specs += specs
        for index, command in enumerate(keys.verify):
            with scope.blaming(_items(values["verify"])[index]):
                _check_command(command)
        for index, example in enumerate(keys.examples):
            with scope.blaming(_items(values["examples"])[index]):
                _check_example(example)
        recipe.allow += keys.allow
        recipe.verify += keys.verify
        recipe.next_steps += listed(keys.next_steps)
        return recipe

    def _step(self, node: Yaml, scope: _Scope, fallback: str) -> Recipe:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise scope.error(node.line, f"more steps than the limit of {MAX_STEPS}, includes counted")
        if not isinstance(node.value, dict):
            raise scope.error(node.line, "a step is a mapping with `codemod`, `match`, `text` or `recipe`")
        kinds = [kind for kind in ("codemod", "recipe", "match", "text") if kind in node.value]
        if len(kinds) != 1:
            hints = (
                did_you_mean(key, ("codemod", "recipe", "match", "text")) for key in node.value if not kinds
            )
            hint = next(
                (f": `{key}` is unknown{h}" for key, h in zip(node.value, hints, strict=False) if h), ""
            )
            raise scope.error(
                node.line, f"a step needs exactly one of `codemod`, `match`, `text` and `recipe`{hint}"
            )
        keys: NamedStep | PatternStep
        if kinds[0] in ("codemod", "recipe"):
            keys = convert(node, NamedStep, scope.file)
            part = self._named(keys, node, scope.narrowed(keys, node))
        else:
            keys = convert(node, PatternStep, scope.file)
            part = _pattern(keys, node, scope.narrowed(keys, node), keys.name or fallback)
        if keys.expect is not None:
            wanted = keys.expect if isinstance(keys.expect, Range) else Range(keys.expect, keys.expect)
            line = node.line_of("expect")
            if wanted.max is not None and wanted.min > wanted.max:
                raise scope.error(line, "`expect`: `min` is larger than `max`")
            name, steps = keys.name or part.name, tuple(part.steps)
            part.expectations.append(Expectation(name, steps, wanted.min, wanted.max, f"{scope.file}:{line}"))
        return part

    def _named(self, keys: NamedStep, node: Yaml, scope: _Scope) -> Recipe:
        assert isinstance(node.value, dict)
        given = node.value["with"].value if keys.options else {}
        assert isinstance(given, dict)
        own = {key: _Setting(value, scope.file) for key, value in given.items() if key not in scope.settings}
        inner = replace(scope, settings={**own, **scope.settings})
        if keys.codemod is not None and keys.codemod in self.registry:
            part = self._codemod(keys.codemod, inner, node.line, keys.name)
            part.auto = False  # a recipe says for itself whether it validates
        else:
            line = node.line_of("codemod" if keys.recipe is None else "recipe")
            part = self._resolve(keys.codemod or keys.recipe or "", inner, line, by_name=keys.recipe is None)
        self._check_used(own)
        return part

    def _codemod(self, name: str, scope: _Scope, line: int, step_name: str | None = None) -> Recipe:
        from msgspec.structs import fields

        kind = self.registry.load(name)
        values = {}
        for option in fields(kind.Options):
            self._options.add(option.encode_name)
            if setting := scope.settings.get(option.encode_name):
                setting.used = True
                values[option.name] = self._convert(setting, option.type, option.encode_name)
            elif option.required:
                raise scope.error(line, f"`{name}` needs the option `{option.encode_name}`")
        try:
            codemod: Codemod = kind(kind.Options(**values))
        except (OptionError, ValueError) as error:
            keys = [key for key in getattr(error, "key", ()) if key in scope.settings]
            line = scope.settings[keys[0]].value.line if keys else line
            raise scope.error(line, f"`{name}`: {error}") from error
        step = Step(step_name or name, codemod, frozenset((*scope.names, name)), scope.functions, scope.globs)
        return Recipe(
            name,
            _docstring(kind),
            [step],
            auto=codemod.safety == "numerics",
            allow=list(codemod.allow),
            examples=list(codemod.examples),
        )


def load_specs(path: Path) -> "list[Spec]":
    """The `validate:` list of a spec or recipe file. A recipe's `allow` goes into each entry."""
    from msgspec.structs import replace as replace_fields

    scope = _Scope(shown(path), path.parent)
    node = read_yaml(path, scope.file)
    if isinstance(node.value, list):
        return _validation(node, scope, path)[0]
    values = _top_level(node, scope.file)
    allow = convert(node, RecipeFile, scope.file).allow
    if "validate" not in values:
        raise scope.error(node.line, "a spec file needs a `validate:` list")
    specs = _validation(values["validate"], scope, path)[0]
    return [replace(s, entry=replace_fields(s.entry, allow=[*s.entry.allow, *allow])) for s in specs]


def _docstring(kind: type) -> str:
    first, _, rest = (kind.__doc__ or "").strip().partition("\n")
    indent = min((len(line) - len(line.lstrip()) for line in rest.splitlines() if line.strip()), default=0)
    return "\n".join([first, *(line[indent:] for line in rest.splitlines())])


def _joined(recipes: Sequence[Recipe]) -> Recipe:
    if len(recipes) == 1:
        return recipes[0]
    joined = Recipe(", ".join(recipe.name for recipe in recipes))
    for recipe in recipes:
        joined.include(recipe)
    return joined


def _setting(value: Any) -> Yaml:
    """A `--set` value. Text is taken as typed, unless it is a list or mapping in brackets."""
    if not isinstance(value, str):
        import json

        return parse_yaml(json.dumps(value), _COMMAND_LINE)
    if value.startswith(("[", "{")) and value.endswith(("]", "}")):
        return parse_yaml(value, _COMMAND_LINE)
    return Yaml(value, 1, plain=True)


def _items(node: Yaml) -> list[Yaml]:
    return node.value if isinstance(node.value, list) else [node]


def _top_level(node: Yaml, file: str) -> dict[str, Yaml]:
    if not isinstance(node.value, dict):
        raise RecipeError(file, node.line, "a recipe is a mapping with keys such as `name` and `steps`")
    # The version comes first: a newer format's unknown keys are not the user's mistake.
    if (
        "version" in node.value
        and (version := convert(node.value["version"], int, file, "version")) > VERSION
    ):
        cause = f"format version {version} is newer than this kernpatch reads ({VERSION}); upgrade kernpatch"
        raise RecipeError(file, node.line_of("version"), cause)
    return node.value


def _pattern(keys: PatternStep, node: Yaml, scope: _Scope, name: str) -> Recipe:
    from kernpatch.steps import build_step

    if keys.text is not None and keys.expect is None:
        raise scope.error(
            node.line, "a `text` step needs `expect`, since literal text also matches look-alikes"
        )
    with scope.blaming(node):
        codemod = build_step(keys)
    asserts = all(
        value is None for value in (keys.replace, keys.insert_before, keys.insert_after, keys.message)
    )
    if asserts and keys.expect is None and "import" not in node.key_lines:
        raise scope.error(
            node.line,
            "this step does nothing: add `replace`, `insert_before`, `insert_after`, `message` or `expect`",
        )
    names = frozenset((*scope.names, name))
    return Recipe(
        name, steps=[Step(name, codemod, names, scope.functions, scope.globs, asserts, bool(keys.once))]
    )


def _validation(node: Yaml, scope: _Scope, path: Path) -> "tuple[list[Spec], bool]":
    if isinstance(node.value, str):
        if node.value not in ("auto", "true", "false"):
            hint = did_you_mean(node.value, ["auto"])
            raise scope.error(node.line, f"`validate` is `auto`, `false` or a list of entries{hint}")
        return [], node.value != "false"
    from kernpatch.recipe.spec import Entry, Spec, check_entry

    specs = []
    for item in _items(node):
        entry = convert(item, Entry, scope.file, "validate")
        with scope.blaming(item):
            check_entry(entry, path.parent)
        specs.append(Spec(entry, path, item.line))
    return specs, False


def _check_command(command: Command) -> None:
    for key in ("expect_output", "reject_output"):
        for pattern in listed(getattr(command, key)):
            try:
                re.compile(pattern)
            except re.error as error:
                raise OptionError(f"`{key}` is not a valid regex: {error}", key) from error
    for name in command.env:
        if not name or "=" in name:
            raise OptionError(f"`{name}` cannot name an environment variable", "env", name)


def _check_example(example: Example) -> None:
    pair = example.before is not None and example.after is not None
    if pair == (example.unchanged is not None) or (not pair and (example.before or example.after)):
        raise OptionError("an example has `before` and `after`, or `unchanged`")
