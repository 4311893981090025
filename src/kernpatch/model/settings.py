"""The table in a project's `kernpatch.toml`, or under `[tool.kernpatch]` in its `pyproject.toml`."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from kernpatch.model.errors import KernpatchError

_WRAPPER = re.compile(r"\s*(?:\w+(?:::|\.))*(\w+!?)\s*\((.*)\)\s*")
_ROLES = ("name", "kernel", "args", "*args")


class Wrapper(NamedTuple):
    """A function or Rust macro that loads or launches kernels, as `wrappers` describes it."""

    name: str  # a macro's ends in `!`
    roles: tuple[str, ...]  # of its arguments: one of `_ROLES`, or `_`

    @classmethod
    def parse(cls, text: object) -> "Wrapper":
        found = _WRAPPER.fullmatch(text) if isinstance(text, str) else None
        roles = tuple(role.strip() for role in found[2].split(",")) if found else ()
        told = sorted(role.lstrip("*") for role in roles if role != "_")
        valid = told in (["name"], ["args", "name"], ["args", "kernel"]) and {*roles} <= {*_ROLES, "_"}
        if found is None or not valid or "*args" in roles[:-1]:
            raise KernpatchError(
                f"`wrappers`: cannot read `{text}`; write a loader as `load(_, name)`, and a launcher as "
                "`run(name, _, args)`, `run(kernel, _, args)` or `run!(name, *args)`"
            )
        return cls(found[1], roles)

    def takes(self, count: int) -> bool:
        return count >= len(self.roles) - 1 if "*args" in self.roles else count == len(self.roles)


def settings_table(read: Callable[[str], bytes | None]) -> tuple[str, dict[str, Any]]:
    """The name of the file, and its table. `read` gives a file of the root, or None."""
    for name in ("kernpatch.toml", "pyproject.toml"):
        data, own = read(name), name == "kernpatch.toml"
        if data is None or not (own or b"kernpatch" in data):
            continue
        import tomllib

        try:
            table = tomllib.loads(data.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise KernpatchError(f"{name}: {error}") from error
        tool, otherwise = table.get("tool"), table if own else {}
        section = tool.get("kernpatch", otherwise) if isinstance(tool, dict) else otherwise
        if not isinstance(section, dict):
            raise KernpatchError(f"{name}: `tool.kernpatch` must be a table")
        return name, section
    return "", {}
