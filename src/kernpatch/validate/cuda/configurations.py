"""The defines and the architecture under which a line in an `#if` arm is compiled."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, product

from kernpatch.analysis import builds
from kernpatch.preprocess.conditions import Setting, evaluate, holds
from kernpatch.preprocess.includes import File
from kernpatch.preprocess.macros import Expander, Macro
from kernpatch.preprocess.tokens import Line, Tokens, is_name, logical_lines, text_at, words
from kernpatch.syntax.tokens import word_set
from kernpatch.validate.cuda import flags
from kernpatch.validate.cuda.builder import Builder
from kernpatch.validate.cuda.files import own_code
from kernpatch.validate.cuda.source.preprocess import Preprocessed
from kernpatch.validate.cuda.types import BuildOptions

_ARCHITECTURES = ("80", "86", "89", "90", "75", "90a", "100", "100a", "120", "120a", "70", "61", "60", "52")
_OF_THE_CARD = "__CUDA_ARCH"
# These tell the compiler or the platform, which no flag changes.
_FIXED = re.compile(
    r"__(CUDA|NV|GNUC|clang|cplusplus)\w*|_MSC\w*|defined|true|false|and|or|not"
    r"|(\w*_)?(HIP|ROCM|MUSA|MACA|AMD|WIN\d\d)\w*|CU\w*_VERSION"
)
# Only our preprocessor hears of these, so another toolkit's arm can be given to this one's compiler.
_OF_THE_TOOLKIT = ("CUDA_VERSION", "CUDART_VERSION", "__CUDACC_VER_MAJOR__", "__CUDACC_VER_MINOR__")
# A condition of only these words tells the host's compile from the device's.
_OF_THE_PASS = word_set(
    "__CUDA_ARCH__ __CUDACC__ __NVCC__ __HIP_DEVICE_COMPILE__ __HIPCC__ defined ( ) ! && || and or not"
)
_MOST_CHOICES = 2000
_MOST_TRIALS = 4
_DEEPEST = 2  # of macros that are defined in an arm themselves

Condition = tuple[Tokens, bool]  # a directive, and what it has to come to


@dataclass(frozen=True)
class Configuration:
    """How a build differs from the default one."""

    defines: tuple[str, ...] = ()
    arch: str | None = None
    other_arguments: bool = False  # a template is given arguments that the project never gives it

    def __str__(self) -> str:
        if self.other_arguments:
            return "template arguments that the project does not use, to reach a changed branch"
        return " ".join(
            [*(f"-D{it}" for it in self.defines), *([flags.ARCH + self.arch] if self.arch else [])]
        )

    def applied(self, options: BuildOptions) -> BuildOptions:
        options = replace(options, defines=(*options.defines, *self.defines))
        return flags.for_architecture(options, self.arch) if self.arch else options


def compiling(builder: Builder, path: str, line: Line, options: BuildOptions) -> Configuration | None:
    """The least change to `options` with which the unit `path` has `line`, which it now leaves out."""
    for configuration in islice(_candidates(builder, path, line, options, 0), _MOST_TRIALS):
        read = _read(builder, path, configuration.applied(options))
        if any(line[0] in it.files for it in read) and not any(line in it.inactive for it in read):
            return configuration
    return None


def host_lines(builder: Builder, path: str) -> set[int]:
    """Those in the arms that only the host's compile takes, such as that of `#ifndef __CUDA_ARCH__`."""
    lines: set[int] = set()
    open_: list[list[Tokens]] = []
    for file in own_code(builder.project, path) or ():
        hosted = False
        for row in logical_lines(file.path, file.data) if b"__CUDA" in file.data else ():
            if _follow(open_, row):
                hosted = any(map(_is_the_hosts, open_))
            elif hosted:
                lines.add(row[0].line)
    return lines


def live_rows(file: File) -> Iterator[Tokens]:
    """Its lines, less those of the arms that its own text rules out in every build, such as that of `#if 0`."""
    open_: list[list[Tokens]] = []
    answers: dict[Line, bool | None] = {}
    fixed: dict[str, tuple[Setting, int]] = {}  # by a `#define` that is sure here, with its depth in `#if`s
    dead = False
    for row in logical_lines(file.path, file.data):
        depth, directive = len(open_), text_at(row, 1) if row[0].text == "#" else ""
        if _follow(open_, row):
            if len(open_) <= depth:  # an arm has ended
                fixed = {name: it for name, it in fixed.items() if it[1] < depth}
            answers[row[0].place] = holds(directive, words(row[2:]), partial(_setting, fixed))
            dead = any(answers[it[0].place] is (it is not arms[-1]) for arms in open_ for it in arms)
        elif dead:
            continue
        elif directive == "define":
            number = evaluate(words(row[3:]))
            fixed[text_at(row, 2)] = "defined" if number is None else number, depth
        elif directive == "undef":
            fixed[text_at(row, 2)] = "undefined", depth
        elif directive == "include" or (directive == "pragma" and text_at(row, 2) == "pop_macro"):
            fixed = {}
        yield row


def _setting(fixed: Mapping[str, tuple[Setting, int]], name: str) -> Setting:
    return fixed[name][0] if name in fixed else "unknown"


def _is_the_hosts(arms: Sequence[Tokens]) -> bool:
    """Whether the last of these arms is taken with no compiler for a device, and not with CUDA's."""

    def taken(*defined: str) -> bool:
        macros = {it.name.text: it for it in map(Macro.defined, defined) if it}
        return _met([(row, row is arms[-1]) for row in arms], macros, Configuration())

    plain = all(word in _OF_THE_PASS for row in arms for word in words(row[2:]))
    return plain and taken() and not taken("__CUDA_ARCH__", "__CUDACC__", "__NVCC__")


def _follow(open_: list[list[Tokens]], row: Tokens) -> bool:
    """Keep the arms so far of each open `#if`. Gives whether the row is such a directive."""
    directive = text_at(row, 1) if row[0].text == "#" else ""
    if directive.startswith("if"):
        open_.append([row])
    elif open_ and directive.startswith("el"):
        open_[-1].append(row)
    elif open_ and directive == "endif":
        open_.pop()
    else:
        return False
    return True


def _read(builder: Builder, path: str, options: BuildOptions) -> list[Preprocessed]:
    return [unit.preprocessed for unit in builder.readable_units(path, options)]


def _candidates(
    builder: Builder, path: str, line: Line, options: BuildOptions, depth: int
) -> Iterator[Configuration]:
    for read in (it for it in _read(builder, path, options) if line in it.inactive):
        conditions = _conditions(builder, line, read.inactive[line].line)
        names = _names(conditions, read.macros)
        # Where the project derives a macro, as from the architecture, its own way comes first.
        rows = (row for arm in read.arms.values() for row in arm) if depth < _DEEPEST else ()
        for row in rows:
            if words(row[:2]) == ("#", "define") and text_at(row, 2) in names and row[0].place != line:
                yield from islice(_candidates(builder, path, row[0].place, options, depth + 1), 1)
        passed = builder.project.index(builds.defines)
        for configuration in _choices(conditions, names, passed):
            if _met(conditions, read.macros, configuration):
                yield configuration


def _conditions(builder: Builder, line: Line, outermost: int) -> list[Condition]:
    """Those around the line, from the `#if` in line `outermost` inwards."""
    files = own_code(builder.project, line[0]) or []
    open_: list[list[Tokens]] = []
    for row in (row for file in files for row in logical_lines(file.path, file.data)):
        if outermost <= row[0].line < line[1]:
            _follow(open_, row)
    return [(row, row is arms[-1]) for arms in open_ for row in arms]


def _names(conditions: Sequence[Condition], macros: Mapping[str, Macro]) -> list[str]:
    """The names that the conditions depend on, also through macros."""
    names = list(dict.fromkeys(word for row, _ in conditions for word in words(row[2:]) if is_name(word)))
    for name in names:
        if macro := macros.get(name):
            inner = dict.fromkeys(filter(is_name, words(macro.body)))
            names += [it for it in inner if it not in names and it not in (macro.parameters or ())]
    return names


def _choices(
    conditions: Sequence[Condition], names: Sequence[str], passed: Mapping[str, str]
) -> list[Configuration]:
    """The fewest changes first. A macro is tried with the build's value, and around the conditions' numbers."""
    numbers = [int(word) for row, _ in conditions for word in words(row) if word.isdecimal()]
    near = [number + step for step in (0, 1, -1) for number in numbers]
    settings = [
        ["", passed.get(name, name), name, *(f"{name}={value}" for value in dict.fromkeys((0, *near)))]
        for name in names
        # A name with an underscore before it is the compiler's, unless the project's build passes it.
        if not _FIXED.fullmatch(name) and (name in passed or not name.startswith("_"))
    ]
    settings += [
        ["", *(f"{name}={it}" for it in near if it >= 0)] for name in names if name in _OF_THE_TOOLKIT
    ]
    cards = ["", *_ARCHITECTURES] if any(name.startswith(_OF_THE_CARD) for name in names) else [""]
    choices = sorted(islice(product(*settings, cards), 1, _MOST_CHOICES), key=lambda it: -it.count(""))
    return list(dict.fromkeys(Configuration(tuple(filter(None, it[:-1])), it[-1] or None) for it in choices))


def _met(conditions: Sequence[Condition], macros: Mapping[str, Macro], configuration: Configuration) -> bool:
    defines = [
        *configuration.defines,
        *(flags.architecture_defines(configuration.arch) if configuration.arch else ()),
    ]
    given = {macro.name.text: macro for macro in map(Macro.defined, defines) if macro}

    def named(name: str) -> Macro | None:
        return given.get(name) or macros.get(name)

    def outcome(row: Tokens) -> bool | None:
        tokens = row[2:] if row[1].text.endswith("def") else Expander(named).expanded(row[2:])
        return holds(row[1].text, words(tokens), lambda name: 0 if named(name) else "undefined")

    return all(outcome(row) is wanted for row, wanted in conditions)
