"""Turns a call that the tables know, or a kernel launch, into needs on its operands."""

import re
from collections.abc import Iterator, Mapping, Sequence

from kernpatch.analysis.host import triton
from kernpatch.analysis.host.pointers import Access
from kernpatch.analysis.tensors import rules, views
from kernpatch.analysis.tensors.builder import Builder, Call, flatten, members
from kernpatch.analysis.tensors.graph import Need, Value, upstream
from kernpatch.analysis.tensors.layouts import INFERRED, Layout, plausible
from kernpatch.analysis.tensors.layouts import views as view_results
from kernpatch.analysis.tensors.sizes import is_product
from kernpatch.analysis.tensors.tables import EVERY, Operand
from kernpatch.syntax.node import Node

_OUTPUT = re.compile(
    r"(\b|_)(o|out\w*|dst|dest\w*|res|result\w*|buf\w*|cache|workspace)(\b|_)", re.IGNORECASE
)


_DTYPE = re.compile(r"""dtype|^["']|^(int|float|bool|complex)$""")


def operands(call: Call, wanted: Operand) -> list[Value]:
    if wanted == EVERY:
        return flatten(call.arguments)
    found = call.keywords.get(wanted) if isinstance(wanted, str) else call.get(wanted)
    return flatten([found]) if found else []


def needs(b: Builder, call: Call, wants: Mapping[Operand, str], written: Sequence[Value]) -> Iterator[Need]:
    for position, name in wants.items():
        for value in operands(call, position):
            if name == "view":
                rule = view_rule(b, call)
            elif name == "gemm":
                rule = _gemm_rule(b, call, left=position == 0)
            else:
                rule = rules.BY_NAME[name]
            access: Access = "write" if value in written else "read"
            excuse = _explains(b, call, rule) if name == "view" else None
            yield Need(value, f"`{_title(call)}`", call.node, rule, access, excuse=excuse)


def _title(call: Call) -> str:
    return "::".join(call.path.split("::")[-2:]) if call.name in ("forward", "append", "new") else call.name


def view_rule(b: Builder, call: Call) -> rules.Rule:
    given = call.arguments
    if not given and call.name == "view":
        return rules.anything  # not PyTorch's
    if len(given) == 1 and (given[0].facts.literal or _DTYPE.search(given[0].node.text)):
        return rules.anything  # a view as another type of the same width takes any layout
    if len(given) == 1 and b.unsure and given[0].facts.number is None and not _is_shape(given[0]):
        return rules.anything  # NumPy's `view` takes a type
    if len(given) == 1 and _undoes_reshape(call.operands[0], given[0]):
        return rules.anything
    target = views.target_shape(b, call)

    def accepts(layout: Layout) -> bool:
        if (sizes := target(layout)) is None:
            return not layout.permuted or call.name == "view_as"
        return all(view_results(layout, sizes, b.symbols.named("inferred")))

    return accepts


def _undoes_reshape(value: Value, shape: Value) -> bool:
    """Whether `shape` is that of a tensor which was only reshaped to give `value`. The way back is always a view."""
    if shape.facts.shape_of is None or shape.facts.shape_of[1] != slice(None):
        return False
    while value.facts is not shape.facts.shape_of[0].facts:
        if not value.sources or not (value.like or value.label in ("", "`view`", "`reshape`", "`flatten`")):
            return False
        value = value.sources[0]
    return True


def _explains(b: Builder, call: Call, accepts: rules.Rule) -> rules.Rule:
    """A rank at which the `view` only splits dims or adds some of size 1. One that changes nothing explains nothing."""
    target = views.target_shape(b, call)

    def explains(layout: Layout) -> bool:
        sizes = target(layout)
        if sizes is None or layout.guess < 2 or layout.contiguous or layout.rank >= len(sizes):
            return False
        merges = layout.permuted and (sizes[-1] == INFERRED or any(map(is_product, sizes)))
        return not merges and accepts(layout)

    return explains


def _is_shape(value: Value) -> bool:
    return bool(members(value) or value.facts.shape_of)


def _gemm_rule(b: Builder, call: Call, left: bool) -> rules.Rule:
    """Both operands of `matmul` have one rank. `broadcast_matmul` copies an operand that it broadcasts."""
    other = call.get(1 if left else 0)
    if other is None:
        return rules.anything
    others = b.graph.layouts(other)
    # `x.unsqueeze(1)` makes rows of vectors more plausibly than a batch dim of 1 that the other must have too.
    batched = [x for x in plausible(others) if not (x.guess and call.name == "matmul" and 1 in x.sizes[1:-2])]
    ranks = {layout.rank for layout in batched or plausible(others)}
    rule = rules.gemm
    if left:
        shared = any(map(rules.repeats_matrix, others))
        rule = rules.linear if shared else rules.gemm_left

    def accepts(layout: Layout) -> bool:
        if (
            layout.guess
            and len(ranks) > 1
            and layout.rank == 4
            and layout.strides[0] == 0 < layout.strides[1]
        ):
            return True  # with nothing to tell the rank, what is spread over the batch is a weight matrix
        if call.name == "matmul":
            return (layout.guess > 0 and layout.rank not in ranks) or rule(layout)
        return layout.rank < min(ranks) or 1 in layout.sizes[:-2] or rule(layout)

    return accepts


def is_output(value: Value) -> bool:
    """By its name."""
    return _OUTPUT.search(value.node.text) is not None


def guess_access(value: Value, call: Call, output: bool = True) -> Access:
    """For a callee that cannot be read: an input is what stands beside a new tensor, or gives a result.

    `output` is False for a value that cannot be one by its name, as `grad_output` is not.
    """
    tensors = [argument.facts.pointer_to or argument for argument in flatten(call.arguments)]
    made_here = [t for t in tensors if any(v.facts.fresh for v in upstream(t))]
    if value in made_here or (output and is_output(value)):
        return "unknown"
    discarded = call.node.parent is not None and call.node.parent.kind == "Expr"
    outputs = made_here or [t for t in tensors if t is not value and is_output(t)]
    return "read" if outputs or not discarded else "unknown"


def launch(
    b: Builder,
    node: Node,
    consumer: str,
    tensors: Sequence[tuple[Value, Access]],
    arguments: Sequence[Value],
    steps: Mapping[Value, Sequence[Value] | None] | None = None,
) -> None:
    """A call that gets the addresses of `tensors`, and such strides as stand among its `arguments`.

    Where the kernel was read, `steps` has the arguments that it indexes a tensor with, or None for any layout.
    """
    strides = [stride for argument in arguments for stride in argument.facts.strides]
    counts = {argument.facts.counts for argument in arguments}
    addresses = {argument.facts.pointer_to for argument in arguments}
    arrays = [
        value
        for value, access in tensors
        if value.facts.library or access != "unknown" or value in addresses or is_output(value)
    ]
    for value, access in tensors:
        own = [(tensor, dim) for tensor, dim in strides if tensor.facts is value.facts]
        own = own or [(tensor, dim) for tensor, dim in strides if _lies_like(value, tensor)]
        used = (steps or {}).get(value, arguments)
        lent = [] if own else [stride for argument in used or () for stride in argument.facts.strides]
        rule = rules.anything if used is None else _stride_rule(b, own, lent)
        need = Need(value, consumer, node, rule, access, value in addresses, [tensor for tensor, _ in own])
        need.borrowed = [tensor for tensor, _ in lent]
        need.peers = [peer for peer in arrays if peer is not value]
        need.flat = "elements" in counts and "dim" not in counts and not strides
        need.flat &= bool(need.peers) or access == "write"
        b.graph.need(need)
    for value, access in tensors:
        if access != "read":
            b.graph.write(value, node, surely=access == "write")


def _stride_rule(
    b: Builder, own: Sequence[tuple[Value, int | None]], lent: Sequence[tuple[Value, int | None]]
) -> rules.Rule:
    """A tensor that is indexed with another's strides is taken to lie like that one, as long as it is strided."""

    def accepts(layout: Layout) -> bool:
        dims = [dim for _, dim in own] + [dim for tensor, dim in lent if b.graph.strided(tensor)]
        return None in dims or rules.given_strides({dim for dim in dims if dim is not None})(layout)

    return accepts


def _lies_like(value: Value, tensor: Value) -> bool:
    """Whether the strides of `tensor` can be meant for `value`: they share memory, or one was made like the other."""
    if value.storage & tensor.storage:
        return True
    return any(v.like and v.sources[0].storage & tensor.storage for v in upstream(value))


def triton_steps(
    tensor: Value, pointer: triton.Pointer, given: Sequence[tuple[str | None, Value]]
) -> Sequence[Value] | None:
    """The arguments that go into the addresses from `pointer`.

    None if its layout cannot be held against it: one element is read, every step is by one of its own strides,
    strides come from elsewhere, or the kernel is told whether it is contiguous.
    """
    own = {name for name, value in given if any(t.facts is tensor.facts for t, _ in value.facts.strides)}
    told = any(check.tensor.facts is tensor.facts for _, value in given for check in value.facts.checks)
    if told or (pointer.terms and all(term & own for term in pointer.terms)):
        return None
    named = {name: value.facts for name, value in given}
    unplaced = [value for name, value in given if name is None]
    for name in (name for name in pointer.offsets if "stride" in name.lower()):
        facts = named.get(name)
        if facts is None and not any(value.facts.strides for value in unplaced):
            return None
        if facts and facts.number is None and not (facts.strides or facts.counts):
            return None
    return [value for name, value in given if name in pointer.offsets] + unplaced if pointer.moves else None
