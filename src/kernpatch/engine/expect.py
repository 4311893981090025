"""Whether steps changed as many sites as their recipe expects."""

import re
from collections.abc import Callable, Mapping, Sequence

from kernpatch.codemod import Context
from kernpatch.engine.changeset import Tally
from kernpatch.model.errors import nearest
from kernpatch.recipe.model import Expectation, Step
from kernpatch.syntax import unreadable
from kernpatch.syntax.document import Function
from kernpatch.syntax.project import Project

_FEW_FILES = 20  # up to this many are all parsed for their function names


def missed(
    expectation: Expectation,
    tallies: Mapping[Step, Tally],
    project: Project,
    paths: Sequence[str],
    met_before: Callable[[Expectation], bool],
) -> str | None:
    """What was wanted and found, if the expectation is not met. Marks the steps that are applied already."""
    steps = expectation.steps
    mine = [tallies[step] for step in steps]
    found = sum(t.changed + t.findings for t in mine) + sum(tallies[s].present for s in steps if s.asserts)
    refused, present = sum(t.refused for t in mine), sum(tallies[s].present for s in steps if not s.asserts)
    covered = [path for path in paths if any(step.covers(path) for step in steps)]
    if not found and not all(step.asserts for step in steps):
        # A codemod cannot tell its own edits from code that was always right, so more is no fault there.
        exact = all(step.literal for step in steps)
        there = present and (expectation.met_by(present) if exact else present >= expectation.least)
        deletes = covered and all(step.codemod.deletes for step in steps)
        shown = not refused and (there or (deletes and not missing_functions(steps[0], project, covered)))
        if shown or met_before(expectation):
            for tally in mine:
                tally.already_applied = True
            return None
    if expectation.met_by(found):
        return None
    plural = "" if str(expectation).endswith(" 1") else "s"
    text = f"{expectation.origin}: `{expectation.name}` expected {expectation} site{plural}, found {found}"
    extra = [f"{refused} refused"] * bool(refused) + [f"{present} in the wanted form already"] * bool(present)
    text += f" ({', '.join(extra)})" if extra else ""
    if not covered:
        return f"{text}; no source file matches its paths and globs"
    if hint := missing_functions(steps[0], project, covered):
        return f"{text}; {hint}"
    if steps[0].functions:
        text += f" in {', '.join(steps[0].functions)}"
        others = _nearest_functions(steps[0], steps[0].functions, project, covered)
        text += f"; nearest other functions: {', '.join(others)}" if others else ""
    return text


def missing_functions(step: Step, project: Project, paths: Sequence[str]) -> str | None:
    """A message, if the step names functions that none of the files has."""
    missing = []
    for wanted in step.functions:
        literal = max(
            re.split(r"\W+", re.sub(r"\[.*?\]", "*", wanted).split("::")[-1].split(".")[-1]), key=len
        )
        context = Context(project, (wanted,))
        if not any(map(context.selects, _functions(step, project, paths, [literal]))):
            missing.append(wanted)
    if not missing:
        return None
    close = _nearest_functions(step, missing, project, paths)
    hint = f"; nearest: {', '.join(close)}" if close else ""
    return f"no function matches {', '.join(f'`{name}`' for name in missing)}{hint}"


def _nearest_functions(
    step: Step, wanted: Sequence[str], project: Project, paths: Sequence[str]
) -> list[str]:
    words = [""]
    if len(paths) > _FEW_FILES:  # narrow by text first, so that a typo does not cost a parse of everything
        calls = (re.findall(rb"(\w+)\s*[(<]", project.snapshot.read(path) or b"") for path in paths)
        names = {name.decode() for found in calls for name in found}
        words = [close for name in wanted for close in nearest(name, names, 5)]
    context = Context(project, tuple(wanted))
    known = {f.name for f in _functions(step, project, paths, words) if not context.selects(f)}
    return list(dict.fromkeys(close for name in wanted for close in nearest(name, known, 3, cutoff=0.0)))


def _functions(step: Step, project: Project, paths: Sequence[str], words: Sequence[str]) -> list[Function]:
    found: list[Function] = []
    for path in paths:
        source = project.snapshot.source(path)
        if source and any(word.encode() in source.data for word in words) and not unreadable(source):
            for document in project.documents_in(path, *step.codemod.languages):
                found += document.functions
    return found
