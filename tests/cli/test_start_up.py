"""The short route into `apply` and `check`, and what a hook imports."""

import importlib.metadata
import shlex
import subprocess
import sys

import pytest
import typer

from kernpatch.cli.app import app
from kernpatch.cli.direct import direct_call
from kernpatch.codemod.entry_points import entry_points
from kernpatch.report.style import style
from support.cli import ENVIRONMENT, FAST_EXP, kernel

BOTH = [
    "",
    "r.yaml a.cu b.cu --hook",
    "--format json r.yaml --format=sarif -q",
    "r.yaml --set a=1 --set=b=2=3 --codemods x --codemods=y --root ..",
    "--since -v r.yaml --report out.html --verbose",
]
APPLY = ["-n --validate --no-validate --verify", "r.yaml --backend cpu --allow different --strict -i"]


@pytest.mark.parametrize(
    "line", [*(f"{c} {o}" for c in ("apply", "check") for o in BOTH), *(f"apply {o}" for o in APPLY)]
)
def test_the_direct_route_reads_a_line_as_typer_does(line):
    words = shlex.split(line)
    call = direct_call(words)
    command = typer.main.get_command(app).commands[words[0]]
    given = command.make_context(words[0], words[1:]).params
    names = call.func.__code__.co_varnames[: call.func.__code__.co_argcount]
    ours = dict(zip(names, call.func.__defaults__, strict=True)) | call.keywords

    def plain(value):
        return [str(item) for item in value] or "None" if isinstance(value, list | tuple) else str(value)

    assert {key: plain(value) for key, value in ours.items()} == {key: plain(v) for key, v in given.items()}


@pytest.mark.parametrize(
    "line",
    [
        "",
        "list",
        "apply -h",
        "check -n",
        "apply -nq",
        "apply --format",
        "apply --format xml",
        "apply --hook=1",
        "apply -- -a.cu",
        "apply -",
        "apply ''",
    ],
)
def test_anything_else_is_left_to_typer(line):
    assert direct_call(shlex.split(line)) is None


@pytest.mark.parametrize("recipe", ["r.yaml", "warp-sync"])
def test_a_hook_imports_nothing_heavy(repo, recipe):
    repo.write("r.yaml", FAST_EXP)
    repo.write("a.cu", kernel(body="y[0] = expf(__shfl(y[1], 0));"))
    command = [sys.executable, "-X", "importtime", "-m", "kernpatch", "check", "--hook", recipe, "a.cu"]
    done = subprocess.run(command, cwd=repo.root, env=ENVIRONMENT, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "a.cu:2" in done.stdout and "yaml" in imported
    assert not imported & {"typer", "rich", "numpy", "libcst", "importlib.metadata", "multiprocessing"}


@pytest.mark.parametrize("group", ["console_scripts", "kernpatch.codemods", "pytest11"])
def test_entry_points_are_those_that_importlib_finds(group):
    wanted = {(e.name, e.module, e.attr or "") for e in importlib.metadata.entry_points(group=group)}
    assert sorted(entry_points(group)) == sorted(wanted)


def test_styles_are_typers():
    for options in (
        {"fg": "red", "bold": True},
        {"dim": True},
        {"fg": "cyan", "underline": True, "reverse": True},
    ):
        assert style("a", **options) == typer.style("a", **options)
