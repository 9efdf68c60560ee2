"""Spatial Albumentations move every kind of label along with the paint."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

import prep
from prep import user_pipeline
from prep.loader import ShardLoader
from prep.render import spatial
from prep.scene import UserPipeline
from tests.render.plain import inside
from tests.shapes import NO_COLOUR_CHANGE, source_image, stored_samples, write_source

WIDTH, HEIGHT = 192, 128
BAR = np.array([(50, 40), (110, 60), (104, 78), (44, 58)], np.float32)
EYES = np.array([[(60.5, 52.5, 2), (92.5, 63.5, 1), (0, 0, 0)]], np.float32)
CROWD = (130, 70, 170, 110)
PIPELINES = {
    "flip": lambda a: [a.HorizontalFlip(p=1)],
    "two flips": lambda a: [a.HorizontalFlip(p=1), a.VerticalFlip(p=1)],
    "turn": lambda a: [a.Affine(rotate=(-180, 180), scale=(0.7, 1.3), p=1)],
    "quarter turn": lambda a: [a.RandomRotate90(p=1)],
    "safe crop": lambda a: [a.RandomSizedBBoxSafeCrop(HEIGHT, WIDTH, p=1)],
    "crop and pad": lambda a: [a.Crop(70, 0, 192, 128), a.PadIfNeeded(HEIGHT, WIDTH)],
    "reflected border": lambda a: [
        a.Affine(translate_px={"x": 100, "y": 0}, border_mode=cv2.BORDER_REFLECT, p=1)
    ],
}


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("albumentations")


def sample(**kinds):
    """A red bar with a white eye and a yellow one, and a blue crowd."""
    rgb = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    rgb[inside(BAR, WIDTH, HEIGHT)] = 255, 0, 0
    rgb[70:110, 130:170] = 0, 0, 255
    for (x, y, _), colour in zip(
        EYES[0].astype(int), [(255, 255, 255), (255, 255, 0)], strict=False
    ):
        rgb[y - 3 : y + 4, x - 3 : x + 4] = colour
    bar = source_image(WIDTH, HEIGHT, [(44, 40, 110, 78)], **kinds).labels
    crowd = source_image(WIDTH, HEIGHT, [CROWD], classes=[1], ignore=[True]).labels
    return rgb, bar.join([bar, crowd])


def transformed(transforms, seed, rgb, labels, flips=(False, False)):
    saved = json.dumps(user_pipeline.description(transforms))
    return spatial.transformed(UserPipeline(saved, seed, flips, (1, 0, 2)), rgb, labels)


def assert_same_area(painted, labelled, slack=1):
    kernel = np.ones((2 * slack + 1,) * 2, np.uint8)
    for one, other in ((painted, labelled), (labelled, painted)):
        assert not (one & ~cv2.dilate(other.astype(np.uint8), kernel).astype(bool)).any()


def union(outlines):
    return np.any([np.zeros((HEIGHT, WIDTH)), *(inside(o, WIDTH, HEIGHT) for o in outlines)], 0)


@pytest.mark.parametrize("name", PIPELINES)
def test_polygons_keypoints_and_ignore_regions_follow_the_paint(library, name):
    for seed in range(4):
        given = sample(polygons=((BAR,),), keypoints=EYES)
        rgb, labels = transformed(PIPELINES[name](library), seed, *given)
        objects, regions = labels.take(~labels.ignore), labels.take(labels.ignore)
        assert rgb.shape == (HEIGHT, WIDTH, 3)
        assert_same_area(rgb[..., 0] > 190, union(p for each in objects.polygons for p in each), 2)
        squares = regions.boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
        assert_same_area((rgb[..., 2] > 128) & (rgb[..., 0] < 100), union(squares))
        assert set(regions.classes.tolist()) <= {1}
        for x, y, visibility in objects.keypoints.reshape(-1, 3):
            if visibility:
                assert tuple(rgb[int(y), int(x)]) == (255, 255, 255 if visibility == 2 else 0)
        assert objects.keypoints[:, :2, 2].any()
        assert not objects.keypoints[:, 2].any()


def test_keypoints_swap_on_each_reflection(library):
    def visibilities(name):
        _, labels = transformed(PIPELINES[name](library), 0, *sample(keypoints=EYES))
        return sorted(labels.keypoints[~labels.ignore, :2, 2].tolist())

    assert visibilities("flip") == [[1, 2]]
    assert visibilities("two flips") == [[2, 1]]
    assert visibilities("reflected border") == [[1, 2], [2, 0]]


@pytest.mark.parametrize("name", ["flip", "turn", "quarter turn"])
def test_an_oriented_box_follows_the_paint(library, name):
    rgb, labels = transformed(PIPELINES[name](library), 1, *sample(corners=BAR[None]))
    assert_same_area(rgb[..., 0] > 190, union(labels.corners[~labels.ignore]), 2)


def test_the_recipes_flip_follows_the_pipeline(library):
    rgb, labels = sample()
    crop = [library.Crop(0, 0, 96, 128), library.PadIfNeeded(HEIGHT, WIDTH, position="top_left")]
    plain, _ = transformed(crop, 0, rgb, labels)
    mirrored = replace(labels, boxes=np.abs((WIDTH, 0, WIDTH, 0) - labels.boxes[:, [2, 1, 0, 3]]))
    flipped, moved = transformed(crop, 0, rgb[:, ::-1].copy(), mirrored, (False, True))
    np.testing.assert_array_equal(flipped, plain[:, ::-1])
    np.testing.assert_allclose(moved.boxes, [(96, 40, 148, 78)], atol=1e-3)


def test_a_sample_that_would_lose_every_object_stays_as_it_was(library):
    rgb, labels = sample()
    after = transformed([library.Crop(150, 0, 192, 30)], 0, rgb, labels)
    assert (after[0] is rgb, after[1] is labels) == (True, True)


def test_stored_epochs_and_a_packs_workers_run_the_users_own_class(library, tmp_path):
    class Dark(library.ImageOnlyTransform):
        def apply(self, img, **params):
            return img // 2

    transforms = [
        library.RandomSizedBBoxSafeCrop(64, 64),
        library.Affine(scale=0.6, p=1),
        Dark(p=1),
    ]
    settings = NO_COLOUR_CHANGE["yolov5"] | {"albumentations": transforms, "mosaic": 0}
    source, options = write_source(tmp_path / "source", 4, 0), {"imgsz": 64, "workers": 0}
    prep.run(source, tmp_path / "epochs", epochs=1, settings=settings, **options)
    found = [(rgb, body["boxes"][0]) for _, rgb, body in stored_samples(tmp_path / "epochs")]
    pack = prep.run(source, tmp_path / "pack", defer="all", **options)
    with ShardLoader(pack.url, 4, workers=1, augment=settings) as loader:
        batch = next(iter(loader))
        for image, (x, y, w, h) in zip(
            batch.images, 64 * batch.targets[:, 2:].numpy(), strict=True
        ):
            box = x - w / 2, y - h / 2, x + w / 2, y + h / 2
            found.append((image.permute(1, 2, 0).numpy().copy(), box))
    assert len(found) == 8
    for rgb, box in found:
        rows, columns = np.nonzero(np.ptp(rgb, axis=2) > 64)
        extent = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        np.testing.assert_allclose(box, extent, atol=2)
        assert rgb.max() < 170
