"""Which Python code a change reaches, through names and imports."""

import ast
import re
from collections.abc import Collection, Iterable, Sequence

from kernpatch.analysis.host.modules import Jit, Module, Modules, names_in
from kernpatch.model.source import encode


def closure(
    module: Module, roots: list[ast.AST], jits: bool = True, classes: bool = True
) -> dict[ast.AST, Module]:
    """With the definitions of all that they name. A class may be an enum, but what its methods use is left out."""
    found = dict.fromkeys(roots, module)
    queue = list(roots)
    for node in queue:
        for home, definition in (
            it for name in sorted(names_in(node)) for it in found[node].definitions(name)
        ):
            is_class, is_jit = isinstance(definition, ast.ClassDef), Jit(home, definition) in home.jits  # type: ignore[arg-type]
            holds_it = is_class and any(it in getattr(definition, "body", ()) for it in roots)
            if definition not in found and (jits or not is_jit) and (classes or not holds_it):
                found[definition] = home
                queue += [] if is_class else [definition]
    return found


def fingerprint(nodes: Iterable[ast.AST]) -> frozenset[str]:
    """Their code, without comments and layout."""
    return frozenset(map(ast.dump, nodes))


def touched(old: Modules, new: Modules, changed: Sequence[str], library: bytes) -> list[str]:
    """The `changed` files, and those with a name that now leads to other code.

    In a file that does not match `library`, only constants are followed.
    """
    fresh, unused = set[str](), set[str]()
    for path in changed:
        then, now = old.readable(path), new.readable(path)
        fresh |= {name for name, _ in _meanings(then) ^ _meanings(now)}
        unused |= {name for name, _ in _meanings(now)} - {name for name, _ in _meanings(then)}
    # A name that a module gains is used only by changed files, unless it hides another through `import *`.
    unused -= {name for path in changed for name, _ in _meanings(old.readable(path))}
    found, names = dict.fromkeys(changed), set[str]()
    while fresh:
        names |= fresh
        users = [
            it
            for it in new.project.sources(*fresh)
            if it.language == "python"
            and (
                it.path in found
                or b"import *" in it.data
                or any(encode(name) in it.data for name in fresh - unused)
            )
        ]
        fresh = set()
        for source, module in ((it, new.readable(it.path)) for it in users):
            if module and (
                leads := {it for it in names_in(module.tree) if _leads_to(module, it, names, found)}
            ):
                found[module.path], all_kinds = None, re.search(library, source.data)
                own = ((name, it) for name, nodes in module.defined.items() for it in nodes)
                own = (it for it in own if all_kinds or isinstance(it[1], ast.Assign | ast.AnnAssign))
                reached = {name for name, it in own if leads & names_in(it)}
                fresh |= reached - names | (reached & unused if module.path not in changed else set())
                unused -= fresh
    return list(found)


def _meanings(module: Module | None) -> set[tuple[str, str]]:
    imported = {(name, str(own)) for name, own in module.imports.items()} if module else set()
    return imported | {
        (name, ast.dump(it)) for name, own in (module.defined.items() if module else ()) for it in own
    }


def _leads_to(module: Module, dotted: str, names: set[str], homes: Collection[str]) -> bool:
    meant = {dotted.rpartition(".")[2], *(it.rpartition(".")[2] for it in module.imports.get(dotted, ()))}
    return not meant.isdisjoint(names) and (
        module.path in homes or any(home.path in homes for home, _ in module.definitions(dotted))
    )
