"""A cut as one source text for a compiler, and the way back from what the compiler says."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernpatch.preprocess.tokens import PRAGMA, Line, Token, Tokens, closing, lex, needs_space, spell
from kernpatch.syntax.tokens import word_set
from kernpatch.validate.cuda import libraries, mathcalls, precompiled, pytorch, signature, textures
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.cuda.source.headers import STAND_IN, bundled
from kernpatch.validate.cuda.source.unit import Cut, Unit

# A compiler turns a relative path into an absolute one, so it is given numbers instead.
_NUMBERED = re.compile(r"/kernpatch/(?<![\w./-]/kernpatch/)(\d+)(?![\w./-])")
_ERROR = re.compile(
    r"^(.*?)\((\d+)\): (?:catastrophic )?error[^:]*: (.*)((?:\n(?:(?!\S)|.*\(\d+\): note\b).*)*)",
    re.MULTILINE,
)
_SWITCHES = re.compile(r"NDEBUG|_*CUDA_NO_\w+")  # the project's macros that CUDA's headers look at
_HALF_LIMITS = {
    "__half": "float16",
    "half": "float16",
    "__nv_bfloat16": "bfloat16",
    "nv_bfloat16": "bfloat16",
}
PROMOTING = word_set(
    "acos asin atan atan2 cbrt ceil copysign cos cosh erf exp exp2 fabs fdim floor fma fmax fmin fmod hypot "
    "isfinite isinf isnan lgamma log log10 log1p log2 pow remainder round sin sinh sqrt tan tanh tgamma trunc"
)
_NAMESPACES = ("std", "c10", "at", "torch")
_STANDARD = ("cassert", "cstdint", "cstdio", "limits", "type_traits", "utility", "algorithm", "array")


@dataclass(frozen=True)
class Error:
    place: Line
    message: str
    instantiating: bool  # it came up in a template that something really uses

    def __str__(self) -> str:
        return f"{self.place[0]}:{self.place[1]}: {self.message}"


class Program:
    def __init__(
        self,
        unit: Unit,
        cut: Cut,
        kernels: Sequence[Cut],
        preamble: str | None,
        real_headers: bool,
        torch: Path | None,
    ) -> None:
        """`preamble` is a twin's. `real_headers` are for nvcc, and `torch` is the folder of PyTorch's."""
        self.cut = cut
        self._paths: dict[str, int] = {}
        declarations = cut.declarations
        head = directives(unit, cut, real_headers, torch)
        if real_headers:
            replaced = [f"{STAND_IN}/torch.h"] * bool(torch)
            declarations = [d for d in declarations if not (_plays_std(d) or d.at.path in replaced)]
        elif precompiled.END in head:
            declarations = [d for d in declarations if not _plays_integer(d)]
        head.append(f'#line 1 "{self._number(f"{STAND_IN}/prelude.h")}"')
        head += [bundled("prelude.h").data.decode(), signature.fields_probe(cut)]
        head += [f"KP_PROMOTE({name})" for name in sorted(cut.uses & PROMOTING)]
        head.append(_limits(libraries.undeclared(cut)) if preamble is None else preamble)
        if fetches := textures.stand_ins(cut):
            head += [f'#line 1 "{self._number(textures.HEADER)}"', fetches]
        math = mathcalls.wrappable(cut) if preamble is None else frozenset()
        head += [f'#line 1 "{self._number(mathcalls.HEADER)}"', mathcalls.wrappers(math)]
        taken = {name for d in declarations if d.kind != "using" and not d.namespaces for name in d.names}
        head += [
            *(f"namespace {it} {{}}" for it in _NAMESPACES if it not in taken),
            *_empty_namespaces(unit, declarations),
        ]
        probe = [
            token
            for number, it in enumerate(kernels)
            for token in lex(signature.description_probe(cut, it.expression, number), it.kernel.at)
        ]
        body = self._lay_out([*mathcalls.wrapped(with_scopes(declarations), math), *probe])
        self.text = "\n".join([*head, body, ""]).encode(errors="replace").decode()

    def _number(self, path: str) -> str:
        return f"/kernpatch/{self._paths.setdefault(path, len(self._paths))}"

    def with_paths(self, text: str, spelled: Callable[[str], str] = str) -> str:
        paths = list(map(spelled, self._paths))
        return _NUMBERED.sub(lambda found: paths[int(found[1])], text)

    def errors(self, log: str) -> list[Error]:
        errors = []
        for path, line, message, notes in _ERROR.findall(self.with_paths(log)):
            place = path, int(line)
            if not self._is_own(path):  # in a library: name the line that used it
                callers = re.findall(r"at line (\d+) of (.*)", notes)
                place = next(((file, int(n)) for n, file in callers if self._is_own(file)), place)
            errors.append(Error(place, message.strip(), "detected during" in notes))
        return errors

    def _is_own(self, path: str) -> bool:
        return path in self._paths and not path.startswith(STAND_IN)

    def _lay_out(self, tokens: Tokens) -> str:
        """Each token on the line that it came from."""
        parts: list[str] = []
        path, line, at = "", 0, 0
        while at < len(tokens):
            token = tokens[at]
            if token.text == PRAGMA:
                end = closing(tokens, at + 1)
                parts.append("\n#pragma " + spell(tokens[at + 2 : end]).strip('"'))
                path, at = "", end + 1
                continue
            if token.text in ("__device__", "__host__") and _marks_lambda(tokens, at):
                at += 1
                continue
            if token.path != path or not line <= token.line <= line + 3:
                parts.append(f'\n#line {token.line} "{self._number(token.path)}"\n')
            elif token.line > line:
                parts.append("\n" * (token.line - line))
            elif needs_space(parts[-1], token):
                parts.append(" ")
            parts.append(token.text)
            path, line, at = token.path, token.line + token.text.count("\n"), at + 1
        return "".join(parts)


def directives(unit: Unit, cut: Cut, real_headers: bool, torch: Path | None) -> list[str]:
    """What brings in the headers."""
    outside = unit.preprocessed.outside
    head = [f"#define {name}" for name in unit.preprocessed.macros if _SWITCHES.fullmatch(name)]
    of_cuda = [libraries.includes(cut, outside)]
    if real_headers:
        needed = (it for it in outside if libraries.is_needed(it, cut) and not pytorch.HEADER.fullmatch(it))
        for header in dict.fromkeys((*_STANDARD, *needed)):
            head += [f"#if __has_include(<{header}>)", f"#include <{header}>", "#endif"]
        head += libraries.of_pytorch(torch, cut, outside) if torch else []
    elif libraries.has_cccl(of_cuda[0]):  # under NVRTC it declares the integers itself, as other types
        of_cuda += ["#include <cuda/std/cstdint>", precompiled.END]
    return [*head, *of_cuda, *libraries.dropped(cut)]


def _plays_std(declaration: Declaration) -> bool:
    return declaration.at.path.startswith(STAND_IN) and declaration.namespaces[:1] == ("std",)


def _plays_integer(declaration: Declaration) -> bool:
    plain = declaration.at.path.startswith(STAND_IN) and not declaration.namespaces
    return plain and re.fullmatch(r"u?int(\d+|ptr)_t", declaration.name) is not None


def _marks_lambda(tokens: Tokens, at: int) -> bool:
    """In device code, `[] __device__ () {}` says nothing, and NVRTC rejects it."""
    at -= tokens[at - 1].text in ("__device__", "__host__")
    return tokens[at - 1].text == "]" and tokens[at - 2].text != "]"


def with_scopes(declarations: Sequence[Declaration]) -> list[Token]:
    """The tokens of the declarations, inside the namespaces that they stood in."""
    tokens: list[Token] = []
    scope: tuple[str, ...] = ()
    for declaration in declarations:
        if declaration.scope != scope:
            heads = "".join(f"{head} {{" for head in declaration.scope)
            tokens += lex("}" * len(scope) + heads, declaration.tokens[0])
            scope = declaration.scope
        tokens += declaration.tokens
    return tokens + lex("}" * len(scope), tokens[-1])


def _empty_namespaces(unit: Unit, declarations: Sequence[Declaration]) -> Iterable[str]:
    """`using namespace x;` needs an `x`, also when nothing in it was kept."""
    named = {name for d in declarations if "namespace" in d.uses for name in d.uses}
    scopes = (d.scope for d in unit.index.all if named and d.namespaces and d.namespaces[-1] in named)
    return ["".join(f"{head} {{" for head in scope) + "}" * len(scope) for scope in dict.fromkeys(scopes)]


def _limits(names: frozenset[str]) -> str:
    halves = {kind: name for name, kind in _HALF_LIMITS.items() if name in names}
    lines = [f"KP_LIMITS_{kind}({name})" for kind, name in {"float64": "double", **halves}.items()]
    return f"namespace _kp {{ {' '.join(lines)} }}"
