from collections import Counter
from random import Random

import pytest

from kernpatch import Project
from kernpatch.analysis.calls import calls
from kernpatch.analysis.facts import facts
from kernpatch.analysis.values import Frame, Solver, reachable
from kernpatch.model.snapshot import Snapshot

KEYS = "abcdefg"
CODE = b"__device__ int twice(int v) { return 2 * v; }\n__global__ void k(int n) { twice(n + 1); }\n"


@pytest.mark.parametrize("seed", range(40))
def test_the_solver_agrees_with_a_plain_search_and_asks_once(seed):
    random, asked = Random(seed), Counter()
    graph = {key: random.sample(KEYS, random.randrange(3)) for key in KEYS}
    true, questions = set(random.sample(KEYS, seed % 3)), random.choices(KEYS, k=30)

    def sources(key):
        asked[key] += 1
        return [*graph.get(key, ()), *[True] * (key in true)]

    solver = Solver(sources)
    for key, other in zip(questions, reversed(questions), strict=True):
        ahead = reachable([key], graph)
        holds = not true.isdisjoint(ahead)
        assert solver.holds(key) == holds
        cycle = other in ahead and key in reachable([other], graph)
        assert solver.in_one_cycle(key, other) == (cycle and not holds)
    assert set(asked.values()) == {1}


def test_a_long_chain_needs_no_recursion():
    assert Solver(lambda key: [key - 1 if key > 2 else True]).holds(50_000)


def test_a_frame_joins_a_call_to_its_callee():
    project = Project(Snapshot.of({"a.cu": CODE}))
    document = project.document("a.cu")
    outer = Frame(project, document.functions[1])
    inner = outer.enter(next(calls(document, "twice")))
    frame, given = inner.argument(inner.types.scopes.variables[0])
    assert frame is outer and given.text == "n + 1"
    assert [value.text for _, value in inner.results()] == ["2 * v"]


def test_facts_last_as_long_as_the_documents():
    project = Project(Snapshot.of({"a.cu": CODE}))
    function = project.document("a.cu").functions[0]
    first = facts(project, function)
    assert facts(project, function) is first
    project.release()
    assert facts(project, function) is not first
