import pytest

from tests.sources.support import BOX, read, voc, voc_object, write

CAT = voc(voc_object())


def layout(*stems, text=CAT):
    kinds = (("JPEGImages/{}.jpg", None), ("Annotations/{}.xml", text))
    return {path.format(stem): content for stem in stems for path, content in kinds}


def test_a_part_before_the_box_is_not_the_box(tmp_path):
    head = voc_object("head", [1, 2, 30, 40]).replace("object", "part")
    found = read(write(tmp_path, layout("a", text=voc(voc_object(before=head)))))
    assert (found.boxes, found.catalog.names) == ([BOX], ("cat",))


def test_no_size_float_corners_and_a_wrong_filename_are_read(tmp_path):
    text = voc(voc_object(box=[80.5, 40.25, " 120.0 ", "60,5"]), size=(0, 0))
    found = read(write(tmp_path, layout("a", text=text) | {"JPEGImages/other.jpg": None}))
    image = found.catalog.train[0]
    assert (image.path, image.width, image.height) == ("JPEGImages/a.jpg", 200, 100)
    assert image.labels.boxes.tolist() == [[80.5, 40.25, 120, 60.5]]
    assert "other.jpg" in found.problem("no-label-file")["message"]


def test_a_difficult_object_is_an_ignore_region(tmp_path):
    objects = [voc_object(before=f"<difficult>{flag}</difficult>") for flag in (1, 0)]
    found = read(write(tmp_path, layout("a", text=voc(*objects))))
    assert found.labels.ignore.tolist() == [True, False]


def test_classes_are_sorted_over_both_splits_unless_a_file_lists_them(tmp_path):
    write(tmp_path, layout("train/a") | layout("val/b", text=voc(voc_object("ant"))))
    assert read(tmp_path).catalog.names == ("ant", "cat")
    assert read(write(tmp_path, {"labels.txt": "dog\ncat"})).catalog.names == ("dog", "cat", "ant")


@pytest.mark.parametrize(
    ("lists", "source", "counts"),
    [
        ({}, "", {"train": 4}),
        ({"train": "a\r\nb\r\n", "val": "c", "trainval": "a\nb\nc"}, "", {"train": 2, "val": 1}),
        ({"trainval": "a\nb\nc", "test": "d"}, "", {"train": 3}),
        ({"trainval": "a\nb\nc", "val": "c"}, "", {"train": 2, "val": 1}),
        ({"trainval": "a\nb", "val": "a\nb"}, "", {"train": 2, "val": 2}),
        ({"train": "a", "trainval": "a\nb\nc"}, "ImageSets/Main/trainval.txt", {"train": 3}),
    ],
)
def test_image_sets_choose_the_splits(tmp_path, lists, source, counts):
    files = {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    found = read(write(tmp_path, layout(*"abcd") | files) / source)
    assert found.counts == {split: (count, count) for split, count in counts.items()}


def test_a_devkit_joins_its_years_and_passes_over_masks(tmp_path):
    for year in ("VOC2007", "VOC2012"):
        extras = {"ImageSets/Main/train.txt": "a", "SegmentationClass/a.png": None}
        write(tmp_path / year, layout("a", "b") | extras)
    paths = ["VOC2007/JPEGImages/a.jpg", "VOC2012/JPEGImages/a.jpg"]
    assert read(tmp_path).catalog.train.paths == paths


@pytest.mark.parametrize(
    ("text", "cause", "line"),
    [
        (CAT[:-5], "unreadable-labels", 3),
        (voc(voc_object(), voc_object(box=[1, 2, "x", 4])), "malformed-label", 3),
        (voc("<object><name>cat</name></object>"), "malformed-label", 2),
    ],
)
def test_a_bad_file_is_named_with_its_line_and_its_image_left_out(tmp_path, text, cause, line):
    found = read(write(tmp_path, layout("a", text=text) | layout("b")))
    problem = found.problem(cause)
    assert (problem["file"], problem["line"]) == ("Annotations/a.xml", line)
    assert found.catalog.train.paths == ["JPEGImages/b.jpg"]


@pytest.mark.parametrize("entity", ['SYSTEM "file://{}/secret"', '"secret"'])
def test_entities_are_never_expanded(tmp_path, entity):
    text = f"<!DOCTYPE a [<!ENTITY e {entity.format(tmp_path)}>]>" + voc(voc_object("&e;"))
    found = read(write(tmp_path, layout("a", text=text) | layout("b") | {"secret": "secret"}))
    assert found.catalog.names == ("cat",)
    assert "entities" in found.problem("unreadable-labels")["message"]


def test_an_object_may_have_several_boxes_and_objects_may_be_wrapped(tmp_path):
    second = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
    text = voc(voc_object(before=second), f"<objects>{voc_object('dog')}</objects>")
    found = read(write(tmp_path, layout("a", text=text)))
    assert (found.boxes, found.classes) == ([[1, 2, 30, 40], BOX, BOX], ["cat", "cat", "dog"])


def test_pythons_spelling_of_utf8_is_read(tmp_path):
    text = "<?xml version='1.0' encoding='utf8'?>\n" + voc(voc_object("猫"))
    assert read(write(tmp_path, layout("a", text=text))).classes == ["猫"]


@pytest.mark.parametrize("other", ["Annotations_old", "Anno", "xml"])
def test_of_two_files_for_one_image_annotations_counts_unless_src_names_the_other(tmp_path, other):
    write(tmp_path, layout("a") | {f"{other}/a.xml": voc(voc_object("dog"))})
    found = read(tmp_path)
    assert found.classes == ["cat"]
    assert found.problem("second-label-file")["file"] == f"{other}/a.xml"
    assert read(tmp_path / other, strict=True).classes == ["dog"]
    assert read(tmp_path / "Annotations", strict=True).classes == ["cat"]


def test_namesakes_go_to_the_xml_of_their_own_split(tmp_path):
    images = {"train_images/1.jpg": None, "val_images/1.jpg": None}
    found = read(write(tmp_path, images | {"train_xml/1.xml": CAT, "val_xml/1.xml": voc()}))
    assert found.counts == {"train": (1, 1), "val": (1, 0)}


@pytest.mark.parametrize(
    ("train", "val", "line"),
    [
        ("train", "valid", "./JPEGImages/{0}.jpg ./Annotations/{0}.xml"),
        ("train_list", "val_list", "JPEGImages/{0}.jpg Annotations/{0}.xml"),
        ("train", "val", "{0} 80.0,40.0,120.0,60.0,0 1.0,2.0,30.0,40.0,0"),
    ],
)
def test_lists_may_lie_at_the_top_and_say_more_than_the_image(tmp_path, train, val, line):
    lists = {f"{train}.txt": line.format("a"), f"{val}.txt": line.format("b")}
    catalog = read(write(tmp_path, layout(*"abc") | lists)).catalog
    assert (catalog.train.paths, catalog.val.paths) == (["JPEGImages/a.jpg"], ["JPEGImages/b.jpg"])


@pytest.mark.parametrize(
    ("folders", "line"),
    [
        (("day", "night"), "./JPEGImages/{0}/1.jpg ./Annotations/{0}/1.xml"),
        (("day", "night"), "C:\\old\\{0}\\1.jpg"),
        (("train", "val"), "1"),
    ],
)
def test_a_list_takes_only_its_own_of_several_namesakes(tmp_path, folders, line):
    train, val = folders
    lists = {"train.txt": line.format(train), "val.txt": line.format(val)}
    catalog = read(write(tmp_path, layout(f"{train}/1", f"{val}/1") | lists)).catalog
    assert [*catalog.train.paths, *catalog.val.paths] == [f"JPEGImages/{f}/1.jpg" for f in folders]
