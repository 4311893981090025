"""`kernpatch record` puts this folder on the command's PYTHONPATH. That Python need not have kernpatch."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


if __name__ == "sitecustomize":
    sys.path[:] = [it for it in sys.path if os.path.abspath(it) != _HERE]
    _run(importlib.util.spec_from_file_location("_kernpatch_hook", os.path.join(_HERE, "__init__.py")))
    sys.modules["_kernpatch_hook"].install()
    _run(importlib.machinery.PathFinder.find_spec("sitecustomize"))  # the one that this hides
