"""Whether C++ code has seen to a tensor's layout: by a check, or by its strides."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal

from kernpatch.analysis.expressions import arguments, callee
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.host.cuda import declarators
from kernpatch.analysis.values import Solver
from kernpatch.syntax.document import Function
from kernpatch.syntax.project import Project

_AWARE = r"is_contiguous|is_non_overlapping_and_dense|strides?\b|sym_strides?\b"
_UNWRAP = re.compile(r"\.\s*value\(\)|\(\s*\*\s*(\w+)\s*\)(?=\s*\.)|^\*")


def unwrapped(code: str) -> str:
    """`code` with `x.value()`, `(*x).` and a leading `*x` as the plain `x`."""
    return _UNWRAP.sub(r"\1", code)


@remembered
def _aware_of(project: Project, function: Function) -> set[str] | None:
    """The names whose layout it asks for. None if it expects another order of dims, which a copy would undo."""
    text = unwrapped(function.body.text)
    if re.search(r"ChannelsLast|suggest_memory_format", text):
        return None
    return set(re.findall(rf"\b(\w+)\s*(?:\.|->)\s*(?={_AWARE}|numel\(\)\s*==\s*1\b)", text))


@remembered
def _given_to(project: Project, function: Function) -> Mapping[str, Mapping[str, None]]:
    """The callees that get each name, on its own or in a list."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for call in function.body.find("call_expression"):
        for argument in arguments(call):
            if re.fullmatch(r"\{?[\w\s,.]*\}?", text := unwrapped(argument.text)):
                for name in re.findall(r"[\w.]+", text):
                    found[name][callee(call)] = None
    return found


@remembered
def _aliases(project: Project, function: Function) -> Mapping[str, list[str]]:
    """The other names of each variable, as from `auto bias = bias_.value();`."""
    found = defaultdict(list)
    for alias, name in re.findall(r"\b(\w+)\s*=\s*\*?(\w+)\s*;", unwrapped(function.body.text)):
        found[name].append(alias)
    return found


class Checks:
    """One for a repository: `project.index(Checks)`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._checkers = Solver(self._checks_through)

    def in_function(self, function: Function, name: str) -> bool:
        aware = _aware_of(self.project, function)
        names = (name, *_aliases(self.project, function).get(name, ()))
        return aware is None or any(
            each in aware or self._is_given_to_check(function, each) for each in names
        )

    def rejects(self, function: Function, name: str) -> bool:
        """Whether the function raises unless `name` is contiguous."""
        text = unwrapped(function.body.text)
        if re.search(rf"\b{name}\s*=[^=;]*\bcontiguous\(", text):
            return False
        asserted = re.search(rf"(CHECK|ASSERT|assert)\w*\s*\([^;]*\b{name}\s*(\.|->)\s*is_contiguous", text)
        return bool(asserted) or self._is_given_to_check(function, name)

    def _is_given_to_check(self, function: Function, name: str) -> bool:
        given = _given_to(self.project, function)
        return any(map(self._checkers.holds, (*given.get(name, ()), *given.get(f"{name}_arg", ()))))

    def _checks_through(self, name: str) -> Iterator[str | Literal[True]]:
        """True if a macro or function looks at the layout of its argument; then the checks that it calls."""
        bodies = self._bodies(name)
        if (
            (re.search(r"(?i)contig|TensorInfo", name) and name != "contiguous")
            or any(re.search(_AWARE, body) for body in bodies)
            or (not bodies and name == "CHECK_INPUT")  # by convention, where its header is elsewhere
        ):
            yield True
        for body in bodies:
            yield from re.findall(r"\b(\w*(?i:check|assert)\w*)\s*\(", body)

    def _bodies(self, name: str) -> list[str]:
        if not name.isidentifier():
            return []
        documents = self.project.documents("cuda", f"define {name}")
        bodies = [d.text(*macro.body_span) for d in documents for macro in d.macros if macro.name == name]
        if not bodies and re.search(r"(?i)check|assert|valid|verify", name):
            functions = (m.document.function_at(m.start) for m in declarators(self.project, name))
            bodies = [function.body.text for function in functions if function and function.name == name]
        return bodies
