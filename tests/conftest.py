import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from kernpatch.validate.backends import gpu_missing

        if reason := gpu_missing():
            pytest.skip(f"no GPU: {reason}")
