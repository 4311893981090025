"""Launches through the runtime and driver APIs."""

from typing import TYPE_CHECKING

from kernpatch.analysis.launches.terms import Term, configuration, dim3, number, written
from kernpatch.syntax.node import Node

if TYPE_CHECKING:
    from kernpatch.analysis.launches.cuda_expressions import CudaExpressions

_RUNTIME = ("cudaLaunchKernel", "cudaLaunchCooperativeKernel", "hipLaunchKernel")
_EXTENDED = ("cudaLaunchKernelEx", "cudaLaunchKernelExC")
_DRIVER = ("cuLaunchKernel", "cuLaunchCooperativeKernel")
BY_ADDRESS = ("LaunchKernel", "LaunchCooperativeKernel")  # one is in the name of each call above
LAUNCH_WORDS = ("<<<", *_RUNTIME, *_EXTENDED, *_DRIVER, "hipLaunchKernelGGL")


def api_call(flow: "CudaExpressions", node: Node, name: str, nodes: list[Node], values: list[Term]) -> bool:
    """Records the call if it launches or loads a kernel."""

    def placed(position: int) -> Term | None:
        return written(values[position], nodes[position]) if position < len(nodes) else None

    def at(position: int) -> Node | None:
        return nodes[position] if position < len(nodes) else None

    name = name.removeprefix("::")
    if name in _RUNTIME and len(values) >= 4:
        config = configuration(dim3(values[1:2]), dim3(values[2:3]), placed(4))
        flow.launch(node, "runtime", values[0], config, values[3], at(5))
    elif name == "hipLaunchKernelGGL" and len(values) >= 5:
        config = configuration(dim3(values[1:2]), dim3(values[2:3]), placed(3))
        flow.launch(node, "runtime", values[0], config, flow.listed(nodes[5:]), at(4))
    elif name in _EXTENDED and len(values) >= 2:
        grid, block, shared = (
            Term("field", member, (values[0],)) for member in ("gridDim", "blockDim", "dynamicSmemBytes")
        )
        arguments = values[-1] if name.endswith("C") else flow.listed(nodes[2:])
        config = configuration(dim3([grid]), dim3([block]), shared)
        flow.launch(node, "runtime", values[1], config, arguments, None)
    elif name in _DRIVER and len(values) >= 10:
        config = configuration(dim3(values[1:4]), dim3(values[4:7]), placed(7))
        flow.launch(node, "driver", values[0], config, values[9], at(8))
    elif name == "cuModuleGetFunction" and len(values) == 3 and nodes[0].kind == "pointer_expression":
        handle = Term("handle", None, (values[2], number(0)), node)
        flow.summary.stores.append((None, nodes[0].children[0].text, handle))
        flow.assign(nodes[0].children[0].text, handle, nodes[0])
    else:
        return False
    return True
