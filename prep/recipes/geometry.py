"""Builds the 3×3 matrices that place images, and the patches that paint them."""

from prep.catalog import SourceImage
from prep.labels import Box, Floats, outlines
from prep.labels.points import affine, is_upright
from prep.scene import Patch


def placement(image: SourceImage, x: int, y: int, width: int, height: int) -> Floats:
    """Returns the matrix that stretches a whole image onto a rectangle."""
    return affine(width / image.width, height / image.height, x, y)


def fitted_size(image: SourceImage, width: int, height: int) -> tuple[int, int]:
    """Returns the largest size that fits and keeps the aspect ratio, rounded up."""
    if image.width * height >= image.height * width:
        return width, -(-image.height * width // image.width)
    return -(-image.width * height // image.height), height


def overlap(a: Box, b: Box) -> Box:
    return max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])


def patches_of(image: int, matrix: Floats, bounds: Box, view: Floats) -> tuple[Patch, ...]:
    """Returns the patch for an image, if any of it shows.

    `matrix` places the image on a canvas, `bounds` crop it there, and `view` maps the canvas to
    the output.
    """
    if bounds[0] >= bounds[2] or bounds[1] >= bounds[3]:
        return ()
    if is_upright(view):
        (scale_x, _, x), (_, scale_y, y), _ = view.tolist()
        left, right = sorted((bounds[0] * scale_x + x, bounds[2] * scale_x + x))
        top, bottom = sorted((bounds[1] * scale_y + y, bounds[3] * scale_y + y))
        return (Patch(image, view.dot(matrix), (left, top, right, bottom)),)
    return cut_out(image, matrix, (outlines.corners(bounds),), view)


def cut_out(
    image: int, matrix: Floats, parts: tuple[Floats, ...], view: Floats
) -> tuple[Patch, ...]:
    """Like `patches_of`, for the inside of a polygon on the canvas."""
    return tuple(
        Patch(image, view.dot(matrix), outlines.extent((outline,)), outline)
        for outline in outlines.project(parts, view)
    )
