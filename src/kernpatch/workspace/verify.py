"""Running a recipe's `verify` commands."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from kernpatch.model.command import CommandResult
from kernpatch.recipe.schema import Command, Requirement, listed
from kernpatch.workspace.state import state_folder

_TAIL_LINES = 30
_GRACE_SECONDS = 2.0
_MAX_SEARCHED = 256 << 20  # bytes from the end of a log
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Verifier:
    """Runs commands at the root, each with a log of its own."""

    def __init__(self, root: Path, files: Sequence[str], announce: Callable[[str], None]) -> None:
        self.root = root
        self.files = files
        self.announce = announce
        self._stamp = f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"
        self._count = 0

    def before(self, command: Command) -> CommandResult | None:
        """For `before: fails`, on the unpatched tree: a failure if the command does not fail there."""
        if command.before != "fails" or self._lacks(command):
            return None
        result = self._run(command, "before the patch: ")
        if result.result == "failed":
            return None
        reason = (
            "it passes without the patch, so it cannot show that the patch fixed anything (`before: fails`)"
        )
        return replace(result, result="failed", reason=reason)

    def after(self, command: Command) -> CommandResult:
        if lack := self._lacks(command):
            return CommandResult(command.run, "skipped", command.name, reason=lack, required=True)
        return self._run(command, "")

    def _lacks(self, command: Command) -> str | None:
        search = command.env.get("PATH") and self._environment(command)["PATH"]
        for need in listed(command.requires):
            program, file = (need.program, need.file) if isinstance(need, Requirement) else (None, None)
            if need == "gpu":
                from kernpatch.validate.backends import gpu_missing

                if reason := gpu_missing():
                    return f"requires a GPU: {reason}"
            elif (
                isinstance(need, str) and not shutil.which(need, path=search or None) and not self._has(need)
            ):
                return f"requires `{need}`, which is neither a program on PATH nor a file here"
            if program and not shutil.which(program, path=search or None):
                return f"requires the program `{program}`, which is not on PATH"
            if file and not self._has(file):
                return f"requires the file `{file}`, which does not exist"
        return None

    def _has(self, file: str) -> bool:
        return (self.root / os.path.expanduser(file)).exists()

    def _environment(self, command: Command) -> dict[str, str]:
        return {**os.environ, **{name: os.path.expandvars(value) for name, value in command.env.items()}}

    def _run(self, command: Command, phase: str) -> CommandResult:
        self._count += 1
        log = state_folder(self.root, "logs", self._stamp) / f"{self._count}{'-before' if phase else ''}.log"
        self.announce(f"{phase}{command.name or command.run.strip().splitlines()[0]}")
        started = time.monotonic()
        with log.open("w+b") as file:
            reason = self._execute(command, file)
            file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_SEARCHED))
            data = file.read()
        if not log.exists():  # the command cleaned the tree
            state_folder(self.root, "logs", self._stamp).joinpath(log.name).write_bytes(data)
        output = _COLOURS.sub("", data.decode(errors="replace"))
        reason = reason or _judge_output(command, output)
        return CommandResult(
            command.run,
            "failed" if reason else "passed",
            command.name,
            log.relative_to(self.root).as_posix(),
            reason,
            "\n".join(output[-20_000:].splitlines()[-_TAIL_LINES:]),
            time.monotonic() - started,
            required=command.on_failure == "rollback",
        )

    def _execute(self, command: Command, log: BinaryIO) -> str | None:
        """Why the command failed, or None."""
        cwd = self.root / command.cwd
        # File names are arguments, never shell text; `./` keeps a leading dash from making an option.
        names = [os.path.relpath(self.root / path, cwd) for path in self.files]
        shell = shutil.which("bash") or "/bin/sh"
        try:
            process = subprocess.Popen(
                [shell, "-c", command.run, "verify", *(f"./{n}" if n[0] == "-" else n for n in names)],
                cwd=cwd,
                env=self._environment(command),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return f"could not start in {command.cwd}: {error.strerror}"
        try:
            status = process.wait(command.timeout)
        except subprocess.TimeoutExpired:
            return f"timed out after {command.timeout:g} s"
        finally:
            _end(process)
        return (
            None if status == 0 else f"exit status {status}" if status > 0 else f"killed by signal {-status}"
        )


def _end(process: "subprocess.Popen[bytes]") -> None:
    """End the command's whole process group, so that nothing of it runs on after a rollback."""
    try:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _judge_output(command: Command, output: str) -> str | None:
    for pattern in listed(command.expect_output):
        if not re.search(pattern, output, re.MULTILINE):
            return f"its output does not match `{pattern}`"
    for pattern in listed(command.reject_output):
        if found := re.search(pattern, output, re.MULTILINE):
            return f"its output holds `{found[0][:80]}`, which matches `reject_output`"
    return None
