"""Which parameter of the patched kernel stands for which of the original."""

import re
from collections.abc import Collection, Sequence

from kernpatch.validate.cases.layout import Slot, Unplannable, is_float, layout_of
from kernpatch.validate.cases.program import Program
from kernpatch.validate.cuda.types import TEXTURE, Parameter
from kernpatch.validate.select.sites import Site, spelled


def new_names(
    before: Program, after: Program, sites: Sequence[Site], stated: Collection[str]
) -> dict[str, str]:
    """The original's name for each patched parameter that has another. `stated` are the names in the spec."""
    old, new = before.binary.parameters, after.binary.parameters
    old_names, names = [p.name for p in old], [p.name for p in new]
    if sites and not stated and (passed := _as_passed(old, new, sites[0])) is not None:
        return passed
    if len(old) != len(new) or (stated and set(old_names) == set(names)):
        return {}
    if set(old_names) == set(names):  # the host is not seen to follow a reordering, so places count
        alike = all(a.type == b.type for a, b in zip(old, new, strict=True))
        return _differing(names, old_names) if alike else {}
    return _differing([n for n in names if n not in old_names], [n for n in old_names if n not in names])


def _as_passed(old: Sequence[Parameter], new: Sequence[Parameter], site: Site) -> dict[str, str] | None:
    """Pair the parameters that get the same argument, if the site passes the same ones as it did."""
    passed = [spelled(site.before, index) for index in range(len(site.before.arguments or ()))]
    passes = [spelled(site.after, index) for index in range(len(site.after.arguments or ()))]
    if not len(passed) == len(old) == len(new) or sorted(passed) != sorted(passes):
        return None
    left = list(zip(passed, old, strict=True))
    partners = []
    for text in passes:
        partners.append(left.pop([earlier for earlier, _ in left].index(text))[1].name)
    return _differing([p.name for p in new], partners)


def _differing(names: Sequence[str], partners: Sequence[str]) -> dict[str, str]:
    return {name: partner for name, partner in zip(names, partners, strict=True) if name != partner}


def check_paired(before: Program, after: Program, stated: Collection[str]) -> None:
    """Raises `Unplannable` unless both versions can be given the same inputs."""
    for name, slot in {**before.slots, **after.slots}.items():
        old, new = before.slots.get(name), after.slots.get(name)
        if old is None or new is None:
            if not (slot.symbol or slot.owner in stated) and _is_read(before if new is None else after, slot):
                change = "adds" if old is None else "removes"
                raise Unplannable(
                    f"its parameters cannot be paired: the patch {change} `{name}`; a spec can give it"
                )
        elif old.is_buffer != new.is_buffer or (old.is_buffer and not _alike(old, new, slot.owner in stated)):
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


def other_buffers(before: Program, sites: Sequence[Site]) -> str | None:
    """A site that now passes another buffer, which inferred cases cannot follow."""
    parameters = before.binary.parameters
    for site in sites:
        passes = {spelled(site.after, index) for index in range(len(site.after.arguments or ()))}
        for index, parameter in enumerate(parameters[: len(site.before.arguments or ())]):
            holds_data = parameter.type.kind != "scalar" or parameter.type.spelling == TEXTURE
            if holds_data and spelled(site.before, index) not in passes:
                return f"the launch at {site.place} passes another buffer for `{parameter.name}`"
    return None
