"""Trainings that are longer or shorter than what is stored."""

import functools
import itertools
import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from prep import PrepError
from prep.loader import ShardLoader
from prep.samples.order import Order
from prep.shards.layout import Partition
from tests.loader.datasets import build, keys_of, plan, shade, train_keys, write
from tests.loader.servers import folder_server
from tests.loader.worlds import keys_in, run, world


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    @functools.cache
    def of(**fields):
        folder = tmp_path_factory.mktemp("dataset")
        build(folder, **{"train_samples": 50, "shard_size": 5} | fields)
        return folder

    return of


def pass_of(url, epoch, batch=8, **options):
    loader = ShardLoader(url, batch, **{"epochs": 9} | options)
    loader.set_epoch(epoch)
    return list(loader)


def positions_of(batch):
    return [int(key[-8:]) for key in batch.keys]


@pytest.mark.parametrize(
    ("epochs", "stored"),
    [
        (None, [0, 1, 2, 3, 4]),
        (1, [4]),
        (3, [0, 3, 4]),
        (6, [0, 1, 2, 0, 3, 4]),
        (10, [0, 1, 2, 0, 1, 2, 0, 1, 3, 4]),
    ],
)
def test_any_length_ends_on_the_epochs_without_mosaic(dataset, epochs, stored):
    loader = ShardLoader(dataset(epochs=5, mosaic_until=3, train_samples=20), 8, epochs=epochs)
    for epoch, expected in enumerate(stored):
        keys = keys_of(loader)
        assert sorted(keys) == train_keys(expected, range(20))
        assert (keys == sorted(keys)) == (expected not in stored[:epoch])
    with pytest.raises(PrepError, match=f"no epoch {len(stored)}.*`epochs`"):
        iter(loader)


def test_each_pass_and_each_seed_has_its_own_order_with_the_right_pixels(dataset):
    passes = [pass_of(dataset(), epoch, seed=seed) for epoch in (1, 2, 3) for seed in (0, 1)]
    assert len({tuple(keys_of(batches)) for batches in passes}) == 6
    assert keys_of(pass_of(dataset(), 1)) == keys_of(passes[0])
    for batch in passes[0]:
        assert batch.images[:, 0, 0, 0].tolist() == [shade(0, at) for at in positions_of(batch)]


@settings(max_examples=200)
@given(
    st.integers(1, 3000),
    st.integers(1, 600),
    st.none() | st.integers(1, 70),
    st.integers(0, 99),
    st.lists(st.floats(0, 1), max_size=5),
)
def test_a_shuffle_holds_each_position_once_however_it_is_sliced(samples, size, batch, seed, cuts):
    order, partition = Order(0, seed, batch), Partition(samples, size)
    whole = list(itertools.chain(*order.runs(partition, range(samples))))
    assert sorted(whole) == list(range(samples))
    for start, stop in itertools.pairwise(sorted(int(cut * samples) for cut in cuts)):
        part = itertools.chain(*order.runs(partition, range(start, stop)))
        assert list(part) == whole[start:stop]


@settings(max_examples=15)
@given(
    st.booleans(),
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 5), st.integers(0, 3)), max_size=2),
)
@example(True, [(2, 3, 1), (1, 5, 2)])
def test_a_replayed_epoch_resumes_on_any_world_and_batch(dataset, rect, lives):
    url = dataset(rect=rect)
    first = ShardLoader(url, 4, epochs=3, seed=5)
    first.set_epoch(2)
    seen, state = next(iter(first)).keys, first.state_dict()
    rest = keys_of(first)
    for ranks, batch, steps in [*lives, (3, 2, None)]:
        loaders = world(url, ranks, batch_size=batch, epochs=3)
        for loader in loaders:
            loader.load_state_dict(json.loads(json.dumps(state)))
            loader.set_epoch(2)
        seen += keys_in(run(loaders, steps))
        state = loaders[-1].state_dict()
    assert seen[4:] == rest
    assert sorted(seen) == train_keys(0, range(50))


@pytest.mark.parametrize("rect", [False, True])
def test_a_replayed_step_holds_the_same_samples_on_any_world(dataset, rect):
    def steps_on(ranks):
        loaders = world(dataset(rect=rect), ranks, global_batch_size=12, epochs=2)
        for loader in loaders:
            loader.set_epoch(1)
        return [keys_of(step) for step in run(loaders, 3)]

    assert steps_on(1) == steps_on(2) == steps_on(4)


def test_a_resume_finishes_its_epoch_though_both_lengths_have_changed(tmp_path):
    build(tmp_path, epochs=2, train_samples=40)
    first = ShardLoader(tmp_path, 8, epochs=4, seed=3)
    first.set_epoch(3)
    next(iter(first))
    state, rest = first.state_dict(), keys_of(first)

    build(tmp_path, epochs=4, train_samples=40)
    resumed = ShardLoader(tmp_path, 8, epochs=9)
    resumed.load_state_dict(state)
    assert keys_of(resumed) == rest
    assert {key[:10] for key in rest} == {"train-0001"}
    assert keys_of(resumed) == keys_of(pass_of(tmp_path, 4, seed=3))


@pytest.mark.parametrize(("samples", "ranks"), [(48, 1), (51, 1), (49, 2)])
def test_rect_batches_stay_whole_and_only_change_places(dataset, samples, ranks):
    loaders = world(dataset(rect=True, train_samples=samples), ranks, global_batch_size=4, epochs=2)
    stored, replayed = ([keys_of(step) for step in run(loaders)] for _ in range(2))
    assert replayed != stored
    assert sorted(replayed) == stored


def test_replay_reads_blocks_and_no_byte_or_index_twice(tmp_path):
    build(tmp_path, width=8, height=8, train_samples=680, shard_size=40)
    requests = []
    with folder_server(tmp_path, lambda *request: requests.append(request)) as address:
        batches = pass_of(address, 1, batch=40, epochs=2)

    indexes = [path for path, _ in requests if path.endswith(".index.json")]
    assert len(indexes) == len(set(indexes)) == 17
    for tar in tmp_path.glob("train/*/*.tar"):
        spans = sorted((span for path, span in requests if path.endswith(tar.name)), key=min)
        assert list(itertools.chain(*spans)) == list(range(tar.stat().st_size - 1024))
    assert sum(bool(span) for _, span in requests) < 680 / 5
    shards_in_a_batch = [len({at // 40 for at in positions_of(batch)}) for batch in batches]
    assert sum(shards_in_a_batch) / len(batches) > 3


def test_on_wait_speaks_of_the_trainings_epoch(tmp_path):
    manifest, waits = plan(tmp_path, epochs=3, mosaic_until=2), set()

    def write_the_last(epoch):
        waits.add(epoch)
        write(tmp_path, manifest, manifest.epoch_shards("train", 2))

    assert keys_of(pass_of(tmp_path, 8, on_wait=write_the_last)) == train_keys(2, range(12))
    assert waits == {8}


@pytest.mark.parametrize(
    ("batch", "rest"),
    [
        (None, [14, 15, 16, 17, 18, 93, 94, 95, 96, 97, 98, 99, 100, 101, 102, 103]),
        (3, [72, 73, 74, 78, 79, 80, 120, 121, 122, 24, 25, 26, 126, 127, 128, 129]),
    ],
)
def test_a_replay_saved_by_release_0_1_goes_on_as_it_would_have_then(dataset, batch, rest):
    """Recorded from that release. Another shuffle would lose samples, so needs a new version."""
    order = {"stored_epoch": 0, "shuffle": 77, "batch": batch}
    state = {"version": 1, "dataset_id": "d" * 32, "split": "train", "seed": 0, "order": order}
    loader = ShardLoader(dataset(train_samples=130, shard_size=13), 16, epochs=2)
    loader.load_state_dict(state | {"epoch": 1, "samples": 114})
    assert keys_of(loader) == train_keys(0, rest)
