"""What a macro or function does with a CUDA status, and what a checking macro's body allows its users."""

import re

from kernpatch.analysis.facts import remembered, unit_of
from kernpatch.analysis.macros import Define
from kernpatch.analysis.mentions import defined_elsewhere
from kernpatch.analysis.symbols import Symbols
from kernpatch.analysis.text import body_code, define_code
from kernpatch.preprocess.tokens import spell
from kernpatch.syntax.document import Document
from kernpatch.syntax.project import Project

RUNTIME_CALL = (
    r"cuda(?:Malloc|Free|Mem(?:cpy|set|Get|Pool|Prefetch|Advise|Range)|Device[A-Z]|Stream[A-Z]|Event[A-Z]"
    r"|[SG]etDevice|GetSymbol|GetLastError|PeekAtLastError|Func[SG]et|Graph|Host(?:Alloc|Reg|Unreg|Get)|Launch"
    r"|Occupancy|Ipc|(?:Unb|B)indTexture|(?:Create|Destroy)(?:Texture|Surface)Object|PointerGet|Profiler"
    r"|Thread(?:Sync|Exit)|(?:Driver|Runtime)GetVersion)[A-Za-z0-9]*"
)
LAST_ERROR = frozenset({"cudaGetLastError", "cudaPeekAtLastError", "hipGetLastError"})
TORCH_LAUNCH = "C10_CUDA_KERNEL_LAUNCH_CHECK"
_LIBRARY_READERS = re.compile(
    r"\w*CUDA_KERNEL_LAUNCH_CHECK|(get|print)LastCudaError|(RAFT|CUDF)_CHECK_CUDA|CUDA_POST_KERNEL_CHECK"
    r"|CUTE_CHECK_LAST|CUT_CHECK_ERROR"
)
_CLEARED = re.compile(r"(?<=[;{})])\s*cudaGetLastError\s*\(\s*\)\s*;")
CHECK_WORD = re.compile("(?i)che?c?k|err|assert|handle|sync|post|safe")
IGNORING = re.compile("(?i)ignore|unused|discard|handled|clear|suppress|expect_(ne|fail|err)")
_KEYWORDS = ("if", "for", "while", "switch", "return", "sizeof", "printf", "fprintf", "exit", "assert")
_MAX_CHECK_LENGTH = 4000  # characters; a longer function does something else
_DEPTH = 3  # of macros and functions that call each other
STATUS_WORDS = {"cudaSuccess", "cudaGetErrorString", "cudaGetErrorName", "cudaError_t", "cudaError"}
STATUS_WORDS |= {"C10_CUDA_CHECK", "AT_CUDA_CHECK"}
_ONE_STATEMENT = re.compile(r"do\b.*\bwhile\s*\([^()]*\)|(?!if\b)[\w:(][^;{}]*", re.DOTALL)
_LOCAL = re.compile(r"\b(?:cudaError(?:_t)?|auto|int|bool|\w+_t|CUresult)\s+(?:const\s+)?(\w+)\s*[={(;]")
_NOT_HANDLERS = re.compile(r"cuda[A-Z](?!heck|ssert).*|if|while|switch|return|sizeof|void|f?printf|puts")


def reads_last_error(project: Project, document: Document, code: str, depth: int = _DEPTH) -> bool:
    """Whether running `code` reads the last error, itself or through a checking macro or function."""
    for name in set(re.findall(r"\b[A-Za-z_]\w*", code)):
        if name in LAST_ERROR or _LIBRARY_READERS.fullmatch(name):
            return True
        if (
            depth >= 0
            and (CHECK_WORD.search(name) or name.isupper())
            and _reader(project, document, name, depth)
        ):
            return True
    return False


@remembered
def _reader(project: Project, document: Document, name: str, depth: int) -> bool:
    """A check of some other status may clear the last error when it fails. That reads nothing."""
    bodies = [define_code(macro) for macro in unit_of(project, document).macros.get(name, ())]
    if not bodies and CHECK_WORD.search(name) and not re.fullmatch(RUNTIME_CALL, name):
        found = project.index(Symbols).lookup(document, name).functions
        seen = [f.function for f in found if f.function]
        bodies = [*map(body_code, seen if seen or not found else defined_elsewhere(project, document, name))]
    code = _CLEARED.sub(" ", " ".join(body for body in bodies if len(body) < _MAX_CHECK_LENGTH))
    return reads_last_error(project, document, code, depth - 1)


def may_check(project: Project, document: Document, name: str) -> bool:
    """Whether a macro or function that is given a status looks like a check, by its name or its body."""
    if name in ("assert", "cudaGetErrorString", "cudaGetErrorName") or IGNORING.search(name):
        return False
    named = CHECK_WORD.search(name) or name.isupper()
    return bool(named or reaches(project, document, name, _DEPTH - 1) & STATUS_WORDS)


@remembered
def reaches(project: Project, document: Document, name: str, depth: int = _DEPTH) -> frozenset[str]:
    """The words in the macro or function `name` and in those that it calls, and `name(` for each call."""
    bodies = [define_code(macro) for macro in unit_of(project, document).macros.get(name, ())]
    if (
        not bodies
        and not re.fullmatch(RUNTIME_CALL, name)
        and (depth == _DEPTH - 1 or CHECK_WORD.search(name))
    ):
        found = (f.declarator.declaration for f in project.index(Symbols).lookup(document, name).functions)
        bodies = [node.text for node in found if node.end - node.start < _MAX_CHECK_LENGTH]
    code = " ".join(bodies)
    words = set(re.findall(r"<<<|\b[A-Za-z_]\w*", code))
    for called in set(re.findall(r"\b(\w+)\s*\(", code)) - {name, *_KEYWORDS} if depth else ():
        words |= {f"{called}(", *reaches(project, document, called, depth - 1)}
    return frozenset(words)


def is_one_statement(macro: Define) -> bool:
    """Whether `if (a) MACRO(x); else` compiles."""
    return _ONE_STATEMENT.fullmatch(define_code(macro)) is not None


def locals_of(macro: Define) -> set[str]:
    return set(_LOCAL.findall(define_code(macro)))


def leans_on_caller(macro: Define) -> bool:
    """Whether it jumps, or keeps the status in a variable that its user declares."""
    assigned = re.findall(rf"(\w+)\s*=\s*{_argument(macro)}", define_code(macro))
    return bool(macro.words & {"return", "goto"} or set(assigned) - locals_of(macro))


def has_one_argument(macro: Define) -> bool:
    """Whether it needs exactly one, as `CHECK(call)` and `CHECK(call, ...)` do."""
    first, *rest = macro.parameters or ("",)
    return bool(first) and (not rest or (rest == ["..."] and "__VA_ARGS__" not in macro.words))


def runs_argument_once(macro: Define) -> bool:
    """In every build, and declaring nothing that a second use would declare again."""
    if not has_one_argument(macro):
        return False
    expanded = macro.unit.expand(macro.tokens, macro.start)[0]  # `STRINGIFY(call)` runs nothing
    code = re.sub(r"#\s*\w+", "", spell([token for token in expanded if not token.text.endswith('"')]))
    asserted = re.search(rf"\bassert\s*\([^;]*{_argument(macro)}", code)  # NDEBUG would drop the call
    declares = re.match(r"(const\s+)?(cudaError(_t)?|auto)\s", code)
    return len(re.findall(_argument(macro), code)) == 1 and not asserted and not declares


def takes_a_status(macro: Define) -> bool:
    """Whether the argument is the status, and not a pointer to free or a message to print."""
    value, code = _argument(macro), define_code(macro)
    kept = rf"((cuda|hip)Error(_t)?|auto)\s+(const\s+)?\w+\s*[={{(]\s*{value}"
    compared = rf"{value}\s*[!=]=\s*(cuda|hip)Success|(cuda|hip)Success\s*[!=]=\s*{value}"
    passed = re.search(rf"(\w+)\s*\(\s*{value}\s*[,)]", code)
    return bool(re.search(f"{kept}|{compared}", code) or (passed and not _NOT_HANDLERS.fullmatch(passed[1])))


def _argument(macro: Define) -> str:
    """A regex for the first parameter, in any parentheses."""
    name = (macro.parameters or ("...",))[0].removesuffix("...") or "__VA_ARGS__"
    return rf"\(*\s*\b{name}\b\s*\)*"
