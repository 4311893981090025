import pytest

from kernpatch import testing
from support.marked import STEP, cases, check

HEAD = """\
#include <torch/extension.h>
#define CHECK_CONTIGUOUS(x) TORCH_CHECK(x.is_contiguous(), #x)
#define CHECK_ALL(x) CHECK_CUDA(x); CHECK_CONTIGUOUS(x)
void launch(const float* x, float* out, int n);
__global__ void copy(float* from, float* to) { float* p = to + threadIdx.x; *p = from[threadIdx.x]; }
"""

FILES = """
--- an unchecked input
torch::Tensor f(const torch::Tensor& x) {
    CHECK_CUDA(x);
    auto out = torch::empty({x.size(0)}, x.options());
    ⟦auto x_contig = x.contiguous();
    ⟧launch(x⟦_contig⟧.data_ptr<float>(), out.data_ptr<float>(), x.numel());
    return out;
}
--- a kernel that only reads, in a dispatch
at::Tensor f(at::Tensor x) {
    ⟦auto x_contig = x.contiguous();
    ⟧auto out = at::empty_like(x⟦_contig⟧);
    AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "f", [&] {
        copy<<<1, 32>>>((float*)x⟦_contig⟧.data_ptr(), out.data_ptr<float>());
    });
    return out;
}
--- a loop on the host
float f(torch::Tensor x) {
    ⟦auto x_contig = x.contiguous();
    ⟧auto* p = x⟦_contig⟧.data_ptr<float>();
    float sum = 0;
    for (int i = 0; i < x.numel(); ++i) sum += p[i];
    return sum;
}
--- a local view
void f(torch::Tensor x, float* out) {
    CHECK_CONTIGUOUS(x);
    auto y = x.transpose(0, 1)⟦.contiguous()⟧;
    launch(y.data_ptr<float>(), out, 4);
}
--- a check
void f(torch::Tensor x, float* out) {
    TORCH_CHECK(x.is_contiguous());
    launch(x.data_ptr<float>(), out, 4);
}
--- a check through two macros
void f(torch::Tensor x, float* out) {
    CHECK_ALL(x);
    launch(x.data_ptr<float>(), out, 4);
}
--- a copy
void f(torch::Tensor x, float* out) {
    x = x.contiguous();
    launch(x.data_ptr<float>(), out, 4);
}
--- strides
void f(torch::Tensor x, float* out) { launch(x.data_ptr<float>(), out, x.stride(0)); }
--- one element
int f(torch::Tensor n) { return n.data_ptr<int>()[0] + *n.data_ptr<int>(); }
--- a copy of one element
void f(torch::Tensor n, int* to) { cudaMemcpy(to, n.data_ptr<int>(), sizeof(int), cudaMemcpyDeviceToHost); }
--- only the address
bool f(torch::Tensor x, const char* end) { const char* p = (char*)x.data_ptr(); return p + 4 < end; }
--- a kernel for channels-last
torch::Tensor f(torch::Tensor x) {
    auto out = at::empty(x.sizes(), x.options(), at::MemoryFormat::ChannelsLast);
    launch(x.data_ptr<float>(), out.data_ptr<float>(), 4);
    return out;
}
--- an output | writes through `out`
void f(const float* x, const torch::Tensor& out) { copy<<<1, 32>>>(nullptr, out.data_ptr<float>()); }
--- an input that another call may write | may write
void f(torch::Tensor x, float* out) {
    elsewhere(x.data_ptr<float>());
    launch(x.data_ptr<float>(), out, 4);
}
--- a function that cannot be seen | may write
void f(torch::Tensor x) { elsewhere(x.data_ptr<float>()); }
--- a pointer that is kept | may write
void f(torch::Tensor x, Params& params) { params.x = x.data_ptr<float>(); }
--- a pointer into a temporary | dangles
void f(torch::Tensor x, float* out) {
    const float* p = x.contiguous().data_ptr<float>();
    launch(p, out, 4);
}
--- another library's tensor
void f(tvm::Tensor x, float* out) { launch(x.data_ptr<float>(), out, 4); }
"""

CALLEE = """\
void f_cuda(torch::Tensor x, float* out) {
    ⟦auto x_contig = x.contiguous();
    ⟧launch(x⟦_contig⟧.data_ptr<float>(), out, 4);
}
"""


@pytest.mark.parametrize(("code", "finding"), cases(FILES))
def test_inputs(code, finding):
    check("cuda", HEAD + code, finding=finding)


def test_a_check_in_every_caller_counts():
    caller = "void f(torch::Tensor a, float* out) { CHECK_ALL(a); f_cuda(a, out); }\n"
    plain = "void f_cuda(torch::Tensor x, float* out) { launch(x.data_ptr<float>(), out, 4); }\n"
    check("cuda", HEAD + plain, others={"bind.cpp": caller})
    check("cuda", HEAD + CALLEE, others={"bind.cpp": caller + "void g(torch::Tensor a) { f_cuda(a, 0); }\n"})


def test_a_view_in_the_call_gets_a_name():
    start = HEAD + "void f(torch::Tensor x, float* out) {\n    CHECK_ALL(x);\n"
    before = "    launch(x.t().data_ptr<float>(), out, 4);\n}\n"
    after = "    auto x_contig = x.t().contiguous();\n    launch(x_contig.data_ptr<float>(), out, 4);\n}\n"
    testing.assert_rewrites(STEP, start + before, start + after, language="cuda")
