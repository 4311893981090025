"""Which parameter of the patched kernel stands for which of the original."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache

from kernpatch.analysis.host.pointers import Pointers
from kernpatch.analysis.kernels import kernels_in
from kernpatch.analysis.launches import Argument, Launch
from kernpatch.syntax.project import Project
from kernpatch.validate.cases.layout import Slot, Unplannable, is_float, layout_of, of_scalars, stays_empty
from kernpatch.validate.cases.program import Program
from kernpatch.validate.cuda.types import KernelRef, plain_name
from kernpatch.validate.select.sites import Site, launcher

# A functor that is made on the spot. Its template arguments are those of the kernel's instantiation.
_MADE = re.compile(r"^([\w:]+)<[^<>\d]*>(?:\(\)|\{\})$")
_ITEMS = 8  # of an array that the host is not seen to fill; enough for the sizes of a tensor


def passed(launch: Launch, program: Program) -> dict[str, Argument]:
    """What a launch gives each slot. Those are missing of which it says nothing."""
    places = {it.name: index for index, it in enumerate(program.binary.parameters)}
    arguments = launch.arguments if launch.arguments and len(launch.arguments) <= len(places) else ()

    @cache
    def part(owner: str, path: tuple[str | int, ...]) -> Argument | None:
        if not path:
            return arguments[places[owner]] if places[owner] < len(arguments) else None
        whole = part(owner, path[:-1])
        if whole is None or whole.member is None:
            return None
        return (
            whole.member(path[-1])
            if isinstance(path[-1], str) or whole.members or path[-1] < _ITEMS
            else None
        )

    found = {name: part(it.owner, it.path) for name, it in program.slots.items() if not it.symbol}
    return {name: argument for name, argument in found.items() if argument}


def _complete(site: Site, before: Program, after: Program) -> bool:
    """Whether it passes as many arguments as each version takes."""
    sides = (site.before, before), (site.after, after)
    return all(len(launch.arguments or ()) == len(program.binary.parameters) for launch, program in sides)


def comparable(sites: Sequence[Site], before: Program, after: Program) -> Sequence[Site]:
    """A new site cannot launch an original that takes other parameters."""
    alike = list(before.slots) == list(after.slots)
    return [it for it in sites if alike or it.before is not it.after] or sites


def new_names(
    before: Program, after: Program, sites: Sequence[Site], stated: Collection[str]
) -> dict[str, str]:
    """The original's name for each patched parameter or field that has another. `stated` are the spec's names."""
    old, new = before.binary.parameters, after.binary.parameters
    old_names, names = [p.name for p in old], [p.name for p in new]
    if site := next((it for it in comparable(sites, before, after) if _complete(it, before, after)), None):
        by_site = _as_passed(before, after, site)
        renamed = {after.slots[name].owner for name in by_site}
        if not stated or (len(old) != len(new) and renamed.isdisjoint(stated)):
            return by_site
    if len(old) != len(new) or (stated and set(old_names) == set(names)):
        return {}
    if set(old_names) == set(names):  # the host is not seen to follow a reordering, so places count
        alike = all(a.type == b.type for a, b in zip(old, new, strict=True))
        return _differing(names, old_names) if alike else {}
    return _differing([n for n in names if n not in old_names], [n for n in old_names if n not in names])


def _as_passed(before: Program, after: Program, site: Site) -> dict[str, str]:
    """Pair the slots that get the same from the host, then those that are called alike, then the rest by place."""
    old, new = ([it for it in program.slots.values() if not it.symbol] for program in (before, after))
    given = passed(site.before, before), passed(site.after, after)

    def value(slot: Slot, side: int) -> str:
        argument = given[side].get(slot.name)
        if argument is None:
            return slot.name
        return argument.value.text if argument.value and not slot.is_buffer else argument.source

    places = [{slot.name: place for place, slot in enumerate(side)} for side in (old, new)]
    permuted = sorted(value(it, 0) for it in old) == sorted(value(it, 1) for it in new)
    keys: list[Callable[[Slot, int], object]] = [
        lambda slot, side: (slot.name, value(slot, side)),
        lambda slot, side: value(slot, side) if slot.is_buffer or permuted else slot.name,
        lambda slot, _: slot.name,
        lambda slot, side: value(slot, side),
        lambda slot, _: slot.name.rpartition(".")[2],
        lambda slot, side: (
            (places[side][slot.name], slot.type.element) if slot.is_buffer else (side, slot.name)
        ),
    ]
    partners: dict[str, str] = {}
    for key in keys:
        waiting: dict[object, list[Slot]] = {}
        for slot in old:
            waiting.setdefault((slot.is_buffer, key(slot, 0)), []).append(slot)
        for slot in new:
            if same := waiting.get((slot.is_buffer, key(slot, 1))):
                partners[slot.name] = same.pop(0).name
        taken = set(partners.values())
        old, new = [it for it in old if it.name not in taken], [it for it in new if it.name not in partners]
    for buffers in (True, False):
        gone, come = ([it.name for it in side if it.is_buffer == buffers] for side in (old, new))
        if len(gone) == len(come):
            partners |= dict(zip(come, gone, strict=True))
    taken = set(partners.values())
    partners |= {it.name: f"{it.name}_new" for it in new if it.name in taken and it.name not in partners}
    return _differing(list(partners), list(partners.values()))


def _differing(names: Sequence[str], partners: Sequence[str]) -> dict[str, str]:
    return {name: partner for name, partner in zip(names, partners, strict=True) if name != partner}


def regrouped(before: Program, after: Program) -> frozenset[str]:
    """The buffers that hold the same scalars in vectors of another length, as `float*` and `float4*` do."""
    pairs = ((old, after.slots.get(name, old)) for name, old in before.slots.items())
    return frozenset(
        old.name
        for old, new in pairs
        if old.type.kind == new.type.kind == "pointer" and old is not new and not _alike(old, new, False)
        if of_scalars(old).type.element and _alike(of_scalars(old), of_scalars(new), False)
        if layout_of(old).planes[0].dtype == layout_of(new).planes[0].dtype
    )


def unpaired(program: Program, other: Program) -> list[Slot]:
    """Those that one version reads and the other lacks."""
    alone = (slot for name, slot in program.slots.items() if not (slot.symbol or name in other.slots))
    return [slot for slot in alone if _is_read(program, slot)]


def only_read(project: Project, path: str, ref: KernelRef, slot: Slot) -> bool:
    """Whether the kernel is seen never to write through this pointer."""
    if slot.type.const or slot.path:
        return slot.type.const
    uses = [
        project.index(Pointers).of_parameter(node)
        for kernel in kernels_in(project, path)
        if kernel.name == plain_name(ref) and kernel.function
        for node, parameter in zip(kernel.function.parameters, kernel.parameters, strict=False)
        if parameter.name == slot.name
    ]
    return bool(uses) and all(use == "read" for use in uses)


def is_scratch(slot: Slot, original: Program, sites: Sequence[Site]) -> bool:
    """Whether each host function makes that buffer for one launch, and does no more with it than free it."""
    for site in sites:
        launch, function = site.before, launcher(site.before)
        argument = passed(launch, original).get(slot.name)
        if not (function and argument and argument.node) or launch.via or site.is_repeated:
            return False
        name = re.split(r"\W", argument.source)[0]
        earlier = launch.document.text(function.body.start, launch.node.start)
        later = launch.document.text(launch.node.end, function.body.end)
        word = rf"(?<![\w.>]){re.escape(name)}\b"
        made = rf"{word}\s*=\s*(?:torch|at)::(?:empty|zeros|full)|cudaMalloc\w*\([^;,]*&\s*{word}"
        declared = rf"\w[\s*]+{word}\s*[=;]"
        harmless = rf"{made}|\w[\s*]+{word}\s*(?:=\s*(?:nullptr|NULL|0))?;|cuda(?:Free|Memset)\w*\(\s*{word}"
        if not (re.search(made, earlier) and re.search(declared, earlier)):
            return False
        if re.search(word, re.sub(harmless, "", earlier + later)):
            return False  # another variable may point into it, or another call read it
    return bool(sites)


def check_paired(
    before: Program,
    after: Program,
    sites: Sequence[Site],
    stated: Collection[str],
    is_no_output: Callable[[Slot], bool],
) -> None:
    """Raises `Unplannable` unless both versions can be given the same inputs, and the patch drops no output."""
    launched = comparable(sites, before, after)
    hosted = bool(launched) and all(_complete(it, before, after) for it in launched)
    for change, alone in (("adds", unpaired(after, before)), ("removes", unpaired(before, after))):
        for slot in (it for it in alone if it.owner not in stated):
            if not hosted or (change == "removes" and slot.is_buffer and not is_no_output(slot)):
                raise Unplannable(
                    f"its parameters cannot be paired: the patch {change} `{slot.name}`; a spec can give it"
                )
    for name, new in after.slots.items():
        old = before.slots.get(name, new)
        if old.is_buffer != new.is_buffer or (
            old.is_buffer and old is not new and not _alike(old, new, new.owner in stated)
        ):
            types = f"was a `{old.type.spelling}` and is a `{new.type.spelling}`"
            raise Unplannable(f"its parameters cannot be paired: `{name}` {types}")


def _is_read(program: Program, slot: Slot) -> bool:
    index = [it.name for it in program.binary.parameters].index(slot.owner)
    return program.uses(rf"(?s)(\b{re.escape(program.binary.entry)}_param_{index}\b).*\1\b")


def _alike(old: Slot, new: Slot, stated: bool) -> bool:
    """Whether two buffers can hold the same numbers. A spec may say what an untyped one holds."""
    typed = not stated or bool(old.type.element and new.type.element)
    before, after = (
        [(plane.suffix, plane.count, typed and is_float(plane.dtype)) for plane in layout_of(slot).planes]
        for slot in (old, new)
    )
    return before == after


def other_buffers(before: Program, after: Program, sites: Sequence[Site]) -> str | None:
    """A site that now passes another buffer, which inferred cases cannot follow."""
    for site in comparable(sites, before, after):
        if _optionals(site.before, before) != _optionals(site.after, after):
            return f"the launch at {site.place} passes another `optional`"
        old, new = passed(site.before, before), passed(site.after, after)
        for name, argument in old.items():
            slot = before.slots[name]
            if (slot.is_buffer or slot.is_texture) and name in after.slots:
                if not (_is_read(before, slot) or _is_read(after, after.slots[name])):
                    continue
                then, now = argument.source, new[name].source if name in new else ""
                if slot.type.element and slot.type.element.kind == "struct":
                    then, now = (_MADE.sub(r"\1", it) for it in (then, now))
                renamed = is_new(now, site.before) and is_new(then, site.after)
                if then != now and not (renamed and then.isidentifier() and now.isidentifier()):
                    return f"the launch at {site.place} passes another buffer for `{name}`"
    return None


def _optionals(launch: Launch, program: Program) -> list[str]:
    given = zip(launch.arguments or (), program.binary.parameters, strict=False)
    return [argument.source for argument, parameter in given if stays_empty(parameter)]


def is_new(source: str, other: Launch) -> bool:
    """Whether the other version's host function lacks a name in it."""
    function = launcher(other)
    known = set(re.findall(r"\w+", function.node.text)) if function else None
    return known is not None and not known.issuperset(re.findall(r"(?<![.\w])[A-Za-z_]\w*", source))
