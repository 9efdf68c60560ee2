import base64
import io
import struct
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from prep.images import decode
from prep.images.pillow import can_read_heif
from tests.sources.support import BOX, ROW, coco, pairs, picture, read, voc, voc_object, write

COLOUR = (200, 120, 40)
# 40×20 of that colour. The decoder's package cannot write one.
HEIF = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAXxtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAACJpbG9jAAAAAERAAAEAAQAAAAABoAABAAAAAAAAADYAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABo"
    "dmMxAAAAAA5waXRtAAAAAAABAAAA/GlwcnAAAADcaXBjbwAAAHVodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEA"
    "GEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQApQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbqrprm4CGgwIAAAAyAAAAD"
    "AIRiAAEABkQBwXPBiQAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAAChjbGFwAAAAKAAAAAEA"
    "AAAUAAAAAf///+gAAAAC////1AAAAAIAAAAQcGl4aQAAAAADCAgIAAAAGGlwbWEAAAAAAAAAAQABBYECAwWEAAAAPm1k"
    "YXQAAAAyKAGvBjIWZzSJIOW9wT///eU/2X3LWrNbJ64R+mPH5LeQkZ70X3sYUuU8dCD0nFO5zYA="
)


def saved(mode, kind):
    image, file = Image.new("RGB", (40, 20), COLOUR), io.BytesIO()
    (image.quantize() if mode == "P" else image.convert(mode)).save(file, kind, quality=98)
    return file.getvalue()


def sixteen_bit(colour):
    return cv2.imencode(".png", np.full((20, 40, len(colour)), colour[::-1], np.uint16) * 257)[1]


def noise():
    file = io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 255, (100, 200, 3), np.uint8)
    Image.fromarray(pixels).save(file, "JPEG")
    return file.getvalue()


def with_image(folder, data, name="a.jpg", **options):
    files = {f"images/{name}": data, "labels/a.txt": ROW} | pairs("b", row="")
    return read(write(folder, files), **options)


@pytest.mark.parametrize(
    ("name", "data", "colour"),
    [
        pytest.param("a.jpg", saved("L", "JPEG"), (135,) * 3, id="grey"),
        pytest.param("a.png", saved("P", "PNG"), COLOUR, id="palette"),
        pytest.param("a.png", saved("RGBA", "PNG"), COLOUR, id="RGBA"),
        pytest.param("a.jpeg", saved("CMYK", "JPEG"), COLOUR, id="CMYK"),
        pytest.param("a.png", bytes(sixteen_bit(COLOUR)), COLOUR, id="16-bit"),
        pytest.param("a.png", bytes(sixteen_bit((90,))), (90,) * 3, id="16-bit grey"),
        pytest.param("a.webp", saved("RGB", "WEBP"), COLOUR, id="WebP"),
        pytest.param("a.jp2", saved("RGB", "JPEG2000"), COLOUR, id="JPEG 2000"),
        pytest.param("a.heif", HEIF, COLOUR, id="HEIF"),
        pytest.param("a.bmp", saved("RGB", "BMP"), COLOUR, id="BMP"),
        pytest.param(
            "a.tif",
            bytes(cv2.imencode(".tif", np.full((20, 40, 3), COLOUR[::-1], np.uint8))[1]),
            COLOUR,
            id="TIFF",
        ),
        pytest.param("a.jpg", saved("RGB", "PNG"), COLOUR, id="PNG named jpg"),
        pytest.param(
            "a.jpg", saved("RGB", "JPEG") + b"\0trailer", COLOUR, id="bytes after the end"
        ),
    ],
)
def test_every_kind_of_image_becomes_8_bit_rgb(tmp_path, name, data, colour):
    found = with_image(tmp_path, data, name)
    assert (found.boxes, found.causes) == ([[16, 8, 24, 12]], [])
    pixels = decode(data)
    assert (pixels.shape, pixels.dtype) == ((20, 40, 3), np.uint8)
    assert np.abs(pixels.astype(int) - colour).max() <= 3


@pytest.mark.parametrize("orientation", range(9))
def test_exif_orientation_is_applied_and_counted(tmp_path, orientation):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.open(io.BytesIO(noise())).save(file, "JPEG", exif=exif, subsampling=0)
    found = with_image(tmp_path, file.getvalue())
    image, upright = found.catalog.train[0], ImageOps.exif_transpose(Image.open(file))
    assert (image.width, image.height) == upright.size
    assert found.boxes == [BOX if orientation < 5 else [40, 80, 60, 120]]
    assert found.report["exif"] == {"applied": orientation > 1, "ignored": 0}
    pixels = decode(file.getvalue(), orientation=image.orientation)
    assert np.abs(pixels.astype(int) - np.asarray(upright)).mean() < 2


@pytest.mark.parametrize(
    ("options", "orientation"),
    [
        ({"exif": "ignore"}, 1),
        ({"format": "darknet"}, 1),
        ({"format": "darknet", "exif": "apply"}, 6),
    ],
)
def test_darknet_ignores_exif_and_the_flag_overrides(tmp_path, options, orientation):
    found = with_image(tmp_path, picture(orientation=6), **options)
    assert found.catalog.train[0].orientation == orientation
    assert found.report["exif"]["ignored"] == (orientation == 1)


@pytest.mark.parametrize(("size", "orientation"), [((200, 100), 1), ((100, 200), 6), ((0, 0), 6)])
@pytest.mark.parametrize("name", ["set.json", "a.xml"])
def test_a_stated_size_decides_the_orientation(tmp_path, name, size, orientation):
    image = {"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}
    labels = coco([{}], [image]) if name == "set.json" else voc(voc_object(), size=size)
    found = read(write(tmp_path, {"a.jpg": picture(orientation=6), name: labels}))
    assert found.catalog.train[0].orientation == orientation


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(noise()[:4000], "truncated", id="cut JPEG"),
        pytest.param(saved("RGB", "BMP")[:900], "truncated", id="cut BMP"),
        pytest.param(b"<html>404</html>", "is not a JPEG", id="text"),
    ],
)
def test_an_unreadable_image_is_left_out_the_same_way_on_a_rerun(tmp_path, data, cause):
    found = with_image(tmp_path, data)
    assert found.catalog.train.paths == ["images/b.jpg"]
    assert cause in found.problem("unreadable-image")["message"]
    assert read(tmp_path, cache=found.cache).report == found.report


def test_a_jpeg_with_no_end_marker_is_read_and_not_mended(tmp_path):
    found = with_image(tmp_path, noise()[:-2])
    assert (found.boxes, found.causes) == ([BOX], ["no-end-marker"])
    assert (tmp_path / "images/a.jpg").read_bytes() == noise()[:-2]


def test_a_header_past_the_pixel_limit_is_refused_by_the_limit(tmp_path):
    size = struct.pack(">HH", 100, 200)
    found = with_image(tmp_path, picture().replace(size, struct.pack(">HH", 40000, 40000), 1))
    assert "175,000,000 pixels" in found.problem("unreadable-image")["message"]


def test_an_image_under_ten_pixels_is_left_out(tmp_path):
    assert with_image(tmp_path, picture(9, 50)).problem("tiny-image")["file"] == "images/a.jpg"


def test_heif_names_its_decoder_and_is_read_once_that_is_installed(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pi_heif", None)
        patch.delitem(Image.OPEN, "HEIF", raising=False)
        can_read_heif.cache_clear()
        before = with_image(tmp_path, HEIF, "a.heic")
    can_read_heif.cache_clear()
    assert "pip install pi-heif" in before.problem("unreadable-image")["message"]
    assert read(tmp_path, cache=before.cache).boxes == [[16, 8, 24, 12]]
