"""Questions about C++ code that several codemods ask."""

import re
from collections.abc import Iterable, Iterator

from kernpatch import CannotEdit, Document, Function, Macro, Node, Project, Refusal
from kernpatch.analysis.expressions import callee
from kernpatch.analysis.symbols import Symbols

_TORCH_HEADER = re.compile(r'[<"](torch|ATen|c10|THC)/')
_TORCH_NAME = re.compile(r"(?:at|torch|c10)::(?<!\wat::)\w")
_NAME_PARTS = (
    "qualified_identifier",
    "template_function",
    "field_expression",
    "template_method",
    "dependent_name",
)


def name_at(document: Document, offset: int) -> Node | None:
    """The name that starts at `offset`. None in comments, strings and directives."""
    node = document.node_at(offset)
    return node if node and node.start == offset and node.kind.endswith("identifier") else None


def call_of(name: Node) -> Node | None:
    """The call whose function is `name`, however qualified."""
    node = name
    while node.parent and node.parent.kind in _NAME_PARTS and node.role not in ("argument", "scope"):
        node = node.parent
    return node.parent if node.role == "function" else None


def calls(document: Document, *names: str) -> Iterator[Node]:
    """The calls of functions, methods and macros with these names."""
    for offset in document.find_words(*names):
        if (name := name_at(document, offset)) and (call := call_of(name)):
            yield call


def is_plain(call: Node) -> bool:
    """Whether it is `f(...)` or `::f(...)`, not a method or a member of some namespace."""
    function = call.field("function")
    return function is not None and function.text.partition("<")[0].strip(": ") == callee(call)


def callers(project: Project, document: Document, name: str) -> list[Node]:
    """The calls of a function or macro that `document` defines, in the files that can see it."""
    symbols = project.index(Symbols)
    users = [document]
    if document.source.language == "cuda" and not document.path.endswith((".cu", ".cpp", ".cc", ".c")):
        users = [d for d in project.documents("cuda", name) if document in symbols.visible(d)]
    return [call for user in users for call in calls(user, name)]


def launches(document: Document) -> Iterator[tuple[Node, Node]]:
    """Each `kernel<<<...>>>(...)`, with its configuration."""
    for offset in document.find_words("<<<"):
        node = document.node_at(offset)
        if node and node.kind == "kernel_call_syntax" and node.parent:
            yield node.parent, node


def unseen(document: Document, offsets: Iterable[int]) -> Iterator[Refusal]:
    """A refusal for each of `offsets` that lies in code which could not be parsed."""
    for offset in offsets:
        if document.unparsed_in(offset, offset + 1) and not document.comments_in(offset, offset + 1):
            yield Refusal(document.site(offset, "this code could not be parsed"))


def code_of(document: Document, start: int, end: int) -> str:
    """The text without its comments, strings and line continuations."""
    return _NOT_CODE.sub(" ", document.text(start, end))


_NOT_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|\\\r?\n', re.DOTALL)


def macro_code(macro: Macro) -> str:
    return code_of(macro.body.document, *macro.body_span).strip() if macro.body else ""


def body_code(function: Function) -> str:
    return code_of(function.body.document, function.body.start, function.body.end)


def uses_torch(project: Project, document: Document) -> bool:
    """Whether the file, or a header of the project's that it includes, is written against ATen."""
    if _TORCH_NAME.search(document.text(*document.span)) and _TORCH_NAME.search(
        code_of(document, *document.span)
    ):
        return True
    visible = project.index(Symbols).visible(document)
    return any(_TORCH_HEADER.match(include.name) for header in visible for include in header.includes)


def conditions_around(document: Document, offset: int) -> Iterator[tuple[str, str]]:
    """For each `#if` around `offset`: the conditions of all its arms, and the code of its other arms."""
    for conditional in document.conditionals:
        if conditional.span[0] <= offset < conditional.span[1]:
            others = [arm.body for arm in conditional.arms if not arm.body[0] <= offset < arm.body[1]]
            yield (
                " ".join(arm.condition for arm in conditional.arms),
                " ".join(document.text(*b) for b in others),
            )


def refusal(place: Node, error: CannotEdit) -> Refusal:
    return Refusal(place.document.site(place, str(error)))
