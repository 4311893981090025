"""Where Triton's autotuner, heuristics and grids name a parameter: `key=["n"]`, `{"BLOCK": 64}`, `meta["n"]`."""

import re
from collections.abc import Iterator, Sequence

from kernpatch import Edit, Function, Node, Project
from kernpatch.analysis.host.imports import assignments
from kernpatch_codemods.change_signature import lists
from kernpatch_codemods.change_signature.request import Blocked, Change


def edits(project: Project, kernel: Function, settings: Sequence[Node], change: Change) -> list[Edit]:
    """Raises `CannotEdit`."""
    for setting in settings if change.action in ("add", "remove", "order") else ():
        if re.search(r"\b(?:do_not_specialize\w*|key)\s*=\s*[\[(][^\])]*(?<![\w\"'])\d", setting.text):
            raise Blocked(setting, "this names parameters by their positions")
    if change.action not in ("rename", "remove"):
        return []
    regions = _regions(project, settings)
    found = list(dict.fromkeys(it for region in regions for it in _named(region, change.name)))
    _require_own(kernel, regions, found)
    if change.action == "rename":
        return [it.document.replace(it, it.text.replace(change.name, change.text, 1)) for it in found]
    entries = list(filter(None, map(_entry, found)))
    for node in found:
        if not any(entry.contains(node) for entry in entries):
            raise Blocked(node, f"`{change.name}` is still used")
    return [edit for entry in entries for edit in lists.remove(entry)]


def _named(region: Node, name: str) -> Iterator[Node]:
    for node in region.find("SimpleString", "Name") if name in region.text else ():
        call = node.enclosing("Call") if node.role == "keyword" else None
        if node.text in (f'"{name}"', f"'{name}'") or (
            node.text == name and call and call.children[0].text == "dict"
        ):
            yield node


def _entry(node: Node) -> Node | None:
    """The item of a list or a mapping that exists only for this parameter."""
    parent = node.parent
    is_key = parent and (parent.kind, node.role) in (("DictElement", "key"), ("Arg", "keyword"))
    return parent if parent and (is_key or parent.kind == "Element") else None


def _regions(project: Project, settings: Sequence[Node]) -> dict[Node, str]:
    """The settings, and the definitions of what they name, each with that name."""
    regions = dict.fromkeys(settings, "")
    pending = list(regions)
    while pending:
        region = pending.pop()
        for name in region.find("Name"):
            if name.role in ("keyword", "target", "name") or not _may_hold_names(name):
                continue
            for definition in assignments(project, name):
                if definition not in regions:
                    regions[definition] = name.text
                    pending.append(definition)
    return regions


def _may_hold_names(name: Node) -> bool:
    """A number in a grid, such as the `n` of `cdiv(n, 64)`, is not followed."""
    call = name.enclosing("Call", "Lambda", "BinaryOperation")
    in_sum = call is not None and (
        call.kind == "BinaryOperation" and name.role != "func" and "[" not in call.text
    )
    return not (in_sum and not re.search(r"(?i)config|key", name.text))


def _require_own(kernel: Function, regions: dict[Node, str], found: Sequence[Node]) -> None:
    """A definition that names the parameter must serve no other kernel."""
    holding = {region for region in regions if any(_within(it, region) for it in found)}
    pending = [region for region in holding if regions[region]]
    while pending:
        region = pending.pop()
        document, scope = region.document, region.enclosing("FunctionDef")
        if scope is None and document is not kernel.node.document:
            raise Blocked(region, f"`{regions[region]}` names the parameter, and other files may use it")
        for use in filter(None, map(document.node_at, document.find_words(regions[region]))):
            if use.kind != "Name" or use.role in ("keyword", "attr") or (scope and not scope.contains(use)):
                continue
            users = [it for it in regions if _within(use, it)]
            if not users:
                raise Blocked(use, f"`{regions[region]}` names the parameter, and is used here too")
            pending += [it for it in users if regions[it] and it not in holding]
            holding.update(users)


def _within(node: Node, region: Node) -> bool:
    return node.document is region.document and region.contains(node)
