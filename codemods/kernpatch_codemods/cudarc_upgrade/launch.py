"""Tuple launches become `launch_builder`."""

import re
from collections.abc import Callable

from kernpatch import Edit, Node
from kernpatch.analysis.launches import Launch, kernels_of, launches_in
from kernpatch.analysis.rust import MethodCall, declaration, is_reference, locals_at, method_call, next_call
from kernpatch_codemods.cudarc_upgrade.syntax import File, Unsupported, borrow

LAUNCHES = {"launch": 2, "launch_cooperative": 2, "launch_on_stream": 3}
_WIDTH = 100  # rustfmt's
Text = Callable[[Node], str]


def traced(file: File, call: MethodCall) -> list[Launch]:
    return [launch for launch in launches_in(file.project, file.document.path) if launch.node is call.node]


def to_builder(file: File, call: MethodCall, text_of: Text) -> list[Edit]:
    """`text_of` gives a node's text with the other upgrades made."""
    document, (config, given) = file.document, call.arguments[-2:]
    stream = _stream(file, call)
    items, texts, edits = _arguments(call, given, text_of)
    if document.comments_in(call.node.start, call.node.end):
        raise Unsupported("a comment inside the launch would be lost")
    pushes = [
        _push(file, call, i, item, text) for i, (item, text) in enumerate(zip(items, texts, strict=True))
    ]
    cloned = method_call(call.receiver)
    function = cloned.receiver if cloned and cloned.name.text == "clone" else call.receiver
    # The configuration is now computed last, while the arguments are borrowed.
    lent = {name for item in items if item.text.startswith("&mut") for name in re.findall(r"\w+", item.text)}
    early = bool(lent & {name.text for name in config.find("identifier", "self")})
    method = "launch_cooperative" if "cooperative" in call.name.text else "launch"
    steps = [
        stream,
        f"launch_builder({borrow(function, text_of(function))})",
        *(f"arg({push})" for push in pushes),
    ]
    steps.append(f"{method}({'launch_config' if early else text_of(config)})")
    steps += [] if _result_is_dropped(call.node) else ["map(|_| ())"]
    lead = [f"let launch_config = {text_of(config)};"] if early else []
    return [*edits, _laid_out(call.node, lead, steps)]


def _laid_out(node: Node, lead: list[str], steps: list[str]) -> Edit:
    """On one line if that fits, else with one step a line."""
    document, block = node.document, node.parent
    indent, text = document.source.indent(node.start), ".".join(steps)
    column = node.start - document.source.line_starts[node.line - 1]
    if not lead and column + len(text) <= _WIDTH and "\n" not in text:
        return document.replace(node, text)
    own_block = block is not None and block.text == f"{{ {node.text} }}"
    if not lead and not own_block:
        return document.replace(node, f"\n{indent}    .".join(steps))
    lines = [*lead, steps[0], *(f"    .{step}" for step in steps[1:])]
    body = "".join(f"\n{indent}    {line}" for line in lines)
    return document.replace(block if block and own_block else node, f"{{{body}\n{indent}}}")


def _stream(file: File, call: MethodCall) -> str:
    if len(call.arguments) == 3:
        given = call.arguments[0]
        return (given.children[-1] if given.kind == "reference_expression" else given).text
    devices = file.devices_at(call.node)
    loaders = (method_call(node) for launch in traced(file, call) for node in launch.origins)
    owners = {loader.receiver.text for loader in loaders if loader and loader.name.text == "get_func"}
    chosen = [device for device in devices if device in owners] or devices
    if len(chosen) != 1:
        found = "several devices are" if chosen else "no `CudaDevice` is"
        raise Unsupported(f"a launch now needs a stream, and {found} in scope")
    return f"{chosen[0]}.default_stream()"


def _arguments(call: MethodCall, given: Node, text_of: Text) -> tuple[list[Node], list[str], list[Edit]]:
    """The tuple's items, how to write each at the launch, and the edit that removes its `let`."""
    if given.kind == "tuple_expression":
        return given.children, [text_of(item) for item in given.children], []
    declared, value = declaration(given)
    variable = locals_at(given, given.text).resolved.get(given)
    if value is None or value.kind != "tuple_expression" or variable is None:
        raise Unsupported("the arguments are not a tuple that is written in this function")
    document, let = given.document, variable.holder
    following = next(s for outer in let.ancestors() for s in outer.children if s.start >= let.end)
    between = (outer.kind for outer in call.node.ancestors() if following.contains(outer))
    direct = following.contains(call.node) and not any(
        re.match("for|while|loop|closure|if|match", k) for k in between
    )
    data = document.source.data
    start, end = data.rfind(b"\n", 0, let.start) + 1, data.find(b"\n", let.end) + 1
    alone = data[start:end].strip() == data[let.start : let.end] and not document.comments_in(start, end)
    if direct and alone and variable.is_whole and len(variable.uses) == 1 and declared is None:
        return value.children, [text_of(item) for item in value.children], [document.edit(start, end, "")]
    return value.children, [f"{given.text}.{position}" for position in range(len(value.children))], []


def _push(file: File, call: MethodCall, position: int, item: Node, text: str) -> str:
    """Buffers were passed by reference and stay so. Numbers were passed by value and are now borrowed."""
    reference = is_reference(item)
    if reference is None:
        launches = traced(file, call)
        kinds = {launch.arguments[position].type for launch in launches if launch.arguments}
        taken = [
            k.parameters[position : position + 1] for each in launches for k in kernels_of(file.project, each)
        ]
        if kinds and None not in kinds:
            reference = any(kind and kind.pointer for kind in kinds)
        elif taken and all(found and found[0].type and not found[0].type.pointer for found in taken):
            reference = False
        else:
            raise Unsupported(f"it is not known whether `{item.text}` is a value or a reference")
    return text if reference else f"&{text}" if re.fullmatch(r"\w+\.\d+", text) else borrow(item, text)


def _result_is_dropped(node: Node) -> bool:
    """A launch gave `Result<()>` and now gives timing events. That shows unless a statement discards it."""
    unwrapped = False
    while node.parent is not None:
        outer, call = node.parent, next_call(node)
        if outer.kind == "expression_statement" and outer.text.endswith(";"):
            return unwrapped
        if call and call.name.text in ("unwrap", "expect", "map_err", "w", "context", "with_context"):
            unwrapped, node = unwrapped or call.name.text in ("unwrap", "expect"), call.node
        elif outer.kind in ("try_expression", "unsafe_block") or (
            outer.parent and outer.parent.kind == "unsafe_block"
        ):
            unwrapped, node = unwrapped or outer.kind == "try_expression", outer
        else:
            return False
    return False
