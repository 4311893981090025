"""Installed outside the checkout, kernpatch does the same job."""

import json
import subprocess
import sys
import zipfile

import pytest

from support.cli import ENVIRONMENT, Repo, kernel
from support.packaging import publish

pytestmark = pytest.mark.toolchain

PLUGIN = '''
from kernpatch import Codemod, Example, Fix, Options


class Rename(Codemod):
    """Rename a function at its calls."""

    name = "rename-calls"
    examples = [Example(before="void f() { expf(1); }", after="void f() { exp(1); }")]

    class Options(Options, frozen=True):
        to: str = "exp"

    def run(self, document, context):
        for call in document.find("call_expression"):
            if (callee := call.field("function")).text == "expf":
                yield Fix((document.replace(callee, self.options.to),), (document.site(call, "renamed"),))
'''


def environment(folder, *requirements):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True)

    def run(repo, program, *arguments):
        done = subprocess.run(
            [folder / "bin" / program, *arguments],
            cwd=repo.root,
            env=ENVIRONMENT,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_a_wheel_built_from_the_sdist_holds_every_file_and_validates(repo, tmp_path):
    published = publish(Repo(tmp_path / "published"))
    tracked = published.git("ls-files", "src", "codemods", "recipes").stdout.decode().split()
    subprocess.run([sys.executable, "-m", "build", published.root], check=True, capture_output=True)
    (wheel,) = published.root.glob("dist/*.whl")
    wanted = {f"kernpatch_{p}" if p.startswith("recipes/") else p.partition("/")[2] for p in tracked}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name} == wanted

    run = environment(tmp_path / "env", f"{wheel}[validate]")
    repo.copy_fixture("attention")
    report = json.loads(run(repo, "kernpatch", "apply", "widen-accumulators", "--format", "json"))
    assert (report["status"], report["validation"][0]["verdict"]) == ("applied", "improved")


def test_the_base_install_from_git_patches_and_takes_a_third_partys_codemod(repo, tmp_path):
    published, plugin = publish(Repo(tmp_path / "published")), Repo(tmp_path / "plugin")
    plugin.write("acme_mods.py", PLUGIN)
    plugin.write(
        "pyproject.toml",
        """
        [project]
        name = "acme-mods"
        version = "1"
        [project.entry-points."kernpatch.codemods"]
        rename-calls = "acme_mods:Rename"
        """,
    )
    run = environment(tmp_path / "env", f"git+file://{published.root}", plugin.root)
    repo.copy_fixture("attention")
    files = repo.files()
    with pytest.raises(AssertionError, match=r"(?s)\[validate\].*--no-validate.*assert 2 == 0"):
        run(repo, "kernpatch", "apply", "recipe.yaml")
    assert repo.files() == files
    report = json.loads(run(repo, "kernpatch", "apply", "recipe.yaml", "--no-validate", "--format", "json"))
    assert (report["status"], report["validation"]) == ("applied", [])
    assert "[validate]" in run(repo, "kernpatch", "doctor")

    repo.write("k.cu", kernel())
    run(repo, "kernpatch", "apply", "rename-calls", "k.cu", "--set", "to=exp2f")
    assert "exp2f(y[1])" in repo.read("k.cu")
    run(
        repo, "python", "-c", "from kernpatch.testing import assert_examples; assert_examples('rename-calls')"
    )
