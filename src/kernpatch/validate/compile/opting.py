"""How much shared memory the host lets a kernel's blocks have."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from kernpatch.analysis.kernels import find_kernels
from kernpatch.analysis.launches import evaluate
from kernpatch.analysis.targets import Target
from kernpatch.model.source import decode
from kernpatch.syntax.project import Project
from kernpatch.validate.backends.protocol import MAX_SHARED, SHARED_BY_DEFAULT

# As the runtime, the driver and cudarc, and CuPy spell it.
_ATTRIBUTES = ("MaxDynamicSharedMemorySize", "MAX_DYNAMIC_SHARED_SIZE_BYTES", "max_dynamic_shared_size_bytes")
_SETTING = re.compile(
    rf"(?:SetAttribute\s*\(\s*(?:\([^()]*\)\s*)?&?(?:\w+::)*(\w+)[^;]*?)?\w*(?:{'|'.join(_ATTRIBUTES)})\s*[,=]?([^;\n]*)".encode()
)


def shared_limit(project: Project, kernel: str, launchers: Collection[str]) -> int:
    """An opt-in counts unless it names another kernel, or stands in a `.cu` file that does not launch this one."""
    limit = SHARED_BY_DEFAULT
    for source in {it.path: it for word in _ATTRIBUTES for it in project.sources(word)}.values():
        for named, amount in _settings(project, source.path):
            elsewhere = launchers and source.path.endswith(".cu") and source.path not in launchers
            if named == kernel or not (elsewhere or (named and find_kernels(project, named))):
                limit = max(limit, _amount(amount))
    return min(limit, MAX_SHARED)


def _settings(project: Project, path: str) -> Iterator[tuple[str, str]]:
    """Those that some build has."""
    document = project.document(path)
    assert document is not None
    code = bytearray(document.source.data)
    for start, end in document.comments:
        code[start:end] = b" " * (end - start)
    for found in _SETTING.finditer(code):
        if Target({}).excluding(document, found.start(2)) is None:
            yield decode(found[1] or b""), decode(found[2])


def _amount(text: str) -> int:
    with suppress(ValueError):
        return int(evaluate(text.strip().rstrip(")"), {}))
    return MAX_SHARED
