"""Settings that are given at training time."""

import shlex
import sys

import pytest
import torch

import prep
from prep.cli import main
from prep.samples.pack.settings import Flags, augment_from_flags
from tests.packs import epochs_of, loader_for, make_pack, samples_of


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
    with pytest.raises(prep.PrepError, match="RandomCrop fails"):
        loader_for(pack, 4, augment={"albumentations": [albumentations.RandomCrop(999, 999)]})


@pytest.mark.parametrize(
    ("augment", "message"),
    [({"degree": 1}, "Did you mean degrees"), ({"mosaic": 2}, "augment: mosaic cannot be 2")],
)
def test_a_wrong_setting_is_refused(pack, augment, message):
    with pytest.raises(prep.PrepError, match=message):
        loader_for(pack, 4, augment=augment)


@pytest.mark.parametrize(
    ("made_with", "augment", "message"),
    [
        ({}, {"imgsz": "128"}, "too few pixels for 128×128"),
        ({"recipe": "yolov4"}, {"width": 128}, "too few pixels for 128×64"),
        ({"imgsz": 640, "side": 1400}, {"recipe": "darknet"}, "need images of 1280 px"),
        (
            {"recipe": "darknet", "settings": {"zoom_max": 1}},
            {"zoom_max": "1.5"},
            "need images of 96 px",
        ),
    ],
    ids=["imgsz", "width", "recipe", "zoom"],
)
def test_the_command_in_a_refusal_makes_a_pack_with_the_pixels(
    tmp_path, monkeypatch, made_with, augment, message
):
    pack = make_pack(tmp_path, **{"count": 1, "val": 0, "side": 200} | made_with)
    with pytest.raises(prep.PrepError, match=message) as refusal:
        loader_for(pack, 1, augment=augment)
    monkeypatch.chdir(tmp_path)
    command = shlex.split(refusal.value.fix.split("`")[1])
    monkeypatch.setattr(sys, "argv", [*command, "--workers=0"])
    with pytest.raises(SystemExit, check=lambda end: not end.code):
        main()
    assert len(loader_for("NEW", 1, augment=augment)) == 1


def test_what_only_followed_from_a_packs_setting_goes_with_it(tmp_path):
    pipeline = {"transform": {"__class_fullname__": "ToGray", "p": 1.0}}
    settings = {"rect": True, "albumentations": pipeline, "blur": 0.01}
    pack = make_pack(tmp_path, count=1, settings=settings)
    own = loader_for(pack, 1).manifest.settings
    assert (own["mosaic"], own["blur"], own["clahe"]) == (0, 0.01, 0)
    other = loader_for(pack, 1, augment={"rect": False, "albumentations": None}).manifest.settings
    assert (other["mosaic"], other["blur"], other["clahe"]) == (1, 0.01, 0.01)


def test_a_packs_class_weights_can_be_turned_off(tmp_path, caplog):
    pack = make_pack(tmp_path, count=2, settings={"class_weights": "1,5"})
    loader_for(pack, 1, augment={"image_weights": False})
    assert "image_weights is on, because class_weights is set" in caplog.text
    assert not loader_for(pack, 1, augment={"class_weights": ""}).manifest.settings["image_weights"]


def test_a_darknet_file_chooses_its_recipe(pack, tmp_path):
    cfg = tmp_path / "yolov4.cfg"
    cfg.write_text("[net]\nwidth=32\nheight=32\n[yolo]\njitter=.1\n")
    augment = augment_from_flags(
        prep.open(pack).manifest, {}, Flags(None, str(cfg), {}, None), print
    )
    settings = loader_for(pack, 1, augment=augment).manifest.settings
    assert (settings["recipe"], settings["jitter"]) == ("yolov4", 0.1)
