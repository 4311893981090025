"""Growing the dynamic shared memory of a kernel at every place that launches it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kernpatch import Document, Edit, Node, Project
from kernpatch.analysis.ctype import DOUBLE, CType
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.kernels import Kernel, kernels_in
from kernpatch.analysis.launches import ElementSize, Launch, evaluate, launches_of, untraced_uses
from kernpatch.analysis.messages import where
from kernpatch.analysis.static_shared import LIMIT, MAX_THREADS, static_bytes
from kernpatch.analysis.types import Types

# Uses of a size that stay right when it grows.
_FOLLOWS_SIZE = re.compile(
    r"(cuda|hip)(FuncSetAttribute|Occupancy)|f?printf|e?print(ln)?\b|\w*assert|\w*CHECK|<<<|std::c(out|err)"
)
_SETTINGS = ("shared_mem_bytes", "shared_mem", "dynamicSmemBytes")


@dataclass(frozen=True)
class Resize:
    problem: str | None = None
    edits: tuple[Edit, ...] = ()
    kernels: tuple[str, ...] = ()
    places: tuple[str, ...] = ()  # as `path:line`
    name: str | None = None  # a new name for the array


def resize(array: Variable, chosen: Mapping[Variable, CType], types: Types, project: Project) -> Resize:
    function, old, to = types.function, types.of_variable(array).element, chosen[array]
    document = function.node.document
    kernels = [kernel for kernel in kernels_in(project, document.path) if _is(kernel, function.node)]
    if not kernels:
        return Resize("it is `extern __shared__` outside a kernel, so its launch sites are not known")
    if not old.bits:
        return Resize("it is `extern __shared__` with a type whose size is not known")
    edits: list[Edit] = []
    places: list[str] = []
    room = (LIMIT - (static_bytes(chosen, types) or 0)) * old.bits // to.bits
    for kernel in kernels:
        launches = launches_of(project, kernel)
        if len(kernel.dynamic_shared) > 1:
            return Resize("another `extern __shared__` declaration names the same memory")
        if untraced := untraced_uses(project, kernel):
            first = untraced[0]
            return Resize(f"the launch at {where(project, first)} is not understood: {first.message}")
        if not launches:
            return Resize(f"no launch of `{kernel.name}` was found, so its shared size cannot be changed")
        for launch in launches:
            if problem := _problem(launch, old, room, project):
                return Resize(f"the launch at {launch.node.where} cannot follow: {problem}")
            edits += [_grown(element, to) for element in launch.shared_size.elements]
            places += [element.node.where for element in launch.shared_size.elements]
    names = tuple(kernel.name for kernel in kernels)
    name = _free_name(array, to, types)
    return Resize(None, tuple(dict.fromkeys(edits)), names, tuple(dict.fromkeys(places)), name)


def _is(kernel: Kernel, definition: Node) -> bool:
    function = kernel.function
    return function is not None and function.node.start == definition.start


def _problem(launch: Launch, old: CType, room: int, project: Project) -> str | None:
    size = launch.shared_size
    if size.problem or not size.elements:
        return size.problem or "its shared size is not understood"
    if other := next((element for element in size.elements if element.bytes != old.bits // 8), None):
        return f"`{other.node.text}` is not known to be the size of a {old.name}"
    for name, mention in _other_uses(launch, project):
        return f"`{name}` carries the size and is also used at {mention.where}"
    most = _most_bytes(launch)
    if most is None:
        return "its shared size has no known bound, so it may pass the limit of 48 KiB"
    return f"its {most} bytes of shared memory would grow past the limit of 48 KiB" if most > room else None


def _most_bytes(launch: Launch) -> int | None:
    """The largest size: with what callers pass, or with the largest block that there is."""
    if launch.shared is None:
        return None
    values: dict[str, int | float] = {}
    for name in launch.shared.variables:
        if any(name in side.variables for side in launch.block or ()):
            sides = {side.text for side in launch.block or ()}
            if name not in sides and launch.block:
                return _bytes_by_block(launch.shared.text, launch.block[0].text)
            values[name] = MAX_THREADS
        elif passed := launch.hints.values.get(name):
            values[name] = max(passed)
        else:
            return None
    return _evaluated(launch.shared.text, values)


def _bytes_by_block(size: str, block: str) -> int | None:
    """For a size that is written in terms of a computed block size."""
    return _evaluated(size.replace(block, str(MAX_THREADS)), {})


def _evaluated(text: str, values: Mapping[str, int | float]) -> int | None:
    try:
        return int(evaluate(text, values))
    except ValueError:
        return None


def _other_uses(launch: Launch, project: Project) -> Iterator[tuple[str, Node]]:
    """Where the variables that carry the size are used for something else, such as an allocation."""
    size = launch.shared_size
    own = [*filter(None, [size.node]), *launch.via, *map(_definition, size.through)]
    for carrier in size.through:
        home = carrier.document
        macro = home.macro_at(carrier.start)
        function = home.function_at(carrier.start)
        name = macro.name if macro and not function and not carrier.text.isidentifier() else carrier.text
        documents = [home] if function else project.documents(home.language, name)
        for document in documents:
            for offset in document.find_words(name):
                node = document.node_at(offset)
                outside = function and not carrier.start <= offset < function.node.end
                defines = macro and document is home and macro.span[0] <= offset < macro.body_span[0]
                if outside or defines or node is None or node.text != name:
                    continue
                if not any(o.document is document and o.contains(node) for o in own) and not _follows(node):
                    yield name, node


def _definition(name: Node) -> Node:
    """The statement that gives `name` its value."""
    kinds = (
        "init_declarator",
        "assignment_expression",
        "let_declaration",
        "const_item",
        "Assign",
        "AnnAssign",
    )
    return name.enclosing(*kinds) or name


def _follows(mention: Node) -> bool:
    for outer in (mention, *mention.ancestors()):
        if outer.kind in ("compound_statement", "block", "IndentedBlock", "translation_unit", "Module"):
            break
        text = outer.text.lstrip()
        if outer.role in ("condition", "test") or text.startswith(_SETTINGS) or _FOLLOWS_SIZE.match(text):
            # A check around a call says nothing about what the call does with it.
            return not re.search(r"(?i)alloc|memcpy|memset", outer.text)
    return False


def _grown(element: ElementSize, to: CType) -> Edit:
    document, written = element.node.document, element.type_node
    if written is not None and document.language == "cuda":
        return document.replace(written, to.name)
    if written is not None and document.language == "rust":
        return document.replace(written, f"f{to.bits}")
    if written is not None and re.search(r"float(16|32)\b", written.text):
        return document.replace(written, re.sub(r"float(16|32)\b", f"float{to.bits}", written.text))
    typed = re.fullmatch(r"\d+(\w*)", element.node.text)
    return document.replace(element.node, f"{to.bits // 8}{typed[1] if typed else ''}")


def _free_name(array: Variable, to: CType, types: Types) -> str | None:
    """A new name, if another `extern __shared__` has this one: in one file they must have one type."""
    document = array.node.document
    including = (
        d for d in types.symbols.project.documents("cuda", array.name) if document in types.symbols.visible(d)
    )
    rivals: set[Document] = {d for root in (document, *including) for d in types.symbols.visible(root)}
    declaration = re.compile(rb"\bextern\b[^;{}]*\b%s\s*\[" % re.escape(array.name.encode()))
    count = sum(len(declaration.findall(d.source.data, *d.span)) for d in rivals)
    return f"{array.name}_{'double' if to == DOUBLE else 'float'}" if count > 1 else None
