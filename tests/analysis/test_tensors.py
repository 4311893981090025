import pytest

from kernpatch.analysis.tensors import Given, tensors_in
from support.launching import project


def graph_of(path, code, **given):
    files = project({path: code})
    return tensors_in(files, files.document(path), Given(**given))


@pytest.mark.parametrize(
    ("path", "code", "library", "producer", "consumer"),
    [
        ("a.py", "import torch\ndef f(x):\n    return x.t().view(-1)\n", "torch", "`t`", "`view`"),
        (
            "a.rs",
            "use candle::Tensor;\nfn f(x: &Tensor) -> Result<Tensor> { x.t()?.flip(&[0]) }",
            "candle",
            "`t`",
            "`flip`",
        ),
        (
            "a.cpp",
            "void f(at::Tensor x) { use(x.const_data_ptr<float>()); }",
            "torch",
            "the unchecked input `x`",
            "`const_data_ptr`",
        ),
    ],
)
def test_a_need_fails_until_its_operand_is_copied(path, code, library, producer, consumer):
    graph = graph_of(path, code)
    (need,) = filter(graph.fails, graph.needs)
    assert (graph.library, graph.producer(need.value).label, need.consumer) == (library, producer, consumer)
    graph.set_copied([need.value], True)
    assert not graph.fails(need)


def test_layouts_of_a_variable():
    graph = graph_of("a.py", "import torch\ny = torch.zeros(2, 3).t()\n")
    (y,) = graph.bindings
    assert [(layout.sizes, layout.strides) for layout in graph.layouts(y)] == [((3, 2), (1, 3))]


def test_functions_that_the_caller_describes():
    code = "import torch\ndef f(x):\n    fused(x.t())\n"
    assert not graph_of("a.py", code).needs
    graph = graph_of("a.py", code, consumers={"fused": (0,)})
    assert [graph.fails(need) for need in graph.needs] == [True]


def test_rust_without_a_known_library_has_no_graph():
    assert graph_of("a.rs", "use burn::Tensor;\nfn f(x: Tensor) { x.transpose(); }") is None
