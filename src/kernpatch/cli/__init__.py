"""The `kernpatch` command."""

import gc
import os
import sys

from kernpatch.model.errors import KernpatchError


def main() -> None:
    # Imports make many objects and no garbage; by default the collector would walk them a hundred times.
    gc.set_threshold(100_000, 5, 20)
    from kernpatch.cli.app import app
    from kernpatch.cli.output import say

    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, as by `>&-`
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    try:
        app(_command_first(sys.argv[1:]), prog_name="kernpatch")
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
    except Exception as error:
        # Python would exit with 1, which a script takes for a finding or a failed gate.
        if os.environ.get("KERNPATCH_TRACEBACK"):
            sys.excepthook(type(error), error, error.__traceback__)
        hint = "this is a fault in kernpatch or a plug-in, and KERNPATCH_TRACEBACK=1 shows where"
        say("out of memory" if isinstance(error, MemoryError) else f"{error!r}; {hint}", label="error")
        sys.exit(2)
    finally:
        if "triton" not in sys.modules:  # its library would report leaks
            gc.freeze()  # or Python would free every syntax node, one by one, before it exits


def _command_first(words: list[str]) -> list[str]:
    """`kernpatch -q check` means `kernpatch check -q`."""
    at = next((n for n, word in enumerate(words) if word not in ("-q", "--quiet", "-v", "--verbose")), 0)
    return words[at : at + 1] + words[:at] + words[at + 1 :]
