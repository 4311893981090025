"""A scratch repository, and the real `kernpatch` command run in it."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
KERNPATCH = [sys.executable, "-m", "kernpatch"]
_UNWANTED = ("GIT_", "NO_COLOR", "FORCE_COLOR", "PRE_COMMIT", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(_UNWANTED)}
ENVIRONMENT |= {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
ENVIRONMENT |= {"GIT_CONFIG_GLOBAL": os.devnull, "KERNPATCH_TRACEBACK": "1"}

FAST_EXP = """
name: fast-exp
steps:
  - language: cuda
    match: expf($X)
    replace: __expf($X)
"""


def kernel(name="k", body="y[0] = expf(y[1]);"):
    return f"__global__ void {name}(float* y) {{\n  {body}\n}}\n"


@dataclass
class Done:
    code: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode(errors="replace")

    @property
    def json(self):
        assert self.raw, self.err
        return json.loads(self.raw)


class Repo:
    def __init__(self, root):
        self.root = root
        root.mkdir(exist_ok=True)

    def write(self, path, data):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(textwrap.dedent(data).lstrip("\n").encode() if isinstance(data, str) else data)
        return file

    def read(self, path):
        return (self.root / path).read_bytes().decode()

    def copy_fixture(self, name):
        ignored = shutil.ignore_patterns("target", ".kernpatch", "__pycache__")
        shutil.copytree(CHECKOUT / "fixtures" / name, self.root, dirs_exist_ok=True, ignore=ignored)

    def files(self):
        """Every file of the user's, with its bytes."""
        paths = {path.relative_to(self.root): path for path in self.root.rglob("*") if path.is_file()}
        return {str(n): p.read_bytes() for n, p in paths.items() if n.parts[0] not in (".git", ".kernpatch")}

    def git(self, *arguments, **options):
        options = {"check": True, "capture_output": True, "env": ENVIRONMENT, **options}
        return subprocess.run(["git", *arguments], cwd=self.root, **options)

    def commit(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "work")

    def run(self, *arguments, cwd=".", env=None, **options):
        done = subprocess.run(
            [*KERNPATCH, *map(str, arguments)],
            cwd=self.root / cwd,
            env=ENVIRONMENT | (env or {}),
            capture_output=True,
            stdin=subprocess.DEVNULL,
            **options,
        )
        result = Done(done.returncode, done.stdout, done.stderr.decode(errors="replace"))
        assert "Traceback" not in result.err, result.err
        return result

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": ENVIRONMENT, **options}
        return subprocess.Popen([*KERNPATCH, *arguments], cwd=self.root, **options)
