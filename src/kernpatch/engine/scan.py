"""One step on one file. This is the part of a run that worker processes do."""

from collections.abc import Iterable, Iterator
from functools import partial

from msgspec import Struct

from kernpatch.codemod import Context
from kernpatch.engine.splice import Conflict, ordered, splice
from kernpatch.model.errors import KernpatchError
from kernpatch.model.outcome import Edit, Fix, Outcome, Refusal, Site
from kernpatch.model.source import Source
from kernpatch.preprocess.arguments import VISIBLE_MACROS
from kernpatch.recipe.model import Step
from kernpatch.syntax import parse, unreadable
from kernpatch.syntax.damage import new_damage
from kernpatch.syntax.document import Document, Macro
from kernpatch.syntax.project import Project


class Scan(Struct):
    path: str
    outcomes: list[Outcome] = []
    functions: dict[int, str] = {}  # the function at each site, by offset
    sound: list[Edit] = []  # all its edits, if with them it is known to parse no worse
    unread: str | None = None  # why the step could not look at it
    failed: bool = False  # the step broke on it, perhaps by the machine's fault


def sites_of(outcome: Outcome) -> tuple[Site, ...]:
    return outcome.sites if isinstance(outcome, Fix) else (outcome.site,)


def edits_of(fixes: Iterable[Fix]) -> dict[str, list[Edit]]:
    """The edits by file. One that several fixes share lands once; one fix may repeat itself, as in `))`."""
    files: dict[str, list[Edit]] = {}
    seen: set[Edit] = set()
    for fix in fixes:
        for edit in fix.edits:
            if edit not in seen:
                files.setdefault(edit.path, []).append(edit)
        seen.update(fix.edits)
    return files


def damage(document: Document, after: bytes, edits: list[Edit]) -> int | None:
    """The offset in `after` where it parses worse than `document`, if anywhere."""
    return new_damage(document, parse(Source(document.path, after, document.source.language)), edits)


def scan(step: Step, context: Context, path: str, *, contain: bool) -> Scan:
    """With `contain`, a codemod that breaks on this file refuses the file and does not end the run."""
    document = context.project.document(path)
    assert document is not None
    if reason := unreadable(document.source):
        return Scan(path, [Refusal(Site(path, 0, reason))], unread=reason)
    lookup = VISIBLE_MACROS.set(partial(_macros, context.project))
    try:
        return _scan(step, context, document)
    except KernpatchError:
        raise
    except Exception as error:
        if not contain:
            raise
        reason = f"file left alone: the step failed on it with {type(error).__name__}: {error}"
        return Scan(path, [Refusal(Site(path, 0, reason))], unread=reason, failed=True)
    finally:
        VISIBLE_MACROS.reset(lookup)


def _macros(project: Project, document: Document, name: str) -> list[Macro]:
    from kernpatch.analysis.symbols import Symbols  # most patterns never ask

    return project.index(Symbols).macros(document, name)


def _outcomes(step: Step, context: Context, document: Document) -> Iterator[Outcome]:
    yield from step.codemod.run(document, context)
    if step.codemod.follows_launches:
        from kernpatch.analysis.launch_coverage import launch_coverage  # no other step waits for this import

        yield from launch_coverage(context.project, document)


def _scan(step: Step, context: Context, document: Document) -> Scan:
    result = Scan(document.path)
    for part in context.project.documents_in(document.path, *step.codemod.languages):
        for outcome in _outcomes(step, context, part):
            sites = sites_of(outcome)
            local = [site for site in sites if site.path == part.path]
            if context.functions and not isinstance(outcome, Refusal) and len(local) == len(sites):
                if not any(context.selects_at(part, site.offset) for site in local):
                    continue
            elif context.functions and isinstance(outcome, Refusal) and local:
                # A refusal outside every function may stand for code that could not be parsed.
                offset = local[0].offset
                if part.function_at(offset) and not context.selects_at(part, offset):
                    continue
            result.outcomes.append(outcome)
            for site in local:
                if function := part.function_at(site.offset):
                    result.functions[site.offset] = function.qualified
    own = edits_of(o for o in result.outcomes if isinstance(o, Fix)).get(document.path)
    if own:
        try:
            edits = ordered(own)
        except Conflict:
            return result  # reported once the step's fixes are put together
        if damage(document, splice(document.source.data, edits), edits) is None:
            result.sound = edits
    return result
