"""`record`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from kernpatch.cli import options
from kernpatch.cli.output import say
from kernpatch.cli.progress import progress_bar


def record(
    command: Annotated[
        list[str] | None,
        Argument(metavar="-- COMMAND...", help="What launches the kernels.", show_default=False),
    ] = None,
    kernels: options.Kernels = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Keep them here, to be committed [default: in .kernpatch].")
    ] = None,
    megabytes: Annotated[
        int, Option(metavar="N", help="The most memory of one kernel; all may have 8 times that.")
    ] = 64,
    root: options.Root = None,
    quiet: options.Quiet = False,
    verbose: Annotated[bool, Option("--verbose", "-v", help="List every kernel that was left out.")] = False,
) -> None:
    """Run a command and keep a few launches of each kernel, for validate, apply, audit and tune.

    CUDA kernels need a GPU to be recorded, and none to be replayed. Triton kernels need none at all.

    \b
    Examples:
      kernpatch record -- pytest tests/test_attention.py
      kernpatch record --kernel 'paged_*' --out tests/recordings -- cargo test
    """
    from kernpatch import api
    from kernpatch.report.recorded import render_text

    with progress_bar(not quiet) as progress:
        session = api.record(
            command or (), kernels=kernels or (), out=out, megabytes=megabytes, root=root, progress=progress
        )
    say(render_text(session, quiet, verbose))  # stdout is the command's
    raise Exit(session.exit_code)
