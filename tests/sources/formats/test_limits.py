import os

import pytest

import prep
from prep.errors import PrepError
from prep.sources import problems, summary
from tests.sources.support import ROW, coco, pairs, read, voc, voc_object, write


def grown(path, size):
    """Sparse, so that it costs nothing unless it is read."""
    os.truncate(path, size)
    return path


@pytest.mark.parametrize(
    ("name", "text", "limit"),
    [
        ("a.json", coco([{}]), 2_000_000_000),
        ("train.txt", "images/a.jpg\n", 2_000_000_000),
        ("data.yaml", "train: images\n", 2_000_000),
        ("obj.data", "train=train.txt\n", 2_000_000),
    ],
)
def test_a_file_past_its_limit_is_refused_by_the_limit(tmp_path, name, text, limit):
    write(tmp_path, pairs("a") | {name: text})
    with pytest.raises(PrepError, match=f"limit of {limit:,} bytes"):
        read(grown(tmp_path / name, limit + 1))


def test_a_huge_label_file_leaves_its_image_out(tmp_path):
    grown(write(tmp_path, pairs("a", "b")) / "labels/a.txt", 32_000_001)
    assert "32,000,000 bytes" in read(tmp_path).problem("unreadable-labels")["message"]


def test_too_many_objects_leave_the_image_out(tmp_path):
    found = read(write(tmp_path, pairs("a", row=ROW * 50_001) | pairs("b")))
    assert found.catalog.train.paths == ["images/b.jpg"]
    assert "50,000" in found.problem("too-many-objects")["message"]


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_deep_nesting_is_refused(tmp_path, name):
    text = "[" * 200_000 if name == "a.json" else "- " * 200_000
    with pytest.raises(PrepError, match="nested past the limit"):
        read(write(tmp_path, {name: text}) / name)


def test_deep_xml_leaves_its_image_out(tmp_path):
    files = {
        "a.jpg": None,
        "a.xml": voc("<a>" * 200_000),
        "b.jpg": None,
        "b.xml": voc(voc_object()),
    }
    assert "nested past" in read(write(tmp_path, files)).problem("unreadable-labels")["message"]


@pytest.mark.parametrize("level", ["[{}]", "{{<<: [{}]}}"])
def test_yaml_aliases_that_expand_past_the_limit_are_refused(tmp_path, level):
    levels = [f"a{n + 1}: &a{n + 1} " + level.format(f"*a{n}, " * 9) for n in range(6)]
    text = "\n".join(["train: images", "a0: &a0 {x: y}", *levels, "scale: *a6"])
    file = write(tmp_path, pairs("a") | {"data.yaml": text}) / "data.yaml"
    with pytest.raises(PrepError, match="expand past the limit of 1,000,000"):
        read(file)
    with pytest.raises(PrepError, match="expand past the limit of 1,000,000"):
        prep.run("demo", tmp_path / "out", hyp=file, workers=0)


def test_plain_yaml_aliases_are_read(tmp_path):
    text = "train: &all images\nval: *all\nnames: [cat]"
    assert read(write(tmp_path, pairs("a") | {"data.yaml": text})).counts["val"] == (1, 1)


LONG = "c" * 1001


@pytest.mark.parametrize(
    "files",
    [
        pairs("a") | {"classes.txt": LONG},
        pairs("a") | {"data.yaml": f"train: images\nnames: [{LONG}]"},
        {"a.jpg": None, "train.json": coco([{}], categories=[{"id": 1, "name": LONG}])},
        {"a.jpg": None, "a.xml": voc(voc_object(LONG))},
        {"a.jpg": None, "b.csv": f"filename,class,xmin,ymin,xmax,ymax\na.jpg,{LONG},1,1,9,9"},
    ],
)
def test_a_class_name_past_the_limit_is_refused(tmp_path, files):
    with pytest.raises(PrepError, match="limit of 1,000 characters") as raised:
        read(write(tmp_path, files))
    assert len(str(raised.value)) < 500


def test_a_dtds_default_attributes_are_not_copied_to_each_element(tmp_path):
    box = '<image name="a.jpg"><box xtl="1" ytl="1" xbr="9" ybr="9"/></image>'
    text = f'<!DOCTYPE a [<!ATTLIST box label CDATA "cat">]><annotations>{box}</annotations>'
    with pytest.raises(PrepError, match="the <box> has no label"):
        read(write(tmp_path, {"a.jpg": None, "annotations.xml": text}))


def test_problems_past_the_limit_are_counted_and_the_first_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(problems, "MAX_LISTED_PROBLEMS", 3)
    write(tmp_path, pairs(*range(10, 80), row="0 0.5 0.5 0.2 0.2 0.9"))
    report = read(tmp_path, map_tasks=lambda task, chunks: map(task, list(chunks)[::-1])).report
    assert [entry["file"] for entry in report["problems"]] == [f"labels/1{n}.txt" for n in range(3)]
    assert "70 × row with a confidence (confidence dropped)" in summary(report)


def test_the_counts_hold_over_hundreds_of_images(tmp_path):
    two_classes = ROW + "1 0.5 0.5 0.2 0.2\n1 0.5 0.5 0.4 0.4"
    files = pairs(*range(300)) | pairs(*range(0, 300, 3), row=two_classes)
    counts = read(write(tmp_path, files | pairs(*range(1, 300, 30), row=""))).report["splits"]
    assert (counts["train"]["class_images"], counts["train"]["backgrounds"]) == ([290, 100], 10)
