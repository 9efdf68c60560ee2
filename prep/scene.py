"""A sample before it has pixels: what a recipe composes and the renderer paints.

Coordinates are in pixels of the output, where pixel i covers [i, i+1).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from prep.labels import Box, Floats

Region = tuple[int, int, int, int]


@dataclass(frozen=True, slots=True)
class Patch:
    """Part of a source image, painted on the pixels whose centres it covers."""

    image: int  # its index in the pool
    matrix: Floats  # 3×3, from the source's full-size pixels
    bounds: Box
    outline: Floats | None = None  # P×2, inside the bounds; None only for an upright rectangle


@dataclass(frozen=True, slots=True)
class MeanColour:
    """A fill with the mean colour of one source image."""

    image: int


@dataclass(frozen=True, slots=True)
class Scene:
    """A filled canvas, the patches that are painted on it in order, and what is done next."""

    width: int
    height: int
    fill: int | MeanColour  # a grey level, or a source's mean
    patches: tuple[Patch, ...]
    operations: tuple["Operation", ...] = ()  # applied in order, after the patches

    def with_operations(self, operations: Iterable["Operation"]) -> "Scene":
        return Scene(self.width, self.height, self.fill, self.patches, tuple(operations))


@dataclass(frozen=True, slots=True)
class Blend:
    scene: Scene
    weight: float  # of `scene`


@dataclass(frozen=True, slots=True)
class Inset:
    """Replaces a region by the same region of another scene."""

    scene: Scene
    region: Region


@dataclass(frozen=True, slots=True, kw_only=True)
class Colour:
    hue_gain: float = 1.0
    hue_shift: float = 0.0  # in turns
    saturation: float
    value: float
    # YOLOv5 truncates and clamps HSV as bytes; Darknet keeps floats, and clamps only the RGB.
    in_bytes: bool


@dataclass(frozen=True, slots=True)
class Blur:
    kind: Literal["box", "median", "gaussian"]
    side: int
    sharp: tuple[Box, ...] = ()  # left as they were


@dataclass(frozen=True, slots=True)
class Noise:
    sigma: float
    seed: int


@dataclass(frozen=True, slots=True)
class Grey:
    pass


@dataclass(frozen=True, slots=True)
class Clahe:
    clip_limit: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Tone:
    """Each channel, from 0 to 1, becomes `gain * channel ** gamma + offset`."""

    gain: float = 1.0
    offset: float = 0.0
    gamma: float = 1.0


@dataclass(frozen=True, slots=True)
class Recompress:
    quality: int


@dataclass(frozen=True, slots=True)
class SwapRedAndBlue:
    pass


@dataclass(frozen=True, slots=True)
class UserPipeline:
    saved: str  # an Albumentations pipeline, as JSON
    seed: int
    # For one that moves pixels: the flips that the scene has, which are meant to follow it.
    flips: tuple[bool, bool] = (False, False)  # upside down, and left to right
    flip_idx: tuple[int, ...] | None = None


Effect = Blur | Noise | Grey | Clahe | Tone | Recompress | SwapRedAndBlue | UserPipeline
Operation = Blend | Inset | Colour | Effect
