"""The CUB and Thrust names that CCCL 3 removed, from its migration guide."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class New:
    text: str
    header: str | None = None
    call: bool = False  # `text` is a template for the whole call, with {0}, {1} for its arguments

    @property
    def reorders(self) -> bool:
        """Whether the call's arguments move or are repeated."""
        return self.call and not self.text.endswith("({0}, {1})")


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
    # The macros took arguments of different types, which `cuda::std::max` does not.
    "CUB_MAX": New("(({1}) > ({0}) ? ({1}) : ({0}))", call=True),
    "CUB_MIN": New("(({1}) < ({0}) ? ({1}) : ({0}))", call=True),
    "CUB_QUOTIENT_FLOOR": New("(({0}) / ({1}))", call=True),
    "CUB_QUOTIENT_CEILING": New("((({0}) + ({1}) - 1) / ({1}))", call=True),
    "CUB_ROUND_UP_NEAREST": New("((({0}) + ({1}) - 1) / ({1}) * ({1}))", call=True),
    "CUB_ROUND_DOWN_NEAREST": New("(({0}) / ({1}) * ({1}))", call=True),
    "THRUST_NODISCARD": New("[[nodiscard]]"),
    "THRUST_INLINE_CONSTANT": New("inline constexpr"),
    "THRUST_INLINE_INTEGRAL_MEMBER_CONSTANT": New("static constexpr"),
    "THRUST_HOST_BACKEND": New("THRUST_HOST_SYSTEM"),
    "cub::Max": New("thrust::maximum<void>", "<thrust/functional.h>"),
    "cub::Min": New("thrust::minimum<void>", "<thrust/functional.h>"),
}

# hipCUB has no `cuda::std`, but Thrust has these on both sides.
WITH_HIP: dict[str, New] = {
    **{old: new for old, new in PORTABLE.items() if "cuda::" not in new.text},
    **{f"cub::{old}": New(f"thrust::{new}<void>", "<thrust/functional.h>") for old, new in _FUNCTORS.items()},
}

_CEIL_DIV = New("::cuda::ceil_div", "<cuda/cmath>")

# These need CCCL 2.8 or later, and come first unless CUDA 12 has to build.
RECENT: dict[str, New] = {
    **{f"cub::{old}": New(f"::cuda::ptx::get_sreg_{new}", _PTX) for old, new in _REGISTERS.items()},
    "cub::Max": New("::cuda::maximum<>", "<cuda/functional>"),
    "cub::Min": New("::cuda::minimum<>", "<cuda/functional>"),
    "cub::max": New("::cuda::std::max", "<cuda/std/algorithm>"),
    "cub::min": New("::cuda::std::min", "<cuda/std/algorithm>"),
    # The guide says `round_up`, but this function gave the quotient.
    "cub::DivideAndRoundUp": _CEIL_DIV,
    "CUB_QUOTIENT_CEILING": _CEIL_DIV,
    "CUB_ROUND_UP_NEAREST": replace(_CEIL_DIV, text="::cuda::round_up"),
    "CUB_ROUND_DOWN_NEAREST": replace(_CEIL_DIV, text="::cuda::round_down"),
    "CUB_MAX": New("::cuda::maximum<>{{}}({0}, {1})", "<cuda/functional>", call=True),
    "CUB_MIN": New("::cuda::minimum<>{{}}({0}, {1})", "<cuda/functional>", call=True),
    "thrust::optional": New("::cuda::std::optional", "<cuda/std/optional>"),
    "thrust::nullopt": New("::cuda::std::nullopt", "<cuda/std/optional>"),
    "thrust::make_optional": New("::cuda::std::make_optional", "<cuda/std/optional>"),
    "thrust::not1": New("::cuda::std::not_fn", _FUNCTIONAL),
    "thrust::not2": New("::cuda::std::not_fn", _FUNCTIONAL),
    "thrust::remove_cvref": New("::cuda::std::remove_cvref", "<cuda/std/type_traits>"),
    "thrust::remove_cvref_t": New("::cuda::std::remove_cvref_t", "<cuda/std/type_traits>"),
}

HEADERS = {
    "cub/iterator/counting_input_iterator.cuh": "<thrust/iterator/counting_iterator.h>",
    "cub/iterator/constant_input_iterator.cuh": "<thrust/iterator/constant_iterator.h>",
    "cub/iterator/transform_input_iterator.cuh": "<thrust/iterator/transform_iterator.h>",
    "cub/iterator/discard_output_iterator.cuh": "<thrust/iterator/discard_iterator.h>",
    "thrust/optional.h": "<cuda/std/optional>",
    "thrust/limits.h": "<cuda/std/limits>",
}

BASES = ("thrust::unary_function", "thrust::binary_function")  # gone; deriving from them gave only typedefs

_GONE = """cub::AliasTemporaries cub::BAR cub::FFMA_RZ cub::FMUL_RZ cub::IADD3 cub::IterateThreadLoad
    cub::IterateThreadStore cub::KernelConfig cub::MakePolicyWrapper cub::MemBoundScaling cub::PolicyWrapper
    cub::RegBoundScaling cub::SHL_ADD cub::SHR_ADD cub::TripleChevronFactory cub::ValueCache thrust::null_type
    thrust::unary_traits thrust::binary_traits THRUST_DECLTYPE_RETURNS THRUST_CDP_DISPATCH THRUST_RETOF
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
    "thrust::async": "run the algorithm under `thrust::cuda::par_nosync`",
    "thrust::identity": "use `cuda::std::identity`, unless the conversion to its type argument is needed",
    "thrust::conjunction_value": "use a fold expression",
    "thrust::disjunction_value": "use a fold expression",
    "thrust::negation_value": "use `cuda::std::bool_constant<!value>`",
}
