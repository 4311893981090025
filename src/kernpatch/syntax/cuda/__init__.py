"""C, C++ and CUDA through tree-sitter, with masks for what the preprocessor would have removed."""

from kernpatch.syntax.cuda.document import CudaDocument as CudaDocument
