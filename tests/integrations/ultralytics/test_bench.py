"""`prep bench` in miniature, on the CPU, and the GPU benchmark that calls it."""

import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from prep.cli.bench import advice
from prep.errors import PrepError
from prep.events import Listener
from prep.integrations.bench import timing
from prep.integrations.bench.excerpt import write_excerpt
from prep.sources import SourceOptions
from tests.support import prep_command

MINIATURE = ["--device", "cpu", "--imgsz", "64", "--batch", "4", "--images", "8", "--seconds", "0"]


def test_it_times_every_feed_and_leaves_nothing_behind(folder, small_model, tmp_path):
    for name in ("work", "temporary"):
        (tmp_path / name).mkdir()
    before = set(tmp_path.rglob("*"))
    arguments = ["--data", folder, "--model", small_model("segment"), "--set", "degrees=10"]
    places = {
        "cwd": tmp_path / "work",
        "env": {"TMPDIR": str(tmp_path / "temporary")},
    }
    found = json.loads(prep_command("bench", *arguments, *MINIATURE, "--json", **places).stdout)
    rates = found["images_per_second"]
    assert rates.keys() == {"ultralytics", "pack", "stored_epochs", "ceiling"}
    assert min(rates.values()) > 0
    assert (found["task"], found["images"], found["source_images"]) == ("segment", 8, 16)
    assert found["advice"] == advice(rates, found["waiting_share"])
    left = {path for path in set(tmp_path.rglob("*")) - before if path.is_file()}
    assert {path for path in left if path.parent.name != "matplotlib"} == set()  # its list of fonts


def test_the_gpu_benchmark_outlasts_a_failure_and_fails_if_no_cuda_test_ran(small_model):
    models = ["--models", "absent.yaml", str(small_model())]
    result = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu", *models, "--cores", "1", *MINIATURE],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.endswith("all were skipped; absent.yaml failed on 1 cores\n")
    assert "generated photos" in result.stdout
    assert re.search(r"^Ultralytics' loader +[\d,.]+ +1.00× +\d+%$", result.stdout, re.MULTILINE)


def test_batches_that_were_prefetched_between_turns_do_not_flatter_a_slow_feed(monkeypatch):
    clock = SimpleNamespace(now=0.0, ready=0)

    def slow():
        while True:
            clock.now += 0 if clock.ready else 4
            clock.ready = max(clock.ready - 1, 0)
            yield {"img": "ab"}

    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(timing, "_await_idle_workers", lambda: vars(clock).update(ready=8))
    feeds = {"slow": timing.Feed(slow(), 2), "ready": timing.Feed(itertools.repeat({"img": "ab"}))}
    timer = timing.StepTimer(feeds, 30, lambda: None, Listener())
    for _ in timer:
        clock.now += 1  # a step
    assert timer.images_per_second() == {"slow": 2 / 5, "ready": 2}
    assert (timer.waiting_share("slow"), timer.waiting_share("ready")) == (4 / 5, 0)


@pytest.mark.parametrize(
    ("rates", "words"),
    [
        ((95, 130, 100, 100), "model is the limit"),
        ((40, 96, 100, 100), "import YOLO` to be 2.4 times"),
        ((40, 60, 100, 100), "stored epochs.* 2.5 times.* 1.5 times"),
        ((40, 41, 42, 100), "40% of the ceiling, and prep does no better"),
    ],
)
def test_the_advice_follows_from_the_figures(rates, words):
    names = "ultralytics", "pack", "stored_epochs", "ceiling"
    assert re.search(words, advice(dict(zip(names, rates, strict=True))))


def test_noise_in_slow_steps_promises_no_more_than_loading_takes():
    rates = {"ultralytics": 1.4, "pack": 2.0, "stored_epochs": 2.0, "ceiling": 2.0}
    assert "model is the limit" in advice(rates, 0.02)
    assert "to be 1.2 times" in advice(rates, 1 / 6)


def test_a_source_in_any_format_is_sampled_with_the_labels_of_the_models_task(tmp_path):
    demo = SourceOptions(sources=("demo",))  # COCO JSON, with polygons and five keypoints
    excerpt = write_excerpt(tmp_path, demo, "pose", 6, Listener())
    assert (len(excerpt.files), excerpt.source_images) == (6, 128)
    rows = [
        row for file in tmp_path.rglob("labels/train/*") for row in file.read_text().splitlines()
    ]
    assert {len(row.split()) for row in rows} == {5 + 5 * 3}
    with pytest.raises(PrepError, match="Give --data"):
        write_excerpt(tmp_path, None, "pose", 6, Listener())
