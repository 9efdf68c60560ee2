from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from prep.sources.builtin import demo
from tests.sources.support import read


@pytest.fixture(scope="module")
def catalog():
    found = read("demo")
    assert found.causes == []
    return found.catalog


def test_demo_has_two_splits_polygons_and_keypoints(catalog):
    assert (len(catalog.train), len(catalog.val), len(catalog.names)) == (128, 32, 6)
    assert (catalog.kpt_shape, catalog.flip_idx) == ((5, 3), (1, 0, 2, 4, 3))
    assert all(catalog.train.labels.polygons)


def test_demos_labels_lie_on_what_is_painted(catalog):
    for image in catalog.val.take(range(6)):
        pixels = np.asarray(Image.open(Path(catalog.roots[0], image.location.key)), np.int16)
        labels = image.labels
        for index, box in enumerate(labels.boxes):
            colour = demo.COLOURS[catalog.names[labels.classes[index]]]
            left, top, right, bottom = box.round().astype(int) + np.array([-3, -3, 3, 3])
            outline = labels.polygons[index][0]
            ys, xs = np.nonzero(np.abs(pixels[top:bottom, left:right] - colour).max(axis=2) < 30)
            centres = np.stack([xs + left, ys + top], axis=1) + 0.5
            depths = [cv2.pointPolygonTest(outline, centre, True) for centre in centres[::9]]
            assert 0 < min(depths) < 1.5
            np.testing.assert_allclose(box, [*outline.min(axis=0), *outline.max(axis=0)], atol=0.02)
            xs, ys = labels.keypoints[index, :, :2].astype(int).T
            assert np.abs(pixels[ys, xs] - demo.MARK_COLOURS).max() < 30


def test_demo_is_drawn_the_same_every_time(catalog, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "cache_folder", lambda: tmp_path)
    assert read("demo").catalog.digest() == catalog.digest()
