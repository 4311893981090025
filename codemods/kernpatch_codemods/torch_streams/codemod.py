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
from kernpatch.analysis.calls import LAUNCH, expansions, launch_calls, launch_offsets
from kernpatch.analysis.expressions import callee
from kernpatch.analysis.facts import unit_of
from kernpatch.analysis.messages import refusal, unseen
from kernpatch.analysis.streams import is_default
from kernpatch_codemods.torch_streams import streams
from kernpatch_codemods.torch_streams.guards import STARTS_WORK, guard

_HEAD = "#include <torch/extension.h>\n"


class TorchStreams(Codemod):
    """Make PyTorch extensions launch on their tensors' device and on the current stream.

    Without a device guard, a tensor on `cuda:1` meets a kernel on `cuda:0`. On the default stream, a kernel races
    with PyTorch's own work under `torch.cuda.stream` and breaks graph capture.

    - A host function that takes tensors and launches kernels (itself, or through a launcher that takes pointers) or
      asks for the current stream gets an `OptionalCUDAGuard`, after its argument checks and any path for CPU tensors.
    - A launch on the default stream moves to the one stream in scope, else to the current stream. The shared size
      `0` is added where the launch had none. The function's fills, asynchronous copies and events move with it.

    Outside files written against ATen, only a launch in a function with a stream parameter changes.

    ## Refusals

    - Several streams are in scope, or one whose purpose is not clear.
    - Work that cannot move (a blocking `cudaMemcpy`, Thrust, CUB) runs on the default stream in the function or
      next to it, which orders that work with the kernel today.
    - The file may also be built without CUDA.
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
        groups: dict[Function | Node, list[Node]] = defaultdict(list)  # a function's launches move together
        for call, configuration in launch_calls(document):
            if not is_default(configuration.children[3:]):
                yield Present(document.site(call, "it names its stream"))
            elif len(configuration.children) >= 2 and not document.on_device(call.start):
                groups[document.function_at(call.start) or call].append(configuration)
        for group in groups.values():
            try:
                yield from _move(group, project, torch=torch)
            except CannotEdit as error:
                yield from (refusal(configuration.parent or configuration, error) for configuration in group)


def _move(configurations: list[Node], project: Project, *, torch: bool) -> Iterator[Fix]:
    document = configurations[0].document
    function = document.function_at(configurations[0].start)
    moves = [(place, _stream_for(place, project, torch=torch)) for place in configurations]
    if not any(stream for _, stream in moves):
        return
    for call in streams.companions(project, function) if function else ():
        moves.append((call, _stream_for(call, project, torch=torch)))
    edits: list[Edit] = []
    sites = []
    for place, stream in moves:
        if stream is None:
            raise CannotEdit("the stream is not in scope for all of the function's work")
        launch = place.kind == "kernel_call_syntax"
        edits += [streams.move_launch(place, stream)] if launch else streams.move_call(place, stream)
        what = "it was launched" if launch else f"`{callee(place)}` ran"
        target = "the current stream" if stream == streams.CURRENT else f"`{stream}`"
        start = place.parent if launch and place.parent else place
        sites.append(document.site(start, f"{what} on the default stream: now on {target}"))
    if first := next((place for place, stream in moves if stream == streams.CURRENT), None):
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
