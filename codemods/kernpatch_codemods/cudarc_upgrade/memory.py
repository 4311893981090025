"""Copies, allocations and streams: methods of the old device that are now methods of a stream."""

import re

from kernpatch import Edit, Node
from kernpatch.analysis.rust import MethodCall, declaration, method_call
from kernpatch_codemods.cudarc_upgrade.syntax import File, Unsupported, borrow

# The new name, and how each argument changes: `s` was a slice, `m` a mutable one, `v` a value; `-` stays.
MOVED = {
    "htod_copy": ("clone_htod", "v"),
    "htod_sync_copy": ("clone_htod", "s"),
    "htod_copy_pinned": ("clone_htod", "-"),
    "htod_copy_into": ("memcpy_htod", "v-"),
    "htod_sync_copy_into": ("memcpy_htod", "s-"),
    "dtoh_sync_copy": ("clone_dtoh", "-"),
    "dtoh_sync_copy_into": ("memcpy_dtoh", "-m"),
    "sync_reclaim": ("clone_dtoh", "v"),
    "dtod_copy": ("memcpy_dtod", "--"),
    "fork_default_stream": ("fork", ""),
}
# Other types have methods with these names, so the receiver must be known to be a device.
COMMON = {
    "alloc": ("alloc", "-"),
    "alloc_zeros": ("alloc_zeros", "-"),
    "memset_zeros": ("memset_zeros", "-"),
    "null": ("null", ""),
    "upgrade_device_ptr": ("upgrade_device_ptr", "--"),
    "wait_for": ("join", "-"),
}
RENAMED = {"memcpy_stod": "clone_htod", "memcpy_dtov": "clone_dtoh"}


def move(file: File, call: MethodCall) -> list[Edit]:
    document, old = file.document, call.name.text
    new, changes = MOVED.get(old) or COMMON[old]
    edits = [document.replace(call.name, f"default_stream().{new}")]
    if call.types is not None and old in MOVED:  # the element type, then one for each argument
        element = call.types.children[0]
        edits.append(document.edit(element.end, call.types.end - 1, ", _" * len(changes)))
    for argument, change in zip(call.arguments, changes, strict=True):
        if change != "-":
            edits += _by_reference(argument) if change == "v" else _as_slice(argument, change == "m")
    return edits


def to_stream(device: Node) -> list[Edit]:
    clone = method_call(device)
    if clone and clone.name.text == "clone":
        return [device.document.replace(clone.name, "default_stream")]
    return [device.document.insert(device.end, ".default_stream()")]


def _by_reference(argument: Node) -> list[Edit]:
    document, call = argument.document, method_call(argument)
    edits = [document.insert(argument.start, "&")]
    if borrow(argument, "") != "&":
        edits = [document.insert(argument.start, "&("), document.insert(argument.end, ")")]
    # The old parameter told the compiler that the argument is a `Vec`.
    declared, value = declaration(argument)
    source = call or (method_call(value) if declared is None else None)
    if source and source.types is None and source.name.text == "collect":
        edits.append(document.insert(source.name.end, "::<Vec<_>>"))
    elif source and source.name.text == "into":
        if source is not call:
            raise Unsupported("the new method is generic, so `.into()` would not know what to make")
        return [
            document.insert(argument.start, "&Vec::from("),
            document.edit(source.receiver.end, argument.end, ")"),
        ]
    return edits


def _as_slice(argument: Node, written: bool) -> list[Edit]:
    """The old parameter was a slice, to which `&x` of many types converts. The new one is generic."""
    document = argument.document
    if argument.kind != "reference_expression":
        declared = declaration(argument)[0]
        if declared is None or re.match(r"&(?:'\w+ )?(?:mut )?(?:\[|Vec\b)", declared):
            return []
        return [document.replace(argument, f"{'&mut ' if written else '&'}{argument.text}[..]")]
    target = argument.children[-1]
    declared, value = declaration(target)
    text = declared or (value or target).text
    owned = re.match(r"Vec\b|vec!|\[", text) and (declared or text.endswith("]") or text.startswith("Vec"))
    if owned or re.search(r"\.\.[^\[]*\]$", target.text) or text.endswith(".to_vec()"):
        return []
    return [document.insert(target.end, "[..]")]
