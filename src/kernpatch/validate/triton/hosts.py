"""The Python functions that may launch a kernel."""

import ast
from collections.abc import Iterator

from kernpatch.analysis.host.modules import Jit, Module, bound_by, module_name, names_in, within
from kernpatch.analysis.trials import is_trial
from kernpatch.syntax.project import Project
from kernpatch.validate.triton.host.sighting import Host


def hosts_in(module: Module) -> Iterator[tuple[Host, list[ast.AST]]]:
    """Those that launch anything, each with its own statements."""
    jitted = {it.node for it in module.jits}
    holders = [
        (module.tree, None),
        *((it, it) for it in ast.walk(module.tree) if isinstance(it, ast.ClassDef)),
    ]
    owners = {it: owner for holder, owner in holders for it in within(holder)}
    functions = (it for it in ast.walk(module.tree) if isinstance(it, ast.FunctionDef) and it not in jitted)
    for function in (None, *functions):
        if any(_is_launch(it) or _hands_on(module, it) for it in within(function or module.tree)):
            own = (it for it in module.tree.body if not isinstance(it, ast.FunctionDef | ast.ClassDef))
            owner = owners.get(function or module.tree)
            members = (it for it in (owner.body if owner else ()) if isinstance(it, ast.Assign))
            yield Host(module, function, owner), [function, *members] if function else [*own]


def _is_launch(node: ast.AST) -> bool:
    called = node.func if isinstance(node, ast.Call) else None
    return isinstance(called, ast.Subscript) or (isinstance(called, ast.Attribute) and called.attr == "run")


def _hands_on(module: Module, node: ast.AST) -> bool:
    """Whether it gives a kernel to a function that launches."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name | ast.Attribute):
        return False
    given = (it for it in (*node.args, *(it.value for it in node.keywords)) if isinstance(it, ast.Name))
    return any(
        module.callee(it) for it in given if it.id in module.defined or it.id in module.imports
    ) and any(_is_launch(it) for _, own in module.definitions(ast.unparse(node.func)) for it in within(own))


def jits_named(module: Module, nodes: list[ast.AST], depth: int = 2) -> Iterator[Jit]:
    """Also through a name such as `tuned = triton.autotune(...)(kernel)`."""
    names = sorted({name for node in nodes for name in names_in(node)})
    last = {it.rpartition(".")[2] for it in names}  # a class holds it, or a function
    yield from (it for it in module.jits if it.node.name in last and it.node.name not in module.defined)
    for home, statement in (it for name in names for it in module.definitions(name)):
        yield from (it for it in home.jits if it.node is statement)
        if depth and isinstance(statement, ast.Assign):
            yield from jits_named(home, [statement.value], depth - 1)


def _users(project: Project, kernel: Jit) -> Iterator[Module]:
    home, name = kernel.module, kernel.node.name
    assignments = (it for own in home.defined.values() for it in own if isinstance(it, ast.Assign))
    aliases = {alias for it in assignments if name in names_in(it.value) for alias in bound_by(it)}
    stem = module_name(home.path).encode()
    yield home
    for source in project.sources(name, *aliases):
        # A file that has a function of that name means its own, unless it names this module too.
        own = f"def {name}(".encode() in source.data and stem not in source.data
        if source.language == "python" and source.path != home.path and not own:
            yield from filter(None, [home.modules.readable(source.path)])


def hosts_of(project: Project, kernel: Jit) -> dict[Host, list[ast.AST]]:
    """The project's own come before those of tests."""
    found = [
        it
        for module in _users(project, kernel)
        for it in hosts_in(module)
        if kernel in jits_named(module, it[1])
    ]
    return dict(sorted(found, key=lambda it: (any(map(is_trial, it[0].key)), it[0].function is None)))


def is_called(project: Project, function: Jit) -> bool:
    """By another jit function."""
    others = (it for module in _users(project, function) for it in module.jits if it != function)
    return any(function in jits_named(it.module, [*it.node.body]) for it in others)
