import pytest

from kernpatch import Project
from kernpatch.analysis.constants import constant
from kernpatch.analysis.types import Types
from kernpatch.model.snapshot import Snapshot

HEADER = """
typedef float real;
#define ACC double
#ifdef BF16
typedef __nv_bfloat16 floatX;
#else
typedef float floatX;
#endif
#define TILE (4 * 8)
constexpr int ROWS = TILE / 2;
typedef struct { float scale; int64_t stride[4]; } Params;
template <typename U> struct Box { U held; static float load(U v); };
template <typename U> __device__ U twice(U v) { return v + v; }
template <typename To, typename From> __device__ To convert(From v);
__device__ float pick(float v);
__device__ double pick(double v);
typedef loop_b loop_a;
typedef loop_a loop_b;
"""


def probe(expression):
    code = f"""#include "lib/types.cuh"
    template <typename T, int N>
    __global__ void k(const T* t, const real* r, floatX* x, Params p, const Params* q, half h, unsigned u,
                      Box<int> box, loop_a loop) {{
      using wide = ACC;
      wide w[2][3];
      auto a = r[0] * 2;
      const size_t n = 3;
      float4 v;
      probe({expression});
    }}"""
    project = Project(Snapshot.of({"src/k.cu": code.encode(), "include/lib/types.cuh": HEADER.encode()}))
    (function,) = project.document("src/k.cu").functions
    call = next(c for c in function.body.find("call_expression") if c.text.startswith("probe"))
    return call.field("arguments").children[0], Types(function, project)


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        *[("1", "int"), ("1u", "unsigned int"), ("0xff", "int"), ("3000000000", "long long")],
        *[("1.f", "float"), ("1e3", "double"), ("-INFINITY", "float"), ("TILE", "int"), ("N", "int")],
        *[("a", "float"), ("w[0][1]", "double"), ("w[0]", "double*"), ("&a", "float*"), ("*r", "float")],
        *[("r + 1", "float*"), ("u * 2", "unsigned int"), ("u * n", "unsigned long long"), ("a < 1", "bool")],
        *[("blockIdx.x * 2", "unsigned int"), ("u ? a : 1.0", "double"), ("v.x", "float"), ("h * h", "half")],
        *[("p.scale", "float"), ("q->stride[1]", "long long"), ("t[0]", "T"), ("x[0]", "floatX")],
        *[("(T)(a + 1)", "T"), ("static_cast<real>(u)", "float"), ("float(h)", "float"), ("T(0)", "T")],
        *[("expf(w[0][0])", "float"), ("exp(a)", "float"), ("exp(u)", "double"), ("max(a, 1.0)", "double")],
        *[("__half2float(h)", "float"), ("__float2bfloat16_rn(a)", "bfloat16"), ("__ldg(r)", "float")],
        *[("__shfl_xor_sync(~0u, a, 1)", "float"), ("twice(a)", "float"), ("convert<half>(a)", "half")],
        *[("Box<T>::load(t[0])", "float"), ("pick(a)", "float"), ("pick(1.0)", "double")],
        *[("box.held", ""), ("t[0] * a", ""), ("nowhere(a)", ""), ("nothing", ""), ("loop", "")],
    ],
)
def test_type(expression, wanted):
    node, types = probe(expression)
    found = types.of(node)
    assert found.name + "*" * found.depth == wanted


def test_a_typedef_that_differs_between_arms_lists_its_choices():
    node, types = probe("x[0]")
    assert [choice.name for choice in types.of(node).choices] == ["bfloat16", "float"]


def test_a_long_sum_needs_no_recursion():
    node, types = probe(" + ".join(["u"] * 3000) + " + a")
    assert types.of(node).name == "float"


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("ROWS + 1", 17),
        ("n * sizeof(real)", 12),
        ("1 << 010", 256),
        ("N", None),
        ("u", None),
        ("1 / 0", None),
    ],
)
def test_constant(expression, wanted):
    assert constant(*probe(expression)) == wanted
