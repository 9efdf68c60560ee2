"""Sets up Ultralytics as the peer: offline, and on copies, because it writes into its input."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import matplotlib
import yaml

WORK_DIR = Path(".benchmarks").resolve()
BCCD_NAMES = ["Platelets", "RBC", "WBC"]
_SAVE_UNTRAINED = """
import sys, ultralytics
ultralytics.settings.update(weights_dir=sys.argv[1])
ultralytics.YOLO("yolo26n.yaml").save(f"{sys.argv[1]}/yolo26n.pt")
"""


def keep_offline(config_dir: Path = WORK_DIR / "config") -> None:
    """Call before importing Ultralytics, which otherwise contacts outside addresses."""
    os.environ.update(
        YOLO_OFFLINE="true",
        YOLO_AUTOINSTALL="false",
        YOLO_CONFIG_DIR=str(config_dir),
        NO_ALBUMENTATIONS_UPDATE="1",
    )
    # It downloads these fonts even when told that it is offline.
    fonts = config_dir / "Ultralytics"
    fonts.mkdir(parents=True, exist_ok=True)
    stand_in = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    for name in ("Arial.ttf", "Arial.Unicode.ttf"):
        if not (fonts / name).exists():
            shutil.copyfile(stand_in, fonts / name)
    # On a GPU it also downloads a model, with which to try mixed precision.
    if shutil.which("nvidia-smi") and not (config_dir / "yolo26n.pt").exists():
        subprocess.run([sys.executable, "-c", _SAVE_UNTRAINED, config_dir], check=True)


def real_dataset(name: str) -> Path:
    folder = Path(os.environ.get("PREP_DATA_DIR", ""), name)
    if not folder.is_dir():
        raise SystemExit(f"{name} was not found: set PREP_DATA_DIR to the folder that holds it.")
    return folder.resolve()


def bccd_as_yolo() -> Path:
    """The dataset YAML of a YOLO copy of BCCD, converted without prep's own VOC reader."""
    source, copy = real_dataset("bccd"), WORK_DIR / "bccd-yolo"
    description = copy / "data.yaml"
    if description.exists():
        return description
    for split in ("train", "val"):
        images, labels = copy / "images" / split, copy / "labels" / split
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(parents=True, exist_ok=True)
        for stem in (source / f"ImageSets/Main/{split}.txt").read_text().split():
            shutil.copyfile(source / f"JPEGImages/{stem}.jpg", images / f"{stem}.jpg")
            (labels / f"{stem}.txt").write_text(_yolo_rows(source / f"Annotations/{stem}.xml"))
    splits = {"train": "images/train", "val": "images/val"}
    description.write_text(yaml.safe_dump({**splits, "names": BCCD_NAMES}))
    return description


def _yolo_rows(annotation: Path) -> str:
    root = ElementTree.parse(annotation).getroot()
    width, height = (float(root.findtext(f"size/{side}", "")) for side in ("width", "height"))
    rows = []
    for item in root.iter("object"):
        corners = ("xmin", "ymin", "xmax", "ymax")
        x1, y1, x2, y2 = (float(item.findtext(f"bndbox/{name}", "")) for name in corners)
        if x2 > x1 and y2 > y1:
            centre = f"{(x1 + x2) / 2 / width:.6f} {(y1 + y2) / 2 / height:.6f}"
            size = f"{(x2 - x1) / width:.6f} {(y2 - y1) / height:.6f}"
            rows.append(f"{BCCD_NAMES.index(item.findtext('name', ''))} {centre} {size}\n")
    return "".join(rows)


def training_dataset(source: Path, *, cache: str | bool = "ram", imgsz: int = 640) -> Any:
    """Ultralytics' own training dataset, with default settings, on a copy of a YOLO folder."""
    keep_offline()
    os.environ.setdefault("YOLO_VERBOSE", "false")
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset

    copy = WORK_DIR / "copies" / source.name
    if not copy.exists():
        shutil.copytree(source, copy, copy_function=shutil.copyfile)
        for folder in (copy, *(path for path in copy.rglob("*") if path.is_dir())):
            folder.chmod(0o755)
    settings = get_cfg(overrides={"imgsz": imgsz, "cache": cache})
    data = {"names": {number: str(number) for number in range(80)}, "nc": 80, "channels": 3}
    return build_yolo_dataset(settings, str(copy / "images"), settings.batch, data, mode="train")
