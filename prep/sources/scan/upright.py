"""Corrects Label Studio's COCO export of photos that their EXIF orientation turns.

The photo was labelled upright, but the export states its stored size. Rectangles are in upright
pixels, and polygons are upright percentages times that stored size.
"""

from prep.images import ImageInfo
from prep.sources.annotations import Annotation, RawObject


def set_upright(annotation: Annotation, info: ImageInfo) -> None:
    """Restates the size and the polygons for the upright photo, where its sides are swapped."""
    stored, upright = info.size(1), info.size(info.orientation)
    if annotation.size == stored != upright:
        scale = upright[0] / stored[0], upright[1] / stored[1]
        annotation.size = upright
        annotation.objects = [_scaled(o, scale) if o.polygon else o for o in annotation.objects]


def _scaled(raw: RawObject, scale: tuple[float, float]) -> RawObject:
    box, *parts = (
        [value * scale[n % 2] for n, value in enumerate(values)]
        for values in (raw.box, *raw.polygon)
    )
    return raw._replace(box=box, polygon=tuple(parts))
