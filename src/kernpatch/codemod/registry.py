"""Finding codemods by name, without importing the ones that are not asked for."""

import ast
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from kernpatch.codemod import Codemod
from kernpatch.model.errors import KernpatchError

GROUP = "kernpatch.codemods"

_Provider = tuple[str, str, Callable[[], object]]  # name, where it comes from, how to load it


class Registry:
    """The codemods of installed packages and of the folders that the user named.

    An entry point names either a class, which takes the entry's name, or a package, in which each
    public module holds one codemod named after it: `warp_sync.py` is `warp-sync`, and so is
    `warp_sync/codemod.py`.
    """

    def __init__(
        self,
        folders: Sequence[Path] = (),
        classes: Sequence[type[Codemod]] = (),
        on_import: Callable[[Path], None] | None = None,
    ) -> None:
        """`on_import` is told of each file in `folders` before its code runs."""
        self.folders = folders
        self._on_import = on_import
        self._imported: set[Path] = set()
        self.classes = {codemod.name: codemod for codemod in classes}  # these win over installed ones

    @cached_property
    def _providers(self) -> dict[str, list[_Provider]]:
        found: dict[str, list[_Provider]] = {}
        local: Iterator[_Provider] = (
            (name, str(file), partial(self._import, folder, module, file))
            for name, folder, module, file in self._local
        )
        for provider in (*_installed(), *local):
            found.setdefault(provider[0], []).append(provider)
        return found

    @cached_property
    def _local(self) -> list[tuple[str, Path, str, Path]]:
        """Each local codemod's name, folder, module and file."""
        folders = dict.fromkeys(folder.resolve() for folder in self.folders)
        if missing := next((folder for folder in folders if not folder.is_dir()), None):
            raise KernpatchError(f"the codemod folder {missing} does not exist")
        return [(name, folder, module, file) for folder in folders for name, module, file in _modules(folder)]

    def _import(self, folder: Path, module: str, file: Path) -> ModuleType:
        if self._on_import and file not in self._imported:
            self._imported.add(file)
            self._on_import(file)
        return _import_local(folder, module)

    def local_docstring(self, name: str) -> str | None:
        """That of a codemod in `folders`, read without running its file. None for any other name."""
        file = next((file for called, _, _, file in self._local if called == name), None)
        if file is None or len(self._providers[name]) > 1:
            return None
        try:
            tree = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise KernpatchError(f"cannot read `{name}` in {file}: {error!r}") from error
        classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
        named = [node for node in classes if f"name = {name!r}" in map(ast.unparse, node.body)]
        return next(filter(None, map(ast.get_docstring, named or classes)), "")

    def names(self) -> list[str]:
        return sorted({*self.classes, *self._providers})

    def __contains__(self, name: str) -> bool:
        return name in self.classes or name in self._providers

    def load(self, name: str) -> type[Codemod]:
        if name in self.classes:
            return self.classes[name]
        (_, origin, load), *others = self._providers[name]
        if others:
            raise KernpatchError(f"two codemods are named `{name}`: {origin} and {others[0][1]}")
        try:
            loaded = load()
        except Exception as error:  # somebody else's code: name it rather than show a traceback
            raise KernpatchError(f"cannot load `{name}` from {origin}: {error!r}") from error
        if isinstance(loaded, ModuleType):
            classes = [v for v in vars(loaded).values() if _is_codemod(v) and v.__module__ == loaded.__name__]
        else:
            classes = [loaded] if _is_codemod(loaded) else []
        for codemod in classes:
            if getattr(codemod, "name", None) == name:
                return codemod  # type: ignore[no-any-return]
        raise KernpatchError(f'{origin} must define a subclass of kernpatch.Codemod with `name = "{name}"`')


def _is_codemod(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Codemod)


def _modules(folder: str | Path) -> Iterator[tuple[str, str, Path]]:
    """Each codemod's name, its module below the folder, and its file."""
    for path in sorted(Path(folder).iterdir()):
        if path.name.startswith(("_", "test_")):
            continue
        if path.suffix == ".py":
            yield path.stem.replace("_", "-"), path.stem, path
        elif (path / "codemod.py").is_file():
            yield path.name.replace("_", "-"), f"{path.name}.codemod", path / "codemod.py"


def _installed() -> Iterator[_Provider]:
    for entry in entry_points(group=GROUP):
        package = None if entry.attr else importlib.util.find_spec(entry.module)
        if package is None or package.submodule_search_locations is None:
            yield entry.name, entry.value, entry.load
            continue
        for folder in package.submodule_search_locations:
            for name, inner, _ in _modules(folder):
                module = f"{entry.module}.{inner}"
                yield name, module, partial(import_module, module)


def _import_local(folder: Path, module: str) -> ModuleType:
    """Import the folder as a package, so that its codemods can share code through relative imports."""
    package = f"kernpatch_local_{abs(hash(folder))}"
    if package not in sys.modules:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(folder)]
    importlib.invalidate_caches()
    saved, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # no __pycache__ in the user's tree
    try:
        return import_module(f"{package}.{module}")
    finally:
        sys.dont_write_bytecode = saved
