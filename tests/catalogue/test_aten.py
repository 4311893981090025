import pytest

from kernpatch.testing import assert_rewrites, assert_unchanged, run

TORCH = "#include <torch/extension.h>\n#include <c10/cuda/CUDAGuard.h>\n#include <ATen/cuda/CUDAContext.h>\n"
GUARD = "  const at::cuda::OptionalCUDAGuard device_guard(at::device_of(x));\n"
CURRENT = "at::cuda::getCurrentCUDAStream()"


def entry(body, parameters="torch::Tensor x"):
    return f"{TORCH}void run({parameters}) {{\n{body}\n}}\n"


@pytest.mark.parametrize(
    "receiver",
    [
        "x",
        "x.contiguous()",
        "list[0]",
        "bias.value()",
        "(*bias)",
        "(x + 1)",
        "at::empty_like(x)",
        "zeros_like(x)",
        "std::get<0>(x.sort())",
        "made",
    ],
)
def test_data_becomes_data_ptr_on_tensors(receiver):
    parameters = "const at::Tensor& x, std::vector<at::Tensor> list, c10::optional<at::Tensor> bias"
    before = entry(f"  auto made = torch::zeros({{2}});  // é\n  use({receiver}.data<float>());", parameters)
    assert_rewrites("aten-modernize", before, before.replace(".data<", ".data_ptr<"))


@pytest.mark.parametrize(
    "code",
    [
        entry("  use(v.data(), x.data());", "std::vector<float> v, torch::Tensor x"),
        entry("  use(x.type(), x.device().type());\n  // AT_CHECK(x.type().is_cuda())"),
        entry("  use(x.storage().data<float>());"),
        TORCH
        + "struct Tensor { template <class T> T* data(); };\nvoid f(Tensor t) { use(t.data<float>()); }\n",
        "void f(Tensor t) { use(t.data<float>()); }\n",
        TORCH + "#define BY_NAME(T, ...) log(T.toString())\nvoid f(at::Tensor x) { BY_NAME(x.type(), 1); }\n",
        entry("#if TORCH_VERSION_MINOR < 2\n  use(x.data<float>());\n#endif"),
        "#ifndef TORCH_CHECK\n#define TORCH_CHECK(...) AT_CHECK(__VA_ARGS__)\n#endif\n",
    ],
)
def test_what_is_no_deprecated_tensor_call_stays(code):
    assert_unchanged("aten-modernize", code)


def test_what_cannot_be_shown_is_refused():
    assert_unchanged("aten-modernize", entry("  use(lookup(1).data<float>());"), refused="is a tensor")
    assert_unchanged(
        "aten-modernize", "#define AT_CHECK(c) assert(c)\nvoid f() { AT_CHECK(1); }\n", refused="its own"
    )


def test_thc_checks_bring_their_header():
    text = run("aten-modernize", entry("  THCudaCheck(cudaGetLastError());")).text
    assert "#include <c10/cuda/CUDAException.h>\nvoid" in text
    assert "  C10_CUDA_CHECK(cudaGetLastError());" in text


@pytest.mark.parametrize(
    ("declared", "given", "wanted"),
    [
        ("", "g, b", f"g, b, 0, {CURRENT}"),
        ("", "g, b, bytes", f"g, b, bytes, {CURRENT}"),
        ("", "g, b, 0, 0", f"g, b, 0, {CURRENT}"),
        (f"  auto s = {CURRENT};\n", "g, b", "g, b, 0, s"),
        (f"  {{ auto gone = {CURRENT}; }}\n", "g, b", f"g, b, 0, {CURRENT}"),
        ("", "g, b, 0, side", "g, b, 0, side"),
    ],
)
def test_launches_get_a_guard_and_a_stream(declared, given, wanted):
    body = declared + '  AT_DISPATCH(t, "k", [&] {{ k<<<{}>>>(x.data_ptr<float>()); }});'
    body = body.replace(declared, declared.replace("{", "{{").replace("}", "}}"), 1)
    assert_rewrites("torch-streams", entry(body.format(given)), entry(GUARD + body.format(wanted)))


def test_the_guard_passes_over_a_tensor_that_is_read_on_the_host():
    body = "  int n = count.item<int>();\n  k<<<n, 32, 0, s>>>(x.data_ptr<float>());"
    assert GUARD in run("torch-streams", entry(body, "at::Tensor count, at::Tensor x")).text


@pytest.mark.parametrize(
    ("body", "parameters", "reason"),
    [
        ("  k<<<1, 1>>>(y);", "float* y, cudaStream_t a, cudaStream_t b", "several streams"),
        ("  k<<<1, 1>>>(y);\n  cudaMemcpy(h, y, 4, cudaMemcpyDeviceToHost);", "float* y", "`cudaMemcpy`"),
        (
            "  k<<<1, 1>>>(y);\n  cub::DeviceScan::InclusiveSum(t, b, y, y, 9);",
            "float* y",
            "`cub::DeviceScan",
        ),
        (
            "  clear(y);\n  k<<<1, 1>>>(y);\n}\nvoid clear(float* y) {\n  cudaMemset(y, 0, 4);",
            "float* y",
            "in `clear`",
        ),
        ("  k<<<1, 1>>>(y);", "float* y, void* stream", "may be the stream"),
        ("  auto side = at::cuda::getStreamFromPool();\n  k<<<1, 1>>>(y);", "float* y", "other work"),
        ("  x = x.cuda();\n  k<<<1, 1, 0, s>>>(x.data_ptr());", "at::Tensor x", "which tensor"),
        ("  if (x.is_cuda()) k<<<1, 1, 0, s>>>(x.data_ptr());", "at::Tensor x", "also takes CPU tensors"),
        ("  auto f = [y] { k<<<1, 1>>>(y); };", "float* y, cudaStream_t s", "does not capture"),
        ("  cudaStream_t s;\n  cudaStreamCreate(&s);\n  k<<<1, 1>>>(y);", "float* y", "other work"),
        ("  k<<<1, 1, 0, s>>>(pack(a, b));", "at::Tensor a, at::Tensor b", "which tensor"),
    ],
)
def test_stream_refusals(body, parameters, reason):
    assert_unchanged("torch-streams", entry(body, parameters), refused=reason)


@pytest.mark.parametrize(
    "head", ["for (cudaStream_t s : pool) use(s);", "if (cudaStream_t s = pool[0]) use(s);"]
)
def test_a_stream_of_a_finished_statement_is_out_of_scope(head):
    before, after = (f"  {head}\n  k<<<1, 1{more}>>>(y);" for more in ("", f", 0, {CURRENT}"))
    assert_rewrites("torch-streams", entry(before, "float* y"), entry(after, "float* y"))


def test_a_member_of_a_class_template_may_be_the_stream():
    code = TORCH + "template <class T> struct Op { cudaStream_t stream_; void run(T* y); };\n"
    code += "template <class T> void Op<T>::run(T* y) { k<<<1, 1>>>(y); }\n"
    assert_unchanged("torch-streams", code, refused="the member `stream_`")


def test_a_function_that_sets_its_device_gets_no_guard():
    assert_unchanged(
        "torch-streams", entry("  c10::cuda::CUDAGuard g(x.device());\n  k<<<1, 1, 0, s>>>(x.data_ptr());")
    )


def test_tensors_and_dispatch_are_followed_through_the_projects_macros():
    code = TORCH + '#define FLOATS(T, ...) AT_DISPATCH_FLOATING_TYPES(T, "k", __VA_ARGS__)\n'
    code += "#define GO(t) use(t.data<float>(), y.data<float>())\n"
    code += "void f(at::Tensor x, at::Tensor y) { FLOATS(x.type(), [&] { GO(x); }); }\n"
    assert_rewrites(
        "aten-modernize", code, code.replace(".data<", ".data_ptr<").replace(".type", ".scalar_type")
    )


LAUNCH = "k<<<1, 1, 0, s>>>(x.data_ptr());"


@pytest.mark.parametrize(
    "body",
    [
        f"  if (!x.is_cuda()) return on_cpu(x);\n@  {LAUNCH}",
        f"  if (x.is_cuda()) {{\n@  {LAUNCH}\n  }} else {{\n  on_cpu(x);\n  }}",
        f"  CHECK_INPUT(x);\n@  CHECK_LAUNCH(({LAUNCH[:-1]}));",
        f"  using K = Kernel<1>;\n  constexpr int rows = K::rows;\n@  {LAUNCH}",
        f"  CHECK_INPUT(x);\n@  CUDA_CHECK(cudaMalloc(&p, 4));\n  {LAUNCH}",
    ],
)
def test_the_guard_comes_after_the_cpu_path_and_before_any_gpu_work(body):
    assert_rewrites("torch-streams", entry(body.replace("@", "")), entry(body.replace("@", GUARD)))


def test_fills_and_asynchronous_copies_move_with_the_launch():
    body = "  cudaMemset{}(y, 0, 4{s});\n  k<<<1, 1{}>>>(y);\n  cudaMemcpyAsync(h, y, 4, kind{s});"
    before, after = body.format("", "", s=""), body.format("Async", ", 0, s", s=", s")
    assert_rewrites("torch-streams", *(entry(code, "float* y, cudaStream_t s") for code in (before, after)))


def test_a_binding_that_calls_a_launcher_gets_the_guard_if_it_is_built_with_cuda():
    launcher = "void start(float* y, cudaStream_t s) { k<<<1, 1, 0, s>>>(y); }\n"
    body = "  start(x.data_ptr<float>(), s);"
    assert_rewrites("torch-streams", {"k.cu": launcher, "b.cpp": entry(body)}, {"b.cpp": entry(GUARD + body)})
    plain = entry(body).replace(TORCH, "#include <torch/extension.h>\n")
    assert_unchanged("torch-streams", {"k.cu": launcher, "b.cpp": plain}, refused="without CUDA")


@pytest.mark.parametrize(
    "code",
    [
        entry(f"  done.block({CURRENT});\n  keep(x);"),
        entry(f"  {LAUNCH}") + f"void outer(at::Tensor x) {{\n{GUARD}  run(x);\n}}\n",
    ],
)
def test_a_function_that_only_waits_or_is_called_under_a_guard_gets_none(code):
    assert_unchanged("torch-streams", code)


def test_a_launch_with_split_brackets_moves_too():
    before, after = (entry(f"  k << <1, 1{more} >> >(y);", "float* y") for more in ("", f", 0, {CURRENT}"))
    assert_rewrites("torch-streams", before, after)


def test_the_tensor_is_found_in_the_macro_that_launches():
    head = TORCH + "#define GO(T) k<T><<<1, 1, 0, s>>>(x.data_ptr<T>())\n"
    before, after = (
        entry(f"{guard}  GO(float);", "at::Tensor n, at::Tensor x").replace(TORCH, head)
        for guard in ("", GUARD)
    )
    assert_rewrites("torch-streams", before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("  auto s = at::cuda::getDefaultCUDAStream();\n  k<<<1, 1, 0, s>>>(y);", "Current"),
        ("  k<<<1, 1, 0, c10::cuda::getDefaultCUDAStream(0).stream()>>>(y);", "Current"),
        ("  start(t.data_ptr(), at::cuda::getDefaultCUDAStream());", "Current"),
        ("  cudaStream_t s = nullptr;\n  k<<<1, 1, 0, s>>>(y);", CURRENT),
    ],
)
def test_a_named_default_stream_becomes_the_current_one(before, after):
    wanted = before.replace("nullptr" if after == CURRENT else "Default", after)
    assert_rewrites("torch-streams", entry(before, "float* y"), entry(wanted, "float* y"))


def test_a_default_stream_that_is_ordered_by_events_stays():
    body = (
        "  auto s = at::cuda::getDefaultCUDAStream();\n  cudaStreamWaitEvent(s, e);\n  k<<<1, 1, 0, s>>>(y);"
    )
    assert_unchanged("torch-streams", entry(body, "float* y"), refused="on purpose")


@pytest.mark.parametrize(
    "callers",
    [
        {"b.cpp": f"void op(at::Tensor x) {{\n{GUARD}  run(x);\n}}\n"},
        {
            "b.cpp": f"#define ON(x) {GUARD}void mid(at::Tensor x) {{ run(x); }}\n"
            "void op(at::Tensor x) { ON(x) mid(x); }\n"
        },
        {
            "b.cpp": 'PYBIND11_MODULE(ext, m) { m.def("scale", &run); }\n',
            "ops.py": "def scale(x):\n    with torch.cuda.device(x.device):\n        ext.scale(x)\n",
        },
    ],
)
def test_no_guard_is_added_where_the_callers_in_other_files_set_the_device(callers):
    files = {
        **callers,
        "b.cpp": f"{TORCH}void run(at::Tensor);\n{callers['b.cpp']}",
        "k.cu": entry(f"  {LAUNCH}"),
    }
    assert_unchanged("torch-streams", files)
    files["b.cpp"] += "void other(at::Tensor x) { run(x); }\n"
    (change,) = run("torch-streams", files).changes
    assert "not set on the way to `run`" in change.message


def test_a_launch_stays_with_default_stream_work_in_another_file():
    files = {
        "k.cu": entry("  k<<<1, 1>>>(y);", "float* y"),
        "scan.cu": "void scan(float* y) { thrust::sort(y, y + 9); }\n",
        "b.cpp": "void run(float*);\nvoid scan(float*);\nvoid op(float* y) { run(y); scan(y); }\n",
    }
    assert_unchanged("torch-streams", files, refused="`thrust::sort` in `scan`")


def test_the_stable_abi_gets_no_aten_header():
    code = "#include <torch/csrc/stable/tensor.h>\nvoid run(float* y) { k<<<1, 1>>>(y); }\n"
    assert_unchanged("torch-streams", code, refused="stable ABI")
