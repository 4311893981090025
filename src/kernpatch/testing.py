"""Helpers for testing codemods and recipes: source in, exact source out.

A `step` is a codemod's name or class, a step as a dict, or a list of those dicts. `code` is one file's text,
or several files by path. A single text is CUDA unless the step or `language` says otherwise.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernpatch.codemod import Codemod
from kernpatch.codemod.registry import Registry
from kernpatch.engine.changeset import Note
from kernpatch.engine.examples import FILE_NAMES, check_example, plan_in_memory, text_diff
from kernpatch.model.source import Language, decode, encode
from kernpatch.recipe.load import Loader
from kernpatch.recipe.model import Recipe

StepLike = str | type[Codemod] | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Code = str | Mapping[str, str]

_INSTALLED = Registry()


@dataclass(frozen=True)
class Result:
    files: Mapping[str, str]  # every file after the run
    changes: Sequence[Note]  # each has path, line, message, function and related
    findings: Sequence[Note]
    skipped: Sequence[Note]
    remarks: Sequence[Note]
    errors: Sequence[str]  # a missed `expect`, a conflict, or a result that does not parse

    @property
    def text(self) -> str:
        """The only file after the run."""
        (text,) = self.files.values()
        return text


def run(step: StepLike, code: Code, *, language: Language | None = None, **settings: Any) -> Result:
    """Run once. `settings` are `function` and the codemod's options, as for `--set`."""
    recipe = _recipe(step, settings)
    return _run(recipe, _files(code, recipe, language))


def assert_rewrites(
    step: StepLike, before: Code, after: Code, *, language: Language | None = None, **settings: Any
) -> Result:
    """`before` becomes exactly `after`, with CRLF endings too, and a second run changes nothing.

    Of several files, `after` needs to list only those that change.
    """
    recipe = _recipe(step, settings)
    files = _files(before, recipe, language)
    wanted = files | ({next(iter(files)): after} if isinstance(after, str) else dict(after))
    result = _assert_gives(recipe, files, wanted, "the result")
    if wanted != files and not any(step.once for step in recipe.steps):
        _assert_gives(recipe, wanted, wanted, "a second run")
    if all("\r" not in text and "\n" in text for text in files.values()):
        _assert_gives(recipe, _crlf(files), _crlf(wanted), "the result with CRLF endings")
    return result


def assert_unchanged(
    step: StepLike,
    code: Code,
    *,
    refused: str | None = None,
    language: Language | None = None,
    **settings: Any,
) -> Result:
    """`code` stays as it is. With `refused`, a site is left alone for a reason that holds that text."""
    result = assert_rewrites(step, code, code, language=language, **settings)
    reasons = [note.message for note in result.skipped]
    if refused is not None and not any(refused in reason for reason in reasons):
        raise AssertionError(f"no refusal holds {refused!r}; the refusals are {reasons}")
    return result


def assert_examples(step: StepLike) -> None:
    """The codemod or built-in recipe has examples, and each passes as under `kernpatch test`."""
    examples = (Loader(_INSTALLED).describe(step) if isinstance(step, str) else _recipe(step, {})).examples
    if not examples:
        raise AssertionError("there are no examples")
    for number, example in enumerate(examples, 1):
        if failure := check_example(_recipe(step, example.set), example):
            raise AssertionError(f"example {number}: {failure.kind}: {failure.detail}\n{failure.diff()}")


def _recipe(step: StepLike, settings: Mapping[str, Any]) -> Recipe:
    if isinstance(step, str):
        return Loader(_INSTALLED, settings).load(step)
    if isinstance(step, type):
        return Loader(Registry(classes=[step]), settings).load(step.name)
    steps = [step] if isinstance(step, Mapping) else step
    return Loader(_INSTALLED, settings).load_text(json.dumps({"steps": steps}, indent=1, ensure_ascii=False))


def _files(code: Code, recipe: Recipe, language: Language | None) -> dict[str, str]:
    if not isinstance(code, str):
        return dict(code)
    languages = recipe.steps[0].codemod.languages
    return {FILE_NAMES[language or ("cuda" if "cuda" in languages else languages[0])]: code}


def _run(recipe: Recipe, files: Mapping[str, str]) -> Result:
    plan = plan_in_memory(recipe, {path: encode(text) for path, text in files.items()})
    after = files if plan.errors else {**files, **{path: decode(c.after) for path, c in plan.files.items()}}
    return Result(after, plan.changes, plan.findings, plan.skipped, plan.remarks, plan.errors)


def _assert_gives(recipe: Recipe, files: Mapping[str, str], wanted: Mapping[str, str], what: str) -> Result:
    result = _run(recipe, files)
    if result.errors:
        raise AssertionError(f"{what} was rejected: {'; '.join(result.errors)}")
    for path, text in wanted.items():
        if result.files[path] != text:
            reasons = "".join(f"\nleft alone, line {note.line}: {note.message}" for note in result.skipped)
            raise AssertionError(f"{what} differs in {path}:\n{text_diff(text, result.files[path])}{reasons}")
    return result


def _crlf(files: Mapping[str, str]) -> dict[str, str]:
    return {path: text.replace("\n", "\r\n") for path, text in files.items()}
