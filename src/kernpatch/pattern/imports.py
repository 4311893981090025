"""Adding an `#include`, `use` or `import` once, where a person would put it."""

import re
from collections.abc import Iterator
from functools import lru_cache

from kernpatch.model.outcome import Edit
from kernpatch.model.source import Language
from kernpatch.pattern.errors import CannotEdit, PatternError
from kernpatch.pattern.layout import BOM, code_of, line_end, line_start, skip_blanks
from kernpatch.pattern.statements import attributes_of, neighbours, statements_in
from kernpatch.preprocess.switches import Condition, conditions_at, follows, without_cuda
from kernpatch.syntax.document import Document, Include
from kernpatch.syntax.node import Node

Binding = tuple[str, str]  # a name, and the path that it stands for
_INCLUDE = re.compile(r'(?:#\s*include\s*)?(<[^<>\s]+>|"[^"\n]+"|[\w./+-]+)(\s*(?://.*|/\*.*\*/))?')
_GUARD = re.compile(r"#\s*(?:ifndef\s+|if\s*!\s*defined\W*)(\w+)[^\n]*\s*#\s*define\s+\1\b[^\n]*?(?=\r?\n)")


def add_import(document: Document, text: str, at: Node | None = None, *, cuda: bool = False) -> list[Edit]:
    """The edit that adds the imports in `text`, one a line; none if they are there already.

    `at` is code that needs them: they must come before it, and in Rust they go in its module.
    A header that needs CUDA, by its name or by `cuda`, stays under the `#if` that keeps `at` from other builds.
    Raises `CannotEdit` if one of their names already stands for something else.
    """
    lines = import_lines(document.language, text)
    if document.language == "cuda":
        return _add_includes(document, lines, at, cuda)
    return (_add_uses if document.language == "rust" else _add_python)(document, lines, at)


def import_lines(language: Language, text: str) -> list[str]:
    """Each import in `text`, written in full. Raises `PatternError`."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines:
        raise PatternError("the import is empty; in YAML, quote one that starts with `#`")
    return list(dict.fromkeys(_written_in_full(language, line) for line in lines))


def _written_in_full(language: Language, line: str) -> str:
    if language == "cuda":
        if not (found := _INCLUDE.fullmatch(line)):
            raise PatternError(f"`{line}` is no `#include`; write it like `#include <cuda_fp16.h>`")
        return f"#include {found[1] if found[1][0] in '<' + chr(34) else f'<{found[1]}>'}{found[2] or ''}"
    if language == "rust":
        path = re.sub(r"^use\s+", "", line).removesuffix(";")
        if (
            not re.fullmatch(r"[\w:{},*\s#]+", path)
            or path.count("{") != path.count("}")
            or _is_two_words(path)
        ):
            raise PatternError(f"`{line}` is no `use`; write it like `use std::sync::Arc;`")
        return f"use {path};"
    full = line if re.match(r"(import|from)\s", line) else f"import {line}"
    if not python_bindings(full):
        raise PatternError(f"`{line}` is no import; write it like `import numpy as np`")
    return full


def _is_two_words(path: str) -> bool:
    return bool(re.search(r"\w\s+\w", re.sub(r"\s+as\s+", "::", path)))


def _after(document: Document, end: int, lines: list[str], indent: str = "", gap: str = "") -> list[Edit]:
    """`lines` below the line that `end` is on."""
    last = line_end(document, end)
    text = gap + "".join(f"\n{indent}{line}" for line in lines)
    return [document.insert(end, f"{text}\n") if last is None else document.insert(last, text)]


def _at_top(document: Document, first: int, lines: list[str]) -> list[Edit]:
    """`lines` before the code at `first` and its comment, but below a comment that stands apart, like a licence."""
    data, (start, end) = document.source.data, document.span
    start += len(BOM) if data.startswith(BOM, start) else 0
    for comment in document.comments_in(start, first) if first > start else ():
        heading = data.startswith((b"#!", b"//!", b"/*!"), comment[0]) or b"coding" in data[slice(*comment)]
        if heading or re.compile(rb"[ \t\r]*\n[ \t\r]*\n").match(data, comment[1]):
            start = comment[1]
    start = min(skip_blanks(data, start, b" \t\r\n"), end)
    indent = document.source.indent(start) if line_start(document, start) is not None else ""
    text = "".join(f"{line}\n{indent}" for line in lines)
    blank = "\n" * (
        1 + (document.language == "python" and data.startswith((b"def ", b"class ", b"@"), first))
    )
    return [document.insert(start, text.removesuffix(indent) + (blank + indent if start < end else ""))]


def _add_includes(document: Document, lines: list[str], at: Node | None, cuda: bool) -> list[Edit]:
    use = at.start if at else document.span[1]
    present = {
        i.name[1:-1] for i in document.includes if i.span[0] < use and _is_certain(document, i.span[0], use)
    }
    lines = [line for line in lines if re.split(r'[<>"]', line)[1] not in present]
    if not lines:
        return []
    start, end = document.span
    head = _C_HEAD.match(document.text(start, min(end, start + 200_000)))
    assert head is not None
    directives, code = head.group(), start + _length(document, start, head.group())
    if at is not None and (macro := document.macro_at(at.start)):
        code = min(code, macro.span[0])
    leading = [i for i in document.includes if i.span[1] <= code]
    guard = _GUARD.match(directives, _C_COMMENTS.match(directives).end())  # type: ignore[union-attr]
    if guard and not any(
        c.span[0] < code and _is_last(document, c.span[1]) for c in document.conditionals[:1]
    ):
        guard = None  # `#ifndef N`, `#define N 4`, `#endif` is a default, not a guard
    if at is not None and (cuda or any(map(_OF_CUDA.search, lines))):
        switches = _switches(document, use, leading)
        under = [i for i in leading if switches and {*switches} == {*conditions_at(document, i.span[0])}]
        if under:
            return _after(document, under[-1].span[1], lines, document.source.indent(under[-1].span[0]))
        lines = [*(switch.directive for switch in switches), *lines, *["#endif"] * len(switches)]
    if plain := [include for include in leading if include.depth == bool(guard)]:
        angled = [include for include in plain if include.name[0] == "<"]
        last = (angled if angled and all("<" in line for line in lines) else plain)[-1]
        return _after(document, last.span[1], lines, document.source.indent(last.span[0]))
    if opening := guard or re.search(r"#\s*pragma\s+once", directives):
        return _after(
            document, start + _length(document, start, directives[: opening.end()]), lines, gap="\n"
        )
    first = _C_COMMENTS.match(directives)
    return _at_top(document, start + _length(document, start, first.group() if first else ""), lines)


def _switches(document: Document, use: int, leading: list[Include]) -> list[Condition]:
    """The conditions around `use` that guard CUDA in this file: all its headers or code, or by their names."""
    around = conditions_at(document, use)
    headers = (
        [conditions_at(document, i.span[0]) for i in leading if _OF_CUDA.search(i.name)] if around else []
    )
    if headers or not around or document.path.endswith(".cu"):
        return [c for c in around if headers and all(c in each for each in headers)]
    starts = (found.start() for found in _CUDA_CODE.finditer(document.source.data, *document.span))
    code = [conditions_at(document, at) for at in starts if not document.comments_in(at, at)]
    own = {macro.name for macro in document.macros}  # not yet defined where the header goes
    return [
        c
        for c in around
        if own.isdisjoint(re.findall(r"\w+", c.arm[1]))
        and (c.holds(without_cuda) is False or (code and all(c in each for each in code)))
    ]


_CUDA_CODE = re.compile(rb"\bcuda(?:[A-Z]|::)|<<<|__(?:global|device)__")
_OF_CUDA = re.compile(
    r'[<"/](cuda|cub/|thrust/|cublas|cudnn|curand|cusparse|cufft|nccl|cooperative_groups)|\.cuh'
)
_C_COMMENTS = re.compile(r"(?:[\s\ufeff]++|//[^\n]*+|/\*.*?\*/)*+", re.DOTALL)
_C_HEAD = re.compile(r"(?:[\s\ufeff]++|//[^\n]*+|/\*.*?\*/|#(?:\\\r?\n|/\*.*?\*/|[^\n])*+)*+", re.DOTALL)


def _length(document: Document, start: int, text: str) -> int:
    """How many bytes of the file `text` takes from `start` on. A host string's escapes make it more."""
    length = len(text.encode("utf-8", "surrogateescape"))
    while (
        start + length < document.span[1]
        and (missing := len(text) - len(document.text(start, start + length))) > 0
    ):
        length += missing
    return length


def _is_last(document: Document, offset: int) -> bool:
    return not code_of("cuda", document.text(offset, document.span[1]))


def _is_certain(document: Document, offset: int, use: int) -> bool:
    """Whether the `#include` at `offset` serves the code at `use`, or is one of a choice between platforms."""
    own = conditions_at(document, offset)
    if own and follows([own], conditions_at(document, use), lambda _: "unknown"):
        return True
    for conditional in document.conditionals:
        for arm in conditional.arms:
            if arm.body[0] <= offset < arm.body[1] and not arm.body[0] <= use <= arm.body[1]:
                choice = conditional.arms[-1].keyword == "else" and use >= conditional.span[1]
                guard = use >= document.span[1] and _is_last(document, conditional.span[1])
                if arm.condition.strip() == "0" or not (choice or guard):
                    return False
    return True


def _add_uses(document: Document, lines: list[str], at: Node | None) -> list[Edit]:
    scopes = [node for node in (at.ancestors() if at else ()) if node.kind == "block" or _is_module(node)]
    if not (modules := [node for node in scopes if _is_module(node)]):
        scopes = modules = list(document.roots[:1])
    module = modules[0]
    visible = _uses_in(scopes[: scopes.index(module) + 1])
    for outer in modules[1:]:
        if ("*", "super::*") in visible:
            visible += _uses_in([outer])
    lines = [part for line in lines for part in _missing_uses(line, visible)]
    if not lines:
        return []
    items = statements_in(module)
    first = next((item for item in items if item.kind == "use_declaration"), None)
    if first is not None:
        for item in neighbours(first, 1):
            if item.kind not in ("use_declaration", "attribute_item"):
                break
            first = item if item.kind == "use_declaration" else first
        return _after(document, first.end, lines, document.source.indent(first.start))
    if inner := [item for item in items if item.kind == "inner_attribute_item"]:
        return _after(document, inner[-1].end, lines, document.source.indent(inner[-1].start), "\n")
    if module.parent is not None:
        start = items[0].start if items else module.end - 1
        comments = document.comments_in(module.start, start)
        start = next((a for a, _ in comments if not document.source.data.startswith(b"//!", a)), start)
        indent = document.source.indent(start)
        return [document.insert(start, f"\n{indent}".join(lines) + f"\n\n{indent}")]
    return _at_top(document, items[0].start if items else document.span[1], lines)


def _is_module(node: Node) -> bool:
    return node.parent is None or (node.parent.kind == "mod_item" and node.role == "body")


def _uses_in(scopes: list[Node]) -> list[Binding]:
    uses = (item for scope in scopes for item in scope.parts if item.kind == "use_declaration")
    certain = (use for use in uses if not any("cfg(test)" in a.text for a in attributes_of(use)))
    return [binding for use in certain for binding in rust_bindings(use.text)]


def rust_bindings(text: str) -> Iterator[Binding]:
    words = code_of("rust", text)
    prefixes: list[list[str]] = [[]]
    path: list[str] = []
    for word in words[words.index("use") + 1 :]:
        if word == "{":
            prefixes.append(prefixes[-1] + path)
        elif word not in ",};":
            path += [word] if word != ":" else []
            continue
        elif path:
            alias = path[-1] if path[-2:-1] == ["as"] else None
            full = prefixes[-1] + (path[:-2] if alias else path)
            full = full[:-1] if full[-1:] == ["self"] and len(full) > 1 else full
            yield alias or full[-1], "::".join(full)
        if word == "}":
            prefixes.pop()
        path = []


def _missing_uses(line: str, visible: list[Binding]) -> list[str]:
    wanted, missing = list(rust_bindings(line)), []
    for name, path in wanted:
        parent, _, last = path.rpartition("::")
        if (name, path) in visible or (name in (last, "_") and ("*", f"{parent}::*") in visible):
            continue
        if name == "_" and any(path == other for _, other in visible):
            continue
        _require_free(name, path, visible)
        missing.append(f"use {path};" if name == last else f"use {path} as {name};")
    return [line] if len(missing) == len(wanted) else missing


def _require_free(name: str, path: str, visible: list[Binding]) -> None:
    for other_name, other in visible:
        if name == other_name and name not in "*_" and other != path:
            raise CannotEdit(f"`{name}` already stands for `{other}` here, so `{path}` cannot be imported")


@lru_cache(maxsize=1024)
def python_bindings(text: str) -> list[Binding]:
    """The names that one import statement binds. `import a.b` gives `a.b` for `a.b`."""
    import ast

    try:
        (statement,) = ast.parse(text).body
    except (SyntaxError, ValueError):
        return []
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return []
    prefix = ""
    if isinstance(statement, ast.ImportFrom):
        prefix = "." * statement.level + (f"{statement.module}." if statement.module else "")
    return [(alias.asname or alias.name, prefix + alias.name) for alias in statement.names]


def python_imports(document: Document, at: Node | None) -> list[Binding]:
    """What is imported before `at` in the blocks around it, and in a `try` of the module."""
    blocks = [node for node in (at.ancestors() if at else ()) if node.kind == "IndentedBlock"]
    found = []
    for block in (*blocks, *document.roots[:1]):
        later_counts = at is None or (block.parent is None and at.enclosing("FunctionDef") is not None)
        for statement in statements_in(block):
            if at is not None and statement.start >= at.start and not later_counts:
                break
            if statement.kind in ("Import", "ImportFrom", "Try") and not (at and statement.contains(at)):
                found += [
                    b for node in statement.find("Import", "ImportFrom") for b in python_bindings(node.text)
                ]
    return found


def _add_python(document: Document, lines: list[str], at: Node | None) -> list[Edit]:
    visible = python_imports(document, at)
    wanted, lines = lines, []
    for line in wanted:
        bindings = python_bindings(line)
        missing = [(n, p) for n, p in bindings if not _has_python(n, p, visible)]
        for name, path in missing:
            _require_free(name, path, visible)
        lines += [line] if missing == bindings else [_python_line(line, *binding) for binding in missing]
    if not lines:
        return []
    if not document.roots:
        raise CannotEdit("the file could not be parsed")
    statements = statements_in(document.roots[0])
    docstring = statements[:1] if statements and re.match(r"[rRuU]?['\"]", statements[0].text) else []
    imports: list[Node] = []
    for statement in statements[len(docstring) :]:
        future = statement.text.split()[1:2] == ["__future__"]
        if statement.kind not in ("Import", "ImportFrom") or ("__future__" in lines[0] and not future):
            break
        imports.append(statement)
    if imports or docstring:
        last = (imports or docstring)[-1]
        if last.parent and last.parent.children[-1] is not last:  # the rest of its line may need them
            return [document.insert(last.end, "".join(f"; {line}" for line in lines))]
        return _after(document, (last.parent or last).end, lines, gap="" if imports else "\n")
    return _at_top(document, statements[0].start if statements else document.span[1], lines)


def _has_python(name: str, path: str, visible: list[Binding]) -> bool:
    """`import a.b` binds `a` too."""
    return (name, path) in visible or (
        name == path and any(n == p and n.startswith(f"{name}.") for n, p in visible)
    )


def _python_line(line: str, name: str, path: str) -> str:
    head = line[: line.index(" import ") + 1] if line.startswith("from") else ""
    own = path.rpartition(".")[2] if head else path
    return f"{head}import {own}" + (f" as {name}" if name != own else "")
