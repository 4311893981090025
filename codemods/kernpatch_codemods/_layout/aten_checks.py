"""Whether C++ code has seen to a tensor's layout: by a check, by its strides, or in every caller."""

import re

from kernpatch import Function, Node, Project
from kernpatch_codemods._layout.pointers import Pointers, callee_name, declared_name

_AWARE = r"is_contiguous|is_non_overlapping_and_dense|strides?\b|sym_strides?\b"
_CONTIGUOUS = re.compile(r".*\.contiguous|(torch|at)::(empty|zeros|ones|full|arange|rand|randn)", re.DOTALL)


def _is_made_contiguous(expression: str) -> bool:
    """Whether the last call of `expression` copies or allocates."""
    while (bare := re.sub(r"\([^()]*\)", "", expression)) != expression:
        expression = bare
    return bool(_CONTIGUOUS.fullmatch(expression.strip()))


class Checks:
    """One for a repository: `project.index(Checks)`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.pointers = project.index(Pointers)
        self._checkers: dict[str, bool] = {}

    def in_function(self, function: Function, name: str) -> bool:
        if re.search(r"ChannelsLast|suggest_memory_format", function.body.text):
            return True  # it expects another order of dims, which a copy would undo
        if re.search(rf"\b{name}\s*(\.|->)\s*({_AWARE}|numel\(\)\s*==\s*1\b)", function.body.text):
            return True
        for call in function.body.find("call_expression"):
            arguments = call.children[-1]
            direct = any(
                re.fullmatch(rf"\{{?[\w\s,]*\b{name}(_arg)?\b[\w\s,]*\}}?", a.text)
                for a in arguments.children
            )
            if direct and self._is_checker(callee_name(call)):
                return True
        return False

    def _is_checker(self, name: str) -> bool:
        """Whether a macro or function looks at the layout of its argument, itself or through another."""
        if name not in self._checkers:
            self._checkers[name] = False  # for one that leads back here
            bodies = self._bodies(name)
            called = {
                word for body in bodies for word in re.findall(r"\b(\w*(?i:check|assert)\w*)\s*\(", body)
            }
            self._checkers[name] = (
                bool(re.search(r"(?i)contig|TensorInfo", name) and name != "contiguous")
                or any(re.search(_AWARE, body) for body in bodies)
                or any(self._is_checker(word) for word in called)
                or (not bodies and name == "CHECK_INPUT")  # by convention, where its header is elsewhere
            )
        return self._checkers[name]

    def _bodies(self, name: str) -> list[str]:
        if not name.isidentifier():
            return []
        documents = self.project.documents("cuda", f"define {name}")
        bodies = [d.text(*macro.body_span) for d in documents for macro in d.macros if macro.name == name]
        if not bodies and re.search(r"(?i)check|assert|valid|verify", name):
            declared = (m for m in self.pointers.mentions(name) if m.role == "declarator")
            functions = (m.document.function_at(m.start) for m in declared)
            bodies = [function.body.text for function in functions if function and function.name == name]
        return bodies

    def by_callers(self, function: Function, position: int, depth: int = 0) -> bool:
        """Whether the function is only called from C++, and always with a contiguous tensor."""
        uses = [m for m in self.pointers.mentions(function.name) if m.role != "declarator"]
        calls = [use.parent for use in uses if use.role == "function" and use.parent]
        # A binding of this name in another file is that of a wrapper there.
        bound = [use for use in uses if use.role != "function" and use.document is function.node.document]
        if not calls or bound or depth > 3:
            return False
        return all(self._is_contiguous(call.children[-1].children[position:], depth) for call in calls)

    def _is_contiguous(self, arguments: list[Node], depth: int) -> bool:
        if not arguments or _is_made_contiguous(arguments[0].text):
            return True
        argument = arguments[0]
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
