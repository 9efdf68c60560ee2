"""Finds where a sample shows the images in which a class is unknown.

In a catalog, a class that an image's source does not label is an ignore region over the whole
image. Recipes never see those. Their places in a sample are read from its finished scene, so they
follow the pixels through every warp, blend and paste, and no box filter can drop them.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

import numpy as np

from prep.labels import Box, Floats, Labels, regions
from prep.labels.regions import Area, Lines
from prep.scene import Blend, Inset, Scene


def unknown_regions(scene: Scene, unknown: Mapping[int, Sequence[int]]) -> Labels:
    """Returns the ignore regions of a scene, given the unknown classes of some of its images."""
    images_of = defaultdict(set)
    for image, classes in unknown.items():
        for number in classes:
            images_of[number].add(image)
    groups = defaultdict(list)  # the classes that are unknown in the same images
    for number, images in sorted(images_of.items()):
        groups[frozenset(images)].append(number)
    stair = regions.stair_size(len(images_of), scene.width, scene.height)
    xs, ys = (_lines(scene, axis, stair) for axis in (0, 1))
    areas = _shown(scene, list(groups), (xs[:-1] + xs[1:]) / 2, (ys[:-1] + ys[1:]) / 2)
    return regions.to_regions(zip(groups.values(), areas, strict=True), xs, ys)


def _lines(scene: Scene, axis: int, stair: int) -> Lines:
    """Divides one axis at every upright edge, and into stairs wherever an edge is not upright."""
    length = (scene.width, scene.height)[axis]
    lines = {0, length}
    for bounds, is_outlined in _parts(scene):
        start, stop = (min(max(regions.first_pixel(edge), 0), length) for edge in bounds[axis::2])
        lines.update(
            (start, stop), range(start + -start % stair, stop, stair) if is_outlined else ()
        )
    return np.array(sorted(lines))


def _parts(scene: Scene) -> Iterator[tuple[Box, bool]]:
    """Yields the bounds of all that a scene paints, and whether each has an outline."""
    yield from ((patch.bounds, patch.outline is not None) for patch in scene.patches)
    for operation in scene.operations:
        if isinstance(operation, Inset):
            yield operation.region, False
        if isinstance(operation, Inset | Blend):
            yield from _parts(operation.scene)


def _shown(scene: Scene, groups: Sequence[Set[int]], xs: Floats, ys: Floats) -> Area:
    """Paints a scene as the renderer does: for each group, the points that show its images."""
    shown = np.zeros((len(groups), len(ys), len(xs)), np.bool_)
    for patch in scene.patches:
        rows, columns = _within(patch.bounds, xs, ys)
        inside = (
            np.True_ if patch.outline is None else _inside(patch.outline, xs[columns], ys[rows])
        )
        for area, images in zip(shown[:, rows, columns], groups, strict=True):
            if patch.image in images:
                area |= inside
            else:
                area &= ~inside
    for operation in scene.operations:
        if isinstance(operation, Blend):
            shown |= _shown(operation.scene, groups, xs, ys)
        elif isinstance(operation, Inset):
            rows, columns = _within(operation.region, xs, ys)
            shown[:, rows, columns] = _shown(operation.scene, groups, xs[columns], ys[rows])
    return shown


def _within(bounds: Box, xs: Floats, ys: Floats) -> tuple[slice, slice]:
    return slice(*np.searchsorted(ys, bounds[1::2])), slice(*np.searchsorted(xs, bounds[::2]))


def _inside(outline: Floats, xs: Floats, ys: Floats) -> Area:
    """Tests a grid of points against an outline, by the even-odd rule."""
    following = np.roll(outline, -1, axis=0)
    rows, edges = np.nonzero((outline[:, 1] <= ys[:, None]) != (following[:, 1] <= ys[:, None]))
    (x1, y1), (x2, y2) = outline[edges].T, following[edges].T
    columns = np.searchsorted(xs, x1 + (x2 - x1) * (ys[rows] - y1) / (y2 - y1))
    # Every row is crossed an even number of times, so the runs alternate from start to end.
    crossings = np.sort(rows * len(xs) + columns)
    runs = np.diff(crossings, prepend=0, append=len(ys) * len(xs))
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(len(ys), len(xs))
