"""What a repository can and cannot make a run do, and what an `allow` covers."""

import re

import pytest

from kernpatch import KernpatchError, api
from support.cli import kernel

MINE = """
from kernpatch import Codemod

open("marker", "w").close()


class Mine(Codemod):
    \"\"\"Change nothing.\"\"\"

    name = "mine"

    def run(self, document, context):
        return []
"""
HOST = "void stop() { cudaThreadExit(); }\n"
TOTAL = """
#include <cuda_fp16.h>
__global__ void total(const float* x, float* y, int n) {
  float s = 0;
  for (int i = 0; i < n; i++) {
    s += x[i];
  }
  y[0] = s;
}
void run(const float* x, float* y, int n) { total<<<1, 1>>>(x, y, n); }
"""
NARROW = "{language: cuda, match: s += $X;, replace: s = __half2float(__float2half(s + $X));}"
SOFTPLUS = """
__global__ void softplus(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = log(1.0 + exp((double)x[i]));
}
void run(const float* x, float* y, int n) { softplus<<<(n + 63) / 64, 64>>>(x, y, n); }
"""


def test_a_projects_python_runs_only_when_named_and_is_announced(repo):
    repo.write("kernpatch.toml", 'recipes = ["mine"]\ncodemods = ["rules"]')
    repo.write("rules/mine.py", MINE)
    repo.write("a.cu", kernel())
    assert re.search(r"mine +Change nothing", repo.run("list").out)
    assert repo.run("check", "warp-sync").err == "" and not (repo.root / "marker").exists()
    assert "rules/mine.py" in repo.run("check", "--quiet").err and (repo.root / "marker").exists()


@pytest.mark.parametrize("name", ["cuda-13", "fast-math"])
def test_a_file_cannot_stand_in_for_a_built_in(here, name):
    here.write(name, "verify: [{run: touch marker}]")
    here.write("r.yaml", f"steps: [{{recipe: {name}}}]")
    assert not api.plan(name).recipe.verify and not api.plan("r.yaml").recipe.verify
    assert api.plan(f"./{name}").recipe.verify


def test_nor_can_a_codemod(here):
    here.write("kernpatch.toml", 'codemods = ["rules"]')
    here.write("rules/fast_math.py", MINE)
    with pytest.raises(KernpatchError, match="name of the built-in recipe"):
        api.plan("fast-math")
    assert not (here.root / "marker").exists()


@pytest.mark.parametrize(
    ("steps", "allowed"), [(f"[{NARROW}, {{recipe: fast-math}}]", False), ("[{recipe: own.yaml}]", True)]
)
def test_an_allow_covers_only_the_kernels_of_its_recipe(here, steps, allowed):
    here.write("a.cu", TOTAL + "__global__ void other(float* y) { y[0] = expf(y[0]); }\n")
    here.write("own.yaml", f"steps: [{NARROW}]\nallow: [regressed]")
    here.write("r.yaml", f"steps: {steps}")
    (row,) = (it for it in api.validate(api.plan("r.yaml"), backend="cpu") if it.kernel == "total")
    assert (row.verdict, row.allowed) == ("regressed", allowed)


def test_a_codemod_that_gives_up_digits_accepts_no_new_infinity(here):
    here.write("a.cu", SOFTPLUS)
    here.write("kernpatch.toml", 'codemods = ["rules"]')
    here.write(
        "rules/narrow.py",
        """
        from kernpatch import Codemod, Fix

        class Narrow(Codemod):
            name = "narrow"
            allow = ("regressed",)

            def run(self, document, context):
                at = document.source.data.index(b"(double)")
                yield Fix((document.edit(at, at + 8, ""),), (document.site(at, "narrowed"),))
        """,
    )
    (row,) = api.validate(api.plan("narrow"), backend="cpu")
    assert (row.verdict, row.allowed) == ("regressed", False) and "NaN or Inf" in row.reason


def test_a_path_starts_no_workflow_command_on_stderr(repo):
    done = repo.run("check", "cuda-thread-api", "x\n::notice::b##[error]c.cu", "--format", "github")
    assert "notice" in done.err and not re.search(r"(?m)^\s*::|##\[", done.err)


def test_annotations_count_from_the_top_of_the_repository(repo):
    repo.write("src/a.cu", HOST)
    repo.commit()
    assert "file=src/a.cu," in repo.run("check", "cuda-thread-api", "--root", "src", "--format", "github").out


def test_a_rejected_run_is_no_failure_of_the_tool(repo):
    repo.write("a.cu", HOST)
    repo.write("r.yaml", "steps: [{language: cuda, match: cudaThreadExit(), expect: 2}]")
    done = repo.run("check", "r.yaml", "--format", "sarif")
    assert (done.code, done.json["runs"][0]["invocations"][0]["executionSuccessful"]) == (1, True)


SCALE = 'extern "C" __global__ void scale(\n    float* x,\n    float by,\n    int n) {}\n'
LAUNCHER = """
import cupy as cp

scale = cp.RawKernel(open("scale.cu").read(), "scale")
scale((1,), (32,), (cp.ones(32, dtype=cp.float32), cp.float32(2), cp.int32(32)))
"""


@pytest.mark.parametrize(
    ("old", "new"), [("int n", "int n, int m"), ("    float by,\n", ""), ("float by", "double by")]
)
def test_since_keeps_what_a_change_caused_elsewhere(here, old, new):
    here.write("scale.cu", SCALE)
    here.write("run.py", LAUNCHER)
    here.commit()
    here.write("scale.cu", SCALE.replace(old, new))
    report = api.check(api.plan("launch-contract", since="HEAD"))
    assert [note.path for note in (*report.findings, *report.changes)] == ["run.py"]
    here.commit()
    here.write("scale.cu", "// moved down\n" + here.read("scale.cu"))
    assert api.check(api.plan("launch-contract", since="HEAD")).exit_code == 0


def test_since_says_when_the_history_is_missing(here, tmp_path):
    here.write("a.cu", HOST)
    here.commit()
    here.git("branch", "other")
    here.write("NOTES", "x")
    here.commit()
    here.git("clone", "-q", "--depth=1", "--no-single-branch", here.root.as_uri(), tmp_path / "clone")
    with pytest.raises(KernpatchError, match="shallow clone lacks the merge base"):
        api.plan("cuda-thread-api", root=tmp_path / "clone", since="origin/other")
    assert not api.plan("cuda-thread-api", root=tmp_path / "clone", since="origin/other^{tree}").changes.files
