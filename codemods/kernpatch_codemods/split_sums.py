from collections.abc import Iterator, Sequence
from typing import Annotated

from msgspec import Meta

import kernpatch
from kernpatch import (
    CannotEdit,
    Codemod,
    Context,
    Document,
    Edit,
    Example,
    Fix,
    Node,
    Outcome,
    Present,
    Refusal,
    define_before,
    insert_after,
    listed,
)
from kernpatch.analysis.additions import Addition, float_sums
from kernpatch.analysis.arms import arms_around
from kernpatch.analysis.calls import calls
from kernpatch.analysis.control import loops
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.flow import Flow
from kernpatch.analysis.known import unused_name
from kernpatch.analysis.messages import refusal
from kernpatch.analysis.types import template_argument, unfit_condition
from kernpatch.analysis.values import Frame
from kernpatch.analysis.writes import any_hidden_writes, macros_naming
from kernpatch.retyping.declarations import can_split

_HELPERS = """\
// Several accumulators take the terms in turn, so that each stays small. They live in registers.
template <bool On = true, class Sum, int N, class Term>
__device__ inline void split_add(Sum& sum, Sum (&others)[N], Term term) {
  sum += term;
  const Sum newest = sum;
  if (On) sum = others[0];
#pragma unroll
  for (int i = 0; i < N; ++i) others[i] = i + 1 < N ? others[(i + 1) % N] : newest;
}
template <bool On = true, class Sum, int N>
__device__ inline void split_join(Sum& sum, Sum (&others)[N]) {
#pragma unroll
  for (int i = 0; On && i < N; ++i) sum += others[i], others[i] = 0;
}
"""
_TOTAL = """\
__global__ void total(const float* x, float* out, int n) {
  float sum = 0.0f;
%s  for (int i = 0; i < n; ++i) {
    %s;
  }
%s  *out = sum;
}
"""


class SplitSums(Codemod):
    """Share the terms of a long float sum out among several accumulators.

    With four, its error falls to about a half or a quarter, and the additions no longer wait for one another, so it
    costs little or nothing. The accumulators are added up after the loop.

    Left to itself, it changes the sums of device functions that one thread is likely to add 32 terms or more to.
    With `function` or `variables`, it changes short ones too.

    Options:

    - `ways`: how many accumulators, from 2 to 16; 4 by default.
    - `variables`: split exactly the sums with these names.
    - `when`: a constant condition on the function's template parameters, such as `sizeof(T) == 4`. Only the
      instantiations in which it holds are split.

    It refuses an array, a parameter, and a sum that its loop reads, rescales or may set in another way.
    """

    name = "split-sums"
    safety = "numerics"
    triggers = ("for", "while")
    examples = (
        Example(
            before=_TOTAL % ("", "sum += x[i]", ""),
            after=f"#ifndef SPLIT_ADD_DEFINED\n#define SPLIT_ADD_DEFINED\n{_HELPERS}#endif\n\n"
            + _TOTAL
            % (
                "  float sum_others[3] = {};\n",
                "split_add(sum, sum_others, x[i])",
                "  split_join(sum, sum_others);\n",
            ),
        ),
        Example(note="The loop reads it", unchanged=_TOTAL % ("", "sum += x[i];\n    out[i] = sum", "")),
    )

    class Options(kernpatch.Options, frozen=True):
        ways: Annotated[int, Meta(ge=2, le=16)] = 4
        variables: str | tuple[str, ...] = ()
        when: str | None = None

    options: Options

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        names = listed(self.options.variables)
        for call in calls(document, "split_add") if context.counting else ():
            yield Present(document.site(call, "it is split"))
        for function in document.functions_with("for", "while"):
            if function.space in ("kernel", "device") and context.selects(function):
                frame = Frame(context.project, function)
                sums = float_sums(Flow(frame.types), frame, long=not (names or context.functions))
                yield from self._split(
                    frame, {it: own for it, own in sums.items() if not names or it.name in names}
                )

    def _split(self, frame: Frame, sums: dict[Variable, list[Addition]]) -> Iterator[Outcome]:
        document, when = frame.function.node.document, self.options.when
        switch = f"<{template_argument(when)}>" if when else ""
        edits: list[Edit] = []
        after: dict[Node, list[str]] = {}
        sites = []
        for variable, additions in sums.items():
            places = {it.node: _loop(frame, variable, it, additions) for it in additions}
            if reason := unfit_condition(when, frame.function) or _obstacle(
                frame, variable, [*places.values()]
            ):
                yield Refusal(document.site(variable.node, f"`{variable.name}` is not split: {reason}"))
                continue
            name = unused_name(frame.project, f"{variable.name}_others", variable.node)
            written = variable.type_node.text if variable.type_node else "auto"
            written = f"decltype({variable.name})" if written == "auto" else written
            after.setdefault(variable.declaration, []).append(
                f"{written} {name}[{self.options.ways - 1}] = {{}};"
            )
            for loop in dict.fromkeys(filter(None, places.values())):
                after.setdefault(loop, []).append(f"split_join{switch}({variable.name}, {name});")
            split = (it for it in additions if places[it.node])
            edits += [
                document.replace(it.node, f"split_add{switch}({variable.name}, {name}, {it.term})")
                for it in split
            ]
            sites.append(document.site(variable.node, f"`{variable.name}` is split {self.options.ways} ways"))
        try:
            edits += [edit for node, texts in after.items() for edit in insert_after(node, "\n".join(texts))]
            if sites:
                yield Fix((*edits, *define_before(frame.function, {"split_add": _HELPERS})), tuple(sites))
        except CannotEdit as error:
            yield refusal(next(iter(after)), error)


def _loop(frame: Frame, variable: Variable, own: Addition, additions: Sequence[Addition]) -> Node | None:
    """The outermost loop around it that does nothing with the sum but add to it."""
    plain = [it.node for it in additions if not (it.factor or it.reads_sum)]
    around = (it for it in loops(frame.project, own.node) if not it.contains(variable.node))
    uses = frame.types.scopes.uses_of
    fitting = [
        it
        for it in around
        if all(any(node.contains(use.node) for node in plain) for use in uses(variable, it))
    ]
    return fitting[-1] if fitting else None


def _obstacle(frame: Frame, variable: Variable, places: Sequence[Node | None]) -> str | None:
    function, found = frame.function, list(filter(None, places))
    if (
        variable.depth
        or variable.is_parameter
        or variable.reference
        or variable.specifiers & {"static", "volatile", "__shared__"}
    ):
        return "it is no plain local number"
    if function.node.damaged or len(variable.twins) > 1 or any(function.body.find("goto_statement")):
        return "its function could not be followed in full"
    if not can_split(variable.declaration):
        return "nothing can be declared beside it"
    if not found:
        return "its loop reads it, or does more than add to it"
    for loop in found:
        if [*arms_around(loop.document, loop.start)] != [*arms_around(loop.document, loop.end - 1)]:
            return f"its loop on line {loop.line} begins and ends in different `#if` arms"
    last = max(it.end for it in found)
    macros = (it for loop in found for it in macros_naming(frame.project, loop, variable.name))
    for place in (it for it in (*any_hidden_writes(frame.types, variable), *macros) if it.start < last):
        return f"a pointer, a callee or a macro may use it on line {place.line}"
    home = variable.node.enclosing("lambda_expression")
    for use in (it for it in variable.uses if it.node.enclosing("lambda_expression") is not home):
        return f"a lambda uses it on line {use.node.line}"
    return None
