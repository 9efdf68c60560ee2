"""Points and 3×3 matrices, which every kind of label is made of and moved by."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from prep.kernels import on_demand

Floats = NDArray[np.floating[Any]]
Counts = NDArray[np.integer]
Box = tuple[float, float, float, float]  # x1, y1, x2, y2

# Under strong perspective a corner of the canvas passes the horizon. What is this near to it
# lands far outside the output, so it can be cut off.
NEAR_HORIZON = 1e-3


def affine(scale_x: float, scale_y: float, x: float, y: float) -> Floats:
    return np.array((scale_x, 0.0, x, 0.0, scale_y, y, 0.0, 0.0, 1.0), np.float64).reshape(3, 3)


def shift(x: float, y: float) -> Floats:
    return affine(1, 1, x, y)


def mirror(width: int, height: int, *, across: bool, down: bool = False) -> Floats:
    return affine(-1 if across else 1, -1 if down else 1, width * across, height * down)


def is_upright(matrix: Floats) -> bool:
    """Whether a matrix only scales, mirrors and shifts."""
    (_, b, _), (d, _, _), (g, h, _) = matrix.tolist()
    return not (b or d or g or h)


def project(points: Floats, matrix: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Maps ...×2 points, and says which of them are on this side of the horizon."""
    moved, in_front = doubles(points), np.empty(points.shape[:-1], np.bool_)
    _project(moved.reshape(-1, 2), matrix, in_front.reshape(-1))
    return moved, in_front


@on_demand
def _project(points: Floats, matrix: Floats, in_front: NDArray[np.bool_]) -> None:
    (a, b, c), (d, e, f), (g, h, k) = matrix[0], matrix[1], matrix[2]
    for n in range(len(points)):
        x, y = points[n, 0], points[n, 1]
        weight = max(x * g + y * h + k, NEAR_HORIZON)
        points[n, 0], points[n, 1] = (x * a + y * b + c) / weight, (x * d + y * e + f) / weight
        in_front[n] = weight > NEAR_HORIZON


def doubles(values: Floats | Box) -> Floats:
    """Copies coordinates into the one type and order in memory that kernels are compiled for."""
    return np.array(values, np.float64, order="C")


def rounded(pixels: Floats) -> Any:
    """Converts coordinates for a sample's JSON: nested lists, to two decimals."""
    return pixels.astype(np.float64, copy=False).round(2).tolist()


def run_indices(starts: Counts, counts: Counts) -> Counts:
    """Returns the indices in runs of these starts and lengths, one run after another."""
    shifts: Counts = (starts - counts.cumsum() + counts).repeat(counts)
    return shifts + np.arange(len(shifts))
