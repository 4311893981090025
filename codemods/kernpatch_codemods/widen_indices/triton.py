"""Program ids and loaded indices of Triton kernels that are multiplied into a pointer."""

import re
from collections.abc import Iterator

from kernpatch import Edit, Fix, Function, Node, Outcome, Present, Project, Refusal
from kernpatch.analysis.triton_ranges import Product, TritonRanges
from kernpatch.analysis.triton_values import Binding, TritonValues, Widths, language_of, values_of
from kernpatch.retyping.triton import obstacle

_TAKES_A_METHOD = ("Name", "Parenthesized", "Subscript", "Call")
_WIDTH_SWITCH = re.compile(r"(?i)(\b|_)(int|i)_?(32|64)(\b|_)|(long|large|64_?bit)_ind")


def widen_triton(function: Function, project: Project) -> Iterator[Outcome]:
    values, document = values_of(project, function), function.node.document
    language = next(filter(None, map(language_of, values.calls)), None)
    converted: set[Node | Binding] = set()
    stuck: dict[Node, Product] = {}  # by their factors
    as_written, so_far = Widths(values, ()), Widths(values, converted)
    tests = (
        name.text
        for branch in function.body.find("If", "IfExp")
        for name in branch.fields("test")[0].find("Name")
    )
    switch = next((it for it in tests if it in values.constants and _WIDTH_SWITCH.search(it)), None)
    for product in TritonRanges(values).products():
        if as_written.is_wide(product.node):
            yield Present(document.site(product.node, "the offset is 64-bit"))
        elif so_far.is_wide(product.node) or _is_narrow_by_choice(values, product.node):
            continue
        elif switch:
            reason = f"{product.reason}, but the kernel chooses the width of its indices by `{switch}`"
            yield Refusal(document.site(product.node, reason))
        elif language is None:
            reason = "Triton's functions are imported alone, so there is no `tl.int64` to cast to"
            yield Refusal(document.site(product.node, reason))
        elif seed := _index_to_convert(values, product, converted):
            converted.add(seed)
            so_far = Widths(values, converted)
            edit = document.insert(seed.end, f".to({language}.int64)")
            yield Fix((edit,), (document.site(seed, product.reason),))
        elif obstacle(values, product.factor, converted):
            stuck.setdefault(product.factor, product)
        else:
            converted.add(product.factor)
            so_far = Widths(values, converted)
            yield _fix(values, [product], language)
    # Products in the arms of one branch may be able to change only together.
    while reasons := {f: why for f in stuck if (why := obstacle(values, f, {*converted, *stuck}))}:
        for factor, why in reasons.items():
            product = stuck.pop(factor)
            yield Refusal(document.site(product.node, f"{product.reason}, but {why}"))
    if stuck and language:
        yield _fix(values, list(stuck.values()), language)


def _fix(values: TritonValues, products: list[Product], language: str) -> Fix:
    edits = [edit for product in products for edit in _convert(values, product, language)]
    return Fix(tuple(edits), tuple(p.factor.document.site(p.factor, p.reason) for p in products))


def _index_to_convert(values: TritonValues, product: Product, converted: set[Node | Binding]) -> Node | None:
    """One conversion where the index is made serves all its products, if no use needs the 32 bits."""
    loops = [loop.fields("iter")[0] for loop in values.function.body.find("For")]

    def wide_loops(index: Node) -> int:
        """A 64-bit counter slows a loop and all the masks in it."""
        return sum(map(Widths(values, {*converted, index}).is_wide, loops))

    for index in sorted(product.indices, key=wide_loops):
        if Widths(values, {*converted, index}).is_wide(product.node) and not obstacle(
            values, index, converted
        ):
            return index
    return None


def _convert(values: TritonValues, product: Product, language: str) -> tuple[Edit, ...]:
    factor, document = product.factor, product.factor.document
    # A loop's counter or a literal is a plain number to Triton's interpreter, and has no methods.
    if not _is_tensor(values, product):
        return document.insert(factor.start, f"{language}.cast("), document.insert(
            factor.end, f", {language}.int64)"
        )
    if factor.kind in _TAKES_A_METHOD:
        return (document.insert(factor.end, f".to({language}.int64)"),)
    return document.insert(factor.start, "("), document.insert(factor.end, f").to({language}.int64)")


def _is_tensor(values: TritonValues, product: Product) -> bool:
    """Whether the factor is made from an index on every path."""
    if any("None" in part.text for part in product.factor.find("Subscript")):
        return True
    loops = {
        binding for own in values.bindings.values() for binding in own if binding.statement.kind == "For"
    }
    names = (binding for name in product.factor.find("Name") for binding in values.reaching(name))
    if not loops.isdisjoint(names):
        return False
    return product.factor.kind != "Name" or all(
        binding.value is not None and binding.value.kind != "Integer"
        for binding in values.reaching(product.factor)
    )


def _is_narrow_by_choice(values: TritonValues, product: Node) -> bool:
    """The 32-bit arm of `if LONG_INDEXING:`, whose other arm computes the same name in 64 bits."""
    statement = product.enclosing("Assign")
    branch = product.enclosing("If")
    if statement is None or branch is None or not values.is_constant(branch.children[0]):
        return False
    widths = Widths(values, ())
    return any(
        other.statement.enclosing("If") is branch
        and other.statement.enclosing("IndentedBlock") is not statement.enclosing("IndentedBlock")
        and widths.binds_wide(other)
        for binding in values.made_by.get(statement.children[-1], ())
        for other in values.bindings[binding.name]
    )
