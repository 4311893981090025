import shlex

import pytest

from kernpatch import api
from kernpatch.model.errors import KernpatchError
from kernpatch.report.audit import Audit, as_data, render_text
from support.cli import Repo
from support.judging import ROW_SUM, ROW_SUM_SPEC, TREE_SUM, TREE_SUM_SPEC

LAUNCHER = "void go(float* x, float* out, int m, int n) { row_sum<<<(m + 31) / 32, 32>>>(x, out, m, n); }"
OTHERS = """
__global__ void twice(const float* x, float* out, int n) {
  if (threadIdx.x < n) out[threadIdx.x] = 2.0f * x[threadIdx.x];
}
__global__ void racy(const float* x, float* out) {
  __shared__ float held[32];
  held[threadIdx.x % 32] = x[threadIdx.x];
  out[threadIdx.x] = held[31 - threadIdx.x % 32];
}
__global__ void overrun(float* out) {
  __shared__ float few[4];
  few[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = few[3 - threadIdx.x % 4];
}
void launch(float* out) { overrun<<<1, 32>>>(out); }
__global__ void count(int* out) { out[threadIdx.x] = threadIdx.x; }
__global__ void broken(float* out) { out[0] = no_such_name; }
#ifdef EXTRA
__global__ void hidden(float* out) { out[0] = 1.0f; }
#endif
"""


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("audit").resolve())
    repo.write("src dir/sum.cu", ROW_SUM + LAUNCHER)
    repo.write("others.cu", OTHERS)
    audit = api.audit(root=repo.root, backend="cpu")
    return repo, audit, {kernel.kernel: kernel for kernel in audit.kernels}


def test_a_long_sum_ranks_first_with_what_widening_leaves(audited):
    _, audit, kernels = audited
    first = audit.kernels[0]
    assert (first.kernel, first.path, first.line, first.launch) == (
        "row_sum",
        "src dir/sum.cu",
        1,
        "inferred",
    )
    assert first.now.ulp > 4 and first.widened.ulp < 0.5 and first.gains
    exact = kernels["twice"]
    assert (exact.now.ulp, exact.widened.ulp, exact.gains) == (0, None, False)


def test_faults_say_where_their_launch_came_from(audited):
    _, audit, kernels = audited
    assert ("race", "guessed") in {(it.kind, it.launch) for it in kernels["racy"].hazards}
    assert ("bounds", 11, "inferred") in {(it.kind, it.line, it.launch) for it in kernels["overrun"].hazards}
    assert not kernels["row_sum"].hazards and audit.exit_code == 0
    assert "guessed launch, which may itself be the cause" in render_text(audit)


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("count", "unmeasured", "no floating-point output"),
        ("racy", "unmeasured", "it faults"),
        ("broken", "skipped", "no_such_name"),
        ("hidden", "skipped", "`#if` at others.cu:18"),
    ],
)
def test_a_kernel_without_an_error_has_a_reason(audited, name, status, reason):
    kernel = audited[2][name]
    assert (kernel.status, kernel.now.error) == (status, None)
    assert reason in kernel.reason


def test_nothing_is_written(audited):
    assert {path.name for path in audited[0].root.rglob("*")} == {"src dir", "sum.cu", "others.cu"}


def test_the_text_ends_with_the_command_and_quiet_keeps_it(audited):
    _, audit, _ = audited
    loud, quiet = render_text(audit), render_text(audit, quiet=True)
    assert all(audit.command in it and it.endswith(audit.tune) for it in (loud, quiet))
    assert "twice" in loud and "twice" not in quiet and "racy" in quiet
    row = as_data(audit)["kernels"][0]
    assert row["error_widened"] < row["error"] and row["widened_files"] == ("src dir/sum.cu",)


def test_the_command_applies_the_widening_that_was_measured(repo):
    repo.write("a b/sum.cu", ROW_SUM)
    repo.write("tree.cu", TREE_SUM)
    repo.write("spec.yaml", ROW_SUM_SPEC + TREE_SUM_SPEC)
    done = repo.run("audit", "a b", "--spec", "spec.yaml", "--set", "to=double", "--format", "json")
    (row,) = done.json["kernels"]
    assert (done.code, row["launch"], row["gains"]) == (0, "stated", True)
    assert done.json["command"] == "kernpatch apply widen-accumulators 'a b/sum.cu' --set to=double"
    assert repo.run(*shlex.split(done.json["command"])[1:], "--no-validate").code == 0
    assert "double sum" in repo.read("a b/sum.cu") and "double" not in repo.read("tree.cu")


def test_the_command_spares_a_kernel_that_gains_nothing(here):
    here.write("sum.cu", ROW_SUM + ROW_SUM.replace("row_sum", "pair_sum"))
    spec = ROW_SUM_SPEC + ROW_SUM_SPEC.replace("row_sum", "pair_sum").replace("1000", "2")
    audit = api.audit(spec=here.write("spec.yaml", spec), backend="cpu")
    assert audit.command == "kernpatch apply widen-accumulators sum.cu --set function=row_sum"


def test_a_fault_under_a_stated_launch_fails_the_run(here):
    here.write("sum.cu", ROW_SUM.replace("  if (row >= rows) return;\n", ""))
    audit = api.audit(spec=here.write("spec.yaml", ROW_SUM_SPEC), backend="cpu")
    (hazard,) = audit.kernels[0].hazards
    assert (hazard.kind, hazard.launch, audit.exit_code, audit.command) == ("bounds", "stated", 1, None)


def test_shared_memory_is_widened_with_its_launch_and_measured_against_the_oracle(here):
    here.copy_fixture("drift")
    here.write("recipe.yaml", here.read("recipe.yaml").replace("block: 256", "block: 2"))
    audit = api.audit(spec="recipe.yaml", settings={"shared": True}, backend="cpu")
    (kernel,) = audit.kernels
    assert kernel.reference == "oracle" and kernel.gains and not kernel.hazards
    assert audit.command.endswith("kernels/drift.cu --set shared=true")


def test_bad_input(here):
    here.write("sum.cu", ROW_SUM)
    with pytest.raises(KernpatchError, match="positive"):
        api.audit(seconds=0)
    with pytest.raises(KernpatchError, match="colz"):
        api.audit(spec=here.write("spec.yaml", ROW_SUM_SPEC.replace("cols: cols", "colz: cols")))
    assert "No kernel was found" in render_text(Audit([]))
