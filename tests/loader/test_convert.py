"""The caller's own conversion of labels, and the memory format of images."""

import os

import numpy as np
import pytest
import torch

import prep
from tests.loader.datasets import LABELLED, build, marked_sample
from tests.packs import epochs_of, loader_for, write_blocks


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    build(folder / "stored", marked_sample, **LABELLED)
    source = write_blocks(folder / "source", "0 0.3 0.3 0.7 0.3 0.7 0.7 0.3 0.7\n", 17)
    prep.run(source, folder / "pack", defer="all", imgsz=64, workers=0)
    return folder


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("stored", {}),
        ("stored", {"multi_scale": True}),
        ("stored", {"split": "val"}),
        ("pack", {"workers": 2}),
        ("pack", {"multi_scale": True, "quad": True}),
    ],
    ids=str,
)
def test_convert_sees_the_batchs_labels_and_channels_first_holds_the_same_pixels(
    datasets, kind, options
):
    def convert(labels):
        points = [sum(map(len, parts)) for parts in labels.polygons]
        images = [(image, os.getpid()) for image in labels.images]
        return {"targets": labels.targets, "points": np.array(points, int), "images": images}

    plain = epochs_of(loader_for(datasets / kind, 8, **options | {"workers": 0}), 1)
    own = {"convert": convert, "polygons": False, "memory_format": torch.contiguous_format}
    ours = epochs_of(loader_for(datasets / kind, 8, **options | own), 1)
    for batch, expected in zip(ours, plain, strict=True):
        assert batch.images.is_contiguous()
        assert batch.images.equal(expected.images)
        assert batch.polygons is None
        assert batch.converted["targets"].equal(expected.targets)
        assert batch.converted["points"].tolist() == [sum(map(len, p)) for p in expected.polygons]
        images, processes = zip(*batch.converted["images"], strict=True)
        assert images == tuple(range(len(batch.images)))
        assert (os.getpid() in processes) == ("workers" not in options)
        assert batch.counts == [int((batch.targets[:, 0] == image).sum()) for image in images]
