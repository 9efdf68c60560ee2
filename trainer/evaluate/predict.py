"""Runs a checkpoint on image files."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prep import images
from prep.cli.console import ConsoleListener
from prep.errors import PrepError, StoreError
from prep.merging import Detections
from prep.recipes.settings import STRIDE, ImageSize, split_imgsz
from prep.sources.limits import MAX_IMAGE_BYTES
from prep.store import open_store
from trainer.device import choose_device
from trainer.evaluate.inference import ImageDetector
from trainer.evaluate.pictures import image_picture
from trainer.model.checkpoint import Checkpoint, read_checkpoint

_JPEG_SUFFIXES = (".jpg", ".jpeg")
_SUFFIXES = (*_JPEG_SUFFIXES, ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif")


def predict_files(
    paths: Sequence[Path],
    weights: str,
    out: Path,
    *,
    confidence: float,
    iou: float,
    limit: int | None,
    size: ImageSize | None,
    device: str,
) -> None:
    files, listener = _image_files(paths, out), ConsoleListener()
    checkpoint, store = read_checkpoint(weights), open_store(out)
    limit = checkpoint.detection_limit(limit)
    detect = ImageDetector(
        checkpoint=checkpoint,
        device=choose_device(device),
        suppression={"confidence": confidence, "iou": iou, "limit": limit, "runners_up": False},
        size=_detection_size(size, checkpoint),
    )
    if checkpoint.tiling:
        listener.note(f"Detecting in tiles of {checkpoint.tiling['size']} px, as it was trained.")
    root = os.path.commonpath([file.parent for file in files])
    results: list[dict[str, Any]] = []
    listener.begin("Predicting", len(files), "images")
    for file in files:
        try:
            rgb = _as_trained(_read(file), checkpoint)
        except images.UnreadableImageError as error:
            listener.warn(f"{file} {error.cause}, and is left out.")
            continue
        except StoreError as error:
            listener.warn(f"{error.cause} It is left out.")
            continue
        found = detect(rgb)
        name = file.relative_to(root).as_posix()
        key = name if name.lower().endswith(_JPEG_SUFFIXES) else f"{name}.jpg"
        store.write(key, image_picture(rgb, found, checkpoint.names))
        height, width = rgb.shape[:2]
        rows = _rows(found, checkpoint.names)
        results.append({"image": str(file), "width": width, "height": height, "detections": rows})
        listener.advance(1)
    listener.end()
    if not results:
        raise PrepError("None of the files is a readable image.", "See the warnings above.")
    # Not orjson, which refuses a file name that is not UTF-8.
    store.write("predictions.json", f"{json.dumps(results)}\n".encode())
    count = sum(len(result["detections"]) for result in results)
    listener.note(f"Found {count:,} objects. The drawings and predictions.json are in {store.url}")


def _read(file: Path) -> bytes:
    store = open_store(file.parent)
    if (entry := store.stat(file.name)) and entry.size > MAX_IMAGE_BYTES:
        raise images.UnreadableImageError(f"is larger than the limit of {MAX_IMAGE_BYTES:,} bytes")
    return store.read(file.name)


def _as_trained(data: bytes, checkpoint: Checkpoint) -> images.Pixels:
    """Decodes an image upright. A high bit depth is scaled to 8 bits as in the training."""
    info, ends = images.probe(data), checkpoint.pixel_range
    pixel_range = (ends[0], ends[1]) if ends and info.span else None
    return images.decode(data, orientation=info.orientation, pixel_range=pixel_range)


def _image_files(paths: Sequence[Path], out: Path) -> list[Path]:
    files, out = [], out.resolve()
    for given in paths:
        path = Path(os.path.abspath(given))
        if not path.exists():
            raise PrepError(f"{given} does not exist.", "Give image files, or folders of them.")
        if path.resolve().is_relative_to(out):
            raise PrepError(
                f"{given} lies in {out}, where a drawing could replace it.", "Give another --out."
            )
        files += [path] if path.is_file() else sorted(_images_below(path, out))
    if not files:
        raise PrepError(
            f"There are no images in {', '.join(map(str, paths))}.",
            f"Give files, or folders that hold {' '.join(_SUFFIXES)} files.",
        )
    return list(dict.fromkeys(files))


def _images_below(folder: Path, out: Path) -> list[Path]:
    return [
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and not file.resolve().is_relative_to(out)
        and file.is_file()
    ]


def _rows(found: Detections, names: Sequence[str]) -> list[dict[str, Any]]:
    rows = []
    for index, kind in enumerate(found.classes.tolist()):
        row = {
            "class": kind,
            "name": names[kind],
            "score": round(float(found.scores[index]), 4),
            "box": found.boxes[index].astype(float).round(2).tolist(),
        }
        if found.keypoints.shape[1]:
            row["keypoints"] = found.keypoints[index].astype(float).round(2).tolist()
        rows.append(row)
    return rows


def _detection_size(imgsz: ImageSize | None, checkpoint: Checkpoint) -> tuple[float, float] | None:
    """Returns the width and height to detect at. A single side keeps the training's shape."""
    if imgsz is None:
        return None
    width, height = split_imgsz(imgsz, "--imgsz").values()
    if min(width, height) < STRIDE:
        raise PrepError(f"--imgsz cannot be {imgsz}.", f"Give at least {STRIDE}.")
    if "," in str(imgsz):
        return width, height
    scale = width / max(checkpoint.width, checkpoint.height)
    return scale * checkpoint.width, scale * checkpoint.height
