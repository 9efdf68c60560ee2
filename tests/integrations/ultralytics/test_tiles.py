"""A model that learnt from tiles is scored on whole frames, and predicts on them in tiles."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import prep
from tests.integrations.ultralytics.comparison import Comparison, describe

# Tiles of 64 px start at 0, 48 and 96. These lie in one tile, in an overlap, and across three.
BOXES = np.array([[6, 6, 30, 26], [50, 34, 62, 58], [36, 72, 124, 92]], np.float32)
HEIGHT, WIDTH = 112, 160


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """For each task, a pack of the tiles of one black frame with three white objects."""
    packs, frame = {}, np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for left, top, right, bottom in BOXES.astype(int):
        frame[top:bottom, left:right] = 255
    boxes = BOXES / [WIDTH, HEIGHT, WIDTH, HEIGHT]
    polygons = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]
    upright = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    with_points = np.hstack([upright, boxes[:, :2], np.full((3, 1), 2)])
    for task, rows in {"segment": polygons, "pose": with_points, "obb": polygons}.items():
        folder = tmp_path_factory.mktemp(task)
        for kind in ("images", "labels"):
            (folder / kind).mkdir()
        Image.fromarray(frame).save(folder / "images/frame.png")
        np.savetxt(folder / "labels/frame.txt", np.insert(rows, 0, 0, axis=1), "%.6g")
        data = describe(folder, nc=1, **{"kpt_shape": [1, 3]} if task == "pose" else {})
        options = {"tile": 64, "tile_overlap": 0.25, "oriented": task == "obb", "lossless": True}
        packs[task] = prep.run(data, f"{folder}-pack", defer="all", workers=0, **options).url
    return frame, packs | {"detect": packs["segment"]}


def white_objects(rgb, task):
    """What a perfect model finds in H×W×3 pixels. An object's keypoint is its top left corner."""
    count, regions, facts, _ = cv2.connectedComponentsWithStats(np.uint8(rgb[..., 0] > 200))
    near, sides = torch.tensor(facts[1:, :2]).float(), torch.tensor(facts[1:, 2:4]).float()
    found = {"bboxes": torch.hstack([near, near + sides]), "cls": torch.zeros(count - 1)}
    found["conf"] = torch.full((count - 1,), 0.9)
    if task == "obb":
        found["bboxes"] = torch.hstack([near + sides / 2, sides, torch.zeros(count - 1, 1)])
    if task == "pose":
        found["keypoints"] = torch.hstack([near, (near[:, :1] > 0).float()])[:, None]
    if task == "segment":
        found["masks"] = torch.tensor(regions == np.arange(1, count)[:, None, None]).byte()
    return found


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_frames_are_cut_and_merged_in_val_and_predict(
    frames, task, small_model, usual, tmp_path, monkeypatch
):
    from ultralytics.engine.results import Results

    from prep.integrations.ultralytics import YOLO, ShardValidator

    class Perfect(ShardValidator):
        def preprocess(self, batch):
            self.pictures = batch["img"].permute(0, 2, 3, 1).numpy()
            return super().preprocess(batch)

        def postprocess(self, preds):
            return [white_objects(rgb, task) for rgb in self.pictures]

    def perfect_results(predictor, preds, img, tiles):
        for tile in tiles:
            found = white_objects(tile, task)
            rows = torch.column_stack([found.pop(key) for key in ("bboxes", "conf", "cls")])
            yield Results(tile, "", {}, **{"obb" if task == "obb" else "boxes": rows}, **found)

    frame, packs = frames
    trainer = Comparison(tmp_path, small_model).ours(packs[task], task, steps=True).trainer
    assert (trainer.validator.seen, trainer.validator.metrics.nt_per_class.sum()) == (1, 3)
    model = YOLO(trainer.best)
    (untrained,) = model.predict(frame, conf=1e-9, max_det=2)
    assert untrained.orig_shape == (HEIGHT, WIDTH)
    assert len(untrained)

    scores = model.val(validator=Perfect, save_txt=True, **usual).results_dict
    assert [score > 0.99 for key, score in scores.items() if "mAP50(" in key] in (
        [True],
        [True, True],
    )
    assert scores["metrics/precision(B)"] > 0.99
    monkeypatch.setattr(type(model.predictor).__bases__[-1], "postprocess", perfect_results)
    (result,) = model.predict(frame)
    boxes = (result.obb if task == "obb" else result.boxes).xyxy
    order = boxes[:, 1].argsort()
    np.testing.assert_allclose(boxes[order], BOXES, atol=0.01)
    if task == "pose":
        np.testing.assert_allclose(result.keypoints.xy[order, 0], BOXES[:, :2])
    if task == "segment":
        assert np.array_equal(result.masks.data.sum(0), frame[..., 0] // 255)
