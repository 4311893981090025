"""The kernels that Rust and Python code launches in another way than it did."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set

from kernpatch.analysis.kernels import Kernel
from kernpatch.analysis.launches import Launch, kernels_of, launches_in
from kernpatch.model.source import decode
from kernpatch.syntax.document import Function
from kernpatch.syntax.project import Project
from kernpatch.validate.select.sites import signature

_CONSTANT = re.compile(rb"\b([A-Z][A-Z\d_]+)\s*(?::[^=\n]*)?=(?!=)")


def relaunched(before: Project, after: Project, paths: Sequence[str]) -> Iterator[Kernel]:
    """In the changed files, and in those that name a helper or a constant that changed."""
    hosts = [it for it in paths if after.snapshot.language(it) in ("rust", "python")]
    names = {name for path in hosts for name in _changed_names(before, after, path)}
    users = (source.path for name in sorted(names) for source in after.sources(name, suffixes=(".rs", ".py")))
    for path in dict.fromkeys((*hosts, *users)):
        if after.snapshot.source(path) and before.snapshot.read(path) is not None:
            old = set(map(_identity, launches_in(before, path)))
            for launch in launches_in(after, path):
                if _identity(launch) not in old:
                    yield from kernels_of(after, launch)


def _identity(launch: Launch) -> object:
    return launch.kernel, signature(launch), frozenset(launch.hints.asked.values())


def _changed_names(before: Project, after: Project, path: str) -> set[str]:
    """With the file's functions that use those."""
    old, document = before.snapshot.read(path), after.document(path)
    if old is None or document is None:
        return set()
    lines = set(document.source.data.splitlines()) - set(old.splitlines())
    names = {decode(name) for line in lines for name in _CONSTANT.findall(line)}
    text = decode(old)
    names |= {it.name for it in document.functions if it.node.text not in text}
    return with_users(names, document.functions)


def with_users(names: Set[str], functions: Iterable[Function]) -> set[str]:
    """With those of the functions that use one, directly or not."""
    found, used = set(names), [(it.name, set(re.findall(r"\w+", it.body.text))) for it in functions]
    while more := {name for name, words in used if not found.isdisjoint(words)} - found:
        found |= more
    return found
