"""Whether an `#if` arm is compiled for a given toolkit."""

import re
from collections.abc import Mapping
from itertools import product

from kernpatch import Arm, Conditional, Document
from kernpatch.analysis.arms import arms_around
from kernpatch.analysis.launches import evaluate

_HIP = re.compile("HIP|ROCM|AMD")
_MAX_UNKNOWN = 5
_PYTHON = {"&&": " and ", "||": " or ", "!": " not "}
_CUDA_13 = {
    "CUDA_VERSION": 13000,
    "CUDART_VERSION": 13000,
    "__CUDACC_VER_MAJOR__": 13,
    "__CUDACC_VER_MINOR__": 0,
}
_CUDA_13 |= {"CUB_VERSION": 300000, "THRUST_VERSION": 300000, "CCCL_VERSION": 3000000, "__CUDACC__": 1}
_CUDA_13 |= {f"{library}_MAJOR_VERSION": 3 for library in ("CUB", "THRUST", "CCCL")}


def excludes_cuda_13(document: Document, offset: int) -> str | None:
    """The condition that keeps CUDA 13 from compiling `offset`, if there is one."""
    return _excluding(document, offset, _CUDA_13, hip=0)


def excludes_hip(document: Document, offset: int) -> bool:
    return _excluding(document, offset, {}, hip=1) is not None


def _excluding(document: Document, offset: int, known: Mapping[str, int], hip: int) -> str | None:
    for conditional, own in arms_around(document, offset):
        for arm in conditional.arms:
            if _outcomes(arm, {**_flags(document, arm, known, hip), **known}, hip) == {arm is not own}:
                return f"#{arm.keyword} {arm.condition}"
            if arm is own:
                break
    return None


def _flags(document: Document, arm: Arm, known: Mapping[str, int], hip: int) -> dict[str, int]:
    """The file's own switches in a condition, such as `USE_THRUST`, where the toolkit alone sets them."""
    by_value = arm.keyword in ("if", "elif") and "defined" not in arm.condition
    words, found = set(re.findall(r"\w+", arm.condition)), {}
    for macro in (m for m in document.macros if m.name in words and m.span[0] < arm.directive[0]):
        around = list(arms_around(document, macro.span[0]))
        value = document.text(*macro.body_span).strip() if by_value else "1"
        if around and value.isdigit() and all(_is_taken(own, whole, known, hip) for whole, own in around):
            found[macro.name] = int(value)
    return found


def _is_taken(own: Arm, conditional: Conditional, known: Mapping[str, int], hip: int) -> bool:
    arms = conditional.arms[: list(conditional.arms).index(own) + 1]
    return all(_outcomes(arm, known, hip) == {arm is own} for arm in arms)


def _outcomes(arm: Arm, known: Mapping[str, int], hip: int) -> set[bool]:
    """What its condition can come to, whatever the other macros are."""
    text = re.sub(r"\bdefined\b", "", arm.condition) if arm.keyword != "else" else "1"
    text = re.sub(
        r"&&|\|\||!(?!=)", lambda found: _PYTHON[found[0]], re.sub(r"(?<=\d)['L](?=\W|\d|$)", "", text)
    )
    text = f"not ({text})" if arm.keyword == "ifndef" else text.strip()
    names = set(re.findall(r"\b[A-Za-z_]\w*", text)) - {"and", "or", "not"}
    values = {**known, **{name: hip for name in names if _HIP.search(name) and "VERSION" not in name}}
    unknown = sorted(names - set(values))
    if len(unknown) > _MAX_UNKNOWN or (unknown and re.search("[<>=]", text) and not names & set(values)):
        return {False, True}
    try:
        guesses = product((0, 10**9), repeat=len(unknown))
        return {bool(evaluate(text, values | dict(zip(unknown, guess, strict=True)))) for guess in guesses}
    except ValueError:
        return {False, True}
