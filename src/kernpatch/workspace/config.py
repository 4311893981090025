"""The root of a project, and its `kernpatch.toml` or `[tool.kernpatch]`."""

import os
from pathlib import Path
from typing import Annotated, Any

import msgspec

from kernpatch.model.errors import KernpatchError, did_you_mean
from kernpatch.model.settings import Wrapper, settings_table
from kernpatch.model.source import Language


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    recipes: list[str] = []  # what a bare `kernpatch apply` or `check` runs
    exclude: list[str] = []
    include_dirs: list[str] = []
    defines: list[str] | dict[str, str | int] = []
    extensions: dict[str, Language] = {}
    wrappers: list[str] = []  # loaders and launchers of kernels; the launch analysis reads them itself
    codemods: str | list[str] = []  # folders of Python codemods
    recordings: str | list[str] = []  # folders of recorded launches
    memory_mb: Annotated[int, msgspec.Meta(gt=0)] | None = None  # the validator's budgets
    seconds: Annotated[float, msgspec.Meta(gt=0)] | None = None
    minutes: Annotated[float, msgspec.Meta(ge=0)] = 10  # 0 for no limit


def find_root(given: str | Path | None = None) -> Path:
    """`given`, else the enclosing git work tree, else the current folder."""
    if given is not None:
        if not os.path.isdir(given):
            raise KernpatchError(f"--root {given} is not a folder")
        return Path(given).resolve()
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def load_config(root: Path) -> Config:
    def read(name: str) -> bytes | None:
        try:
            return (root / name).read_bytes() if (root / name).is_file() else None
        except OSError as error:
            raise KernpatchError(f"{name}: {error}") from error

    name, table = settings_table(read)
    config = _convert(table, root / name)
    for wrapper in config.wrappers:
        Wrapper.parse(wrapper)  # a mistake shows at once, not when a launch is first looked for
    return config


def _convert(table: dict[str, Any], path: Path) -> Config:
    values = {key.replace("-", "_"): value for key, value in table.items()}
    known = Config.__struct_fields__
    for key in values:
        if key not in known:
            hint = did_you_mean(key, known) or f"; the keys are {', '.join(known)}"
            raise KernpatchError(f"{path.name}: unknown key `{key}`{hint}")
    try:
        return msgspec.convert(values, Config)
    except msgspec.ValidationError as error:
        hint = " (the languages are cuda, rust and python)" if "$.extensions" in str(error) else ""
        raise KernpatchError(f"{path.name}: {str(error).replace('$.', '')}{hint}") from error
