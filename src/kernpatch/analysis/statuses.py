"""Whether a check does anything about a failure, followed through the macros and functions that it calls."""

import re
from collections.abc import Iterator

from kernpatch.analysis.checks import IGNORING, locals_of, reads_last_error
from kernpatch.analysis.facts import remembered, unit_of
from kernpatch.analysis.symbols import Symbols
from kernpatch.analysis.text import code_of, define_code
from kernpatch.analysis.visibility import is_default_within, possible_definitions
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.project import Project

_LAST = r"(?:cuda|hip)(?:GetLastError|PeekAtLastError)\s*\(\s*\)"
_CALL = re.compile(r"\b([A-Za-z_]\w*)\s*(?:<[^<>();]*>\s*)?\(")
_TESTS = ("if", "while", "switch")
# These give the status, or its text, back to the code around them.
_PASSING = re.compile(
    r"\w+_cast|cudaError(_t)?|int|bool|(cuda|hip)GetError\w+|(?i:\w*likely)|__builtin_expect"
)
_INERT = re.compile(r"void|sizeof|decltype|for|return|(cuda|hip)(GetLast|PeekAtLast)Error")
_JUMP = re.compile(r"\b(throw|return|goto|break|continue)\b")
_DEPTH = 5


@remembered
def heeds(project: Project, document: Document, name: str, position: int | None, depth: int = _DEPTH) -> bool:
    """Whether each definition of `name` reports a failed status, or leaves on one.

    The status is the argument at `position`, or with None the last error. What is out of sight is taken by its name.
    """
    bodies = list(_bodies(project, document, name))
    if not bodies or not depth:
        return reads_last_error(project, document, name) if position is None else not IGNORING.search(name)
    answers = []
    for parameters, code, own in bodies:
        given = _LAST if position is None else _parameter(parameters, position)
        answers.append(bool(given) and _Body(project, document, code, own, depth).heeds(given))
    return all(answers) if name in unit_of(project, document).macros else any(answers)


def _parameter(parameters: tuple[str, ...], position: int) -> str:
    packed = parameters and parameters[-1].endswith("...")
    name = parameters[min(position, len(parameters) - 1)] if packed else "".join(parameters[position:][:1])
    return name and rf"(?<![#\w])\b{name.removesuffix('...') or '__VA_ARGS__'}\b"


def _bodies(
    project: Project, document: Document, name: str
) -> Iterator[tuple[tuple[str, ...], str, set[str]]]:
    """The parameters, the code and the local variables of each definition."""
    macros = possible_definitions(project, document, name)
    for macro in macros:
        code = define_code(macro)
        if macro.parameters is None and re.fullmatch(r"[\w:]+", code):  # another name for a check
            yield ("...",), f"{code}(__VA_ARGS__)", set()
        else:
            yield macro.parameters or (), re.sub(r"(?<!#)#\s*\w+", "0", code), locals_of(macro)
    for found in () if macros else project.index(Symbols).lookup(document, name).functions:
        if found.function:
            code = _compiled(project, found.function)
            names = tuple(parameter.name for parameter in found.parameters)
            yield names, code, {*names, *re.findall(r"\w[\s*&]+(\w+)\s*=", code)}


def _compiled(project: Project, function: Function) -> str:
    """Its body as a build without switches has it. A check under `#ifdef DEBUG` is none."""
    home, body = function.body.document, function.body
    cuts = [body.start, *(at for span in home.directives_in(body.start, body.end) for at in span), body.end]
    stretches = zip(cuts[::2], cuts[1::2], strict=True)
    return " ".join(
        code_of(home, a, b) for a, b in stretches if is_default_within(project, home, body.start, a)
    )


class _Body:
    def __init__(self, project: Project, document: Document, code: str, own: set[str], depth: int) -> None:
        self.project = project
        self.document = document
        self.code = code
        self.own = own
        self.depth = depth

    def heeds(self, status: str) -> bool:
        hidden = [None] if status == _LAST else []  # a callee may fetch the last error itself
        for _ in range(2):  # `e = (call);`, and then `ok = e == cudaSuccess;`
            kept = re.findall(rf"(\w+)\s*(?:=(?!=)[^;]*?|(?<=\w)\{{\s*){status}", self.code)
            kept += re.findall(
                rf"\b(?:cudaError(?:_t)?|auto)\s+(?:const\s+)?(\w+)\s*[({{]\s*\(*{status}", self.code
            )
            if set(kept) - self.own:
                return True  # the user's variable has it
            status = "(?:{})".format("|".join([status, *(rf"\b{name}\b" for name in kept)]))
        for name, given, rest in self._calls():
            places = [index for index, argument in enumerate(given) if re.search(status, argument)]
            if name in _TESTS:
                if places and self._acts(rest):
                    return True
                continue
            if _PASSING.fullmatch(name) or _INERT.fullmatch(name):
                continue
            if any(heeds(self.project, self.document, name, at, self.depth - 1) for at in (*places, *hidden)):
                return True
        chosen = rf"{status}[^;]*(\?|\|\||&&)[^;]*\w\s*\(|<<[^;]*{status}"  # no `if`, but a call or a stream
        return re.search(chosen, self.code) is not None

    def _acts(self, code: str) -> bool:
        """Whether the code after a test does more than clear the error."""
        names = (name for name in _CALL.findall(code) if name not in _TESTS and not _PASSING.fullmatch(name))
        stores = set(re.findall(r"(\w+)\s*(?:\+\+|[|+]?=(?!=))", code)) - self.own
        return bool(_JUMP.search(code) or "<<" in code or stores) or not all(map(_INERT.fullmatch, names))

    def _calls(self) -> Iterator[tuple[str, list[str], str]]:
        """Each name before parentheses, with its arguments and the code after them."""
        for call in _CALL.finditer(self.code):
            given, depth, start = [], 0, call.end()
            for at in range(start, len(self.code)):
                sign = self.code[at]
                depth += (sign in "([{") - (sign in ")]}")
                if depth < 0 or (sign == "," and not depth):
                    given.append(self.code[start:at])
                    start = at + 1
                if depth < 0:
                    break
            yield call[1], given, self.code[start:]
