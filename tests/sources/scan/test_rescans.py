import os

import pytest

import prep
from prep.errors import PrepError
from prep.store.folder import FolderStore
from tests.sources.support import pairs, picture, read, write


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, pairs("a", "b") | {"classes.txt": "cat\ndog", "images/bad.jpg": b"?"})


@pytest.fixture
def images_read(monkeypatch):
    names = []

    def watch(original):
        def watched(store, key, *arguments):
            names.extend([key.rpartition("/")[2]] * key.endswith(".jpg"))
            return original(store, key, *arguments)

        return watched

    for method in ("read", "read_range"):
        monkeypatch.setattr(FolderStore, method, watch(getattr(FolderStore, method)))
    return names


def test_a_rescan_reads_only_the_images_that_changed(folder, images_read):
    first = read(folder)
    assert sorted(images_read) == ["a.jpg", "b.jpg", "bad.jpg"]
    images_read.clear()
    again = read(folder, cache=first.cache)
    assert (again.fingerprint, again.catalog.digest()) == (
        first.fingerprint,
        first.catalog.digest(),
    )
    assert images_read == []
    write(folder, {"images/b.jpg": picture(300, 100), "labels/a.txt": ""})
    assert read(folder, cache=first.cache).boxes == [[120, 40, 180, 60]]
    assert images_read == ["b.jpg"]


@pytest.mark.parametrize(
    ("name", "text"), [("labels/a.txt", "0 0.4 0.5 0.2 0.2\n"), ("classes.txt", "cat")]
)
def test_an_edit_is_noticed_even_at_the_same_length_and_time(folder, name, text):
    first, status = read(folder), (folder / name).stat()
    while (folder / name).stat().st_ctime_ns == status.st_ctime_ns:  # the clock ticks coarsely
        write(folder, {name: text})
        os.utime(folder / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    again = read(folder, cache=first.cache)
    assert again.fingerprint != first.fingerprint
    assert again.catalog.digest() != first.catalog.digest()


def test_two_folders_that_were_written_together_and_then_swapped_are_told_apart(tmp_path):
    wide, tall = (picture(*size).ljust(2000, b"\0") for size in ((40, 20), (20, 40)))
    write(tmp_path, {"live/0.txt": "", "next/0.txt": ""})
    for number in range(30):  # most pairs are written within one tick of the clock
        for folder, data in (("live", wide), ("next", tall)):
            # Not `open`, whose fstat makes Linux date the next write by a finer clock.
            file = os.open(tmp_path / folder / f"{number}.jpg", os.O_CREAT | os.O_WRONLY)
            os.write(file, data)
            os.close(file)
    first = read(tmp_path / "live")
    (tmp_path / "live").rename(tmp_path / "old")
    (tmp_path / "next").rename(tmp_path / "live")
    assert set(read(tmp_path / "live", cache=first.cache).catalog.train.rows["width"]) == {20}


def test_a_damaged_memory_only_costs_a_full_scan(folder):
    first = read(folder)
    assert read(folder, cache=first.cache[:200]).report == first.report


def test_the_order_in_which_tasks_finish_changes_nothing(tmp_path):
    write(tmp_path, pairs(*range(70), row="0 0.5 0.5 0.2 0.2 0.9") | pairs(5, row="3 0.5 0.5 1 1"))
    plain = read(tmp_path)
    backwards = read(tmp_path, map_tasks=lambda task, chunks: map(task, list(chunks)[::-1]))
    assert (backwards.report, backwards.cache) == (plain.report, plain.cache)
    assert backwards.catalog.digest() == plain.catalog.digest()


def test_an_image_that_goes_during_the_scan_is_an_error_that_names_it(folder):
    def after_a_removal(task, chunks):
        (folder / "images/a.jpg").unlink()
        return map(task, chunks)

    with pytest.raises(PrepError, match=r"a\.jpg does not exist.* run again"):
        read(folder, map_tasks=after_a_removal)


def test_nothing_is_written_into_a_source(folder):
    def state():
        return {path: path.stat().st_ctime_ns for path in [folder, *folder.rglob("*")]}

    before = state()
    read(folder)
    assert state() == before


def test_a_finished_run_is_rerun_without_reading_an_image(folder, tmp_path_factory, images_read):
    options = {"out": tmp_path_factory.mktemp("out"), "epochs": 1, "workers": 0, "imgsz": 64}
    prep.run(folder, **options)
    images_read.clear()
    prep.run(folder, **options)
    write(folder, {"labels/a.txt": "0 0.4 0.5 0.2 0.2\n"})
    with pytest.raises(PrepError, match=r"a\.jpg"):
        prep.run(folder, **options)
    assert not {"a.jpg", "b.jpg", "bad.jpg"} & set(images_read)
