"""The rolling window, against reports that the test writes as trainers would."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import prep
from prep.engine.run.rolling import follow_trainers
from prep.errors import PrepError
from prep.events import Listener
from prep.status.trainers import TrainerReport, read_trainer_reports, write_trainer_report
from prep.status.window import write_eviction
from prep.store import open_store
from tests.shapes import shard_files
from tests.support import prep_command, wait_for


class Heard(Listener):
    def __init__(self):
        self.lines = []

    def note(self, message):
        self.lines.append(message)

    warn = note


def report(out, name, epoch, saved, state="training", epochs=6, age=0):
    told = TrainerReport(
        name=name,
        state=state,
        epoch=epoch,
        epochs=epochs,
        samples=0,
        world_size=1,
        samples_per_second=1,
        waiting_share=0,
        checkpoint_epoch=saved,
        time=time.time() - age,
    )
    write_trainer_report(open_store(out), told)


def held(out):
    return sorted(int(path.parent.name[-4:]) for path in out.glob("train/*/index.json"))


def settles_at(out, epochs):
    wait_for(lambda: held(out) == epochs)
    time.sleep(0.7)  # the run has then looked at the reports again
    assert sorted(int(path.name[-4:]) for path in out.glob("train/*")) == epochs


@pytest.fixture
def start(run, out):
    """Starts a run in the background. Afterwards, finishes every trainer so that it ends."""
    with ThreadPoolExecutor(1) as thread:
        yield lambda **options: thread.submit(run, **options)
        for name in {
            "last",
            *(told.name for told in read_trainer_reports(open_store(out))),
        }:
            report(out, name, 0, None, "finished")


def test_it_leads_the_first_trainer_and_evicts_behind_the_last_checkpoint(start, out, expected):
    heard = Heard()
    running = start(ahead=1, evict=True, _listener=heard)
    settles_at(out, [0, 1])
    assert prep.open(out).status().state == "running"
    report(out, "slow", 1, None, age=1000)
    report(out, "quick", 2, 2)
    settles_at(out, [0, 1, 2, 3])
    assert sum("'slow' is silent" in line for line in heard.lines) == 1
    report(out, "slow", 2, 1, "stopped")
    settles_at(out, [1, 2, 3])
    assert "'quick', 'slow'" in prep_command("release", out, "slwo", ok=False).stderr
    prep_command("release", out, "slow")
    settles_at(out, [2, 3])
    report(out, "quick", 4, 4)
    assert running.result(timeout=60).status().state == "complete"
    assert shard_files(out) == {k: v for k, v in expected.items() if k[:16] >= "train/epoch-0004"}


def test_only_restore_makes_evicted_epochs_again(run, out, expected):
    run()
    report(out, "only", 4, 3)
    run(ahead=2, evict=True)
    run()
    assert held(out) == [3, 4, 5]
    assert "39 samples" in prep_command("verify", out, "--repair", "--workers", 0).stdout
    with pytest.raises(PrepError, match="--restore"):
        list(prep.open(out).webdataset(2))
    run(restore=True)
    assert shard_files(out) == expected


def test_without_reports_or_without_evict_nothing_is_deleted(run, out, expected):
    run()
    run(ahead=1, evict=True)
    report(out, "only", 5, 5)
    run(ahead=1)
    assert shard_files(out) == expected


def test_epochs_that_a_replay_will_read_again_are_held(run, out):
    run()
    report(out, "twice", 5, 5, epochs=12)
    run(ahead=1, evict=True)
    assert held(out) == [0, 1, 2, 3, 4, 5]
    report(out, "twice", 8, 8, epochs=12)
    run(ahead=1, evict=True)
    assert held(out) == [2, 3, 4, 5]


def test_a_shorter_training_gets_the_last_epochs_and_its_end_ends_the_run(start, out):
    report(out, "short", 1, None, epochs=3)
    running = start(ahead=1, settings={"close_mosaic": 1})
    settles_at(out, [0, 1, 5])
    report(out, "short", 2, 3, "finished", epochs=3)
    assert running.result(timeout=60).status().epochs_done == 3


def test_an_eviction_that_was_cut_short_is_finished(run, out):
    run()
    write_eviction(open_store(out), 1)
    (out / "train/epoch-0001/index.json").unlink()
    run()
    assert not (out / "train/epoch-0001").exists()


def test_a_window_that_is_overwritten_evicts_nothing_of_the_new_dataset(run, out, expected):
    old = replace(run(seed=1).manifest, ahead=1, evicting=True)
    run(overwrite=True)
    report(out, "a", 5, 5)
    with pytest.raises(PrepError, match="Another run has overwritten"):
        list(follow_trainers(open_store(out), old, set(), Listener(), print))
    assert shard_files(out) == expected


def test_evict_needs_a_window(run):
    with pytest.raises(PrepError, match="--ahead"):
        run(evict=True)


def test_a_damaged_report_holds_every_epoch_and_is_named(run, out, expected):
    run()
    report(out, "quick", 5, 5)
    (out / "status/trainers/slow.json").write_text('{"name": "sl')
    heard = Heard()
    run(ahead=1, evict=True, _listener=heard)
    assert shard_files(out) == expected
    assert sum("slow.json is damaged" in line for line in heard.lines) == 1


def test_restore_in_a_window_makes_epochs_as_a_new_trainer_comes_to_them(run, start, out):
    run()
    report(out, "first", 4, 4)
    run(ahead=1, evict=True)
    report(out, "first", 5, 6, "finished")
    report(out, "second", 0, None)
    start(ahead=1, evict=True, restore=True)
    settles_at(out, [0, 1, 4, 5])


def test_a_rerun_says_that_it_ends_the_window(run):
    run(epochs=2, ahead=1)
    heard = Heard()
    assert run(_listener=heard).manifest.ahead is None
    assert any("window is off" in line for line in heard.lines)


@pytest.mark.parametrize("clock", [-300, 300])
def test_only_a_finish_during_the_run_ends_it_whatever_the_trainers_clock(start, out, clock):
    report(out, "earlier", 5, 6, "finished", age=-clock)
    running = start(ahead=1)
    settles_at(out, [0, 1])
    assert not running.done()
    report(out, "later", 1, 2, "finished", epochs=2, age=-clock)
    assert running.result(timeout=60).status().epochs_done == 2


def test_a_trainer_that_failed_on_an_evicted_epoch_holds_nothing(run, out):
    run()
    report(out, "first", 2, 2)
    run(ahead=1, evict=True)
    report(out, "late", 0, None, "stopped")
    report(out, "first", 4, 4)
    run(ahead=1, evict=True)
    assert held(out) == [4, 5]
    trainers = json.loads(prep_command("status", out, "--json").stdout)["trainers"]
    assert {each["name"]: each["holds_from_epoch"] for each in trainers} == {
        "first": 4,
        "late": None,
    }
