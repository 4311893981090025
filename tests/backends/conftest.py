from contextlib import closing

import pytest

from kernpatch.validate.backends import open_backend


@pytest.fixture(scope="session")
def cpu():
    with closing(open_backend("cpu")) as backend:
        yield backend


@pytest.fixture(scope="session")
def gpu():
    with closing(open_backend("gpu")) as backend:
        yield backend


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request):
    return request.getfixturevalue(request.param)
