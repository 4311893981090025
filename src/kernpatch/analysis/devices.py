"""Whether the device has been chosen when host code runs: in its function, or by each caller in C++ or Python."""

import re
from collections.abc import Callable, Iterator

from kernpatch.analysis.checks import reaches
from kernpatch.analysis.expressions import arguments, callee
from kernpatch.analysis.facts import unit_of
from kernpatch.analysis.mentions import callers_of
from kernpatch.analysis.text import code_of
from kernpatch.analysis.trials import is_trial
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_SETS = re.compile(r"(?i)(cuda|device|hip|gpu)\w*guard|set_?device\b")
_ASSERTS = re.compile(r"(CHECK|ASSERT)\w*\s*\([^;]*current_device\s*\(")
_SETS_IN_PYTHON = re.compile(r"cuda\.device(_of)?\s*\(|(?i:device_(of|guard|ctx|context))")
_LEVELS = 6


def sets_device(project: Project, function: Function, end: int | None = None) -> bool:
    """Whether its body, up to `end`, sets the device or insists on it, itself or through a macro."""
    document = function.node.document
    code = code_of(document, function.body.start, end or function.body.end)
    if _SETS.search(code) or _ASSERTS.search(code):
        return True
    macros = unit_of(project, document).macros.keys() & set(re.findall(r"\w+", code))
    return any(_SETS.search(" ".join(reaches(project, document, name))) for name in macros)


def callers_set_device(
    project: Project, function: Function, will_set: Callable[[Function], bool], levels: int = _LEVELS
) -> bool:
    """Whether it has callers, and the device is set on the way from each. `will_set` adds functions that count."""

    def is_set(site: Node) -> bool:
        if bound := _bound_name(site):
            uses = list(_python_calls(project, bound))
            return bool(uses) and all(map(_is_set_in_python, uses))
        user = site.document.function_at(site.start)
        if user is None:
            return False
        by_autograd = user.name == "backward" and any("AutogradContext" in p.text for p in user.parameters)
        if by_autograd or sets_device(project, user, site.start) or will_set(user):
            return True
        return levels > 0 and callers_set_device(project, user, will_set, levels - 1)

    sites = callers_of(project, function)
    return bool(sites) and all(map(is_set, sites))


def _bound_name(site: Node) -> str | None:
    """The `name` of `m.def("name", &site)`."""
    call = site.enclosing("call_expression") if site.kind != "call_expression" else None
    while call and callee(call).isupper():  # `TORCH_FN(site)`
        call = call.enclosing("call_expression")
    found = re.match(r'"(\w+)', arguments(call)[0].text) if call and callee(call) in ("def", "impl") else None
    return found[1] if found else None


def _python_calls(project: Project, name: str) -> Iterator[Node]:
    for source in project.sources(f".{name}(", suffixes=(".py",)):
        document = None if is_trial(source.path) else project.document(source.path)
        for offset in document.find_words(f".{name}(") if document else ():
            if document and not document.comments_in(offset, offset) and (node := document.node_at(offset)):
                yield node


def _is_set_in_python(call: Node) -> bool:
    document = call.document
    for outer in call.ancestors():
        body = outer.field("body") if outer.kind in ("With", "FunctionDef") else None
        if body and _SETS_IN_PYTHON.search(document.text(outer.start, body.start)):
            return True
        if body and outer.kind == "FunctionDef":
            return "set_device(" in document.text(body.start, call.start)
    return False
