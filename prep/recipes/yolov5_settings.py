"""The yolov5 recipe's settings and presets, and the rules that tie them together."""

# ruff: noqa: RUF009  (`setting` returns a dataclass field)
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from prep import user_pipeline
from prep.errors import PrepError
from prep.recipes.box_filter import BoxLimits
from prep.recipes.context import SampleContext
from prep.recipes.recipe import SourceFacts, Warn
from prep.recipes.samplers import Sampler
from prep.recipes.settings import ANY, LARGEST_SIDE, Settings, setting
from prep.scene import Blur, Clahe, Effect, Grey, Recompress, Tone

_MEDIUM = {"scale": 0.9, "mixup": 0.1}
PRESETS: dict[str, dict[str, Any]] = {
    "low": {},
    "med": _MEDIUM,
    "high": _MEDIUM | {"copy_paste": 0.1},
}

# The steps that the loader can apply to stored samples, each with its settings.
DEFERRABLE = {"flip": ("fliplr", "flipud"), "hsv": ("hsv_h", "hsv_s", "hsv_v", "hue_shift")}
DEFERRED_STEP_OF = {key: step for step, keys in DEFERRABLE.items() for key in keys}

# The optional effects in the order applied, drawn over the ranges that YOLOv5 gives Albumentations.
# Each key is also the setting that holds its probability.
EFFECTS: dict[str, Callable[[SampleContext], Effect]] = {
    "blur": lambda context: Blur("box", 2 * context.integer("kernel radius", 1, 3) + 1),
    "median_blur": lambda context: Blur("median", 2 * context.integer("kernel radius", 1, 3) + 1),
    "to_gray": lambda context: Grey(),
    "clahe": lambda context: Clahe(context.uniform("clip limit", 1, 4)),
    "brightness_contrast": lambda context: Tone(
        gain=1 + context.spread("contrast", 0.2), offset=context.spread("brightness", 0.2)
    ),
    "gamma": lambda context: Tone(gamma=context.uniform("exponent", 0.8, 1.2)),
    "image_compression": lambda context: Recompress(context.integer("quality", 75, 100)),
}


@dataclass(frozen=True, kw_only=True)
class Yolov5Settings(Settings):
    width: int = setting(640, "A sample's width in pixels.", 1, LARGEST_SIDE)
    height: int = setting(640, "A sample's height in pixels.", 1, LARGEST_SIDE)
    mosaic: float = setting(1.0, "Probability of a mosaic.")
    mosaic9: float = setting(0.0, "The share of mosaics that have nine images, not four.")
    close_mosaic: int = setting(0, "How many of the last epochs mix nothing.", 0, 1_000_000)
    copy_paste: float = setting(0.0, "The share of outlined objects tried as mirrored copies.")
    degrees: float = setting(0.0, "Rotate by ± this many degrees.", *ANY)
    translate: float = setting(0.1, "Shift by ± this share of the side.")
    scale: float | list[float] = setting(0.5, "Zoom by 1 ± this, or within [low, high].", span=True)
    shear: float = setting(0.0, "Shear by ± this many degrees.", *ANY)
    perspective: float = setting(0.0, "Tilt by ± this much; 0.001 is strong.")
    min_box_side: float = setting(2.0, "Drop a box with a side this short, in pixels.", 0, 1000)
    max_box_aspect: float = setting(100.0, "Drop a box that is this thin.", 1, 1_000_000)
    min_box_area: float = setting(0.1, "Drop a box of which only this share is left.")
    min_polygon_area: float = setting(0.01, "The same, for an object with a polygon.")
    mixup: float = setting(0.0, "Probability of blending a mosaic with a second one.")
    cutmix: float = setting(0.0, "Probability of trying to paste a rectangle of another sample.")
    blur: float = setting(0.01, "Probability of a box blur.")
    median_blur: float = setting(0.01, "Probability of a median blur.")
    to_gray: float = setting(0.01, "Probability of turning grey.")
    clahe: float = setting(0.01, "Probability of local histogram equalisation.")
    brightness_contrast: float = setting(0.0, "Probability of changing brightness and contrast.")
    gamma: float = setting(0.0, "Probability of changing gamma.")
    image_compression: float = setting(0.0, "Probability of JPEG artefacts.")
    # Holds the pipeline itself, as JSON, once its file has been read.
    albumentations: str | None = setting(None, "A saved pipeline, in place of those effects.")
    hsv_h: float = setting(0.015, "Change the hue by ± this share.")
    hsv_s: float = setting(0.7, "Change the saturation by ± this share.")
    hsv_v: float = setting(0.4, "Change the brightness by ± this share.")
    hue_shift: bool = setting(False, "Add to the hue, as Ultralytics does; YOLOv5 multiplies it.")
    bgr: float = setting(0.0, "Probability of swapping red and blue.")
    flipud: float = setting(0.0, "Probability of flipping upside down.")
    fliplr: float = setting(0.5, "Probability of flipping left to right.")
    rect: bool = setting(False, "Unpadded samples in aspect order, with no mixing.")
    image_weights: bool = setting(False, "Draw images so that rare classes are seen more often.")
    # Holds one for each class, once matched with the source's names.
    class_weights: Any = setting(None, "Your own weights for that: 1,1,5 or cat:5,dog:2.")

    def sampler(self) -> Sampler:
        return Sampler(
            by_aspect=self.rect,
            balance=self.balance,
            image_weights=self.image_weights,
            class_weights=self.class_weights,
        )

    def zoom_range(self) -> tuple[float, float]:
        scale = self.scale
        return (scale[0], scale[1]) if isinstance(scale, list) else (1 - scale, 1 + scale)

    def box_limits(self) -> BoxLimits:
        return BoxLimits(
            width=self.width,
            height=self.height,
            zoom=self.zoom_range(),
            degrees=abs(self.degrees),
            least_side=self.min_box_side,
            side_setting="min_box_side",
            most_aspect=self.max_box_aspect,
            aspect_setting="max_box_aspect",
        )


S = TypeVar("S", bound=Yolov5Settings)


def build_settings(given: Mapping[str, Any], warn: Warn) -> Yolov5Settings:
    mixing = ("mosaic", "mixup", "cutmix", "copy_paste")
    settings = reconciled(Yolov5Settings(**given), given, warn, off_under_rect=mixing)
    lost = [key for key in ("mixup", "copy_paste") if given.get(key)]
    if lost and not (settings.mosaic or settings.rect):
        warn(f"{' and '.join(lost)} will do nothing: YOLOv5 applies it only to mosaics.")
    return settings


def reconciled(
    settings: S, given: Mapping[str, Any], warn: Warn, *, off_under_rect: Sequence[str]
) -> S:
    """Applies the rules between settings, of which `given` are the user's own."""
    if settings.class_weights is not None:
        if given.get("image_weights") is False:
            warn("image_weights is on, because class_weights is set. Set that to nothing as well.")
        settings = replace(settings, image_weights=True)
    if settings.rect and settings.image_weights:
        warn("rect is off, because image_weights draws images out of aspect order.")
        settings = replace(settings, rect=False)
    if settings.rect and settings.width != settings.height:
        side = max(settings.width, settings.height)
        warn(
            f"rect gives each sample its image's own shape, so only the long side, {side}, counts."
        )
        settings = replace(settings, width=side, height=side)
    if settings.rect:
        off: dict[str, Any] = dict.fromkeys(off_under_rect, 0.0)
        if lost := [key for key in off if given.get(key)]:
            warn(f"rect samples hold one image each, so these are off: {', '.join(lost)}.")
        settings = replace(settings, **off)
        settings = settings if settings.copy_paste else replace(settings, close_mosaic=0)
    if settings.albumentations:  # it takes the place of the effects that are on by default
        settings = replace(settings, **{name: given.get(name, 0.0) for name in EFFECTS})
    return settings


def adapt_to_source(settings: S, source: SourceFacts, warn: Warn) -> S:
    if settings.copy_paste and not source.has_polygons:
        warn("copy_paste will do nothing, because the source has no polygons.")
    size = settings.width, settings.height
    if settings.albumentations and not user_pipeline.keeps_size(settings.albumentations, *size):
        warn("albumentations changes the size of samples, so they are letterboxed back to theirs.")
    if settings.class_weights is None:
        return settings
    return replace(settings, class_weights=_class_weights(settings.class_weights, source.names))


def _class_weights(given: Any, names: Sequence[str]) -> list[float]:
    """From `1,1,5` or `cat:5,dog:2`, or the same as a list or a map. Unnamed classes weigh 1."""
    fix = f"Give {len(names)} numbers such as 1,1,5, or some names such as {names[0]}:5."
    if isinstance(given, str):
        items = [item.rpartition(":") for item in given.strip("[]{} ").split(",")]
        is_named = any(colon for _, colon, _ in items)
        given = {n.strip(" '\""): w for n, _, w in items} if is_named else [w for *_, w in items]
    if isinstance(given, Mapping):
        numbers = {str(n): n for n in range(len(names))} | {name: n for n, name in enumerate(names)}
        if unknown := [key for key in given if str(key) not in numbers]:
            raise PrepError(f"class_weights names {unknown[0]!r}, which is not a class.", fix)
        by_class = {numbers[str(key)]: weight for key, weight in given.items()}
        given = [by_class.get(n, 1) for n in range(len(names))]
    try:
        weights = [float(weight) for weight in given]
    except (TypeError, ValueError) as error:
        raise PrepError("class_weights holds something that is not a number.", fix) from error
    if len(weights) != len(names) or not all(0 <= weight < math.inf for weight in weights):
        raise PrepError("class_weights needs a weight of 0 or more for each class.", fix)
    return weights
