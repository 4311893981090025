"""Rust through tree-sitter, with the arguments of macros parsed as code."""

from kernpatch.syntax.rust.document import RustDocument as RustDocument
