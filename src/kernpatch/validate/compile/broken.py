"""Whether a kernel that does not compile here is at fault itself, and not this machine's toolkit or headers."""

import re
from itertools import pairwise

from kernpatch.validate.cases.program import Version
from kernpatch.validate.cuda import BuildError, pytorch
from kernpatch.validate.select.compare import attempt
from kernpatch.validate.select.target import Target

_ERROR = re.compile(r"(?m)^(.+?):(\d+): (.*)")
# A build's defines are in upper case, and the toolkit's old names have its prefix.
_UNDEFINED = re.compile(r'identifier "(?!cu|hip)([a-z]\w*)" is undefined')
_MALFORMED = re.compile(r'expected an? (?:"[;,)\]}]"|expression)')
_STANDARD = re.compile(r"\w+|(?:cuda\w*|std\w+|math|float|limits|assert)\.h")  # they declare no such variable
_MACRO = re.compile(r"__|[A-Z][A-Z\d_]+$")


def own_error(target: Target, version: Version, error: BuildError) -> str | None:
    """A slip in a function's body that no header and no define would mend: bad syntax, or a stray variable."""
    builder, ref = target.version(version)
    found = attempt(builder.cut, ref, target.options)
    if found is None or error.kind != "compile" or target.reached.guessed:
        return None
    unit, cut = found
    hidden = {it.text for arm in unit.preprocessed.arms.values() for row in arm for it in row}
    unseen = [it for it in unit.missing if not (_STANDARD.fullmatch(it) or pytorch.HEADER.fullmatch(it))]
    bodies = [it.tokens[it.body_at :] for it in cut.own if it.kind == "function" and it.body_at]
    for at, told in enumerate(_ERROR.finditer(error.message)):
        path, line = told[1], int(told[2])
        body = next((it for it in bodies if any(token.place == (path, line) for token in it)), ())
        if body and (undefined := _UNDEFINED.match(told[3])):
            name = undefined[1]
            # A function, a type or a namespace may be a library's.
            follows = {then.text for it, then in pairwise(body) if it.text == name}
            is_value = follows and not any(re.match(r"[\w(<*&]|::", it) for it in follows)
            if is_value and name not in hidden and not unit.index.get(name) and not unseen:
                return told[0]
        elif body and not at and _MALFORMED.match(told[3]):  # a later one may follow from an unknown name
            near = (it.text for it in body if it.place in ((path, line - 1), (path, line)))
            if not any(map(_MACRO.match, near)):
                return told[0]
    return None
