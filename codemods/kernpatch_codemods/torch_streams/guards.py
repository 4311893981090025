"""Which functions need a device guard, on which tensor, and where it goes."""

import re
from collections.abc import Iterator
from functools import partial

from kernpatch import (
    CannotEdit,
    Document,
    Fix,
    Function,
    Node,
    Outcome,
    Present,
    Project,
    add_import,
    insert_before,
)
from kernpatch.analysis.arms import arms_around, is_only_with_cuda
from kernpatch.analysis.aten import Tensors
from kernpatch.analysis.calls import is_plain
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.devices import callers_set_device, sets_device
from kernpatch.analysis.expressions import callee, named_cast
from kernpatch.analysis.facts import facts, remembered, unit_of
from kernpatch.analysis.symbols import Symbols
from kernpatch.analysis.text import body_code, define_code
from kernpatch.analysis.visibility import has_aten

STARTS_WORK = ("<<<", "getCurrentCUDAStream")
NO_ATEN = "this file uses PyTorch's stable ABI, or may be built without PyTorch"
_ARGUMENT_CHECK = re.compile(
    r"\w*(CHECK|ASSERT)\w*\s*\(|(\w+_)?(check|assert)([A-Z_]\w*)?\s*\(|(using|typedef|(static\s+)?constexpr)\b"
)
_CUDA_CALL = re.compile(r"\bcu(da|blas)[A-Z]|cuda::")
_DEVICE_TEST = re.compile(r"\b(is_cuda|is_cpu|kCUDA|kCPU|DeviceType)\b")
_CUDA_HEADER = re.compile(r'[<"]((ATen|c10)/cuda/|cuda(_runtime\w*)?\.h)')
_ON_HOST = (
    r"\b{0}\s*\.\s*(item|accessor|is_pinned|cuda)\b|CHECK_CPU\s*\(\s*{0}\b|CHECK\s*\(\s*{0}\.(device\(\)\.)?is_cpu"
    r"|\b{0}\s*\.\s*to\s*\([^;]*(CUDA|device)|cudaMemcpy\w*\s*\([^;]*\b{0}\s*\.[^;]*Host"
    r"|\?[^;:,]*\b{0}\s*\.\s*data"  # one that may be a placeholder
)
_SIGNS = (  # of being on the GPU, the surest first
    r"CHECK_(CUDA|INPUT|DEVICE)\w*\s*\(\s*{0}\b|\b{0}\s*(\.\s*(type|device)\s*\(\s*\))?\s*\.\s*is_cuda",
    r"<<<[^;]*\b{0}\s*\.\s*(template\s+)?(\w*data|packed_accessor)",
    r"\b{0}\s*\.\s*(template\s+)?(\w*data_ptr|data|packed_accessor\w*|options|contiguous)\b|_like\s*\(\s*{0}\b",
)


class Launchers:
    """The project's functions that launch kernels on plain pointers, and so cannot set the device themselves."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._known: dict[str, bool] = {}

    def __contains__(self, name: str) -> bool:
        if name not in self._known:
            sources = self.project.sources(name, matching=b"<<<")
            holders = (d for source in sources for d in self.project.documents_in(source.path, "cuda"))
            found = (f for d in holders for f in self.project.index(Symbols).lookup(d, name).functions)
            self._known[name] = any(f.function and self._launches(f.function) for f in found)
        return self._known[name]

    def _launches(self, function: Function) -> bool:
        macros = unit_of(self.project, function.node.document).macros_with("<<<")
        code = body_code(function)
        starts = "<<<" in code or not macros.isdisjoint(re.findall(r"\w+", code))
        return (
            starts
            and not sets_device(self.project, function)
            and not any("Tensor" in p.text for p in function.parameters)
        )


def guard(function: Function, project: Project) -> Iterator[Outcome]:
    """Raises `CannotEdit`."""
    if not _needs_device(project, function):
        return
    if sets_device(project, function) or callers_set_device(project, function, partial(_gets_one, project)):
        yield Present(function.node.document.site(function.node, "the device is set"))
    elif fix := _fix(project, function):
        yield fix


def _gets_one(project: Project, function: Function) -> bool:
    """Whether this run guards the function, so that those which it calls need no guard of their own."""
    try:
        return not function.on_device and _needs_device(project, function) and bool(_fix(project, function))
    except CannotEdit:
        return False


def _needs_device(project: Project, function: Function) -> bool:
    return bool(_given(project, function) and _work(project, function))


def _given(project: Project, function: Function) -> list[Variable]:
    """Its tensor parameters."""
    tensors, variables = Tensors(project), facts(project, function).scopes.variables
    return [
        v for v in variables if v.declaration in function.parameters and tensors.of_variable(v) == "tensor"
    ]


def _fix(project: Project, function: Function) -> Fix | None:
    document, given, work = function.node.document, _given(project, function), _work(project, function)
    macros = unit_of(project, document).macros
    expanded = (define_code(macro) for call in work for macro in macros.get(callee(call), ()))
    code = ";".join((body_code(function), *expanded))
    launches = any(callee(call) != "getCurrentCUDAStream" for call in work)
    if not launches and not re.search(r"[.>]\s*(template\s+)?\w*data", code):
        return None  # it only orders streams, maybe for a tensor that is not on the GPU
    if not has_aten(project, function.body):
        raise CannotEdit(f"no device guard added: {NO_ATEN}")
    tensor = _device_tensor(given, code)
    if tensor is None:
        raise CannotEdit("no device guard added: cannot tell which tensor is on the GPU")
    first = _place(function, work)
    if not _is_built_with_cuda(document, work[0], project):
        raise CannotEdit("no device guard added: this file may also be built without CUDA")
    line = f"const at::cuda::OptionalCUDAGuard device_guard(at::device_of({tensor.name}));"
    edits = [*insert_before(first, line), *add_import(document, "#include <c10/cuda/CUDAGuard.h>", at=first)]
    message = (
        f"the device is not set on the way to `{function.name}`, so with `{tensor.name}` on another GPU "
        "its kernels would run on the wrong one: added a device guard"
    )
    return Fix(tuple(edits), (document.site(first, message),))


@remembered
def _work(project: Project, function: Function) -> list[Node]:
    """The calls that launch kernels or ask for the stream, themselves or through a macro or a launcher."""
    macros = unit_of(project, function.node.document).macros_with(*STARTS_WORK)
    found = []
    for call in function.body.find("call_expression"):
        name = callee(call)
        direct = (
            name in macros or name in STARTS_WORK or any(p.kind == "kernel_call_syntax" for p in call.parts)
        )
        passes = (
            not direct
            and name
            and not name.isupper()
            and not named_cast(call)
            and is_plain(call)
            and re.search(r"[.>]data", call.text)
        )
        if direct or (passes and name in project.index(Launchers)):
            found.append(call)
    return found


def _device_tensor(given: list[Variable], code: str) -> Variable | None:
    """The parameter with the best sign of being on the GPU. One that is read on the host is passed over."""
    possible = [
        v
        for v in given
        if not re.search("(?i)(^|_)(cpu|host)(_|$)", v.name) and not re.search(_ON_HOST.format(v.name), code)
    ]
    for sign, candidates in zip(_SIGNS, (given, possible, possible), strict=True):
        if found := next((v for v in candidates if re.search(sign.format(v.name), code)), None):
            return found
    return possible[0] if len(given) == len(possible) == 1 else None


def _place(function: Function, work: list[Node]) -> Node:
    """The statement before which the guard goes: past argument checks, and past a path for CPU tensors,
    on which the guard would throw."""
    block, start = function.body, function.body.start
    for test in function.body.find("if_statement"):
        if (
            not _DEVICE_TEST.search(getattr(test.field("condition"), "text", ""))
            or test.start > work[-1].start
        ):
            continue
        if test.end <= work[0].start:
            start = test.end if test.parent is block and re.search(r"\breturn\b", test.text) else start
            continue
        arms = (arm for arm in test.find("compound_statement") if all(map(arm.contains, work)))
        if (inner := next(arms, None)) is None:
            raise CannotEdit(
                "no device guard added: it also takes CPU tensors, and no block holds all its GPU work"
            )
        block, start = inner, inner.start
    statements = [s for s in block.children if s.start >= start]
    first = next(s for s in statements if s.end > work[0].start or not _is_argument_check(s))
    if block.document.head_before(first.start):  # the body of a macro, which the guard has to come before
        first = statements[max(statements.index(first) - 1, 0)]
    if block.document.directives_in(start, first.start):
        first = statements[0]
    if any(arm.body[0] > start for _, arm in arms_around(block.document, first.start)):
        raise CannotEdit("no device guard added: the function starts with an `#if`")
    return first


def _is_argument_check(statement: Node) -> bool:
    return _ARGUMENT_CHECK.match(statement.text) is not None and not _CUDA_CALL.search(statement.text)


def _is_built_with_cuda(document: Document, work: Node, project: Project) -> bool:
    if document.path.endswith((".cu", ".cuh")):
        return True
    if is_only_with_cuda(document, work.start):
        return False
    if project.index(Symbols).lookup(document, "getCurrentCUDAStream").functions:
        return False  # a stand-in, for another vendor
    headers = project.index(Symbols).visible(document)
    return callee(work) not in project.index(Launchers) or any(
        _CUDA_HEADER.match(include.name) and include.depth <= (header is not document)
        for header in headers
        for include in header.includes
    )
