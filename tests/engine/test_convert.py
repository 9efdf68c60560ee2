"""`prep convert` writes folders that prep and other tools read back as the source was."""

import json

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

import prep
from prep.engine.convert import convert
from prep.engine.convert.images import file_stems
from prep.errors import PrepError
from prep.sources import SourceOptions
from tests.sources.formats.test_labelme import CAT, document
from tests.sources.support import (
    BOX,
    ROW,
    Notes,
    coco,
    pairs,
    picture,
    read,
    voc,
    voc_object,
    write,
)
from tests.support import prep_command

both_formats = pytest.mark.parametrize("to", ["yolo", "coco"])
PARTS = [[80, 40, 90, 40, 90, 60], [110, 40, 120, 40, 120, 60]]
POSE = "kpt_shape: [3, 2]\nflip_idx: [0, 2, 1]\ntrain: images\nnames: [cat]"


@pytest.fixture
def converted(tmp_path):
    """Converts some files, or those already in `source`, and reads the folder back."""

    def run(files, to, source="source", **flags):
        write(tmp_path / "source", files)
        options = SourceOptions(sources=(str(tmp_path / source),), **flags)
        notes = convert(options, to, str(tmp_path / "out"), Notes()).notes
        return read(tmp_path / "out"), "\n".join(notes)

    return run


def stored(found, tmp_path, split="train"):
    return [(tmp_path / "out" / path).read_bytes() for path in getattr(found.catalog, split).paths]


@both_formats
def test_the_command_writes_every_split_with_its_repairs_and_class_edits(tmp_path, to):
    rows = "1 0.5 0.5 0.2 0.2\n0 0.95 0.5 0.2 0.2\n2 0.1 0.1 0.1 0.1"
    files = pairs("train/a", "val/b", "test/c", row=rows) | {"classes.txt": "no\nvan\nbug"}
    source, out = write(tmp_path / "source", files), tmp_path / "out"
    edits = "--rename-class", "van=猫: 1", "--drop-class", "bug"
    said = prep_command("convert", source, "--to", to, "--out", out, *edits).stdout
    assert "3 × label past the image's edge" in said
    assert "test: 1 image, 2 objects" in said
    assert "not used" not in said
    for split, stem in (("val", "b"), ("test", "c")):
        found = read(out, val_split=split, strict=True)
        assert (found.boxes, found.classes) == ([BOX, [170, 40, 200, 60]], ["猫: 1", "no"])
        assert stored(found, tmp_path, "val") == [
            (source / f"images/{split}/{stem}.jpg").read_bytes()
        ]


def test_pycocotools_loads_the_layout_that_rf_detr_expects(converted, tmp_path):
    labels = coco([{"segmentation": PARTS}, {"iscrowd": 1, "bbox": [1, 1, 9, 9]}])
    converted({"a.jpg": None, "train.json": labels, "val.json": labels}, "coco")
    for folder in (tmp_path / "out/train", tmp_path / "out/valid"):
        loaded = COCO(folder / "_annotations.coco.json")
        assert (folder / loaded.imgs[1]["file_name"]).is_file()
        cat, crowd = loaded.imgToAnns[1]
        assert (cat["bbox"], cat["area"], crowd["iscrowd"]) == ([80, 40, 40, 20], 200, 1)
        assert loaded.annToMask(cat).sum() == pytest.approx(200, abs=10)


def test_yolo_joins_a_polygons_parts_and_says_what_it_loses(converted):
    others = [{"iscrowd": 1, "bbox": [1, 1, 9, 9]}, {"bbox": [1, 1, 9, 9]}]
    files = {"a.jpg": None, "train.json": coco([{"segmentation": PARTS}, *others])}
    found, notes = converted(files, "yolo")
    assert found.boxes == [BOX, [1, 1, 10, 10]]
    assert cv2.contourArea(found.labels.polygons[0][0]) == pytest.approx(200, abs=0.01)
    for loss in ("1 ignore region", "1 box became", "no val split"):
        assert loss in notes


@both_formats
def test_keypoints_keep_their_flip_order_and_their_missing_points(converted, to):
    row = "0 0.5 0.5 0.2 0.2 0.45 0.45 -1 -1 0.55 0.5"
    found, _ = converted(pairs("a", row=row) | {"data.yaml": POSE}, to)
    assert found.labels.keypoints.round(3).tolist() == [[[90, 45, 2], [0, 0, 0], [110, 50, 2]]]
    assert found.catalog.flip_idx == (0, 2, 1)


def test_oriented_boxes_are_yolo_rows_of_four_corners(converted):
    found, _ = converted(
        {"images/a.jpg": None, "labelTxt/a.txt": "90 30 122 54 110 70 78 46 ship"}, "yolo"
    )
    assert sorted(found.labels.corners[0].round(2).tolist()) == [
        [78, 46],
        [90, 30],
        [110, 70],
        [122, 54],
    ]


@both_formats
@pytest.mark.parametrize("exif", ["apply", "ignore"])
def test_every_reader_sees_a_turned_photo_as_it_was_labelled(converted, tmp_path, to, exif):
    photo = picture(orientation=6)
    found, notes = converted(pairs("a") | {"images/a.jpg": photo}, to, exif=exif)
    assert found.boxes == [[40, 80, 60, 120] if exif == "apply" else BOX]
    is_copied = (to, exif) == ("yolo", "apply")
    assert (stored(found, tmp_path) == [photo], "EXIF" not in notes) == (is_copied, is_copied)
    if not is_copied:
        assert not Image.open(tmp_path / "out" / found.catalog.train.paths[0]).getexif()


def test_a_12_bit_image_is_written_as_prep_shows_it(converted, tmp_path):
    deep = cv2.imencode(".png", np.arange(4096, dtype=np.uint16).reshape(64, 64))[1].tobytes()
    converted({"images/a.png": deep, "labels/a.txt": ROW}, "yolo")
    assert cv2.imread(str(tmp_path / "out/images/train/a.png")).max() == 255


@both_formats
def test_tiles_are_files_of_their_own(converted, tmp_path, to):
    frame = np.zeros((128, 256, 3), np.uint8)
    frame[40:60, 180:220] = 255
    files = {"a.png": cv2.imencode(".png", frame)[1].tobytes()}
    files["a.xml"] = voc(voc_object(box=[180, 40, 220, 60]), size=(256, 128))
    found, _ = converted(files, to, tile=128, tile_overlap=0, keep_empty=0)
    (path,) = found.catalog.train.paths
    assert (path.rpartition("/")[2], found.boxes) == ("a_128_0.png", [[52, 40, 92, 60]])
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "out" / path)), frame[:, 128:])


def test_a_mix_keeps_its_namesakes_and_its_whole_weights(converted, tmp_path):
    for name in ("cat", "dog"):
        write(tmp_path / name, pairs("a") | {"classes.txt": name})
    write(tmp_path, {"mix.yaml": "sources: [{src: cat, weight: 3}, {src: dog}]"})
    found, notes = converted({}, "yolo", "mix.yaml")
    assert (found.classes, found.catalog.train.weights.tolist()) == (["cat", "dog"], [3, 1])
    assert "cat does not label 1 class, such as dog" in notes
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["train"] == "train.txt"


def test_a_packs_labels_fit_its_smaller_images(converted, tmp_path):
    source = write(tmp_path / "set", pairs("a") | {"images/a.jpg": picture(256, 128)})
    prep.run(source, tmp_path / "pack", defer="all", imgsz=64, workers=0, _listener=Notes())
    found, _ = converted({}, "coco", "pack")
    (entry,) = json.loads((tmp_path / "out/train/_annotations.coco.json").read_text())["images"]
    assert (entry["width"], found.boxes, found.causes) == (64, [[25.6, 12.8, 38.4, 19.2]], [])


def test_names_never_collide_or_leave_the_folder():
    paths = ["a/1.jpg", "a/1.png", "A_1_2.jpg", "b/1.jpg", "x.parquet/000007", "c/.. :?.jpg"]
    assert file_stems(paths) == ["a_1", "a_1_2", "A_1_2_2", "b_1", "000007", "_. __"]


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("source/new", "inside the source"),
        ("link/new", "inside the source"),
        ("full", "holds .env"),
    ],
)
def test_it_never_writes_into_a_source_or_among_files(tmp_path, out, message):
    source = write(tmp_path / "source", pairs("a") | {"data.yaml": "train: images\nnames: [a]"})
    write(tmp_path, {"full/.env": "mine"})
    (tmp_path / "link").symlink_to(source)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(PrepError, match=message):
        convert(
            SourceOptions(sources=(f"{source}/data.yaml",)), "yolo", str(tmp_path / out), Notes()
        )
    assert sorted(tmp_path.rglob("*")) == before


def test_a_failure_leaves_nothing_behind(tmp_path):
    class DeletingListener(Notes):
        def begin(self, activity, *_):
            if activity == "Writing":
                (source / "images/b.jpg").unlink()

    source = write(tmp_path / "source", pairs("a", "b"))
    with pytest.raises(PrepError, match="gone since the scan"):
        convert(
            SourceOptions(sources=(str(source),)), "coco", str(tmp_path / "out"), DeletingListener()
        )
    assert not (tmp_path / "out").exists()


def test_a_test_split_of_any_name_is_written_with_its_own_classes_last(converted, tmp_path):
    files = {"data.yaml": "train: a\ntest: b\nnames: [cat]", "a/1.jpg": None, "b/2.jpg": None}
    files |= {"a/1.json": document(CAT), "b/2.json": document(CAT | {"label": "ant"})}
    found, _ = converted(files, "yolo")
    assert found.catalog.names == ("cat", "ant")
    assert (tmp_path / "out/labels/test/2.txt").read_text() == "1 0.5 0.5 0.2 0.2\n"
