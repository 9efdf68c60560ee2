"""On `demo`, stored polygons and keypoints against the marks that are painted there."""

import cv2
import numpy as np
import pytest

import prep
from prep.sources.builtin.demo import COLOURS, MARK_COLOURS
from tests.shapes import NO_COLOUR_CHANGE, stored_samples

CASES = {
    "yolov5": {"flipud": 0.5, "degrees": 30, "shear": 5, "perspective": 0.0003, "scale": 0.3},
    "yolov4": {},
    "darknet": {"zoom_min": 0.7, "zoom_max": 1.5},
    "ultralytics": {"close_mosaic": 0, "copy_paste": 1, "copy_paste_mode": "mixup", "degrees": 20},
}
SAMPLES = 64


@pytest.fixture(scope="module", params=[*CASES, "yolov5 with pastes"])
def samples(request, tmp_path_factory):
    recipe, out = request.param.split()[0], tmp_path_factory.mktemp("marks")
    values = NO_COLOUR_CHANGE.get(recipe, NO_COLOUR_CHANGE["yolov5"]) | (
        CASES.get(request.param) or {}
    )
    if request.param not in CASES:
        values |= {"copy_paste": 0.5, "scale": 0.3}
    prep.run("demo", out, epochs=1, recipe=recipe, settings=values, workers=0, shard_size=SAMPLES)
    return list(stored_samples(out, "train/*/shard-00000.tar"))


def share_of(pixels, colour, other):
    """How far each pixel is from `other` to `colour`, by luma, which JPEG keeps at full size."""
    weights = np.array([0.299, 0.587, 0.114])
    return (pixels - np.array(other, float)) @ weights / (np.subtract(colour, other) @ weights)


def unhidden(annotation):
    """The objects that no other one's box overlaps: a paste may hide a little of one."""
    boxes = np.array(annotation["boxes"]).reshape(-1, 4)
    for row, box in enumerate(boxes):
        overlap = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
        if (overlap > -6).all(axis=1).sum() == 1:
            yield row, box, list(COLOURS.values())[annotation["classes"][row]]


def test_keypoints_lie_on_their_marks(samples):
    errors = []
    for _, pixels, annotation in samples:
        for row, box, colour in unhidden(annotation):
            points = annotation["keypoints"][row]
            if not all(visibility for *_, visibility in points):
                continue
            outline = np.array(annotation["polygons"][row][0], np.float32).reshape(-1, 2)
            left, top, right, bottom = np.ceil(box).astype(int)
            for (x, y, _), mark in zip(points, MARK_COLOURS, strict=True):
                patch = share_of(pixels[top:bottom, left:right], mark, colour) > 0.5
                _, parts, _, centres = cv2.connectedComponentsWithStats(
                    patch.astype(np.uint8), connectivity=4
                )
                depth = cv2.pointPolygonTest(outline, (x, y), True)
                if depth < 0.3 * np.hypot(*np.subtract(points[0], points[1])[:2]) + 2:
                    continue  # a cut may have taken part of the mark
                part = parts[int(y) - top, int(x) - left]
                assert part, "the point is not on a mark"
                errors.append(np.hypot(*(centres[part] + 0.5 + (left, top) - (x, y))))
    assert len(errors) > 150
    assert max(errors) <= 1


def test_a_mirrored_face_keeps_its_left_and_right(samples):
    faces = [
        np.array(points)[:, :2]
        for *_, annotation in samples
        for points in annotation["keypoints"]
        if all(visibility for *_, visibility in points)
    ]
    assert len(faces) > 50
    for left_eye, right_eye, nose, left_corner, right_corner in faces:
        assert np.linalg.det([right_eye - left_eye, nose - left_eye]) > 0
        assert np.linalg.det([right_corner - left_corner, nose - left_corner]) < 0


def test_a_point_that_leaves_its_tile_is_missing_and_never_clamped(samples):
    missing = 0
    for *_, annotation in samples:
        for (x1, y1, x2, y2), points in zip(
            annotation["boxes"], annotation["keypoints"], strict=True
        ):
            for x, y, visibility in points:
                missing += not visibility
                assert (x1 <= x <= x2 and y1 <= y <= y2) if visibility else (x, y) == (0, 0)
    assert missing


def test_polygons_follow_their_shapes_edges(samples):
    """A pixel inside the middle of an edge is mostly the shape, and a pixel outside is not."""
    edges = 0
    for _, pixels, annotation in samples:
        for row, box, colour in unhidden(annotation):
            [part] = annotation["polygons"][row]
            outline = np.array(part, np.float32).reshape(-1, 2)
            np.testing.assert_allclose(box, [*outline.min(0), *outline.max(0)], atol=0.03)
            if not all(visibility for *_, visibility in annotation["keypoints"][row]):
                continue
            for start, end in zip(outline, np.roll(outline, 1, axis=0), strict=True):
                middle, along = (start + end) / 2, end - start
                if np.hypot(*along) < 4 or not 5 < middle.min() <= middle.max() < len(pixels) - 5:
                    continue
                outward = np.array([along[1], -along[0]]) / np.hypot(*along)
                if cv2.pointPolygonTest(outline, (middle + outward / 4).tolist(), False) > 0:
                    outward = -outward
                inside, outside, ground = (
                    cv2.getRectSubPix(pixels, (1, 1), (middle + outward * step - 0.5).tolist())[
                        0, 0
                    ]
                    for step in (-1, 1, 3)
                )
                # Luma cannot tell a shape from a ground that is as bright, as grey padding can be.
                is_cut = abs(share_of(ground, (255, 255, 255), (0, 0, 0)) * 255 - 150) < 38
                if not is_cut and abs(np.subtract(colour, ground) @ (0.299, 0.587, 0.114)) > 40:
                    edges += 1
                    assert (
                        share_of(inside, colour, ground) > 0.5 > share_of(outside, colour, ground)
                    )
    assert edges > 300
