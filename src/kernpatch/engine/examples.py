"""Running a recipe on code held in memory, and judging it by an example."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from kernpatch.codemod import Example
from kernpatch.engine.changeset import ChangeSet
from kernpatch.engine.plan import Selection, plan
from kernpatch.model.snapshot import Snapshot
from kernpatch.model.source import Language, decode, encode
from kernpatch.recipe.model import Recipe
from kernpatch.syntax.project import Project

FILE_NAMES: Mapping[Language, str] = {"cuda": "example.cu", "rust": "example.rs", "python": "example.py"}

Kind = Literal["missed match", "false match", "wrong result", "not idempotent", "rejected"]


@dataclass(frozen=True)
class Failure:
    kind: Kind
    detail: str
    wanted: str
    got: str

    def diff(self) -> str:
        return text_diff(self.wanted, self.got)


def text_diff(wanted: str, got: str) -> str:
    from difflib import unified_diff

    old, new = (text.replace("\r", "\\r").split("\n") for text in (wanted, got))
    return "\n".join(unified_diff(old, new, "wanted", "got", lineterm=""))


def plan_in_memory(
    recipe: Recipe, files: Mapping[str, bytes], *, expects: bool = True, contain: bool = False
) -> ChangeSet:
    snapshot = Snapshot.of(files)
    selection = Selection([path for path in snapshot.paths if snapshot.language(path)], expects=expects)
    return plan(recipe, Project(snapshot), selection, contain=contain)


def check_example(recipe: Recipe, example: Example) -> Failure | None:
    """Run the recipe twice on the example. An example is a fragment, so globs and `expect` do not apply."""
    recipe = replace(recipe, steps=[replace(step, globs=()) for step in recipe.steps], expectations=[])
    name = FILE_NAMES[example.language]

    def run(code: str) -> tuple[ChangeSet, str]:
        result = plan_in_memory(recipe, {name: encode(code)}, expects=False, contain=True)
        return result, decode(result.after.snapshot.read(name) or b"")

    before = example.before if example.unchanged is None else example.unchanged
    wanted = example.after if example.unchanged is None else example.unchanged
    assert before is not None and wanted is not None
    first, got = run(before)
    reasons = "".join(f"; line {note.line}: {note.message}" for note in first.skipped)
    if first.errors:
        return Failure("rejected", first.errors[0], wanted, got)
    if got.rstrip("\n") != wanted.rstrip("\n"):  # a `|` block ends in a newline and a quoted string does not
        if got == before:
            return Failure("missed match", f"nothing was changed{reasons}", wanted, got)
        if wanted == before:
            return Failure("false match", "this code should have stayed as it is", wanted, got)
        return Failure("wrong result", f"the code changed, but not as wanted{reasons}", wanted, got)
    findings = len(first.findings)
    if example.findings is not None and findings != example.findings:
        kind: Kind = "missed match" if findings < example.findings else "false match"
        return Failure(kind, f"wanted {example.findings} findings, got {findings}", wanted, got)
    if example.findings is None and example.unchanged is not None and findings:
        detail = f"a finding on line {first.findings[0].line}; if it is wanted, say `findings: {findings}`"
        return Failure("false match", detail, wanted, got)
    recipe.steps = [step for step in recipe.steps if not step.once]
    if (again := run(got)[1]) != got:
        detail = "a second run changes the result again; if that is meant, give the step `once: true`"
        return Failure("not idempotent", detail, got, again)
    return None
