"""Moving a function's work off the default stream."""

import re
from collections.abc import Iterator, Sequence

from kernpatch import CannotEdit, Edit, Function, Node, Project
from kernpatch.analysis.calls import is_plain, launch_calls
from kernpatch.analysis.expressions import arguments, callee, full_name, last_name
from kernpatch.analysis.facts import facts, remembered
from kernpatch.analysis.mentions import callers_of, definitions
from kernpatch.analysis.scopes import is_captured, is_in_scope
from kernpatch.analysis.streams import DEFAULT_OF_TORCH, STREAM_AT, is_default, on_default_stream, streams_of
from kernpatch.analysis.symbols import class_of, owner
from kernpatch.analysis.text import body_code
from kernpatch.analysis.trials import is_trial
from kernpatch.analysis.visibility import has_aten

CURRENT = "at::cuda::getCurrentCUDAStream()"
_ORDERS = re.compile(
    r"CurrentCUDAStream|FromPool|StreamGuard|StreamCreate|Event|[rR]ecord_?[sS]tream|Capture"
)
_LEVELS = 2  # of callers, and of callees, whose work may rely on the order of the default stream


def choose(project: Project, place: Node, *, torch: bool) -> str | None:
    """The stream for work at `place`. None where nothing shows that the default stream is wrong."""
    function = place.document.function_at(place.start)
    streams = [v for v in streams_of(project, function) if is_in_scope(v, place)] if function else []
    if hidden := next((v for v in streams if not is_captured(place, v)), None):
        raise CannotEdit(f"the lambda around it does not capture `{hidden.name}`")
    starts = function is not None and function.name == "main"  # its current stream is the default one
    if (starts or not torch) and not any(variable.is_parameter for variable in streams):
        return None
    names = list(dict.fromkeys(variable.name for variable in streams))
    if len(names) > 1:
        raise CannotEdit(f"several streams are in scope: {', '.join(names)}")
    if streams and not streams[0].is_parameter:
        value = streams[0].value
        if value is not None and DEFAULT_OF_TORCH in value.text and not has_own_order(streams[0].node):
            return names[0]  # it becomes the current stream in the same run
        if value is None or is_default([value]) or re.search("FromPool|Default", value.text):
            raise CannotEdit(f"`{names[0]}` is chosen in this function, maybe for other work")
    return names[0] if names else CURRENT


@remembered
def check_no_other_stream(project: Project, function: Function) -> None:
    """Raises `CannotEdit` if the function has a stream of its own in a form that `choose` does not see."""
    types = facts(project, function)
    for variable in types.scopes.variables:
        if variable.is_parameter and re.fullmatch(r"(?i)\w*stream(_ptr|_)?", variable.name):
            raise CannotEdit(f"`{variable.name}` may be the stream to use, but is no `cudaStream_t`")
    home = class_of(function)
    for name in ("stream", "stream_", "_stream", "m_stream") if home else ():
        if any(owner(v.node) == home for v in types.symbols.lookup(function.node.document, name).variables):
            raise CannotEdit(f"the member `{name}` may be the stream to use")


@remembered
def companions(project: Project, function: Function) -> Sequence[Node]:
    """The function's copies and fills on the default stream, which have to move with its launches.

    Raises `CannotEdit` if such work cannot move, or stands in a function that this one calls or is called by.
    """
    found = list(on_default_stream(function))
    if fixed := next((call for call in found if not _can_move(call)), None):
        raise CannotEdit(
            f"`{full_name(fixed)}` in this function runs on the default stream; move both together"
        )
    for other in _neighbours(project, function):
        if work := _stays(project, other):
            what = "a launch" if "<<<" in work.text else f"`{full_name(work)}`"
            raise CannotEdit(f"{what} in `{other.name}` runs on the default stream; move both together")
    return found


def _neighbours(project: Project, function: Function) -> list[Function]:
    """Its callers, in any file, and what it and they call."""
    found = [function]
    for _ in range(_LEVELS):
        sites = (
            site for f in list(found) for site in callers_of(project, f) if site.kind == "call_expression"
        )
        users = [s.document.function_at(s.start) for s in sites if not is_trial(s.document.path)]
        found += [user for user in dict.fromkeys(users) if user and user not in found]
    for _ in range(_LEVELS):
        called = [g for f in found for g in _called(project, f)]
        found += [g for g in dict.fromkeys(called) if g not in found]
    return found[1:]


@remembered
def _called(project: Project, function: Function) -> Sequence[Function]:
    made = (call for call in function.body.find("call_expression") if is_plain(call) and arguments(call))
    return [f for call in made if callee(call) for f in definitions(project, call) if not f.on_device]


@remembered
def _stays(project: Project, function: Function) -> Node | None:
    """Work of the function's that is on the default stream, and that this codemod leaves there."""
    work, document = list(on_default_stream(function)), function.node.document
    launches = [
        call
        for call, configuration in launch_calls(document)
        if function.body.contains(call) and is_default(configuration.children[3:])
    ]
    if fixed := next((call for call in work if not _can_move(call)), None):
        return fixed
    try:
        moves = all(choose(project, call, torch=has_aten(project, call)) for call in launches)
    except CannotEdit:
        moves = False
    return None if launches and moves else next(iter(work + launches), None)


def has_own_order(place: Node) -> bool:
    """Whether the function around `place` deals with several streams, so that it chose each on purpose."""
    function = place.document.function_at(place.start)
    return function is None or _ORDERS.search(body_code(function)) is not None


def move_launch(configuration: Node, stream: str) -> Edit:
    document, given = configuration.document, configuration.children
    if len(given) > 3:
        return document.replace(given[3], stream)
    return document.insert(given[-1].end, ", 0" * (len(given) == 2) + f", {stream}")


def move_value(value: Node) -> Edit:
    """`getDefaultCUDAStream(device)` keeps its namespace and its device."""
    name = last_name(value.field("function")) if callee(value) == DEFAULT_OF_TORCH else None
    return value.document.replace(name or value, "getCurrentCUDAStream" if name else CURRENT)


def move_call(call: Node, stream: str) -> Iterator[Edit]:
    document, given, name = call.document, arguments(call), last_name(call.field("function"))
    assert name is not None
    if name.text not in STREAM_AT:
        yield document.insert(name.end, "Async")
    named = given[STREAM_AT.get(name.text, len(given)) :]
    yield document.replace(named[0], stream) if named else document.insert(given[-1].end, f", {stream}")


def _can_move(call: Node) -> bool:
    """The host waits for none of these, so their `Async` forms do the same."""
    name = callee(call)
    on_device = name == "cudaMemcpy" and arguments(call)[-1].text == "cudaMemcpyDeviceToDevice"
    short = len(arguments(call)) < STREAM_AT.get(name, 0)  # a copy's direction may be left out, too
    return (name in STREAM_AT or name == "cudaMemset" or on_device) and not short
