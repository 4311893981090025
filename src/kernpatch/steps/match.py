"""The step that finds code by a pattern."""

from collections.abc import Iterator, Sequence

from kernpatch.analysis.builds import flag_for
from kernpatch.codemod import Codemod, Context
from kernpatch.model.errors import OptionError, did_you_mean
from kernpatch.model.outcome import NEAR_MISS, Finding, Outcome, Present, Refusal, Remark, Site
from kernpatch.model.source import Language
from kernpatch.pattern.errors import CannotEdit
from kernpatch.pattern.fill import fill_message
from kernpatch.pattern.holes import names_in
from kernpatch.pattern.imports import python_bindings
from kernpatch.pattern.matcher import Match
from kernpatch.pattern.names import spelling
from kernpatch.pattern.near import imported_names, near_misses, outside_the_tree
from kernpatch.pattern.search import Pattern, shortened
from kernpatch.pattern.statements import statement_of
from kernpatch.pattern.template import Template
from kernpatch.steps.actions import Action, Delete, Insert, Replace, check_insertion
from kernpatch.steps.conditions import Conditions, blaming
from kernpatch.steps.fixes import Change, as_fixes, imports_of
from kernpatch.steps.schema import PatternKeys
from kernpatch.steps.space import in_space
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node


class MatchStep(Codemod):
    """Rewrite, report or count the code that matches a pattern."""

    def __init__(self, keys: PatternKeys) -> None:
        super().__init__()
        if keys.language is None:
            raise OptionError("a step with `match` needs `language`: cuda, rust or python", "match")
        if keys.space and keys.language != "cuda":
            raise OptionError("`space` is for `language: cuda`", "space")
        self.keys = keys
        self.language: Language = keys.language
        self.languages = (keys.language,)
        self.patterns = _patterns(keys, keys.language)
        self.name = shortened(self.patterns[0].text)
        self.conditions = Conditions(
            keys, keys.language, frozenset().union(*(p.names for p in self.patterns))
        )
        self.imports = imports_of(keys, keys.language)
        lines = self.imports.splitlines() if keys.language == "python" else []
        self.imported = [binding for line in lines for binding in python_bindings(line)]
        self.action = self._action()
        self.deletes = self.action is not None and self.action.deletes
        self.acts = self.action is not None or keys.message is not None
        results = self.action.results if self.action else ()
        self.searched = [*self.patterns, *(own for own in results if not self._is_wanted(own))]
        if keys.message is not None:
            with blaming("message"):
                self._require_bound([name for name in names_in(keys.message) if name != "_"], "message")

    def _action(self) -> Action | None:
        keys, spell = self.keys, self._spell if self.language == "python" else None
        if keys.replace is not None and not keys.replace.strip():
            return Delete(keys, spell)
        if keys.replace is not None:
            with blaming("replace"):
                return Replace(keys, spell, self.patterns, self._template(keys.replace, "replace"))
        sides = []
        for key, text in (("insert_before", keys.insert_before), ("insert_after", keys.insert_after)):
            with blaming(key):
                sides.append(None if text is None else check_insertion(self._template(text, key)))
        return Insert(keys, spell, *sides) if any(sides) else None

    def _template(self, text: str, key: str) -> Template:
        template = Template(self.language, text)
        self._require_bound(template.names, key)
        return template

    def _require_bound(self, names: Sequence[str], key: str) -> None:
        for name in names:
            if name == "_":
                raise OptionError(f"`{key}` cannot use an unnamed hole; give it a name in `match` too", key)
            for pattern in self.patterns:
                if name not in pattern.names | self.conditions.binds:
                    hint = did_you_mean(f"${name}", (f"${known}" for known in pattern.names))
                    hint = hint or "; write `\\$` for a dollar sign" * (len(name) > 3)
                    raise OptionError(f"`${name}` is not captured by `{shortened(pattern.text)}`{hint}", key)

    def _spell(self, name: str, match: Match) -> str:
        if any(alias.partition(".")[0] == name.partition(".")[0] for alias, _ in self.imported):
            return name
        for alias, path in self.imported:
            if "." in name and f"{name}.".startswith(f"{path}."):
                return alias + name[len(path) :]
        return spelling(name, match.node, {token.text.partition(".")[0] for token in match.form.tokens})

    def _is_wanted(self, result: Pattern) -> bool:
        """Whether each file that holds `result` passes for a pattern anyway, as `__expf` does for `expf`."""
        return any(pattern.may_match(b"\n".join(result.needles)) for pattern in self.patterns)

    def wants(self, data: bytes) -> bool:
        return any(pattern.may_match(data) for pattern in self.searched)

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        found: dict[tuple[int, int], tuple[Pattern, Match]] = {}
        near: dict[Node, Match] = {}
        passed: list[tuple[Pattern, Match]] = []  # matches that a condition turned down
        for pattern in self.patterns:
            matches, unseen = pattern.search(document)
            yield from (Refusal(document.site(*place)) for place in unseen)
            for match in near_misses(pattern, document, matches) if self.acts else ():
                if isinstance(self.action, Delete) and (names := imported_names(match)):
                    matches += names
                else:
                    near[match.node] = match
            for offset, reason in outside_the_tree(pattern, document) if self.action else ():
                if self.conditions.empty and not self.keys.space and context.selects_at(document, offset):
                    yield _doubt(context, document.site(offset, reason))
            for match in matches:
                try:
                    if (match.start, -match.end) not in found and self._selects(match, context):
                        found[match.start, -match.end] = pattern, match
                    elif context.counting and (match.start, -match.end) not in found:
                        passed.append((pattern, match))
                except CannotEdit as error:
                    yield Refusal(document.site(match.start, str(error)))
        ordered = [found[key] for key in sorted(found)]
        if near:
            yield from self._near(context, near, [match for _, match in ordered])
        if passed and isinstance(self.action, Insert):
            # What a first run inserted may be the very thing that `not_followed_by` rules out.
            earlier = [(p, m) for p, m in passed if self._is_counted(m, context) and self.action.can_fill(m)]
            for match in self.action.apply(earlier).present:
                yield Present(document.site(match.start, f"has the wanted form, up to offset {match.end}"))
        if self.action is not None:
            yield from self._edit(document, context, self.action, ordered)
        elif self.imports:
            yield from self._import(document, [match for _, match in ordered])
        else:
            outcome = Present if self.keys.message is None else Finding
            yield from (outcome(self._site(match, "matches")) for _, match in ordered)

    def _near(self, context: Context, near: dict[Node, Match], matches: list[Match]) -> Iterator[Outcome]:
        """The near misses that no pattern of the step matches, and that are not its own results."""
        matched = {statement_of(m.node) if m.node.kind == "ImportAlias" else m.node for m in matches}
        results = self.action.results if self.action else ()
        for node, match in near.items():
            try:
                done = node in matched or any(own.match(node, loose=True) for own in results)
                if done or not self._selects(match, context):
                    continue
            except CannotEdit:
                continue
            reason = f"`{shortened(node.text)}` {NEAR_MISS}"
            yield _doubt(context, node.document.site(node.start, reason))

    def _selects(self, match: Match, context: Context, rewritten: bool = False) -> bool:
        document = match.node.document
        if context.functions and not context.selects_at(document, match.start):
            return False
        if not (self.conditions.empty or self.conditions.hold(match, rewritten=rewritten)):
            return False
        edits = self.action is not None
        if self.keys.space and not in_space(document, match.start, self.keys.space, edits=edits):
            return False
        flag = None if context.functions else self.keys.unless_built_with
        if flag and (build := flag_for(context.project, document.path, flag)):
            raise CannotEdit(f"{build} passes `{flag}`, which makes this needless")
        if edits and document.unparsed_in(match.start, match.end):
            raise CannotEdit("the code here could not be parsed")
        return True

    def _site(self, match: Match, otherwise: str) -> Site:
        message = otherwise if self.keys.message is None else fill_message(self.keys.message.strip(), match)
        return Site(match.node.document.path, match.start, message)

    def _edit(
        self, document: Document, context: Context, action: Action, found: list[tuple[Pattern, Match]]
    ) -> Iterator[Outcome]:
        result = action.apply(found)
        yield from (Refusal(document.site(match.start, reason)) for match, reason in result.refused)
        for match in result.doubtful:
            site = document.site(
                match.start, "it looks like the step's own result; `once: true` changes it too"
            )
            yield _doubt(context, site) if result.changes else Remark(site)
        changes = [
            Change(edits, [self._site(match, action.summary) for match in matches], matches[0].node)
            for edits, matches in result.changes
        ]
        yield from as_fixes(document, changes, self.imports)
        if context.counting:
            finished = [m for own in action.results for m in own.search(document, loose=True).matches]
            for match in (*result.present, *(m for m in finished if self._is_counted(m, context))):
                yield Present(document.site(match.start, f"has the wanted form, up to offset {match.end}"))

    def _is_counted(self, match: Match, context: Context) -> bool:
        try:
            return self._selects(match, context, rewritten=True)
        except CannotEdit:
            return False

    def _import(self, document: Document, matches: list[Match]) -> Iterator[Outcome]:
        """A step with `import` and no edit: one site for each file, or Rust module, that has a match."""
        firsts = {match.node.enclosing("mod_item"): match for match in reversed(matches)}
        for match in reversed(firsts.values()):
            site = self._site(match, f"add `{shortened(self.imports)}`")
            yield from list(as_fixes(document, [Change([], [site], match.node)], self.imports)) or [
                Present(site)
            ]


def _doubt(context: Context, site: Site) -> Outcome:
    """A site that may have been meant. Where `expect` says how many were, it must not fail a second run."""
    return Remark(site) if context.counting else Refusal(site)


def _patterns(keys: PatternKeys, language: Language) -> list[Pattern]:
    if isinstance(keys.match, str):
        with blaming("match"):
            return [Pattern(language, keys.match)]
    if not keys.match:
        raise OptionError("the list of patterns is empty", "match")
    patterns = []
    for index, text in enumerate(keys.match):
        with blaming("match", index):
            patterns.append(Pattern(language, text))
    return patterns
