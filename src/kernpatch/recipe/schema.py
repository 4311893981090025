"""The keys of a recipe file. `kernpatch schema` is generated from these structs."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from kernpatch.codemod import Example
from kernpatch.model.verdict import Verdict
from kernpatch.steps.schema import PatternKeys

VERSION = 1

Count = Annotated[int, Meta(ge=0)]


class Range(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    min: Count = 0
    max: Count | None = None


Name = Annotated[str | None, Meta(description="What reports and `kernpatch: ignore[...]` comments call it.")]
Functions = Annotated[str | list[str], Meta(description="Only inside these functions: names or globs.")]
Expect = Annotated[Count | Range | None, Meta(description="How many sites it must change or find.")]
Files = Annotated[str | list[str], Meta(description="Globs from the root of the files to work on.")]
Exclude = Annotated[str | list[str], Meta(description="Globs from the root of the files to leave out.")]


class NamedStep(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A step that runs a codemod or another recipe."""

    codemod: Annotated[str | None, Meta(description="A name from `kernpatch list`.")] = None
    recipe: Annotated[str | None, Meta(description="A built-in recipe, or a path from this file.")] = None
    options: dict[str, Any] = msgspec.field(name="with", default_factory=dict)
    name: Name = None
    function: Functions = []
    expect: Expect = None
    files: Files = []
    exclude: Exclude = []


class PatternStep(PatternKeys, frozen=True, kw_only=True):
    """A step that matches code or literal text."""

    name: Name = None
    function: Functions = []
    expect: Expect = None
    files: Files = []
    exclude: Exclude = []


class Requirement(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    program: str | None = None
    file: str | None = None


class Command(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One of the project's own build or test commands."""

    run: Annotated[str, Meta(min_length=1, description='Shell text. The patched files reach it as "$@".')]
    name: str | None = None
    cwd: Annotated[str, Meta(description="Relative to the root.")] = "."
    env: dict[str, str] = {}
    timeout: Annotated[float, Meta(gt=0, description="In seconds.")] = 1800
    requires: Annotated[
        str | Requirement | list[str | Requirement],
        Meta(description="`gpu`, a program or a file. Without it the command is skipped."),
    ] = []
    on_failure: Literal["rollback", "warn"] = "rollback"
    expect_output: Annotated[str | list[str], Meta(description="Regexes that the output must hold.")] = []
    reject_output: Annotated[str | list[str], Meta(description="Regexes that it must not hold.")] = []
    before: Annotated[Literal["fails"] | None, Meta(description="It must fail on the unpatched tree.")] = None


class RecipeFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A kernpatch recipe."""

    version: Annotated[int, Meta(ge=1)] = VERSION
    name: Name = None
    description: str = ""
    files: Files = []
    exclude: Exclude = []
    steps: list[Any] = []  # each is a NamedStep or a PatternStep, told apart by its keys
    validate: Any = None  # `auto`, false, or a list of entries
    allow: Annotated[list[Verdict], Meta(description="Verdicts that this change earns on purpose.")] = []
    verify: list[Command] = []
    next_steps: Annotated[str | list[str], Meta(description="Shown after a successful run.")] = []
    examples: list[Example] = []


def listed(value: Any) -> tuple[Any, ...]:
    """The items of a key that takes one item or a list."""
    return tuple(value) if isinstance(value, list) else (value,)
