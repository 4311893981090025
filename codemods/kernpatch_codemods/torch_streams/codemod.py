import re
from collections import defaultdict
from collections.abc import Iterator

from kernpatch import (
    CannotEdit,
    Codemod,
    Context,
    Document,
    Edit,
    Example,
    Fix,
    Function,
    Node,
    Outcome,
    Present,
    Project,
    add_import,
)
from kernpatch.analysis.aten import uses_torch
from kernpatch.analysis.calls import LAUNCH, calls, expansions, launch_calls, launch_offsets
from kernpatch.analysis.expressions import callee
from kernpatch.analysis.facts import facts_at, unit_of
from kernpatch.analysis.messages import refusal, shown, unseen
from kernpatch.analysis.streams import DEFAULT_OF_TORCH, is_default, named_default
from kernpatch.analysis.text import body_code
from kernpatch.analysis.visibility import has_aten
from kernpatch_codemods.torch_streams import streams
from kernpatch_codemods.torch_streams.guards import NO_ATEN, STARTS_WORK, guard

_HEAD = "#include <torch/extension.h>\n"


class TorchStreams(Codemod):
    """Make PyTorch extensions launch on their tensors' device and on the current stream.

    Without a device guard, a tensor on `cuda:1` meets a kernel on `cuda:0`. On the default stream, a kernel races
    with PyTorch's own work under `torch.cuda.stream` and breaks graph capture.

    - A host function that takes tensors and launches kernels (itself, or through a launcher that takes pointers) or
      asks for the current stream gets an `OptionalCUDAGuard`, after its argument checks and any path for CPU tensors.
      It gets none if every caller sets the device, in any file, or in Python with `torch.cuda.device`.
    - A launch on the default stream moves to the one stream in scope, else to the current stream. The shared size
      `0` is added where the launch had none. The function's fills, asynchronous copies and events move with it.
      `getDefaultCUDAStream()`, and a stream variable that is 0, become the current stream.

    Outside files written against ATen, only a launch in a function with a stream parameter changes.

    ## Refusals

    - Several streams are in scope, or one whose purpose is not clear.
    - Work that cannot move (a blocking `cudaMemcpy`, Thrust, CUB) runs on the default stream in the function, its
      callers or what they call, which orders that work with the kernel today.
    - The default stream is named beside other streams or events.
    - The file may also be built without CUDA or without PyTorch, or keeps to the stable ABI.
    - No tensor parameter is seen to reach the GPU.
    """

    name = "torch-streams"
    safety = "unsafe"
    examples = (
        Example(
            before=_HEAD
            + "void scale(torch::Tensor x) {\n  CHECK_INPUT(x);\n  twice<<<64, 256>>>(x.data_ptr<float>());\n}\n",
            after=_HEAD
            + "#include <c10/cuda/CUDAGuard.h>\n#include <ATen/cuda/CUDAContext.h>\n"
            + "void scale(torch::Tensor x) {\n  CHECK_INPUT(x);\n"
            + "  const at::cuda::OptionalCUDAGuard device_guard(at::device_of(x));\n"
            + "  twice<<<64, 256, 0, at::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>());\n}\n",
        ),
        Example(
            note="The stream that the caller passed is used.",
            before="void run(float* x, cudaStream_t stream) { twice<<<64, 256, 1024>>>(x); }\n",
            after="void run(float* x, cudaStream_t stream) { twice<<<64, 256, 1024, stream>>>(x); }\n",
        ),
        Example(note="Not a PyTorch extension.", unchanged="void run(float* x) { twice<<<64, 256>>>(x); }\n"),
    )

    def wants(self, data: bytes) -> bool:
        return bool(LAUNCH.search(data)) or b"CUDAStream" in data or (b"Tensor" in data and b".data" in data)

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        project = context.project
        torch = uses_torch(project, document)
        if torch:
            yield from unseen(document, launch_offsets(document))
            macros = unit_of(project, document).macros_with(*STARTS_WORK)
            for function in document.functions_with(*STARTS_WORK, "<< <", *macros, "data_ptr", "data"):
                try:
                    yield from guard(function, project) if not function.on_device else ()
                except CannotEdit as error:
                    yield refusal(function.node, error)
        groups: dict[Function | Node, list[Node]] = defaultdict(list)  # a function's work moves together
        for call, configuration in launch_calls(document):
            given = configuration.children
            if len(given) < 2 or document.on_device(call.start):
                continue
            named = named_default(project, given[3]) if torch and given[3:] else None
            if named or is_default(given[3:]):
                groups[document.function_at(call.start) or call].append(named or configuration)
            else:
                yield Present(document.site(call, "it names its stream"))
        for call in calls(document, DEFAULT_OF_TORCH):
            if (home := document.function_at(call.start)) is None or _carries_work(project, call):
                groups[home or call].append(call)
        for group in groups.values():
            try:
                yield from _move(list(dict.fromkeys(group)), project, torch=torch)
            except CannotEdit as error:
                yield from (refusal(_shown(place), error) for place in group)


def _carries_work(project: Project, stream: Node) -> bool:
    """Whether the function that asks for a stream has kernels or tensor data to put on it."""
    types = facts_at(project, stream)
    return bool(types and re.search(r"<<<|[.>]\s*\w*data(_ptr)?\b", body_code(types.function)))


def _shown(place: Node) -> Node:
    return place.parent if place.kind == "kernel_call_syntax" and place.parent else place


def _move(places: list[Node], project: Project, *, torch: bool) -> Iterator[Fix]:
    """`places` are launch configurations, and values that name the default stream."""
    document = places[0].document
    function = document.function_at(places[0].start)
    launches = [place for place in places if place.kind == "kernel_call_syntax"]
    values = [place for place in places if place not in launches]
    if values and streams.has_own_order(values[0]):
        raise CannotEdit("it names the default stream, maybe on purpose: in a macro, or beside other streams")
    moves = [(place, _stream_for(place, project, torch=torch)) for place in launches]
    moves += [(value, streams.CURRENT) for value in values]
    if not any(stream for _, stream in moves):
        return
    for call in streams.companions(project, function) if function else ():
        moves.append((call, _stream_for(call, project, torch=torch)))
    edits: list[Edit] = []
    sites = []
    for place, stream in moves:
        if stream is None:
            raise CannotEdit("the stream is not in scope for all of the function's work")
        if place in launches:
            what, more = "this launch is on", [streams.move_launch(place, stream)]
        elif place in values:
            what, more = f"`{shown(place)}` puts the work on", [streams.move_value(place)]
        else:
            what, more = f"`{callee(place)}` runs on", list(streams.move_call(place, stream))
        edits += more
        other = (
            "PyTorch's work on the current stream" if stream == streams.CURRENT else f"the work on `{stream}`"
        )
        sites.append(
            document.site(_shown(place), f"{what} the default stream, and races with {other}: moved there")
        )
    if first := next((p for p, s in moves if s == streams.CURRENT and callee(p) != DEFAULT_OF_TORCH), None):
        if not has_aten(project, first):
            raise CannotEdit(f"it is on the default stream, but {NO_ATEN}")
        edits += add_import(document, "#include <ATen/cuda/CUDAContext.h>", at=first)
    yield Fix(tuple(edits), tuple(sites))


def _stream_for(place: Node, project: Project, *, torch: bool) -> str | None:
    """In a macro, the stream that suits every use."""
    document = place.document
    macro = document.macro_at(place.start) if document.function_at(place.start) is None else None
    if macro and any("stream" in parameter.lower() for parameter in macro.parameters or ()):
        raise CannotEdit("its macro has a stream parameter that the launch does not use")
    choices = set()
    for use in expansions(project, place) if macro else [place]:
        function = use.document.function_at(use.start)
        choices.add(stream := streams.choose(project, use, torch=torch))
        if function and stream == streams.CURRENT:
            streams.check_no_other_stream(project, function)
        if function and stream and macro and (work := streams.companions(project, function)):
            raise CannotEdit(
                f"its macro is used beside `{callee(work[0])}`, which runs on the default stream"
            )
    if len(choices) > 1:
        raise CannotEdit("its macro is used with different streams in scope")
    return choices.pop() if choices else streams.CURRENT if torch else None
