"""`imgsz=(height, width)` holds for training, val, a resume, predict and export."""

import numpy as np
import pytest
import torch
from PIL import Image

from tests.integrations.ultralytics.comparison import Comparison

WIDE = [64, 128]


@pytest.fixture
def compare(tmp_path, small_model):
    return Comparison(tmp_path / "runs", small_model)


def shapes(batches):
    return {tuple(batch["img"].shape[2:]) for batch in batches}


def val_boxes(batches):
    """The val objects' boxes, taken back to their files' pixels as the validator does."""
    from ultralytics.utils import ops

    found = {}
    for batch in batches:
        shape = batch["img"].shape[2:]
        for n, file in enumerate(batch["im_file"]):
            boxes = ops.xywh2xyxy(batch["bboxes"][batch["batch_idx"] == n])
            boxes *= torch.tensor([*shape[::-1]] * 2)
            back = ops.scale_boxes(shape, boxes, batch["ori_shape"][n], batch["ratio_pad"][n])
            found[file.rpartition("/")[2]] = back.sort(dim=0).values
    return found


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_each_task_is_fed_the_shape_with_mosaic(compare, sources, task):
    feed = compare.ours(sources[task], task, imgsz=tuple(WIDE), close_mosaic=0)
    assert feed.is_prep
    assert shapes(feed.batches) == shapes(feed.val) == {tuple(WIDE)}
    assert feed.trainer.args.mosaic == 1


def test_val_leads_back_to_the_files_from_a_yaml_a_square_pack_and_wide_epochs(
    compare, sources, make_shards
):
    expected = val_boxes(compare.ours(sources["detect"], imgsz=640).val)
    pack, epochs = make_shards(imgsz=128, defer="all"), make_shards(imgsz=WIDE, epochs=1)
    for data, imgsz in ((sources["detect"], WIDE), (pack, WIDE), (epochs, 128)):
        feed = compare.ours(data, imgsz=imgsz)
        assert shapes(feed.batches) == shapes(feed.val) == {tuple(WIDE)}
        for name, boxes in val_boxes(feed.val).items():
            # A pixel of the canvas is up to ten of a file's.
            np.testing.assert_allclose(boxes, expected[name], atol=6)


def test_autobatch_tries_as_many_pixels_and_wide_images_get_advice(
    compare, folder, log, monkeypatch
):
    from ultralytics.engine import trainer

    for file in (folder / "images").iterdir():
        Image.open(file).resize((256, 64)).save(file)
    compare.ours(folder / "data.yaml", imgsz=256)
    assert "imgsz=(64, 256) shows objects at the same size with 75% fewer pixels" in log.text

    tried = []
    monkeypatch.setattr(
        trainer, "check_train_batch_size", lambda **k: tried.append(k["imgsz"]) or 8
    )
    log.clear()
    feed = compare.ours(folder / "data.yaml", imgsz=(64, 256), batch=-1)
    assert (tried, shapes(feed.batches)) == ([128], {(64, 256)})
    assert "fewer pixels" not in log.text
    assert "must be an integer" not in log.text


def test_a_checkpoint_brings_the_shape_to_a_resume_val_predict_and_export(
    compare, make_shards, sources, usual
):
    import ultralytics

    from prep.integrations.ultralytics import YOLO

    def stop(trainer):
        raise KeyboardInterrupt

    pack, options = make_shards(imgsz=128, defer="all"), {"steps": True, "epochs": 2}
    with pytest.raises(KeyboardInterrupt):
        compare.ours(pack, imgsz=WIDE, name="a", callbacks={"on_model_save": stop}, **options)
    last, seen = compare.project / "a/weights/last.pt", set()

    def watched(model):
        model.add_callback("on_val_start", lambda each: seen.update(shapes(each.dataloader)))
        return model

    model = watched(YOLO(last))
    model.add_callback("on_train_start", lambda each: seen.update(shapes(each.train_loader)))
    model.train(resume=True)
    usual.pop("imgsz")
    exported = ultralytics.YOLO(last).export(format="torchscript")
    for weights, data in ((last, pack), (last, sources["detect"]), (exported, pack)):
        watched(YOLO(weights, task="detect")).val(data=str(data), **usual)
    assert seen == {tuple(WIDE)}
    for weights in (last, exported):
        plain = ultralytics.YOLO(weights, task="detect")
        plain.predict(np.zeros((90, 160, 3), np.uint8), verbose=False)
        assert list(plain.predictor.imgsz) == WIDE
