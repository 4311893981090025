"""What is worked out once and then shared: a function's scopes and types, a file's macros."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from kernpatch.analysis.macros import Unit, Units
from kernpatch.analysis.types import Types
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

P = ParamSpec("P")
T = TypeVar("T")


class _Answers(dict[Hashable, Any]):
    """A class, so that each view of the project has its own."""

    def __init__(self, project: Project) -> None:
        super().__init__()


def remembered(compute: Callable[Concatenate[Project, P], T]) -> Callable[Concatenate[Project, P], T]:
    """Keeps the results of `compute(project, ...)` in that project. Callers must not change them."""

    @wraps(compute)
    def recall(project: Project, /, *args: P.args, **kwargs: P.kwargs) -> T:
        answers, key = project.index(_Answers), (compute, args, *kwargs.items())
        if key not in answers:
            answers[key] = compute(project, *args, **kwargs)
        return cast(T, answers[key])

    return recall


@remembered
def facts(project: Project, function: Function) -> Types:
    """The function's types, with its `scopes` and the project's `symbols`."""
    return Types(function, project)


def facts_at(project: Project, node: Node) -> Types | None:
    """The `facts` of the function around `node`."""
    function = node.document.function_at(node.start)
    return facts(project, function) if function else None


def unit_of(project: Project, document: Document) -> Unit:
    """The file's macros and headers, read without parsing."""
    return project.index(Units).of(document)
