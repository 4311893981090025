"""Where a C++ variable may change, or be used, without its function showing it."""

import re
from collections.abc import Iterator, Mapping, Sequence

from kernpatch.analysis.control import macro_words
from kernpatch.analysis.declarations import Use, Variable
from kernpatch.analysis.expressions import argument_position, callee
from kernpatch.analysis.facts import remembered, unit_of
from kernpatch.analysis.scopes import is_in_scope
from kernpatch.analysis.symbols import Symbols
from kernpatch.analysis.text import macro_code
from kernpatch.analysis.types import Types
from kernpatch.syntax.document import Document, Macro
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_SWAPS = ("swap", "tie")
_DEEPEST = 4  # of macros within macros


def hidden_writes(types: Types, variable: Variable) -> Iterator[Node]:
    """The places besides its `definitions`: an address or a reference is taken, or a call or a macro may set it."""
    project, escapes = types.symbols.project, set(types.scopes.escapes(variable))
    for use in (it for it in variable.uses if not it.depth):
        if (use in escapes and not variable.dimensions) or _is_written_by_another(project, use):
            yield use.node
    for macro in macros_naming(project, types.function.body, variable.name):
        if is_in_scope(variable, macro) and macro_sets(project, macro.document, macro.text, variable.name):
            yield macro


def any_hidden_writes(types: Types, variable: Variable) -> Iterator[Node]:
    """With those to the elements of an array, and the places where it becomes a pointer."""
    yield from hidden_writes(types, variable)
    escapes = set(types.scopes.escapes(variable))
    for use in (it for it in variable.uses if variable.dimensions and it.access != "unevaluated"):
        if use.depth < variable.depth or use in escapes or _is_written_by_another(types.symbols.project, use):
            yield use.node


def _is_written_by_another(project: Project, use: Use) -> bool:
    parent, position = use.place.parent, argument_position(use.place)
    if use.access == "address" or (parent and parent.kind == "gnu_asm_output_operand"):
        return True
    return position is not None and may_write(project, *position)


def may_write(project: Project, call: Node, index: int, depth: int = 0) -> bool:
    """Whether a function or a macro may set the variable that it is given as that argument."""
    if callee(call) in _SWAPS or references(project, call, index):
        return True
    macros = project.index(Symbols).macros(call.document, callee(call)) if depth < _DEEPEST else ()
    return any(_sets(project, it, name, depth) for it in macros for name in (it.parameters or ())[index:][:1])


def references(project: Project, call: Node, index: int) -> list[Variable]:
    """The parameters that may take that argument as a reference, and write to it."""
    wanted = (it for found in project.index(Symbols).callees(call) for it in found.parameters[index:][:1])
    return [it for it in wanted if it.is_mutable_reference and "&&" not in it.declarator.text]


def macro_sets(project: Project, document: Document, macro: str, name: str, depth: int = 0) -> bool:
    """Whether it, or a macro in it, may set a variable that it is not given."""
    for it in project.index(Symbols).macros(document, macro) if depth < _DEEPEST else ():
        if name not in (it.parameters or ()) and _sets(project, it, name, depth):
            return True
        inner = {*re.findall(r"\w+", macro_code(it))} - {macro}
        if any(macro_sets(project, document, each, name, depth + 1) for each in inner):
            return True
    return False


def _sets(project: Project, macro: Macro, name: str, depth: int) -> bool:
    """Read on its text, since the body of a macro need not parse."""
    word = rf"(?<![\w.])(?<!->){re.escape(name.strip('. ') or '__VA_ARGS__')}\b"
    assigned = rf"(?<!\*)(?<!\*\(){word}\)*(?:\.\w+)*\s*(?:(?:[-+*/%|&^]|<<|>>)?=(?!=)|\+\+|--)"
    lent = rf"(?:\+\+|--|[(,=]\s*&)\s*\(*{word}"
    if re.search(f"{assigned}|{lent}", macro_code(macro)):
        return True
    mentions = (it for it in (macro.body.find("identifier") if macro.body else ()) if it.text == name)
    return any(may_write(project, *at, depth + 1) for at in map(argument_position, mentions) if at)


def macros_naming(project: Project, scope: Node, name: str) -> Sequence[Node]:
    """The names of the macros in `scope` that reach `name` without being given it, also through further macros."""
    return _free_in_macros(project, scope).get(name, ())


@remembered
def _free_in_macros(project: Project, scope: Node) -> Mapping[str, Sequence[Node]]:
    document, found = scope.document, dict[str, list[Node]]()
    symbols, visible = project.index(Symbols), unit_of(project, document).visible
    words = {*re.findall(r"\w+", scope.text)}
    names = [it for unit in visible for it in words & unit.text.may_define if symbols.macros(document, it)]
    for use in (it for it in scope.walk() if not it.parts and it.text in names) if names else ():
        for word in macro_words(project, document, use.text):
            found.setdefault(word, []).append(use)
    return found
