"""Launches that changed places in their host function. A run judges one launch, so this can only withhold a pass."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from kernpatch.analysis.calls import launch_calls
from kernpatch.analysis.expressions import arguments, callee
from kernpatch.analysis.facts import facts_at
from kernpatch.analysis.symbols import Symbols
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project
from kernpatch.validate.select.arms import excludes
from kernpatch.validate.select.reached import Unreached

_Key = tuple[str, str, frozenset[str]]  # the host function, the kernel, and the buffers that it gets


def reordered(before: Project, after: Project, path: str) -> Iterator[Unreached]:
    old, new = _launches(before, path), _launches(after, path)
    told: set[str] = set()
    for first, second in combinations([it for it in new if it in old], 2):
        if first[0] != second[0] or first[0] in told or old[first].start < old[second].start:
            continue
        shared = first[2] & second[2] & (_written(after, new[first]) | _written(after, new[second]))
        if shared and not excludes(new[first], new[second]):
            told.add(first[0])
            reason = f"`{first[1]}` is now launched before `{second[1]}`, and both get `{min(shared)}`"
            yield Unreached(path, (new[first].line,), reason, first[0])


def _written(project: Project, call: Node) -> set[str]:
    """The words in those arguments that the kernel does not take as a pointer to constants."""
    kernels = project.index(Symbols).callees(call)
    return {
        name.text
        for at, it in enumerate(arguments(call))
        if not kernels
        or not all("const" in p.specifiers for each in kernels for p in each.parameters[at:][:1])
        for name in it.find("identifier")
    }


def _launches(project: Project, path: str) -> dict[_Key, Node]:
    """In their order, without those that cannot be told apart."""
    document = project.document(path)
    found = [
        ((types.function.qualified, callee(call), frozenset(it.name for it in buffers)), call)
        for call, _ in (launch_calls(document) if document else ())
        if (types := facts_at(project, call))
        for used in [(use.variable for it in arguments(call) for use in types.scopes.uses_in(it))]
        for buffers in [(it for it in used if it.depth or not types.of_variable(it).is_builtin)]
    ]
    counts = Counter(key for key, _ in found)
    return {key: call for key, call in found if counts[key] == 1}
