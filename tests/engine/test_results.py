"""A run that takes results from the cache reports what a run without one does."""

import os
import random
import shutil

import pytest

from kernpatch import api
from kernpatch.analysis.kernel_text import Reader
from kernpatch.engine import scanner
from kernpatch.report.data import as_data
from support.cli import FAST_EXP, kernel

CATALOGUE = "steps:\n" + "".join(
    f"  - recipe: {name}\n"
    for name in (
        "check-launches",
        "launch-contract",
        "single-precision",
        "widen-accumulators",
        "widen-indices",
    )
)
FILES = {
    "inc/types.cuh": "typedef float real;\n",
    "inc/check.cuh": "#pragma once\n#define CHECK(x) if ((x) != cudaSuccess) abort()\n",
    "sum.cuh": """#include "inc/types.cuh"
template <class T> __global__ void sum(const T* x, real* y, int n) {
  extern __shared__ float tile[];
  real a = 0;
  T b = 0;
  for (int i = 0; i < n; ++i) { a += x[blockIdx.x * n + i] * 0.5; b += x[i]; }
  y[0] = a + b + tile[0];
}
""",
    "run.cu": """#include "inc/check.cuh"
#include "sum.cuh"
void run(float* x, real* y) { sum<float><<<1, 1, 128>>>(x, y, 9000); }
""",
    "other.cu": kernel(),
}
INTEGERS = '#include "sum.cuh"\nvoid more(int* x, real* y) { sum<int><<<1, 1>>>(x, y, 9000); }\n'
CHANGES = {
    "the file": ("sum.cuh", FILES["sum.cuh"].replace("0.5", "0.5f")),
    "a header": ("inc/types.cuh", "typedef double real;\n"),
    "a header that goes": ("inc/types.cuh", None),
    "a check that goes": ("inc/check.cuh", ""),
    "a caller": ("run.cu", FILES["run.cu"].replace("128", "0")),
    "a file that becomes a caller": ("other.cu", INTEGERS),
    "a new caller": ("new.cu", INTEGERS),
}


@pytest.fixture
def scanned(here, monkeypatch):
    """The files that steps were really run on."""
    paths, scan = [], scanner.scan
    monkeypatch.setattr(scanner, "_WORTH_CACHING", 1)
    monkeypatch.setattr(scanner, "_BATCH", 1)
    monkeypatch.setattr(scanner, "scan", lambda *a, **k: paths.append(a[2]) or scan(*a, **k))
    here.write("r.yaml", CATALOGUE)
    for path, text in FILES.items():
        here.write(path, text)
    return paths


def outcome(*paths, **options):
    plan = api.plan("r.yaml", paths, **options)
    return api.diff(plan), as_data(api.check(plan))


def uncached(*paths, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanner, "_WORTH_CACHING", 1 << 40)
        return outcome(*paths, **options)


def change(repo, path, text):
    if text is None:
        (repo.root / path).unlink(missing_ok=True)
    else:
        repo.write(path, text)


def test_only_what_a_change_bears_on_is_scanned_again(here, scanned):
    files, first = here.files(), outcome()
    assert here.files() == files
    scanned.clear()
    assert (outcome(), scanned) == (first, [])
    here.write("other.cu", kernel(body="y[0] = y[1] * 0.1;"))
    second = outcome()
    assert "other.cu" in scanned and "run.cu" not in scanned
    assert first != second == uncached()


def test_the_kernels_of_a_file_are_listed_again_only_if_it_or_its_header_changes(here, scanned, monkeypatch):
    listed, entries = [], Reader.entries
    monkeypatch.setattr(
        Reader, "entries", lambda self: listed.append(self.unit.document.path) or entries(self)
    )
    here.write("r.yaml", "steps: [{recipe: launch-contract}]")
    here.write("make.cuh", "#define MAKE(n) __global__ void n##_f32(float* x) {}\n")
    here.write("made.cu", '#include "make.cuh"\nMAKE(fill)\n')
    here.write("use.cu", "void use(float* x) { fill_f32<<<1, 1>>>(x); }\n")
    first = outcome()
    assert "made.cu" in listed
    listed.clear()
    here.write("use.cu", "void use(float* x) { fill_f32<<<2, 1>>>(x); }\n")
    assert outcome() == first and "made.cu" not in listed
    here.write("make.cuh", "#define MAKE(n) __global__ void n##_f64(double* x) {}\n")
    assert first != outcome() == uncached()


def test_a_kernel_of_the_same_name_in_another_program_is_no_cause_to_scan_again(here, scanned):
    program = """// The kernel below clears rows.
__global__ void kernel(float* y, int cols) { y[blockIdx.x * cols] = 0; }
int main() { kernel<<<%d, 1>>>(0, 8); }
"""
    here.write("r.yaml", "steps: [{recipe: launch-contract}, {recipe: widen-indices}]")
    here.write("one.cu", program % 2)
    here.write("two.cu", program % 2)
    first = outcome()
    scanned.clear()
    here.write("two.cu", program % 3)
    assert outcome() == first and set(scanned) == {"two.cu"}
    here.write("two.cu", "__global__ void kernel(float*, int);\nvoid f(int n) { kernel<<<n, 1>>>(0, n); }\n")
    assert "one.cu" in outcome()[0] and outcome() == uncached()


def test_a_table_of_the_repository_matters_only_if_it_changes(here, scanned):
    here.write("r.yaml", "steps: [{recipe: launch-contract}]")
    maker = "#define MAKE(n) __global__ void n##_%s(float* x) { x[0] = %d; }\nMAKE(fill)\n"
    here.write("made.cu", maker % ("f32", 1))
    here.write("use.cu", "void use(float* x) { fill_f64<<<1, 1>>>(x); }\n")
    first = outcome()
    scanned.clear()
    here.write("made.cu", maker % ("f32", 2))
    assert outcome() == first and set(scanned) == {"made.cu"}
    here.write("made.cu", maker % ("f64", 2))
    assert first != outcome() == uncached()


def test_a_file_whose_name_is_not_utf_8_is_scanned(here, scanned):
    here.write("r.yaml", "steps: [{recipe: launch-contract}]")
    maker = b"#define MAKE(n) __global__ void n(float* x) {}\nMAKE(fill)\nvoid f() { fill<<<1, 1>>>(0); }\n"
    (here.root / os.fsdecode(b"caf\xe9.cu")).write_bytes(maker)
    assert not outcome()[1]["errors"] and outcome() == uncached()


def test_a_file_that_gains_the_words_of_a_step_is_scanned(here, scanned):
    here.write("late.cu", "int n;\n")
    first = outcome()
    here.write("late.cu", kernel(body="y[0] = y[1] * 0.1;"))
    assert first != outcome() == uncached()


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_elsewhere_is_seen(here, scanned, name):
    first = outcome("sum.cuh", "run.cu")
    change(here, *CHANGES[name])
    assert first != outcome("sum.cuh", "run.cu") == uncached("sum.cuh", "run.cu")


@pytest.mark.parametrize("batch", [1, 400])
def test_any_history_of_changes_and_partial_runs(here, scanned, monkeypatch, batch):
    monkeypatch.setattr(scanner, "_BATCH", batch)
    chance = random.Random(batch)
    for _ in range(20):
        change(here, *chance.choice([*CHANGES.values(), *FILES.items(), ("new.cu", None)]))
        paths = chance.choice([(), ("run.cu",), ("sum.cuh",)])
        assert outcome(*paths) == uncached(*paths)


def test_another_recipe_or_option_has_results_of_its_own(here, scanned):
    here.write("r.yaml", FAST_EXP)
    assert b"__expf" in os.fsencode(outcome()[0])
    assert not outcome(settings={"function": "sum"})[0]
    here.write("r.yaml", FAST_EXP.replace("__expf", "exp10f"))
    assert b"exp10f" in os.fsencode(outcome()[0])
    here.write("r.yaml", "steps: [{recipe: widen-accumulators}]")
    assert outcome() != outcome(settings={"variables": "a"}) == uncached(settings={"variables": "a"})


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data.replace(b"double", b"triple")])
def test_a_damaged_cache_is_ignored(scanned, cache_home, damage):
    first, records = outcome(), list(cache_home.glob("kernpatch/results/*"))
    assert records and all(file.stat().st_mode & 0o077 == 0 for file in records)
    for file in records:
        file.write_bytes(damage(file.read_bytes()))
    assert outcome() == first
    shutil.rmtree(cache_home)
    cache_home.touch()
    assert outcome() == first


def test_somebody_elses_codemod_always_runs(here, scanned):
    here.write(
        "mods/note/codemod.py",
        """
        from kernpatch import Codemod, Finding
        class Note(Codemod):
            name = "note"
            def run(self, document, context):
                yield Finding(document.site(0, open("note.txt").read()))
        """,
    )
    for text in ("one", "two"):
        here.write("note.txt", text)
        plan = api.plan("note", ["other.cu"], root=api.Repository(codemods=["mods"]))
        assert [note.message.strip() for note in plan.changes.findings] == [text]
