import re
from collections.abc import Iterator
from dataclasses import dataclass, field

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
)
from kernpatch.analysis import mathlib
from kernpatch.analysis.ctype import BOOL, DOUBLE, FLOAT, UNKNOWN, CType, literal_type
from kernpatch.analysis.declarations import declared
from kernpatch.analysis.expressions import arguments, callee, last_name, operator, template_arguments
from kernpatch.analysis.types import COMPARISONS, Types
from kernpatch_codemods._code import is_plain

_ARITHMETIC = ("+", "-", "*", "/")
_SMALLEST, _LARGEST = 1.1754944e-38, 3.4028235e38  # normal floats


class SinglePrecision(Codemod):
    """Take stray doubles out of float kernels.

    `x * 0.5` converts `x` to double, multiplies, and converts back; on most GPUs that is many times slower than
    `x * 0.5f`. In device code, this gives literals their `f`, casts constants such as `M_PI`, and turns `exp`,
    `sqrt`, `pow` and the like into `expf`, `sqrtf` and `powf`.

    An expression changes as a whole, and only if its other operands are floats or integers. One that has a
    `double` variable or cast in it, or whose result is kept as a double, was widened on purpose and stays.

    It trades accuracy for speed, so `regressed` is allowed; the report shows error and time before and after.

    ## Refusals

    - An operand or the destination has a template type that may be double, or a type that cannot be found.
    - The value goes to a function whose parameter type is not known to be float.
    - A literal lies outside the range of float.
    """

    name = "single-precision"
    triggers = ("__global__", "__device__")
    safety = "numerics"
    allow = ("regressed",)
    examples = (
        Example(
            before="__device__ float gelu(float x) { return 0.5 * x * (1.0 + erf(x / sqrt(2.0))); }\n",
            after="__device__ float gelu(float x) { return 0.5f * x * (1.0f + erff(x / sqrtf(2.0f))); }\n",
        ),
        Example(
            note="`T` may be double.",
            unchanged="template <class T> __device__ T third(T x) { return x / 3.0; }\n",
        ),
        Example(
            note="The sum is wide on purpose.",
            unchanged="__global__ void mean(const float* x, float* y) {\n  double sum = 0.0;\n"
            "  for (int i = 0; i < 10; ++i) sum += x[i] * 0.1;\n  y[0] = sum;\n}\n",
        ),
    )

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        for function in (
            document.functions_with("__global__", "__device__")
            if not context.functions
            else document.functions
        ):
            if not context.selects(function) or not (
                function.on_device or "__device__" in function.body.text
            ):
                continue
            candidates = [n for n in function.body.find("number_literal", "identifier") if _may_be_double(n)]
            types = Types(function, context.project) if candidates else None
            seen: set[Node] = set()
            for node in candidates:
                if types and node not in seen and document.on_device(node.start):
                    expression = _Expression(_top(node, types), types)
                    seen.update(expression.visited)
                    yield from expression.outcomes()
            if context.counting:
                floats = (n for n in function.body.find("number_literal") if literal_type(n.text) == FLOAT)
                yield from (Present(document.site(node, "a float literal")) for node in floats)


def _may_be_double(node: Node) -> bool:
    text = node.text
    if node.kind == "number_literal":
        return literal_type(text) == DOUBLE
    return (
        text in mathlib.BY_DOUBLE if node.role in ("function", "name") else text.isupper() and len(text) > 1
    )


def _math(call: Node, types: Types) -> mathlib.Math | None:
    """The library function that `call` calls, if its precision follows that of its arguments."""
    function, name = call.field("function"), callee(call)
    if call.kind != "call_expression" or function is None or template_arguments(last_name(function)):
        return None
    if not (is_plain(call) or function.text.startswith(("std::", "cuda::std::"))) or name.startswith("__"):
        return None
    math = mathlib.Math(name, name, 2) if name in ("min", "max") else mathlib.BY_DOUBLE.get(name)
    own = (
        math
        and name not in ("min", "max")
        and (types.lookup(function).macros or types.scopes.variable(function))
    )
    return None if own or (math and math.returns) else math


def _operands(node: Node, types: Types) -> list[Node]:
    """The parts of `node` that are computed in one precision with it."""
    if node.kind == "parenthesized_expression" or (
        node.kind == "unary_expression" and operator(node) in "+-"
    ):
        return node.children[:1]
    if node.kind == "binary_expression" and (operator(node) in _ARITHMETIC or operator(node) in COMPARISONS):
        return node.children
    if node.kind == "conditional_expression":
        return [child for child in node.children if child.role != "condition"]
    math = _math(node, types)
    return arguments(node)[: math.floats] if math else []


def _is_comparison(node: Node) -> bool:
    return node.kind == "binary_expression" and operator(node) in COMPARISONS


def _top(node: Node, types: Types) -> Node:
    if node.role in ("function", "name"):
        node = node.enclosing("call_expression") or node
    while node.parent and not _is_comparison(node):
        outer = node.parent.parent if node.parent.kind == "argument_list" else node.parent
        if outer is None or node not in _operands(outer, types):
            break
        node = outer
    return node


@dataclass
class _Expression:
    """A largest expression that is computed in one precision."""

    top: Node
    types: Types
    visited: list[Node] = field(default_factory=list)
    doubles: list[Node] = field(default_factory=list)  # literals and named constants
    calls: list[Node] = field(default_factory=list)
    others: list[tuple[Node, CType]] = field(default_factory=list)

    def __post_init__(self) -> None:
        pending = [self.top]
        while pending:
            node = pending.pop()
            self.visited.append(node)
            operands = [] if _is_comparison(node) and node is not self.top else _operands(node, self.types)
            # `min` of two integers is an integer operand, not a piece of floating arithmetic.
            if operands and (node is self.top or not self.types.of(node).is_integer):
                pending += reversed(operands)
                if name := node.kind == "call_expression" and last_name(node.field("function")):
                    self.calls.append(node)
                    self.visited.append(name)
            elif self.types.of(node) == DOUBLE and (node.kind == "number_literal" or self._is_constant(node)):
                self.doubles.append(node)
            else:
                self.others.append((node, self.types.of(node)))

    def _is_constant(self, node: Node) -> bool:
        if (
            node.kind != "identifier"
            or self.types.scopes.variable(node)
            or node.text.startswith(("DBL_", "HUGE_"))
        ):
            return False
        return not self.types.lookup(node).variables

    def outcomes(self) -> Iterator[Outcome]:
        document = self.top.document
        renamed = [call for call in self.calls if is_plain(call) and callee(call) not in ("min", "max")]
        if not self.doubles and not renamed:
            return
        target = self._destination()
        if self.doubles == [self.top] and (self.top.kind != "number_literal" or self._is_cast()):
            return  # converted while compiling, and a suffix would not make it any plainer
        kinds = [kind for _, kind in self.others]
        if any(kind.is_float and kind.bits >= 64 for kind in (*kinds, target)):
            return  # wide on purpose
        if FLOAT not in kinds and target != FLOAT and all(kind.is_integer for kind in kinds):
            return  # no float is involved: a constant, or integer arithmetic that needs the 53 bits
        try:
            self._check(target)
        except CannotEdit as error:
            # A call on floats alone picks the float overload already, so nothing is left undone.
            if self.doubles:
                yield Refusal(document.site(self.doubles[0], str(error)))
            return
        edits = [self._narrowed(node) for node in self.doubles]
        edits += [
            document.insert(name.end, "f") for call in renamed if (name := last_name(call.field("function")))
        ]
        first = min((*self.doubles, *renamed), key=lambda node: node.start)
        listed = ", ".join(
            dict.fromkeys(
                f"`{n.text if n in self.doubles else callee(n)}`" for n in (*self.doubles, *renamed)
            )
        )
        effect = (
            "made float arithmetic double"
            if self.doubles and len(self.visited) > 1
            else "is a double's spelling"
        )
        yield Fix(tuple(edits), (document.site(first, f"{listed} {effect}"),))

    def _is_cast(self) -> bool:
        parent = self.top.parent
        outer = parent.parent if parent and parent.kind == "argument_list" else parent
        return outer is not None and self.types.cast_target(outer) is not None

    def _check(self, target: CType) -> None:
        for node, kind in self.others:
            if kind.kind == "generic" and not (
                kind.choices and all(c == FLOAT or c.is_integer for c in kind.choices)
            ):
                raise CannotEdit(f"`{node.text[:40]}` has the type `{kind.name}`, which may be double")
            if kind.kind != "generic" and kind != FLOAT and not kind.is_integer:
                raise CannotEdit(f"cannot show that `{node.text[:40]}` is a float")
        if target.kind == "generic" and not (target.choices and DOUBLE not in target.choices):
            raise CannotEdit(f"the result is kept as `{target.name}`, which may be double")
        if target.kind in ("unknown", "record", "void"):
            raise CannotEdit("cannot show that the result is used as a float")
        for call in self.calls:
            mixed = any(self.types.of(argument).is_integer for argument in arguments(call))
            if mixed and (not is_plain(call) or callee(call) in ("min", "max")):
                raise CannotEdit(f"`{call.text[:40]}` mixes integers with floating values")
        for node in self.doubles:
            text = node.text.replace("'", "").replace(" ", "")
            if node.kind == "number_literal":
                value = abs(float.fromhex(text) if "x" in text.lower() else float(text))
                if value and not _SMALLEST <= value <= _LARGEST:
                    raise CannotEdit(f"`{node.text}` lies outside the range of float")
            elif any(not _is_plain_constant(macro.body) for macro in self.types.lookup(node).macros):
                raise CannotEdit(f"`{node.text}` is not a plain constant in the range of float")

    @staticmethod
    def _narrowed(node: Node) -> Edit:
        if node.kind == "number_literal":
            return node.document.insert(node.end, "f")
        return node.document.insert(node.start, "(float)")

    def _destination(self) -> CType:
        """The type that the value is converted to."""
        node, parent, types = self.top, self.top.parent, self.types
        while parent is not None and parent.kind == "initializer_list" and not _is_comparison(node):
            node, parent = parent, parent.parent
        if _is_comparison(node) or parent is None:
            return BOOL
        if parent.kind == "assignment_expression" and node.role == "right":
            return types.of(parent.children[0])
        if parent.kind == "init_declarator" and parent.parent:
            variable = next((v for v in declared(parent.parent) if v.declarator is parent), None)
            return types.of_variable(variable).element if variable else UNKNOWN
        if parent.kind == "return_statement":
            outer = parent.enclosing("lambda_expression", "function_definition")
            return (
                types.named(outer.field("type")) if outer and outer.kind == "function_definition" else UNKNOWN
            )
        call = parent.parent if parent.kind == "argument_list" else parent
        if call is None:
            return UNKNOWN
        if cast := types.cast_target(call):
            return cast
        return (
            self._parameter(call, arguments(call).index(node))
            if call.kind == "call_expression" and node in arguments(call)
            else UNKNOWN
        )

    def _parameter(self, call: Node, position: int) -> CType:
        name, types = callee(call), self.types
        if name in mathlib.BY_SINGLE or re.fullmatch(r"make_float\d|__float2\w+|__saturatef", name):
            return FLOAT if name not in mathlib.BY_DOUBLE else UNKNOWN
        if re.fullmatch("atomic(Add|Exch)", name) and position == 1:
            return types.of(arguments(call)[0]).deeper(-1)
        if re.fullmatch(r"printf|make_double\d|__d\w+_r[nzud]|__fma_r[nzud]|__double\w+", name):
            return DOUBLE
        wanted = {
            types.of_variable(f.parameters[position])
            for f in types.symbols.callees(call)
            if position < len(f.parameters)
        }
        return wanted.pop() if len(wanted) == 1 else UNKNOWN


def _is_plain_constant(body: Node | None) -> bool:
    """Whether a macro is one number in the range of float, which a cast in front of it covers."""
    found = re.fullmatch(r"\(?\s*-?([\d.]+(?:[eE][-+]?\d+)?)\s*\)?", body.text.strip() if body else "")
    return found is not None and _SMALLEST <= float(found[1]) <= _LARGEST
