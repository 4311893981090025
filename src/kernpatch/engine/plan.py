"""Running a recipe's steps, in memory, each on the result of the one before."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from kernpatch.engine.changeset import FILES, GENERATED, ChangeSet, Coverage, Note, Tally
from kernpatch.engine.expect import missed, missing_functions
from kernpatch.engine.generated import Generated, spares_generated
from kernpatch.engine.ignores import ignored_spans
from kernpatch.engine.scan import Scan, damage, edits_of, sites_of
from kernpatch.engine.scanner import Scanner
from kernpatch.engine.splice import Conflict, FileChange, ordered
from kernpatch.model.outcome import NEAR_MISS, Covered, Edit, Finding, Fix, Outcome, Present, Refusal, Site
from kernpatch.model.source import Source, decode
from kernpatch.recipe.model import Expectation, Globs, Recipe, Step
from kernpatch.syntax.document import Span
from kernpatch.syntax.project import Project

# Shown one fix, as notes and as what it alone would do to each file; answers whether it may land.
Review = Callable[[Sequence[Note], Sequence[FileChange]], bool]


class Selection(Struct, frozen=True):
    """The part of a repository that a run works on."""

    paths: Sequence[str]
    links: Mapping[str, Sequence[str]] = {}  # other names that lead to a path
    lines: Mapping[str, Collection[int]] | None = None  # only sites on these lines
    is_new: Callable[[Step, Note], bool] = lambda step, note: False  # and those that a change elsewhere made
    closed: Globs = Globs()  # excluded: not even a fix that spans files may edit it
    expects: bool = True  # False when this is too small a part of the code to check `expect`
    # Whether an earlier run met this and its result is untouched. The code alone cannot show that where a
    # refusal remains, or where a later step rewrote the result.
    met_before: Callable[[Expectation], bool] = lambda expectation: False
    held: Mapping[tuple[str, int], str] = {}  # original lines, each with why no fix may edit it


def plan(
    recipe: Recipe,
    project: Project,
    selection: Selection,
    *,
    review: Review | None = None,
    progress: Callable[[int, int, str], None] | None = None,
    contain: bool = True,
    cache: Path | None = None,
) -> ChangeSet:
    """What `recipe` does to `project`. With `errors` in the result, none of it may be written."""
    scanner = Scanner(recipe.steps, contain=contain, cache=cache, progress=progress)
    planner = _Planner(
        recipe, selection, ChangeSet(project, project), review, scanner, Generated(project.snapshot)
    )
    for step in recipe.steps:
        if not planner.run(step):
            break
    return planner.finish()


def _place(note: Note) -> tuple[str, int, int]:
    return note.path, note.line, note.column


class _Planner(Struct):
    recipe: Recipe
    selection: Selection
    result: ChangeSet
    review: Review | None
    scanner: Scanner
    generated: Generated
    tallies: dict[Step, Tally] = {}
    declined: bool = False  # after a "no" in review, counts no longer describe the code
    ignored: dict[str, list[Span]] = {}  # for the step under way
    functions: dict[str, dict[int, str]] = {}  # likewise
    changed: set[Site] = set()  # likewise: two fixes may share a site in a helper

    def run(self, step: Step) -> bool:
        """Run one step. False if its edits cannot be made."""
        tally = self.tallies[step] = Tally(step.name)
        expected = [e for e in self.recipe.expectations if step in e.steps]
        counting = bool(expected) and self.selection.expects
        paths = [
            p for p in self.selection.paths if any(map(step.covers, (p, *self.selection.links.get(p, ()))))
        ]
        scans = self.scan(step, paths, counting or bool(self.recipe.specs))
        self.ignored, self.changed = {}, set()
        self.functions = {each.path: each.functions for each in scans}
        found = dict.fromkeys(outcome for each in scans for outcome in each.outcomes)
        self.count(step, [outcome for outcome in found if isinstance(outcome, Covered)])
        outcomes = [outcome for outcome in found if not isinstance(outcome, Covered)]
        fixes = [
            outcome for outcome in outcomes if self.record(step, outcome, tally) and isinstance(outcome, Fix)
        ]
        if self.selection.expects and not outcomes and not expected:
            self.explain_silence(step, paths)
        project = self.result.after
        if not self.land(step, fixes, {each.path: each.sound for each in scans}):
            return False
        for expectation in expected if counting and not self.declined else ():
            if expectation.steps[-1] is step and (
                miss := missed(
                    expectation, self.tallies, project, self.selection.paths, self.selection.met_before
                )
            ):
                self.result.errors.append(miss)
        return True

    def scan(self, step: Step, paths: Sequence[str], counting: bool) -> list[Scan]:
        project, languages = self.result.after, step.codemod.languages
        files, unread = {}, []
        for path in paths:
            if "cuda" in languages or project.snapshot.language(path) in languages:  # any file may embed CUDA
                data = project.snapshot.read(path)
                if data is None:
                    unread.append(Note(path, 1, step.name, "the file could not be read"))
                else:
                    files[path] = data
        self.pass_over_generated(step, files)
        scans = self.scanner.scans(step, project, files, counting=counting)
        refused = [Note(it.path, 1, step.name, it.unread) for it in scans if it.unread]
        self.result.skipped += unread + refused
        self.result.crashes += [f"`{step.name}` crashed on {it.path}" for it in scans if it.failed]
        self.result.coverage.append(Coverage(step.name, FILES, len(files) - len(refused), unread + refused))
        return scans

    def pass_over_generated(self, step: Step, files: dict[str, bytes]) -> None:
        """A step that follows launches still reads them: a launch there may not fit its kernel."""
        if not spares_generated(step) or step.codemod.follows_launches:
            return
        gaps = []
        for path in list(files):
            if (sign := self.generated.sign(path)) and step.codemod.wants(files[path]):
                gaps.append(Note(path, 1, step.name, f"it is generated ({sign}): change what writes it"))
                del files[path]
        if gaps:
            self.result.coverage.append(Coverage(step.name, GENERATED, 0, gaps))

    def count(self, step: Step, seen: Sequence[Covered]) -> None:
        for subject in dict.fromkeys(it.subject for it in seen):
            same = [it for it in seen if it.subject == subject]
            gaps = sorted((self.note(step, it.site) for it in same if it.missed), key=_place)
            self.result.coverage.append(Coverage(step.name, subject, len(same) - len(gaps), gaps))

    def explain_silence(self, step: Step, paths: Sequence[str]) -> None:
        """A step that finds nothing because of a typo must not look like a clean run."""
        if not paths and any(globs.files for globs in step.globs):
            wanted = ", ".join(glob for globs in step.globs for glob in globs.files)
            self.result.warnings.append(f"no source file matches {wanted} (globs start at the root)")
        elif hint := missing_functions(step, self.result.after, paths):
            self.result.warnings.append(hint)

    def record(self, step: Step, outcome: Outcome, tally: Tally) -> bool:
        """Enter an outcome in the result. False if it was left out."""
        result = self.result
        if isinstance(outcome, Present):
            tally.present += 1
            result.shared += outcome.shared
            result.present.add(outcome.site.path)
            return True
        notes = [self.note(step, site) for site in sites_of(outcome)]
        if isinstance(outcome, Finding):
            notes = [self.note(step, outcome.site, tuple(self.note(step, s) for s in outcome.related))]
        if not self.on_wanted_lines(step, outcome, notes):
            return False
        if self.is_ignored(step, outcome):
            if isinstance(outcome, Fix):
                result.skipped += self.refused(step, outcome, "a `kernpatch: ignore` comment covers it")
            return False
        if isinstance(outcome, Fix):
            if reason := self.out_of_bounds(step, outcome):
                tally.refused += 1
                result.skipped += self.refused(step, outcome, reason)
                return False
            if self.review and not self.review(notes, self.preview(outcome)):
                self.declined = True
                result.skipped += self.refused(step, outcome, "declined in review")
                return False
            fresh = [
                note for note, site in zip(notes, outcome.sites, strict=True) if site not in self.changed
            ]
            self.changed.update(outcome.sites)
            tally.changed += len(fresh)
            result.changes += fresh
            if self.recipe.allowances:
                result.edited.setdefault(step, set()).update(self.lines_of(outcome, inserted=True))
            result.shared += outcome.shared
        elif isinstance(outcome, Finding):
            tally.findings += 1
            result.findings += notes
        elif isinstance(outcome, Refusal):
            tally.refused += 1
            result.skipped += notes
        else:
            result.remarks += notes
        return True

    def refused(self, step: Step, fix: Fix, reason: str) -> list[Note]:
        return [self.note(step, Site(site.path, site.offset, reason)) for site in fix.sites[:1]]

    def change(self, path: str) -> FileChange:
        if path not in self.result.files:
            source = self.result.before.snapshot.source(path)
            assert source is not None, path
            self.result.files[path] = FileChange(
                source, source.data
            )  # `finish` drops those left as they were
        return self.result.files[path]

    def note(self, step: Step, site: Site, related: tuple[Note, ...] = ()) -> Note:
        change = self.change(site.path)
        source, offset = change.before, change.original_offset(site.offset)
        line = source.line(offset)
        start = source.line_starts[line - 1]
        column = 1 + (
            len(decode(source.data[start:offset]).lstrip("\ufeff"))
            if offset - start < 2000
            else offset - start
        )
        function = self.functions.get(site.path, {}).get(site.offset)
        return Note(site.path, line, step.name, site.message, column, function, related)

    def on_wanted_lines(self, step: Step, outcome: Outcome, notes: Sequence[Note]) -> bool:
        lines = self.selection.lines
        if lines is None or any(note.line in lines.get(note.path, ()) for note in notes):
            return True
        if any(line in lines.get(path, ()) for path, line in self.lines_of(outcome)):
            return True
        return isinstance(outcome, Fix | Finding) and any(self.selection.is_new(step, it) for it in notes)

    def lines_of(self, outcome: Outcome, inserted: bool = False) -> Iterator[tuple[str, int]]:
        """The original lines that it edits or points to."""
        spans = [(s.path, s.offset, s.offset) for s in getattr(outcome, "related", ())]
        spans += [
            (e.path, e.start, max(e.end - 1, e.start))
            for e in getattr(outcome, "edits", ())
            if inserted or e.end > e.start
        ]
        for path, *ends in spans:
            change = self.change(path)
            first, last = (change.before.line(change.original_offset(offset)) for offset in ends)
            yield from ((path, line) for line in range(first, last + 1))

    def is_ignored(self, step: Step, outcome: Outcome) -> bool:
        places = [(site.path, site.offset) for site in sites_of(outcome)]
        if isinstance(outcome, Fix):
            places += [(edit.path, edit.start) for edit in outcome.edits if edit.end > edit.start]
        for path, offset in places:
            if path not in self.ignored:
                document = self.result.after.document(path)
                self.ignored[path] = ignored_spans(document, step.names) if document else []
            if any(start <= offset < end for start, end in self.ignored[path]):
                return True
        return False

    def out_of_bounds(self, step: Step, fix: Fix) -> str | None:
        """The reason, if a fix reaches a line or another file that must stay as it is."""
        held = self.selection.held
        if (
            reason := next((held[line] for line in self.lines_of(fix, inserted=True) if line in held), None)
            if held
            else None
        ):
            return reason
        for path in {edit.path for edit in fix.edits}.difference(self.functions):
            if any(globs.excludes(path) for globs in (self.selection.closed, *step.globs)):
                return f"the fix would also have to edit {path}, which is excluded"
        for path in sorted({edit.path for edit in fix.edits}) if spares_generated(step) else ():
            if sign := self.generated.sign(path):
                return f"the fix would have to edit {path}, which is generated ({sign})"
        return None

    def preview(self, fix: Fix) -> list[FileChange]:
        changes = []
        for path, edits in edits_of([fix]).items():
            change = self.change(path)
            now = Source(path, change.after, change.before.language)
            changes.append(FileChange(now, now.data).edited(ordered(edits)))
        return changes

    def land(self, step: Step, fixes: Sequence[Fix], sound: Mapping[str, list[Edit]]) -> bool:
        edited: dict[str, FileChange] = {}
        for path, wanted in edits_of(fixes).items():
            try:
                edits = ordered(wanted)
            except Conflict as conflict:
                first, second = (
                    self.note(step, Site(path, e.start, "")) for e in (conflict.first, conflict.second)
                )
                cause = f"`{step.name}` has two edits that conflict, on lines {first.line} and {second.line}"
                self.result.errors.append(f"{path}:{first.line}: {cause}")
                continue
            change = edited[path] = self.change(path).edited(edits)
            document = self.result.after.document(path)
            assert document is not None
            if edits != sound.get(path) and (offset := damage(document, change.after, edits)) is not None:
                line = change.before.line(change.original_offset(offset))
                text = decode(change.after[change.after.rfind(b"\n", 0, offset) + 1 :].partition(b"\n")[0])
                cause = f"`{step.name}` would leave code that does not parse: {text.strip()[:120]}"
                self.result.errors.append(f"{path}:{line}: {cause}")
                del edited[path]
        if len(edited) < len({edit.path for fix in fixes for edit in fix.edits}):
            return False
        if edited:
            self.result.files.update(edited)
            self.result.after = self.result.after.changed({path: it.after for path, it in edited.items()})
        return True

    def finish(self) -> ChangeSet:
        result = self.result
        result.files = {p: c for p, c in sorted(result.files.items()) if c.after != c.before.data}
        if not result.errors:  # steps that undo each other change nothing
            result.changes = result.changes if result.files else []
        for notes in (result.changes, result.findings, result.skipped, result.remarks):
            notes.sort(key=_place)
        # What is close to one step's pattern may be the match of another's.
        patched = set(map(_place, result.changes))
        left = (n for n in result.skipped if not (n.message.endswith(NEAR_MISS) and _place(n) in patched))
        result.skipped = list({(_place(n), n.message): n for n in left}.values())
        result.warnings = list(dict.fromkeys(result.warnings))
        result.shared = list(dict.fromkeys(result.shared))
        result.tallies = list(self.tallies.values())
        return result
