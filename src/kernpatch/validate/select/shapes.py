"""Two versions of a launch that ask one tensor different questions, such as `x.numel()` and `x.size(0) * x.size(1)`.

Where the host checks the tensor's rank, both are written in its sizes.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from kernpatch.analysis.launches import Argument, Launch, Question, Value

_WORD = re.compile(r"\b[A-Za-z_]\w*\b(?!\()")


def in_common_sizes(before: Launch, after: Launch) -> tuple[Launch, Launch]:
    """Both as they are, if they ask the same already."""
    old, new = before.hints, after.hints
    # What only the patch checks, the original's callers are taken to have met.
    ranks, dense = {**old.ranks, **new.ranks}, old.dense | new.dense
    if old.asked == new.asked:
        return before, after
    same = _alike({*old.equal, *new.equal}, ranks, dense)
    factors = [
        {
            name: [same.get(it, it) for it in found]
            for name, asked in hints.asked.items()
            if (found := _factors(asked, ranks, dense)) is not None
        }
        for hints in (old, new)
    ]
    names = {it: _name(it) for side in factors for found in side.values() for it in found}
    # The host's own names read better, where they mean nothing else in either version.
    for hints, other, launch in ((new, old, before), (old, new, after)):
        taken = {name for it in _values(launch) for name in it.variables}
        own = ((it, name) for name, it in hints.asked.items() if it in names)
        names |= {it: name for it, name in own if name not in taken or other.asked.get(name) == it}
    return _rewritten(before, factors[0], names), _rewritten(after, factors[1], names)


def _alike(
    equal: set[tuple[Question, Question]], ranks: Mapping[Question, int], dense: frozenset[Question]
) -> dict[Question, Question]:
    """One of each group of sizes that are checked to be equal, for each of the others."""
    same: dict[Question, Question] = {}
    for pair in sorted(equal):
        one, other = (_factors(it, ranks, dense) or [] for it in pair)
        if len(one) == len(other) == 1 and one[0][0] == other[0][0] != "stride":
            first, second = sorted(same.get(it, it) for it in (*one, *other))
            same = {it: first if to == second else to for it, to in same.items()} | {second: first}
    return same


def _factors(
    asked: Question, ranks: Mapping[Question, int], dense: frozenset[Question]
) -> list[Question] | None:
    """The plainest questions whose product answers it. None unless it asks for a size or a stride."""
    kind, *rest = asked
    last = re.fullmatch(r"(?:neg )?-?\d+$", " ".join(rest[-2:] if rest[-2:-1] == ["neg"] else rest[-1:]))
    if kind == "numel":
        tensor, axis = tuple(rest), -1
    elif kind in ("size", "stride") and last:
        tensor, axis = tuple(rest[: -len(last[0].split())]), int(last[0].replace("neg ", "-"))
    else:
        return None
    packed = tensor in dense or tensor[:1] == ("contiguous",)
    tensor = tensor[tensor[:1] == ("contiguous",) :]
    if len(tensor) != 1:
        return None  # only a name tells one tensor from another
    if kind == "stride" and packed and axis == -1:
        return []
    if (rank := ranks.get(tensor)) is None:
        return [asked]
    axis += rank * (axis < 0 and kind != "numel")
    if kind == "stride" and not packed:
        return [(kind, *tensor, str(axis))]
    return [("size", *tensor, str(it)) for it in ([axis] if kind == "size" else range(axis + 1, rank))]


def _name(size: Question) -> str:
    return "_".join(re.findall(r"\w+", " ".join((size[1], size[0], *size[2:])).replace("-", "last ")))


def _values(launch: Launch) -> list[Value]:
    given = (it.value for it in launch.arguments or ())
    return [it for it in (*(launch.grid or ()), *(launch.block or ()), launch.shared, *given) if it]


def _rewritten(
    launch: Launch, factors: Mapping[str, list[Question]], names: Mapping[Question, str]
) -> Launch:
    products = {name: [names[it] for it in found] for name, found in factors.items()}

    def spelled(name: str) -> str:
        text = " * ".join(products.get(name, [name])) or "1"
        return f"({text})" if "*" in text else text

    def value(it: Value) -> Value:
        text = _WORD.sub(lambda word: spelled(word[0]), it.text)
        used = frozenset(new for name in it.variables for new in products.get(name, [name]))
        return replace(it, text=text[1:-1] if it.text in products and "*" in text else text, variables=used)

    def argument(it: Argument) -> Argument:
        member, least = it.member, it.least
        return replace(
            it,
            value=it.value and value(it.value),
            member=member and (lambda key: argument(member(key))),
            least=least and (lambda: (found := least()) and value(found)),
        )

    asked = {name: it for name, it in launch.hints.asked.items() if name not in factors}
    asked |= {names[it]: it for found in factors.values() for it in found}
    hints = replace(launch.hints, asked=asked)
    grid, block = (it and (value(it[0]), value(it[1]), value(it[2])) for it in (launch.grid, launch.block))
    return replace(
        launch,
        grid=grid,
        block=block,
        shared=launch.shared and value(launch.shared),
        arguments=launch.arguments and tuple(map(argument, launch.arguments)),
        conditions=tuple(map(value, launch.conditions)),
        facts=tuple(map(value, launch.facts)),
        find_hints=lambda: hints,
    )
