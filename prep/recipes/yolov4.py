"""YOLOv4's augmentation: the PyTorch port's defaults, and AlexeyAB's Darknet where it breaks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from prep.errors import PrepError
from prep.labels import Floats, Labels, boxes, points
from prep.recipes import darknet, geometry
from prep.recipes.box_filter import BoxLimits
from prep.recipes.context import SampleContext
from prep.recipes.recipe import Batching, Recipe, Warn
from prep.recipes.settings import setting
from prep.scene import Blend, Blur, Inset, MeanColour, Noise, Operation, Scene

_BLEND, _CUTMIX, _MOSAIC, _BOTH = 1, 2, 3, 4
_BACKGROUND_KERNEL = 17


@dataclass(frozen=True, kw_only=True)
class Yolov4Settings(darknet.DarknetFamilySettings):
    jitter: float = setting(0.2, "Each side of the crop moves by ± this share.", 0, 0.49)
    letter_box: bool = setting(False, "Keep each image's aspect; needs mosaic=0.")
    blur: int = setting(0, "The largest blur kernel.", 0, 255)
    gaussian: float = setting(0.0, "σ of the noise that half of the images get.", 0, 1000)
    mosaic: bool = setting(True, "Make half of the samples mosaics of four images.")
    mixup: int = setting(0, "Darknet's mode: 1 blends two images, and 3 or 4 make mosaics.", 0, 4)
    cutmix: bool = setting(False, "Does nothing, as in Darknet.")
    close_mosaic: int = setting(0, "How many of the last epochs mix nothing.", 0, 1_000_000)
    boxes: int = setting(60, "The most objects in a sample.", 1, 1_000_000)
    random: bool = setting(False, "Have the loader vary the size every ten batches.")

    def box_limits(self) -> BoxLimits:
        return BoxLimits(
            width=self.width,
            height=self.height,
            stretches=not self.letter_box,
            least_side=1,
            most_objects=self.boxes,
            objects_setting="boxes",
        )


@dataclass(frozen=True, slots=True)
class _Crop:
    image: int
    matrix: Floats  # source pixels to an output that it fills alone
    padding: tuple[float, float, float, float]  # left, top, right and bottom, in that output


def build_settings(given: Mapping[str, Any], warn: Warn) -> Yolov4Settings:
    """Reduces the three mode keys to `mosaic`, or `mixup` of 1 for a blend."""
    settings = Yolov4Settings(**given)
    mosaic = given.get("mosaic", "mixup" not in given) or settings.mixup in (_MOSAIC, _BOTH)
    if settings.cutmix or settings.mixup in (_CUTMIX, _BOTH):
        warn("cutmix is off: as in Darknet, the yolov4 recipe has none for detection.")
    if mosaic and settings.mixup == _BLEND:
        warn("mixup is off: as in Darknet, mosaic takes its place. Set mosaic=0 to blend.")
    if mosaic and settings.letter_box:
        raise PrepError("letter_box cannot be used with mosaic.", "Add --set mosaic=0.")
    blend = settings.mixup == _BLEND and not mosaic
    return replace(settings, mosaic=bool(mosaic), mixup=int(blend), cutmix=False)


def most_partners(settings: Yolov4Settings, stage: int) -> int:
    return 0 if stage > 0 else 3 if settings.mosaic else settings.mixup


def compose(settings: Yolov4Settings, context: SampleContext) -> tuple[Scene, Labels]:
    mixes = (
        context.stage == 0 and (settings.mosaic or settings.mixup) and context.chance("mix", 0.5)
    )
    if mixes and settings.mosaic:
        scene, labels = _mosaic(settings, context)
    else:
        crop = _draw_crop(settings, context, context.primary)
        scene, labels = _processed(settings, context, crop)
        if mixes:
            crop = _draw_crop(settings, context, context.partner())
            other, others = _processed(settings, context, crop)
            scene = scene.with_operations([*scene.operations, Blend(other, 0.5)])
            labels = Labels.join([labels, others])
    return scene, darknet.limited(context, labels, settings.boxes)


def _mosaic(settings: Yolov4Settings, context: SampleContext) -> tuple[Scene, Labels]:
    width, height = settings.width, settings.height
    x = context.integer("cut x", width // 5, 4 * width // 5)
    y = context.integer("cut y", height // 5, 4 * height // 5)
    regions = (0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)
    insets, groups = [], []
    for place, region in enumerate(regions):
        crop = _draw_crop(settings, context, context.partner() if place else context.primary)
        # Each patch keeps its image's outer corner, slid outwards to skip the padding there.
        left, top, right, bottom = crop.padding
        slide_x = int(min(x, width - x, right)) if region[0] else -int(min(x, width - x, left))
        slide_y = int(min(y, height - y, bottom)) if region[1] else -int(min(y, height - y, top))
        scene, labels = _processed(settings, context, crop, slide_x, slide_y)
        insets.append(Inset(scene, region))
        groups.append(darknet.large_enough(context, labels.clipped(region), 1, 1))
    return Scene(width, height, 0, (), tuple(insets)), Labels.join(groups)


def _draw_crop(settings: Yolov4Settings, context: SampleContext, image: int) -> _Crop:
    w, h = context.pool[image].width, context.pool[image].height
    width, height = settings.width, settings.height
    most_x, most_y = int(settings.jitter * w), int(settings.jitter * h)
    left, right = (context.integer(side, -most_x, most_x) for side in ("left", "right"))
    top, bottom = (context.integer(side, -most_y, most_y) for side in ("top", "bottom"))
    if settings.letter_box and w * height > h * width:
        top, bottom = (int(margin - (w * height / width - h) / 2) for margin in (top, bottom))
    elif settings.letter_box:
        left, right = (int(margin - (h * width / height - w) / 2) for margin in (left, right))
    scale_x, scale_y = width / (w - left - right), height / (h - top - bottom)
    matrix = points.affine(scale_x, scale_y, -left * scale_x, -top * scale_y)
    if settings.flip and context.chance("flip", 0.5):
        matrix = points.mirror(width, height, across=True) @ matrix
        left, right = right, left
    left_pad, right_pad = (max(-margin * scale_x, 0) for margin in (left, right))
    top_pad, bottom_pad = (max(-margin * scale_y, 0) for margin in (top, bottom))
    return _Crop(image, matrix, (left_pad, top_pad, right_pad, bottom_pad))


def _processed(
    settings: Yolov4Settings, context: SampleContext, crop: _Crop, x: int = 0, y: int = 0
) -> tuple[Scene, Labels]:
    """Composes one cropped image with its own colour, blur and noise, shifted by (x, y)."""
    image, width, height = context.pool[crop.image], settings.width, settings.height
    matrix = points.shift(x, y) @ crop.matrix
    labels = darknet.shuffled(context, context.labels(crop.image))
    labels = labels.mapped(matrix, context.flip_idx).clipped((x, y, x + width, y + height))
    labels = darknet.limited(context, darknet.large_enough(context, labels, 1, 1), settings.boxes)
    patches = geometry.patches_of(
        crop.image, points.shift(0, 0), (0, 0, image.width, image.height), matrix
    )
    operations = darknet.distortion(settings, context)
    operations += tuple(_blur_and_noise(settings, context, labels))
    return Scene(width, height, MeanColour(crop.image), patches, operations), labels


def _blur_and_noise(
    settings: Yolov4Settings, context: SampleContext, labels: Labels
) -> Iterator[Operation]:
    if settings.blur:
        objects = labels.boxes[~labels.ignore]
        strength = (0, 1, settings.blur)[context.integer("blur (none, background, whole)", 0, 2)]
        if strength > 1 and len(objects):
            strength = min(strength, int(min(side.min() for side in boxes.sides(objects)) / 8))
        if strength == 1:
            yield Blur("gaussian", _BACKGROUND_KERNEL, tuple(map(tuple, objects.tolist())))
        elif strength:
            yield Blur("gaussian", strength // 2 * 2 + 1)
    if settings.gaussian and context.chance("gaussian", 0.5):
        yield Noise(min(settings.gaussian, 127), context.seed())


RECIPE = Recipe(
    settings=Yolov4Settings,
    build_settings=build_settings,
    compose=compose,
    reflections=("flip",),
    most_partners=most_partners,
    batching=lambda settings: Batching(
        stretch=not settings.letter_box, random_size=settings.random
    ),
    mixing=("mosaic", "mixup"),
    detail=lambda settings: 1 / (1 - 2 * settings.jitter),
    reads_cfg=True,
    aliases={"max": "boxes", "gaussian_noise": "gaussian"},
)
