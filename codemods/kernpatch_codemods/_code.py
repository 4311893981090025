"""Questions about C++ code that several codemods ask."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator

from kernpatch import Arm, CannotEdit, Conditional, Document, Function, Macro, Node, Project, Refusal
from kernpatch.analysis.expressions import callee
from kernpatch.analysis.macros import Define, Unit, Units
from kernpatch.analysis.symbols import Symbols

LAUNCH = re.compile(rb"<<[ \t]*<")  # some formatters split it
_NOT_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|\\\r?\n', re.DOTALL)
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


def launch_offsets(document: Document) -> list[int]:
    return [found.start() for found in LAUNCH.finditer(document.source.data, *document.span)]


def launches(document: Document) -> Iterator[tuple[Node, Node]]:
    """Each `kernel<<<...>>>(...)`, with its configuration."""
    for offset in launch_offsets(document):
        node = document.node_at(offset)
        if node and node.kind == "kernel_call_syntax" and node.parent:
            yield node.parent, node


def unseen(document: Document, offsets: Iterable[int]) -> Iterator[Refusal]:
    """A refusal for each of `offsets` that lies in code which could not be parsed."""
    for offset in offsets:
        if document.unparsed_in(offset, offset + 1) and not document.comments_in(offset, offset + 1):
            yield Refusal(document.site(offset, "this code could not be parsed"))


def code_of(document: Document, start: int, end: int) -> str:
    return _code_in(document.text(start, end))


def _code_in(text: str) -> str:
    """The text without its comments, strings and line continuations, and with `<<<` in one piece."""
    return _NOT_CODE.sub(" ", text).replace("<< <", "<<<")


def macro_code(macro: Macro) -> str:
    return code_of(macro.body.document, *macro.body_span).strip() if macro.body else ""


def unit_of(project: Project, document: Document) -> Unit:
    """The file's macros and headers, read without parsing."""
    return project.index(Units).of(document)


def define_code(define: Define) -> str:
    return _code_in(define.unit.data[define.start : define.end].decode(errors="replace")).strip()


def body_code(function: Function) -> str:
    return code_of(function.body.document, function.body.start, function.body.end)


def uses_torch(project: Project, document: Document) -> bool:
    """Whether the file, or a header of the project's that it includes, is written against ATen."""
    text = document.text(*document.span)
    if _TORCH_NAME.search(text) and _TORCH_NAME.search(_code_in(text)):
        return True
    visible = project.index(Symbols).visible(document)
    return any(_TORCH_HEADER.match(include.name) for header in visible for include in header.includes)


def arms_around(document: Document, offset: int) -> Iterator[tuple[Conditional, Arm]]:
    """Each `#if` around `offset`, with the arm that holds it."""
    for conditional in document.conditionals:
        if conditional.span[0] <= offset < conditional.span[1]:
            yield from ((conditional, a) for a in conditional.arms if a.body[0] <= offset < a.body[1])


def conditions_of(conditional: Conditional) -> str:
    return " ".join(arm.condition for arm in conditional.arms).strip()


def loop_macro(block: Node) -> Node | None:
    """The `KERNEL_LOOP(i, n)` of `KERNEL_LOOP(i, n) { ... }`, which parses as a call and then a block."""
    if block.kind != "compound_statement" or block.parent is None:
        return None
    siblings = block.parent.parts
    at = bisect_left(siblings, block.start, key=lambda node: node.start)
    head = siblings[at - 1] if at else None
    if head is None or head.kind != "expression_statement" or not head.text.endswith(")"):
        return None
    call = head.children[0]
    return call if call.kind == "call_expression" and re.search("(?i)loop|for", callee(call)) else None


def in_macro_argument(node: Node) -> bool:
    """Whether a comma at `node` may split the argument of a macro."""
    holder = node.enclosing("argument_list", "parenthesized_expression", "parameter_list")
    call = holder.parent if holder and holder.kind == "argument_list" else None
    return call is not None and callee(call).isupper()


def shown(node: Node) -> str:
    """Its text, for a message."""
    text = " ".join(node.text.replace("\\", " ").split())
    return text if len(text) <= 60 else f"{text[:57]}..."


def refusal(place: Node, error: CannotEdit) -> Refusal:
    return Refusal(place.document.site(place, str(error)))
