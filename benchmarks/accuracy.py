"""Trains YOLO11n on BCCD with Ultralytics: from its own loader, from a pack and from stored epochs.

Each run's last epoch is scored on the original images. Finished runs are kept under
`.benchmarks/accuracy`, so the command resumes.
"""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import prep
from benchmarks import peer

RESULTS = peer.WORK_DIR / "accuracy"
TRAINING: dict[str, Any] = {"epochs": 30, "imgsz": 320, "batch": 16, "nbs": 16}
CLOSE_MOSAIC = 5
REPLAYS = 5

# What each arm of stored epochs gives `prep.run`.
STORED: dict[str, dict[str, Any]] = {
    "stored-default": {},
    "stored-ultralytics": {"recipe": "ultralytics"},
    "replayed-default": {
        "epochs": TRAINING["epochs"] // REPLAYS,
        "settings": {"close_mosaic": CLOSE_MOSAIC // REPLAYS},
        "defer": "flip,hsv",
    },
}
ARMS = ["online", "changed-line", *STORED]

Scores = dict[str, float]


def run(arm: str, seed: int, device: str = "cpu", imgsz: int = TRAINING["imgsz"]) -> Scores:
    """The scores and the time of one training, on one thread."""
    folder = RESULTS / f"{arm}-{imgsz}-{seed}"
    result = folder / "result.json"
    if not result.exists():
        peer.keep_offline()
        scores = _train(folder, arm, TRAINING | {"seed": seed, "device": device, "imgsz": imgsz})
        unfinished = result.with_suffix(".part")
        unfinished.write_text(json.dumps(scores))
        unfinished.replace(result)
    return dict(json.loads(result.read_text()))


def _train(folder: Path, arm: str, arguments: dict[str, Any]) -> Scores:
    import torch
    import ultralytics

    from prep.integrations.ultralytics import YOLO

    source = str(peer.bccd_as_yolo())
    model = (ultralytics.YOLO if arm == "online" else YOLO)("yolo11n.yaml")
    data: dict[str, Any] = {"data": source, "close_mosaic": CLOSE_MOSAIC}
    if arm in STORED:
        usual = {"epochs": TRAINING["epochs"], "settings": {"close_mosaic": CLOSE_MOSAIC}}
        usual |= {"imgsz": arguments["imgsz"], "seed": arguments["seed"]}
        data = {"data": prep.run(source, f"{folder}-shards", workers=0, **usual | STORED[arm]).url}
    # Ultralytics sets the thread count itself, as it picks the device.
    model.add_callback("on_pretrain_routine_start", lambda _: torch.set_num_threads(1))
    # Its default on a GPU, and much faster on a CPU too.
    model.add_callback("on_train_start", lambda t: t.model.to(memory_format=torch.channels_last))
    common = {"plots": False, "project": str(RESULTS), "exist_ok": True, "workers": 0}
    wall, cpu = time.perf_counter(), time.process_time()
    model.train(name=folder.name, val=False, amp=False, **common, **data, **arguments)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    scores = ultralytics.YOLO(folder / "weights/last.pt").val(
        data=source,
        imgsz=arguments["imgsz"],
        name=f"{folder.name}-val",
        device=arguments["device"],
        **common,
    )
    return {"map50": scores.box.map50, "map50_95": scores.box.map, "wall_s": wall, "cpu_s": cpu}


def mean_and_error(values: list[float]) -> tuple[float, float]:
    return mean(values), stdev(values) / len(values) ** 0.5 if len(values) > 1 else float("nan")


def _print_table(results: dict[str, list[Scores]]) -> None:
    print("| Arm | mAP50-95 by seed | Mean ± standard error | Against the first | mAP50 |")
    print("|---|---|---|---|---|")
    first = [scores["map50_95"] for scores in next(iter(results.values()))]
    for arm, runs in results.items():
        values = [scores["map50_95"] for scores in runs]
        # A seed fixes the first weights, so the arms are compared seed by seed.
        changes = [ours - theirs for ours, theirs in zip(values, first, strict=True)]
        cells = [
            ", ".join(f"{value:.3f}" for value in values),
            "{:.3f} ± {:.3f}".format(*mean_and_error(values)),
            "{:+.3f} ± {:.3f}".format(*mean_and_error(changes)),
            "{:.3f} ± {:.3f}".format(*mean_and_error([scores["map50"] for scores in runs])),
        ]
        print(f"| {arm} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS[:3])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--imgsz", type=int, default=TRAINING["imgsz"])
    parser.add_argument("--jobs", type=int, default=1, help="trainings at once")
    options = parser.parse_args()
    peer.keep_offline()
    peer.bccd_as_yolo()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context, max_tasks_per_child=1) as processes:
        runs = {
            (arm, seed): processes.submit(run, arm, seed, options.device, options.imgsz)
            for seed in options.seeds
            for arm in options.arms
        }
        for (arm, seed), future in runs.items():
            print(arm, seed, future.exception() or future.result(), flush=True)
    _print_table(
        {arm: [runs[arm, seed].result() for seed in options.seeds] for arm in options.arms}
    )


if __name__ == "__main__":
    main()
