"""The Triton kernels that a change reaches, each with its earlier version and its wrappers."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kernpatch.analysis.host.modules import Jit, Module, Modules, names_in
from kernpatch.model.errors import OptionError
from kernpatch.recipe.spec import Spec
from kernpatch.syntax.project import Project
from kernpatch.validate.cases.program import VERSIONS, Version
from kernpatch.validate.lazy import lazy
from kernpatch.validate.select.subject import Change, blaming
from kernpatch.validate.triton.callers import CALLED
from kernpatch.validate.triton.changes import closure, fingerprint, touched
from kernpatch.validate.triton.host.sighting import Host
from kernpatch.validate.triton.hosts import hosts_in, hosts_of, is_called, jits_named
from kernpatch.validate.triton.places import Place, Statement, differing, matcher, place_of, statements

_ALIKE = 0.6  # of the statements of a kernel that is taken to have been renamed


@dataclass(frozen=True)
class Jitted:
    """A Triton kernel in two versions. One of them may be missing."""

    change: Change
    before: Jit | None
    after: Jit | None
    spec: Spec | None = None

    @property
    def latest(self) -> Jit:
        found = self.after or self.before
        assert found
        return found

    @property
    def name(self) -> str:
        return self.latest.node.name.removesuffix(CALLED)

    def version(self, version: Version) -> Jit:
        return (version == "before" and self.before) or self.latest

    def project(self, version: Version) -> Project:
        return (self.change.before if version == "before" and self.before else self.change.after).project

    @lazy
    def uses(self) -> Mapping[Version, dict[ast.AST, Module]]:
        """Its statements, and the definitions that they lead to."""
        return {
            it: closure(own.module, [*own.node.body, own.node.args])
            for it in VERSIONS
            for own in [self.version(it)]
        }

    @lazy
    def functions(self) -> Mapping[Version, list[Jit]]:
        """The kernel and its helpers."""
        return {
            it: [
                self.version(it),
                *(jit for node, home in self.uses[it].items() for jit in home.jits if jit.node is node),
            ]
            for it in VERSIONS
        }

    @lazy
    def same_code(self) -> bool:
        old, new = (list(map(ast.dump, self.uses[it])) for it in VERSIONS)
        return old == new and _imports(self.uses["before"]) == _imports(self.uses["after"])

    @lazy
    def edited(self) -> Mapping[Version, list[Statement]]:
        found: dict[Version, list[Statement]] = {}
        for version, other in zip(VERSIONS, VERSIONS[::-1], strict=True):
            own, theirs = self.functions[version], self.functions[other]
            known = fingerprint(self.uses[other])
            partners = {it.node.name: it for it in theirs[1:]}
            found[version] = []
            for function in own:
                partner = theirs[0] if function is own[0] else partners.get(function.node.name)
                constants = _constants(function, known)
                found[version] += differing(
                    statements(function), statements(partner) if partner else [], constants
                )
        return found

    @property
    def changed_constants(self) -> set[str]:
        known = fingerprint(self.uses["before"])
        return {name for it in self.functions["after"] for name in _constants(it, known)}

    @lazy
    def _hosts(self) -> Mapping[Version, dict[Host, list[ast.AST]]]:
        return {it: hosts_of(self.project(it), self.version(it)) for it in VERSIONS}

    @lazy
    def hosts(self) -> list[tuple[Host, Host, bool]]:
        """The wrappers of both versions, in pairs, with whether they changed. The changed ones come first."""
        old, new = (self._hosts[it] for it in VERSIONS)
        pairs = []
        for host, code in new.items():
            gone = [it for it in old if it.key not in {other.key for other in new}]
            alike = (
                (it for it in old if it.key == host.key),
                (it for it in gone if it.key[1:] == host.key[1:]),
            )
            if earlier := next((it for some in (*alike, gone[:1] * (len(gone) == 1)) for it in some), None):
                pairs.append((earlier, host, _host_code(earlier, old[earlier]) != _host_code(host, code)))
        return sorted(pairs, key=lambda it: not it[2])

    @lazy
    def lost(self) -> list[Host]:
        """The wrappers that are still there, and launch it no more."""
        paired = {earlier for earlier, _, _ in self.hosts}
        old = self._hosts["before"] if self.before and self.after else {}
        gone = (it for it in old if it not in paired and it.module and it.function)
        modules = self.latest.module.modules
        return [
            it
            for it in gone
            if (now := modules.readable(it.key[0]))
            and any(getattr(node, "name", None) == it.key[1] for node in ast.walk(now.tree))
        ]

    @lazy
    def alternatives(self) -> set[Place]:
        """The changed definitions of the constants that have several."""
        known = fingerprint(self.uses["before"])
        return {
            place_of(home.path, node)
            for node, home in self.uses["after"].items()
            if isinstance(node, ast.Assign | ast.AnnAssign) and ast.dump(node) not in known
            if any(node in it and it[1:] for it in home.defined.values())
        }

    @lazy
    def same_settings(self) -> bool:
        """Its decorators, and the statements that wrap it."""

        def settings(kernel: Jit) -> frozenset[str]:
            again = [
                it for it in kernel.module.defined.get(kernel.node.name, ()) if isinstance(it, ast.Assign)
            ]
            return fingerprint(closure(kernel.module, [*kernel.node.decorator_list, *again], jits=False))

        return settings(self.version("before")) == settings(self.latest)

    @property
    def host_changed(self) -> bool:
        return bool(self.lost) or not self.same_settings or any(changed for _, _, changed in self.hosts)

    @property
    def is_helper(self) -> bool:
        """Its callers answer for it."""
        version: Version = "after" if self.after else "before"
        return not self.lost and is_called(self.project(version), self.latest) and not self._hosts[version]


def _imports(uses: Mapping[ast.AST, Module]) -> set[str]:
    """What the names of libraries stand for. Another `exp` may come by an import alone."""
    named = ((home, name) for node, home in uses.items() for name in names_in(node))
    origins = (origin for home, name in named for origin in home.imports.get(name.partition(".")[0], ()))
    return {it for it in origins if it.startswith(("triton", "math"))}


def _constants(function: Jit, known: frozenset[str]) -> set[str]:
    """The names in it whose values the other version does not have."""

    def differs(name: str) -> bool:
        values = (it for it in function.module.definitions(name) if not isinstance(it.node, ast.FunctionDef))
        return any(not fingerprint(closure(home, [node], jits=False)) <= known for home, node in values)

    return set(filter(differs, {name for it in function.node.body for name in names_in(it)}))


def _host_code(host: Host, code: list[ast.AST]) -> frozenset[str]:
    assert host.module
    methods = {
        it.name: it for it in (host.owner.body if host.owner else ()) if isinstance(it, ast.FunctionDef)
    }
    roots = [*code, *filter(None, [methods.pop("forward", None)])]
    for node in roots:
        named = [it.attr for it in ast.walk(node) if isinstance(it, ast.Attribute)]
        roots += [methods.pop(name) for name in named if name in methods]
    return fingerprint(closure(host.module, roots, jits=False, classes=False))


class Jits:
    """The Triton kernels of a change's two versions."""

    def __init__(self, change: Change) -> None:
        self._change = change
        self.after = Modules(change.after.project)
        self.before = self.after if change.before is change.after else Modules(change.before.project)
        self._changed = [it for it in change.paths if self.after.snapshot.language(it) == "python"]

    def _jits(self, modules: Modules, path: str) -> list[Jit]:
        module = modules.readable(path) if b"jit" in (modules.snapshot.read(path) or b"") else None
        return module.jits if module else []

    def _partner(self, own: Jit, others: Modules) -> Jit | None:
        """Under its name and in its file; else one that the other version alone has, moved or renamed."""
        path, name = own.module.path, own.node.name
        place = [it for it in own.module.jits if it.node.name == name].index(own)
        if same := [it for it in self._jits(others, path) if it.node.name == name][place:]:
            return same[0]
        alone = [
            it
            for home in self._changed
            for it in self._jits(others, home)
            if all(it.node.name != other.node.name for other in self._jits(own.module.modules, home))
        ]

        def likeness(other: Jit) -> float:
            return (other.node.name == name) + matcher(statements(own), statements(other)).ratio()

        return max((it for it in alone if likeness(it) >= _ALIKE), key=likeness, default=None)

    def paired(self, kernel: Jit) -> Jitted:
        return Jitted(self._change, self._partner(kernel, self.before), kernel)

    def defined_in(self, path: str) -> list[Jitted]:
        return [it for it in map(self.paired, self._jits(self.after, path)) if not it.is_helper]

    def reached(self) -> Iterator[Jitted]:
        projects = (self._change.before.project, self._change.after.project) * bool(self._changed)
        if not any(it.language == "python" for own in projects for it in own.sources("triton")):
            return
        found: dict[Jit, None] = {}
        for path in touched(self.before, self.after, self._changed, b"triton"):
            if module := self.after.readable(path):
                found |= dict.fromkeys(module.jits)
                found |= dict.fromkeys(it for _, code in hosts_in(module) for it in jits_named(module, code))
                if path in self._changed and (earlier := self.before.readable(path)):
                    launched = (it for _, code in hosts_in(earlier) for it in jits_named(earlier, code))
                    found |= dict.fromkeys(filter(None, (self._partner(it, self.after) for it in launched)))
                gone = (it for it in self._jits(self.before, path) if not self._partner(it, self.after))
                yield from (it for old in gone if not (it := Jitted(self._change, old, None)).is_helper)
        for it in map(self.paired, found):
            is_same = it.before and it.before.node.name == it.name and it.same_code
            if (not is_same or it.host_changed) and not it.is_helper:
                yield it

    def named(self, spec: Spec) -> Jitted | None:
        """None if the spec is for another kind of kernel."""
        name, file = spec.entry.kernel.strip(), spec.entry.file
        if file is not None and not file.endswith(".py"):
            return None
        paths = [
            it.path for it in self._change.after.project.sources(f"def {name}(") if it.language == "python"
        ]
        paths = [it for it in paths if file is None or it == file.replace("\\", "/").removeprefix("./")]
        found = [it for path in paths for it in self._jits(self.after, path) if it.node.name == name]
        if not found or (file is None and self._change.after.find(name)):
            return None
        found = [it for it in found if it.module.path in self._changed] or found
        if len(files := dict.fromkeys(it.module.path for it in found)) > 1:
            with blaming(spec):
                raise OptionError(
                    f"several files have this kernel; choose one with `file`: {', '.join([*files][:6])}"
                )
        return replace(self.paired(found[0]), spec=spec)


def with_triton(change: Change, specs: Sequence[Spec]) -> tuple[list[Jitted], list[Spec]]:
    """The kernels that `specs` name or that the change reaches, and the specs of other kernels."""
    jits = Jits(change)
    named = [(spec, jits.named(spec)) for spec in specs]
    stated = [it for _, it in named if it]
    others = (it for it in jits.reached() if all(it.after != other.after for other in stated))
    return [*stated, *others], [spec for spec, it in named if not it]
