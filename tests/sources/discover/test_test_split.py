"""A source's test split is read on request, as val."""

import pytest

from prep.errors import PrepError
from tests.sources.formats.test_csv import CAT, HEADER
from tests.sources.support import ROW, coco, pairs, read, voc, voc_object, write

SPLITS = {"train": "a", "val": "b", "test": "c"}


def each(files):
    return {
        name: text for split, stem in SPLITS.items() for name, text in files(split, stem).items()
    }


def one_image(path):
    return coco([{}], [{"id": 1, "file_name": path}])


LAYOUTS = {
    "folders": each(lambda split, stem: pairs(f"{split}/{stem}")),
    "yaml": each(lambda _, stem: pairs(f"{stem}/{stem}"))
    | {"data.yaml": "train: images/a\nval: images/b\ntest: images/c\nnames: [cat]"},
    "lists": each(lambda split, stem: pairs(stem) | {f"{split}.txt": f"images/{stem}.jpg"}),
    "coco": each(
        lambda split, stem: {f"{stem}.jpg": None, f"{split}.json": one_image(f"{stem}.jpg")}
    ),
    "voc": each(
        lambda split, stem: {
            f"JPEGImages/{stem}.jpg": None,
            f"Annotations/{stem}.xml": voc(voc_object()),
            f"ImageSets/Main/{split}.txt": stem,
        }
    ),
    "lines": each(
        lambda split, stem: {f"{stem}.jpg": None, f"{split}.txt": f"{stem}.jpg 1,1,9,9,0"}
    ),
    "one csv": each(lambda split, stem: {f"{split}/{stem}.jpg": None})
    | {"all.csv": HEADER + "".join(f"{split}/{stem}{CAT[1:]}" for split, stem in SPLITS.items())},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_takes_the_place_of_val_and_leaves_train_as_it_is(tmp_path, layout):
    usual = read(write(tmp_path, LAYOUTS[layout]))
    found = read(tmp_path, val_split="test", val_fraction=0.5)
    assert [path[-5:] for path in found.catalog.val.paths] == ["c.jpg"]
    assert found.counts["val"] == (1, 1)
    assert found.catalog.train.digest() == usual.catalog.train.digest()
    assert "test split" not in str(found.report["problems"])


def test_a_mix_is_scored_on_the_test_splits_that_it_has(tmp_path):
    write(tmp_path / "one", LAYOUTS["yaml"])
    write(tmp_path / "two", pairs("train/d", "val/e") | {"classes.txt": "cat"})
    mix = write(tmp_path, {"mix.yaml": "sources: [{src: one}, {src: two}]"}) / "mix.yaml"
    assert read(mix, val_split="test").catalog.val.paths == ["one/images/c/c.jpg"]


def test_a_test_split_that_is_absent_or_unlabelled_is_refused(tmp_path):
    with pytest.raises(PrepError, match="has no test split"):
        read(write(tmp_path, pairs("train/a", "val/b", row=ROW)), val_split="test")
    with pytest.raises(PrepError, match="no labels to score on"):
        read(write(tmp_path, {"images/test/c.jpg": None}), val_split="test")


def test_coco128s_val_does_not_stand_in_for_a_test_split(tmp_path):
    with pytest.raises(PrepError, match="has no test split"):
        read(write(tmp_path / "coco128", pairs("train2017/a")), val_split="test")
