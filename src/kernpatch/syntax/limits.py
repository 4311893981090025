"""Files that are not handed to a parser, which would run out of memory or time on them."""

import re
from itertools import accumulate

from kernpatch.model.source import Source

MAX_BYTES = {"cuda": 16 << 20, "rust": 8 << 20, "python": 2 << 20}
MAX_DECLARATION = 4 << 20  # bytes; tree-sitter needs up to 200 times as much memory
MAX_REPAIRED = 128 << 10  # a longer declaration is parsed once, without masks
MAX_NESTING = 5000
MAX_VIEWS = 32  # choices of `#if` arms under which one file is parsed
MAX_PYTHON_STATEMENT = 256 << 10  # bytes, without white space and strings
MAX_PYTHON_NESTING = 100
MAX_PYTHON_CHAIN = 2500

_NO_BRACKETS = bytes(set(range(256)) - set(b"([{}])"))
_STEPS = bytes.maketrans(b"([{}])", b"\x01\x01\x01\xff\xff\xff")
_LINK = re.compile(rb'\\\r?\n|[-+*/%@&|^~.,()\[\]{}\n]|<<|>>|"+|\b(?:and|or|not|if|lambda|await|for)\b')


def unreadable(source: Source) -> str | None:
    """Why `source` cannot be parsed at all, or None if it can."""
    data = source.data
    if data.startswith((b"\xff\xfe\0\0", b"\0\0\xfe\xff")):
        return "it is saved as UTF-32; save it as UTF-8"
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "it is saved as UTF-16; save it as UTF-8"
    if b"\0" in data:
        head = data[:1024]
        fewer, more = sorted((head[::2].count(0), head[1::2].count(0)))
        if not fewer and more > len(head) // 3:
            return "it looks like UTF-16 without a byte order mark; save it as UTF-8"
        return "it is binary (it holds a NUL byte)"
    if len(data) > (limit := MAX_BYTES[source.language]):
        return f"it is larger than the limit of {limit >> 20} MB for {source.language} files"
    if b"\n" not in data and data.count(b"\r") > 1:
        return "its lines end in a bare carriage return; save it with LF or CRLF"
    # Every level needs a bracket that does not close at once, but the last.
    brackets = data.translate(_STEPS, _NO_BRACKETS)
    if brackets.count(1) - brackets.count(b"\x01\xff") >= MAX_NESTING and _nesting(data) > MAX_NESTING:
        return f"its brackets nest deeper than the limit of {MAX_NESTING}"
    return None


def too_deep_for_libcst(flat: bytes) -> bool:
    """Whether a Python statement, without its comments and strings, could exhaust LibCST's stack or memory."""
    if len(flat) <= MAX_PYTHON_NESTING:
        return False
    if len(flat.translate(None, b' \t\r\n"')) > MAX_PYTHON_STATEMENT:
        return True
    if _nesting(flat) > MAX_PYTHON_NESTING or flat.count(b"elif") > MAX_PYTHON_CHAIN:
        return True
    return len(flat) > MAX_PYTHON_CHAIN and _longest_chain(flat) > MAX_PYTHON_CHAIN


def _nesting(data: bytes) -> int:
    return max(accumulate(memoryview(data.translate(_STEPS, _NO_BRACKETS)).cast("b")), default=0)


def _longest_chain(flat: bytes) -> int:
    """The most operators, calls and subscripts that one expression strings together."""
    lengths, longest, total = [0], 0, 0
    for link in _LINK.findall(flat):
        if link in b")]}":
            total -= lengths.pop() if len(lengths) > 1 else 0
        elif link == b"," or (link == b"\n" and len(lengths) == 1):
            total -= lengths[-1]
            lengths[-1] = 0
        elif link not in (b"\n", b"\\\n", b"\\\r\n"):
            lengths[-1] += 1
            total += 1
            longest = max(longest, total)
            if link in b"([{":
                lengths.append(0)
    return longest
