"""Trains yolo11n-obb from `yolo-obb` through prep, and scores it on val shards and on the files.

It starts from no weights and has nine images, so it finds little in val. The train images are
scored as well, where a wrong label would show more. The training is kept under
`.benchmarks/oriented`, so a second run only scores.
"""

import argparse
import math
import shutil
from pathlib import Path
from typing import Any

import cv2
import yaml

import prep
from benchmarks import peer

RESULTS = peer.WORK_DIR / "oriented"
MOST_APART, LEAST_MAP50 = 0.01, 0.1  # two scores of nothing would agree too
COMMON: dict[str, Any] = {"project": str(RESULTS), "exist_ok": True, "plots": False, "workers": 0}


def described(scored: str) -> Path:
    """The YAML of a copy of the dataset, with the folder `scored` as val."""
    source, copy = peer.real_dataset("yolo-obb"), RESULTS / "source"
    for file in source.glob("*/*/*"):
        (target := copy / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            shutil.copyfile(file, target)
    names = yaml.safe_load((source / "obb.yaml").read_text())["names"]
    body = {"train": "train/images", "val": f"{scored}/images", "names": names}
    (copy / f"{scored}.yaml").write_text(yaml.safe_dump(body))
    return copy / f"{scored}.yaml"


def shrunk(scored: str, imgsz: int) -> Path:
    """The same with PNG files of `imgsz`, so that neither reader has anything to resize."""
    source, copy = described(scored), RESULTS / f"source-{imgsz}"
    shutil.copytree(
        source.parent, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.cache")
    )
    for file in list(copy.glob("*/images/*.jpg")):
        pixels = cv2.imread(str(file))
        size = [math.ceil(side * imgsz / max(pixels.shape)) for side in pixels.shape[1::-1]]
        cv2.imwrite(str(file.with_suffix(".png")), cv2.resize(pixels, size))
        file.unlink()
    return copy / source.name


def trained(epochs: int, imgsz: int) -> Path:
    import torch

    from prep.integrations.ultralytics import YOLO

    name = f"{imgsz}x{epochs}"
    if not (finished := RESULTS / name / "finished.pt").exists():
        pack = prep.run(
            described("valid"), RESULTS / f"{name}-pack", imgsz=imgsz, defer="all", workers=0
        )
        model = YOLO("yolo11n-obb.yaml")
        model.add_callback("on_pretrain_routine_start", lambda _: torch.set_num_threads(1))
        model.add_callback(
            "on_train_start", lambda t: t.model.to(memory_format=torch.channels_last)
        )
        steps = {"epochs": epochs, "batch": 5, "nbs": 5, "imgsz": imgsz}
        model.train(data=pack.url, name=name, val=False, save=False, **steps, **COMMON)
        shutil.copyfile(RESULTS / name / "weights/last.pt", finished)
    return finished


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=300)
    parser.add_argument("--imgsz", type=int, default=320)
    given = parser.parse_args()
    peer.keep_offline()
    import ultralytics

    from prep.integrations.ultralytics import YOLO

    weights, rows = trained(given.epochs, given.imgsz), {}
    cases = {split: (described(split), False) for split in ("valid", "train")}
    cases |= {f"{split}-shrunk": (shrunk(split, given.imgsz), True) for split in cases}
    for split, (source, lossless) in cases.items():
        out = RESULTS / f"{split}-{given.imgsz}-shards"
        shards = prep.run(
            source, out, epochs=1, imgsz=given.imgsz, lossless=lossless, workers=0
        ).url
        rows[split] = [
            kind(weights).val(data=str(data), imgsz=given.imgsz, name="val", **COMMON).box
            for kind, data in ((YOLO, shards), (ultralytics.YOLO, source))
        ]
    for split, (ours, theirs) in rows.items():
        print(
            f"{split:14}mAP50 {ours.map50:.4f} on shards, {theirs.map50:.4f} on the files; "
            f"mAP50-95 {ours.map:.4f} and {theirs.map:.4f}"
        )
    for split, (ours, theirs) in rows.items():
        if max(abs(ours.map50 - theirs.map50), abs(ours.map - theirs.map)) > MOST_APART:
            raise SystemExit(f"The scores of {split} are more than {MOST_APART} apart.")
        if theirs.map50 < LEAST_MAP50:
            raise SystemExit(
                f"The model finds too little in {split} to compare: give more --epochs."
            )


if __name__ == "__main__":
    main()
