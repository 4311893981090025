"""A kernel that only calls a jit function on loaded values, for one that nothing in the project is seen to launch."""

import ast

from kernpatch.analysis.host.modules import Jit, Modules
from kernpatch.validate.triton.uses import Uses

CALLED = "__called"  # ends its name
_CALLER = """

import triton as kernpatch_triton
import triton.language as kernpatch_tl

@kernpatch_triton.jit
def {name}{called}({parameters}, count):
    at = kernpatch_tl.program_id(0) * 128 + kernpatch_tl.arange(0, 128)
    {results} = {name}({arguments})
{stores}

def {name}_launcher({parameters_alone}, count):
    {name}{called}[(kernpatch_triton.cdiv(count, 128),)]({parameters_alone}, count)
"""


def with_caller(function: Jit) -> Jit | None:
    """None if it works on memory, or gives nothing."""
    results = [it.value for it in ast.walk(function.node) if isinstance(it, ast.Return) and it.value]
    module, name = function.module, function.node.name
    if not results or Uses(function).pointers or function.node not in module.defined.get(name, ()):
        return None
    outputs = [f"result_{at}" for at in range(len(getattr(results[0], "elts", "1")))]
    own = [(it.arg, it.arg in function.constexprs) for it in function.parameters]
    names = [*(it if constant else f"{it}_ptr" for it, constant in own), *(f"{it}_ptr" for it in outputs)]
    text = _CALLER.format(
        name=name,
        called=CALLED,
        parameters=", ".join(it + ": kernpatch_tl.constexpr" * (it in function.constexprs) for it in names),
        parameters_alone=", ".join(names),
        results=", ".join(outputs),
        arguments=", ".join(
            it if constant else f"kernpatch_tl.load({it}_ptr + at, at < count)" for it, constant in own
        ),
        stores="\n".join(f"    kernpatch_tl.store({it}_ptr + at, {it}, at < count)" for it in outputs),
    )
    project = module.modules.project
    longer = project.changed({module.path: (project.snapshot.read(module.path) or b"") + text.encode()})
    return Modules(longer).at(module.path).jits[-1]
