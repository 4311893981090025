"""Python through LibCST, which is imported when the first statement is parsed."""

from kernpatch.syntax.python.document import PythonDocument as PythonDocument
