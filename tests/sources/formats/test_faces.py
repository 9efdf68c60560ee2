from tests.sources.support import BOX, pairs, read, rounded, write

POINTS = [[90, 45, 2], [110, 45, 1], [0, 0, 0], [92, 55, 2], [108, 55, 2]]
FACE = "80 40 40 20 90.0 45.0 0.0 110.0 45.0 1.0 -1.0 -1.0 -1.0 92.0 55.0 0.0 108.0 55.0 0.0 0.82"


def test_retinaface_gives_boxes_landmarks_and_the_flip_order(tmp_path):
    files = {
        "train/label.txt": f"# 0--Parade/a.jpg\n{FACE}\n# 0--Parade/b.jpg\n",
        "train/images/0--Parade/a.jpg": None,
        "train/images/0--Parade/b.jpg": None,
        "val/label.txt": "# 0--Parade/a.jpg\r\n80 40 40 20 \r\n",
        "val/images/0--Parade/a.jpg": None,
    }
    found = read(write(tmp_path, files))
    assert (found.counts, found.causes) == ({"train": (2, 1), "val": (1, 1)}, [])
    assert (found.boxes, rounded(found.labels.keypoints)) == ([BOX], [POINTS])
    assert (found.catalog.names, found.catalog.flip_idx) == (("face",), (1, 0, 2, 4, 3))
    assert rounded(found.catalog.val.labels.keypoints) == [[[0, 0, 0]] * 5]


def test_a_bad_retinaface_line_leaves_its_image_out(tmp_path):
    text = f"# a.jpg\n{FACE}\n# b.jpg\n1 2 3\n"
    write(tmp_path, {"label.txt": text, "images/a.jpg": None, "images/b.jpg": None})
    found = read(tmp_path / "label.txt")
    assert (found.counts, found.problem("malformed-label")["line"]) == ({"train": (1, 1)}, 4)


def test_the_yolov5_face_format_needs_no_other_flag(tmp_path):
    row = "0 0.5 0.5 0.2 0.2 0.45 0.45 0.55 0.45 -0.005 -0.01 0.46 0.55 0.54 0.55"
    found = read(write(tmp_path, pairs("a", images=".", labels=".", row=row)), format="yolov5-face")
    assert rounded(found.labels.keypoints[0, :, :2]) == [point[:2] for point in POINTS]
    assert (found.catalog.names, found.catalog.flip_idx) == (("face",), (1, 0, 2, 4, 3))
