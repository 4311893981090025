"""Rust gives a launch its arguments in a tuple, in a macro's list, or by one push for each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kernpatch import Edit, Node, delete
from kernpatch.analysis import rust
from kernpatch.analysis.launches import Launch
from kernpatch.retyping.arguments import lives_long_enough
from kernpatch_codemods.change_signature import lists
from kernpatch_codemods.change_signature.request import Blocked
from kernpatch_codemods.change_signature.values import is_literal

_COMMENT = re.compile(rb"[ \t]*//[^\r\n]*")
_MAX_TUPLE = 12  # cudarc implements its launches up to this length


class Push(NamedTuple):
    item: Node  # the argument with its `&`
    form: str  # `list`, `arg`, `barg` for candle's macro, or `self` for its `x.builder_arg(&mut b)`
    call: Node  # the call, the macro's use or the list
    statement: Node | None = None  # the one that pushes nothing else

    @classmethod
    def at(cls, place: Node) -> "Push":
        item = place
        while item.parent and item.parent.kind == "reference_expression":
            item = item.parent
        holder = item.parent or item
        call, alone = holder.parent or holder, False
        method = rust.method_call(call)
        if method and method.name.text == "arg":
            form, alone = "arg", method.receiver.kind in ("identifier", "metavariable")
        elif method and method.receiver is item:
            form, alone = "self", True
        elif call.kind == "macro_invocation" and call.children[0].text.endswith(("barg", "builder_arg")):
            form, alone = "barg", len(holder.children) == 2
        else:
            form, call = "list", holder
        whole = call.parent if alone and call.parent and call.parent.kind == "expression_statement" else None
        return cls(item, form, call, whole)


def _require_open(launch: Launch, push: Push) -> None:
    """A tuple whose type is spelled out, where it is made or in the wrapper, cannot change."""
    if push.call.kind == "tuple_expression":
        holder, wrapper = push.call.parent, launch.document.function_at(launch.node.start)
        spelled = [holder] if holder and holder.kind == "let_declaration" else []
        spelled += wrapper.parameters if wrapper and not wrapper.node.contains(push.item) else ()
        for declared in (it for each in spelled for it in each.fields("type") if it.kind == "tuple_type"):
            if len(declared.children) == len(push.call.children):
                raise Blocked(declared, "the types of the launch's arguments are spelled out here")


def insert(launch: Launch, place: Node, after: bool, value: str, name: str, is_buffer: bool) -> list[Edit]:
    push, document = Push.at(place), place.document
    _require_open(launch, push)
    if (
        launch.api == "cudarc-tuple"
        and push.call.kind == "tuple_expression"
        and len(push.call.children) >= _MAX_TUPLE
    ):
        raise Blocked(place, f"cudarc takes at most {_MAX_TUPLE} arguments in a tuple")
    rule = launch.node.enclosing("macro_rule") if push.call.kind != "tuple_expression" else None
    if push.form == "list" and "as_kernel_param" in push.item.text:
        raise Blocked(place, "this launch takes raw addresses")
    borrows = push.form in ("arg", "self") or bool(push.form == "list" and rule and "arg($" in rule.text)
    edits: list[Edit] = []
    simple = is_literal(value) or re.fullmatch(r"(?:&(?:mut )?)?[\w.]+", value)
    by_builder = launch.api == "cudarc-builder" and push.form != "barg"
    if by_builder and not simple and not lives_long_enough(push.item):
        edits, value = _bound(launch, push, value, name)
    lent = _is_reference(value, place) if is_buffer else value.startswith("&")
    if not lent and (borrows or (is_buffer and not is_literal(value) and launch.api == "cudarc-tuple")):
        value = f"&{value}" if re.fullmatch(r"-?[\w.+-]+", value) else f"&({value})"
    if push.form == "barg" and push.statement:
        text = f"{push.call.children[0].text}!({push.call.children[-1].children[0].text}, {value});"
    elif push.form in ("list", "barg"):
        return [*edits, *(lists.insert_after if after else lists.insert_before)(push.item, value)]
    elif push.form == "arg" and not push.statement:
        start = _link_start(push)
        end = _past_comment(push.call)
        own_line = end > push.call.end or "\n" in document.text(start, push.item.start)
        gap = f"\n{document.source.indent(push.item.start)}" if own_line else ""
        return [*edits, document.insert(end if after else start, f"{gap}.arg({value})")]
    else:
        method = rust.method_call(push.call)
        if method is None or push.statement is None:
            raise Blocked(place, "no argument can be pushed beside this one")
        builder = (
            method.receiver.text if push.form == "arg" else method.arguments[0].text.removeprefix("&mut ")
        )
        text = f"{builder}.arg({value});"
    gap = f"\n{document.source.indent(push.statement.start)}" if lists.starts_line(push.statement) else " "
    if after:
        return [*edits, document.insert(_past_comment(push.statement), gap + text)]
    return [*edits, document.insert(push.statement.start, text + gap)]


def _is_reference(value: str, place: Node) -> bool:
    variable = rust.locals_at(place).named(value, place)
    written = (variable.written("type") or variable.written("value")) if variable else None
    if written is None:
        return value.startswith("&")
    return written.text.startswith("&") or bool(rust.is_reference(written))


def _bound(launch: Launch, push: Push, value: str, name: str) -> tuple[list[Edit], str]:
    """A builder borrows its arguments until the launch, so a computed one needs a variable."""
    statement = next(
        it for it in (push.item, *push.item.ancestors()) if it.parent and it.parent.kind == "block"
    )
    block = statement.parent or statement
    if not any(block.contains(it) and it.document is block.document for it in (launch.node, *launch.via)):
        raise Blocked(push.item, f"`{value}` would not live until the launch; give a variable or a literal")
    name += "_arg"
    while re.search(rf"\b{name}\b", block.text):
        name += "_"
    text = f"let {name} = {value};\n{block.document.source.indent(statement.start)}"
    return [block.document.insert(statement.start, text)], name


def _link_start(push: Push) -> int:
    """Where `.arg(x)` starts in a chain, with the space before it but not a comment."""
    document, method = push.item.document, rust.method_call(push.call)
    assert method is not None
    comments = document.comments_in(method.receiver.end, method.name.start)
    end = comments[-1][1] if comments else method.receiver.end
    return end - document.text(end - 1, end).count("\r")


def _past_comment(node: Node) -> int:
    """Where it ends, with the comment on its line."""
    comment = _COMMENT.match(node.document.source.data, node.end)
    return comment.end() if comment else node.end


def remove(launch: Launch, place: Node) -> list[Edit]:
    push = Push.at(place)
    _require_open(launch, push)
    if push.statement:
        return delete(push.statement)
    if push.form in ("list", "barg"):
        if push.form == "barg" and len(push.call.children[-1].children) == 2:
            raise Blocked(place, "this push is no statement of its own")
        return lists.remove(push.item)
    if push.form == "self":
        raise Blocked(place, "this push is no statement of its own")
    start = _link_start(push)
    own_line = "\n" in place.document.text(start, push.item.start)
    return [Edit(place.document.path, start, _past_comment(push.call) if own_line else push.call.end, b"")]


def reorder(launch: Launch, places: Sequence[Node], order: Sequence[int]) -> dict[Node, list[Edit]]:
    pushes = [Push.at(place) for place in places]
    _require_open(launch, pushes[0])
    _require_neighbours(pushes)
    moved = [push for at, push in enumerate(pushes) if order[at] != at]
    if all(push.statement for push in moved):
        nodes = [push.statement or push.item for push in pushes]
    elif len({push.form for push in moved}) == 1:
        nodes = [push.item for push in pushes]
    else:
        raise Blocked(places[0], "the arguments that change places are pushed in different ways")
    return {places[at]: lists.move(nodes[old], nodes[at]) for at, old in enumerate(order) if at != old}


def _require_neighbours(pushes: Sequence[Push]) -> None:
    """An argument must mean in its new place what it did in the old."""
    first, last = pushes[0].item, pushes[-1].item
    block = first.enclosing("block")
    lists_used = {push.call for push in pushes if push.form == "list"}
    if any(push.item.enclosing("block") is not block for push in pushes) or len(lists_used) > 1:
        raise Blocked(first, "the arguments that change places are not in one list or block")
    for statement in block.children if block else ():
        if first.end <= statement.start < last.start and not any(
            statement.contains(it.item) for it in pushes
        ):
            raise Blocked(statement, "this stands between arguments that change places")
