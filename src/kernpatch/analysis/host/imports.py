"""What a name in Python code stands for across files, and where a module comes from."""

import re
from collections.abc import Iterator

from kernpatch.analysis.facts import remembered
from kernpatch.analysis.host.bindings import python_files
from kernpatch.analysis.host.python import decorators, owner
from kernpatch.syntax.document import Document, Function
from kernpatch.syntax.node import Node
from kernpatch.syntax.project import Project

# What a fragment without its imports means by these.
USUAL_IMPORTS = {
    "torch": "torch",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "dist": "torch.distributed",
    "np": "numpy",
    "jnp": "jax.numpy",
    "cp": "cupy",
    "cupy": "cupy",
    "rearrange": "einops.rearrange",
    "save_file": "safetensors.torch.save_file",
}


def imported(name: Node) -> str | None:
    """The dotted path that a name stands for, if an import brings it in."""
    document, text = name.document, name.text
    lines = document.once(_import_lines)
    if lines is None:
        path = USUAL_IMPORTS.get(text)
        return None if path and any(f.name == text and not owner(f) for f in document.functions) else path
    path = document.qualified_name(name)
    if path != text:
        return path
    return text if re.search(rf"(?m)^\s*import\s+(?:[\w., ]+,\s*)?{text}\b", lines) else None


def _import_lines(document: Document) -> str | None:
    """None for a fragment, which has no import of any form."""
    if not document.find_words("import"):
        return None
    return "\n".join(re.findall(r"(?m)^\s*import .*", document.code()))


def assignments(project: Project, name: Node) -> Iterator[Node]:
    """The statements that give a name its value or add to it, in its function, its file, or an imported one."""
    document, word = name.document, name.text
    whole = name.parent if name.role == "attr" and name.parent else name
    module, _, imported = (document.qualified_name(whole) or "").rpartition(".")
    homes = [document] if name.role != "attr" else []
    if module and not module.startswith(("triton", "torch")):
        tail, word = module.rpartition(".")[2], imported
        homes = [it for it in project.documents("python", word) if tail in re.split(r"[/.]", it.path)]
    for home in homes:
        for node in filter(None, map(home.node_at, home.find_words(word))):
            holder = (
                node.parent
                if node.role == "name"
                else node.enclosing("Assign", "AnnAssign", "AugAssign", "Expr")
            )
            if (
                holder is None
                or node.text != word
                or holder.kind in ("Param", "ImportAlias", "ClassDef", "AsName")
            ):
                continue
            gives = node.role in ("name", "target") or re.match(
                rf"{word}\.(?:append|extend|update)\(", holder.text
            )
            scope = holder.enclosing("FunctionDef")
            is_kernel = holder.kind == "FunctionDef" and any(
                "jit" in it.text for it in holder.fields("decorators")
            )
            if gives and not is_kernel and (scope is None or (home is document and scope.contains(name))):
                yield holder


def module_paths(project: Project, module: str) -> list[str]:
    """The files that may be this module's Python source."""
    tail = "/" + module.strip(".").replace(".", "/")
    endings = (f"{tail}.py", f"{tail}/__init__.py")
    return [path for path in project.snapshot.paths if f"/{path}".endswith(endings)]


def is_built(project: Project, module: str) -> bool:
    """Whether a `setup.py` of the repository builds an extension of this name."""
    declared = re.compile(rf"""Extension\(\s*(name\s*=\s*)?["']{re.escape(module)}["']""".encode())
    paths = (path for path in project.snapshot.paths if path.rpartition("/")[2] == "setup.py")
    return any((d := project.document(path)) and declared.search(d.source.data) for path in paths)


def is_python_operator(project: Project, name: str) -> bool:
    """Whether the operator `namespace::name` is defined by `torch.library.custom_op`."""
    defined = re.compile(rf"""custom_op\(\s*["']{re.escape(name)}["']""".encode())
    return any(defined.search(source.data) for source in project.sources(name))


def is_defined(project: Project, name: str) -> bool:
    """Whether some Python function or method of the repository has this name."""
    return any(python_files(project, f"def {name}(", ""))


def is_python_name(project: Project, path: str) -> bool:
    """Whether the dotted `path` is a function of a Python module of the repository, or a method of a class there."""
    module = path.rpartition(".")[0]
    outer, _, holder = module.rpartition(".")
    return bool(module_paths(project, module)) or (
        bool(outer) and any(python_files(project, f"class {holder}", rf"class {holder}\b"))
    )


@remembered
def is_public(project: Project, function: Function) -> bool:
    """Whether users call a module's function: a package exports it, or no code here calls it."""
    name, document = function.name, function.node.document
    module = document.path.removesuffix(".py").rpartition("/")[2]
    if name.startswith("_"):
        return False
    if re.search(rf"""__all__\s*\+?=\s*[\[(][^\])]*["']{name}["']""", document.code()):
        return True
    exports = python_files(project, f"{module} import", rf"\b{module} import (\*|(\([^)]*|.*)\b{name}\b)")
    if any(other.path.endswith("__init__.py") for other in exports):
        return True
    users = python_files(project, name, rf"\b{name}\b")
    return all(user is document for user in users) and not re.search(
        rf"(?<![\w.])(?<!def ){name}\b(?![\"'])", document.code()
    )


def copies_arguments(project: Project, function: Function) -> bool:
    """Whether a decorator makes the function's tensors contiguous."""
    return any(_copies(project, name.rpartition(".")[2]) for name in decorators(function))


@remembered
def _copies(project: Project, decorator: str) -> bool:
    if re.search(r"contig|input_guard", decorator):
        return True
    body = rf"(?m)^def {re.escape(decorator)}\(.*\n(?:[ \t\r)].*\n|\n)*?[ \t].*\.contiguous\("
    return decorator not in ("staticmethod", "classmethod") and any(
        python_files(project, f"def {decorator}(", body)
    )
