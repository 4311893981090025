"""The CUB and Thrust names that CCCL 3 removed, as the toolkit's headers show them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class New:
    text: str
    header: str | None = None
    call: bool = False  # `text` is a template for the whole call, with {0}, {1} for its arguments


_FUNCTIONAL, _PTX = "<cuda/std/functional>", "<cuda/ptx>"
_FUNCTORS = {
    "Sum": "plus",
    "Difference": "minus",
    "Division": "divides",
    "Equality": "equal_to",
    "Inequality": "not_equal_to",
}
_REGISTERS = {"LaneId": "laneid", "WarpId": "warpid"} | {
    f"LaneMask{w}": f"lanemask_{w.lower()}" for w in ("Ge", "Gt", "Le", "Lt")
}

# These compile with every CUDA 12 as well.
PORTABLE: dict[str, New] = {
    **{f"cub::{old}": New(f"::cuda::std::{new}<>", _FUNCTIONAL) for old, new in _FUNCTORS.items()},
    "cub::CountingInputIterator": New("thrust::counting_iterator", "<thrust/iterator/counting_iterator.h>"),
    "cub::ConstantInputIterator": New("thrust::constant_iterator", "<thrust/iterator/constant_iterator.h>"),
    "cub::TransformInputIterator": New(
        "thrust::transform_iterator", "<thrust/iterator/transform_iterator.h>"
    ),
    "cub::DiscardOutputIterator": New("thrust::discard_iterator", "<thrust/iterator/discard_iterator.h>"),
    "cub::Int2Type": New("::cuda::std::integral_constant", "<cuda/std/type_traits>"),
    "cub::CTA_SYNC": New("__syncthreads"),
    "cub::CTA_SYNC_AND": New("__syncthreads_and"),
    "cub::CTA_SYNC_OR": New("__syncthreads_or"),
    "cub::WARP_SYNC": New("__syncwarp"),
    # CUB took the mask last; the intrinsics take it first.
    "cub::WARP_ALL": New("__all_sync({1}, {0})", call=True),
    "cub::WARP_ANY": New("__any_sync({1}, {0})", call=True),
    "cub::WARP_BALLOT": New("__ballot_sync({1}, {0})", call=True),
    "cub::ThreadTrap": New("__trap"),
    "cub::FpLimits": New("::cuda::std::numeric_limits", "<cuda/std/limits>"),
    "cub::Swap": New("::cuda::std::swap", "<cuda/std/utility>"),
    "thrust::numeric_limits": New("::cuda::std::numeric_limits", "<cuda/std/limits>"),
    "thrust::void_t": New("::cuda::std::void_t", "<cuda/std/type_traits>"),
    # These are written out. `cuda::std::max` takes no mixed types, `cuda::maximum` drops a NaN, `cuda::ceil_div`
    # takes no negative number, and none of them can stand in an `#if`.
    "cub::max": New("(({0}) < ({1}) ? ({1}) : ({0}))", call=True),
    "cub::min": New("(({0}) < ({1}) ? ({0}) : ({1}))", call=True),
    "CUB_MAX": New("(({1}) > ({0}) ? ({1}) : ({0}))", call=True),
    "CUB_MIN": New("(({1}) < ({0}) ? ({1}) : ({0}))", call=True),
    "CUB_QUOTIENT_FLOOR": New("(({0}) / ({1}))", call=True),
    "CUB_QUOTIENT_CEILING": New("((({0}) + ({1}) - 1) / ({1}))", call=True),
    "CUB_ROUND_UP_NEAREST": New("((({0}) + ({1}) - 1) / ({1}) * ({1}))", call=True),
    "CUB_ROUND_DOWN_NEAREST": New("(({0}) / ({1}) * ({1}))", call=True),
    "THRUST_NODISCARD": New("[[nodiscard]]"),
    "THRUST_INLINE_CONSTANT": New("inline constexpr"),
    "THRUST_INLINE_INTEGRAL_MEMBER_CONSTANT": New("static constexpr"),
    "cub::Max": New("thrust::maximum<void>", "<thrust/functional.h>"),
    "cub::Min": New("thrust::minimum<void>", "<thrust/functional.h>"),
}

# hipCUB has no `cuda::std`, but Thrust has these on both sides.
WITH_HIP: dict[str, New] = {
    **{old: new for old, new in PORTABLE.items() if "cuda::" not in new.text},
    **{f"cub::{old}": New(f"thrust::{new}<void>", "<thrust/functional.h>") for old, new in _FUNCTORS.items()},
}

# These need CCCL 2.8 or later, and come first unless CUDA 12 has to build.
RECENT: dict[str, New] = {
    **{f"cub::{old}": New(f"::cuda::ptx::get_sreg_{new}", _PTX) for old, new in _REGISTERS.items()},
    "cub::Max": New("::cuda::maximum<>", "<cuda/functional>"),
    "cub::Min": New("::cuda::minimum<>", "<cuda/functional>"),
    "cub::DivideAndRoundUp": New("::cuda::ceil_div", "<cuda/cmath>"),
    "thrust::optional": New("::cuda::std::optional", "<cuda/std/optional>"),
    "thrust::nullopt": New("::cuda::std::nullopt", "<cuda/std/optional>"),
    "thrust::make_optional": New("::cuda::std::make_optional", "<cuda/std/optional>"),
    "thrust::not1": New("::cuda::std::not_fn", _FUNCTIONAL),
    "thrust::not2": New("::cuda::std::not_fn", _FUNCTIONAL),
    "thrust::remove_cvref": New("::cuda::std::remove_cvref", "<cuda/std/type_traits>"),
    "thrust::remove_cvref_t": New("::cuda::std::remove_cvref_t", "<cuda/std/type_traits>"),
}

# Removed headers: what takes the place of each, and the names that it was included for.
HEADERS: dict[str, tuple[str, tuple[str, ...]]] = {
    **{
        f"cub/iterator/{kind.lower()}_{way.lower()}_iterator.cuh": (
            f"<thrust/iterator/{kind.lower()}_iterator.h>",
            (f"cub::{kind}{way}Iterator",),
        )
        for kind, way in (
            ("Counting", "Input"),
            ("Constant", "Input"),
            ("Transform", "Input"),
            ("Discard", "Output"),
        )
    },
    "thrust/optional.h": (
        "<cuda/std/optional>",
        ("thrust::optional", "thrust::nullopt", "thrust::make_optional"),
    ),
    "thrust/limits.h": ("<cuda/std/limits>", ("thrust::numeric_limits",)),
    "thrust/type_traits/void_t.h": ("<cuda/std/type_traits>", ("thrust::void_t",)),
    "thrust/type_traits/remove_cvref.h": (
        "<cuda/std/type_traits>",
        ("thrust::remove_cvref", "thrust::remove_cvref_t"),
    ),
}

_ASYNCHRONOUS = "run the algorithm under `thrust::cuda::par_nosync`"
_WITHOUT_HEIR = """cub/agent/agent_segment_fixup.cuh cub/agent/agent_spmv_orig.cuh cub/util_compiler.cuh
    cub/util_deprecated.cuh thrust/type_traits/is_operator_less_or_greater_function_object.h
    thrust/type_traits/is_operator_plus_function_object.h"""

# Removed headers with no mechanical replacement, with the way forward.
HEADER_ADVICE: dict[str, str] = {
    **dict.fromkeys(_WITHOUT_HEIR.split(), "it has no replacement"),
    **{f"thrust/{name}.h": _ASYNCHRONOUS for name in ("event", "future", "system/cuda/future")},
    **{
        f"thrust/async/{n}.h": _ASYNCHRONOUS
        for n in ("copy", "for_each", "reduce", "scan", "sort", "transform")
    },
    "cub/device/device_spmv.cuh": "use cuSPARSE",
    "cub/grid/grid_barrier.cuh": "use cooperative groups",
    "cub/host/mutex.cuh": "use `std::mutex`",
    "cub/iterator/tex_ref_input_iterator.cuh": "use `cub::TexObjInputIterator`",
}

BASES = ("thrust::unary_function", "thrust::binary_function")  # gone; deriving from them gave only typedefs

_GONE = """cub::AliasTemporaries cub::BAR cub::FFMA_RZ cub::FMUL_RZ cub::IADD3 cub::IterateThreadLoad
    cub::IterateThreadStore cub::KernelConfig cub::MakePolicyWrapper cub::MemBoundScaling cub::PolicyWrapper
    cub::RegBoundScaling cub::SHL_ADD cub::SHR_ADD cub::TripleChevronFactory cub::ValueCache thrust::null_type
    thrust::unary_traits thrust::binary_traits THRUST_RETOF
    THRUST_MVCAP CUDA_CUB_RET_IF_FAIL"""

# What has no mechanical replacement, with the way forward.
ADVICE: dict[str, str] = {
    **dict.fromkeys((*_GONE.split(), *BASES), "it has no replacement"),
    "cub::ArrayWrapper": "use `cuda::std::array`, which has no member `array`",
    "cub::BFI": "use `cuda::bitfield_insert`, which returns its result",
    "cub::DeviceSpmv": "use cuSPARSE",
    "cub::GridBarrier": "use cooperative groups",
    "cub::GridBarrierLifetime": "use cooperative groups",
    "cub::Mutex": "use `std::mutex`",
    "cub::PRMT": "use `cuda::ptx::prmt`",
    "cub::SHFL_IDX_SYNC": "use `__shfl_sync`, which takes the mask first",
    "cub::TexRefInputIterator": "use `cub::TexObjInputIterator`",
    "thrust::async": _ASYNCHRONOUS,
    "thrust::identity": "use `cuda::std::identity`, unless the conversion to its type argument is needed",
    "thrust::conjunction_value": "use a fold expression",
    "thrust::disjunction_value": "use a fold expression",
    "thrust::negation_value": "use `cuda::std::bool_constant<!value>`",
}
