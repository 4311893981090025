"""Entry points of installed packages. `importlib.metadata` takes as long to import as a hook takes to work."""

import os
import re
import sys
from collections.abc import Iterator

_SUFFIXES = (".dist-info", ".egg-info")


def entry_points(group: str) -> Iterator[tuple[str, str, str]]:
    """The name, module and attribute ("" for none) of each. Of a package's copies, the first counts."""
    seen = set()
    for folder in sys.path:
        try:
            names = sorted(name for name in os.listdir(folder or ".") if name.endswith(_SUFFIXES))
        except OSError:
            continue
        for name in names:
            package = re.sub(r"[_.]+", "_", name.rpartition(".")[0].partition("-")[0]).lower()
            if package not in seen:
                seen.add(package)
                yield from _in_file(os.path.join(folder, name, "entry_points.txt"), group)


def _in_file(path: str, group: str) -> Iterator[tuple[str, str, str]]:
    try:
        with open(path, "rb") as file:
            lines = file.read().decode(errors="replace").splitlines()
    except OSError:
        return
    section = ""
    for line in map(str.strip, lines):
        if line.startswith("["):
            section = line.strip("[]")
        elif section == group and "=" in line and not line.startswith("#"):
            name, _, value = line.partition("=")
            module, _, attribute = value.partition("[")[0].partition(":")
            yield name.strip(), module.strip(), attribute.strip()
