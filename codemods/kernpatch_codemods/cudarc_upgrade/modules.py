"""Modules that the device kept by name become values."""

import re

from kernpatch import Edit
from kernpatch.analysis.rust import MethodCall, next_call
from kernpatch_codemods.cudarc_upgrade.syntax import File, Unsupported


def to_module(file: File, load: MethodCall) -> tuple[list[Edit], list[MethodCall]]:
    """Binds the module to a variable. Gives the edits, and the calls of `get_func` that now use it."""
    document, label = file.document, load.arguments[1]
    statement = next((n for n in load.node.ancestors() if n.parent and n.parent.kind == "block"), None)
    tail = document.text(load.node.end, statement.end) if statement else ""
    checked = re.fullmatch(r"(?s)\s*(?:\.\s*\w+\(.*\)\s*)?(?:\?|\.\s*unwrap\(\)|\.\s*expect\(.*\))\s*;", tail)
    if statement is None or statement.parent is None or statement.start != load.node.start or not checked:
        raise Unsupported("`load_module` returns the module, and this is not a statement that could keep it")
    if label.kind != "string_literal":
        raise Unsupported("the module's name is computed; keep what `load_module` returns instead")
    block, users = statement.parent, _users(file, load)
    for user in users:
        if not _follows(user, load) or user.name.text != "get_func" or _key(user, 0) != _key(load, 1):
            raise Unsupported("the module is also looked up elsewhere; pass on what `load_module` returns")
    function = load.node.enclosing("function_item") or block
    single = sum(block.contains(other.node) for other in file.calls("load_ptx")) == 1
    named = re.sub(r"\W+", "_", label.text.strip('"').lower()).removesuffix("_module")
    names = [*(["module"] if single else []), f"{named}_module", f"module_{named}"]
    taken = {name.text for name in function.find("identifier")}
    name = next((name for name in names if name not in taken and name.isidentifier()), None)
    if name is None or document.comments_in(load.arguments[0].end, load.node.end):
        raise Unsupported("the module cannot be given a variable without losing a name or a comment")
    close = load.node.end - 1
    trailing = re.search(r",?\s*$", document.text(load.arguments[2].end, close))
    edits = [
        document.insert(statement.start, f"let {'' if users else '_'}{name} = "),
        document.replace(load.name, "load_module"),
        document.edit(load.arguments[0].end, close, trailing[0] if trailing else ""),
    ]
    for user in users:
        edits.append(document.edit(user.node.start, user.arguments[1].start, f"{name}.load_function("))
        following = next_call(user.node)
        if not following or following.name.text not in ("unwrap", "expect"):
            edits.append(document.insert(user.node.end, ".ok()"))  # it gave an `Option`
    return edits, users


def _users(file: File, load: MethodCall) -> list[MethodCall]:
    """The look-ups that may mean this module: not those that follow another load of that name."""
    label, found = load.arguments[1], []
    for document in file.project.documents("rust", "get_func", "has_func"):
        other = File(document, file.project)
        loads = [
            c for c in other.calls("load_ptx") if len(c.arguments) == 3 and c.arguments[1].text == label.text
        ]
        for call in other.calls("get_func", "has_func"):
            asked = call.arguments[0] if len(call.arguments) == 2 else None
            last = next((each for each in reversed(loads) if _follows(call, each)), load)
            if asked and (asked.text == label.text or asked.kind != label.kind) and last.node is load.node:
                found.append(call)
    return found


def _follows(user: MethodCall, load: MethodCall) -> bool:
    """Whether a variable that is bound at `load` can be used at `user` without being moved."""
    for outer in user.node.ancestors():
        if outer is load.node.enclosing("block"):
            return load.node.end <= user.node.start
        if outer.kind == "function_item" or "move" in (part.kind for part in outer.parts):
            break
    return False


def _key(call: MethodCall, position: int) -> tuple[str, str]:
    """The device and the module's name."""
    return call.receiver.text, call.arguments[position].text
