"""What a name stands for, through imports and plain aliases, by Python's rules of scope."""

import re
from collections import defaultdict
from collections.abc import Iterator

from kernpatch.syntax.node import Node
from kernpatch.syntax.pieces import Container

_COMPREHENSIONS = ("ListComp", "SetComp", "DictComp", "GeneratorExp")
_FUNCTIONS = ("FunctionDef", "Lambda")
_UNPACKING = ("Tuple", "List", "Element", "StarredElement", "Parenthesized")
_TARGETS = ("AssignTarget", "AnnAssign", "AugAssign", "For", "NamedExpr", "Del")
_NAMED = ("FunctionDef", "ClassDef", "AsName", "MatchAs", "MatchStar", "TypeAlias")
_LABELS = {("Attribute", "attr"), ("Arg", "keyword"), ("MatchKeywordElement", "key")}
_DEFINITION = re.compile(rb"(?:@|def\s|class\s|async\s+def\s)")
_DEFINED = re.compile(rb"\b(?:def|class)\s+(\w+)")
_MAX_ALIASES = 20

# An imported name, the expression that is assigned, or None for any other way to bind a name.
Binding = str | Node | None


class Scope:
    def __init__(self) -> None:
        self.bindings: dict[str, list[Binding]] = defaultdict(list)
        self.outer: dict[str, str] = {}  # the names declared Global or Nonlocal


class Names:
    def __init__(self, module: Container, flat: bytes) -> None:
        self._module = module
        self._flat = flat
        self._scopes: dict[Node, Scope] = {}

    def qualified(self, node: Node, aliases: int = 0) -> str | None:
        attributes = []
        while node.kind in ("Attribute", "Parenthesized") and (value := node.field("value")):
            if attribute := node.field("attr"):
                attributes.append(attribute.text)
            node = value
        if node.kind != "Name" or aliases > _MAX_ALIASES or node.enclosing("Import", "ImportFrom"):
            return None
        if node.parent and (node.parent.kind, node.role) in _LABELS:
            return None
        bindings = self._bindings(node)
        meanings = {node.text} if not bindings else set()
        for binding in bindings:
            if not isinstance(binding, Node):
                meanings.add(binding or "")
            elif binding.text != "None":  # the usual stand-in for an import that failed
                # With two assignments the search would branch, and they seldom agree.
                followed = sum(isinstance(b, Node) and b.text != "None" for b in bindings) == 1
                meanings.add((followed and self.qualified(binding, aliases + 1)) or "")
            if "" in meanings or len(meanings) > 1:
                return None
        return ".".join([*meanings, *reversed(attributes)]) if meanings else None

    def imported(self, node: Node) -> list[str]:
        attributes = []
        while node.kind == "Attribute":
            attributes.append(node.children[-1].text)
            node = node.children[0]
        bindings = self._bindings(node) if node.kind == "Name" else []
        return [".".join([it, *reversed(attributes)]) for it in bindings[::-1] if isinstance(it, str)]

    def _bindings(self, name: Node) -> list[Binding]:
        text = name.text
        for depth, owner in enumerate(_owners(name)):
            if depth and owner.kind == "ClassDef":
                continue
            scope = self._scope(owner)
            if scope.outer.get(text) == "Global":
                break
            if text in scope.bindings and text not in scope.outer:
                return scope.bindings[text]
        return self._scope(self._module).bindings.get(text, [])

    def _scope(self, owner: Node) -> Scope:
        if owner not in self._scopes:
            self._scopes[owner] = scope = Scope()
            if owner is self._module:
                self._fill_module(scope)
            else:
                _fill(scope, _own_nodes(owner))
        return self._scopes[owner]

    def _fill_module(self, scope: Scope) -> None:
        for piece in self._module.pieces:
            code = self._flat[piece.start : piece.end]
            defined = _DEFINITION.match(code) and _DEFINED.search(code)
            if defined and b"global" not in code:  # it binds one name, so it need not be parsed
                scope.bindings[defined[1].decode()].append(None)
                continue
            _fill(scope, list(piece.parsed.nodes))
            declared = (
                (n for top in piece.parsed.nodes for n in top.find("Global")) if b"global" in code else ()
            )
            for function in {node.enclosing("FunctionDef") for node in declared}:
                inner = self._scope(function) if function else Scope()
                for name in inner.outer.keys() & inner.bindings.keys():
                    scope.bindings[name] += inner.bindings[name]


def _owners(node: Node) -> Iterator[Node]:
    """The functions, classes and comprehensions whose names `node` can see, the innermost first."""
    outside = False  # in a default, an annotation or a first iterable, which the next scope does not cover
    while parent := node.parent:
        first_iterable = (parent.kind, node.role, parent.role) == ("CompFor", "iter", "for_in")
        if first_iterable or (parent.kind == "Param" and node.role != "name"):
            outside = True
        elif parent.kind in (*_FUNCTIONS, "ClassDef", *_COMPREHENSIONS):
            if not outside and (parent.kind in _COMPREHENSIONS or node.role in ("body", "params")):
                yield parent
            outside = False
        node = parent


def _own_nodes(owner: Node) -> list[Node]:
    if owner.kind in _COMPREHENSIONS:
        return owner.fields("for_in")
    return [*owner.fields("params"), *owner.fields("body")]


def _fill(scope: Scope, stack: list[Node]) -> None:
    while stack:
        node = stack.pop()
        kind = node.kind
        if kind in ("Import", "ImportFrom"):
            for name, meaning in _imported(node):
                scope.bindings[name].append(meaning)
            continue
        if kind in ("Global", "Nonlocal"):
            scope.outer |= dict.fromkeys((name.text for name in node.find("Name")), kind)
        elif kind in _TARGETS or kind == "CompFor":
            for name, value in _assigned(node):
                scope.bindings[name].append(value)
        elif kind in _NAMED or kind == "Param":
            for target in _unpacked(node.fields("name")):
                scope.bindings[target.text].append(None)
        if kind in _COMPREHENSIONS:
            stack += node.find("NamedExpr")
        elif kind not in (*_FUNCTIONS, "ClassDef"):
            stack += node.children


def _assigned(node: Node) -> Iterator[tuple[str, Node | None]]:
    statement = node.parent if node.kind == "AssignTarget" else node if node.kind == "AnnAssign" else None
    for name in _unpacked(node.fields("target")):
        yield name.text, statement.field("value") if statement and name.parent is node else None


def _unpacked(stack: list[Node]) -> Iterator[Node]:
    while stack:
        node = stack.pop()
        if node.kind == "Name":
            yield node
        elif node.kind in _UNPACKING:
            stack += node.children


def _imported(node: Node) -> Iterator[tuple[str, str]]:
    prefix = ""
    if node.kind == "ImportFrom":
        module = node.field("module")
        prefix = "." * sum(part.kind == "." for part in node.parts) + (
            _dotted(module) + "." if module else ""
        )
    for alias in node.fields("names"):
        if name := alias.field("name"):
            dotted = _dotted(name)
            if renamed := alias.field("asname"):
                yield renamed.children[-1].text, prefix + dotted
            else:
                first = dotted.partition(".")[0]
                yield first, prefix + first


def _dotted(node: Node) -> str:
    return ".".join(name.text for name in node.find("Name"))
