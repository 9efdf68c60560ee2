import json
import math
import os
import subprocess
import sys

import pytest
import torch
import yaml

from prep import PrepError
from prep.loader import ShardLoader
from prep.status.trainers import read_trainer_reports
from prep.store import open_store

# Val images and objects, counted in the sources' label files.
VAL = {"detect": (16, 72), "segment": (16, 72), "pose": (4, 14)}
TRAIN_IMAGES = {"detect": 16, "segment": 16, "pose": 4}

WITHOUT_PREP = """
import sys
sys.modules["prep"] = None
import numpy
from ultralytics import YOLO
model = YOLO(sys.argv[1])
result, = model.predict(numpy.zeros((64, 64, 3), "uint8"), verbose=False)
print(model.export(format="torchscript", verbose=False), result.names[79], sep="\\n")
"""


def stored_images(url, epoch, **options):
    with ShardLoader(url, 16, **options) as loader:
        loader.set_epoch(epoch)
        return torch.cat([batch.images for batch in loader])


def check_training(train, metrics, task, own_loss):
    trainer = train.model.trainer
    images, objects = VAL[task]
    assert [len(set(train.paths(epoch))) for epoch in train.epochs] == [TRAIN_IMAGES[task]] * 2
    assert (trainer.validator.seen, metrics.nt_per_class.sum()) == (images, objects)
    results = trainer.read_results_csv()
    assert results["epoch"] == [1, 2]
    assert all(
        0 < loss < math.inf for loss in results[f"train/{own_loss}"] + results["val/cls_loss"]
    )
    assert train.model.task == task


def test_detection_trains_from_a_bucket_and_its_weights_need_no_prep(train, make_shards, bucket):
    url = make_shards(out=f"{bucket}/things")
    metrics = train(data=url, save_json=True, save_txt=True, conf=1e-4, max_det=20)

    check_training(train, metrics, "detect", "box_loss")
    for epoch in (0, 1):
        assert torch.equal(train.images(epoch), stored_images(url, epoch))
    folder = train.model.trainer.save_dir
    predicted = {row["file_name"] for row in json.loads((folder / "predictions.json").read_text())}
    assert predicted & {os.path.basename(path) for path in train.paths(0)}
    assert predicted == {f"{file.stem}.jpg" for file in (folder / "labels").iterdir()}

    command = [sys.executable, "-c", WITHOUT_PREP, folder / "weights/best.pt"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=folder)
    assert result.returncode == 0, result.stderr
    exported, last_name = result.stdout.splitlines()[-2:]
    assert os.path.getsize(exported) > 0
    assert last_name == "thing 79"

    from ultralytics import YOLO

    from prep.integrations.ultralytics import ShardValidator

    options = {"validator": ShardValidator, "project": str(folder), "plots": False}
    assert YOLO(exported).val(data=url, **options).nt_per_class.sum() == VAL["detect"][1]


@pytest.mark.parametrize(
    ("task", "model", "loss"),
    [("segment", "yolo26n-seg.yaml", "sem_loss"), ("pose", "yolo11n-pose.yaml", "pose_loss")],
)
def test_the_model_decides_the_task(train, make_shards, task, model, loss):
    metrics = train(model, data=make_shards(task))
    check_training(train, metrics, task, loss)


def test_a_model_is_validated_from_shards_outside_a_training(make_shards, small_model, tmp_path):
    from ultralytics import YOLO

    from prep.integrations.ultralytics import ShardValidator

    metrics = YOLO(small_model("segment")).val(
        data=make_shards("segment", epochs=1),
        validator=ShardValidator,
        device="cpu",
        project=str(tmp_path),
        plots=False,
    )
    assert metrics.nt_per_class.sum() == VAL["segment"][1]
    assert "metrics/mAP50(M)" in metrics.results_dict


def test_labels_and_batches_are_plotted(train, make_shards):
    train(data=make_shards("pose", epochs=1), plots=True, cls_pw=1.0)
    made = {file.name for file in train.model.trainer.save_dir.iterdir()}
    assert {"labels.jpg", "train_batch0.jpg", "val_batch0_labels.jpg"} <= made


def test_the_saved_arguments_are_those_of_the_shards(train, make_shards):
    url = make_shards(epochs=3, settings={"degrees": 7, "close_mosaic": 1}, defer="hsv")
    train(data=url, degrees=7.0, hsv_v=0.1, val=False)
    saved = yaml.safe_load((train.model.trainer.save_dir / "args.yaml").read_text())
    expected = {"epochs": 3, "imgsz": 64, "degrees": 7, "close_mosaic": 1, "hsv_v": 0.1}
    assert {key: saved[key] for key in expected} == expected


def test_a_deferred_strength_takes_effect(train, make_shards):
    url = make_shards(epochs=1, defer="flip")
    train(data=url, fliplr=0.0, flipud=1.0)
    assert torch.equal(train.images(0), stored_images(url, 0, augment={"fliplr": 0}).flip(2))


@pytest.mark.parametrize(("epochs", "stored"), [(2, [0, 2]), (5, [0, 1, 0, 1, 2])])
def test_a_training_of_any_length_ends_on_the_epoch_without_mosaic(
    train, make_shards, epochs, stored
):
    url = make_shards(epochs=3, settings={"close_mosaic": 1})
    train(data=url, epochs=epochs, val=False)

    def contents(images):
        return sorted(image.numpy().tobytes() for image in images)

    seen = [contents(train.images(epoch)) for epoch in train.epochs]
    assert seen == [contents(stored_images(url, epoch)) for epoch in stored]


def test_an_epoch_starts_over_when_memory_runs_out(train, make_shards):
    def run_out_once(trainer):
        def fail(*_):
            hook.remove()
            raise RuntimeError("CUDA out of memory")

        hook = trainer.model.register_forward_pre_hook(fail)

    train(data=make_shards(epochs=1), callbacks={"on_train_start": run_out_once})
    assert [len(batch["img"]) for batch in train.epochs[0]] == [8, 4, 4, 4, 4]
    assert len(set(train.paths(0)[8:])) == 16


def test_memory_that_runs_out_in_the_loader_is_retried_too(train, make_shards, monkeypatch):
    def run_out_at_eight(loader):
        if (loader.split, loader.global_batch_size) == ("train", 8):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return batches(loader)

    batches = ShardLoader.__iter__
    monkeypatch.setattr(ShardLoader, "__iter__", run_out_at_eight)
    train(data=make_shards(epochs=1))
    assert [len(batch["img"]) for batch in train.epochs[0] if batch] == [4, 4, 4, 4]


def test_trained_weights_are_tuned_further_under_a_report_of_their_own(train, make_shards):
    url = make_shards(epochs=1)
    train(data=url)
    weights = train.model.trainer.best
    with pytest.raises(PrepError, match=r"imgsz is 64, .* Pass imgsz=96 \(a \.pt model"):
        train(weights, data=make_shards(epochs=1, imgsz=96))
    train(weights, data=url, single_cls=True)
    assert train.model.names == {0: "item"}
    assert len(read_trainer_reports(open_store(url))) == 2
