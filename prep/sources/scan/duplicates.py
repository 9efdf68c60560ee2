"""Finds near-duplicates: copies that were resized, recompressed, brightened or cropped a little.

Locality-sensitive hashing gives each image a few candidates, in time that is about linear. A
candidate is a copy if a small shift, zoom and change of tone explain every cell of the thumbnails.
That test is local, so one object that has moved tells two scenes of a fixed camera apart.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from prep.images import Pixels
from prep.images.fingerprint import SIDE
from prep.labels import Floats

T = TypeVar("T", bound=Hashable)
Pair = tuple[int, int]

_MIN_CONTRAST = 2.0  # grey levels of standard deviation; a flatter image is blank
_BITS, _KEY_BITS = 512, 16  # of an image's hash, and between the starts of two sort keys in it
_MAX_DIFFERING_BITS = 88  # of coco128's photos, copies differ in under 64, and others in over 130
_WINDOW, _CANDIDATES = 4, 3  # neighbours compared in each order, and those kept for each image
# A cell may differ by these grey levels, and fractions of the contrast, of the contrast for each
# cell of shift, and of the largest change of tone (which clips the highlights).
_NOISE, _PER_CONTRAST, _PER_SHIFT, _PER_TONE = 1.5, 0.02, 0.45, 0.8
_MAX_SHIFT = 0.5  # cells
_MAX_COPIES = 8  # more may be a fixed camera's scenes, whose objects are too small to see
_BOX_SLACK = 0.03  # of the image's side
_BATCH = 4096


def near_duplicates(thumbnails: Pixels, boxes_of: Callable[[int], Floats]) -> list[Pair]:
    """Returns the pairs of rows that show one picture, the closest first.

    `boxes_of` gives a row's boxes as fractions of its sides. In a large group of look-alikes,
    only images whose boxes agree are copies.
    """
    rows, hashes = _hashes(thumbnails)
    candidates = rows[_candidates(hashes)]
    mismatches = np.empty(len(candidates))
    for start in range(0, len(candidates), _BATCH):
        first, second = thumbnails[candidates[start : start + _BATCH].T]
        mismatches[start : start + _BATCH] = _mismatches(first, second)
    closest_first = np.argsort(mismatches, kind="stable")[: np.count_nonzero(mismatches <= 1)]
    pairs: list[Pair] = list(map(tuple, candidates[closest_first].tolist()))
    roots, groups = connected_components(pairs), defaultdict(list)
    for row, root in roots.items():
        groups[root].append(row)
    pairs = [
        (one, other)
        for one, other in pairs
        if len(groups[roots[one]]) <= _MAX_COPIES or _boxes_agree(boxes_of(one), boxes_of(other))
    ]
    small = (sorted(group) for group in groups.values() if len(group) <= _MAX_COPIES)
    indirect = (pair for group in small for pair in itertools.combinations(group, 2))
    return list(dict.fromkeys(itertools.chain(pairs, indirect)))


def connected_components(
    pairs: Iterable[tuple[T, T]], key: Callable[[T], Any] = lambda item: item
) -> dict[T, T]:
    """Maps each item to the least, by `key`, of all those that pairs link it to (union-find).

    >>> connected_components([(3, 2), (2, 1), (5, 4)])
    {3: 1, 2: 1, 1: 1, 5: 4, 4: 4}
    """
    parents: dict[T, T] = {}

    def root(item: T) -> T:
        while (parent := parents.setdefault(item, item)) != item:
            parents[item] = parents[parent]
            item = parent
        return item

    for pair in pairs:
        least, other = sorted(map(root, pair), key=key)
        parents[other] = least
    return {item: root(item) for item in parents}


def _hashes(thumbnails: Pixels) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
    """Returns the rows that are not blank, and a random-projection hash of each one's edges."""
    half, signs = SIDE // 2, np.array([-1, 1], np.float32)
    # RandomState's stream never changes, and sums of whole numbers are exact on every machine.
    planes = np.random.RandomState(0).choice(signs, (2 * half * (half - 1), _BITS))
    has_picture = np.empty(len(thumbnails), np.bool_)
    hashes = np.empty((len(thumbnails), _BITS // 8), np.uint8)
    for start in range(0, len(thumbnails), _BATCH):
        batch = thumbnails[rows := slice(start, start + _BATCH)].astype(np.float32)
        has_picture[rows] = batch.std(axis=(1, 2)) >= _MIN_CONTRAST
        cells = batch[:, 0::2] + batch[:, 1::2]
        cells = cells[..., 0::2] + cells[..., 1::2]
        edges = np.hstack([np.diff(cells, axis=axis).reshape(len(batch), -1) for axis in (1, 2)])
        hashes[rows] = np.packbits(edges @ planes > 0, axis=1)
    return np.flatnonzero(has_picture), hashes[has_picture]


def _candidates(hashes: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Returns M×2 rows: each hash with the nearest of its neighbours in many sort orders."""
    nearest = np.full((len(hashes), _CANDIDATES), -1, np.intp)
    distances = np.full(nearest.shape, _MAX_DIFFERING_BITS + 1, np.int16)
    words = hashes.view(np.uint64)
    for start in range(0, _BITS // 8, _KEY_BITS // 8):
        keys = hashes.take(range(start, start + 4), axis=1, mode="wrap").view(">u4")[:, 0]
        # The row breaks ties, so that the order is the same on every machine.
        order = np.sort(keys.astype(np.uint64) << 32 | np.arange(len(keys), dtype=np.uint64))
        order = order.astype(np.uint32).astype(np.intp)
        ordered = words.take(order, axis=0)
        for step in range(1, _WINDOW + 1):
            counts = np.bitwise_count(ordered[step:] ^ ordered[:-step])
            differing = np.einsum("ij->i", counts, dtype=np.int16)
            if not len(close := np.flatnonzero(differing <= _MAX_DIFFERING_BITS)):
                continue
            for one, other in itertools.permutations((order[close], order[close + step])):
                worst = distances[one].argmax(axis=1)
                is_new = (nearest[one] != other[:, None]).all(axis=1)
                better = is_new & (differing[close] < distances[one, worst])
                nearest[one[better], worst[better]] = other[better]
                distances[one[better], worst[better]] = differing[close][better]
    rows, slots = np.nonzero(nearest >= 0)
    return np.unique(np.sort(np.stack([rows, nearest[rows, slots]], axis=1), axis=1), axis=0)


def _mismatches(first: Pixels, second: Pixels) -> Floats:
    """Scores how each pair differs beyond a shift, zoom and change of tone; up to 1 is a copy."""
    mean: Floats = (first.astype(np.float64) + second) / 2
    inner = np.s_[..., 1:-1, 1:-1]
    (down, across), ramp = np.gradient(mean, axis=(1, 2)), np.linspace(-1, 1, SIDE)
    # Offset and gain; then the shift and the zoom along each axis.
    terms: list[Any] = [np.ones_like(mean), mean, across, across * ramp, down, down * ramp[:, None]]
    basis = np.stack([term[inner] for term in terms], axis=1).reshape(len(mean), len(terms), -1)
    difference = 2 * np.subtract(second, mean)[inner].reshape(len(mean), -1, 1)
    transposed = basis.transpose(0, 2, 1)
    fitted = np.linalg.solve(basis @ transposed + 1e-3 * np.eye(len(terms)), basis @ difference)
    residual = np.abs(difference - transposed @ fitted).max(axis=(1, 2))
    tone = np.abs(transposed[..., :2] @ fitted[:, :2]).max(axis=(1, 2))
    shift = np.abs(fitted[:, 2:]).reshape(-1, 2, 2).sum(axis=2).max(axis=1).clip(max=_MAX_SHIFT)
    allowed = _NOISE + mean.std(axis=(1, 2)) * (_PER_CONTRAST + _PER_SHIFT * shift)
    return np.asarray(residual / (allowed + _PER_TONE * tone))


def _boxes_agree(one: Floats, other: Floats) -> bool:
    """Whether two images have objects, and each of one has its counterpart in the other."""
    if not 0 < len(one) == len(other):
        return False
    return all(np.abs(other - box).max(axis=1).min() <= _BOX_SLACK for box in one)
