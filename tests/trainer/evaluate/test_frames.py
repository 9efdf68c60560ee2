"""`prep train`, `val` and `predict` on whole frames.

Where a score is checked, a detector of white blocks stands in for the network, so the right score
is known: every block is found once, though the tiles show several of them twice or in pieces.
"""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import prep
from prep.errors import PrepError
from prep.store import open_store
from tests.frames import write_frames
from trainer.evaluate.predict import predict_files
from trainer.evaluate.validate import validate
from trainer.model.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from trainer.model.network import Predictions
from trainer.train.loop import train
from trainer.train.options import TrainOptions

# Tiles of 128 begin at x = 0, 102 and 172, and y = 0 and 72. The last block is whole in none.
BLOCKS = [(20, 20, 34, 34), (108, 80, 122, 94), (120, 160, 140, 180), (150, 50, 260, 140)]
COUNTS = ("train", 1), ("val", 2)


class BlockFinder(torch.nn.Module):
    def forward(self, images):
        boxes, logits = torch.zeros(len(images), 8, 4), torch.full((len(images), 8, 1), -20.0)
        for number, image in enumerate(images):
            is_white = (image.amin(dim=0) > 185).numpy().astype(np.uint8)
            for row, (x, y, w, h, _) in enumerate(
                cv2.connectedComponentsWithStats(is_white)[2][1:]
            ):
                boxes[number, row], logits[number, row] = torch.tensor([x, y, x + w, y + h]), 3
        points = torch.zeros(len(images), 8, 0, 3)
        return Predictions(logits, boxes, points, points[..., :2])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a source, its tiles, and one epoch's training on them."""
    folder = tmp_path_factory.mktemp("frames")
    source = write_frames(folder / "source", BLOCKS, counts=COUNTS)
    url = prep.run(source, folder / "tiles", epochs=1, tile=128, workers=0).url
    train(TrainOptions(data=url, out=str(folder / "out"), device="cpu"))
    return folder


@pytest.fixture
def weights(folder, monkeypatch):
    monkeypatch.setattr(Checkpoint, "detector", lambda _: BlockFinder())
    return str(folder / "out/last.pt")


def scores(weights, data):
    return validate(weights, str(data), batch_size=5, limit=100, device="cpu")


def predicted(weights, image, out):
    options = {"confidence": 0.3, "iou": 0.5, "limit": 100, "size": None, "device": "cpu"}
    predict_files([image], weights, out, **options)
    [result] = json.loads((out / "predictions.json").read_text())
    return sorted(tuple(row["box"]) for row in result["detections"])


def test_a_training_scores_frames(folder):
    metrics = json.loads((folder / "out/metrics.json").read_text())
    assert (metrics["images"], metrics["tiles"], metrics["split"]) == (2, 12, "val")


def test_val_merges_the_tiles_of_each_frame(folder, weights):
    found = scores(weights, folder / "tiles")
    assert (found["images"], found["tiles"]) == (2, 12)
    assert found["map50_95"] == pytest.approx(1)


@pytest.mark.parametrize("options", [{"imgsz": 64}, {"tile": 256, "imgsz": 64, "defer": "all"}])
def test_val_reads_the_source_of_a_dataset_without_the_models_tiles(weights, tmp_path, options):
    source = write_frames(tmp_path / "source", BLOCKS, counts=COUNTS)
    prep.run(source, tmp_path / "data", epochs=1, workers=0, **options)
    found = scores(weights, tmp_path / "data")
    assert (found["images"], found["tiles"]) == (2, 12)
    assert found["map50_95"] == pytest.approx(1)
    shutil.rmtree(source.parent)
    with pytest.raises(PrepError, match=r"tiles of 128 px.*prep run --tile 128"):
        scores(weights, tmp_path / "data")


def test_val_warns_of_a_model_that_never_saw_tiles(folder, weights, tmp_path, capsys):
    whole = replace(read_checkpoint(weights), tiling=None)
    write_checkpoint(open_store(tmp_path), "whole.pt", whole)
    assert scores(str(tmp_path / "whole.pt"), folder / "tiles")["images"] == 2
    assert "learnt from whole images" in capsys.readouterr().err


def test_predict_draws_each_object_once_on_the_whole_frame(folder, weights, tmp_path):
    assert predicted(weights, folder / "source/images/val/0.png", tmp_path) == BLOCKS
    assert Image.open(tmp_path / "0.png.jpg").size == (300, 200)


def test_predict_maps_deep_frames_as_the_training_did(weights, tmp_path):
    source = write_frames(tmp_path / "source", BLOCKS, counts=COUNTS)
    for file in source.parent.glob("images/*/*.png"):  # as a camera of 12 bits saves them
        cv2.imwrite(str(file), cv2.imread(str(file)).astype(np.uint16) * 16)
    url = prep.run(source, tmp_path / "data", epochs=1, tile=128, workers=0).url
    train(TrainOptions(data=url, out=str(tmp_path / "out"), device="cpu"))
    frame = source.parent / "images/val/0.png"
    assert predicted(str(tmp_path / "out/last.pt"), frame, tmp_path / "drawn") == BLOCKS
