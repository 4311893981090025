"""A failing verdict shows the input that it rests on, and can save it."""

import pytest
import yaml

from support.judging import edited

CLIP = """
__global__ void clip(const float* x, float* y, int n, float top) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  y[i] = x[i] > 37.5f ? top : x[i];
}
void run(const float* x, float* y, int n, float top) { clip<<<(n + 63) / 64, 64>>>(x, y, n, top); }
"""
TIE = ("> 37.5f", ">= 37.5f")
VALIDATE = ("validate", "--backend", "cpu")


def change(repo, *pairs, source=CLIP):
    repo.write("k.cu", source)
    repo.commit()
    repo.write("k.cu", edited(source, *pairs))


def row_of(repo, *arguments):
    done = repo.run(*VALIDATE, "--format", "json", *arguments)
    (row,) = done.json["validation"]
    return done.code, row


def test_a_witness_is_small_and_shows_in_every_format(repo):
    change(repo, *TIE)
    code, row = row_of(repo)
    witness = row["witness"]
    assert (code, row["verdict"]) == (1, "different")
    assert witness["launch"]["grid"] == [1, 1, 1] and witness["inputs"]["n"] <= 2
    assert (witness["before"], witness["path"], witness["line"]) == ("37.5", "k.cu", 4)
    assert float(witness["after"]) == pytest.approx(witness["inputs"]["top"])
    for shown in (repo.run(*VALIDATE, "--report", "page.html").out, repo.read("page.html")):
        assert all(
            part in shown for part in ("witness", witness["inputs"]["x"], witness["element"], "k.cu:4")
        ), shown


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pairs", "verdict"),
    [
        (TIE, "different"),
        (("i >= n", "i > n"), "fault"),
        ((": x[i]", ": x[i] * x[i] / x[i]"), "regressed"),
        (("(n + 63) / 64", "n / 64 + (n < 64)"), "different"),
        (("const int i", "const unsigned short i"), "different"),
        (("(n + 63) / 64, 64", "1, n"), "fault"),
    ],
)
def test_a_saved_witness_fails_again_and_passes_once_the_edit_is_mended(repo, pairs, verdict):
    change(repo, *pairs)
    assert row_of(repo, "--write-spec", "saved.yaml")[1]["verdict"] == verdict
    entries = yaml.safe_load(repo.read("saved.yaml"))["validate"]
    witnesses = [it for it in entries if [case["name"] for case in it["cases"]] == ["witness"]]
    repo.write("witness.yaml", yaml.safe_dump({"validate": witnesses}))
    code, row = row_of(repo, "--spec", "witness.yaml")
    assert (code, row["cases"][0]["name"], row["cases"][0]["verdict"]) == (1, "witness", verdict)
    if "64" not in pairs[0]:  # a spec keeps the launch that it states
        repo.write("k.cu", edited(CLIP, "x[i] > 37.5f", "__ldg(x + i) > 37.5f"))
        assert row_of(repo, "--spec", "saved.yaml")[0] == 0


@pytest.mark.slow
def test_an_unusual_witness_fails_only_under_strict(repo):
    change(
        repo,
        "k / 2",
        "k >> 1",
        source=edited(
            CLIP, "float top", "int k", "n, top", "n, k", "x[i] > 37.5f ? top : x[i]", "x[i] + (k / 2)"
        ),
    )
    code, row = row_of(repo)
    assert (code, row["verdict"]) == (0, "equivalent")
    assert row["witness"]["inputs"]["k"] < 0
    assert "`k`" in row["witness"]["unusual"]
    assert row_of(repo, "--strict")[0] == 1
