"""The ultralytics recipe against Ultralytics' own dataset."""

from itertools import islice

import cv2
import numpy as np
import pytest

import prep
from prep import PrepError
from prep.recipes.resolve import resolve
from prep.samples.source_images import ImageCache
from tests.recipes.originals import departures, measure, painted
from tests.recipes.ultralytics_original import CASES, HUE_CASES, HUES, hue_spread, write_flat_source
from tests.shapes import scanned, spec_for, stored_samples, write_source


def samples(source, settings, recipe="ultralytics"):
    catalog, settings = scanned(source), dict(settings)
    spec = spec_for(catalog, recipe, settings.pop("imgsz"), close_mosaic=0, **settings)
    pool = list(catalog.train)
    images = ImageCache().load(spec, catalog.roots, dict(enumerate(pool)))
    for turn in range(1_000_000):
        epoch, position = divmod(turn, len(pool))
        composition = spec.compose(pool, position, epoch, position)
        assert len(composition.context.sources) <= 1 + spec.most_partners(epoch)
        pixels = painted(composition.scene, images)
        yield pixels, composition.labels.boxes / spec.settings.width


@pytest.mark.parametrize("name", CASES)
def test_samples_are_distributed_as_ultralytics_own(real_data, name):
    case = CASES[name]
    source = real_data(case.data) / ("coco128.yaml" if case.data == "coco128" else "")
    count = 6400 if name == "paste_flip" else 3072  # 16 images, half in mosaics: the noisiest
    assert departures(measure(islice(samples(source, case.settings), count)), case.figures) == {}


@pytest.mark.parametrize(("settings", "theirs"), HUE_CASES)
def test_hue_spreads_as_in_ultralytics_whatever_the_colour(tmp_path, settings, theirs):
    for hue, expected in zip(HUES, theirs, strict=True):
        source = write_flat_source(tmp_path / str(hue), hue)
        assert hue_spread(islice(samples(source, settings), 1000), hue) == pytest.approx(
            expected, rel=0.07
        )
    multiplied = samples(tmp_path / f"{HUES[0]}/data.yaml", settings, "yolov5")
    assert hue_spread(islice(multiplied, 200), HUES[0]) < 0.7 * theirs[0]


def test_a_wrong_paste_mode_is_refused():
    with pytest.raises(PrepError, match="copy_paste_mode cannot be 'mirror'"):
        resolve("ultralytics", None, {"copy_paste_mode": "mirror"}, None, print)


@pytest.mark.parametrize(
    "options", [{}, {"recipe": "ultralytics", "settings": {"close_mosaic": 0}}, {"oriented": True}]
)
def test_val_is_shrunk_as_the_original_shrinks_it_also_in_a_next_version(tmp_path, options):
    source = write_source(tmp_path / "source", count=2, val=1, side=96)
    [path] = source.parent.glob("images/val/*")
    noise = np.random.default_rng(0).integers(0, 256, (120, 120, 3), np.uint8)
    cv2.imwrite(str(path), noise)
    expected = cv2.resize(cv2.imread(str(path)), (64, 64))[..., ::-1]
    prep.run(source, tmp_path / "first", epochs=1, imgsz=64, lossless=True, workers=0)
    prep.run(like=tmp_path / "first", out=tmp_path / "next", workers=0, **options)
    [(_, pixels, _)] = stored_samples(tmp_path / "next", "val/*.tar")
    assert np.abs(pixels.astype(int) - expected).max() <= 1
