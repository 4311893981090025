"""Which of a file's launches the launch analysis ties to a kernel, and why not the others."""

import re
from collections.abc import Iterator

from kernpatch.analysis.calls import macro_uses
from kernpatch.analysis.kernels import find_kernels, kernels_among
from kernpatch.analysis.launches import Launch, host_files, kernels_of, launches_sighted
from kernpatch.analysis.macros import Units
from kernpatch.model.outcome import Covered
from kernpatch.model.source import decode
from kernpatch.syntax.document import Document
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

SUBJECT = "launches tied to a kernel"
# Found by text, so that a launch counts also where the analysis does not see it.
_WRITTEN = {
    "cuda": re.compile(rb"<<[ \t]*<(?!<)|\b(?:cuda|cu|hip)Launch(?:Cooperative)?Kernel(?:ExC?|GGL)?\s*\("),
    "rust": re.compile(rb"\.\s*launch(?:_cooperative)?(?:_on_stream)?\s*\((?!\s*\))"),
}
_NAMED = re.compile(rb"\b(\w++)\s*+(?:<[^;{}<>]*+>\s*+)?$")


def launch_coverage(project: Project, document: Document) -> Iterator[Covered]:
    """One for each place that launches. A launch in a macro or a helper counts where that is used."""
    written = _written(document)
    if document.source.language == "cuda":
        # Most files name each kernel right at its launch, and following their values would double a run.
        if all(_names_kernel(project, document, at) for at in written) and not _uses_launch_macro(
            project, document
        ):
            yield from (Covered(document.site(at, ""), SUBJECT) for at in written)
            return
    elif document.language == "cuda" or document.path not in host_files(project):
        return
    launches = launches_sighted(project, document.path)
    lifted = {launch.node for launch in launches if launch.via}
    places: dict[Node, list[Launch]] = {}
    for launch in launches:
        if launch.via or not (
            launch.node in lifted or _counts_elsewhere(project, document, launch.node.start)
        ):
            places.setdefault(launch.via[-1] if launch.via else launch.node, []).append(launch)
    for node, choices in places.items():
        reason = next((_untied(launch) for launch in choices if not kernels_of(project, launch)), "")
        yield Covered(node.document.site(node, reason), SUBJECT, missed=bool(reason))
    spans = [(it.node.start, it.node.end) for it in launches if it.document.path == document.path]
    for at in written:
        if not any(start <= at < end for start, end in spans) and not _counts_elsewhere(
            project, document, at
        ):
            yield Covered(document.site(at, "this launch could not be traced"), SUBJECT, missed=True)


def _written(document: Document) -> list[int]:
    pattern, data = _WRITTEN.get(document.language), document.source.data
    offsets = [found.start() for found in pattern.finditer(data, *document.span)] if pattern else []
    return [at for at in offsets if not document.comments_in(at, at + 1) and not _in_string(document, at)]


def _in_string(document: Document, offset: int) -> bool:
    data = document.source.data
    if b'"' not in data[data.rfind(b"\n", 0, offset) + 1 : offset] and b'R"' not in data:
        return False
    node = document.node_at(offset)
    return node is not None and "string" in node.kind


def _names_kernel(project: Project, document: Document, offset: int) -> bool:
    data = document.source.data
    name = _NAMED.search(data, max(0, offset - 300), offset) if data.startswith(b"<<", offset) else None
    if name is None or document.directives_in(offset, offset + 1):
        return False
    word = decode(name[1])  # its own headers come first: a search makes the result depend on other files
    visible = project.index(Units).of(document).visible
    return bool(kernels_among(project, word, visible) or find_kernels(project, word))


def _uses_launch_macro(project: Project, document: Document) -> bool:
    unit = project.index(Units).of(document)
    return any(map(unit.holds, unit.macros_with("<<<", "cudaLaunchKernel", "cudaLaunchKernelEx")))


def _counts_elsewhere(project: Project, document: Document, offset: int) -> bool:
    macro = document.macro_at(offset)
    return macro is not None and bool(macro_uses(project, document, macro.name))


def _untied(launch: Launch) -> str:
    if launch.kernel is None:
        return "which kernel it launches could not be traced"
    return f"no kernel `{launch.kernel}` was found in the repository"
