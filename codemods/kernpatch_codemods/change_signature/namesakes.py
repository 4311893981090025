"""What the change comes to for one CUDA kernel, given its prototypes, specializations and overloads."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from kernpatch import CannotEdit, Project
from kernpatch.analysis.kernels import Kernel, find_kernels
from kernpatch.analysis.scalars import c_base
from kernpatch.analysis.signatures import Declaration, declarations_of
from kernpatch_codemods.change_signature import declarations
from kernpatch_codemods.change_signature.request import Blocked, Change


def placed(project: Project, kernel: Kernel, asked: Change) -> Change | None:
    """None if the kernel is as wanted."""
    if (primary := family(project, kernel)[0]) is not kernel:
        change = placed(project, primary, asked)
        return change and _specialized(project, change, primary, kernel)
    names = [it.name for it in kernel.parameters]
    if asked.action == "add" and not asked.type:
        raise CannotEdit(f"`add` needs a C++ type and a name, as in `float {asked.name}`")
    change = asked.placed(names, _defaults(project, kernel) if asked.action in ("add", "order") else ())
    if change is None and asked.action == "add":
        have, wanted = kernel.parameters[names.index(asked.name)], declarations.new_parameter(kernel, asked)
        if not kernel.macros and c_base(have.spelling) != c_base(asked.type) and have.type != wanted.type:
            raise CannotEdit(f"it has `{have.spelling} {have.name}` already")
    done = change and change.action == "retype" and declarations.is_retyped(kernel, change, project)
    return None if done else change


def _defaults(project: Project, kernel: Kernel) -> list[bool]:
    """Which parameters have one, in the definition or in a prototype."""
    listed = (declarations.items_of(it.listing) for it in prototypes(project, kernel) if it.listing)
    given = {at for items in listed for at, item in enumerate(items) if item.field("default_value")}
    return [it.default is not None or at in given for at, it in enumerate(kernel.parameters)]


def _namesakes(project: Project, kernel: Kernel) -> list[Kernel]:
    return [it for it in find_kernels(project, kernel.name) if it.qualified == kernel.qualified]


def _meet(one: Kernel, other: Kernel) -> bool:
    return one.unit in other.unit.visible or other.unit in one.unit.visible


def _is_specialization(kernel: Kernel) -> bool:
    function = None if kernel.template else kernel.function
    holder = function.node.parent if function else None
    return holder is not None and re.match(r"template\s*<\s*>", holder.text) is not None


def family(project: Project, kernel: Kernel) -> list[Kernel]:
    """The definitions of one kernel: the one that names its parameters, then those in other `#if` arms, then its
    explicit specializations."""
    alike = [it for it in _namesakes(project, kernel) if len(it.parameters) == len(kernel.parameters)]
    if len(alike) < 2 or kernel.macros:
        return [kernel]
    special = list(filter(_is_specialization, alike))
    arms: dict[object, list[Kernel]] = {}
    for it in sorted(alike, key=lambda it: sum(not parameter.name for parameter in it.parameters)):
        if it not in special and not it.macros:
            arms.setdefault((it.document, len(it.template), *_types(it, None)), []).append(it)
    templates = [members for members in arms.values() if members[0].template]
    for it in special:
        near = [members for members in templates if _meet(members[0], it)] or templates
        if len(near) == 1:
            near[0].append(it)
    return next((members for members in arms.values() if kernel in members), [kernel])


def prototypes(project: Project, kernel: Kernel) -> Iterator[Declaration]:
    """Its declarations, without those of an overload that takes as many arguments."""
    own = family(project, kernel)
    rivals = [
        it
        for it in _namesakes(project, kernel)
        if it not in own and len(it.parameters) == len(kernel.parameters) and _meet(it, kernel)
    ]
    names = {tuple(parameter.name for parameter in it.parameters) for it in (kernel, *rivals)}
    for found in declarations_of(project, kernel):
        items = declarations.items_of(found.listing) if found.listing else []
        written = [_plain(declarations.type_of(item)) for item in items]
        if found.listing is None or len(names) == 1 or written == _types(kernel, None):
            yield found
        elif all(written != _types(it, None) for it in rivals):
            raise Blocked(found.listing, "which of its overloads this declares is not known")


def takes(project: Project, kernel: Kernel, count: int) -> bool:
    """Whether a call with so many arguments compiles."""
    most = len(kernel.parameters)
    return count == most or (count < most and all(_defaults(project, kernel)[count:]))


def _specialized(project: Project, change: Change, primary: Kernel, kernel: Kernel) -> Change | None:
    """Another definition has its own names for the parameters. A specialization spells out the template's."""
    function, listing = declarations.listing_of(kernel)
    own = change.name if change.action in ("add", "order") else kernel.parameters[change.position].name
    if change.action == "rename":
        return change if own == change.name else None
    head = function.node.field("declarator")
    given = head.field("declarator") if head else None
    listed = next(given.find("template_argument_list"), None) if given else None
    arguments = tuple(it.text for it in listed.children) if listed else ()
    arguments = arguments or tuple(it.name for it in kernel.template)
    types = declarations.template_names(
        primary, Declaration(kernel.document, kernel.offset, listing, arguments)
    )
    text, kind = (declarations.spelled(project, listing, it, types) for it in (change.text, change.type))
    return replace(change, name=own, text=text, type=kind)


def require_distinct(
    project: Project, kernel: Kernel, asked: Change, selects: Callable[[Kernel], bool]
) -> None:
    """The change must not give it the parameters of one of its overloads."""

    def after(it: Kernel) -> list[str]:
        return _types(it, placed(project, it, asked) if selects(it) else None)

    for other in _namesakes(project, kernel):
        rival = _meet(kernel, other) and _types(other, None) != _types(kernel, None)
        if rival and len(other.template) == len(kernel.template) and not _is_specialization(other):
            try:
                theirs = after(other)
            except CannotEdit:
                theirs = _types(other, None)
            if after(kernel) == theirs:
                raise Blocked(declarations.listing_of(other)[1], "it would have this overload's parameters")


def _types(kernel: Kernel, change: Change | None) -> list[str]:
    """As they tell overloads apart."""
    found = [it.spelling for it in kernel.parameters]
    if change and change.action == "order":
        found = [found[at] for at in change.order]
    elif change and change.action != "rename":
        new = [] if change.action == "remove" else [change.type or change.text]
        found[change.position : change.position + (change.action != "add")] = new
    return list(map(_plain, found))


def _plain(spelling: str) -> str:
    return "const " * ("const" in spelling.rpartition("*")[0]) + c_base(spelling) + "*" * spelling.count("*")
