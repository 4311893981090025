"""The conditions that narrow a step's matches: `where`, `inside`, `has` and their kin."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import compress, islice

from msgspec import Struct

from kernpatch.model.errors import OptionError, did_you_mean
from kernpatch.model.source import Language
from kernpatch.pattern.errors import PatternError
from kernpatch.pattern.matcher import Capture, Match
from kernpatch.pattern.search import Pattern
from kernpatch.pattern.statements import BLOCKS, executed_beside, is_statement, neighbours, statement_of
from kernpatch.pattern.view import core
from kernpatch.steps.kinds import node_kinds
from kernpatch.steps.schema import Condition, PatternKeys, Rule
from kernpatch.syntax.node import Node

Captures = dict[str, Capture]
Key = tuple[str | int, ...]
_FRAMES = (
    "if_statement",
    "if_expression",
    "If",
    "function_definition",
    "function_item",
    "FunctionDef",
    "impl_item",
)
_MAX_DEPTH = 30
_RUN_REACH = 200  # how many statements back a run that holds a match may start


@contextmanager
def blaming(*key: str | int) -> Iterator[None]:
    """Report a faulty pattern at this key of the step."""
    try:
        yield
    except PatternError as error:
        raise OptionError(str(error), *key) from None


class Test(Struct, frozen=True):
    """A condition on a piece of code. If it holds, it has added the captures in `binds`."""

    holds: Callable[[Capture, Captures], bool]
    binds: frozenset[str] = frozenset()
    runs: tuple[Pattern, ...] = ()  # its patterns of several statements
    frames: tuple[Pattern, ...] = ()  # its patterns of an `if` or a function

    def first(self, nodes: Iterable[Node], captures: Captures) -> bool:
        return any(
            self.holds(Capture(node.document, node.start, node.end, (node,)), captures) for node in nodes
        )


def compile_test(language: Language, condition: Condition, key: Key) -> Test:
    if sum(isinstance(part, str) for part in key) > _MAX_DEPTH:
        raise OptionError(f"conditions nest deeper than the limit of {_MAX_DEPTH}", *key[:1])
    if isinstance(condition, str):
        with blaming(*key):
            return _matches(Pattern(language, condition))
    if isinstance(condition, list):
        return _any([compile_test(language, one, (*key, i)) for i, one in enumerate(condition)], key)
    return _all(list(_rule_tests(language, condition, key)), key)


def _rule_tests(language: Language, rule: Rule, key: Key) -> Iterator[Test]:
    if rule.kind is not None:
        with blaming(*key, "kind"):
            names = [rule.kind] if isinstance(rule.kind, str) else rule.kind
            kinds = {kind for name in names for kind in node_kinds(language, name)}
        yield _each(lambda node, _: any(layer.kind in kinds for layer in _layers(node)))
    if rule.regex is not None:
        try:
            regex = re.compile(rule.regex)
        except (re.error, OverflowError, RecursionError) as error:
            raise OptionError(f"`{rule.regex}` is no regular expression: {error}", *key, "regex") from None
        yield Test(lambda code, _: regex.search(code.text) is not None)
    for name, patterns in (("match", rule.match), ("pattern", rule.pattern), ("any", rule.any)):
        if patterns is not None:
            yield compile_test(language, patterns if isinstance(patterns, str) else [*patterns], (*key, name))
    if rule.all is not None:
        yield _all(
            [compile_test(language, one, (*key, "all", i)) for i, one in enumerate(rule.all)], (*key, "all")
        )
    if rule.has is not None:
        yield _has(compile_test(language, rule.has, (*key, "has")))
    if rule.inside is not None:
        yield _inside(compile_test(language, rule.inside, (*key, "inside")))
    if rule.not_ is not None:
        yield _not(compile_test(language, rule.not_, (*key, "not")))


def _layers(node: Node) -> Iterator[Node]:
    """`node`, and the nodes below it that have the same text."""
    inner = core(node)
    while node is not inner:
        yield node
        node = node.parts[0]
    yield inner


def _each(test: Callable[[Node, Captures], bool], binds: frozenset[str] = frozenset()) -> Test:
    """A condition on single nodes holds for a `$$$` capture if it has nodes, and holds for each."""

    def holds(code: Capture, captures: Captures) -> bool:
        nodes = [part for part in code.parts if part.named or len(code.parts) == 1]
        own = (captures if len(nodes) == 1 else dict(captures) for _ in nodes)
        return bool(nodes) and all(map(test, nodes, own))

    return Test(holds, binds)


def _matches(pattern: Pattern) -> Test:
    def test(node: Node, captures: Captures) -> bool:
        found = next(filter(None, (pattern.match(layer, captures) for layer in _layers(node))), None)
        captures.update((name, found[name]) for name in pattern.names if found)
        return found is not None

    is_run = pattern.forms[0].place == "statements" and len(pattern.forms[0].shapes) > 1
    is_frame = not is_run and pattern.forms[0].shapes[0].kind in _FRAMES
    return Test(_each(test).holds, pattern.names, (pattern,) * is_run, (pattern,) * is_frame)


def _any(tests: list[Test], key: Key) -> Test:
    if not tests:
        raise OptionError("the list is empty", *key)
    return Test(
        lambda code, captures: any(test.holds(code, captures) for test in tests),
        frozenset.intersection(*(test.binds for test in tests)),
        tuple(run for test in tests for run in test.runs),
        tuple(frame for test in tests for frame in test.frames),
    )


def _all(tests: list[Test], key: Key) -> Test:
    if not tests:
        raise OptionError("the condition is empty; give it `match`, `kind`, `regex` or `not`", *key)

    def holds(code: Capture, captures: Captures) -> bool:
        trial = dict(captures)
        if not all(test.holds(code, trial) for test in tests):
            return False
        captures.update(trial)
        return True

    return tests[0] if len(tests) == 1 else Test(holds, frozenset().union(*(test.binds for test in tests)))


def _not(test: Test) -> Test:
    return Test(lambda code, captures: not test.holds(code, dict(captures)))


def _has(test: Test) -> Test:
    def holds(code: Capture, captures: Captures) -> bool:
        below = (node for part in code.parts for node in part.walk())
        return test.first(
            (node for node in below if (node.start, node.end) != (code.start, code.end)), captures
        )

    return Test(holds, test.binds)


def _inside(test: Test) -> Test:
    def holds(code: Capture, captures: Captures) -> bool:
        node = code.parts[0] if code.parts else code.document.node_at(code.start)
        if node is None:
            return False
        for frame in test.frames:  # it is inside `if (a) { $$$ }` whether or not an `else` follows
            for outer in node.ancestors():
                found = frame.match(outer, captures, lenient=True)
                if found and found.start <= code.start and code.end <= found.end and found.node is not node:
                    captures.update((name, found[name]) for name in frame.names)
                    return True
        if not test.runs:
            return test.first(node.ancestors(), captures)
        statements = (outer for outer in (node, *node.ancestors()) if is_statement(outer))
        starts = (first for s in statements for first in (s, *islice(neighbours(s, -1), _RUN_REACH)))
        for found in (run.match(first, captures) for first in starts for run in test.runs):
            if found and found.end >= code.end:
                captures.update(found.captures | captures)
                return True
        around = (outer for outer in node.ancestors() if not any(run.match(outer) for run in test.runs))
        return test.first(around, captures)

    return Test(holds, test.binds)


def _beside(test: Test, step: int) -> Test:
    """The next or previous statement is or holds such code, outside the blocks that it opens."""

    def holds(code: Capture, captures: Captures) -> bool:
        statement = statement_of(code.parts[-1 if step > 0 else 0])
        others = executed_beside(statement, step) if statement else ()
        stack = [*islice((other for other in others if other.kind != "attribute_item"), 1)]
        while stack:
            if test.first([node := stack.pop()], captures):
                return True
            plain = node.kind == "unsafe_block"
            stack += (child for child in reversed(node.children) if plain or not _is_body(child))
        return False

    return Test(holds, test.binds)


def _is_body(node: Node) -> bool:
    return node.kind in BLOCKS or node.role in ("body", "consequence", "alternative", "orelse")


class Conditions:
    """All of a step's conditions. `captured` are the names that its patterns capture."""

    def __init__(self, keys: PatternKeys, language: Language, captured: frozenset[str]) -> None:
        relations: dict[str, Callable[[Test], Test]] = {
            "inside": _inside,
            "has": _has,
            "followed_by": lambda test: _beside(test, 1),
            "preceded_by": lambda test: _beside(test, -1),
        }
        self._wanted: dict[str, Test] = {}
        self._unwanted: dict[str, Test] = {}
        for name, relate in relations.items():
            for tests, key in ((self._wanted, name), (self._unwanted, f"not_{name}")):
                if (condition := getattr(keys, key)) is not None:
                    tests[name] = relate(compile_test(language, condition, (key,)))
        self._where = [
            (name.lstrip("$"), compile_test(language, condition, ("where", name)))
            for name, condition in keys.where.items()
        ]
        positive = (*self._wanted.values(), *(test for _, test in self._where))
        self.binds = frozenset().union(*(test.binds for test in positive))
        for name in keys.where:
            if name.lstrip("$") not in captured | self.binds:
                hint = did_you_mean(name.lstrip("$").upper(), captured)
                raise OptionError(
                    f"`where` names `${name.lstrip('$')}`, which nothing captures{hint}", "where", name
                )
        self.empty = not (self._wanted or self._unwanted or self._where)

    def hold(self, match: Match, *, rewritten: bool = False) -> bool:
        """Whether `match` meets them. Adds what they capture to it.

        Of a match that is `rewritten` already, only its captures and its surroundings can be asked.
        """
        code, captures = Capture(match.node.document, match.start, match.end, match.nodes), match.captures

        def asked(tests: dict[str, Test]) -> Iterator[Test]:
            return (test for name, test in tests.items() if name == "inside" or not rewritten)

        early = [name in captures for name, _ in self._where]  # cheap, so they go first
        return (
            all(test.holds(captures[name], captures) for name, test in compress(self._where, early))
            and all(test.holds(code, captures) for test in asked(self._wanted))
            and all(
                test.holds(captures[name], captures)
                for (name, test), done in zip(self._where, early, strict=True)
                if not done and name in captures
            )
            and not any(test.holds(code, dict(captures)) for test in asked(self._unwanted))
        )
