"""Turns Ultralytics' arguments into a pack's settings, or reconciles them with stored epochs."""

import math
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from ultralytics.utils import DEFAULT_CFG_DICT

from prep import user_pipeline
from prep.errors import PrepError
from prep.integrations.ultralytics.data import ShardData
from prep.recipes import RECIPES
from prep.recipes.yolov5_settings import DEFERRED_STEP_OF
from prep.samples.pack.settings import training_spec
from prep.shards.manifest import Manifest

RECIPE = "ultralytics"
_STEP_OF = {key: step for key, step in DEFERRED_STEP_OF.items() if key != "hue_shift"}
_MIXING = ("mosaic", "mixup", "cutmix", "copy_paste")
_STRENGTHS = (*_STEP_OF, *_MIXING, "degrees", "translate", "scale", "shear", "perspective", "bgr")
AUGMENTATION = (*_STRENGTHS, "close_mosaic", "rect", "copy_paste_mode")


def loader_settings(args: Any, manifest: Manifest, split: str, *, stretch: bool) -> dict[str, Any]:
    """The loader's `augment` for these arguments. RT-DETR has its images stretched to squares."""
    if not manifest.pack:
        return _deferred_strengths(args, manifest) if split == "train" else {}
    # The batches' converter merges classes, since it must first select them.
    settings = {"recipe": RECIPE, "imgsz": args.imgsz, "single_cls": False, "stretch": False}
    if split == "val":
        return settings
    settings |= {key: getattr(args, key) for key in AUGMENTATION} | {"hue_shift": True}
    if stretch:
        settings |= {"stretch": True, "rect": False}
    if args.close_mosaic >= args.epochs:  # usual in a short trial, so not worth a warning
        settings |= dict.fromkeys((*_MIXING, "close_mosaic"), 0)
    if (transforms := getattr(args, "augmentations", None)) is not None:
        settings["albumentations"] = _as_pipeline(transforms)
    return settings


def reconcile(args: Any, chosen: Collection[str], data: ShardData, *, replay: bool) -> None:
    """Sets `args` to what will really happen. A `chosen` one that cannot take effect is refused."""
    manifest = data.manifest
    reconcile_size(args, chosen, data)
    if "epochs" not in chosen:
        args.epochs = manifest.training_epochs
    if manifest.pack:
        settings = loader_settings(args, manifest, "train", stretch=False)
        training_spec(data.url, manifest, settings, args.epochs, lambda _: None)
        return
    if args.epochs > manifest.epochs and not replay:
        raise _too_few_epochs(args.epochs, data)
    _refuse_unsupported(args)
    stored, free = stored_arguments(manifest), _deferred_strengths(args, manifest)
    wanted = {key: getattr(args, key) for key in stored if key in chosen and key not in free}
    if lost := {key: v for key, v in wanted.items() if not _is_satisfied(key, v, manifest)}:
        raise _no_effect(lost, data)
    for key, value in stored.items():
        if key not in chosen or key not in free:
            setattr(args, key, value)


def reconcile_size(args: Any, chosen: Collection[str], data: ShardData) -> None:
    args.imgsz = data.require_size(args.imgsz) if "imgsz" in chosen else data.side


def stored_arguments(manifest: Manifest) -> dict[str, Any]:
    """Stored epochs' augmentation as Ultralytics' arguments; zeros for a recipe of other steps."""
    own = manifest.settings if shares_arguments(manifest) else {}
    closing = 0 if manifest.mosaic_until is None else manifest.epochs - manifest.mosaic_until
    strengths = {key: own.get(key, 0.0) for key in _STRENGTHS}
    mode = own.get("copy_paste_mode", "flip")
    return strengths | {"close_mosaic": closing, "rect": manifest.rect, "copy_paste_mode": mode}


def shares_arguments(manifest: Manifest) -> bool:
    return manifest.settings.get("recipe") in ("yolov5", RECIPE)


def overruled_settings(chosen: Collection[str], manifest: Manifest) -> dict[str, Any]:
    """What was set when a pack was made, and now gives way to a default of Ultralytics."""
    if not (manifest.pack and shares_arguments(manifest)):
        return {}
    usual = asdict(RECIPES[manifest.settings["recipe"]].settings())
    return {
        key: manifest.settings[key]
        for key in (*AUGMENTATION, "single_cls")
        if key in usual
        and key not in chosen
        and manifest.settings[key] not in (usual[key], DEFAULT_CFG_DICT[key])
    }


def _deferred_strengths(args: Any, manifest: Manifest) -> dict[str, Any]:
    return {key: getattr(args, key) for key in _STEP_OF if key in (manifest.deferred or {})}


def _as_pipeline(transforms: list[Any]) -> dict[str, Any]:
    """Ultralytics holds a user's transforms as objects, and later as their saved dicts."""
    saved = [t if isinstance(t, dict) else user_pipeline.description(t) for t in transforms]
    steps = [each["transform"] for each in saved]
    return {"transform": {"__class_fullname__": "Compose", "p": 1.0, "transforms": steps}}


def _is_satisfied(key: str, value: Any, manifest: Manifest) -> bool:
    stored = stored_arguments(manifest)
    if not shares_arguments(manifest):
        return key not in _STRENGTHS and bool(value == stored[key])
    if key == "close_mosaic":  # it closes no more epochs than there are, and only what mixes
        return min(value, manifest.epochs) == stored[key] or not any(map(stored.get, _MIXING))
    # Ultralytics too turns these off, whatever their values.
    if key in ("mosaic", "mixup", "cutmix") and manifest.rect:
        return True
    if key in ("fliplr", "flipud") and manifest.kpt_shape and manifest.flip_idx is None:
        return True
    if isinstance(value, int | float) and isinstance(stored[key], int | float):
        return math.isclose(value, stored[key])
    return bool((list(value) if isinstance(value, tuple) else value) == stored[key])


def _refuse_unsupported(args: Any) -> None:
    if args.time:
        raise PrepError(
            "time cannot be used with shards of stored epochs: the closing ones depend on the "
            "training's length.",
            "Give epochs in its place, or train from a pack.",
        )
    if getattr(args, "augmentations", None):
        raise PrepError(
            "augmentations cannot take effect: the shards' pixels are already augmented.",
            "Train from a pack; or save the pipeline to a file, and make shards with "
            "`--set albumentations=FILE`.",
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
    asked = [f"{key}={value!r}" for key, value in lost.items()]
    cause = f"{', '.join(asked)} cannot take effect: {data.url} was made with"
    leave = f"Leave {'it' if len(lost) == 1 else 'them'} out"
    if not shares_arguments(manifest):
        return PrepError(f"{cause} the {manifest.settings.get('recipe')} recipe.", f"{leave}.")
    stored = stored_arguments(manifest)
    flags = [f"--set {pair}" for key, pair in zip(lost, asked, strict=True) if key not in _STEP_OF]
    if "copy_paste_mode" in lost:
        flags.insert(0, f"--recipe {RECIPE}")
    if steps := sorted({_STEP_OF[key] for key in lost if key in _STEP_OF}):
        flags.append(f"--defer {','.join(steps)}")
    return PrepError(
        f"{cause} {', '.join(f'{key}={stored[key]}' for key in lost)}.",
        f"{leave}, or make other shards with `prep run {' '.join(flags)}`. "
        "A pack (`--defer all`) takes any value.",
    )
