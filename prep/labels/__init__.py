"""Objects' labels. Each kind has one module, which transforms, clips and encodes it."""

from prep.labels.outlines import Polygon
from prep.labels.points import Box, Floats
from prep.labels.polygons import Polygons
from prep.labels.table import Labels

__all__ = ["Box", "Floats", "Labels", "Polygon", "Polygons"]
