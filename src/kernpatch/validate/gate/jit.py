"""The Triton kernels of one file, before and after. This runs in a process of its own."""

import ast
from collections.abc import Collection, Iterator

from kernpatch.model.snapshot import Snapshot
from kernpatch.validate.gate.spots import Answer, Error
from kernpatch.validate.triton.compile import Rejected, compile_kernel
from kernpatch.validate.triton.load import Module, Modules, Unloadable
from kernpatch.validate.triton.signature import GUESSES, Guess, guessed


def compare(before: Snapshot, after: Snapshot, path: str, edited: Collection[str]) -> Answer:
    """Compile the kernels that are or call one of the `edited` jit functions."""
    modules = Modules(after)
    errors: list[Error] = []
    compiled: set[int] = set()
    problem = None
    try:
        old, new = Modules(before).at(path), modules.at(path)
    except Unloadable as error:
        return Answer([], set(), [path], str(error))
    for kernel in _reaching(new, edited):
        try:
            for outcome in _builds(old, new, kernel):
                if isinstance(outcome, Error):
                    errors.append(outcome)
                    break
                compiled |= outcome
        except (Rejected, Unloadable) as error:
            problem = f"`{kernel.name}` does not compile with guessed arguments, as it was: {error}"
    return Answer(errors, compiled, modules.paths, problem)


def _reaching(module: Module, edited: Collection[str]) -> list[ast.FunctionDef]:
    """A helper is compiled through its callers. Its own arguments may be tensors, which no guess gives."""
    named = {it: {name.id for name in ast.walk(it) if isinstance(name, ast.Name)} for it in module.functions}
    found = [it for it in named if it.name in edited]
    for function in found:
        found += [it for it, names in named.items() if function.name in names and it not in found]
    return [
        it for it in found if not any(it.name in names for other, names in named.items() if other is not it)
    ]


def _builds(old: Module, new: Module, kernel: ast.FunctionDef) -> Iterator[set[int] | Error]:
    """With its switches on and off, for the first type of element that works. Raises if none ever did."""
    index = [it for it in new.functions if it.name == kernel.name].index(kernel)
    earlier = [it for it in old.functions if it.name == kernel.name][index : index + 1]
    failure: Rejected | None = None
    element, tried = None, []
    for guess in GUESSES:
        signature = guessed(new, kernel, guess)
        if element not in (None, guess.element) or signature in tried:
            continue
        tried.append(signature)
        try:
            lines = compile_kernel(new, kernel, signature).lines
        except Rejected as error:
            failure = failure or error
            if earlier and _compiled_alike(old, earlier[0], signature.types, guess):
                yield Error(f"`{kernel.name}`: {error}", ((new.path, error.line or kernel.lineno),))
                return
        else:
            element = guess.element
            numbers = {number for path, number in lines if path == new.path}
            yield {number for it in new.functions for number in _covered(it, numbers)}
    if failure and not element:
        raise failure


def _compiled_alike(module: Module, kernel: ast.FunctionDef, types: dict[str, str], guess: Guess) -> bool:
    """Whether the earlier version compiles. If the change adds a parameter, the guess at it may be at fault."""
    signature = guessed(module, kernel, guess)
    if not types.keys() <= signature.types.keys():
        return False
    try:
        compile_kernel(module, kernel, signature)
    except (Rejected, Unloadable):
        return False
    return True


def _covered(node: ast.AST, gave_code: set[int]) -> Iterator[int]:
    """The lines of each block that gave any code: a constant or an unused value gives none itself."""
    for block in (getattr(node, name, []) for name in ("body", "orelse")):
        if block and not gave_code.isdisjoint(range(block[0].lineno, block[-1].end_lineno + 1)):
            yield from range(node.lineno, block[0].lineno) if isinstance(node, ast.FunctionDef) else ()
            for statement in block:
                inner = getattr(statement, "body", None)
                last = max(inner[0].lineno - 1, statement.lineno) if inner else statement.end_lineno
                yield from range(statement.lineno, last + 1)
                yield from _covered(statement, gave_code)
