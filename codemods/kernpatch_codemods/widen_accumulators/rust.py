"""`f32` sums in Rust. A sum is kept in `f64`, and is an `f32` again wherever it is read."""

import re
from collections.abc import Iterator

from kernpatch import Fix, Function, Node, Outcome, Present, Refusal
from kernpatch.analysis.rust import ASSIGNMENTS, Binding, MethodCall, method_call, returns
from kernpatch.analysis.rust_floats import (
    Floats,
    suffix,
    terms,
)
from kernpatch.analysis.rust_sums import Sum, is_target, subscripted, sum_in
from kernpatch_codemods.widen_accumulators.rust_casts import Casts

_SAME_TYPE = ("binary_expression", *ASSIGNMENTS)
_MOVES = ("block", "return_expression", "arguments", "tuple_expression")
_READING_MACRO = re.compile(r"(e?print(ln)?|write(ln)?|format|dbg|vec|panic|(debug_)?assert\w*)!")
_ITERATES = re.compile(r"iter(_mut)?\(|\.\.|\.(chunks|windows|values|zip)")
_INFERRED = re.compile(r"\b(into|try_into|parse|default|zero|one|collect|gen|random|sum|product)\(\)")


def widen_rust(function: Function, variables: tuple[str, ...], counting: bool) -> Iterator[Outcome]:
    document, floats = function.node.document, Floats(function.node)
    casts, chosen, sites = Casts(document, floats), [], []
    for found in filter(None, (sum_in(binding, floats) for binding in floats.bindings)):
        name, place = found.binding.node.text, found.binding.node
        if variables and name not in variables:
            continue
        scalar = _scalar(found, floats, function)
        if scalar == "f64" and counting:
            yield Present(document.site(place, f"`{name}` is f64"))
        elif scalar == "f32" and not (reason := _obstacle(found, function)):
            chosen.append(found)
            over = "a fold" if found.fold else "a loop"
            sites.append(document.site(place, f"`{name}`: f32 to f64; it accumulates over {over}"))
        elif scalar in ("f32", None):
            why = reason if scalar else "nothing here shows that it is f32; write its type"
            yield Refusal(document.site(place, f"`{name}` is not widened: {why}"))
    for called in filter(None, map(method_call, function.body.find("call_expression"))):
        if (
            called.name.text in ("sum", "product")
            and not called.arguments
            and _is_named(called.node, variables)
        ):
            scalar = _result_type(called, function) or _item_type(called, floats)
            if scalar == "f32":
                casts.iterator(called)
                sites.append(document.site(called.name, f"`{called.name.text}`: f32 to f64"))
            elif scalar == "f64" and counting:
                yield Present(document.site(called.name, f"`{called.name.text}` is f64"))
    _rewrite([*chosen, *(() if variables else _between(chosen, floats, function))], casts)
    if sites:
        yield Fix(tuple(casts.edits()), tuple(sites))


def _is_named(call: Node, variables: tuple[str, ...]) -> bool:
    holder = call.enclosing("let_declaration")
    return not variables or getattr(holder and holder.field("pattern"), "text", None) in variables


def _result_type(called: MethodCall, function: Function) -> str | None:
    """The type written for an iterator's sum: in a turbofish, in its `let`, or as the function's result."""
    call, written = called.node, called.types
    if written is not None:
        return written.text.strip("<> ")
    if not _ITERATES.search(call.text):
        return None  # array types have a `sum` of their own
    if call.parent and call.parent.kind == "let_declaration":
        return getattr(call.parent.field("type"), "text", None)
    return _returned_as(call, function)


def _item_type(called: MethodCall, floats: Floats) -> str | None:
    """The floats that an iterator is shown to yield."""
    if not _ITERATES.search(called.node.text):
        return None
    items, mapped = called.receiver, method_call(called.receiver)
    if mapped and mapped.name.text == "map":
        body = next((body for closure in mapped.arguments for body in closure.fields("body")), None)
        return _shown_by_all(body, floats) if body else None
    return floats.scalar(items)


def _shown_by_all(value: Node, floats: Floats) -> str | None:
    """The type of arithmetic whose every term is shown to be a float, so that none is a matrix."""
    shown = {floats.scalar(term) for term in terms(value) if term.kind != "float_literal" or suffix(term)}
    return shown.pop() if len(shown) == 1 else None


def _returned_as(node: Node, function: Function) -> str | None:
    returned = node.parent is function.body or getattr(node.parent, "kind", "") == "return_expression"
    inner = node.enclosing("closure_expression", "function_item")
    return returns(function.node) if returned and inner is function.node else None


def _between(chosen: list[Sum], floats: Floats, function: Function) -> list[Sum]:
    """The `let`s that are computed from a sum and feed back into one, as in a Kahan sum."""
    wide = {found.binding for found in chosen if not found.depth}
    computed: dict[Binding, Node] = {}
    for binding in floats.bindings:
        value = binding.written("value")
        if value is None or binding in wide or any(map(is_target, binding.uses)):
            continue
        reads = any(floats.resolved.get(term) in wide for term in terms(value))
        if reads and not _obstacle(Sum(binding, value, ()), function):
            computed[binding] = value
            wide.add(binding)
    values = [update.children[-1] for found in chosen if not found.fold for update in found.updates]
    found = []
    for value in values:
        for term in terms(value):
            if (read := floats.resolved.get(term)) and read in computed:
                found.append(Sum(read, computed[read], ()))
                values.append(computed.pop(read))
    return found


def _scalar(found: Sum, floats: Floats, function: Function) -> str | None:
    """Its float type; "" if it is no float, and None if it looks like one but nothing shows which."""
    if written := found.binding.written("type"):
        typed = re.fullmatch(r"(?:Vec<|\[)*(f32|f64)\b.*", written.text)
        return typed[1] if typed else ""
    shown = [floats.scalar(update if found.fold else update.children[-1]) for update in found.updates]
    starts = list(terms(found.start)) if found.start else []
    if not starts or any(term.kind != "float_literal" or suffix(term) for term in starts):
        own = _shown_by_all(found.start, floats) if found.start else None
        returned = (_returned_as(use, function) for use in found.binding.uses if not found.depth)
        own = own or next((scalar for scalar in returned if scalar in ("f32", "f64")), None)
        return own or (None if "f32" in shown and not found.depth else "")
    partners = (use.parent for use in found.binding.uses if use.parent and use.parent.kind in _SAME_TYPE)
    shown += [floats.scalar(side) for partner in partners for side in partner.children]
    shown += [_returned_as(node, function) for node in ([found.fold] if found.fold else found.binding.uses)]
    if (called := method_call(found.fold)) and not any(found.updates[0].find("type_cast_expression")):
        shown.append(floats.scalar(called.receiver))
    return next((scalar for scalar in shown if scalar in ("f32", "f64")), None)


def _obstacle(found: Sum, function: Function) -> str | None:
    if function.node.damaged:
        return "its function could not be parsed in full"
    if found.binding.holder.kind != "let_declaration" and not found.fold:
        return "it is a parameter or part of a pattern, whose type is set elsewhere"
    if found.start is None and found.binding.holder.field("value"):
        return "it takes its value from a pattern"
    values = [found.start, *(u.children[-1] for u in found.updates if u.kind == "assignment_expression")]
    if inferred := next((value for value in values if value and _INFERRED.search(value.text)), None):
        return f"the value on line {inferred.line} may take its type from it"
    if found.fold and not _is_plain(found):
        return "its closure is not a plain expression"
    for use in found.binding.uses:
        place, depth = subscripted(use)
        parent = place.parent
        if parent is None:
            continue
        member = parent.field("field") if parent.kind == "field_expression" else None
        if depth < found.depth:
            if getattr(member, "text", "") != "len" and not _is_result(use, found):
                return f"it is used as a whole on line {use.line}"
        elif parent.kind == "reference_expression" and "mut" in [part.text for part in parent.parts]:
            return f"it is borrowed mutably on line {use.line}"
        elif (member and member.text.endswith(("_assign", "clone_from"))) or _is_destructured(place):
            return f"it is changed in place on line {use.line}"
        elif parent.kind == "token_tree" and not (parent.parent and _READING_MACRO.match(parent.parent.text)):
            return f"a macro takes it on line {use.line}"
    return None


def _is_destructured(place: Node) -> bool:
    outer = place.parent
    return outer is not None and outer.kind == "tuple_expression" and outer.role == "left"


def _is_result(use: Node, found: Sum) -> bool:
    """Whether a flat array is moved out here, after its last update."""
    last = use is found.binding.uses[-1] and found.depth == 1
    return last and getattr(use.parent, "kind", "") in _MOVES


def _is_plain(fold: Sum) -> bool:
    """Whether a fold's closure has one way out, no result type, and leaves its first parameter alone."""
    body = fold.updates[0]
    last = body.children[-1] if body.kind == "block" else body
    typed = body.parent is not None and body.parent.field("return_type") is not None
    changed = any(map(is_target, fold.binding.uses))
    return not (typed or changed or any(body.find("return_expression")) or last.kind.endswith("_statement"))


def _rewrite(chosen: list[Sum], casts: Casts) -> None:
    for found in chosen:
        for use in found.binding.uses:
            place, depth = subscripted(use)
            if depth < found.depth and _is_result(use, found):
                casts.collection(use, vector=bool(found.start and found.start.enclosing("macro_invocation")))
            elif depth == found.depth and not is_target(place):
                casts.results.add(place)
        if found.fold:
            casts.results.add(found.fold)
    for found in chosen:
        written = found.binding.written("type")
        for node in written.find("primitive_type") if written else ():
            casts.splice.replace(node, node.text.replace("f32", "f64"))
        if found.start:
            casts.widen(found.start, typed=written is not None or not found.updates)
        for update in found.updates:
            whole = found.fold is not None and update.kind != "block"
            casts.widen(update if whole else update.children[-1])
