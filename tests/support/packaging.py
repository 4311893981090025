"""A copy of the project as its users get it."""

import shutil

from support.cli import CHECKOUT

_SHIPPED = (
    "src",
    "codemods",
    "recipes",
    "pyproject.toml",
    "setup.py",
    "README.md",
    "LICENSE",
    ".pre-commit-hooks.yaml",
)


def publish(repo):
    """Make `repo` a git repository of kernpatch, tagged v0."""
    for name in _SHIPPED:
        if (CHECKOUT / name).is_dir():
            ignored = shutil.ignore_patterns("__pycache__", "*.egg-info")
            shutil.copytree(CHECKOUT / name, repo.root / name, ignore=ignored)
        else:
            shutil.copy(CHECKOUT / name, repo.root)
    repo.commit()
    repo.git("tag", "v0")
    return repo
