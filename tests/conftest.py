import pytest

from support.cli import Repo


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from kernpatch.validate.backends import gpu_missing

        if reason := gpu_missing():
            pytest.skip(f"no GPU: {reason}")


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path.resolve() / "repo")


@pytest.fixture
def here(repo, monkeypatch):
    """A scratch repository that is the current folder, for tests of the Python API."""
    monkeypatch.chdir(repo.root)
    return repo
