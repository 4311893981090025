from collections.abc import Iterator, Mapping, Sequence

import kernpatch
from kernpatch import (
    CannotEdit,
    Codemod,
    Context,
    Document,
    Edit,
    Example,
    Fix,
    Function,
    Node,
    Outcome,
    Present,
    Refusal,
    Remark,
    define_before,
    has_side_effects,
    insert_after,
    listed,
)
from kernpatch.analysis.additions import addition, float_sums, shuffled
from kernpatch.analysis.calls import calls
from kernpatch.analysis.control import loops
from kernpatch.analysis.ctype import DOUBLE, FLOAT
from kernpatch.analysis.declarations import Variable
from kernpatch.analysis.expressions import bare
from kernpatch.analysis.flow import Flow
from kernpatch.analysis.known import unused_name
from kernpatch.analysis.messages import refusal
from kernpatch.analysis.scopes import Definition
from kernpatch.analysis.static_shared import static_bytes
from kernpatch.analysis.types import template_argument, unfit_condition
from kernpatch.analysis.values import Frame
from kernpatch.analysis.writes import any_hidden_writes
from kernpatch.retyping.declarations import can_split

_SHARED_BYTES = 48 << 10
_HELPERS = {
    "compensated_add": """\
// Kahan's summation: `lost` is what rounding has taken from `sum`. The intrinsics are safe from fast math.
template <bool On = true, class Term>
__device__ inline void compensated_add(float& sum, float& lost, Term term) {
  const float plain = term, next = On ? plain + lost : plain, total = On ? __fadd_rn(sum, next) : sum + next;
  const float error = __fsub_rn(next, __fsub_rn(total, sum));
  if (On) lost = isfinite(error) ? error : 0.0f;  // an infinite sum must not turn into NaN
  sum = total;
}
""",
    "compensated_scale": """\
template <bool On = true, class Factor>
__device__ inline void compensated_scale(float& sum, float& lost, Factor factor) {
  const float by = factor, product = On ? __fmul_rn(sum, by) : sum * by;
  const float error = __fmaf_rn(lost, by, __fmaf_rn(sum, by, -product));
  if (On) lost = isfinite(error) ? error : 0.0f;
  sum = product;
}
""",
    "compensated_merge": """\
// Add another compensated sum, which may be as large as this one (Knuth's two-sum).
template <bool On = true, class Term>
__device__ inline void compensated_merge(float& sum, float& lost, Term term, float other_lost) {
  const float other = term, total = On ? __fadd_rn(sum, other) : sum + other, part = __fsub_rn(total, sum);
  const float error = __fadd_rn(__fsub_rn(sum, __fsub_rn(total, part)), __fsub_rn(other, part));
  const float rest = __fadd_rn(error, __fadd_rn(lost, other_lost));
  sum = total;
  if (On) lost = 0.0f, compensated_add(sum, lost, isfinite(rest) ? rest : 0.0f);
}
""",
    "uncompensated": """\
// Sums of other types stay as they are.
template <bool On = true, class Sum, class Term>
__device__ inline void compensated_add(Sum& sum, float&, Term term) { sum += term; }
template <bool On = true, class Sum, class Factor>
__device__ inline void compensated_scale(Sum& sum, float&, Factor by) { sum *= by; }
template <bool On = true, class Sum, class Term>
__device__ inline void compensated_merge(Sum& sum, float&, Term term, float) { sum += term; }
""",
}
_TOTAL = """\
__global__ void total(const float* x, float* out, int n) {
  float sum = 0.0f;
%s  for (int i = 0; i < n; ++i) %s;
  *out = sum;
}
"""


class CompensateSums(Codemod):
    """Carry the rounding error of float sums along, by Kahan's summation, with no double arithmetic.

    A long sum then loses about one rounding, as a double one would. It costs five more float instructions for each
    term, where most cards run double at 1/32 or 1/64 of float's rate, and it survives `--use_fast_math`.

    It takes `s += x`, `s -= x`, `s = s + x`, `fmaf(a, b, s)` and rescaled sums such as `s = s * r + x`, in scalars
    and arrays of device functions. Beside each stands a float `s_lost`, and small helpers go above the file's first
    device function. The error is carried on through warp shuffles and through a tree in a static shared array.
    A reduction in a helper or in dynamic shared memory gets the corrected sum, and adds about one more rounding.

    Left to itself, it changes the sums that one thread is likely to add 32 terms or more to. With `function` or
    `variables`, it changes short ones too.

    Options:

    - `variables`: compensate exactly the sums with these names.
    - `exact`: also keep the error of terms that are as large as the sum, as those of a sliding window are. It takes
      about three times the instructions.
    - `when`: a constant condition on the function's template parameters, such as `sizeof(T) == 4`. Only the
      instantiations in which it holds are compensated. A sum of a template's type is so only where that is float.

    It refuses a parameter, a sum that a pointer, a callee, a macro or a lambda may set between two additions, and
    a function that also runs on the host.
    """

    name = "compensate-sums"
    safety = "numerics"
    triggers = ("for", "while")
    examples = (
        Example(
            before=_TOTAL % ("", "sum += x[i]"),
            after="#ifndef COMPENSATED_ADD_DEFINED\n#define COMPENSATED_ADD_DEFINED\n"
            + f"{_HELPERS['compensated_add']}#endif\n\n"
            + _TOTAL % ("  float sum_lost = 0.0f;\n", "compensated_add(sum, sum_lost, x[i])"),
        ),
        Example(note="A few terms", unchanged=_TOTAL.replace("i < n", "i < 4") % ("", "sum += x[i]")),
        Example(note="A product is no sum", unchanged=_TOTAL % ("", "sum *= x[i]")),
    )

    class Options(kernpatch.Options, frozen=True):
        variables: str | tuple[str, ...] = ()
        exact: bool = False
        when: str | None = None

    options: Options

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        names = listed(self.options.variables)
        for call in calls(document, "compensated_add") if context.counting else ():
            yield Present(document.site(call, "it is compensated"))
        for function in document.functions_with("for", "while"):
            if function.on_device and context.selects(function):
                frame = Frame(context.project, function)
                sums = float_sums(Flow(frame.types), frame, long=not (names or context.functions))
                if seeds := [it for it in sums if not names or it.name in names]:
                    yield from _Rewrite(frame, function, self.options).outcomes(seeds)


class _Rewrite:
    def __init__(self, frame: Frame, function: Function, options: CompensateSums.Options) -> None:
        when, self.exact = options.when, options.exact
        self.project, self.types, self.function = frame.project, frame.types, function
        self.document, self.scopes = function.node.document, frame.types.scopes
        self.switch = f"<{template_argument(when)}>" if when else ""
        self.unfit = unfit_condition(when, function)
        self.lost: dict[Variable, str] = {}  # the name of each one's error
        self.used = {"compensated_add"}

    def outcomes(self, seeds: Sequence[Variable]) -> Iterator[Outcome]:
        for variable in seeds:
            if reason := self._obstacle(variable):
                yield Refusal(
                    self.document.site(variable.node, f"`{variable.name}` is not compensated: {reason}")
                )
            else:
                self.lost[variable] = unused_name(self.project, f"{variable.name}_lost", variable.node)
        sites = [
            self.document.site(it.node, f"`{it.name}` carries its rounding error in `{name}`")
            for it, name in self.lost.items()
        ]
        for variable in (it for it in self.scopes.variables if it not in self.lost and self._reduces(it)):
            if reason := self._obstacle(variable):
                yield Remark(
                    self.document.site(
                        variable.node, f"`{variable.name}` is reduced in plain float: {reason}"
                    )
                )
            else:
                self.lost[variable] = unused_name(self.project, f"{variable.name}_lost", variable.node)
        if sites:
            try:
                yield Fix(tuple(self._edits()), tuple(sites))
            except CannotEdit as error:
                yield refusal(seeds[0].node, error)

    def _reduces(self, variable: Variable) -> bool:
        """Whether it takes a compensated sum, and is then added up with those of other threads."""
        definitions = self.scopes.definitions(variable)
        made = (addition(it, self.types) for it in definitions)
        folds = any(
            it and it.reads_sum and it.whole and self._place(shuffled(it.whole) or it.whole) is variable
            for it in made
        )
        is_float = self.types.of_variable(variable).element == FLOAT
        return folds and is_float and any(it.value and self._mirror(it.value) for it in definitions)

    def _adds(self, variable: Variable) -> list[Node]:
        return [it.node for it in self.scopes.definitions(variable) if addition(it, self.types)]

    def _matters(self, variable: Variable, place: Node) -> bool:
        """Whether its error may be read after that place."""
        readers = [*self._adds(variable), *(it.node for it in variable.uses if self._is_handed_on(it.place))]
        around = [it for it in loops(self.project, place) if not it.contains(variable.node)]
        return variable.is_shared or any(
            it.start > place.start or any(own.contains(it) for own in around) for it in readers
        )

    def _is_handed_on(self, place: Node) -> bool:
        """To another variable whose error is carried."""
        values = (own.value for it in self.lost for own in self.scopes.definitions(it) if own.value)
        return any(it.contains(place) for it in values)

    def _obstacle(self, variable: Variable) -> str | None:
        specifiers, home = variable.specifiers, variable.node.enclosing("lambda_expression")
        if self.unfit:
            return self.unfit
        if self.function.space == "both":
            return "its function also runs on the host"
        if (
            self.function.node.damaged
            or len(variable.twins) > 1
            or any(self.function.body.find("goto_statement"))
        ):
            return "its function could not be followed in full"
        if variable.is_parameter or variable.pointers or variable.reference:
            return "it is a parameter, a pointer or a reference"
        if "extern" in specifiers:
            return "it is `extern __shared__`, which the launch sizes"
        if "volatile" in specifiers or ("static" in specifiers and not variable.is_shared):
            return "it is static or volatile"
        if not can_split(variable.declaration) or None in variable.dimensions:
            return "nothing can be declared beside it"
        doubled = {it: DOUBLE for it in (*self.lost, variable) if it.is_shared}
        if variable.is_shared and not 0 < (static_bytes(doubled, self.types) or 0) <= _SHARED_BYTES:
            return "a second array may not fit into shared memory"
        for place in (it for it in any_hidden_writes(self.types, variable) if self._matters(variable, it)):
            return f"a pointer, a callee or a macro may set it on line {place.line}"
        for it in (it for it in self.scopes.definitions(variable) if it.use):
            if it.node.enclosing("lambda_expression") is not home:
                return f"a lambda sets it on line {it.node.line}"
            plain = it.use and it.value and it.node.parent and it.node.parent.kind == "expression_statement"
            edited = self._matters(variable, it.node) or it.node in self._adds(variable)
            if edited and (not plain or (it.use and has_side_effects(it.use.place))):
                return f"it is set inside another expression on line {it.node.line}"
        return None

    def _place(self, value: Node) -> Variable | None:
        """The variable of which `value` is all, or one element."""
        use = next(self.scopes.uses_in(value), None)
        whole = use and use.place is bare(value) and use.depth == use.variable.depth and not use.member
        return use.variable if use and whole and not has_side_effects(value) else None

    def _mirror(self, value: Node) -> str | None:
        """The error that goes with `value`, if that is a compensated sum of this thread or of another."""
        inner = bare(shuffled(value) or value)
        variable = self._place(inner)
        if variable not in self.lost or not variable or not inner.text.startswith(variable.name):
            return None
        if inner is not bare(value) and any(has_side_effects(it) for it in bare(value).children[-1].children):
            return None
        text = self.document.text
        return (
            text(value.start, inner.start)
            + self.lost[variable]
            + text(inner.start + len(variable.name), value.end)
        )

    def _edits(self) -> Iterator[Edit]:
        declared: dict[Node, list[str]] = {}
        for variable, name in self.lost.items():
            sizes = "".join(f"[{it.text}]" for it in variable.dimensions if it)
            first = "{}" if sizes else (variable.value and self._mirror(variable.value)) or "0.0f"
            text = (
                f"__shared__ float {name}{sizes};"
                if variable.is_shared
                else f"float {name}{sizes} = {first};"
            )
            declared.setdefault(variable.declaration, []).append(text)
            for definition in self.scopes.definitions(variable):
                yield from self._statement(variable, definition)
            self.used |= {"uncompensated"} if self.types.of_variable(variable).element != FLOAT else set()
        for declaration, texts in declared.items():
            yield from insert_after(declaration, "\n".join(texts))
        yield from define_before(
            self.function, {name: it for name, it in _HELPERS.items() if name in self.used}
        )

    def _statement(self, variable: Variable, definition: Definition) -> Iterator[Edit]:
        if not (definition.use and definition.value):
            return
        place, node = definition.use.place.text, definition.node
        lost = place.replace(variable.name, self.lost[variable], 1)
        if made := addition(definition, self.types):
            other = self._mirror(made.whole) if made.whole else None
            other = other or ("0.0f" if self.exact and made.term else None)
            given: Mapping[str, str | None] = {
                "compensated_scale": made.factor,
                "compensated_merge" if other else "compensated_add": f"{made.term}, {other}"
                if other
                else made.term,
            }
            self.used.update(name for name, it in given.items() if it)
            parts = (f"{name}{self.switch}({place}, {lost}, {it})" for name, it in given.items() if it)
            yield self.document.replace(node, ", ".join(parts))
        elif self._matters(variable, node):
            error = (definition.operator == "=" and self._mirror(definition.value)) or "0.0f"
            yield self.document.insert(node.end, f", {lost} = {error}")
