"""A source as `data`: it means what it means to Ultralytics, or the difference is named."""

import functools
import http.server
import json
import logging
import shutil
import threading
from pathlib import Path

import pytest
import yaml

from prep import PrepError
from tests.integrations.ultralytics.test_models import packs_in, upload_as_coco


@pytest.fixture
def folder(sources, tmp_path):
    """A copy of 16 images with 72 polygons, which a test may change."""
    return shutil.copytree(sources["detect"].parent, tmp_path / "source")


@pytest.fixture
def usual(tmp_path):
    return {"project": str(tmp_path / "runs"), "plots": False, "imgsz": 64}


def describe(folder, **keys):
    (folder / "data.yaml").write_text(yaml.safe_dump({"train": "images", "val": "images"} | keys))
    return str(folder / "data.yaml")


def opened(data, **arguments):
    from ultralytics.cfg import get_cfg

    from prep.integrations.ultralytics.data import ShardData

    return ShardData(get_cfg(overrides={"data": str(data), "imgsz": 64} | arguments), 0)


def warnings_in(log):
    return "\n".join(each.message for each in log.records if each.levelno == logging.WARNING)


@pytest.mark.parametrize(
    ("keys", "arguments"),
    [
        ({"nc": 80}, {}),
        ({"nc": 80}, {"classes": [7, 45], "fraction": 0.5}),
        ({"names": ["thing"]}, {"single_cls": True}),
        ({"names": [True, *range(78)]}, {}),  # class 79 is unknown
    ],
)
def test_images_labels_and_names_are_those_of_ultralytics_own_dataset(folder, keys, arguments):
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset
    from ultralytics.data.utils import check_det_dataset

    data = opened(describe(folder, **keys), **arguments)
    ours, described = data.labels_dataset("train"), check_det_dataset(folder / "data.yaml")
    theirs = build_yolo_dataset(get_cfg(overrides=arguments), described["train"], 4, described)
    assert ours.im_files == theirs.im_files
    for own, other in zip(ours.labels, theirs.labels, strict=True):
        assert sorted(own["cls"].ravel()) == sorted(other["cls"].ravel())
    assert data.names == (["item"] if data.merges_classes else [*described["names"].values()])


def test_what_the_scan_left_out_is_a_warning_on_every_run(folder, log):
    (folder / "images/003.jpg").write_bytes(b"not an image")
    for word in ("Packing", "is unchanged"):
        log.clear()
        opened(folder / "data.yaml")
        assert word in log.text
        assert "unreadable image (image left out)\n  images/003.jpg" in warnings_in(log)
        assert "train: 15 images" in log.text


def test_runs_and_caches_beside_the_yaml_are_no_change(folder, tmp_path, log):
    opened(folder / "data.yaml").release()
    shutil.copytree(folder / "images", folder / "runs/detect/train")
    (folder / "labels.cache").write_bytes(b"Ultralytics' own")
    opened(folder / "data.yaml")
    assert log.text.count("Packing") == 1


def test_val_needs_no_train_images_and_a_mistake_names_the_users_file(folder, small_model, usual):
    from prep.integrations.ultralytics import YOLO

    data, model = describe(folder, train="not-downloaded", nc=80), YOLO(small_model())
    assert model.val(data=data, save_txt=True, **usual).nt_per_class.sum() == 72
    with pytest.raises(PrepError, match=f"`train` in {data} names .*not-downloaded"):
        model.train(data=data, **usual)


def test_a_mistyped_path_is_named(tmp_path):
    with pytest.raises(PrepError, match=r"train\.json does not exist"):
        opened(tmp_path / "train.json")
    with pytest.raises(PrepError, match="pets holds neither a source nor a dataset"):
        opened(tmp_path / "pets")


def test_ultralytics_downloads_and_unpacks_what_it_always_has(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("ultralytics.data.utils.DATASETS_DIR", tmp_path / "datasets")
    monkeypatch.chdir(tmp_path)
    shutil.make_archive(tmp_path / "web/source", "gztar", tmp_path, "source")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "web")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            data = opened(f"http://127.0.0.1:{server.server_port}/source.tar.gz")
        finally:
            server.shutdown()
    assert data.name == str(tmp_path / "datasets/source/data.yaml")
    assert data.manifest.train_samples == 16


def test_predictions_carry_the_categories_of_coco(folder, small_model, usual, tmp_path):
    from prep.integrations.ultralytics import YOLO

    def categories(model, data):
        model.val(data=data, save_json=True, conf=1e-9, max_det=300, exist_ok=True, **usual)
        found = json.loads((tmp_path / "runs/val/predictions.json").read_text())
        return {each["category_id"] for each in found}

    def favouring_the_last(classes):
        body = yaml.safe_load(small_model().read_text()) | {"nc": classes}
        (tmp_path / "model.yaml").write_text(yaml.safe_dump(body))
        model = YOLO(tmp_path / "model.yaml")
        for branch in model.model.model[-1].cv3:
            branch[-1].bias.data[-1] = 5
        return model

    assert 79 in categories(favouring_the_last(4), upload_as_coco(folder, str(tmp_path / "json")))
    coco = shutil.move(folder, tmp_path / "coco")  # which Ultralytics knows by these names
    Path(coco, "val2017.txt").write_text("./images/001.jpg\n")
    assert 90 in categories(favouring_the_last(80), describe(coco, val="val2017.txt", nc=80))


def test_what_prep_cannot_serve_goes_to_ultralytics_loader_with_a_warning(
    folder, small_model, usual, tmp_path, log
):
    from ultralytics.models.yolo.detect import DetectionTrainer

    from prep.integrations.ultralytics import YOLO, ShardTrainer

    grey, model = describe(folder, nc=80, channels=1), YOLO(small_model())
    with pytest.raises(PrepError, match="has channels: 1"):
        model.train(data=grey, trainer=ShardTrainer, **usual)
    model.train(data=grey, epochs=1, **usual)
    assert type(model.trainer) is DetectionTrainer
    assert "channels: 1, and prep gives 3. Ultralytics' own loader reads it." in warnings_in(log)
    wide = YOLO(model.export(format="torchscript", imgsz=[32, 64]))
    assert wide.val(data=grey, **usual).nt_per_class.sum() == 72
    assert "takes images of [32, 64]" in warnings_in(log)
    assert not packs_in(tmp_path / "cache")


def test_a_trainer_that_reads_by_itself_is_pointed_out(small_model, log):
    from prep.integrations.ultralytics import YOLO

    class Mine:
        def __init__(self, **_):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        YOLO(small_model()).train(trainer=Mine)
    assert "derive it from ShardTrainer" in warnings_in(log)
