"""Every picture of a new dataset is `cv2.resize` of the whole image, and older datasets go on."""

import io
import json
import shutil
import tarfile

import cv2
import numpy as np
import pytest
from PIL import Image

import prep
from prep.loader import ShardLoader
from tests.released.test_format_1 import RELEASED as FORMAT_1
from tests.released.test_format_2 import RELEASED as FORMAT_2
from tests.shapes import NO_COLOUR_CHANGE, shard_files, stored_samples

SIDE = 64
# Under these settings a train sample is only its image, resized.
UNCHANGED = NO_COLOUR_CHANGE["yolov5"] | dict.fromkeys(
    ("mosaic", "scale", "translate", "fliplr"), 0
)


def write_noise(folder, width, height, mode="RGB", cut=0):
    """A source of one noisy JPEG in each split: averaging changes noise beyond recognition."""
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", quality=95)
    data = file.getvalue()[: -cut or None]
    for split in ("train", "val"):
        for kind, name, body in (("images", "a.jpg", data), ("labels", "a.txt", b"0 .5 .5 .5 .5")):
            (folder / kind / split).mkdir(parents=True)
            (folder / kind / split / name).write_bytes(body)
    (folder / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [thing]\n")
    return folder / "data.yaml", data


def shrunk(data, *size):
    return cv2.resize(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB), size)


def run(source, out, **options):
    return prep.run(source, out, **{"epochs": 1, "imgsz": SIDE, "workers": 0} | options)


def first_batch(url, **options):
    with ShardLoader(url, 1, workers=0, **options) as loader:
        return next(iter(loader)).images[0].permute(1, 2, 0).numpy().copy()


def stored_val(folder):
    with tarfile.open(folder / "val/shard-00000.tar") as archive:
        return archive.extractfile(archive.getmembers()[0]).read()


@pytest.mark.parametrize("defer", ["none", "all"])
def test_train_and_val_are_opencvs_resize_of_the_whole_image(tmp_path, defer):
    source, data = write_noise(tmp_path / "source", 330, 330)
    out = run(source, tmp_path / "out", lossless=True, settings=UNCHANGED, defer=defer).url
    stored = list(stored_samples(out, "**/*.tar"))
    assert len(stored) == 2
    for _, pixels, _ in stored:
        np.testing.assert_array_equal(pixels, shrunk(data, SIDE, SIDE))
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert manifest["settings"]["shrink"] == "bilinear"


def test_a_pack_used_at_a_smaller_size_samples_its_whole_images(tmp_path):
    source, data = write_noise(tmp_path / "source", 320, 320)
    pack = run(source, tmp_path / "pack", imgsz=320, lossless=True, defer="all").url
    pixels = first_batch(pack, augment=UNCHANGED | {"imgsz": SIDE})
    np.testing.assert_array_equal(pixels, shrunk(data, SIDE, SIDE))


def test_tiles_larger_than_the_samples_are_shrunk_the_same_way(tmp_path):
    source, data = write_noise(tmp_path / "source", 320, 480)
    options = {"tile": 320, "tile_overlap": 0.5, "lossless": True, "settings": UNCHANGED}
    whole = shrunk(data, 320, 480)
    tiles = [cv2.resize(whole[top : top + 320], (SIDE, SIDE)) for top in (0, 160)]
    out = run(source, tmp_path / "out", **options).url
    stored = [*stored_samples(out), *stored_samples(out, "val/*.tar")]
    assert len(stored) == 4
    assert all(any(np.array_equal(pixels, tile) for tile in tiles) for _, pixels, _ in stored)


def test_a_stretched_image_loses_no_rows_on_its_way(tmp_path):
    source, data = write_noise(tmp_path / "source", 320, SIDE)
    settings = UNCHANGED | {"stretch": True}
    for defer in ("none", "all"):
        options = {"recipe": "ultralytics", "settings": settings | {"close_mosaic": 0}}
        out = run(source, tmp_path / defer, lossless=True, defer=defer, **options).url
        for split in ("train", "val"):
            np.testing.assert_array_equal(first_batch(out, split=split), shrunk(data, SIDE, SIDE))


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_val_jpeg_of_the_right_size_is_stored_byte_for_byte(tmp_path, mode):
    source, data = write_noise(tmp_path / "source", SIDE, 48, mode)
    pixels = first_batch(run(source, tmp_path / "out").url, split="val")
    assert stored_val(tmp_path / "out") == data
    np.testing.assert_array_equal(pixels[8:56, 16:80], shrunk(data, SIDE, 48))


@pytest.mark.parametrize("flaw", [{"mode": "CMYK"}, {"cut": 2}])
def test_a_val_jpeg_that_a_strict_decoder_refuses_is_encoded_again(tmp_path, flaw):
    source, data = write_noise(tmp_path / "source", SIDE, 48, **flaw)
    pixels = first_batch(run(source, tmp_path / "out").url, split="val")
    expected = Image.open(io.BytesIO(data + b"\xff\xd9")).convert("RGB")
    assert stored_val(tmp_path / "out") != data
    assert cv2.PSNR(pixels[8:56, 16:80], np.asarray(expected)) > 35


def test_the_manifest_records_the_pixel_range(tmp_path):
    source, _ = write_noise(tmp_path, SIDE, SIDE)
    for path in tmp_path.glob("images/*/a.jpg"):
        path.unlink()
        cv2.imwrite(str(path.with_suffix(".png")), np.full((SIDE, SIDE), 900, np.uint16))
    dataset = run(source, tmp_path.with_name("deep"), pixel_range=(0, 4095))
    assert dataset.manifest.pixel_range == [0, 4095]


@pytest.mark.parametrize("lost", ["val/*", "manifest.json"])
def test_a_released_dataset_is_completed_with_the_same_id_and_bytes(tmp_path, lost):
    dataset = shutil.copytree(FORMAT_2 / "pack", tmp_path / "dataset")
    released = json.loads((dataset / "manifest.json").read_text())
    tars = {key: data for key, data in shard_files(dataset).items() if key.endswith(".tar")}
    for path in (*dataset.glob(lost), *dataset.glob("train/*/shard-00001.*")):
        path.unlink()
    manifest = run(FORMAT_1 / "source", dataset, defer="all", shard_size=2).manifest
    assert (manifest.dataset_id, manifest.shrink) == (released["dataset_id"], "area")
    assert tars.items() <= shard_files(dataset).items()


def test_the_next_version_of_a_released_pack_is_all_bilinear_and_says_so(tmp_path, caplog):
    source, options = FORMAT_1 / "source", {"shard_size": 2, "epochs": 3}
    run(source, tmp_path / "next", like=FORMAT_2 / "pack", **options)
    run(source, tmp_path / "fresh", defer="all", **options)
    assert shard_files(tmp_path / "next") == shard_files(tmp_path / "fresh")
    assert "shrinks them bilinearly" in caplog.text


def test_a_dataset_made_from_a_released_pack_keeps_its_method_and_says_so(tmp_path, caplog):
    assert run(FORMAT_2 / "pack", tmp_path / "out").manifest.shrink == "area"
    assert "so this dataset does too" in caplog.text


def test_a_released_dataset_made_from_ultralytics_arguments_keeps_its_recipe(tmp_path):
    dataset = shutil.copytree(FORMAT_1 / "dataset", tmp_path / "dataset")
    (tmp_path / "args.yaml").write_text("task: detect\nmode: train\nhue_shift: false\n")
    options = {"hyp": tmp_path / "args.yaml", "epochs": 3, "shard_size": 2}
    assert run(FORMAT_1 / "source", dataset, **options).manifest.settings["recipe"] == "yolov5"
