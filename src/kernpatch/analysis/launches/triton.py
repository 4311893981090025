"""Where a Triton kernel is launched or called, and the settings that name its parameters."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kernpatch.analysis.host.imports import homes, is_jit, origins
from kernpatch.analysis.host.modules import Modules, joined, module_name, split
from kernpatch.analysis.host.python import argument, functions_named, parameters, self_type
from kernpatch.model.source import encode
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_WRAPS = re.compile(r"(?:\w+\.)*(?:jit|\w*heuristics|\w*autotune|wrap_triton|capture_triton|libentry)\b")


class TritonCall(NamedTuple):
    node: Node
    others: tuple[Node, ...]  # what the same call may start in the kernel's place


@dataclass
class TritonUses:
    is_kernel: bool = False
    calls: list[TritonCall] = field(default_factory=list)  # launches, and calls from other kernels
    settings: list[Node] = field(default_factory=list)  # decorators, also those that are called, and grids
    untraced: list[Node] = field(default_factory=list)  # where it goes out of sight


def triton_uses(project: Project, function: Function) -> TritonUses:
    """`is_kernel` is False for a function that `triton.jit` is not seen to get."""
    tracer = _Tracer(project)
    tracer.uses.settings += function.node.fields("decorators")
    outer = function.node.enclosing("FunctionDef")
    tracer.variable(function.name, function.node, outer, ())
    tracer.uses.is_kernel = any(is_jit(project, setting) for setting in tracer.uses.settings)
    return tracer.uses


def _names(document: Document, word: str) -> Iterator[Node]:
    nodes = (document.node_at(at) for at in document.find_words(word) if not document.comments_in(at, at))
    return (node for node in nodes if node and node.kind in ("Name", "ERROR"))


def _assigned(name: Node) -> Node | None:
    """The value, if `name` is the target of an assignment."""
    statement = name.enclosing("Assign", "AnnAssign") if name.role == "target" else None
    return statement.field("value") if statement else None


def _is_shadowed(name: Node) -> bool:
    """Whether the function around it has a variable of that name."""
    function = name.document.function_at(name.start)
    if function is None or not function.body.contains(name) or f"global {name.text}" in function.body.text:
        return False
    bound = (
        it for it in _names(name.document, name.text) if function.node.contains(it) and it.role == "target"
    )
    return any(bound) or any(it.text == name.text for _, it in parameters(function))


def _is_launched(name: Node) -> bool:
    whole = name.parent if name.role == "attr" and name.parent else name
    return (
        whole.role == "value"
        and whole.parent is not None
        and whole.parent.role == "func"
        and whole.parent.kind == "Subscript"
    )


def _is_own(name: Node, origin: Node) -> bool:
    """`tl.softmax` is not the file's `softmax`, but `self.softmax` may be."""
    holder = name.parent.children[0].text if name.role == "attr" and name.parent else None
    owner = self_type(origin)
    return holder is None or _is_launched(name) or (owner is not None and holder in ("self", "cls", owner))


class _Tracer:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.uses = TritonUses()
        self._seen: set[Node] = set()

    def variable(self, name: str, origin: Node, scope: Node | None, others: tuple[Node, ...]) -> None:
        """Follows each use of the name that `origin` binds, in a function or, without `scope`, anywhere."""
        home = origin.document
        mentions = [it for it in _names(home, name) if scope is None or scope.contains(it)]
        mentions = [it for it in mentions if _is_own(it, origin) and (scope or not _is_shadowed(it))]
        values = (value for it in mentions if (value := _assigned(it)) and not value.contains(origin))
        others += tuple(it for it in values if it.text != "None" and not re.search(rf"\b{name}\b", it.text))
        for document in self.project.documents("python", name) if scope is None else ():
            if document is not home:
                mentions += self._mentions(document, name, home)
        for mention in mentions:
            if mention.parent and mention.parent.kind == "ImportAlias":
                alias = mention.parent.field("asname")
                if alias and (new := alias.children[0]).text != name:
                    self.variable(new.text, new, mention.enclosing("FunctionDef"), others)
            elif mention.role not in ("name", "keyword", "target") and not mention.enclosing(
                "Import", "ImportFrom"
            ):
                self.follow(mention.parent if mention.role == "attr" and mention.parent else mention, others)

    def _mentions(self, document: Document, word: str, home: Document) -> Iterator[Node]:
        """Those in another file that mean the name in `home`. One that may mean it is untraced."""
        for name in _names(document, word):
            is_meant = self._is_meant(name, home)
            if is_meant:
                yield name
            elif is_meant is None and not name.enclosing("Import", "ImportFrom"):
                self.uses.untraced.append(name)
        for fetched in re.finditer(
            rb"getattr\([\w.]+,\s*[\"'](%b)[\"']" % encode(word), document.source.data
        ):
            holder = document.node_at(fetched.start() + len("getattr("))
            trail = homes(self.project, holder) if holder else []
            if any(module_name(home.path) in (it.name, module_name(it.path)) for it in trail) or (
                holder and holder.text == module_name(home.path)
            ):
                self.uses.untraced += filter(None, [document.node_at(fetched.start(1))])

    def _is_meant(self, name: Node, home: Document) -> bool | None:
        """None if the imports leave it open."""
        modules, document = self.project.index(Modules), name.document
        whole = name.parent if name.role == "attr" and name.parent else name
        if statement := name.enclosing("ImportFrom"):
            dots = "." * sum(it.kind == "." for it in statement.parts)
            dotted = [joined(dots + "".join(it.text for it in statement.fields("module")), name.text)]
        else:
            dotted = origins(self.project, whole)
        trail = [it for origin in dotted for it in modules.homes(document.path, origin)]
        definers = {it.path for it in trail if modules.defines(it)}
        is_local = name.role != "attr" and bool(functions_named(document, name.text))
        if any(it.path == home.path for it in trail):
            return None if len(definers) > 1 else True
        if definers or (is_local and not dotted):
            return False
        if trail:  # the package loads it on demand
            is_likely = True
        elif any("." in it for it in dotted):  # a library's, unless the build gives a folder another name
            return (
                None
                if any(split(it)[0].rpartition(".")[2] == module_name(home.path) for it in dotted)
                else False
            )
        else:  # an object may hold it
            is_likely = _is_launched(name) and (name.role == "attr" or bool(dotted))
        is_alone = all(it.path == home.path for it in self.project.sources(f"def {name.text}("))
        return is_likely and (is_alone or None)

    def follow(self, node: Node, others: tuple[Node, ...]) -> None:
        """`node` gives the kernel, or the kernel with its grid."""
        parent = node.parent
        if node in self._seen or parent is None or parent.kind in ("Comparison", "ComparisonTarget"):
            return
        self._seen.add(node)
        call = parent.parent if parent.kind == "Arg" else None
        if parent.kind == "Call" and node.role == "func":
            self.uses.calls.append(TritonCall(parent, others))
            self.uses.settings += filter(None, [argument(parent, "grid")])
        elif parent.kind == "Subscript" and node.role == "value":
            self.uses.settings += parent.children[1:]
            self.follow(parent, others)
        elif parent.kind == "Attribute":
            if parent.children[-1].text in ("run", "warmup", "fn"):
                self.follow(parent, others)
        elif call and _WRAPS.match(call.children[0].text):
            self.uses.settings += [part for part in call.children if part is not parent]
            self.follow(call, others)
        elif parent.kind == "Parenthesized" or (parent.kind == "IfExp" and node.role != "test"):
            arms = (
                it for it in parent.children if it is not node and it.role != "test" and it.text != "None"
            )
            self.follow(parent, (*others, *arms))
        elif (target := _target(parent)) is not None:
            self.variable(target.text, node, target.enclosing("FunctionDef"), others)
        elif node.role != "test":
            self.uses.untraced.append(node)


def _target(statement: Node) -> Node | None:
    """The one variable that it assigns."""
    holders = statement.fields("targets") or [statement]
    targets = [target for holder in holders for target in holder.fields("target")]
    is_plain = statement.kind in ("Assign", "AnnAssign") and [it.kind for it in targets] == ["Name"]
    return targets[0] if is_plain else None
