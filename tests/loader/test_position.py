"""Epochs, states, and what a loader refuses."""

from itertools import islice

import pytest

from prep import PrepError
from prep.loader import ShardLoader
from tests.loader.datasets import build, keys_of, train_keys

# As release 0.1 wrote it. Never edit this: add the next version beside it.
STATE_1 = {"version": 1, "dataset_id": "d" * 32, "split": "train", "epoch": 1, "samples": 8}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset")
    build(folder, epochs=3, train_samples=12, val_samples=5)
    return folder


def test_a_state_of_version_1_opens(url):
    loader = ShardLoader(url, 2)
    loader.load_state_dict(STATE_1)
    assert (loader.epoch, len(loader)) == (1, 2)
    assert keys_of(loader) == train_keys(1, range(8, 12))


def test_another_epoch_forgets_the_offset(url):
    loader = ShardLoader(url, 2)
    loader.load_state_dict(STATE_1)
    loader.set_epoch(0)
    loader.set_epoch(1)
    assert keys_of(loader) == train_keys(1, range(12))


def test_a_state_saved_after_the_last_batch_leaves_nothing_of_its_epoch(url):
    first, second = ShardLoader(url, 5), ShardLoader(url, 5)
    list(first)
    second.load_state_dict(first.state_dict())
    second.set_epoch(0)
    assert (len(second), list(second)) == (0, [])
    assert keys_of(second) == train_keys(1, range(12))


def test_the_length_holds_while_a_loop_runs(url):
    loader = ShardLoader(url, 2)
    loader.load_state_dict(STATE_1)
    assert [len(loader) for _ in loader] == [2, 2]
    assert len(loader) == 6


def test_without_set_epoch_each_loop_takes_the_next_epoch(url):
    loader = ShardLoader(url, 5)
    for epoch in range(3):
        assert keys_of(loader) == train_keys(epoch, range(12))
    with pytest.raises(PrepError, match="epochs 0 to 2, and no epoch 3"):
        list(loader)


def test_after_a_break_the_next_loop_goes_on(url):
    loader = ShardLoader(url, 5)
    next(iter(loader))
    assert len(loader) == 2
    assert keys_of(loader) == train_keys(0, range(5, 12))


def test_set_epoch_takes_back_a_peek_and_repeats_a_finished_epoch(url):
    loader = ShardLoader(url, 5)
    next(iter(loader))
    for _ in range(2):
        loader.set_epoch(0)
        assert keys_of(loader) == train_keys(0, range(12))


def test_val_is_whole_every_time(url):
    loader = ShardLoader(url, 2, split="val")
    list(islice(loader, 2))
    expected = [f"val-0000000{position}" for position in range(5)]
    assert keys_of(loader) == keys_of(loader) == expected
    loader.set_epoch(70)
    assert keys_of(loader) == expected


def test_a_loop_that_the_loader_has_left_fails(url):
    loader = ShardLoader(url, 2)
    old = iter(loader)
    next(old)
    loader.set_epoch(2)
    with pytest.raises(PrepError, match="was moved"):
        next(old)
    assert keys_of(loader) == train_keys(2, range(12))


def test_epochs_added_during_training_are_found(tmp_path):
    build(tmp_path, epochs=1)
    loader = ShardLoader(tmp_path, 5)
    list(loader)
    build(tmp_path, epochs=2)
    loader.set_epoch(1)
    assert keys_of(loader) == train_keys(1, range(12))
    assert loader.manifest.epochs == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dataset_id": "e" * 32}, "from another dataset"),
        ({"version": 2}, "version 2.*Upgrade"),
        ({"version": None}, "not a loader's state"),
        ({"split": "val"}, "for the val split"),
        ({"samples": 13}, "damaged"),
        ({"epoch": "1"}, "damaged"),
        ({"order": {"stored_epoch": 3, "shuffle": None, "batch": None}}, "no epoch 3"),
        ({"seed": -1}, "damaged"),
        ({"order": {"stored_epoch": 0}}, "damaged"),
        ({"order": {"stored_epoch": 0, "shuffle": 5, "batch": 0}}, "damaged"),
    ],
)
def test_a_foreign_state_is_refused(url, change, cause):
    loader = ShardLoader(url, 2)
    with pytest.raises(PrepError, match=cause):
        loader.load_state_dict(STATE_1 | change)
    assert (loader.epoch, len(loader)) == (0, 6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rank": 0, "world_size": 13}, "12 samples, too few for 13 ranks"),
        ({"batch_size": None}, "needs one batch size"),
        ({"global_batch_size": 4}, "needs one batch size"),
        ({"batch_size": None, "global_batch_size": 2, "rank": 0, "world_size": 3}, "too small"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 16 / 2}, "batch_size is 8.0"),
        ({"world_size": 2}, "no rank"),
        ({"rank": 2, "world_size": 2}, "no rank 2 in a world of 2"),
        ({"prefetch": 0}, "prefetch is 0"),
        ({"seed": 0.5}, "seed is 0.5"),
        ({"split": "test"}, "no split 'test'"),
        ({"device": "cuda:99"}, "no GPU cuda:99"),
        ({"quad": True, "batch_size": 6}, "multiple of 4"),
        ({"multi_scale": True, "random_size": True}, "Choose one"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(url, options, cause):
    with pytest.raises(PrepError, match=cause):
        ShardLoader(url, **{"batch_size": 4} | options)


def test_a_missing_val_split_is_named(tmp_path):
    build(tmp_path)
    with pytest.raises(PrepError, match="has no val split"):
        ShardLoader(tmp_path, 4, split="val")


def test_torchruns_variables_serve_until_there_is_a_process_group(url, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert keys_of(ShardLoader(url, 3)) == train_keys(0, [3, 4, 5, 9, 10, 11])
    assert keys_of(ShardLoader(url, 3, world_size=1)) == train_keys(0, range(12))


def test_val_is_read_whole_after_the_state_of_a_finished_pass(tmp_path):
    build(tmp_path, val_samples=6)
    first, second = (ShardLoader(tmp_path, 4, split="val") for _ in range(2))
    keys = keys_of(first)
    second.load_state_dict(first.state_dict())
    assert (len(second), keys_of(second)) == (2, keys)
