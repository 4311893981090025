"""What the body of an error-check macro allows its users to do."""

import re

from kernpatch.analysis.macros import Define
from kernpatch.analysis.text import define_code

_ONE_STATEMENT = re.compile(r"do\b.*\bwhile\s*\([^()]*\)|(?!if\b)[\w:(][^;{}]*", re.DOTALL)
_LOCAL = re.compile(r"\b(?:cudaError(?:_t)?|auto|int|hipError_t)\s+(?:const\s+)?(\w+)\s*[={(;]")
_NOT_HANDLERS = re.compile(r"cuda[A-Z](?!heck|ssert).*|if|while|switch|return|sizeof|void|f?printf|puts")


def is_one_statement(macro: Define) -> bool:
    """Whether `if (a) MACRO(x); else` compiles."""
    return _ONE_STATEMENT.fullmatch(define_code(macro)) is not None


def locals_of(macro: Define) -> set[str]:
    return set(_LOCAL.findall(define_code(macro)))


def leans_on_caller(macro: Define) -> bool:
    """Whether it jumps, or keeps the status in a variable that its user declares."""
    assigned = re.findall(rf"(\w+)\s*=\s*{_argument(macro)}", define_code(macro))
    return bool(macro.words & {"return", "goto"} or set(assigned) - locals_of(macro))


def runs_argument_once(macro: Define) -> bool:
    """In every build, and declaring nothing that a second use would declare again."""
    if len(macro.parameters or ()) != 1:
        return False
    code = re.sub(r"#\s*\w+", "", define_code(macro))
    asserted = re.search(rf"\bassert\s*\([^;]*{_argument(macro)}", code)  # NDEBUG would drop the call
    declares = re.match(r"(const\s+)?(cudaError(_t)?|auto)\s", code)
    return len(re.findall(_argument(macro), code)) == 1 and not asserted and not declares


def takes_a_status(macro: Define) -> bool:
    """Whether the argument is the status, and not a pointer to free or a message to print."""
    value, code = _argument(macro), define_code(macro)
    kept = rf"(cudaError(_t)?|auto)\s+(const\s+)?\w+\s*[={{(]\s*{value}"
    compared = rf"{value}\s*[!=]=\s*cudaSuccess|cudaSuccess\s*[!=]=\s*{value}"
    passed = re.search(rf"(\w+)\s*\(\s*{value}\s*[,)]", code)
    return bool(re.search(f"{kept}|{compared}", code) or (passed and not _NOT_HANDLERS.fullmatch(passed[1])))


def _argument(macro: Define) -> str:
    """A regex for the first parameter, in any parentheses."""
    name = (macro.parameters or ("...",))[0].removesuffix("...") or "__VA_ARGS__"
    return rf"\(*\s*\b{name}\b\s*\)*"
