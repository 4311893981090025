"""The edits to what one launch of a CUDA kernel passes, from C++, Rust or Python."""

import re
from dataclasses import dataclass
from typing import Any

from kernpatch import Edit, Node, Project, insert_before
from kernpatch.analysis.facts import facts_at
from kernpatch.analysis.kernels import Kernel, KernelParameter
from kernpatch.analysis.launches import Argument, Launch, launches_in
from kernpatch.analysis.messages import shown
from kernpatch.analysis.scalars import c_base
from kernpatch.analysis.scopes import is_in_scope
from kernpatch.analysis.writes import hidden_writes
from kernpatch.retyping.arguments import conversion
from kernpatch_codemods.change_signature import lists, pushes, values
from kernpatch_codemods.change_signature.declarations import new_parameter
from kernpatch_codemods.change_signature.request import Blocked, Change

_SETTINGS = ("assignment_expression", "update_expression")
Edits = dict[Node, list[Edit]]  # by the argument, as it is written, that they belong to


@dataclass(frozen=True)
class Passing:
    project: Project
    options: Any
    launch: Launch
    kernel: Kernel
    change: Change

    @property
    def language(self) -> str:
        return self.launch.document.language

    @property
    def by_address(self) -> bool:
        return self.language == "cuda" and not self.launch.is_checked

    def edits(self) -> Edits:
        """Raises `CannotEdit`."""
        launch, change, parameters = self.launch, self.change, self.kernel.parameters
        if launch.arguments is None:
            raise Blocked(launch.listed_at, "the arguments of this launch cannot be counted")
        count = len(launch.arguments)
        if count > len(parameters) or (count < len(parameters) and not launch.is_checked):
            raise Blocked(launch.listed_at, f"this launch passes {count} where it takes {len(parameters)}")
        self._require_deduction()
        if self.by_address:
            self._require_own_array()
        if change.action == "add":
            return self._add(count)
        if change.action == "order":
            return self._reorder(count)
        if change.position >= count:  # it takes the default
            return {}
        act = self._remove if change.action == "remove" else self._retype
        return {place: act(place) for place in self._places(change.position)}

    def _argument(self, position: int) -> Argument:
        return (self.launch.arguments or ())[position]

    def _places(self, position: int) -> tuple[Node, ...]:
        if not (places := self._argument(position).places):
            raise Blocked(self.launch.listed_at, f"it is not known where argument {position + 1} is written")
        return places

    def _require_deduction(self) -> None:
        """A template parameter that the launch leaves to the compiler must come out as it did."""
        change, spellings = self.change, [it.spelling for it in self.kernel.parameters]
        for open_one in self.kernel.template[len(self.launch.template_arguments) :]:
            word = re.compile(rf"\b{open_one.name}\b")
            deciding = [at for at, spelling in enumerate(spellings) if word.search(spelling)]
            lost = change.action in ("remove", "retype") and deciding == [change.position]
            gained = change.action in ("add", "retype") and word.search(change.type or change.text)
            typed = change.action == "add" and not values.is_literal((self.options.value or "").rstrip("fF"))
            if lost != bool(gained) and not typed:
                raise Blocked(self.launch.node, f"this launch deduces `{open_one.name}`, which would change")

    def _require_own_array(self) -> None:
        """Whatever else gets the array of arguments expects it as it is."""
        place = next((it for argument in self.launch.arguments or () for it in argument.places), None)
        if place is None or (types := facts_at(self.project, place)) is None:
            return
        launches = (self.launch, *launches_in(self.project, place.document.path))
        calls = [it for each in launches for it in (each.node, *each.via) if it.document is place.document]
        for array in (it for it in types.scopes.variables if it.value and it.value.contains(place)):
            for use in array.uses if array.dimensions else ():
                if use.access != "unevaluated" and not any(call.contains(use.node) for call in calls):
                    raise Blocked(use.node, f"its array of arguments, `{use.node.text}`, is used here too")

    # Adding

    def _add(self, count: int) -> Edits:
        launch, position = self.launch, self.change.position
        if count == 0:
            listing = launch.node.field("arguments") if launch.api == "chevrons" else None
            if listing is None or listing.children:
                raise Blocked(launch.listed_at, "this launch has no argument to put the new one beside")
            return {listing: lists.insert(listing, [], 0, self._value(listing))}
        return {place: self._insert(place, position > 0) for place in self._places(max(position - 1, 0))}

    def _value(self, place: Node) -> str:
        parameter = new_parameter(self.kernel, self.change)
        if self.language == "cuda":
            value = values.for_cpp(self.options, place)
        else:
            value = (values.for_rust if self.language == "rust" else values.for_cupy)(
                self.options, parameter, place
            )
        values.require_known(self.project, value, place, self.launch.via)
        return value

    def _insert(self, place: Node, after: bool) -> list[Edit]:
        value, extra = self._value(place), list[Edit]()
        if self.language == "rust":
            kind = new_parameter(self.kernel, self.change).type
            return pushes.insert(
                self.launch, place, after, value, self.change.name, bool(kind and kind.pointer)
            )
        if self.by_address:
            for name in re.findall(r"\b[A-Za-z_]\w*", value):
                self._require_steady(place, name)
            value, extra = self._addressed(place, value)
            extra += _resized(place, 1)
        return [*extra, *(lists.insert_after if after else lists.insert_before)(_item(place), value)]

    def _addressed(self, place: Node, value: str) -> tuple[str, list[Edit]]:
        """An array holds addresses, so the value needs a variable of exactly the parameter's type."""
        given = dict(
            zip((it.name for it in self.kernel.template), self.launch.template_arguments, strict=False)
        )
        spelling = re.sub(
            r"\w+", lambda word: given.get(word[0], word[0]), self.change.type or self.change.text
        )
        if any(it.name not in given and it.name == c_base(spelling) for it in self.kernel.template):
            raise Blocked(place, f"what `{c_base(spelling)}` stands for at this launch is not known")
        spelling = re.sub(r"\s*\b__restrict(?:__)?\b", "", spelling) if "*" in spelling else c_base(spelling)
        statement = place.enclosing("declaration", "expression_statement")
        function = place.document.function_at(place.start)
        if statement is None:
            raise Blocked(place, "a variable cannot be declared before this array")
        scope = function.node if function else statement
        earlier = [it for it in (statement.parent or scope).children if it.start < statement.start]
        name = f"{self.change.name}_arg{sum(bool(re.match(r'.*void *[*]', it.text)) for it in earlier) or ''}"
        while re.search(rf"\b{name}\b", scope.text):
            name += "_"
        cast = re.match(r"\(\s*void\s*\*\s*\)\s*", place.text)
        return f"{cast[0] if cast else ''}&{name}", insert_before(statement, f"{spelling} {name} = {value};")

    # Removing and reordering

    def _remove(self, place: Node) -> list[Edit]:
        values.require_removable(place)
        for use in self.launch.via if place.document.macro_at(place.start) else ():
            for effect in use.find("update_expression", "assignment_expression"):
                values.require_removable(effect)
        if self.language == "rust":
            return pushes.remove(self.launch, place)
        if self.by_address and len(self.kernel.parameters) == 1:
            raise Blocked(place, "the array of arguments would be empty")
        return [*(_resized(place, -1) if self.by_address else ()), *lists.remove(_item(place))]

    def _reorder(self, count: int) -> Edits:
        order = self.change.order
        moved = [at for at, old in enumerate(order) if at != old]
        if moved[-1] >= count:
            if moved[0] >= count:
                return {}
            raise Blocked(self.launch.listed_at, "this launch leaves out an argument that would have to move")
        first, span = moved[0], range(moved[0], moved[-1] + 1)
        columns = [self._places(at) for at in span]
        if len({len(column) for column in columns}) > 1:
            raise Blocked(columns[0][0], "some of the arguments that change places are pushed in branches")
        edits: Edits = {}
        for row in zip(*columns, strict=True):
            local = [order[at] - first for at in span]
            if self.language != "cuda":
                values.require_movable(row, local)
            if self.language == "rust":
                edits |= pushes.reorder(self.launch, row, local)
                continue
            if len({_item(place).parent for place in row}) > 1:
                raise Blocked(row[0], "the arguments that change places are not in one list")
            edits |= {row[at]: lists.move(_item(row[old]), _item(row[at])) for at, old in enumerate(local)}
        return edits

    # Retyping

    def _retype(self, place: Node) -> list[Edit]:
        old, new = self.kernel.parameters[self.change.position], new_parameter(self.kernel, self.change)
        argument = self._argument(self.change.position)
        if _same_data(old, new) or (
            argument.type is not None and argument.type == new.type and new.type.scalar
        ):
            return []
        numbers = all(it.type and not it.type.pointer for it in (old, new))
        pointers = "*" in old.spelling + new.spelling
        if self.launch.is_checked and not pointers and (numbers or _is_number(old) or _is_number(new)):
            cast = place.field("type") if place.kind == "cast_expression" else None
            if place.text.startswith("static_cast") and place.kind == "call_expression":
                cast = next(place.children[0].find("type_descriptor"), None)
            narrows = cast is not None and c_base(cast.text) == c_base(old.spelling)
            return [place.document.replace(cast, c_base(new.spelling))] if cast and narrows else []
        plain = numbers and not any(
            it.type and it.type.scalar in ("f16", "bf16", "bool") for it in (old, new)
        )
        if (
            self.by_address
            and plain
            and (variable := re.fullmatch(r"(?:\(\s*void\s*\*\s*\)\s*)?&\s*(\w+)", place.text))
        ):
            text, edits = self._addressed(place, variable[1])
            self._require_steady(place, variable[1])
            return [*edits, place.document.replace(place, text)]
        if plain and (edits := conversion(place, new)):
            return edits
        raise Blocked(place, f"`{shown(place)}` would have to become a `{new.spelling}`")

    def _require_steady(self, place: Node, name: str) -> None:
        """A copy does not follow its variable, as an address does."""
        types = facts_at(self.project, place)
        if types is None:
            return
        named = [it for it in types.scopes.variables if it.name == name and is_in_scope(it, place)]
        if not named:  # a global or a member
            later = (it for it in types.function.body.find(*_SETTINGS) if it.start > place.end)
            if any(it.children[0].text == name for it in later):
                raise Blocked(place, f"`{name}` changes after this array is made")
            return
        variable = named[-1]
        if any(it.node.start > place.end for it in types.scopes.definitions(variable)):
            raise Blocked(place, f"`{name}` changes after this array is made")
        kept = {it.node for it in types.scopes.escapes(variable)}
        for write in hidden_writes(types, variable):
            # Another array of arguments only reads it, and a call that came earlier is over.
            holder = write.enclosing("initializer_list", "argument_list")
            listed = write in kept and holder is not None and holder.kind == "initializer_list"
            if not listed and (write.start > place.end or (write in kept and holder is None)):
                raise Blocked(write, f"`{name}` may change through this after the array is made")


def _item(place: Node) -> Node:
    """Python has a node of its own around each item of a list."""
    return place.parent if place.parent and place.parent.kind in ("Element", "Arg") else place


def _resized(place: Node, by: int) -> list[Edit]:
    """The size in `void* args[3] = {...}`."""
    holder = place.parent.parent if place.parent else None
    array = next(holder.find("array_declarator"), None) if holder else None
    size = array.field("size") if array else None
    if size is None:
        return []
    if not size.text.isdigit():
        raise Blocked(size, "the size of this array is not a number")
    return [size.document.replace(size, str(int(size.text) + by))]


def _same_data(old: KernelParameter, new: KernelParameter) -> bool:
    """Whether what is right for the one is right for the other."""
    same = (c_base(old.spelling), old.spelling.count("*")) == (c_base(new.spelling), new.spelling.count("*"))
    return same or ("*" in old.spelling and c_base(new.spelling) == "void" and new.spelling.count("*") == 1)


def _is_number(parameter: KernelParameter) -> bool:
    return parameter.type is not None or bool(re.search(r"\b(?:long|char)\b", parameter.spelling))
