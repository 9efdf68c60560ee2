"""What each column of a CSV of boxes holds: by its heading, or by the shape of a row."""

import re
from typing import NamedTuple

from prep.sources.formats.common.tables import first_rows, heading
from prep.sources.paths import is_image

# Each column's headings, best first.
_HEADINGS = {
    column: spellings.split()
    for column, spellings in {
        "image": "filename imagepath filepath imagename imagefile imagefilename image imgpath "
        "imgname img fname file path imageid frame",
        "class": "classname labelname categoryname class label category name classid categoryid",
        "x1": "xmin x1 left minx xtl bboxxmin bboxleft bboxx",
        "y1": "ymin y1 top miny ytl bboxymin bboxtop bboxy",
        "x2": "xmax x2 right maxx xbr bboxxmax",
        "y2": "ymax y2 bottom maxy ybr bboxymax",
        "cx": "xcenter centerx xcentre centrex cx xc",
        "cy": "ycenter centery ycentre centrey cy yc",
        "x": "x",
        "y": "y",
        "w": "bboxwidth boxwidth bboxw boxw bw w width",
        "h": "bboxheight boxheight bboxh boxh bh h height",
        "bbox": "bbox",
        "width": "imagewidth imgwidth imagew imgw width",
        "height": "imageheight imgheight imageh imgh height",
        "split": "split set subset",
        "ignore": "iscrowd isgroupof difficult",
    }.items()
}
_CORNERS = ("x1", "y1", "x2", "y2")
# The columns that may state a box, best first, and what their numbers mean where names tell.
_BOXES: dict[tuple[str, ...], str | None] = {
    _CORNERS: "xyxy",
    ("x1", "y1", "w", "h"): "xywh",
    ("cx", "cy", "w", "h"): "cxcywh",
    ("x", "y", "w", "h"): None,
    ("bbox",): None,
}
_BESIDE_THE_BOX = ("image", "class", "width", "height", "split", "ignore")
# Files with no header, by a letter for each field: an image, a number, or any text.
_HEADERLESS = {
    "innnn.": ("image", *_CORNERS, "class"),  # Keras RetinaNet
    "innnntnn": ("image", *_CORNERS, "class", "width", "height"),  # SKU-110K
    "inntnnnn": ("image", "width", "height", "class", *_CORNERS),  # TensorFlow's tutorials
}
_AUTOML = ("split", "image", "class", "x1", "y1", "", "", "x2", "y2", "", "")
_AUTOML_SPLIT = re.compile("train(ing)?|validat(e|ion)|test|unassigned", re.IGNORECASE)


class Layout(NamedTuple):
    """One file's columns."""

    delimiter: str
    columns: tuple[str, ...]  # keys of `_HEADINGS`; "" for a column that is not read
    box: tuple[str, ...] = _CORNERS
    box_format: str | None = "xyxy"
    header: list[str] | None = None
    normalised: bool = False  # by the format's own rule

    @property
    def unread(self) -> list[str]:
        """The headings of the other columns, but for the index that pandas writes."""
        pairs = zip(self.header or (), self.columns, strict=False)
        return [name for name, used in pairs if name and not used and "Unnamed: " not in name]


def find_layout(head: str) -> Layout | None:
    """By a header in the first rows, or else by the fields of the first box."""
    for delimiter, row in first_rows(head):
        if layout := _by_headings(delimiter, row):
            return layout
        kinds = "".join(map(_kind, row)).rstrip("-")
        if re.fullmatch("t{6,}", kinds):  # headings that are not known may give any order
            return None
        for pattern, columns in _HEADERLESS.items():
            if re.fullmatch(pattern, kinds):
                return Layout(delimiter, columns)
        if len(row) in (9, 11) and _AUTOML_SPLIT.fullmatch(row[0]) and is_image(row[1]):
            return Layout(delimiter, _AUTOML, normalised=True)
    return None


def _kind(field: str) -> str:
    if re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", field, re.IGNORECASE):
        return "n"
    return "i" if is_image(field) else "t" if field else "-"


def _by_headings(delimiter: str, row: list[str]) -> Layout | None:
    headings = list(map(heading, row))
    if "x3" in headings:  # x1 y1 x2 y2 is then an edge of a quadrilateral, and no box
        return None
    for box, box_format in _BOXES.items():
        columns = [""] * len(row)
        for column in (*box, *_BESIDE_THE_BOX):
            places = (headings.index(name) for name in _HEADINGS[column] if name in headings)
            if (place := next((n for n in places if not columns[n]), None)) is not None:
                columns[place] = column
        if {"image", *box} <= set(columns):
            return Layout(delimiter, tuple(columns), box, box_format, row)
    return None
