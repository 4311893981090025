"""The types of the variables and expressions in a C++ function. What cannot be shown is `UNKNOWN`."""

import re
from collections.abc import Callable
from functools import reduce

from kernpatch.analysis import mathlib
from kernpatch.analysis.ctype import (
    BFLOAT16,
    BOOL,
    DOUBLE,
    FLOAT,
    HALF,
    INT,
    UINT64,
    UNKNOWN,
    CType,
    builtin,
    common_type,
    either,
    lane_of,
    literal_type,
    promoted,
)
from kernpatch.analysis.declarations import Variable, declared
from kernpatch.analysis.expressions import (
    arguments,
    bare,
    callee,
    last_name,
    named_cast,
    operator,
    template_arguments,
)
from kernpatch.analysis.scopes import Scopes
from kernpatch.analysis.symbols import Callee, Meanings, Symbols, owner, qualifier
from kernpatch.syntax.document import Document, Function, Macro
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})
_MAX_NESTING = 40  # of names that are defined by other names
_VALUES = {
    **dict.fromkeys(("threadIdx", "blockIdx", "blockDim", "gridDim"), builtin("dim3") or UNKNOWN),
    **dict.fromkeys(("warpSize", "INT_MAX", "INT_MIN", "RAND_MAX"), INT),
    **dict.fromkeys(("INFINITY", "NAN", "HUGE_VALF", "MAXFLOAT", "FLT_MAX", "FLT_MIN", "FLT_EPSILON"), FLOAT),
    **dict.fromkeys(("HUGE_VAL", "DBL_MAX", "DBL_MIN", "DBL_EPSILON"), DOUBLE),
}
_CONSTANTS = [
    (re.compile(r"CUDART_\w+_F"), FLOAT),
    (re.compile(r"CUDART_\w+_FP16"), HALF),
    (re.compile(r"CUDART_\w+_BF16"), BFLOAT16),
    (re.compile(r"M_(E|PI|PI_[24]|[12]_PI|2_SQRTPI|LN2|LN10|LOG2E|LOG10E|SQRT2|SQRT1_2)"), DOUBLE),
]
_CONVERSION = re.compile(
    r"(?:__[a-z\d]+?(?:2|_as_)|make_)(u?(?:int|ll|short|long|longlong|char|float|double|half|bfloat16)\d?)(?:_r.)?"
)
_SHORT_NAMES = {
    "ll": "long long",
    "ull": "unsigned long long",
    "bfloat16": "nv_bfloat16",
    "bfloat162": "nv_bfloat162",
}
_LOADS = ("__ldg", "__ldcs", "__ldca", "__ldcg", "__ldlu", "__ldcv")


def _bases(node: Node) -> list[str]:
    """The classes that the one around `node` derives from."""
    record = node.enclosing("struct_specifier", "class_specifier")
    clauses = (part for part in record.children if part.kind == "base_class_clause") if record else ()
    return [base.text for clause in clauses for base in clause.children if base.kind == "type_identifier"]


def template_parameters(node: Node) -> dict[str, Node]:
    """The parameters of the templates around `node`, by name, the innermost template's first."""
    found: dict[str, Node] = {}
    for outer in node.ancestors():
        written = outer.field("parameters") if outer.kind == "template_declaration" else None
        for parameter in written.children if written else ():
            names = [v.node for v in declared(parameter)] or list(parameter.find("type_identifier"))
            if names:
                found.setdefault(names[0].text, parameter)
    return found


def template_argument(condition: str) -> str:
    """A bare `>` would end the list."""
    return f"({condition})" if ">" in condition else condition


def unfit_condition(condition: str | None, function: Function) -> str | None:
    """Why it cannot choose among the function's instantiations."""
    if condition and template_parameters(function.body).keys().isdisjoint(re.findall(r"\w+", condition)):
        return f"`{condition}` names none of its function's template parameters"
    return None


class Types:
    """Types in `function`: ask `facts` for them. Nodes of declarations that `symbols` finds may be passed too."""

    def __init__(self, function: Function, project: Project) -> None:
        self.function = function
        self.scopes = function.node.document.once(_scopes, function)
        self.symbols = project.index(Symbols)
        self._known: dict[object, CType] = {}
        self._nesting = 0

    def of(self, expression: Node) -> CType:
        if (known := self._known.get(expression)) is not None:
            return known
        stack = [expression]  # operands first, without recursion
        while stack:
            node = stack[-1]
            waiting = [] if node in self._known else [n for n in _operands(node) if n not in self._known]
            if waiting:
                stack += waiting
            elif stack.pop() not in self._known:
                self._known[node] = self._expression(node)
        return self._known[expression]

    def of_variable(self, variable: Variable) -> CType:
        """Its declared type, with `auto` resolved."""
        return self._known.get(variable) or self._once(variable, lambda: self._variable(variable))

    def named(self, node: Node | None) -> CType:
        """The type that a type's name or a `type_descriptor` stands for."""
        return UNKNOWN if node is None else self._once((node, "type"), lambda: self._named(node))

    def cast_target(self, node: Node) -> CType | None:
        """The type that `(T)x`, `T(x)`, `T{x}` or `static_cast<T>(x)` converts to; None for anything else."""
        if node.kind in ("cast_expression", "compound_literal_expression"):
            return self.named(node.field("type"))
        function = node.field("function") if node.kind == "call_expression" else None
        if function is None:
            return None
        if target := named_cast(node):
            return self.named(target)
        function = bare(function)  # `(T)(a + b)` parses as a call
        name = last_name(function)
        if self.scopes.variable(function) or (name and name.kind == "field_identifier"):
            return None
        if name and name.text in mathlib.BY_SINGLE:
            return None
        found = self.named(function)
        if found.kind == "generic" and not found.choices and name is not function:
            return None  # `Traits<T>::load(x)`
        return None if found.kind == "unknown" else found

    def lookup(self, name: Node) -> Meanings:
        return self.symbols.lookup(self.function.node.document, name.text)

    def _once(self, key: object, compute: Callable[[], CType]) -> CType:
        if key not in self._known:
            if self._nesting > _MAX_NESTING:
                return UNKNOWN
            self._known[key] = UNKNOWN  # what a definition in terms of itself sees
            self._nesting += 1
            self._known[key] = compute()
            self._nesting -= 1
        return self._known[key]

    def _variable(self, variable: Variable) -> CType:
        written = variable.type_node
        if written is not None and written.kind != "placeholder_type_specifier":
            return self.named(written).deeper(variable.depth)
        source = variable.declaration.field("right")
        if variable.declaration.kind == "for_range_loop" and source and not variable.is_parameter:
            return self.of(source).deeper(-1)
        value = variable.value
        if value is not None and value.kind in ("initializer_list", "argument_list"):
            value = value.children[0] if len(value.children) == 1 else None
        return self.of(value) if value else UNKNOWN

    def _named(self, node: Node) -> CType:
        if node.kind == "type_descriptor":
            levels = sum(1 for d in node.fields("declarator") for _ in d.find("abstract_pointer_declarator"))
            return self.named(node.field("type")).deeper(levels)
        if node.kind == "decltype":
            return self.of(node.children[0]) if node.children else UNKNOWN
        if node.kind in ("struct_specifier", "class_specifier", "union_specifier"):
            body = node.field("body")
            return CType("record", (body and owner(body)) or getattr(node.field("name"), "text", ""))
        if node.kind == "enum_specifier":
            return INT
        if known := builtin(node.text):
            return known
        name = last_name(node)
        if name is None:
            return UNKNOWN
        generics = self._generics(node)
        if name is node and name.text in generics:
            return CType("generic", name.text)
        found = self._defined(name)
        dependent = name is not node and not generics.isdisjoint(re.findall(r"\w+", node.text))
        if dependent and found.kind in ("generic", "unknown"):
            return CType("generic", node.text)
        return found

    def _generics(self, node: Node) -> set[str]:
        macro = node.document.macro_at(node.start)
        names = {name for name, p in template_parameters(node).items() if "type_parameter" in p.kind}
        return names | set(macro.parameters or () if macro else ())

    def _defined(self, name: Node) -> CType:
        text, scope = name.text, qualifier(name)
        meanings = self.lookup(name)
        local = self.scopes.aliases.get(text) if not scope and self.function.node.contains(name) else None
        aliases = local or [a for a in meanings.aliases if owner(a) == (scope or owner(name))]
        aliases = aliases or [a for a in meanings.aliases if not scope and owner(a) in _bases(name)]
        aliases = aliases or [a for a in meanings.aliases if owner(a) is None]
        found = [
            self.named(alias.field("type")).deeper(sum(v.depth for v in declared(alias) if v.name == text))
            for alias in aliases
        ]
        found += [self._type_macro(macro) for macro in meanings.macros if macro.parameters is None]
        if found:
            result = either(found, text)
            return (
                CType("generic", text, depth=result.depth)
                if result.kind == "generic" and not result.choices
                else result
            )
        if meanings.records:
            return INT if meanings.records[0].kind == "enum_specifier" else CType("record", text)
        return UNKNOWN

    def _type_macro(self, macro: Macro) -> CType:
        if macro.body is None:
            return UNKNOWN
        text = macro.body.document.text(*macro.body_span).strip()
        inner = next((n for n in macro.body.find("identifier", "type_identifier") if n.text == text), None)
        return builtin(text) or self.named(inner)

    def _expression(self, node: Node) -> CType:
        kind, op = node.kind, operator(node)
        operands = [self._known[operand] for operand in _operands(node)]
        if kind == "number_literal":
            return literal_type(node.text)
        if kind in ("identifier", "qualified_identifier"):
            return self._value(node)
        if kind in ("true", "false") or op in COMPARISONS or op in ("&&", "||", "!"):
            return BOOL
        if kind in ("sizeof_expression", "alignof_expression"):
            return UINT64
        if kind == "char_literal":
            return INT
        if (target := self.cast_target(node)) is not None:
            return target
        if kind == "call_expression":
            return self._call(node, operands)
        if not operands:
            return UNKNOWN
        if kind == "unary_expression" or op in ("<<", ">>"):
            return promoted(operands[0])
        if kind in ("binary_expression", "conditional_expression"):
            same = kind == "conditional_expression" and operands[0] == operands[-1]
            return operands[0] if same else common_type(operands[0], operands[-1])
        if kind in ("subscript_expression", "pointer_expression"):
            return operands[0].deeper(1 if op == "&" else -1)
        if kind == "field_expression":
            return self._member(operands[0].element, node.field("field"))
        return operands[0]

    def _value(self, node: Node) -> CType:
        if variable := self.scopes.variable(node):
            return self.of_variable(variable)
        name = last_name(node)
        if name is None:
            return UNKNOWN
        text = name.text
        if known := _VALUES.get(text) or next((t for form, t in _CONSTANTS if form.fullmatch(text)), None):
            return known
        if parameter := template_parameters(node).get(text):
            return self.named(parameter.field("type"))
        meanings = self.lookup(name)
        variables = [v for v in meanings.variables if owner(v.node) == (qualifier(name) or owner(node))]
        found = [
            self.of_variable(v) for v in variables or meanings.variables if variables or not owner(v.node)
        ]
        found += [INT for _ in meanings.enumerators]
        return either([*found, *(self._macro(macro) for macro in meanings.macros)])

    def _macro(self, macro: Macro) -> CType:
        body = macro_expression(macro)
        return self._once(macro, lambda: self.of(body)) if body else UNKNOWN

    def _member(self, record: CType, name: Node | None) -> CType:
        if name is None or record.kind != "record":
            return UNKNOWN
        if lane := lane_of(record):
            return lane
        found = either(
            self.of_variable(v) for v in self.lookup(name).variables if owner(v.node) == record.name
        )
        return (
            UNKNOWN if found.kind == "generic" and not found.choices else found
        )  # the class's T is not ours

    def _call(self, call: Node, given: list[CType]) -> CType:
        name, function = callee(call), call.field("function")
        first = given[0] if given else UNKNOWN
        if function is None or self.scopes.variable(function):
            return UNKNOWN
        if name in mathlib.SHUFFLES and mathlib.SHUFFLES[name] < len(given):
            return given[mathlib.SHUFFLES[name]]
        if limits := re.search(r"numeric_limits\s*<(.*)>", function.text):
            return builtin(limits[1]) or CType("generic", limits[1].strip())
        if function.kind != "field_expression" and (found := self._library(call, name, given)):
            return found
        if name in _LOADS or re.fullmatch("atomic[A-Z][A-Za-z]+", name):
            return first.deeper(-1)
        if callees := self.symbols.callees(call):
            exact = [f for f in callees if [self.of_variable(p) for p in f.parameters] == given]
            return either(self._result(f, call, given) for f in exact or callees)
        macros = self.symbols.lookup(call.document, name).macros if name else []
        result = either(self._macro(macro) for macro in macros if macro.parameters is not None)
        return UNKNOWN if result.kind == "generic" else result

    def _library(self, call: Node, name: str, given: list[CType]) -> CType | None:
        math = mathlib.BY_SINGLE.get(name) or mathlib.BY_DOUBLE.get(name)
        if math and math.returns:
            return builtin(math.returns)
        if given and given[0].kind == "record" and (math or name in mathlib.GENERIC):
            return None  # the project's overloads for vectors
        if math and name == math.single:
            return FLOAT
        if math and given:
            floats = given[: math.floats]
            if any(t.is_integer for t in floats) and all(t.is_builtin for t in floats):
                return FLOAT if name == "pow" and floats[0] == FLOAT else DOUBLE
            return DOUBLE if name.startswith("__") else reduce(common_type, floats)
        if name in mathlib.GENERIC and given:
            written = template_arguments(last_name(call.field("function")))
            return self.named(written[0]) if written else reduce(common_type, given)
        if name in mathlib.HALF and given:
            return (
                BOOL
                if mathlib.HALF[name] in COMPARISONS
                else next((t for t in given if t != UNKNOWN), UNKNOWN)
            )
        if found := _CONVERSION.fullmatch(name):
            return builtin(_SHORT_NAMES.get(found[1], found[1]))
        return None

    def _result(self, function: Callee, call: Node, given: list[CType]) -> CType:
        result = self.of_variable(function.declarator)
        if result.kind != "generic" or result.choices:
            return result
        names = list(template_parameters(function.declarator.node))
        written = template_arguments(last_name(call.field("function")))
        if result.name in names[: len(written)]:
            return self.named(written[names.index(result.name)]).deeper(result.depth)
        for parameter, argument in zip(function.parameters, given, strict=False):
            wanted = self.of_variable(parameter)
            if wanted.element == result.element:
                return argument.deeper(result.depth - wanted.depth)
        return UNKNOWN


def _scopes(document: Document, function: Function) -> Scopes:
    """They depend on no other file, so every step and batch shares them."""
    return Scopes(function)


def macro_expression(macro: Macro) -> Node | None:
    """The body of a macro that is one expression."""
    node = macro.body
    while node is not None and not node.kind.endswith(("_expression", "_literal", "identifier")):
        wrapper = node is macro.body or node.kind == "expression_statement"
        node = node.children[0] if wrapper and len(node.children) == 1 else None
    return node


def _operands(node: Node) -> list[Node]:
    """The expressions whose types decide the type of `node`."""
    if node.kind == "call_expression":
        return arguments(node)
    if node.kind == "parenthesized_expression":
        return node.children[:1]
    roles = {
        "binary_expression": ("left", "right"),
        "conditional_expression": ("consequence", "alternative"),
        "assignment_expression": ("left",),
        "comma_expression": ("right",),
    }.get(node.kind, ("argument",))
    return [part for part in node.members if part.role in roles]
