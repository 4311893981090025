"""The `kernpatch` command."""

import gc
import os
import sys

from kernpatch.model.errors import KernpatchError


def main() -> None:
    # Imports make many objects and no garbage; by default the collector would walk them a hundred times.
    gc.set_threshold(100_000, 5, 20)
    from kernpatch.cli.direct import direct_call
    from kernpatch.cli.output import say

    try:
        if not os.environ.get("_KERNPATCH_COMPLETE") and (call := direct_call(sys.argv[1:])):
            call()
        else:
            from kernpatch.cli.app import app

            app(prog_name="kernpatch")
    except KeyboardInterrupt:
        sys.exit(130)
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
    finally:
        gc.freeze()  # or Python would free every syntax node, one by one, before it exits
