import pytest

from kernpatch.analysis.macros import Units
from kernpatch.model.snapshot import Snapshot
from kernpatch.preprocess.conditions import holds
from kernpatch.preprocess.tokens import lex, words
from kernpatch.syntax.project import Project

SETTINGS = {"ZERO": 0, "TWO": 2, "SOME": "defined", "NONE": "undefined"}


@pytest.mark.parametrize(
    ("directive", "answer"),
    [
        ("ifdef ZERO", True),
        ("ifndef SOME", False),
        ("ifdef OPEN", None),
        ("else", True),
        ("if SOME", None),
        ("if NONE == 0 && !defined NONE", True),
        ("if OPEN > 3 && TWO < 2", False),
        ("if OPEN(1, (2)) || TWO", True),
        ("if TWO && OPEN == 5", None),
        ("if !defined(OPEN) || ZERO", None),
        ("elif OPEN ? TWO : 2", True),
        ("elif OPEN ? TWO : ZERO", None),
        ("if TWO +", None),
        ("if defined", None),
    ],
)
def test_a_condition_is_met_or_not_or_open(directive, answer):
    keyword, *condition = words(lex(directive))
    assert holds(keyword, condition, lambda name: SETTINGS.get(name, "unknown")) is answer


@pytest.mark.parametrize(
    ("condition", "taken"),
    [
        ("defined(A) || defined(B)", False),
        ("SUM * 2 == 3", True),
        ("TWICE(SUM) == 3", False),
        ("LATER", False),
        ("!defined(__CUDACC__)", False),
        ("defined(CUDART_VERSION) && CUDART_VERSION >= 11000", True),
        ("defined(A) && __CUDA_ARCH__ >= 800", False),
    ],
)
def test_the_arm_of_a_build_that_defines_nothing(condition, taken):
    macros = "#define SUM 1 + 1\n#define TWICE(x) 2 * (x)\n"
    code = f"{macros}#if {condition}\nint first;\n#else\nint second;\n#endif\n#define LATER 1\n"
    project = Project(Snapshot.of({"k.cu": code.encode()}))
    unit = project.index(Units).of(project.document("k.cu"))
    assert [unit.compiles(unit, code.index(name)) for name in ("first", "second")] == [taken, not taken]
