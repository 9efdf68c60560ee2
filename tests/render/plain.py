"""A slow, plain RGB renderer: the twin that the real one is compared against."""

import cv2
import numpy as np

from prep import scene

CENTRES = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])


def recoloured(rgb, colour):
    if colour.in_bytes:
        hue, saturation, value = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV))
        hue = (hue * colour.hue_gain + 180 * colour.hue_shift) % 180
        hsv = np.dstack([hue, saturation * colour.saturation, value * colour.value])
        hsv = np.floor(hsv.clip(0, 255)) * (2, 1 / 255, 1)
    else:
        hsv = cv2.cvtColor(rgb.astype(np.float32), cv2.COLOR_RGB2HSV)
        hsv = hsv * (1, colour.saturation, colour.value) + (360 * colour.hue_shift, 0, 0)
        hsv[..., 0] %= 360
    rgb = cv2.cvtColor(hsv.astype(np.float32), cv2.COLOR_HSV2RGB)
    return rgb.clip(0, 255).round().astype(np.uint8)


def inside(outline, width, height):
    """By the even-odd rule, at pixel centres."""
    y, x = np.mgrid[:height, :width] + 0.5
    mask = np.zeros((height, width), bool)
    for (x1, y1), (x2, y2) in zip(outline, np.roll(outline, 1, axis=0), strict=True):
        if y1 != y2:
            mask ^= ((y1 <= y) != (y2 <= y)) & (x >= x1 + (x2 - x1) * (y - y1) / (y2 - y1))
    return mask


def painted(picture, pool, pixels):
    """`pixels` holds each source's RGB, at any resolution."""
    size = picture.width, picture.height
    fill = picture.fill
    if isinstance(fill, scene.MeanColour):
        fill = pixels[fill.image].mean(axis=(0, 1)).round()
    rgb = np.full((*size[::-1], 3), fill, np.uint8)
    for patch in picture.patches:
        source, image = pixels[patch.image], pool[patch.image]
        enlarge = np.diag([image.width / source.shape[1], image.height / source.shape[0], 1])
        matrix = np.linalg.inv(CENTRES) @ patch.matrix @ enlarge @ CENTRES
        whole = cv2.warpPerspective(source, matrix, size, borderMode=cv2.BORDER_REPLICATE)
        x1, y1, x2, y2 = patch.bounds
        corners = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
        mask = inside(corners if patch.outline is None else patch.outline, *size)
        np.copyto(rgb, whole, where=mask[..., None])
    for operation in picture.operations:
        if isinstance(operation, scene.Colour):
            rgb = recoloured(rgb, operation)
        elif isinstance(operation, scene.Blend):
            other = painted(operation.scene, pool, pixels)
            rgb = (rgb * (1 - operation.weight) + other * operation.weight).round().astype(np.uint8)
        else:
            x1, y1, x2, y2 = operation.region
            rgb[y1:y2, x1:x2] = painted(operation.scene, pool, pixels)[y1:y2, x1:x2]
    return rgb
