"""Whether C++ code has seen to a tensor's layout: by a check, by its strides, or in every caller."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal

from kernpatch.analysis.expressions import arguments, callee
from kernpatch.analysis.facts import remembered
from kernpatch.analysis.host.cuda import declarators, declared_name, mentions
from kernpatch.analysis.values import Solver
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_AWARE = r"is_contiguous|is_non_overlapping_and_dense|strides?\b|sym_strides?\b"
_CONTIGUOUS = re.compile(r".*\.contiguous|(torch|at)::(empty|zeros|ones|full|arange|rand|randn)", re.DOTALL)


def _is_made_contiguous(expression: str) -> bool:
    """Whether the last call of `expression` copies or allocates."""
    while (bare := re.sub(r"\([^()]*\)", "", expression)) != expression:
        expression = bare
    return bool(_CONTIGUOUS.fullmatch(expression.strip()))


@remembered
def _aware_of(project: Project, function: Function) -> set[str] | None:
    """The names whose layout it asks for. None if it expects another order of dims, which a copy would undo."""
    text = function.body.text
    if re.search(r"ChannelsLast|suggest_memory_format", text):
        return None
    return set(re.findall(rf"\b(\w+)\s*(?:\.|->)\s*(?={_AWARE}|numel\(\)\s*==\s*1\b)", text))


@remembered
def _given_to(project: Project, function: Function) -> Mapping[str, Mapping[str, None]]:
    """The callees that get each name, on its own or in a list."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for call in function.body.find("call_expression"):
        for argument in arguments(call):
            if re.fullmatch(r"\{?[\w\s,]*\}?", argument.text):
                for name in re.findall(r"\w+", argument.text):
                    found[name][callee(call)] = None
    return found


class Checks:
    """One for a repository: `project.index(Checks)`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._checkers = Solver(self._checks_through)

    def in_function(self, function: Function, name: str) -> bool:
        aware = _aware_of(self.project, function)
        if aware is None or name in aware:
            return True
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

    def by_callers(self, function: Function, position: int, depth: int = 0) -> bool:
        """Whether the function is only called from C++, and always with a contiguous tensor."""
        uses = [m for m in mentions(self.project, function.name) if m.role != "declarator"]
        calls = [use.parent for use in uses if use.role == "function" and use.parent]
        # A binding of this name in another file is that of a wrapper there.
        bound = [use for use in uses if use.role != "function" and use.document is function.node.document]
        if not calls or bound or depth > 3:
            return False
        return all(self._is_contiguous(arguments(call)[position:], depth) for call in calls)

    def _is_contiguous(self, given: list[Node], depth: int) -> bool:
        if not given or _is_made_contiguous(given[0].text):
            return True
        argument = given[0]
        caller, name = argument.document.function_at(argument.start), argument.text
        if caller is None or argument.kind != "identifier":
            return False
        assigned = re.findall(
            rf"\b{name}\s*=(?!=)\s*([^;]*);", argument.document.text(caller.body.start, argument.start)
        )
        if assigned:
            like = re.match(r"(?:torch|at)::\w+_like\(\s*(\w+)", assigned[-1])
            return bool(_is_made_contiguous(assigned[-1]) or (like and self.in_function(caller, like[1])))
        names = [declared.text if (declared := declared_name(p)) else "" for p in caller.parameters]
        return self.in_function(caller, name) or (
            name in names and self.by_callers(caller, names.index(name), depth + 1)
        )
