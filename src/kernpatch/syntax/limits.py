"""Files that are not handed to a parser, which would run out of memory or time on them."""

from itertools import accumulate

from kernpatch.model.source import Source

MAX_BYTES = {"cuda": 16 << 20, "rust": 8 << 20, "python": 2 << 20}
MAX_NESTING = 5000

_NO_BRACKETS = bytes(set(range(256)) - set(b"([{}])"))
_STEPS = bytes.maketrans(b"([{}])", b"\x01\x01\x01\xff\xff\xff")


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
    steps = data.translate(_STEPS, _NO_BRACKETS)
    if len(steps) > MAX_NESTING and max(accumulate(memoryview(steps).cast("b"))) > MAX_NESTING:
        return f"its brackets nest deeper than the limit of {MAX_NESTING}"
    return None
