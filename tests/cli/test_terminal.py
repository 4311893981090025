"""The command on a pseudo-terminal."""

import os
import pty
import re
from contextlib import suppress

import pytest

from support.cli import ENVIRONMENT, FAST_EXP, kernel

NAMES = ("first", "second", "third", "fourth")


def on_terminal(repo, *arguments, answers=(), env=None):
    master, slave = pty.openpty()
    environment = ENVIRONMENT | {"TERM": "xterm"} | (env or {})
    process = repo.start(*arguments, stdin=slave, stdout=slave, stderr=slave, env=environment)
    os.close(slave)
    output, answered = b"", 0
    with suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(master, 65536):
            output += chunk
            if output.count(b"Apply this fix?") > answered:
                os.write(master, answers[answered].encode())
                answered += 1
    os.close(master)
    return process.wait(), output.decode()


def plain(text):
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)


@pytest.fixture
def tree(repo):
    repo.write("r.yaml", FAST_EXP)
    repo.write("a.cu", ("\n" * 8).join(map(kernel, NAMES)))
    return repo


def test_a_dry_run_shows_coloured_diffs_headed_by_their_function(tree):
    code, output = on_terminal(tree, "apply", "r.yaml", "--dry-run")
    assert (code, "a.cu:13 in second" in plain(output), "Would make 4 changes" in output) == (0, True, True)
    assert "\x1b[7m__expf\x1b[0m" in output
    assert "\x1b[" not in on_terminal(tree, "apply", "r.yaml", "--dry-run", "-q", env={"NO_COLOR": "1"})[1]
    assert "\x1b[3" not in on_terminal(tree, "check", "r.yaml", env={"NO_COLOR": "1"})[1]


@pytest.mark.parametrize(
    ("answers", "patched"),
    [
        (["y\n", "n\n", "what\n", "a\n"], [True, False, True, True]),
        (["n\n", "yes\n", "q\n"], [False, True, False, False]),
        (["y\n", "\x04"], [True, False, False, False]),
    ],
)
def test_review_applies_what_was_accepted(tree, answers, patched):
    assert on_terminal(tree, "apply", "r.yaml", "--interactive", answers=answers)[0] == 0
    assert ["__expf" in part for part in tree.read("a.cu").split("\n" * 8)] == patched


def test_what_was_accepted_is_then_validated(repo):
    repo.write("r.yaml", FAST_EXP.replace("__expf", "logf") + "validate: auto\n")
    repo.write("a.cu", kernel("first") + kernel("second"))
    code, output = on_terminal(repo, "apply", "r.yaml", "-i", answers=["n\n", "y\n"])
    validation = plain(output).partition("Validation")[2]
    assert (code, "second" in validation, "first" in validation) == (1, True, False)
    assert "logf" not in repo.read("a.cu")


def test_a_command_that_takes_a_while_shows_progress(tree):
    tree.write("r.yaml", FAST_EXP + "verify:\n  - {name: the build, run: sleep 0.5}\n")
    assert re.search(r"the build.*0:00:0", plain(on_terminal(tree, "apply", "r.yaml")[1]))
