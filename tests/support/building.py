"""Builders over files that exist only in memory."""

from textwrap import dedent

from kernpatch.model.snapshot import Snapshot
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda import Builder, BuildOptions, KernelRef


def builder(code, cache=None):
    """`code` is the text of k.cu, or {path: text}. A first empty line is dropped, so that lines count from 1."""
    files = {"k.cu": code} if isinstance(code, str) else code
    data = {path: dedent(text).removeprefix("\n").encode() for path, text in files.items()}
    return Builder(Project(Snapshot.of(data)), cache)


def build(code, name="k", path="k.cu", twin=False, machine_code=False, **options):
    return builder(code).build(
        KernelRef(path, name), BuildOptions(**options), twin=twin, machine_code=machine_code
    )
