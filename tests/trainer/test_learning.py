"""One short training: that it learns, what it leaves behind, and the commands that use it."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import typer
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchvision.ops import box_convert, box_iou

import prep
from prep.errors import PrepError
from tests.trainer.builders import metrics_of
from trainer.cli import export, predict, val
from trainer.evaluate.validate import validate
from trainer.model.checkpoint import read_checkpoint
from trainer.model.network import SIZES


def test_it_learns_held_out_boxes_and_keypoints(learnt):
    metrics = metrics_of(learnt)
    assert (metrics["split"], metrics["images"]) == ("val", 32)
    assert metrics["map50"] > 0.6
    assert metrics["map50_95"] > 0.35
    assert metrics["oks_map50"] > 0.4


def test_it_leaves_checkpoints_logs_and_pictures(learnt):
    metrics = metrics_of(learnt)
    assert [bool(entry["scores"]) for entry in metrics["history"]] == [False, True, False, True]
    last, best = (torch.load(learnt / name, weights_only=True) for name in ("last.pt", "best.pt"))
    assert last["version"] == best["version"] == 1
    assert metrics["best_epoch"] == 3
    torch.testing.assert_close(best["weights"], last["weights"])
    logs = EventAccumulator(str(learnt / "tensorboard")).Reload()
    assert {"loss/box", "train/samples_per_second", "train/waiting_share"} < {
        *logs.Tags()["scalars"]
    }
    final = logs.Scalars("val/map50")[-1]
    assert (final.step, final.value) == (4 * 128, pytest.approx(metrics["map50"]))
    for name in ("train_batch.jpg", "val_predictions.jpg"):
        assert np.asarray(Image.open(learnt / name)).std() > 20


def predictions_in(out):
    results = json.loads((out / "predictions.json").read_text())
    return {Path(result["image"]).name: result for result in results}


def test_predict_finds_boxes_and_landmarks_in_the_pixels_of_the_file(learnt, demo_source, tmp_path):
    source = Path(demo_source)
    app = typer.Typer()
    app.command()(predict)
    flags = f"--weights={learnt}/best.pt", f"--out={tmp_path}"
    app([f"{source}/images/val", *flags], standalone_mode=False)
    results = predictions_in(tmp_path)
    assert sorted(file.name for file in tmp_path.glob("*.jpg")) == sorted(results)
    labels = json.loads((source / "annotations/val.json").read_text())["annotations"]
    errors = []
    for label in labels:
        box = box_convert(torch.tensor([label["bbox"]]), "xywh", "xyxy")
        for found in results[f"{label['image_id']:04d}.jpg"]["detections"]:
            if box_iou(box, torch.tensor([found["box"]])) > 0.5:
                offsets = np.array(found["keypoints"]) - np.reshape(label["keypoints"], (5, 3))
                errors.append(np.hypot(*offsets.T[:2]).mean() / label["bbox"][2])
                break
    assert len(errors) > 0.6 * len(labels)
    assert np.median(errors) < 0.12  # the box's centre, for every point, would give 0.19


def test_predict_turns_photos_upright_and_passes_over_broken_files(
    learnt, demo_source, tmp_path, capsys
):
    photos = tmp_path / "photos"
    photos.mkdir()
    upright = Image.open(Path(demo_source, "images/val/0000.jpg"))
    upright.save(photos / "猫 [1].png")
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(photos / "turned.png", exif=exif)
    (photos / "empty.jpg").touch()
    latin = os.fsdecode(b"caf\xe9.png")
    for name in (latin, "gone.png"):
        upright.save(photos / name)

    with (photos / "huge.jpg").open("wb") as huge:
        huge.truncate(5 * 10**9)  # sparse

    def remove_a_listed_file(*_):
        (photos / "gone.png").unlink()

    with mock.patch("trainer.evaluate.predict.ConsoleListener.begin", remove_a_listed_file):
        predict([photos], str(learnt / "last.pt"), tmp_path / "out", conf=0.1)
    results = predictions_in(tmp_path / "out")
    assert results["turned.png"]["detections"] == results["猫 [1].png"]["detections"] != []
    assert results[latin]["detections"] == results["turned.png"]["detections"]
    said = capsys.readouterr().err
    assert "empty.jpg is empty, and is left out" in said
    assert "gone.png" in said
    assert "huge.jpg is larger than the limit" in said


def test_predict_never_draws_over_its_input(learnt, demo_source, tmp_path):
    photo = Path(shutil.copy(Path(demo_source, "images/val/0000.jpg"), tmp_path))
    before = photo.read_bytes()
    with pytest.raises(PrepError, match="Give another --out"):
        predict([photo], str(learnt / "best.pt"), tmp_path)
    assert photo.read_bytes() == before


def test_predict_draws_on_the_image_at_its_own_size(learnt, demo_source, tmp_path):
    photo = Image.open(Path(demo_source, "images/val/0000.jpg")).resize((1500, 1100))
    photo.save(tmp_path / "large.png")
    predict([tmp_path / "large.png"], str(learnt / "best.pt"), tmp_path / "out", conf=0.1)
    drawing = Image.open(tmp_path / "out/large.png.jpg")
    assert drawing.size == photo.size
    changed = np.abs(np.asarray(drawing, int) - np.asarray(photo)).max(axis=2) > 30
    x1, y1, x2, y2 = map(
        round, predictions_in(tmp_path / "out")["large.png"]["detections"][0]["box"]
    )
    assert changed[y1:y2, x2 - 2].mean() > 0.5 > changed[y1:y2, (x1 + x2) // 2].mean()


def test_val_gives_the_scores_of_the_training(learnt, tiny, tmp_path, capsys):
    data, weights = str(learnt.parent / "data"), str(learnt / "best.pt")
    val(data, weights, batch_size=8, as_json=True)
    scores, trained = json.loads(capsys.readouterr().out), metrics_of(learnt)
    for key in ("images", "map50", "map50_95", "oks_map50_95"):
        assert scores[key] == pytest.approx(trained[key], abs=1e-4)
    val(data, weights, batch_size=8)
    assert re.search(rf"all, on 32 images +{scores['map50']:.3f} ", capsys.readouterr().out)
    tiny()
    with pytest.raises(PrepError, match=r"Class 0 is '.+' in the weights, and '.+' in "):
        val(str(tmp_path / "data"), weights)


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


def test_onnxruntime_gives_the_detections_of_predict(learnt, demo_source, tmp_path, monkeypatch):
    manual = Path(__file__).parents[2].joinpath("docs/training.md").read_text()
    (example,) = re.findall(r"```python\n(import json\n.*?)```", manual, re.DOTALL)
    weights, compared = str(learnt / "best.pt"), 0
    monkeypatch.chdir(tmp_path)
    export(weights, "model.onnx", conf=0.1)
    photos = [Image.open(file) for file in sorted(Path(demo_source, "images/val").iterdir())[:6]]
    for photo in (*photos, photos[0].resize((90, 50)), Image.new("RGB", (200, 99), (114,) * 3)):
        photo.save("photo.jpg", "PNG")
        predict([Path("photo.jpg")], weights, Path("out"), conf=0.1)
        expected, ran = predictions_in(Path("out"))["photo.jpg"]["detections"], {}
        exec(example, ran)
        assert ran["names"] == [row["name"] for row in expected]
        for row, box, score, points in zip(
            expected, ran["boxes"], ran["scores"], *ran["keypoints"], strict=True
        ):
            points[:, :2] = (points[:, :2] - ran["margin"] // 2) * ran["source"] / ran["size"]
            assert box.tolist() == pytest.approx(row["box"], abs=0.02)
            assert score == pytest.approx(row["score"], abs=2e-4)
            np.testing.assert_allclose(points, row["keypoints"], atol=0.02)
        compared += len(expected)
    assert compared > 10
    assert (ran["meta"]["shrink"], ran["meta"]["pixel_range"]) == ("bilinear", None)
    with pytest.raises(PrepError, match=r"does not end in \.onnx"):
        export(weights, weights)


def test_without_nms_the_export_gives_every_cell_of_a_batch(tiny, run, tmp_path, monkeypatch):
    import onnxruntime

    shallow = replace(SIZES["n"], backbone_blocks=(0, 0, 0, 0), neck_blocks=0)  # quicker to trace
    monkeypatch.setitem(SIZES, "n", shallow)
    tiny(kpt_shape=None)
    run()
    export(str(tmp_path / "out/best.pt"), nms=False)
    pixels = torch.randint(256, (3, 3, 32, 96), dtype=torch.uint8)
    session = onnxruntime.InferenceSession(tmp_path / "out/best.onnx")
    boxes, scores = session.run(None, {"images": (pixels / 255).numpy()})
    with torch.no_grad():
        expected = read_checkpoint(str(tmp_path / "out/best.pt")).detector().eval()(pixels)
    np.testing.assert_allclose(boxes, expected.boxes, atol=0.01)
    np.testing.assert_allclose(scores, expected.logits.sigmoid(), atol=1e-5)


def test_fine_tuning_keeps_every_weight_that_fits(learnt, tiny, run, tmp_path, capsys):
    tiny()  # three classes and two keypoints, where `demo` has six and five
    run({"lr": 0.0}, weights=str(learnt / "best.pt"))
    before, after = (torch.load(out / "best.pt")["weights"] for out in (learnt, tmp_path / "out"))
    assert torch.equal(after["stem.0.weight"], before["stem.0.weight"])
    assert len(after["heads.0.classes.1.bias"]) == 3
    assert "the rest start anew" in capsys.readouterr().err
