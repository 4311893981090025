from textwrap import indent

import pytest

from support.marked import cases, check

BODIES = """
--- merging heads
return x.transpose(1, 2)⟦.contiguous()⟧.view(b, s, -1)
--- merging by a product
return x.permute(0, 2, 1, 3)⟦.contiguous()⟧.view(b, s, n * d)
--- merging under unrelated names
y = x.view(b, n, s, d).transpose(1, 2)⟦.contiguous()⟧
return y.view(b, s, c)
--- a shape that is put together
y = x.permute(0, 2, 1, 3)⟦.contiguous()⟧
shape = y.size()[:-2] + (c,)
return y.view(*shape)
--- splitting a dim
s, b, c = x.shape
return x.transpose(0, 1).view(b, s, n, c // n)
--- splitting the last dim of any shape
y = x.transpose(0, 1)
return y.view(*y.shape[:-1], n, d)
--- splitting a slice of unknown rank
return x[:, :, :c].view(x.shape[0], -1, n, d)
--- splitting a chunk
q, k, v = x.split([c, c, c], dim=-1)
return q.view(-1, n, d), k.view(b, s, n, d)
--- merging dims that are still adjacent
return x[..., :d].view(-1, d)
--- merging on both sides of a gap
q, k, v = x.view(b, s, 3, -1, d).unbind(2)
return q.view(-1, n * c)
--- merging across a gap
return x[:, 1:]⟦.contiguous()⟧.view(-1)
--- shifted logits
return x[..., :-1, :]⟦.contiguous()⟧.view(-1, x.size(-1))
--- a slice of the first dim
return x[1:].view(-1), x[0].view(-1), x[:, None].view(-1)
--- a dim of size 1 moves
return x.view(b, 1, c).transpose(0, 1).view(-1)
--- a view as another type
return x.t().view(torch.int32), x.T.view(np.uint8), x.T.view("u1")
--- reshape needs nothing
return x.t().reshape(-1)
--- expand
return x.unsqueeze(1).expand(b, n, c)⟦.contiguous()⟧.view(-1, c)
--- an elementwise op keeps a permutation
y = x.T⟦.contiguous()⟧
return torch.relu(y * 2).view(-1)
--- so does a comparison
correct = x.topk(n).indices.t().eq(b)
return correct[:d]⟦.contiguous()⟧.view(-1)
--- an elementwise op closes gaps
return (x[:, :d] * 2).view(-1), x[:, :d].clone().view(-1)
--- clone to the contiguous format
return x.t().clone(memory_format=torch.contiguous_format).view(-1)
--- the function form
return torch.transpose(x, 0, 1)⟦.contiguous()⟧.view(-1)
--- unpacked chunks are copied at the consumer
q, k = x.chunk(2, dim=-1)
return q⟦.contiguous()⟧.view(-1), k
--- a branch
if n:
    x = x.t()⟦.contiguous()⟧
elif b:
    return x.t()
return x.view(-1)
--- a check of the layout
y = x.t()
if not y.is_contiguous():
    y = y.contiguous()
return y.view(-1)
--- a loop
for _ in range(n):
    x = x.view(-1).view(b, c).t()⟦.contiguous()⟧
--- rebinding
y = x.t()
y = torch.softmax(y, -1)
return y.view(-1)
--- a view that is written is copied at the consumer
y = x.t()
total = y⟦.contiguous()⟧.view(-1).sum()
y.add_(1)
return total
--- so is one whose base is written
y = x.t()
x[0] = 1
return y⟦.contiguous()⟧.view(-1)
--- or that an unknown function gets
y = x.t()
update(y)
return y⟦.contiguous()⟧.view(-1)
--- or that a closure holds
y = x.t()
register(lambda: y.zero_())
return y⟦.contiguous()⟧.view(-1)
--- or that is returned
y = x.t()
return y, y⟦.contiguous()⟧.view(-1)
--- a later view that a copy would break
y = x.view(b, s, n, d).transpose(1, 2)
z = y.transpose(1, 2).view(b, s, -1)
return z.sum() + y⟦.contiguous()⟧.view(-1).sum()
--- a write through the result | writes to its memory
x.t().view(-1)[0] = 1
--- an augmented write through the result | writes to its memory
flat = x[:, :d].view(-1)
flat += 1
--- out= | writes to its memory
torch.add(b, c, out=x.t().view(-1))
--- a collective writes | writes through
torch.distributed.all_reduce(x[:, :d])
--- NumPy's view
a = np.zeros((3, 4))
return a.T.view(np.int32), a.transpose(1, 0).view("u1"), x.numpy().T.view(c)
--- data_ptr of an input
y = x.t()⟦.contiguous()⟧
out = torch.empty(n)
lib.run(y.data_ptr(), out.data_ptr(), n)
--- data_ptr of a transpose that may undo a layout by columns
# x is column-major.
lib.run(x.T.data_ptr(), out.data_ptr(), n)
--- data_ptr with strides
y = x.t()
out = torch.empty(n)
lib.run(y.data_ptr(), y.stride(0), y.stride(1), out.data_ptr())
--- data_ptr that may be written | may write
lib.fill(x[:, 0].data_ptr(), n)
--- data_ptr compared
assert x.t().data_ptr() == x.data_ptr()
--- safetensors
save_file({"w": x.t()⟦.contiguous()⟧, "b": x[0]}, "model.safetensors")
--- safetensors from a dict that is filled
tensors = {}
tensors["w"] = x.t()⟦.contiguous()⟧
save_file(tensors, "model.safetensors")
"""

FILES = """
--- a method
class M(torch.nn.Module):
    def _heads(self, x):
        return x.view(2, 5, 4, 8).transpose(1, 2)⟦.contiguous()⟧

    def forward(self, x):
        return self._heads(x).view(8, 5, 8)
--- a public helper keeps its result
def heads(x):
    return x.view(2, 5, 4, 8).transpose(1, 2)

def f(x):
    return heads(x)⟦.contiguous()⟧.view(8, 5, 8)
--- a field stays a view of the weight
class M:
    def forward(self):
        return self.wt⟦.contiguous()⟧.view(-1)

    def __init__(self, w):
        self.wt = w.t()
--- a field that is read twice
class M:
    def __init__(self, w):
        self.wt = w.t()

    def forward(self):
        return self.wt⟦.contiguous()⟧.view(-1) + self.wt⟦.contiguous()⟧.view(-1)
--- a caller that writes through a helper's result | writes to its memory
def flat(x):
    return x.t().view(-1)

def clear(x):
    flat(x).zero_()
--- a table of functions is no kernel
import triton

def f(x, mode):
    return handlers[mode](x.t(), torch.empty(3))
--- a script
x = torch.randn(3, 4)
print(x.T⟦.contiguous()⟧.view(12))
--- a gradient into an extension
import fused_cuda

class F(torch.autograd.Function):
    @staticmethod
    def backward(ctx, grad_output):
        '''Docs.'''
        ⟦grad_output = grad_output.contiguous()
        ⟧(x,) = ctx.saved_tensors
        return fused_cuda.backward(grad_output, x)
--- a gradient into a view
class F(torch.autograd.Function):
    @staticmethod
    def backward(ctx, grad, unused):
        ⟦grad = grad.contiguous()
        ⟧return grad.view(-1, grad.shape[-1]).sum(0)
--- a gradient that may be None
class F(torch.autograd.Function):
    @staticmethod
    def backward(ctx, grad):
        if grad is None:
            return None
        return torch.ops.fused.backward(grad⟦.contiguous()⟧)
--- a gradient into PyTorch's own operations
class F(torch.autograd.Function):
    @staticmethod
    def backward(ctx, grad):
        return torch.matmul(grad, ctx.w.t()).view(-1), grad * 2
--- a gradient that an extension changes in place | may write
ext = torch.utils.cpp_extension.load("ext", ["ext.cu"])

class F(torch.autograd.Function):
    @staticmethod
    def backward(ctx, grad):
        ext.scale(grad, 2.0)
        return grad
--- an operator that is written in Python
@torch.library.custom_op("ours::scale", mutates_args=())
def scale(x): ...

def scale_backward(ctx, grad):
    return torch.ops.ours.scale(grad)
--- another backward
class Engine:
    def backward(self, loss):
        return loss.view(-1)
"""

TRITON = """\
import torch
import triton
import triton.language as tl

@triton.jit
def flat(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n), mask=at < n)

@triton.jit
def rows(x_ptr, out_ptr, down, across, n):
    x_ptr += tl.program_id(0) * down
    target = out_ptr + tl.program_id(0)
    tl.store(target, tl.sum(tl.load(x_ptr + tl.arange(0, 8) * across)))

def f(x, out, n, grid):
"""

LAUNCHES = """
--- no strides
y = x[:, :n]⟦.contiguous()⟧
flat[grid](y, out, y.numel(), BLOCK=64)
--- an input of unknown layout
flat[grid](x, out, n, BLOCK=64)
--- all strides
y = x.t()
rows[grid](y, out, y.stride(0), y.stride(1), n)
rows[grid](y, out, *y.stride(), n)
--- the kernel is told the layout
y = x.t()
rows[grid](y, out, 1, 1, y.is_contiguous())
--- the row stride covers a slice
y = x[:, :n]
rows[grid](y, out, y.stride(0), 1, n)
--- but no transpose
y = x.t()⟦.contiguous()⟧
rows[grid](y, out, y.stride(0), 1, n)
--- strides from before the view | stale
down = x.stride(0)
rows[grid](x[:, ::2], out, down, 1, n)
--- a flat kernel with an output like its input
y = x.t()
out = torch.empty_like(y)
flat[grid](y, out, y.numel(), BLOCK=64)
--- a copy before empty_like serves both
y = x.t()⟦.contiguous()⟧
out = torch.empty_like(y)
rows[grid](y, out, y.shape[1], 1, y.shape[0])
--- a strided output | writes through
flat[grid](x, out_ptr=out[:, 0], n=n, BLOCK=64)
"""

CUPY = '''\
import cupy as cp

scale = cp.RawKernel(r"""
extern "C" __global__ void scale(float* x, float* out, int n) {
    if (threadIdx.x < n) out[threadIdx.x] = 2 * x[threadIdx.x];
}""", "scale")

def f(x, out, n):
'''

RAW_KERNELS = """
--- a transpose
y = ⟦cp.ascontiguousarray(⟧x.T⟦)⟧
scale((1,), (n,), (y, out, n))
--- a column
scale((1,), (n,), (⟦cp.ascontiguousarray(⟧x[:, 0]⟦)⟧, out, n))
--- a row
scale((1,), (n,), (x[0], out, n))
--- an output | writes through
scale((1,), (n,), (x, out[:, 0], n))
--- CuPy's own functions
return cp.dot(x.T, x).view(cp.int32)
"""

IMPORTS = "import numpy as np\nimport torch\nfrom safetensors.torch import save_file\n\n"
HEAD = IMPORTS + "def f(x, b, s, n, d, c):\n"


def body(code):
    return indent(code, "    ")


@pytest.mark.parametrize(("code", "finding"), cases(BODIES))
def test_torch_flow(code, finding):
    check("python", HEAD + body(code), finding=finding)


@pytest.mark.parametrize(("code", "finding"), cases(FILES))
def test_torch_files(code, finding):
    check("python", IMPORTS + code, finding=finding)


@pytest.mark.parametrize(("code", "finding"), cases(LAUNCHES))
def test_triton(code, finding):
    check("python", TRITON + body(code), finding=finding)


@pytest.mark.parametrize(("code", "finding"), cases(RAW_KERNELS))
def test_raw_kernels(code, finding):
    check("python", CUPY + body(code), finding=finding)


def test_an_input_is_not_copied_apart_from_its_empty_like():
    from kernpatch import testing

    code = "out = torch.empty_like(x.t())\nrows[grid](x.t(), out, x.shape[0], 1, n)\n"
    result = testing.assert_unchanged("insert-contiguous", TRITON + body(code), language="python")
    assert any(
        "`empty_like` on line 17" in note.message and "no longer match" in note.message
        for note in result.findings
    )


def test_an_address_gets_a_named_copy():
    from kernpatch import testing

    before = "return lib.total(x.t().data_ptr(), n)\n"
    after = "x_contig = x.t().contiguous()\nreturn lib.total(x_contig.data_ptr(), n)\n"
    testing.assert_rewrites("insert-contiguous", HEAD + body(before), HEAD + body(after), language="python")


def test_an_extension_is_known_by_its_setup_file_and_a_python_module_is_none():
    code = """\
import torch, {0}
def backward(ctx, grad):
    ⟦grad = grad.contiguous()
    ⟧return {0}.run(grad)
"""
    setup = {"setup.py": 'setup(ext_modules=[CUDAExtension("fused", ["fused.cu"])])\n'}
    check("python", code.format("fused"), others=setup)
    unchanged = code.replace("⟦grad = grad.contiguous()\n    ⟧", "")
    check("python", unchanged.format("einops"), others=setup)
    check("python", unchanged.format("my_ops"), others={"my_ops.py": "def run(x): ...\n"})


def test_a_kernel_from_a_module_in_a_field():
    code = """\
from cupy import RawModule⟦
import cupy⟧

class Scale:
    def __init__(self, source):
        self.kernel = RawModule(code=source).get_function("scale")

    def run(self, a, out):
        self.kernel((1,), (32,), args=(⟦cupy.ascontiguousarray(⟧a[::2]⟦)⟧, out))
"""
    check("python", code, others={"k.cu": "__global__ void scale(const float* a, float* b) { *b = *a; }\n"})


def test_a_file_without_torch_is_left_alone():
    check("python", "import paddle\n\ndef f(x):\n    return x.transpose(0, 1).view(-1)\n")
