"""YOLOv5's training augmentation, with the additions that Ultralytics made later."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from prep.errors import PrepError
from prep.labels import Floats, Labels, boxes
from prep.recipes import canvas as canvases
from prep.recipes import geometry
from prep.recipes.canvas import Canvas
from prep.recipes.effects import EFFECTS, draw_effects
from prep.recipes.settings import LARGEST_SIDE, Settings, number
from prep.recipes.turn import Turn
from prep.scene import Blend, Colour, Inset, Region, Scene, Step, SwapRedAndBlue, UserPipeline

FILL = 114
PRESETS: dict[str, dict[str, Any]] = {
    "low": {},
    "med": {"scale": 0.9, "mixup": 0.1},
    "high": {"scale": 0.9, "mixup": 0.1, "copy_paste": 0.1},
}


@dataclass(frozen=True, kw_only=True)
class Yolov5Settings(Settings):
    width: int = number(640, 1, LARGEST_SIDE)
    height: int = number(640, 1, LARGEST_SIDE)
    mosaic: float = number(1.0)
    mosaic9: float = number(0.0)
    close_mosaic: int = number(0, 0, 1_000_000)
    copy_paste: float = number(0.0)
    degrees: float = number(0.0, 0, 180)
    translate: float = number(0.1)
    scale: float | list[float] = field(default=0.5, metadata={"span": 10})  # or [low, high]
    shear: float = number(0.0, 0, 44)
    perspective: float = number(0.0, 0, 0.001)
    min_box_side: float = number(2.0, 0, 1000)
    max_box_aspect: float = number(100.0, 1, 1_000_000)
    min_box_area: float = number(0.1)
    min_polygon_area: float = number(0.01)
    mixup: float = number(0.0)
    cutmix: float = number(0.0)
    blur: float = number(0.01)
    median_blur: float = number(0.01)
    to_gray: float = number(0.01)
    clahe: float = number(0.01)
    brightness_contrast: float = number(0.0)
    gamma: float = number(0.0)
    image_compression: float = number(0.0)
    albumentations: str | None = None  # the saved pipeline itself, once its file has been read
    hsv_h: float = number(0.015)
    hsv_s: float = number(0.7)
    hsv_v: float = number(0.4)
    hue_shift: bool = False
    bgr: float = number(0.0)
    flipud: float = number(0.0)
    fliplr: float = number(0.5)
    rect: bool = False
    image_weights: bool = False
    class_weights: Any = None  # one for each class, once matched with the source's names


def settle(given: Mapping[str, Any], warn: Callable[[str], None]) -> Yolov5Settings:
    settings = Yolov5Settings(**given)
    if settings.width != settings.height:
        raise PrepError(
            f"The yolov5 recipe makes squares, not {settings.width}×{settings.height}.",
            "Give --imgsz, and --set rect=true for samples of each image's own aspect.",
        )
    if settings.class_weights is not None:
        settings = replace(settings, image_weights=True)
    if settings.rect and settings.image_weights:
        warn("rect is off, because image_weights draws images out of aspect order.")
        settings = replace(settings, rect=False)
    if settings.rect:
        off: dict[str, Any] = dict.fromkeys(("mosaic", "mixup", "cutmix", "copy_paste"), 0.0)
        if lost := [key for key in off if given.get(key)]:
            warn(f"rect samples hold one image each, so these are off: {', '.join(lost)}.")
        settings = replace(settings, **off, close_mosaic=0)
    elif not settings.mosaic and (lost := [k for k in ("mixup", "copy_paste") if given.get(k)]):
        warn(f"{' and '.join(lost)} will do nothing: YOLOv5 applies it only to mosaics.")
    if settings.albumentations:  # it takes the place of the effects that are on by default
        settings = replace(settings, **{name: given.get(name, 0.0) for name in EFFECTS})
    return settings


def compose(settings: Yolov5Settings, turn: Turn) -> tuple[Scene, Labels]:
    # The flips come last in the original. No step cares about direction, so they join the warp.
    flips = turn.chance("flipud", settings.flipud), turn.chance("fliplr", settings.fliplr)
    is_mosaic = turn.mosaic_is_open and turn.chance("mosaic", settings.mosaic)
    scene, labels = _warped(settings, turn, turn.image, is_mosaic, flips)
    steps: list[Step] = []
    if is_mosaic and turn.chance("mixup", settings.mixup):
        other, others = _warped(settings, turn, turn.partner(), True, flips)
        steps.append(Blend(other, turn.beta("mixup weight", 32)))
        labels = Labels.join([labels, others])
    if turn.mosaic_is_open and turn.chance("cutmix", settings.cutmix):
        inset, labels = _cutmix(settings, turn, labels, flips)
        steps += inset
    steps += _pixel_steps(settings, turn)
    return Scene(scene.width, scene.height, FILL, scene.tiles, tuple(steps)), labels


def _warped(
    settings: Yolov5Settings, turn: Turn, image: int, is_mosaic: bool, flips: tuple[bool, bool]
) -> tuple[Scene, Labels]:
    side = settings.width
    if is_mosaic:
        lay_out = canvases.mosaic9 if turn.chance("mosaic9", settings.mosaic9) else canvases.mosaic4
        canvas = lay_out(turn, image, side)
        if settings.copy_paste:
            canvas = canvases.copy_paste(turn, canvas, settings.copy_paste)
        width = height = side
    else:
        canvas = canvases.letterbox(turn, image, side, padded=not settings.rect)
        width, height = canvas.width, canvas.height
    warp, zoom = _draw_warp(settings, turn, canvas, width, height)
    view = geometry.mirror(width, height, down=flips[0], across=flips[1]) @ warp
    before = canvas.labels.clipped((0, 0, canvas.width, canvas.height))
    after = before.mapped(view, turn.flip_idx).clipped((0, 0, width, height))
    labels = _filtered(settings, turn, after, boxes.areas(before.boxes) * zoom**2)
    return Scene(width, height, FILL, canvas.tiles(view)), labels


def _draw_warp(
    settings: Yolov5Settings, turn: Turn, canvas: Canvas, width: int, height: int
) -> tuple[Floats, float]:
    """The matrix from canvas to output, and its zoom."""
    centre = geometry.shift(-canvas.width / 2, -canvas.height / 2)
    p, q = (turn.spread(f"perspective {axis}", settings.perspective) for axis in "xy")
    angle = math.radians(turn.spread("degrees", settings.degrees))
    scale = settings.scale
    least, most = scale if isinstance(scale, list) else (1 - scale, 1 + scale)
    zoom = max(turn.uniform("scale", least, most), 1e-3)
    cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
    a, b = (math.tan(math.radians(turn.spread(f"shear {axis}", settings.shear))) for axis in "xy")
    u, v = (0.5 + turn.spread(f"translate {axis}", settings.translate) for axis in "xy")
    tilt_and_turn = np.array([[cos, sin, 0.0], [-sin, cos, 0.0], [p, q, 1.0]])
    shear_and_move = np.array([[1.0, a, u * width], [b, 1.0, v * height], [0.0, 0.0, 1.0]])
    return shear_and_move @ tilt_and_turn @ centre, zoom


def _filtered(settings: Yolov5Settings, turn: Turn, labels: Labels, whole_areas: Floats) -> Labels:
    """The box filter. What is left of an ignore region still needs ignoring, so it is spared."""
    width, height = boxes.sides(labels.boxes)
    area, short = width * height, np.minimum(width, height)
    least: float | Floats = settings.min_box_area
    if labels.polygons:
        least = np.where(labels.has_polygon(), settings.min_polygon_area, least)
    return turn.keep(
        labels,
        # A box flattened onto the canvas's edge would gain area again from a turn.
        outside=(short > 0) & (whole_areas > 0),
        too_small=(short > settings.min_box_side) | labels.ignore,
        too_thin=(np.maximum(width, height) < settings.max_box_aspect * short) | labels.ignore,
        mostly_cut=(area > least * whole_areas) | labels.ignore,
    )


def _cutmix(
    settings: Yolov5Settings, turn: Turn, labels: Labels, flips: tuple[bool, bool]
) -> tuple[list[Step], Labels]:
    """Pastes a rectangle of another sample where it hides no object, if it brings one."""
    regions = [_draw_rectangle(turn, settings.width) for _ in range(3)]
    free = [r for r in regions if not boxes.areas(boxes.clipped(labels.boxes, r)).any()]
    if not free:
        return [], labels
    drawn_before = len(turn.sources)
    is_mosaic = turn.chance("donor mosaic", settings.mosaic)
    donor, whole = _warped(settings, turn, turn.partner(), is_mosaic, flips)
    inside = whole.clipped(free[0])
    brought = _filtered(settings, turn, inside, boxes.areas(whole.boxes))
    if brought.ignore.all():
        del turn.sources[drawn_before:]
        return [], labels
    return [Inset(donor, free[0])], Labels.join([labels, brought])


def _draw_rectangle(turn: Turn, side: int) -> Region:
    half = int(side * math.sqrt(turn.uniform("cut area", 0, 1))) // 2
    x, y = turn.integer("cut x", 0, side - 1), turn.integer("cut y", 0, side - 1)
    return max(x - half, 0), max(y - half, 0), min(x + half, side), min(y + half, side)


def _pixel_steps(settings: Yolov5Settings, turn: Turn) -> Iterator[Step]:
    yield from draw_effects(settings, turn)
    if settings.albumentations:
        yield UserPipeline(settings.albumentations, turn.seed())
    if settings.hsv_h or settings.hsv_s or settings.hsv_v:
        hue = turn.spread("hsv_h", settings.hsv_h)
        yield Colour(
            hue_gain=1.0 if settings.hue_shift else 1 + hue,
            hue_shift=hue if settings.hue_shift else 0.0,
            saturation=1 + turn.spread("hsv_s", settings.hsv_s),
            value=1 + turn.spread("hsv_v", settings.hsv_v),
            in_bytes=True,
        )
    if turn.chance("bgr", settings.bgr):
        yield SwapRedAndBlue()
