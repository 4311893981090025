"""A Triton kernel with the types and constexprs of its recorded launches."""

import ast
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

from kernpatch.recipe.spec import Entry
from kernpatch.validate.cases.program import VERSIONS, Version
from kernpatch.validate.cuda import BuildOptions, KernelRef
from kernpatch.validate.recorded.files import Constant, Recording, Stored, set_aside
from kernpatch.validate.select.jitted import Jitted
from kernpatch.validate.select.sites import Site
from kernpatch.validate.select.specialised import JitSubject
from kernpatch.validate.triton.types import Argument, Signature, TypeName


@dataclass(frozen=True, kw_only=True)
class Replayed(JitSubject):
    compiled_with: Signature
    stored: Sequence[Stored] = ()

    def signature(self, version: Version) -> Signature:
        return self.compiled_with

    @property
    def recordings(self) -> Sequence[Stored]:
        return self.stored

    @property
    def entry(self) -> Entry:
        return Entry(kernel=self.ref.name, file=self.ref.path)

    @property
    def sites(self) -> list[Site]:
        return []

    @property
    def host_changed(self) -> bool:
        return False

    @property
    def obscure_launch(self) -> str | None:
        return None

    @property
    def label(self) -> str:
        own = self.compiled_with
        types = dict.fromkeys(it.dtype for it in own.arguments if it.pointer and "float" in it.dtype)
        constexprs = [f"{name}={it}" for name, it in own.constexprs if "stride" not in name.lower()]
        return ", ".join([*types, *constexprs[-4:]]) or "as recorded"


def replayed(kernel: Jitted, signature: Signature, stored: Sequence[Stored] = ()) -> Replayed:
    ref = KernelRef(kernel.latest.module.path, kernel.name)
    return Replayed(kernel.change, ref, BuildOptions(), kernel=kernel, compiled_with=signature, stored=stored)


def as_recorded(kernel: Jitted) -> tuple[list[Replayed], list[str]]:
    """One for each signature, and why recordings were set aside."""
    groups: dict[str, tuple[Signature, list[Stored]]] = {}
    reasons = []
    for stored in _stored(kernel):
        signature = signature_of(stored.recording)
        if reason := _misfit(kernel, signature):
            reasons.append(reason)
        else:
            groups.setdefault(repr(signature), (signature, []))[1].append(stored)
    notes = [set_aside(reasons.count(it), it) for it in dict.fromkeys(reasons)]
    return [replayed(kernel, *it) for it in groups.values()], notes


def _stored(kernel: Jitted) -> list[Stored]:
    versions = [kernel.version(it) for it in VERSIONS]
    named = {
        id(it): it
        for own in versions
        for it in kernel.change.recordings_of(own.node.name, *(it.module.path for it in versions))
        if it.recording.triton
    }
    return list(named.values())


def recorded_constants(kernel: Jitted) -> tuple[tuple[str, Any], ...]:
    """The globals that only running its module gives, unless the change may have touched them."""
    found = {name: it for stored in _stored(kernel) for name, it in signature_of(stored.recording).constants}
    return () if _stale(kernel, found.keys()) else tuple(found.items())


def _stale(kernel: Jitted, names: Set[str]) -> str | None:
    if changed := kernel.changed_constants.intersection(names):
        return f"`{min(changed)}` may have changed, and its value is recorded for one version alone"
    return None


def _misfit(kernel: Jitted, signature: Signature) -> str | None:
    old, new = (kernel.version(it) for it in VERSIONS)
    names = {*(it.name for it in signature.arguments), *(name for name, _ in signature.constexprs)}
    if {it.arg for it in new.parameters} != names or ast.dump(old.node.args) != ast.dump(new.node.args):
        return "the versions do not both have the recorded parameters"
    if kernel.before and kernel.host_changed:
        return "the host code that launches it changed, so that they hold for one version alone"
    return _stale(kernel, dict(signature.constants).keys())


def signature_of(recording: Recording) -> Signature:
    made = recording.triton
    assert made
    arguments = (
        Argument(name, it.lstrip("*"), it[0] == "*", name in made.aligned)
        for name, it in recording.types.items()
    )
    constexprs, constants = (
        tuple((name, value_of(it)) for name, it in own.items()) for own in (made.constexprs, made.constants)
    )
    return Signature(tuple(arguments), constexprs, made.num_warps, made.num_stages, constants)


def value_of(constant: Constant) -> Any:
    if constant.items is not None:
        return tuple(map(value_of, constant.items))
    if constant.special:
        return float(constant.special)
    return TypeName(constant.dtype) if constant.dtype else constant.value
