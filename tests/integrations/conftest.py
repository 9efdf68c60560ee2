import pytest

import prep
from tests.loader.datasets import build
from tests.shapes import write_source


@pytest.fixture(autouse=True)
def offline_hub(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))


@pytest.fixture
def numbered(tmp_path):
    """Three stored epochs of 20 flat samples, which their keys tell apart."""
    build(tmp_path / "data", epochs=3, train_samples=20, val_samples=0, shard_size=20)
    return str(tmp_path / "data")


@pytest.fixture(scope="session", params=["stored", "pack"])
def blocks(request, tmp_path_factory):
    """Red and blue blocks at 64 px, as stored epochs and as a pack."""
    folder = tmp_path_factory.mktemp("blocks")
    options = {"defer": "all"} if request.param == "pack" else {}
    source = write_source(folder / "source", count=16, side=64)
    settings = {"mosaic": 0, "scale": 0.1}
    return prep.run(
        source, folder / "data", epochs=2, imgsz=64, settings=settings, workers=0, **options
    ).url
