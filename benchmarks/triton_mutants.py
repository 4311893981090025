"""Wrong and harmless edits of real `@triton.jit` functions, as patches for `mutation.py`.

    python benchmarks/triton_mutants.py FOLDER... --out DIR --seed 1 --kernels 40 --wrong 100 --harmless 30

The counts are totals. Kinds take turns, so a kind falls short only where the functions have no place for it.
A wrong edit may still happen to change nothing: read each survivor. No file of a FOLDER is changed.
"""

import ast
import random
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property
from itertools import accumulate, islice, pairwise
from pathlib import Path

from patches import Edit, Pools, Sample, Subject, in_turns, options, write
from triton_flow import ACCESS, Flow, argument, called, is_zero, mask_of, names

ASIDE = re.compile(r"(?i)(^|/)(\.|(unit_?)?test(s|ing)?[/_]|bench(marks?)?[/_]|docs?/)")
JIT = re.compile(r"(triton\.(\w+\.)*|triton_)?jit(\(.*)?", re.S)
SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.BitAnd: "&", ast.BitOr: "|"}
WRONG_SIGNS = {ast.Add: "-", ast.Sub: "+", ast.Mult: "+", ast.Div: "*", ast.FloorDiv: "%", ast.Mod: "//"}
OFF_BY_ONE = {ast.Lt: "<=", ast.LtE: "<", ast.Gt: ">=", ast.GtE: ">"}
MIRRORED = {ast.Lt: ">", ast.LtE: ">=", ast.Gt: "<", ast.GtE: "<="}
ATOMS = ast.Name | ast.Constant | ast.Call | ast.Attribute | ast.Subscript
PERIODS = {"dropped-upcast": 2, "half-accumulator": 2, "operator": 3, "constant": 3}


class Kernel(Subject):
    def __init__(
        self, root: Path, path: str, source: bytes, function: ast.FunctionDef, modules: set[str]
    ) -> None:
        super().__init__(root, path, source, function.name)
        self.function, self.modules = function, modules

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.function, self.modules)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self.source.splitlines(keepends=True)))]

    def span(self, first: ast.AST, last: ast.AST | None = None) -> tuple[int, int]:
        last = last or first
        starts = self._starts
        return starts[first.lineno - 1] + first.col_offset, starts[last.end_lineno - 1] + last.end_col_offset

    def text(self, first: ast.AST, last: ast.AST | None = None) -> str:
        return self.source[slice(*self.span(first, last))].decode()

    def line(self, node: ast.expr) -> str:
        return self.text(node) if node.lineno == node.end_lineno else ast.unparse(node)

    def closed(self, node: ast.expr) -> str:
        return self.line(node) if isinstance(node, ATOMS) else f"({self.line(node)})"

    def indent(self, statement: ast.stmt) -> str | None:
        """None if it shares a line with another statement."""
        lead = self.source[self._starts[statement.lineno - 1] : self.span(statement)[0]]
        rest = self.source[self.span(statement)[1] : self._starts[statement.end_lineno]]
        return None if lead.strip() or rest.lstrip().startswith(b";") else lead.decode()

    def put(self, node: ast.AST, new: str) -> str:
        return self.spliced((*self.span(node), new))

    def put_operation(self, node: ast.expr, new: str) -> str:
        """In parentheses if it is an operand and has none."""
        start, end = self.span(node)
        bare = self.source[start - 1 : start] + self.source[end : end + 1] != b"()"
        return self.put(node, f"({new})" if bare and isinstance(self.flow.parent[node], ast.BinOp) else new)

    def without(self, call: ast.Call, positions: int, *keywords: str) -> str:
        """A call with only its first positional arguments, and without some keywords."""
        kept = [*map(self.line, call.args[:positions])]
        kept += [ast.unparse(it) for it in call.keywords if it.arg not in keywords]
        return self.put(call, f"{self.line(call.func)}({', '.join(kept)})")


def bad_access(kernel: Kernel, call: ast.Call) -> Iterator[Edit]:
    flow, loads, mask = kernel.flow, called(call) == "load", mask_of(call)
    if mask or any(it.arg == "boundary_check" for it in call.keywords):
        dropped = ("mask", "other", "boundary_check", "padding_option")
        yield "lost-mask", kernel.without(call, 1 if loads else 2, *dropped)
    other = argument(call, 2, "other") if loads else None
    if other and any(flow.padding_matters(call, *lane) for lane in flow.lanes(mask).items()):
        real = not re.fullmatch(r"-?\d+|\w+", kernel.line(other))
        yield "wrong-other", kernel.put(other, str(int(is_zero(other))) + ".0" * real)


def swapped_stride(kernel: Kernel, name: ast.Name) -> Iterator[Edit]:
    """For its likest neighbour in the signature. The strides of two tensors are often equal."""
    pairs = (pair for pair in pairwise(kernel.flow.parameters) if name.id in pair)
    others = [pair[pair[0] == name.id] for pair in pairs if all("stride" in it.lower() for it in pair)]
    for other in get_close_matches(name.id, others, n=1, cutoff=0):
        yield "swapped-stride", kernel.put(name, other)


def half_accumulator(kernel: Kernel, update: ast.Assign | ast.AugAssign) -> Iterator[Edit]:
    """It is rounded in every turn. With another declared type, the loop would seldom compile."""
    flow, indent = kernel.flow, kernel.indent(update)
    target = update.target if isinstance(update, ast.AugAssign) else update.targets[0]
    name = getattr(target, "id", "")
    sums = isinstance(getattr(update, "op", None) or getattr(update.value, "op", None), ast.Add)
    reads = [it for it in flow.reads.get(name, ()) if flow.statement(it) is update]
    if indent is None or not (reads and flow.loops(update) and (sums or called(update.value) == "dot")):
        return
    starts = (it for it in flow.origins(reads[0]) if called(it) in ("zeros", "full"))
    start = next((it for it in starts if flow.statement(it) in flow.writes[name]), None)
    dtype = start and re.search(r"[\w.]+\.float32", kernel.text(start))
    loads = (it for it in flow.origins(update.value, lambda it: called(it) != "load") if called(it) == "load")
    bases = [base for it in loads if flow.loops(it) and (base := flow.base(it))]
    if dtype and bases and flow.loops(update) - flow.loops(start):
        first = min(bases, key=list(flow.parameters).index)
        rounding = f"{name} = {name}.to({first}.dtype.element_ty).to({dtype[0]})"
        yield "half-accumulator", kernel.put(update, f"{kernel.text(update)}\n{indent}{rounding}")


def is_in_mask(flow: Flow, test: ast.Compare) -> bool:
    def passes(_: ast.AST, taker: ast.AST) -> bool:
        return not isinstance(taker, ast.Call)

    indices = "int" in map(flow.kind, (test.left, *test.comparators))
    return indices and any(
        value is mask_of(taker) or (called(taker) == "where" and value is argument(taker, 0))
        for value, taker in flow.steps(test, passes)
    )


def moved_range(kernel: Kernel, call: ast.Call) -> Iterator[Edit]:
    if len(call.args) > 1:
        start = call.args[0]
        yield "off-by-one", kernel.put(start, "1" if is_zero(start) else f"{kernel.closed(start)} + 1")
    if len(call.args) < 3 or kernel.flow.kind(call.args[1]) != "constant":  # it may be a multiple of the step
        stop = call.args[len(call.args) > 1]
        yield "off-by-one", kernel.put(stop, f"{kernel.closed(stop)} - 1")


def bad_arithmetic(kernel: Kernel, node: ast.BinOp) -> Iterator[Edit]:
    flow, op = kernel.flow, type(node.op)
    if op not in WRONG_SIGNS or not flow.is_tensor(node) or flow.kind(node) == "pointer":
        return
    if not is_zero(node.right):
        new = f"{kernel.closed(node.left)} {WRONG_SIGNS[op]} {kernel.closed(node.right)}"
        yield "operator", kernel.put_operation(node, new)
    for side in (node.left, node.right):
        if isinstance(side, ast.Constant) and type(value := side.value) in (int, float) and value < 1e6:
            real = value * (1.0625 if value > 1e-3 else 10) or 0.0625
            yield "constant", kernel.put(side, str(value + 1) if isinstance(value, int) else f"{real:#.6g}")


def wrong(kernel: Kernel, node: ast.AST) -> Iterator[Edit]:
    """The files with one wrong edit of a node."""
    flow = kernel.flow
    match node:
        case ast.Call() if ACCESS.fullmatch(called(node)) and flow.is_library(node):
            yield from bad_access(kernel, node)
        case ast.Call() if cast := flow.cast(node):
            if cast[1].endswith(".float32") and flow.kind(cast[0]) == "data" and flow.upcast_matters(node):
                yield "dropped-upcast", kernel.put(node, kernel.closed(cast[0]))
        case ast.Call(args=[_, *_]) if called(node) in ("range", "static_range"):
            yield from moved_range(kernel, node)
        case ast.Name(ctx=ast.Load()):
            yield from swapped_stride(kernel, node)
        case ast.Assign() | ast.AugAssign():
            yield from half_accumulator(kernel, node)
        case ast.Compare(left, [op], [right]) if type(op) in OFF_BY_ONE and is_in_mask(flow, node):
            yield (
                "off-by-one",
                kernel.put(node, f"{kernel.closed(left)} {OFF_BY_ONE[type(op)]} {kernel.closed(right)}"),
            )
        case ast.BinOp():
            yield from bad_arithmetic(kernel, node)


def regrouped(kernel: Kernel, node: ast.BinOp) -> Iterator[Edit]:
    flow, left, right, sign = kernel.flow, node.left, node.right, SIGNS.get(type(node.op))
    a, b = kernel.closed(left), kernel.closed(right)
    if sign in ("+", "*", "&", "|") and a != b:
        yield "commuted", kernel.put(node, f"{b} {sign} {a}")
    smooth = "quant" not in kernel.name and flow.is_smooth(node)
    if sign in ("+", "*") and isinstance(left, ast.BinOp) and type(left.op) is type(node.op):
        kinds = [flow.kind(it) for it in (left.left, left.right, right)]
        floats = smooth and flow.kind(left) == flow.kind(node) == "float32" and "float32" in kinds[1:]
        # Integers of one width wrap alike in any order.
        if floats or (flow.kind(node) == "int" and "int64" not in kernel.text(kernel.function)):
            new = f"{kernel.closed(left.left)} {sign} ({kernel.closed(left.right)} {sign} {b})"
            yield "reassociated", kernel.put(node, new)
    divisor = flow.kind(right) in ("constant", "scalar", "int", "float32")
    if sign == "/" and smooth and divisor and flow.kind(left) == "float32":
        yield "reciprocal", kernel.put(node, f"{a} * (1.0 / {b})")


def named(kernel: Kernel, node: ast.BinOp) -> Iterator[Edit]:
    flow = kernel.flow
    statement = flow.statement(node)
    lazy = ast.IfExp | ast.BoolOp | ast.ListComp | ast.GeneratorExp | ast.Lambda
    simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return)
    if not simple or flow.parent[node] is statement or any(isinstance(it, lazy) for it in flow.above(node)):
        return
    if (indent := kernel.indent(statement)) is not None and "load" not in kernel.text(node):
        start, line = kernel.span(statement)[0], f"named_part = {kernel.line(node)}\n{indent}"
        yield "named", kernel.spliced((start, start, line), (*kernel.span(node), "named_part"))


def reordered(kernel: Kernel, first: ast.Assign) -> Iterator[Edit]:
    block = kernel.flow.block(first)
    for second in block[block.index(first) + 1 :][:1]:
        shared = (names(first, ast.Store) & names(second)) | (names(second, ast.Store) & names(first))
        if isinstance(second, ast.Assign) and not shared and all(map(kernel.flow.is_pure, (first, second))):
            swaps = (*kernel.span(first), kernel.text(second)), (*kernel.span(second), kernel.text(first))
            yield "reordered", kernel.spliced(*swaps)


def renamed(kernel: Kernel, name: str) -> Iterator[Edit]:
    if name not in kernel.flow.parameters and f"{name}_value" not in kernel.text(kernel.function):
        own = (it for it in kernel.flow.nodes if isinstance(it, ast.Name) and it.id == name)
        if not any(isinstance(it, ast.JoinedStr) and name in names(it) for it in kernel.flow.nodes):
            yield "renamed", kernel.spliced(*((*kernel.span(it), f"{name}_value") for it in own))


def inverted(kernel: Kernel, node: ast.If | ast.IfExp) -> Iterator[Edit]:
    flow, test = kernel.flow, node.test
    if not (isinstance(test, ast.Compare) or flow.kind(test) == "constant"):
        return  # `not` takes no other integer
    negated = isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
    opposite = kernel.line(test.operand) if negated else f"not {kernel.closed(test)}"
    if isinstance(node, ast.IfExp):
        new = f"{kernel.closed(node.orelse)} if {opposite} else {kernel.closed(node.body)}"
        yield "inverted", kernel.put(node, new)
    elif node.orelse and kernel.indent(node.body[0]) == kernel.indent(node.orelse[0]) is not None:
        arms = [(arm[0], arm[-1]) for arm in (node.body, node.orelse)]
        swaps = ((*kernel.span(*one), kernel.text(*other)) for one, other in (arms, arms[::-1]))
        yield "inverted", kernel.spliced((*kernel.span(test), opposite), *swaps)


def harmless(kernel: Kernel, node: ast.AST) -> Iterator[Edit]:
    """The files with one harmless edit of a node."""
    flow = kernel.flow
    match node:
        case ast.BinOp() if flow.is_tensor(node) and flow.is_pure(node):
            yield from regrouped(kernel, node)
            yield from named(kernel, node)
        case ast.Assign([ast.Name(name)]):
            yield from renamed(kernel, name)
            yield from reordered(kernel, node)
        case ast.AugAssign(ast.Name(name), op, value) if type(op) in SIGNS:
            yield "spelled-out", kernel.put(node, f"{name} = {name} {SIGNS[type(op)]} {kernel.closed(value)}")
        case ast.Compare(left, [op], [right]) if type(op) in MIRRORED and is_in_mask(flow, node):
            a, b = kernel.closed(left), kernel.closed(right)
            yield "mask-rewritten", kernel.put(node, f"{b} {MIRRORED[type(op)]} {a}")
            if (
                isinstance(op, ast.Lt)
                and flow.kind(left) == "int"
                and flow.kind(right) in ("constant", "scalar", "int")
            ):
                yield "mask-rewritten", kernel.put(node, f"{a} <= {b} - 1")
        case ast.Call(ast.Attribute(module, "program_id")) if flow.is_library(node):
            if not flow.cast(flow.takers(node)[0]) and flow.may_widen(node):
                yield "id-widened", kernel.put(node, f"{kernel.text(node)}.to({kernel.text(module)}.int64)")
        case ast.If() | ast.IfExp():
            yield from inverted(kernel, node)


def edits_of(kernel: Kernel, group: str) -> Iterator[Edit]:
    flow, rule = kernel.flow, wrong if group == "wrong" else harmless
    for node in flow.nodes:
        found = list(rule(kernel, node))
        if found and (isinstance(node, ast.If) or flow.is_live(node)):
            yield from found


def kernels(root: Path) -> Iterator[Kernel]:
    for file in sorted(root.rglob("*.py")):
        path = file.relative_to(root).as_posix()
        if ASIDE.search(path) or file.is_symlink() or b"triton" not in (source := file.read_bytes()):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = list(ast.walk(ast.parse(source.decode()))) if b"jit" in source else []
        except (SyntaxError, ValueError):
            continue
        modules = {"tl", "triton", "math", "libdevice"}
        for node in (it for it in nodes if isinstance(it, ast.Import | ast.ImportFrom)):
            own = (it for it in node.names if (getattr(node, "module", None) or it.name).startswith("triton"))
            modules |= {it.asname or it.name for it in own}
        for node in (it for it in nodes if isinstance(it, ast.FunctionDef)):
            if any(JIT.fullmatch(ast.unparse(it)) for it in node.decorator_list):
                yield Kernel(root, path, source, node, modules)


def sample(chosen: list[Kernel], group: str, rng: random.Random) -> Sample:
    pools: Pools = defaultdict(lambda: defaultdict(list))
    for kernel in chosen:
        for kind, after in edits_of(kernel, group):
            pools[kind][kernel].append(after)
    return in_turns(pools, rng, PERIODS)


def main() -> None:
    arguments = options(__doc__, kernels=40, wrong=100, harmless=30).parse_args()
    rng = random.Random(arguments.seed)
    found = [kernel for folder in arguments.folders for kernel in kernels(folder.resolve())]
    rng.shuffle(found)
    chosen = list(islice((it for it in found if any(edits_of(it, "wrong"))), arguments.kernels))
    edits = write(arguments, lambda group: sample(chosen, group, rng), drawn=[it.place for it in chosen])
    print(f"{len(edits)} edits of {len(chosen)} of {len(found)} functions")


if __name__ == "__main__":
    main()
