import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, read, write

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
CAT = "a.jpg,200,100,cat,80,40,120,60\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + CAT,
        "\ufeff" + (HEADER + "\n" + CAT + ",,,,,,,\n").replace("\n", "\r\n"),
        "Exported today\n\n" + (HEADER + CAT).replace(",", ";").replace("80", "80,0"),
        (HEADER + CAT).replace(",", "\t").encode("utf-16"),
        '"image","xmin","ymin","xmax","ymax","label"\n"a.jpg",80.0,40,120,60,"cat"\n',
        ",X Min, Y Min, X Max, Y Max, Class, File Name\n0, 80, 40, 120, 60, cat, C:\\x\\a.jpg\n",
        "a.jpg,80,40,120,60,cat\n",
        "TRAINING,gs://elsewhere/a.jpg,cat,0.4,0.4,,,0.6,0.6,,\n",
    ],
)
def test_each_dialect_gives_the_same_box(tmp_path, text):
    found = read(write(tmp_path, {"a.jpg": None, "labels.csv": text}))
    assert (found.boxes, found.classes) == ([BOX], ["cat"])
    assert set(found.causes) <= {"moved-paths"}


def test_roboflows_folders_are_its_splits(tmp_path):
    for split in ("train", "valid", "test"):
        write(tmp_path / split, {"a.jpg": None, "_annotations.csv": HEADER + CAT})
    found = read(tmp_path)
    assert (found.catalog.train.paths, found.catalog.val.paths) == (
        ["train/a.jpg"],
        ["valid/a.jpg"],
    )
    assert "test split" in found.problem("unused-images")["message"]


def test_tensorflows_tutorial_has_a_file_for_each_split(tmp_path):
    files = {"images/train/a.jpg": None, "images/test/a.jpg": None}
    files |= {f"annotations/{name}_labels.csv": HEADER + CAT for name in ("train", "test", "all")}
    found = read(write(tmp_path, files), val=tmp_path / "annotations/test_labels.csv")
    assert found.catalog.train.paths == ["images/train/a.jpg"]
    assert found.catalog.val.paths == ["images/test/a.jpg"]
    assert read(tmp_path).problem("unread-file")["file"] == "annotations/all_labels.csv"


def test_a_split_column_decides(tmp_path):
    splits = {"a": "train", "b": "valid", "c": "test"}
    rows = "".join(f"{split},{name}{CAT[1:]}" for name, split in splits.items())
    files = {f"{name}.jpg": None for name in splits} | {"set.csv": f"split,{HEADER}{rows}"}
    found = read(write(tmp_path, files))
    assert (found.catalog.train.paths, found.catalog.val.paths) == (["a.jpg"], ["b.jpg"])


def test_a_row_with_no_box_is_a_background_and_an_unlisted_image_is_reported(tmp_path):
    files = dict.fromkeys(("a.jpg", "b.jpg", "c.jpg"))
    found = read(write(tmp_path, files | {"set.csv": f"{HEADER}{CAT}b.jpg,200,100,,,,,\n"}))
    assert (found.counts, found.problem("unused-images")["file"]) == ({"train": (2, 1)}, "c.jpg")


def test_numbered_classes_follow_a_names_file(tmp_path):
    files = {"a.jpg": None, "set.csv": HEADER + CAT.replace("cat", "1"), "classes.txt": "ant\nbee"}
    assert read(write(tmp_path, files)).classes == ["bee"]


@pytest.mark.parametrize(
    "row", ["cat,80,40,120", "cat,80,5,40,120,60", ",80,40,120,60", 'cat,80,40,"1,200",60']
)
def test_a_bad_row_leaves_its_image_out(tmp_path, row):
    files = {"a.jpg": None, "b.jpg": None, "set.csv": f"{HEADER}{CAT}b.jpg,200,100,{row}"}
    found = read(write(tmp_path, files))
    assert (found.catalog.train.paths, found.problem("malformed-label")["line"]) == (["a.jpg"], 3)


def test_other_columns_are_refused_by_name(tmp_path):
    with pytest.raises(PrepError, match="does not have the columns filename"):
        read(write(tmp_path, {"set.csv": "file,x,y,w,h\na.jpg,1,1,9,9"}) / "set.csv")
