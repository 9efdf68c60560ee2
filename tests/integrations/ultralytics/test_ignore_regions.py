"""Ignore regions are neither taught as background nor scored as false positives."""

import json
import zipfile

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import prep
from prep import PrepError
from tests.sources.support import picture, voc, voc_object, write

SIDE = 64
DIFFICULT = "<difficult>1</difficult>"
BOX, SQUARE = "0 0.5 0.5 0.5 0.5", "0 0.25 0.25 0.75 0.25 0.75 0.75 0.25 0.75"
ROWS = {"detect": BOX, "segment": SQUARE, "obb": SQUARE, "pose": f"{BOX} 0.5 0.5 2"}
STILL = dict.fromkeys(("mosaic", "scale", "translate", "fliplr", "close_mosaic"), 0)
YOLO26_HEADS = {
    "detect": ["Detect", ["nc"]],
    "segment": ["Segment26", ["nc", 8, 16]],
    "pose": ["Pose26", ["nc", "kpt_shape"]],
    "obb": ["OBB26", ["nc", 1]],
}


def write_mix(folder, task="detect", *, complete=False):
    """Two sources of two images, with one object each. One labels cats, and the other dogs."""
    rng = np.random.default_rng(0)
    for name in ("cat", "dog"):
        keys = {"train": "images", "val": "images", "names": [name]}
        keys |= {"kpt_shape": [1, 3], "flip_idx": [0]} if task == "pose" else {}
        labels = {f"labels/{number}.txt": ROWS[task] for number in range(2)}
        write(folder / name, labels | {"data.yaml": yaml.safe_dump(keys)})
        (folder / name / "images").mkdir()
        for number in range(2):
            noise = rng.integers(0, 256, (SIDE, SIDE, 3), np.uint8)
            Image.fromarray(noise).save(folder / name / f"images/{number}.jpg")
    sources = [{"src": f"{name}/data.yaml", "complete": complete} for name in ("cat", "dog")]
    return str(write(folder, {"mix.yaml": yaml.safe_dump({"sources": sources})}) / "mix.yaml")


def write_model(folder, head, **keys):
    body = {"nc": 2, "backbone": [[-1, 1, "Conv", [8, 3, 2]]] * 5, "head": [[[2, 3, 4], 1, *head]]}
    return write(folder, {"model.yaml": yaml.safe_dump(body | keys)}) / "model.yaml"


def taught_cells(train, model, data, **arguments):
    """Takes one step, and gives for each head images × classes × cells: which have a gradient."""
    scores = []

    def keep_scores(head, inputs, output):
        for branch in ("one2many", "one2one") if "one2many" in output else (None,):
            scores.append(output.get(branch, output)["scores"])
            if isinstance(proto := output.get(branch, output).get("proto"), tuple):
                scores.extend(each for each in proto[1:] if each.requires_grad)  # pixels' classes
        for each in scores:
            each.retain_grad()

    def watch(trainer):
        trainer.model.model[-1].register_forward_hook(keep_scores)

    usual = {"epochs": 1, "imgsz": SIDE, "conf": 0} | STILL
    train(model, data=data, callbacks={"on_train_start": watch}, **usual | arguments)
    return [each.grad.flatten(2) != 0 for each in scores]


@pytest.mark.parametrize(
    ("task", "is_yolo26"), [*((task, True) for task in ROWS), ("detect", False)]
)
def test_a_class_is_not_taught_in_the_images_that_do_not_label_it(train, tmp_path, task, is_yolo26):
    keys = {"end2end": True, "reg_max": 1} if is_yolo26 else {}
    model = write_model(tmp_path, YOLO26_HEADS[task], kpt_shape=[1, 3], **keys)
    heads = taught_cells(train, model, write_mix(tmp_path, task), multi_scale=0.5 * (not is_yolo26))
    labelled = [[f"/{name}/" in path for name in ("cat", "dog")] for path in train.paths(0)]
    assert len(heads) == 1 + is_yolo26 + (task == "segment")
    for taught in heads:
        assert taught.all(2).tolist() == taught.any(2).tolist() == labelled
    for weights in (train.model.trainer.last, train.model.trainer.best):
        with zipfile.ZipFile(weights) as archive:
            [pickled] = (archive.read(name) for name in archive.namelist() if name.endswith(".pkl"))
        assert b"prep.integrations" not in pickled


def test_complete_sources_are_taught_everywhere_and_give_no_regions(train, tmp_path):
    [taught] = taught_cells(train, None, write_mix(tmp_path, complete=True))
    assert taught.all()
    assert "ignore" not in train.epochs[0][0]


def difficult_source(folder, side=SIDE):
    """A cat at the top left, and a difficult cat that covers the lower half."""
    half = side // 2
    objects = voc_object("cat", (8, 8, 24, 24)), voc_object("cat", (0, half, side, side), DIFFICULT)
    files = {"a.jpg": picture(side, side), "a.xml": voc(*objects, size=(side, side))}
    return write(folder, files)


def test_a_difficult_object_excuses_only_its_own_cells(train, tmp_path):
    source = difficult_source(tmp_path / "source")
    url = prep.run(source, tmp_path / "pack", val=source, defer="all", imgsz=SIDE, workers=0).url
    [taught] = taught_cells(train, None, url)
    grids = taught[0, 0].split([64, 16, 4])
    assert [grid.tolist() for grid in grids] == [
        [True] * (len(grid) // 2) + [False] * (len(grid) // 2) for grid in grids
    ]


def scored(model, data, usual, found, **arguments):
    """The metrics of a model that finds these rows of class, score and box in every image."""
    from prep.integrations.ultralytics import YOLO, ShardValidator

    class Oracle(ShardValidator):
        def postprocess(self, preds):
            rows = torch.tensor(found)
            return [
                {"cls": rows[:, 0].clone(), "conf": rows[:, 1], "bboxes": rows[:, 2:].clone()}
                for _ in super().postprocess(preds)
            ]

    options = usual | {"rect": False, "device": "cpu"} | arguments
    return YOLO(model).val(data=data, validator=Oracle, **options)


@pytest.mark.parametrize(
    ("task", "box"), [("detect", [16.0, 16, 48, 48]), ("obb", [32.0, 32, 32, 32, 0])]
)
def test_a_class_that_an_image_does_not_label_is_no_false_positive(tmp_path, usual, task, box):
    model, both = write_model(tmp_path, YOLO26_HEADS[task]), [[0, 0.9, *box], [1, 0.9, *box]]
    partial = scored(model, write_mix(tmp_path / "partial", task), usual, both)
    complete = scored(model, write_mix(tmp_path / "complete", task, complete=True), usual, both)
    assert (partial.box.mp, partial.box.mr) == pytest.approx((1, 1), abs=0.01)
    assert complete.box.mp == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("other", "precision"), [([8.0, 40, 24, 56], 1), ([40.0, 8, 56, 24], 0.5)])
def test_only_a_detection_on_the_region_is_excused(tmp_path, usual, other, precision):
    source, model = difficult_source(tmp_path / "source"), write_model(tmp_path, ["Detect", ["nc"]])
    url = prep.run(source, tmp_path / "pack", val=source, defer="all", imgsz=SIDE, workers=0).url
    found = [[0, 0.9, *other], [0, 0.8, 8, 8, 24, 24]]
    metrics = scored(model, url, usual, found, plots=True, save_json=True)
    assert metrics.box.map50 == pytest.approx(precision, abs=0.01)
    assert metrics.confusion_matrix.matrix[0].sum() == 1 / precision
    assert len(json.loads((metrics.save_dir / "predictions.json").read_text())) == 2


def test_a_frames_regions_excuse_what_its_tiles_find(tmp_path, usual):
    source = difficult_source(tmp_path / "source", 2 * SIDE)
    tiles = {"tile": SIDE, "tile_overlap": 0, "defer": "all", "workers": 0}
    url = prep.run(source, tmp_path / "pack", val=source, **tiles).url
    metrics = scored(
        write_model(tmp_path, ["Detect", ["nc"]]), url, usual, [[0, 0.9, 8, 8, 24, 24]]
    )
    assert metrics.box.mp == pytest.approx(0.5, abs=0.01)  # of four, two are on the region


def test_rtdetr_learns_difficult_objects_and_refuses_partial_labels(train, tmp_path):
    from ultralytics import RTDETR

    model = tmp_path / "model.pt"
    RTDETR(write_model(tmp_path, ["RTDETRDecoder", ["nc", 32, 20, 2, 2, 1, 32]])).save(model)
    with pytest.raises(PrepError, match="do not label cat, dog"):
        train(model, data=write_mix(tmp_path), epochs=1, imgsz=SIDE)
    source = difficult_source(tmp_path / "source")
    url = prep.run(source, tmp_path / "pack", val=source, defer="all", imgsz=SIDE, workers=0).url
    train(model, data=url, epochs=1, imgsz=SIDE, **STILL)
    [batch] = train.epochs[0]
    assert (len(batch["cls"]), batch["ignore"].shape) == (2, (0, 6))


def test_a_loss_with_no_term_for_each_cell_refuses_partial_labels(train, tmp_path):
    def sum_first(trainer):
        trainer.model.criterion = trainer.model.init_criterion()
        trainer.model.criterion.bce = torch.nn.BCEWithLogitsLoss(reduction="sum")

    with pytest.raises(PrepError, match="do not label cat, dog"):
        train(
            data=write_mix(tmp_path), epochs=1, imgsz=SIDE, callbacks={"on_train_start": sum_first}
        )
