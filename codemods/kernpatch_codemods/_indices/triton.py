"""Program ids of Triton kernels that are multiplied into a pointer."""

from collections.abc import Iterator

from kernpatch import Document, Fix, Function, Node, Outcome, Present, Refusal

_ASSIGNMENTS = ("Assign", "AugAssign", "AnnAssign", "For")
_BLOCK_POINTERS = ("make_block_ptr", "advance")


def widen_program_ids(document: Document, function: Function) -> Iterator[Outcome]:
    calls = [(call, _triton_name(call)) for call in function.body.find("Call")]
    for call, name in calls:
        if name != "program_id":
            continue
        if _is_wide(call):
            yield Present(document.site(call, "the program id is 64-bit"))
            continue
        flow = _Flow(function, call)
        accesses = ("load", "store", "make_block_ptr")
        pointers = [
            c.fields("args")[0]
            for c, n in calls
            if (n in accesses or n.startswith("atomic_")) and c.fields("args")
        ]
        if not any(map(flow.is_large, pointers)):
            continue
        if reason := flow.obstacle(calls):
            yield Refusal(document.site(call, reason))
            continue
        prefix = (call.field("func") or call).text.rpartition(".")[0]
        if not prefix:
            yield Refusal(
                document.site(call, "`program_id` is imported alone, so there is no `tl.int64` to cast to")
            )
            continue
        message = "the program id is 32-bit and is multiplied into a pointer"
        yield Fix((document.insert(call.end, f".to({prefix}.int64)"),), (document.site(call, message),))


def _triton_name(call: Node) -> str:
    function = call.field("func")
    module, _, name = ((function and call.document.qualified_name(function)) or "").rpartition(".")
    return name if module in ("triton.language", "tl") else ""


def _is_wide(node: Node) -> bool:
    """Whether `node` is converted right away: `node.to(tl.int64)` or `tl.cast(node, tl.int64)`."""
    outer = node.parent.parent if node.parent and node.parent.kind in ("Attribute", "Arg") else None
    function = outer.field("func") if outer and outer.kind == "Call" else None
    converts = function is not None and function.text.rpartition(".")[2] in ("to", "cast")
    return (
        converts and outer is not None and any("int64" in argument.text for argument in outer.fields("args"))
    )


def _targets(statement: Node) -> list[str]:
    targets = [*statement.fields("targets"), *statement.fields("target")]
    return [name.text for target in targets for name in target.find("Name")]


class _Flow:
    """The names that one program id flows into, and those that hold it times something."""

    def __init__(self, function: Function, program_id: Node) -> None:
        self.program_id = program_id
        self.statements = list(function.body.find(*_ASSIGNMENTS))
        self.parameters = {name.text for p in function.parameters for name in p.fields("name")}
        self.derived: set[str] = set()
        self.large: set[str] = set()
        known = -1
        while known < (known := len(self.derived) + len(self.large)):
            for statement in self.statements:
                if value := statement.field("value") or statement.field("iter"):
                    self.derived.update(_targets(statement) if self.depends(value) else ())
                    self.large.update(_targets(statement) if self.is_large(value) else ())

    def _values(self, node: Node) -> Iterator[Node]:
        """The parts of `node` whose integer type decides its own."""
        pending = [node]
        while pending:
            node = pending.pop()
            loaded = node.kind == "Call" and _triton_name(node) in ("load", "make_block_ptr")
            if not (
                loaded or node.kind == "Comparison" or _is_wide(node) or node.role in ("attr", "keyword")
            ):
                yield node
                pending += node.children

    def depends(self, node: Node) -> bool:
        return any(
            n is self.program_id or (n.kind == "Name" and n.text in self.derived) for n in self._values(node)
        )

    def is_large(self, node: Node) -> bool:
        for part in self._values(node):
            if part.kind == "Name" and part.text in self.large:
                return True
            multiplies = (
                part.kind == "BinaryOperation" and getattr(part.field("operator"), "kind", "") == "Multiply"
            )
            if multiplies and self.depends(part) and not any(_has_wide(side) for side in part.children):
                return True
        return False

    def obstacle(self, calls: list[tuple[Node, str]]) -> str | None:
        for call, name in calls:
            given = call.fields("args")
            offsets = [a for a in given if getattr(a.field("keyword"), "text", "") == "offsets"]
            position = 3 if name == "make_block_ptr" else 1
            if name in _BLOCK_POINTERS and any(map(self.depends, offsets or given[position : position + 1])):
                return f"it also goes into the offsets of `{name}` on line {call.line}, which must be 32-bit"
        # Triton refuses a variable whose type changes in a loop or differs between branches.
        plain: set[str] = set()
        for statement in self.statements:
            value = statement.field("value")
            if value is None:
                continue
            names = set(_targets(statement))
            if not self.depends(value) and statement.kind != "AugAssign":
                pointer = any(
                    n.text in self.parameters and "ptr" in n.text.lower() for n in value.find("Name")
                )
                plain |= (
                    set()
                    if pointer or "." in value.text.replace("tl.", "") or "float" in value.text
                    else names
                )
            elif self.depends(value) and names & plain and statement.enclosing("For", "While", "If"):
                return f"`{min(names & plain)}` would change its type on line {statement.line}, which Triton refuses"
        return None


def _has_wide(node: Node) -> bool:
    return node.kind == "Call" and any("int64" in argument.text for argument in node.fields("args"))
