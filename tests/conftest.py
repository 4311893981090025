import pytest

from support.cli import ENVIRONMENT, Repo


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from kernpatch.validate.backends import gpu_missing

        if reason := gpu_missing():
            pytest.skip(f"no GPU: {reason}")


@pytest.fixture(autouse=True)
def cache_home(request, tmp_path_factory, monkeypatch):
    """No test reads or fills the user's result cache. Real toolchains keep their own caches."""
    if request.node.get_closest_marker("toolchain"):
        return None
    folder = tmp_path_factory.getbasetemp() / "cache" / str(id(request.node))
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    monkeypatch.setitem(ENVIRONMENT, "XDG_CACHE_HOME", str(folder))
    return folder


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path.resolve() / "repo")


@pytest.fixture
def here(repo, monkeypatch):
    """A scratch repository that is the current folder, for tests of the Python API."""
    monkeypatch.chdir(repo.root)
    return repo
