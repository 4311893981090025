"""Ways to launch a kernel, as formulas over free variables: from a launch site, or guessed from its code."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from keyword import iskeyword
from typing import Literal

from kernpatch.analysis.launches import evaluate
from kernpatch.model.arithmetic import Number
from kernpatch.recipe.spec import RANDOM
from kernpatch.validate.backends.launching import threads_for
from kernpatch.validate.cases.layout import Slot, is_float, layout_of
from kernpatch.validate.cases.program import Program
from kernpatch.validate.infer.tensors import laid_out
from kernpatch.validate.select.sites import Site

Role = Literal["size", "stride", "rank", "flag", "block", "grid", "real", "fixed"]
Triple = tuple[str, str, str]

LAYOUT = "strides as"  # among a point's values: which of the `LAYOUTS` its strides follow
LAYOUTS = 5
PITCHED = (5, 6)  # two more, for strides in bytes: the outermost first, and the innermost first
_PITCH = 512  # bytes, as cudaMallocPitch aligns rows

_NAME = re.compile(r"\b(?!(?:if|else|and|or|not)\b)[A-Za-z_]\w*\b(?!\()")
BLOCK = re.compile(r"(?i)^(block_?(size|dim)(_?x)?|n(um)?_?threads|threads(_?per_?block)?)$")
_RANK = re.compile(r"(?i)(^|_)n(um)?_?dims?$|^dims$|(^|tensor_?|shape_?)rank$")
_SHAPES = re.compile(r"(?i)info|dim|stride|shape|size|extent|perm|layout")
_STRIDE = re.compile(r"(?i)stride|pitch|^ld[a-z]?$")
_STEP = re.compile(r"(?i)([hwdxyz]_)?stride(_?([hwdxyz\d]|height|width|depth))?")
_WINDOW = re.compile(
    r"(?i)dilat|(^|[._])pad|(kernel|filter|window|pool)_?([hwdxy]\b|size|height|width)|\b[hw]_k\b"
)
_FLAG = re.compile(r"(?i)^(is|use|has|do|with)_|causal|flag")
# What stands before and after a name that is taken as true or false.
_IS_TESTED = re.compile(r"(?:.?[(!]|&&|\|\|) \).?|(?:.?[(!]|&&|\|\||[^=<>!]?=) (?:&&|\|\||\?.?)")
_TESTED = re.compile(r"\bif (not )?\w+ else\b")
_REALS = (
    ("eps", 1e-5),
    ("beta2", 0.999),
    ("beta1", 0.9),
    ("lr|learning_rate|decay", 0.01),
    ("theta", 10000.0),
)
_FREE_GRID = (3, 2, 2)  # along an axis on which nothing stops the kernel
_BLOCKS_1D = ((128, 1), (256, 1), (32, 1), (1024, 1), (64, 1), (512, 1))
_BLOCKS_2D = ((32, 4), (16, 16), (1, 32), (32, 1), (32, 8), (32, 32), (8, 8), (32, 2))


def variables_in(*texts: str | None) -> list[str]:
    return list(dict.fromkeys(name for text in texts for name in _names(text or "")))


@lru_cache(maxsize=4096)
def _names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_NAME.findall(text)))


def substituted(text: str, formulas: Mapping[str, str]) -> str:
    """With a formula in place of each of those variables."""
    if text in formulas:
        return formulas[text]
    return _NAME.sub(lambda name: f"({formulas[name[0]]})" if name[0] in formulas else name[0], text)


@dataclass(frozen=True)
class Formulas:
    """One version's launch. What is None is learnt by probing."""

    grid: Triple
    block: Triple
    shared: str | None
    scalars: Mapping[str, str]
    nulls: frozenset[str] = frozenset()
    loose: frozenset[int] = frozenset()  # the axes on which nothing is seen to tie the grid to the arguments

    @property
    def texts(self) -> list[str]:
        return [*self.scalars.values(), *self.grid, *self.block, self.shared or "0"]

    @property
    def capped(self) -> bool:
        """Whether the grid may stop growing with the sizes."""
        return any("min(" in text or " if " in text for text in self.grid)

    def substituted(self, formulas: Mapping[str, str]) -> "Formulas":
        x, y, z, *block = (substituted(text, formulas) for text in (*self.grid, *self.block))
        return replace(
            self,
            grid=(x, y, z),
            block=(block[0], block[1], block[2]),
            shared=self.shared and substituted(self.shared, formulas),
            scalars={name: substituted(text, formulas) for name, text in self.scalars.items()},
        )


@dataclass(frozen=True)
class Variable:
    role: Role
    choices: tuple[Number, ...] = ()  # the first is where a search starts; for a size, what the host passes
    attested: bool = False  # the host is seen to pass every one of `choices`


@dataclass(frozen=True)
class Geometry:
    before: Formulas
    after: Formulas
    variables: Mapping[str, Variable]
    conditions: tuple[str, ...] = ()
    site: Site | None = None
    exact: bool = False  # the site's own grid and arguments
    aliases: Mapping[str, str] = field(default_factory=dict)  # variables that the patch renamed
    wishes: tuple[str, ...] = ()  # conditions that the kernel probably counts on
    truncates: bool = False  # the host rounds a quotient to zero, as C and Rust do
    least: Mapping[str, str] = field(
        default_factory=dict
    )  # the elements that the host's tensors are seen to have

    fills: Mapping[str, str] = field(default_factory=dict)  # what buffers of integers are seen to hold
    zeroed: frozenset[str] = frozenset()  # the buffers that may hold nothing else
    blocks: frozenset[str] = frozenset()  # the sizes that only count blocks
    instead_of: "Geometry | None" = None  # the site's, if that has constants which this one varies
    # Why the two launches may not stand for one call, so that a difference shows nothing.
    doubt: str | None = None
    # The variables and buffers that one version alone gets, if they are all the doubt.
    lone: tuple[str, ...] = ()

    @property
    def guessed(self) -> bool:
        """Whether no site gives its block."""
        blocks = (self.variables.get(name) for name in variables_in(*self.before.block))
        return self.site is None or any(it and it.role == "block" and not it.attested for it in blocks)

    def named(self, *roles: Role) -> list[str]:
        return [name for name, variable in self.variables.items() if variable.role in roles]

    def complete(self, values: Mapping[str, Number]) -> dict[str, Number]:
        """With the variables that follow from others."""
        strides = self.named("stride")
        sizes = [
            max(int(values[name]), 1)
            for name in (self.named("size") if strides else ())
            if name not in self.blocks or values.get(LAYOUT) == 2
        ]
        layout = _strides(sizes or [1], strides, int(values.get(LAYOUT, 0)))
        result = {**dict(zip(strides, layout, strict=True)), **values}
        result.pop(LAYOUT, None)
        return result | {new: result[old] for new, old in self.aliases.items()}

    def violations(self, values: Mapping[str, Number]) -> int:
        values = self.complete(values)
        return sum(not _holds(condition, values) for condition in self.conditions)

    def distance(self, values: Mapping[str, Number]) -> int:
        """How far from what is needed, and then from what is wished for."""
        return sum(len(self.wishes) + 1 if it in self.conditions else 1 for it in self.unmet(values))

    def unmet(self, values: Mapping[str, Number]) -> list[str]:
        texts = (*self.conditions, *self.wishes)
        values = self.complete(values) if texts else values
        return [text for text in texts if not _holds(text, values)]

    def testing(self, source: str) -> "Geometry":
        """An integer that only one version gets, and only takes as true or false, is a flag."""
        variables = dict(self.variables)
        for slot, name in (*self.before.scalars.items(), *self.after.scalars.items()):
            uses = (
                re.findall(rf"(\S*)\s*\b{re.escape(slot)}\b\s*(\S{{0,2}})", source)[1:]
                if name in self.lone
                else []
            )
            if uses and all(_IS_TESTED.fullmatch(f"{left[-2:]} {right}") for left, right in uses):
                variables[name] = Variable("flag", (1, 0))
        return replace(self, variables=variables)

    def dividing(self, source: str) -> "Geometry":
        """Where the kernel or its host divides one size by another, as in `C / NH`, wish for no rest."""
        scalars = self.before.scalars
        pairs = dict.fromkeys(re.findall(r"(?<![\w.])(\w+) ?/ ?(\w+)\b", source))
        texts = [(scalars[a], scalars[b]) for a, b in pairs if a in scalars and b in scalars]
        texts += re.findall(
            r"(?<![*/] )\b([A-Za-z_]\w*) // ([A-Za-z_]\w*)\b(?!\()", " , ".join(self.before.texts)
        )
        sizes = set(self.named("size"))
        wishes = (f"({a}) % ({b}) == 0 and ({a}) > ({b})" for a, b in texts if sizes & set(variables_in(a)))
        return replace(self, wishes=tuple(dict.fromkeys(wishes)))


def _strides(sizes: Sequence[int], names: Sequence[str], layout: int) -> list[int]:
    """Ways to lay out tensors: by rows, by padded rows, apart whatever they step over, nested, and the reverse."""
    if layout < 2:
        return [max(sizes) + layout * (1 + 2 * index) for index in range(len(names))]
    tensors, row = list(map(_tensor, names)), -(-16 * max(sizes) // _PITCH) * _PITCH
    strides = []
    for index, tensor in enumerate(tensors):
        outer, inner = tensors[:index].count(tensor), tensors[index + 1 :].count(tensor)
        lengths = ([max(sizes)] * len(names) + list(sizes))[-(outer + 1 + inner) :]
        nested = (sorted(sizes, reverse=True)[: inner + 1], lengths[outer + 1 :], lengths[:outer])
        pitched = ([row] + [max(sizes)] * inner, [row] + [max(sizes)] * outer)
        strides.append(math.prod((*nested, *pitched)[layout - 2]))
    return strides


@cache
def _tensor(stride: str) -> str:
    """`q` of `q_row_stride` and of `stride_q_row`."""
    words = [it for it in re.split(r"_|(?=[A-Z])", stride) if not _STRIDE.search(it)]
    return words[0] if len(words) > 1 else ""


def _holds(condition: str, values: Mapping[str, Number]) -> bool:
    try:
        return bool(value_of(condition, values))
    except ValueError:
        return False


def value_of(formula: str, values: Mapping[str, Number]) -> Number:
    """`evaluate`, remembered: a search moves one variable at a time, and most formulas do not read it."""
    return _value_for(formula, *map(values.get, _names(formula)))


@lru_cache(maxsize=1 << 16, typed=True)
def _value_for(formula: str, *values: Number | None) -> Number:
    named = zip(_names(formula), values, strict=True)
    return evaluate(formula, {name: it for name, it in named if it is not None})


def variable_for(slot: Slot) -> str:
    name = re.sub(r"\W+", "_", slot.name).strip("_")
    return f"{name}_" if name in ("i", *RANDOM) or iskeyword(name) else name


def any_grid(formulas: Formulas, program: Program) -> Formulas:
    """With a variable for each axis of the grid that the kernel reads."""
    x, y, z = grid = [f"blocks_{name}" if program.uses(rf"%ctaid\.{name}") else "1" for name in "xyz"]
    return replace(formulas, grid=(x, y, z), loose=frozenset(axis for axis in range(3) if grid[axis] != "1"))


def guessed(program: Program) -> Iterator[Geometry]:
    """One geometry for each likely block. The probe tells which of them the kernel runs in."""
    shared = str(program.binary.tiling.shared) if program.binary.tiling else None
    for x, y, z in _blocks(program):
        scalars = {
            name: str(x) if BLOCK.match(name) else variable_for(slot)
            for name, slot in program.slots.items()
            if slot.is_inferred_scalar
        }
        formulas = any_grid(Formulas(("1", "1", "1"), (str(x), str(y), str(z)), shared, scalars), program)
        formulas = formulas.substituted(laid_out(program, scalars, None, None))
        yield Geometry(formulas, formulas, variables_of((formulas,), program, {}))


def thread_limit(program: Program) -> int:
    """From `__launch_bounds__`."""
    found = re.search(r"\.(?:maxntid|reqntid)\s+(\d+(?:\s*,\s*\d+)*)", program.binary.ptx)
    return math.prod(int(count) for count in found[1].split(",")) if found else 1024


def most_threads(program: Program) -> int:
    """In a block, by its bounds and its registers."""
    return min(thread_limit(program), threads_for(program.binary.registers or 1))


def _blocks(program: Program) -> list[tuple[int, int, int]]:
    limit = thread_limit(program)
    if program.binary.tiling:
        return [(limit, 1, 1)]
    if not program.uses(r"%tid\.|%laneid"):
        return [(1, 1, 1)]
    if program.uses(r"%tid\.z"):
        blocks = [(8, 4, 2), (32, 2, 2), (8, 8, 8)]
    elif program.uses(r"%tid\.y"):
        pairs = [(32, limit // 32)] if 32 <= limit < 1024 else []
        if program.uses(r"\bshfl\.") and program.uses(r"%ntid\.y") and not program.uses(r"\bbar(rier)?\."):
            pairs += _lanes_along_y(program)
        blocks = [(x, y, 1) for x, y in (*pairs, *_BLOCKS_2D)]
    else:
        # A shared array of one element for each thread is the commonest sign of the block's size.
        arrays = re.findall(r"\.shared\s+\.align\s+(\d+)\s+\.b8\s+\w+\[(\d+)\]", program.binary.ptx)
        counts = [int(size) // int(align) for align, size in arrays]
        likely = [limit] * (limit < 1024) + [count for count in counts if count in (64, 128, 256, 512)]
        blocks = [(x, 1, 1) for x in (*likely, *(x for x, _ in _BLOCKS_1D))]
    return [block for block in dict.fromkeys(blocks) if math.prod(block) <= limit]


def _lanes_along_y(program: Program) -> list[tuple[int, int]]:
    """A warp that shares a row lies along the axis that does not pick the row."""
    return [(1, 32)] if program.uses(r"%ntid\.x") and not program.uses(r"%ctaid\.y") else []


def variables_of(
    versions: Sequence[Formulas],
    program: Program,
    hints: Mapping[str, tuple[Number, ...]],
    original: Program | None = None,
) -> dict[str, Variable]:
    """`original` is the first version's program, if that has other parameters."""
    names = variables_in(*(text for formulas in versions for text in formulas.texts))
    formulas = versions[-1]
    feeds = [
        (slots[name], text)
        for it, slots in ((formulas, program.slots), (versions[0], (original or program).slots))
        for name, text in it.scalars.items()
        if name in slots
    ]
    launching = set(variables_in(*(text for it in versions for text in (*it.grid, *it.block, it.shared))))
    whole = launching | {
        variable
        for slot, text in feeds
        if not is_float(slot.dtype) or re.search(r"sqrt|//", text)
        for variable in variables_in(text)
    }
    tied = variables_in(*(text for axis, text in enumerate(formulas.grid) if axis not in formulas.loose))
    counting = {
        name: _FREE_GRID[axis]
        for axis in formulas.loose
        for name in variables_in(formulas.grid[axis])
        if name not in tied
    }
    computed = variables_in(*(_TESTED.sub("", text) for it in versions for text in it.texts))
    variables = {}
    for index, name in enumerate(names):
        passed = hints.get(name, ())
        fed = [slot for slot, text in feeds if text == name]
        called = [name, *(slot.name.rpartition(".")[2] for slot in fed)]
        if name.startswith("sizeof_"):
            variables[name] = Variable("fixed", (_element_size(program),))
        elif any(slot.is_texture for slot in fed):
            variables[name] = Variable("fixed", (index + 1,))
        elif name not in whole:
            variables[name] = Variable("real", passed or (_real(called, index),), bool(passed))
        elif name in counting:
            variables[name] = Variable("grid", (counting[name],))
        elif (
            name in formulas.block and (not fed or any(map(BLOCK.match, called)) or "block" in name.lower())
        ) or (name in variables_in(*formulas.block) and re.search(r"(?i)block|thread", name)):
            variables[name] = _block_variable(name, formulas, passed, thread_limit(program))
        elif (
            any(slot.dtype.kind == "b" for slot in fed)
            or (any(map(_FLAG.search, called)) and name not in launching)
            or name not in computed
        ):
            variables[name] = Variable("flag", (0, 1))
        elif any(map(_RANK.search, called)) and _takes_shapes(program):
            variables[name] = Variable("rank", (1, 2))
        elif any(map(_STRIDE.search, called)) and name not in launching and not _is_step(called, program):
            variables[name] = Variable("stride")
        else:
            variables[name] = Variable("size", tuple(value for value in passed if isinstance(value, int)))
    return variables


def _is_step(names: Sequence[str], program: Program) -> bool:
    """Whether a "stride" is that of a convolution's or a pool's window, and not one between rows in memory."""
    return any(map(_STEP.fullmatch, names)) and any(map(_WINDOW.search, program.slots))


def _takes_shapes(program: Program) -> bool:
    """Whether it has an array with an integer for each dimension. Without one, `n_dims` counts channels."""
    named = (slot for name, slot in program.slots.items() if _SHAPES.search(name))
    return any(it.is_buffer or (it.name.endswith("]") and not is_float(it.dtype)) for it in named)


def _block_variable(name: str, formulas: Formulas, passed: tuple[Number, ...], limit: int) -> Variable:
    square = name in formulas.block and sum(text != "1" for text in formulas.block) > 1
    usual = (16, 8, 32, 4) if square else tuple(x for x, _ in _BLOCKS_1D)
    known = [value for value in passed if isinstance(value, int) and 0 < value <= limit]
    ordered = sorted(known, key=lambda value: usual.index(value) if value in usual else len(usual))
    return Variable("block", tuple(ordered) or tuple(x for x in usual if x <= limit) or (limit,), bool(known))


def _real(names: Sequence[str], index: int) -> float:
    """Each gets another value, so that swapping two shows."""
    for pattern, value in _REALS:
        if any(re.search(pattern, name, re.IGNORECASE) for name in names):
            return value
    return round(0.35 + 0.6 * (index * 0.618 % 1), 3)


def _element_size(program: Program) -> int:
    sizes = (layout_of(slot).size for slot in program.slots.values() if slot.is_buffer and slot.type.element)
    return next(sizes, 4)
