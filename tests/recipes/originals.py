"""What the original loaders make of coco128, and the same measurement for any samples.

Each row comes from running an original for 3,024 to 6,400 samples:

- `yolov5`: ultralytics/yolov5 at 5081342, with its scratch-low file and the case's settings.
  `default` was run with two seeds, which shows the sampling noise.
- `yolov4`: Tianxiaomo/pytorch-YOLOv4 at its defaults, without boxes under a pixel. It cannot read
  an image that has no box, so it had the other 126.
- `darknet`: pjreddie/darknet at 1b001a7, with jitter 0.3, hue 0.1, saturation and exposure 1.5,
  and at most 30 boxes.
"""

from typing import NamedTuple

import numpy as np

from prep.render.colour import write_rgb
from prep.render.paint import paint


class Figures(NamedTuple):
    boxes_per_sample: float
    size_p10: float  # percentiles of the root of a box's area, as a share of the side
    size_p50: float
    size_p90: float
    edge_share: float  # of boxes that come within 0.002 of the border
    brightness_mean: float  # of each sample's mean byte, over the pixels [4::8, 4::8]
    brightness_std: float
    chroma_mean: float  # of the highest channel less the lowest, over the same pixels


class Case(NamedTuple):
    recipe: str
    imgsz: int
    settings: dict
    runs: list[Figures]


CASES = {
    "default": Case(
        "yolov5",
        640,
        {},
        [
            Figures(13.1802, 0.0172, 0.0804, 0.3398, 0.3351, 108.6776, 31.4741, 30.0117),
            Figures(13.3266, 0.0169, 0.0799, 0.3396, 0.3349, 109.2436, 31.0096, 30.4037),
        ],
    ),
    "scale_mixup": Case(
        "yolov5",
        640,
        {"scale": 0.9, "mixup": 0.1},
        [Figures(14.8381, 0.0109, 0.057, 0.2995, 0.2361, 109.413, 31.4051, 26.2852)],
    ),
    "no_mosaic": Case(
        "yolov5",
        640,
        {"mosaic": 0},
        [Figures(6.9561, 0.0187, 0.0828, 0.4084, 0.1285, 110.2667, 32.7372, 22.1592)],
    ),
    "rotated": Case(
        "yolov5",
        640,
        {"degrees": 10, "shear": 10, "scale": 0.1},
        [Figures(12.0873, 0.0248, 0.1131, 0.4117, 0.443, 108.371, 31.4549, 31.3751)],
    ),
    "yolov4": Case(
        "yolov4",
        608,
        {},
        [Figures(9.9967, 0.0253, 0.1114, 0.4205, 0.2539, 111.5163, 32.4977, 36.9965)],
    ),
    "darknet": Case(
        "darknet",
        416,
        {},
        [Figures(6.2435, 0.0163, 0.0865, 0.4544, 0.1934, 118.8275, 36.1334, 24.4513)],
    ),
}
EPOCHS = 24  # of 128 images: the tolerances hold from 3,000 samples


def painted(scene, sources):
    """A scene's RGB pixels, by the quickest way."""
    rgb = np.empty((scene.height, scene.width, 3), np.uint8)
    write_rgb(paint(scene, sources, planar=True), rgb)
    return rgb


def measure(samples):
    """The figures of (H×W×3 RGB, N×4 corners as shares of the side) pairs."""
    boxes, brightness, chroma = [], [], []
    for pixels, corners in samples:
        channels = np.ascontiguousarray(pixels[4::8, 4::8].transpose(2, 0, 1))
        boxes.append(corners)
        brightness.append(channels.mean())
        chroma.append(np.ptp(channels, axis=0).mean())
    boxes = np.concatenate(boxes)
    sizes = np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))
    return Figures(
        len(boxes) / len(brightness),
        *np.percentile(sizes, (10, 50, 90)),
        (np.minimum(boxes, 1 - boxes).min(axis=1) <= 0.002).mean(),
        np.mean(brightness),
        np.std(brightness),
        np.mean(chroma),
    )


def departures(ours, theirs):
    """The relative errors that are over 5%, or 10% for the noisier `size_p10`."""
    errors = {name: a / b - 1 for name, a, b in zip(Figures._fields, ours, theirs, strict=True)}
    print({name: f"{error:+.1%}" for name, error in errors.items()})
    return {k: e for k, e in errors.items() if abs(e) > (0.1 if k == "size_p10" else 0.05)}
