"""Cutting frames into tiles: beside SAHI, as pixels and objects grow, and a worker's memory.

Times are CPU seconds of this process, so they hold for one core, and the least of several rounds
in which the cases take turns. Ours is a whole `prep.run`, from the scan to the finished pack.
Needs `pip install sahi`.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from sahi.slicing import slice_coco

import prep
from benchmarks import peer
from benchmarks.frames import frames
from benchmarks.processes import PREP, watch
from prep import sources
from prep.events import Listener
from prep.sources.scan.tiles import cut_catalog
from prep.tiling import Tiling

TILE, FRAMES, HUGE = 640, 4, (12500, 8000)
HUGE_FILES = {
    "JPEG": ("jpg", 8),
    "PNG": ("png", 8),
    "uncompressed TIFF": ("tif", 8),
    "uncompressed 16-bit RGB TIFF": ("tif", 16),
    "16-bit RGB PNG": ("png", 16),
}
LEAST_RATIO, MOST_MB = 2.0, 1500
MOST_GROWTH = 5.0  # of the time, for four times the work

Case = Callable[[Path], int]  # writes below a folder, and returns how many tiles it cut


def ours(source: Path, out: Path) -> int:
    made = prep.run(source / "train.json", out, tile=TILE, keep_empty=1, defer="all", workers=0)
    return int(json.loads(Path(made.url, "manifest.json").read_text())["train_samples"])


def sahi(source: Path, out: Path, suffix: str | None = ".jpg") -> int:
    """As JPEG of quality 75, which is much faster than the PNG that it writes with no suffix."""
    sides = {"slice_height": TILE, "slice_width": TILE}
    labels = str(source / "train.json")
    cut, _ = slice_coco(labels, str(source), "tiles", str(out), out_ext=suffix, **sides)
    return len(cut["images"])


def labels_alone(source: Path) -> Case:
    options = sources.SourceOptions(sources=(str(source / "train.json"),))
    catalog = sources.scan_sources(
        sources.discover_sources(options, Listener()), Listener()
    ).catalog
    return lambda _: len(cut_catalog(catalog, [Tiling(size=TILE, keep_empty=1)])[0].train)


def timed(cases: list[Case], rounds: int) -> list[tuple[float, int]]:
    """Each case's seconds for a frame, and its tiles."""
    results: list[list[tuple[float, int]]] = [[] for _ in cases]
    for _ in range(rounds):
        for case, own in zip(cases, results, strict=True):
            with tempfile.TemporaryDirectory(dir=peer.WORK_DIR) as scratch:
                started = time.process_time()
                tiles = case(Path(scratch, "out"))
                own.append(((time.process_time() - started) / FRAMES, tiles))
    return [min(own) for own in results]


def beside_sahi(rounds: int) -> list[str]:
    [(seconds, _)] = timed([partial(sahi, frames(FRAMES, objects=20), suffix=None)], 1)
    print(f"SAHI with its default output, 20 objects a frame: {seconds:.3f} s")
    missed = []
    for objects in (20, 200, 800):
        source = frames(FRAMES, objects=objects)
        (own, tiles), (theirs, slices) = timed([partial(f, source) for f in (ours, sahi)], rounds)
        print(
            f"{objects:6,} objects a frame: {own:.3f} s, SAHI {theirs:.3f} s, {theirs / own:.1f}×; "
            f"{tiles} and {slices} tiles"
        )
        missed += [f"{LEAST_RATIO}× SAHI at {objects} objects"] * (theirs / own < LEAST_RATIO)
    return missed


def growth(title: str, cases: dict[str, Case], rounds: int) -> list[str]:
    """Each case has four times the work of the one before."""
    seconds = [each for each, _ in timed(list(cases.values()), rounds)]
    print(f"{title}:", ", ".join(f"{n} {s:.3f} s" for n, s in zip(cases, seconds, strict=True)))
    steepest = max(later / earlier for earlier, later in pairwise(seconds))
    return [f"linear growth in {title}"] * (steepest > MOST_GROWTH)


def worker_memory() -> list[str]:
    source, missed = frames(1, size=HUGE), []
    for title, (suffix, bits) in HUGE_FILES.items():
        with tempfile.TemporaryDirectory(dir=peer.WORK_DIR) as scratch:
            copy = Path(shutil.copytree(source, Path(scratch, "source")))
            labels = copy / "train.json"
            if suffix != "jpg":
                _convert(copy / "train/0.jpg", suffix, bits)
                labels.write_text(labels.read_text().replace(".jpg", f".{suffix}"))
            flags = ("--tile", TILE, "--epochs", 2, "--workers", 1, "--out", Path(scratch, "out"))
            seen = watch([*PREP, "run", "--src", labels, *flags])
        # The driver takes the first tasks itself while Ray starts, so it is held to the aim too.
        print(
            f"{title}: a worker's peak {seen.worker_mb:.0f} MB, the driver's {seen.driver_mb:.0f}"
        )
        is_met = seen.worker_mb and max(seen.worker_mb, seen.driver_mb) < MOST_MB
        missed += [f"{MOST_MB} MB ({title})"] * (not is_met)
    return missed


def _convert(frame: Path, suffix: str, bits: int) -> None:
    pixels = cv2.imread(str(frame))
    frame.unlink()
    pixels = pixels if bits == 8 else np.multiply(pixels, 257, dtype=np.uint16)
    uncompressed = [cv2.IMWRITE_TIFF_COMPRESSION, 1] * (suffix == "tif")
    cv2.imwrite(str(frame.with_suffix(f".{suffix}")), pixels, uncompressed)


def linear_growth(rounds: int) -> list[str]:
    sizes = {f"{w}×{h}": (w, h) for w, h in ((2500, 1500), (5000, 3000), (10000, 6000))}
    by_size = {name: frames(FRAMES, size=size, objects=200) for name, size in sizes.items()}
    by_count = {f"{count:,}": frames(FRAMES, objects=count) for count in (500, 2000, 8000)}
    return [
        *growth("pixels", {name: partial(ours, s) for name, s in by_size.items()}, rounds),
        *growth("objects", {name: partial(ours, s) for name, s in by_count.items()}, rounds),
        *growth("labels alone", {name: labels_alone(s) for name, s in by_count.items()}, rounds),
    ]


def main() -> None:
    parts: dict[str, Callable[[int], list[str]]] = {
        "sahi": beside_sahi,
        "growth": linear_growth,
        "memory": lambda _: worker_memory(),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=parts)
    given = parser.parse_args()
    chosen = [given.only] if given.only else parts
    if missed := [aim for name in chosen for aim in parts[name](given.rounds)]:
        raise SystemExit(f"Missed: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
