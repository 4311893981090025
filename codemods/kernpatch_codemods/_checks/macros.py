"""Which of a project's macros and functions check a CUDA status."""

import re
from collections import Counter
from dataclasses import dataclass

from kernpatch import Document, Function, Macro, Node, Project
from kernpatch.analysis.symbols import Symbols
from kernpatch_codemods._code import body_code, code_of, macro_code, uses_torch

_LAST_ERROR = {"cudaGetLastError", "cudaPeekAtLastError", "hipGetLastError"}
_LIBRARY_READERS = {"C10_CUDA_KERNEL_LAUNCH_CHECK", "getLastCudaError", "printLastCudaError"}
_STATUS = {"cudaSuccess", "cudaGetErrorString", "cudaGetErrorName", "cudaError_t", "cudaError"}
_WRAPPED = re.compile(
    r"(?:^|[;{}]|\belse\b|\)|:)\s*(\w+)\s*\(\s*cuda[A-Z]\w+\s*\((?:[^();]|\([^();]*\))*\)\s*\)\s*;"
)
_NOT_CHECKS = {"if", "while", "switch", "return", "assert", "sizeof", "cudaGetErrorString", "void", "printf"}
_ONE_STATEMENT = re.compile(r"do\b.*\bwhile\s*\([^()]*\)|[\w:(][^;{}]*", re.DOTALL)
_TORCH_INCLUDE = "#include <c10/cuda/CUDAException.h>"
_CHECK_WORD = re.compile("(?i)check|err|assert|handle|sync|post|safe")
_MAX_CHECK_LENGTH = 4000  # characters; a longer function does something else
_DEPTH = 3  # of macros and functions that call each other


@dataclass(frozen=True)
class Check:
    name: str
    include: str | None = None
    launch: str | None = None  # its form after a launch, if that is not `name(cudaGetLastError())`
    needs_braces: bool = False  # it does not expand to one statement, so `if (a) X(); else` would break
    jumps: bool = False  # it returns or has a goto, which suits only some functions
    reaches: frozenset[str] = frozenset()  # the names that its expansion uses


class Checks:
    """The checks that one file can use."""

    def __init__(self, document: Document, project: Project) -> None:
        self.document = document
        self.project = project
        self.symbols = project.index(Symbols)
        self._reached: dict[tuple[str, int], frozenset[str]] = {}
        self._code = code_of(document, *document.span)
        self._used = Counter(name for name in _WRAPPED.findall(self._code) if name not in _NOT_CHECKS)
        self._macros = [m for header in self.symbols.visible(document) for m in header.macros]

    def reads_last_error(self, code: str) -> bool:
        """Whether running `code` reads the last error, itself or through a checking macro or function."""
        for name in set(re.findall(r"\b[A-Za-z_]\w*", code)):
            if name in _LAST_ERROR or name in _LIBRARY_READERS:
                return True
            looks_like_check = _CHECK_WORD.search(name) or name.isupper()
            if looks_like_check and (reached := self._reaches(name)) & _LAST_ERROR and "<<<" not in reached:
                return True
        return False

    def named(self, name: str, include: str | None) -> Check:
        """The check that the user chose."""
        macro = next((m for m in self._macros if m.name == name), None)
        braces = macro is not None and not _is_one_statement(macro)
        return Check(name, include, needs_braces=braces, reaches=self._reaches(name))

    def best(self, place: Node) -> Check | None:
        """The check that this file uses most, else one that it can see, else PyTorch's."""
        function = self.document.function_at(place.start)
        candidates = [name for name, _ in self._used.most_common()]
        candidates += sorted({m.name for m in self._macros if len(m.parameters or ()) == 1}, key=_preference)
        for name in dict.fromkeys(candidates):
            check = self._usable(name, place)
            if check and (not check.jumps or (function and _mentions(function, name))):
                return check
        if uses_torch(self.project, self.document):
            return Check("C10_CUDA_CHECK", _TORCH_INCLUDE, "C10_CUDA_KERNEL_LAUNCH_CHECK()")
        return None

    def after_launch(self, place: Node) -> Check | None:
        """A macro of the project's that is made for the line after a launch."""
        if "C10_CUDA_KERNEL_LAUNCH_CHECK" in self._code:
            return Check("C10_CUDA_CHECK", None, "C10_CUDA_KERNEL_LAUNCH_CHECK()")
        for macro in self._macros:
            code, reached = macro_code(macro), self._reaches(macro.name) if not macro.parameters else set()
            fits = (
                reached & _LAST_ERROR and not reached & {"<<<", "cudaDeviceSynchronize"} and not _jumps(code)
            )
            if (
                fits
                and code.strip(" ;()") not in _LAST_ERROR
                and _is_one_statement(macro)
                and self._before(macro, place)
            ):
                return Check(macro.name, None, macro.name + ("" if macro.parameters is None else "()"))
        return None

    def _usable(self, name: str, place: Node) -> Check | None:
        macros = [m for m in self._macros if m.name == name]
        reached = self._reaches(name)
        if not macros:
            # A function, or a library's macro: its use in this file shows that it takes a status.
            first = self._first_declared(name)
            return Check(name, reaches=reached) if first is not None and first < place.start else None
        if not any(self._before(m, place) for m in macros) or not all(map(_takes_a_call, macros)):
            return None
        checks_cuda = (
            reached & _STATUS or re.search(r"(?i)^check_?cuda_?err", name) or reached & {"C10_CUDA_CHECK"}
        )
        foreign = re.search("(?i)blas|dnn|rand|nccl|fft|sparse|solver|nvrtc|npp|mpi|last|drv|driver", name)
        if name not in self._used and (not checks_cuda or foreign or reached & {*_LAST_ERROR, "<<<"}):
            return None
        if name not in self._used and not any(self._tests_its_argument(m) for m in macros):
            return None
        braces = not all(map(_is_one_statement, macros))
        return Check(
            name, needs_braces=braces, jumps=any(_jumps(macro_code(m)) for m in macros), reaches=reached
        )

    def _tests_its_argument(self, macro: Macro) -> bool:
        """Whether the argument is the status, and not a pointer to free or a message to print."""
        value = rf"\(*\s*{(macro.parameters or [''])[0]}\s*\)*"
        code = macro_code(macro)
        if re.search(rf"(cudaError(_t)?|auto)\s+\w+\s*[={{(]\s*{value}|{value}\s*[!=]=\s*cudaSuccess", code):
            return True
        passed = re.search(rf"(\w+)\s*\(\s*{value}\s*[,)]", code)
        return (
            passed is not None
            and not re.match("cuda[A-Z](?!heck|ssert)", passed[1])
            and passed[1] not in _NOT_CHECKS
        )

    def _first_declared(self, name: str) -> int | None:
        """Where a function becomes usable in this file: at its start, if a header declares it."""
        found = self.symbols.lookup(self.document, name).functions
        places = [
            f.declarator.node.start if f.declarator.node.document is self.document else -1 for f in found
        ]
        return min(places, default=-1)

    def _before(self, macro: Macro, place: Node) -> bool:
        """Whether `macro` is defined where `place` is expanded."""
        if macro.body is not None and macro.body.document is not self.document:
            return True
        outer = self.document.macro_at(place.start)
        uses = [at for at in self.document.find_words(outer.name) if at >= outer.span[1]] if outer else []
        return macro.span[0] < min(uses, default=place.start)

    def _reaches(self, name: str, depth: int = _DEPTH) -> frozenset[str]:
        """The words in the macro or function `name`, and in those that it calls."""
        if (name, depth) not in self._reached:
            bodies = [macro_code(macro) for macro in self.symbols.macros(self.document, name)]
            if not bodies and (depth == _DEPTH - 1 or _CHECK_WORD.search(name)):
                found = self.symbols.lookup(self.document, name).functions
                bodies = [
                    text for f in found if len(text := f.declarator.declaration.text) < _MAX_CHECK_LENGTH
                ]
            code = " ".join(bodies)
            words = set(re.findall(r"<<<|\b[A-Za-z_]\w*", code))
            for called in set(re.findall(r"\b(\w+)\s*\(", code)) - {name} if depth else ():
                words |= self._reaches(called, depth - 1)
            self._reached[name, depth] = frozenset(words)
        return self._reached[name, depth]


def _preference(name: str) -> tuple[bool, int, str]:
    return "check" not in name.lower(), len(name), name


def _mentions(function: Function, name: str) -> bool:
    return re.search(rf"\b{name}\s*\(", body_code(function)) is not None


def _jumps(code: str) -> bool:
    return re.search(r"\b(return|goto)\b", code) is not None


def _is_one_statement(macro: Macro) -> bool:
    code = macro_code(macro)
    return _ONE_STATEMENT.fullmatch(code) is not None and not re.match(r"if\b", code)


def _takes_a_call(macro: Macro) -> bool:
    """Whether it runs its argument once, and declares nothing that a second use would declare again."""
    if len(macro.parameters or ()) != 1 or not macro.parameters:
        return False
    code = macro_code(macro)
    parameter = "__VA_ARGS__" if macro.parameters[0] == "..." else macro.parameters[0]
    runs = len(re.findall(rf"(?<![#\w]){parameter}\b", re.sub(r"#\s+", "#", code)))
    return runs == 1 and not re.match(r"(const\s+)?(cudaError(_t)?|auto)\s", code)
