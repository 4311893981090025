"""The keys of a declarative step. Imports stay light: every recipe load reads this module."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from kernpatch.model.source import Language


class Rule(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A condition on one node. Every key that is given must hold."""

    match: Annotated[
        str | list[str] | None, Meta(description="It matches this pattern, or one of these.")
    ] = None
    pattern: Annotated[str | list[str] | None, Meta(description="ast-grep's name for `match`.")] = None
    kind: Annotated[
        str | list[str] | None,
        Meta(description="It is of this kind, as `kernpatch tree` shows, or one of these."),
    ] = None
    regex: Annotated[str | None, Meta(description="Its text holds this regular expression.")] = None
    has: Annotated["Condition | None", Meta(description="Something below it meets this condition.")] = None
    inside: Annotated["Condition | None", Meta(description="Something around it meets this condition.")] = (
        None
    )
    not_: Annotated["Condition | None", Meta(description="It does not meet this condition.")] = msgspec.field(
        default=None, name="not"
    )
    any: Annotated["list[str | Rule] | None", Meta(description="It meets one of these conditions.")] = None
    all: Annotated["list[str | Rule] | None", Meta(description="It meets all of these conditions.")] = None


# A pattern, a rule, or a list that means any of them.
Condition = str | Rule | list[str | Rule]


class PatternKeys(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A step that finds code by a pattern or by literal text, and edits or reports it."""

    language: Annotated[
        Language | None,
        Meta(description="The language to look in; `cuda` covers C and C++. Optional with `text`."),
    ] = None
    match: Annotated[
        str | list[str] | None,
        Meta(
            description="Code with holes: `$X` is one node, `$$$ARGS` several, `$_` unnamed. A list means any."
        ),
    ] = None
    text: Annotated[
        str | None, Meta(description="Literal text to find, in comments and strings too. Needs `expect`.")
    ] = None
    replace: Annotated[
        str | None, Meta(description="What takes the place of each match. An empty string deletes it.")
    ] = None
    insert_before: Annotated[
        str | None, Meta(description="Statements to put before the statement that holds each match.")
    ] = None
    insert_after: Annotated[
        str | None, Meta(description="Statements to put after the statement that holds each match.")
    ] = None
    space: Annotated[
        Literal["device", "host"] | None, Meta(description="Match only in device code, or only in host code.")
    ] = None
    unless_built_with: Annotated[
        str | None,
        Meta(description="A compiler flag that makes the step needless, such as `--use_fast_math`."),
    ] = None
    where: Annotated[
        dict[str, Condition], Meta(description="Conditions on captures, by their names without the `$`.")
    ] = {}
    inside: Annotated[Condition | None, Meta(description="Something around the match meets this.")] = None
    not_inside: Annotated[Condition | None, Meta(description="Nothing around the match meets this.")] = None
    has: Annotated[Condition | None, Meta(description="Something within the match meets this.")] = None
    not_has: Annotated[Condition | None, Meta(description="Nothing within the match meets this.")] = None
    followed_by: Annotated[Condition | None, Meta(description="The next statement meets this.")] = None
    not_followed_by: Annotated[
        Condition | None, Meta(description="The next statement, if there is one, does not meet this.")
    ] = None
    preceded_by: Annotated[Condition | None, Meta(description="The statement before meets this.")] = None
    not_preceded_by: Annotated[
        Condition | None, Meta(description="The statement before, if there is one, does not meet this.")
    ] = None
    import_: Annotated[
        str | list[str] | None,
        Meta(description="An `#include`, `use` or `import` that each changed file needs. It is added once."),
    ] = msgspec.field(default=None, name="import")
    message: Annotated[
        str | None,
        Meta(
            description="What to say about each match; captures are filled in. Without an edit, it is a finding."
        ),
    ] = None
    allow_side_effects: Annotated[
        bool, Meta(description="Edit also where a capture with side effects would be repeated or dropped.")
    ] = False
    once: Annotated[
        bool,
        Meta(description="The step changes its own result when run again, as swapping two arguments does."),
    ] = False
