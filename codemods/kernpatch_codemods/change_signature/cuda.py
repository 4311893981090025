"""The whole change for a CUDA kernel, and for those that share a signature or a launch with it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from kernpatch import CannotEdit, Edit, Node, Project, Site
from kernpatch.analysis.declarations import without_void
from kernpatch.analysis.facts import unit_of
from kernpatch.analysis.kernels import Kernel, kernels_in
from kernpatch.analysis.launches import (
    Launch,
    host_files,
    kernels_of,
    launches_in,
    launches_of,
    untraced_uses,
)
from kernpatch.analysis.messages import where
from kernpatch.analysis.overloads import family
from kernpatch_codemods.change_signature import declarations
from kernpatch_codemods.change_signature.arguments import Edits, Passing
from kernpatch_codemods.change_signature.namesakes import placed, prototypes, require_distinct, takes
from kernpatch_codemods.change_signature.request import Blocked, Change, site

_POINTER_TYPE = re.compile(r"\(\s*\*\s*(?:const\s+)?\w*\s*(?:\[\w*\]\s*)?\)\s*\((?![^()]*\.\.\.)")
_ANY_KERNEL = re.compile(r"auto|void|decltype.*|CU(?:function|kernel)|(?:cuda|hip)(?:Kernel|Function)_t")


@dataclass
class CudaPlan:
    """Each method raises `CannotEdit` if some site cannot follow."""

    project: Project
    options: Any
    asked: Change
    selects: Callable[[Kernel], bool]
    kernels: list[Kernel]  # the first, and then those that must change with it
    edits: list[Edit] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    launched: bool = False
    _passed: list[tuple[Launch, Edits]] = field(default_factory=list)

    def make(self) -> None:
        for each in self.kernels:  # it grows
            if change := placed(self.project, each, self.asked):
                self._kernel(each, change)
        self._require_agreement()

    def _include(self, kernel: Kernel, place: Node, how: str) -> None:
        if not self.selects(kernel):
            raise Blocked(place, f"{how} `{kernel.name}` too; name both in `function`, or use a glob")
        if kernel not in self.kernels:
            self.kernels.append(kernel)

    def _kernel(self, kernel: Kernel, change: Change) -> None:
        project = self.project
        function, listing = declarations.listing_of(kernel)
        for twin in self._twins(kernel):
            self._include(twin, listing, "this macro makes")
        for member in (members := family(project, kernel)):
            self._include(member, listing, "it is defined as")
        require_distinct(project, kernel, self.asked, self.selects)
        self.edits += declarations.in_list(project, listing, change, change.name, {})
        self.edits += declarations.in_body(project, kernel, change)
        self.sites.append(kernel.site(change.done(kernel.name)))
        if kernel.macros:
            self.sites.append(site(listing, f"the parameters of `{function.name}` in this macro follow"))
        for found in prototypes(project, kernel) if members[0] is kernel else ():
            if found.listing is None or len(without_void(found.listing.children)) != len(kernel.parameters):
                place = found.document.where(found.offset)
                raise CannotEdit(f"{place}: this declaration could not be matched to it")
            names = declarations.template_names(kernel, found) if not kernel.macros else {}
            if edits := declarations.in_list(project, found.listing, change, change.name, names):
                self.edits += edits
                self.sites.append(
                    found.document.site(found.offset, f"this declaration of `{function.name}` follows")
                )
        if change.action != "rename" and members[0] is kernel:  # no launch names a parameter
            self._launches(kernel, change)
        self.launched |= change.action == "rename"

    def _twins(self, kernel: Kernel) -> Iterator[Kernel]:
        """The kernels that are made from the same text."""
        paths = [source.path for source in self.project.sources(*kernel.macros)] if kernel.macros else []
        makers = {name for path in paths for it in kernels_in(self.project, path) for name in it.macros}
        for source in self.project.sources(*makers) if makers else ():
            made = kernels_in(self.project, source.path)
            yield from (
                it for it in made if {*it.macros} & {*kernel.macros} and it.function is kernel.function
            )

    def _launches(self, kernel: Kernel, change: Change) -> None:
        project = self.project
        if untraced := untraced_uses(project, kernel):
            places = [f"{where(project, it)}: {it.message}" for it in untraced]
            raise CannotEdit("; ".join(places))
        for launch in launches_of(project, kernel):
            meant = _meant(project, launch)
            if kernel not in meant:
                continue
            for other in meant:
                self._include(other, launch.listed_at, "this launch may start")
                if other.name == kernel.name and (
                    launch.is_checked or len(other.parameters) == len(kernel.parameters)
                ):
                    _require_alike(other, kernel, launch)
            _require_untyped(launch)
            edits = Passing(project, self.options, launch, kernel, change).edits()
            self._passed.append((launch, edits))
            self._passed += ((launch, {}) for it in meant if placed(project, it, self.asked) is None)
            self.launched = True
            if any(edits.values()):
                self.edits += (edit for listed in edits.values() for edit in listed)
                self.sites.append(site(launch.listed_at, "this launch follows"))
                self._neighbours(launch, {place for place, listed in edits.items() if listed})

    def _neighbours(self, launch: Launch, touched: set[Node]) -> None:
        """Other kernels may get their arguments from the same text."""
        project, calls = self.project, (launch.node, *launch.via)
        paths = {node.document.path for node in (*calls, *touched)}
        outer = calls[-1].document.function_at(calls[-1].start)
        if launch.document.language != "cuda":
            paths.update(host_files(project))
        for place in touched if launch.via and launch.document.language == "cuda" else ():
            holder = place.document.macro_at(place.start) or place.document.function_at(place.start)
            paths.update(_users(project, holder.name) if holder and holder is not outer else ())
        for other in (it for path in sorted(paths) for it in launches_in(project, path)):
            shared = next((it for it in _places(other) if it in touched), None)
            if shared is None and not (other.arguments is None and (other.node, *other.via) == calls):
                continue
            kernels, place = _meant(project, other), (other.via or (other.node,))[-1]
            if other.kernel is None and (other.via or not launch.via):
                raise Blocked(place, "this launch shares its arguments with it, and its kernel is not known")
            for kernel in kernels:
                self._include(kernel, place, "the same arguments go to")
                if placed(project, kernel, self.asked) is None:
                    self._passed.append((other, {}))

    def _require_agreement(self) -> None:
        wanted: dict[Node, list[Edit]] = {}
        for launch, edits in self._passed:
            for place in _places(launch):
                if wanted.setdefault(place, edits.get(place, [])) != edits.get(place, []):
                    raise Blocked(place, "the kernels that get this argument would need different edits")


def _users(project: Project, name: str) -> set[str]:
    """The files that use a macro or a helper, also through other macros."""
    units = (unit_of(project, document) for document in project.documents("cuda", name))
    names = {name}.union(*(unit.macros_with(name) for unit in units))
    return {source.path for source in project.sources(*names)}


def _places(launch: Launch) -> list[Node]:
    return [place for argument in launch.arguments or () for place in argument.places]


def _meant(project: Project, launch: Launch) -> list[Kernel]:
    """Of overloads, those that take as many arguments. A computed name means only those that do.

    The first of a kernel's definitions stands for them all.
    """
    kernels = list(dict.fromkeys(family(project, it)[0] for it in kernels_of(project, launch)))
    count = len(launch.arguments or ())
    if launch.is_checked and len(kernels) > 1:
        return [it for it in kernels if takes(project, it, count)] or kernels
    return [it for it in kernels if len(it.parameters) == count] or kernels


def _require_alike(one: Kernel, other: Kernel, launch: Launch) -> None:
    if [it.name for it in one.parameters] != [it.name for it in other.parameters]:
        raise Blocked(launch.listed_at, "which of its overloads this launch starts is not known")


def _require_untyped(launch: Launch) -> None:
    """A function pointer on the way to the launch spells the parameters out once more."""
    for node in launch.origins if launch.document.language == "cuda" else ():
        holder = node.enclosing("declaration", "parameter_declaration") if node.role == "declarator" else None
        declared = holder.field("type") if holder else None
        function = node.document.function_at(node.start)
        generic = " ".join(it.text for it in function.template) if function else ""
        named = declared and not _ANY_KERNEL.fullmatch(declared.text) and declared.text not in generic.split()
        head = (
            holder.text.partition("=")[0] if holder else node.text if "cast" in node.text + node.kind else ""
        )
        if named or _POINTER_TYPE.search(head):
            raise Blocked(node, "the type of this pointer to the kernel would have to change too")
