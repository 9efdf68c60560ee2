"""Rows with two readings are judged by all the rows of their source."""

import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, pairs, read, write

SHAPE = "0.5 0.5 0.2 0.2"
OUTLINE = "0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.6"


@pytest.fixture
def frames(tmp_path):
    def reading(*rows, **options):
        for number, row in enumerate(rows):
            write(tmp_path, pairs(str(number), row=row))
        return read(tmp_path, **options)

    return reading


@pytest.mark.parametrize("ids", [(1, 2, 30), (1, 1, 1), (0, 1, -1)])
@pytest.mark.parametrize("ending", ["0.87 {}", "{} 0.87"])
def test_a_trackers_fields_are_dropped(frames, ending, ids):
    found = frames(*(f"0 {SHAPE} {ending.format(number)}" for number in ids))
    assert (found.boxes, found.labels.polygons) == ([BOX] * 3, None)
    assert found.causes == ["track-id"] * 3


def test_a_trackers_fields_are_dropped_from_polygons(frames):
    found = frames(f"0 {OUTLINE} 0.9 1", f"0 {OUTLINE} 0.9 2")
    assert found.boxes == [BOX, BOX]
    assert [len(parts[0]) for parts in found.labels.polygons] == [4, 4]


def test_a_trackers_fields_are_dropped_after_keypoints(frames):
    found = frames(f"0 {SHAPE} 0.5 0.5 2 0.9 7", kpt_shape=(1, 3))
    assert (found.boxes, found.labels.keypoints.tolist()) == ([BOX], [[[100, 50, 2]]])


def test_a_triangle_that_ends_on_the_edge_stays_one(frames):
    found = frames(f"0 {SHAPE} 0.9 1", f"0 {OUTLINE}", "0 0.1 0.1 0.5 0.1 0.3 0.4")
    assert (found.boxes[0], found.causes) == ([40, 20, 180, 100], [])


def test_polygons_that_all_end_on_the_bottom_edge_stay_whole(frames):
    found = frames(*["0 0.4 0.4 0.6 0.4 0.7 1 0.3 1"] * 3)
    assert (found.boxes, found.causes) == ([[60, 40, 140, 100]] * 3, ["maybe-oriented"])


@pytest.mark.parametrize("fields", [(1, 2, 30), (-1, -1, -1), (0.91, 0.85, 0.99)])
def test_an_id_or_a_confidence_may_come_before_the_box(frames, fields):
    found = frames(*(f"0 {field} {SHAPE}" for field in fields))
    assert (found.boxes, found.causes) == ([BOX] * 3, ["confidence"] * 3)


def test_rows_that_may_end_in_an_angle_leave_their_images_out(frames):
    found = frames(f"0 {SHAPE} 1.57", f"0 {SHAPE} 0.4", f"0 {SHAPE}")
    assert (found.catalog.train.paths, found.causes) == (["images/2.jpg"], ["malformed-label"] * 2)


def test_a_box_with_one_keypoint_is_no_triangle(frames):
    found = frames(f"0 {SHAPE} 0.45 0.55", f"0 {SHAPE} 0.52 0.48")
    assert (found.boxes, found.labels.keypoints[0].tolist()) == ([BOX] * 2, [[90, 55, 2]])
    assert "--kpt-shape 1,2" in found.problem("maybe-keypoints")["message"]
    assert frames(format="yolo-seg").boxes[0] == [40, 20, 100, 55]


def test_rows_that_fit_keypoints_and_polygons_alike_need_a_flag(frames):
    rows = [f"0 0.5 0.5 0.6 0.6 0.{n} 0.3 0.7 0.6 0.4 0.7 0.3 0.4" for n in range(3, 7)]
    with pytest.raises(PrepError, match=r"--kpt-shape 4,2.*--format yolo-seg"):
        frames(*rows)
    assert frames(kpt_shape=(4, 2)).boxes == [[40, 20, 160, 80]] * 4
    assert len(frames(format="yolo-seg").labels.polygons[0][0]) == 6


def test_centred_outlines_of_one_length_stay_polygons(frames):
    rows = (f"0 0.5 0.4 0.57 0.43 0.6 0.5 0.57 0.57 0.5 0.6 0.4{n} 0.5" for n in range(9))
    found = frames(*rows)
    assert (len(found.labels.polygons), found.causes) == (9, [])


@pytest.mark.parametrize("row", [OUTLINE, "0.5 0.4 0.6 0.5 0.5 0.6 0.4 0.5"])
def test_oriented_rows_are_not_sent_to_keypoints(frames, row):
    found = frames(f"0 {row}", f"0 {row}")
    assert found.boxes == [BOX, BOX]
    assert "kpt-shape" not in str(found.report["problems"])


def test_tracked_boxes_are_found_among_more_polygons(frames):
    found = frames(*[f"0 {OUTLINE} 0.5 0.5"] * 5, f"0 {SHAPE} 0.8 1\n0 {SHAPE} 0.7 2")
    assert found.boxes == [BOX] * 6
    assert [len(parts[0]) for parts in found.labels.polygons[:5]] == [5] * 5


def test_a_lone_row_with_two_readings_is_noted(frames):
    found = frames(f"0 {SHAPE} 0.9 1")
    assert (found.boxes, found.causes) == ([[40, 20, 180, 100]], ["maybe-tracked"])


@pytest.mark.parametrize("seen", [1, 0.93])
@pytest.mark.parametrize("points", [2, 4])
def test_keypoints_with_a_third_number_are_read(frames, points, seen):
    found = frames(*["0 0.3 0.7 0.2 0.2" + f" 0.25 0.75 {seen}" * points] * 2)
    assert (found.catalog.kpt_shape, found.boxes) == ((points, 3), [[40, 60, 80, 80]] * 2)


def test_two_keypoints_are_read_though_some_rows_make_a_convex_outline(frames):
    found = frames("0 0.7 0.3 0.2 0.3 0.68 0.4 0.75 0.35", f"0 {SHAPE} 0.45 0.5 0.55 0.45")
    assert "--kpt-shape 2,2" in found.problem("maybe-keypoints")["message"]


@pytest.mark.parametrize(("row", "noted"), [(OUTLINE, True), (f"{SHAPE} 0.45 0.5 0.55 0.5", False)])
def test_oriented_rows_that_are_read_as_keypoints_are_noted(frames, row, noted):
    assert frames(f"0 {row}", kpt_shape=(2, 2)).causes == ["maybe-oriented"] * noted


def test_one_damaged_row_does_not_turn_keypoints_into_polygons(frames):
    rows = [f"0 {SHAPE} 0.4{n} 0.5 0.55 0.45 0.5 0.55 0.45 0.45" for n in range(9)]
    found = frames(rows[0][:-9], *rows)
    assert (found.boxes, found.causes) == ([BOX] * 9, ["malformed-label", "maybe-keypoints"])
