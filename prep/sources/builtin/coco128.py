"""`coco128`: the first 128 images of COCO train2017, as Ultralytics publishes them."""

import dataclasses
import http.client
import io
import os
import urllib.request
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from prep.errors import PrepError
from prep.events import Listener
from prep.sources.annotations import Subset
from prep.sources.builtin import atomic_folder, data_folder, is_filled

URL = "https://github.com/ultralytics/assets/releases/download/v0.0.0/coco128.zip"
_MAX_BYTES = 200_000_000  # packed or unpacked; the real archive has 7 MB
_NAMES = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,"
    "backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,"
    "bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)


def coco128_folder(listener: Listener) -> str:
    """Returns the dataset's folder, downloaded first if it is not there."""
    target = data_folder() / "coco128"
    if not is_filled(target):
        url = os.environ.get("PREP_COCO128_URL") or URL
        listener.note(f"Downloading coco128 from {url} to {target}.")
        try:
            with atomic_folder(target) as draft:
                _unpack(_download(url), draft)
        except (
            OSError,
            ValueError,
            http.client.HTTPException,
            zipfile.BadZipFile,
            zlib.error,
        ) as e:
            raise PrepError(
                f"coco128 could not be downloaded from {url}: {getattr(e, 'reason', e)}.",
                f"Unzip that archive so that {target} holds its images and labels folders, "
                "or use `--src demo`, which works offline.",
            ) from e
    return str(target)


def as_published(subsets: list[Subset], *, with_val: bool) -> list[Subset]:
    """Adds what the archive lacks a YAML to say: its classes are COCO's, and val is train."""
    subsets = [dataclasses.replace(subset, names=tuple(_NAMES.split(","))) for subset in subsets]
    if with_val and len(subsets) == 1:
        subsets.append(
            dataclasses.replace(subsets[0], split="val", entries=list(subsets[0].entries))
        )
    return subsets


def _download(url: str) -> bytes:
    with urllib.request.urlopen(url, timeout=30) as response:
        data: bytes = response.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ValueError("the file is far too large")
    return data


def _unpack(data: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        if sum(member.file_size for member in members) > _MAX_BYTES:
            raise ValueError("the archive is far too large")
        for member in members:
            top, *parts = PurePosixPath(member.filename).parts
            path = folder.joinpath(*parts)
            if top in ("/", "..") or not path.resolve().is_relative_to(folder.resolve()):
                raise ValueError(f"the archive's {member.filename} lies outside its folder")
            if top == "coco128" and parts:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.read(member))
    if not all(is_filled(folder / kind / "train2017") for kind in ("images", "labels")):
        raise ValueError("the archive does not hold coco128's images and labels")
