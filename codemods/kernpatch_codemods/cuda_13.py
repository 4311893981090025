import re
from collections.abc import Iterator

from kernpatch import (
    CannotEdit,
    Codemod,
    Context,
    Document,
    Edit,
    Example,
    Finding,
    Fix,
    Node,
    Options,
    Outcome,
    Present,
    Refusal,
    add_import,
    has_side_effects,
)
from kernpatch.analysis.expressions import arguments, is_primary, last_name, template_arguments
from kernpatch.analysis.symbols import Symbols
from kernpatch_codemods._cccl import ADVICE, BASES, HEADERS, PORTABLE, RECENT, New
from kernpatch_codemods._code import call_of, conditions_around, name_at, refusal, unseen

_NAMES = {*PORTABLE, *RECENT, *ADVICE}
_GUARD = re.compile(r"(CUB|CCCL|THRUST|CUDA|CUDART)_\w*VERSION|__CUDACC_VER|HIP|ROCM")
_HIP_ALIAS = re.compile(rb"namespace\s+cub\s*=\s*hipcub|#\s*define\s+cub\s+hipcub")
_NEW_NAMES = re.compile(
    "|".join(sorted({re.escape(n.text) for n in (*PORTABLE.values(), *RECENT.values()) if "::" in n.text}))
)
_LIMITS = {"Max": "max", "Lowest": "lowest"}
_CUB = "#include <cub/cub.cuh>\n"
_REDUCE = "__device__ float top(Reduce& block, float v) {{ return block.Reduce(v, {}()); }}\n"


class Cuda13(Codemod):
    """Replace the CUB and Thrust names that CCCL 3, and so CUDA 13, removed.

    It covers CUB's operators (`cub::Sum`, `cub::Max`, ...), input iterators, `Int2Type`, `FpLimits`, lane and warp
    helpers and arithmetic macros; Thrust's `optional`, `numeric_limits`, `not1` and the `unary_function` and
    `binary_function` bases; and the headers that went with them. Names that are gone with no mechanical replacement
    are findings that say what to use.

    ## Options

    - `cuda12` (default false): use only spellings that CUDA 12.0 has too. Without it, the result needs CUDA 12.9.

    ## Refusals

    - Code under an `#if` that tests a toolkit's version or HIP, and files in which `cub` stands for hipCUB.
    - With `cuda12`, names whose replacement is too new.
    - A rewrite that would repeat or reorder an argument with side effects.
    """

    name = "cuda-13"
    triggers = ("cub", "thrust", "CUB_", "THRUST_")
    examples = (
        Example(
            before=_CUB + _REDUCE.format("cub::Max"),
            after=_CUB + "#include <cuda/functional>\n" + _REDUCE.format("::cuda::maximum<>"),
        ),
        Example(
            set={"cuda12": True},
            before=_CUB + _REDUCE.format("cub::Max"),
            after=_CUB + "#include <thrust/functional.h>\n" + _REDUCE.format("thrust::maximum<void>"),
        ),
        Example(
            note="The method `Sum` stays, and so does an arm kept for old toolkits.",
            unchanged="#if CUB_VERSION < 200800\nusing Add = cub::Sum;\n#endif\n"
            "void total(float* x, float* y) { cub::DeviceReduce::Sum(scratch, bytes, x, y, 9); }\n",
        ),
    )

    class Options(Options, frozen=True):
        cuda12: bool = False

    def wants(self, data: bytes) -> bool:
        return (
            re.search(rb"\b(cub|thrust)\b|CUB_|THRUST_", data) is not None if super().wants(data) else False
        )

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        symbols, text = context.project.index(Symbols), document.text(*document.span)
        opened = re.findall(r"using\s+namespace\s+(?:::)?(cub|thrust)\s*;", text)
        offsets = document.find_words(*{name.rpartition("::")[2] for name in _NAMES})
        if not opened:
            before = re.compile(rb"(cub|thrust)\s*::\s*$")
            data = document.source.data
            offsets = [
                at
                for at in offsets
                if data.startswith((b"CUB_", b"THRUST_", b"CUDA_CUB"), at)
                or before.search(data[max(0, at - 20) : at])
            ]
        yield from unseen(document, offsets)
        for offset in offsets:
            name = name_at(document, offset) or document.node_at(offset)
            if name and name.start == offset and (found := _resolve(name, opened, symbols)):
                try:
                    yield from self._rewrite(name, *found, symbols)
                except CannotEdit as error:
                    yield refusal(name, error)
        for include in document.includes:
            new, start = HEADERS.get(include.name[1:-1]), include.span[0]
            if (
                new
                and not (self.options.cuda12 and "optional" in new)
                and not _reason_to_keep(document, start, symbols)
            ):
                at = document.source.data.index(include.name.encode(), start)
                yield Fix(
                    (document.edit(at, at + len(include.name), new),),
                    (document.site(at, f"CCCL 3 has no {include.name}"),),
                )
        if context.counting:
            places = re.finditer(_NEW_NAMES.pattern.encode(), document.source.data)
            yield from (Present(document.site(found.start(), "up to date")) for found in places)

    def _rewrite(self, name: Node, old: str, start: int, symbols: Symbols) -> Iterator[Outcome]:
        document = name.document
        new = PORTABLE.get(old) if self.options.cuda12 else RECENT.get(old) or PORTABLE.get(old)
        if reason := _reason_to_keep(document, start, symbols):
            yield Refusal(document.site(start, reason))
        elif old in BASES and (edit := _drop_base(name)):
            yield Fix(
                (edit,), (document.site(start, f"CCCL 3 removed `{old}`; a function object needs no base"),)
            )
        elif old in ADVICE:
            yield Finding(document.site(start, f"CCCL 3 removed `{old}`: {ADVICE[old]}"))
        elif new is None:
            raise CannotEdit(f"CUDA 12.0 lacks the replacement for `{old}`, `{RECENT[old].text}`")
        else:
            edits = (
                _call(name, start, new)
                if new.call
                else [document.edit(start, name.end, new.text), *_adjust(name, old)]
            )
            if new.header and not any(
                HEADERS.get(include.name[1:-1]) == new.header for include in document.includes
            ):
                edits += add_import(document, f"#include {new.header}", at=name)
            yield Fix(tuple(edits), (document.site(start, f"CCCL 3 removed `{old}`"),))


def _resolve(name: Node, opened: list[str], symbols: Symbols) -> tuple[str, int] | None:
    """The removed name that `name` stands for, and where its spelling starts."""
    data, word = name.document.source.data, name.text
    lead = max(0, name.start - 60)
    if scoped := re.search(rb"(?<![\w:>])(?:::)?(cub|thrust)\s*::\s*$", data[lead : name.start]):
        full = f"{scoped[1].decode()}::{word}"
        return (full, lead + scoped.start()) if full in _NAMES else None
    if re.search(rb"(::|\.|->)\s*$", data[lead : name.start]) or name.kind == "field_identifier":
        return None
    # Under `using namespace`, only a type or a capitalised call is sure not to be a local or a standard name.
    sure = word[0].isupper() and (name.kind == "type_identifier" or call_of(name) is not None)
    names = [word, *(f"{space}::{word}" for space in opened if sure or f"{space}::{word}" in BASES)]
    full_name = next((n for n in names if n in _NAMES), None)
    if full_name is None or symbols.lookup(name.document, word):
        return None
    template = name.enclosing("template_declaration")
    shadowed = template is not None and re.search(rf"\b(class|typename)\s+{word}\b", template.text)
    return None if shadowed else (full_name, name.start)


def _reason_to_keep(document: Document, offset: int, symbols: Symbols) -> str | None:
    for conditions, _ in conditions_around(document, offset):
        if _GUARD.search(conditions):
            return f"it stands under `#if {conditions.strip()}`, for a particular toolkit"
    if any(_HIP_ALIAS.search(header.source.data) for header in symbols.visible(document)):
        return "`cub` also stands for hipCUB here, which has no `cuda::std`"
    return None


def _call(name: Node, start: int, new: New) -> list[Edit]:
    call, document = call_of(name), name.document
    given = arguments(call) if call else []
    if call is None or len(given) != 2:
        raise CannotEdit(f"`{name.text}` is not called with two arguments here")
    if (
        new.text.count("{0}") == new.text.count("{1}") == 1
        and new.text.index("{0}") < new.text.index("{1}")
        and "::" in new.text
    ):
        return [
            document.edit(start, name.end, new.text.rpartition("(")[0].format())
        ]  # the arguments stay in place
    nested = any(word in argument.text for argument in given for word in ("cub::", "CUB_", "thrust::"))
    if nested or any(map(has_side_effects, given)) or document.comments_in(call.start, call.end):
        raise CannotEdit("its arguments would be repeated or reordered, and they are not plain values")
    text = new.text
    for index, argument in enumerate(given):
        if is_primary(argument) and not document.macro_at(start):
            text = re.sub(rf"(?<!\w)\(\{{{index}\}}\)", f"{{{index}}}", text)
    return [document.edit(start, call.end, text.format(*(argument.text for argument in given)))]


def _adjust(name: Node, old: str) -> list[Edit]:
    """Edits to the template arguments and members of a type whose replacement has other ones."""
    document, given = name.document, template_arguments(name)
    counts = {"cub::TransformInputIterator": 3, "cub::Int2Type": 1, "cub::FpLimits": 1}
    counts |= dict.fromkeys(("cub::CountingInputIterator", "cub::ConstantInputIterator"), 1)
    if old in counts and len(given) != counts[old]:
        raise CannotEdit(f"`{old}` has other template arguments here than its replacement takes")
    if old == "cub::TransformInputIterator":  # <Value, Op, Input> becomes <Op, Input, Reference, Value>
        if "cub::" in given[0].text:
            raise CannotEdit("its value type is itself one of CUB's")
        value = given[0].text
        return [
            document.edit(given[0].start, given[1].start, ""),
            document.insert(given[2].end, f", {value}, {value}"),
        ]
    if old == "cub::Int2Type":
        if re.match(
            rb"\s*::\s*VALUE",
            document.source.data[name.parent.end : name.parent.end + 20] if name.parent else b"",
        ):
            raise CannotEdit("its member `VALUE` is `value` in the replacement")
        return [document.insert(given[0].start, "int, ")]
    if old == "cub::FpLimits":
        outer = name.enclosing("qualified_identifier")
        member = last_name(outer) if outer else None
        if member is None or member.text not in _LIMITS:
            raise CannotEdit("only `Max()` and `Lowest()` of `cub::FpLimits` have a known replacement")
        return [document.replace(member, _LIMITS[member.text])]
    return []


def _drop_base(name: Node) -> Edit | None:
    """Remove the base class, unless it is one of several or its typedefs are used."""
    clause, document = name.enclosing("base_class_clause"), name.document
    if clause is None or clause.parent is None or any(part.kind == "," for part in clause.parts):
        return None
    if document.find_words("result_type", "argument_type", "first_argument_type", "second_argument_type"):
        return None
    before = clause.parent.parts[clause.parent.parts.index(clause) - 1]
    return None if document.comments_in(before.end, clause.end) else document.edit(before.end, clause.end, "")
