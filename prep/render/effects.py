"""Whole-picture effects. The common ones work on the planes as they are, the rest on true RGB."""

from typing import Any

import cv2
import numpy as np

from prep import scene, user_pipeline
from prep.images import Pixels
from prep.render import median, picture
from prep.render.picture import Planes


def apply(effect: scene.Effect, planes: Planes, left: int = 0, top: int = 0) -> Planes:
    """Applies one effect to `planes`, which hold the part of the scene from (`left`, `top`)."""
    planar = picture.is_planar(planes)
    if isinstance(effect, scene.Blur):
        pairs = zip(planes, picture.shrinks(planar), strict=True)
        return tuple(_blurred(effect, plane, shrink, left, top) for plane, shrink in pairs)
    if planar and isinstance(effect, scene.Grey):
        return planes[0], *(np.full_like(plane, picture.NEUTRAL_CHROMA) for plane in planes[1:])
    return picture.from_rgb(_on_rgb(effect, picture.to_rgb(planes)), planar)


def _on_rgb(effect: scene.Effect, rgb: Pixels) -> Any:
    match effect:
        case scene.Noise(sigma, seed):
            cv2.setRNGSeed(seed % 2**31)  # this thread's generator only; far faster than NumPy's
            noise = np.empty(rgb.shape, np.int16)
            cv2.randn(noise, np.zeros(3), np.full(3, float(sigma)))
            return cv2.add(rgb, noise, dtype=cv2.CV_8U)
        case scene.Grey():
            return cv2.cvtColor(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        case scene.Clahe(clip_limit):
            lightness, *colour = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2LAB))
            lab = cv2.merge([cv2.createCLAHE(clip_limit, (8, 8)).apply(lightness), *colour])
            return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)
        case scene.Tone():
            levels = effect.gain * (np.arange(256) / 255) ** effect.gamma + effect.offset
            return cv2.LUT(rgb, (255 * levels).round().clip(0, 255).astype(np.uint8))
        case scene.Recompress(quality):
            bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
            _, jpeg = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality))
            return cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)
        case scene.SwapRedAndBlue():
            return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        case scene.UserPipeline(saved, seed):
            return user_pipeline.apply(saved, seed, rgb)


def _blurred(blur: scene.Blur, plane: Pixels, shrink: int, left: int, top: int) -> Any:
    side = blur.side // shrink | 1
    if blur.kind == "median" and side == median.SIDE and plane.ndim == 2:
        blurred: Any = median.blurred(plane)
    elif blur.kind == "median":
        blurred = cv2.medianBlur(plane, side)
    elif blur.kind == "box":
        blurred = cv2.blur(plane, (side, side))
    else:
        sigma = 0.3 * ((blur.side - 1) / 2 - 1) + 0.8
        blurred = cv2.GaussianBlur(plane, (side, side), sigma / shrink)
    for box in blur.sharp:
        inside = picture.covered(plane, box, left, top, shrink)
        blurred[inside] = plane[inside]
    return blurred
