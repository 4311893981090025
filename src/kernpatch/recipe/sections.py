"""The parts of a recipe file beside its steps: version, `validate`, `verify` and `examples`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kernpatch.codemod import Example
from kernpatch.model.errors import OptionError, RecipeError, did_you_mean
from kernpatch.recipe.convert import convert
from kernpatch.recipe.schema import VERSION, Command, RecipeFile, listed
from kernpatch.recipe.scope import Scope, shown
from kernpatch.recipe.yamltree import Yaml, read_yaml

if TYPE_CHECKING:
    from kernpatch.recipe.spec import Spec


def items(node: Yaml) -> list[Yaml]:
    return node.value if isinstance(node.value, list) else [node]


def top_level(node: Yaml, file: str) -> dict[str, Yaml]:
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


def validation(node: Yaml, scope: Scope, path: Path) -> "tuple[list[Spec], bool]":
    if isinstance(node.value, str):
        if node.value not in ("auto", "true", "false"):
            hint = did_you_mean(node.value, ["auto"])
            raise scope.error(node.line, f"`validate` is `auto`, `false` or a list of entries{hint}")
        return [], node.value != "false"
    from kernpatch.recipe.commas import rejoined
    from kernpatch.recipe.spec import Entry, Spec, check_entry

    specs = []
    for item in items(rejoined(node)):
        entry = convert(item, Entry, scope.file, "validate")
        with scope.blaming(item):
            check_entry(entry, path.parent)
        specs.append(Spec(entry, path, item.line))
    return specs, False


def check_command(command: Command) -> None:
    for key in ("expect_output", "reject_output"):
        for pattern in listed(getattr(command, key)):
            try:
                re.compile(pattern)
            except re.error as error:
                raise OptionError(f"`{key}` is not a valid regex: {error}", key) from error
    for name in command.env:
        if not name or "=" in name:
            raise OptionError(f"`{name}` cannot name an environment variable", "env", name)


def check_example(example: Example) -> None:
    pair = example.before is not None and example.after is not None
    if pair == (example.unchanged is not None) or (not pair and (example.before or example.after)):
        raise OptionError("an example has `before` and `after`, or `unchanged`")


def load_specs(path: Path) -> "list[Spec]":
    """The `validate:` list of a spec or recipe file. A recipe's `allow` goes into each entry."""
    from msgspec.structs import replace as replace_fields

    scope = Scope(shown(path), path.parent)
    node = read_yaml(path, scope.file)
    if isinstance(node.value, list):
        return validation(node, scope, path)[0]
    values = top_level(node, scope.file)
    allow = convert(node, RecipeFile, scope.file).allow
    if "validate" not in values:
        raise scope.error(node.line, "a spec file needs a `validate:` list")
    specs = validation(values["validate"], scope, path)[0]
    return [replace(s, entry=replace_fields(s.entry, allow=[*s.entry.allow, *allow])) for s in specs]
