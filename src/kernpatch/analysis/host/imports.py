"""What a name in Python code stands for across files, and where a module comes from."""

import re
from collections.abc import Iterator

from kernpatch.analysis.facts import remembered
from kernpatch.analysis.host.bindings import python_files
from kernpatch.analysis.host.modules import Home, Modules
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
    "tl": "triton.language",
    "rearrange": "einops.rearrange",
    "save_file": "safetensors.torch.save_file",
}
_CUSTOMARY = re.compile(r"(?:\w*\.)*?(tl|cp|cupy)(?=\.|$)")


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


def in_library(node: Node) -> str:
    """Its dotted name. `tl` and `cp` are Triton's language and CuPy, also where another module hands them on."""
    dotted = node.document.qualified_name(node) or node.text
    if handed := _CUSTOMARY.match(dotted):
        return USUAL_IMPORTS[handed[1]] + dotted[handed.end() :]
    return node.document.qualified_name(node) or ""


def origins(project: Project, use: Node) -> list[str]:
    """The dotted names in full that a `name` or `module.name` may stand for."""
    document = use.document
    found = document.possible_names(use)
    # Which import binds it last, or whether a `*` binds it at all, only the other modules can tell.
    is_unclear = len(found) > 1 or (bool(found) and document.once(_has_star))
    module = project.index(Modules).readable(document.path) if is_unclear else None
    return (module.origins("".join(use.text.split())) if module else []) or found


def _has_star(document: Document) -> bool:
    return re.search(rb"import[\s\\]*\*", document.source.data) is not None


def homes(project: Project, use: Node) -> list[Home]:
    """The files of the project that an imported name passes through, the nearest first."""
    modules = project.index(Modules)
    return [home for origin in origins(project, use) for home in modules.homes(use.document.path, origin)]


def defined_in(project: Project, use: Node) -> list[tuple[Document, str]]:
    """Those of its `homes` that define it, each with its name there."""
    found = filter(project.index(Modules).defines, dict.fromkeys(homes(project, use)))
    return [(document, name) for path, name in found if (document := project.document(path))]


def assignments(project: Project, name: Node) -> Iterator[Node]:
    """The statements that give a name its value or add to it, in its function, its file, or an imported one."""
    document, is_member = name.document, name.role == "attr"
    places = defined_in(project, name.parent if is_member and name.parent else name)
    for home, dotted in places or [(document, name.text)] * (not is_member):
        word = dotted.rpartition(".")[2]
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
            is_kernel = any(is_jit(project, it) for it in holder.fields("decorators"))
            if gives and not is_kernel and (scope is None or (home is document and scope.contains(name))):
                yield holder


def is_jit(project: Project, node: Node) -> bool:
    """Whether a decorator, a call or a name is Triton's `jit`, or Gluon's."""
    while inner := node.field("decorator") or node.field("func"):
        node = inner
    modules, path = project.index(Modules), node.document.path
    names = node.document.possible_names(node) or [node.text]
    return any(it.endswith("gluon.jit") or modules.is_jit(path, it) for it in names)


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


def is_python_name(project: Project, importer: Document, path: str) -> bool:
    """Whether the dotted `path` is a function of a Python module of the repository, or a method of a class there."""
    module = path.rpartition(".")[0]
    outer, _, holder = module.rpartition(".")
    return bool(project.index(Modules).path_of(importer.path, module)) or (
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
