"""Record the conformance suite on an NVIDIA GPU of compute capability 9.0 or later.

PYTHONPATH=tests python tests/backends/record_conformance.py [--to FILE] [--full FILE]
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from kernpatch.validate.backends import open_backend
from support.conformance import suite
from support.conformance.cases import all_cases


def find_ptxas():
    wheels = (path for folder in sys.path for path in Path(folder).glob("nvidia/*/bin/ptxas"))
    return shutil.which("ptxas") or next(wheels, None) or sys.exit("recording needs ptxas")


def legal(cases):
    """Rules match some opcodes that the ISA does not have. The assembler knows which."""
    while True:
        ptx = suite.build(cases).ptx
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "cases.ptx").write_text(ptx)
            command = [find_ptxas(), "-O0", "-arch=sm_90", "cases.ptx"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if not done.returncode:
            return cases
        first = ptx.count("\n") + 1 - len(cases)
        refused = {int(line) - first for line in re.findall(r"line (\d+); (?:error|fatal)", done.stderr)}
        if not refused or min(refused) < 0:
            sys.exit(done.stderr)
        cases = [case for number, case in enumerate(cases) if number not in refused]


def legal_cases():
    cases = list(all_cases().values())
    return [case for start in range(0, len(cases), 250) for case in legal(cases[start : start + 250])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--to", default=suite.RECORDING)
    parser.add_argument("--full", help="also keep every result, to find the rows behind a wrong digest")
    options = parser.parse_args()
    with closing(open_backend("gpu")) as gpu:
        cases = legal_cases()
        results = suite.run(gpu, cases)
    suite.save(options.to, gpu.device, cases, results)
    if options.full:
        np.savez_compressed(options.full, **results)
    print(f"recorded {len(cases)} cases on {gpu.device}")


if __name__ == "__main__":
    main()
