import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod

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
    Project,
    Refusal,
)
from kernpatch.analysis import mathlib
from kernpatch.analysis.calls import is_plain, name_at
from kernpatch.analysis.ctype import BOOL, DOUBLE, FLOAT, CType, literal_type
from kernpatch.analysis.destinations import destination
from kernpatch.analysis.doubles import double_operation
from kernpatch.analysis.expressions import arguments, callee, last_name, operator, template_arguments
from kernpatch.analysis.facts import facts, unit_of
from kernpatch.analysis.messages import shown
from kernpatch.analysis.scalars import as_float, magnitude
from kernpatch.analysis.text import define_code
from kernpatch.analysis.types import COMPARISONS, Types

_ARITHMETIC = ("+", "-", "*", "/")
_SMALLEST, _LARGEST = 1.1754944e-38, 3.4028235e38  # normal floats
_ROUNDERS = (2.0**52, 1.5 * 2.0**52)  # adding one rounds a double to an integer
_ANY_NUMBERS = {"min": 2, "max": 2, "abs": 1}  # overloaded for integers too, and with no `f` form
_GROWING = ("exp", "exp2", "exp10", "expm1", "cosh", "sinh", "tgamma")
_SHRINKING = ("log", "log2", "log10", "log1p")
_ROUNDING = ("floor", "ceil", "round", "rint", "trunc", "nearbyint", "fmod")
_DEVICE_CODE = re.compile(rb"__global__|__device__|_DEVICE\b|\bDEVICE_|DINLINE|_HD\b|HOSTDEVICE")
# A literal with a point or exponent and no suffix, a call, or a name in capitals.
_CANDIDATE = re.compile(
    rb"(?<![\w.])(?:(?P<literal>\d[\d']*+\.[\d']*+(?:[eE][-+]?\d++)?+|\.\d++(?:[eE][-+]?\d++)?+|\d++[eE][-+]?\d++)(?!\w)"
    rb"|(?P<call>[a-z]\w++)(?=\s*\()|(?P<constant>[A-Z][A-Z\d_]++)(?![\w(]))"
)


class SinglePrecision(Codemod):
    """Take stray doubles out of float kernels.

    `x * 0.1` converts `x` to double, multiplies, and converts back; on most GPUs that is many times slower than
    `x * 0.1f`. Where device code has such arithmetic, this gives literals their `f`, casts constants such as `M_PI`,
    and turns the `exp`, `sqrt` or `pow` of a double into `expf`, `sqrtf` and `powf`.

    An expression changes as a whole, and only if its other operands are floats or integers. One that has a
    `double` variable or cast in it, or whose result is kept as a double, was widened on purpose and stays.
    So does what leaves no double in the PTX: `float s = 0.0`, `sqrt` of a float, arithmetic on constants, and one
    operation or comparison with a constant that a float holds exactly, as in `y = 1.0 / x` or `x > 0.5`.

    It trades accuracy for speed, so `regressed` is allowed; the report shows error and time before and after.

    ## Refusals

    - An operand or the destination has a template type that may be double, or a type that cannot be found.
    - The value goes to a function whose parameter type is not known to be float.
    - A literal needs a double: it lies outside the range of float, is an integer that float cannot hold, would
      vanish beside another (`1.0 - 1e-9`), is tested for equality, or rounds by being added (2^52).
    - A step needs a double: `exp` inside a logarithm or a numerator, or an integer that is scaled and then rounded.
    """

    name = "single-precision"
    safety = "numerics"
    allow = ("regressed",)
    examples = (
        Example(
            before="__device__ float gelu(float x) { return 0.5 * x * (1.0 + erf(x / sqrt(2.0))); }\n",
            after="__device__ float gelu(float x) { return 0.5f * x * (1.0f + erff(x / sqrtf(2.0f))); }\n",
        ),
        Example(
            note="The compiler does all of this in float.",
            unchanged="__device__ float step(float x) { return x > 0.5 ? 1.0f : 0.0; }\n"
            "__device__ float scale(float x) { return 1.0 / sqrt(x); }\n",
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

    def wants(self, data: bytes) -> bool:
        return _DEVICE_CODE.search(data) is not None

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        seen: set[Node] = set()
        for node in _candidates(document, context.project):
            function = document.function_at(node.start)
            if node not in seen and function and context.selects(function) and document.on_device(node.start):
                types = facts(context.project, function)
                expression = _Expression(_top(node, types), types)
                seen.update(expression.visited)
                yield from expression.outcomes()
        for function in document.functions if context.counting else ():
            literals = function.body.find("number_literal") if function.on_device else ()
            yield from (
                Present(document.site(n, "a float literal"))
                for n in literals
                if literal_type(n.text) == FLOAT
            )


def _candidates(document: Document, project: Project) -> Iterator[Node]:
    """Literals, functions and constants that may be double. Only their functions are parsed."""
    macros = unit_of(project, document).macros
    for found in _CANDIDATE.finditer(document.source.data, *document.span):
        word = found[0].decode()
        if found["literal"]:
            node = document.node_at(found.start())
            if node and node.kind == "number_literal":
                yield node
        elif (
            word in mathlib.BY_DOUBLE
            if found["call"]
            else word.startswith("M_")
            or any(re.search(r"\d\.|\.\d|\de", define_code(m)) for m in macros.get(word, ()))
        ) and (name := name_at(document, found.start())):
            yield name


def _math(call: Node, types: Types) -> mathlib.Math | None:
    """The library function that `call` calls, if its precision follows that of its arguments."""
    function, name = call.field("function"), callee(call)
    if call.kind != "call_expression" or function is None or template_arguments(last_name(function)):
        return None
    if not (is_plain(call) or function.text.startswith(("std::", "cuda::std::"))) or name.startswith("__"):
        return None
    if name in _ANY_NUMBERS:
        return mathlib.Math(name, name, _ANY_NUMBERS[name])
    math = mathlib.BY_DOUBLE.get(name)
    if math is None or math.returns or types.lookup(function).macros or types.scopes.variable(function):
        return None
    return math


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
            # `min` of two integers and `sqrt` of a float are operands, not pieces of double arithmetic.
            kind = self.types.of(node)
            if operands and (_is_comparison(node) or not (kind.is_integer or kind == FLOAT)):
                pending += reversed(operands)
                if name := node.kind == "call_expression" and last_name(node.field("function")):
                    self.calls.append(node)
                    self.visited.append(name)
            elif kind == DOUBLE and (node.kind == "number_literal" or self._is_constant(node)):
                self.doubles.append(node)
            else:
                self.others.append((node, kind))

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
        renamed = [call for call in self.calls if is_plain(call) and callee(call) not in _ANY_NUMBERS]
        if not self.doubles and not any(self.types.of(call) == DOUBLE for call in renamed):
            return
        goes = destination(self.top, self.types)
        target = BOOL if _is_comparison(self.top) else goes.type
        kinds = [kind for _, kind in self.others]
        if any(kind.is_float and kind.bits >= 64 for kind in (*kinds, target)):
            return  # wide on purpose
        if FLOAT not in kinds and target != FLOAT and all(kind.is_integer for kind in kinds):
            return  # no float is involved: a constant, or integer arithmetic that needs the 53 bits
        if (operation := double_operation(self.top, self.types)) is None:
            return  # the compiler folds or narrows it, at no cost and to the last bit
        try:
            self._check_types(target)
            self._check_values()
            self._check_range(target)
        except CannotEdit as error:
            yield Refusal(document.site((*self.doubles, *renamed)[0], str(error)))
            return
        edits = [self._narrowed(node) for node in self.doubles]
        edits += [
            document.insert(name.end, "f") for call in renamed if (name := last_name(call.field("function")))
        ]
        first = min((*self.doubles, *renamed), key=lambda node: node.start)
        causes = dict.fromkeys(f"`{node.text}`" for node in self.doubles) or ["an integer argument"]
        message = f"`{shown(operation)}` is computed in double, because of {', '.join(causes)}"
        yield Fix(tuple(edits), (document.site(first, message),))

    def _check_types(self, target: CType) -> None:
        for node, kind in self.others:
            if kind.kind == "generic" and not (
                kind.choices and all(c == FLOAT or c.is_integer for c in kind.choices)
            ):
                raise CannotEdit(f"`{shown(node)}` has the type `{kind.name}`, which may be double")
            if kind.kind != "generic" and kind != FLOAT and not kind.is_integer:
                raise CannotEdit(f"cannot show that `{shown(node)}` is a float")
        if target.kind == "generic" and not (target.choices and DOUBLE not in target.choices):
            raise CannotEdit(f"the result is kept as `{target.name}`, which may be double")
        if target.kind in ("unknown", "record", "void"):
            raise CannotEdit("cannot show that the result is used as a float")
        for call in self.calls:
            mixed = any(self.types.of(argument).is_integer for argument in arguments(call))
            if mixed and (not is_plain(call) or callee(call) in _ANY_NUMBERS):
                raise CannotEdit(f"`{shown(call)}` mixes integers with floating values")

    def _check_values(self) -> None:
        for node in self.doubles:
            if node.kind == "number_literal":
                if reason := _needs_double(node):
                    raise CannotEdit(f"`{node.text}` {reason}")
            elif any(not _is_plain_constant(macro.body) for macro in self.types.lookup(node).macros):
                raise CannotEdit(f"`{node.text}` is not a plain constant in the range of float")
        values = [magnitude(node.text) for node in self.doubles if node.kind == "number_literal"]
        if prod(value for value in values if value > 1) > _LARGEST:
            raise CannotEdit("the product of its literals lies outside the range of float")

    def _check_range(self, target: CType) -> None:
        """Steps on the way that need a double, although the result fits a float."""
        for call in self.calls:
            outer = (node for node in call.ancestors() if self.top.contains(node))
            shrinks = (n for n in outer if callee(n) in _SHRINKING or _is_numerator(call, n))
            if callee(call) in _GROWING and (node := next(shrinks, None)):
                raise CannotEdit(f"`{shown(call)}` may overflow a float where `{shown(node)}` does not")
        rounds = (target.is_integer and target != BOOL) or any(callee(c) in _ROUNDING for c in self.calls)
        for node, kind in self.others if rounds and FLOAT not in (kind for _, kind in self.others) else ():
            if kind.bits > 16 and node.kind != "number_literal":
                raise CannotEdit(f"`{shown(node)}` may need more than the 24 bits of a float")

    @staticmethod
    def _narrowed(node: Node) -> Edit:
        if node.kind == "number_literal":
            return node.document.insert(node.end, "f")
        return node.document.insert(node.start, "(float)")


def _is_numerator(part: Node, node: Node) -> bool:
    return node.kind == "binary_expression" and operator(node) == "/" and node.children[0].contains(part)


def _needs_double(literal: Node) -> str | None:
    value, parent = magnitude(literal.text), literal.parent
    if value and not _SMALLEST <= value <= _LARGEST:
        return "lies outside the range of float"
    op = operator(parent) if parent else ""
    if value in _ROUNDERS and op in ("+", "-"):
        return "rounds a double by being added to it"
    if as_float(value) != value and "e" not in literal.text.lower() and as_float(value).is_integer():
        return f"would become {as_float(value):.0f} as a float"
    if as_float(value) != value and op in ("==", "!="):
        return "is tested for equality, and no float is equal to it"
    pair = (
        [
            magnitude(n.text)
            for n in parent.children
            if literal_type(n.text) == DOUBLE and n.kind == literal.kind
        ]
        if parent and op in ("+", "-")
        else []
    )
    if len(pair) == 2 and 0 < value < max(pair) * 2**-24:
        return "would vanish beside the other literal"
    return None


def _is_plain_constant(body: Node | None) -> bool:
    """Whether a macro is one number in the range of float, which a cast in front of it covers."""
    found = re.fullmatch(r"\(?\s*-?([\d.]+(?:[eE][-+]?\d+)?)\s*\)?", body.text.strip() if body else "")
    return found is not None and _SMALLEST <= float(found[1]) <= _LARGEST
