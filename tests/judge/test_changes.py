"""Whole changes through the command line. Each file in `changes` says what its change is, and what must come of it.

`before` is committed, `after` is written over it, and bash runs `run`. `verdicts` are the right ones by kernel
name, and at least one row must have one of `some`. `has` and `lacks` are patterns for the output (`-`) or a file.
"""

import json
import os
import re
import subprocess
import sys
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from support.cli import ENVIRONMENT

CHANGES = sorted(Path(__file__).with_name("changes").glob("*.toml"))
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.slow
@pytest.mark.parametrize("file", CHANGES, ids=lambda file: file.stem)
def test_a_change_gets_its_verdict(repo, file):
    case = tomllib.loads(file.read_text())
    for path, text in case["before"].items():
        repo.write(path, text.encode())
    repo.commit()
    for path, text in case.get("after", {}).items():
        repo.write(path, text.encode())
    files = repo.files()
    command = ["bash", "-c", case.get("run", "kernpatch validate --backend cpu --format json")]
    done = subprocess.run(
        command, cwd=repo.root, env=ENVIRONMENT | {"PATH": PATH}, capture_output=True, text=True
    )
    printed = done.stdout + done.stderr
    assert done.returncode in case["exit"], printed
    assert "Traceback" not in printed
    rows = json.loads(done.stdout)["validation"] if {"verdicts", "some"} & case.keys() else []
    for glob, right in case.get("verdicts", {}).items():
        verdicts = {row["verdict"] for row in rows if fnmatchcase(row["kernel"], glob)}
        assert verdicts and verdicts <= {*right}, printed
    assert "some" not in case or any(row["verdict"] in case["some"] for row in rows), printed
    for key, wanted in (("has", True), ("lacks", False)):
        for name, patterns in case.get(key, {}).items():
            text = printed if name == "-" else repo.read(name)
            assert all(bool(re.search(pattern, text)) == wanted for pattern in patterns), text
    assert all(repo.files()[path] == files[path] for path in case.get("unchanged", ()))
