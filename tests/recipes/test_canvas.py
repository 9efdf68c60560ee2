"""Samples that are not square."""

import json

import numpy as np
import pytest
from PIL import Image

import prep
from prep.catalog import ImageTable
from prep.loader import ShardLoader
from prep.recipes.canvas import suggested_size
from prep.recipes.resolve import resolve
from tests.shapes import catalog_of, source_image, spec_for, stored_samples, write_source
from tests.support import prep_command

STILL = {"scale": 0, "translate": 0, "fliplr": 0}


@pytest.mark.parametrize("imgsz", [(384, 640), [384, 640], "384,640", "[380, 640]"])
def test_imgsz_takes_the_height_and_then_the_width(imgsz):
    _, settings = resolve("ultralytics", None, {}, imgsz, lambda message: None)
    assert (settings.width, settings.height) == (640, 384)


@pytest.mark.parametrize("imgsz", ["640x384", (1, 2, 3), 0, []])
def test_another_imgsz_says_what_would_do(imgsz):
    with pytest.raises(prep.PrepError, match="as in 384,640"):
        resolve(None, None, {}, imgsz, lambda message: None)


@pytest.mark.parametrize("recipe", ["yolov5", "ultralytics"])
@pytest.mark.parametrize("size", [(96, 320), (320, 96)])
@pytest.mark.parametrize("values", [{}, {"mosaic": 0}, {"mosaic9": 1}, {"cutmix": 1, "mixup": 1}])
def test_objects_keep_their_size_at_the_long_side_and_all_are_seen(recipe, size, values):
    shapes = [(640, 360), (360, 640), (640, 640)]
    # Squares of 20 px, in a corner and in the middle of each image.
    pool = [
        source_image(w, h, [(4, 4, 24, 24), (w // 2, h // 2, w // 2 + 20, h // 2 + 20)], classes=c)
        for (w, h), c in zip(shapes, ([0, 1], [2, 3], [4, 5]), strict=True)
    ]
    plan = {"epochs": 20}
    spec = spec_for(catalog_of(pool), recipe, size, plan=plan, **STILL | values)
    made = [spec.compose(pool, n % 3, 0, n) for n in range(150)]
    assert {(each.scene.height, each.scene.width) for each in made} == {size}
    labels = made[0].labels.join([each.labels for each in made])
    sides = labels.boxes[:, 2:] - labels.boxes[:, :2]
    assert sides.max() == pytest.approx(10)
    is_whole = np.isclose(sides, 10).all(axis=1)
    assert is_whole.mean() > 0.6
    assert {1, 3, 5} <= set(labels.classes[is_whole].tolist())


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(1920, 1080)] * 19 + [(500, 500)], (640, 384)),
        ([(1080, 1920)], (384, 640)),
        ([(640, 480)], (640, 480)),
        ([(640, 500)], None),
        ([(1920, 1080)] * 3 + [(1080, 1920)], None),
    ],
)
def test_a_size_is_suggested_where_it_saves_a_quarter(shapes, expected):
    assert suggested_size(ImageTable.of(source_image(*each) for each in shapes), 640) == expected


def test_check_advises_a_size_that_a_run_and_a_square_pack_then_serve(tmp_path):
    source = write_source(tmp_path / "source", 4, 2)
    for path in source.parent.glob("images/*/*.jpg"):
        Image.open(path).resize((160, 80)).save(path)
    advice = json.loads(prep_command("check", source, "--imgsz", 128, "--json").stdout)
    assert "--imgsz 64,128 shows objects at the same size with 50% fewer" in advice["size_advice"]

    prep.run(source, tmp_path / "epochs", epochs=1, imgsz=(64, 128), workers=0)
    assert {rgb.shape for _, rgb, _ in stored_samples(tmp_path / "epochs", "**/*.tar")} == {
        (64, 128, 3)
    }

    pack = prep.run(source, tmp_path / "pack", defer="all", imgsz=256, workers=0)
    options = {"workers": 0, "augment": {"imgsz": (64, 128)}}
    with ShardLoader(pack.url, 2, split="val", **options) as loader:
        np.testing.assert_allclose(next(iter(loader)).scales, 0.8)
    with ShardLoader(pack.url, 1, multi_scale=True, epochs=5, **options) as loader:
        shapes = {tuple(batch.images.shape[2:]) for _ in range(5) for batch in loader}
    assert {(32, 64), (64, 128), (96, 192)} & shapes
    assert all(height == -(-width // 64) * 32 for height, width in shapes)
