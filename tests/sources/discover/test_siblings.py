import pytest

from prep.errors import PrepError
from tests.sources.support import pairs, picture, read, write


def groups(table, separator):
    return {path.rpartition("/")[2].partition(separator)[0] for path in table.paths}


def test_roboflows_copies_of_a_photo_stay_in_one_split(tmp_path):
    stems = (f"photo{photo}_jpg.rf.{photo:x}f{copy}" for photo in range(20) for copy in range(3))
    catalog = read(write(tmp_path, pairs(*stems)), val_fraction=0.3).catalog
    train, val = groups(catalog.train, ".rf."), groups(catalog.val, ".rf.")
    assert (len(train) + len(val), len(catalog.val)) == (20, 3 * len(val))
    assert val


def test_equal_files_stay_in_the_split_that_the_original_had(tmp_path):
    originals = pairs(*range(30)) | {f"images/{n}.jpg": picture(20 + n) for n in range(30)}
    before = read(write(tmp_path, originals), val_fraction=0.2).catalog.val.paths
    write(tmp_path, {f"images/{n} (1).jpg": picture(20 + n) for n in range(30)})
    found = read(tmp_path, val_fraction=0.2)
    assert {*found.catalog.val.paths} == {*before, *(p.replace(".", " (1).") for p in before)}
    assert before
    assert "train-val-overlap" not in found.causes


def test_equal_files_stay_together_where_only_one_source_of_a_mix_is_split(tmp_path):
    for name in "ab":
        pictures = {f"images/{name}{n}.jpg": picture(20 + n) for n in range(12)}
        write(tmp_path / name, pairs(*(f"{name}{n}" for n in range(12))) | pictures)
    write(tmp_path, {"mix.yaml": "sources: [{src: a, val_fraction: 0.4}, {src: b}]"})
    found = read(tmp_path / "mix.yaml")
    assert len(found.catalog.val)
    assert "train-val-overlap" not in found.causes


def test_a_copy_joins_two_groups(tmp_path):
    files = pairs(*(f"{side}{n}_frame{frame}" for side in "ab" for n in range(9) for frame in "01"))
    files |= {f"images/{side}{n}_frame0.jpg": picture(20 + n) for side in "ab" for n in range(9)}
    val = read(write(tmp_path, files), val_fraction=0.5, val_group="(.*)_frame").catalog.val
    assert len(val) == 4 * len({group[1:] for group in groups(val, "_")}) > 0


@pytest.mark.parametrize("pattern", ["(.*)_frame", r"clip\d+"])
def test_a_videos_frames_stay_in_one_split(tmp_path, pattern):
    write(tmp_path, pairs(*(f"clip{clip}_frame{n}" for clip in range(12) for n in range(4))))
    catalog = read(tmp_path, val_fraction=0.4, val_group=pattern).catalog
    train, val = groups(catalog.train, "_"), groups(catalog.val, "_")
    assert len(train) + len(val) == 12
    assert val


def test_a_group_may_be_a_folder(tmp_path):
    write(tmp_path, pairs(*(f"clip{clip}/{n}" for clip in range(12) for n in range(4))))
    catalog = read(tmp_path, val_fraction=0.4, val_group="(.*)/").catalog
    train, val = ({p.split("/")[1] for p in t.paths} for t in (catalog.train, catalog.val))
    assert len(train) + len(val) == 12
    assert val


def test_siblings_that_a_sources_own_splits_part_are_reported(tmp_path):
    files = pairs("a_jpg.rf.01", "b_jpg.rf.02", images="train/images", labels="train/labels")
    files |= pairs("a_jpg.rf.03", "c_jpg.rf.04", images="valid/images", labels="valid/labels")
    problem = read(write(tmp_path, files)).problem("split-group")
    assert problem["file"] == "valid/images/a_jpg.rf.03.jpg"
    assert "train/images/a_jpg.rf.01.jpg" in problem["message"]


@pytest.mark.parametrize(("pattern", "message"), [("(", "not a regular"), ("clip", "no image")])
def test_a_pattern_that_cannot_group_is_refused(tmp_path, pattern, message):
    with pytest.raises(PrepError, match=message):
        read(write(tmp_path, pairs("a")), val_fraction=0.5, val_group=pattern)


@pytest.mark.parametrize("pattern", [r"((\w+_?)+)-frame", r"((x|xx)+)\d\d"])
def test_a_pattern_that_backtracks_without_end_is_refused(tmp_path, pattern):
    with pytest.raises(PrepError, match=r"matches no image|takes too long"):
        read(write(tmp_path, pairs("x" * 80 + "1")), val_fraction=0.5, val_group=pattern)
