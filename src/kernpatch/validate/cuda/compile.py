"""From a cut to a binary."""

import re
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from kernpatch.model.source import quoted
from kernpatch.preprocess.tokens import Line, Token, lex, spell, unclosed
from kernpatch.validate.cuda import ptx, pytorch, signature, textures
from kernpatch.validate.cuda.compilers import Job, Output, compile_job, resources
from kernpatch.validate.cuda.flags import architecture
from kernpatch.validate.cuda.postponed import Answer, Answers, gathering
from kernpatch.validate.cuda.program import Error, Program, directives
from kernpatch.validate.cuda.source.declarations import Declaration
from kernpatch.validate.cuda.source.headers import STAND_IN
from kernpatch.validate.cuda.source.unit import Cut, Unit
from kernpatch.validate.cuda.split import alone, split
from kernpatch.validate.cuda.toolchain import toolchain
from kernpatch.validate.cuda.types import Binary, BuildError, BuildOptions, Parameter, Symbol

_ATTEMPTS = 4
_SHOWN = 3
_BROKEN = "broken "
_OWN = "kp_own_"
_FORWARDED = Token("", f"{STAND_IN}/forwarded", 1)
UNKNOWN_NAME = re.compile(
    r"is undefined|has no member|must be a class or namespace|is not a template|type name"
)
# Errors that follow from another: an unknown type in the first parameter, a kernel that cannot be named.
_CONSEQUENCE = re.compile(
    r'does not apply here|incomplete type "void"|_kp::(pointer_to|describe|Writer)|__nv_name_map|kp_label'
)
_ONLY_DECLARED = re.compile(r'incomplete type "(?!void")')
_CXX20 = frozenset(("concept", "requires", "consteval", "constinit"))


@dataclass(frozen=True)
class _Mended:
    """Declarations without the code that does not compile."""

    declarations: Sequence[Declaration]
    set_aside: Sequence[Error] = ()
    first: Sequence[Error] = ()  # the errors before anything was taken out
    attempts: int = 1


@dataclass(frozen=True, eq=False)
class Memory:
    """What the compilers of one builder need not find again."""

    made: Answers = field(default_factory=dict)  # by other processes
    mended: dict[Hashable, _Mended] = field(default_factory=dict)


@dataclass(frozen=True)
class Compiler:
    """Compiles cuts of one unit."""

    unit: Unit
    options: BuildOptions
    cache: Path | None
    machine_code: bool = False
    name: Literal["nvrtc", "nvcc"] = "nvrtc"  # nvcc reads the real headers, NVRTC our stand-ins
    torch: Path | None = None  # the folder of PyTorch's headers, for nvcc
    memory: Memory = field(default_factory=Memory, compare=False)

    def binary(self, cut: Cut, preamble: str | None = None) -> Binary:
        # Such a kernel runs on into the host code after it, and the compiler would complain of that.
        if bracket := unclosed(cut.kernel.tokens):
            raise BuildError("compile", f"{bracket.path}:{bracket.line}: `{bracket.text}` has no partner")
        if launch := next((t for d in cut.own if d.is_kernel for t in d.tokens if t.text == "<<<"), None):
            raise BuildError(
                "compile", f"{launch.path}:{launch.line}: launches from the device are not supported"
            )
        request, gathered = Request(self, cut, preamble), gathering.get()
        found = gathered.answer(request.key, request) if gathered else self.memory.made.get(request.key)
        if isinstance(found := found or request.alone(), BuildError):
            raise BuildError(found.kind, found.message)
        return found

    def setting(self, cut: Cut) -> Hashable:
        """Equal for cuts that are compiled in the same way, after the same headers."""
        lines = filter(
            None, "\n".join(directives(self.unit, cut, self.name == "nvcc", self.torch)).split("\n")
        )
        symbols = tuple(signature.symbol_names(signature.symbols(cut)))
        texture = textures.stand_ins(cut), textures.handle_names(cut)
        return self, self._flags(cut), frozenset(lines), signature.fields_probe(cut), symbols, texture

    def binaries(self, cut: Cut, kernels: Sequence[Cut], preamble: str | None) -> list[Binary | None]:
        """In one job; `cut` has all that `kernels` need. None for one of several that has to be compiled alone.

        The cut goes by names, so it may hold code that no kernel uses, and that does not compile.
        Such a function gets a body that shows in the PTX, so that its error counts if it is used after all.
        """
        key = replace(self, machine_code=False).setting(cut), preamble, tuple(map(content, cut.declarations))
        tried = self.memory.mended.get(key, _Mended(cut.declarations))
        while True:
            cut, set_aside = replace(cut, declarations=tried.declarations), list(tried.set_aside)
            program = Program(self.unit, cut, kernels, preamble, self.name == "nvcc", self.torch)
            output = compile_job(self._job(program, kernels), self.cache)
            if output.ptx:
                whole = program.with_paths(output.ptx, quoted)
                used = [set_aside[number] for number in _broken(whole)]
                if used and len(kernels) == 1:
                    raise self._failure(used, "")
                if tried.attempts > 1 and not used:  # else the errors may be those of one instantiation
                    self.memory.mended[key] = tried
                labels = output.labels[: len(kernels)]
                texts = [alone(whole, labels[0])] if len(labels) == 1 else split(whole, labels)
                return [
                    self._read(cut, kernels, number, text, output) if text and not _broken(text) else None
                    for number, text in enumerate(texts)
                ]
            errors = program.errors(output.log)
            smaller = self._without(cut, errors, set_aside, preamble is not None)
            if smaller is None or tried.attempts == _ATTEMPTS:
                break
            first = tried.first or [error for error in errors if not error.instantiating]
            tried = _Mended(smaller.declarations, set_aside, first, tried.attempts + 1)
        raise self._failure([*tried.first, *errors], output.log)

    def _job(self, program: Program, kernels: Sequence[Cut]) -> Job:
        cut, oldest = program.cut, toolchain().oldest_arch
        names = (*(spell(it.expression) for it in kernels), *signature.symbol_names(signature.symbols(cut)))
        # The `#if` arms of an older card are already chosen, and mostly compile for a newer one.
        arch = architecture(self.options) if self.options.arch >= oldest else str(oldest)
        torch = str(self.torch or "")
        return Job(self.name, program.text, self._flags(cut), arch, names, self.machine_code, torch)

    def _flags(self, cut: Cut) -> tuple[str, ...]:
        flags = [
            f
            for f in self.options.flags
            if not re.match(r"-include=|-arch=|--?std=|--?(default-device|device-as)", f)
        ]
        newer = (
            any(re.fullmatch(r"--?std=\w+\+\+2.", flag) for flag in self.options.flags) or cut.uses & _CXX20
        )
        if self.torch:
            named = frozenset[str]().union(*(declaration.uses for declaration in cut.own))
            return ("-std=c++20", *pytorch.defines(named), *flags)
        wide = ["--device-int128"] * (self.name == "nvrtc" and any("__int128" in name for name in cut.uses))
        return (f"-std=c++{20 if newer else 17}", *wide, *flags)

    def _without(self, cut: Cut, errors: Sequence[Error], set_aside: list[Error], twin: bool) -> Cut | None:
        """The cut without the code that holds `errors`; None if that cannot help."""
        if self.options.arch < toolchain().oldest_arch and (names := _redefined(cut, errors)):
            return _shadowing(cut, names)
        changes: dict[Declaration, Declaration | None] = {}
        for_the_host = self.name == "nvrtc" and any('"std" has no member' in it.message for it in errors)
        for error in errors:
            holders = [d for d in cut.own if error.place in _places(d)]
            lacking = UNKNOWN_NAME.search(error.message) or _ONLY_DECLARED.match(error.message)
            if any(it.is_kernel for it in holders) and lacking and not twin:
                return None  # less code declares no more
            if not holders or error.instantiating or any(holder.is_kernel for holder in holders):
                continue
            for holder in holders:
                if for_the_host and (declared := _only_declared(holder)):
                    changes.setdefault(holder, declared)  # a trait may only name it
                elif holder.kind != "function":
                    # With all of its name, or the kernel might quietly get another specialisation.
                    changes |= {d: None for d in cut.own if d is holder or (d.name and d.name == holder.name)}
                elif "constexpr" in holder.head:
                    changes |= {d: None for d in cut.own if d.name == holder.name}
                elif not (twin or self.unit.missing):
                    return None  # it is wrong whether or not this kernel calls it
                elif (
                    holder.body_at is None
                    or error.place < holder.tokens[holder.body_at].place
                    or _is_stub(holder)
                ):
                    changes[holder] = None  # its parameters are of types that the kernel cannot have
                elif holder not in changes:
                    body = lex(f"{{ {ptx.mark(f'{_BROKEN}{len(set_aside)}')} }}", holder.at)
                    changes[holder] = holder.rewritten([*holder.tokens[: holder.body_at], *body])
                    set_aside.append(error)
        kept = [found for d in cut.declarations if (found := d if d.is_kernel else changes.get(d, d))]
        return replace(cut, declarations=kept) if changes else None

    def _failure(self, errors: Sequence[Error], log: str) -> BuildError:
        causes = [error for error in errors if not _CONSEQUENCE.search(str(error))]
        if errors and not causes and "_kp::pointer_to" in errors[0].message:
            causes = [replace(errors[0], message="the template arguments do not fit this kernel")]
        errors = causes or errors
        lines = list(dict.fromkeys(map(str, errors)))[:_SHOWN] or _complaints(log)[:_SHOWN]
        if any(UNKNOWN_NAME.search(line) for line in lines):
            lines += self.unit.preprocessed.errors[:1]
            if missing := [it for it in self.unit.missing if not pytorch.HEADER.fullmatch(it)]:
                lines.append(f"headers not found (see `include_dirs`): {', '.join(missing[:5])}")
        return BuildError("compile", "\n".join(lines))

    def _read(self, cut: Cut, kernels: Sequence[Cut], number: int, text: str, output: Output) -> Binary:
        text = ptx.without_unused_variables(text)
        types = signature.described_types(output.ptx, number)
        entry, labels = output.labels[number], output.labels[len(kernels) :]
        variables = [(variable, name) for variable in signature.symbols(cut) for name in variable.names]
        count = len(types) - len(variables)
        handles = textures.handle_names(cut)
        parameters = tuple(
            Parameter(name, textures.marked(name, type_, handles))
            for name, type_ in zip(
                signature.parameter_names(kernels[number].kernel, count), types, strict=False
            )
        )
        symbols = [
            Symbol(name, label, textures.marked(name, type_, handles), "__constant__" in variable.head)
            for (variable, name), label, type_ in zip(variables, labels, types[count:], strict=True)
            if re.search(rf"^\.(\w+ \.)?(global|const) .* {label}\b", text, re.MULTILINE)
        ]
        lines = ptx.compiled_lines(text)
        own = {
            path: lines[path] for path in lines.keys() & self.unit.preprocessed.files if STAND_IN not in path
        }
        synthetic = textures.HEADER in lines
        registers, spills = (None, None) if synthetic else resources(output.log, entry)
        return Binary(
            text, entry, parameters, own, 1, output.cubin, registers, spills, tuple(symbols), synthetic
        )


@dataclass(frozen=True, eq=False)
class Request:
    """One compile that somebody waits for."""

    compiler: Compiler
    cut: Cut
    preamble: str | None

    @property
    def contents(self) -> tuple[int, ...]:
        return tuple(map(content, self.cut.declarations))

    @property
    def key(self) -> Hashable:
        it = self.compiler
        how = id(it.memory), it.unit.path, it.options, it.machine_code, it.name, hash(self.preamble)
        return how, spell(self.cut.expression), self.contents

    def alone(self) -> Answer:
        try:
            (found,) = self.compiler.binaries(self.cut, [self.cut], self.preamble)
        except BuildError as error:
            return error
        assert found
        return found


@lru_cache(maxsize=4096)
def content(declaration: Declaration) -> int:
    return hash((declaration.scope, *declaration.tokens))


@lru_cache(maxsize=4096)
def _places(declaration: Declaration) -> frozenset[Line]:
    return frozenset(token.place for token in declaration.tokens)


def _only_declared(type_: Declaration) -> Declaration | None:
    """`struct name;` for a class that is no template."""
    texts = type_.words
    plain = type_.kind == "type" and type_.body_at is not None and texts[-2:] == ("}", ";")
    if not (plain and type_.name_at == 1 and texts[0] in ("struct", "class") and texts[2] in ("{", ":")):
        return None
    return type_.rewritten([*type_.tokens[:2], type_.tokens[-1]])


def _redefined(cut: Cut, errors: Sequence[Error]) -> set[str]:
    """The functions that a project makes for an old card, and that the toolkit has for every card it knows."""
    places = {error.place for error in errors if "has already been defined" in error.message}
    own = (it for it in cut.own if it.kind == "function" and not it.namespaces and it.name != "operator")
    return {it.name for it in own if not (places.isdisjoint(_places(it)) or it.name.startswith(_OWN))}


def _shadowing(cut: Cut, names: Set[str]) -> Cut:
    """With the project's functions under other names, which pass other arguments on to the toolkit's."""
    declarations: list[Declaration] = []
    waiting = set(names)
    for it in cut.declarations:
        if it.at.path.startswith(STAND_IN) or names.isdisjoint(it.uses):
            declarations.append(it)
            continue
        for name in sorted(waiting & it.uses):
            call = f"::{name}(a...)"
            head = f"template <class... A> __device__ auto {_OWN}{name}(A... a)"
            text = f"{head} -> decltype({call}) {{ return {call}; }}"
            declarations.append(replace(it.rewritten(lex(text, _FORWARDED)), scope=()))
        waiting -= it.uses
        declarations.append(it.rewritten([t.but(_OWN + t.text) if t.text in names else t for t in it.tokens]))
    return replace(cut, declarations=declarations)


def _broken(text: str) -> list[int]:
    """The functions in this PTX that were set aside."""
    return [int(mark.split()[1]) for mark in ptx.marks(text) if mark.startswith(_BROKEN)]


def _complaints(log: str) -> list[str]:
    """Of a log whose errors have no place in the source, as those of ptxas."""
    lines = log.strip().splitlines()
    return [" ".join(line.split()) for line in lines if re.search(r"\b(error|fatal)\b", line)] or lines


def _is_stub(function: Declaration) -> bool:
    return any(ptx.marks(token.text) and _BROKEN in token.text for token in function.tokens)
