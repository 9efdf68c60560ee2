"""What Ultralytics' own dataset makes, to hold the ultralytics recipe to.

The figures come from Ultralytics 8.4.190, with 6,400 samples for each case. To measure them again:

    PREP_DATA_DIR=... python -m tests.recipes.ultralytics_original
"""

import shutil
import tempfile
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import yaml
from PIL import Image

from tests.recipes.originals import Figures, measure


class Case(NamedTuple):
    data: str
    settings: dict
    figures: Figures


CASES = {
    "default": Case(
        "coco128",
        {"imgsz": 640},
        Figures(13.1247, 0.017, 0.0804, 0.3382, 0.3336, 108.8351, 31.2094, 30.2387),
    ),
    "mixup": Case(
        "coco128",
        {"imgsz": 320, "mosaic": 0.5, "mixup": 0.5, "scale": 0.9},
        Figures(14.3458, 0.0154, 0.0671, 0.3414, 0.222, 110.1585, 31.1907, 22.7432),
    ),
    "cutmix": Case(
        "coco128",
        {"imgsz": 320, "mosaic": 0.3, "cutmix": 1, "degrees": 10, "shear": 5},
        Figures(9.147, 0.0214, 0.0937, 0.4108, 0.2469, 110.2299, 31.6634, 25.0542),
    ),
    "paste_flip": Case(
        "coco16-seg",
        {"imgsz": 320, "mosaic": 0.5, "copy_paste": 0.7},
        Figures(9.0256, 0.0175, 0.0769, 0.3785, 0.2942, 119.2457, 31.3306, 28.3869),
    ),
    "paste_mixup": Case(
        "coco16-seg",
        {"imgsz": 320, "copy_paste": 0.8, "copy_paste_mode": "mixup"},
        Figures(12.963, 0.0179, 0.0783, 0.348, 0.3876, 119.8055, 30.9171, 33.2346),
    ),
    "stretch": Case(
        "coco128",
        {"imgsz": 320, "mosaic": 0.5, "stretch": True},
        Figures(8.9389, 0.0227, 0.1002, 0.4149, 0.3312, 108.5859, 33.5235, 30.5831),
    ),
}

# The deviation of hue in degrees, on flat pictures of each of these hues.
HUES = (20, 220)
HUE_CASES = [
    ({"imgsz": 64}, (3.23, 3.22)),
    ({"imgsz": 64, "hsv_h": 0.1, "mixup": 0.5}, (20.68, 20.67)),
    ({"imgsz": 64, "hsv_h": 0.04, "hsv_s": 0.2, "mosaic": 0}, (8.37, 8.37)),
]


def write_flat_source(folder, hue):
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    Image.new("RGB", (64, 64), f"hsv({hue}, 70%, 65%)").save(folder / "images/a.png")
    (folder / "labels/a.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    (folder / "data.yaml").write_text("train: images\nval: images\nnames: [a]\n")
    return folder / "data.yaml"


def hue_spread(samples, hue):
    """The standard deviation of the hue at the samples' centres, where they are not grey."""
    centres = np.array([[pixels[32, 32] for pixels, _ in samples]], np.float32) / 255
    hues, saturations, _ = cv2.cvtColor(centres, cv2.COLOR_RGB2HSV)[0].T
    return float(((hues[saturations > 0.15] - hue + 180) % 360).std())


def their_samples(data_yaml, settings, count):
    """Pairs of RGB pixels and boxes, as `measure` takes them."""
    from ultralytics.cfg import get_cfg
    from ultralytics.data import YOLODataset
    from ultralytics.data.utils import check_det_dataset
    from ultralytics.models.rtdetr.val import RTDETRDataset
    from ultralytics.utils.torch_utils import init_seeds

    init_seeds(0)
    settings, data = dict(settings), check_det_dataset(data_yaml)
    kind = RTDETRDataset if settings.pop("stretch", False) else YOLODataset
    args = get_cfg(overrides=settings)
    dataset = kind(data["train"], imgsz=args.imgsz, augment=True, hyp=args, cache="ram", data=data)
    for index in islice(cycle(range(len(dataset))), count):
        sample = dataset[index]
        centres, sizes = np.split(sample["bboxes"].numpy(), 2, axis=1)
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
        yield sample["img"].permute(1, 2, 0).numpy(), boxes


if __name__ == "__main__":
    from benchmarks.peer import keep_offline, real_dataset

    with tempfile.TemporaryDirectory() as scratch:
        keep_offline(Path(scratch, "config"))
        flat = {hue: write_flat_source(Path(scratch, str(hue)), hue) for hue in HUES}
        for settings, _ in HUE_CASES:
            spreads = (hue_spread(their_samples(flat[hue], settings, 6400), hue) for hue in HUES)
            print(settings, tuple(round(spread, 2) for spread in spreads))
        for name, case in CASES.items():
            copy = Path(scratch, name)  # Ultralytics writes into its input
            for part in ("images", "labels"):
                shutil.copytree(real_dataset(case.data) / part, copy / part)
            described = {"train": "images", "val": "images", "nc": 80}
            (copy / "data.yaml").write_text(yaml.safe_dump(described))
            figures = measure(their_samples(copy / "data.yaml", case.settings, 6400))
            print(name, f"Figures{tuple(round(float(figure), 4) for figure in figures)}")
