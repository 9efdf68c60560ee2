"""Large frames are converted strip by strip, and decoded one at a time."""

import io
import threading

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image

from prep import images
from prep.images import depth
from prep.sources.scan import task
from tests.frames import write_frames
from tests.sources.discover.test_buckets import upload
from tests.sources.support import read

WIDTH, HEIGHT = 70, 50


@pytest.fixture(autouse=True)
def _short_strips(monkeypatch):
    monkeypatch.setattr("prep.images.pillow._STRIP_PIXELS", 3 * WIDTH)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("mode", ["1", "L", "P", "LA", "RGB", "RGBA"])
def test_strips_make_up_the_whole_picture(mode):
    noise = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    image = Image.fromarray(noise).convert(mode)
    np.testing.assert_array_equal(images.decode(saved(image, "PNG")), image.convert("RGB"))


def test_the_span_of_strips_is_that_of_the_whole():
    values = np.random.default_rng(0).normal(size=(HEIGHT, WIDTH)).astype(np.float32)
    values[:9], values[20, :30] = -9999, np.nan
    real = np.sort(values[values > -9999])
    span = images.probe(saved(Image.fromarray(values), "TIFF")).span
    assert (span.low, span.high) == (real[6], real[-7])


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (6, -1)])
@pytest.mark.parametrize("bands", [1, 3])
def test_windows_of_a_deep_frame(orientation, turns, bands):
    levels = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, bands), np.uint16)
    data = bytes(cv2.imencode(".png", 1000 + 4 * levels[..., ::-1])[1])
    upright = np.rot90(np.broadcast_to(levels, (HEIGHT, WIDTH, 3)), turns)
    windows = [(0, 0, 32, 32), (11, 17, 43, 49)]
    cut = images.decode_windows(data, windows, orientation=orientation, pixel_range=(1000, 2020))
    for (x1, y1, x2, y2), rgb in zip(windows, cut, strict=True):
        np.testing.assert_array_equal(rgb, upright[y1:y2, x1:x2])


@pytest.mark.parametrize("kind", ["u2", "i2", "f4"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_an_uncompressed_deep_tiff_is_read_in_place(kind, order, planes):
    values = np.random.default_rng(0).integers(-999, 999, (HEIGHT, WIDTH, 3)).astype(kind)
    stored = np.moveaxis(values, 2, 0).copy() if planes == "separate" else values.copy()
    layout = {"photometric": "rgb", "planarconfig": planes, "byteorder": order, "rowsperstrip": 7}
    data = bytes(imagecodecs.tiff_encode(stored, **layout))
    found = depth.deep_values(data)
    np.testing.assert_array_equal(found, values)
    assert np.shares_memory(found, np.frombuffer(data, np.uint8))
    assert images.probe(data).span[:2] == tuple(np.sort(values, axis=None)[[6, -7]])


@pytest.mark.parametrize("bands", [3, 4])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_planes_that_fill_16_bits_keep_their_upper_8(bands, compression):
    planes = np.random.default_rng(0).integers(0, 65536, (bands, HEIGHT, WIDTH), np.uint16)
    layout = {"photometric": "rgb", "planarconfig": "separate", "compression": compression}
    data = bytes(imagecodecs.tiff_encode(planes, **layout))
    expected = np.moveaxis(planes[:3], 0, 2) // 256
    np.testing.assert_array_equal(images.decode(data), expected)
    [window] = images.decode_windows(data, [(3, 5, 40, 41)])
    np.testing.assert_array_equal(window, expected[5:41, 3:40])


@pytest.mark.parametrize("bands", [2, 3, 4])
def test_a_deep_png_loses_only_its_alpha_and_is_refused_when_cut(bands):
    values = np.random.default_rng(0).integers(0, 65536, (HEIGHT, WIDTH, bands), np.uint16)
    data = bytes(imagecodecs.png_encode(values))
    colours = values[..., :3] if bands > 2 else values[..., 0]
    np.testing.assert_array_equal(depth.deep_values(data), colours)
    with pytest.raises(images.UnreadableImageError, match="truncated"):
        images.probe(data[: len(data) // 2])


@pytest.mark.parametrize("large_file", [100, 1_000_000])
def test_a_buckets_frames_are_decoded_one_at_a_time(tmp_path, bucket, monkeypatch, large_file):
    write_frames(tmp_path, [(20, 30, 44, 50)], counts=[("train", 5)])
    local, threads = read(tmp_path), []

    def probe(data, **options):
        threads.append(threading.current_thread())
        return images.probe(data, **options)

    monkeypatch.setattr(task, "probe", probe)
    monkeypatch.setattr(task, "_LARGE_FILE", large_file)
    monkeypatch.setattr(task, "_READS_AHEAD", 2)
    assert read(upload(tmp_path, bucket)).catalog.digest() == local.catalog.digest()
    assert threads == [threading.current_thread()] * 5
