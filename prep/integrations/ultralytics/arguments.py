"""Reconciles Ultralytics' arguments with the settings that the shards were made with."""

import math
from collections.abc import Collection
from typing import Any

from prep.errors import PrepError
from prep.integrations.ultralytics.data import ShardData
from prep.recipes.yolov5_settings import DEFERRED_STEP_OF
from prep.shards.manifest import Manifest

# These mean the same to Ultralytics and to the yolov5 recipe.
_STEP_OF = {key: step for key, step in DEFERRED_STEP_OF.items() if key != "hue_shift"}
_MIXING = ("mosaic", "mixup", "cutmix")
_STRENGTHS = (
    *_STEP_OF,
    *_MIXING,
    *("copy_paste", "degrees", "translate", "scale", "shear", "perspective", "bgr"),
)
AUGMENTATION = (*_STRENGTHS, "close_mosaic", "rect")


def stored_arguments(manifest: Manifest) -> dict[str, Any]:
    """The shards' augmentation as Ultralytics' arguments; zeros if the recipe has other steps."""
    own = manifest.settings if shares_arguments(manifest) else {}
    closing = 0 if manifest.mosaic_until is None else manifest.epochs - manifest.mosaic_until
    strengths = {key: own.get(key, 0.0) for key in _STRENGTHS}
    return strengths | {"close_mosaic": closing, "rect": manifest.rect}


def shares_arguments(manifest: Manifest) -> bool:
    return manifest.settings.get("recipe") == "yolov5"


def deferred_strengths(args: Any, manifest: Manifest) -> dict[str, float]:
    return {key: getattr(args, key) for key in _STEP_OF if key in (manifest.deferred or {})}


def reconcile(args: Any, chosen: Collection[str], data: ShardData, *, replay: bool) -> None:
    """Sets `args` to what will really happen. A `chosen` one that cannot take effect is refused."""
    manifest = data.manifest
    reconcile_size(args, chosen, data)
    if "epochs" not in chosen:
        args.epochs = manifest.epochs
    if args.epochs > manifest.epochs and not replay:
        raise _too_few_epochs(args.epochs, data)
    _refuse_unsupported(args)
    stored = stored_arguments(manifest)
    free = deferred_strengths(args, manifest)
    wanted = {key: getattr(args, key) for key in stored if key in chosen and key not in free}
    if lost := {
        key: value for key, value in wanted.items() if not _is_satisfied(key, value, manifest)
    }:
        raise _no_effect(lost, data)
    for key, value in stored.items():
        if key not in chosen or key not in free:
            setattr(args, key, value)


def reconcile_size(args: Any, chosen: Collection[str], data: ShardData) -> None:
    side = max(data.manifest.width, data.manifest.height)
    if "imgsz" in chosen and args.imgsz not in (side, [side], [side, side], (side, side)):
        raise PrepError(
            f"imgsz is {args.imgsz}, but {data.url} was made at {side}.",
            f"Pass imgsz={side} (a .pt model brings the size that it was trained at), "
            "or make other shards with `prep run --imgsz`.",
        )
    args.imgsz = side
    if any(share != 1 for share in _as_list(args.fraction)[:2]):
        raise PrepError(
            f"fraction={args.fraction} cannot take effect: every sample mixes the whole source.",
            "Leave it out, or make shards from a smaller source.",
        )


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_satisfied(key: str, value: Any, manifest: Manifest) -> bool:
    stored = stored_arguments(manifest)
    if key in _STRENGTHS and not shares_arguments(manifest):
        return False
    if key == "close_mosaic" and shares_arguments(manifest) and not any(map(stored.get, _MIXING)):
        return True  # there is nothing to close
    if isinstance(stored[key], list):
        return isinstance(value, list | tuple) and list(value) == stored[key]
    return isinstance(value, int | float) and math.isclose(value, stored[key])


def _refuse_unsupported(args: Any) -> None:
    if args.time:
        raise PrepError(
            "time cannot be used with shards: the closing epochs depend on the training's length.",
            "Give epochs in its place.",
        )
    if getattr(args, "augmentations", None):
        raise PrepError(
            "augmentations cannot take effect: the shards' pixels are already augmented.",
            "Save the pipeline to a file, and make shards with `--set albumentations=FILE`.",
        )
    if args.copy_paste_mode != "flip":
        raise PrepError(
            f"copy_paste_mode={args.copy_paste_mode!r} cannot take effect: shards paste by flip.",
            "Leave it out.",
        )


def _too_few_epochs(epochs: int, data: ShardData) -> PrepError:
    extendable = data.manifest.mosaic_until is None
    more = "add epochs" if extendable else "make new shards"
    return PrepError(
        f"epochs is {epochs}, but {data.url} has only {data.manifest.epochs}.",
        "Pass replay=True to go through the stored epochs again in fresh orders, "
        f"or {more} with `prep run --epochs {epochs}`.",
    )


def _no_effect(lost: dict[str, Any], data: ShardData) -> PrepError:
    manifest = data.manifest
    asked = [f"{key}={value}" for key, value in lost.items()]
    cause = f"{', '.join(asked)} cannot take effect: {data.url} was made with"
    leave = f"Leave {'it' if len(lost) == 1 else 'them'} out"
    if not shares_arguments(manifest):
        return PrepError(f"{cause} the {manifest.settings.get('recipe')} recipe.", f"{leave}.")
    stored = stored_arguments(manifest)
    flags = [f"--set {pair}" for key, pair in zip(lost, asked, strict=True) if key not in _STEP_OF]
    if steps := sorted({_STEP_OF[key] for key in lost if key in _STEP_OF}):
        flags.append(f"--defer {','.join(steps)}")
    return PrepError(
        f"{cause} {', '.join(f'{key}={stored[key]}' for key in lost)}.",
        f"{leave}, or make other shards with `prep run {' '.join(flags)}`.",
    )
