"""Runs a user's own Albumentations pipeline, which is held as the JSON that the library saves.

The library is imported on first use, as it takes seconds.
"""

from __future__ import annotations

import functools
import json
import os
import random
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from prep.errors import PrepError
from prep.labels import Floats

if TYPE_CHECKING:  # it loads OpenCV, which the service does without
    from prep.images import Pixels

_OWN_CLASS = re.compile(r'"__class_fullname__": "([^"]*\.[^"]*)"')  # the library's have no module
_BOX_FILTERS = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio")


class SpatialData(NamedTuple):
    """What a spatial pipeline moves. The last column of each array numbers its rows.

    A row may be dropped, or be there several times where a border is reflected.
    """

    rgb: Pixels
    boxes: Floats  # N×5, in pixels
    points: Floats  # P×3, where pixel i is centred on i
    mask: Floats | None = None  # H×W×C; 0 where the pipeline adds a border


def apply(saved: str, seed: int, rgb: Pixels) -> Pixels:
    """Runs a pipeline that moves no pixel."""
    return np.ascontiguousarray(_seeded(saved, seed)(image=rgb)["image"])


def apply_spatial(saved: str, seed: int, targets: SpatialData) -> SpatialData:
    """Runs a pipeline that moves pixels, and moves boxes, points and a mask along with them."""
    moved = _seeded(saved, seed)(**_arguments(targets))
    return SpatialData(
        np.ascontiguousarray(moved["image"]),
        np.reshape(moved["bboxes"], (-1, 5)),
        np.reshape(moved["keypoints"], (-1, 3)),
        moved.get("mask"),
    )


def is_spatial(saved: str) -> bool:
    """True if any of the pipeline's transforms can move or drop a label."""
    return bool(_build(saved).processors)


def shuffles_cells(saved: str) -> bool:
    """True if the pipeline tears the picture apart, which only boxes can follow."""
    return any(isinstance(leaf, _library().RandomGridShuffle) for leaf in _leaves(_build(saved)))


def description(pipeline: Any) -> Any:
    """Returns what `albumentations.save` would write for a pipeline, or a list of transforms."""
    library = _library()
    try:
        return library.to_dict(
            library.Compose(pipeline) if isinstance(pipeline, list | tuple) else pipeline
        )
    except (AttributeError, TypeError, ValueError, NotImplementedError) as error:
        raise PrepError(
            f"albumentations is not a pipeline that can be saved ({error}).",
            "Give an `albumentations.Compose`, a list of transforms, or a saved file.",
        ) from error


def check(saved: str, place: str) -> None:
    """Refuses a pipeline that cannot be built, or a transform that fails or changes the type."""
    try:
        pipeline = _build(saved)
    except Exception as error:  # the library raises whatever a constructor does
        raise PrepError(
            f"{place} is not an Albumentations 2.0 pipeline ({type(error).__name__}: {error}).",
            "Save one with `albumentations.save(pipeline, 'pipeline.json')`.",
        ) from error
    for transform in _leaves(pipeline):
        if not _moves(transform):  # the others are tried once the size is known
            _try(transform, _trial(128, 96), place)


def keeps_size(saved: str, width: int, height: int) -> bool:
    """True if no transform changes the size of such a sample. Refuses one that fails on it."""
    trial, is_kept = _trial(width, height), True
    for transform in filter(_moves, _leaves(_build(saved))):
        shape = _try(transform, trial, "albumentations").shape
        is_kept &= shape == trial.rgb.shape
        # The next one may need what this one pads, as a crop does.
        trial = _trial(max(shape[1], trial.rgb.shape[1]), max(shape[0], trial.rgb.shape[0]))
    return is_kept


def own_classes(saved: str) -> dict[str, type]:
    """Returns the pipeline's classes that the running program defines, to send to workers."""
    return {name: _registry()[name] for name in _OWN_CLASS.findall(saved) if name in _registry()}


def register(classes: Mapping[str, type]) -> None:
    """Makes another process's `own_classes` known in this one."""
    if classes:
        _registry().update(classes)


def _trial(width: int, height: int) -> SpatialData:
    rgb = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    box = np.array([[0.4 * width, 0.4 * height, 0.6 * width, 0.6 * height, 0]])
    return SpatialData(rgb, box, np.array([[width / 2, height / 2, 0]]))


def _try(transform: Any, trial: SpatialData, place: str) -> Pixels:
    name, library = type(transform).__name__, _library()
    fix = "Change or remove it: it is given an 8-bit RGB sample, and must give one back."
    try:
        alone = library.from_dict(library.to_dict(transform))
        alone.p = 1
        pipeline = _compose([alone], {})
        given = _arguments(trial) if pipeline.processors else {"image": trial.rgb}
        result: Pixels = pipeline(**given)["image"]
    except Exception as error:
        raise PrepError(f"{place}: {name} fails ({error}).", fix) from error
    keeps_shape = _moves(transform) or result.shape == trial.rgb.shape
    if result.dtype != np.uint8 or result.shape[2:] != (3,) or not keeps_shape:
        raise PrepError(f"{place}: {name} gives {result.dtype} of shape {result.shape}.", fix)
    return result


def _arguments(targets: SpatialData) -> dict[str, Any]:
    mask = {} if targets.mask is None else {"mask": targets.mask}
    return {"image": targets.rgb, "bboxes": targets.boxes, "keypoints": targets.points} | mask


def _seeded(saved: str, seed: int) -> Any:
    pipeline = _build(saved)
    # `set_random_seed` would give every transform one stream, so that they all fire together.
    pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
    return pipeline


@functools.lru_cache(maxsize=4)
def _build(saved: str) -> Any:
    description = json.loads(saved)
    box_params = description["transform"].pop("bbox_params", None) or {}
    for unused in ("keypoint_params", "seed"):
        description["transform"].pop(unused, None)
    with warnings.catch_warnings(action="ignore"):
        return _compose([_library().from_dict(description)], box_params)


def _compose(transforms: list[Any], box_params: Mapping[str, Any]) -> Any:
    library = _library()
    if not any(_moves(leaf) for transform in transforms for leaf in _leaves(transform)):
        return library.Compose(transforms)
    filters = {key: box_params[key] for key in _BOX_FILTERS if key in box_params}
    return library.Compose(
        transforms,
        bbox_params=library.BboxParams("pascal_voc", clip=True, **filters),
        keypoint_params=library.KeypointParams("xy", remove_invisible=False),
    )


def _moves(transform: Any) -> bool:
    library = _library()
    return isinstance(transform, library.DualTransform) and not isinstance(transform, library.NoOp)


def _leaves(transform: Any) -> Iterator[Any]:
    if isinstance(transform, _library().BaseCompose):
        for inner in transform.transforms:
            yield from _leaves(inner)
    else:
        yield transform


def _registry() -> dict[str, type]:
    registry: dict[str, type] = _library().core.serialization.SERIALIZABLE_REGISTRY
    return registry


def _library() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the package index
    import albumentations

    return albumentations
