"""What was written and is gone stays missing until it is made again."""

import shutil

import pytest

import prep
from prep.cli.status import status
from prep.cli.verify import verify
from prep.events import Listener
from tests.engine.run.test_window import report
from tests.shapes import shard_files


class Interrupting(Listener):
    """Presses Ctrl-C once so many tasks are done, or when a window starts to wait."""

    def __init__(self, tasks=-1):
        self.left, self.is_rendering = tasks, False

    def begin(self, activity, total, unit, done=0):
        self.is_rendering = activity == "Rendering"
        self._count(0)

    def advance(self, count):
        self._count(1)

    def note(self, message):
        if message.startswith("Waiting"):
            raise KeyboardInterrupt

    def _count(self, tasks):
        self.left -= tasks * self.is_rendering
        if self.is_rendering and self.left == 0:
            raise KeyboardInterrupt


@pytest.fixture
def interrupted(run):
    def interrupted(tasks=-1, **options):
        with pytest.raises(KeyboardInterrupt):
            run(_listener=Interrupting(tasks), **options)

    return interrupted


def state(out):
    found = prep.open(out).status()
    return found.state, found.shards_missing


def test_a_rerun_that_is_stopped_does_not_forget_a_deleted_epoch(run, interrupted, out, expected):
    run()
    shutil.rmtree(out / "train/epoch-0002")
    interrupted(0)
    assert state(out) == ("stalled", 3)
    run()
    assert (state(out), shard_files(out)) == (("complete", 0), expected)


def test_the_deleted_shards_of_an_unfinished_epoch_are_missing(interrupted, out):
    interrupted(2)
    assert state(out) == ("stalled", 0)
    shutil.rmtree(out / "train/epoch-0001")
    for file in out.glob("train/epoch-0002/shard-00000.*"):
        file.unlink()
    assert state(out) == ("stalled", 3)


@pytest.mark.parametrize("mend", ["repair", "rerun"])
def test_a_finished_window_makes_its_lost_epoch_again(interrupted, out, expected, capsys, mend):
    report(out, "short", 3, None, epochs=4)
    interrupted(ahead=1)
    report(out, "short", 3, 4, "finished", epochs=4)
    assert state(out) == ("complete", 0)
    shutil.rmtree(out / "train/epoch-0003")  # which no new trainer would want at first
    interrupted(0, ahead=1)
    assert state(out) == ("stalled", 3)
    status(str(out))
    assert "prep verify --repair" in capsys.readouterr().out
    if mend == "repair":
        verify(str(out), repair=True, workers=0)
    else:
        interrupted(ahead=1)
    assert state(out) == ("complete", 0)
    assert shard_files(out) == {
        key: data for key, data in expected.items() if not "train/epoch-0004" < key < "val"
    }


def test_an_epoch_that_was_evicted_and_restored_is_not_missing(run, interrupted, out):
    run()
    report(out, "only", 4, 4)
    run(ahead=1, evict=True)
    interrupted(0, restore=True)
    assert state(out) == ("stalled", 0)
