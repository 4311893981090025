from collections.abc import Iterator

import kernpatch
from kernpatch import Codemod, Context, Document, Example, Fix, Node, Outcome, Present, Refusal, listed
from kernpatch.analysis.ctype import DOUBLE, FLOAT
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import argument_position, callee
from kernpatch.analysis.facts import facts
from kernpatch.analysis.mathlib import BY_DOUBLE, BY_SINGLE, SHUFFLES
from kernpatch.analysis.types import Types
from kernpatch.retyping.declarations import can_redeclare, redeclare
from kernpatch.retyping.obstacles import Obstacles, escape_to
from kernpatch.retyping.passing import passing
from kernpatch.retyping.splice import Splice

_MEAN = """\
__global__ void mean(const float* x, float* out, int n) {
  %s
  for (int i = 0; i < n; ++i) sum += x[i];
  *out = sum * scale;
}
"""


class NarrowVariables(Codemod):
    """Make the double variables that you name floats, in device code.

    It gives up digits on purpose, so name only what `kernpatch tune` or your own measurement has shown to be
    safe. `single-precision` then takes the double literals and math calls out of their expressions.

    Options:

    - `variables`: their names.

    It refuses a parameter, shared memory that the launch sizes, and a variable whose address or reference escapes,
    or whose bits an intrinsic reads.
    """

    name = "narrow-variables"
    safety = "numerics"
    allow = ("regressed",)
    triggers = ("double", "float")
    examples = (
        Example(
            set={"variables": "scale"},
            before=_MEAN % "double sum = 0, scale = 1.0f / n;",
            after=_MEAN % "double sum = 0;\n  float scale = 1.0f / n;",
        ),
        Example(
            set={"variables": "sum"},
            note="Its address escapes",
            unchanged=_MEAN % "double sum = 0, scale = 1;\n  start(&sum);",
        ),
    )

    class Options(kernpatch.Options, frozen=True):
        variables: str | tuple[str, ...]

    options: Options

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        names = listed(self.options.variables)
        for function in document.functions_with(*names):
            if not (function.on_device and context.selects(function)):
                continue
            types, chosen = facts(context.project, function), []
            for variable in (it for it in types.scopes.variables if it.name in names):
                element = types.of_variable(variable).element
                if element == FLOAT:
                    yield Present(document.site(variable.node, f"`{variable.name}` is float"))
                elif element == DOUBLE and (reason := _obstacle(variable, types)):
                    yield Refusal(
                        document.site(variable.node, f"`{variable.name}` is not narrowed: {reason}")
                    )
                elif element == DOUBLE:
                    chosen.append(variable)
            changed: dict[Node, dict[Node, str]] = {}
            for variable in chosen:
                changed.setdefault(variable.declaration, {})[variable.declarator] = "float"
            for declaration, own in changed.items():
                sites = [
                    document.site(it.node, f"`{it.name}`: double to float")
                    for it in chosen
                    if it.declarator in own
                ]
                if can_redeclare(declaration, own):
                    redeclare(declaration, own, splice := Splice(document), own_lines=True)
                    yield Fix(tuple(splice.edits()), tuple(sites))
                else:
                    yield Refusal(document.site(declaration, "it names others too and cannot be split there"))


def _obstacle(variable: Variable, types: Types) -> str | None:
    if variable.is_parameter or variable.pointers or variable.reference or "extern" in variable.specifiers:
        return "it is a parameter, a pointer, a reference or sized by the launch"
    braced = variable.value.children if variable.value and variable.value.kind == "initializer_list" else ()
    if any(it.kind != "number_literal" for it in braced):
        return "braces do not narrow"
    for use in (it for it in variable.uses if it.node.enclosing("gnu_asm_expression")):
        return f"it is an operand of `asm` on line {use.node.line}"
    for call, index in filter(None, (argument_position(it.place) for it in variable.uses)):
        name = callee(call)
        if name.startswith("__double") and not name.startswith("__double2float"):
            return f"`{name}` reads its bits on line {call.line}"
        if (
            name not in (*BY_DOUBLE, *BY_SINGLE, *SHUFFLES)
            and passing(call, index, FLOAT, types).mode == "escapes"
        ):
            return escape_to(call, types)
    return Obstacles(types).of(variable)
