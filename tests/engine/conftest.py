import shutil

import pytest

import prep
from prep.status import heartbeat, reporter
from tests.shapes import shard_files, write_source

SMALL = {"imgsz": 64, "shard_size": 5, "workers": 0}
LONG = 100


@pytest.fixture(scope="session")
def pristine(tmp_path_factory):
    """A source of 12 + 3 images, and six undisturbed epochs of it."""
    folder = tmp_path_factory.mktemp("pristine")
    prep.run(write_source(folder / "source"), folder / "out", epochs=6, **SMALL)
    return folder


@pytest.fixture
def expected(pristine):
    return shard_files(pristine / "out")


@pytest.fixture
def source(pristine, tmp_path):
    return shutil.copytree(pristine / "source", tmp_path / "source")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(source, out):
    def run(epochs=6, to=out, **options):
        return prep.run(source, to, epochs=epochs, **SMALL | options)

    return run


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr(reporter, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.05)


@pytest.fixture(scope="session")
def long_run(pristine):
    """An undisturbed run that is long enough to disturb."""
    prep.run(pristine / "source", pristine / "long", epochs=LONG, **SMALL)
    return shard_files(pristine / "long")
