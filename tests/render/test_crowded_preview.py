import numpy as np
import pytest
from PIL import ImageDraw

from prep.labels import Labels
from prep.preview import draw


@pytest.mark.parametrize(("count", "names"), [(50, 50), (5000, 0)])
def test_a_crowd_is_drawn_without_its_names(monkeypatch, count, names):
    written = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda *given: written.append(given))
    corners = np.random.default_rng(0).integers(0, 390, (count, 2))
    boxes = np.hstack([corners, corners + 8]).astype(np.float32)
    labels = Labels(boxes, np.zeros(count, np.int32), np.zeros(count, bool))
    panel = draw.Panel(np.zeros((400, 400, 3), np.uint8), labels, "")
    picture = np.asarray(draw.labelled(panel, ["cell"], 400))
    assert len(written) == names
    assert picture[corners[:, 1], corners[:, 0]].any(axis=1).all()
