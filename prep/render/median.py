"""A median filter that gives OpenCV's bytes, several times faster where the window is 7 wide."""

import numpy as np
from numpy import uint8 as u8

from prep.images import Pixels
from prep.kernels import compiled

SIDE = 7


def blurred(plane: Pixels) -> Pixels:
    medians = np.zeros(plane.shape, u8)
    _find_medians(np.pad(plane, SIDE // 2, "edge"), medians)
    return medians


@compiled
def _find_medians(padded: Pixels, medians: Pixels) -> None:
    """Sets each bit, from the highest, if most of the window is then still no lower."""
    counts = np.empty(medians.shape[1], u8)
    for y, row in enumerate(medians):
        for place in range(8):
            bit, counts[:] = u8(128 >> place), 0
            for line in padded[y : y + SIDE]:
                for x in range(len(row)):
                    tried, count = u8(row[x] | bit), counts[x]
                    for offset in range(SIDE):
                        count = u8(count + (line[x + offset] >= tried))
                    counts[x] = count
            for x in range(len(row)):
                row[x] |= bit if counts[x] > SIDE * SIDE // 2 else u8(0)
