"""What the changed line gains, measured inside Ultralytics' trainer beside Ultralytics' own loader.

`cpu` gives the CPU time of a 640 px sample at the trainer's `train_loader`, with two workers.
`start` gives the time from `train()` to the first step, on a first run and on later ones.
`train` gives the time by the clock of a whole training on a GPU, and of its epochs.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import yaml

from benchmarks import generated, peer
from benchmarks.pack import BATCH, WORKERS, Contender
from prep.samples.pack.system import usable_cores

YOLO26M = {"mixup": 0.427, "copy_paste": 0.304, "scale": 0.95, "translate": 0.275}
# Each case's model, the dataset whose photos and labels it repeats, and its arguments.
CASES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "detect": ("yolo11n.yaml", "coco128", {}),
    "degrees=10": ("yolo11n.yaml", "coco128", {"degrees": 10}),
    "segment": ("yolo11n-seg.yaml", "coco16-seg", {}),
    "pose": ("yolo11n-pose.yaml", "coco8-pose", {}),
    "obb": ("yolo11n-obb.yaml", "coco16-seg", {}),
    "yolo26m": ("yolo11n.yaml", "coco16-seg", YOLO26M),
}
CACHE = peer.WORK_DIR / "changed-line-cache"


class _ReachedError(Exception):
    """Ends a training that has come as far as it is wanted."""


def dataset_yaml(dataset: str, images: int) -> Path:
    """`images` photos to train on, and a tenth as many for val."""
    folders = (generated.distinct_photos(count, dataset) for count in (images, images // 10))
    train, val = (str(folder / "images") for folder in folders)
    body: dict[str, Any] = {"train": train, "val": val, "nc": 80}
    if dataset == "coco8-pose":
        pairs = (point + 1 if point % 2 else point - 1 for point in range(1, 17))
        body |= {"nc": 1, "kpt_shape": [17, 3], "flip_idx": [0, *pairs]}
    file = Path(train).with_name("data.yaml")
    if not file.exists():
        file.write_text(yaml.safe_dump(body))
    return file


def _model(side: str, case: str) -> Any:
    if side == "prep":
        from prep.integrations.ultralytics import YOLO
    else:
        from ultralytics import YOLO
    return YOLO(CASES[case][0])


def train_until(event: str, side: str, case: str, images: int, **arguments: Any) -> Any:
    """Starts a training, and returns its trainer and its seconds once `event` has come."""

    def stop(trainer: Any) -> None:
        reached.extend((trainer, time.perf_counter() - started))
        raise _ReachedError

    _, dataset, own = CASES[case]
    model, data, reached = _model(side, case), dataset_yaml(dataset, images), []
    # On a CPU, Ultralytics sets `workers` to 0.
    model.add_callback("on_pretrain_routine_start", lambda t: setattr(t.args, "workers", WORKERS))
    model.add_callback(event, stop)
    places = {"project": peer.WORK_DIR / "changed-line", "exist_ok": True, "device": "cpu"}
    started = time.perf_counter()
    with contextlib.suppress(_ReachedError), contextlib.redirect_stdout(sys.stderr):
        model.train(data=data, batch=BATCH, **places, **own, **arguments)
    return reached


class Epochs:
    """A trainer's loader, moved on to the next epoch each time that it is iterated."""

    def __init__(self, side: str, case: str, images: int, **arguments: Any) -> None:
        trainer, _ = train_until("on_train_start", side, case, images, plots=False, **arguments)
        self.loader, self._epochs = trainer.train_loader, itertools.count()

    def __iter__(self) -> Iterator[Any]:
        getattr(self.loader, "set_epoch", lambda _: None)(next(self._epochs))
        return iter(self.loader)


def cpu(case: str, images: int, rounds: int, steps: int) -> str:
    sides = [Epochs("ultralytics", case, images, cache=cache) for cache in (False, "ram")]
    sides.append(Epochs("prep", case, images))
    with mock.patch.dict(os.environ, PREP_CACHE_BYTES="0"):
        sides.append(Epochs("prep", case, images))
    # Ultralytics fills its buffer of partners in eight steps of each worker.
    warm_steps = [min(20, steps), min(20, steps), images // BATCH, min(20, steps)]
    contenders = [
        Contender(lambda side=side: side, warm)
        for side, warm in zip(sides, warm_steps, strict=True)
    ]
    # A round lasts some seconds for each, or waking the workers would be a large part of prep's.
    lengths = [steps, steps, images // BATCH, 2 * steps]
    turns = list(zip(contenders, lengths, strict=True))
    costs = [[contender.cost(length) for contender, length in turns] for _ in range(rounds)]
    for side in sides:
        side.loader.close()
    default, _, ours, _ = (
        [*map(statistics.median, zip(*each, strict=True))] for each in zip(*costs, strict=True)
    )

    def ratio(theirs: int, own: int) -> str:
        ratios = [turn[theirs][0] / turn[own][0] for turn in costs]
        return f"{statistics.median(ratios):.1f}× ({min(ratios):.1f} to {max(ratios):.1f})"

    cells = [case, f"{default[0]:.1f}", f"{ours[0]:.2f}", ratio(0, 2), ratio(1, 2)]
    cells += f"{default[0] / contenders[2].warm_up_cost:.1f}×", ratio(0, 3)
    return f"| {' | '.join(cells)} | {default[2]:.3f} | {ours[2]:.3f} |"


def _as_a_script() -> None:
    """Restores the default start method. A spawned process would spawn Ultralytics' workers too."""
    multiprocessing.set_start_method(None, force=True)


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Each side starts cold, as a user's script does."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _as_a_script) as process:
        return process.submit(function, *arguments).result()


def _forget_earlier_runs(dataset: str, images: int) -> None:
    dataset_yaml(dataset, images)
    shutil.rmtree(CACHE, ignore_errors=True)
    for folder in (generated.distinct_photos(count, dataset) for count in (images, images // 10)):
        for file in folder.rglob("*.cache"):
            file.unlink()


def _seconds_to_first_step(side: str, images: int) -> float:
    return train_until("on_train_batch_start", side, "detect", images)[1]


def start(images: int, rounds: int) -> None:
    def seconds(side: str) -> float:
        return _in_new_process(_seconds_to_first_step, side, images)

    _forget_earlier_runs("coco128", images)
    print(f"Seconds from train() to the first step, on {images:,} photos")
    print(f"  first run: Ultralytics {seconds('ultralytics'):.2f}, prep {seconds('prep'):.2f}")
    pairs = [(seconds("ultralytics"), seconds("prep")) for _ in range(rounds)]
    theirs, ours = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(own / other for other, own in pairs)
    print(
        f"  later runs: Ultralytics {theirs:.2f}, prep {ours:.2f}; prep takes "
        f"{statistics.median(ratios):.2f} of its time ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


def _timed_training(side: str, case: str, images: int, arguments: dict[str, Any]) -> list[float]:
    """The seconds to the first epoch, of its steps, of a later epoch's, and of all of `train()`."""
    _, dataset, own = CASES[case]
    model, times = _model(side, case), []
    for event in ("on_train_epoch_start", "on_train_epoch_end"):
        model.add_callback(event, lambda _: times.append(time.perf_counter()))
    places = {"project": peer.WORK_DIR / "changed-line", "exist_ok": True}
    started = time.perf_counter()
    with contextlib.redirect_stdout(sys.stderr):
        model.train(data=dataset_yaml(dataset, images), **places, **own, **arguments)
    first, *later = (end - begin for begin, end in zip(times[::2], times[1::2], strict=True))
    return [times[0] - started, first, statistics.median(later), time.perf_counter() - started]


def train(case: str, images: int, arguments: dict[str, Any]) -> str:
    _forget_earlier_runs(CASES[case][1], images)
    theirs, ours = (
        _in_new_process(_timed_training, side, case, images, arguments)
        for side in ("ultralytics", "prep")
    )
    cells = (f"{a:.1f} → {b:.1f} ({a / b:.2f}×)" for a, b in zip(theirs, ours, strict=True))
    return f"| {case} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["cpu", "start", "train"])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help="not for `start`")
    parser.add_argument("--images", type=int, default=3072)
    parser.add_argument("--batch", type=int, default=BATCH, help="for `train`")
    parser.add_argument("--epochs", type=int, default=4, help="for `train`")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=24, help="Ultralytics', in a round of `cpu`")
    options = parser.parse_args()
    peer.keep_offline()
    os.environ.setdefault("YOLO_VERBOSE", "false")
    os.environ["XDG_CACHE_HOME"] = str(CACHE)
    if options.measure == "start":
        start(options.images, options.rounds)
    elif options.measure == "train":
        # Ultralytics counts the machine's cores, pinned or not.
        arguments = {"batch": options.batch, "workers": min(usable_cores(), 8), "close_mosaic": 0}
        print("| Ultralytics → prep, s | Set-up | First epoch | A later one | All |")
        print("|---" * 5 + "|")
        for case in options.cases:
            print(train(case, options.images, arguments | {"epochs": options.epochs}), flush=True)
    else:
        print(
            '| Case | Ultralytics, ms | prep, ms | Less CPU | Than `cache="ram"` | First epoch '
            "| Nothing kept | Training's thread: Ultralytics, ms | prep, ms |\n" + "|---" * 9 + "|"
        )
        for case in options.cases:
            print(cpu(case, options.images, options.rounds, options.steps), flush=True)


if __name__ == "__main__":
    main()
