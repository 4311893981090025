"""A signal that reaches only the command itself ends all of its processes."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

KERNEL = "__global__ void k{}(float* y, long n) {{ float s = 0; while (n--) s = sinf(s + 1); *y = s; }}\n"
ENDLESS = "- {kernel: k0, grid: 1, block: 1, args: {y: {shape: 1}, n: 10 ** 15}}\n"


def programs(session):
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, _, _, its_session = (folder / "stat").read_text().rpartition(")")[2].split()[:4]
            if int(its_session) == session and state != "Z":
                found.append(os.readlink(folder / "exe"))
    return found


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


@pytest.mark.parametrize(("number", "kernels"), [(signal.SIGINT, 1), (signal.SIGINT, 6), (signal.SIGTERM, 6)])
def test_no_process_is_left(repo, number, kernels):
    code = "".join(map(KERNEL.format, range(kernels)))
    repo.write("k.cu", code)
    repo.write("spec.yaml", ENDLESS)
    repo.write("kernpatch.toml", "seconds = 100000\n")
    repo.commit()
    repo.write("k.cu", code.replace("float s", "double s"))
    arguments = ["validate", "--backend", "cpu", *["--spec", "spec.yaml"] * (kernels == 1)]
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with repo.start(*arguments, **options) as process:
        try:
            wait_until(lambda: any(".kernpatch" in path for path in programs(process.pid)))
            process.send_signal(number)
            wait_until(lambda: not programs(process.pid))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode in (128 + number, -number)
