"""Large YOLO sources, generated from COCO's pictures and kept under `.benchmarks`."""

import os
import random
from pathlib import Path

import cv2

from benchmarks import peer

_PER_FOLDER = 10_000


def distinct_photos(count: int, dataset: str = "coco128") -> Path:
    """Full-size pictures with their own labels. A comment makes each file's bytes its own."""
    folder = peer.WORK_DIR / f"photos-{count}{'' if dataset == 'coco128' else f'-{dataset}'}"
    source = peer.real_dataset(dataset)
    photos = sorted(source.glob("images/**/*.jpg"))
    if not (folder / "ready").exists():
        for number in range(count):
            photo = photos[number % len(photos)]
            label = source / "labels" / photo.relative_to(source / "images").with_suffix(".txt")
            rows = label.read_text() if label.exists() else ""
            _place(folder, number, rows).write_bytes(marked(photo.read_bytes(), number))
        (folder / "ready").touch()
    return folder


def enlarged_photos(folder: Path, count: int, side: int) -> list[Path]:
    """Writes distinct pictures with a longer side of `side` and random boxes, and lists them."""
    jpegs, rng = [], random.Random(0)
    for photo in sorted(peer.real_dataset("coco128").glob("images/*/*.jpg")):
        pixels = cv2.imread(str(photo))
        zoom = side / max(pixels.shape)
        jpegs.append(cv2.imencode(".jpg", cv2.resize(pixels, None, fx=zoom, fy=zoom))[1].tobytes())
    paths = [_place(folder, n, "".join(_row(rng) for _ in range(7))) for n in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(marked(jpegs[number % len(jpegs)], number))
    return paths


def thumbnails(count: int, boxes: int = 7, side: int = 64) -> Path:
    """Small pictures, as hard links to a few files, with random boxes: COCO has seven an image."""
    folder = peer.WORK_DIR / f"thumbnails-{count}-{boxes}-{side}"
    if not (folder / "ready").exists():
        originals = peer.WORK_DIR / f"originals-{side}"
        originals.mkdir(parents=True, exist_ok=True)
        for photo in peer.real_dataset("coco128").glob("images/*/*.jpg"):
            if not (originals / photo.name).exists():
                small = cv2.resize(cv2.imread(str(photo)), (side, 3 * side // 4))
                cv2.imwrite(str(originals / photo.name), small)
        files, rng = sorted(originals.iterdir()), random.Random(0)
        rows = [_row(rng) for _ in range(50_000)]
        for number in range(count):
            image = _place(folder, number, "".join(rng.sample(rows, boxes)))
            if not image.exists():
                os.link(files[number % len(files)], image)
        (folder / "ready").touch()
    return folder


def _row(rng: random.Random) -> str:
    centre = (rng.uniform(0.1, 0.9) for _ in "xy")
    size = (rng.uniform(0.02, 0.2) for _ in "wh")
    return f"{rng.randrange(80)} {' '.join(f'{value:.6f}' for value in (*centre, *size))}\n"


def _place(folder: Path, number: int, rows: str) -> Path:
    """Writes an image's labels, and says where the image goes."""
    images, labels = (
        folder / kind / f"{number // _PER_FOLDER:03d}" for kind in ("images", "labels")
    )
    if number % _PER_FOLDER == 0:
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(parents=True, exist_ok=True)
    (labels / f"{number:012d}.txt").write_text(rows)
    return images / f"{number:012d}.jpg"


def marked(jpeg: bytes, number: int) -> bytes:
    """The same picture with a comment, which makes its bytes its own."""
    return jpeg[:2] + b"\xff\xfe\x00\x0a" + number.to_bytes(8) + jpeg[2:]
