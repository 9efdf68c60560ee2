"""What the samples from a pack are, and what they depend on."""

import json
from collections import Counter
from itertools import islice

import cv2
import numpy as np
import pytest

import prep
from prep.loader.reader import Reader
from prep.render import picture
from prep.render.colour import write_rgb
from prep.samples.pack.images import PackImage
from prep.samples.pack.plan import PackPlan
from prep.samples.spec import SampleSpec
from tests.packs import (
    GROUND,
    corners_of,
    epochs_of,
    loader_for,
    make_pack,
    samples_of,
    write_blocks,
)
from tests.recipes.originals import CASES, EPOCHS, departures, measure
from tests.shapes import NO_COLOUR_CHANGE

MIXED = {"mixup": 0.3, "cutmix": 0.3, "mosaic9": 0.2, "degrees": 10, "close_mosaic": 1}
NO_FILTER = {"min_box_side": 0, "max_box_aspect": 1e6, "min_box_area": 0, "min_polygon_area": 0}


def training(pack, ranks=1, state=None, epochs=3, **options):
    options = {"global_batch_size": 6, "epochs": 3, "augment": MIXED} | options
    batches = []
    for rank in range(ranks):
        loader = loader_for(pack, rank=rank, world_size=ranks, **options)
        if state:
            loader.load_state_dict(state)
        batches += epochs_of(loader, epochs)
    return samples_of(batches)


@pytest.fixture(scope="module")
def expected(pack):
    return training(pack)


def test_each_image_leads_once_an_epoch_in_a_fresh_order(pack, expected):
    assert list(expected) == [f"train-{e:04}-{p:08}" for e in range(3) for p in range(130)]
    paths = [path for path, *_ in expected.values()]
    orders = [paths[first : first + 130] for first in (0, 130, 260)]
    orders.append([path for path, *_ in training(pack, epochs=1, seed=1).values()])
    assert all(
        sorted(order) == sorted(f"images/train/{n}.jpg" for n in range(130)) for order in orders
    )
    assert len(set(map(tuple, orders))) == 4
    assert len({pixels for _, pixels, _ in expected.values()}) == 390


@pytest.mark.parametrize(
    "options",
    [
        {"ranks": 2},
        {"ranks": 3, "cache_bytes": 0},
        {"workers": 2},
        {"workers": 3, "cache_bytes": 0},
    ],
    ids=str,
)
def test_ranks_workers_and_the_cache_change_no_byte(pack, expected, options):
    assert training(pack, **options) == expected


@pytest.mark.parametrize(
    "options",
    [{"augment": {"rect": True}}, {"augment": {"image_weights": True}}, {"multi_scale": True}],
    ids=str,
)
def test_ranks_change_no_byte_under_other_orders_and_sizes(pack, options):
    assert training(pack, 3, epochs=1, **options) == training(pack, epochs=1, **options)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_resume_in_mid_epoch_changes_no_byte(pack, expected, ranks):
    with loader_for(pack, 6, epochs=3, augment=MIXED) as loader:
        loader.set_epoch(1)
        list(islice(loader, 5))
        state = json.loads(json.dumps(loader.state_dict()))
    rest = training(pack, ranks, state, epochs=2, seed=9, cache_bytes=0)
    assert rest == dict(list(expected.items())[160:])


def test_a_resume_with_another_batch_size_still_gives_each_image_once(pack):
    with loader_for(pack, 6) as loader:
        seen, state = list(islice(loader, 5)), loader.state_dict()
    with loader_for(pack, 7) as loader:
        loader.load_state_dict(state)
        seen += loader
    assert len({path for path, *_ in samples_of(seen).values()}) == 130


def test_other_settings_on_a_resume_are_named(pack):
    state = loader_for(pack, 6, augment={"degrees": 10}).state_dict()
    loader = loader_for(pack, 6, augment={"fliplr": 0})
    with pytest.raises(prep.PrepError, match=r"degrees was 10.0 and is now 0.0; fliplr was 0.5"):
        loader.load_state_dict(state)
    del state["settings"]
    loader.load_state_dict(state)


def test_a_resume_of_another_length_says_that_the_schedule_has_moved(pack, caplog):
    state = loader_for(pack, 6, epochs=300, augment={"close_mosaic": 10}).state_dict()
    loader_for(pack, 6, epochs=300, augment={"close_mosaic": 10}).load_state_dict(state)
    assert not caplog.text
    loader_for(pack, 6, augment={"close_mosaic": 10}).load_state_dict(state)
    assert "closes at epoch 90. When the state was saved, that was epoch 290" in caplog.text


@pytest.mark.parametrize("batch", [6, 64, 130])
def test_every_image_is_about_equally_often_a_partner(pack, batch):
    manifest = prep.open(pack).manifest
    plan = PackPlan(SampleSpec.stored_in(manifest), manifest, None, global_batch=batch, seed=0)
    counts = Counter()
    for epoch in range(100):
        order = plan.order(epoch)
        for position in range(130):
            counts.update(list(plan.images(epoch, order, position))[1:])
    assert (len(counts), counts.total()) == (130, 3 * 130 * 100)
    assert 300 - 5 * 300**0.5 < min(counts.values()) <= max(counts.values()) < 300 + 5 * 300**0.5


def test_each_of_eight_ranks_reads_and_decodes_about_one_image_a_sample(tmp_path, monkeypatch):
    pack = make_pack(tmp_path, count=1600, val=0, side=24, imgsz=32)
    work, read, decode = Counter(), Reader.read, PackImage._decode

    def counted_read(reader, request):
        work["read"] += len(request.positions)
        return read(reader, request)

    def counted_decode(image):
        work["decoded"] += 1
        return decode(image)

    monkeypatch.setattr(Reader, "read", counted_read)
    monkeypatch.setattr(PackImage, "_decode", counted_decode)
    for rank in range(8):
        work.clear()
        loader = loader_for(pack, 2, rank=rank, world_size=8, epochs=1, cache_bytes=0)
        assert len(epochs_of(loader, 1)) == 100
        assert 200 <= work["decoded"] <= work["read"] <= 1.25 * 200


def assert_boxes_fit_blocks(batch):
    for number, image in enumerate(batch.images):
        white = (image.float().mean(0) > (GROUND + 255) / 2).numpy()
        drawn = np.zeros_like(white)
        for x1, y1, x2, y2 in corners_of(batch, number):
            inside = (
                slice(round(y1 + 1), max(round(y2 - 1), 0)),
                slice(round(x1 + 1), max(round(x2 - 1), 0)),
            )
            assert white[inside].all()
            drawn[max(round(y1 - 1), 0) : round(y2 + 1), max(round(x1 - 1), 0) : round(x2 + 1)] = (
                True
            )
        stray = (white & ~drawn).astype(np.uint8)
        # A recipe drops slivers of under a pixel.
        assert not cv2.erode(stray, np.ones((2, 2)), borderValue=0).any()


@pytest.mark.parametrize(
    ("recipe", "augment", "options"),
    [
        ("yolov5", {"flipud": 0.5}, {}),
        ("yolov5", {"imgsz": 96}, {"multi_scale": True}),
        ("yolov5", {"rect": True}, {}),
        ("yolov5", {}, {"quad": True}),
        ("yolov5", {"imgsz": 96}, {"split": "val"}),
        ("yolov4", {}, {}),
        ("yolov4", {"imgsz": 96}, {"split": "val"}),
        ("darknet", {"random": False}, {}),
    ],
)
def test_labels_lie_within_a_pixel_of_the_paint(tmp_path, recipe, augment, options):
    source = write_blocks(tmp_path / "source", "1 0.5 0.5 0.4 0.4\n")
    prep.run(source, tmp_path / "pack", defer="all", recipe=recipe, imgsz=128, workers=0)
    augment = augment | NO_COLOUR_CHANGE[recipe] | (NO_FILTER if recipe == "yolov5" else {})
    batches = epochs_of(loader_for(tmp_path / "pack", 8, augment=augment, **options), 3)
    assert sum(len(batch.targets) for batch in batches) > 30
    for batch in batches:
        assert_boxes_fit_blocks(batch)


def test_polygons_and_keypoints_follow_their_objects(tmp_path):
    outline = write_blocks(tmp_path / "outline", "0 0.3 0.3 0.7 0.3 0.7 0.7 0.5 0.7 0.3 0.7\n")
    header = "kpt_shape: [2, 3]\nflip_idx: [1, 0]\n"
    points = write_blocks(
        tmp_path / "points", "0 0.5 0.5 0.4 0.4 0.4 0.5 2 0.6 0.5 2\n", 24, header
    )
    augment = {"degrees": 30} | NO_COLOUR_CHANGE["yolov5"]
    batches = []
    for source in (outline, points):
        url = prep.run(source, f"{source.parent}-pack", defer="all", imgsz=128, workers=0).url
        batches += epochs_of(loader_for(url, 24, augment=augment), 1)
    outlined, pointed = batches
    for target, parts in zip(outlined.targets, outlined.polygons, strict=True):
        spans = np.ptp(np.concatenate(parts), axis=0)
        assert spans == pytest.approx(target[4:].numpy(), abs=1e-3)
    whole = (pointed.keypoints[..., 2] > 0).all(1)
    assert whole.sum() > 20
    for target, (left, right) in zip(pointed.targets[whole], pointed.keypoints[whole], strict=True):
        assert left[0] < right[0]  # whether it was mirrored or not
        assert pointed.images[int(target[0]), :, int(left[1] * 127), int(left[0] * 127)].min() > 200


@pytest.mark.parametrize("size", [(64, 48), (33, 17), (2, 2)])
def test_the_one_pass_conversion_to_rgb_agrees_with_opencvs(size):
    rgb = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    rgb[: size[1] // 2, : size[0] // 2] = 0, 0, 255
    planes, ours = picture.from_rgb(rgb, planar=True), np.empty_like(rgb)
    write_rgb(planes, ours)
    difference = ours.astype(int) - picture.to_rgb(planes)
    assert np.abs(difference).max() <= 2
    assert abs(difference.mean()) < 0.5


@pytest.mark.parametrize("name", CASES)
def test_samples_are_distributed_as_the_original_loaders(real_data, tmp_path, name):
    case, source = CASES[name], real_data("coco128")
    images = sorted(source.glob("images/*/*.jpg"))
    if name == "yolov4":  # its original cannot read an image with no box
        images = [
            path for path in images if (source / f"labels/train2017/{path.stem}.txt").exists()
        ]
    (tmp_path / "source").mkdir()
    (tmp_path / "source/train.txt").write_text("".join(f"{path}\n" for path in images))
    (tmp_path / "source/data.yaml").write_text("train: train.txt\nnc: 80\n")
    options = {"recipe": case.recipe, "imgsz": case.imgsz, "defer": "all", "workers": 0}
    url = prep.run(tmp_path / "source/data.yaml", tmp_path / "pack", **options).url
    # Without mosaic few boxes touch an edge, and their share varies by 2.5% over `EPOCHS`.
    epochs = EPOCHS * (2 if name == "no_mosaic" else 1)
    with loader_for(url, 16, augment=case.settings, random_size=False) as loader:
        ours = measure(
            (image.permute(1, 2, 0).numpy(), corners_of(batch, number) / case.imgsz)
            for _ in range(epochs)
            for batch in loader
            for number, image in enumerate(batch.images)
        )
    for theirs in case.runs:
        assert departures(ours, theirs) == {}
