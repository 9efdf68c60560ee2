"""Oriented boxes, against those of Ultralytics' own dataset on the same images."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import prep
from prep.errors import PrepError
from tests.frames import painted, rectangle, write_frames
from tests.integrations.ultralytics.test_batches import SIDE, their_dataset, val_feed


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Five images of three shapes, with bars at all angles. The first has none."""
    folder, rng = tmp_path_factory.mktemp("oriented"), np.random.default_rng(0)
    for kind in ("images", "labels"):
        (folder / kind).mkdir()
    for number in range(5):
        size = [(400, 240), (250, 400), (400, 400)][number % 3]
        bars = [
            rectangle(*rng.uniform(60, 180, 2), rng.uniform(60, 90), 25, rng.uniform(-180, 180))
            for _ in range(2 * number)
        ]
        Image.fromarray(painted(size, bars)).save(folder / f"images/{number}.png")
        rows = ([n % 2, *(bar / size).ravel()] for n, bar in enumerate(bars))
        text = "".join(" ".join(map(str, row)) + "\n" for row in rows)
        (folder / f"labels/{number}.txt").write_text(text)
    (folder / "data.yaml").write_text("train: images\nval: images\nnames: [ship, pier]\n")
    return folder / "data.yaml"


@pytest.fixture(scope="module")
def url(source, tmp_path_factory):
    return prep.run(source, tmp_path_factory.mktemp("out"), epochs=1, imgsz=SIDE, workers=0).url


@pytest.mark.parametrize("arguments", [{}, {"classes": [1]}, {"square": True}])
def test_rotated_boxes_are_as_ultralytics_gives_them(source, url, arguments):
    dataset = their_dataset(source, task="obb", **arguments)
    expected = {
        Path(sample["im_file"]).name: sample for sample in map(dataset.__getitem__, range(5))
    }
    compared = 0
    for ours in val_feed(url, task="obb", **arguments):
        theirs = expected[Path(ours["im_file"][0]).name]
        assert ours["img"].shape[1:] == theirs["img"].shape
        assert ours["bboxes"].shape == (len(theirs["cls"]), 5)
        height, width = theirs["img"].shape[1:]
        scale = torch.tensor([width, height, width, height, 100])  # so 0.01 rad counts as a pixel
        for kind, box in zip(ours["cls"], ours["bboxes"], strict=True):
            apart = ((theirs["bboxes"] - box) * scale).abs().amax(dim=1)
            assert apart.min() < 0.6
            assert theirs["cls"][apart.argmin()] == kind
            compared += 1
    assert compared == (10 if "classes" in arguments else 20)


def test_an_obb_model_trains_and_validates_from_tiles(source, train, small_model, tmp_path):
    tiles = prep.run(source, tmp_path / "tiles", epochs=1, tile=192, defer="all", workers=0)
    metrics = train(small_model("obb"), data=tiles.url, epochs=1, imgsz=192, workers=0)
    boxes = torch.cat([batch["bboxes"] for batch in train.epochs[0]])
    assert boxes[:, 4].std() > 0.5  # radians
    assert type(metrics).__name__ == "OBBMetrics"
    assert metrics.nt_per_class.sum() >= 20


def test_the_polygons_of_a_source_become_rectangles(sources):
    batches = list(val_feed(str(sources["segment"]), task="obb"))
    assert torch.cat([batch["bboxes"] for batch in batches]).shape == (72, 5)


def test_labels_with_no_angle_are_refused(make_shards, tmp_path):
    with pytest.raises(PrepError, match=r"needs oriented boxes.*--oriented"):
        val_feed(make_shards("segment", epochs=1), task="obb")
    upright = write_frames(tmp_path / "upright", [(10, 10, 50, 40)])
    with pytest.raises(PrepError, match="are upright"):
        val_feed(str(upright), task="obb")
