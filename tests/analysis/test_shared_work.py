"""What a project works out once for all its views."""

import pytest

from kernpatch import Project
from kernpatch.analysis.kernel_text import Reader
from kernpatch.analysis.kernels import find_kernels, kernels_in
from kernpatch.analysis.launches import launches_by_address, launches_in, launches_sighted
from kernpatch.model.snapshot import Snapshot

FILES = {
    "make.cuh": b"#define PAIR(n) __global__ void n##_f32(float* x) {} __global__ void n##_i32(int* x, int k) {}\n",
    "made.cu": b'#include "make.cuh"\nconst char* s = "__global__ void no() {}";\nnamespace ops { PAIR(fill) }\n',
    "scale.cu": b"__global__ void scale(float* x) {}\nvoid a(float* x) { scale<<<1, 32>>>(x); }\n",
    "run.cu": b'#include "scale.cu"\nvoid b(void** p) { cudaLaunchKernel((void*)scale, 2, 64, p, 0, 0); }\n',
    "wide.cu": "caf\u00e9 rescaled".encode() + "scale".encode("utf-16-le"),
}


@pytest.fixture
def project():
    return Project(Snapshot.of(FILES))


@pytest.mark.parametrize(
    "word",
    [
        "scale",
        "cale",
        "scale<<<",
        "void a(",
        "<<<",
        "x",
        "",
        "n##_f32",
        "caf\u00e9",
        "s\0c\0a",
        "absent",
        "ops scale",
    ],
)
def test_the_list_of_words_finds_what_the_texts_hold(project, monkeypatch, word):
    monkeypatch.setattr("kernpatch.syntax.searches._FEW_SEARCHES", -1)
    wanted = sorted(path for path, data in FILES.items() if word.encode() in data)
    assert [source.path for source in project.sources(word)] == wanted


def test_kernels_are_listed_once_and_every_view_depends_on_their_headers(project, monkeypatch):
    assert [kernel.name for kernel in kernels_in(project.view(), "made.cu")] == ["fill_f32", "fill_i32"]
    project.release()
    monkeypatch.delattr(Reader, "entries")
    view = project.view()
    kernels = kernels_in(view, "made.cu")
    assert view.reads().answers
    assert [(it.qualified, [p.spelling for p in it.parameters], it.macros) for it in kernels] == [
        ("ops::fill_f32", ["float*"], ("PAIR",)),
        ("ops::fill_i32", ["int*", "int"], ("PAIR",)),
    ]
    assert "make.cuh" in view.reads().files


def test_launches_that_are_worked_out_in_part(project):
    (scale,) = find_kernels(project, "scale")
    (whole,), (sighted,) = launches_in(project, "run.cu"), launches_sighted(project, "run.cu")
    assert (sighted.node, sighted.kernel, sighted.grid) == (whole.node, "scale", None)
    assert [(it.node, it.grid[0].constant) for it in launches_by_address(project, scale)] == [(whole.node, 2)]
