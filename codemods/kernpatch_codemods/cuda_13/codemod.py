import re
from collections.abc import Container, Iterator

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
from kernpatch.analysis.arms import arms_around
from kernpatch.analysis.calls import call_of, name_at
from kernpatch.analysis.expressions import (
    arguments,
    callee,
    full_name,
    in_macro_argument,
    is_primary,
    last_name,
    template_arguments,
)
from kernpatch.analysis.messages import refusal, unseen
from kernpatch.analysis.symbols import Symbols
from kernpatch_codemods.cuda_13.cccl import (
    ADVICE,
    BASES,
    HEADER_ADVICE,
    HEADERS,
    PORTABLE,
    RECENT,
    WITH_HIP,
    New,
)
from kernpatch_codemods.cuda_13.targets import excludes_cuda_13, excludes_hip

_NEWEST = PORTABLE | RECENT
_NAMES = {*_NEWEST, *ADVICE}
_WORDS = {name.rpartition("::")[2] for name in _NAMES}
_OPENED = re.compile(rb"using\s+namespace\s+(?:::)?(cub|thrust)\s*;")
_SCOPED = re.compile(rb"(?<![\w:>])(?:::)?(cub|thrust)\s*::\s*$")
_MACRO_CALL = re.compile(rb"CUB_\w+\s*\(")
_LOOK_BACK = 60  # bytes
_NEW_NAMES = {
    new.text for new in (*WITH_HIP.values(), *PORTABLE.values(), *RECENT.values()) if "::" in new.text
}
_ARGUMENTS = {"TransformInputIterator": 3, "DiscardOutputIterator": 0}  # those that the replacement has too
_ARGUMENTS |= dict.fromkeys(("Int2Type", "FpLimits", "CountingInputIterator", "ConstantInputIterator"), 1)
_OPERATORS = {"cub::Max": "CUB_MAX", "cub::Min": "CUB_MIN"}  # called on the spot, they are written out too
_LIMITS = {"Max": "max", "Lowest": "lowest"}
_CUB = "#include <cub/cub.cuh>\n"
_REDUCE = "__device__ float top(Reduce& block, float v) {{ return block.Reduce(v, {}()); }}\n"


class Cuda13(Codemod):
    """Replace the CUB and Thrust names that CCCL 3, and so CUDA 13, removed.

    It covers CUB's operators (`cub::Sum`, `cub::Max`, ...), input iterators, `Int2Type`, `FpLimits`, lane and warp
    helpers and arithmetic macros; Thrust's `optional`, `numeric_limits`, `not1` and the `unary_function` and
    `binary_function` bases; and the headers that went with them. Names that are gone with no mechanical replacement
    are findings that say what to use.

    `CUB_MAX`, `cub::max` and their kin are written out, which keeps their types and what they do with a NaN.
    A `cub::Max` that is passed to a reduction becomes `cuda::maximum`, which it is in CUDA 12.9. In CUDA 13.5, that
    passes over a NaN.

    Code that is also built against hipCUB gets Thrust's spellings, which both sides have.

    ## Options

    - `cuda12` (default false): use only spellings that CUDA 12.0 has too. Without it, the result needs CUDA 12.9.

    ## Refusals

    - `#if` arms that CUDA 13 does not compile.
    - With `cuda12` or beside hipCUB, names whose replacement the other side lacks.
    - A rewrite that would repeat or reorder an argument with side effects.
    - A removed header, while a name from it stays.
    """

    name = "cuda-13"
    triggers = ("cub::", "cub/", "cub;", "thrust", "CUB_", "THRUST_")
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

    def run(self, document: Document, context: Context) -> Iterator[Outcome]:
        data, symbols = document.source.data, context.project.index(Symbols)
        opened = [name.decode() for name in _OPENED.findall(data, *document.span)]
        offsets = [
            at
            for at in document.find_words(*_WORDS)
            if opened or data.startswith((b"CUB_", b"THRUST_", b"CUDA_CUB"), at) or _scope_before(data, at)
        ]
        yield from unseen(document, offsets)
        names = (name_at(document, offset) or document.node_at(offset) for offset in offsets)
        pairs = zip(offsets, names, strict=True)
        uses = {
            n: found for at, n in pairs if n and n.start == at and (found := _resolve(n, opened, symbols))
        }
        for at in offsets:
            tested = (
                document.directives_in(at, at) and not document.macro_at(at) and _MACRO_CALL.match(data, at)
            )
            if tested and not document.comments_in(at, at) and not excludes_cuda_13(document, at):
                yield Finding(document.site(at, "CCCL 3 removed this macro: write it out in the directive"))
        # A header stays as long as a use of its names does, or the build that works today would break.
        staying = {
            old
            for name, (old, at) in uses.items()
            if isinstance(self._outcome(name, old, at, symbols, ()), Refusal)
            and not excludes_cuda_13(document, at)
        }
        headers = list(self._headers(document, staying, symbols))
        yield from (outcome for outcome, _ in headers)
        added = [new for _, new in headers if new]
        yield from (self._outcome(name, old, at, symbols, added) for name, (old, at) in uses.items())
        if context.counting:
            yield from (Present(document.site(at, "up to date")) for at in document.find_words(*_NEW_NAMES))

    def _headers(
        self, document: Document, staying: set[str], symbols: Symbols
    ) -> Iterator[tuple[Outcome, str]]:
        """What becomes of each removed header, and the header that it is replaced with, if any."""
        for include in document.includes:
            old, start = include.name[1:-1], include.span[0]
            if (old not in HEADERS and old not in HEADER_ADVICE) or excludes_cuda_13(document, start):
                continue
            at, message = (
                document.source.data.index(include.name.encode(), start),
                f"CCCL 3 has no {include.name}",
            )
            if old in HEADER_ADVICE:
                yield Finding(document.site(at, f"{message}: {HEADER_ADVICE[old]}")), ""
                continue
            new, names = HEADERS[old]
            table = self._table(document, start, symbols)
            if kept := next((name for name in names if name in staying or name not in table), None):
                yield Refusal(document.site(at, f"{message}, but `{kept}` is not replaced and needs it")), ""
            else:
                edit = document.edit(at, at + len(include.name), new)
                yield Fix((edit,), (document.site(at, message),)), new

    def _table(self, document: Document, offset: int, symbols: Symbols) -> dict[str, New]:
        with_hip = any(b"hipcub" in header.source.data for header in symbols.visible(document))
        if with_hip and not excludes_hip(document, offset):
            return WITH_HIP
        return PORTABLE if self.options.cuda12 else _NEWEST

    def _outcome(self, name: Node, old: str, start: int, symbols: Symbols, added: Container[str]) -> Outcome:
        try:
            return self._rewrite(name, old, start, symbols, added)
        except CannotEdit as error:
            return refusal(name, error)

    def _rewrite(self, name: Node, old: str, start: int, symbols: Symbols, added: Container[str]) -> Outcome:
        document, message = name.document, f"CCCL 3 removed `{old}`"
        if condition := excludes_cuda_13(document, start):
            raise CannotEdit(f"CUDA 13 does not compile it, because of `{condition}`")
        if old in BASES and (edit := _drop_base(name)):
            return Fix((edit,), (document.site(start, f"{message}; a function object needs no base"),))
        if old in ADVICE:
            return Finding(document.site(start, f"{message}: {ADVICE[old]}"))
        table = self._table(document, start, symbols)
        with_hip = table is WITH_HIP
        if (new := table.get(old)) is None:
            raise CannotEdit(
                f"{'hipCUB' if with_hip else 'CUDA 12.0'} lacks the replacement, `{_NEWEST[old].text}`"
            )
        _check_not_nested(name, table)
        if (
            old == "cub::FpLimits"
            and table is PORTABLE
            and not re.search(r"<\s*(float|double)\s*>", _whole(name))
        ):
            raise CannotEdit(
                "CUDA 12.0's `numeric_limits` gives 0 for 16-bit floats, and this type may be one"
            )
        call = _applied(name) if old in _OPERATORS else None
        new = table[_OPERATORS[old]] if call else new
        if new.call:
            edits = _call(name, call or call_of(name), start, new)
        else:
            edits = [_rename(name, start, new), *_adjust(name, old)]
        header = [] if new.header in added else _include(name, new, with_hip=with_hip)
        return Fix((*edits, *header), (document.site(start, message),))


def _whole(name: Node) -> str:
    return (name.parent or name).text


def _applied(name: Node) -> Node | None:
    """The call in `cub::Max()(a, b)` or `cub::Max{}(a, b)`."""
    made = name.enclosing("call_expression", "compound_literal_expression")
    empty = made is not None and "".join(made.text.split()).endswith((f"{name.text}()", f"{name.text}{{}}"))
    return made.parent if made and empty and made.role == "function" else None


def _check_not_nested(name: Node, table: dict[str, New]) -> None:
    """A call whose arguments are rewritten is refused, and a second run must not find it plain."""
    for call in name.ancestors():
        outer = callee(call) if call.kind == "call_expression" and call is not call_of(name) else ""
        written = full_name(call).removeprefix("::") if outer else ""
        own = table.get(written) or (table.get(f"cub::{written}") if outer[:1].isupper() else None)
        if own and own.call:
            raise CannotEdit(
                f"it is an argument of `{outer}`, whose arguments would be repeated or reordered"
            )


def _scope_before(data: bytes, offset: int) -> re.Match[bytes] | None:
    return _SCOPED.search(data, max(0, offset - _LOOK_BACK), offset)


def _resolve(name: Node, opened: list[str], symbols: Symbols) -> tuple[str, int] | None:
    """The removed name that `name` stands for, and where its spelling starts."""
    data, word = name.document.source.data, name.text
    lead = max(0, name.start - _LOOK_BACK)
    if scoped := _scope_before(data, name.start):
        full = f"{scoped[1].decode()}::{word}"
        return (full, scoped.start()) if full in _NAMES else None
    if re.search(rb"(::|\.|->)\s*$", data[lead : name.start]) or name.kind == "field_identifier":
        return None
    # Under `using namespace`, only a type or a capitalised call is sure not to be a local or a standard name.
    sure = word[0].isupper() and (name.kind == "type_identifier" or call_of(name) is not None)
    names = [word, *(f"{space}::{word}" for space in opened if sure or f"{space}::{word}" in BASES)]
    meant = next((n for n in names if n in _NAMES), None)
    if meant is None or symbols.lookup(name.document, word):
        return None
    template = name.enclosing("template_declaration")
    shadowed = template is not None and re.search(rf"\b(class|typename)\s+{word}\b", template.text)
    return None if shadowed else (meant, name.start)


def _rename(name: Node, start: int, new: New) -> Edit:
    if name.enclosing("using_declaration") is None:
        return name.document.edit(start, name.end, new.text)
    if not new.text.endswith(">"):
        raise CannotEdit("a `using` declaration brings it in, and its uses would all have to change")
    return name.document.edit(start, name.end, f"{name.text} = {new.text}")


def _include(name: Node, new: New, *, with_hip: bool) -> list[Edit]:
    """Where an `#if` guards CUB's own header, the new one goes beside it."""
    document = name.document
    names = {include.name for include in document.includes}
    if new.header is None:
        return []
    own = next(
        (i for i in document.includes if i.name[1:].startswith("cub/") and i.span[0] < name.start), None
    )
    guards = [arm.condition for _, arm in arms_around(document, own.span[0])] if own else []
    if own is None or with_hip or not re.search("HIP|ROCM|CUB|VERSION", " ".join(guards)):
        return add_import(document, f"#include {new.header}", at=name)
    indent = document.source.indent(own.span[0])
    return [] if new.header in names else [document.insert(own.span[0], f"#include {new.header}\n{indent}")]


def _call(name: Node, call: Node | None, start: int, new: New) -> list[Edit]:
    document, given = name.document, arguments(call) if call else []
    if call is None or len(given) != 2 or template_arguments(name):
        raise CannotEdit(f"`{name.text}` is not called with two plain arguments here")
    if "ROUND" in name.text and not is_primary(given[1]):
        raise CannotEdit("the macro does not bracket its second argument, so it does not round here")
    nested = any(word in argument.text for argument in given for word in ("cub::", "CUB_", "thrust::"))
    # A macro repeated its arguments already, so a call among them runs as often as it did.
    writes = any(True for a in given for _ in a.find("update_expression", "assignment_expression"))
    effects = writes if name.text.startswith("CUB_") else any(map(has_side_effects, given))
    if nested or effects or document.comments_in(call.start, call.end):
        raise CannotEdit("its arguments would be repeated or reordered, and they are not plain values")
    text = new.text
    for index, argument in enumerate(given):
        if is_primary(argument) and not document.macro_at(start):
            text = re.sub(rf"(?<!\w)\(\{{{index}\}}\)", f"{{{index}}}", text)
    return [document.edit(start, call.end, text.format(*(argument.text for argument in given)))]


def _adjust(name: Node, old: str) -> list[Edit]:
    """Edits to the template arguments and members of a type whose replacement has other ones."""
    document, given = name.document, template_arguments(name)
    if len(given) != _ARGUMENTS.get(name.text, len(given)):
        raise CannotEdit(f"`{old}` has other template arguments here than its replacement takes")
    if old == "cub::TransformInputIterator":  # <Value, Op, Input> becomes <Op, Input, Reference, Value>
        if "cub::" in given[0].text or in_macro_argument(name):
            raise CannotEdit("its value type cannot be repeated here")
        value = given[0].text
        return [
            document.edit(given[0].start, given[1].start, ""),
            document.insert(given[2].end, f", {value}, {value}"),
        ]
    if old == "cub::Int2Type":
        if document.find_words("VALUE"):
            raise CannotEdit("its member `VALUE` is `value` in the replacement")
        if in_macro_argument(name):
            raise CannotEdit("its replacement has a comma, which would split the macro's argument")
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
