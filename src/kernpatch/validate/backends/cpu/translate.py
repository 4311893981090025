"""Translates a kernel, and all that it calls and names, to one C file."""

from kernpatch.validate.backends.cpu.function import FunctionTranslator, c_name, signature
from kernpatch.validate.backends.cpu.layout import (
    DYNAMIC_WINDOW,
    PARAM_GAP,
    WINDOW_MIDDLE,
    WINDOW_SHIFT,
    Layout,
    align_up,
)
from kernpatch.validate.backends.cpu.program import Program
from kernpatch.validate.backends.protocol import Instruments
from kernpatch.validate.backends.ptx.model import PtxError
from kernpatch.validate.backends.ptx.parser import parse_module


def translate(ptx: str, entry: str, instruments: Instruments | None = None) -> Program:
    """No name from the PTX reaches the C text, only numbers."""
    module = parse_module(ptx)
    layout = Layout(module)
    program = Program(module.entry(entry), layout, instruments or Instruments())
    if {"explicitcluster", "reqnctapercluster"} & set(program.entry.directives):
        raise PtxError("the CPU backend does not run thread block clusters")
    end = 0
    for parameter in program.entry.parameters:
        if parameter.space != "param":
            raise PtxError(f"`{parameter.name}` is not a parameter")
        program.offsets.append(align_up(end, parameter.align))
        end = program.offsets[-1] + parameter.size + PARAM_GAP
    bodies = [FunctionTranslator(program, program.entry).translate()]
    prototypes, cases = [], []
    done = 0
    # Functions name variables, and variables' initialisers name functions.
    while done < len(layout.functions) or len(program.contents) < len(layout.variables):
        program.contents += map(layout.contents, layout.variables[len(program.contents) :])
        for function in layout.functions[done:]:
            done += 1
            if function.body is not None and not function.is_entry:
                bodies.append(FunctionTranslator(program, function).translate())
                prototypes.append(signature(program, function) + ";")
                count = len(function.results) + len(function.parameters)
                test = f"address == {layout.address(function)}ull && count == {count}"
                cases.append(f"if ({test}) return {c_name(program, function)};")
    dynamic_shared = (DYNAMIC_WINDOW << WINDOW_SHIFT) + WINDOW_MIDDLE + layout.dynamic_start
    program.source = "\n".join(
        [
            '#include "numeric.h"',
            *(f'#include "{name}"' for name in sorted(program.features) if name.endswith(".h")),
            f"#define STATIC_SHARED {layout.static_shared}",
            f"#define DYNAMIC_SHARED {dynamic_shared}",
            *prototypes,
            "static inline void *callee(Thread *t, u64 address, u32 count, u32 site) {",
            *cases,
            "kp_stop(t, STOP_CALL, site); }",
            *bodies,
            "",
        ]
    )
    return program
