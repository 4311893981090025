"""The conditions under which code is compiled, and whether some follow from others however a build is set."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from kernpatch.model.source import encode
from kernpatch.preprocess.conditions import Setting, Settings, deciding_arms, holds
from kernpatch.preprocess.tokens import lex, words
from kernpatch.syntax.document import Arm, Document

# What projects call the switch that is on in each build that has CUDA, and the one that is off.
WITH_CUDA = re.compile(
    r"(\w+_)?(WITH|USE|HAVE|HAS|ENABLE|BUILD)_(CUDA|GPU)_*|_*(CUDA|GPU)_(ENABLED?|AVAILABLE|FOUND|SUPPORT)_*"
    r"|(GOOGLE_)?CUDA|__CUDACC__|__NVCC__"
)
WITHOUT_CUDA = re.compile(r"(\w+_)?(CPU_ONLY|(NO|WITHOUT|DISABLE)_(CUDA|GPU))")
_ABSENT = re.compile(r"!\s*defined\W*(\w+)\W*")
_MOST_UNKNOWNS = 8


class Condition(NamedTuple):
    arm: tuple[str, str]  # its keyword and text
    needed: bool  # false for an earlier arm of the same `#if`

    @property
    def directive(self) -> str:
        """The line that opens an `#if` on this condition alone."""
        keyword, text = self.arm[0].removeprefix("el"), self.arm[1]
        if self.needed:
            return f"#{keyword} {text}"
        return {"ifdef": f"#ifndef {text}", "ifndef": f"#ifdef {text}"}.get(keyword, f"#if !({text})")

    def holds(self, settings: Settings) -> bool | None:
        met = holds(self.arm[0], _words(self.arm[1]), settings)
        return None if met is None else met == self.needed


def conditions_at(document: Document, offset: int) -> list[Condition]:
    """What must hold for `offset` to be compiled, outermost first. Include guards are left out."""
    return [
        Condition((arm.keyword, arm.condition), needed)
        for arm, needed in deciding_arms(document, offset)
        if arm.keyword != "else" and not (needed and _is_guard(document, arm))
    ]


def is_guarded(header: Document) -> bool:
    """Whether including it twice is harmless."""
    first = [it.arms[0] for it in header.conditionals[:1] if it.span[0] == header.directives[0][0]]
    once = any(re.match(r"\s*#\s*pragma\s+once", header.text(*it)) for it in header.directives)
    return once or any(_is_guard(header, it) for it in first)


def follows(ways: Iterable[Collection[Condition]], given: Collection[Condition], known: Settings) -> bool:
    """Whether one of `ways` holds whole, in each build in which `given` does."""
    ways = list(ways)
    if any(set(way) <= set(given) for way in ways):
        return True
    arms = {condition.arm for way in ways for condition in way if condition.holds(known) is None}
    # Only a plain switch is tried both ways. A comparison counts as a switch of its own.
    compared = {arm[1] for arm in arms if re.search("[<>=]", arm[1])}
    names = {name for arm in arms if arm[1] not in compared for name in _words(arm[1]) if name.isidentifier()}
    unknowns = sorted(compared | {name for name in names - {"defined"} if known(name) == "unknown"})
    if len(unknowns) > _MOST_UNKNOWNS:
        return False
    for values in product((True, False), repeat=len(unknowns)):
        build = _Build(dict(zip(unknowns, values, strict=True)), known)
        if False not in map(build.meets, given) and not any(all(map(build.meets, way)) for way in ways):
            return False
    return True


def with_cuda(name: str) -> Setting:
    """What is known of a build that has CUDA."""
    return 1 if WITH_CUDA.fullmatch(name) else "undefined" if WITHOUT_CUDA.fullmatch(name) else "unknown"


def without_cuda(name: str) -> Setting:
    return "undefined" if WITH_CUDA.fullmatch(name) else 1 if WITHOUT_CUDA.fullmatch(name) else "unknown"


class _Build(NamedTuple):
    chosen: dict[str, bool]
    known: Settings

    def setting(self, name: str) -> Setting:
        return self.known(name) if name not in self.chosen else 1 if self.chosen[name] else "undefined"

    def meets(self, condition: Condition) -> bool | None:
        text = condition.arm[1]
        if text in self.chosen and not text.isidentifier():
            return self.chosen[text] == condition.needed
        return condition.holds(self.setting)


@lru_cache(maxsize=4096)
def _words(condition: str) -> list[str]:
    return list(words(lex(condition)))


def _is_guard(document: Document, arm: Arm) -> bool:
    """Whether the arm runs only if a name is new, and defines that name."""
    absent = _ABSENT.fullmatch(arm.condition)
    name = arm.condition if arm.keyword == "ifndef" else absent[1] if absent else None
    defined = re.compile(rb"#[ \t]*define[ \t]+%b\b" % re.escape(encode(name))) if name else None
    return defined is not None and defined.search(document.source.data, *arm.body) is not None
