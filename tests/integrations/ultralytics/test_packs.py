"""Ultralytics' arguments on a pack."""

import pytest
import torch

from prep import PrepError
from prep.loader import ShardLoader
from prep.status.trainers import read_trainer_reports
from prep.store import open_store


@pytest.fixture(scope="module")
def pack(make_shards):
    return make_shards(
        defer="all", imgsz=96, settings={"degrees": 20, "fliplr": 0, "image_weights": True}
    )


def made_by_the_loader(pack, epochs, **settings):
    with ShardLoader(pack, 8, epochs=epochs, augment=settings, workers=0) as loader:
        return [torch.cat([batch.images for batch in loader]) for _ in range(epochs)]


def test_a_packs_own_settings_are_defaults_and_arguments_override_them(train, pack):
    chosen = {"imgsz": 64, "mosaic": 0.5, "mixup": 0.5, "scale": (0.8, 2.0), "close_mosaic": 0}
    metrics = train(data=pack, **chosen)
    expected = made_by_the_loader(pack, 2, recipe="ultralytics", **chosen)
    assert all(torch.equal(train.images(epoch), expected[epoch]) for epoch in (0, 1))
    assert metrics.nt_per_class.sum() == 72
    assert next(iter(train.model.trainer.test_loader))["img"].shape[2:] == (96, 96)  # 64, padded
    assert (train.model.trainer.args.degrees, train.model.trainer.args.fliplr) == (20, 0)

    overrides = {"degrees": 0.0, "fliplr": 0.5, "image_weights": False}
    train(data=pack, epochs=1, val=False, **chosen, **overrides)
    (expected,) = made_by_the_loader(pack, 1, recipe="ultralytics", **chosen, **overrides)
    assert torch.equal(train.images(0), expected)
    assert len(set(train.paths(0))) == 16


def test_a_size_that_a_pack_cannot_give_is_refused(train, pack):
    with pytest.raises(PrepError, match="imgsz is 128, but"):
        train(data=pack, imgsz=128)
    assert not train.project.exists()


def test_a_training_under_a_time_limit_runs_past_its_first_length(train, pack):
    def stop_in_the_third(trainer):
        trainer.stop = trainer.epoch == 2

    train(
        data=pack,
        epochs=1,
        time=9.0,
        image_weights=False,
        callbacks={"on_fit_epoch_end": stop_in_the_third},
    )
    assert [len(set(train.paths(epoch))) for epoch in train.epochs] == [16] * 3


def test_rt_detr_trains_and_is_scored_on_stretched_images(
    train, make_shards, sources, tmp_path, log
):
    from torchvision.transforms.functional import rgb_to_grayscale
    from ultralytics.cfg import get_cfg
    from ultralytics.data.utils import check_det_dataset
    from ultralytics.models.rtdetr.val import RTDETRDataset

    from prep.integrations.ultralytics import RTDETR, YOLO

    (tmp_path / "small.yaml").write_text(
        f"nc: 80\nbackbone: {[[-1, 1, 'Conv', [8, 3, 2]]] * 5}\n"
        "head: [[[2, 3, 4], 1, RTDETRDecoder, [nc, 32, 20, 2, 2, 1, 32]]]\n"
    )
    RTDETR(tmp_path / "small.yaml").save(tmp_path / "small.pt")
    stored, model = make_shards(epochs=1, imgsz=96), YOLO(tmp_path / "small.pt")
    assert type(model) is RTDETR
    assert train(tmp_path / "small.pt", data=stored, imgsz=96).nt_per_class.sum() == 72
    assert [report.state for report in read_trainer_reports(open_store(stored))] == ["finished"]
    assert "--set stretch=true" in log.text
    log.clear()
    stretched = make_shards(epochs=1, imgsz=96, recipe="ultralytics", settings={"stretch": True})
    assert train(tmp_path / "small.pt", data=stretched, imgsz=96).nt_per_class.sum() == 72
    assert "--set stretch=true" not in log.text

    seen = []
    model.add_callback("on_train_start", lambda trainer: seen.extend(trainer.train_loader))
    still = dict.fromkeys(
        ("mosaic", "scale", "translate", "fliplr", "hsv_h", "hsv_s", "hsv_v"), 0.0
    )
    places = {"data": sources["detect"], "project": str(tmp_path), "plots": False}
    model.train(epochs=1, imgsz=96, augmentations=[], **still, **places)
    model.add_callback("on_val_start", lambda validator: seen.extend(validator.dataloader))
    assert model.val(**places).nt_per_class.sum() == 72
    data = check_det_dataset(sources["detect"])
    theirs = RTDETRDataset(data["val"], imgsz=96, augment=False, hyp=get_cfg(), data=data)
    assert len(seen) == 2
    for batch in seen:
        for image, path in enumerate(batch["im_file"]):
            expected = theirs[int(path[-7:-4])]
            # In grey, since the pack's JPEGs hold colour at half the size.
            grey, their_grey = (
                rgb_to_grayscale(each.float()) for each in (batch["img"][image], expected["img"])
            )
            assert (grey - their_grey).abs().mean() < 3
            boxes = batch["bboxes"][batch["batch_idx"] == image]
            torch.testing.assert_close(boxes, expected["bboxes"], atol=0.005, rtol=0)
