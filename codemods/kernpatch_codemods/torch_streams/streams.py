"""Moving a function's work off the default stream."""

import re
from collections.abc import Iterator, Sequence

from kernpatch import CannotEdit, Edit, Function, Node, Project
from kernpatch.analysis.calls import calls
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, callee, full_name, last_name
from kernpatch.analysis.facts import facts, remembered
from kernpatch.analysis.streams import STREAM_AT, is_default, on_default_stream, streams_of
from kernpatch.analysis.symbols import Symbols, owner
from kernpatch.analysis.text import body_code

CURRENT = "at::cuda::getCurrentCUDAStream()"


def choose(project: Project, place: Node, *, torch: bool) -> str | None:
    """The stream for work at `place`. None where nothing shows that the default stream is wrong."""
    function = place.document.function_at(place.start)
    streams = [v for v in streams_of(project, function) if _in_scope(v, place)] if function else []
    if not torch and not any(variable.is_parameter for variable in streams):
        return None
    names = list(dict.fromkeys(variable.name for variable in streams))
    if len(names) > 1:
        raise CannotEdit(f"several streams are in scope: {', '.join(names)}")
    if streams and not streams[0].is_parameter:
        value = streams[0].value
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
    home = owner(function.node) or function.qualified.rpartition("::")[0].rpartition("::")[2]
    for name in ("stream", "stream_", "_stream", "m_stream") if home else ():
        if any(owner(v.node) == home for v in types.symbols.lookup(function.node.document, name).variables):
            raise CannotEdit(f"the member `{name}` may be the stream to use")


@remembered
def companions(project: Project, function: Function) -> Sequence[Node]:
    """The function's copies and fills on the default stream, which have to move with its launches.

    Raises `CannotEdit` if such work cannot move, or stands in a function that this one calls or is called by.
    """
    document = function.node.document
    found = list(on_default_stream(function))
    if fixed := next((call for call in found if not _can_move(call)), None):
        raise CannotEdit(
            f"`{full_name(fixed)}` in this function runs on the default stream; move both together"
        )
    near = [document.function_at(call.start) for call in calls(document, function.name)]
    local = {f.name for f in document.functions_with("cudaMemset", "cudaMemcpy", "thrust", "cub")}
    for call in function.body.find("call_expression"):
        if callee(call) in local:
            near += [f.function for f in project.index(Symbols).callees(call)]
    for other in (f for f in dict.fromkeys(near) if f and f is not function and "<<<" not in body_code(f)):
        if work := next(on_default_stream(other), None):
            raise CannotEdit(
                f"`{full_name(work)}` in `{other.name}` runs on the default stream; move both together"
            )
    return found


def move_launch(configuration: Node, stream: str) -> Edit:
    document, given = configuration.document, configuration.children
    if len(given) > 3:
        return document.replace(given[3], stream)
    return document.insert(given[-1].end, ", 0" * (len(given) == 2) + f", {stream}")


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


def _in_scope(variable: Variable, place: Node) -> bool:
    scope = variable.node.enclosing("compound_statement", "lambda_expression", "function_definition")
    if variable.node.start > place.start or scope is None or not scope.contains(place):
        return False
    lambdas = (
        n for n in place.ancestors() if n.kind == "lambda_expression" and not n.contains(variable.node)
    )
    if not all(re.match(rf"\[\s*([&=]\s*[,\]]|[^\]]*\b{variable.name}\b)", outer.text) for outer in lambdas):
        raise CannotEdit(f"the lambda around it does not capture `{variable.name}`")
    return True
