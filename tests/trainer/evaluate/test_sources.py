"""`prep val` on a source's own images, and on its test split."""

import json
import shutil

import pytest

import prep
from prep.errors import PrepError
from trainer.evaluate.validate import validate


@pytest.fixture
def scores(learnt):
    def of(data, split="val"):
        weights = f"{learnt}/best.pt"
        return validate(weights, str(data), batch_size=8, limit=None, device="cpu", split=split)

    return of


def test_a_source_scores_as_its_shards_do(scores, learnt, demo_source):
    own, stored = scores(demo_source), scores(learnt.parent / "data")
    assert (own["images"], own["split"]) == (32, "val")
    assert own["map50"] == pytest.approx(stored["map50"], abs=0.05)
    assert own["map50"] > 0.1
    with pytest.raises(PrepError, match="no test split"):
        scores(demo_source, "test")


def test_the_test_split_is_read_from_a_datasets_source(scores, demo_source, tmp_path):
    source = shutil.copytree(demo_source, tmp_path / "source")
    labels = json.loads((source / "annotations/val.json").read_text())
    labels["images"] = labels["images"][:12]
    labels["annotations"] = [each for each in labels["annotations"] if each["image_id"] < 12]
    (source / "annotations/test.json").write_text(json.dumps(labels))
    shutil.copytree(source / "images/val", source / "images/test")
    prep.run(source, tmp_path / "pack", defer="all", imgsz=32, val_fraction=0.5, workers=0)
    tested = scores(tmp_path / "pack", "test")
    (source / "annotations/val.json").write_text(json.dumps(labels))
    assert tested == scores(source) | {"split": "test", "images": 12}
