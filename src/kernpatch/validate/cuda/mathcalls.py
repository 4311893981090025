"""Math functions, called through wrappers so that line information tells their branches from the kernel's own."""

from functools import lru_cache
from itertools import pairwise

from kernpatch.preprocess.tokens import Token, Tokens, is_name, text_at
from kernpatch.syntax.tokens import word_set
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.cuda.source.headers import STAND_IN
from kernpatch.validate.cuda.source.unit import Cut

HEADER = f"{STAND_IN}/math.h"
_PREFIX = "_kp_math_"
# Those that treat ranges of their arguments apart.
_BRANCHING = word_set(
    "acos acosh asin asinh atan atan2 atanh cbrt cos cosh cospi erf erfc erfcinv erfcx erfinv exp exp10 exp2 "
    "expm1 fmod frexp hypot ldexp lgamma llround log log10 log1p log2 lround modf normcdf normcdfinv pow rcbrt "
    "remainder rhypot round scalbn sin sincos sincospi sinh sinpi tan tanh tgamma"
)


def wrappable(cut: Cut) -> frozenset[str]:
    """The math functions that the cut calls, where that name can mean nothing else."""
    return frozenset(name for name in cut.uses if {name, name.removesuffix("f")} & _BRANCHING) - own_names(
        cut
    )


def own_names(cut: Cut) -> set[str]:
    """The names that the project's code declares, or uses other than in a call."""
    return set[str]().union(*map(_own_names, cut.own))


@lru_cache(maxsize=4096)
def _own_names(declaration: Declaration) -> frozenset[str]:
    taken = {name.text for name, after in pairwise(declaration.tokens) if after.text != "("}
    waiting = [declaration]
    while waiting:
        found = waiting.pop()
        taken.update(found.names)
        waiting += found.members()
    return frozenset(taken)


def wrappers(names: frozenset[str]) -> str:
    return "\n".join(
        f"template <class... A> __device__ __forceinline__ auto {_PREFIX}{name}(A... a) "
        f"-> decltype({name}(a...)) {{ return {name}(a...); }}"
        for name in sorted(names)
    )


def wrapped(tokens: Tokens, names: frozenset[str]) -> list[Token]:
    out: list[Token] = []
    for at, token in enumerate(tokens):
        if token.text in names and text_at(tokens, at + 1) == "(" and not token.path.startswith(STAND_IN):
            before = [text_at(tokens, at - back) for back in (1, 2, 3)]
            if before[:2] == ["::", "std"] and before[2] != "::":
                del out[-2]
                token = token.but(_PREFIX + token.text)
            elif before[0] not in (".", "->") and not (before[0] == "::" and _qualifies(before[1])):
                token = token.but(_PREFIX + token.text)
        out.append(token)
    return out


def _qualifies(text: str) -> bool:
    return text == ">" or (is_name(text) and text != "return")
