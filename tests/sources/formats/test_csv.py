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
        "a.jpg,8e1,40,120,60,cat,\n",
        "a.jpg,80,40,120,60,cat,200,100\n",
        "a.jpg,200,100,cat,80,40,120,60\n",
        HEADER + "a,200,100,cat,80,40,120,60\n",
        HEADER + "a.jpg,40,20,cat,80,40,120,60\n",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,80,40,40,20,a.jpg",
        "img,class,xmin,ymin,width,height\na.jpg,cat,80,40,40,20",
        "file,label,x_center,y_center,w,h,width,height\na.jpg,cat,100,50,40,20,200,100",
        "file,width,height,class,xmin,ymin,box_w,box_h\na.jpg,200,100,cat,80,40,40,20",
        "TRAINING,gs://elsewhere/a.jpg,cat,0.4,0.4,,,0.6,0.6,,\n",
    ],
)
def test_each_dialect_gives_the_same_box(tmp_path, text):
    found = read(write(tmp_path, {"a.jpg": None, "labels.csv": text}))
    assert (found.boxes, found.classes) == ([BOX], ["cat"])
    is_headerless = isinstance(text, str) and text.startswith("a.jpg")
    assert set(found.causes) - {"moved-paths"} == ({"box-format"} if is_headerless else set())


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


@pytest.mark.parametrize(
    "text", ["file,a,b,c,d\na.jpg,1,1,9,9", "pic,xmin,xmax,ymin,ymax,kind\na.jpg,80,120,40,60,cat"]
)
def test_other_columns_are_refused_by_name(tmp_path, text):
    with pytest.raises(PrepError, match="does not have the columns filename"):
        read(write(tmp_path, {"set.csv": text}) / "set.csv")


@pytest.mark.parametrize(
    "text",
    [
        "file,class,x,y,w,h\na.jpg,cat,80,40,40,20",
        'file,class,bbox\na.jpg,cat,"[80.0, 40, 40, 20]"',
    ],
)
def test_columns_that_may_mean_a_corner_or_a_centre_need_the_flag(tmp_path, text):
    write(tmp_path, {"a.jpg": None, "set.csv": text})
    with pytest.raises(PrepError, match="Give --box-format"):
        read(tmp_path)
    assert read(tmp_path, box_format="xywh").boxes == [BOX]
    assert read(tmp_path, box_format="cxcywh").boxes == [[60, 30, 100, 50]]


def test_open_images_has_fractions_groups_and_names_with_no_ending(tmp_path):
    text = "ImageID,Source,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\n"
    text += "a,xclick,/m/1,0.4,0.6,0.4,0.6,0\na,xclick,/m/1,0,1,0,1,1\n"
    found = read(write(tmp_path, {"images/a.jpg": None, "masks/a.png": None, "set.csv": text}))
    assert (found.catalog.train.paths, found.boxes) == (["images/a.jpg"], [BOX, [0, 0, 200, 100]])
    assert found.labels.ignore.tolist() == [False, True]
    assert found.problem("unread-column")["message"] == "not read: 'Source'"
    assert "fractions" in found.problem("box-format")["message"]


def test_boxes_with_no_class_column_are_one_class_and_it_is_said(tmp_path):
    text = "image,xmin,ymin,xmax,ymax\na.jpg,80,40,120,60"
    found = read(write(tmp_path, {"a.jpg": None, "set.csv": text}))
    assert (found.boxes, found.classes, found.causes) == ([BOX], ["object"], ["class-names"])


def test_a_file_deep_in_a_workspace_is_found(tmp_path):
    files = {"work/demo/annotations/train.csv": HEADER + CAT, "work/demo/images/train/a.jpg": None}
    assert read(write(tmp_path, files)).boxes == [BOX]


def test_a_file_with_no_header_takes_the_box_format(tmp_path):
    write(tmp_path, {"a.jpg": None, "set.csv": "a.jpg,80,40,40,20,cat"})
    assert read(tmp_path, box_format="xywh").boxes == [BOX]


def test_five_numbers_that_start_with_the_class_are_refused(tmp_path):
    write(tmp_path, {"a.jpg": None, "set.csv": "a.jpg,0,80,40,120,60\na.jpg,0,8,4,12,16"})
    with pytest.raises(PrepError, match="Name its columns"):
        read(tmp_path)


def test_a_split_of_another_name_is_reported(tmp_path):
    text = f"split,{HEADER}train,{CAT}holdout,b{CAT[1:]}"
    found = read(write(tmp_path, {"a.jpg": None, "b.jpg": None, "set.csv": text}))
    assert "'holdout'" in found.problem("unread-column")["message"]


def test_a_column_of_names_is_read_before_one_of_numbers(tmp_path):
    text = "image,label,label_name,xmin,ymin,xmax,ymax\na.jpg,3,cat,80,40,120,60"
    assert read(write(tmp_path, {"a.jpg": None, "set.csv": text})).classes == ["cat"]


def test_a_point_that_may_mark_thousands_is_not_guessed_at(tmp_path):
    text = f"{HEADER}{CAT.replace('80,40', '1.125,40.5')}b{CAT[1:].replace('80', '1.080')}"
    found = read(write(tmp_path, {"a.jpg": None, "b.jpg": None, "s.csv": text.replace(",", ";")}))
    assert (found.catalog.train.paths, found.causes) == (["a.jpg"], ["malformed-label"])


@pytest.mark.parametrize("cells", ["No finding,,,,", "NA,NA,NA,NA,NA", ",nan,nan,nan,nan"])
def test_a_backgrounds_row_may_have_a_word_and_no_numbers(tmp_path, cells):
    text = f"{HEADER}{CAT}b.jpg,200,100,{cells}\nc.jpg,200,100,cat,NA,NA,NA,NA"
    found = read(write(tmp_path, dict.fromkeys(("a.jpg", "b.jpg", "c.jpg")) | {"set.csv": text}))
    assert (found.catalog.train.paths, found.catalog.names) == (["a.jpg", "b.jpg"], ("cat",))


@pytest.mark.parametrize(
    "text",
    [
        HEADER + CAT.replace("cat", '"cat') + CAT + CAT.replace("cat", 'cat"'),
        f'note,{HEADER}"x,{CAT}y",{CAT}',
    ],
)
def test_stray_quotes_that_swallow_rows_are_refused(tmp_path, text):
    with pytest.raises(PrepError, match="quote on line 2 "):
        read(write(tmp_path, {"a.jpg": None, "set.csv": text}))


def test_a_name_beside_an_id_names_the_class(tmp_path):
    text = "image,class,label,xmin,ymin,xmax,ymax\na.jpg,3,cat,80,40,120,60"
    found = read(write(tmp_path, {"a.jpg": None, "set.csv": text}))
    assert (found.catalog.names, found.boxes) == (("cat",), [BOX])


def test_sizes_in_a_file_with_no_header_are_not_taken_for_corners(tmp_path):
    write(tmp_path, {"a.jpg": None, "set.csv": "a.jpg,80,40,40,20,cat"})
    with pytest.raises(PrepError, match="Give --box-format"):
        read(tmp_path)
    assert read(tmp_path, box_format="xywh").boxes == [BOX]


def test_a_class_that_only_val_has_is_noted(tmp_path):
    for split, name in (("train", "cat"), ("valid", "Katze")):
        write(tmp_path / split, {"a.jpg": None, "set.csv": HEADER + CAT.replace("cat", name)})
    assert "1 object of 'Katze'" in read(tmp_path).problem("only-in-val")["message"]
