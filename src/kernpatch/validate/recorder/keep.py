"""Make a recording of a heard launch. It counts only if the source, as it stands, gives the recorded outputs."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import msgspec

from kernpatch.validate.backends.protocol import Fault, Unsupported
from kernpatch.validate.cases.layout import Unplannable, layout_of
from kernpatch.validate.cases.machine import How, Machine
from kernpatch.validate.cuda import Binary, Builder, BuildError, BuildOptions, KernelRef
from kernpatch.validate.recorded.files import Constant, Data, Recording, Specialisation
from kernpatch.validate.recorded.launch import Check, Replay
from kernpatch.validate.recorder.choice import Kernel
from kernpatch.validate.recorder.heard import Heard, TritonLaunch
from kernpatch.validate.recorder.typed import Piece, Typed, is_pool
from kernpatch.validate.select.jitted import Jitted
from kernpatch.validate.select.replayed import signature_of
from kernpatch.validate.triton import builder as triton_builder
from kernpatch.validate.triton.types import ELEMENTS, LANGUAGE_TYPES

_WHOLE = 2e10  # instructions; it is checked only once
_MOST_CANDIDATES = 12
_MOST_ENDS = 5
_PADDING = 512  # the most that an allocator adds, outside a pool
_SECONDS = 120.0


@dataclass(frozen=True)
class Made:
    recording: Recording
    data: Data
    check: Check
    sample: int  # the blocks that were run, if not all


class Keeper:
    """For the launches of one kernel."""

    def __init__(self, kernel: Kernel, builder: Builder, options: BuildOptions, machine: Machine) -> None:
        self._kernel, self._builder, self._options, self._machine = kernel, builder, options, machine
        self._jitted: dict[str, Binary | BuildError] = {}

    def made(self, heard: Heard) -> Made | str:
        """Or why it is left out."""
        question, problems = heard.question, []
        if not all(question.grid):
            return "its grid was empty"
        blank = Recording(
            kernel=self._kernel.name,
            instance="",
            file="",
            grid=question.grid,
            block=question.block,
            shared=question.shared,
            types={},
            scalars={},
            pointers={},
            memory={},
        )
        jitted, triton = self._kernel.jitted, question.triton
        try:
            for head, binary in (
                self._in_triton(jitted, triton, blank) if jitted and triton else self._in_cuda(blank)
            ):
                try:
                    if isinstance(binary, BuildError):
                        raise Unplannable(f"it does not compile here: {binary}")
                    return self._reproduced(Typed(heard, binary), head)
                except (Unplannable, Unsupported) as problem:
                    problems.append((isinstance(binary, BuildError), str(problem)))
        except Unplannable as problem:
            return str(problem)
        return min(problems, key=lambda it: it[0])[1]

    def _in_cuda(self, blank: Recording) -> Iterator[tuple[Recording, Binary | BuildError]]:
        for file, ref in islice(self._refs(), _MOST_CANDIDATES):
            head = msgspec.structs.replace(blank, kernel=ref.name, file=file)
            try:
                yield head, self._builder.build(ref, self._options)
            except BuildError as error:
                yield head, error

    def _refs(self) -> Iterator[tuple[str, KernelRef]]:
        """As the symbol spells it; its overloads; and where no source can spell it so, what the host launches."""
        builder, options = self._builder, self._options
        base, angle, arguments = self._kernel.name.partition("<")
        spelled = [(file, KernelRef(file, self._kernel.name)) for file in self._kernel.files]
        yield from spelled
        for file, ref in spelled:
            names = (name for unit in builder.readable_units(file, options) for name in unit.kernels)
            yield from (
                (file, KernelRef(file, it + angle + arguments)) for it in names if it.startswith(f"{base}#")
            )
            try:
                builder.build(ref, options)
            except BuildError:
                with suppress(BuildError):
                    yield from (
                        (file, it) for it in builder.instances(KernelRef(file, base), options) if angle
                    )

    def _in_triton(
        self, kernel: Jitted, launch: TritonLaunch, blank: Recording
    ) -> Iterator[tuple[Recording, Binary | BuildError]]:
        """With the recorded globals only where the source cannot do without them."""
        if reason := triton_builder.missing_triton():
            raise Unplannable(reason)
        arguments = [it for it, _ in launch.typed()]
        plain = (name for name, it in launch.constexprs.items() if it is None)
        if odd := next(plain, None) or next((it.name for it in arguments if "[" in it.name), None):
            raise Unplannable(f"`{odd}` is no tensor, number, string or type")
        path, types = kernel.latest.module.path, {it.name: "*" * it.pointer + it.dtype for it in arguments}
        for constants in ({}, launch.constants):
            aligned = [it.name for it in arguments if it.aligned]
            made = Specialisation(
                _constants(launch.constexprs),
                aligned,
                launch.num_warps,
                launch.num_stages,
                _constants(constants),
            )
            head = msgspec.structs.replace(blank, file=path, types=types, triton=made)
            if (key := repr(signature := signature_of(head))) not in self._jitted:
                self._jitted[key] = triton_builder.build(kernel.latest, signature, twin=False)
            yield head, self._jitted[key]
            if isinstance(self._jitted[key], Binary):
                return

    def _reproduced(self, typed: Typed, head: Recording) -> Made:
        """The bytes leave open where buffers part, and which variables the host has set. A replay tells."""
        failures = []
        for ends in islice(typed.ends(), _MOST_ENDS):
            choices = [typed.pieces(ends, split=True)]
            choices += [it for it in [typed.pieces(ends, split=False)] if _spans(it) != _spans(choices[0])]
            for pieces in choices:
                made = self._tried(typed, head, pieces, typed.initialised)
                while made.check.fault and (joined := _joined(pieces, made.check.fault)):
                    pieces, made = joined, self._tried(typed, head, joined, typed.initialised)
                if made.check.blind:
                    raise Unplannable(
                        "it is too large for the CPU, and a sample of its blocks writes nothing final"
                    )
                if not made.check.problem:
                    return self._lean(typed, head, pieces, made)
                failures.append(made.check.problem)
        raise Unplannable(f"the source does not reproduce it on the CPU: {failures[0]}")

    def _tried(
        self, typed: Typed, head: Recording, pieces: Mapping[str, Piece], variables: Collection[str]
    ) -> Made:
        recording, data = typed.recording(head, pieces, variables)
        replay = Replay.of(recording, data, typed.program)
        sample = replay.sample(self._machine, _WHOLE)
        return Made(recording, data, replay.checked(self._machine, sample), sample)

    def _lean(self, typed: Typed, head: Recording, pieces: Mapping[str, Piece], made: Made) -> Made:
        """Without the variables that kept their initialisers, which a patch may change, or the rest of a pool."""
        for name in list(made.recording.variables):
            without = self._tried(typed, head, pieces, [it for it in made.recording.variables if it != name])
            made = without if without.check == made.check else made
        if made.sample or all(it.bounds == "exact" for it in pieces.values()):
            return made
        replay = Replay.of(made.recording, made.data, typed.program)
        extents = self._machine.sample(typed.program, replay.side, replay.inputs, _SECONDS, How(), 0).extents
        tight = {}
        for name, piece in pieces.items():
            owner = made.recording.pointers[name][0]
            size = layout_of(typed.program.slots[owner]).size
            used = max(extents[owner].size - typed.program.skipped_bytes(replay.side, owner), 0)
            pointed = (at for key, at in made.recording.pointers.values() if key == owner)
            end = min(piece.start + -(-max(used, *pointed) // size) * size, piece.end)
            if is_pool(piece.block) and end < piece.block.end:
                piece = replace(piece, end=end, bounds="cut")
            elif not 0 < piece.block.end - end < _PADDING:
                piece = replace(piece, bounds="exact")
            tight[name] = piece
        recording, data = typed.recording(head, tight, made.recording.variables)
        return replace(made, recording=recording, data=data)


def _spans(pieces: Mapping[str, Piece]) -> list[tuple[int, int]]:
    return [(it.start, it.end) for it in pieces.values()]


def _joined(pieces: Mapping[str, Piece], fault: Fault) -> dict[str, Piece] | None:
    """The piece that the kernel left, together with its neighbour on that side."""
    if fault.kind != "bounds" or not (left := pieces.get(fault.buffer or "")):
        return None
    beside = [it for it in pieces.values() if it.block is left.block]
    start, end = left.start, left.end
    if fault.past_the_end:
        end = max(it.end for it in beside if it.start <= left.end)
    else:
        start = max((it.start for it in beside if it.start < left.start), default=left.block.start)
    whole = replace(left, start=start, end=end)
    inside = {
        name: whole for name, it in pieces.items() if it.block is left.block and start <= it.start < end
    }
    return {**pieces, **inside} if (start, end) != (left.start, left.end) else None


def _constants(given: Mapping[str, object]) -> dict[str, Constant]:
    """Triton has short names for its types."""
    names = {ELEMENTS[it]: it for it in ELEMENTS} | {own: it for it, own in LANGUAGE_TYPES.items()}

    def named(constant: Constant) -> Constant:
        if constant.dtype and constant.dtype not in names:
            raise Unplannable(f"it is given the type `{constant.dtype}`")
        items = constant.items and list(map(named, constant.items))
        return msgspec.structs.replace(constant, dtype=constant.dtype and names[constant.dtype], items=items)

    return {name: named(msgspec.convert(it, Constant)) for name, it in given.items() if it is not None}
