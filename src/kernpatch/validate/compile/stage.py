"""Build both versions of a kernel, pair their parameters, and find what differs."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from functools import cache, partial

from kernpatch.recipe.spec import Entry, LaunchKeys
from kernpatch.validate.backends.protocol import MAX_SHARED
from kernpatch.validate.cases.layout import Slot, Unplannable
from kernpatch.validate.cases.machine import Machine
from kernpatch.validate.cases.program import VERSIONS, Program, Version
from kernpatch.validate.compile import pairing
from kernpatch.validate.compile.broken import own_error
from kernpatch.validate.compile.edit import Edit, edit_of
from kernpatch.validate.compile.narrowing import indexes_in_32_bits
from kernpatch.validate.compile.opting import shared_limit
from kernpatch.validate.compile.symbols import renamed_symbols
from kernpatch.validate.cuda import Binary, BuildError, same_code
from kernpatch.validate.cuda.compile import Compiler
from kernpatch.validate.cuda.source.unit import Cut
from kernpatch.validate.cuda.types import plain_name
from kernpatch.validate.observation import Observation
from kernpatch.validate.select.specialised import JitSubject
from kernpatch.validate.select.subject import Subject
from kernpatch.validate.select.target import Target
from kernpatch.validate.triton.uses import Uses

_LARGE = 4000  # lines of PTX
_REMOVED = re.compile(r'"(multi_grid_group|this_multi_grid)"')  # from CUDA 13


@dataclass(frozen=True)
class Compiled:
    """With no original to compare with, or with the same code, `before` is `after`."""

    target: Subject
    before: Program
    after: Program
    renames: Mapping[Version, Mapping[str, str]]  # of each version's parameters
    twins: Mapping[Version, Callable[[], Program | BuildError]] = field(
        default_factory=dict
    )  # built while the next stage works
    edit: Edit | None = None
    alone: Observation | None = None  # why there is no original
    relaunched: bool = False  # a launch site gives it something else than it did
    paired_by_site: bool = (
        True  # False if a spec's names hide that the host now passes its arguments otherwise
    )

    @property
    def unchanged(self) -> bool:
        """The same code, launched in the same way."""
        return self.before is self.after and not self.relaunched

    @property
    def spares_twins(self) -> bool:
        """Twins take as long to build as the kernel, and show nothing while the same arithmetic gives the same bits."""
        inferred = isinstance(self.target, Target) and not (self.target.spec or self.target.audited)
        return inferred and (self.edit is None or self.edit.same_arithmetic or self.edit.integral)

    @property
    def is_large(self) -> bool:
        """So that its twins wait until there is a case to run them on."""
        return self.after.binary.ptx.count("\n") > _LARGE

    @property
    def runs(self) -> bool:
        """Whether its verdict takes a run."""
        return has_claims(self.target.entry) or (
            self.alone.kind == "new" if self.alone else not self.unchanged
        )


def has_claims(entry: Entry) -> bool:
    return any(case.expect or case.reference for case in (entry, *entry.cases))


def layers(entry: Entry) -> Sequence[LaunchKeys]:
    cases = (entry, *entry.cases)
    return [*cases, *(case.before for case in cases if case.before)]


def compile_kernel(target: Subject, machine: Machine, pool: Executor) -> Compiled | Observation:
    """An observation if there is nothing to run. The twins and the CPU's code are begun in `pool`."""
    compiled = compare_versions(target, pool)
    if isinstance(compiled, Observation):
        return compiled
    if not (compiled.runs or target.audited):
        return compiled
    for program in dict.fromkeys((compiled.before, compiled.after)):
        pool.submit(machine.prepare, program)
    wanted = VERSIONS[bool(compiled.alone) :]
    if isinstance(target, JitSubject) and compiled.is_large:
        # Such a twin takes longer than the runs, and adds little where the arithmetic has passed as it is.
        spared = target.follows and compiled.edit and compiled.edit.same_arithmetic
        later = {it: partial(_twin, compiled, it, False) for it in wanted if not spared}
        return replace(compiled, twins={"before": later["after"], **later} if later else {})

    @cache
    def begun() -> dict[Version, Future[Program | BuildError]]:
        return {it: pool.submit(_twin, compiled, it, machine.on_gpu) for it in wanted}

    if not (compiled.spares_twins or compiled.is_large):
        begun()
    twins = {it: partial(lambda version: begun()[version].result(), it) for it in wanted}
    return replace(compiled, twins={"before": twins["after"], **twins})


def compare_versions(target: Subject, pool: Executor) -> Compiled | Observation:
    old, new = pool.map(target.build, VERSIONS)
    if isinstance(new, BuildError):
        if new.kind == "missing":
            return Observation("unrunnable", f"the patch removes it: {new}")
        if isinstance(old, BuildError):
            if (
                old.kind == "missing"
                and isinstance(target, Target)
                and (slip := own_error(target, "after", new))
            ):
                return Observation("fault", f"no build can compile the new kernel: {slip}")
            return Observation("unrunnable", f"it does not compile here: {new}")
        if excuse := _excuse(target, new):
            return Observation("unrunnable", f"{excuse}: {new}")
        return Observation("fault", f"the patched kernel does not compile: {new}")
    if not isinstance(old, BuildError) and (names := _dropped(target, "after") - _dropped(target, "before")):
        return Observation(
            "fault", f"the patched kernel starts to call `{min(names)}`, which CUDA 12 dropped"
        )
    try:
        compiled = _paired(target, old, new)
    except Unplannable as problem:
        same = not isinstance(old, BuildError) and same_code(old, new) and old.parameters == new.parameters
        if same and not (target.spec or target.audited or _relaunched(target)):
            return Observation("same")  # it need not run, so it needs no arguments
        return Observation("unrunnable", str(problem))
    if compiled.before is compiled.after or target.audited:
        return compiled
    programs: dict[Version, Program] = {"before": compiled.before, "after": compiled.after}
    edit = edit_of(programs, {"before": target.reached.edited_before, "after": target.reached.edited_after})
    if isinstance(target, Target):
        edit = replace(edit, in_32_bits=indexes_in_32_bits(target.source("before"), compiled.before))
    before, after = (replace(programs[it], instruments=edit.instruments[it]) for it in VERSIONS)
    return replace(compiled, before=before, after=after, edit=edit)


def _excuse(target: Subject, error: BuildError) -> str | None:
    """Why the patch may not be to blame for an error that the original does not have."""
    if not isinstance(target, Target):
        return "the patched kernel cannot be built here" if error.kind == "headers" else None
    if target.guessed_elements and "half" in target.ref.name.partition("<")[2]:
        return "its type is a guess, and the patch does not compile with it"
    if removed := _REMOVED.search(error.message.partition("\n")[0]):
        return f"the patch needs an older CUDA, which has `{removed[1]}`"
    if error.kind == "headers" and not _names_what_was_there(target, error):
        return "the patch may need a header that is not here"
    return None


def _dropped(target: Subject, version: Version) -> set[str]:
    return _source(target, version)[1].dropped if isinstance(target, Target) else set()


def _source(target: Target, version: Version) -> tuple[Compiler, Cut]:
    builder, ref = target.version(version)
    return builder.compiled(ref, target.options)[:2]


def _names_what_was_there(target: Target, error: BuildError) -> bool:
    """Whether the unknown name is one that the original has, and compiles with."""
    builder, ref = target.version("before")
    names = re.findall(r'"(?:\w+::)*(\w+)"', error.message.partition("\n")[0])
    return bool(names) and names[-1] in builder.cut(ref, target.options)[1].uses


def _relaunched(target: Subject) -> bool:
    return target.host_changed and any(site.changed for site in target.sites)


def _twin(compiled: Compiled, version: Version, on_gpu: bool) -> Program | BuildError:
    target, names = compiled.target, compiled.renames.get(version, {})
    built = target.build(version, twin=True, machine_code=on_gpu)
    if isinstance(built, BuildError) and on_gpu:  # its shared arrays may fit only the CPU
        built = target.build(version, twin=True, machine_code=False)
    return built if isinstance(built, BuildError) else Program(built, flat=compiled.after.flat).renamed(names)


def _paired(target: Subject, old: Binary | BuildError, new: Binary) -> Compiled:
    after = _program(target, "after", new)
    if isinstance(old, BuildError):
        return Compiled(target, after, after, {}, alone=_without_original(target, old))
    if target.host_changed and target.sites and all(it.retemplated and it.unasked for it in target.sites):
        reason = "only a new parameter of the host asks for this instantiation"
        return Compiled(target, after, after, {}, alone=Observation("new", reason))
    before = _program(target, "before", old)
    relaunched = _relaunched(target)
    stated = {name.partition(".")[0] for layer in layers(target.entry) for name in layer.args}
    # Sites are read only where they can matter: they cost more than a compile.
    moved = relaunched or list(before.slots) != list(after.slots)
    symbols: dict[str, str] = {}
    if isinstance(target, Target):
        symbols = renamed_symbols(before, after, *(_source(target, it)[0].unit for it in VERSIONS))
    names, by_site = (
        pairing.new_names(before, after, target.sites if moved else (), it) | symbols for it in (stated, ())
    )
    renames: dict[Version, Mapping[str, str]] = {"after": names}
    if stated & names.keys():
        renames = {"before": {old: new for new, old in names.items()}}
    first, second = before.renamed(renames.get("before", {})), after.renamed(renames.get("after", {}))
    if flat := pairing.regrouped(first, second):
        first, second = replace(first, flat=flat), replace(second, flat=flat)
    if first.same_code(second) and first.shared_limit == second.shared_limit:
        first, renames = second, {"before": renames.get("after", {}), **renames}
    try:
        sites = target.sites if moved else ()
        pairing.check_paired(
            first,
            second,
            sites,
            stated,
            lambda it: _is_input(target, it) or pairing.is_scratch(it, first, sites),
        )
    except Unplannable as problem:
        if isinstance(target, Target) and target.was_never_launched:
            return Compiled(
                target, after, after, {}, alone=Observation("new", "nothing launched the original")
            )
        return Compiled(target, after, after, {}, alone=Observation("unrunnable", str(problem)))
    return Compiled(target, first, second, renames, relaunched=relaunched, paired_by_site=names == by_site)


def _without_original(target: Subject, error: BuildError) -> Observation:
    if error.kind == "missing":
        return Observation("new", "the kernel is new")
    if isinstance(target, Target) and (slip := own_error(target, "before", error)):
        return Observation("new", f"no build can have compiled the original: {slip}")
    return Observation("unrunnable", f"the original does not compile here: {error}")


def _is_input(target: Subject, slot: Slot) -> bool:
    if not isinstance(target, Target):
        return (
            isinstance(target, JitSubject) and slot.name not in Uses(target.kernel.version("before")).written
        )
    return pairing.only_read(target.change.before.project, target.reached.defined_in, target.before_ref, slot)


def _program(target: Subject, version: Version, binary: Binary) -> Program:
    program = Program(binary)
    _ = program.slots  # raises `Unplannable`
    if not (program.dynamic_shared and isinstance(target, Target)):
        return program
    builder, ref = target.version(version)
    launchers = {site.after.document.path for site in target.sites}
    # With no launch in sight, the opt-in may be out of sight too.
    return replace(
        program,
        shared_limit=shared_limit(builder.project, plain_name(ref), launchers) if launchers else MAX_SHARED,
    )
