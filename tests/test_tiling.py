"""Where tiles lie, and what each holds, against pixels and figures worked out by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep.errors import PrepError
from prep.labels import Labels, Polygons
from prep.sources.scan.tiles import cut_labels
from prep.tiling import BoxFilter, Tiling, parse_tile_path, tile_path
from tests.frames import assert_rectangle, coverage, gaps, rectangle, write_frames
from tests.shapes import source_image
from tests.sources.support import read

SEEDED = settings(max_examples=60, deadline=None, derandomize=True, database=None)
NO_FILTER = BoxFilter(min_box_side=0, max_box_aspect=1e9, min_box_area=0, min_polygon_area=0)
TILINGS = st.builds(Tiling, size=st.integers(32, 150), overlap=st.floats(0, 0.6))
SIDES = st.integers(10, 500)


def tiles_of(boxes, size=(180, 100), tiling=Tiling(size=100), **more):  # noqa: B008
    return dict(cut_labels(source_image(*size, boxes, **more).labels, tiling, *size))


@SEEDED
@given(TILINGS, SIDES, SIDES)
def test_tiles_cover_the_frame_and_never_leave_it(tiling, width, height):
    windows, covered = tiling.tile_bounds(width, height), np.zeros((height, width), bool)
    for x1, y1, x2, y2 in windows:
        assert covered[y1:y2, x1:x2].shape == (y2 - y1, x2 - x1)
        assert (x2 - x1, y2 - y1) == (min(tiling.size, width), min(tiling.size, height))
        covered[y1:y2, x1:x2] = True
    assert covered.all()
    assert len(set(windows)) == len(windows)


def test_the_last_tile_is_moved_inward():
    assert Tiling(size=640).starts(2000) == [0, 512, 1024, 1360]
    assert Tiling(size=640).starts(1152) == [0, 512]
    assert len(Tiling(size=640).tile_bounds(6000, 4000)) == 12 * 8


@SEEDED
@given(TILINGS, st.integers(200, 500), st.integers(200, 500), st.integers(0, 2**32))
def test_an_object_no_larger_than_the_overlap_is_whole_in_some_tile(tiling, width, height, seed):
    side = max(tiling.size * tiling.overlap - 1e-3, 0)
    near = np.random.default_rng(seed).uniform(0, 1, (40, 2)) * (width - side, height - side)
    boxes = np.hstack([near, near + side])[: 40 * (side > 0.02)]
    whole = set()
    tiles = tiles_of(boxes, (width, height), tiling, classes=list(range(len(boxes))))
    for (x, y, _, _), labels in tiles.items():
        is_whole = np.abs(labels.boxes + np.array((x, y, x, y)) - boxes[labels.classes]) < 1e-3
        whole |= set(labels.classes[is_whole.all(axis=1) & ~labels.ignore].tolist())
    assert len(whole) == len(boxes)


@SEEDED
@given(st.integers(60, 120), st.floats(0, 0.5), st.integers(0, 2**32))
def test_every_kind_of_label_lies_within_a_pixel_of_the_paint(size, overlap, seed):
    rng, frame = np.random.default_rng(seed), (240, 200)
    outline = rectangle(*rng.uniform(70, 130, 2), *rng.uniform(30, 90, 2), rng.uniform(0, 180))
    points = outline.mean(axis=0) + (outline - outline.mean(axis=0)) / 2
    labels = Labels(
        np.array([[*outline.min(axis=0), *outline.max(axis=0)]]),
        np.zeros(1, np.int32),
        np.zeros(1, bool),
        keypoints=np.hstack([points, np.full((4, 1), 2)])[None],
        polygons=Polygons.of([(outline,)]),
        corners=outline[None],
    )
    fine = (np.argwhere(coverage((4 * frame[0], 4 * frame[1]), 4 * outline, 1))[:, ::-1] + 0.5) / 4
    tiling = Tiling(size=size, overlap=overlap, box_filter=NO_FILTER)
    for (x1, y1, x2, y2), cut in cut_labels(labels, tiling, *frame):
        paint = fine[((fine > (x1, y1)) & (fine < (x2, y2))).all(axis=1)] - (x1, y1)
        if len(paint) < 64:  # four pixels
            continue
        assert np.abs(cut.boxes[0] - (*paint.min(axis=0), *paint.max(axis=0))).max() < 1.01 or (
            _is_sharp(cut.polygons[0][0])
        )
        assert_rectangle(cut.corners[0])
        assert gaps(cut.corners[0], paint).min() > -1
        assert gaps(cut.corners[0], paint).max() < 1 or _is_sharp(cut.polygons[0][0])
        assert _cross(cut.corners[0][1] - cut.corners[0][0], outline[1] - outline[0]) < 1e-6
        is_inside = ((points >= (x1, y1)) & (points <= (x2, y2))).all(axis=1)
        expected = np.hstack([points - (x1, y1), np.full((4, 1), 2)]) * is_inside[:, None]
        np.testing.assert_allclose(cut.keypoints[0], expected, atol=1e-6)


def _cross(one, other):
    """The sine of the angle between two vectors."""
    return abs(one[0] * other[1] - one[1] * other[0]) / np.hypot(*one) / np.hypot(*other)


def _is_sharp(outline):
    """Whether it has a tip so thin that its last pixel covers no sample of the paint."""
    edges = np.roll(outline, -1, axis=0) - outline
    pairs = zip(edges, np.roll(edges, 1, axis=0), strict=True)
    return any(one @ other < 0 and _cross(one, other) < 0.3 for one, other in pairs)


def test_what_is_left_of_a_dropped_object_is_an_ignore_region():
    # Of 40 px, the first tile holds 3 (under a tenth) of one box and 5 of the other.
    tiles = tiles_of([(97, 10, 137, 50), (95, 60, 135, 90)], classes=[1, 2])
    first, second = tiles[0, 0, 100, 100], tiles[80, 0, 180, 100]
    assert first.boxes.tolist() == [[95, 60, 100, 90], [97, 10, 100, 50]]
    assert (first.classes.tolist(), first.ignore.tolist()) == ([2, 1], [False, True])
    assert second.boxes.tolist() == [[17, 10, 57, 50], [15, 60, 55, 90]]
    assert not second.ignore.any()


def test_the_filter_spares_uncut_objects_and_ignore_regions():
    first = tiles_of([(10, 10, 11, 11), (99, 10, 170, 50)], ignore=[False, True])[0, 0, 100, 100]
    assert first.boxes.tolist() == [[10, 10, 11, 11], [99, 10, 100, 50]]
    assert first.ignore.tolist() == [False, True]


def test_a_tile_that_only_an_objects_box_reaches_holds_nothing():
    triangle = np.array([(10, 10), (170, 10), (10, 170)], np.float32)
    tiling = Tiling(size=90, overlap=0)
    tiles = tiles_of([(10, 10, 169, 169)], (200, 200), tiling, polygons=((triangle,),))
    assert len(tiles[110, 110, 200, 200]) == 0
    assert tiles[90, 0, 180, 90].boxes.tolist() == [[0, 10, 80, 90]]


def test_train_keeps_its_share_of_empty_tiles_and_val_keeps_all(tmp_path):
    source = write_frames(tmp_path, [(2, 2, 12, 12)], (640, 640))  # 400 tiles, one with the block
    options = {"tile": 32, "tile_overlap": 0}
    none, usual, more = (read(source, keep_empty=share, **options) for share in (0, None, 0.5))
    assert none.counts == {"train": (2, 2), "val": (400, 1)}
    assert 55 < len(usual.catalog.train) < 110
    assert 350 < len(more.catalog.train) < 450
    assert set(usual.catalog.train.paths) < set(more.catalog.train.paths)
    assert none.report["tiles"]["splits"]["train"]["empty_left_out"] == 798


def test_a_frames_tiles_stay_in_one_split(tmp_path):
    source = write_frames(tmp_path, [(2, 2, 12, 12)], counts=[("train", 12)])
    catalog = read(source, tile=128, keep_empty=1, val_fraction=0.4).catalog
    train, val = ({parse_tile_path(p)[0] for p in t.paths} for t in (catalog.train, catalog.val))
    assert val == set(read(source, val_fraction=0.4).catalog.val.paths) != set()
    assert train.isdisjoint(val)
    assert (len(catalog.train), len(catalog.val)) == (6 * len(train), 6 * len(val))


def test_a_frame_that_fits_one_tile_stays_as_it_is(tmp_path):
    source = write_frames(tmp_path, [(2, 2, 12, 12)])
    assert read(source, tile=320).catalog.train.digest() == read(source).catalog.train.digest()


def test_a_tiles_name_leads_back_to_its_frame():
    name = tile_path("a#xywh=1,2,3,4\n.jpg", (512, 0, 1152, 400))
    assert name.endswith(".jpg#xywh=512,0,640,400")
    assert parse_tile_path(name) == ("a#xywh=1,2,3,4\n.jpg", (512, 0, 1152, 400))
    assert parse_tile_path("a.jpg") is None


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"tile": 0}, "--tile cannot be 0"),
        ({"tile": 640.0}, "--tile cannot be 640.0"),
        ({"tile": 640, "tile_overlap": 128}, "a share of the tile's side"),
        ({"tile": 640, "keep_empty": float("nan")}, "--keep-empty cannot be nan"),
        ({"keep_empty": 0.5}, "Add --tile"),
    ],
)
def test_bad_flags_are_refused(options, said):
    with pytest.raises(PrepError, match=said):
        read("nowhere", **options)
