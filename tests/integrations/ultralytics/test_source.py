"""A source as `data`: it means what it means to Ultralytics, or the difference is named."""

import functools
import http.server
import json
import os
import shutil
import threading
from pathlib import Path

import pytest
import yaml

from prep import PrepError
from tests.integrations.ultralytics.comparison import describe, warnings_in
from tests.integrations.ultralytics.test_models import upload_as_coco


def opened(data, **arguments):
    from ultralytics.cfg import get_cfg

    from prep.integrations.ultralytics.data import ShardData
    from prep.integrations.ultralytics.source import locate_data

    args = get_cfg(overrides={"data": str(data), "imgsz": 64} | arguments)
    return ShardData(locate_data(args, {}), args, 0)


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


def test_advice_names_the_arguments_of_train_and_no_flag(folder, tmp_path):
    from prep.integrations.ultralytics.packing import in_terms_of_train

    for file in folder.glob("labels/*"):
        file.write_text("")
    (folder / "data.yaml").unlink()
    with pytest.raises(PrepError, match=r"give `allow_empty=`\.") as refusal:
        opened(folder)
    assert "--" not in str(refusal.value)
    advice = "Put it back. Or add --overwrite. Make shards with `prep run --tile 640`."
    assert in_terms_of_train(advice) == "Put it back. Make shards with `prep run --tile 640`."


def test_a_pack_that_rots_is_mended_by_the_next_training(folder, train, tmp_path):
    train(data=folder / "data.yaml", imgsz=64, epochs=1)
    (tar,) = (tmp_path / "cache").rglob("*.tar")
    whole, times = tar.read_bytes(), tar.stat()
    tar.write_bytes(whole[:600] + bytes(8) + whole[608:])
    os.utime(tar, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(PrepError, match=r"fails its checksum\. Run again, and the pack is mended"):
        train(data=folder / "data.yaml", imgsz=64, epochs=1)
    train(data=folder / "data.yaml", imgsz=64, epochs=1)
    assert tar.read_bytes() == whole


def test_labels_that_only_prep_finds_are_trained_on_and_scored(folder, train, small_model, usual):
    from prep.integrations.ultralytics import YOLO

    for file in folder.glob("labels/*"):
        file.rename(folder / "images" / file.name)
    (folder / "labels").rmdir()
    assert train(data=folder / "data.yaml", epochs=1, **usual).nt_per_class.sum() == 72
    assert YOLO(small_model()).val(data=folder / "data.yaml", **usual).nt_per_class.sum() == 72
