import re
from collections.abc import Iterator

from kernpatch import (
    CannotEdit,
    Codemod,
    Context,
    Document,
    Example,
    Fix,
    Function,
    Node,
    Outcome,
    Present,
    add_import,
    insert_before,
)
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.scopes import Scopes
from kernpatch_codemods._code import body_code, callers, launches, macro_code, refusal, unseen, uses_torch
from kernpatch_codemods._tensors import Tensors

_CURRENT = "at::cuda::getCurrentCUDAStream()"
_DEFAULT_STREAM = ("0", "NULL", "nullptr", "cudaStreamDefault")
_GUARDED = re.compile(r"CUDAGuard|DeviceGuard|CUDAStreamGuard|[sS]etDevice\s*\(|set_device\s*\(|DEVICE_GUARD")
_ON_DEFAULT_STREAM = re.compile(
    r"\bcudaMem(cpy|set)(2D|3D|ToSymbol|FromSymbol)?(?=\s*\()|\bcudaStreamSynchronize(?=\s*\(\s*(0|NULL|nullptr)\s*\))"
    r"|\bthrust::(?!cuda::)\w+(?=\s*\((?![^;]*(\.on\s*\(|policy)))(?<!_ptr)(?<!_cast)"
)
_ARGUMENT_CHECK = re.compile(r"\w*(CHECK|ASSERT|[cC]heck|assert)\w*\s*\(|using\b")
_HEAD = "#include <torch/extension.h>\n"


class TorchStreams(Codemod):
    """Make PyTorch extensions launch on their tensors' device and on the current stream.

    Without a device guard, a tensor on `cuda:1` meets a kernel on `cuda:0`. On the default stream, a kernel races
    with PyTorch's own work under `torch.cuda.stream` and breaks graph capture.

    - A host function that takes tensors and launches kernels, or asks for the current stream, gets an
      `OptionalCUDAGuard` after its leading argument checks.
    - A launch on the default stream moves to the one stream in scope, else to the current stream. The shared size
      `0` is added where the launch had none.

    Outside files written against ATen, only a launch in a function with a stream parameter changes.

    ## Refusals

    - Several streams are in scope.
    - The function also works on the default stream (`cudaMemcpy`, `cudaMemset`, Thrust), which orders that work
      with the kernel today.
    - No tensor parameter is seen to reach the GPU.
    """

    name = "torch-streams"
    triggers = ("<<<", "getCurrentCUDAStream")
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

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        torch, tensors = uses_torch(context.project, document), Tensors(context.project)
        yield from unseen(document, document.find_words("<<<") if torch else ())
        launching = [macro.name for macro in document.macros if "<<<" in macro_code(macro)] if torch else []
        for function in document.functions_with("<<<", "getCurrentCUDAStream", *launching) if torch else ():
            try:
                yield from _guard(function, tensors) if not function.on_device else ()
            except CannotEdit as error:
                yield refusal(function.node, error)
        for call, configuration in launches(document):
            try:
                yield from _stream(call, configuration, context, tensors, torch)
            except CannotEdit as error:
                yield refusal(call, error)


def _guard(function: Function, tensors: Tensors) -> Iterator[Outcome]:
    document, scopes = function.node.document, tensors.scopes(function.body)
    assert scopes is not None
    given = [
        v
        for v in scopes.variables
        if v.declaration in function.parameters and tensors.of_variable(v) == "tensor"
    ]
    if not given:
        return
    code = body_code(function)
    if _GUARDED.search(code):
        yield Present(document.site(function.node, "it sets the device"))
        return
    tensor = _device_tensor(given, code)
    if tensor is None or any(variable.name == "device_guard" for variable in scopes.variables):
        raise CannotEdit("no device guard added: cannot tell which tensor is on the GPU")
    first = next(
        s
        for s in function.body.children
        if not _ARGUMENT_CHECK.match(s.text) or ("cuda" in s.text and "is_cuda" not in s.text)
    )
    if document.directives_in(function.body.start, first.start):
        first = function.body.children[0]
    line = f"const at::cuda::OptionalCUDAGuard device_guard(at::device_of({tensor.name}));"
    edits = [*insert_before(first, line), *add_import(document, "#include <c10/cuda/CUDAGuard.h>", at=first)]
    message = f"the work would go to the current device, not that of `{tensor.name}`: added a device guard"
    yield Fix(tuple(edits), (document.site(first, message),))


def _device_tensor(given: list[Variable], code: str) -> Variable | None:
    """The parameter with the best sign of being on the GPU. One that is read on the host is passed over."""
    on_host = r"\b{0}\s*\.\s*(device\(\)\.)?(item|accessor|is_cpu|is_pinned|cuda)\b|CHECK_CPU\s*\(\s*{0}\b"
    signs = (
        r"CHECK_(CUDA|INPUT|DEVICE)\w*\s*\(\s*{0}\b|\b{0}\s*(\.\s*(type|device)\s*\(\s*\))?\s*\.\s*is_cuda",
        r"<<<[^;]*\b{0}\s*\.",
        r"\b{0}\s*\.\s*(template\s+)?(\w*data_ptr|data|packed_accessor\w*|options|contiguous)\b|_like\s*\(\s*{0}\b",
    )
    for number, sign in enumerate(signs):
        for variable in given:
            if re.search(sign.format(variable.name), code) and not (
                number and re.search(on_host.format(variable.name), code)
            ):
                return variable
    return given[0] if len(given) == 1 and not re.search(on_host.format(given[0].name), code) else None


def _stream(
    call: Node, configuration: Node, context: Context, tensors: Tensors, torch: bool
) -> Iterator[Outcome]:
    document, given = call.document, configuration.children
    if len(given) > 3 and given[3].text not in _DEFAULT_STREAM:
        yield Present(document.site(call, "it names its stream"))
        return
    if len(given) < 2 or document.on_device(call.start):
        return
    macro = document.macro_at(call.start) if document.function_at(call.start) is None else None
    places = callers(context.project, document, macro.name) if macro else [call]
    choices = {_choose(place, tensors.scopes(place), torch) for place in places} or {
        _CURRENT if torch else None
    }
    if macro and any("stream" in parameter.lower() for parameter in macro.parameters or ()):
        raise CannotEdit("its macro has a stream parameter that the launch does not use")
    if len(choices) > 1:
        raise CannotEdit("its macro is used with different streams in scope")
    if (stream := choices.pop()) is None:
        return
    if len(given) > 3:
        edits = [document.replace(given[3], stream)]
    else:
        edits = [document.insert(given[-1].end, ", 0" * (len(given) == 2) + f", {stream}")]
    if stream == _CURRENT:
        edits += add_import(document, "#include <ATen/cuda/CUDAContext.h>", at=call)
    target = "the current stream" if stream == _CURRENT else f"`{stream}`"
    yield Fix(tuple(edits), (document.site(call, f"it was launched on the default stream: now on {target}"),))


def _choose(place: Node, scopes: Scopes | None, torch: bool) -> str | None:
    streams = [v for v in scopes.variables if _is_stream(v) and _in_scope(v, place)] if scopes else []
    if not torch and not any(variable.is_parameter for variable in streams):
        return None
    names = list(dict.fromkeys(variable.name for variable in streams))
    if len(names) > 1:
        raise CannotEdit(f"several streams are in scope: {', '.join(names)}")
    if streams and not streams[0].is_parameter and streams[0].value is None:
        raise CannotEdit(f"`{names[0]}` is created in this function, maybe for other work")
    if scopes and (other := _ON_DEFAULT_STREAM.search(body_code(scopes.function))):
        raise CannotEdit(f"`{other[0]}` in this function runs on the default stream; move both together")
    return names[0] if names else _CURRENT


def _is_stream(variable: Variable) -> bool:
    written = variable.type_node.text if variable.type_node else ""
    value = variable.value.text if variable.value and written == "auto" else ""
    made = re.search(r"[sS]tream(FromPool)?\s*\([^()]*\)(\s*\.\s*stream\s*\(\s*\))?$", value)
    return not variable.depth and bool(made or re.search(r"(cudaStream_t|\bCUDAStream)$", written))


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
