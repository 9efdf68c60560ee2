"""Scripts that are Ultralytics' own but for their import, on sources as users have them."""

import json
import shutil

import pytest
import yaml
from PIL import Image

from prep import PrepError
from prep.store import open_store


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


def packs_in(cache):
    return sorted(file.parent.name for file in cache.rglob("manifest.json"))


def upload_as_coco(folder, url):
    """The generated images under one COCO JSON for each split."""
    store, images, objects = open_store(url), [], []
    for number, file in enumerate(sorted(folder.glob("images/*.jpg"))):
        width, height = Image.open(file).size
        images.append({"id": number, "file_name": file.name, "width": width, "height": height})
        for row in (folder / f"labels/{file.stem}.txt").read_text().splitlines():
            kind, *points = map(float, row.split())
            xs, ys = [x * width for x in points[::2]], [y * height for y in points[1::2]]
            box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
            labels = {"category_id": int(kind), "bbox": box}
            objects.append({"id": len(objects), "image_id": number} | labels)
        for split in ("train", "val"):
            store.write(f"{split}/{file.name}", file.read_bytes())
    categories = [{"id": kind, "name": f"thing {kind}"} for kind in (0, 7, 45, 79)]
    body = {"images": images, "annotations": objects, "categories": categories}
    for split in ("train", "val"):
        store.write(f"annotations/instances_{split}.json", json.dumps(body).encode())
    return url


@pytest.mark.parametrize("kind", ["YOLO YAML", "COCO JSON in a bucket"])
def test_a_stock_script_trains_resumes_validates_exports_and_tunes(
    kind, sources, small_model, tmp_path, request, log
):
    import onnx

    from tests.integrations.ultralytics.stock_script import main

    folder = shutil.copytree(sources["detect"].parent, tmp_path / "source")
    data, before = str(folder / "data.yaml"), files_in(folder)
    if kind != "YOLO YAML":
        data = upload_as_coco(folder, f"{request.getfixturevalue('bucket')}/things")
    result = main(small_model(), data, str(tmp_path / "runs"))

    assert (result["epochs"], result["objects"]) == ([1, 2], [72, 72])
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(result["exported"]).graph.node}
    assert "calibration dataset has only" not in log.text
    assert "found 16 images" in log.text
    (trial,) = result["tuned"]["datasets"].values()
    assert trial["val/cls_loss"] > 0
    saved = yaml.safe_load((tmp_path / "runs/train/args.yaml").read_text())
    assert (saved["data"], saved["degrees"]) == (data, 10)
    assert len(packs_in(tmp_path / "cache")) == log.text.count("prep: Packing") == 1
    assert files_in(folder) == before


def test_ultralytics_folder_of_datasets_its_other_splits_and_fractions(
    sources, small_model, tmp_path, monkeypatch
):
    from prep.integrations.ultralytics import YOLO

    monkeypatch.setattr("ultralytics.data.utils.DATASETS_DIR", sources["pose"].parents[1])
    described = yaml.safe_load(sources["pose"].read_text()) | {
        "path": sources["pose"].parent.name,
        "test": ["images/train", "images/val"],
        "kpt_oks_sigmas": [0.1] * 17,
    }
    (tmp_path / "people.yaml").write_text(yaml.safe_dump(described))
    model, usual = YOLO(small_model("pose")), {"project": str(tmp_path), "plots": False}
    model.train(data=tmp_path / "people.yaml", epochs=1, imgsz=64, fraction=0.5, **usual)
    assert model.trainer.train_loader.dataset.im_files == [
        str(sources["pose"].parent / f"images/train/00{number}.jpg") for number in (0, 1)
    ]
    assert model.trainer.validator.sigma.tolist() == pytest.approx([0.1] * 17)
    assert model.val(split="test", imgsz=96, **usual).nt_per_class.sum() == 28


def test_a_checkpoints_size_gives_way_and_tuning_stored_epochs_is_refused(
    make_shards, small_model, tmp_path
):
    from prep.integrations.ultralytics import YOLO

    model, usual = YOLO(small_model()), {"project": str(tmp_path), "plots": False}
    model.train(data=make_shards(defer="all", imgsz=96), epochs=1, **usual)
    stored = make_shards(epochs=1, defer="hsv")
    assert model.val(data=stored, **usual).nt_per_class.sum() == 72
    with pytest.raises(PrepError, match=r"^degrees cannot be tuned: .* holds stored epochs"):
        model.tune(data=stored, space={"lr0": (0, 1), "hsv_v": (0, 1), "degrees": (0, 9)})


def test_other_tasks_keep_ultralytics_own_trainer(log):
    from ultralytics.models.yolo.classify import ClassificationTrainer

    from prep.integrations.ultralytics import YOLO

    assert YOLO("yolo11n-cls.yaml").task_map["classify"]["trainer"] is ClassificationTrainer
    YOLO("yolov8n-world.yaml")
    assert "The model is a YOLOWorld. Ultralytics' own loader reads the data." in log.text


def test_the_command_gives_an_error_without_a_traceback(make_shards, small_model, monkeypatch):
    import ultralytics

    from prep.integrations.ultralytics.__main__ import main

    words = ["prep-yolo", "train", f"model={small_model()}", f"data={make_shards()}", "shear=3"]
    monkeypatch.setattr("ultralytics.cfg.ARGV", words)
    for name in ("YOLO", "RTDETR"):  # so that they are put back
        monkeypatch.setattr(ultralytics, name, getattr(ultralytics, name))
    with pytest.raises(SystemExit, match="Error: shear=3 cannot take effect"):
        main()
