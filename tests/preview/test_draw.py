import numpy as np
import pytest
from PIL import ImageDraw

from prep.labels import Labels
from prep.preview import draw


@pytest.mark.parametrize(("count", "names"), [(30, 30), (150, 1), (5000, 1)])
def test_a_crowd_is_drawn_with_one_name_for_each_class(monkeypatch, count, names):
    written = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *given: written.append(given))
    corners = np.random.default_rng(0).integers(0, 390, (count, 2))
    boxes = np.hstack([corners, corners + 8]).astype(np.float32)
    labels = Labels(boxes, np.zeros(count, np.int32), np.zeros(count, bool))
    panel = draw.Panel(np.zeros((400, 400, 3), np.uint8), labels, "")
    picture = np.asarray(draw.labelled(panel, ["cell"], 400))
    assert len(written) == names
    assert picture[corners[:, 1], corners[:, 0]].any(axis=1).all()


def test_lines_do_not_cover_the_small_objects_of_a_large_frame():
    labels = Labels(np.float32([[900, 200, 914, 214]]), np.zeros(1, np.int32), np.zeros(1, bool))
    panel = draw.Panel(np.zeros((300, 5000, 3), np.uint8), labels, "")
    picture = np.asarray(draw.labelled(panel, ["car"], 5000))
    assert picture[207, 900].any()
    assert not picture[202:212, 902:912].any()


def test_classes_that_are_ignored_in_one_place_share_a_hatching_and_a_caption(monkeypatch):
    written = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *given: written.append(given[2]))
    steps = np.float32([[200 + y, y, 400, y + 1] for y in range(100)]).repeat(5, axis=0)
    labels = Labels(steps, np.tile(np.arange(5, dtype=np.int32), 100), np.ones(500, bool))
    panel = draw.Panel(np.zeros((400, 400, 3), np.uint8), labels, "")
    shaded = np.asarray(draw.labelled(panel, "abcde", 400))[:380].any(axis=2)
    down, across = np.indices(shaded.shape)
    assert (shaded == ((down < 100) & (across >= 200 + down))).all()
    assert written == ["a, b and 3 more (ignore)"]
