"""Where the values of a `@triton.jit` function come from and go, roughly.

It shares nothing with kernpatch's own analysis, so that the edits do not share its blind spots.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

ACCESS = re.compile(r"load|store|atomic_\w+")
INERT = re.compile(r"\w*(assert|print)|assume|debug_barrier")
HINTS = ("multiple_of", "max_contiguous", "max_constancy")
SHAPING = (*HINTS, "trans", "permute", "reshape", "view", "broadcast_to", "expand_dims", "ravel")
REDUCING = ("sum", "max", "min", "argmax", "argmin", "reduce", "cumsum", "cumprod", "softmax", "sort")
MATH = re.compile(r"(exp|log)\w*|r?sqrt(_rn)?|sigmoid|softmax|sin|cos|tanh?|erf|pow|floor|ceil|div_rn|fdiv")
# Of two operands, the later kind is the result's. "data" is as it was loaded, so it may be half.
KINDS = ("constant", "scalar", "int", "data", "float32", "other", "pointer")
Lanes = dict[frozenset[str], int | None]  # the ranges that each part of a mask tests, and their axis


def called(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", "")


def argument(call: ast.Call, position: int, *keywords: str) -> ast.expr | None:
    named = (it.value for it in call.keywords if it.arg in keywords)
    return next(named, call.args[position] if position < len(call.args) else None)


def names(node: ast.AST, context: type = ast.expr_context) -> set[str]:
    return {it.id for it in ast.walk(node) if isinstance(it, ast.Name) and isinstance(it.ctx, context)}


def is_zero(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and node.value == 0


def mask_of(call: ast.AST) -> ast.expr | None:
    if not ACCESS.fullmatch(called(call)):
        return None
    mask = argument(call, 1 if called(call) == "load" else 2, "mask")
    return None if isinstance(mask, ast.Constant) or called(call) == "atomic_cas" else mask


class Flow:
    def __init__(self, function: ast.FunctionDef, modules: set[str]) -> None:
        """`modules` are the names under which the file has Triton's language and its libraries."""
        self.modules = modules
        self.nodes = [node for statement in function.body for node in ast.walk(statement)]
        self.parent = {child: it for it in (function, *self.nodes) for child in ast.iter_child_nodes(it)}
        self.parameters = {it.arg: it for it in ast.walk(function.args) if isinstance(it, ast.arg)}
        self.is_helper = any(isinstance(it, ast.Return) and it.value for it in self.nodes)
        self.writes: dict[str, list[ast.stmt]] = defaultdict(list)
        self.reads: dict[str, list[ast.Name]] = defaultdict(list)
        for name in (it for it in self.nodes if isinstance(it, ast.Name)):
            if isinstance(name.ctx, ast.Store):
                self.writes[name.id].append(self.statement(name))
            if isinstance(name.ctx, ast.Load) or isinstance(self.parent[name], ast.AugAssign):
                self.reads[name.id].append(name)
        self._reaching = {it: self._find_reaching(it) for own in self.reads.values() for it in own}
        self._kinds: dict[ast.AST, str] = {}
        self.pointers = {base for it in self.nodes if (base := self.base(it))}

    def above(self, node: ast.AST) -> Iterator[ast.AST]:
        while node := self.parent.get(node):
            yield node

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(it for it in (node, *self.above(node)) if isinstance(it, ast.stmt))

    def block(self, statement: ast.stmt) -> list[ast.stmt]:
        outer = self.parent[statement]
        return outer.body if statement in outer.body else getattr(outer, "orelse", [])

    def loops(self, node: ast.AST) -> set[ast.AST]:
        return {it for it in self.above(node) if isinstance(it, ast.For | ast.While)}

    def _find_reaching(self, name: ast.Name) -> list[ast.AST]:
        own, around, found = self.statement(name), set(self.above(name)), []
        writes = sorted(self.writes.get(name.id, ()), key=lambda it: -it.lineno)
        for write in (it for it in writes if it.lineno < own.lineno):
            found.append(write)
            if write in around or around.intersection(self.block(write)):
                break
        else:
            found += [self.parameters[name.id]] if name.id in self.parameters else []
        carrying = self.loops(name) - (self.loops(found[-1]) | {found[-1]} if found else set())
        return found + [it for it in writes if it not in found and self.loops(it) & carrying]

    def sources(self, name: ast.Name) -> list[ast.AST]:
        """What it may have been given: expressions, augmented assignments and its parameter."""
        return [
            it
            if isinstance(it, ast.AugAssign | ast.arg)
            else getattr(it, "iter", None) or getattr(it, "value", None) or it
            for it in self._reaching.get(name, ())
        ]

    def origins(self, node: ast.AST, enter: Callable[[ast.AST], bool] = bool) -> list[ast.AST]:
        """All that it is computed from."""
        found = {node: None}
        for it in (pending := [node]):
            parts = self.sources(it) if isinstance(it, ast.Name) else ast.iter_child_nodes(it)
            fresh = dict.fromkeys(part for part in parts if part not in found) if enter(it) else {}
            found |= fresh
            pending += fresh
        return list(found)

    def takers(self, node: ast.AST) -> list[ast.AST]:
        """Where its value goes next: the expression or statement around it, or the reads of a variable."""
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.For):
            return [name for name, writes in self._reaching.items() if node in writes]
        if isinstance(node, ast.stmt):
            return []
        outer = self.parent[node]
        method = isinstance(outer, ast.Attribute) and getattr(self.parent[outer], "func", None) is outer
        return [self.parent[outer] if method or isinstance(outer, ast.keyword) else outer]

    def steps(
        self, start: ast.AST, passes: Callable[[ast.AST, ast.AST], bool] = lambda *_: True
    ) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each value that it becomes, with what takes that."""
        seen = {start}
        for node in (pending := [start]):
            for taker in self.takers(node):
                yield node, taker
                if taker not in seen and passes(node, taker):
                    seen.add(taker)
                    pending.append(taker)

    def is_live(self, node: ast.AST) -> bool:
        def passes(value: ast.AST, taker: ast.AST) -> bool:
            hint = called(taker) in HINTS and value not in taker.args[:1]
            return not (hint or INERT.fullmatch(called(taker)) or isinstance(taker, ast.Attribute))

        for branch in (it for it in self.above(node) if isinstance(it, ast.If)):
            if isinstance(branch.test, ast.Constant):
                return False
        return any(
            isinstance(taker, ast.Expr | ast.Return | ast.If | ast.While | ast.For)
            or re.match("store|atomic", called(taker))
            for _, taker in self.steps(node, passes)
        )

    def is_library(self, call: ast.Call) -> bool:
        path = ast.unparse(call.func).split(".")
        return path[0] in self.modules and all(map(str.isidentifier, path))

    def operands(self, call: ast.Call) -> list[ast.expr]:
        """The positional arguments, after the value whose method it is."""
        method = isinstance(call.func, ast.Attribute) and not self.is_library(call)
        return [call.func.value, *call.args] if method else call.args

    def cast(self, node: ast.AST) -> tuple[ast.expr, str] | None:
        """The value and the type of a conversion."""
        if called(node) not in ("to", "cast") or "bitcast" in (it.arg for it in node.keywords):
            return None
        given = [*self.operands(node), *(it.value for it in node.keywords if it.arg == "dtype")]
        return (given[0], ast.unparse(given[1])) if len(given) == 2 else None

    def base(self, access: ast.AST) -> str | None:
        """The parameter that the address of a load or store starts from."""
        if not (ACCESS.fullmatch(called(access)) or called(access) == "make_block_ptr"):
            return None
        node, seen = argument(access, 0, "pointer", "base"), set()
        while node is not None and node not in seen and not isinstance(node, ast.arg):
            seen.add(node)
            if isinstance(node, ast.Name):
                node = next((it for it in self.sources(node) if it not in seen), None)
            elif isinstance(node, ast.BinOp):
                node = node.left if isinstance(node.op, ast.Add | ast.Sub) else None
            elif called(node) in ("make_block_ptr", "advance", *HINTS):
                node = argument(node, 0, "base")
            else:
                node = getattr(node, "target", node.value if isinstance(node, ast.Subscript) else None)
        return node.arg if isinstance(node, ast.arg) else None

    def kind(self, node: ast.AST) -> str:
        """One of `KINDS`."""
        if node not in self._kinds:
            self._kinds[node] = KINDS[0]  # a loop does not change it
            self._kinds[node] = self._kind(node)
        return self._kinds[node]

    def _widest(self, *nodes: ast.AST) -> str:
        return max(map(self.kind, nodes), key=KINDS.index, default=KINDS[0])

    def _kind(self, node: ast.AST) -> str:
        match node:
            case ast.arg(name, annotation):
                if annotation and "constexpr" in ast.unparse(annotation) and name not in self.pointers:
                    return "constant"
                return "pointer" if name in self.pointers else "data" if self.is_helper else "scalar"
            case ast.Name():
                kinds = {self.kind(it) for it in self.sources(node)}
                return "other" if {"data", "float32"} <= kinds else self._widest(*self.sources(node))
            case ast.Constant(int() | float()):
                return "constant"
            case ast.BinOp(left, op, right) | ast.AugAssign(left, op, right):
                kind = self._widest(left, right)
                return "float32" if isinstance(op, ast.Div) and kind in KINDS[1:4] else kind
            case ast.UnaryOp(_, value) | ast.Subscript(value):
                return self.kind(value)
            case ast.IfExp(_, body, orelse):
                return self._widest(body, orelse)
            case ast.Call():
                return self._result(node)
        return "other"

    def _result(self, call: ast.Call) -> str:
        name, given = called(call), self.operands(call)
        if self.cast(call) or name in ("zeros", "full"):
            dtype = (self.cast(call) or [ast.unparse(argument(call, 1 + (name == "full"), "dtype") or call)])[
                -1
            ]
            return (
                "float32"
                if dtype.endswith(".float32")
                else "int"
                if re.search(r"\.int(32|64)$", dtype)
                else "other"
            )
        if name in ("program_id", "num_programs", "arange", "range", "cdiv"):
            return "constant" if name == "cdiv" and self._widest(*given) == "constant" else "int"
        if name in ("minimum", "maximum", "where") or ast.unparse(call.func) in ("min", "max"):
            return self._widest(*given[name == "where" :])
        if name in (*SHAPING, "sum", "max", "min", "cumsum", "abs") or MATH.fullmatch(name):
            return self._widest(*given[:1])
        fixed = {"load": "data", "dot": "float32", "float": "constant", "static_range": "constant"}
        return fixed.get(name, "other")

    def is_tensor(self, node: ast.AST) -> bool:
        """Whether it is sure to be no constexpr."""
        if isinstance(node, ast.Name):
            earlier = [it for it in self.sources(node) if it.lineno < node.lineno]
            return bool(earlier) and all(map(self.is_tensor, earlier))
        if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Subscript | ast.AugAssign):
            return any(map(self.is_tensor, ast.iter_child_nodes(node)))
        made = called(node) in ("load", "program_id", "arange", "zeros", "full", "dot", "sum", "where")
        return made or bool(self.cast(node) and self.is_tensor(self.cast(node)[0]))

    def is_pure(self, node: ast.AST) -> bool:
        """It may read memory."""
        return "volatile" not in ast.unparse(node) and all(
            (self.is_library(it) or called(it) in ("to", "min", "max", "float"))
            and not re.search("store|atomic|asm|barrier", called(it))
            for it in ast.walk(node)
            if isinstance(it, ast.Call)
        )

    def lanes(self, mask: ast.AST | None) -> Lanes:
        found: Lanes = {}
        origins = self.origins(mask, lambda it: not isinstance(it, ast.Compare | ast.Call)) if mask else []
        subscripts = [it for it in origins if isinstance(it, ast.Subscript)]
        for test in (it for it in origins if isinstance(it, ast.Compare)):
            parts = self.origins(test, lambda it: called(it) != "load")
            ranges = frozenset(ast.unparse(it) for it in parts if called(it) == "arange")
            outer = [it for it in subscripts if test in self.origins(it)]
            forms = {ast.unparse(it.slice) for it in (*parts, *outer) if isinstance(it, ast.Subscript)}
            axis = {"(:, None)": 0, "(None, :)": 1}.get(forms.pop()) if len(forms) == 1 else None
            found[ranges or frozenset([ast.unparse(test)])] = axis
        return found

    def covers(self, mask: ast.AST | None, lane: frozenset[str]) -> bool:
        return any(lane & other for other in self.lanes(mask))

    def is_zero_in(self, node: ast.AST, lane: frozenset[str]) -> bool:
        """Whether it seems to be zero where a mask is off."""

        def keeps_zero(it: ast.AST) -> bool:
            product = isinstance(getattr(it, "op", None), ast.Mult | ast.Div)
            shaped = called(it) in ("to", *SHAPING)
            return product or shaped or isinstance(it, ast.Name | ast.Attribute | ast.Subscript)

        def is_masked(it: ast.AST) -> bool:
            if called(it) in ("exp", "exp2"):  # the weights of a softmax
                return any(
                    self.covers(argument(part, 0) if called(part) == "where" else mask_of(part), lane)
                    and ast.unparse(argument(part, 2, "other") or part).startswith(("-", "float('-"))
                    for part in self.origins(it)
                    if isinstance(part, ast.Call)
                )
            if called(it) == "where":
                return is_zero(argument(it, 2)) and self.covers(argument(it, 0), lane)
            other = argument(it, 2, "other") if called(it) == "load" else it
            return (other is None or is_zero(other)) and self.covers(mask_of(it), lane)

        return any(map(is_masked, self.origins(node, keeps_zero)))

    def padding_matters(self, load: ast.Call, lane: frozenset[str], axis: int | None) -> bool:
        """Whether what it gives for these lanes gets into a reduction, a dot or a store that writes them."""

        def passes(value: ast.AST, taker: ast.AST) -> bool:
            if called(taker) == "where":
                return not self.covers(argument(taker, 0), lane)
            product = isinstance(taker, ast.BinOp) and isinstance(taker.op, ast.Mult)
            sides = [taker.left, taker.right] if product else taker.args[:2] if called(taker) == "dot" else []
            others = (it for it in sides if it is not value and load not in self.origins(it))
            return not (ACCESS.fullmatch(called(taker)) or any(self.is_zero_in(it, lane) for it in others))

        for value, taker in self.steps(load, passes):
            name = called(taker)
            if name in REDUCING:
                along = argument(taker, int(self.is_library(taker)), "axis")
                if axis is None or not isinstance(along, ast.Constant) or along.value in (axis, None):
                    return True
            elif name == "dot" and passes(value, taker):
                turned = any(called(it) == "trans" for it in self.origins(value))
                if value in taker.args[:2] and axis == (taker.args.index(value) == turned):
                    return True
            elif ACCESS.fullmatch(name) and not self.covers(mask_of(taker), lane):
                return not any(it.arg == "boundary_check" for it in taker.keywords)
            elif isinstance(taker, ast.Return):
                return True
        return False

    def upcast_matters(self, cast: ast.Call) -> bool:
        """Whether something would be computed in half without it, and the kernel would still compile."""

        def sides(taker: ast.AST) -> list[ast.AST]:
            pair = [getattr(taker, it, None) for it in ("left", "right", "target", "value")]
            return [it for it in pair if it] if isinstance(taker, ast.BinOp | ast.AugAssign) else []

        def stays_half(_: ast.AST, taker: ast.AST) -> bool:
            if isinstance(getattr(taker, "op", None), ast.Div):
                return False
            if isinstance(taker, ast.Call) and called(taker) not in (*SHAPING, "where", "abs", "sum"):
                return False
            return all(it in half or self.kind(it) in ("constant", "int", "data") for it in sides(taker))

        half: set[ast.AST] = {cast}
        for _ in range(4):  # both operands of `x * x` come from it
            half |= {taker for value, taker in self.steps(cast, stays_half) if stays_half(value, taker)}
        takers = [taker for _, taker in self.steps(cast, stays_half)]
        if any(MATH.fullmatch(called(it)) or called(it) == "dot" for it in takers):
            return False
        # One operation whose result is stored or converted at once is rounded once either way.
        sums = [it for it in half if called(it) == "sum"]
        rounded = [it for it in half if sides(it)]
        return bool(sums) or any(sides(taker) for it in rounded for _, taker in self.steps(it, stays_half))

    def is_smooth(self, node: ast.AST) -> bool:
        """Whether another rounding of it stays a small change: no test or integer is made from it."""
        return not any(
            isinstance(taker, ast.Compare)
            or re.search(r"floor|ceil|round|rint|nearby|trunc|arg(max|min)|asm|2u?int", called(taker))
            or (called(taker) in ("to", "cast") and re.search(r"int\d|float8|bitcast", ast.unparse(taker)))
            for _, taker in self.steps(node)
        )

    def may_widen(self, index: ast.Call) -> bool:
        """Whether all that it goes into means the same, and compiles, with 64 bits."""

        def is_integer(_: ast.AST, taker: ast.AST) -> bool:
            ends = isinstance(taker, ast.Compare) or called(taker) in ("load", "store") or self.cast(taker)
            return not ends and self.kind(taker) != "pointer"

        for value, taker in self.steps(index, is_integer):
            if not is_integer(value, taker) or isinstance(taker, ast.Name | ast.Subscript | ast.If):
                continue
            if isinstance(taker, ast.Assign | ast.For):
                own = names(taker.target if isinstance(taker, ast.For) else taker, ast.Store)
                if any(len(self.writes[it]) > 1 or it in self.parameters for it in own):
                    return False
            elif isinstance(taker, ast.BinOp):
                if not isinstance(taker.op, ast.Add | ast.Sub | ast.Mult | ast.FloorDiv | ast.Mod):
                    return False
            elif called(taker) not in ("min", "max", "minimum", "maximum", "cdiv", "range", "where", *HINTS):
                return False
        return True
