"""Nothing is deleted or written through a link, and nothing is deleted that prep did not write."""

import shutil

import pytest

from prep.cli.remove import remove
from prep.cli.verify import verify
from prep.errors import PrepError
from tests.engine.run.test_window import report


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def v3(pristine, tmp_path):
    v3 = shutil.copytree(pristine / "out", tmp_path / "v3")
    report(v3, "done", 5, 6, "finished")
    (v3 / "train/epoch-0099").mkdir()
    return v3


@pytest.fixture
def link(v3, out):
    """Makes `out` a copy of v3, but for one folder, which is a link to v3's."""

    def link(folder):
        shutil.copytree(v3, out)
        shutil.rmtree(out / folder)
        (out / folder).symlink_to(v3 / folder)

    return link


FOLDERS = ["val", "train", "train/epoch-0001", "catalog", "status", "status/trainers"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_remove_leaves_a_link_and_all_behind_it(v3, out, link, folder):
    link(folder)
    before = contents(v3)
    remove(str(out), yes=True)
    assert contents(v3) == before
    assert (out / folder).is_symlink()
    assert not [path for path in out.rglob("*") if path.is_file()]


def test_remove_refuses_a_link_to_a_dataset(v3, out):
    out.symlink_to(v3)
    before = contents(v3)
    with pytest.raises(PrepError, match=f"is a link to {v3}"):
        remove(str(out), yes=True)
    assert contents(v3) == before


@pytest.mark.parametrize("folder", FOLDERS)
def test_overwrite_stops_at_a_link_before_it_deletes_anything(run, v3, out, link, folder):
    link(folder)
    before = contents(v3), contents(out)
    with pytest.raises(PrepError, match=f"{out / folder} is a link"):
        run(1, overwrite=True, seed=1)
    assert (contents(v3), contents(out)) == before


def test_neither_a_run_nor_a_repair_writes_through_a_link(run, v3, out, link):
    link("train")
    (v3 / "train/epoch-0000/shard-00000.tar").write_bytes(b"damaged")
    before = contents(v3)
    for write in (lambda: run(7), lambda: verify(str(out), repair=True, workers=0)):
        with pytest.raises(PrepError, match="train is a link"):
            write()
    assert contents(v3) == before


def test_eviction_leaves_what_lies_behind_a_link(run, v3, out, link):
    link("train/epoch-0001")
    before = contents(v3)
    report(out, "only", 4, 4)
    assert run(ahead=1, evict=True).status().epochs_evicted == 4
    assert contents(v3) == before


def test_an_output_that_is_itself_a_link_is_written(run, out, tmp_path):
    (tmp_path / "disk").mkdir()
    out.symlink_to(tmp_path / "disk")
    run(1)
    assert run(1, overwrite=True, seed=1).status().state == "complete"


@pytest.mark.parametrize("command", ["remove", "overwrite"])
def test_a_users_own_files_and_folders_stay(run, v3, command):
    [stored] = (v3 / "status/trainers").iterdir()
    mine = ["trainers/notes.json", "trainers/backup-20260101.json", "evicted/why.json"]
    (v3 / "status/evicted").mkdir()
    for name in mine:
        shutil.copy(stored, v3 / "status" / name)
    (v3 / "train/mine").mkdir()
    if command == "remove":
        remove(str(v3), yes=True)
    else:
        run(1, v3, overwrite=True)
    assert all((v3 / "status" / name).exists() for name in mine)
    assert (v3 / "train/mine").is_dir()
    assert not stored.exists()
