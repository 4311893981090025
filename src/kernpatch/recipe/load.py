"""Reading recipes. Everything is checked before any source is opened, and no code of the recipe's runs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from kernpatch.codemod import Codemod
from kernpatch.codemod.registry import Registry
from kernpatch.model.errors import KernpatchError, OptionError, did_you_mean
from kernpatch.recipe.convert import convert
from kernpatch.recipe.model import Allowance, Expectation, Recipe, Step
from kernpatch.recipe.schema import NamedStep, PatternStep, Range, RecipeFile, listed
from kernpatch.recipe.scope import Scope, Setting, shown
from kernpatch.recipe.sections import check_command, check_example, items, top_level, validation
from kernpatch.recipe.yamltree import Yaml, parse_yaml, read_yaml

MAX_INCLUDE_DEPTH = 16
MAX_STEPS = 2000
SUFFIXES = (".yaml", ".yml")
_STEP_KINDS = ("codemod", "recipe", "match", "text")


def builtin_recipes() -> dict[str, Path]:
    folder = Path(import_module("kernpatch_recipes").__path__[0])
    return {path.stem: path for path in recipes_in(folder)}


def recipes_in(folder: Path) -> list[Path]:
    named = (p for p in folder.iterdir() if p.suffix in SUFFIXES and not p.name.startswith("."))
    return sorted(path for path in named if not path.is_dir())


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
        examples = self._kind(reference).examples if reference in self.registry else ()
        try:
            return self.load(reference)
        except KernpatchError:
            if not examples:
                raise
            return Loader(self.registry, examples[0].set).load(reference)

    def description(self, name: str) -> str:
        """What `list` shows of a name. None of the project's Python runs for it."""
        local = None if name in builtin_recipes() else self.registry.local_docstring(name)
        return self.describe(name).description if local is None else local

    def load_text(self, text: str, name: str = "recipe") -> Recipe:
        scope = self._top_scope(Path())
        recipe = self._recipe(parse_yaml(text, name), replace(scope, file=name), Path(name))
        self._check_used(scope.settings)
        return recipe

    def names(self) -> list[str]:
        return sorted({*self.registry.names(), *builtin_recipes()})

    def _top_scope(self, base: Path) -> Scope:
        settings = {key: Setting.given(value) for key, value in self._given.items()}
        functions: tuple[str, ...] = ()
        if function := settings.pop("function", None):
            names = function.read(list[str], "function")
            functions = tuple(part.strip() for name in names for part in name.split(","))
        return Scope(folder=base, functions=functions, settings=settings)

    def _check_used(self, settings: Mapping[str, Setting]) -> None:
        for key, setting in settings.items():
            if not setting.used:
                raise setting.error(f"no step has an option `{key}`{did_you_mean(key, self._options)}")

    def _resolve(self, reference: str, scope: Scope, line: int, *, by_name: bool = False) -> Recipe:
        """A name comes before a file, which whoever wrote the repository could call anything."""
        path = scope.folder / reference
        if reference in self.registry:
            return self._codemod(reference, scope, line)
        if reference in builtin_recipes():
            recipe = self._file(builtin_recipes()[reference], scope, line)
            recipe.from_file = False
            return recipe
        if by_name:
            raise scope.error(line, f"unknown codemod `{reference}`{did_you_mean(reference, self.names())}")
        if os.path.isfile(path):
            return self._file(path, scope, line)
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

    def _file(self, path: Path, scope: Scope, line: int) -> Recipe:
        real = path.resolve()
        if real in scope.chain:
            cycle = " -> ".join(p.name for p in (*scope.chain[scope.chain.index(real) :], real))
            raise scope.error(line, f"recipes include each other in a cycle: {cycle}")
        if len(scope.chain) >= MAX_INCLUDE_DEPTH:
            raise scope.error(line, f"includes are nested deeper than the limit of {MAX_INCLUDE_DEPTH}")
        inner = replace(scope, file=shown(path), folder=path.parent, chain=(*scope.chain, real))
        return self._recipe(read_yaml(path, inner.file), inner, path)

    def _recipe(self, node: Yaml, scope: Scope, path: Path) -> Recipe:
        values = top_level(node, scope.file)
        keys = convert(node, RecipeFile, scope.file)
        if not (keys.steps or keys.validate or keys.verify):
            raise scope.error(node.line_of("steps"), "a recipe needs `steps`")
        recipe = Recipe(
            keys.name or path.stem, keys.description.strip(), examples=keys.examples, from_file=True
        )
        scope = replace(scope.narrowed(keys, node), names=(*scope.names, recipe.name))
        steps = items(values["steps"]) if keys.steps else []
        for number, step in enumerate(steps, 1):
            recipe.include(
                self._step(step, scope, recipe.name if len(steps) == 1 else f"{recipe.name}#{number}")
            )
        if "validate" in values:
            specs, recipe.auto = validation(values["validate"], scope, path)
            recipe.specs += specs
        for index, command in enumerate(keys.verify):
            with scope.blaming(items(values["verify"])[index]):
                check_command(command)
        for index, example in enumerate(keys.examples):
            with scope.blaming(items(values["examples"])[index]):
                check_example(example)
        if keys.allow:
            built_in = path in builtin_recipes().values()
            recipe.allowances.append(Allowance(tuple(keys.allow), tuple(recipe.steps), finite=built_in))
        recipe.verify += keys.verify
        recipe.next_steps += listed(keys.next_steps)
        return recipe

    def _step(self, node: Yaml, scope: Scope, fallback: str) -> Recipe:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise scope.error(node.line, f"more steps than the limit of {MAX_STEPS}, includes counted")
        keys: NamedStep | PatternStep
        if _kind_of_step(node, scope) in ("codemod", "recipe"):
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
            key = repr((keys, [(step.functions, step.globs, step.codemod.options) for step in steps]))
            origin = f"{scope.file}:{line}"
            part.expectations.append(Expectation(name, steps, wanted.min, wanted.max, origin, key))
        return part

    def _named(self, keys: NamedStep, node: Yaml, scope: Scope) -> Recipe:
        assert isinstance(node.value, dict)
        given = node.value["with"].value if keys.options else {}
        assert isinstance(given, dict)
        own = {key: Setting(value, scope.file) for key, value in given.items() if key not in scope.settings}
        inner = replace(scope, settings={**own, **scope.settings})
        if keys.codemod is not None and keys.codemod in self.registry:
            part = self._codemod(keys.codemod, inner, node.line, keys.name)
            part.auto = False  # a recipe says for itself whether it validates
        else:
            line = node.line_of("codemod" if keys.recipe is None else "recipe")
            part = self._resolve(keys.codemod or keys.recipe or "", inner, line, by_name=keys.recipe is None)
        self._check_used(own)
        return part

    def _kind(self, name: str) -> type[Codemod]:
        if name in builtin_recipes():
            raise KernpatchError(f"a codemod has the name of the built-in recipe `{name}`; rename it")
        return self.registry.load(name)

    def _codemod(self, name: str, scope: Scope, line: int, step_name: str | None = None) -> Recipe:
        from msgspec.structs import fields

        kind = self._kind(name)
        values = {}
        for option in fields(kind.Options):
            self._options.add(option.encode_name)
            if setting := scope.settings.get(option.encode_name):
                values[option.name] = setting.read(option.type, option.encode_name)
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
            allowances=[Allowance(tuple(codemod.allow), (step,), finite=True)] if codemod.allow else [],
            examples=list(codemod.examples),
        )


def _kind_of_step(node: Yaml, scope: Scope) -> str:
    keys = list(node.value) if isinstance(node.value, dict) else []
    kinds = [key for key in keys if key in _STEP_KINDS]
    if len(kinds) != 1:
        hints = [f": `{key}` is unknown{hint}" for key in keys if (hint := did_you_mean(key, _STEP_KINDS))]
        cause = "a step is a mapping with exactly one of `codemod`, `match`, `text` and `recipe`"
        raise scope.error(node.line, cause + (hints[0] if hints and not kinds else ""))
    return kinds[0]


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


def _pattern(keys: PatternStep, node: Yaml, scope: Scope, name: str) -> Recipe:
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
    step = Step(name, codemod, names, scope.functions, scope.globs, asserts, bool(keys.once), keys)
    return Recipe(name, steps=[step])
