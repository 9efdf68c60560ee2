"""What a trainer gets of ignore regions where prep cannot mask its loss."""

import shutil
from dataclasses import replace
from unittest import mock

import pytest

import prep
from prep import PrepError
from prep.loader import ShardLoader
from tests.integrations.test_transformers import Recorder, arguments
from tests.shapes import stored_samples
from tests.sources.support import pairs, picture, read, voc, voc_object, write

SIDE = 64
PLAIN, DIFFICULT = [4, 4, 20, 20], [30, 30, 60, 60]
STILL = dict.fromkeys(("mosaic", "scale", "translate", "fliplr"), 0)


def run(source, out, **options):
    return prep.run(source, out, **{"epochs": 1, "imgsz": SIDE, "workers": 0} | options)


@pytest.fixture
def source(tmp_path):
    objects = voc_object("cat", PLAIN), voc_object("dog", DIFFICULT, "<difficult>1</difficult>")
    files = {"a.jpg": picture(SIDE, SIDE), "a.xml": voc(*objects, size=(SIDE, SIDE))}
    return write(tmp_path / "source", files)


def first_target(url, split="train", **options):
    from prep.integrations.lightning import ShardDataModule

    batches = getattr(ShardDataModule(url, 1, workers=0, **options), f"{split}_dataloader")()
    [target] = next(iter(batches))["targets"]
    batches.close()
    return {name: column.round().tolist() for name, column in target.items()}


@pytest.mark.parametrize("defer", ["none", "all"])
def test_a_difficult_object_is_learnt_unless_the_loss_is_masked(source, tmp_path, defer):
    url = run(source, tmp_path / "data", val=source, settings=STILL, defer=defer).url
    plain, difficult = read(source).boxes
    learnt = {"boxes": [plain, difficult], "labels": [1, 2]}
    assert first_target(url) == learnt | {"ignore_boxes": [], "ignore_labels": []}
    masked = {"boxes": [plain], "labels": [1], "ignore_boxes": [difficult], "ignore_labels": [2]}
    assert first_target(url, masked_loss=True) == masked
    assert set(first_target(url, target_format="detr")) > {"ignore_boxes", "ignore_class_labels"}
    val = first_target(url, "val")
    assert (val["labels"], val["ignore_labels"]) == ([1], [2])


def test_the_sliver_of_a_difficult_object_stays_a_region(source, tmp_path):
    options = {"tile": 32, "tile_overlap": 0, "keep_empty": 1, "imgsz": 32, "settings": STILL}
    with ShardLoader(run(source, tmp_path / "data", **options).url, 4, masked_loss=False) as loader:
        [batch] = loader
    assert (batch.targets[:, 1].sort().values.tolist(), len(batch.ignore)) == ([0, 1], 3)


def test_augmentation_keeps_a_difficult_object_only_where_it_would_keep_a_plain_one(
    source, tmp_path
):
    plain = shutil.copytree(source, tmp_path / "plain")
    (plain / "a.xml").write_text((source / "a.xml").read_text().replace(">1<", ">0<"))
    found = []
    for each in (source, plain):
        url = run(each, tmp_path / f"{each.name}-pack", defer="all", epochs=20).url
        with ShardLoader(url, 1, workers=0, masked_loss=False) as loader:
            found.append([sorted(b.targets.tolist()) for _ in range(20) for b in loader])
    assert found[0] == found[1]


def test_a_dataset_from_before_the_marks_keeps_its_bytes(source, tmp_path):
    with mock.patch("prep.engine.run.main._new_shrink", return_value="area"):
        old = run(source, tmp_path / "old")
    catalog = read(source).catalog
    unmarked = replace(catalog.train, labels=replace(catalog.train.labels, difficult=None))
    assert old.manifest.catalog_id == replace(catalog, train=unmarked).digest()
    assert all(list(body["ignore"]) == ["boxes", "classes"] for *_, body in stored_samples(old.url))


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "5 5 9 5 9 9 5 9 cat 0\n1 1 9 1 9 9 1 9 cat 1\n2 2 9 2 9 9 2 9 cat 2"},
        {
            "a.csv": "filename,xmin,ymin,xmax,ymax,class,difficult,iscrowd\n"
            "a.jpg,5,5,9,9,cat,0,0\na.jpg,1,1,9,9,cat,1,0\na.jpg,2,2,9,9,cat,0,1"
        },
    ],
)
def test_a_format_tells_difficult_objects_from_other_regions(tmp_path, files):
    labels = read(write(tmp_path, files | {"a.jpg": picture()})).labels
    assert labels.ignore.tolist() == [False, True, True]
    assert labels.difficult.tolist() == [False, True, False]


def test_partial_labels_are_refused_by_name_unless_the_sources_are_complete(tmp_path):
    from prep.integrations.transformers import DetrTrainer

    for name in ("person", "forklift"):
        write(tmp_path / name, pairs(name) | {"classes.txt": name})
    partial = run([tmp_path / "person", tmp_path / "forklift"], tmp_path / "partial").url
    refusal = r"do not label person, forklift.*\s+.*complete: true"
    with pytest.raises(PrepError, match=refusal):
        first_target(partial)
    with pytest.raises(PrepError, match=refusal):
        DetrTrainer(Recorder(), arguments(tmp_path / "runs"), data=partial).train()
    assert first_target(partial, masked_loss=True)["ignore_labels"]
    mix = "sources: [{src: person, complete: true}, {src: forklift, complete: true}]"
    complete = run(write(tmp_path, {"mix.yaml": mix}) / "mix.yaml", tmp_path / "complete").url
    assert set(first_target(complete)) == {"boxes", "labels"}
