"""How the tensors of host code lie in memory, and which calls cannot take them.

    graph = tensors_in(project, document)
    for need in filter(graph.fails, graph.needs) if graph else ():
        print(graph.producer(need.value).label, "reaches", need.consumer)

A `Value` is the result of one expression and a `Need` is what a call asks of it. `graph.layouts(value)` gives
its possible sizes and strides, and `graph.set_copied` shows what a copy would change.

A front end (`rust`, `python`, `aten`) walks each function (`walker`, `flow`) and fills the `graph`. The `tables`
say which calls make views (`producers`) and which cannot take them (`consumers`, `rules`). Views are worked out
on symbolic `sizes` (`layouts`). Between Python and C++, `callers` finds what reaches a parameter and
`extensions` what is asked of an argument.
"""

from kernpatch.analysis.tensors.builder import members
from kernpatch.analysis.tensors.files import tensors_in
from kernpatch.analysis.tensors.graph import (
    Frame,
    Graph,
    Need,
    Value,
    bound_to,
    downstream,
    reads_of,
    upstream,
    views_of,
    writer_of,
)
from kernpatch.analysis.tensors.layouts import Layout
from kernpatch.analysis.tensors.tables import Given

__all__ = [
    "Frame",
    "Given",
    "Graph",
    "Layout",
    "Need",
    "Value",
    "bound_to",
    "downstream",
    "members",
    "reads_of",
    "tensors_in",
    "upstream",
    "views_of",
    "writer_of",
]
