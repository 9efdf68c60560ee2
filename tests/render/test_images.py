import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from prep import images


def smooth_picture(width, height):
    corners = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
    return cv2.resize(corners, (width, height), interpolation=cv2.INTER_CUBIC)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_as_pillow_applies_it(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(Image.fromarray(smooth_picture(96, 64)), "JPEG", quality=95, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    info = images.probe(data)
    assert (info.orientation, info.size(orientation)) == (orientation, expected.size)
    half = expected.width // 2, expected.height // 2
    pixels = images.decode(data, orientation=orientation, size=half)
    assert cv2.PSNR(pixels, np.asarray(expected.reduce(2))) > 32


@pytest.mark.parametrize("size", [(2001, 1503), (1283, 961), (700, 500)])
def test_a_reduced_decode_keeps_every_edge_in_place(size):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    x1, y1, x2, y2 = 101, 77, size[0] - 93, size[1] - 55
    pixels[y1:y2, x1:x2] = 255
    data = saved(Image.fromarray(pixels), "JPEG", quality=98)
    small = images.decode(data, size=(160, 120), method="reduced")
    across, down = small[60, :, 0] / 255, small[:, 80, 0] / 255
    edges = [
        80 - across[:80].sum(),
        60 - down[:60].sum(),
        80 + across[80:].sum(),
        60 + down[60:].sum(),
    ]
    assert small.shape == (120, 160, 3)
    expected = np.array([x1, y1, x2, y2]) * np.tile(np.divide((160, 120), size), 2)
    np.testing.assert_allclose(edges, expected, atol=0.25)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGB", "WEBP"),
        ("RGB", "BMP"),
        ("RGB", "TIFF"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("CMYK", "JPEG"),
        ("L", "JPEG"),
    ],
)
def test_every_kind_of_file_gives_rgb(mode, kind):
    image = Image.fromarray(smooth_picture(96, 64)).convert(mode)
    pixels = images.decode(saved(image, kind, quality=98))
    assert cv2.PSNR(pixels, np.asarray(image.convert("RGB"))) > 30


@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3)])
def test_sixteen_bits_are_scaled_not_clipped(shape):
    data = cv2.imencode(".png", np.full(shape, 100 * 257, np.uint16))[1].tobytes()
    assert np.unique(images.decode(data)).tolist() == [100]
