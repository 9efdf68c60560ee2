"""Settings that are given at training time."""

import shlex

import pytest
import torch

import prep
from tests.pack.support import epochs_of, loader_for, make_pack, samples_of


def test_the_packs_own_settings_are_the_defaults(tmp_path):
    settings = {"close_mosaic": 2, "degrees": 5}
    pack = make_pack(tmp_path, settings=settings | {"fliplr": 0}, epochs=7)
    plain = make_pack(tmp_path / "plain")
    assert (loader_for(pack, 4).epochs, loader_for(plain, 4).epochs) == (7, 100)
    ours = epochs_of(loader_for(pack, 4, augment={"fliplr": 0.5}), 7)
    assert samples_of(ours) == samples_of(
        epochs_of(loader_for(plain, 4, epochs=7, augment=settings), 7)
    )
    with_mosaic = [len(batch.targets) > len(batch.keys) for batch in ours]
    assert any(with_mosaic[12:15])
    assert not any(with_mosaic[15:])


def test_a_training_of_no_stated_length_goes_on_unless_it_has_a_schedule(pack):
    with loader_for(pack, 65) as loader:
        loader.set_epoch(250)
        assert next(iter(loader)).keys[0] == "train-0250-00000000"
    loader = loader_for(pack, 65, augment={"close_mosaic": 10})
    loader.set_epoch(100)
    with pytest.raises(prep.PrepError, match="whole training's length"):
        iter(loader)


@pytest.mark.parametrize("split", ["train", "val"])
def test_imgsz_and_single_cls_apply_to_both_splits(pack, split):
    loader = loader_for(pack, 7, split=split, augment={"imgsz": 32, "single_cls": True})
    assert (loader.manifest.width, loader.manifest.names) == (32, ["item"])
    batch = epochs_of(loader, 1)[0]
    assert not batch.targets[:, 1].any()
    if split == "train":
        assert batch.images.shape == (7, 3, 32, 32)
    else:
        assert (batch.source_sizes * batch.scales).amax(1).tolist() == pytest.approx([32] * 7)


def test_a_pack_made_with_single_cls_keeps_the_true_classes(tmp_path):
    pack = make_pack(tmp_path, settings={"single_cls": True})
    for augment, classes in (({}, {0}), ({"single_cls": False}, {0, 1})):
        [batch] = epochs_of(loader_for(pack, 12, augment=augment), 1)
        assert set(batch.targets[:, 1].tolist()) == classes


def test_class_weights_choose_the_images(pack):
    batches = epochs_of(loader_for(pack, 10, augment={"class_weights": {"red": 0}}), 1)
    assert torch.cat([batch.targets[:, 1] for batch in batches]).unique().tolist() == [1]


def test_rect_batches_follow_the_images_aspects(tmp_path):
    pack = make_pack(tmp_path, count=40, side=256, imgsz=256)
    shapes = {
        batch.images.shape[2:]
        for batch in epochs_of(loader_for(pack, 4, augment={"rect": True}), 1)
    }
    assert all(max(shape) == 256 for shape in shapes)
    assert {height < width for height, width in shapes if height != width} == {True, False}


def test_darknets_sizes_vary(tmp_path):
    pack = make_pack(tmp_path, count=30, recipe="darknet")
    sides = {batch.images.shape[3] for batch in epochs_of(loader_for(pack, 1), 1)}
    assert len(sides) > 1
    assert sides <= set(range(320, 609, 32))


def test_a_users_pipeline_runs_in_the_workers(pack):
    import albumentations

    augment = {"hsv_h": 0, "hsv_s": 0, "hsv_v": 0}
    augment["albumentations"] = albumentations.Compose([albumentations.ToGray(p=1)])
    with loader_for(pack, 4, workers=1, augment=augment) as loader:
        images = next(iter(loader)).images.int()
    assert (images.amax(1) - images.amin(1)).max() <= 1
    with pytest.raises(prep.PrepError, match="HorizontalFlip is not a pixel-level"):
        loader_for(pack, 4, augment={"albumentations": [albumentations.HorizontalFlip()]})


@pytest.mark.parametrize(
    ("augment", "message"),
    [({"degree": 1}, "Did you mean degrees"), ({"mosaic": 2}, "augment: mosaic cannot be 2")],
)
def test_a_wrong_setting_is_refused(pack, augment, message):
    with pytest.raises(prep.PrepError, match=message):
        loader_for(pack, 4, augment=augment)


def test_settings_that_need_more_pixels_are_refused_with_the_command(pack, tmp_path):
    with pytest.raises(prep.PrepError, match="too few pixels for 128×128") as refusal:
        loader_for(pack, 4, augment={"imgsz": 128})
    command = shlex.split(refusal.value.fix.split("`")[1])
    assert command == [
        "prep",
        "run",
        "--like",
        str(pack),
        "--defer",
        "all",
        "--imgsz",
        "128",
        "--out",
        "NEW",
    ]
    zoomed = make_pack(tmp_path, side=200, recipe="darknet", settings={"zoom_max": 1})
    with pytest.raises(prep.PrepError, match=r"(?s)need images of 128 px.*--set zoom_max=2"):
        loader_for(zoomed, 4, augment={"zoom_max": 2})
