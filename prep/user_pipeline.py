"""A user's own saved Albumentations pipeline. The library loads on use, as it takes seconds."""

import functools
import json
import os
import random
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from prep.errors import PrepError
from prep.images import Pixels


def apply(saved: str, seed: int, rgb: Pixels) -> Pixels:
    pipeline = _build(saved)
    # `set_random_seed` would give every transform one stream, so that they all fire together.
    pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
    return np.ascontiguousarray(pipeline(image=rgb)["image"])


def description(pipeline: Any) -> Any:
    """What `albumentations.save` would write for a pipeline, or for a list of transforms."""
    library = _library()
    try:
        return library.to_dict(
            library.Compose(pipeline) if isinstance(pipeline, list | tuple) else pipeline
        )
    except (AttributeError, TypeError, ValueError, NotImplementedError) as error:
        raise PrepError(
            f"albumentations is not a pipeline that can be saved ({error}).",
            "Give an `albumentations.Compose` of the library's own transforms, or its saved file.",
        ) from error


def check(saved: str, origin: str) -> None:
    """Refuses a pipeline that would move labels, or not give back an 8-bit RGB picture."""
    try:
        pipeline = _build(saved)
    except Exception as error:  # the library raises whatever a constructor does
        raise PrepError(
            f"{origin} is not an Albumentations 2.0 pipeline ({type(error).__name__}: {error}).",
            "Save one with `albumentations.save(pipeline, 'pipeline.json')`.",
        ) from error
    library = _library()
    picture = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
    for transform in _leaves(pipeline):
        name = type(transform).__name__
        if not isinstance(transform, library.ImageOnlyTransform | library.NoOp):
            raise PrepError(
                f"{origin}: {name} is not a pixel-level transform, so labels would no longer "
                "match the picture.",
                "Remove it; the recipe's own settings (degrees, scale, fliplr...) move both.",
            )
        fix = "Remove it: shards hold 8-bit RGB pictures, and transforms get only the picture."
        try:
            result = transform(image=picture, force_apply=True)["image"]
        except Exception as error:
            raise PrepError(f"{origin}: {name} fails ({error}).", fix) from error
        if (result.dtype, result.shape) != (picture.dtype, picture.shape):
            raise PrepError(f"{origin}: {name} gives {result.dtype} of shape {result.shape}.", fix)


def _library() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the package index
    import albumentations

    return albumentations


@functools.lru_cache(maxsize=4)
def _build(saved: str) -> Any:
    library, description = _library(), json.loads(saved)
    for unused in ("bbox_params", "keypoint_params", "seed"):
        description["transform"].pop(unused, None)
    with warnings.catch_warnings(action="ignore"):
        return library.Compose([library.from_dict(description)])


def _leaves(transform: Any) -> Iterator[Any]:
    if isinstance(transform, _library().BaseCompose):
        for inner in transform.transforms:
            yield from _leaves(inner)
    else:
        yield transform
