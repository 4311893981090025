"""With no GPU, run a Triton launch of the recorded process on the CPU backend."""

import numpy as np

from kernpatch.analysis.host.modules import Unloadable
from kernpatch.validate.backends.protocol import Buffer, Launch, Unsupported, Value
from kernpatch.validate.cases.machine import Machine, describe
from kernpatch.validate.recorder.heard import Heard
from kernpatch.validate.triton.ptx import ENTRY, cleaned

_SECONDS = 600.0


def run_hosted(heard: Heard, entry: str, ptx: str, machine: Machine) -> str | None:
    """Fills in the memory after the launch, or says why it cannot."""
    question = heard.question
    assert question.triton
    if not all(question.grid):
        return None
    names: dict[int, str] = {}
    arguments: list[Buffer | Value] = []
    for argument, data in question.triton.typed():
        address = int.from_bytes(data, "little")
        if argument.pointer and (block := heard.block_at(address)):
            name = names.setdefault(block.start, argument.name)
            arguments.append(Buffer(name, np.frombuffer(block.before, np.uint8), address - block.start))
        else:
            arguments.append(Value(data))
    try:
        code = cleaned(ptx, entry, len(arguments), "kernpatch:")
        shape = question.grid, question.block, question.shared
        run = machine.cpu.run(
            Launch(code, ENTRY, *shape, arguments, seconds=_SECONDS, thorough=False, tiled=True)
        )
    except (Unloadable, Unsupported) as problem:
        return str(problem)
    for start, name in names.items():
        heard.blocks[start].after = run.buffers[name].tobytes()
    return next((describe(it) for it in run.faults if it.fatal), None)
