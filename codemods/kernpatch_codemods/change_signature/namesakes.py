"""What the change comes to for one CUDA kernel, given its prototypes, specializations and overloads."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from kernpatch import CannotEdit, Project
from kernpatch.analysis.declarations import without_void
from kernpatch.analysis.kernels import Kernel
from kernpatch.analysis.overloads import (
    family,
    is_specialization,
    namesakes,
    overload_types,
    plain_type,
)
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
    listed = (without_void(it.listing.children) for it in prototypes(project, kernel) if it.listing)
    given = {at for items in listed for at, item in enumerate(items) if item.field("default_value")}
    return [it.default is not None or at in given for at, it in enumerate(kernel.parameters)]


def prototypes(project: Project, kernel: Kernel) -> Iterator[Declaration]:
    """Its declarations, without those of an overload that takes as many arguments."""
    own = family(project, kernel)
    rivals = [
        it
        for it in namesakes(project, kernel)
        if it not in own and len(it.parameters) == len(kernel.parameters) and it.unit.meets(kernel.unit)
    ]
    names = {tuple(parameter.name for parameter in it.parameters) for it in (kernel, *rivals)}
    for found in declarations_of(project, kernel):
        items = without_void(found.listing.children) if found.listing else []
        written = [plain_type(declarations.type_of(item)) for item in items]
        if found.listing is None or len(names) == 1 or written == overload_types(kernel):
            yield found
        elif all(written != overload_types(it) for it in rivals):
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

    for other in namesakes(project, kernel):
        rival = kernel.unit.meets(other.unit) and overload_types(other) != overload_types(kernel)
        if rival and len(other.template) == len(kernel.template) and not is_specialization(other):
            try:
                theirs = after(other)
            except CannotEdit:
                theirs = overload_types(other)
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
    return list(map(plain_type, found))
