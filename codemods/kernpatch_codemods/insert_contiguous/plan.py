"""Chooses where the copies go, by trying them on the graph."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kernpatch import Context, Document, Edit, Finding, Fix, Node, Outcome, Present, Refusal, Remark
from kernpatch.analysis.tensors import Frame, Graph, Need, Value, upstream, views_of, writer_of
from kernpatch_codemods.insert_contiguous.settings import Settings
from kernpatch_codemods.insert_contiguous.spell import speller_for

MOST_PLACES = 12  # tried for one consumer
MOST_NAMED = 5  # functions in one message


@dataclass
class Copy:
    value: Value
    edits: Sequence[Edit]
    message: str
    forced: bool = False


class Planner:
    def __init__(self, document: Document, context: Context, settings: Settings, graph: Graph) -> None:
        self.document = document
        self.context = context
        self.settings = settings
        self.graph = graph
        self.speller = speller_for(document, graph)
        self.copies: dict[Node, Copy] = {}
        self.counted: set[Node] = set()  # copies that `variables` has counted as present
        self.failing = {need for need in graph.needs if self.fails(need)}

    def fails(self, need: Need) -> bool:
        return not need.value.frame.discarded and self.graph.fails(need)

    def outcomes(self) -> Iterator[Outcome]:
        reasons: dict[Need, str] = {}
        reshaped: set[Node] = set()
        for need in self.graph.needs:
            if need not in self.failing or need.access != "read" or need.repairs or need.call in reshaped:
                continue
            edits = self.speller.reshape(need) if self.settings.reshape else None
            if edits and not self.graph.written_through(need):
                reshaped.add(need.call)
                message = f"use `reshape`: {self.describe(need)}"
                yield Fix(tuple(edits), (self.document.site(edits[0].start, message),))
            elif reason := self.cure(need):
                reasons[need] = reason
        self.prune()
        for copy in self.copies.values():
            yield Fix(tuple(copy.edits), (self.document.site(self.speller.offset(copy.value), copy.message),))
        reported = set()
        inputs: dict[Frame, list[Need]] = {}
        for need in self.graph.needs:
            key = need.call, need.value.node
            if (
                need in self.failing
                and not need.repairs
                and need.call not in reshaped
                and key not in reported
            ):
                reported.add(key)
                if self.document.language == "cuda" and self.is_written_input(need):
                    inputs.setdefault(need.value.frame, []).append(need)
                else:
                    yield self.report(need, reasons.get(need))
        yield from map(self.report_inputs, inputs.values())
        yield from self.untraced()
        if self.context.counting:
            yield from self.present()

    # Trying copies

    def set_copied(self, values: Iterable[Value], copied: bool) -> tuple[set[Value], set[Need]]:
        """Returns the values that changed, and the needs that fail now and did not before."""
        instances = [twin for value in values for twin in self.graph.twins(value)]
        changed, broken = self.graph.set_copied(instances, copied), set()
        for need in {need for value in changed for need in value.needs}:
            if not self.fails(need):
                self.failing.discard(need)
            elif need not in self.failing:
                self.failing.add(need)
                broken.add(need)
        return changed, broken

    def attempt(self, values: Sequence[Value], need: Need | None) -> str | None:
        """Keeps copies at `values` if they cure `need` and do no harm. Otherwise says what is wrong."""
        changed, broken = self.set_copied(values, True)
        touched = {touched for value in changed for touched in value.needs}
        reason = next(filter(None, (self.harm(other, changed) for other in touched)), None)
        if broken and not reason:
            other = min(broken, key=lambda other: other.call.start)
            reason = f"a copy would break {other.consumer} on line {other.call.line}"
        if need in self.failing:
            reason = reason or "a copy there would not be enough"
        if reason:
            self.set_copied(values, False)
        return reason

    def harm(self, need: Need, changed: set[Value]) -> str | None:
        moved = need.value in changed
        for tensor in need.strides:
            if moved != (tensor in changed) and (moved or tensor.storage & need.value.storage):
                return (
                    f"the strides read on line {tensor.node.line} would be stale after a copy; "
                    "make it contiguous before they are read"
                )
        for tensor in need.borrowed if moved else ():
            if self.graph.strided(tensor):
                return f"the kernel may index it with the strides of `{_short(tensor)}`, which a copy would not have"
        for peer in need.peers if moved else ():
            made = next((value for value in upstream(peer) if value.like), None)
            if made and self.graph.strided(peer) and made.sources[0].storage & need.value.storage:
                return (
                    f"{made.label} on line {made.node.line} gives the output the same strides, which a copy "
                    "would no longer match; make the input contiguous before that"
                )
        return None

    def also_written(self, need: Need) -> Need | None:
        """A kernel that gets the same tensor as an output. Copying only its input would mend half."""
        named = next((value for value in upstream(need.value) if value.name), None)
        if named is None or not (need.named or need.peers):
            return None
        writer = writer_of(views_of(named))
        return writer if writer in self.failing else None

    # Choosing places

    def selected(self, value: Value) -> bool:
        return self.context.selects_at(self.document, value.node.start)

    def usable(self, value: Value, need: Need) -> bool:
        """Whether the view may be replaced by a copy for all of its uses."""
        if not self.selected(value) or self.graph.write_after(value, surely=value.suspect):
            return False
        twins = [twin for twin in self.graph.twins(value) if not twin.frame.discarded]
        if any(writer_of(views_of(twin)) for twin in twins):
            return False
        if value.suspect:
            return not value.may_be_none or self.document.language == "cuda"
        for twin in twins:
            # What a failing `view` returns will be no view of it, wherever the copy goes.
            cut = [n.result for view in views_of(twin) for n in view.needs if n in self.failing and n.result]
            if any(view.escapes for view in views_of(twin, cut)):
                return False
        if value.frame in need.value.frame.chain() or value.frame.caller is None:
            return True
        # In a helper that has returned: only if none of its callers would pay for a copy it does not need.
        return all(self.graph.reaches_failure(twin) for twin in twins if twin.frame.caller)

    def cure(self, need: Need) -> str | None:
        """Plans copies for `need`, or says why there can be none."""
        if write := self.graph.written_through(need):
            return f"line {write.line} writes to its memory, and a copy would lose that"
        if writer := self.also_written(need):
            does = "keeps its address" if writer.kept else "may write through it too"
            return f"line {writer.call.line} {does}"
        origins = self.graph.origins(need.value)
        message = f"add `{self.speller.call_name(need.value)}`: {self.describe(need)}"
        sites = [v for v in origins if (v.made and not v.chained) or v.suspect][:MOST_PLACES]
        at_views = []
        for choice in self.choices(sites, need):
            if (reason := self.attempt(list(choice), need)) is None:
                self.copies.update({v.node: Copy(v, edits, message) for v, edits in choice.items()})
                return None
            at_views.append(reason)
        rebound = [
            v for v in origins[::-1][:MOST_PLACES] if v.name and not v.suspect and self.usable(v, need)
        ]
        places = [(v, self.speller.at_source(v, need.named)) for v in rebound]
        places.insert(len(places) if need.named else 0, (need.value, self.speller.at_consumer(need)))
        reasons = []
        for value, spelt in places:
            if spelt and self.selected(value):
                if (reason := self.attempt([value], need)) is None:
                    self.copies[value.node] = Copy(value, spelt, message)
                    return None
                reasons.append(reason)
        return [*reasons, *at_views, "there is no place here for a named copy; bind one to a variable"][0]

    def choices(self, sites: Sequence[Value], need: Need) -> Iterator[dict[Value, Sequence[Edit]]]:
        """Each site that is enough alone, then all of them together."""

        def spelt(values: Iterable[Value]) -> dict[Value, Sequence[Edit]]:
            usable = (v for v in values if self.usable(v, need))
            return {v: edits for v in usable if (edits := self.speller.at_source(v, need.named))}

        yield from filter(None, (spelt([v]) for v in sites if not v.copied and self.graph.cures(v, need)))
        yield from filter(None, [spelt(sites)])

    def prune(self) -> None:
        """Drops each copy that later ones made needless."""
        for node, copy in list(self.copies.items()):
            if not copy.forced:
                changed, broken = self.set_copied([copy.value], False)
                if broken or any(self.harm(need, changed) for value in changed for need in value.needs):
                    self.set_copied([copy.value], True)
                else:
                    del self.copies[node]

    # Reporting

    def describe(self, need: Need) -> str:
        made, call = self.graph.producer(need.value), need.call
        if made.label.startswith("`"):
            source = f"{made.label} on line {self.speller.line(made.node)} gives a strided tensor"
        else:
            source = f"{made.label or 'the operand'} may be strided"
        path = f" (path: {made.path})" if made.path else ""
        return f"{source}, which {need.consumer} on line {self.speller.line(call)} cannot take{path}"

    def report(self, need: Need, reason: str | None) -> Outcome:
        if need.kept:
            reason = "the pointer outlives this function, and would dangle"
        elif need.access != "read":
            does = "writes" if need.access == "write" else "may write"
            reason = f"it {does} through `{_short(need.value)}`, and the write would land in a copy"
            if need.access == "unknown":
                reason += "; if it only reads, name the tensor under `variables`"
        site = self.document.site(need.value.node, f"{self.describe(need)}; not copied, as {reason}")
        if reason is None:
            return Refusal(
                self.document.site(need.value.node, f"{self.describe(need)}; no safe copy was found")
            )
        return Finding(
            site, (self.document.site(self.graph.producer(need.value).node, "the layout comes from here"),)
        )

    def is_written_input(self, need: Need) -> bool:
        writer = need if need.access != "read" else self.also_written(need)
        unchecked = self.graph.producer(need.value).label.startswith("the unchecked input")
        return unchecked and writer is not None and not writer.kept

    def report_inputs(self, needs: Sequence[Need]) -> Finding:
        """One finding for a C++ function, since one check at its top answers for all its parameters."""
        by_name: dict[str, Need] = {}
        for need in sorted(needs, key=lambda need: ("write", "unknown", "read").index(need.access)):
            by_name.setdefault(self.graph.producer(need.value).node.text, need)
        ordered = sorted(by_name.items(), key=lambda item: item[1].call.start)
        parts = [
            f"{does} through {', '.join(names)}"
            for does, sure in (("writes", True), ("may write", False))
            if (names := [f"`{name}`" for name, need in ordered if (need.access == "write") == sure])
        ]
        (name, first), *rest = ordered
        message = (
            f"`{first.value.frame.function.name}` {' and '.join(parts)} with no contiguity check; not copied, as "
            f"the write would land in a copy. Add `TORCH_CHECK({name}.is_contiguous())`"
        )
        message += " and the like" * bool(rest)
        if any(need.access == "unknown" for _, need in ordered):
            message += ", or name what is only read under `variables`"
        message += f" (path of `{name}`: {self.graph.producer(first.value).path})"
        related = (self.document.site(need.value.node, f"the address of `{name}`") for name, need in rest)
        return Finding(self.document.site(first.value.node, message), tuple(related))

    def untraced(self) -> Iterator[Remark]:
        """One remark for the file's functions in which callers that could not be followed decide the layout."""
        values = list(filter(self.selected, self.graph.untraced))
        if functions := list(dict.fromkeys(f"`{value.frame.function.name}`" for value in values)):
            more = f" and {len(functions) - MOST_NAMED} more" * (len(functions) > MOST_NAMED)
            message = (
                f"not decided: the inputs of {', '.join(functions[:MOST_NAMED])}{more}, such as `{values[0].name}`, "
                "come from code that could not be followed; `variables` forces a copy"
            )
            yield Remark(self.document.site(values[0].node, message))

    def present(self) -> Iterator[Present]:
        """The copies that are there already, without which a consumer would fail."""
        for value in {v.node: v for v in self.graph.copies if v.node not in self.counted}.values():
            _, broken = self.set_copied([value], False)
            self.set_copied([value], True)
            if broken:
                consumer = min(broken, key=lambda need: need.call.start).consumer
                yield Present(self.document.site(value.node, f"already contiguous for {consumer}"))
        for need in {need.call: need for need in self.failing if need.repairs}.values():
            yield Present(self.document.site(need.call, "already uses `reshape`"))


def _short(value: Value) -> str:
    text = " ".join(value.node.text.split())
    return text if len(text) <= 40 else f"{text[:37]}..."
