"""`prep.open(url).webdataset(epoch)`."""

import pytest
import webdataset

import prep
from tests.shapes import write_source


def made(tmp_path, out):
    source = write_source(tmp_path / "source")
    return prep.run(source, out, epochs=2, imgsz=64, shard_size=5, workers=0)


def test_it_is_a_real_pipeline_over_one_epoch(tmp_path):
    pipeline = made(tmp_path, tmp_path / "odd #1 {a,b} place").webdataset(1)
    samples = list(pipeline.decode("rgb8").to_tuple("__key__", "jpg", "json"))
    assert isinstance(pipeline, webdataset.WebDataset)
    assert [key for key, *_ in samples] == [f"train-0001-{n:08d}" for n in range(12)]
    assert {(image.shape, labels["width"]) for _, image, labels in samples} == {((64, 64, 3), 64)}


def test_a_forking_dataloader_reads_a_bucket(tmp_path, bucket):
    torch = pytest.importorskip("torch")
    pipeline = made(tmp_path, bucket).webdataset(0).to_tuple("__key__")
    loader = torch.utils.data.DataLoader(
        pipeline, batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=100
    )
    assert sorted(key for (key,) in loader) == [f"train-0000-{n:08d}" for n in range(12)]


def test_a_tar_cut_at_a_header_is_an_error_and_not_a_shorter_epoch(tmp_path):
    dataset = made(tmp_path, tmp_path / "out")
    path = tmp_path / "out/train/epoch-0000/shard-00001.tar"
    data = path.read_bytes()
    path.write_bytes(data[: data.index(b"train-0000-00000006.jpg")])
    with pytest.raises(prep.PrepError, match=r"shard-00001\.tar.*train-0000-00000006"):
        list(dataset.webdataset(0))


def test_an_epoch_that_is_not_planned_is_refused(tmp_path):
    with pytest.raises(prep.PrepError, match="epochs 0 to 1"):
        made(tmp_path, tmp_path / "out").webdataset(2)
