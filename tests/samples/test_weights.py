"""An image leads as many samples as its weight says, wherever samples are made."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import prep
from prep.catalog import ImageTable
from prep.loader import ShardLoader
from prep.recipes.samplers import Sampler
from prep.samples.plan import SamplePlan
from tests.shapes import catalog_of, scanned, source_image, spec_for, stored_samples, write_source
from tests.support import prep_command

BOX = (8, 8, 40, 40)
LISTED = {f"images/train/{n}.jpg": 1 + 2 * (n < 2) + (n == 5) for n in range(8)}


def images_of(classes, weights=None):
    """One image for each list of classes."""
    return [
        replace(
            source_image(64, 40 + n, [BOX] * len(held), classes=held, path=f"{n:03}.png"),
            weight=weights[n] if weights else 1,
        )
        for n, held in enumerate(classes)
    ]


def counts_by_epoch(sampler, table, epochs, seed=0):
    orders = (sampler.order(table, epoch, seed, epoch) for epoch in range(epochs))
    return np.array([np.bincount(order, minlength=len(table)) for order in orders])


@given(
    st.lists(st.integers(0, 4) | st.floats(0.05, 4), min_size=1, max_size=30),
    st.integers(0, 99),
    st.booleans(),
)
def test_whole_weights_are_met_in_each_epoch_and_fractions_over_them(weights, seed, by_aspect):
    weights = [*weights, 1 + -sum(weights) % 1]  # so that no rounding of the length is in the way
    table = ImageTable.of(images_of([[0]] * len(weights), weights))
    counts = counts_by_epoch(Sampler(by_aspect=by_aspect), table, 32, seed)
    assert (counts.sum(axis=1) == round(sum(weights))).all()
    assert (np.abs(counts - np.round(weights, 9)) < 1).all()
    np.testing.assert_allclose(counts.sum(axis=0), 32 * np.array(weights), atol=1 + 1e-6)


def test_stored_epochs_give_a_quarter_weight_one_turn_in_four_and_partners_follow():
    catalog = catalog_of(images_of([[0]] * 42, [0.25] * 40 + [5, 5]))
    plan = SamplePlan(spec_for(catalog, imgsz=64, plan={"epochs": 4, "shard_size": 8}), catalog)
    primaries, partners = Counter(), Counter()
    for epoch in range(24):
        for made in plan.compose(epoch, range(20)):
            _, *others = (made.context.pool[n].weight for n in made.context.sources)
            primaries[made.context.pool[made.context.primary].path] += epoch < 4
            partners.update(others)
    assert sorted(primaries.values()) == [1] * 40 + [20, 20]
    assert partners[5] / partners.total() == pytest.approx(0.5, abs=0.05)


def test_balance_raises_an_image_by_its_rarest_class_and_spares_backgrounds():
    table = ImageTable.of(images_of([[0, 0]] * 15 + [[0, 1], [2], [2], [2], [2], [], []]))
    raised = np.array([1] * 15 + [4, 2, 2, 2, 2])  # the roots of 16/16, 16/1 and 16/4
    expected = [*(raised * 20 / raised.sum()), 1, 1]
    np.testing.assert_allclose(Sampler(balance=0.5).weights(table), expected, atol=1e-8)
    assert (counts_by_epoch(Sampler(balance=0.5), table, 8).sum(axis=1) == 22).all()


def test_image_weights_multiplies_the_catalogs_weights():
    table = ImageTable.of(images_of([[0], [0], [1], []], [3, 1, 1, 1]))
    expected = np.array([3 / 2, 1 / 2, 1, 0]) * 6 / 3
    counts = counts_by_epoch(Sampler(image_weights=True), table, 400)
    np.testing.assert_allclose(counts.mean(axis=0), expected, atol=0.15)


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    """A list with repeated lines, in train and in val."""
    folder = write_source(tmp_path_factory.mktemp("listed"), count=8, val=2, side=64).parent
    (folder / "train.txt").write_text("".join(f"./{path}\n" * n for path, n in LISTED.items()))
    splits = "train: train.txt\nval: [images/val, images/val]\n"
    (folder / "data.yaml").write_text(splits + "names: [red, blue]\n")
    return folder / "data.yaml"


@pytest.fixture(scope="module")
def pack(listed, tmp_path_factory):
    return prep.run(listed, tmp_path_factory.mktemp("pack"), defer="all", imgsz=64, workers=0)


def test_a_folder_named_twice_weighs_two_and_val_has_no_weights(listed, tmp_path):
    twice = listed.with_name("twice.yaml")
    twice.write_text(listed.read_text().replace("train.txt", "[images/train, images/train]"))
    catalog = scanned(twice)
    assert (catalog.train.weights.tolist(), catalog.val.weights) == ([2] * 8, None)
    assert len(catalog.val) == 2


def test_stored_epochs_keep_repeats_in_the_first_format(listed, tmp_path):
    made = prep.run(listed, tmp_path, epochs=2, imgsz=64, shard_size=5, workers=0)
    assert (made.manifest.train_samples, made.manifest.format_version) == (13, 1)
    for epoch in range(2):
        samples = stored_samples(tmp_path, f"train/epoch-000{epoch}/*.tar")
        assert Counter(body["sources"][0] for _, _, body in samples) == LISTED


def test_a_pack_holds_each_image_once_and_older_loaders_refuse_it(pack):
    assert sorted(body["sources"][0] for _, _, body in stored_samples(pack.url)) == list(LISTED)
    assert (pack.manifest.epoch_samples, pack.manifest.format_version) == (13, 3)


def test_a_rerun_names_the_images_whose_repeats_changed(listed, pack):
    once = listed.with_name("once.yaml")
    once.write_text(listed.read_text().replace("train.txt", "images/train"))
    with pytest.raises(prep.PrepError, match=r"weights changed for: images/train/0\.jpg, "):
        prep.run(once, pack.url, defer="all", imgsz=64, workers=0)


def primaries(pack, world_size, epochs, augment, state=None):
    """Each sample's primary image and classes, by key."""
    found = {}
    for rank in range(world_size):
        options = {"rank": rank, "world_size": world_size, "epochs": 4, "augment": augment}
        with ShardLoader(pack.url, 6 // world_size, workers=0, **options) as loader:
            if state:
                loader.load_state_dict(state)
            for epoch in epochs:
                loader.set_epoch(epoch)
                for batch in loader:
                    for n, (key, path) in enumerate(zip(batch.keys, batch.paths, strict=True)):
                        found[key] = path, batch.targets[batch.targets[:, 0] == n, 1:].tolist()
    return found


@pytest.mark.parametrize("augment", [{}, {"rect": True}])
def test_a_pack_meets_the_weights_on_any_number_of_ranks(pack, augment):
    alone, *shared = (primaries(pack, ranks, [1], augment) for ranks in (1, 2, 3))
    assert Counter(path for path, _ in alone.values()) == LISTED
    assert shared == [alone, alone]


def test_a_balanced_training_resumes_on_other_ranks(tmp_path, caplog):
    source = write_source(tmp_path / "source", count=12, val=0, side=64)
    for number in range(3, 12, 2):  # leaves one blue image
        (source.parent / f"labels/train/{number}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    pack = prep.run(source, tmp_path / "pack", defer="all", imgsz=64, workers=0)
    augment = {"balance": 1}
    with caplog.at_level("INFO", "prep"):
        whole = primaries(pack, 1, range(4), augment)
    assert "blue 8.3% to 50.0%, red 91.7% to 50.0%" in caplog.text
    counts = Counter(path for path, _ in whole.values())
    assert (counts.pop("images/train/1.jpg"), set(counts.values())) == (24, {2, 3})
    with ShardLoader(pack.url, 6, workers=0, epochs=4, augment=augment) as loader:
        loader.set_epoch(2)
        next(iter(loader))
        state = loader.state_dict()
    assert primaries(pack, 3, [2, 3], augment, state) == {k: whole[k] for k in sorted(whole)[30:]}

    shares = json.loads(prep_command("check", source, "--balance", 1, "--json").stdout)
    assert shares["class_shares"]["before"] == pytest.approx([11 / 12, 1 / 12])
    assert shares["class_shares"]["after"] == pytest.approx([0.5, 0.5])
