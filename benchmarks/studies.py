"""What a wide canvas, masked partial labels and `balance` do to a training's scores.

`canvas` trains on BCCD cut to 16:9: on a square, and on a wide canvas for as many epochs and for
as much time. `partial` splits those images into a source that labels only RBC and one that labels
the rest. `rare` trains on generated shapes, of which one class is in 3% of the images.

Each training goes through the changed line, from scratch and on one thread, and its last epoch is
scored on a val split with all its labels. Finished trainings are kept in the results file, so the
command resumes.
"""

import argparse
import json
import math
import multiprocessing
import shutil
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import cv2
import numpy as np
import yaml

from benchmarks import peer
from benchmarks.accuracy import mean_and_error

FOLDER = peer.WORK_DIR / "studies"
CONFIDENCE = 0.25
BCCD_SIZE, WIDE_HEIGHT = (640, 480), 360
SHAPES = {"triangle": 3, "square": 4, "circle": 24, "pentagon": 5}  # by corners; the last is rare
SHAPE_SIDE, SHAPE_IMAGES, RARE_SHARE = 96, {"train": 400, "val": 200}, 0.03

Result = dict[str, Any]
Rows = list[tuple[int, float, float, float, float]]  # class, and centre and size in 0..1


def write_yolo(folder: Path, names: list[str], images: Iterable[tuple[str, Any, Rows]]) -> None:
    """Writes a YOLO dataset from each image's split, pixels and rows. Its YAML comes last."""
    splits = {}
    for number, (split, pixels, rows) in enumerate(images):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / f"images/{split}/{number}.jpg"), pixels)
        text = "".join(" ".join(f"{value:g}" for value in row) + "\n" for row in rows)
        (folder / f"labels/{split}/{number}.txt").write_text(text)
        splits[split] = f"images/{split}"
    (folder / "data.yaml").write_text(yaml.safe_dump(splits | {"names": names}))


def wide_bccd() -> Iterable[tuple[str, Any, Rows]]:
    """BCCD's middle 640×360. An object stays if a third of its height does."""
    root, margin = peer.bccd_as_yolo().parent, (BCCD_SIZE[1] - WIDE_HEIGHT) // 2
    for file in sorted(root.glob("images/*/*.jpg")):
        split, rows = file.parent.name, Rows()
        for line in (root / f"labels/{split}/{file.stem}.txt").read_text().splitlines():
            kind, x, y, w, h = map(float, line.split())
            ends = (np.array([y - h / 2, y + h / 2]) * BCCD_SIZE[1] - margin).clip(0, WIDE_HEIGHT)
            if np.ptp(ends) > h * BCCD_SIZE[1] / 3:
                rows.append(
                    (int(kind), x, ends.mean() / WIDE_HEIGHT, w, np.ptp(ends) / WIDE_HEIGHT)
                )
        yield split, cv2.imread(str(file))[margin:-margin], rows


def shapes() -> Iterable[tuple[str, Any, Rows]]:
    """Three turned shapes of any colour on noise. In val, every class is as common as the rest."""
    rng, rare = np.random.default_rng(0), len(SHAPES) - 1
    for split, count in SHAPE_IMAGES.items():
        for number in range(count):
            noise = rng.integers(40, 140, (12, 12, 3), np.uint8)
            pixels, rows = cv2.resize(noise, (SHAPE_SIDE, SHAPE_SIDE)), Rows()
            kinds = rng.integers(rare + (split == "val"), size=3)
            if split == "train" and number < RARE_SHARE * count:
                kinds[0] = rare
            for kind, quarter in zip(kinds.tolist(), rng.permutation(4), strict=False):
                corners = list(SHAPES.values())[kind]
                angles = rng.uniform(0, 2 * np.pi) + np.arange(corners) * 2 * np.pi / corners
                centre = np.array(divmod(quarter, 2)) / 2 + 0.25 + rng.uniform(-0.04, 0.04, 2)
                points = centre + rng.uniform(0.12, 0.2) * np.c_[np.cos(angles), np.sin(angles)]
                outline = (points * SHAPE_SIDE * 16).astype(np.int32)
                cv2.fillPoly(pixels, [outline], rng.integers(150, 256, 3).tolist(), cv2.LINE_AA, 4)
                rows.append((kind, *(points.min(0) + points.max(0)) / 2, *np.ptp(points, axis=0)))
            yield split, pixels, rows


def write_data() -> None:
    if (FOLDER / "shapes/data.yaml").exists():
        return
    images = list(wide_bccd())
    write_yolo(FOLDER / "wide", peer.BCCD_NAMES, images)
    train = [image for image in images if image[0] == "train"]
    for first, (source, names) in enumerate({"red": ["RBC"], "rest": ["Platelets", "WBC"]}.items()):
        own = {peer.BCCD_NAMES.index(name): number for number, name in enumerate(names)}
        half = (
            (split, pixels, [(own[kind], *box) for kind, *box in rows if kind in own])
            for split, pixels, rows in train[first::2]
        )
        write_yolo(FOLDER / source, names, half)
    for name, complete in (("masked", False), ("unmasked", True)):
        sources = [{"src": f"{each}/data.yaml", "complete": complete} for each in ("red", "rest")]
        mix = {"sources": sources, "names": peer.BCCD_NAMES}
        (FOLDER / f"{name}.yaml").write_text(yaml.safe_dump(mix))
    write_yolo(FOLDER / "shapes", list(SHAPES), shapes())


def train(data: str, scored_on: str, model: str, arguments: dict[str, Any]) -> Result:
    """Trains and scores one model. It runs in a process of its own."""
    peer.keep_offline()
    import torch

    from prep.integrations.ultralytics import YOLO

    detector, times = YOLO(model), list[float]()
    # Ultralytics sets the thread count itself, as it picks the device.
    detector.add_callback("on_pretrain_routine_start", lambda _: torch.set_num_threads(1))
    # Its default on a GPU, and much faster on a CPU too.
    detector.add_callback("on_train_start", lambda t: t.model.to(memory_format=torch.channels_last))
    for event in ("on_train_epoch_start", "on_train_epoch_end"):
        detector.add_callback(event, lambda _: times.append(time.process_time()))
    runs = FOLDER / f"runs-{multiprocessing.current_process().pid}"
    usual = {"plots": False, "project": str(runs), "workers": 0, "device": "cpu", "batch": 16}
    closing = {"close_mosaic": arguments["epochs"] // 6, "nbs": 16, "val": False, "amp": False}
    detector.train(data=str(FOLDER / data), **usual, **closing, **arguments)
    trainer: Any = detector.trainer
    found = YOLO(trainer.last).val(data=str(FOLDER / scored_on), imgsz=arguments["imgsz"], **usual)
    shutil.rmtree(runs)
    seconds = sum(times[1::2]) - sum(times[::2])
    recalls = [np.interp(CONFIDENCE, found.box.px, curve) for curve in found.box.r_curve]
    return {
        "seconds": seconds,
        "step": seconds / (arguments["epochs"] * len(trainer.train_loader)),
        "map": found.box.map,
        "aps": found.box.ap.tolist(),
        "recall": np.average(recalls, weights=found.nt_per_class[found.box.ap_class_index]),
    }


@dataclass(frozen=True)
class Trainings:
    """Runs one training for each seed, unless the results file already has it."""

    options: argparse.Namespace
    processes: ProcessPoolExecutor

    def __call__(self, data: str, scored_on: str, **arguments: Any) -> list[Result]:
        file, model = self.options.results, self.options.model
        arguments = {"epochs": self.options.epochs} | arguments
        jobs = [(data, scored_on, model, arguments | {"seed": s}) for s in self.options.seeds]
        done = json.loads(file.read_text()) if file.exists() else {}
        left = [job for job in jobs if json.dumps(job) not in done]
        for job, future in [(job, self.processes.submit(train, *job)) for job in left]:
            done[json.dumps(job)] = future.result()
            file.with_suffix(".part").write_text(json.dumps(done, indent=1))
            file.with_suffix(".part").replace(file)
        return [done[json.dumps(job)] for job in jobs]

    def wide(self, data: str = "wide/data.yaml", **arguments: Any) -> list[Result]:
        side = self.options.imgsz
        shape = 32 * math.ceil(side * 9 / 16 / 32), side
        return self(data, "wide/data.yaml", **{"imgsz": shape} | arguments)


def table(arms: dict[str, list[Result]], columns: dict[str, Callable[[Result], float]]) -> str:
    """Means with their standard errors, and each arm's change from the first, seed by seed."""
    first = next(iter(arms.values()))
    lines = [
        f"| | {' | Change | '.join(columns)} | Change |",
        "|---" * (2 * len(columns) + 1) + "|",
    ]
    for name, runs in arms.items():
        cells = [name]
        for value in columns.values():
            changes = [
                value(ours) - value(theirs) for ours, theirs in zip(runs, first, strict=True)
            ]
            cells.append("{:.3f} ± {:.3f}".format(*mean_and_error(list(map(value, runs)))))
            cells.append(
                "" if runs is first else "{:+.3f} ± {:.3f}".format(*mean_and_error(changes))
            )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def ratio(key: str, ours: list[Result], theirs: list[Result]) -> tuple[float, float]:
    pairs = zip(ours, theirs, strict=True)
    return mean_and_error([a[key] / b[key] if b[key] else math.nan for a, b in pairs])


def canvas(trainings: Trainings) -> str:
    square, wide = trainings.wide(imgsz=trainings.options.imgsz), trainings.wide()
    step = ratio("step", wide, square)
    epochs = math.floor(trainings.options.epochs / step[0])
    longer = trainings.wide(epochs=epochs)
    arms = {"Square": square, "Wide": wide, f"Wide, {epochs} epochs": longer}
    maps, seconds = (
        [mean(run[key] for run in runs) for runs in arms.values()] for key in ("map", "seconds")
    )
    if maps[0] > max(maps[1:]):
        sooner = "It does not reach the square's score in the square's time."
    elif maps[0] <= maps[1]:
        sooner = f"It reaches the square's score at least {seconds[0] / seconds[1]:.2f}× sooner."
    else:
        needed = np.interp(maps[0], maps[1:], seconds[1:])
        sooner = (
            f"By interpolation, it reaches the square's score {seconds[0] / needed:.2f}× sooner."
        )
    columns = {"mAP50-95": lambda run: run["map"], "CPU s": lambda run: run["seconds"]}
    speed = "A wide step takes {:.2f} ± {:.2f} of a square one.".format(*step)
    return f"{table(arms, columns)}\n{speed} {sooner}"


def partial(trainings: Trainings) -> str:
    arms = {"All labels": trainings.wide()}
    arms |= {name.title(): trainings.wide(f"{name}.yaml") for name in ("masked", "unmasked")}
    columns = {
        f"Recall at {CONFIDENCE}": lambda run: run["recall"],
        "mAP50-95": lambda run: run["map"],
    }
    shares = (
        "{}: {:.0%} ± {:.0%} of the recall with all labels.".format(
            name, *ratio("recall", arms[name], arms["All labels"])
        )
        for name in ("Masked", "Unmasked")
    )
    return "\n".join([table(arms, columns), *shares])


def rare(trainings: Trainings) -> str:
    data = "shapes/data.yaml"
    arms = {f"balance={b}": trainings(data, data, imgsz=SHAPE_SIDE, balance=b) for b in (0, 0.5)}
    columns = {
        "The rare class's AP50-95": lambda run: run["aps"][-1],
        "The others'": lambda run: mean(run["aps"][:-1]),
        f"Recall at {CONFIDENCE}": lambda run: run["recall"],
    }
    return table(arms, columns)


def main() -> None:
    studies = {study.__name__: study for study in (canvas, partial, rare)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=studies, default=list(studies))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--imgsz", type=int, default=224, help="BCCD's long side")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--model", default="yolo11n.yaml")
    parser.add_argument("--jobs", type=int, default=1, help="trainings at once")
    parser.add_argument("--results", type=Path, default=FOLDER / "results.json")
    options = parser.parse_args()
    write_data()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.jobs, context, max_tasks_per_child=1) as processes:
        reports = {name: studies[name](Trainings(options, processes)) for name in options.studies}
    for name, report in reports.items():
        print(f"\n## {name}\n\n{report}")


if __name__ == "__main__":
    main()
