"""Seeded mutations of awkward code: nothing raises, and the trees stay sound."""

import random
import re

import pytest

from kernpatch.syntax.damage import new_damage
from support.trees import assert_sound, document, edited

SEEDS = {
    "cuda": """#include <a>
#define OP(T, N) extern "C" __global__ void k_##N(T* p) { \\
  p[0] = (T)(#N[0]); }
OP(unsigned int, u)
namespace n { template <class T> struct __align__(8) S { HOST_DEVICE T f(T* RESTRICT a) { dim3 g(n, m);
#if A
if (i < n && j > -1) {
#else
LOOP(i, n) { y = (A::b) * c;
#endif
k<<<g, 1>>>("s" STR(x), '}', R"(r)"); run([=] __device__ () { CHECK(a; b) }); /* c */ } } }; }
""",
    "rust": r"""mod m { impl<'a> S { fn f(&self) { assert!(g(vec![1; n]), "{}", '}'); json!({"a": h(1)}); // c
let k = format!("#define A \\\n 1\n__global__ void {n}() {{ p(\"a\\n\"); }}"); } } }
macro_rules! m { ($($a:expr),*) => { $(g($a);)* } } const K: &str = r#"__device__ int f() { }"#;
""",
    "python": r'''import a.b as c
class A(B):
    @d
    def f(self, x=(1,)):  # c
        return [c.g(i) for i in x], f"{x!r} {{"
k = ("__global__ void k() {\n" f'g({n}, \"s\\\"\"); }}' r"""
#define M \
  1""")
''',
}
NOISE = [
    *"{}()[]<>;,\"'\\#\n\t*&:=é",
    "\r\n",
    "/*",
    "//",
    "##",
    "\n#if 0\n",
    "\n#else\n",
    "\n#endif\n",
    "\n#define ",
    "MACRO",
    '"""',
    "\udcff",
    "a;" * 350,
]


def mutated(code, chance):
    tokens = re.findall(r"\w+|\s+|.", code)
    for _ in range(chance.randint(1, 5)):
        at, other = chance.randrange(len(tokens)), chance.randrange(len(tokens))
        tokens[at : at + chance.randint(0, 3)] = chance.choice(
            [[], [chance.choice(NOISE)], tokens[other : other + 6]]
        )
    return "".join(tokens)


def fuzz(language, seeds):
    for seed in seeds:
        chance = random.Random(seed)
        parsed = document(mutated(SEEDS[language], chance), language)
        assert_sound(parsed)
        assert new_damage(parsed, edited(parsed), []) is None
        at = chance.randrange(len(parsed.source.data))
        same = parsed.edit(at, at, "")
        assert new_damage(parsed, edited(parsed, same), [same]) is None, seed


@pytest.mark.parametrize("language", SEEDS)
def test_a_short_run(language):
    assert not document(SEEDS[language], language).unparsed
    fuzz(language, [*range(80), 202])


@pytest.mark.slow
@pytest.mark.parametrize("language", SEEDS)
def test_a_long_run(language):
    fuzz(language, range(80, 700))
