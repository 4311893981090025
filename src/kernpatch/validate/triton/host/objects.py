"""The functions, classes, modules and kernels that host code names."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kernpatch.analysis.host.modules import Jit, Module


@dataclass(eq=False)
class Scope:
    module: Module
    outer: "Scope | None" = None
    names: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Function:
    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    run: Callable[["Function", list[Any], dict[str, Any]], Any]

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        return self.run(self, list(given), named)

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "lambda")

    def is_marked(self, decorator: str) -> bool:
        return any(ast.unparse(it).endswith(decorator) for it in getattr(self.node, "decorator_list", ()))


@dataclass(frozen=True, eq=False)
class Class:
    module: Module
    node: ast.ClassDef

    @property
    def name(self) -> str:
        return self.node.name


@dataclass(frozen=True)
class Package:
    """A module or a folder of the project, as `importer` spells it."""

    importer: Module
    name: str


@dataclass(frozen=True)
class Library:
    """A part of another package, of which nothing is known."""

    dotted: str

    @property
    def name(self) -> str:
        return self.dotted.replace(".", "_")


@dataclass(frozen=True, eq=False)
class Kernel:
    jit: Jit
    layers: tuple[tuple[str, Any], ...] = ()  # "configs" or "heuristics" with their values, outermost first
    grid: Any = None
    hooks: tuple[str, ...] = ()  # what a tuner does to the arguments between its trials

    @property
    def name(self) -> str:
        return self.jit.node.name
