"""The `kernpatch` command."""

import os
import sys

from kernpatch.model.errors import KernpatchError


def main() -> None:
    from kernpatch.cli.app import app
    from kernpatch.cli.output import say

    try:
        app(prog_name="kernpatch")
    except KernpatchError as error:
        say(str(error), label="error")
        sys.exit(2)
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error), label="error")
        sys.exit(2)
