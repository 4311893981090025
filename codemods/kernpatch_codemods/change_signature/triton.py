"""The whole change for a Triton kernel: its definition, its launches, and the settings that name a parameter."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from kernpatch import CannotEdit, Edit, Function, Node, Project, Site
from kernpatch.analysis.host.python import arguments, parameters
from kernpatch.analysis.launches import TritonUses, triton_uses, unread_uses
from kernpatch.analysis.scalars import c_type
from kernpatch.analysis.triton_values import language_of
from kernpatch.retyping.arguments import describe
from kernpatch_codemods.change_signature import lists, settings, values
from kernpatch_codemods.change_signature.request import Blocked, Change, site


def placed(function: Function, asked: Change) -> Change | None:
    """None if the kernel is as wanted."""
    listed = parameters(function)
    change = asked.placed([it.text for _, it in listed], [bool(it.field("default")) for it, _ in listed])
    if change and change.action == "retype":
        annotation = listed[change.position][0].field("annotation")
        return (
            None if annotation and annotation.children[-1].text == _annotation(function, change) else change
        )
    return change


def _annotation(function: Function, change: Change) -> str:
    kind = c_type(change.text)
    if kind is None:
        return change.text
    language = next(filter(None, map(language_of, function.body.find("Call"))), None)
    if kind.pointer or language is None:
        raise CannotEdit(f"give the annotation as Triton writes it, as in `{change.name}:tl.int64`")
    name = describe(kind, "python")
    return f"{language}.{ {'bool': 'int1', 'bf16': 'bfloat16'}.get(name, name) }"


@dataclass
class TritonPlan:
    """Each method raises `CannotEdit` if some site cannot follow."""

    project: Project
    options: Any
    asked: Change
    selects: Callable[[Function], bool]
    kernels: list[Function]  # the first, and then those that must change with it
    edits: list[Edit] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    launched: bool = False
    _calls: dict[Node, list[Edit]] = field(default_factory=dict)

    def make(self) -> None:
        for each in self.kernels:  # it grows
            self._kernel(each, triton_uses(self.project, each), placed(each, self.asked))

    def _kernel(self, kernel: Function, uses: TritonUses, change: Change | None) -> None:
        if change:
            if uses.untraced and change.action != "retype":
                places = (it.where for it in uses.untraced)
                raise CannotEdit(f"{', '.join(places)}: it is named here, but no launch could be traced")
            if unread := unread_uses(self.project, kernel.name):
                raise CannotEdit("; ".join(f"{it.path}: {it.message}" for it in unread))
            self.edits += _definition(kernel, change)
            self.sites.append(site(kernel.node.field("name") or kernel.node, change.done(kernel.name)))
        named = settings.edits(self.project, kernel, uses.settings, change) if change else []
        self.edits += named
        for call, others in uses.calls:
            edits = self._call(call, kernel, change, bool(named)) if change else []
            self.launched = True
            if self._calls.setdefault(call, edits) != edits:
                raise Blocked(call, "the kernels that this launch starts would need different edits")
            if edits:
                self.edits += edits
                self.sites.append(site(call, "this launch follows"))
                for other in others:
                    self._include(other, call)

    def _include(self, other: Node, call: Node) -> None:
        name = other.text.rpartition(".")[2]
        documents = self.project.documents("python", f"def {name}(") if name.isidentifier() else ()
        found = [it for document in documents for it in document.functions if it.name == name]
        found = [it for it in found if it.node.document is other.document] or found
        if len(found) != 1 or not self.selects(found[0]):
            raise Blocked(
                call, f"this launch may start `{other.text}` too; name both in `function`, or use a glob"
            )
        if found[0] not in self.kernels:
            self.kernels.append(found[0])

    def _call(self, call: Node, kernel: Function, change: Change, is_set: bool) -> list[Edit]:
        """With `is_set`, a decorator or the grid names the parameter."""
        items, given = call.fields("args"), arguments(call)
        count = len(list(takewhile(lambda it: isinstance(it.key, int) and not it.starred, given)))
        names = [name.text for _, name in parameters(kernel)]
        stars = {item.parts[0].kind for item, it in zip(items, given, strict=True) if it.starred}
        last = max((at for at, old in enumerate(change.order) if at != old), default=change.position)
        keyword = next((item for item, it in zip(items, given, strict=True) if it.key == change.name), None)
        appended = change.action == "add" and last == len(names)
        if change.action == "retype" or (change.action == "rename" and keyword is None and "**" not in stars):
            return []
        if "*" in stars and last >= count and not appended and not (keyword and change.action != "add"):
            raise Blocked(call, "this launch passes a `*` list, whose items cannot be counted")
        if change.action == "add":
            return self._add(call, items, count, names, change, "*" in stars)
        if change.action == "order":
            return _reorder(items[:count], names, change.order)
        item = items[change.position] if change.position < count else keyword
        if item is None:
            if "**" in stars and not is_set:
                raise Blocked(call, f"this launch may pass `{change.name}` in a `**` mapping")
            return []
        if change.action == "remove":
            values.require_removable(item.children[-1])
            return lists.remove(item)
        return [call.document.replace(it, change.text) for it in item.fields("keyword")]

    def _add(
        self, call: Node, items: list[Node], count: int, names: list[str], change: Change, starred: bool
    ) -> list[Edit]:
        position = change.position
        if position >= count and not (self.options.value or self.options.python_value):
            return []  # it takes the default
        value = values.for_triton(self.options, call)
        values.require_known(self.project, value, call)
        if position < count or (position == count and not starred and "constexpr" not in change.text):
            return lists.insert(call, items, position, value)
        earlier = (
            at
            for at, it in enumerate(items, 1)
            if all(key.text in names[:position] for key in it.fields("keyword")) and it.parts[0].kind != "**"
        )
        return lists.insert(call, items, max(earlier, default=0), f"{change.name}{_equals(items)}{value}")


def _equals(items: Sequence[Node]) -> str:
    return " = " if any(re.match(r"\w+ = ", item.text) for item in items) else "="


def _reorder(items: Sequence[Node], names: Sequence[str], order: Sequence[int]) -> list[Edit]:
    """`items` are the positional arguments. One that now follows a keyword argument becomes one too."""
    kept = [old for old in order if old < len(items)]
    values.require_movable([item.children[-1] for item in items], kept)
    positional = len(list(takewhile(lambda old: old < len(items), order)))
    return [
        edit
        for at, old in enumerate(kept)
        for edit in lists.move(items[old], items[at], "" if at < positional else f"{names[old]}=")
    ]


def _definition(kernel: Function, change: Change) -> list[Edit]:
    document, items = kernel.node.document, [item for item, _ in parameters(kernel)]
    if not items or any(
        part.text in ("*", "/") or part.text[0] == "*" for part in (items[0].parent or items[0]).parts
    ):
        raise Blocked(kernel.node, "its parameters are not a plain list")
    new = change.name if change.action == "add" else change.text
    if change.action in ("add", "rename") and (clash := next(_mentions(kernel, new), None)):
        raise Blocked(clash, f"`{new}` means something else here")
    if change.action == "add":
        return lists.insert(items[0], items, change.position, change.name if change.type else change.text)
    if change.action == "order":
        return [edit for at, old in enumerate(change.order) for edit in lists.move(items[old], items[at])]
    item, name = parameters(kernel)[change.position]
    if change.action == "retype":
        end = (item.field("annotation") or name).end
        return [document.edit(name.end, end, f": {_annotation(kernel, change)}")]
    if change.action == "rename":
        return [document.replace(it, change.text) for it in _mentions(kernel, change.name)]
    if use := next((it for it in _mentions(kernel, change.name) if it is not name), None):
        raise Blocked(use, f"`{change.name}` is still used")
    return lists.remove(item)


def _mentions(kernel: Function, word: str) -> Iterator[Node]:
    for root in (*kernel.parameters, kernel.body):
        yield from (it for it in root.find("Name") if it.text == word and it.role not in ("attr", "keyword"))
