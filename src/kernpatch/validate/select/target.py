"""Which kernels a validation is about: those that specs name, and those that the change reaches."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kernpatch.analysis.kernels import kernels_in
from kernpatch.analysis.launches import Value, launches_of, untraced_uses
from kernpatch.model.errors import OptionError, Unavailable, did_you_mean
from kernpatch.model.source import encode
from kernpatch.preprocess.includes import includers
from kernpatch.preprocess.tokens import Line
from kernpatch.recipe.spec import Entry, Spec, architecture
from kernpatch.validate.cases.program import VERSIONS, Version
from kernpatch.validate.cuda import (
    Binary,
    Builder,
    BuildError,
    BuildOptions,
    KernelRef,
)
from kernpatch.validate.cuda.configurations import Configuration
from kernpatch.validate.cuda.flags import for_architecture
from kernpatch.validate.cuda.instances import bound, takes_only_elements
from kernpatch.validate.cuda.mangling import demangled
from kernpatch.validate.cuda.types import Parameter, is_retemplated, plain_name
from kernpatch.validate.lazy import lazy
from kernpatch.validate.recorded.files import Stored
from kernpatch.validate.select.afar import afar
from kernpatch.validate.select.compare import Result, attempt, changes, outline
from kernpatch.validate.select.foreign import foreign
from kernpatch.validate.select.matching import Callee, recounted, sites_of
from kernpatch.validate.select.reach import Candidate, survey
from kernpatch.validate.select.reached import Reach, Reached, Unreached
from kernpatch.validate.select.relaunched import relaunched
from kernpatch.validate.select.retouched import retouched
from kernpatch.validate.select.sites import Site, is_resized, launcher
from kernpatch.validate.select.subject import Change, Subject, blaming


@dataclass(frozen=True)
class Target(Subject):
    """One CUDA kernel, or one instantiation of a template: one row of the report."""

    known: Reached | None = None
    bare: bool = False  # the spec gives only how to compile it and what to allow
    candidate: Candidate | None = None  # `known` is then what is known before it is compiled
    whole: Sequence[Sequence[Value]] = ()  # for each site, the sizes that are taken to have no rest

    @lazy
    def reached(self) -> Reached:
        change = self.change
        if self.candidate:
            return self.candidate.result.reached
        return self.known or changes(change.before, change.after, self.ref, self.options, change.paths)

    @lazy
    def outline(self) -> Reached:
        """Where it stands, and whether it is new. That takes no compile."""
        return self.known or outline(self.change.before, self.change.after, self.ref, self.options)

    @property
    def before_ref(self) -> KernelRef:
        """Another instantiation, where the change is to the template arguments of a launch."""
        return (self.known and self.known.before_ref) or self.ref

    @property
    def host_changed(self) -> bool:
        sources = (self.change.after.project.snapshot.source(path) for path in self.change.paths)
        moved = self.reached.launch_changed or self.before_ref != self.ref
        return moved or any(source and source.language != "cuda" for source in sources)

    @lazy
    def sites(self) -> list[Site]:
        sites = sites_of(self._callee("before" if self.host_changed else "after"), self._callee("after"))
        if not self.host_changed and self.reached.status == "changed" and any(map(self._is_edited, sites)):
            # The original's host may have refused other sizes.
            paired = sites_of(self._callee("before"), self._callee("after"))
            alike = not any(it.changed or it.guarded_otherwise or it.asks_otherwise for it in paired)
            sites = paired if alike else sites
        for index, facts in enumerate(self.whole):
            before = sites[index].before
            sites[index] = replace(sites[index], before=replace(before, facts=(*before.facts, *facts)))
        edited, project = self.reached.edited_after, self.change.after.project
        return [replace(it, resized=is_resized(it.after, edited, project)) for it in sites]

    def _is_edited(self, site: Site) -> bool:
        function = launcher(site.after)
        if function is None or (path := function.node.document.path) not in self.change.paths:
            return False
        return encode(function.node.text) not in (self.change.before.project.snapshot.read(path) or b"")

    def _callee(self, version: Version) -> Callee:
        builder, ref = self.version(version)

        def parameters() -> Sequence[Parameter] | None:
            binary = attempt(builder.build, ref, self.options)
            return binary.parameters if binary else None

        return Callee(builder.project, self.reached.defined_in, ref, parameters)

    def version(self, version: Version) -> tuple[Builder, KernelRef]:
        return (self.change.before, self.before_ref) if version == "before" else (self.change.after, self.ref)

    def build(self, version: Version, twin: bool = False, machine_code: bool = True) -> Binary | BuildError:
        builder, ref = self.version(version)
        if version == "before" and self.known and self.known.status == "new":
            return BuildError("missing", f"the original has no `{ref.name}`")
        try:
            return builder.build(ref, self.options, twin=twin, machine_code=machine_code)
        except BuildError as error:
            if error.kind == "toolchain":
                raise Unavailable(error.message) from None
            return error

    def source(self, version: Version) -> str:
        builder, ref = self.version(version)
        return builder.source(ref, self.options)

    @lazy
    def _recordings(self) -> list[Stored]:
        refs = dict.fromkeys((self.before_ref, self.ref))
        files = self.outline.defined_in, *(it.path for it in refs)
        named = {id(it): it for ref in refs for it in self.change.recordings_of(plain_name(ref), *files)}
        built = (self.build(it) for it in VERSIONS if named)
        instances = {demangled(it.entry) for it in built if isinstance(it, Binary)}
        return [it for it in named.values() if it.recording.instance in instances and not it.recording.triton]

    @property
    def recordings(self) -> Sequence[Stored]:
        return self._recordings if self.change.recordings else ()

    @property
    def has_unseen_launch(self) -> bool:
        if not self.host_changed or self.sites:
            return False
        sources = filter(None, map(self.change.after.project.snapshot.source, self.change.paths))
        hosts = (
            it
            for it in sources
            if it.language != "cuda" and self.change.before.project.snapshot.read(it.path)
        )
        return self.reached.launch_changed or any(encode(plain_name(self.ref)) in it.data for it in hosts)

    def template_values(self, version: Version) -> Mapping[str, str]:
        builder, ref = self.version(version)
        return bound(builder.cut(ref, self.options)[1].kernel, ref.name.removeprefix(ref.base))

    @property
    def guessed_elements(self) -> bool:
        """Nothing instantiates it, but all that had to be guessed is what its buffers hold."""
        cut = attempt(self.change.after.cut, self.ref, self.options) if self.reached.guessed else None
        return cut is not None and takes_only_elements(cut[1].kernel)

    @property
    def is_dead(self) -> bool:
        """A template that no build can instantiate: its file launches other kernels, and nothing else names it."""
        project, path, name = self.change.after.project, self.reached.defined_in, plain_name(self.ref)
        data, word = project.snapshot.read(path) or b"", rb"\b%s\b" % re.escape(encode(name))
        if not (self.reached.guessed and path.endswith(".cu") and b"<<<" in data) or includers(project, path):
            return False
        return sum(len(re.findall(word, it.data)) for it in project.sources(name)) == 1

    @property
    def obscure_launch(self) -> str | None:
        if self.reached.launch_changed and not self.sites:
            return "its launch changed in a way that is not understood"
        projects = self.change.before.project, self.change.after.project
        guarded = (it for it in self.sites if it.guarded_otherwise)
        if site := next((it for it in guarded if not it.yields_to_new_kernels(*projects)), None):
            return f"the launch at {site.place} is made under another condition, which no run can judge"
        if site := next((it for it in self.sites if it.repeated_otherwise(self.reached.refed)), None):
            return f"the launch at {site.place} is repeated in another way, which no run can judge"
        if site := next((it for it in self.sites if it.asks_otherwise), None):
            return f"the launch at {site.place} reads a value from another place, which no run can judge"
        for site in self.sites if self.host_changed else ():
            if site.narrows(self._callee("after").parameters() or ()):
                return f"the launch at {site.place} passes a value through a narrower integer, which it may not fit"
        if self.host_changed and (count := recounted(self._callee("before"), self._callee("after"))):
            return f"{count}, which no run can judge"
        for site in self.sites if self.reached.refed else ():
            if opaque := site.free_in_its_shape(self.reached.refed):
                return f"the launch at {site.place} computes `{min(opaque)}` in another way, which is not understood"
        return None

    @property
    def still_launched(self) -> bool:
        return bool(launches_of(self.change.after.project, plain_name(self.ref)))

    @property
    def was_never_launched(self) -> bool:
        """Whether it is launched now, and every launch of the original is for another instantiation."""
        name = plain_name(self.before_ref)
        if not self.sites or any(it.before is not it.after for it in self.sites):
            return False
        project = self.change.before.project
        kernels = [it for it in kernels_in(project, self.reached.defined_in) if it.name == name]
        traced = bool(kernels) and not any(untraced_uses(project, it) for it in kernels)
        return traced and "<" in self.before_ref.name and any(launches_of(project, it) for it in kernels)

    def gave_way_to(self, added: Sequence["Target"]) -> bool:
        """Whether a new kernel may do the work of this removed one: in its file, or for a host function that stays."""
        if not added or any(it.outline.defined_in == self.reached.defined_in for it in added):
            return bool(added)
        hosts = [launcher(it) for it in launches_of(self.change.before.project, plain_name(self.ref))]
        after = self.change.after.project
        return not hosts or any(it is None or any(after.sources(it.name.rpartition("::")[2])) for it in hosts)

    @property
    def entry(self) -> Entry:
        if self.spec and not self.bare:
            return self.spec.entry
        keys = ("include_dirs", "defines", "flags", "arch", "allow") if self.spec else ()
        kept = {key: getattr(self.spec.entry, key) for key in keys if self.spec}
        if self.known and not self.spec:
            kept = {"defines": list(self.known.configuration.defines), "arch": self.known.configuration.arch}
        return Entry(kernel=self.ref.name, file=self.ref.path, **kept)


@dataclass(frozen=True)
class Selection:
    stated: Sequence[Target]
    others: Sequence[Target] = ()
    device_lines: Mapping[Line, str] = field(default_factory=dict)  # changed, with why no kernel may hold one
    foreign: Sequence[Unreached] = ()
    named: Sequence[Result] = ()  # of the candidates that a spec answers for


Reading = Callable[[int, int, str], None]  # files done, their total, and the next


def select(change: Change, specs: Sequence[Spec], options: BuildOptions, progress: Reading) -> Selection:
    """The kernels that `specs` name, and all others that the change reaches."""
    stated = [target for spec in specs for target in named(change, spec, options)]
    return with_unnamed(change, options, stated, progress) if change.paths else Selection(stated)


def named(change: Change, spec: Spec, options: BuildOptions) -> list[Target]:
    """Raises `RecipeError` for a kernel that neither version has."""
    entry = spec.entry
    defines = entry.defines
    if isinstance(defines, dict):
        defines = [name if value is None else f"{name}={value}" for name, value in defines.items()]
    options = BuildOptions(
        (*entry.include_dirs, *options.include_dirs),
        (*options.defines, *defines),
        tuple(entry.flags),
        options.arch,
    )
    options = for_architecture(options, architecture(entry.arch)) if entry.arch else options
    with blaming(spec):
        ref = KernelRef(_file(change, entry), entry.kernel.strip())
        problem = ""
        for builder in (change.after, change.before):
            try:
                return [Target(change, it, options, spec) for it in builder.instances(ref, options) or [ref]]
            except BuildError as error:
                if error.kind != "missing":
                    return [Target(change, ref, options, spec)]  # building it will say what is wrong
                problem = problem or error.message
        raise OptionError(problem)


def _file(change: Change, entry: Entry) -> str:
    snapshots = (change.after.project.snapshot, change.before.project.snapshot)
    if entry.file is not None:
        path = entry.file.replace("\\", "/").removeprefix("./")
        if all(snapshot.read(path) is None for snapshot in snapshots):
            raise OptionError(
                f"there is no file `{path}` under the root{did_you_mean(path, snapshots[0].paths)}"
            )
        return path
    files = change.after.find(entry.kernel) or change.before.find(entry.kernel)
    if not files:
        base = KernelRef("", entry.kernel).base
        raise OptionError(f"no file has the kernel `{base}`{did_you_mean(base, change.after.names())}")
    edited = [path for path in files if path in change.paths]
    if len(edited or files) > 1:
        raise OptionError(f"several files have this kernel; choose one with `file`: {', '.join(files[:6])}")
    return (edited or files)[0]


def with_unnamed(
    change: Change, options: BuildOptions, taken: Sequence[Target], progress: Reading
) -> Selection:
    """With the kernels that the change reaches and no spec names, and the changed code that is in no kernel."""
    found = survey(change.before, change.after, change.paths, options, progress)
    targets = [
        Target(change, it.reached.ref, options, known=it.reached, candidate=it) for it in found.candidates
    ]
    targets = as_recorded(targets)
    for kernel in relaunched(change.before.project, change.after.project, change.paths):
        ref = KernelRef(kernel.document.path, kernel.qualified)
        try:
            targets += [Target(change, it, options) for it in change.after.instances(ref, options)]
        except BuildError:
            targets.append(Target(change, ref, options))
    if not (taken or targets or found.device_lines):
        same = retouched(change.before, change.after, change.paths, options)
        targets = [Target(change, it.ref, options, known=it) for it in same]
    renamed = {_identity(it): it for it in targets if it.before_ref != it.ref}

    def with_original(target: Target) -> Target:
        other = renamed.get(_identity(target))
        if other and (target.reached.status == "new" or is_retemplated(other.before_ref, other.ref)):
            return replace(target, known=other.reached)
        return target

    taken = list(map(with_original, taken))
    stated = {_identity(target) for target in taken}
    fresh: dict[object, Target] = {}
    for target in (it for it in targets if _identity(it) not in stated):
        # One kernel may take the place of several instantiations, and is compared with each.
        key = _identity(target), target.before_ref if is_retemplated(target.before_ref, target.ref) else None
        first = fresh.setdefault(key, target)
        if first.candidate and not target.candidate:
            fresh[key] = replace(first, candidate=replace(first.candidate, relaunched=True))
    # A spec's `defines` or template arguments may compile what the default ones do not.
    compiled = {it.line for target in taken for it in (*target.reached.after, *target.reached.before)}
    return Selection(
        taken,
        list(fresh.values()),
        {line: reason for line, reason in found.device_lines.items() if line not in compiled},
        [
            *foreign(change.before.project, change.after.project, change.paths),
            *afar(change.before, change.after, change.paths, options),
        ],
        [it.candidate.result for it in targets if it.candidate and _identity(it) in stated],
    )


def as_recorded(targets: Sequence[Target]) -> list[Target]:
    """A template is also judged in the instantiations that were recorded, which its sources may not show."""
    found: list[Target] = []
    for target in targets:
        change, known = target.change, target.known
        stored = change.recordings_of(plain_name(target.ref), known.defined_in) if known else ()
        shown = [it for it in targets if stored and it.known and not it.known.guessed]
        refs = dict.fromkeys(
            KernelRef(target.ref.path, it.recording.kernel) for it in stored if not _is_among(it, shown)
        )
        found += [_instance(target, it) for it in refs if all(it.name != other.ref.name for other in found)]
        found += [target] * (target.ref not in refs)
    return found


def _is_among(stored: Stored, targets: Sequence[Target]) -> bool:
    """A type has several spellings, which only a compile tells to be one."""
    name = stored.recording.kernel
    kin = [it for it in targets if plain_name(it.ref) == plain_name(KernelRef("", name))]
    return any(it.ref.name == name for it in kin) or any(own is stored for it in kin for own in it.recordings)


def _instance(guess: Target, ref: KernelRef) -> Target:
    assert guess.known
    known = replace(guess.known, ref=ref, guessed=False)
    return replace(
        guess, ref=ref, known=known, candidate=guess.candidate and replace(guess.candidate, reached=known)
    )


def in_another_build(
    change: Change, options: BuildOptions, found: Reach, taken: Sequence[Target]
) -> list[Target]:
    """The kernels of `found` that the default build does not have, and that no spec names."""
    others = (it for it in found.kernels if it.configuration != Configuration())
    return unnamed(
        [Target(change, it.ref, it.configuration.applied(options), known=it) for it in others], taken
    )


def unnamed(targets: Sequence[Target], taken: Sequence[Target]) -> list[Target]:
    stated = set(map(_identity, taken))
    return [it for it in targets if _identity(it) not in stated]


def _identity(target: Target) -> tuple[str, str]:
    """`half` and `__half` are one type."""
    return target.outline.defined_in, re.sub(r"\s+|\b(?:__nv_|nv_|__)", "", target.ref.name)
