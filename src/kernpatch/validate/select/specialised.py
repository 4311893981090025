"""A Triton kernel under one choice of types and constexprs, as the later stages take it."""

import ast
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from msgspec import structs

from kernpatch.analysis.launches import Argument, Launch, Value
from kernpatch.recipe.spec import Entry, LaunchKeys
from kernpatch.validate.cases.program import VERSIONS, Version
from kernpatch.validate.cuda import Binary, BuildError
from kernpatch.validate.lazy import lazy
from kernpatch.validate.select.jitted import Jitted
from kernpatch.validate.select.reached import ChangedLine, Reached
from kernpatch.validate.select.sites import Site
from kernpatch.validate.select.subject import Subject
from kernpatch.validate.triton import builder
from kernpatch.validate.triton.places import Statement
from kernpatch.validate.triton.types import Signature
from kernpatch.validate.triton.variant import Form, Variant


@dataclass(frozen=True, kw_only=True)
class JitSite(Site):
    """Its formulas are worked out already."""

    variant: Variant

    @property
    def changed(self) -> bool:
        return self.variant.before.launch != self.variant.after.launch


@dataclass(frozen=True, kw_only=True)
class JitSubject(Subject):
    kernel: Jitted
    built: dict[object, Binary | BuildError] = field(default_factory=dict)

    @abstractmethod
    def signature(self, version: Version) -> Signature: ...

    def build(self, version: Version, twin: bool = False, machine_code: bool = True) -> Binary | BuildError:
        if version == "before" and not self.kernel.before:
            return BuildError("missing", f"the original has no `{self.ref.name}`")
        signature = self.signature(version)
        own: Version = "after" if self.kernel.same_code and not self.kernel.edited[version] else version
        key = own, repr(signature), twin
        if key not in self.built:
            self.built[key] = builder.build(self.kernel.version(own), signature, twin)
        return self.built[key]

    def unpatched(self) -> Self:
        kernel = replace(self.kernel, change=super().unpatched().change, after=self.kernel.before)
        return replace(self, kernel=kernel, built={})

    def holds(self, version: Version, statement: Statement) -> bool:
        """Whether these constexprs leave it in."""
        binary = self.build(version)
        return (
            isinstance(binary, Binary)
            and binary.tiling is not None
            and statement.block in binary.tiling.marks
        )

    def with_code(self, version: Version, statement: Statement) -> frozenset[tuple[str, int]]:
        binary = self.build(version)
        numbers = binary.lines.get(statement.path, ()) if isinstance(binary, Binary) else ()
        return frozenset((statement.path, it) for it in statement.lines if it in numbers)

    @lazy
    def reached(self) -> Reached:
        edited, line = self.kernel.edited, self.kernel.latest.node.lineno
        before, after = (
            tuple(
                ChangedLine((it.path, it.lines[0]), self.with_code(own, it))
                for it in edited[own]
                if self.holds(own, it)
            )
            for own in VERSIONS
        )
        known = Reached(
            self.ref,
            self.ref.path,
            line,
            "changed" if self.kernel.before else "new",
            after=after,
            before=before,
        )
        return replace(known, edited_before=_words(edited["before"]), edited_after=_words(edited["after"]))

    def source(self, version: Version) -> str:
        """With C's way to divide integers, which inference looks for."""
        return "\n".join(ast.unparse(it.node) for it in self.kernel.functions[version]).replace("//", "/")


@dataclass(frozen=True, kw_only=True)
class Specialised(JitSubject):
    variant: Variant
    stated: Entry  # the part of the spec that is left to say, once the kernel is compiled
    constants: tuple[tuple[str, Any], ...] = ()  # globals that only a recording gives

    def form(self, version: Version) -> Form:
        return self.variant.before if version == "before" else self.variant.after

    def signature(self, version: Version) -> Signature:
        return replace(self.form(version).signature, constants=self.constants)

    def unpatched(self) -> Self:
        return replace(super().unpatched(), variant=replace(self.variant, after=self.variant.before))

    @lazy
    def _entry(self) -> Entry:
        """A spec that gives the grid need not give what the compiler decides."""
        stated, tilings = self.stated, [getattr(self.build(it), "tiling", None) for it in VERSIONS]
        old, new = tilings[0] or tilings[1], tilings[1]
        if not (old and new) or all(it.grid is None for it in (stated, *stated.cases)):
            return stated
        before = stated.before
        if old.threads != new.threads:
            before = structs.replace(before or LaunchKeys(), block=old.threads)
        return structs.replace(stated, block=new.threads, shared=max(old.shared, new.shared), before=before)

    @property
    def entry(self) -> Entry:
        return self._entry

    @lazy
    def sites(self) -> list[Site]:
        if not isinstance(self.variant.after.sighting.node, ast.Call):
            return []
        return [JitSite(self._launch("before"), self._launch("after"), variant=self.variant)]

    def _launch(self, version: Version) -> Launch:
        form = self.form(version)
        call, document = form.sighting.node, self.kernel.project(version).document(form.sighting.module.path)
        assert document and isinstance(call, ast.Call)
        starts = document.source.line_starts  # a caller of ours stands past the file's end
        place = self.kernel.functions[version][1].node if call.lineno > len(starts) else call
        node = document.node_at(starts[place.lineno - 1] + place.col_offset)
        arguments = tuple(
            Argument(None, source=form.tensors[it.name].name)
            if it.pointer
            else Argument(None, value=Value(form.scalars[it.name]))
            for it in form.signature.arguments
        )
        return Launch(node or document.roots[0], "triton", self.ref.name, arguments=arguments)

    @property
    def host_changed(self) -> bool:
        return self.variant.before.launch != self.variant.after.launch

    @property
    def obscure_launch(self) -> str | None:
        return (
            self.variant.obscure
            and f"the host function of {self.sites[0].place} {self.variant.obscure}, which no run can judge"
        )


def _words(edited: list[Statement]) -> Mapping[tuple[str, int], tuple[str, ...]]:
    words = ((it, tuple(re.findall(r"\w+|\S", it.text))) for it in edited)
    return {(it.path, line): own if line == it.lines[0] else () for it, own in words for line in it.lines}
