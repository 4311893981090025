"""The edits to a CUDA kernel itself: its parameter lists, and its body."""

import re
from collections.abc import Iterator, Mapping
from itertools import takewhile

from kernpatch import CannotEdit, Edit, Function, Node, Project, delete
from kernpatch.analysis.declarations import declared, without_void
from kernpatch.analysis.expressions import argument_position, callee, operator
from kernpatch.analysis.facts import facts
from kernpatch.analysis.kernels import Kernel, KernelParameter
from kernpatch.analysis.scalars import c_base, c_type
from kernpatch.analysis.signatures import Declaration
from kernpatch.analysis.writes import macros_naming, may_write
from kernpatch.retyping.int64 import int64_include, int64_name
from kernpatch.retyping.obstacles import Obstacles, escape_to
from kernpatch.retyping.passing import peers
from kernpatch_codemods.change_signature import lists
from kernpatch_codemods.change_signature.request import Blocked, Change

_ARITHMETIC = ("binary_expression", "parenthesized_expression", "update_expression")
_UNUSED = r"(?:\(\s*void\s*\)\s*\(?|\w*UNUSED\w*\s*\(|static_cast<void>\s*\()\s*%s\s*\)?\s*;"


def new_parameter(kernel: Kernel, change: Change) -> KernelParameter:
    """The added or retyped parameter, with the aliases of the kernel's file followed."""
    spelling = change.type or change.text
    kinds = {c_type(it) for it in kernel.unit.resolve_type(spelling, lambda text: c_type(c_base(text)))}
    return KernelParameter(change.name, spelling, kinds.pop() if len(kinds) == 1 else None)


def listing_of(kernel: Kernel) -> tuple[Function, Node]:
    function = kernel.function
    declarator = next(function.node.find("function_declarator"), None) if function else None
    listing = function.parameters[0].parent if function and function.parameters else None
    listing = listing or (declarator.field("parameters") if declarator else None)
    if function is None or listing is None or listing.damaged:
        raise CannotEdit("its definition could not be parsed")
    names = [_name(item) for item in without_void(listing.children)]
    if not kernel.exact or [it.text if it else "" for it in names] != [it.name for it in kernel.parameters]:
        raise Blocked(listing, "its parameters depend on `#if`, a macro or a pack")
    return function, listing


def _name(item: Node) -> Node | None:
    return next((variable.node for variable in declared(item)), None)


def is_retyped(kernel: Kernel, change: Change, project: Project) -> bool:
    item = without_void(listing_of(kernel)[1].children)[change.position]
    return type_of(item).split() == _retyped(item, spelled(project, item, change.text, {})).split()


def in_list(
    project: Project, listing: Node, change: Change, old_name: str, names: Mapping[str, str]
) -> list[Edit]:
    """`names` has what this list writes for each of the kernel's template parameters."""
    document, items = listing.document, without_void(listing.children)
    if change.action == "order":
        return [edit for at, old in enumerate(change.order) for edit in lists.move(items[old], items[at])]
    include = int64_include(project, listing) if re.search(r"\bu?int\d+_t\b", change.text) else []
    if change.action == "add":
        unnamed = items and not any(map(_name, items))
        text = spelled(project, listing, change.type if unnamed else change.text, names)
        return [*lists.insert(listing, items, change.position, text), *include]
    item = items[change.position]
    name = _name(item)
    if change.action == "remove":
        return lists.remove(item)
    if change.action == "rename":
        taken = any(it and it.text == change.text for it in map(_name, items))
        return [document.replace(name, change.text)] if name and name.text == old_name and not taken else []
    if re.search(r"[\[(]", item.text.partition("=")[0]):
        raise Blocked(item, "its type is not written before its name")
    text = _retyped(item, spelled(project, item, change.text, names))
    if name is None:
        return [document.edit(item.start, item.start + len(type_of(item).encode()), text), *include]
    tight = text.endswith(("*", "&")) and not document.text(name.start - 1, name.start).isspace()
    return [document.edit(item.start, name.start, text + ("" if tight else " ")), *include]


def type_of(item: Node) -> str:
    name = _name(item)
    return (item.document.text(item.start, name.start) if name else item.text.partition("=")[0]).rstrip()


def _retyped(item: Node, new: str) -> str:
    """A number keeps its `const`, and a pointer its `__restrict__`."""
    old = type_of(item)
    if "*" not in old + new and re.search(r"\bconst\b", old) and not re.search(r"\bconst\b", new):
        return f"const {new}"
    restrict = re.search(r"\w*(?:restrict|RESTRICT)\w*", old)
    return f"{new} {restrict[0]}" if restrict and "*" in new and "restrict" not in new.lower() else new


def spelled(project: Project, place: Node, text: str, names: Mapping[str, str]) -> str:
    def word(found: re.Match[str]) -> str:
        if names.get(found[0]) == "":
            raise Blocked(place, f"what `{found[0]}` stands for here is not written")
        if found[0] in ("int64_t", "uint64_t") and (own := int64_name(project, place.document)) != "int64_t":
            return "unsigned " * found[0].startswith("u") + own
        return names.get(found[0], found[0])

    return re.sub(r"\w+", word, text)


def template_names(kernel: Kernel, declaration: Declaration) -> dict[str, str]:
    """What a declaration writes for each template parameter; empty where that is not known."""
    own = [parameter.name for parameter in kernel.template]
    names = dict.fromkeys(own, "")
    items = without_void(declaration.listing.children) if declaration.listing else []
    for parameter, item in zip(kernel.parameters, items, strict=False):  # deduced
        if c_base(parameter.spelling) in own and parameter.spelling.count("*") == type_of(item).count("*"):
            names[c_base(parameter.spelling)] = c_base(type_of(item))
    return names | dict(zip(own, declaration.template_arguments or declaration.template or (), strict=False))


def in_body(project: Project, kernel: Kernel, change: Change) -> list[Edit]:
    function, listing = listing_of(kernel)
    if change.action in ("add", "rename"):
        new = change.name if change.action == "add" else change.text
        taken = [it.name for it in kernel.parameters] + [it.name for it in kernel.template]
        if (
            new in taken
            or new in kernel.unit.macros
            or macros_naming(project, function.body, new)
            or _made_with(kernel, new)
        ):
            raise Blocked(listing, f"`{new}` means something else in it")
        if clash := next(_mentions(function, new), None):
            raise Blocked(clash, f"`{new}` means something else here")
    if change.action in ("add", "order") or not change.name:  # a specialization may leave it unnamed
        return []
    scopes, name = facts(project, function).scopes, _name(without_void(listing.children)[change.position])
    own = scopes.variable(name) if name else None
    uses = [it for it in _mentions(function, change.name) if scopes.variable(it) in (own, None)]
    if change.action == "retype":
        return list(_conversions(project, function, uses, kernel, change))
    for macro in macros_naming(project, function.body, change.name):
        raise Blocked(listing, f"the macro `{macro.text}` uses `{change.name}`")
    if _made_with(kernel, change.name) > len(uses) and kernel.body is not None:
        return _in_macro_use(kernel, change) + _edited(uses, change)
    return _edited(uses, change)


def _edited(uses: list[Node], change: Change) -> list[Edit]:
    if change.action == "rename":
        return [use.document.replace(use, change.text) for use in uses]
    statements = [use.enclosing("expression_statement") for use in uses]
    for use, statement in zip(uses, statements, strict=True):
        if statement is None or not re.fullmatch(_UNUSED % change.name, statement.text):
            raise Blocked(use, f"`{change.name}` is still used")
    return delete(*filter(None, statements))


def _mentions(function: Function, name: str) -> Iterator[Node]:
    """The word in the body, unless it is a member's or stands in a comment or a string."""
    document, body = function.body.document, function.body
    for at in document.find_words(name):
        if not body.start <= at < body.end or document.comments_in(at, at):
            continue
        node = document.node_at(at)
        if node is None or "string" in node.kind or node.kind in ("field_identifier", "char_literal"):
            continue
        if node.text != name:
            raise CannotEdit(f"{document.where(at)}: `{name}` stands in code that is not parsed")
        if not (node.parent and node.parent.kind == "qualified_identifier"):
            yield node


def _made_with(kernel: Kernel, name: str) -> int:
    """How often the body of a kernel that a macro makes has the name, with the macro's arguments put in."""
    body = [token.text for token in kernel.body or ()]
    return sum(it == name and body[at - 1] not in (".", "->", "::") for at, it in enumerate(body))


def _in_macro_use(kernel: Kernel, change: Change) -> list[Edit]:
    """The arguments of the macro that makes a kernel may be code that names its parameters."""
    document, node = kernel.document, kernel.document.node_at(kernel.offset)
    use = node.parent if node else None
    words = [at for at in document.find_words(change.name) if use and use.start <= at < use.end]
    passed_on = any(change.name in it.words and "__global__" not in it.words for it in kernel.expanded)
    several = sum([token.text for token in it.tokens].count("__global__") for it in kernel.expanded) > 1
    if passed_on or (words and (several or change.action == "remove")) or (use is None or use.damaged):
        where = document.where(kernel.offset)
        raise CannotEdit(f"{where}: the macro that makes it is given code that uses `{change.name}`")
    words = [at for at in words if not document.text(at - 2, at).endswith((".", "->", "::"))]
    return [document.edit(at, at + len(change.name), change.text) for at in words]


def _conversions(
    project: Project, function: Function, uses: list[Node], kernel: Kernel, change: Change
) -> Iterator[Edit]:
    """`min` and its kin need one type on both sides. Code that is tied to the old type is refused."""
    old, new = kernel.parameters[change.position], new_parameter(kernel, change)
    if c_base(old.spelling) == c_base(new.spelling) or "*" in new.spelling:
        return
    spelling = spelled(project, function.node, c_base(change.text), {})
    types = facts(project, function)
    own = next(filter(None, map(types.scopes.variable, uses)), None)
    if own and not own.depth and (reason := Obstacles(types).of(own, [it for it in own.uses if it.member])):
        raise Blocked(own.node, f"`{change.name}` keeps its type, as {reason}")
    for macro in macros_naming(project, function.body, change.name):
        raise Blocked(macro, f"the macro `{macro.text}` uses `{change.name}`")
    for use in uses:
        if _loses_sign(old, new) and (test := _sign_test(use)):
            raise Blocked(test, f"this tests a sign that `{change.name}` would no longer have")
        outer = use
        while outer.parent and outer.parent.kind in ("binary_expression", "parenthesized_expression"):
            outer = outer.parent
        call, index = argument_position(outer) or (None, 0)
        if (call and callee(call) == "printf") or use.enclosing("gnu_asm_expression"):
            raise Blocked(
                use, f"a format or a constraint here is written for the old type of `{change.name}`"
            )
        if call and outer is use and may_write(project, call, index):
            raise Blocked(use, f"`{change.name}` keeps its type, as {escape_to(call, types)}")
        for other in peers(call, index, types) if call else ():
            if not any(map(other.contains, uses)):
                yield other.document.insert(other.start, f"static_cast<{spelling}>(")
                yield other.document.insert(other.end, ")")


def _loses_sign(old: KernelParameter, new: KernelParameter) -> bool:
    was, now = (bool(it.type and (it.type.scalar or "").startswith("u")) for it in (old, new))
    return now and not was


def _sign_test(use: Node) -> Node | None:
    """The `n - 1 < 0` or `--n >= 0` around a use."""
    arithmetic = takewhile(lambda it: it.kind in _ARITHMETIC, use.ancestors())
    test = next((it for it in arithmetic if operator(it) in ("<", ">=", ">", "<=")), None)
    if test is None:
        return None
    zero = test.children[-1 if operator(test) in ("<", ">=") else 0]
    return test if zero.text == "0" else None
