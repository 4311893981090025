"""The table from observations to verdicts, with no compiler."""

from itertools import permutations
from typing import get_args

import pytest

from kernpatch.validate.judge.rules import RULES, decide
from kernpatch.validate.observation import Kind, Observation


def test_every_kind_of_observation_has_a_rule():
    assert {rule.kind for rule in RULES} == {*get_args(Kind)}


@pytest.mark.parametrize(
    ("kinds", "verdict"),
    [
        ("", "inconclusive"),
        ("same", "identical"),
        ("same rounding", "equivalent"),
        ("same unusual", "equivalent"),
        ("rounding better", "improved"),
        ("better mended", "fixed"),
        ("better worse", "regressed"),
        ("spoiled mended", "regressed"),
        ("differs worse", "different"),
        ("differs mended", "different"),
        ("miss corrected", "different"),
        ("fault differs mended", "fault"),
        ("same gap", "inconclusive"),
        ("better mended gap", "inconclusive"),
        ("differs gap", "different"),
        ("same unrunnable", "skipped"),
        ("unclear", "inconclusive"),
        ("same unclear unsupported", "identical"),
        ("unsupported", "skipped"),
        ("new same", "new"),
        ("new gap", "inconclusive"),
        ("new fault", "fault"),
    ],
)
def test_the_order_of_observations_does_not_matter(kinds, verdict):
    for order in permutations(kinds.split()):
        assert decide([Observation(kind) for kind in order])[0] == verdict


def test_a_correction_excuses_only_the_differences_that_it_explains():
    corrected = Observation("corrected")
    assert decide([corrected, Observation("differs", by_design=True)])[0] == "fixed"
    assert decide([corrected, Observation("differs")])[0] == "different"
    assert decide([Observation("differs", by_design=True)])[0] == "different"


def test_a_case_is_judged_by_its_own_observations():
    seen = [Observation("same", case="small"), Observation("fault", "it crashes", "large")]
    assert decide(seen, "small")[0] == "identical"
    assert decide(seen) == decide(seen, "large") == ("fault", seen[1])
