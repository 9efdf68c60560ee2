"""A run with no box stops, and a class that the box filter would mostly drop gets a warning."""

import pytest

import prep
from prep.errors import PrepError
from tests.shapes import stored_samples
from tests.sources.support import Notes, coco, pairs, picture, write
from tests.support import prep_command

DOG = "1 0.5 0.5 0.2 0.2\n"
TINY, THIN = "0 0.5 0.5 0.002 0.002\n", "0 0.5 0.5 0.9 0.012\n"
YAML = {"data.yaml": "train: images\nnames: [cat, dog]"}


def run(folder, files, **options):
    notes, source = Notes(), write(folder / "source", files)
    prep.run(source, folder / "out", epochs=1, workers=0, _listener=notes, **options)
    return notes.said


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        (pairs("a", row=""), {}, "its labels are empty"),
        (pairs("a", row="0 0.5 0.5 0 0"), {}, "a box has no area"),
        (pairs("a") | YAML, {"drop_class": ["cat"]}, "cat is dropped"),
        ({"a.jpg": None, "train.json": coco([{"iscrowd": 1}])}, {}, "only ignore regions"),
        ({"images/a.jpg": None}, {}, "No labels were found"),
    ],
)
def test_a_run_with_no_box_stops_unless_it_is_allowed(tmp_path, files, options, cause):
    with pytest.raises(PrepError, match=f"{cause}.*--allow-empty"):
        run(tmp_path, files, imgsz=64, **options)
    assert not (tmp_path / "out/manifest.json").exists()
    run(tmp_path, files, imgsz=64, allow_empty=True, **options)
    assert len(list(stored_samples(tmp_path / "out"))) == 1


@pytest.mark.parametrize(
    ("row", "options", "remedy"),
    [
        (TINY, {}, "Raise --imgsz, or lower the limit with --set min_box_side=N"),
        (TINY, {"recipe": "ultralytics"}, "min_box_side"),
        (TINY, {"recipe": "yolov4", "imgsz": 128}, "Cut the images with --tile"),
        (THIN, {}, "max_box_aspect"),
    ],
)
def test_a_class_that_the_filter_would_drop_gets_a_warning(tmp_path, row, options, remedy):
    said = run(tmp_path, pairs("a", "b", row=row + DOG) | YAML, **options)
    [warning] = (line for line in said if "would drop" in line)
    assert "100% of cat:" in warning
    assert remedy in warning


@pytest.mark.parametrize(
    ("row", "settings"), [(TINY, {"min_box_side": 0}), (THIN, {"max_box_aspect": 1000})]
)
def test_the_remedy_keeps_the_class(tmp_path, row, settings):
    said = "\n".join(run(tmp_path, pairs(*"abcd", row=row) | YAML, settings=settings))
    assert "would drop" not in said
    assert "outside" not in said
    assert any(sample["classes"] for *_, sample in stored_samples(tmp_path / "out"))


def test_check_warns_too(tmp_path):
    write(tmp_path, pairs("a", row=TINY + DOG) | YAML | {"images/a.jpg": picture(2000, 1000)})
    warning = prep_command("check", tmp_path).stderr.splitlines()[-1]
    assert warning.startswith("Warning: The box filter would drop 100% of cat")
    assert "--tile" in warning
