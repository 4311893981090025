import re
from collections.abc import Iterator

from kernpatch import (
    CannotEdit,
    Codemod,
    Context,
    Document,
    Edit,
    Example,
    Fix,
    Node,
    Outcome,
    Present,
    Remark,
    add_import,
)
from kernpatch.analysis.arms import arms_around, conditions_of
from kernpatch.analysis.aten import Tensors, uses_torch
from kernpatch.analysis.calls import call_of, calls, is_plain
from kernpatch.analysis.expressions import arguments, callee, last_name, operator, template_arguments
from kernpatch.analysis.messages import refusal, shown, unseen
from kernpatch.analysis.symbols import Symbols
from kernpatch.analysis.text import macro_code

_RENAMED = {
    "AT_CHECK": ("TORCH_CHECK", None),
    "THCudaCheck": ("C10_CUDA_CHECK", "#include <c10/cuda/CUDAException.h>"),
    "THCudaCheckWarn": ("C10_CUDA_CHECK_WARN", "#include <c10/cuda/CUDAException.h>"),
    "THCublasCheck": ("TORCH_CUDABLAS_CHECK", "#include <ATen/cuda/Exceptions.h>"),
    "THCusparseCheck": ("TORCH_CUDASPARSE_CHECK", "#include <ATen/cuda/Exceptions.h>"),
}
_OF_TYPE = {"is_cuda": "is_cuda", "is_sparse": "is_sparse", "scalarType": "scalar_type"}
_DEPRECATED = re.compile(rb"(?:\.|->)\s*(?:template\s+)?(?:type\s*\(\s*\)|data\s*<)")
_BY_VERSION = re.compile(r"TORCH\w*VERSION|VERSION_[GL][ET]|OLD\w*TORCH")
_MAX_WRAPPERS = 4
_TODAY = ("data_ptr", "scalar_type", "is_cuda", *(name for name, _ in _RENAMED.values()))


class AtenModernize(Codemod):
    """Replace ATen names that PyTorch has deprecated or removed.

    | Old | New |
    | --- | --- |
    | `AT_CHECK` | `TORCH_CHECK` |
    | `THCudaCheck`, `THCudaCheckWarn` | `C10_CUDA_CHECK`, `C10_CUDA_CHECK_WARN` |
    | `THCublasCheck`, `THCusparseCheck` | `TORCH_CUDABLAS_CHECK`, `TORCH_CUDASPARSE_CHECK` |
    | `x.type()` in an `AT_DISPATCH_` macro or one that wraps it, `x.type().scalarType()` | `x.scalar_type()` |
    | `x.type().is_cuda()` | `x.is_cuda()` |
    | `x.data<T>()` | `x.data_ptr<T>()` |

    Methods change only on tensors: the receiver is followed through `auto`, ATen calls, vectors, optionals, tuples,
    struct fields and the uses of a macro.

    ## Refusals

    - `.data<T>()` on something that cannot be shown to be a tensor.
    - A macro that the project defines for itself under the old name.
    - Code under an `#if` that tests PyTorch's version.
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
                try:
                    yield from _method(call, tensors, torch=torch)
                except CannotEdit as error:
                    yield refusal(last_name(call.field("function")) or call, error)


def _rename(call: Node, symbols: Symbols) -> Iterator[Outcome]:
    document, old, name = call.document, callee(call), last_name(call.field("function"))
    new, include = _RENAMED[old]
    around = document.macro_at(call.start)
    if name is None or not is_plain(call) or (around and around.name == new):
        return  # `#define TORCH_CHECK(...) AT_CHECK(...)` serves old releases
    own = symbols.lookup(document, old)
    if own.functions or any(new not in macro_code(macro) for macro in own.macros):
        raise CannotEdit(f"the project defines its own `{old}`")
    header = add_import(document, include, at=call) if include else []
    yield _fix(name, name, new, f"`{old}` was removed from PyTorch: now `{new}`", *header)


def _method(call: Node, tensors: Tensors, *, torch: bool) -> Iterator[Outcome]:
    member = call.field("function")
    name = last_name(member)
    if member is None or name is None or member.kind != "field_expression" or arguments(call):
        return
    if name.text == "data" and not (torch and template_arguments(name)):
        return
    kind = tensors.of(member.children[0])
    if kind == "other" or (kind == "holder" and operator(member) == "."):
        return
    if name.text == "type":
        yield from _type(call, name, tensors.symbols, torch=torch)
    elif kind == "unknown":
        raise CannotEdit(f"cannot show that `{shown(member.children[0])}` is a tensor")
    else:
        yield _fix(name, name, "data_ptr", "`data<T>()` is deprecated: now `data_ptr<T>()`")


def _type(call: Node, name: Node, symbols: Symbols, *, torch: bool) -> Iterator[Outcome]:
    """What stands around `.type()` here exists only in ATen, so an unknown receiver is taken for a tensor."""
    document, outer = call.document, call.parent
    after = last_name(outer) if outer and outer.kind == "field_expression" else None
    if after and after.text in _OF_TYPE and call_of(after) and (torch or document.macro_at(call.start)):
        if not document.comments_in(name.start, after.end):
            new = _OF_TYPE[after.text]
            yield _fix(name, after, new, f"`type()` is deprecated: now `{new}()`")
    elif (
        outer
        and outer.parent
        and outer.kind == "argument_list"
        and _dispatches_on(outer.parent, call, symbols)
    ):
        yield _fix(name, name, "scalar_type", "dispatch on `type()` is deprecated: now `scalar_type()`")


def _dispatches_on(call: Node, argument: Node, symbols: Symbols, depth: int = 0) -> bool:
    """Whether `call` is ATen's dispatch macro, or one of the project's that only hands `argument` on to it."""
    if callee(call).startswith("AT_DISPATCH_"):
        return True
    position, verdicts = arguments(call).index(argument), []
    for macro in symbols.macros(call.document, callee(call)) if depth < _MAX_WRAPPERS else ():
        parameter = (macro.parameters or ())[position : position + 1]
        for use in (n for n in macro.body.find("identifier") if n.text in parameter) if macro.body else ():
            inner = use.parent.parent if use.parent and use.parent.kind == "argument_list" else None
            verdicts.append(inner is not None and _dispatches_on(inner, use, symbols, depth + 1))
    return bool(verdicts) and all(verdicts)


def _fix(first: Node, last: Node, text: str, message: str, *more: Edit) -> Fix:
    document = first.document
    for conditional, _ in arms_around(document, first.start):
        if _BY_VERSION.search(conditions := conditions_of(conditional)):
            raise CannotEdit(f"it stands under `#if {conditions}`, for a particular release")
    return Fix((document.edit(first.start, last.end, text), *more), (document.site(first, message),))
