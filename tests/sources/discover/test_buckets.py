import pytest

from prep.errors import PrepError
from prep.store import open_store
from tests.sources.discover.test_paths import ODD_FILES
from tests.sources.formats.test_exports import EXPORTS
from tests.sources.support import pairs, read, write


def upload(folder, url):
    store = open_store(url)
    for path in folder.rglob("*"):
        if path.is_file():
            store.write(path.relative_to(folder).as_posix(), path.read_bytes())
    return url


@pytest.mark.parametrize(
    ("files", "source"),
    [
        (ODD_FILES, ""),
        (EXPORTS["Roboflow YOLO"], "/data.yaml"),
        (EXPORTS["CVAT YOLO 1.1"], "/train.txt"),
        (EXPORTS["CVAT YOLO 1.1"], "/"),
        (EXPORTS["CVAT COCO"], "/annotations/instances_default.json"),
        (EXPORTS["CVAT VOC"], ""),
        (EXPORTS["Roboflow Keras"], ""),
    ],
)
def test_a_source_in_a_bucket_gives_the_same_catalog_as_on_disk(tmp_path, bucket, files, source):
    url = upload(write(tmp_path, files), f"{bucket}/my sets/one")
    local, remote = read(f"{tmp_path}{source}"), read(url + source)
    assert remote.catalog.digest() == local.catalog.digest()
    assert (remote.catalog.roots, remote.causes) == ((url,), local.causes)


def test_a_whole_bucket_is_a_source_and_a_local_yaml_may_point_to_it(tmp_path, bucket):
    upload(write(tmp_path / "set", pairs("a")), bucket)
    write(tmp_path, {"data.yaml": f"path: {bucket}\ntrain: images\nnc: 1"})
    for source in (bucket, tmp_path / "data.yaml"):
        assert read(source).catalog.train.paths == ["images/a.jpg"]


def test_an_edit_of_the_same_length_is_noticed_in_a_bucket(tmp_path, bucket):
    first = read(upload(write(tmp_path, pairs("a")), bucket))
    assert read(bucket).fingerprint == first.fingerprint
    open_store(bucket).write("labels/a.txt", b"0 0.4 0.5 0.2 0.2\n")
    assert read(bucket).fingerprint != first.fingerprint


def test_a_wrong_prefix_or_bucket_is_named(bucket):
    with pytest.raises(PrepError, match="nowhere does not exist"):
        read(f"{bucket}/nowhere")
    with pytest.raises(PrepError, match=r"bucket .* does not exist"):
        read(f"{bucket}-x/set")


def test_a_wrong_key_is_named(minio, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(PrepError, match="AWS_SECRET_ACCESS_KEY"):
        read(f"{bucket}/set")
