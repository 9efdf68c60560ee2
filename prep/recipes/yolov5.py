"""YOLOv5's training augmentation, with the additions that Ultralytics made later."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from prep.labels import Floats, Labels, boxes, points
from prep.recipes import canvas as canvases
from prep.recipes import yolov5_settings
from prep.recipes.canvas import Canvas, Size
from prep.recipes.context import SampleContext
from prep.recipes.recipe import Batching, Recipe
from prep.recipes.yolov5_settings import EFFECTS, Yolov5Settings
from prep.scene import Blend, Colour, Inset, Operation, Region, Scene, SwapRedAndBlue, UserPipeline

FILL = 114
_LEAST_ZOOM = 1e-3
_STRAY = 16  # pixels by which a file's polygon may lie outside its own box

Flips = tuple[bool, bool]  # upside down, and left to right


def most_partners(settings: Yolov5Settings, stage: int) -> int:
    if stage > 0:
        return 0
    images = (9 if settings.mosaic9 else 4) if settings.mosaic else 1
    pictures = 1 + bool(settings.mosaic and settings.mixup) + bool(settings.cutmix)
    return images * pictures - 1


def compose(settings: Yolov5Settings, context: SampleContext) -> tuple[Scene, Labels]:
    # The flips come last in the original. No step cares about direction, so they join the warp.
    flips = context.chance("flipud", settings.flipud), context.chance("fliplr", settings.fliplr)
    is_mosaic = context.stage == 0 and context.chance("mosaic", settings.mosaic)
    scene, labels = _warped(settings, context, context.primary, is_mosaic, flips)
    operations: list[Operation] = []
    if is_mosaic and context.chance("mixup", settings.mixup):
        other, others = _warped(settings, context, context.partner(), True, flips)
        operations.append(Blend(other, context.beta("mixup weight", 32)))
        labels = Labels.join([labels, others])
    if context.stage == 0 and context.chance("cutmix", settings.cutmix):
        inset, labels = cutmix(settings, context, labels, lambda: _donor(settings, context, flips))
        operations += inset
    operations += pixel_operations(settings, context, flips)
    return scene.with_operations(operations), labels


def _warped(
    settings: Yolov5Settings, context: SampleContext, image: int, is_mosaic: bool, flips: Flips
) -> tuple[Scene, Labels]:
    canvas, size = canvases.lay_out(settings, context, image, is_mosaic)
    if is_mosaic and settings.copy_paste:
        canvas = canvases.copy_paste(context, canvas, settings.copy_paste)
    return warp(settings, context, canvas, size, flips)


def _donor(settings: Yolov5Settings, context: SampleContext, flips: Flips) -> tuple[Scene, Labels]:
    is_mosaic = context.chance("donor mosaic", settings.mosaic)
    return _warped(settings, context, context.partner(), is_mosaic, flips)


def warp(
    settings: Yolov5Settings, context: SampleContext, canvas: Canvas, size: Size, flips: Flips
) -> tuple[Scene, Labels]:
    """Warps a canvas at random into a sample of `size`, and filters its labels."""
    width, height = size
    matrix, zoom = _draw_warp(settings, context, canvas, width, height)
    view = points.mirror(width, height, down=flips[0], across=flips[1]).dot(matrix)
    loose = canvases.keeps_angles(settings)
    shown = canvas.labels
    if shown.polygons:  # which are slow to clip, and mostly out of view
        near = -_STRAY, -_STRAY, width + _STRAY, height + _STRAY
        is_near = boxes.areas(boxes.clipped(boxes.mapped(shown.boxes, view), near)) > 0
        shown = context.keep(shown, outside=is_near)
    before = shown.clipped((0, 0, canvas.width, canvas.height), loose=loose)
    after = before.mapped(view, context.flip_idx, loose=loose)
    after = after.clipped((0, 0, width, height), loose=loose)
    labels = canvases.filtered(settings, context, after, boxes.areas(before.boxes) * zoom**2)
    return Scene(width, height, FILL, canvas.patches(view)), labels.tightened() if loose else labels


def _draw_warp(
    settings: Yolov5Settings, context: SampleContext, canvas: Canvas, width: int, height: int
) -> tuple[Floats, float]:
    """Draws the matrix from canvas to output, and its zoom."""
    centre = points.shift(-canvas.width / 2, -canvas.height / 2)
    p, q = (context.spread(f"perspective {axis}", settings.perspective) for axis in "xy")
    angle = math.radians(context.spread("degrees", settings.degrees))
    zoom = context.uniform("scale", *settings.zoom_range())
    zoom = math.copysign(max(abs(zoom), _LEAST_ZOOM), zoom)  # a negative one is a half turn
    cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
    a, b = (
        math.tan(math.radians(context.spread(f"shear {axis}", settings.shear))) for axis in "xy"
    )
    u, v = (0.5 + context.spread(f"translate {axis}", settings.translate) for axis in "xy")
    tilt_and_turn = np.array([[cos, sin, 0.0], [-sin, cos, 0.0], [p, q, 1.0]])
    shear_and_move = np.array([[1.0, a, u * width], [b, 1.0, v * height], [0.0, 0.0, 1.0]])
    return shear_and_move.dot(tilt_and_turn).dot(centre), zoom


def cutmix(
    settings: Yolov5Settings,
    context: SampleContext,
    labels: Labels,
    draw_donor: Callable[[], tuple[Scene, Labels]],
) -> tuple[list[Operation], Labels]:
    """Pastes a rectangle of another sample where it hides no object, if it brings one."""
    regions = [_draw_rectangle(context, settings.width, settings.height) for _ in range(3)]
    free = [r for r in regions if not boxes.areas(boxes.clipped(labels.boxes, r)).any()]
    if not free:
        return [], labels
    drawn_before = len(context.sources)
    donor, whole = draw_donor()
    inside = whole.clipped(free[0])
    brought = canvases.filtered(settings, context, inside, boxes.areas(whole.boxes))
    if brought.ignore.all():
        del context.sources[drawn_before:]
        return [], labels
    return [Inset(donor, free[0])], Labels.join([labels, brought])


def _draw_rectangle(context: SampleContext, width: int, height: int) -> Region:
    fraction = math.sqrt(context.uniform("cut area", 0, 1))
    half_w, half_h = int(width * fraction) // 2, int(height * fraction) // 2
    x, y = context.integer("cut x", 0, width - 1), context.integer("cut y", 0, height - 1)
    return max(x - half_w, 0), max(y - half_h, 0), min(x + half_w, width), min(y + half_h, height)


def pixel_operations(
    settings: Yolov5Settings, context: SampleContext, flips: Flips
) -> Iterator[Operation]:
    """Draws the effects and colour changes that follow the geometry."""
    for name, draw in EFFECTS.items():
        if context.chance(name, getattr(settings, name)):
            yield draw(context)
    if settings.albumentations:
        yield UserPipeline(settings.albumentations, context.seed(), flips, context.flip_idx)
    if settings.hsv_h or settings.hsv_s or settings.hsv_v:
        hue = context.spread("hsv_h", settings.hsv_h)
        yield Colour(
            hue_gain=1.0 if settings.hue_shift else 1 + hue,
            hue_shift=hue if settings.hue_shift else 0.0,
            saturation=1 + context.spread("hsv_s", settings.hsv_s),
            value=1 + context.spread("hsv_v", settings.hsv_v),
            in_bytes=True,
        )
    if context.chance("bgr", settings.bgr):
        yield SwapRedAndBlue()


RECIPE = Recipe(
    settings=Yolov5Settings,
    build_settings=yolov5_settings.build_settings,
    compose=compose,
    reflections=("fliplr", "flipud", "copy_paste"),
    most_partners=most_partners,
    adapt_to_source=yolov5_settings.adapt_to_source,
    batching=lambda settings: Batching(rect=settings.rect),
    mixing=("mosaic", "mixup", "cutmix"),
    deferrable=yolov5_settings.DEFERRABLE,
    presets=yolov5_settings.PRESETS,
)
