"""The recipes against figures that were measured on the original loaders."""

import pytest

from prep.samples.source_images import ImageCache
from tests.recipes.originals import CASES, EPOCHS, departures, measure, painted
from tests.shapes import scanned, spec_for


@pytest.fixture(scope="module")
def coco128(real_data):
    return scanned(real_data("coco128") / "coco128.yaml"), ImageCache()


def samples(spec, catalog, cache, with_backgrounds):
    pool = [image for image in list(catalog.train) if with_backgrounds or len(image.labels)]
    sources = cache.load(spec, catalog.roots, dict(enumerate(pool)))
    for epoch in range(EPOCHS):
        for position in range(len(pool)):
            composition = spec.compose(pool, position, epoch, position)
            pixels = painted(composition.scene, sources)
            yield pixels, composition.labels.boxes / spec.settings.width


@pytest.mark.parametrize("name", CASES)
def test_samples_are_distributed_as_the_original_loaders(coco128, name):
    case, (catalog, cache) = CASES[name], coco128
    spec = spec_for(catalog, case.recipe, case.imgsz, **case.settings)
    ours = measure(samples(spec, catalog, cache, with_backgrounds=name != "yolov4"))
    for theirs in case.runs:
        assert departures(ours, theirs) == {}
