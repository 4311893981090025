"""Which kernels reach an `extern __shared__` declaration. Callees are matched by name, so overloads count."""

import re
from typing import TYPE_CHECKING

from kernpatch.analysis.file_text import text_of
from kernpatch.analysis.macros import Unit
from kernpatch.model.outcome import Site
from kernpatch.model.source import decode, encode
from kernpatch.preprocess.tokens import written
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.project import Project
from kernpatch.syntax.tokens import scan

if TYPE_CHECKING:
    from kernpatch.analysis.kernels import Kernel

_DECLARATION = re.compile(
    rb"\b(?:extern\s[^;(){}]{0,40}?(?:__align__\s*\([^;]*?\)\s*)?__shared__|__shared__\s+extern)\b"
    rb"[^;]*?(\w+)\s*\[\s*\]"
)


def declares_dynamic_shared(unit: Unit) -> bool:
    """Nothing is parsed."""
    return unit.holds("__shared__") and unit.holds("extern") and bool(unit.document.once(_declarations))


def _declarations(document: Document) -> list[re.Match[bytes]]:
    return list(_DECLARATION.finditer(text_of(document).data))


class DynamicShared:
    def __init__(self, project: Project) -> None:
        self._declared: dict[Unit, list[tuple[Site, str | None]]] = {}
        self._carriers: dict[Unit, dict[str, set[Site]]] = {}

    def reached(self, kernel: "Kernel") -> tuple[Site, ...]:
        carriers = self.carriers(kernel.unit)
        found = {site for name in carriers and kernel.calls for site in carriers.get(name, ())}
        home = kernel.unit.units.of(kernel.function.node.document) if kernel.function else kernel.unit
        if (declared := self.declared(home)) and kernel.function:
            body = kernel.function.body
            found.update(site for site, _ in declared if body.start <= site.offset < body.end)
        return tuple(sorted(found, key=lambda site: (site.path, site.offset)))

    def declared(self, unit: Unit) -> list[tuple[Site, str | None]]:
        """Each declaration (the message is the array's name), and the name by which others use it."""
        if unit not in self._declared:
            self._declared[unit] = []
            for found in unit.document.once(_declarations) if declares_dynamic_shared(unit) else ():
                offset = unit.offset(next(written(unit.data, found.start())))
                function, macro = unit.document.function_at(offset), unit.document.macro_at(offset)
                carrier = _name(function) if function else macro.name if macro else decode(found[1])
                self._declared[unit].append((unit.document.site(offset, decode(found[1])), carrier))
        return self._declared[unit]

    def carriers(self, unit: Unit) -> dict[str, set[Site]]:
        """The functions, classes, macros and file-scope arrays that lead to a declaration."""
        if unit not in self._carriers:
            found: dict[str, set[Site]] = {}
            pending = [(name, site) for seen in unit.visible for site, name in self.declared(seen)]
            while pending:
                name, site = pending.pop()
                if name is None or site in found.setdefault(name, set()):
                    continue
                found[name].add(site)
                for seen in (seen for seen in unit.visible if seen.holds(name)):
                    users = (f for f in seen.document.functions_with(name) if f.on_device)
                    pending.extend((_name(user), site) for user in users if _mentions(user, name))
                    pending.extend((macro, site) for macro in seen.text.users.get(name, ()))
            self._carriers[unit] = found
        return self._carriers[unit]


def _mentions(function: Function, name: str) -> bool:
    return any(token.text == name for token in scan(encode(function.body.text)))


def _name(function: Function) -> str | None:
    """An operator is used through its class's name. Nothing calls a kernel."""
    if function.space == "kernel":
        return None
    owner = function.node.enclosing("struct_specifier", "class_specifier")
    name = owner.field("name") if owner and function.name.startswith("operator") else None
    return name.text.partition("<")[0].strip() if name else function.name
