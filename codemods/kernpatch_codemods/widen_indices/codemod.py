from collections.abc import Callable, Iterator

from kernpatch import (
    CannotEdit,
    Codemod,
    Context,
    Document,
    Example,
    Fix,
    Function,
    Outcome,
    Present,
    Refusal,
    Site,
)
from kernpatch.analysis.footprint import footprint
from kernpatch.analysis.host.triton import is_kernel
from kernpatch.analysis.launch_sizes import LaunchSizes, is_program
from kernpatch.analysis.mentions import calls_of
from kernpatch.analysis.messages import refusal, shown
from kernpatch.analysis.ranges import is_large
from kernpatch.analysis.trials import is_trial
from kernpatch.analysis.values import Bound, Frame
from kernpatch.retyping.integers import Stuck
from kernpatch_codemods.widen_indices.choose import Choice
from kernpatch_codemods.widen_indices.triton import widen_triton

_INDEX_WORDS = ("blockIdx", "threadIdx", "thread_rank")
_TRITON = "import triton.language as tl\n\n@triton.jit\ndef clear(y, stride):\n    row = tl.program_id(0){}\n"
_TRITON += "    tl.store(y + row * stride, 0.0)\n"


class WidenIndices(Codemod):
    """Compute offsets into global memory in 64 bits, so that large buffers do not overflow them.

    It edits where it can name a product that can pass 2^31 and that ends up in a subscript of, or is added to, a
    pointer to global memory:

    - An index times a run-time size or stride, as in `row * cols`. An index comes from the block or is loaded,
      or is the counter of a loop down a thread's column, as in `k * cols + col`.
    - `blockIdx.x * blockDim.x`, if it counts up to a 64-bit size or a product of sizes. Where nothing limits it:
      if it is kept in 64 bits, or divided by the length of a row.
    - A block's index times a constant, where nothing limits it and each block unpacks structs from raw bytes.

    The product's first factor is cast, since a cast of the result comes too late. The locals, device functions'
    parameters and results on the way become `int64_t` (`size_t` if they were unsigned), and so does a bound such as
    `i < rows * cols`. Arguments of `min` and `max` get matching types, and a value is cast back where a 64-bit one
    would not compile or would pick another overload, as in `printf`. Code that NVRTC compiles gets `long long`,
    since it has no `<stdint.h>`.

    Kernel parameters never change, so an index that is tested against an `int` count stays 32-bit, also when it is
    taken apart with `/` and `%` and put together again. So do offsets into shared memory and local arrays, and
    products with a small factor: a thread's place in its block, a constant below 4,096, or a value that is named
    like a count of heads, experts, warps or dimensions. So do `y * width` within one image, and the number of a
    token, such as `batch * seq_len`, until it is multiplied by the length of a row.

    Launches count as evidence: a grid or an argument that each one keeps small, by `min(n, 128)`, an assertion or the
    constants of a program's `main`, needs no cast. Those in tests do not count. Nor does it widen a head's step
    within a token, a third axis such as the `h * D` of `b * T * H * D + t * H * D + h * D`, a row or column that is
    divided out of a wide index, or a thread's row number before it is multiplied by the length of a row.

    Buffers that are far smaller than the data stay 32-bit: one value for each row of another buffer, tables of rows,
    ids or pages, scales, rotary angles, and quantised weights that are counted in blocks or packed words.

    Arithmetic that counts on 32 bits keeps them: hashes, helpers built on `__umulhi`, and `i < width` with an
    unsigned `width`, which also turns a negative `i` away.

    In Triton kernels, a `tl.program_id` or a loaded index gets `.to(tl.int64)`. That includes `pid * BLOCK` in a
    kernel over all elements, since Triton passes a large count in 64 bits. Where another use may need the index in
    32 bits, the factor is converted instead. Of a buffer's strides, the outermost is widened, and an inner one only
    if the indices within it can pass 2^31 together. The launch shows the order, as in `x.stride(0)`; else strides
    are taken to be listed from the outside in. Kernels over requests or over one axis stay 32-bit, as does the
    start of a loop that strides the grid. A kernel with a switch of its own for the width is refused.

    ## Refusals

    - A kernel in a folder of tests, benchmarks, examples or samples, which set their own sizes. Naming it in
      `function` has it edited.
    - A flat index whose launcher works out the grid from a 32-bit product. That overflows at the same size.
    - A product of a 32-bit `index_t` or its like that another file defines: the alias is the place to change.
    - A variable whose address is taken, that is passed by reference or written by inline PTX or a macro.
    - A helper that is overloaded, virtual, used as a function pointer or declared apart from its definition.
    - A Triton product that also goes into the offsets of a block pointer or descriptor, a hash, a bitcast, an atomic
      or an unknown function, or that would change a variable's type in a loop or branch.
    """

    name = "widen-indices"
    languages = ("cuda", "python")
    triggers = ("__global__", *_INDEX_WORDS, "program_id")
    examples = (
        Example(
            before="""\
#include <stdint.h>
__device__ float at(const float* x, int offset) { return x[offset]; }
__global__ void first(const float* x, float* y, int cols) {
  __shared__ float tile[256];
  int start = blockIdx.x * cols;
  tile[threadIdx.x] = at(x, start + threadIdx.x);
  y[start] = tile[0];
}
""",
            after="""\
#include <stdint.h>
__device__ float at(const float* x, int64_t offset) { return x[offset]; }
__global__ void first(const float* x, float* y, int cols) {
  __shared__ float tile[256];
  int64_t start = (int64_t)blockIdx.x * cols;
  tile[threadIdx.x] = at(x, start + threadIdx.x);
  y[start] = tile[0];
}
""",
        ),
        Example(language="python", before=_TRITON.format(""), after=_TRITON.format(".to(tl.int64)")),
        Example(
            note="Shared memory, and a product that cannot be large.",
            unchanged="__global__ void stage(const float* x, int width) {\n  extern __shared__ float tile[];\n"
            "  tile[threadIdx.y * width] = x[threadIdx.x * 4];\n}\n",
        ),
    )

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        trial = is_trial(document.path[: document.path.rfind("/") + 1]) and not context.functions
        for outcome in self._propose(document, context):
            if trial and isinstance(outcome, Fix):
                site = outcome.sites[0]
                why = "but a test or an example sets its own sizes: name it in `function` to have it edited"
                yield Refusal(Site(site.path, site.offset, f"{site.message}, {why}"))
            else:
                yield outcome

    def _propose(self, document: Document, context: Context) -> Iterator[Outcome]:
        if document.language == "python":
            for function in document.functions_with("program_id"):
                yield from (
                    widen_triton(function, context.project) if is_kernel(context.project, function) else ()
                )
            return
        functions = (
            document.functions if context.functions else document.functions_with("__global__", *_INDEX_WORDS)
        )
        for function in functions:
            if function.on_device and context.selects(function) and _is_root(function, context):
                try:
                    yield from _widen(Frame(context.project, function))
                except CannotEdit as error:
                    yield refusal(function.node, error)


def _is_root(function: Function, context: Context) -> bool:
    """A helper is worked on from its callers, which show what its parameters are."""
    if function.space == "kernel" or context.functions:
        return True
    # With no caller in sight, only a block index shows that its pointers are not tiles of shared memory.
    return "blockIdx" in function.body.text and not calls_of(context.project, function)


def _widen(frame: Frame) -> Iterator[Outcome]:
    for node in frame.types.scopes.operations:
        if node.kind == "binary_expression" and len(node.children) != 2:
            yield Refusal(node.document.site(node, "this arithmetic could not be parsed"))
            return
    outcomes, asked = _read(frame, lambda name: None)
    # Finding the launches is costly, and they can only make an edit needless.
    # Only a program's own constants can show that a size is larger than its name suggests.
    program = is_program(frame.function.node.document)
    if frame.function.space == "kernel" and (program or not all(isinstance(it, Present) for it in outcomes)):
        sizes = LaunchSizes(frame)
        if any(map(sizes, asked)):
            outcomes, asked = _read(Frame(frame.project, frame.function), sizes)
        if ".count" in asked and sizes(".count") and (count := sizes.narrow_count):
            why = f"`{shown(count)}` overflows in the launcher when the index of `{frame.function.name}` does"
            yield Refusal(count.document.site(count, f"{why}: make it 64-bit first"))
    yield from outcomes


def _read(frame: Frame, sizes: Callable[[str], Bound | None]) -> tuple[list[Outcome], list[str]]:
    """The outcomes, and the sizes that they depend on."""
    asked: dict[str, Bound | None] = {}
    frame.launched = lambda name: asked.setdefault(name, sizes(name))
    return list(_outcomes(frame)), list(asked)


def _outcomes(frame: Frame) -> Iterator[Outcome]:
    buffers = footprint(frame)
    large = [
        (it.frame, it.offset)
        for it in buffers.accesses
        if not it.lesser and is_large(it.frame, it.offset) and not buffers.is_minor(it)
    ]
    frozen: dict[object, Refusal] = {}
    while True:
        choice = Choice(frame.project, frozen)
        try:
            for inner, offset in large:
                choice.need(inner, offset)
            edits = choice.edits()
            break
        except Stuck as stuck:
            if stuck.subject is None or stuck.subject in frozen:
                yield stuck.refusal
                return
            frozen[stuck.subject] = stuck.refusal
    yield from frozen.values()
    if edits and choice.sites:
        yield Fix(tuple(edits), tuple(choice.sites))
    elif large and not frozen:
        yield from (Present(offset.document.site(offset, "the offset is 64-bit")) for _, offset in large)
