"""The ultralytics recipe against Ultralytics' own dataset."""

from itertools import islice

import pytest

from prep import PrepError
from prep.recipes.resolve import resolve
from prep.render.paint import paint
from prep.render.picture import to_rgb
from prep.samples.image_cache import ImageCache
from tests.recipes.originals import departures, measure
from tests.recipes.ultralytics_original import CASES, HUE_CASES, HUES, hue_spread, write_flat_source
from tests.shapes import scanned, spec_for


def samples(source, settings, recipe="ultralytics"):
    catalog, settings = scanned(source), dict(settings)
    spec = spec_for(catalog, recipe, settings.pop("imgsz"), close_mosaic=0, **settings)
    pool = list(catalog.train)
    images = ImageCache().load(spec, catalog.roots, dict(enumerate(pool)))
    for turn in range(1_000_000):
        epoch, position = divmod(turn, len(pool))
        composition = spec.compose(pool, position, epoch, position)
        assert len(composition.context.sources) <= 1 + spec.most_partners(epoch)
        pixels = to_rgb(paint(composition.scene, images, planar=True))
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
