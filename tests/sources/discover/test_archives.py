"""Zip archives, read in place."""

import json
import struct
import zipfile
import zlib

import pytest

import prep
from prep.errors import PrepError
from prep.store import open_readable, open_store
from tests.sources.formats.test_exports import EXPORTS
from tests.sources.support import BOX, ROW, coco, pairs, picture, read, write

IMAGE = picture()
SET = {"images/a.jpg": IMAGE, "labels/a.txt": ROW}


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            archive.writestr(name, content)
    return path


def zipped_folder(folder, path, prefix="", method=zipfile.ZIP_DEFLATED):
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    members = {prefix + file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
    return zipped(path, members, method)


def patched(path, offset, layout, value, signature=b"PK\1\2"):
    """Overwrites a field of the archive's last record of a kind."""
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, data.rindex(signature) + offset, value)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("prefix", ["", "my set/"])
@pytest.mark.parametrize("export", EXPORTS)
def test_an_archive_reads_as_its_folder_does(tmp_path, export, prefix):
    folder = write(tmp_path / "my set", EXPORTS[export])
    plain, packed = read(folder), read(zipped_folder(folder, tmp_path / "set.zip", prefix))
    assert (packed.catalog.digest(), packed.causes) == (plain.catalog.digest(), plain.causes)


def test_a_run_reads_an_archive_in_a_bucket_and_goes_on_from_its_folder(tmp_path, bucket):
    folder = write(tmp_path / "set", pairs("a", "b"))
    archive = zipped_folder(folder, tmp_path / "set.zip", "set/", zipfile.ZIP_STORED)
    open_store(bucket).write("sets/set.zip", archive.read_bytes())
    settings = {"out": tmp_path / "out", "workers": 0, "imgsz": 64}
    first = prep.run(f"{bucket}/sets/set.zip", epochs=1, **settings).manifest
    assert (first.sources, first.total_samples) == ([f"{bucket}/sets/set.zip/set"], 2)
    assert prep.run(folder, epochs=1, **settings).manifest.catalog_id == first.catalog_id


def test_a_path_may_lead_into_an_archive_and_a_folder_may_be_named_like_one(tmp_path):
    files = SET | {"one.yaml": "train: images\nnames: [a]", "two.yaml": "train: images\nnames: [b]"}
    assert read(zipped(tmp_path / "set.zip", files) / "two.yaml").classes == ["b"]
    assert read(write(tmp_path / "folder.zip", SET)).boxes == [BOX]


@pytest.mark.parametrize("prefix", ["../../", "/", "./", "..\\"])
def test_a_members_path_stays_inside(tmp_path, prefix):
    members = {prefix + name.replace("/", "\\"): content for name, content in SET.items()}
    archive = zipped(tmp_path / "set.zip", members)
    assert read(archive).catalog.train.paths == ["images/a.jpg"]
    assert [path.name for path in tmp_path.iterdir()] == ["set.zip"]


def test_a_list_in_an_archive_cannot_name_a_file_outside_it(tmp_path):
    write(tmp_path, {"images/b.jpg": None})
    listed = f"images/a.jpg\n../images/b.jpg\n{tmp_path}/images/b.jpg"
    found = read(zipped(tmp_path / "set.zip", SET | {"train.txt": listed}))
    assert found.catalog.train.paths == ["images/a.jpg"]
    assert found.causes == ["missing-image"] * 2


def test_links_and_repeated_members_are_reported(tmp_path):
    link = zipfile.ZipInfo("images/b.jpg")
    link.external_attr = 0o120777 << 16
    members = [("./labels/a.txt", "0 0.1 0.1 0.1 0.1"), *SET.items(), (link, "../../b.jpg")]
    found = read(zipped(tmp_path / "set.zip", members))
    assert (found.boxes, found.causes) == ([BOX], ["unread-file"] * 2)


def test_utf8_names_that_a_unix_tool_did_not_flag_are_kept(tmp_path):
    archive = zipped(tmp_path / "set.zip", {"labels/é.txt": ROW, "images/é.jpg": IMAGE})
    assert read(patched(archive, 8, "<H", 0)).catalog.train.paths == ["images/é.jpg"]


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
@pytest.mark.parametrize(("start", "length"), [(0, 9), (5, 9), (len(IMAGE) - 3, 9), (9999, 9)])
def test_a_range_of_a_member_is_that_of_its_file(tmp_path, method, start, length):
    store = open_readable(f"{zipped(tmp_path / 'set.zip', SET, method)}/images")
    assert store.read_range("a.jpg", start, length) == IMAGE[start : start + length]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ((0, "<I", 0, b"PK\5\6"), "not a whole zip archive"),
        ((8, "<H", 1), "a.txt in .* is encrypted"),
        ((10, "<H", 9), "method 9"),
        ((10, "<H", zipfile.ZIP_BZIP2), "a.txt is damaged"),
        ((10, "<H", zipfile.ZIP_LZMA), "a.txt is damaged"),
        ((16, "<I", 7), "a.txt is damaged"),
        ((24, "<I", 3), "a.txt is damaged"),
        ((24, "<I", 10**9), "100 times its own size"),
        ((42, "<I", 0), "overlaps another member"),
    ],
)
def test_an_unsound_archive_is_refused_with_its_cause(tmp_path, field, message):
    with pytest.raises(PrepError, match=message):
        read(patched(zipped(tmp_path / "set.zip", SET), *field))


@pytest.mark.parametrize(
    ("limit", "value"),
    [("MAX_MEMBERS", 1), ("MAX_UNPACKED_BYTES", 99), ("MAX_DEPTH", 0), ("MAX_DIRECTORY_BYTES", 99)],
)
def test_an_archive_past_a_limit_is_refused(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(f"prep.store.archive.{limit}", value)
    with pytest.raises(PrepError, match=f"the limit of {value}"):
        read(zipped(tmp_path / "set.zip", SET))


def test_a_folder_that_holds_only_an_archive_says_to_give_that(tmp_path):
    zipped(tmp_path / "set.zip", SET)
    with pytest.raises(PrepError, match=r"To read set\.zip, give it"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("members", "advice"),
    [
        ({"inner.zip": "PK"}, r"Unpack it, and give inner\.zip"),
        ({"train.txt": "a.jpg", "d.yaml": "train: train.txt"}, "Export it again with its images"),
    ],
)
def test_an_archive_without_images_gets_advice_that_can_be_followed(tmp_path, members, advice):
    with pytest.raises(PrepError, match=advice):
        read(zipped(tmp_path / "set.zip", members))


def test_a_name_in_a_code_page_gives_way_to_its_unicode_path(tmp_path):
    written, name = "images/猫.jpg".encode("gbk"), "images/猫.jpg".encode()
    member = zipfile.ZipInfo("images/XX.jpg")
    member.extra = struct.pack("<HHBI", 0x7075, 5 + len(name), 1, zlib.crc32(written)) + name
    archive = zipped(tmp_path / "set.zip", [(member, IMAGE), ("labels/猫.txt", ROW)])
    archive.write_bytes(archive.read_bytes().replace(b"images/XX.jpg", written))
    found = read(archive)
    assert (found.catalog.train.paths, found.boxes) == (["images/猫.jpg"], [BOX])


def test_a_path_into_an_archive_may_leave_out_the_folder_that_was_zipped(tmp_path):
    folder = write(tmp_path / "set", SET | {"data.yaml": "train: images\nnames: [cat]"})
    archive = zipped_folder(folder, tmp_path / "x.zip", "set/")
    assert read(archive / "data.yaml").classes == read(archive / "set/data.yaml").classes == ["cat"]


def from_windows(path, encoding):
    """Zips an image whose name is in this encoding, with no flag, and a file that names it."""
    written = "猫.jpg".encode(encoding)
    member = zipfile.ZipInfo("X" * len(written))
    member.create_system = 0
    labels = json.dumps(coco([{}], [{"id": 1, "file_name": "猫.jpg"}]))
    zipped(path, [(member, IMAGE), ("train.json", labels)])
    path.write_bytes(path.read_bytes().replace(member.filename.encode(), written))
    return path


def test_unflagged_names_are_read_as_utf8_or_their_code_page_is_named(tmp_path):
    assert read(from_windows(tmp_path / "a.zip", "utf-8")).catalog.train.paths == ["猫.jpg"]
    with pytest.raises(PrepError, match="code page other than UTF-8"):
        read(from_windows(tmp_path / "b.zip", "gbk"))
