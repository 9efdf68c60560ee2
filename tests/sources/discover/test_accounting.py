"""Every file under a source is used, is harmless, or is in the report."""

import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, ROW, coco, pairs, read, voc, voc_object, write

CAT = voc(voc_object())
LAYOUTS = {
    "yolo": pairs("a", images="train/images", labels="train/labels"),
    "yaml": pairs("a") | {"data.yaml": "train: images\nnames: [cat]"},
    "darknet": pairs("a") | {"obj.data": "train=train.txt", "train.txt": "images/a.jpg"},
    "coco": {"images/a.jpg": None, "annotations/train.json": coco([{}])},
    "voc": {"JPEGImages/a.jpg": None, "Annotations/a.xml": CAT},
    "lines": {"a.jpg": None, "train.txt": "a.jpg 80,40,120,60,0"},
}
HARMLESS = ("README.roboflow.txt", "LICENSE", "train.ipynb", ".hidden/b.jpg", "labels.cache")


def places(found):
    return {problem["file"]: problem["cause"] for problem in found.report["problems"]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_harmless_files_need_no_line(tmp_path, layout):
    found = read(write(tmp_path, LAYOUTS[layout] | dict.fromkeys(HARMLESS, "words")))
    assert (found.boxes, found.causes) == ([BOX], [])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("more/boxes.pkl", "unread-file"),
        ("license-plate.txt", "unread-file"),
        ("more/license.csv", "unread-file"),
        ("scans/b.dcm", "unread-file"),
        ("test/images/notes.jpg", "unused-images"),
    ],
)
def test_any_other_file_is_reported(tmp_path, layout, name, cause):
    found = read(write(tmp_path, LAYOUTS[layout] | {name: None if ".jpg" in name else "words"}))
    assert (found.boxes, places(found)) == ([BOX], {name: cause})


def test_an_unused_folder_takes_one_line(tmp_path):
    test = pairs(*"bcd", images="test/images", labels="test/labels")
    problem = read(write(tmp_path, LAYOUTS["yolo"] | test)).problem("unused-images")
    assert problem["file"] == "test"
    assert problem["message"] == "the test split is not used: 3 images and 3 other files"


@pytest.mark.parametrize("test", ["../apart/pictures", "../apart/list.txt"])
def test_a_test_split_that_lies_apart_is_reported(tmp_path, test):
    files = pairs("a", images="set/images", labels="set/labels") | {
        "set/data.yaml": f"train: images\ntest: {test}\nnames: [cat]",
        "apart/pictures/b.jpg": None,
        "apart/list.txt": "pictures/b.jpg",
    }
    found = read(write(tmp_path, files) / "set/data.yaml")
    assert found.problem("unused-images")["file"].startswith(test)


def test_a_separate_val_source_is_not_called_unused(tmp_path):
    files = {"a.jpg": None, "b.jpg": None, "one.json": coco([{}])}
    write(tmp_path, files | {"two.json": coco([{}], [{"id": 1, "file_name": "b.jpg"}])})
    assert read(tmp_path / "one.json", val=tmp_path / "two.json").causes == []


def test_images_with_no_label_file_are_counted_by_folder(tmp_path):
    files = pairs(*"abcde", images="p/images", labels="p/labels")
    found = read(write(tmp_path, files | pairs(*"fg", images="q/images", labels="q/Labels_")))
    problem = found.problem("few-labels")
    assert problem["file"] == "q/images"
    assert "2 of 2 images" in problem["message"]
    assert "q/Labels_/f.txt was not read, and may hold labels" in problem["message"]


def test_a_broken_link_is_never_taken_for_a_background(tmp_path):
    write(tmp_path, pairs("a") | {"images/b.jpg": None})
    for link in ("labels/b.txt", "images/c.jpg"):
        (tmp_path / link).symlink_to(tmp_path / ".dvc/cache/00")
    found = read(tmp_path)
    assert found.catalog.train.paths == ["images/a.jpg"]
    assert places(found) == {"labels/b.txt": "unreadable-labels", "images/c.jpg": "broken-link"}


def test_a_source_of_broken_links_says_so(tmp_path):
    write(tmp_path, {"labels/a.txt": ROW})
    (tmp_path / "images").symlink_to(tmp_path / ".dvc/cache/00")
    with pytest.raises(PrepError, match=r"1 broken link.*dvc pull"):
        read(tmp_path)


@pytest.mark.parametrize(("image", "labels"), [("a b.jpg", "a%20b.txt"), ("a.jpg", "a.jpg.txt")])
def test_a_label_file_is_found_as_other_tools_name_it(tmp_path, image, labels):
    found = read(write(tmp_path, {f"images/{image}": None, f"labels/{labels}": ROW}))
    assert (found.boxes, found.causes) == ([BOX], [])


def test_a_yaml_of_names_alone_names_a_folders_classes(tmp_path):
    found = read(write(tmp_path, pairs("a") | {"data.yaml": "names: [cat]\nnc: 1"}))
    assert (found.classes, found.causes) == (["cat"], [])


def test_a_names_file_that_a_yaml_overrules_is_reported(tmp_path):
    found = read(write(tmp_path, LAYOUTS["yaml"] | {"classes.txt": "dog"}))
    assert (found.classes, places(found)) == (["cat"], {"classes.txt": "unread-file"})


def test_a_blank_line_among_names_is_reported(tmp_path):
    found = read(write(tmp_path, pairs("a") | {"classes.txt": "cat\n\ndog\n\n"}))
    assert "'dog' is class 1" in found.problem("class-names")["message"]


def test_vocs_test_list_is_reported(tmp_path):
    files = {"JPEGImages/b.jpg": None, "Annotations/b.xml": CAT}
    lists = {"ImageSets/Main/train.txt": "a", "ImageSets/Main/test.txt": "b"}
    found = read(write(tmp_path, LAYOUTS["voc"] | files | lists))
    assert places(found) == {"ImageSets/Main/test.txt": "unused-images"}


@pytest.mark.parametrize("names", ["{0: cat, 1: dog, 1: cow}", "{0: cat, '00': dog}"])
def test_a_repeated_class_number_is_refused(tmp_path, names):
    with pytest.raises(PrepError, match=r"data\.yaml:2 repeats the class number"):
        read(write(tmp_path, pairs("a") | {"data.yaml": f"train: images\nnames: {names}"}))


@pytest.mark.parametrize("files", [{}, {"val/README.md": "words", "val/labels/.gitkeep": ""}])
def test_an_empty_val_folder_is_noted(tmp_path, files):
    write(tmp_path, pairs("a") | files | {"data.yaml": "train: images\nval: val\nnames: [cat]"})
    (tmp_path / "val").mkdir(exist_ok=True)
    assert read(tmp_path).causes == ["missing-list"]


def test_a_broken_link_to_a_folder_of_labels_leaves_its_images_out(tmp_path):
    write(tmp_path, pairs("a", images="p/images", labels="p/labels") | {"q/images/b.jpg": None})
    (tmp_path / "q/labels").symlink_to(tmp_path / ".dvc/cache/00")
    found = read(tmp_path)
    assert found.catalog.train.paths == ["p/images/a.jpg"]
    assert places(found) == {"q/labels": "unreadable-labels"}


def test_data_that_dvc_has_not_pulled_is_reported(tmp_path):
    found = read(write(tmp_path, pairs("a") | {"images.dvc": "outs:", "val.dvc": "outs:"}))
    assert places(found) == {"val.dvc": "unread-file"}


def test_label_studios_notes_need_no_line_beside_its_names(tmp_path):
    assert places(read(write(tmp_path, pairs("a") | {"notes.json": {}}))) == {
        "notes.json": "unread-file"
    }
    assert read(write(tmp_path, {"classes.txt": "cat"})).causes == []


def test_class_names_under_another_key_are_reported(tmp_path):
    found = read(write(tmp_path, pairs("a") | {"data.yaml": "train: images\nclasses: [cat]"}))
    assert "`classes` is not read" in found.problem("class-names")["message"]


def test_a_yaml_of_keypoints_is_read_though_a_names_file_is_there(tmp_path):
    files = {"data.yaml": "names: [cat]\nkpt_shape: [1, 2]", "classes.txt": "cat"}
    found = read(write(tmp_path, pairs("a", row=f"{ROW.strip()} 0.5 0.5") | files))
    assert (found.boxes, found.labels.keypoints.tolist()) == ([BOX], [[[100, 50, 2]]])


@pytest.mark.parametrize(
    ("lists", "counts"),
    [
        ({"val": "b"}, {"train": (1, 1), "val": (1, 1)}),
        ({"test": "b"}, {"train": (1, 1)}),
        ({"test": "a\nb"}, {"train": (2, 2)}),
    ],
)
def test_with_no_train_list_voc_trains_on_what_the_others_leave(tmp_path, lists, counts):
    files = {f"ImageSets/Main/{split}.txt": ids for split, ids in lists.items()}
    files |= {"JPEGImages/b.jpg": None, "Annotations/b.xml": CAT}
    found = read(write(tmp_path, LAYOUTS["voc"] | files))
    assert (found.counts, found.catalog.train.paths[0]) == (counts, "JPEGImages/a.jpg")


@pytest.mark.parametrize(
    ("more", "causes"),
    [
        ({"face_kpts": [90, 50, 2]}, ["unread-part"]),
        ({"rbbox": [[80, 40, 40, 20, 0.3]]}, ["unread-part"]),
        ({"segmentation": "80,40,120,40,120,60"}, ["bad-polygon"]),
        ({"angle": 0, "bbox_mode": 1, "score": 0.5, "attribute_ids": [1, 2], "tags": ["a"]}, []),
    ],
)
def test_what_a_coco_annotation_adds_is_reported_if_it_is_a_shape(tmp_path, more, causes):
    found = read(write(tmp_path, {"a.jpg": None, "a.json": coco([more])}) / "a.json")
    assert (found.boxes, found.causes) == ([BOX], causes)


def test_objects_inside_cocos_images_are_reported(tmp_path):
    images = [{"id": 1, "file_name": "a.jpg", "objects": [{"bbox": [1, 1, 9, 9]}]}]
    found = read(write(tmp_path, {"a.jpg": None, "a.json": coco([{}], images)}) / "a.json")
    assert "'objects' is not read" in found.problem("unread-part")["message"]


@pytest.mark.parametrize("bbox", [None, [0, 0, 0, 0]])
@pytest.mark.parametrize("category", [1, -1, None])
def test_a_coco_annotation_with_nothing_in_it_marks_a_background(tmp_path, bbox, category):
    document = coco([{"bbox": bbox, "category_id": category, "segmentation": [[0] * 6]}])
    found = read(write(tmp_path, {"a.jpg": None, "a.json": document}) / "a.json")
    assert (found.counts, found.causes) == ({"train": (1, 0)}, ["empty-box", "few-labels"])


def test_a_polygon_gives_its_box_where_the_bbox_is_zeros(tmp_path):
    document = coco([{"bbox": [0] * 4, "segmentation": [[80, 40, 120, 40, 80, 60]]}])
    assert read(write(tmp_path, {"a.jpg": None, "a.json": document}) / "a.json").boxes == [BOX]


def test_a_deleted_voc_object_is_no_object(tmp_path):
    text = voc(voc_object(), voc_object("dog", before="<deleted>1</deleted>"))
    found = read(write(tmp_path, {"a.jpg": None, "a.xml": text}))
    assert (found.classes, found.causes) == (["cat"], ["unread-part"])


@pytest.mark.parametrize(
    "segmentation",
    [[[0] * 8], [[1, 1, 9, 1, 9, 9]], [[0.4, 0.4, 0.6, 0.4, 0.6, 0.6]], [[80, 40, 90, 40, 90, 60]]],
)
def test_a_polygon_that_contradicts_its_box_is_dropped(tmp_path, segmentation):
    write(tmp_path, {"a.jpg": None, "a.json": coco([{"segmentation": segmentation}])})
    found = read(tmp_path / "a.json")
    assert (found.boxes, found.labels.polygons, found.causes) == ([BOX], None, ["polygon-off-box"])
    with pytest.raises(PrepError, match="--strict"):
        read(tmp_path / "a.json", strict=True)


def test_a_class_with_only_ignore_regions_is_noted(tmp_path):
    text = voc(voc_object(), voc_object("dog", before="<difficult>1</difficult>"))
    found = read(write(tmp_path, {"a.jpg": None, "a.xml": text}))
    assert "dog only as 1 ignore region" in found.problem("only-ignored")["message"]


def test_a_voc_shape_that_is_not_read_is_reported(tmp_path):
    text = voc(voc_object(before="<keypoints><x1>90</x1><y1>50</y1></keypoints>"))
    found = read(write(tmp_path, {"a.jpg": None, "a.xml": text}))
    assert (found.boxes, found.causes) == ([BOX], ["unread-annotation"])


@pytest.mark.parametrize(
    "objects", [voc_object().replace("object", "item"), voc_object(before=voc_object("face"))]
)
def test_a_voc_box_that_is_not_read_leaves_its_image_out(tmp_path, objects):
    files = {"a.jpg": None, "a.xml": CAT, "b.jpg": None, "b.xml": voc(voc_object(), objects)}
    found = read(write(tmp_path, files))
    assert (found.catalog.train.paths, found.causes) == (["a.jpg"], ["unread-object"])


@pytest.mark.parametrize(
    "points",
    [
        "<x1>80</x1><y1>40</y1><x2>120</x2><y2>40</y2><x3>80</x3><y3>60</y3>",
        "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in [(80, 40), (120, 40), (80, 60)]),
    ],
)
def test_a_voc_polygon_gives_its_box(tmp_path, points):
    text = voc(f"<object><name>cat</name><polygon>{points}</polygon></object>")
    found = read(write(tmp_path, {"a.jpg": None, "a.xml": text}))
    assert (found.boxes, len(found.labels.polygons[0][0]), found.causes) == ([BOX], 3, [])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_a_byte_order_mark_is_read(tmp_path, layout, encoding):
    for path in write(tmp_path, LAYOUTS[layout]).rglob("*.*"):
        if path.suffix != ".jpg":
            path.write_bytes(f"\ufeff{path.read_text()}".encode(encoding))
    found = read(tmp_path)
    assert (found.boxes, found.causes) == ([BOX], [])


@pytest.mark.parametrize("flat", [[0] * 6, [80, 40, 100, 50, 120, 60], [80, 40, 120, 60, 80, 40]])
def test_a_placeholder_among_a_polygons_parts_is_dropped(tmp_path, flat):
    real = [80, 40, 80, 40, 100, 40, 120, 40, 120, 60]
    annotations = [{"segmentation": [flat, real]}, {"segmentation": [flat]}]
    found = read(write(tmp_path, {"a.jpg": None, "train.json": coco(annotations)}))
    assert (found.boxes, found.causes) == ([BOX, BOX], ["bad-polygon", "polygon-off-box"])
    assert [[p.ravel().tolist() for p in parts] for parts in found.labels.polygons] == [[real], []]


def test_a_label_file_of_two_images_is_noted(tmp_path):
    found = read(write(tmp_path, pairs("a") | {"images/a.png": None}))
    assert found.boxes == [BOX, BOX]
    assert found.problem("shared-label-file")["message"] == "it is read for both a.jpg and a.png"


@pytest.mark.parametrize(
    ("names", "messages"),
    [
        ("[cat, dog, cat]", ["classes 0 and 2 are both named 'cat'"]),
        ("{1: cat, 2: dog}", ["class 0 has 1 object and no name"]),
        ("[0, 1, A, B]", []),
    ],
)
def test_doubtful_class_names_are_noted(tmp_path, names, messages):
    found = read(write(tmp_path, pairs("a") | {"data.yaml": f"train: images\nnames: {names}"}))
    for problem, message in zip(found.report["problems"], messages, strict=True):
        assert problem["message"].startswith(message)
