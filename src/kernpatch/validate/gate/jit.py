"""The Triton kernels of one file, before and after. This runs in a process of its own."""

from collections.abc import Collection, Iterator

from kernpatch.analysis.host.modules import Jit, Module, Modules, Unloadable, names_in
from kernpatch.model.snapshot import Snapshot
from kernpatch.syntax.project import Project
from kernpatch.validate.gate.guesses import GUESSES, Guess, guessed
from kernpatch.validate.gate.spots import Answer, Error
from kernpatch.validate.triton.compile import compile_kernel
from kernpatch.validate.triton.load import Loader
from kernpatch.validate.triton.places import statements
from kernpatch.validate.triton.types import Rejected


def compare(before: Snapshot, after: Snapshot, path: str, edited: Collection[str]) -> Answer:
    """Compile the kernels that are or call one of the `edited` jit functions."""
    modules = Modules(Project(after))
    errors: list[Error] = []
    compiled: set[int] = set()
    problem = None
    try:
        old, new = Modules(Project(before)).at(path), modules.at(path)
    except Unloadable as error:
        return Answer([], set(), [path], str(error))
    for kernel in _reaching(new, edited):
        try:
            for outcome in _builds(old, kernel):
                if isinstance(outcome, Error):
                    errors.append(outcome)
                    break
                compiled |= outcome
        except (Rejected, Unloadable) as error:
            problem = f"`{kernel.node.name}` does not compile with guessed arguments, as it was: {error}"
    return Answer(errors, compiled, modules.paths, problem)


def _reaching(module: Module, edited: Collection[str]) -> list[Jit]:
    """A helper is compiled through its callers. Its own arguments may be tensors, which no guess gives."""
    named = {it: names_in(it.node) for it in module.jits}
    found = [it for it in named if it.node.name in edited]
    for function in found:
        found += [it for it, names in named.items() if function.node.name in names and it not in found]
    return [
        it for it in found if not any(it.node.name in names for other, names in named.items() if other != it)
    ]


def _builds(old: Module, kernel: Jit) -> Iterator[set[int] | Error]:
    """With its switches on and off, for the first type of element that works. Raises if none ever did."""
    new, name = kernel.module, kernel.node.name
    index = [it for it in new.jits if it.node.name == name].index(kernel)
    earlier = [it for it in old.jits if it.node.name == name][index : index + 1]
    failure: Rejected | None = None
    element, tried = None, []
    for guess in GUESSES:
        signature = guessed(Loader(), kernel, guess)
        if element not in (None, guess.element) or signature in tried:
            continue
        tried.append(signature)
        try:
            marks = compile_kernel(kernel, signature).marks
        except Rejected as error:
            failure = failure or error
            if earlier and _compiled_alike(earlier[0], kernel, guess):
                yield Error(f"`{name}`: {error}", ((new.path, error.line or kernel.node.lineno),))
                return
        else:
            element = guess.element
            yield {line for it in new.jits for line in _covered(it, marks)}
    if failure and not element:
        raise failure


def _compiled_alike(earlier: Jit, kernel: Jit, guess: Guess) -> bool:
    """Whether the earlier version compiles. If the change adds a parameter, the guess at it may be at fault."""
    if not {it.arg for it in kernel.parameters} <= {it.arg for it in earlier.parameters}:
        return False
    try:
        compile_kernel(earlier, guessed(Loader(), earlier, guess))
    except (Rejected, Unloadable):
        return False
    return True


def _covered(function: Jit, marks: Collection[tuple[str, int, int]]) -> Iterator[int]:
    listed = statements(function)
    if listed[0].block in marks:
        yield from range(function.node.lineno, listed[0].lines[0])
    yield from (line for it in listed if it.block in marks for line in it.lines)
