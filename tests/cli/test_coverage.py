"""A run says what it looked at, and never passes for what it could not."""

import pytest

from kernpatch import api
from kernpatch.engine import scanner
from kernpatch.syntax.limits import MAX_BYTES

HOST = "void stop() { cudaThreadExit(); }\n"
LAUNCHES = """
__global__ void k(float* y) {}
#define RUN(kernel) kernel<<<1, 1>>>(y)
void run(float* y, void (**table)(float*)) {
  k<<<1, 1>>>(y);  // k<<<2, 2>>>(y);
  RUN(k);
  puts("k<<<1, 1>>>");
  table[0]<<<1, 1>>>(y);
  elsewhere<<<1, 1>>>(y);
}
"""


@pytest.mark.parametrize(
    "make",
    [lambda: HOST.encode("utf-16"), lambda: b" " * MAX_BYTES["cuda"] + b"  " + HOST.encode()],
    ids=["utf-16", "huge"],
)
def test_check_fails_over_a_file_that_it_could_not_read(repo, make):
    repo.write("a.cu", make())
    repo.write("b.cu", "int b;\n")
    done = repo.run("check", "cuda-thread-api")
    assert done.code == 1 and "a.cu:1" in done.out and "1 of 2 files read" in done.out
    assert "Nothing to change in the files that were read" in done.out
    assert "a.cu:1" in repo.run("check", "cuda-thread-api", "--quiet").out


def test_a_crash_in_a_codemod_is_a_failure_of_the_tool(repo):
    repo.write("a.cu", HOST)
    repo.write(
        "rules/broken.py",
        """
        from kernpatch import Codemod

        class Broken(Codemod):
            name = "broken"

            def run(self, document, context):
                yield {}["missing"]
        """,
    )
    done = repo.run("check", "broken", "a.cu", "--codemods", "rules", "--format", "sarif")
    assert (done.code, done.json["runs"][0]["invocations"][0]["executionSuccessful"]) == (2, False)
    assert "`broken` crashed on a.cu" in done.err


def test_git_decides_which_files_are_the_projects(here):
    for path in ("src/build/a.cu", "out/forced.cu"):
        here.write(path, HOST)
    here.commit()
    for path in ("build/b.cu", "out/made.cu", "scratch/c.cu", "src/build/new.cu"):
        here.write(path, HOST)
    here.write(".gitignore", "out/\n")
    here.git("config", "core.excludesFile", here.write(".git/mine", "scratch/\n"))
    found = api.plan("cuda-thread-api").changes.files
    assert list(found) == ["out/forced.cu", "src/build/a.cu", "src/build/new.cu"]


def test_launches_that_are_tied_to_no_kernel_are_listed(repo):
    repo.write("a.cu", LAUNCHES)
    out = repo.run("check", "launch-contract", "--verbose").out
    assert (
        "2 of 4 launches tied to a kernel" in out and "a.cu:8: launch-contract: no kernel `elsewhere`" in out
    )
    files, launches = repo.run("check", "launch-contract", "--format", "json").json["coverage"]
    assert (files["covered"], launches["total"], [gap["line"] for gap in launches["gaps"]]) == (1, 4, [7, 8])


def test_a_pattern_does_not_look_for_launches(here):
    here.write("a.cu", LAUNCHES + HOST)
    assert {it.subject for it in api.plan("cuda-thread-api").changes.coverage} == {"files read"}


def test_coverage_comes_back_from_workers_and_from_the_cache(here, monkeypatch, cache_home):
    for number in range(3):
        here.write(f"a{number}.cu", LAUNCHES + "// padding\n" * 6000)
    here.write("wide.cu", HOST.encode("utf-16"))
    monkeypatch.setattr(scanner, "_worth_starting", lambda size: 2)
    cold = api.plan("launch-contract").changes.coverage
    assert [(it.covered, it.total) for it in cold] == [(3, 4), (6, 12)] and any(cache_home.rglob("results/*"))
    monkeypatch.setattr(scanner, "scan", None)
    assert api.plan("launch-contract").changes.coverage == cold
