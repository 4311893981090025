"""What each library's calls do to layouts, and which layouts they take.

A key is a name, or the end of a path: `Linear::forward`, `ops::rms_norm`, `distributed::all_reduce`.
Operands count from 0, and a method's receiver is the first.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from kernpatch.syntax.tokens import word_set

T = TypeVar("T")
Operand = int | str  # a position or a keyword
EVERY = "*"  # every argument


@dataclass(frozen=True)
class Library:
    name: str
    producers: Mapping[str, str]  # to a kind in `producers.KINDS`
    consumers: Mapping[str, Mapping[Operand, str]] = field(default_factory=dict)  # to a rule in `consumers`
    writers: Mapping[str, tuple[Operand, ...]] = field(default_factory=dict)  # the operands written through
    modules: Mapping[str, str] = field(default_factory=dict)  # functions that build a layer, to its type


@dataclass(frozen=True)
class Given:
    """What the caller knows and the code does not show. Arguments count from 0, and a receiver is `self`."""

    producers: Mapping[str, str] = field(default_factory=dict)  # to "strided", "contiguous" or "same"
    consumers: Mapping[str, tuple[Operand, ...]] = field(default_factory=dict)  # what must be contiguous
    writers: Mapping[str, tuple[Operand, ...]] = field(default_factory=dict)  # no arguments means all
    words: tuple[str, ...] = ()  # code that holds one has tensors, whatever it imports
    candle: tuple[int, int] = (0, 11)
    reshapes: bool = False  # give PyTorch's `reshape` a need too, as `view` has

    def library(self, method: bool) -> Library:
        """The tables of these functions, for calls with a receiver or without."""

        def shifted(operands: tuple[Operand, ...]) -> tuple[Operand, ...]:
            moved = (0 if o == "self" else o + method if isinstance(o, int) else o for o in operands)
            return tuple(moved) or (EVERY,)

        return Library(
            "given",
            {_path(name): kind for name, kind in self.producers.items()},
            {_path(name): dict.fromkeys(shifted(o), "contiguous") for name, o in self.consumers.items()},
            {_path(name): shifted(operands) for name, operands in self.writers.items()},
        )


def _path(name: str) -> str:
    return name.replace(".", "::")


def lookup(table: Mapping[str, T], path: str) -> T | None:
    """The entry for the longest end of `path` that has one."""
    while path not in table:
        if "::" not in path:
            return None
        path = path.partition("::")[2]
    return table[path]


def _by_name(groups: Mapping[str, str]) -> dict[str, str]:
    return {name: kind for kind, names in groups.items() for name in names.split()}


def _takes(rule: str, operands: tuple[Operand, ...], names: str) -> dict[str, Mapping[Operand, str]]:
    return dict.fromkeys(names.split(), dict.fromkeys(operands, rule))


CANDLE = Library(
    "candle",
    producers=_by_name(
        {
            "swap-last": "t",
            "swap": "transpose",
            "permute": "permute",
            "narrow": "narrow",
            "chunk": "chunk",
            "select": "get_on_dim",
            "index": "i",
            "expand": "broadcast_as expand broadcast_left",
            "strided": "unfold",
            "squeeze": "squeeze",
            "unsqueeze": "unsqueeze",
            # These return their input when there is nothing to convert, repeat or drop.
            "same": "detach to_dtype to_device utils::repeat_kv Dropout::forward",
            "duplicate": "copy",
            "copy": "contiguous force_contiguous",
            "repack": "reshape",
            "repack-flat": "flatten flatten_all flatten_from flatten_to",
            "repack-first": "Tensor::get",
            "cat": "Tensor::cat Tensor::stack pad_with_zeros pad_with_same",
            "roll": "roll",
            "tile": "Tensor::repeat",
            "through-last": "cumsum",
            "through-first": "slice_scatter",
            "cached": "KvCache::append RotatingKvCache::append",
            "allocate": "Tensor::zeros Tensor::ones VarBuilder::get VarBuilder::get_with_hints",
            "same-shape": """neg recip exp log sin cos tanh abs sqr sqrt gelu gelu_erf erf relu silu elu ceil floor
                round sign affine powf clamp zeros_like ones_like randn_like add sub mul div maximum minimum
                where_cond softmax softmax_last_dim log_softmax sigmoid ops::rms_norm ops::layer_norm rope rope_i
                rope_thd rope_slow LayerNorm::forward RmsNorm::forward Activation::forward""",
            "binary": "broadcast_add broadcast_sub broadcast_mul broadcast_div broadcast_maximum broadcast_minimum",
            "projection": "matmul Linear::forward QMatMul::forward",
            "same-rank": """sum_keepdim mean_keepdim max_keepdim min_keepdim var_keepdim argmax_keepdim index_select
                gather conv1d conv2d conv_transpose1d conv_transpose2d avg_pool2d max_pool2d upsample_nearest2d
                Conv1d::forward Conv2d::forward ConvTranspose1d::forward ConvTranspose2d::forward""",
            "shaped": "Tensor::from_vec Tensor::from_slice Tensor::randn Tensor::rand Tensor::full",
            "contiguous": "broadcast_matmul embedding Embedding::forward Tensor::new Tensor::arange",
            "shape": "dim dims shape",
            "rank": "rank",
            "count": "elem_count",
            "stride": "stride",
            "check": "is_contiguous",
        }
    ),
    consumers={
        "matmul": {0: "gemm", 1: "gemm"},
        "broadcast_matmul": {0: "gemm", 1: "gemm"},
        **_takes("linear", (1,), "Linear::forward LSTM::step GRU::step"),
        "conv_transpose1d": {0: "last-dim"},
        "ConvTranspose1d::forward": {1: "last-dim"},
        "Linear::new": {0: "weight"},
        **_takes("contiguous", (1,), "QMatMul::forward quantized_nn::Linear::forward"),
        **_takes("contiguous", (0,), "softmax_last_dim arg_sort_last_dim sort_last_dim flip"),
        **_takes("contiguous", (0, 1), "ops::rms_norm index_select embedding gather"),
        **_takes("contiguous", (0, 1, 2), "ops::layer_norm rope rope_i rope_thd"),
        **_takes(
            "contiguous", (1, 2), "scatter scatter_add index_add KvCache::append RotatingKvCache::append"
        ),
        **_takes("contiguous", (0, 1), "slice_set"),
        **_takes("contiguous", (1, 2), "scatter_set scatter_add_set"),
        **_takes("contiguous", (1,), "Cache::append RotatingCache::append"),
        **_takes("contiguous", (1,), "conv1d conv2d"),
        **_takes("contiguous", (0,), "Conv1d::new Conv2d::new Embedding::new"),
        **_takes("attention", (0, 1, 2), "flash_attn flash_attn_windowed flash_attn_alibi"),
        "flash_attn_varlen": {
            **dict.fromkeys((0, 1, 2), "packed-attention"),
            3: "contiguous",
            4: "contiguous",
        },
    },
    writers=dict.fromkeys(
        word_set(
            """slice_set scatter_set scatter_add_set const_set zero_set one_set inplace_op1 inplace_op2 inplace_op3
        Var::set"""
        ),
        (0,),
    ),
    modules={
        **dict.fromkeys(("linear", "linear_b", "linear_no_bias"), "Linear"),
        **dict.fromkeys(
            ("quantized_nn::linear", "quantized_nn::linear_b", "quantized_nn::linear_no_bias"),
            "quantized_nn::Linear",
        ),
    },
)

# These are functions: a method of the same name belongs to something else.
CANDLE_FUNCTIONS = word_set(
    """rope rope_i rope_thd rope_slow softmax softmax_last_dim log_softmax sigmoid flash_attn
    flash_attn_varlen"""
)

# From 0.11, slices of contiguous tensors are joined into a contiguous one.
CANDLE_0_11 = replace(
    CANDLE,
    producers={
        name: f"{kind}-0.11" if kind in ("cat", "roll") else kind for name, kind in CANDLE.producers.items()
    },
)

_COLLECTIVES = {
    "all_reduce": (0,),
    "broadcast": (0,),
    "reduce": (0,),
    "recv": (0,),
    "irecv": (0,),
    "all_to_all_single": (0,),
    "all_gather_into_tensor": (0,),
    "reduce_scatter_tensor": (0,),
}

TORCH = Library(
    "torch",
    producers=_by_name(
        {
            "swap-matrix": "t tr T",
            "swap-last": "mT mH adjoint",
            "swap": "transpose swapaxes swapdims",
            "permute": "permute",
            "move": "movedim moveaxis",
            "narrow": "narrow",
            "select": "select",
            "slice": "slice",
            "index": "i",
            "chunk": "chunk split split_with_sizes tensor_split",
            "unbind": "unbind",
            "expand": "expand expand_as broadcast_to",
            "strided": "unfold diagonal",
            "grid": "meshgrid",
            "einsum": "einsum",
            "rearrange": "einops::rearrange",
            "by-columns": "linalg::inv inverse linalg::cholesky",
            "squeeze": "squeeze squeeze_dim",
            "unsqueeze": "unsqueeze",
            # A conversion returns its input when there is nothing to convert.
            "same": """detach data to type type_as float half bfloat16 double long int cpu cuda requires_grad_
                Parameter from_numpy as_tensor to_kind to_device to_dtype totype shallow_clone""",
            "reshape": "view view_as flat_view reshape reshape_as flatten unflatten",
            "copy": "contiguous",
            "elementwise": """clone copy add sub mul div neg abs exp log sqrt rsqrt sin cos tanh sigmoid relu gelu
                silu pow square clamp dropout eq ne lt le gt ge where leaky_relu elu softplus hardswish mish erf
                log1p expm1 reciprocal sign floor ceil round clip clamp_min clamp_max nan_to_num flip""",
            "like": "empty_like zeros_like ones_like full_like rand_like randn_like",
            "allocate": "torch::empty torch::zeros torch::ones new_empty new_zeros new_ones",
            "same-shape": "softmax log_softmax layer_norm cumsum masked_fill contiguous_like",
            "projection": "bmm mm linear",
            "filled": "torch::randn torch::rand",
            "contiguous": """matmul embedding repeat index_select gather ravel torch::cat torch::stack
                torch::arange torch::full""",
            "shape": "size sizes shape",
            "rank": "dim ndim ndimension",
            "count": "numel nelement",
            "stride": "stride strides",
            "check": "is_contiguous",
            "present": "has_value defined",
            "pointer": "data_ptr const_data_ptr mutable_data_ptr",
        }
    ),
    consumers={
        **_takes("view", (0,), "view view_as flat_view"),
        **_takes("last-dim", (0,), "view_as_complex"),
        **_takes("contiguous", (0, "tensors"), "safetensors::torch::save safetensors::torch::save_file"),
        **_takes("contiguous", (0,), "write_safetensors"),
        **_takes("contiguous", (0, "tensor"), " ".join(f"distributed::{name}" for name in _COLLECTIVES)),
        **_takes(
            "contiguous",
            (0, 1),
            "distributed::all_to_all_single distributed::all_gather_into_tensor distributed::reduce_scatter_tensor",
        ),
    },
    writers={f"distributed::{name}": (*operands, "tensor") for name, operands in _COLLECTIVES.items()},
)

CUPY = Library(
    "cupy",
    producers=_by_name(
        {
            "reverse": "T",
            "permute": "transpose",
            "swap": "swapaxes",
            "move": "moveaxis",
            "expand": "broadcast_to",
            "strided": "diagonal asfortranarray flip fliplr flipud",
            "chunk": "split array_split",
            "squeeze": "squeeze",
            "unsqueeze": "expand_dims",
            "reshape": "reshape",
            "copy": "ascontiguousarray",
            "ordered": "copy cupy::array asarray astype empty_like zeros_like ones_like full_like",
            "allocate": "cupy::empty cupy::zeros cupy::ones",
            "contiguous": "ravel flatten cupy::arange cupy::full",
            "shape": "shape",
            "rank": "ndim",
            "count": "size",
            "stride": "strides",
        }
    ),
    writers={"fill": (0,), "copyto": (0,), "put": (0,)},
)
