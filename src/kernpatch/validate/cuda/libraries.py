"""Which of CUDA's headers a cut needs. Reading one can take longer than compiling the kernel."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path

from kernpatch.preprocess.macros import Expander, Macro
from kernpatch.preprocess.tokens import logical_lines, words
from kernpatch.validate.cuda import pytorch
from kernpatch.validate.cuda.source.declarations import declarations
from kernpatch.validate.cuda.source.unit import Cut
from kernpatch.validate.cuda.toolchain import toolchain

_HEADERS = {
    "cuda_fp16.h": r"(?!kp_)\w*half\w*|__h(?!add$)\w+|h2?(exp|log|sin|cos|sqrt|rsqrt|rcp|tanh)\d*|CUDART_\w+_FP16",
    "cuda_bf16.h": r"(?!kp_)\w*bfloat16\w*|CUDART_\w+_BF16",
    "cuda_fp8.h": r"__nv_(cvt_\w*)?(fp8|e8m0)\w*|__NV_(E[45]M[23]|SATFINITE|NOSAT)",
    "cuda_fp6.h": r"__nv_(cvt_\w*)?fp6\w*",
    "cuda_fp4.h": r"__nv_(cvt_\w*)?fp4\w*",
    "mma.h": r"nvcuda",
    "cuda_pipeline_primitives.h": r"__pipeline_\w+",
    "curand_kernel.h": r"curand(State\w*|_\w+)?",
    "cooperative_groups.h": r"cooperative_groups",
}
_PATTERNS = {header: re.compile(pattern) for header, pattern in _HEADERS.items()}
_NUMBERS = ("cuda_fp16.h", "cuda_bf16.h", "cuda_fp8.h")
_GROUP_HEADERS = {
    "reduce": "reduce",
    "inclusive_scan": "scan",
    "exclusive_scan": "scan",
    "memcpy_async": "memcpy_async",
}
_THRUST = {
    "tuple": "tuple make_tuple tie",
    "pair": "pair make_pair",
    "complex": "complex",
    "functional": "plus minus multiplies divides maximum minimum less greater equal_to identity",
}
_CUB_CLASS = re.compile(r"(Block|Warp)([A-Z]\w+)")
_CUB_BY_NAME = re.compile(r"(Block|Warp)[A-Z]\w+|(BLOCK|WARP)_\w+|(Arg)?(Sum|Max|Min)|KeyValuePair")
_FOR_THE_HOST = re.compile(
    r"\w*stream|iomanip|random|regex|thread|future|mutex|filesystem|(unordered_)?(map|set)"
)
# What CUDA 13 dropped and much code still uses: the library, the names that ask for it, and its code.
_DROPPED = (
    (
        "cub",
        ("Sum", "Max", "Min"),
        """#if CUB_VERSION >= 300000
namespace cub {
#define KP_FUNCTOR(name, value) struct name { \\
  template <class A, class B> __device__ auto operator()(const A& a, const B& b) const { return value; } };
KP_FUNCTOR(Sum, a + b) KP_FUNCTOR(Max, b > a ? b : a) KP_FUNCTOR(Min, b < a ? b : a)
}
#endif""",
    ),
    (
        "thrust",
        ("thrust::identity",),
        """#if THRUST_VERSION >= 300000
namespace thrust {
template <class T = void> struct identity { __device__ const T& operator()(const T& a) const { return a; } };
template <> struct identity<void> { template <class T> __device__ T operator()(T a) const { return a; } };
}
#endif""",
    ),
    (
        "thrust",
        ("thrust::unary_function", "thrust::binary_function"),
        """#if THRUST_VERSION >= 300000
namespace thrust {
template <class A, class R> struct unary_function { using argument_type = A; using result_type = R; };
template <class A, class B, class R> struct binary_function {
  using first_argument_type = A; using second_argument_type = B; using result_type = R;
};
}
#endif""",
    ),
    (
        "cooperative_groups",
        ("experimental::block_tile_memory",),
        """#if __CUDACC_VER_MAJOR__ >= 12
namespace cooperative_groups::experimental {
template <unsigned Bytes = 8, unsigned Threads = 1024>
using block_tile_memory = cooperative_groups::block_tile_memory<Threads>;
using cooperative_groups::this_thread_block;
using cooperative_groups::tiled_partition;
}
#endif""",
    ),
)


def includes(cut: Cut, included: Collection[str]) -> str:
    """The directives for a cut of a file that includes the headers `included`."""
    names = cut.uses
    foreign = undeclared(cut)
    headers = [
        header
        for header, pattern in _PATTERNS.items()
        if any(map(pattern.fullmatch, names if header in included else foreign))
    ]
    lines = []
    if "cooperative_groups" in names:
        headers += [f"cooperative_groups/{file}.h" for name, file in _GROUP_HEADERS.items() if name in names]
        if names.isdisjoint(("cuda", "cub", "memcpy_async")):
            lines.append("#define _CG_LIMIT_INCLUDED_DEPENDENCIES")  # spares it libcu++
    if _uses_libcudacxx(cut):
        headers += ["cuda/std/limits", "cuda/std/type_traits", "cuda/std/functional", "cuda/functional"]
        headers += [header for header in included if header.startswith("cuda/")]
    if "cub" in names:
        headers += ["cub/version.cuh", "cub/util_ptx.cuh", "cub/thread/thread_operators.cuh"]
        for found in filter(None, map(_CUB_CLASS.fullmatch, sorted(names))):
            file = re.sub(r"(?<!^)(?=[A-Z])", "_", found[0]).lower()
            headers.append(f"cub/{found[1].lower()}/{file}.cuh")
    if "thrust" in names:
        headers += [
            f"thrust/{file}.h" for file, used in _THRUST.items() if not names.isdisjoint(used.split())
        ]
    if has_cccl(" ".join(f"<{it}>" for it in headers)):
        # So that the kernels of a file and their twins have the same precompiled header.
        headers[:0] = [it for it in _NUMBERS if it in included or it in headers]
    lines += [f"#include <{header}>" for header in dict.fromkeys(headers) if toolchain().has(header)]
    return "\n".join(lines)


def of_pytorch(folder: Path, cut: Cut, included: Collection[str]) -> list[str]:
    """Projects copy code from PyTorch, so a header that the file does not include must not declare its names again."""
    own = {it.name for it in cut.own if not it.namespaces}
    return pytorch.includes(folder, cut.uses, included, lambda it: not _global_names(it).isdisjoint(own))


@cache
def _global_names(header: Path) -> frozenset[str]:
    """What the header declares outside any namespace, in any `#if` arm."""
    data = header.read_bytes() if header.is_file() else b""
    lines = logical_lines(header.name, data)
    macros = {it[2].text: Macro.parse(it[2:]) for it in lines if words(it[:2]) == ("#", "define")}
    code = Expander(macros.get).expanded([token for line in lines if line[0].text != "#" for token in line])
    return frozenset(it.name for it in declarations(code) if it.body_at and not it.namespaces) - {"operator"}


def dropped(cut: Cut) -> list[str]:
    """Code to follow the directives."""
    return [
        code for library, names, code in _DROPPED if library in cut.uses and not cut.uses.isdisjoint(names)
    ]


def undeclared(cut: Cut) -> frozenset[str]:
    """The names in use, less types such as `__nv_bfloat162` that a project declares in place of CUDA's."""
    types = (d for d in cut.own if not d.namespaces and (d.kind == "alias" or d.body_at is not None))
    return cut.uses - {d.name for d in types if d.kind != "function"}


def is_needed(header: str, cut: Cut) -> bool:
    """For nvcc, of a header that the file includes. Some take seconds to read, and serve only the host."""
    library = header.partition("/")[0]
    if header == "cub/cub.cuh":
        return any(name.startswith("cub::") and not _CUB_BY_NAME.fullmatch(name[5:]) for name in cut.uses)
    return library in cut.uses if library in ("thrust", "cub") else not _FOR_THE_HOST.fullmatch(header)


def _uses_libcudacxx(cut: Cut) -> bool:
    """A project may have a namespace `cuda` of its own, as PyTorch has."""
    inside = [d for d in cut.declarations if "cuda" in d.namespaces]
    if not inside:
        return "cuda" in cut.uses and "at::cuda" not in cut.uses
    own = {f"cuda::{name}" for d in inside for name in (*d.names, *d.namespaces)}
    return any(name.startswith("cuda::") for name in cut.uses - own)


def has_cccl(directives: str) -> bool:
    """cuRAND's header includes some of it."""
    return re.search(r"<((cuda|cub|thrust)/|curand_kernel\.h)", directives) is not None
