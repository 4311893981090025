"""Jobs in forked workers, some of which die."""

import os
import sys

import pytest

from kernpatch.model.workers import in_processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")


@pytest.mark.parametrize("given", [list, iter])
def test_the_tasks_of_a_worker_that_died_are_done_again(tmp_path, given):
    def square(number):
        if number == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return number * number

    assert sorted(in_processes(square, given(range(8)), 2)) == [(it, it * it) for it in range(8)]
    assert (tmp_path / "died").exists()
