"""Every problem is counted once, under a path that says which source and image it is in."""

from tests.sources.support import coco, pairs, read, write


def test_equal_names_in_two_sources_are_two_problems(tmp_path):
    broken = {f"images/{stem}.jpg": b"?" for stem in "abc"}
    day1 = write(tmp_path / "day1", pairs(*"abcd") | broken)
    day2 = write(tmp_path / "day2", pairs(*"abcd") | broken | {"images/c.jpg": None})
    problems = read(day1, val=day2).report["problems"]
    assert [p["file"] for p in problems if p["cause"] == "unreadable-image"] == [
        *(f"day1/images/{stem}.jpg" for stem in "abc"),
        *(f"day2/images/{stem}.jpg" for stem in "ab"),
    ]
    assert [p["file"] for p in problems if "day1/images/d" in p["message"]] == ["day2/images/d.jpg"]


def test_equal_problems_in_one_image_are_each_counted_and_name_it(tmp_path):
    boxes = [{}, *({"bbox": [x, 10, 0, 0]} for x in (1, 2, 2))]
    report = read(write(tmp_path, {"a.jpg": None, "set.json": coco(boxes)})).report
    assert report["problem_counts"] == {"empty-box": 3}
    assert all("a.jpg" in problem["message"] for problem in report["problems"])


def test_each_image_in_both_splits_is_counted_and_its_own_problems_only_once(tmp_path):
    files = pairs(*"abc") | {"labels/a.txt": "0 0.5 0.5 0 0"}
    files["data.yaml"] = "train: images\nval: images\nnames: [cat]"
    report = read(write(tmp_path, files)).report
    assert report["problem_counts"] == {"empty-box": 1, "train-val-overlap": 3}
    assert [p["file"] for p in report["problems"][:3]] == [f"images/{s}.jpg" for s in "abc"]
