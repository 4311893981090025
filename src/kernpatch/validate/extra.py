"""What to say in a base install, which can patch but not validate. Nothing here needs the extra."""

import shlex
import sys
from importlib.util import find_spec

from kernpatch.model.errors import Unavailable

INSTALL_PYTORCH = f"{shlex.quote(sys.executable)} -m pip install torch"
OLDEST_ARCH = {12: 50, 13: 75}  # that each release of CUDA compiles for


def install_command(extra: str) -> str:
    """pip adds an installed package's extra without looking for the package itself."""
    return f"{shlex.quote(sys.executable)} -m pip install 'kernpatch[{extra}]'"


def missing_extra() -> str | None:
    if find_spec("numpy") and find_spec("ml_dtypes"):
        return None
    return f"the validator is not installed: {install_command('validate')}"


def require_extra() -> None:
    if reason := missing_extra():
        raise Unavailable(reason)
