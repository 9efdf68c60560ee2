"""The order of keypoints that are known by name, and their order in a mirror."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from prep.errors import PrepError
from prep.sources.discover.source import Source
from prep.sources.formats.common.drawing import PointName
from prep.sources.options import checked_kpt_shape
from prep.sources.problems import quoted

_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class KeypointLayout(NamedTuple):
    """Where each named point goes among an object's keypoints."""

    slots: dict[PointName, int]
    joins_loose: bool  # see `Drawing`
    kpt_shape: tuple[int, int] | None = None
    flip_idx: tuple[int, ...] | None = None


def keypoint_layout(source: Source, file: str, names: Iterable[PointName]) -> KeypointLayout:
    """Orders each skeleton's points as they come, or by number where all are named by one."""
    skeletons: dict[str, list[str]] = {}
    for skeleton, name in dict.fromkeys(names):
        skeletons.setdefault(skeleton, []).append(name)
    wanted = source.options.keypoint_shape
    if not skeletons:
        return KeypointLayout({}, bool(wanted))
    for order in skeletons.values():
        if all(re.fullmatch("[0-9]{1,9}", name) for name in order):
            order.sort(key=int)
    fullest, place = max(skeletons.values(), key=len), source.tree.locate(file)
    shape = checked_kpt_shape((len(fullest), 3), f"The keypoints' shape in {place}")
    if wanted and wanted[0] != shape[0]:
        raise PrepError(
            f"--kpt-shape gives {wanted[0]} keypoints, and {place} names {shape[0]}: "
            f"{quoted(fullest)}.",
            f"Give --kpt-shape {shape[0]},3, or correct the points' names.",
        )
    for order in skeletons.values():
        source.report("keypoint-order", f"keypoints go in the order {', '.join(order)}", file)
    slots = {
        (skeleton, name): slot
        for skeleton, order in skeletons.items()
        for slot, name in enumerate(order)
    }
    return KeypointLayout(slots, bool(wanted), shape, flip_order(skeletons.values(), shape[0]))


def flip_order(skeletons: Iterable[Sequence[object]], points: int) -> tuple[int, ...] | None:
    """From names such as left_eye and right_eye, if all the skeletons agree."""
    kinds = {tuple(str(name).lower() for name in names) for names in skeletons if names}
    if len(kinds) != 1 or len(set(names := kinds.pop())) != points or len(names) != points:
        return None
    mirrored = [_SIDE.sub(lambda match: _OTHER_SIDE[match[0]], name) for name in names]
    if set(mirrored) != set(names) or mirrored == list(names):
        return None
    return tuple(map(names.index, mirrored))
