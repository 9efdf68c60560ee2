"""Whether `prep train` learns: BCCD from scratch beside YOLO11n, and the keypoints of `demo`.

Everything runs on one CPU thread. Our time is that of both whole commands, `prep run` and
`prep train`. The peer's run is kept by `benchmarks.accuracy`, and is made if it is missing.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from typing import Any

from benchmarks import accuracy, peer

BCCD_TARGETS = {"map50": 0.80, "map50_95": 0.48}
# Faces tilt, so their mean shape alone scores an OKS mAP50-95 of about 0.54.
DEMO_TARGETS = {"map50": 0.90, "oks_map50": 0.90, "oks_map50_95": 0.60}
DEMO_EPOCHS = 20
PACK_MARGIN = 0.02


def timed(command: str, **flags: object) -> tuple[float, float]:
    """CPU and wall seconds of one `prep` command."""
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "prep", command, *arguments],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        check=True,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return cpu, time.perf_counter() - started


def trained(name: str, source: object, epochs: int, seed: int, **flags: object) -> dict[str, Any]:
    """The last epoch's scores, with default settings, and the time from source to scores."""
    folder = peer.WORK_DIR / "training" / f"{name}-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    data, out, study = folder / "shards", folder / "run", accuracy.TRAINING
    recipe = {"imgsz": study["imgsz"], "set": f"close_mosaic={accuracy.CLOSE_MOSAIC}"}
    times = [
        timed("run", src=source, out=data, epochs=epochs, seed=seed, workers=0, **recipe, **flags),
        timed("train", data=data, out=out, batch_size=study["batch"], seed=seed, device="cpu"),
    ]
    cpu, wall = map(sum, zip(*times, strict=True))
    return json.loads((out / "metrics.json").read_text()) | {"cpu_s": cpu, "wall_s": wall}


def show(title: str, result: dict[str, Any]) -> None:
    keys = [key for key in ("map50", "map50_95", "oks_map50", "oks_map50_95") if key in result]
    scores = ", ".join(f"{key} {result[key]:.3f}" for key in keys)
    print(f"{title}: {scores}; {result['cpu_s']:.0f} CPU s, {result['wall_s']:.0f} s", flush=True)


def misses(name: str, result: dict[str, Any], targets: dict[str, float]) -> list[str]:
    return [f"{name} {key} is under {low}" for key, low in targets.items() if result[key] < low]


def bccd(seed: int) -> list[str]:
    ours = trained("bccd", peer.real_dataset("bccd"), accuracy.TRAINING["epochs"], seed)
    show(f"BCCD, prep train, seed {seed}", ours)
    theirs = accuracy.run("online", 0)
    show("BCCD, YOLO11n, seed 0", theirs)
    ratio = ours["cpu_s"] / theirs["cpu_s"]
    print(f"prep train takes {ratio:.2f} of the CPU time of YOLO11n")
    return misses("BCCD", ours, BCCD_TARGETS) + ["BCCD is slower than YOLO11n"] * (ratio > 1)


def pack(seed: int) -> list[str]:
    """BCCD from a pack, beside the same training from stored epochs."""
    source, epochs = peer.real_dataset("bccd"), accuracy.TRAINING["epochs"]
    packed = trained("bccd-pack", source, epochs, seed, defer="all")
    show(f"BCCD from a pack, seed {seed}", packed)
    stored = trained("bccd", source, epochs, seed)
    show(f"BCCD from stored epochs, seed {seed}", stored)
    return misses("the pack's", packed, {"map50_95": stored["map50_95"] - PACK_MARGIN})


def demo(seed: int) -> list[str]:
    ours = trained("demo", "demo", DEMO_EPOCHS, seed)
    show(f"demo, prep train, seed {seed}", ours)
    return misses("demo", ours, DEMO_TARGETS)


def main() -> None:
    parts = {"bccd": bccd, "pack": pack, "demo": demo}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    chosen = [options.only] if options.only else parts
    if missed := [miss for name in chosen for miss in parts[name](options.seed)]:
        sys.exit(f"Missed: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
