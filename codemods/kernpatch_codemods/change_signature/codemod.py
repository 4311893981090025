import re
from collections.abc import Iterator
from itertools import pairwise

from kernpatch import (
    CannotEdit,
    Codemod,
    Context,
    Document,
    Example,
    Fix,
    Function,
    KernpatchError,
    Options,
    Outcome,
    Present,
    Refusal,
    Remark,
    Site,
    did_you_mean,
)
from kernpatch.analysis.kernels import Kernel, kernels_in
from kernpatch.analysis.launches import triton_uses
from kernpatch_codemods.change_signature import cuda, triton
from kernpatch_codemods.change_signature.request import Change

_SCALE = """\
template <class T> __global__ void scale(T* y, int n%s) { if (threadIdx.x < n) y[threadIdx.x] *= 2; }
template __global__ void scale<double>(double*, int%s);
void run(float* y, int n) { scale<<<1, 32>>>(y, n%s); }
"""
_CUPY = """\
import cupy as cp

fill = cp.RawKernel(r'''
extern "C" __global__ void fill(float* y, %s n) { if (threadIdx.x < n) y[threadIdx.x] = 1; }
''', "fill")
fill((1,), (32,), (y, cp.%s(y.size)))
"""
_TRITON = """\
@triton.autotune(configs=[triton.Config({"BLOCK": 64})], key=["%(n)s"])
@triton.jit
def zero(y, %(n)s, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 0, mask=at < %(n)s)

def run(y):
    zero[lambda meta: (triton.cdiv(meta["%(n)s"], meta["BLOCK"]),)](y, %(n)s=y.numel())
"""


class ChangeSignature(Codemod):
    """Add, remove, rename, reorder or retype a kernel's parameter, with every declaration and launch.

    Name the kernel with `function`, and give one of these options:

    - `add='float gain'` with `value=1.0f`, which the launches pass. It goes last, or `after=NAME`.
      `rust_value` and `python_value` stand in for `value` in those languages;
    - `remove=NAME`, `rename=OLD:NEW` or `retype=NAME:TYPE`;
    - `order=a,b,c`, which moves the listed parameters among their own places.

    Prototypes, explicit instantiations and launches follow, in any file: `<<<>>>`, the argument arrays of
    `cudaLaunchKernel`, launch macros and helpers, cudarc's tuples and builders, CuPy, and Triton with its
    autotune keys, configs, heuristics and grids. `value` is written as each language needs it: `1.0f32` in
    Rust and `cp.float32(1.0)` for CuPy.

    All sites change or none does. It refuses, and names the place, when a launch cannot be traced, when a
    removed parameter is still used, when `value` names a variable that a launch lacks, and when a macro or
    a launch is shared with a kernel that `function` does not name. A second run changes nothing.
    """

    name = "change-signature"
    languages = ("cuda", "python")
    safety = "unsafe"  # code outside the repository may launch the kernel
    examples = (
        Example(
            before=_SCALE % ("", "", ""),
            after=_SCALE % (", float gain", ", float", ", 1.0f"),
            set={"function": "scale", "add": "float gain", "value": "1.0f"},
        ),
        Example(
            language="python",
            before=_CUPY % ("int", "int32"),
            after=_CUPY % ("size_t", "uint64"),
            set={"function": "fill", "retype": "n:size_t"},
        ),
        Example(
            language="python",
            before=_TRITON % {"n": "n"},
            after=_TRITON % {"n": "count"},
            set={"function": "zero", "rename": "n:count"},
        ),
        Example(
            note="What launches the kernel from the table is not known, so nothing changes.",
            unchanged=_SCALE % ("", "", "") + "void* table[] = {(void*)scale<float>};\n",
            set={"function": "scale", "order": "n,y"},
        ),
    )

    class Options(Options, frozen=True):
        add: str | None = None  # a declaration: `float gain`; for Triton also `BLOCK: tl.constexpr`
        value: str | None = None  # what the launches pass for it
        rust_value: str | None = None  # in the place of `value`, as Rust writes it
        python_value: str | None = None  # likewise for CuPy and Triton
        after: str | None = None  # the parameter that it follows; by default the last without a default
        remove: str | None = None
        rename: str | None = None  # `OLD:NEW`
        retype: str | None = None  # `NAME:TYPE`
        order: str | list[str] | None = None  # names, in their new order; the others keep their places

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        self._asked = Change.asked(self.options)

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        if not context.functions:
            raise KernpatchError("`change-signature` needs `function`, the name of the kernel")
        if document.language == "python":
            yield from self._in_python(document, context)
        elif _may_define(document, context):
            yield from self._in_cuda(document, context)

    def _in_cuda(self, document: Document, context: Context) -> Iterator[Outcome]:
        project, selects, done = context.project, context.selects, set[Kernel]()
        kernels = [it for it in kernels_in(project, document.path) if it.document is document and selects(it)]
        for kernel in kernels:
            if kernel not in done:
                plan = cuda.CudaPlan(project, self.options, self._asked, selects, [kernel])
                names = [it.name for it in kernel.parameters]
                yield from self._outcomes(plan, kernel.site(kernel.name), names)
                done.update(plan.kernels)
        exact = [name.rpartition("::")[2] for name in context.functions if not re.search(r"[*?\[]", name)]
        for function in document.functions_with(*exact) if exact and not kernels else ():
            if (
                function.name in exact
                and context.selects(function)
                and function.space != "kernel"
                and function.on_device
            ):
                yield Refusal(document.site(function.node, f"`{function.name}` is not a kernel"))

    def _in_python(self, document: Document, context: Context) -> Iterator[Outcome]:
        project, done = context.project, set[Function]()
        wanted = b"jit" in document.source.data and _holds_name(document, context)
        for function in filter(context.selects, document.functions if wanted else ()):
            if function not in done and triton_uses(project, function).is_kernel:
                plan = triton.TritonPlan(project, self.options, self._asked, context.selects, [function])
                names = [name.text for it in function.parameters for name in it.fields("name")]
                place = document.site(function.node.field("name") or function.node, function.name)
                yield from self._outcomes(plan, place, names)
                done.update(plan.kernels)

    def _outcomes(
        self, plan: cuda.CudaPlan | triton.TritonPlan, place: Site, names: list[str]
    ) -> Iterator[Outcome]:
        """`place` is the kernel's, with its name as the message."""

        def about(message: str) -> Site:
            return Site(place.path, place.offset, f"`{place.message}` {message}")

        try:
            plan.make()
            edits = sorted(dict.fromkeys(plan.edits), key=lambda edit: (edit.path, edit.start, edit.end))
            if any(one.path == other.path and other.start < one.end for one, other in pairwise(edits)):
                raise CannotEdit("two of its sites would need different edits to the same code")
        except CannotEdit as error:
            yield Refusal(about(f"is left as it is: {error}"))
            return
        sites = sorted(set(plan.sites), key=lambda it: (it.path, it.offset, it.message))
        if not edits:
            yield Present(about("is as wanted"))
            if self._asked.action == "remove":  # it was removed before, or is misspelt
                yield Remark(
                    about(f"has no parameter `{self._asked.name}`{did_you_mean(self._asked.name, names)}")
                )
        else:
            yield Fix(tuple(edits), tuple(sites))
            if not plan.launched:
                yield Remark(about("has no launch in the repository; those elsewhere must follow"))


def _holds_name(document: Document, context: Context) -> bool:
    pieces = (max(re.split(r"\W+", name), key=len) for name in context.functions)
    return any(piece.encode() in document.source.data for piece in pieces)


def _may_define(document: Document, context: Context) -> bool:
    """A macro may paste a kernel's name together, so a file without the name counts if it uses any."""
    return (
        _holds_name(document, context) or re.search(rb"(?m)^\s*[A-Z]\w+\(", document.source.data) is not None
    )
