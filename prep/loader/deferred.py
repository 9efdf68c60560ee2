"""YOLOv5's flips and HSV, where `prep run --defer` left them out: their strengths and draws."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real

from prep.errors import PrepError
from prep.recipes.yolov5_settings import DEFERRED_STEP_OF
from prep.samples.collate import Placement
from prep.samples.draws import fractions
from prep.shards.manifest import Manifest

HUES = 180  # to the turn, in 8-bit HSV


@dataclass(frozen=True, kw_only=True)
class Strengths:
    """The settings of the deferred steps."""

    fliplr: float = 0.0
    flipud: float = 0.0
    hsv_h: float = 0.0
    hsv_s: float = 0.0
    hsv_v: float = 0.0
    hue_shift: float = 0.0

    def drawn(self, placement: Placement, seed: int, epoch: int, position: int) -> Placement:
        """Adds a sample's flips and gains. Each has its own draw, so a sweep varies only one."""
        across, down, hue, saturation, value = fractions(5, seed, epoch, position).tolist()
        gains = None
        if self.hsv_h or self.hsv_s or self.hsv_v:
            hue = (2 * hue - 1) * self.hsv_h
            gains = (
                1.0 if self.hue_shift else 1 + hue,
                hue * HUES if self.hue_shift else 0.0,
                1 + (2 * saturation - 1) * self.hsv_s,
                1 + (2 * value - 1) * self.hsv_v,
            )
        return placement._replace(
            fliplr=across < self.fliplr, flipud=down < self.flipud, gains=gains
        )


def strengths_for(manifest: Manifest, overrides: Mapping[str, float]) -> Strengths | None:
    """The dataset's strengths with the user's on top, or None if there is nothing to apply."""
    deferred = manifest.deferred or {}
    if unknown := sorted(deferred.keys() - DEFERRED_STEP_OF.keys()):
        raise PrepError(
            f"The dataset leaves {', '.join(unknown)} to the loader, and this one cannot apply it.",
            "Upgrade mosaic-prep.",
        )
    for key, value in overrides.items():
        _check_override(manifest, key, value)
    values = {key: float(value) for key, value in {**deferred, **overrides}.items()}
    return Strengths(**values) if any(values.values()) else None


def _check_override(manifest: Manifest, key: str, value: float) -> None:
    if key not in DEFERRED_STEP_OF:
        raise PrepError(
            f"augment cannot set {key!r}: the loader applies only {', '.join(DEFERRED_STEP_OF)}.",
            "Set any other key with `prep run --set`.",
        )
    if key not in (manifest.deferred or {}):
        raise PrepError(
            f"augment cannot set {key}: that step is already in the dataset's pixels.",
            f"Make it with `prep run --defer {DEFERRED_STEP_OF[key]}`, or leave {key} out.",
        )
    if not isinstance(value, Real) or not 0 <= value <= 1 or (key == "hue_shift" and value % 1):
        expected = "True or False" if key == "hue_shift" else "a number from 0 to 1"
        raise PrepError(f"augment: {key} cannot be {value!r}.", f"Give {expected}.")
    if DEFERRED_STEP_OF[key] == "flip" and value and manifest.kpt_shape and not manifest.flip_idx:
        raise PrepError(
            f"augment cannot turn {key} on: the keypoints have no flip_idx.",
            "Make the dataset with --flip-idx, to say which points swap in a mirror.",
        )
