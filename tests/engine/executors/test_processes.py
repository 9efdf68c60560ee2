import os

import psutil
import pytest

from prep import PrepError
from prep.engine.executors.processes import ProcessExecutor


def test_tasks_run_in_other_processes_which_end_with_the_executor():
    with ProcessExecutor(2) as executor:
        task = "print('noise') or (__import__('os').getpid(), {})"
        replies = list(executor.map(eval, map(task.format, range(9))))
    workers, numbers = zip(*replies, strict=True)
    assert sorted(numbers) == list(range(9))
    assert len({*workers} - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, workers))


def test_a_failed_task_and_a_dead_worker_are_errors():
    with ProcessExecutor(1) as executor:
        with pytest.raises(ValueError, match="invalid literal"):
            list(executor.map(int, ["one"]))
        with pytest.raises(PrepError, match="ended with code 3"):
            list(executor.map(os._exit, [3]))
