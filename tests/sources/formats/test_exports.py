"""The layouts that labelling tools export, each recognised from its folder alone."""

import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, ROW, coco, pairs, read, voc, voc_object, write

CAT = voc(voc_object())


def named(file_name):
    return coco([{}], [{"id": 1, "file_name": file_name}])


def roboflow(files):
    splits = ("train", "valid", "test")
    inner = {f"{split}/{name}": content for split in splits for name, content in files.items()}
    return inner | {"README.roboflow.txt": "Exported."}


EXPORTS = {
    "Roboflow YOLO": roboflow(pairs("a"))
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 1\nnames: ['cat']"},
    "Roboflow YOLOv5": roboflow(pairs("a"))
    | {"data.yaml": "names:\n- cat\ntrain: Cats-1/train/images\nval: Cats-1/valid/images"},
    "Roboflow Darknet": roboflow({"a.jpg": None, "a.txt": ROW, "_darknet.labels": "cat"}),
    "Roboflow COCO": roboflow({"a.jpg": None, "_annotations.coco.json": named("a.jpg")}),
    "Roboflow VOC": roboflow({"a.jpg": None, "a.xml": CAT}),
    "Roboflow Keras": roboflow(
        {"a.jpg": None, "_annotations.txt": "a.jpg 80,40,120,60,0", "_classes.txt": "cat"}
    ),
    "CVAT YOLO 1.1": pairs("a", images="obj_train_data", labels="obj_train_data")
    | {
        "obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/",
        "obj.names": "cat",
        "train.txt": "data/obj_train_data/a.jpg",
    },
    "CVAT Ultralytics": pairs("train/a")
    | {
        "data.yaml": "names:\n  0: cat\npath: .\ntrain: train.txt",
        "train.txt": "data/images/train/a.jpg",
    },
    "CVAT Ultralytics, capitals": pairs("Train/a")
    | {
        "data.yaml": "Train: Train.txt\nnames:\n  0: cat\npath: .",
        "Train.txt": "data/images/Train/a.jpg",
    },
    "CVAT COCO": {
        "images/default/a.jpg": None,
        "annotations/instances_default.json": named("a.jpg"),
    },
    "CVAT VOC": {
        "JPEGImages/a.jpg": None,
        "Annotations/a.xml": CAT,
        "ImageSets/Main/default.txt": "a",
        "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:1,2,3::",
    },
    "Label Studio YOLO": pairs("0f3c-a")
    | {"classes.txt": "cat", "notes.json": {"categories": [{"id": 0, "name": "cat"}]}},
    "Label Studio COCO": {
        "images/0f3c-a.jpg": None,
        "result.json": named("..\\..\\label-studio\\media\\upload\\1\\0f3c-a.jpg"),
    },
    "Label Studio VOC": {"images/a.jpg": None, "Annotations/a.xml": CAT},
    "FiftyOne COCO": {"data/a.jpg": None, "labels.json": named("a.jpg")},
    "labelImg": {"a.jpg": None, "a.txt": ROW, "classes.txt": "cat"},
    "YOLO after training": pairs("train/a")
    | {
        "classes.txt": "cat",
        "labels/train.cache": b"\x93NUMPY",
        "runs/detect/train/args.yaml": "task: detect\nmode: train",
        "runs/detect/train/results.png": None,
    },
}


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("inside", ["", "unzipped"])
def test_an_export_is_read_as_it_is(tmp_path, name, inside):
    write(tmp_path / inside, EXPORTS[name])
    found = read(tmp_path)
    assert (found.boxes, found.classes, len(found.catalog.train)) == ([BOX], ["cat"], 1)
    assert len(found.catalog.val) == name.startswith("Roboflow")
    assert {problem["action"] for problem in found.report["problems"]} <= {"noted"}


def test_of_several_layouts_the_yaml_is_read_and_the_choice_is_said(tmp_path):
    files = pairs("a") | {"set.yaml": "train: images\nnames: [yaml]", "set.json": named("a.jpg")}
    write(tmp_path, files | {"Annotations/a.xml": voc(voc_object("xml"))})
    found = read(tmp_path)
    assert found.classes == ["yaml"]
    assert "as YOLO (set.yaml)" in found.notes
    assert read(tmp_path, format="coco").classes == ["cat"]
    assert read(tmp_path, format="voc").classes == ["xml"]
    with pytest.raises(PrepError, match="holds no retinaface dataset"):
        read(tmp_path, format="retinaface")
    with pytest.raises(PrepError, match="Give one of coco, csv"):
        read(tmp_path, format="kitti")


def test_two_dataset_yamls_need_a_choice(tmp_path):
    text = "train: images\nnc: 1"
    with pytest.raises(PrepError, match=r"a\.yaml and b\.yaml"):
        read(write(tmp_path, pairs("a") | {"a.yaml": text, "b.yaml": text}))
