"""Turns Ultralytics' arguments into a pack's settings, or reconciles them with stored epochs."""

import functools
import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import cv2
from ultralytics.utils import DEFAULT_CFG_DICT

from prep import user_pipeline
from prep.errors import PrepError
from prep.recipes import RECIPES
from prep.recipes.resolve import carried_over, chosen_settings, completed_values
from prep.recipes.yolov5_settings import DEFERRED_STEP_OF
from prep.samples.spec import SampleSpec
from prep.shards.manifest import Manifest
from prep.sources.formats import FORMAT_NAMES
from prep.sources.options import SOURCE_FLAGS

RECIPE = "ultralytics"
_STEP_OF = {key: step for key, step in DEFERRED_STEP_OF.items() if key != "hue_shift"}
MIXING = ("mosaic", "mixup", "cutmix", "copy_paste")
_STRENGTHS = (*_STEP_OF, *MIXING, "degrees", "translate", "scale", "shear", "perspective", "bgr")
AUGMENTATION = (*_STRENGTHS, "close_mosaic", "rect", "copy_paste_mode")
# All of Ultralytics' arguments that its data loading reads, and that prep obeys as well.
OBEYED = (
    *AUGMENTATION,
    *("cache", "classes", "deterministic", "fraction", "imgsz", "mask_ratio", "overlap_mask"),
    *("single_cls", "split", "task"),
)
_SETTINGS = {item.name for item in fields(RECIPES[RECIPE].settings)}


@dataclass(frozen=True)
class OwnArguments:
    """The arguments that prep adds to Ultralytics': the recipe's settings, and source flags."""

    settings: dict[str, Any] = field(default_factory=dict)
    flags: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def among(given: Mapping[str, Any]) -> tuple["OwnArguments", dict[str, Any]]:
        """Separates prep's arguments from those that Ultralytics takes."""
        own = {key: value for key, value in given.items() if is_own_argument(key, value)}
        theirs = {key: given[key] for key in given if key not in own}
        own.pop("replay", None)  # it once allowed more epochs than are stored
        if sides := [own.pop(side) for side in ("height", "width") if side in own]:
            theirs["imgsz"] = sides if len({*sides}) > 1 else sides[0]
        flags = {key: own[key] for key in own if key in SOURCE_FLAGS and own[key] is not None}
        return OwnArguments({key: own[key] for key in own if key in _SETTINGS}, flags), theirs

    def as_dict(self) -> dict[str, Any]:
        return self.settings | self.flags


def is_own_argument(key: str, value: Any) -> bool:
    if key == "val":  # Ultralytics' is True or False
        return isinstance(value, str | os.PathLike)
    if key == "format":  # Ultralytics' is that of an export
        return value in FORMAT_NAMES
    return key not in DEFAULT_CFG_DICT and key in (*_SETTINGS, *SOURCE_FLAGS, "replay")


def recipe_settings(args: Any, own: OwnArguments, *, stretch: bool) -> dict[str, Any]:
    """The recipe's settings for a training. RT-DETR has its images stretched to squares."""
    # Ultralytics says when mosaic ends, so that its callbacks can too.
    settings = {key: getattr(args, key) for key in AUGMENTATION} | {"close_mosaic": 0}
    if stretch:
        settings |= {"stretch": True, "rect": False}
    if (transforms := getattr(args, "augmentations", None)) is not None:
        settings["albumentations"] = _as_pipeline(transforms)
    return settings | own.settings


def require_valid(args: Any, own: OwnArguments) -> None:
    """Refuses values that the recipe cannot take, before any time is spent on packing."""
    settings = recipe_settings(args, own, stretch=False) | {"imgsz": args.imgsz}
    given = completed_values(RECIPE, settings, "train()", lambda _: None)
    made = RECIPES[RECIPE].build_settings(given, lambda _: None)
    pipeline = getattr(args, "augmentations", None) and made.albumentations
    if pipeline and not user_pipeline.keeps_size(pipeline, made.width, made.height):
        raise PrepError(
            "One of the augmentations changes the size of a sample.",
            "Make it give pictures of imgsz.",
        )


def loader_settings(
    args: Any,
    own: OwnArguments,
    manifest: Manifest,
    split: str,
    *,
    stretch: bool,
    canvas: tuple[int, int] | None = None,
) -> dict[str, Any]:
    """The loader's `augment`."""
    if not manifest.pack:
        strengths = _deferred_strengths(args, manifest) | own.settings
        return strengths if split == "train" else {}
    # `YoloTargets` merges classes, since it must first select them.
    settings = {"recipe": RECIPE, "imgsz": canvas or args.imgsz, "single_cls": False}
    if split == "val":
        return settings | {"stretch": False}
    settings |= recipe_settings(args, own, stretch=stretch)
    if canvas and settings["rect"]:  # single images of one shape, which can be shuffled
        pastes = settings["copy_paste"] * (settings["copy_paste_mode"] == "flip")
        settings |= dict.fromkeys(MIXING, 0.0) | {"rect": False, "copy_paste": pastes}
    return settings


def pack_defaults(manifest: Manifest) -> dict[str, Any]:
    """Those of Ultralytics' arguments that a pack's maker chose a value for."""
    if not manifest.pack:
        return {}
    spec = SampleSpec.stored_in(manifest)
    chosen = carried_over(spec.recipe, chosen_settings(spec.recipe, spec.settings), RECIPE)
    return {key: chosen[key] for key in (*AUGMENTATION, "single_cls") if key in chosen}


def reconcile(args: Any, chosen: Collection[str], manifest: Manifest, url: str) -> None:
    """Sets `args` to what a dataset will give. A `chosen` value that it cannot give is refused."""
    if "imgsz" not in chosen:
        args.imgsz = max(manifest.width, manifest.height)
    if "epochs" not in chosen:
        args.epochs = manifest.training_epochs
    if manifest.pack:
        stored, free = pack_defaults(manifest), set(chosen)
    else:
        _refuse_unsupported(args)
        stored, free = stored_arguments(manifest), {*_deferred_strengths(args, manifest)}
        wanted = {key: getattr(args, key) for key in stored if key in chosen and key not in free}
        if lost := {key: v for key, v in wanted.items() if not _is_satisfied(key, v, manifest)}:
            raise _no_effect(lost, manifest, url)
    for key, value in stored.items():
        if key not in chosen or key not in free:
            setattr(args, key, value)


def stored_arguments(manifest: Manifest) -> dict[str, Any]:
    """Stored epochs' augmentation as Ultralytics' arguments; zeros for a recipe of other steps."""
    own = manifest.settings if shares_arguments(manifest) else {}
    closing = 0 if manifest.mosaic_until is None else manifest.epochs - manifest.mosaic_until
    strengths = {key: own.get(key, 0.0) for key in _STRENGTHS}
    mode = own.get("copy_paste_mode", "flip")
    return strengths | {"close_mosaic": closing, "rect": manifest.rect, "copy_paste_mode": mode}


def shares_arguments(manifest: Manifest) -> bool:
    return manifest.settings.get("recipe") in ("yolov5", RECIPE)


def _deferred_strengths(args: Any, manifest: Manifest) -> dict[str, Any]:
    return {key: getattr(args, key) for key in _STEP_OF if key in (manifest.deferred or {})}


def _as_pipeline(transforms: list[Any]) -> dict[str, Any]:
    """Ultralytics holds a user's transforms as objects, and later as their saved dicts."""
    if transforms:  # and gives them BGR
        transforms = [_swap_of_red_and_blue(), *transforms, _swap_of_red_and_blue()]
    saved = [t if isinstance(t, dict) else user_pipeline.description(t) for t in transforms]
    steps = [each["transform"] for each in saved]
    return {"transform": {"__class_fullname__": "Compose", "p": 1.0, "transforms": steps}}


@functools.cache
def _swap_of_red_and_blue() -> Any:
    """Its class is made here, since Albumentations takes seconds to import."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the package index
    import albumentations

    class SwapRedAndBlue(albumentations.ImageOnlyTransform):  # type: ignore[misc]
        def apply(self, img: Any, **_: Any) -> Any:
            return cv2.cvtColor(img, cv2.COLOR_RGB2BGR)

    return SwapRedAndBlue(p=1)


def _is_satisfied(key: str, value: Any, manifest: Manifest) -> bool:
    stored = stored_arguments(manifest)
    if not shares_arguments(manifest):
        return key not in _STRENGTHS and bool(value == stored[key])
    if key == "close_mosaic":  # it closes no more epochs than there are, and only what mixes
        return min(value, manifest.epochs) == stored[key] or not any(map(stored.get, MIXING))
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


def _no_effect(lost: dict[str, Any], manifest: Manifest, url: str) -> PrepError:
    asked = [f"{key}={value!r}" for key, value in lost.items()]
    cause = f"{', '.join(asked)} cannot take effect: {url} was made with"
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
        "A pack (`prep pack`) takes any value.",
    )
