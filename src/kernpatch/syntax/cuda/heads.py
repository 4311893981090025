"""Where the head of a loop or an `if` ends, also one that a macro stands for or that only some builds have.

The tree does not show these: it has `KERNEL_LOOP(i, n) step(i);` as two statements in a row.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence

from kernpatch.syntax.cuda.lexing import Directive

LOOP_NAME = re.compile(r"(?i)loop|(?<![a-z])(for|forall|foreach|each|repeat)(?![a-z])")
_BRANCH_NAME = re.compile(r"(?<![A-Z])(IF|WHEN|UNLESS|ONLY|ONCE)(?![A-Z])")
_STATEMENT_NAME = re.compile(
    r"(?i)che?c?k|assert|pragma|unroll|return|throw|error|(?<![a-z])(log|print|sync|decl|define|instanti|unused)"
)
_WORD_BEFORE = re.compile(rb"(\}\s*)?([A-Za-z_]\w*)\s*\Z")
_NEAR = 100  # bytes searched for a name
_DEPTH = 8  # of macros in macros

Bodies = Callable[[str], Sequence[str]]  # those of the file's macros of one name


def last_word(flat: bytes | bytearray, end: int) -> tuple[str, bool]:
    """The name that the code up to `end` finishes with, and whether parentheses follow it.

    The `while` that closes a `do` gives "".
    """
    called, depth = flat[end - 1 : end] == b")", 0
    while called and end > 0:
        end -= 1
        depth += (flat[end] == ord(")")) - (flat[end] == ord("("))
        if not depth:
            break
    found = _WORD_BEFORE.search(flat, max(end - _NEAR, 0), end)
    if found is None or (found[1] and found[2] == b"while" and flat.startswith(b"do")):
        return "", called
    return found[2].decode(), called


def is_head(name: str, called: bool, bodies: Bodies, depth: int = _DEPTH) -> bool | None:
    """Whether a keyword or macro takes the next statement for its body. None if nothing shows it."""
    if name in (("for", "if", "while", "switch", "constexpr") if called else ("else", "do")):
        return True
    if found := bodies(name):
        ends = [
            last_word(body.encode(errors="replace"), len(body.encode(errors="replace"))) for body in found
        ]
        answers = [is_head(*end, bodies, depth - 1) if depth else None for end in ends]
        return True if any(answers) else None if None in answers else False
    if not name or (_STATEMENT_NAME.search(name) and not re.search("(?i)loop|each", name)):
        return False
    if (called or name.isupper()) and (LOOP_NAME.search(name) or _BRANCH_NAME.search(name)):
        return True
    return None if called and (depth == _DEPTH or name.isupper()) else False


def code_ends(flat: bytes, directives: Sequence[Directive], offset: int) -> Iterator[int]:
    """Where the code before `offset` ends, in each build. `flat` has every `#if` arm."""
    pending = [offset]
    for at in pending:
        end = at
        while end and flat[end - 1] in b" \t\r\n\f\v":
            end -= 1
        index = bisect_right(directives, at - 1, key=lambda directive: directive.start) - 1
        while index >= 0 and directives[index].start >= end and not _leaves_arm(directives[index]):
            index -= 1
        if index < 0 or directives[index].start < end:
            yield end
        else:
            pending += (start for start in _ways_to(directives, index) if start not in pending)


def _leaves_arm(directive: Directive) -> bool:
    return directive.keyword.startswith((b"el", b"endif"))


def _ways_to(directives: Sequence[Directive], index: int) -> list[int]:
    """For an `#else`, the start of its `#if`. For an `#endif`, the end of each arm too."""
    ends, depth, always = [directives[index].start], 0, False
    for directive in reversed(directives[:index]):
        if directive.keyword.startswith(b"if") and not depth:
            if directives[index].keyword != b"endif":
                return [directive.start]
            return ends if always else [*ends, directive.start]
        if directive.keyword.startswith(b"el") and not depth:
            ends.append(directive.start)
            always |= directive.keyword == b"else"
        depth += (directive.keyword == b"endif") - directive.keyword.startswith(b"if")
    return ends
