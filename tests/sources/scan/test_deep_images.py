"""Images of more than 8 bits, and JPEGs that end early."""

import io
import os

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from prep.errors import PrepError
from prep.images import decode
from tests.sources.support import ROW, pairs, read, write


def scene(kind, dark, bright, bands=0):
    """An object on its background. In colour it is yellow."""
    values = np.full((48, 64), dark, np.float64)
    values[12:36, 16:48] = bright
    if bands:
        values = np.stack([values, values, np.full_like(values, dark), values][:bands], axis=2)
    return values.astype(kind)


def png(values):
    return bytes(cv2.imencode(".png", values[..., ::-1] if values.ndim == 3 else values)[1])


def tiff(values, **options):
    return bytes(imagecodecs.tiff_encode(np.ascontiguousarray(values), **options))


def pillows_tiff(values, tags):
    file = io.BytesIO()
    Image.fromarray(values).save(file, "TIFF", tiffinfo=tags)
    return file.getvalue()


def scanned(folder, *files, **options):
    for number, data in enumerate(files):
        write(folder, {f"images/{number}.tif": data, f"labels/{number}.txt": ROW})
    found = read(folder, **options)
    pictures = [image.decode((folder / image.path).read_bytes()) for image in found.catalog.train]
    return found, pictures


GREY, YELLOW = [255, 255, 255], [255, 255, 0]
TWELVE_BITS = scene("u2", 0, 4095, 3)
PLANES = {"photometric": "rgb", "planarconfig": "separate"}
FILES = {
    "12-bit PNG": (png(scene("u2", 0, 4095)), GREY),
    "12-bit colour PNG": (png(TWELVE_BITS), YELLOW),
    "12-bit colour PPM": (bytes(cv2.imencode(".ppm", TWELVE_BITS[..., ::-1])[1]), YELLOW),
    "thermal": (png(scene("u2", 29_000, 31_000)), GREY),
    "signed": (tiff(scene("i2", -1000, 3000)), GREY),
    "32-bit": (tiff(scene("u4", 0, 2**32 - 1)), GREY),
    "float": (tiff(scene("f4", 0, 1)), GREY),
    "half float": (tiff(scene("f2", 0, 1, 3), photometric="rgb"), YELLOW),
    "big-endian float": (tiff(scene("f4", 0, 1), byteorder=">", compression="lzw"), GREY),
    "planes": (tiff(np.moveaxis(TWELVE_BITS, 2, 0), **PLANES), YELLOW),
    "four bands": (tiff(scene("u2", 0, 4095, 4), photometric="rgb"), YELLOW),
}


@pytest.mark.parametrize("name", FILES)
def test_a_deep_image_goes_from_black_to_white(tmp_path, name):
    data, colour = FILES[name]
    found, [picture] = scanned(tmp_path, data)
    assert (picture[0, 0].tolist(), picture[20, 30].tolist()) == ([0, 0, 0], colour)
    assert found.causes == ["pixel-range"]
    assert read(tmp_path, cache=found.cache).catalog.digest() == found.catalog.digest()


def test_one_range_serves_the_whole_source(tmp_path):
    found, pictures = scanned(tmp_path, png(scene("u2", 0, 4095)), png(scene("u2", 0, 819)))
    assert [picture[20, 30, 0] for picture in pictures] == [255, 51]
    assert found.report["pixel_range"] == [0, 4095]


def test_the_flag_overrides_the_range(tmp_path):
    found, [picture] = scanned(tmp_path, png(scene("u2", 100, 600)), pixel_range=(0, 1020))
    assert (picture[0, 0, 0], picture[20, 30, 0]) == (25, 150)
    assert "0 to 1020 is mapped" in found.problem("pixel-range")["message"]


@pytest.mark.parametrize("given", [(5, 5), (1,), "04", (0, float("nan"))])
def test_a_range_that_is_none_is_refused(given):
    with pytest.raises(PrepError, match="--pixel-range"):
        read("demo", pixel_range=given)


def test_files_that_fill_16_bits_keep_their_upper_byte(tmp_path):
    found, [picture] = scanned(tmp_path, png(scene("u2", 0x01FF, 0xF0FF)))
    assert (picture[0, 0, 0], picture[20, 30, 0], found.causes) == (0x01, 0xF0, [])


def test_files_that_reach_the_15th_bit_keep_their_upper_byte_with_a_note(tmp_path):
    found, [picture] = scanned(tmp_path, png(scene("u2", 0, 0x50FF)))
    assert picture[20, 30, 0] == 0x50
    assert "0 to 65535 is mapped" in found.problem("pixel-range")["message"]


@pytest.mark.parametrize(
    ("kind", "white", "missing", "tags"),
    [("f4", 1, np.nan, {}), ("f4", 1, -9999, {}), ("u2", 4095, 65535, {42113: "65535"})],
)
def test_missing_pixels_do_not_set_the_range(tmp_path, kind, white, missing, tags):
    values = scene(kind, 0, white)
    values[40:] = missing
    assert scanned(tmp_path, pillows_tiff(values, tags))[0].report["pixel_range"] == [0, white]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_deep_tiff_is_turned_as_pillow_turns_it(orientation):
    values = np.arange(200, dtype=np.uint16).reshape(10, 20)
    data = pillows_tiff(values, {274: orientation})
    image = Image.fromarray(values.astype(np.uint8))
    image.getexif()[274] = orientation
    upright = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(decode(data, pixel_range=(0, 255))[..., 0], upright)


def test_a_multispectral_image_is_left_out_by_name(tmp_path):
    data = tiff(np.zeros((20, 20, 8), np.uint16), photometric="rgb")
    found, _ = scanned(tmp_path, data, png(TWELVE_BITS))
    assert "8 bands" in found.problem("unreadable-image")["message"]


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 4}, {"subsampling": 0}])
@pytest.mark.parametrize(("lost", "cause"), [(0.003, "short-jpeg"), (0.03, "unreadable-image")])
def test_a_jpeg_is_kept_if_under_a_hundredth_is_lost(tmp_path, options, lost, cause):
    file = io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 255, (480, 640, 3), np.uint8)
    Image.fromarray(noise).save(file, "JPEG", **options)
    data = file.getvalue()
    found = read(
        write(tmp_path, pairs("a", "b") | {"images/a.jpg": data[: -int(lost * len(data))]})
    )
    assert (found.causes, len(found.catalog.train)) == ([cause], 1 + (cause == "short-jpeg"))


def test_a_huge_file_is_refused_unread(tmp_path):
    os.truncate(write(tmp_path, pairs("a", "b")) / "images/a.jpg", 5 * 10**9)  # sparse
    assert "limit of 1,500,000,000 bytes" in read(tmp_path).problem("unreadable-image")["message"]


def test_a_git_lfs_pointer_is_named(tmp_path):
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
    found = read(write(tmp_path, pairs("a", "b") | {"images/a.jpg": pointer}))
    assert "git lfs pull" in found.problem("unreadable-image")["message"]
