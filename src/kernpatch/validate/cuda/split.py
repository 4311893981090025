"""The PTX of many kernels, taken apart into what each would be alone, but for the order of some instructions."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

_START = re.compile(r"^\.address_size \d+\n", re.MULTILINE)
# NVVM starts each of these in the first column, and indents all but the last brace of a function's body.
_ITEM = re.compile(
    r"(?:\.\w+ )*\.(?P<kind>entry|func)\s+(?:\([^)]*\)\s*)?(?P<function>[\w$]+)"
    r"[^;{]*(?:;|(?P<body>\{\n(?s:.*?)\n\n\}))"
    r"|(?:\.\w+ )*?\.(?:global|const|shared) [^=;\[\n]*? (?P<variable>[A-Za-z_$][\w$]*)(?:[\[ ].*)?;"
    r"|// (?P<demoted>\S+) has been demoted"
    r"|(?P<file>\.file\s.*)"
    r"|\.section\s+\.debug_str\s*\{(?P<strings>[^}]*)\}"
    r"|//.*|\s+"
)
_NAME = re.compile(r"(?<![\w$%.])[A-Za-z_$][\w$]*")
_STRING = re.compile(r"(\$L__info_string\d+):\n[^$]*")
_DEMOTED = re.compile(r"\t// demoted variable\n\t(\.shared [^;\[]* ([\w$]+)(?:\[\d*\])?;)\n")
_REGISTERS = re.compile(r"\n\{\n(?:\t\.(?:local|reg) .*\n)*")
_BY_FUNCTION = re.compile(r"(\$L__BB|__local_depot|\$L__func_begin|\$L__func_end)\d+")
_COUNTED = re.compile(r"(\$L__tmp|\$L_brx_|\bprototype_|// callseq )(\d+)")


@dataclass(frozen=True, eq=False)
class _Item:
    """A variable, a function or a prototype."""

    name: str
    text: str
    defines: bool  # a function, with its body

    @cached_property
    def uses(self) -> frozenset[str]:
        return frozenset(_NAME.findall(self.text))


def split(ptx: str, entries: Sequence[str]) -> list[str | None]:
    """None for a kernel that its company may have changed: one that shares a function which was not inlined."""
    try:
        module = _Module(ptx)
    except ValueError:
        return [None] * len(entries)
    reached = {entry: module.reached(entry) for entry in entries}
    users = Counter(item for items in reached.values() for item in items)
    if any(item.defines and not users[item] for item in module.items):
        return [None] * len(entries)
    texts = {
        entry: module.text_of(items)
        for entry, items in reached.items()
        if items and all(users[item] == 1 for item in items if item.defines)
    }
    return [texts.get(entry) for entry in entries]


def alone(ptx: str, entry: str) -> str:
    """Without the other kernels: explicit specialisations are compiled even if nobody asks for them."""
    if len(re.findall(r"^(?:\.\w+ )*\.entry\b", ptx, re.MULTILINE)) < 2:
        return ptx
    try:
        module = _Module(ptx)
    except ValueError:
        return ptx
    return module.text_of(module.reached(entry))


class _Module:
    def __init__(self, ptx: str) -> None:
        """Raises `ValueError` for what cannot be taken apart, such as the sections of a debug build."""
        if not (start := _START.search(ptx)):
            raise ValueError("no PTX")
        self._head, at = ptx[: start.end()], start.end()
        self.items: list[_Item] = []
        self._named: dict[str, list[_Item]] = {}
        self._order: dict[str, int] = {}  # of the variables
        self._files: list[str] = []
        self._strings: dict[str, str] = {}
        while at < len(ptx):
            if not (found := _ITEM.match(ptx, at)):
                raise ValueError(ptx[at : at + 80])
            at = found.end()
            if name := found["function"] or found["variable"]:
                self.items.append(_Item(name, found[0], bool(found["body"])))
                self._named.setdefault(name, []).append(self.items[-1])
            if name := found["variable"] or found["demoted"]:
                self._order[name] = len(self._order)
            self._files += [f"\t{found['file']}\n"] * bool(found["file"])
            self._strings |= {it[1]: it[0] for it in _STRING.finditer(found["strings"] or "")}

    def reached(self, entry: str) -> list[_Item]:
        names, waiting = {entry}, [entry]
        while waiting:
            for item in self._named.get(waiting.pop(), ()):
                fresh = (item.uses & self._named.keys()) - names
                names |= fresh
                waiting += fresh
        return [item for item in self.items if item.name in names]

    def text_of(self, items: Sequence[_Item]) -> str:
        functions = [item for item in items if item.defines]
        # A shared array that only one function uses is declared inside it.
        homes = {
            item: users[0]
            for item in items
            if item.text.startswith(".shared ")
            and len(users := [it for it in functions if item.name in it.uses]) == 1
        }
        texts = {item: item.text for item in items if item not in homes}
        for number, function in enumerate(functions):
            text = self._with_arrays(function.text, (it for it, home in homes.items() if home is function))
            texts[function] = _BY_FUNCTION.sub(rf"\g<1>{number}", text)
        counts: dict[str, dict[str, int]] = {}

        def counted(found: re.Match[str]) -> str:
            seen = counts.setdefault(found[1], {})
            return f"{found[1]}{seen.setdefault(found[2], len(seen))}"

        code = _COUNTED.sub(counted, "".join(f"{text}\n" for text in texts.values()))
        used = frozenset[str]().union(*(function.uses for function in functions))
        strings = "".join(text for name, text in self._strings.items() if name in used)
        section = f"\t.section\t.debug_str\n\t{{\n{strings}\t}}\n" if strings else ""
        return f"{self._head}\n{code}{''.join(self._files)}{section}"

    def _with_arrays(self, function: str, arrays: Iterable[_Item]) -> str:
        if not (declared := {it.name: it.text for it in arrays}):
            return function
        declared |= {name: text for text, name in _DEMOTED.findall(function)}
        lines = "".join(
            f"\t// demoted variable\n\t{declared[name]}\n"
            for name in sorted(declared, key=lambda name: self._order.get(name, 0))
        )
        return _REGISTERS.sub(lambda found: found[0] + lines, _DEMOTED.sub("", function), count=1)
