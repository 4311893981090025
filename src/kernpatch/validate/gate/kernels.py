"""Single kernels through the validator's own compiler, where a whole file cannot be built."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from kernpatch.engine.changeset import Line
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda import Builder, BuildError, BuildOptions, KernelRef
from kernpatch.validate.gate.spots import OUT_OF_TIME, Attempt, Break, Error, Spot

_MOST_ALIKE = 3  # kernels that hold the same changed lines, as those of one macro do
_PLACED = re.compile(r"(.+?):(\d+): (?:error: )?(.*)")


class Kernels:
    def __init__(self, before: Project, folder: Path | None, deadline: float) -> None:
        self.builder = cache(partial(Builder, cache=folder))
        self._before, self._deadline = before, deadline

    def attempt(
        self, after: Project, unit: str, options: BuildOptions, spots: Sequence[Spot], title: str
    ) -> Attempt:
        lines: set[Line] = set()
        problem = None
        for ref, held, files in self._changed(after, unit, options, spots):
            errors = partial(self._errors, ref, options)
            if time.monotonic() > self._deadline:
                return Attempt(problem=OUT_OF_TIME)
            if not errors(after):
                lines |= held
            elif earlier := errors(self._before):
                problem = f"`{ref.name}` does not compile here as it was: {earlier[0].message}"
            else:
                return Attempt(broken=Break(f"`{ref.name}` in {title}", files, errors))
        compiled = (it for it in spots if any((it.path, line) in lines for line in it.lines))
        return Attempt(frozenset(compiled), problem=problem)

    def _changed(
        self, after: Project, unit: str, options: BuildOptions, spots: Sequence[Spot]
    ) -> Iterator[tuple[KernelRef, set[Line], set[str]]]:
        """The kernels that hold a spot or a changed macro, each with those lines and the files that it reads."""
        builder, alike = self.builder(after), Counter[frozenset[Line]]()
        for read in builder.readable_units(unit, options):
            for name in read.kernels:
                try:
                    for ref in builder.instances(KernelRef(unit, name), options)[:_MOST_ALIKE]:
                        if held := self._held(builder, ref, options, spots):
                            alike[frozenset(held)] += 1
                            if alike[frozenset(held)] <= _MOST_ALIKE:
                                yield ref, held, read.preprocessed.files
                except BuildError:
                    continue  # its spots stay uncompiled

    def _held(
        self, builder: Builder, ref: KernelRef, options: BuildOptions, spots: Sequence[Spot]
    ) -> set[Line]:
        unit, cut = builder.cut(ref, options)
        places = {token.place for declaration in cut.own for token in declaration.tokens}
        tokens = unit.preprocessed.tokens
        used = {
            macro.name.text
            for at, macro in unit.preprocessed.used
            if at < len(tokens) and tokens[at].place in places
        }
        lines = ((it, (it.path, line)) for it in spots for line in it.lines)
        return {
            line
            for it, line in lines
            if line in places or (it.name in used and line not in unit.preprocessed.inactive)
        }

    def _errors(self, ref: KernelRef, options: BuildOptions, project: Project) -> Sequence[Error]:
        try:
            self.builder(project).build(ref, options, machine_code=True)
        except BuildError as error:
            lines = error.message.splitlines()
            placed = filter(None, map(_PLACED.fullmatch, lines))
            return [Error(it[3], ((it[1], int(it[2])),)) for it in placed] or [Error(lines[0])]
        return []
