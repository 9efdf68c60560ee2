"""Trains a tiny model through the changed line, to be run with and without a memory limit.

For each epoch it gives the time, the part of the pack that is kept decoded, and a hash of the
batches, which a limit must not change. `systemd-run --user --scope -p MemoryMax=1300M` sets one.
"""

import argparse
import contextlib
import os
import sys
import time
from typing import Any

import xxhash
import yaml

from benchmarks import changed_line, peer

MODEL = {
    "nc": 80,
    "backbone": [[-1, 1, "nn.AvgPool2d", [4]], *[[-1, 1, "Conv", [8, 3, 2]]] * 3],
    "head": [[[3], 1, "Detect", ["nc"]]],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=3072)
    images, out = parser.parse_args().images, sys.stdout
    peer.keep_offline()
    os.environ.update(YOLO_VERBOSE="false", XDG_CACHE_HOME=str(changed_line.CACHE))
    from prep.integrations.ultralytics import YOLO

    def watch(trainer: Any) -> None:
        preprocess, trainer.args.workers = trainer.preprocess_batch, 1
        trainer.preprocess_batch = lambda b: hashed.update(b["img"].numpy()) or preprocess(b)

    def report(trainer: Any) -> None:
        cache = trainer.train_loader.loader._prefetcher._painter._cache
        kept, seconds = images - len(cache.missing(range(images))), time.monotonic() - starts[-1]
        print(f"{seconds:.0f} s, {kept:,} of {images:,} kept, {hashed.hexdigest()}", file=out)

    (file := peer.WORK_DIR / "tiny.yaml").write_text(yaml.safe_dump(MODEL))
    model, hashed, starts = YOLO(file), xxhash.xxh3_64(), []
    model.add_callback("on_pretrain_routine_start", watch)
    model.add_callback("on_train_epoch_start", lambda _: starts.append(time.monotonic()))
    model.add_callback("on_train_epoch_end", report)
    usual = {"device": "cpu", "batch": 8, "epochs": 2, "close_mosaic": 0, "plots": False}
    places = {"project": peer.WORK_DIR / "changed-line", "exist_ok": True}
    with contextlib.redirect_stdout(sys.stderr):
        model.train(data=changed_line.dataset_yaml("coco128", images), val=False, **usual, **places)
    print("The training ended, and its last epoch was scored.")


if __name__ == "__main__":
    main()
