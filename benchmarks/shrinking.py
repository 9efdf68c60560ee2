"""What shrinking large photos costs, and how sharp it leaves them, beside Ultralytics.

The photos are collages of coco128's, so that they have real detail in every pixel.
"""

import statistics
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import prep
from benchmarks import peer
from prep import images
from prep.images import Pixels
from prep.loader import ShardLoader

SIZE = 640, 480
PHOTOS, ROUNDS = 8, 9
STEPS = ("mosaic", "scale", "translate", "fliplr", "hsv_h", "hsv_s", "hsv_v", "close_mosaic")
NO_AUGMENTATION = dict.fromkeys((*STEPS, "blur", "median_blur", "to_gray", "clahe"), 0)


def collage(across: int, first: int = 0) -> bytes:
    """A JPEG of `across` × `across` photos of 640×480."""
    files = sorted(peer.real_dataset("coco128").rglob("*.jpg"))[first : first + across**2]
    tiles = [cv2.resize(cv2.imread(str(file)), SIZE) for file in files]
    rows = [cv2.hconcat(tiles[start : start + across]) for start in range(0, len(tiles), across)]
    return cv2.imencode(".jpg", cv2.vconcat(rows), (cv2.IMWRITE_JPEG_QUALITY, 90))[1].tobytes()


def print_costs(data: bytes) -> None:
    file = np.frombuffer(data, np.uint8)
    contenders = {
        "prep": lambda: images.decode(data, size=SIZE),
        "OpenCV, as in Ultralytics": lambda: cv2.resize(cv2.imdecode(file, 1), SIZE),
        "a reduced decode": lambda: images.decode(data, size=SIZE, method="reduced"),
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, work in contenders.items():
            start = time.process_time()
            work()
            times[name].append(1000 * (time.process_time() - start))
    medians = ", ".join(f"{name} {statistics.median(each):.1f}" for name, each in times.items())
    print(f"CPU ms for {images.jpeg.jpeg_size(data)}, {len(data) / 1e6:.1f} MB: {medians}")


def sharpness(pictures: list[Pixels]) -> float:
    """The mean |Laplacian| of the grey levels, in the middle of each picture, off its padding."""
    values = []
    for rgb in pictures:
        top, left = (rgb.shape[0] - SIZE[1]) // 2, (rgb.shape[1] - SIZE[0]) // 2
        grey = cv2.cvtColor(rgb[top : top + SIZE[1], left : left + SIZE[0]], cv2.COLOR_RGB2GRAY)
        values.append(np.abs(cv2.Laplacian(grey, cv2.CV_32F)).mean())
    return float(np.mean(values))


def loaded(url: str, split: str) -> list[Pixels]:
    with ShardLoader(url, PHOTOS, split=split, workers=0) as loader:
        return list(next(iter(loader)).images.permute(0, 2, 3, 1).numpy().copy())


def print_sharpness(scratch: Path) -> None:
    source, photos = scratch / "collages", [collage(3, 9 * number) for number in range(PHOTOS)]
    for kind in ("images", "labels"):
        (source / kind).mkdir(parents=True)
    for number, data in enumerate(photos):
        (source / f"images/{number}.jpg").write_bytes(data)
        (source / f"labels/{number}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    dataset = peer.training_dataset(source, cache=False)
    found = {"Ultralytics": [dataset.load_image(n)[0][..., ::-1] for n in range(PHOTOS)]}
    for name, defer in (("stored epochs", "none"), ("a pack", "all")):
        options = {"val": source, "epochs": 1, "settings": NO_AUGMENTATION, "workers": 0}
        url = prep.run(source, scratch / defer, defer=defer, **options).url
        found |= {f"{name}, {split}": loaded(url, split) for split in ("train", "val")}
    found["averaged areas"] = [images.decode(data, size=SIZE, method="area") for data in photos]
    for name, pictures in found.items():
        print(f"Mean |Laplacian| at a third of the size, {name}: {sharpness(pictures):.1f}")


def main() -> None:
    cv2.setNumThreads(1)
    for across in (3, 6):
        print_costs(collage(across))
    peer.WORK_DIR.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=peer.WORK_DIR) as scratch:
        print_sharpness(Path(scratch))


if __name__ == "__main__":
    main()
