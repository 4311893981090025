"""What the front ends share above `flow`: walking functions, and calls to helpers and to the tables."""

import re
from abc import abstractmethod
from collections.abc import Iterable

from kernpatch.analysis.tensors import consumers, producers
from kernpatch.analysis.tensors.builder import Call, flatten, members
from kernpatch.analysis.tensors.flow import Flow
from kernpatch.analysis.tensors.graph import Frame, Value
from kernpatch.analysis.tensors.tables import Given, Library, lookup
from kernpatch.analysis.trials import is_test
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node

DEPTH = 3  # of calls that are followed; twice that while a strided value is being passed down
CALLS = 200  # followed from one function
_ON_PURPOSE = re.compile(r"(?i)(non|not|dis|un)_?contig|stride")


class Walker(Flow):
    """Runs a function on symbolic values. A front end adds its language."""

    def __init__(self, document: Document, given: Given) -> None:
        super().__init__()
        self.document = document
        self.given = given
        self.calls: dict[
            Node, list[Call]
        ] = {}  # those of a function itself that no table knows, at each walk
        self._followed: set[Function] = set()
        # Helpers that make no view and write nothing, with the depth of calls to which their shapes are worth a walk.
        self._plain: dict[Function, int] = {}
        self._described = {method: given.library(method) for method in (False, True)}
        self._calls = 0

    @abstractmethod
    def run(self) -> None:
        """Walks the document's functions."""

    @abstractmethod
    def enter(self, function: Function, call: Call | None) -> None:
        """Binds the parameters: to the operands of `call`, or to what their declarations tell."""

    def is_private(self, function: Function) -> bool:
        """Whether all its callers are in this file."""
        return False

    def is_meant_to_fail(self, call: Call) -> bool:
        """Whether the code tests for this call's error, or recovers from it."""
        return False

    def walk(self, functions: Iterable[Function]) -> None:
        frames = []
        for function in functions:
            self.frame = Frame(function)
            frames.append(self.frame)
            self._calls = 0
            self.reset()
            try:
                self.escape(self._run(function, None))
            except RecursionError:
                self.graph.too_deep.append(function)
                frames[-1].discarded = True
        for frame in frames:
            frame.discarded |= frame.function in self._followed and self.is_private(frame.function)
        self.graph.needs = [need for need in self.graph.needs if not _tests_strides(need.value.frame)]

    def _run(self, function: Function, call: Call | None) -> Value:
        def body() -> Value:
            self.enter(function, call)
            return self.read(function.body)

        return self.returning(function.body, body)

    def follow(self, function: Function, call: Call) -> Value | None:
        """The result of a helper in this file, walked with the caller's values."""
        chain = [frame.function for frame in self.frame.chain()]
        carries = any(map(self.graph.of_interest, flatten([*call.operands, *call.keywords.values()])))
        if function in chain or len(chain) > DEPTH * (1 + carries) or self._calls >= CALLS:
            return None
        if function.body.damaged or (not carries and len(chain) > self._plain.get(function, DEPTH)):
            return None
        writes = self.graph.write_count
        self._calls += 1
        self._followed.add(function)
        caller, self.frame = self.frame, Frame(function, self.frame)
        result = self._run(function, call)
        self.frame = caller
        results = flatten([result])
        shared = (
            {place for value in results for place in value.storage}
            if self.library.name != "candle"
            else set()
        )
        aliases = any(shared & value.storage for value in flatten(call.operands))
        if not (
            carries
            or aliases
            or writes != self.graph.write_count
            or any(map(self.graph.of_interest, results))
        ):
            self._plain[function] = int(any(value.facts.library for value in results))
        value = self.alias(call.node, result)
        value.made = True
        return value

    def given_call(self, call: Call) -> Value | None:
        """The result of a function that is among those `given`, or None."""
        described = self._described[call.method]
        tables = described.producers, described.consumers, described.writers
        if not any(tables) or not any(lookup(table, call.path) for table in tables):
            return None
        self.consume(call, described)
        if call.method and len(call.operands) > 1 and call.operands[0].facts.type:
            call = Call(call.node, call.name, call.path, call.operands[1:])  # a layer works on its argument
        result = self.produce(call, described) or self.new(call.node)
        result.facts.library = self.library.name if result.facts.library else None
        return result

    def library_call(self, call: Call, library: Library) -> Value | None:
        """The result of a call that `library` knows, or None."""
        before = len(self.graph.needs)
        known = self.consume(call, library)
        if call.method and call.operands[0].facts.type:  # a layer works on its arguments
            call = Call(call.node, call.name, call.path, call.operands[1:])
        result = self.produce(call, library)
        for need in self.graph.needs[before:]:
            need.result = result if result and result.storage & need.value.storage else None
        return result or (self.new(call.node) if known else None)

    def consume(self, call: Call, library: Library) -> bool:
        wants, writes = lookup(library.consumers, call.path), lookup(library.writers, call.path)
        written = [value for operand in writes or () for value in consumers.operands(call, operand)]
        for need in consumers.needs(
            self, call, {} if not wants or self.is_meant_to_fail(call) else wants, written
        ):
            if not need.value.fallible and need.value.facts.library != "other":
                self.graph.need(need)
        for value in written:
            self.graph.write(value, call.node)
        return bool(wants or writes)

    def produce(self, call: Call, library: Library) -> Value | None:
        kind = lookup(library.producers, call.path)
        if kind is None or not (call.operands or kind in ("strided", "contiguous", "allocate")):
            return None
        result = producers.KINDS[kind](self, call)
        if result is None or kind in producers.QUERIES:
            return result
        for tensor in members(result) or [result]:
            tensor.facts.library, tensor.label, result.made = library.name, f"`{call.name}`", tensor is result
        if kind in producers.VIEWS and call.method:
            call.operands[0].chained = True
        return result

    def note(self, call: Call) -> None:
        if self.frame.caller is None:
            self.calls.setdefault(call.node, []).append(call)

    def hand_over(self, call: Call) -> None:
        """An unknown function may write through the tensors that it gets."""
        if self.library.name != "candle":
            for value in flatten(call.arguments):
                self.graph.write(value, call.node, surely=False)


def _tests_strides(frame: Frame) -> bool:
    """A test of strided inputs would test nothing after a copy."""
    *_, outermost = frame.chain()
    function = outermost.function
    testing = function.name.startswith("test") or is_test(function.node.document.path)
    return testing and _ON_PURPOSE.search(function.name) is not None
