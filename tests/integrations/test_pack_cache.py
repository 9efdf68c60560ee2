import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import prep
from prep.events import Listener
from prep.integrations.pack_cache import PackRequest, cached_pack, packs_folder
from prep.store.folder import FolderStore
from tests.shapes import write_source


class Notes(Listener):
    def __init__(self):
        self.packings = 0

    def note(self, message):
        self.packings += message.startswith("Packing")


@pytest.fixture
def request_for(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda name: PackRequest(source=str(write_source(tmp_path / name, count=4)), side=64)


def packs():
    return {str(file.parent) for file in packs_folder().rglob("manifest.json")}


def test_ranks_that_start_together_make_one_pack(request_for):
    request, notes = request_for("pets"), Notes()
    with ThreadPoolExecutor(3) as pool:
        urls = set(pool.map(lambda _: cached_pack(request, notes).url, range(3)))
    assert (urls, notes.packings) == (packs(), 1)


def test_a_changed_source_is_packed_again_and_the_old_pack_goes_once_nobody_reads_it(request_for):
    request = request_for("pets")
    old = cached_pack(request, Notes())
    Path(request.source).with_name("labels").joinpath("train/0.txt").write_text("1 .5 .5 .2 .2\n")
    new = cached_pack(request, Notes())
    assert [prep.open(pack.url).manifest.class_counts for pack in (old, new)] == [[2, 2], [1, 3]]
    old.release()
    assert cached_pack(request, Notes()).url == new.url
    assert packs() == {new.url}


def test_the_next_pack_reads_only_the_images_that_changed(request_for, monkeypatch):
    request = request_for("pets")
    cached_pack(request, Notes()).release()
    Path(request.source).with_name("labels").joinpath("train/0.txt").write_text("1 .5 .5 .2 .2\n")
    read, whole = [], FolderStore.read
    monkeypatch.setattr(FolderStore, "read", lambda self, key: read.append(key) or whole(self, key))
    new = cached_pack(request, Notes())
    assert {Path(key).stem for key in read if key.endswith((".jpg", ".png"))} <= {"0"}
    assert (packs(), prep.open(new.url).manifest.class_counts) == ({new.url}, [1, 3])


def test_of_many_sizes_the_three_last_used_stay(request_for):
    request, urls = request_for("pets"), {}
    for side in (32, 64, 96, 32, 128):
        pack = cached_pack(replace(request, side=side), Notes())
        urls[side] = pack.url
        assert prep.open(pack.url).manifest.width == side
        pack.release()
    assert packs() == {urls[side] for side in (96, 32, 128)}


def cut(file):
    file.write_bytes(file.read_bytes()[:-2000])


def garble(file):
    data = file.read_bytes()
    file.write_bytes(data[:600] + bytes([data[600] ^ 1]) + data[601:])


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("val", shutil.rmtree),
        ("catalog", shutil.rmtree),
        ("catalog/*/report.json", Path.unlink),
        ("catalog/*/train.npz", garble),
        ("manifest.json", cut),
        ("train/*/*.tar", cut),
        ("train/*/*.tar", garble),
    ],
)
def test_a_damaged_pack_is_made_whole_again(request_for, pattern, damage):
    def stored_files():
        files = [*folder.glob("[!s]*/**/*.*"), folder / "manifest.json"]
        return {file: file.read_bytes() for file in files}

    request = request_for("pets")
    folder = Path(cached_pack(request, Notes()).url)
    whole = stored_files()
    damage(next(folder.glob(pattern)))
    assert cached_pack(request, Notes()).url == str(folder)
    assert stored_files() == whole


def test_the_packs_of_a_source_that_was_not_used_for_a_month_go(request_for):
    idle, read, recent = (cached_pack(request_for(name), Notes()) for name in "abc")
    for pack in (idle, recent):
        pack.release()
    for pack in (idle, read):
        os.utime(Path(pack.url).with_name("users"), (0, 0))
    assert {cached_pack(request_for("d"), Notes()).url, read.url, recent.url} == packs()


def test_a_cache_that_cannot_be_written_is_named(request_for, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(prep.PrepError, match=r"cannot be written.*XDG_CACHE_HOME"):
        cached_pack(request_for("pets"), Notes())
