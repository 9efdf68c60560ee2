"""Draws labelled pictures, and lays them out on a sheet."""

import colorsys
import functools
import io
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from prep.images import Pixels
from prep.labels import Floats, Labels

_PAPER, _INK = (24, 26, 31), (214, 218, 226)
_GAP, _LINE = 8, 17
_HATCH = 14  # pixels between the stripes of an ignore region
_CELL_SIDE = 400
_PIXELS_FOR_A_NAME = 4000  # of the picture: about five times a name's own
_LINES_IN_AN_OBJECT = 12  # a typical object is at least this many times as large as lines are thick

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Panel:
    rgb: Pixels
    labels: Labels
    caption: str
    scores: Floats | None = None  # of detections, shown after their names


def sheet(
    panels: Sequence[Panel], names: Sequence[str], notes: Sequence[str] = (), columns: int = 0
) -> Image.Image:
    """Lays the panels out in a grid, above any notes."""
    columns = columns or max(math.ceil(math.sqrt(len(panels))), min(len(panels), 4))
    side = _CELL_SIDE if len(panels) > 1 else 2 * _CELL_SIDE
    pictures = [labelled(panel, names, side) for panel in panels]
    height = max((picture.height for picture in pictures), default=side)
    cell_width, cell_height = side + _GAP, height + _LINE + _GAP
    grid_height = _GAP + math.ceil(len(panels) / columns) * cell_height
    note_rows = math.ceil(len(notes) / columns)
    size = _GAP + columns * cell_width, grid_height + note_rows * _LINE + _GAP * bool(notes)
    page = Image.new("RGB", size, _PAPER)
    for number, (panel, picture) in enumerate(zip(panels, pictures, strict=True)):
        x, y = _GAP + number % columns * cell_width, _GAP + number // columns * cell_height
        page.paste(picture, (x + (side - picture.width) // 2, y + (height - picture.height) // 2))
        _write(page, (x, y + height + 2), panel.caption, side)
    for number, note in enumerate(notes):
        column, row = divmod(number, note_rows)
        _write(page, (_GAP + column * cell_width, grid_height + row * _LINE), note, side)
    return page


def encoded(page: Image.Image, file_name: str) -> bytes:
    """Encodes a picture as JPEG if the file name asks for that, and otherwise as PNG."""
    file = io.BytesIO()
    if file_name.lower().endswith((".jpg", ".jpeg")):
        page.save(file, "JPEG", quality=85, subsampling=0)
    else:
        page.save(file, "PNG", compress_level=3)
    return file.getvalue()


def labelled(panel: Panel, names: Sequence[str], side: int) -> Image.Image:
    """Draws a picture's labels, at this longer side. Lines and text grow with a large one."""
    height, width = panel.rgb.shape[:2]
    zoom = side / max(width, height)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    picture = Image.fromarray(panel.rgb).resize(size, Image.Resampling.BILINEAR)
    legend = _shade_ignored(picture, panel.labels.take(panel.labels.ignore), zoom, names)
    pen, labels = ImageDraw.Draw(picture, "RGBA"), panel.labels.take(~panel.labels.ignore)
    weight = _weight(side, labels.boxes * zoom)
    # Names would hide the picture, and drawing thousands of them takes seconds.
    is_crowded = len(labels) * _PIXELS_FOR_A_NAME * weight**2 > side**2
    # So a crowd gets one name for each class, as a key to the colours.
    named = {*dict(zip(labels.classes.tolist(), range(len(labels)), strict=True)).values()}
    thickness = weight if is_crowded else 2 * weight
    boxes = np.rint(labels.boxes * zoom).astype(int).tolist()
    tags = []
    for row, kind in enumerate(labels.classes.tolist()):
        colour = _colour(kind)
        for part in labels.polygons[row] if labels.polygons else ():
            pen.polygon((part * zoom - 0.5).ravel().tolist(), (*colour, 60), colour)
        x1, y1, x2, y2 = boxes[row]
        if labels.corners is None:
            pen.rectangle((x1, y1, max(x2 - 1, x1), max(y2 - 1, y1)), None, colour, width=thickness)
        else:
            ring = labels.corners[row, (0, 1, 2, 3, 0)] * zoom - 0.5
            pen.line(ring.ravel().tolist(), colour, width=thickness)
            x1 = max(round(ring[ring[:, 1].argmin(), 0]), x1)  # the name sits on the top corner
        if row in named or not is_crowded:
            score = "" if panel.scores is None else f" {panel.scores[row]:.2f}"
            tags.append((x1, y1, _name(names, kind) + score, colour))
    font, tall = _font(11 * weight), 13 * weight
    tags += ((0, size[1] - line * tall, *entry) for line, entry in enumerate(legend))
    for x, y, text, colour in tags:
        length = round(pen.textlength(text, font)) + 4 * weight
        x, y = min(x, size[0] - length), y - tall if y >= tall else y
        pen.rectangle((x, y, x + length, y + tall - 1), (*colour, 215))
        pen.text((x + 2 * weight, y - weight), text, (0, 0, 0), font)
    for points in () if labels.keypoints is None else labels.keypoints:
        for slot, (x, y, visibility) in enumerate(points.tolist()):
            if visibility:
                pen.circle((x * zoom - 0.5, y * zoom - 0.5), 2.5 * weight, _colour(slot), (0, 0, 0))
    return picture


def _shade_ignored(
    picture: Image.Image, regions: Labels, zoom: float, names: Sequence[str]
) -> list[tuple[str, Colour]]:
    """Hatches the ignore regions, and returns a legend of their captions and colours.

    Classes that are ignored in the same place, as those that a source does not label are, share
    one hatching and one caption.
    """
    boxes, areas = np.rint(regions.boxes * zoom).astype(int), defaultdict(list)
    for kind in np.unique(regions.classes).tolist():
        areas[tuple(map(tuple, boxes[regions.classes == kind].tolist()))].append(kind)
    down, across = np.ogrid[: picture.height, : picture.width]
    legend = []
    for number, (area, kinds) in enumerate(areas.items()):
        inside = np.zeros((picture.height, picture.width), np.bool_)
        for x1, y1, x2, y2 in area:
            inside[y1:y2, x1:x2] = True
        stripes = (across + (-1) ** number * down + 3 * number) % _HATCH < 2
        colour, opacity = _colour(kinds[0]), inside * (15 + 130 * stripes)
        picture.paste(colour, mask=Image.fromarray(opacity.astype(np.uint8)))
        text = ", ".join(_name(names, kind) for kind in kinds[:2])
        text += f" and {len(kinds) - 2:,} more" if kinds[2:] else ""
        legend.append((f"{text} (ignore)", colour))
    return legend


def _weight(side: int, boxes: Floats) -> int:
    """Returns the scale of lines and text, which is smaller where the objects are."""
    weight = side / (2 * _CELL_SIDE)
    if len(boxes):
        typical = np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1))
        weight = min(weight, typical / (2 * _LINES_IN_AN_OBJECT))
    return max(round(weight), 1)


def _name(names: Sequence[str], kind: int) -> str:
    """Returns a class's caption. A name that the font cannot draw also gets its number."""
    name = " ".join(names[kind].split())[:32] if kind < len(names) else ""
    return name if name and name.isascii() else f"{kind} {name}".strip()


@functools.cache
def _colour(number: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.7, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def _write(page: Image.Image, corner: tuple[int, int], text: str, room: int) -> None:
    pen, text = ImageDraw.Draw(page), " ".join(text.split())[-200:]
    while pen.textlength(text, _font(12)) > room:
        text = "..." + text[4:]
    pen.text(corner, text, _INK, _font(12))


@functools.cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size)
