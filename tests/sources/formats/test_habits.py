"""A tool's habit means the same in every format that the tool, or its users, may write."""

import io
import json
import zipfile
from itertools import permutations

import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, ROW, coco, pairs, picture, read, voc, voc_object, write

TWO = {"a.jpg": None, "b.jpg": None}
HEADER = "filename,class,xmin,ymin,xmax,ymax\n"
BBOX, OTHER = [80, 40, 40, 20], [1, 1, 9, 9]


def hub(*rows):
    """Each row is a file's name, its boxes, and any other columns."""
    lines = (
        {"file_name": name, "objects": {"bbox": boxes, "category": "cat"}} | dict(*columns)
        for name, boxes, *columns in rows
    )
    return {"metadata.jsonl": "\n".join(map(json.dumps, lines))}


def cocos(*rows):
    images = [{"id": n, "file_name": row[0]} | dict(*row[2:]) for n, row in enumerate(rows)]
    boxes = [{"image_id": n, "bbox": box} for n, row in enumerate(rows) for box in row[1]]
    return {"export.json": coco(boxes, images)}


@pytest.mark.parametrize("export", [hub, cocos])
@pytest.mark.parametrize(
    ("first", "second", "boxes"),
    [([BBOX], [OTHER], []), ([BBOX], [], [BOX]), ([], [BBOX], [BOX]), ([BBOX], [BBOX], [BOX])],
)
def test_an_image_listed_twice_stays_only_if_one_entry_has_all_its_objects(
    tmp_path, export, first, second, boxes
):
    files = export(("a.jpg", first), ("a.jpg", second), ("b.jpg", [BBOX]))
    found = read(write(tmp_path, TWO | files), box_format="xywh")
    assert (found.boxes, len(found.catalog.train)) == ([*boxes, BOX], len(boxes) + 1)
    assert ("conflicting-labels" in found.causes) == (not boxes)


@pytest.mark.parametrize(
    "table",
    [
        HEADER + "a.jpg,cat,1,1,9,9\n,cat,20,20,30,30\nb.jpg,cat,80,40,120,60",  # merged cells
        HEADER.replace("\n", ",angle\n") + "a.jpg,cat,1,1,9,9,45\nb.jpg,cat,80,40,120,60,0.0",
    ],
)
def test_a_csv_box_that_cannot_be_placed_leaves_its_image_out(tmp_path, table):
    found = read(write(tmp_path, TWO | {"boxes.csv": table}))
    assert (found.catalog.train.paths, found.causes) == (["b.jpg"], ["malformed-label"])


def test_a_csv_is_told_by_its_header_and_may_hold_label_studios_links(tmp_path):
    table = "class,xmin,ymin,xmax,ymax,filename\ncat,80,40,120,60,/data/local-files/?d=x%20y/a.jpg"
    assert read(write(tmp_path, {"x y/a.jpg": None, "b.txt": table}) / "b.txt").boxes == [BOX]


@pytest.mark.parametrize("export", [hub, cocos])
def test_a_split_that_each_image_states_is_kept(tmp_path, export):
    splits = {"a.jpg": "train", "b.jpg": "validation", "c.jpg": "test"}
    rows = ((name, [BBOX], {"split": split}) for name, split in splits.items())
    write(tmp_path, dict.fromkeys(splits) | export(*rows))
    for split, name in (("val", "b.jpg"), ("test", "c.jpg")):
        catalog = read(tmp_path, val_split=split).catalog
        assert (catalog.train.paths, catalog.val.paths) == (["a.jpg"], [name])


def test_one_list_of_all_the_splits_folders_is_divided(tmp_path):
    files = pairs("train/a", "val/b", "test/c")
    write(tmp_path, files | {"all.txt": "\n".join(name for name in files if ".jpg" in name)})
    assert read(tmp_path / "all.txt").counts == {"train": (1, 1), "val": (1, 1)}


LABELLED = [f"frame_{number:06d}" for number in range(3)]
FRAME_LABELS = [
    {f"labels/{stem}.txt": ROW for stem in LABELLED},
    {f"Annotations/{stem}.xml": voc(voc_object()) for stem in LABELLED},
    cocos(*((f"{stem}.jpg", [BBOX]) for stem in LABELLED)),
]


@pytest.mark.parametrize("labels", FRAME_LABELS)
def test_frames_that_count_from_1_under_labels_that_count_from_0_are_refused(tmp_path, labels):
    write(tmp_path, labels | {f"images/frame_{number:06d}.jpg": None for number in (1, 2)})
    assert read(tmp_path).counts == {"train": (2, 2)}  # the first frame is only missing
    write(tmp_path, {"images/frame_000003.jpg": None})
    with pytest.raises(PrepError, match="-start_number 0"):
        read(tmp_path)


def test_a_cvat_project_of_one_video_keeps_to_its_frames(tmp_path):
    task = "<task><start_frame>1</start_frame><stop_frame>2</stop_frame></task>"
    track = '<track label="cat"><box frame="2" xtl="80" ytl="40" xbr="120" ybr="60"/></track>'
    xml = f"<annotations><meta><project><tasks>{task}</tasks></project></meta>{track}</annotations>"
    files = {f"images/frame_{number:06d}.jpg": None for number in range(5)}
    assert read(write(tmp_path, files | {"annotations.xml": xml})).counts == {"train": (2, 1)}


def test_coco_boxes_whose_areas_are_those_of_corners_are_corners(tmp_path):
    found = read(write(tmp_path, {"a.jpg": None, "x.json": coco([{"bbox": BOX, "area": 800}])}))
    assert (found.boxes, found.causes) == ([BOX], ["box-format"])


def test_a_caption_with_a_tables_empty_fields_costs_nothing(tmp_path):
    caption = {"caption": "A cat.", "category_id": None, "bbox": [], "segmentation": None}
    assert read(write(tmp_path, {"a.jpg": None, "x.json": coco([{}, caption])})).boxes == [BOX]


def test_a_yaml_of_names_alone_is_found_at_any_depth(tmp_path):
    files = pairs("a") | {"meta/old/cfg/data.yaml": "names: [cat]"}
    assert read(write(tmp_path, files)).classes == ["cat"]


@pytest.mark.parametrize(
    "labels",
    [
        {"data.yaml": "train: 猫\nnames: [cat]"},
        {"猫/猫.xml": voc(voc_object()), "ImageSets/Main/train.txt": "猫\nb"},
    ],
)
def test_a_zips_code_page_is_named_wherever_a_path_is_not_found(tmp_path, labels):
    files = {"猫/猫.jpg": picture(), "b.jpg": picture(), "b.xml": voc(voc_object())} | labels
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name.replace("猫", "@#"), content)
    data = packed.getvalue().replace(b"@#/", "猫/".encode("gbk"))
    write(tmp_path, {"x.zip": data.replace(b"/@#.", "/猫.".encode("gbk"))})
    try:
        said = read(tmp_path / "x.zip").problem("missing-image")["message"]
    except PrepError as error:
        said = error.cause
    assert "code page" in said


def cvat(*shapes, labels=(), tracks=""):
    listed = "".join(f"<label><name>{name}</name></label>" for name in labels)
    image = f'<image id="0" name="a.jpg">{"".join(shapes)}</image>'
    meta = f"<meta><task><labels>{listed}</labels></task></meta>"
    return {"annotations.xml": f"<annotations>{meta}{image}{tracks}</annotations>"}


def cvat_box(label="cat", more=""):
    return f'<box label="{label}" xtl="80" ytl="40" xbr="120" ybr="60" {more}/>'


def labelme(*shapes):
    plain = {"label": "cat", "shape_type": "rectangle", "points": [BOX[:2], BOX[2:]]}
    return {"a.json": {"shapes": [plain | shape for shape in shapes], "imagePath": "a.jpg"}}


TURNED = [[84, 40], [120, 52], [116, 60], [80, 48]]
GROUPED = {
    cvat: [
        cvat_box(more='group_id="1"'),
        cvat_box(more='group_id="1" rotation="10"'),
        '<polygon label="cat" group_id="1" points="82,42;118,42;100,58"/>',
    ],
    labelme: [
        {"group_id": 1},
        {"group_id": 1, "shape_type": "rotation", "points": TURNED},
        {"group_id": 1, "shape_type": "polygon", "points": [[82, 42], [118, 42], [100, 58]]},
    ],
}


@pytest.mark.parametrize("export", GROUPED)
@pytest.mark.parametrize("count", [2, 3])
def test_a_rotated_box_and_an_upright_one_in_a_group_are_one_object(tmp_path, export, count):
    for shapes in permutations(GROUPED[export][:count]):
        found = read(write(tmp_path, {"a.jpg": None} | export(*shapes)), oriented=True)
        assert (found.boxes, found.causes) == ([BOX], [])
        assert len(found.labels.polygons[0][0]) == (4 if count == 2 else 3)
        assert (
            abs(found.labels.corners[0, 1] - found.labels.corners[0, 0]).min() > 1
        )  # still turned


PETS = {"a.jpg": None, "classes.txt": "cat\ndog"}


@pytest.mark.parametrize(
    "labels",
    [
        {"a.xml": voc(voc_object("1"))},
        labelme({"label": "1"}),
        cvat(cvat_box("1")),
        cvat(cvat_box("2"), labels="21"),
        {"x.json": coco([{"category_id": 7}], categories=[{"id": 1}, {"id": 7}])},
        {"x.json": coco([{}], categories=[{"id": 0, "name": "0"}, {"id": 1, "name": "1"}])},
    ],
)
def test_classes_that_are_all_numbers_are_named_by_the_names_file(tmp_path, labels):
    found = read(write(tmp_path, PETS | labels))
    assert (sorted(found.catalog.names), found.classes) == (["cat", "dog"], ["dog"])


def test_a_separate_val_sources_numbers_are_named_as_trains_are(tmp_path):
    labels = {"a.jpg": None, "a.xml": voc(voc_object("1"))}
    found = read(write(tmp_path / "a", PETS | labels), val=write(tmp_path / "b", labels))
    assert (found.catalog.names, found.catalog.val.labels.classes.tolist()) == (("cat", "dog"), [1])


def test_a_number_is_a_name_among_names_and_an_error_past_the_names_file(tmp_path):
    write(tmp_path, PETS | {"a.xml": voc(voc_object("2"), voc_object("cat"))})
    assert read(tmp_path).classes == ["2", "cat"]
    with pytest.raises(PrepError, match="class 2"):
        read(write(tmp_path, {"a.xml": voc(voc_object("2"))}))
    assert read(write(tmp_path, {"classes.txt": "1\n2\nA"})).classes == ["2"]


def test_a_coco_category_with_no_name_takes_that_of_its_annotations(tmp_path):
    cat, dog = {"category_name": "cat"}, {"category_id": 2, "category_name": "dog"}
    ids = [{"id": 1}, {"id": 2, "name": "2"}]
    files = {"train.json": coco([cat, dog], None, ids), "val.json": coco([dog], None, ids)}
    found = read(write(tmp_path, {"a.jpg": None} | files))
    assert (found.catalog.names, found.catalog.category_ids) == (("cat", "dog"), (1, 2))
    assert (found.classes, found.catalog.val.labels.classes.tolist()) == (["cat", "dog"], [1])
    write(tmp_path, {"x.json": coco([cat, {"category_name": "dog", "bbox": OTHER}], None, ids)})
    found = read(tmp_path / "x.json")
    assert found.classes == ["1", "1"]
    assert "'dog'" in found.problem("class-names")["message"]


@pytest.mark.parametrize(
    "table",
    [
        json.dumps(coco([{}], [{"id": 1, "file_name": "a.jpg"}]), indent=1),
        "class,xmin,ymin,xmax,ymax,filename\ncat,80,40,120,60,a.jpg",
    ],
)
def test_a_train_txt_that_is_no_list_is_read_as_what_it_holds(tmp_path, table):
    write(tmp_path, TWO | {"train.txt": table, "val.txt": table.replace("a.jpg", "b.jpg")})
    assert read(tmp_path).counts == {"train": (1, 1), "val": (1, 1)}
    write(tmp_path, {"data.yaml": "train: train.txt\nnames: [cat]"})
    with pytest.raises(PrepError, match="not a list of images"):
        read(tmp_path)


@pytest.mark.parametrize("export", [hub, cocos])
@pytest.mark.parametrize(("first", "val"), [(["images/a.jpg"], ["val/b.jpg"]), ([], [])])
def test_val_and_test_folders_are_held_out_with_no_train_folder(tmp_path, export, first, val):
    names = [*first, "val/b.jpg", "test/c.jpg"]
    write(tmp_path, dict.fromkeys(names) | export(*((name, [BBOX]) for name in names)))
    catalog = read(tmp_path).catalog
    assert (catalog.train.paths, catalog.val.paths) == (names[:1], val)


def test_keypoint_names_follow_a_members_renames_and_then_the_mixs(tmp_path):
    pose = "train: images\nnames: [cat]\nkpt_shape: [1, 2]\nkpt_names: {0: [nose]}"
    write(tmp_path / "a", pairs("a", row="0 0.5 0.5 0.2 0.2 0.5 0.5") | {"data.yaml": pose})
    write(tmp_path, {"mix.yaml": "sources: [{src: a, rename_class: {cat: pet}}]"})
    assert read(tmp_path / "mix.yaml").report["kpt_names"] == {"pet": ["nose"]}
    found = read(tmp_path / "mix.yaml", rename_class={"pet": "animal"})
    assert found.report["kpt_names"] == {"animal": ["nose"]}


STRAY_TRACK = "<track>" + cvat_box(more='frame="5"') + "</track>"
STRAY = {"category_id": 1, "bbox": BBOX}


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (cvat(cvat_box(), tracks=STRAY_TRACK * 2), "missing-image"),
        ({"x.json": coco([{}]) | {"annotations": [STRAY] * 2}}, "label-without-image"),
        ({"x.json": coco([{}, *[{"id": 3, "image_id": 9}] * 2])}, "label-without-image"),
    ],
)
def test_problems_that_read_alike_each_count(tmp_path, labels, cause):
    assert read(write(tmp_path, {"a.jpg": None} | labels)).report["problem_counts"][cause] == 2


def test_a_list_that_serves_both_splits_has_its_problems_once(tmp_path):
    files = {"x.txt": "images/a.jpg\ngone.jpg", "data.yaml": "train: x.txt\nval: x.txt\nnc: 1"}
    assert read(write(tmp_path, pairs("a") | files)).report["problem_counts"]["missing-image"] == 1
