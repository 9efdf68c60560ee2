"""A checkpoint is scored and used as it was trained: on the same pixels, with the same limits."""

import json
from dataclasses import replace
from unittest import mock

import cv2
import numpy as np
import pytest
import torch

import prep
from prep.loader import ShardLoader
from prep.store import open_store
from tests.samples.test_shrinking import write_noise
from tests.trainer.builders import metrics_of
from trainer.cli import predict, val
from trainer.evaluate import scoring, validate
from trainer.model.checkpoint import read_checkpoint, write_checkpoint
from trainer.model.network import Detector
from trainer.train.loop import train
from trainer.train.options import TrainOptions

DENSEST = 240


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """One step on a pack of noise, whose val image is crowded, and whose keypoint has a sigma."""
    folder = tmp_path_factory.mktemp("trained")
    source, _ = write_noise(folder / "source", 330, 239)
    keypoints = "kpt_shape: [1, 2]\nkpt_oks_sigmas: [0.4]\nkpt_names: {0: [nose]}\n"
    source.write_text(source.read_text() + keypoints)
    for split, count in (("train", 1), ("val", DENSEST)):
        rows = (f"0 {0.3 + n / 600} 0.5 0.3 0.3 0.5 0.5\n" for n in range(count))
        (folder / f"source/labels/{split}/a.txt").write_text("".join(rows))
    prep.run(source, folder / "data", defer="all", epochs=1, imgsz=64, lossless=True, workers=0)
    train(TrainOptions(data=f"{folder}/data", out=f"{folder}/out", device="cpu", workers=0))
    return folder


def seen_by_predict(folder, weights, out):
    with mock.patch.object(Detector, "forward", autospec=True, side_effect=Detector.forward) as run:
        predict([folder / "source/images/val/a.jpg"], str(weights), out, device="cpu")
    return run.call_args.args[1]


def test_predict_gives_the_model_the_pixels_that_val_gave_it(trained, tmp_path):
    with ShardLoader(trained / "data", 1, split="val") as loader:
        [batch] = loader
    assert torch.equal(seen_by_predict(trained, trained / "out/best.pt", tmp_path), batch.images)


def test_a_checkpoint_that_learnt_from_averages_is_still_fed_them(trained, tmp_path, caplog):
    checkpoint = read_checkpoint(str(trained / "out/best.pt"))
    write_checkpoint(open_store(tmp_path), "old.pt", replace(checkpoint, shrink="area"))
    seen = seen_by_predict(trained, tmp_path / "old.pt", tmp_path / "out")[0].permute(1, 2, 0)
    photo = cv2.imread(str(trained / "source/images/val/a.jpg"), cv2.IMREAD_COLOR_RGB)
    averaged = cv2.resize(photo, (64, 47), interpolation=cv2.INTER_AREA)
    np.testing.assert_array_equal(seen[8:55, 16:80], averaged)
    val(f"{trained}/data", f"{tmp_path}/old.pt", device="cpu")
    assert "The weights expect area shrinking" in caplog.text


def test_max_det_is_enough_for_the_densest_val_image(trained):
    assert metrics_of(trained / "out")["settings"]["max_det"] == 1.5 * DENSEST
    assert read_checkpoint(f"{trained}/out/best.pt").detection_limit(None) == 1.5 * DENSEST
    with mock.patch.object(validate, "detect", wraps=validate.detect) as detect:
        val(f"{trained}/data", f"{trained}/out/best.pt", device="cpu")
    assert detect.call_args.args[2] == 1.5 * DENSEST


def test_keypoints_are_scored_with_the_sources_sigmas(trained):
    manifest = json.loads((trained / "data/manifest.json").read_text())
    assert (manifest["kpt_oks_sigmas"], manifest["kpt_names"]) == ([0.4], {"thing": ["nose"]})
    with mock.patch.object(scoring, "COCOeval_faster", wraps=scoring.COCOeval_faster) as evaluator:
        val(f"{trained}/data", f"{trained}/out/best.pt", device="cpu")
    assert evaluator.call_args.kwargs["kpt_oks_sigmas"] == [0.4]
