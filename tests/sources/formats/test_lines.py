import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, read, write


@pytest.fixture
def lines(tmp_path):
    def reading(text):
        images = dict.fromkeys(name for name in ("a b.jpg", "c.jpg") if name in text)
        write(tmp_path, images | {"classes.txt": "cat\ndog", "train.txt": text})
        return read(tmp_path / "train.txt")

    return reading


@pytest.mark.parametrize(
    "text",
    [
        "a b.jpg 80,40,120,60,1 1,2,30,40,0\nc.jpg\n",
        "\ufeffa b.jpg\t80,40,120,60,1  1,2,30,40,0 \r\n\r\nc.jpg ",
        "c.jpg\na b.jpg 80.0, 40.0, 120.0, 60.0, 1.0 1,2,30,40,cat",
    ],
)
def test_a_line_holds_a_path_and_any_number_of_boxes(lines, text):
    found = lines(text)
    assert (found.boxes, found.classes) == ([BOX, [1, 2, 30, 40]], ["dog", "cat"])
    assert (found.counts, found.causes) == ({"train": (2, 2)}, [])


def test_a_file_with_a_line_for_each_box_keeps_them_all(lines):
    found = lines("c.jpg 1,2,30,40,0\nc.jpg 80,40,120,60,0")
    assert (found.boxes, found.causes) == ([[1, 2, 30, 40], BOX], [])


def test_a_repeated_path_that_contradicts_a_line_of_several_boxes_is_left_out(lines):
    with pytest.raises(PrepError, match="listed twice"):
        lines("c.jpg 1,2,30,40,0 5,5,9,9,0\nc.jpg 80,40,120,60,0")


def test_swapped_corners_are_put_in_order(lines):
    found = lines("c.jpg 120,60,80,40,0")
    assert (found.boxes, found.causes) == ([BOX], ["swapped-corners"])


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ("1,2,3,0", "malformed-label"),
        ("1,2,3,4,2", "unknown-class"),
        ("0.4,0.4,0.6,0.6,0", "fraction-coordinates"),
    ],
)
def test_a_bad_box_leaves_its_image_out(lines, box, cause):
    found = lines(f"c.jpg 80,40,120,60,0\na b.jpg {box}")
    assert (found.catalog.train.paths, found.problem(cause)["line"]) == (["c.jpg"], 2)


def test_an_annotation_file_called_labels_is_not_taken_for_the_names(tmp_path):
    found = read(write(tmp_path, {"a.jpg": None, "labels.txt": "a.jpg 80,40,120,60,1"}))
    assert (found.boxes, found.catalog.names) == ([BOX], ("0", "1"))


@pytest.mark.parametrize("boxes", ["0,0,1,1,0", "0.5,0.5,1.5,1.5,0 80,40,120,60,0"])
def test_a_placeholder_or_a_speck_among_boxes_is_not_taken_for_fractions(lines, boxes):
    found = lines(f"c.jpg {boxes}")
    assert (len(found.boxes), found.causes) == (len(boxes.split()), [])
