"""GBK, in which half a character can look like a backslash or a brace."""

import re

_PAIR = re.compile(rb"[\x81-\xfe][\x40-\xfe]")


def single_bytes(data: bytes) -> bytes:
    """`data`, with two letters for each character if it is GBK."""
    if data.isascii() or _is(data, "utf-8") or not _is(data, "gbk"):
        return data
    return _PAIR.sub(b"zz", data)


def _is(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
