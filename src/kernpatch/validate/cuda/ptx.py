"""What the builder reads from PTX text."""

import re
from collections import Counter, defaultdict

from kernpatch.model.source import unquoted
from kernpatch.model.store import digest
from kernpatch.preprocess.tokens import Line
from kernpatch.validate.cuda.types import Binary

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"([^"]*)"', re.MULTILINE)
_LOCATION = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)\s+(\d+)(?:.*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")
_INSTRUCTION = re.compile(r"\s*\{?\s*[@a-z]")
_NOT_CODE = re.compile(r"^\s*\.(?:loc|file)\s.*|//.*|\.section\s+\.debug_\w+\s*\{[^}]*\}", re.MULTILINE)
_VARIABLE = re.compile(
    r"^(?:\.\w+ )?\.(?:global|const) [^=;\[\n]*? ([A-Za-z_$][\w$]*)(?:[\[ ].*)?;\n", re.MULTILINE
)
_DECLARATION = re.compile(r"^(?:(?:\.\w+ )?\.(?:global|const|shared)|\.extern \.func) [^;]*;", re.MULTILINE)
_MANGLED = re.compile(r"_Z\w+|\$str(?:\$\d+)?|__unnamed_\d+")  # the last two count through a whole source
_REGISTER = re.compile(r"(?<=%[a-z])\d+|(?<=%[a-z]{2})\d+")
_MARK = re.compile(r"// kernpatch: (.*)")


def mark(text: str) -> str:
    """A statement that leaves `text` in the PTX if, and only if, it is compiled into the kernel."""
    return f'asm volatile("// kernpatch: {text}");'


def marks(ptx: str) -> list[str]:
    return _MARK.findall(ptx)


def without_unused_variables(ptx: str) -> str:
    """NVRTC emits every constant that it has seen, down to type traits."""
    counts = Counter(re.findall(r"[A-Za-z_$][\w$]*", ptx))
    return _VARIABLE.sub(lambda found: found[0] if counts[found[1]] > 1 else "", ptx)


def compiled_lines(ptx: str) -> dict[str, frozenset[int]]:
    """The lines that have an instruction, and the calls that such lines were inlined at."""
    files = _files(ptx)
    callers: dict[tuple[str, ...], tuple[str, ...] | None] = {}
    lines: dict[str, set[int]] = defaultdict(set)
    place: tuple[str, ...] | None = None
    for text in ptx.splitlines():
        if found := _LOCATION.match(text):
            place = found.groups()[:3]
            callers[place] = found.groups()[3:] if found[4] else None
        elif place and _INSTRUCTION.match(text):
            seen = set()
            while place and place not in seen:
                seen.add(place)
                lines[files.get(place[0], "")].add(int(place[1]))
                place = callers.get(place)
            place = None
    return {path: frozenset(numbers - {0}) for path, numbers in lines.items()}


def places(binary: Binary) -> frozenset[Line]:
    return frozenset((path, line) for path, lines in binary.lines.items() for line in lines)


def same_code(a: Binary, b: Binary) -> bool:
    """Whether two binaries differ only in line information, comments and mangled names."""
    return _code(a) == _code(b)


def is_reordered(a: Binary, b: Binary) -> bool:
    """Whether they differ, but have the same instructions in some order and with some registers."""
    old, new = (Counter(_REGISTER.sub("", " ".join(_code(it))).split(";")) for it in (a, b))
    return old == new and not same_code(a, b)


def instructions(binary: Binary) -> str:
    """The PTX without comments and line information."""
    return _NOT_CODE.sub("", binary.ptx)


def fingerprint(binary: Binary) -> bytes:
    """Equal for kernels that have the same code under other names."""
    named = re.sub(rf"(?<![\w$.%]){re.escape(binary.entry)}(?=\(|_param_)", "_Zentry", instructions(binary))
    return digest(" ".join(_words(named)).encode())


def _code(binary: Binary) -> list[str]:
    return _words(instructions(binary))


def _words(text: str) -> list[str]:
    """The declarations come last, and sorted: their order depends on what else was in the source."""
    numbers: dict[str, int] = {}

    def numbered(part: str) -> str:
        return _MANGLED.sub(lambda name: f"_Z{numbers.setdefault(name[0], len(numbers))}", part)

    code = numbered(_DECLARATION.sub("", text))
    return " ".join([code, *sorted(map(numbered, _DECLARATION.findall(text)))]).split()


def line_at(binary: Binary, offset: int) -> Line | None:
    """The project's line that the PTX at `offset` came from."""
    files = _files(binary.ptx)
    for text in reversed(binary.ptx[:offset].splitlines()):
        if found := _LOCATION.match(text):
            for file, line in (found.group(1, 2), found.group(4, 5)):
                if files.get(file) in binary.lines:
                    return files[file], int(line)
    return None


def _files(ptx: str) -> dict[str, str]:
    return {number: unquoted(path) for number, path in _FILE.findall(ptx)}
