"""`macro_rules!`: which rule a use takes, and what its metavariables stand for."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernpatch.analysis.facts import remembered
from kernpatch.analysis.rust import nodes_named
from kernpatch.model.source import encode
from kernpatch.preprocess.tokens import OPENERS, Tokens, closing, closing_angle, text_at, written
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node, Span
from kernpatch.syntax.project import Project

_ONE_TREE = ("tt", "ident", "literal", "block")
_ENDS = (",", ";", ")", "]", "}")
_Bound = list[tuple[str, Span]]


class Use(NamedTuple):
    node: Node  # the invocation
    rule: Node
    given: dict[str, list[Node | None]]  # by `$name`, once for each repetition; None if it is not one node
    repeated: frozenset[str] = frozenset()

    def turns(self) -> list["Use"]:
        """A use for each turn of the repetition."""
        count = max((len(self.given[name]) for name in self.repeated), default=1)
        return [
            Use(
                self.node,
                self.rule,
                {k: v[at : at + 1] if k in self.repeated else v for k, v in self.given.items()},
            )
            for at in range(count)
        ]


def definitions_in(document: Document) -> list[Node]:
    nodes = nodes_named(document, "macro_rules")
    return [node for node in nodes if node.kind == "macro_definition"]


@remembered
def definition(project: Project, name: str, document: Document) -> Node | None:
    """The macro that `name` means in a file: its own, or else the only one."""
    pattern = rb"macro_rules!\s*%s\b" % re.escape(encode(name))
    sources = project.sources(name, matching=pattern, suffixes=(".rs",))
    documents = filter(None, (project.document(source.path) for source in sources))
    found = [node for each in documents for node in definitions_in(each) if node.children[0].text == name]
    found = [node for node in found if node.document is document] or found
    return found[0] if len(found) == 1 else None


@remembered
def uses(project: Project, rule: Node) -> Sequence[Use]:
    """The invocations that take this rule. One that fits no rule counts too, and gives nothing."""
    macro = rule.parent
    name = macro.children[0].text if macro else ""
    found = []
    for document in project.documents("rust", f"{name}!"):
        for word in nodes_named(document, name) if definition(project, name, document) is macro else ():
            node = word.enclosing("macro_invocation")
            if macro and node and node.children[0].contains(word):
                found.append(matched(macro, node) or Use(node, rule, {}))
    return [use for use in found if use.rule is rule]


def matched(macro: Node, invocation: Node) -> Use | None:
    given = _inside(invocation.children[-1])
    for rule in macro.children[1:]:
        pattern = rule.field("left")
        for end, bound in _match(_inside(pattern), given, 0) if pattern else ():
            if pattern and end == len(given):
                names = list(pattern.find("metavariable"))
                repeated = frozenset(name.text for name in names if is_repeated(name))
                use = Use(invocation, rule, {name.text: [] for name in names}, repeated)
                for name, span in bound:
                    node = invocation.document.node_at(*span)
                    use.given[name].append(node if node and (node.start, node.end) == span else None)
                return use
    return None


def is_repeated(node: Node) -> bool:
    """Whether it stands in a `$( ... )*` within its item, which the tree does not show."""
    rule = node.enclosing("macro_rule") and node.enclosing("macro_rule", "function_item", "const_item")
    opened: list[str] = []
    for mark in re.findall(r"\$\(|[()]", node.document.text(rule.start, node.start)) if rule else ():
        opened = opened[:-1] if mark == ")" else [*opened, mark]
    return "$(" in opened


def _inside(tree: Node) -> Tokens:
    return list(written(tree.document.source.data, tree.start + 1, tree.end - 1))


def _match(pattern: Tokens, given: Tokens, at: int) -> Iterator[tuple[int, _Bound]]:
    """Each place up to which `pattern` can take `given[at:]`, the furthest first."""
    bound: _Bound = []
    index = 0
    while index < len(pattern):
        text = pattern[index].text
        if text == "$" and text_at(pattern, index + 1) == "(":
            end = closing(pattern, index + 1)
            separator = "" if text_at(pattern, end + 1) in "*+?" else pattern[end + 1].text
            turns = _repeat(pattern[index + 2 : end], separator, given, at)
            for after, repeated in reversed(turns):
                for last, rest in _match(pattern[end + 2 + bool(separator) :], given, after):
                    yield last, [*bound, *repeated, *rest]
            return
        if text.startswith("$") and text_at(pattern, index + 1) == ":":
            end = _fragment(text_at(pattern, index + 2), given, at)
            if end == at:
                return
            bound.append((text, (given[at].start, given[end - 1].end)))
            index, at = index + 3, end
        elif text == text_at(given, at):
            index, at = index + 1, at + 1
        else:
            return
    yield at, bound


def _repeat(pattern: Tokens, separator: str, given: Tokens, at: int) -> list[tuple[int, _Bound]]:
    turns: list[tuple[int, _Bound]] = [(at, [])]
    while (turn := next(_match(pattern, given, at), None)) and turn[0] > at:
        turns.append((turn[0], [*turns[-1][1], *turn[1]]))
        if separator and text_at(given, turn[0]) != separator:
            break
        at = turn[0] + bool(separator)
    return turns


def _fragment(kind: str, given: Tokens, at: int) -> int:
    """Where the fragment that starts at `at` ends."""
    if kind == "expr" and "|" in (
        text_at(given, at),
        text_at(given, at) == "move" and text_at(given, at + 1),
    ):
        bars = [index for index in range(at, len(given)) if given[index].text == "|"]
        at = bars[1] if bars[1:] else at  # a closure's parameters have commas
    while at < len(given) and given[at].text not in _ENDS:
        text = given[at].text
        if (text, text_at(given, at + 1)) == ("=", ">") or (text == ">" and kind in ("ty", "path")):
            break
        if text in OPENERS:
            at = closing(given, at)
        elif text == "<" and (kind in ("ty", "path") or text_at(given, at - 1) == "::"):
            at = closing_angle(given, at) or at
        at += 1
        if kind in _ONE_TREE:
            break
    return at
