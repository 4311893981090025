"""The published hooks, installed by real pre-commit and run by a real `git commit`."""

import subprocess
import sys
import tomllib

import pytest
import yaml

from kernpatch.model.source import EXTENSIONS
from support.cli import CHECKOUT, ENVIRONMENT, FAST_EXP, Repo, kernel
from support.packaging import publish

SCALE = """
__global__ void scale(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2.0f * x[i];
}
"""


def test_the_manifest_follows_the_project():
    hooks = yaml.safe_load((CHECKOUT / ".pre-commit-hooks.yaml").read_text())
    extras = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert hooks[2]["additional_dependencies"] == extras["validate"]
    assert all("|".join(suffix[1:] for suffix in EXTENSIONS) in hook["files"] for hook in hooks)


def commit(repo, hook, published, home):
    environment = ENVIRONMENT | {"PRE_COMMIT_HOME": str(home)}
    config = {"repos": [{"repo": str(published.root), "rev": "v0", "hooks": [hook]}]}
    repo.write(".pre-commit-config.yaml", yaml.safe_dump(config))
    repo.git("add", ".pre-commit-config.yaml")
    subprocess.run(
        [sys.executable, "-m", "pre_commit", "install"], cwd=repo.root, env=environment, check=True
    )
    done = repo.git("commit", "--allow-empty", "-m", "work", check=False, env=environment)
    return done.returncode, (done.stdout + done.stderr).decode()


@pytest.mark.toolchain
def test_the_apply_and_check_hooks(repo, tmp_path):
    place = publish(Repo(tmp_path / "published")), tmp_path / "home"
    repo.write("r.yaml", "files: ['k/**']" + FAST_EXP + "    expect: 9\nverify:\n  - run: touch ran\n")
    repo.write("kernpatch.toml", 'recipes = ["r.yaml"]')
    repo.commit()
    apply = {"id": "kernpatch", "args": ["r.yaml"]}

    repo.write("outside.cu", kernel())
    repo.git("add", "-A")
    assert commit(repo, apply, *place)[0] == 0

    padding = "// padding\n" * 9
    repo.write("k/a b.cu", kernel() + padding)
    repo.git("add", "-A")
    repo.write("k/a b.cu", kernel() + padding + kernel("unstaged"))
    code, output = commit(repo, {"id": "kernpatch-check"}, *place)
    assert (code, "k/a b.cu:2:" in output, "__expf" in repo.read("k/a b.cu")) == (1, True, False), output

    code, output = commit(repo, apply, *place)
    assert code == 1, output
    assert repo.read("k/a b.cu") == kernel().replace("expf", "__expf") + padding + kernel("unstaged")
    assert repo.git("ls-files", "--others", "--exclude-standard").stdout == b""

    repo.write("k/a b.cu", kernel().replace("expf", "__expf"))
    repo.git("add", "-A")
    assert commit(repo, apply, *place)[0] == 0


@pytest.mark.toolchain
def test_the_validate_hook_judges_what_is_staged(repo, tmp_path):
    place = publish(Repo(tmp_path / "published")), tmp_path / "home"
    repo.write("k.cu", SCALE)
    repo.commit()
    repo.write("k.cu", SCALE.replace("2.0f * x[i]", "3.0f * x[i]"))
    repo.git("add", "-A")
    code, output = commit(repo, {"id": "kernpatch-validate"}, *place)
    assert (code, "different" in output) == (1, True), output

    repo.write("k.cu", SCALE.replace("2.0f * x[i]", "x[i] + x[i]"))
    repo.git("add", "-A")
    repo.write("k.cu", SCALE.replace("2.0f * x[i]", "0.0f"))
    code, output = commit(repo, {"id": "kernpatch-validate"}, *place)
    assert (code, "identical" in output) == (0, True), output
