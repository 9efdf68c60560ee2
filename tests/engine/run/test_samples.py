"""What a run stores, read back without prep."""

import hashlib
import json
import shutil
import tarfile

import cv2
import numpy as np
import pytest
from PIL import Image

import prep
from prep.errors import PrepError
from tests.shapes import NO_COLOUR_CHANGE, shard_files, stored_samples, write_source


def test_each_image_has_one_turn_in_each_epoch_in_a_fresh_order(pristine):
    orders = [
        tuple(a["sources"][0] for *_, a in stored_samples(pristine / "out", f"train/*{n}/*.tar"))
        for n in range(6)
    ]
    assert len(set(orders)) == 6
    for order in orders:
        assert sorted(order) == sorted(f"images/train/{n}.jpg" for n in range(12))


def test_pools_are_kept_for_four_epochs_and_then_dealt_again(pristine):
    pools = [
        {
            p
            for *_, a in stored_samples(pristine / "out", f"train/*{n}/*0.tar")
            for p in a["sources"]
        }
        for n in (0, 3, 4)
    ]
    assert [len(pool) for pool in pools] == [4, 4, 4]
    assert pools[0] == pools[1] != pools[2]


def test_an_index_describes_its_tar(pristine):
    keys = []
    for path in (pristine / "out").rglob("*.tar"):
        index, data = json.loads(path.with_suffix(".index.json").read_text()), path.read_bytes()
        assert (index["size"], index["sha256"]) == (len(data), hashlib.sha256(data).hexdigest())
        with tarfile.open(path) as archive:
            members = archive.getmembers()
        assert [(m.name, m.offset) for m in members[::2]] == [
            (f"{sample['key']}.jpg", sample["offset"]) for sample in index["samples"]
        ]
        assert {member.mtime for member in members} == {0}
        assert str(pristine).encode() not in data
        keys += [sample["key"] for sample in index["samples"]]
    assert len(keys) == len(set(keys)) == 6 * 12 + 3


@pytest.mark.parametrize("recipe", ["yolov5", "yolov4", "darknet"])
@pytest.mark.parametrize("lossless", [False, True])
def test_red_stays_red_and_under_its_own_class(run, out, recipe, lossless):
    run(2, recipe=recipe, lossless=lossless, imgsz=128, settings=NO_COLOUR_CHANGE[recipe])
    seen = set()
    for _, pixels, annotation in stored_samples(out, "**/*.tar"):
        assert pixels.shape == (annotation["height"], annotation["width"], 3)
        for (x1, y1, x2, y2), kind in zip(annotation["boxes"], annotation["classes"], strict=True):
            if min(x2 - x1, y2 - y1) > 12:
                seen.add(kind)
                middle = pixels[int(y1 + y2) // 2, int(x1 + x2) // 2]
                np.testing.assert_allclose(middle, [(255, 0, 0), (0, 0, 255)][kind], atol=30)
    assert seen == {0, 1}


def test_val_is_unaugmented_in_aspect_order_and_all_but_lossless(photos_like, out):
    source = photos_like("coco16-seg", 16)
    prep.run(source, out, epochs=1, val=source, workers=0)
    files = {path.name: path for path in source.rglob("*.jpg")}
    aspects, ratios = [], []
    for _, pixels, annotation in stored_samples(out, "val/*.tar"):
        original = Image.open(files[annotation["sources"][0].rpartition("/")[2]]).convert("RGB")
        assert (annotation["source_size"], max(pixels.shape)) == (list(original.size), 640)
        aspects.append(original.height / original.width)
        ratios.append(cv2.PSNR(pixels, cv2.resize(np.asarray(original), pixels.shape[1::-1])))
    assert (len(aspects), aspects) == (16, sorted(aspects))
    assert min(ratios) > 40


def test_rect_samples_are_unpadded_and_in_aspect_order(run, out):
    assert run(1, settings={"rect": True}).manifest.rect
    shapes = [pixels.shape[:2] for _, pixels, _ in stored_samples(out)]
    aspects = [height / width for height, width in shapes]
    assert {max(shape) for shape in shapes} == {64}
    assert aspects == sorted(aspects) != aspects[::-1]


def test_a_cfgs_size_and_random_reach_the_samples_and_the_manifest(run, out, tmp_path):
    (tmp_path / "a.cfg").write_text("[net]\nwidth=96\nheight=64\n[yolo]\nrandom=1\n")
    assert run(1, hyp=tmp_path / "a.cfg", imgsz=None).manifest.random_size
    assert {pixels.shape for _, pixels, _ in stored_samples(out)} == {(64, 96, 3)}


def test_single_cls_holds_in_both_splits(run, out):
    assert len(run(1, settings={"single_cls": True}).manifest.names) == 1
    assert {kind for *_, a in stored_samples(out, "**/*.tar") for kind in a["classes"]} == {0}


def test_quality_sets_the_size(run, tmp_path):
    low, high = (run(1, tmp_path / str(q), quality=q).status().bytes for q in (30, 98))
    assert high > 1.3 * low


def test_one_image_and_pools_of_backgrounds_give_valid_samples(tmp_path):
    source = write_source(tmp_path / "source", count=3, val=0)
    for number in (1, 2):
        (source.parent / f"labels/train/{number}.txt").write_text("")
    prep.run(source, tmp_path / "out", epochs=1, imgsz=64, shard_size=1, workers=0)
    samples = [annotation for *_, annotation in stored_samples(tmp_path / "out")]
    assert [len(set(each["sources"])) for each in samples] == [1, 1, 1]
    assert sorted(bool(each["boxes"]) for each in samples) == [False, False, True]


def test_a_users_pipeline_fires_each_transform_by_itself_and_repeatably(run, tmp_path):
    import albumentations

    halves = [albumentations.InvertImg(p=0.5), albumentations.ToGray(p=0.5)]
    albumentations.save(albumentations.Compose(halves), tmp_path / "pipeline.json")
    values = NO_COLOUR_CHANGE["yolov5"] | {"albumentations": str(tmp_path / "pipeline.json")}
    for name, settings in (("a", values), ("b", values), ("plain", NO_COLOUR_CHANGE["yolov5"])):
        run(4, tmp_path / name, lossless=True, settings=settings)
    pairs = zip(stored_samples(tmp_path / "a"), stored_samples(tmp_path / "plain"), strict=True)
    outcomes = {
        (ours[..., 1].mean() > 127 > plain[..., 1].mean(), np.ptp(ours, axis=2).max() == 0)
        for (_, ours, _), (_, plain, _) in pairs
    }
    assert len(outcomes) == 4
    assert shard_files(tmp_path / "a") == shard_files(tmp_path / "b")


def test_deferred_steps_are_left_out_and_handed_on(run, tmp_path):
    deferred = run(1, tmp_path / "a", defer="flip,hsv", settings={"hsv_s": 0.3}).manifest.deferred
    run(1, tmp_path / "b", settings=dict.fromkeys(("fliplr", "hsv_h", "hsv_s", "hsv_v"), 0))
    assert (deferred["fliplr"], deferred["hsv_s"]) == (0.5, 0.3)
    tar = "train/epoch-0000/shard-00000.tar"
    assert (tmp_path / "a" / tar).read_bytes() == (tmp_path / "b" / tar).read_bytes()


@pytest.mark.parametrize("options", [{"defer": "mosaic"}, {"defer": "hsv", "recipe": "yolov4"}])
def test_only_yolov5s_flips_and_hsv_can_be_deferred(run, options):
    with pytest.raises(PrepError, match="defer"):
        run(**options)


def test_a_dry_run_foretells_the_size_and_writes_nothing(run, out, capsys):
    run(dry_run=True)
    told = capsys.readouterr().out
    assert not out.exists()
    assert "75 samples" in told
    kilobytes = float(told.split("about ")[1].split(" KB")[0])
    assert kilobytes * 1000 == pytest.approx(run().status().bytes, rel=0.15)
    run(epochs=8, dry_run=True)
    assert "24 samples" in capsys.readouterr().out
    assert prep.open(out).manifest.epochs == 6


def test_a_run_that_cannot_fit_its_disk_says_so_before_it_renders(run, out, monkeypatch):
    usage = shutil.disk_usage(out.parent)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(PrepError, match=r"1\.0 MB free.*need about.*--evict"):
        run(epochs=100)
    assert shard_files(out) == {}
    assert run(epochs=2).status().state == "complete"


def test_a_range_of_scale_gives_the_samples_of_the_number_that_it_equals(run, out, expected):
    run(settings={"scale": [0.5, 1.5]})
    tars = {key: data for key, data in shard_files(out).items() if key.endswith(".tar")}
    assert tars
    assert tars.items() <= expected.items()
