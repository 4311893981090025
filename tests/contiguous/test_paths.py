"""A copy goes in only where a strided tensor can be traced, across Python, C++ and Triton."""

from textwrap import indent

import pytest

from kernpatch import testing
from support.marked import STEP, cases, check

CPP = """\
#include <torch/extension.h>
void launch(const float* x, float* out, int n);
"""
BOUND = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale_cuda, "Scales."); }\n'
READER = """\
at::Tensor scale_cuda(at::Tensor x, int n) {
    auto out = at::zeros({n});
    ⟦auto x_contig = x.contiguous();
    ⟧launch(x⟦_contig⟧.data_ptr<float>(), out.data_ptr<float>(), n);
    return out;
}
"""
PLAIN = READER.replace("⟦auto x_contig = x.contiguous();\n    ⟧", "").replace("⟦_contig⟧", "")
PYTHON = "import torch\nfrom pkg import _C\n\n"

# After the bar stands part of the path. Without one, there is no edit.
PYTHON_CALLERS = """
--- a view | `t` at pkg/ops.py:5 -> pkg/ops.py:5
def _run(x):
    return _C.scale(x.t(), 4)
--- a view by keyword | `[...]` at pkg/ops.py:5
def _run(y):
    return _C.scale(n=4, x=y[:, 0])
--- a view through a helper | `t` at pkg/ops.py:8 -> pkg/ops.py:8 -> pkg/ops.py:5
def _inner(x):
    return torch.ops.pkg.scale.default(x, 4)

def _outer(x):
    return _inner(x.t())
--- a public function | the public `run` any `x`
def run(x):
    return getattr(_C, "scale")(x.float(), 4)
--- through autograd | the public `run` any `y`
class F(torch.autograd.Function):
    @staticmethod
    def forward(ctx, n, x):
        return _C.scale(x, n)

def run(y):
    return F.apply(4, y)
--- a saved tensor | the public `run` any `y`
class F(torch.autograd.Function):
    @staticmethod
    def forward(ctx, w, x):
        ctx.save_for_backward(w, x)

    @staticmethod
    def backward(ctx, grad):
        w, x = ctx.saved_tensors
        return _C.scale(x, 4)

def run(y):
    return F.apply(torch.ones(1), y)
--- a copy
def run(x):
    return _C.scale(x.contiguous(), 4)
--- a copy if needed
def run(x):
    if not x.is_contiguous():
        x = x.contiguous()
    return _C.scale(x, 4)
--- an assertion
def run(x):
    assert x.is_contiguous()
    return _C.scale(x, 4)
--- a new tensor
def run(n):
    return _C.scale(torch.zeros(n), n)
--- a decorator that copies
def packed(f):
    def wrapper(x):
        return f(x.contiguous())
    return wrapper

@packed
def run(x):
    return _C.scale(x, 4)
"""


def extension(python, cpp=PLAIN):
    return testing.run(STEP, {"ext.cpp": CPP + cpp + BOUND, "pkg/ops.py": PYTHON + python})


@pytest.mark.parametrize(("code", "path"), cases(PYTHON_CALLERS))
def test_python_callers_decide(code, path):
    result = check("cuda", CPP + (READER if path else PLAIN) + BOUND, others={"pkg/ops.py": PYTHON + code})
    assert [path in change.message for change in result.changes] == [True] * bool(path)
    assert not result.remarks


@pytest.mark.parametrize(
    "code",
    [
        "class Layer:\n    def forward(self, x):\n        return _C.scale(x, 4)\n",
        "def run(*args):\n    return _C.scale(*args)\n",
        "kernel = _C.scale\n",
    ],
)
def test_a_caller_that_cannot_be_followed_is_named(code):
    result = extension(code)
    assert not result.changes
    assert ["`scale_cuda`" in remark.message for remark in result.remarks] == [True]


@pytest.mark.parametrize(
    "binding",
    [
        BOUND,
        'TORCH_LIBRARY_IMPL(pkg, CUDA, m) { m.impl("scale", TORCH_FN(scale_cuda)); }\n',
        'TORCH_LIBRARY(pkg, m) { m.impl("scale", torch::kCUDA, &pkg::scale_cuda); }\n',
        'TORCH_LIBRARY(pkg, m) { m.def("scale(Tensor x, int n) -> Tensor", wrap<&scale_cuda>); }\n',
        'static auto registry = torch::RegisterOperators().op("pkg::scale", &scale_cuda);\n',
    ],
)
def test_bindings(binding):
    check("cuda", CPP + READER + binding, others={"tests/test_ops.py": "_C.scale(x.contiguous(), 4)\n"})
    check("cuda", CPP + PLAIN + binding, others={"ops.py": "y = _C.scale(x.contiguous(), 4)\n"})


CPP_CALLERS = """
--- a view | `t` at bind.cpp:1
void f(at::Tensor a) { CHECK_INPUT(a); scale_cuda(a.t(), 4); }
--- a gradient | the incoming gradient `grads`
variable_list backward(AutogradContext* ctx, variable_list grads) { return {scale_cuda(grads[0], 4)}; }
--- a new tensor
void f(at::Tensor a) { auto b = at::zeros({4}); scale_cuda(b, 4); }
--- a checked member
void f(Inputs in) { CHECK_INPUT(in.a); scale_cuda(in.a, 4); }
--- a checked optional
void f(c10::optional<at::Tensor> a) { CHECK_INPUT(a.value()); scale_cuda(*a, 4); }
"""


@pytest.mark.parametrize(("code", "path"), cases(CPP_CALLERS))
def test_cpp_callers_decide(code, path):
    result = check("cuda", CPP + (READER if path else PLAIN), others={"bind.cpp": code})
    assert [path in change.message for change in result.changes] == [True] * bool(path)


COPY = """⟦auto b_contig = b;
    if (b_contig.has_value()) b_contig = b_contig->contiguous();
    ⟧"""
OPTIONALS = f"""
--- in a condition
void f(const c10::optional<at::Tensor>& b, float* out) {{
    {COPY}launch(b.has_value() ? b⟦_contig⟧->data_ptr<float>() : nullptr, out, 4);
}}
--- a pointer that outlasts its branch
void f(std::optional<torch::Tensor> b, float* out) {{
    const float* p = nullptr;
    {COPY}if (b) {{ p = (*b⟦_contig⟧).data_ptr<float>(); }}
    launch(p, out, 4);
}}
--- checked
void f(std::optional<torch::Tensor> b, float* out) {{
    if (b) TORCH_CHECK(b.value().is_contiguous());
    launch(b->data_ptr<float>(), out, 4);
}}
--- checked under another name
void f(std::optional<torch::Tensor> b, float* out) {{
    if (b) {{ auto bias = b.value(); CHECK_INPUT(bias); }}
    launch(b->data_ptr<float>(), out, 4);
}}
--- copied
void f(std::optional<torch::Tensor> b, float* out) {{
    if (b) b.value() = b.value().contiguous();
    launch(b ? b->data_ptr<float>() : nullptr, out, 4);
}}
--- the stride of another input | the strides of `q`
void f(at::Tensor q, std::optional<at::Tensor> k, float* out) {{
    launch(q.data_ptr<float>(), out, q.stride(0));
    launch(k->data_ptr<float>(), out, q.stride(0));
}}
--- written | writes through `b`
void f(std::optional<torch::Tensor> b) {{ b.value().data_ptr<float>()[1] = 0; }}
"""


@pytest.mark.parametrize(("code", "finding"), cases(OPTIONALS))
def test_optional_tensors(code, finding):
    check("cuda", CPP + code, finding=finding)


BACKWARD = "def backward(ctx, grad):\n    ⟦grad = grad.contiguous()\n    ⟧return _C.scale(grad, 4)\n"
UNCOPIED = BACKWARD.replace("⟦grad = grad.contiguous()\n    ⟧", "")


@pytest.mark.parametrize(
    ("body", "code", "finding"),
    [
        ("launch(x.data_ptr<float>(), nullptr, n);", BACKWARD, None),
        ("CHECK_INPUT(x); launch(x.data_ptr<float>(), nullptr, n);", BACKWARD, None),
        ("elsewhere(x);", BACKWARD, None),
        ("auto y = x.contiguous(); launch(y.data_ptr<float>(), nullptr, n);", UNCOPIED, None),
        ("launch(x.data_ptr<float>(), nullptr, x.stride(0));", UNCOPIED, None),
        ("run(x.packed_accessor32<float, 2>());", UNCOPIED, None),
        ("copies(x);", UNCOPIED, None),
        ("CHECK_INPUT(x); x.data_ptr<float>()[1] = 0;", UNCOPIED, "writes through"),
    ],
)
def test_the_extension_says_whether_a_gradient_needs_a_copy(body, code, finding):
    helper = "void copies(at::Tensor y) { y = y.contiguous(); launch(y.data_ptr<float>(), nullptr, 4); }\n"
    cpp = f"{CPP}{helper}void scale_cuda(at::Tensor x, int n) {{ {body} }}\n{BOUND}"
    check("python", PYTHON + code, others={"ext.cpp": cpp}, finding=finding)


TRITON = """\
import torch
import triton
import triton.language as tl

@triton.jit
def row(P, step):
    return P + tl.program_id(0) * step + tl.arange(0, 8)

@triton.jit
def pair(A, B, OUT, stride_a):
    tl.store(value=tl.load(row(A, stride_a)) + tl.load(row(B, stride_a)), pointer=row(OUT, 8))

def update(A, F):
    tl.store(row(A, 8), tl.load(A + tl.arange(0, 8)) * tl.load(F))
update = triton.jit(update)

@triton.jit
def flat(A, OUT):
    tl.store(row(OUT, 8), tl.load(row(A, 8)))

@triton.jit
def column(A, OUT, down):
    A += tl.program_id(0).to(tl.int64) * down
    tl.store(OUT, tl.load(A))

@triton.jit
def tile(A, OUT, down, across):
    tl.store(OUT, tl.sum(tl.load(tl.make_block_ptr(A, (8, 8), (down, across), (0, 0), (8, 8), (1, 0)))))

def f(x, y, out, grid, keep=None):
"""
LAUNCHES = """
--- a shared stride
a, b = x[:, :8], y[:, :8]
pair[grid](a, b, out, a.stride(0))
--- the stride of a contiguous tensor
pair[grid](x, y[:, :8]⟦.contiguous()⟧, out, x.stride(0))
--- a shared stride that is not enough | the strides of `a`
a = x[:, :8]
pair[grid](a, y.t(), out, a.stride(0))
--- strides from elsewhere
pair[grid](x[:, :8], y[:, :8], out, row_stride(x))
pair[grid](x[:, :8], y[:, :8], out, **strides(x))
--- every step is by a stride
z = x.transpose(0, 1)
column[grid](z, out, z.stride(0))
tile[grid](z, out, z.stride(0), z.stride(1))
--- strides made plain integers
z = x.transpose(0, 1)
down, across = map(int, z.stride())
tile[grid](z, out, down, across)
tile[grid](z, out, *map(int, z.stride()))
--- one step is not
z = x.transpose(0, 1)⟦.contiguous()⟧
tile[grid](z, out, z.stride(0), 1)
--- a kernel that is chosen at run time | may write
kernel = flat if keep else update
kernel[grid](x[:, :8], out)
--- one element
update[grid](x, y[:, 0])
--- a store through a helper's address | writes through
update[grid](x[:, :8], y)
--- None on one way
z = x.t()⟦.contiguous()⟧ if keep else None
flat[grid](z, out)
--- None on one way, and no copy at the view
z = x.t() if keep else None
flat[grid](z⟦.contiguous() if z is not None else None⟧, out)
return z
--- None is ruled out
z = x.t() if keep else None
if z is None:
    return None
flat[grid](z⟦.contiguous()⟧, out)
return z
"""


@pytest.mark.parametrize(("code", "finding"), cases(LAUNCHES))
def test_triton(code, finding):
    check("python", TRITON + indent(code, "    "), finding=finding)


FILES = """
--- a gradient whose output may be None
class F(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, keep):
        return x, (x if keep else None)

    @staticmethod
    def backward(ctx, dy, dstate):
        ⟦dy = dy.contiguous()
        ⟧return _C.bwd(dy, dstate⟦.contiguous() if dstate is not None else None⟧)
--- starred gradients stay a tuple | no place
def backward(ctx, *grads):
    return _C.bwd(*grads)
--- a helper that minds the last stride
def packed(x):
    return x.contiguous() if x is not None and x.stride(-1) != 1 else x

def backward(ctx, dy):
    return _C.bwd(packed(dy))
--- a helper under a decorator that copies
@ensure_contiguous
def run(x):
    return _C.bwd(x)

def backward(ctx, dy):
    return run(dy)
--- back to the shape that it had
def backward(ctx, dy):
    shape = dy.shape
    dy = dy.reshape(-1, shape[-1])
    rows, columns = dy.shape
    return dy.view(*shape)
--- a test of strided inputs
def test_non_contiguous(x, out, grid):
    add_kernel[grid](x.t(), out, x.numel())
--- a view that only adds dims
def f(x):
    return x[:, 0].view(1, -1, 3), x[:, 3:6].view(-1, 3, 1)
--- a transpose that undoes the caller's
def merge(x, b, s):
    return x.transpose(1, 2).view(b, s, -1)

def f(x, b, s, h, d):
    return merge(x.view(b, s, h, d).transpose(1, 2), b, s)
"""


@pytest.mark.parametrize(("code", "finding"), cases(FILES))
def test_python(code, finding):
    check("python", PYTHON + code, finding=finding)


@pytest.mark.parametrize(
    "array",
    [
        "cp.copy(⟦cp.ascontiguousarray(⟧x.T⟦)⟧)",
        "cp.array(⟦cp.ascontiguousarray(⟧x.T⟦)⟧)",
        '⟦cp.ascontiguousarray(⟧x.T⟦)⟧.copy(order="K")',
        '⟦cp.ascontiguousarray(⟧x.astype("f", order="F")⟦)⟧',
        'cp.copy(x.T, order="C")',
        'x.T.astype("f", order="C")',
        "cp.copy(x[:, :2])",
    ],
)
def test_cupy_orders(array):
    start = 'import cupy as cp\nk = cp.RawKernel(code, "k")\nx = cp.zeros((4, 8))\n'
    kernel = {"k.cu": "__global__ void k(const float* a, float* b) { b[1] = a[1]; }\n"}
    check("python", f"{start}k((1,), (32,), ({array}, out))\n", others=kernel)
