"""Which launches are a kernel's, and which of the old ones each new one stands for."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from kernpatch.analysis.kernels import kernels_in
from kernpatch.analysis.launches import (
    Launch,
    launches_of,
)
from kernpatch.model.source import encode
from kernpatch.syntax.project import Project
from kernpatch.validate.cuda.types import KernelRef, Parameter, is_retemplated, plain_name, template_arguments
from kernpatch.validate.select.arms import (
    stand_for,
)
from kernpatch.validate.select.shapes import in_common_sizes
from kernpatch.validate.select.sites import INDEX, Site, caller, launcher, signature

_FLOATS = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


@dataclass(frozen=True)
class Callee:
    """One version of a kernel."""

    project: Project
    path: str  # the file that defines it
    ref: KernelRef
    parameters: Callable[
        [], Sequence[Parameter] | None
    ]  # as compiled; they tell overloads and deduced types apart


def sites_of(old: Callee, new: Callee) -> list[Site]:
    """The changed ones come first."""
    with INDEX:
        pairs = _pair(_launches(old), _launches(new))
        sites = [replace(site, retemplated=is_retemplated(old.ref, new.ref)) for site in pairs]
        sites = [_related(site) if site.changed or site.asks_otherwise else site for site in sites]
        return sorted(sites, key=lambda site: not site.changed)


def _related(site: Site) -> Site:
    before, after = in_common_sizes(site.before, site.after)
    return replace(site, before=before, after=after)


def recounted(old: Callee, new: Callee) -> str | None:
    """A host function that still launches the kernel, but at more or fewer places."""
    with INDEX:
        before, after = _launches(old), _launches(new)
        branched = {caller(site.after) for site in _branched(before, after)}
        then, now = map(_counts, (before, after))
    # A new overload of the function has launches of its own.
    for it in (it for it in now if it not in branched and Counter(then.get(it, ())) - Counter(now[it])):
        return f"`{it[1]}` launches it at {sum(now[it])} places, not {sum(then[it])}"
    return None


def _counts(launches: Sequence[Launch]) -> dict[tuple[str, str | None], list[int]]:
    """For each name of a host function, how many of them each of its overloads makes."""
    found: dict[tuple[str, str | None], list[int]] = {}
    places = Counter((caller(it), (function := launcher(it)) and function.node.start) for it in launches)
    for (host, _), count in places.items():
        found.setdefault(host, []).append(count)
    return found


def _launches(callee: Callee) -> list[Launch]:
    project, path, ref = callee.project, callee.path, callee.ref
    name = plain_name(ref)
    kernels = [kernel for kernel in kernels_in(project, path) if kernel.name == name]
    kernel = next(iter(kernels), None)
    found = launches_of(project, kernel or name)
    if (kernels[1:] or ("<" in ref.name and found[1:])) and (parameters := callee.parameters()):
        defaults = any(it.default for each in kernels for it in each.parameters)
        found = [launch for launch in found if _may_call(launch, parameters, defaults)] or found
    # Samples and benchmarks define one name in many files; a file's own launches are then the ones meant.
    own = [launch for launch in found if launch.document.path in (path, ref.path)]
    if kernel is None and own:
        found = own
    wanted = template_arguments(ref.name)
    fitting = [launch for launch in found if not any(map(_excludes, launch.template_arguments, wanted))]
    for place, argument in enumerate(wanted):
        # Where launches spell out an enum's members, each is for its own instantiation.
        named = {it: _member(it, place) for it in fitting}
        if (member := argument.rpartition("::")[2]) in named.values():
            fitting = [it for it in fitting if named[it] in (None, member)]
        # So is each that names a functor.
        classes = {it: _head(it.template_arguments[place]) for it in fitting if it.template_arguments[place:]}
        if _head(argument) in classes.values():
            others = {it for it in {*classes.values()} - {_head(argument)} if _is_class(project, it)}
            fitting = [it for it in fitting if classes.get(it) not in others]
    return sorted(fitting, key=lambda launch: (launch not in own, not launch.certain))


def _may_call(launch: Launch, parameters: Sequence[Parameter], defaults: bool) -> bool:
    """Whether overload resolution can take it there, by the number of arguments and their kinds of float."""
    arguments = launch.arguments
    if arguments is None or not launch.is_checked:
        return True
    if len(arguments) > len(parameters) or (len(arguments) < len(parameters) and not defaults):
        return False
    for argument, parameter in zip(arguments, parameters, strict=False):
        given = _FLOATS.get(argument.type.scalar or "") if argument.type and argument.type.pointer else None
        taken = parameter.type.element.dtype if parameter.type.element else None
        if given and taken and given != taken:
            return False
    return True


def _head(type_: str) -> str:
    return type_.partition("<")[0].rpartition("::")[2].strip()


def _is_class(project: Project, name: str) -> bool:
    defined = re.compile(rb"\b(?:struct|class)\s+%s\s*[{:]" % re.escape(encode(name)))
    return name.isidentifier() and any(defined.search(it.data) for it in project.sources(name))


def _member(launch: Launch, place: int) -> str | None:
    written = launch.template_arguments[place:][:1]
    return written[0].rpartition("::")[2] if written and place in launch.enum_places else None


def _excludes(written: str, wanted: str) -> bool:
    """Whether a site's template argument is a literal other than the one wanted."""
    literals = [{"true": "1", "false": "0"}.get(text, text.rstrip("uUlL")) for text in (written, wanted)]
    if all(text.isdigit() for text in literals):
        return literals[0] != literals[1]
    return written != wanted and {written, wanted} <= {"float", "double", "int"}


def _branched(old: Sequence[Launch], new: Sequence[Launch]) -> Iterator[Site]:
    """Where a function's one launch became the arms of a choice, or the reverse, each arm is paired with it."""
    for host in dict.fromkeys(map(caller, new)):
        then, now = ([it for it in side if caller(it) == host] for side in (old, new))
        few, several = sorted((then, now), key=len)
        if len(few) == 1 < len(several) and stand_for(several, few[0]):
            yield from (Site(before, after, branched=True) for before in then for after in now)


def _pair(old: Sequence[Launch], new: Sequence[Launch]) -> Iterator[Site]:
    """A site is another function's only if its own is new, as when it moved into a helper."""
    yield from (branched := list(_branched(old, new)))
    taken = {launch for site in branched for launch in (site.before, site.after)}
    unmatched, callers = [it for it in old if it not in taken], set(map(caller, old))
    changed = []
    for launch in (it for it in new if it not in taken):
        near = (it for it in unmatched if caller(it) == caller(launch) or caller(launch) not in callers)
        twin = next((other for other in near if signature(other) == signature(launch)), None)
        if twin is None:
            changed.append(launch)
        else:
            unmatched.remove(twin)
            yield Site(twin, launch)
    for launch in sorted(changed, key=lambda it: caller(it) not in callers):
        earlier = min(
            unmatched,
            key=lambda it: (caller(it) != caller(launch), it.document.path != launch.document.path),
            default=launch,
        )
        if earlier is not launch:
            unmatched.remove(earlier)
        yield Site(earlier, launch)
