import shutil
import subprocess

import pytest

from kernpatch.preprocess.tokens import lex, words
from kernpatch.validate.cuda import BuildError, BuildOptions
from support.building import builder

CASES = [
    "#define f(x) x * f(x)\n#define g f\ng(g(2)) f",
    "#define CAT(a, b) a##b\n#define X 1\n#define XY 2\nCAT(X, Y) CAT(, X) CAT(X, ) CAT(,) CAT(1, e5f) CAT(<, =)",
    "#define CAT(a, b, c) k a##b##c\nCAT(x,,z) CAT(,,z) CAT(,,)",
    '#define S(x) #x\n#define T(x) S(x)\n#define N 4\nS(N) T(N) S( a  + "q\\n" ) T(__LINE__)',
    "#define P(f, ...) p(f, ##__VA_ARGS__)\nP(1) P(1, 2, (3, 4))",
    "#define P(f, rest...) p(f, rest)\nP(1, 2, 3)",
    "#define P(f, ...) p(f __VA_OPT__(, (x)) __VA_ARGS__)\nP(1) P(1, 2)",
    "#define A B\n#define B A\nA B",
    "#define F(x) [x]\nF\n(1) F + F(\n#if 1\n2\n#else\n3\n#endif\n)",
    "#define EMPTY\n#define CALL(f) f EMPTY (1)\n#define G(x) x + 1\nCALL(G)",
    "#define V (2)\n#define W(x) x\nV W(V) W(W)(3)",
    "#define L a /* one\ntwo */ b \\\r\n c // d\nL e",
    "#if defined(A) || (1 << 3) % 5 == 3 && !B\nyes\n#elif 1 / 0\nno\n#endif",
    "#define HAS defined(Q)\n#define Q\n#if HAS && 'a' == 97 && 010 == 8 && -7 / 2 == -3 && (0 "
    "? 1 : 0x10UL) == 16\nyes\n#endif",
    "#if 0\n#if broken(\n#else\nno\n#endif\n#elif 0\nno\n#else\nyes\n#endif",
    "#define X 1\n#undef X\n#ifndef X\nX\n#endif\n#if __has_include(<no/such.h>)\nno\n#endif",
    "#define true 1\n#define Z 0\n#if defined true && defined Z && defined(__has_include)\nyes\n#endif",
]


@pytest.mark.skipif(shutil.which("cpp") is None, reason="cpp is not installed")
@pytest.mark.parametrize("code", CASES)
def test_the_result_is_that_of_cpp(code):
    expected = subprocess.run(
        ["cpp", "-P"], input=code + "\n", capture_output=True, text=True, check=True
    ).stdout
    (unit,) = builder(code).units("k.cu", BuildOptions())
    assert words(unit.preprocessed.tokens) == words(lex(expected))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("\n\n#if 1\nx", "k.cu:2: `#if` without `#endif`"),
        ("#else", "k.cu:1: `#else` without `#if`"),
        ("#if 1 +\n#endif", "k.cu:1: cannot evaluate `#if 1 +`"),
        ('#include "k.cu"', "includes itself"),
    ],
)
def test_bad_directives_are_named(code, message):
    with pytest.raises(BuildError) as caught:
        builder(code).units("k.cu", BuildOptions())
    assert message in caught.value.message
