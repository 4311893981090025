"""A loaded recipe, with its includes flattened."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from kernpatch.codemod import Codemod, Example
from kernpatch.model.errors import KernpatchError
from kernpatch.model.verdict import Verdict
from kernpatch.recipe.schema import Command
from kernpatch.steps.schema import PatternKeys

if TYPE_CHECKING:
    from kernpatch.recipe.spec import Spec

MAX_GLOBS = 10_000


def glob_problem(glob: str) -> str | None:
    """Why this cannot be one of `files` or `exclude`, if it cannot."""
    bare = glob.removeprefix("!").removeprefix("./").strip()
    if not bare or ".." in bare.split("/") or any(part.endswith("\\") for part in bare.split("/")):
        return f"`{glob}` is not a glob below the root"
    try:
        expanded([glob])
    except KernpatchError as error:
        return str(error)
    return None


def expanded(globs: Iterable[str]) -> list[str]:
    """With each `{a,b}` spelt out, as a shell does."""
    pending = list(globs)[::-1]
    done: list[str] = []
    while pending:
        glob = pending.pop()
        if choice := re.search(r"\{([^{}]*,[^{}]*)\}", glob):
            head, tail = glob[: choice.start()], glob[choice.end() :]
            pending += [head + word + tail for word in reversed(choice[1].split(","))]
            if len(pending) + len(done) > MAX_GLOBS:
                raise KernpatchError(f"`{glob[:80]}` makes more globs than the limit of {MAX_GLOBS:,}")
        else:
            done.append(glob)
    return done


def _matcher(globs: tuple[str, ...]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(glob.removeprefix("./") for glob in expanded(globs)).match_file
    except (ValueError, re.error) as error:
        raise KernpatchError(f"bad glob among {', '.join(globs)}: {error}") from error


class Globs(Struct, frozen=True, dict=True):
    """`files` and `exclude`, in the syntax of .gitignore."""

    files: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @cached_property
    def _matchers(self) -> tuple[Callable[[str], bool], ...]:
        return _matcher(self.files), _matcher(self.exclude)

    def excludes(self, path: str) -> bool:
        return bool(self.exclude) and self._matchers[1](path)

    def covers(self, path: str) -> bool:
        return (not self.files or self._matchers[0](path)) and not self.excludes(path)


class Step(Struct, frozen=True, eq=False):
    name: str
    codemod: Codemod
    names: frozenset[str]  # all that an ignore comment may call it: its own, its codemod's, its recipes'
    functions: tuple[str, ...] = ()
    globs: tuple[Globs, ...] = ()  # its own and those of the recipes around it
    asserts: bool = False  # it only counts matches
    once: bool = False  # it is known to change its own result again
    keys: PatternKeys | None = None  # what a pattern or text step says

    @property
    def literal(self) -> bool:
        """Whether it spells out its wanted form, so that can be counted exactly."""
        return self.keys is not None

    def covers(self, path: str) -> bool:
        return all(globs.covers(path) for globs in self.globs)


class Expectation(Struct, frozen=True):
    name: str
    steps: tuple[Step, ...]  # several for an included recipe
    least: int
    most: int | None
    origin: str  # file:line
    key: str  # all that the step says, by which a later run knows it again

    def met_by(self, count: int) -> bool:
        return count >= self.least and (self.most is None or count <= self.most)

    def __str__(self) -> str:
        if self.most is None:
            return f"at least {self.least}"
        if self.least == self.most:
            return f"exactly {self.most}"
        return f"{self.least} to {self.most}" if self.least else f"at most {self.most}"


class Allowance(Struct, frozen=True):
    """Verdicts that a recipe accepts, for the kernels that its own steps change."""

    verdicts: tuple[Verdict, ...]
    steps: tuple[Step, ...]
    finite: bool = False  # a built-in or a codemod may give up digits, but accepts no new NaN or Inf


class Recipe(Struct):
    name: str
    description: str = ""
    steps: list[Step] = []
    expectations: list[Expectation] = []
    specs: "list[Spec]" = []
    auto: bool = False  # `validate: auto`
    from_file: bool = (
        False  # one that lands whole; the fixes of a built-in that is named by itself are independent
    )
    allowances: list[Allowance] = []
    verify: list[Command] = []
    next_steps: list[str] = []
    examples: list[Example] = []

    @property
    def allow(self) -> list[Verdict]:
        """The verdicts that some part of it accepts."""
        return list(dict.fromkeys(verdict for each in self.allowances for verdict in each.verdicts))

    def include(self, other: "Recipe") -> None:
        """Take over all of `other` but its name and examples."""
        self.steps += other.steps
        self.expectations += other.expectations
        self.specs += other.specs
        self.auto |= other.auto
        self.from_file |= other.from_file
        self.allowances += other.allowances
        self.verify += other.verify
        self.next_steps += other.next_steps
