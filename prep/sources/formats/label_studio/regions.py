"""The regions of one Label Studio annotation, whose coordinates are percentages of the image."""

import pickle
from typing import Any, NamedTuple

import numpy as np

from prep.images import MAX_PIXELS
from prep.sources.annotations import (
    Annotation,
    LabelSchema,
    RawObject,
    class_name,
    finite_numbers,
    stated_size,
)
from prep.sources.formats.common.drawing import Drawing, KeypointLayout, Point
from prep.sources.formats.common.masks import mask_outlines, png_mask
from prep.sources.formats.common.shapes import ellipse, outlined, point_pairs, rotated_box
from prep.sources.problems import LabelError, quoted

GEOMETRY = ("x", "y", "height", "points", "vertices", "rle", "imageDataURL")


class TaskRegions(NamedTuple):
    file: str
    task: int | str  # with the page's number, in a task of several images
    packed: bytes  # its results; the pickle goes no further than this scan's workers
    layout: KeypointLayout

    def parse(self, schema: LabelSchema) -> Annotation:
        return self.drawing().finished(self.layout.slots)

    def drawing(self) -> Drawing:
        annotation = Annotation(self.file, normalised=True, image_id=self.task)
        drawing = Drawing(annotation, self.layout.joins_loose)
        with annotation.reading(where=f"task {self.task}: "):
            for region in _regions(pickle.loads(self.packed)):
                _add(drawing, region, self.task)
        return drawing


def _regions(results: Any) -> list[dict[str, Any]]:
    """Merges results by id into regions, since a shape and its label may be separate results."""
    if not isinstance(results, list) or not all(isinstance(result, dict) for result in results):
        raise LabelError("malformed-label", "its regions are not a whole JSON list")
    regions: list[dict[str, Any]] = []
    by_id: dict[str, dict[str, Any]] = {}
    for result in results:
        value = result["value"] if isinstance(result.get("value"), dict) else {}
        known = by_id.get(str(result.get("id"))) if "id" in result else None
        # Imported pre-annotations may give different shapes one id.
        if known and all(known["value"].get(k) == value[k] for k in GEOMETRY if k in value):
            known["value"] = value | known["value"]
        elif known:
            regions.append(result | {"value": value, "id": (len(regions),)})
        else:
            regions.append(result | {"value": value})
            by_id[str(result.get("id"))] = regions[-1]
    return [region for region in regions if not _attach_point(region, by_id)]


def _attach_point(relation: dict[str, Any], by_id: dict[str, dict[str, Any]]) -> bool:
    """Applies a relation between a point and a shape, and returns whether it was one."""
    ends = [by_id.get(str(relation[key])) for key in ("from_id", "to_id") if key in relation]
    points = [end for end in ends if end and _is_point(end["value"])]
    shapes = [end for end in ends if end and not _is_point(end["value"])]
    if not (points and shapes) or points[0].get("parentID"):
        return False
    points[0]["parentID"] = shapes[0].get("id")
    return True


def _is_point(value: dict[str, Any]) -> bool:
    return "x" in value and not {"height", "radiusX"} & set(value)


def _add(drawing: Drawing, region: dict[str, Any], task: int | str) -> None:
    value, annotation = region["value"], drawing.annotation
    if not any(key in value for key in GEOMETRY):
        annotation.pass_over(f"a result of type {quoted(region.get('type'))} in task {task}")
        return
    keys = [key for key in value if key.endswith("labels")] + ["choices", "taxonomy"]
    lists = [value[key] for key in keys if isinstance(value.get(key), list) and value[key]]
    # A control with no labels of its own, such as <Rectangle>, marks the one class of its name.
    is_bare = not str(region.get("type", "labels")).endswith("labels")
    names = lists[0] if lists else [region.get("from_name") or ""] if is_bare else [""]
    # A taxonomy gives each label as its path from the root.
    names = [name[-1] if name and isinstance(name, list) else name for name in names]
    if not (label := class_name(str(names[0]))):
        raise LabelError("malformed-label", "a region has no label")
    for name in names[1:]:
        annotation.pass_over(f"{quoted(name)}, a region's second label in task {task},")
    if "vertices" in value and not _is_polygon(value):
        what = f"a vector that is open or curved, in task {task},"
        drawing.skip(what, None if value.get("closed") else label, None)
    elif _is_point(value):
        x, y = finite_numbers([value["x"], value.get("y")])
        parent = str(region["parentID"]) if region.get("parentID") else None
        drawing.points.append(Point(("", label), x / 100, y / 100, parent))
    else:
        drawing.add(_object(label, region), str(region["id"]) if "id" in region else None)


def _is_polygon(vector: dict[str, Any]) -> bool:
    vertices = vector["vertices"]
    return (
        bool(vector.get("closed"))
        and isinstance(vertices, list)
        and all(isinstance(vertex, dict) and not vertex.get("isBezier") for vertex in vertices)
    )


def _vector_points(vertices: list[dict[str, Any]]) -> list[Any]:
    """Flattens a vector's vertices to x, y, x, y, ..., in the order of their `prevPointId`s."""
    after = {str(vertex.get("prevPointId")): vertex for vertex in vertices}
    chain, last = [], None
    while vertex := after.pop(str(last), None):
        chain.append(vertex)
        last = vertex.get("id")
    ordered = chain if len(chain) == len(vertices) else vertices
    return [vertex.get(axis) for vertex in ordered for axis in "xy"]


def _object(label: str, region: dict[str, Any]) -> RawObject:
    """Converts a region to an object in fractions of the image. Rotation is done in pixels."""
    value = region["value"]
    size = stated_size(region.get("original_width"), region.get("original_height"))
    (degrees,) = finite_numbers([value.get("rotation") or 0])
    mask = None
    if "imageDataURL" in value:
        mask = png_mask(str(value["imageDataURL"]).rpartition(",")[2], by_opacity=True)
        size = mask.shape[1], mask.shape[0]
    if not size and (degrees or "rle" in value):
        raise LabelError("malformed-label", "a rotated or painted region has no original_width")
    width, height = size or (100, 100)

    def pixels(*percentages: Any) -> list[float]:
        numbers = finite_numbers(percentages)
        return [number * (width, height)[n % 2] / 100 for n, number in enumerate(numbers)]

    def fractions(values: Any) -> list[float]:
        return [number / (width, height)[n % 2] for n, number in enumerate(values)]

    if mask is not None:
        raw = outlined(label, mask_outlines(mask))
    elif "vertices" in value:
        raw = outlined(label, [pixels(*_vector_points(value["vertices"]))])
    elif "rle" in value:
        raw = outlined(label, mask_outlines(_brush_mask(value["rle"], width, height)))
    elif "points" in value:
        raw = outlined(label, [pixels(*point_pairs(value["points"]))])
    elif "radiusX" in value:
        x, y, across, down = pixels(*map(value.get, ("x", "y", "radiusX", "radiusY")))
        raw = ellipse(label, (x, y), (across, down), degrees)
    else:
        x, y, across, down = pixels(*map(value.get, ("x", "y", "width", "height")))
        raw = rotated_box(label, (x, y, x + across, y + down), degrees, pivot=(x, y))
    return raw._replace(box=fractions(raw.box), polygon=tuple(map(fractions, raw.polygon)))


def _brush_mask(rle: Any, width: int, height: int) -> np.ndarray:
    """Unpacks a brush's RGBA picture, and returns where it has any paint, however faint.

    Its bits hold a count of values (32), their width less one (5), and four widths for lengths
    (4 each, less one). Each run is then a flag for "one value repeated", a choice of width (2),
    its length less one, and its values.
    """
    flaw = LabelError("malformed-label", f"a brush's rle is not a picture of {width}×{height}")
    if not isinstance(rle, list) or width * height > MAX_PIXELS:
        raise flaw
    position = 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        return int(bits[position - count : position], 2)

    try:
        bits = "".join(f"{byte:08b}" for byte in bytes(int(float(value)) for value in rle))
        total, depth = take(32), take(5) + 1
        widths = [take(4) + 1 for _ in range(4)]
        if total != 4 * width * height:
            raise flaw
        mask, done = np.zeros(width * height, np.bool_), 0
        while done < total:
            is_repeat, length = take(1), take(widths[take(2)]) + 1
            for step in [length] if is_repeat else [1] * length:
                if take(depth):  # every fourth value is an opacity
                    mask[done // 4 : (done + step) // 4] = True
                done += step
    except (TypeError, ValueError, OverflowError):
        raise flaw from None
    return mask.reshape(height, width)
