import re
from collections.abc import Iterator

from kernpatch import (
    CannotEdit,
    Codemod,
    Context,
    Document,
    Example,
    Fix,
    Node,
    Outcome,
    Present,
    Refusal,
    Remark,
    add_import,
)
from kernpatch.analysis.expressions import arguments, callee, last_name, operator, template_arguments
from kernpatch.analysis.symbols import Symbols
from kernpatch_codemods._code import call_of, calls, is_plain, macro_code, refusal, unseen, uses_torch
from kernpatch_codemods._tensors import Tensors

_RENAMED = {
    "AT_CHECK": ("TORCH_CHECK", None),
    "THCudaCheck": ("C10_CUDA_CHECK", "#include <c10/cuda/CUDAException.h>"),
    "THCudaCheckWarn": ("C10_CUDA_CHECK_WARN", "#include <c10/cuda/CUDAException.h>"),
    "THCublasCheck": ("TORCH_CUDABLAS_CHECK", "#include <ATen/cuda/Exceptions.h>"),
    "THCusparseCheck": ("TORCH_CUDASPARSE_CHECK", "#include <ATen/cuda/Exceptions.h>"),
}
_OF_TYPE = {"is_cuda": "is_cuda", "is_sparse": "is_sparse", "scalarType": "scalar_type"}
_DEPRECATED = re.compile(rb"(?:\.|->)\s*(?:template\s+)?(?:type\s*\(\s*\)|data\s*<)")
_TODAY = ("data_ptr", "scalar_type", "is_cuda", *(name for name, _ in _RENAMED.values()))


class AtenModernize(Codemod):
    """Replace ATen names that PyTorch has deprecated or removed.

    | Old | New |
    | --- | --- |
    | `AT_CHECK` | `TORCH_CHECK` |
    | `THCudaCheck`, `THCudaCheckWarn` | `C10_CUDA_CHECK`, `C10_CUDA_CHECK_WARN` |
    | `THCublasCheck`, `THCusparseCheck` | `TORCH_CUDABLAS_CHECK`, `TORCH_CUDASPARSE_CHECK` |
    | `x.type()` in an `AT_DISPATCH_` macro, `x.type().scalarType()` | `x.scalar_type()` |
    | `x.type().is_cuda()` | `x.is_cuda()` |
    | `x.data<T>()` | `x.data_ptr<T>()` |

    Methods change only on tensors: the receiver is followed through `auto`, ATen calls, vectors, optionals and
    struct fields.

    ## Refusals

    - `.data<T>()` on something that cannot be shown to be a tensor.
    - A macro that the project defines for itself under the old name.
    """

    name = "aten-modernize"
    examples = (
        Example(
            before="""\
#define CHECK_CUDA(x) AT_CHECK(x.type().is_cuda(), #x " must be on the GPU")
void scale(torch::Tensor x) {
  auto y = x.contiguous();
  AT_DISPATCH_FLOATING_TYPES(y.type(), "scale", [&] { run(y.data<scalar_t>()); });
}
""",
            after="""\
#define CHECK_CUDA(x) TORCH_CHECK(x.is_cuda(), #x " must be on the GPU")
void scale(torch::Tensor x) {
  auto y = x.contiguous();
  AT_DISPATCH_FLOATING_TYPES(y.scalar_type(), "scale", [&] { run(y.data_ptr<scalar_t>()); });
}
""",
        ),
        Example(
            note="Another class's `data<T>()`.",
            unchanged="#include <torch/extension.h>\nvoid copy(const Blob& blob) { run(blob.data<float>()); }\n",
        ),
    )

    def wants(self, data: bytes) -> bool:
        return b"AT_CHECK" in data or b"THC" in data or b"data_ptr" in data or bool(_DEPRECATED.search(data))

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        old = [found.start() for found in _DEPRECATED.finditer(document.source.data, *document.span)]
        for call in calls(document, *_RENAMED):
            try:
                yield from _rename(call, context.project.index(Symbols))
            except CannotEdit as error:
                yield refusal(call, error)
        for include in document.includes:
            if "THC/THC.h" in include.name:
                yield Remark(document.site(include.span[0], "PyTorch 1.11 and later have no <THC/THC.h>"))
        if context.counting:
            yield from (Present(document.site(call, "up to date")) for call in calls(document, *_TODAY))
        if old:
            torch, tensors = uses_torch(context.project, document), Tensors(context.project)
            yield from unseen(document, old if torch else ())
            for call in calls(document, "type", "data"):
                yield from _method(call, tensors, torch)


def _rename(call: Node, symbols: Symbols) -> Iterator[Outcome]:
    document, old, name = call.document, callee(call), last_name(call.field("function"))
    new, include = _RENAMED[old]
    around = document.macro_at(call.start)
    if name is None or not is_plain(call) or (around and around.name == new):
        return  # `#define TORCH_CHECK(...) AT_CHECK(...)` serves old releases
    own = symbols.lookup(document, old)
    if own.functions or any(new not in macro_code(macro) for macro in own.macros):
        raise CannotEdit(f"the project defines its own `{old}`")
    edits = [document.replace(name, new), *(add_import(document, include, at=call) if include else ())]
    yield Fix(tuple(edits), (document.site(call, f"`{old}` was removed from PyTorch: now `{new}`"),))


def _method(call: Node, tensors: Tensors, torch: bool) -> Iterator[Outcome]:
    document, member = call.document, call.field("function")
    name = last_name(member)
    if member is None or name is None or member.kind != "field_expression" or arguments(call):
        return
    kind = tensors.of(member.children[0])
    if kind == "other" or (kind == "holder" and operator(member) == "."):
        return
    if name.text == "data":
        if not template_arguments(name) or not torch:
            return
        if kind == "unknown":
            yield Refusal(document.site(name, f"cannot show that `{member.children[0].text}` is a tensor"))
        else:
            yield Fix(
                (document.replace(name, "data_ptr"),),
                (document.site(name, "`data<T>()` is deprecated: now `data_ptr<T>()`"),),
            )
        return
    # What follows `.type()` here exists only in ATen, so a macro's parameter can be taken for a tensor.
    outer = call.parent
    after = last_name(outer) if outer and outer.kind == "field_expression" else None
    if after and after.text in _OF_TYPE and call_of(after) and (torch or document.macro_at(call.start)):
        if not document.comments_in(name.start, after.end):
            new = _OF_TYPE[after.text]
            message = f"`type()` is deprecated: now `{new}()`"
            yield Fix((document.edit(name.start, after.end, new),), (document.site(name, message),))
    elif (
        outer
        and outer.parent
        and outer.kind == "argument_list"
        and callee(outer.parent).startswith("AT_DISPATCH_")
    ):
        message = "dispatch on `type()` is deprecated: now `scalar_type()`"
        yield Fix((document.replace(name, "scalar_type"),), (document.site(name, message),))
