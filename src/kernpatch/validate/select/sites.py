"""One launch site before and after a change, and how the two differ."""

import re
import threading
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

from kernpatch.analysis.kernels import find_kernels
from kernpatch.analysis.launches import (
    Argument,
    Launch,
    Value,
    evaluate,
    launches_in,
)
from kernpatch.preprocess.tokens import Line
from kernpatch.syntax.document import Function
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda.types import Parameter
from kernpatch.validate.select.arms import (
    SOME,
    Test,
    arms_around,
    counters,
    fallen_from,
    labels_around,
    other_labels,
    passed_returns,
    rivals,
    tests,
    turns,
)

INDEX = threading.Lock()  # the index of launches is built on demand, and by one thread


@dataclass(frozen=True)
class Site:
    """One place that launches a kernel. A new site stands for both versions."""

    before: Launch
    after: Launch
    retemplated: bool = False  # the kernel gained or lost template parameters
    branched: bool = False  # one of the two is an arm of a choice that stands for the other
    resized: bool = False  # its shared bytes are the `sizeof` of a struct whose fields changed

    @property
    def place(self) -> str:
        return f"{self.after.document.path}:{self.after.node.line}"

    @property
    def changed(self) -> bool:
        return self.retemplated or signature(self.before) != signature(self.after)

    @property
    def asks_otherwise(self) -> bool:
        """Whether it reads a value from another place, as `x.size(1)` for `x.size(0)`. Both are free in a run."""
        kept = {f"${name}" for name in host_inputs(self.before) & host_inputs(self.after)}
        old, new = (
            {
                tuple(word if word in kept or not word.startswith("$") else "" for word in it)
                for it in (
                    *launch.hints.asked.values(),
                    *((f"${it}",) for it in _used(launch) - launch.hints.asked.keys() if f"${it}" in kept),
                )
            }
            for launch in (self.before, self.after)
        )
        gone, come = (
            [it for it in own if not any(_same_question(it, other) for other in others)]
            for own, others in ((old, new), (new, old))
        )
        first, second = self.before.hints, self.after.hints
        shared = {*first.card, *first.asked} & {*second.card, *second.asked}
        requeried = any(first.card.get(name) != second.card.get(name) for name in shared)
        return (bool(gone and come) or requeried) and not self.moved

    def free_in_its_shape(self, names: Set[str]) -> set[str]:
        """The variables made of these names that both versions take as given, and that only shape the launch."""
        old, new = (
            _variables(*(it.grid or ()), *(it.block or ()), it.shared) for it in (self.before, self.after)
        )
        passed = _variables(*(it.value for it in self.after.arguments or ()))
        # Where the grid follows a caller's choice of block, one choice is as good as another.
        chosen = _variables(*self.after.grid or ()) & _variables(*self.after.block or ())
        free = (old & new) - passed - (chosen & _parameter_names(self.after))
        then, now = self.before.hints.asked, self.after.hints.asked
        free -= {name for name, it in now.items() if then.get(name) == it and _is_a_size(it, self.after)}
        return {it for it in free if any(it == name or it.startswith(f"{name}_") for name in names)}

    def narrows(self, parameters: Sequence[Parameter]) -> bool:
        """Whether a value now passes through a narrower integer than it did, and than the kernel takes."""
        old, new = (
            [(it, 32) for it in (*(launch.grid or ()), *(launch.block or ()), launch.shared) if it]
            + [
                (it.value, 8 * to.type.size)
                for it, to in zip(launch.arguments or (), parameters, strict=False)
                if it.value
            ]
            for launch in (self.before, self.after)
        )
        had = {value.text: min(it.bits for it, _ in old if it.text == value.text) for value, _ in old}
        return any(it.bits < min(had.get(it.text, 0), most) for it, most in new)

    @property
    def switches(self) -> set[str]:
        """The parameters that the host function gained, and tests on its way to the launch."""
        old, new = (_parameter_names(it) for it in (self.before, self.after))
        tested = {name for it in self.after.facts for name in it.variables}
        return (new - old) & tested if old <= new else set()

    @property
    def unasked(self) -> bool:
        """Whether a new switch leads here, with a value that no caller gives it and that is not its default."""
        hints = self.after.hints
        return any(
            fact.variables == {name} and not any(evaluate(fact.text, {name: it}) for it in hints.values[name])
            for name in self.switches & hints.closed & hints.values.keys()
            for fact in self.after.facts
        )

    @property
    def arguments_of_the_host(self) -> set[str]:
        """The parameters that the function which makes it has now."""
        return _parameter_names(self.after)

    @property
    def is_repeated(self) -> bool:
        """Whether a loop of the host may make it."""
        return bool(self.after.loops)

    @property
    def moved(self) -> bool:
        """Whether another host function makes it now."""
        return caller(self.before) != caller(self.after)

    @property
    def guarded_otherwise(self) -> bool:
        """Whether its `case`s or the `if`s around it changed, but for one that skips an empty launch."""
        old, new = _guards(self.before, self.retemplated), _guards(self.after, self.retemplated)
        come = {it for it in new - old if not it[0].startswith(SOME)} - passed_returns(self.before.node)
        gone = old - new - passed_returns(self.after.node)
        if self.moved or self.branched:
            return False
        then, now = labels_around(self.before.node), labels_around(self.after.node)
        if then and now and not self.retemplated and not then <= now:
            return True
        if fallen_from(self.after.node) & other_labels(self.before.node):
            return True
        if not (gone or come):
            return False
        return _unnamed(self.before, self.after, old) != _unnamed(self.after, self.before, new)

    def repeated_otherwise(self, refed: Set[str]) -> bool:
        """Whether the host's loops around it changed, or the variables `refed` that they run to.

        A loop that now makes it in parts shows in its values.
        """
        old, new = (turns(it) for it in (self.before, self.after))
        if self.moved or self.branched:
            return False
        if len(self.before.loops) != len(self.after.loops):
            more = max(self.before, self.after, key=lambda it: len(it.loops))
            return not self.changed or counters(more).isdisjoint(re.findall(r"\w+", more.node.text))
        bounds = {word for text, _ in new for word in re.findall(r"\w+", text)} - counters(self.after)
        if not bounds.isdisjoint(refed):
            return True
        return (
            old != new
            and _unnamed(self.before, self.after, old)[0] != _unnamed(self.after, self.before, new)[0]
        )

    def yields_to_new_kernels(self, before: Project, after: Project) -> bool:
        """Whether it only gained conditions, and kernels that did not exist take the calls that fail them."""
        old, new = (_guards(it, self.retemplated) for it in (self.before, self.after))
        new = _guards(self.after, self.retemplated, known=new - old)
        if not old < new or labels_around(self.before.node) != labels_around(self.after.node):
            return False
        with INDEX:
            arms = rivals(self.after, new - old, launches_in(after, caller(self.after)[0]))
            others = {it.kernel or "*" for it in arms} - {self.after.kernel}
            return bool(others) and all(
                find_kernels(after, it) and not find_kernels(before, it) for it in others
            )


def _variables(*values: Value | None) -> set[str]:
    return {name for it in values if it for name in it.variables}


def _is_a_size(asked: Sequence[str], launch: Launch) -> bool:
    """Of a tensor that the host function is given."""
    return asked[0] in ("size", "numel") and asked[1].removeprefix("$") in _parameter_names(launch)


def _used(launch: Launch) -> set[str]:
    given = (it.value for it in launch.arguments or ())
    return _variables(*launch.grid or (), *launch.block or (), launch.shared, *given)


def _same_question(one: Sequence[str], other: Sequence[str]) -> bool:
    """A type that became a template parameter can still be what it was."""
    return len(one) == len(other) and all(a == b or "?" in (a, b) for a, b in zip(one, other, strict=True))


def launcher(launch: Launch) -> Function | None:
    """The host function that makes it, also through a macro or a helper."""
    node = (launch.node, *launch.via)[-1]
    return node.document.function_at(node.start)


def host_inputs(launch: Launch) -> set[str]:
    """The words in the host function's parameters."""
    function = launcher(launch)
    return {word for it in (function.parameters if function else ()) for word in re.findall(r"\w+", it.text)}


def _parameter_names(launch: Launch) -> set[str]:
    function = launcher(launch)
    declarations = (it.text.partition("=")[0] for it in (function.parameters if function else ()))
    return {name for it in declarations for name in re.findall(r"\w+", it)[-1:]}


def caller(launch: Launch) -> tuple[str, str | None]:
    function = launcher(launch)
    return (launch.node, *launch.via)[-1].document.path, function.name if function else None


def _guards(launch: Launch, dispatching: bool, known: Set[Test] = frozenset()) -> set[Test]:
    """Each condition around it, and whether it must hold. With `dispatching`, none that picks an instantiation."""
    name = re.compile(rf"\b{re.escape(launch.kernel or '').rpartition('::')[2]}\b")
    return {
        found
        for test, holds in arms_around(launch.node)
        for arms in [(test.field("consequence"), test.field("alternative"))]
        if not (dispatching and all(arm and name.search(arm.text) for arm in arms))
        for found in tests(test.fields("condition")[0], holds, known)
    }


def _unnamed(launch: Launch, other: Launch, guards: set[Test]) -> tuple[object, object]:
    """Its conditions, as written and as worked out, with a number for each variable that `other` has not."""
    own, theirs = (it.node.text if (it := launcher(each)) else "" for each in (launch, other))
    declared = {*_parameter_names(launch), *re.findall(r"(\w+)\s*=(?!=)", own)}
    declared -= {*re.findall(r"\w+", theirs)}
    numbers = {it: f"#{at}" for at, it in enumerate(sorted(declared, key=re.findall(r"\w+", own).index))}

    def masked(text: str) -> str:
        return re.sub(r"(?<![.\w])\w+", lambda word: numbers.get(word[0], word[0]), text)

    written = {(tuple(sorted(masked(text).split("=="))), holds) for text, holds in guards}
    return written, {masked(it.text) for it in launch.facts}


def signature(launch: Launch) -> tuple[object, ...]:
    """What a launch gives the kernel. The stream and the code around it play no part."""
    sizes = (*(launch.grid or ()), *(launch.block or ()), launch.shared)
    arguments = tuple(map(_given, launch.arguments or ()))
    understood = launch.grid and launch.block and launch.shared and launch.arguments is not None
    return (
        launch.template_arguments,
        tuple(value.text if value else None for value in sizes),
        arguments,
        None if understood else "".join(launch.node.text.split()),
    )


def _given(argument: Argument) -> object:
    if argument.members and argument.member:
        return tuple((key, _given(argument.member(key))) for key in argument.members)
    return argument.value.text if argument.value else argument.source


def spelled(launch: Launch, index: int) -> str:
    """An argument as the host writes it."""
    if launch.api == "triton" and launch.arguments:
        return launch.arguments[index].source
    node = launch.arguments[index].node if launch.arguments else None
    return "".join(node.text.split()) if node else ""


def is_resized(launch: Launch, edited: Iterable[Line], project: Project) -> bool:
    if launch.shared is None or not launch.shared.text.startswith("sizeof_"):
        return False
    for path, line in edited:
        document = project.document(path)
        node = document and document.node_at(document.source.line_starts[line - 1])
        if node and not node.enclosing("compound_statement") and node.kind != "compound_statement":
            names = (it.field("name") for it in node.ancestors() if it.kind.endswith("_specifier"))
            if any(
                it and re.fullmatch(rf"sizeof_{re.escape(it.text)}(_\w+)?", launch.shared.text)
                for it in names
            ):
                return True
    return False
