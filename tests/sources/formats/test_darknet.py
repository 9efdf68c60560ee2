import pytest

from prep.errors import PrepError
from tests.sources.support import BOX, ROW, pairs, read, write


@pytest.fixture
def dataset(tmp_path):
    """A Darknet checkout, whose paths start from its top."""
    files = pairs("a", "b", images="data/obj", labels="data/obj") | {
        "data/train.txt": "data/obj/a.jpg\n",
        "data/test.txt": "data/obj/b.jpg\n",
        "data/obj.names": "cat\ndog\n",
    }
    write(tmp_path, files)
    return lambda text: read(write(tmp_path, {"cfg/obj.data": text}) / "cfg/obj.data")


@pytest.mark.parametrize(
    "text",
    [
        "classes= 2\ntrain  = data/train.txt\nvalid\t= data/test.txt\nnames = data/obj.names\n",
        "\ufeff;old\r\ntrain=data\\train.txt\r\nvalid=data/test.txt\r\nlabels=data/obj.names",
        "#train=x\ntrain=data/train.txt\ntrain=data/test.txt\nvalid=data/test.txt\nbackup=b/",
    ],
)
def test_a_data_file_gives_the_splits_and_names(dataset, text):
    found = dataset(text)
    assert (found.catalog.train.paths[0][-5:], found.catalog.val.paths[0][-5:]) == (
        "a.jpg",
        "b.jpg",
    )
    assert (found.boxes, found.catalog.names) == ([BOX], ("cat", "dog"))


def test_a_missing_train_list_is_an_error_and_a_missing_val_list_is_reported(dataset):
    with pytest.raises(PrepError, match=r"`train` .* data/gone\.txt"):
        dataset("train=data/gone.txt")
    found = dataset("train=data/train.txt\nvalid=data/gone.txt")
    assert found.counts == {"train": (1, 1)}
    assert "data/gone.txt" in found.problem("missing-list")["message"]


def test_a_row_centred_at_the_origin_is_dropped_in_darknet_sources_alone(dataset, tmp_path):
    write(tmp_path, {"data/obj/a.txt": "0 0 0 0.2 0.2\n0 0 0.5 0.2 0.2\n" + ROW})
    found = dataset("train=data/train.txt")
    assert found.boxes == [[0, 40, 20, 60], BOX]
    assert found.problem("origin-row")["line"] == 1
    assert read(tmp_path / "data/train.txt").boxes[0] == [0, 0, 20, 10]


def test_a_data_file_in_a_cfg_folder_finds_images_that_moved_within_its_project(dataset, tmp_path):
    write(tmp_path, {"data/train.txt": "/content/pictures/a.jpg"})
    assert dataset("train=/content/train.txt").catalog.train.paths == ["data/obj/a.jpg"]
