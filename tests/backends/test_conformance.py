"""The CPU backend against results recorded on a GPU by record_conformance.py."""

import pytest

from kernpatch.validate.backends.cpu.backend import CpuBackend
from kernpatch.validate.backends.cpu.isa import RULES, find_rule
from kernpatch.validate.backends.cpu.translate import translate
from kernpatch.validate.backends.ptx.model import Form
from support.conformance import suite
from support.conformance.cases import all_cases
from support.conformance.fragments import fragments


@pytest.fixture(scope="module")
def recorded():
    return suite.load()


@pytest.fixture(scope="module")
def cases(recorded):
    known = all_cases()
    return [known[name] for name in recorded]


@pytest.fixture(scope="module")
def sample(cases):
    """One opcode of each name in each rule, and every fourth written fragment."""
    written = {name for name, *_ in fragments()}
    chosen = {}
    for case in cases:
        if case.name not in written:
            chosen[find_rule(case.name, len(case.inputs) + 1)[0], Form.of(case.name).name] = case
    return [*chosen.values(), *[case for case in cases if case.name in written][::4]]


def test_every_rule_has_a_recorded_case(cases):
    program = translate(suite.build(cases).ptx, "cases")
    assert not program.unsupported
    assert [rule.pattern for rule in RULES if rule not in program.rules] == []


def test_a_sample_matches_the_recording(cpu, sample, recorded):
    assert suite.disagreements(sample, suite.run(cpu, sample), recorded) == []


def test_one_wrong_bit_is_noticed(cpu, cases, recorded):
    chosen = [case for case in cases if case.name in ("fma.rm.f32", "ex2.approx.f32")]
    results = suite.run(cpu, chosen)
    results["fma.rm.f32"][700] ^= 1
    results["ex2.approx.f32"][2] += 4
    assert len(suite.disagreements(chosen, results, recorded)) == 2


@pytest.mark.slow
def test_every_case_matches_the_recording(backend, cases, recorded):
    assert suite.disagreements(cases, suite.run(backend, cases), recorded) == []


@pytest.mark.slow
def test_the_runtime_without_assembly(monkeypatch, sample, recorded):
    """What processors other than x86-64 run."""
    monkeypatch.setenv("CC", "cc -DPORTABLE")
    assert suite.disagreements(sample, suite.run(CpuBackend(), sample), recorded) == []
