"""Tiles as a catalog holds them: images like any other, whose location leads to their frame."""

from dataclasses import replace
from typing import Any

from prep.catalog import SourceImage, content_digest
from prep.labels import Labels
from prep.locations import Member
from prep.tiling import TileBounds, tile_path

# A tile's member is this word and its window, and then its frame's digest, orientation, pixel range
# and own member.
_TILE, _FIELDS = "tile", 9


def tile_of(frame: SourceImage, window: TileBounds, labels: Labels) -> SourceImage:
    """The part of a frame in a window. It is upright and of 8 bits, whatever the frame is."""
    x1, y1, x2, y2 = window
    low, high = map(repr, map(float, frame.pixel_range)) if frame.pixel_range else ("", "")
    pixels = (*window, frame.digest, frame.orientation, low, high)
    return SourceImage(
        path=tile_path(frame.path, window),
        location=frame.location._replace(member=(_TILE, *pixels, *frame.location.member)),
        width=x2 - x1,
        height=y2 - y1,
        orientation=1,
        digest=content_digest(repr(pixels).encode()),
        labels=labels,
        weight=frame.weight,
    )


def is_tile(member: Member) -> bool:
    """Whether a location's member is a window that is still to be cut from its frame."""
    return member[:1] == (_TILE,)


def frame_member(member: Member) -> Member:
    """Where in its file a tile's frame is."""
    return member[_FIELDS:]


def frame_of(tile: SourceImage) -> tuple[SourceImage, TileBounds]:
    """A tile's frame, fit only to be read and decoded, and the tile's window in it."""
    member: tuple[Any, ...] = tile.location.member
    _, x1, y1, x2, y2, digest, orientation, low, high = member[:_FIELDS]
    frame = replace(
        tile,
        location=tile.location._replace(member=frame_member(member)),
        digest=digest,
        orientation=orientation,
        pixel_range=(float(low), float(high)) if low else None,
    )
    return frame, (x1, y1, x2, y2)
