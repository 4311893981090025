"""Which kernels of one name are definitions of one kernel, and which are overloads."""

import re

from kernpatch.analysis.kernels import Kernel, find_kernels
from kernpatch.analysis.scalars import c_base
from kernpatch.syntax.project import Project


def family(project: Project, kernel: Kernel) -> list[Kernel]:
    """The definitions of one kernel: the one that names its parameters, then those in other `#if` arms, then its
    explicit specializations."""
    alike = [it for it in namesakes(project, kernel) if len(it.parameters) == len(kernel.parameters)]
    if len(alike) < 2 or kernel.macros:
        return [kernel]
    special = list(filter(is_specialization, alike))
    arms: dict[object, list[Kernel]] = {}
    for it in sorted(alike, key=lambda it: sum(not parameter.name for parameter in it.parameters)):
        if it not in special and not it.macros:
            arms.setdefault((it.document, len(it.template), *overload_types(it)), []).append(it)
    templates = [members for members in arms.values() if members[0].template]
    for it in special:
        near = [members for members in templates if members[0].unit.meets(it.unit)] or templates
        if len(near) == 1:
            near[0].append(it)
    return next((members for members in arms.values() if kernel in members), [kernel])


def namesakes(project: Project, kernel: Kernel) -> list[Kernel]:
    return [it for it in find_kernels(project, kernel.name) if it.qualified == kernel.qualified]


def is_specialization(kernel: Kernel) -> bool:
    function = None if kernel.template else kernel.function
    holder = function.node.parent if function else None
    return holder is not None and re.match(r"template\s*<\s*>", holder.text) is not None


def overload_types(kernel: Kernel) -> list[str]:
    return [plain_type(it.spelling) for it in kernel.parameters]


def plain_type(spelling: str) -> str:
    """As it tells overloads apart."""
    return "const " * ("const" in spelling.rpartition("*")[0]) + c_base(spelling) + "*" * spelling.count("*")
