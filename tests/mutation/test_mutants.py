"""No wrong edit passes and no harmless one fails, with the fixtures' specs and without them."""

import difflib
import os
import shutil

import pytest

from kernpatch import api
from kernpatch.model.verdict import PRECEDENCE, UNPROVEN
from support.mutants import FIXTURES, HARMLESS, WRONG, generate

EVERY = bool(os.environ.get("KERNPATCH_ALL_MUTANTS"))
WRONG_EDITS = generate(WRONG, None if EVERY else 16)
HARMLESS_EDITS = generate(HARMLESS, None if EVERY else 4)
MODES = ("spec", "inferred")

# Wrong edits that change no result. They are run too, and must not be said to compute something else.
CANNOT_MATTER = {
    "layernorm:23 lost guard: `means[row] = mean;`": "the butterfly leaves the same mean in every lane",
    "layernorm:2 off by one: `for (int offset = 16 + 1; offset > 0; offset /= 2) "
    "value += __shfl_xor_sync(0xffffffff, value, offset);`": "the masks 17, 8, 4, 2 and 1 also reach every lane once",
}


def sampled(mutants, *kinds):
    """All are slow but the first edit of the transpose, a quick kernel, of each of these kinds."""
    quick = [
        next(it for it in mutants if (it.kind, it.subject.name) == (kind, "transpose")) for kind in kinds
    ]
    return [pytest.param(it, id=it.name, marks=[] if it in quick else [pytest.mark.slow]) for it in mutants]


@pytest.fixture(scope="module")
def fixtures(tmp_path_factory):
    """Copies, whose compile caches all edits share."""
    folder = tmp_path_factory.mktemp("mutation").resolve()
    for name in {mutant.subject.fixture for mutant in WRONG_EDITS}:
        shutil.copytree(FIXTURES / name, folder / name, ignore=shutil.ignore_patterns("target", ".kernpatch"))
    return folder


@pytest.fixture
def judged(fixtures, tmp_path, record_property):
    def judge(mutant, group):
        """For each mode, the verdict that decides and every row's reason."""
        subject, patch = mutant.subject, tmp_path / "edit.patch"
        versions = subject.text.splitlines(keepends=True), mutant.text.splitlines(keepends=True)
        patch.write_text("".join(difflib.unified_diff(*versions, f"a/{subject.path}", f"b/{subject.path}")))
        root = fixtures / subject.fixture
        outcomes = {}
        for mode in MODES:
            spec = root / subject.spec if mode == "spec" else None
            rows = api.validate_change(patch=patch, spec=spec, root=root, backend="cpu").validation
            reasons = "; ".join(f"{row.kernel} is {row.verdict}: {row.reason}" for row in rows)
            # An edit that does not compile, or a kernel that did not run, would test nothing.
            assert "does not compile" not in reasons and all(row.verdict != "skipped" for row in rows), (
                reasons
            )
            worst = min(rows, key=gravity, default=None)
            outcomes[mode] = (worst.verdict if worst else "identical", reasons)
            record_property("mutation", (group, mutant.kind, mode, outcomes[mode][0]))
        return outcomes

    return judge


def gravity(row):
    return not row.fails(strict=False), not row.fails(strict=True), PRECEDENCE.index(row.verdict)


@pytest.mark.parametrize("mutant", sampled(WRONG_EDITS, "lost barrier", "dropped tail"))
def test_a_wrong_edit_does_not_pass(judged, mutant):
    if mutant.name in CANNOT_MATTER:
        outcomes = judged(mutant, "cannot matter")
        assert all(verdict not in ("different", "regressed") for verdict, _ in outcomes.values()), outcomes
    else:
        outcomes = judged(mutant, "wrong")
        stopped = ("fault", "different", "regressed", *UNPROVEN)
        assert all(verdict in stopped for verdict, _ in outcomes.values()), outcomes


@pytest.mark.parametrize("mutant", sampled(HARMLESS_EDITS))
def test_a_harmless_edit_passes(judged, mutant):
    outcomes = judged(mutant, "harmless")
    assert all(
        verdict in ("identical", "equivalent", "improved", "fixed") for verdict, _ in outcomes.values()
    ), outcomes


def test_there_are_enough_edits_of_every_kind():
    assert len([it for it in WRONG_EDITS if it.name not in CANNOT_MATTER]) >= 100
    assert len(HARMLESS_EDITS) >= 30
    assert {it.kind for it in (*WRONG_EDITS, *HARMLESS_EDITS)} == {*WRONG, *HARMLESS}
    assert CANNOT_MATTER.keys() <= {it.name for it in generate(WRONG)}
