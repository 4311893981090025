"""The docs' recipes load, their commands run and their links lead somewhere."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kernpatch import api
from kernpatch.engine.examples import check_example
from kernpatch.recipe.load import Loader
from support.cli import CHECKOUT, ENVIRONMENT

PAGES = {path.name: path for path in (*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md"))}


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", PAGES[page].read_text())


def run_console(page, repo):
    """Each `$` line must succeed, and print every line that the page shows under it."""
    environment = ENVIRONMENT | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{ENVIRONMENT['PATH']}"}
    commands = [
        part.splitlines() for block in blocks(page, "console") for part in re.split(r"(?m)^\$ ", block)[1:]
    ]
    assert commands
    for command, *shown in commands:
        done = subprocess.run(
            command, shell=True, cwd=repo.root, env=environment, capture_output=True, text=True
        )
        output = done.stdout + done.stderr
        assert (done.returncode, [line for line in shown if line not in output]) == (0, []), (
            f"{command}\n{output}"
        )


@pytest.fixture
def attention(here):
    here.copy_fixture("attention")
    here.commit()
    return here


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if blocks(page, "yaml")])
def test_recipes_load_and_pass_their_examples(page, here):
    here.copy_fixture("drift")
    for text in blocks(page, "yaml"):
        data = yaml.safe_load(text)
        if isinstance(data, dict) and data.keys() & {"repos", "jobs"}:
            continue  # another tool's file
        recipe = Loader().load_text(f"steps:\n{text}" if isinstance(data, list) else text, page)
        assert [check_example(recipe, example) for example in recipe.examples] == [None] * len(
            recipe.examples
        )


@pytest.mark.slow
def test_the_tutorial(attention):
    run_console("tutorial.md", attention)


@pytest.mark.slow
def test_the_python_api(attention):
    exec(blocks("commands.md", "python")[0], {})
    assert attention.git("status", "--porcelain").stdout == b""


def test_the_codemod(attention):
    attention.write("codemods/const_restrict.py", blocks("codemods.md", "python")[0])
    run_console("codemods.md", attention)


def test_the_configuration(attention):
    attention.write("kernpatch.toml", blocks("projects.md", "toml")[0])
    assert [step.name for step in api.plan().recipe.steps] == ["launch-contract", "check-launches"]


def test_the_catalogue_is_up_to_date():
    generated = runpy.run_path(CHECKOUT / "docs/make_catalogue.py")["catalogue"]()
    assert PAGES["catalogue.md"].read_text() == generated, "run `make docs`"


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```$|`[^`\n]*`(?!\])", "", PAGES[page].read_text())
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", prose):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text()
    assert [path.name for path in CHECKOUT.glob("docs/*.md") if f"docs/{path.name}" not in readme] == []
