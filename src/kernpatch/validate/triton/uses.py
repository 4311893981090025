"""What each parameter of a kernel is: by its role in the code, else by its name."""

import re
import threading

from kernpatch.analysis.host.modules import Jit, Unloadable
from kernpatch.analysis.host.python import functions_named
from kernpatch.analysis.host.triton import TritonKernels
from kernpatch.analysis.triton_parameters import Roles
from kernpatch.analysis.triton_values import values_of

_READING = threading.Lock()  # a project's facts are built on demand, and by one thread
_POINTER = re.compile(r"(?i).*ptrs?|p_.*")
INDICES = re.compile(
    r"(?i)(?!.*(logit|prob|scale|weight)).*(idx|index|indices|ids|label|lens|seq_?len|table|seed|count).*"
)
REAL = re.compile(
    r"(?i)(.*_)?(eps|epsilon|scale|scaling|alpha|beta\d?|gamma|lr|p|prob|softcap|softcapping|temperature)(_.*)?"
)
FLAG = re.compile(r"(?i)(is|has|use|do|with|store|save|return|apply|need|even)_.*")
COUNT = re.compile(
    r"(?i)[a-z]|n(um)?_.*|.*(size|len|length|num|count|dim|index|idx|id|seed|offset|stride|numel|elements|cols|rows)(_.*|\d)?"
)


class Uses(Roles):
    def __init__(self, kernel: Jit) -> None:
        project, node = kernel.module.modules.project, kernel.node
        with _READING:
            document = project.document(kernel.module.path)
            named = functions_named(document, node.name) if document else []
            earlier = [it for it in named if it.node.line <= node.lineno]
            if not earlier:
                raise Unloadable(f"`{node.name}` could not be parsed")
            super().__init__(values_of(project, earlier[-1]))
            traced = project.index(TritonKernels).pointers(earlier[-1])
        self.written = {name for name in self.pointers if traced[name].access != "read"}  # or may be

    def is_pointer(self, name: str) -> bool:
        return name in self.pointers or bool(_POINTER.fullmatch(name))

    def element(self, name: str) -> str | None:
        """What a buffer must hold. None for data, which may be of any type."""
        if name in self.address_buffers:
            return "int64"
        if name in self.index_buffers or INDICES.fullmatch(name):
            return "int32"
        return "float32" if "scale" in name.lower() else None
