"""The changed line on a real GPU."""

import math

import pytest
import torch

from tests.integrations.ultralytics.comparison import Comparison, assert_equal_batches

pytestmark = pytest.mark.cuda


@pytest.fixture
def compare(tmp_path, small_model):
    return Comparison(tmp_path / "runs", small_model)


def on_cpu(batches):
    return [
        {key: value.cpu() if torch.is_tensor(value) else value for key, value in batch.items()}
        for batch in batches
    ]


@pytest.mark.parametrize(
    ("task", "model"),
    [
        ("detect", "yolo26n.yaml"),
        ("segment", "yolo26n-seg.yaml"),
        ("pose", "yolo26n-pose.yaml"),
        ("obb", "yolo26n-obb.yaml"),
    ],
)
def test_a_gpu_trains_on_the_batches_that_a_cpu_gets(compare, sources, task, model):
    usual = {"model": model, "epochs": 2, "close_mosaic": 1, "workers": 2, "steps": True}
    gpu = compare.ours(sources[task], device=0, plots=True, multi_scale=0.25, imgsz=128, **usual)
    cpu = compare.ours(sources[task], imgsz=128, **usual)

    assert gpu.is_prep
    assert all(batch["img"].is_cuda and batch["cls"].is_cuda for batch in gpu.batches)
    assert_equal_batches(cpu.batches, on_cpu(gpu.batches))
    assert all(0 < loss < math.inf for loss in gpu.trainer.read_results_csv()["train/cls_loss"])
    assert (gpu.trainer.save_dir / "train_batch0.jpg").exists()


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_stored_epochs_train_resume_and_score_on_a_gpu(train, make_shards, small_model, task):
    def stop(_):
        raise KeyboardInterrupt

    url = make_shards(task)
    with pytest.raises(KeyboardInterrupt):
        train(small_model(task), data=url, device=0, callbacks={"on_model_save": stop})
    metrics = train(train.model.trainer.last, resume=True, device=0)

    assert list(train.epochs) == [1]
    assert train.images(1).is_cuda
    assert len(set(train.paths(1))) == 16
    assert metrics.nt_per_class.sum() == 72


def test_a_gpu_that_runs_out_of_memory_goes_on_with_smaller_batches(compare, sources):
    def limit(_):
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 1e9) / total)

    usual = {"model": "yolo11n.yaml", "imgsz": 640, "workers": 2, "steps": True}
    try:
        feed = compare.ours(
            sources["detect"], device=0, batch=16, callbacks={"on_train_start": limit}, **usual
        )
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert feed.trainer.batch_size < 16
    assert list(feed.files(-1).values()) == [1] * 16
