import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, ROW, coco, pairs, read, rounded, voc, voc_object, write

FACE = "0 0.5 0.5 0.2 0.2 0.45 0.45 0.55 0.45 0.5 0.5 0.46 0.55 0.54 0.55"
POSE = "0 0.5 0.5 0.2 0.2" + " 0.5 0.5 2" * 17


@pytest.fixture
def rows(tmp_path):
    """Reads a dataset whose a.txt has the given rows, and whose b.jpg is background."""

    def reading(text, **options):
        names = {"classes.txt": "cat\ndog\ntraffic light\n"}
        return read(write(tmp_path, pairs("a", row=text) | pairs("b", row="") | names), **options)

    return reading


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1 0.5 0.5 0.2 0.2\n",
        "1 0.5 0.5 0.2 0.2\r\n",
        "\r1 0.5 0.5 0.2 0.2\r",
        "1\t0.5\t0.5\t0.2\t0.2\n",
        " 1  0.5 0.5 0.2 0.2  \n",
        "\n\n1 0.5 0.5 0.2 0.2\n \n",
        "1 0.5 0.5 0.2 0.2",
        "1.0 0.5 0.5 0.2 0.2",
        "1.0e+00 5.0e-01 5.0e-01 2.0e-01 2.0e-01",
        "1,0.5,0.5,0.2,0.2",
        "1, 0.5, 0.5, 0.2, 0.2",
        "1 0,5 0,5 0,2 0,2",
        "1;0,5;0,5;0,2;0,2",
        "1\xa00.5\xa00.5 0.2 0.2",
        '"1","0.5","0.5","0.2","0.2"',
        "dog 0.5 0.5 0.2 0.2",
        "# exported\n1 0.5 0.5 0.2 0.2 # a dog",
    ],
)
def test_a_row_as_people_save_it_reads_as_the_clean_row(rows, text):
    found = rows(text)
    assert (found.boxes, found.classes, found.causes) == ([BOX], ["dog"], [])


def test_a_class_name_may_hold_spaces(rows):
    assert rows("traffic light 0.5 0.5 0.2 0.2").classes == ["traffic light"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1.5 0.5 0.5 0.2 0.2", "unknown-class"),
        ("-1 0.5 0.5 0.2 0.2", "unknown-class"),
        ("3 0.5 0.5 0.2 0.2", "unknown-class"),
        ("bird 0.5 0.5 0.2 0.2", "unknown-class"),
        ("nan 0.5 0.5 0.2 0.2", "unknown-class"),
        ("0 nan 0.5 0.2 0.2", "malformed-label"),
        ("0 0.5 0.5 inf 0.2", "malformed-label"),
        ("0 0.5 0.5 0.2", "malformed-label"),
        ("0 0.5 0.5 -0.2 0.2", "malformed-label"),
        ("0 320 240 100 80", "pixel-coordinates"),
    ],
)
def test_a_bad_row_is_named_and_its_image_left_out(rows, row, cause):
    found = rows(f"{ROW}\n{row}\n")
    problem = found.problem(cause)
    assert (problem["file"], problem["line"]) == ("labels/a.txt", 3)
    assert found.catalog.train.paths == ["images/b.jpg"]


def test_pixels_everywhere_stop_the_scan_and_are_called_pixels(tmp_path):
    with pytest.raises(PrepError, match=r"labels/a\.txt:1: .* look like pixels"):
        read(write(tmp_path, pairs("a", "b", row="0 320 240 100 80")))


@pytest.mark.parametrize("encoding", ["utf-32", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(rows, encoding):
    problem = rows(f"{ROW}# café".encode(encoding)).problem("unreadable-labels")
    assert "UTF-8" in problem["message"]


def test_a_box_past_the_edge_by_rounding_is_clipped(rows):
    found = rows("0 0.1 0.5 0.200001 0.2")
    assert found.boxes == [[0, 40, 40, 60]]
    assert found.labels.boxes.min() == 0


def test_a_polygon_past_the_edge_is_clipped_and_counted(rows):
    found = rows("0 0.5 0.1 1.5 0.1 0.5 0.9")
    assert rounded(found.labels.polygons[0][0]) == [[100, 10], [200, 10], [200, 50], [100, 90]]
    assert (found.boxes, found.causes) == ([[100, 10, 200, 90]], ["clipped"])


def test_box_or_polygon_is_decided_row_by_row(rows):
    found = rows(ROW + "1 0.1 0.1 0.3 0.1 0.2 0.4")
    assert found.boxes == [BOX, [20, 10, 60, 40]]
    assert [len(parts) for parts in found.labels.polygons] == [0, 1]


def test_a_sixth_field_is_a_confidence_and_is_counted(rows):
    found = rows("0 0.5 0.5 0.2 0.2 0.91\n1 0.5 0.5 0.2 0.2 0.4")
    assert (found.boxes, found.report["problem_counts"]) == ([BOX, BOX], {"confidence": 2})


def test_fifteen_fields_are_five_keypoints_with_a_note(rows):
    found = rows(FACE)
    assert (found.boxes, found.catalog.kpt_shape) == ([BOX], (5, 2))
    assert "--kpt-shape 5,2" in found.problem("maybe-keypoints")["message"]


def test_fifty_six_fields_need_a_keypoint_shape(rows):
    with pytest.raises(PrepError, match="--kpt-shape 17,3"):
        rows(POSE)
    assert rounded(rows(POSE, kpt_shape=(17, 3)).labels.keypoints) == [[[100, 50, 2]] * 17]


def test_the_wrong_keypoint_shape_is_named(rows):
    assert "--kpt-shape" in rows(POSE, kpt_shape=(5, 2)).problem("malformed-label")["message"]


@pytest.mark.parametrize("missing", ["-1 -1", "-0.005 -0.01", "0.5 -1"])
def test_any_negative_landmark_is_missing(rows, missing):
    found = rows(f"0 0.5 0.5 0.2 0.2 0.45 0.45 {missing}", kpt_shape=(2, 2))
    assert (rounded(found.labels.keypoints), found.causes) == ([[[90, 45, 2], [0, 0, 0]]], [])


def test_a_keypoint_outside_the_image_is_missing_and_not_clamped(rows):
    found = rows("0 0.5 0.5 0.2 0.2 0.45 0.45 1 1.1 0.5 2", kpt_shape=(2, 3))
    assert rounded(found.labels.keypoints) == [[[90, 45, 1], [0, 0, 0]]]
    assert found.causes == ["keypoint-outside"]


def test_flat_and_repeated_boxes_are_dropped_and_the_image_stays(rows):
    found = rows(ROW + "0 0.5 0.5 0 0.2\n" + ROW)
    assert found.boxes == [BOX]
    assert (found.problem("empty-box")["line"], found.problem("duplicate-label")["line"]) == (2, 3)


@pytest.mark.parametrize("row", ["0 0.5 0.5 0 0.2", "0 0.5 0.5 0.2 0.2 0.9", "0 0.95 0.5 0.2 0.2"])
def test_strict_refuses_every_repair(rows, row):
    with pytest.raises(PrepError, match=r"--strict .* labels/a\.txt:1"):
        rows(row, strict=True)


def test_strict_passes_a_sound_source_with_notes(rows):
    assert rows(FACE, strict=True).causes == ["maybe-keypoints"]


def test_empty_and_missing_label_files_are_background(tmp_path):
    found = read(write(tmp_path, pairs("a") | pairs("b", row="") | {"images/c.jpg": None}))
    assert (found.counts, found.causes) == ({"train": (3, 1)}, ["no-label-file"])
    assert found.report["splits"]["train"]["backgrounds"] == 2


def test_where_most_labels_are_missing_the_place_is_named(tmp_path):
    found = read(write(tmp_path, pairs("a") | {"images/b.jpg": None, "images/c.jpg": None}))
    assert "looked for in labels and beside them" in found.problem("few-labels")["message"]


def test_no_labels_at_all_is_an_error_that_names_the_place(tmp_path):
    with pytest.raises(PrepError, match=r"No labels .*labels/a\.txt"):
        read(write(tmp_path, {"images/a.jpg": None}))


def test_classes_txt_among_the_labels_gives_the_names_trimmed(tmp_path):
    found = read(
        write(tmp_path, pairs("a") | {"labels/classes.txt": "\ufeff cat \r\nbig dog\t\r\n"})
    )
    assert (found.catalog.names, found.causes) == (("cat", "big dog"), [])


def test_a_label_with_no_image_is_reported(tmp_path):
    found = read(write(tmp_path, pairs("a") | {"labels/gone.txt": ROW}))
    assert found.problem("label-without-image")["file"] == "labels/gone.txt"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("row", ["0 -1e308 0.5 0.2 0.2", "0 0.5 0.5 0.2 0.2 -1e308 0.5 2"])
def test_a_number_that_would_overflow_is_malformed(rows, row):
    assert "1e308" in rows(row, kpt_shape=(1, 3)).problem("malformed-label")["message"]


def test_a_class_name_with_no_names_to_look_in_says_where_they_belong(tmp_path):
    with pytest.raises(PrepError, match=r"'cat' is not a number, and no classes\.txt"):
        read(write(tmp_path, pairs("a", row="cat 0.5 0.5 0.2 0.2")))


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("rows/a.txt", ROW, r"rows/a\.txt holds YOLO rows"),
        ("xml/a.xml", voc(voc_object()), r"read xml .*--format voc"),
        ("xml/a.xml", voc(), r"read xml .*--format voc"),
        ("_annotations.coco.json", coco([{}]), r"coco\.json .*--format coco"),
        ("instances_train.json", coco([{}]), r"train\.json .*--format coco"),
        ("ann/a.jpg.json", {"objects": []}, r"does not read the format of ann/a\.jpg\.json"),
        ("annotations.xml", "<annotations/>", r"does not read the format of annotations\.xml"),
        ("_annotations.csv", "a.jpg,cat", r"does not read the format of _annotations\.csv"),
    ],
)
def test_with_no_labels_the_advice_names_a_file_that_may_hold_them(tmp_path, name, content, advice):
    write(tmp_path, {"images/a.jpg": None, "data.yaml": "train: images", name: content})
    with pytest.raises(PrepError, match=advice):
        read(tmp_path)
