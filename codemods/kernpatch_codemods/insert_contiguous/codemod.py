"""The `insert-contiguous` codemod. The analysis is in `kernpatch.analysis.tensors`."""

import re
from collections.abc import Iterator
from typing import Any

from kernpatch import Codemod, Context, Document, Example, Finding, OptionError, Outcome, Refusal
from kernpatch_codemods.insert_contiguous.settings import Settings

# A file is worth parsing when it holds something that may be strided and something that minds.
_RUST_VIEW = re.compile(
    rb"\.\s*(f_)?(t|tr|transpose|permute|narrow|chunk|split|unbind|select|slice|i|get_on_dim|expand|expand_as"
    rb"|broadcast_as|broadcast_left|unfold|cumsum|roll|slice_scatter|movedim|swapaxes|diagonal)\s*\("
)
_RUST_CONSUMER = re.compile(
    rb"matmul|Linear|linear|QMatMul|softmax_last|_norm\b|rope|index_|embedding|gather|scatter|slice_set|Cache"
    rb"|sort_last|flip|[cC]onv[12]d|flash_attn|view|safetensors|\.i\(&|\.(forward|apply|step)\(|cache|Embedding"
)
_PYTHON_VIEW = re.compile(
    rb"\.(m?T|mH)\b|\.(t|transpose|permute|swap\w+|move\w+|narrow|select|chunk|\w*split\w*|unbind|expand(_as)?"
    rb"|broadcast_to|unfold|diagonal|asfortranarray|flip\w*|einsum|meshgrid|inv(erse)?|cholesky)\("
    rb"|rearrange\(|channels_last|order=|\.(real|imag)\b|[\w)\]]\[[^\]\n]{0,80}(:[^\]\n]{0,80}[,:]|,[^\]\n]{0,80}:|\.\.\.)"
)
_PYTHON_CONSUMER = re.compile(
    rb"\.view(_as|_as_complex)?\(|data_ptr|safetensors|save_file|cupy|RawKernel|\btriton\b|(?i:kernel)\w*\[|(grid|\))\]\("
    rb"|torch\.distributed( as| import|\.(all_|broadcast|reduce|i?recv))|from torch import distributed"
)
_PYTHON_WORDS = b"torch triton cupy .view .reshape data_ptr save_file RawKernel ]( backward(".split()
_NOT_PYTHON = re.compile(rb"(?m)^(#include|#pragma|use \w+::)")
_PYTHON_LIBRARY = re.compile(rb"(?m)^[ \t]*(import|from)\b.*\b(torch|triton|cupy)\b")
_OTHER_LIBRARY = re.compile(
    rb"(?m)^[ \t]*(import|from)\b.*\b(numpy|jax|tensorflow|pandas|paddle|mlx|mindspore|xarray)\b|def view\("
)
_GRADIENT = re.compile(rb"def \w*backward\w*\(\s*ctx\b|Function\b[\w, .]*\):(?s:.*?)def backward\(")
_DANGLES = (
    "this pointer dangles when `.contiguous()` has to copy, as the copy ends with the statement; "
    "bind the copy to a variable"
)


class InsertContiguous(Codemod):
    """Add `.contiguous()` where a strided tensor reaches a call that cannot take it.

    Follows each view (`transpose`, `narrow`, a slice, ...) through variables, branches, loops, tuples, and
    the helpers and fields of the same file, and works out its strides. A copy goes in only if a consumer
    would fail on them, for some plausible shape. A plain `.t()` into candle's `matmul` needs none.

    - **Rust**, candle and tch: `matmul`, `Linear` and `QMatMul`, the fused ops, indexing ops, tch's `view`.
    - **Python**: a PyTorch `.view` that merges dims, an incoming gradient that goes to an extension or a view,
      Triton launches without strides, `data_ptr()`, safetensors, and CuPy `RawKernel` arguments.
    - **C++**: ATen tensors, `optional` ones too, that are read through `data_ptr` with no contiguity check,
      where a view or a public function's input reaches them through C++ and Python callers. The message
      gives that path. The copy gets a name, so that the pointer cannot dangle.

    The copy goes where the view is made if every use of it is a read, and otherwise at the consumer.

    ## Options

    - `variables`: names to make contiguous whatever is known of them. Needs `function`.
    - `reshape`: in Python, turn a failing `.view` into `.reshape` instead. Default `false`.
    - `producers`: your own functions, each `strided`, `contiguous`, or `same` as its first operand.
    - `consumers`: your own functions, each with the arguments that must be contiguous: positions from 0,
      keywords, or `self`. An empty list means all.
    - `writers`: your own functions, each with the arguments that it writes through.
    - `candle`: the version whose rules apply. Default `"0.11"`; before that, `cat` of slices is strided.

    ## What it refuses

    It never copies a tensor that is or may be written through, nor where strides read earlier would go
    stale or an `empty_like` output would no longer match, nor where a pointer would outlive the copy. Those
    are findings. It leaves tensors of unknown layout, and other libraries' `transpose` and `view`, alone.
    """

    name = "insert-contiguous"
    languages = ("rust", "python", "cuda")
    Options = Settings
    options: Settings
    examples = (
        Example(
            language="rust",
            note="The last time step has padded rows, which CUDA's matmul refuses.",
            before="""\
use candle_nn::{Linear, Module};

fn logits(head: &Linear, x: &Tensor, steps: usize) -> Result<Tensor> {
    let last = x.narrow(1, steps - 1, 1)?.squeeze(1)?;
    head.forward(&last)
}
""",
            after="""\
use candle_nn::{Linear, Module};

fn logits(head: &Linear, x: &Tensor, steps: usize) -> Result<Tensor> {
    let last = x.narrow(1, steps - 1, 1)?.squeeze(1)?.contiguous()?;
    head.forward(&last)
}
""",
        ),
        Example(
            language="rust",
            note="matmul takes a transposed matrix.",
            unchanged="""\
use candle_core::{Result, Tensor};

fn scores(q: &Tensor, k: &Tensor) -> Result<Tensor> {
    q.matmul(&k.t()?)
}
""",
        ),
        Example(
            language="python",
            note="This view merges dims that the transpose has parted.",
            before="""\
import torch

def merge_heads(x):
    b, h, s, d = x.shape
    return x.transpose(1, 2).view(b, s, h * d)
""",
            after="""\
import torch

def merge_heads(x):
    b, h, s, d = x.shape
    return x.transpose(1, 2).contiguous().view(b, s, h * d)
""",
        ),
        Example(
            language="python",
            note="Splitting a dim works in any layout.",
            unchanged="""\
import torch

def split_heads(qkv, h, d):
    b, s, _ = qkv.shape
    q, k, v = qkv.chunk(3, dim=-1)
    return q.view(b, s, h, d)
""",
        ),
        Example(
            language="python",
            note="A write through a copy would be lost.",
            findings=1,
            unchanged="""\
import torch

def clear(x):
    x.t().view(-1).zero_()
""",
        ),
        Example(
            note="Nothing here calls it, so its users may pass any layout. It reads the input as if it were packed.",
            before="""\
void launch(const float* x, float* out, int64_t n);

torch::Tensor twice(const torch::Tensor& x) {
    auto out = torch::empty_like(x);
    launch(x.data_ptr<float>(), out.data_ptr<float>(), x.numel());
    return out;
}
""",
            after="""\
void launch(const float* x, float* out, int64_t n);

torch::Tensor twice(const torch::Tensor& x) {
    auto x_contig = x.contiguous();
    auto out = torch::empty_like(x_contig);
    launch(x_contig.data_ptr<float>(), out.data_ptr<float>(), x.numel());
    return out;
}
""",
        ),
    )

    def __init__(self, options: Any = None) -> None:
        super().__init__(options)
        self.options.check()

    def wants(self, data: bytes) -> bool:
        settings = self.options
        if any(word.encode() in data for word in (*settings.names, *settings.words)):
            return True
        if b"Tensor" in data and (b"data_ptr" in data or b".data<" in data):
            return True
        if b"fn " in data and _RUST_VIEW.search(data) and _RUST_CONSUMER.search(data):
            return True
        return _has_python_site(data, settings.reshape)

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        from kernpatch.analysis.tensors import Given, tensors_in
        from kernpatch_codemods.insert_contiguous import directed, plan

        settings = self.options
        if settings.names and not context.functions:
            raise OptionError(
                "`variables` needs `function`, to say whose variables they are", "with", "variables"
            )
        data = document.source.data
        stems = (max(re.split(r"\[.*?\]|\W", name), key=len) for name in context.functions)
        if context.functions and not any(stem.encode() in data for stem in stems):
            return
        told = settings.names or any(word.encode() in data for word in settings.words)
        if document.language == "python" and not told and not _has_python_site(data, settings.reshape):
            return
        given = Given(
            settings.producers,
            settings.consumers,
            settings.writers,
            words=(*settings.words, *settings.names),
            candle=settings.candle_version,
            reshapes=settings.reshape,
        )
        if (graph := tensors_in(context.project, document, given)) is None:
            return
        for function in graph.too_deep:
            yield Refusal(document.site(function.node, f"`{function.name}` is nested too deeply to follow"))
        yield from (Finding(document.site(pointer, _DANGLES)) for pointer in graph.dangling)
        planner = plan.Planner(document, context, settings, graph)
        for name in settings.names:
            yield from directed.force(planner, name)
        yield from planner.outcomes()


def _has_python_site(data: bytes, reshape: bool) -> bool:
    if not any(word in data for word in _PYTHON_WORDS):
        return False
    # Code that only gets tensors need not import their library.
    imported = b"import " in data and _PYTHON_LIBRARY.search(data)
    if not imported and (_NOT_PYTHON.search(data) or _OTHER_LIBRARY.search(data)):
        return False
    consumer = _PYTHON_CONSUMER.search(data) or (reshape and b".reshape" in data)
    return bool(_GRADIENT.search(data) or (consumer and _PYTHON_VIEW.search(data)))
