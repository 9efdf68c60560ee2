"""`prep train` on frames of 5000×3000 with objects of 14 px, with `--tile` and without.

By default both trainings see as many pixels. Both are scored on the whole val frames, and kept
under `.benchmarks/tiles`, so the command resumes.
"""

import argparse
import json
import subprocess

from benchmarks import peer
from benchmarks.frames import frames
from benchmarks.processes import PREP

RESULTS = peer.WORK_DIR / "tiles"
TRAIN_FRAMES, VAL_FRAMES, WHOLE_SIDE, BATCH = 3, 2, 640, 8
GOAL = 0.8


def scores(name: str, flags: list[str], epochs: int) -> tuple[dict[str, float], int]:
    """A training's last scores, and how many pixels it saw."""
    source, data, out = frames(TRAIN_FRAMES, VAL_FRAMES), RESULTS / f"{name}-pack", RESULTS / name
    _prep("run", "--src", source / "train.json", "--val", source / "val.json", "--out", data,
          "--defer", "all", "--epochs", epochs, "--workers", 0, *flags)  # fmt: skip
    manifest = json.loads((data / "manifest.json").read_text())
    _prep("train", "--data", data, "--out", out, "--resume", "--epochs", epochs,
          "--val-every", epochs,
          "--batch-size", min(BATCH, manifest["train_samples"]), "--max-det", 300)  # fmt: skip
    last = json.loads((out / "metrics.json").read_text())
    return last, epochs * manifest["train_samples"] * manifest["width"] * manifest["height"]


def _prep(*words: object) -> None:
    subprocess.run([*PREP, *map(str, words)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tile", type=int, default=320)
    parser.add_argument("--epochs", type=int, default=4, help="of tiles")
    parser.add_argument("--whole-epochs", type=int, help="of frames; by default, as many pixels")
    given = parser.parse_args()
    name = f"{given.tile}x{given.epochs}"
    tiled, pixels = scores(f"tiled-{name}", ["--tile", str(given.tile)], given.epochs)
    epochs = given.whole_epochs or round(pixels / (TRAIN_FRAMES * WHOLE_SIDE**2))
    whole, _ = scores(f"whole-{WHOLE_SIDE}x{epochs}", ["--imgsz", str(WHOLE_SIDE)], epochs)
    for title, row in ((f"--tile {given.tile}", tiled), (f"--imgsz {WHOLE_SIDE}", whole)):
        print(f"{title:14}mAP50 {row['map50']:.3f}   mAP50-95 {row['map50_95']:.3f}")
    if tiled["map50"] < GOAL:
        raise SystemExit(f"With tiles, mAP50 is under {GOAL}.")


if __name__ == "__main__":
    main()
