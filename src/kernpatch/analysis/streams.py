"""The streams that a host function has, and its work on the default stream apart from launches."""

import re
from collections.abc import Iterator, Sequence

from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import arguments, callee, full_name
from kernpatch.analysis.facts import facts, facts_at, remembered
from kernpatch.syntax.document import Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

_DEFAULT = re.compile(
    r"(\(cudaStream_t\))?(0|NULL|nullptr|cudaStreamDefault|cudaStreamLegacy)"
    r"|(cudaStream_t|\w+_cast<cudaStream_t>)[({](0|NULL|nullptr)?[)}]"
)
DEFAULT_OF_TORCH = "getDefaultCUDAStream"
# Runtime calls that take a stream, and its position.
STREAM_AT = {"cudaMemsetAsync": 3, "cudaMemcpyAsync": 4, "cudaEventRecord": 1, "cudaStreamSynchronize": 0}
_SYNCHRONOUS = re.compile(r"cudaMem(cpy|set)(2D|3D|ToSymbol|FromSymbol)?")
_ALGORITHM = re.compile(r"(::)?(thrust::(?!cuda::|make_|get\b)\w+(?<!_ptr)(?<!_cast)|cub::Device\w+::\w+)")


def is_default(stream: list[Node]) -> bool:
    """Whether the stream argument, if there is one, names the default stream."""
    return not stream or _DEFAULT.fullmatch("".join(stream[0].text.split())) is not None


def named_default(project: Project, stream: Node) -> Node | None:
    """The value by which a stream argument is the default stream, if it is a variable that is set only once."""
    types = facts_at(project, stream)
    variable = types.scopes.variable(stream) if types else None
    if types is None or variable is None or variable.is_parameter:
        return None
    value = types.scopes.only_value(variable)
    lent = any(use.access == "address" for use in variable.uses)
    return value if value is not None and not lent and is_default([value]) else None


@remembered
def streams_of(project: Project, function: Function) -> Sequence[Variable]:
    if "tream" not in function.node.text:  # spares parsing all of it
        return []
    return list(filter(_is_stream, facts(project, function).scopes.variables))


def _is_stream(variable: Variable) -> bool:
    written = variable.type_node.text if variable.type_node else ""
    value = variable.value.text if variable.value and written == "auto" else ""
    made = re.match(r"[\w:.>()-]*[sS]tream(FromPool)?\s*\(", value)
    return not variable.depth and bool(made or re.search(r"(cudaStream_t|\bCUDAStream)$", written))


def on_default_stream(function: Function) -> Iterator[Node]:
    """Its copies, fills, events and library algorithms that run there."""
    for call in function.body.find("call_expression") if not function.on_device else ():
        name, given = callee(call), arguments(call)
        if name in STREAM_AT:
            default = is_default(given[STREAM_AT[name] :])
        elif _ALGORITHM.fullmatch(full_name(call)):
            default = len(given) > 1 and not re.search(
                r"(?i)\.on\s*\(|policy|stream|thrust::(host|seq)", call.text
            )
            default = (
                default and name not in ("max", "min", "swap") and not call.document.on_device(call.start)
            )
        else:
            default = _SYNCHRONOUS.fullmatch(name) is not None
        if default and given:
            yield call
