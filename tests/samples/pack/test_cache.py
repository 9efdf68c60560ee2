"""Keeping a pack's images decoded: it changes no byte, and cannot harm the training."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from prep.errors import PrepError
from prep.loader.reader import Reader
from prep.samples.pack import cache
from prep.samples.pack.images import PackImage
from tests.packs import epochs_of, loader_for, make_pack, samples_of
from tests.support import require

IMAGES, PAGE = 40, 4096  # at 32 px, each image's record takes one page
OPTIONS = {"global_batch_size": 2, "epochs": 2, "prefetch": 1, "read_concurrency": 1}


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return make_pack(tmp_path_factory.mktemp("pack"), count=IMAGES, val=0, side=32, imgsz=32)


@pytest.fixture(scope="module")
def expected(pack):
    return samples_of(epochs_of(loader_for(pack, cache_bytes=0, **OPTIONS), 2))


@pytest.fixture
def decodes(monkeypatch):
    """The path of each image that this process decodes."""
    paths, decode = [], PackImage._decode
    monkeypatch.setattr(PackImage, "_decode", lambda it: paths.append(it.source.path) or decode(it))
    return paths


def kept_by(loader):
    return IMAGES - len(loader._prefetcher._painter._cache.missing(range(IMAGES)))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("cache_bytes", "kept"), [(None, IMAGES), (10 * PAGE, 10), (1, 0)])
def test_all_part_or_none_kept_gives_the_same_bytes(pack, expected, workers, cache_bytes, kept):
    with loader_for(pack, workers=workers, cache_bytes=cache_bytes, **OPTIONS) as loader:
        assert samples_of([*loader, *loader]) == expected
        assert kept_by(loader) == kept


def test_the_environment_gives_the_budget_unless_the_caller_does(pack, monkeypatch):
    monkeypatch.setenv("PREP_CACHE_BYTES", str(10 * PAGE))
    for given, kept in (None, 10), (5 * PAGE, 5):
        with loader_for(pack, cache_bytes=given, **OPTIONS) as loader:
            list(loader)
            assert kept_by(loader) == kept
    monkeypatch.setenv("PREP_CACHE_BYTES", "2G")
    with pytest.raises(PrepError, match="PREP_CACHE_BYTES is '2G'"):
        loader_for(pack, **OPTIONS)


def test_kept_images_are_neither_read_nor_decoded_again_under_new_settings(
    pack, decodes, monkeypatch
):
    changes = {"augment": {"mosaic": 0}, "seed": 5, "epochs": 3}
    with loader_for(pack, **OPTIONS | {"epochs": 1}) as loader:
        list(loader)
        assert len(decodes) == IMAGES
        with monkeypatch.context() as patch:
            patch.delattr(Reader, "read")
            loader.reconfigure(**changes)
            later = samples_of(loader)
        assert len(decodes) == IMAGES
        loader.reconfigure(augment={"imgsz": 32, "rect": True})  # which needs other workers
        assert len(samples_of(loader)) == IMAGES
    with loader_for(pack, **OPTIONS | changes) as fresh:
        fresh.set_epoch(1)
        assert samples_of(fresh) == later


@pytest.mark.skipif(sys.platform == "darwin", reason="each rank has its own there")
def test_two_ranks_hold_one_copy_and_leave_no_file(pack, expected, decodes, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    first, second = (loader_for(pack, rank=rank, world_size=2, **OPTIONS) for rank in range(2))
    with first, second:
        assert samples_of([*first, *first, *second, *second]) == expected
        assert (len(decodes), kept_by(first), kept_by(second)) == (IMAGES, IMAGES, IMAGES)
        if sys.platform != "win32":  # where the system deletes it with its last handle
            assert not list(tmp_path.iterdir())  # so there is nothing for a SIGKILL to leave
    assert not list(tmp_path.iterdir())


def test_a_cache_dir_serves_later_trainings_and_mends_itself(pack, expected, decodes, tmp_path):
    def decodes_of_a_training():
        decodes.clear()
        assert samples_of(epochs_of(loader_for(pack, cache_dir=tmp_path, **OPTIONS), 2)) == expected
        return len(decodes)

    assert [decodes_of_a_training(), decodes_of_a_training()] == [IMAGES, 0]
    [file] = tmp_path.iterdir()
    os.truncate(file, PAGE + 10)  # as after a power cut: the headers are there, without the pixels
    assert [decodes_of_a_training(), decodes_of_a_training()] == [IMAGES, 0]


@pytest.mark.parametrize(
    ("line", "folder", "limit", "usage", "prefix"),
    [
        ("0::/pod/job", "pod", "memory.max", "memory.current", ""),
        (
            "4:memory:/docker/1",
            "memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            "total_",
        ),
    ],
    ids=["version 2, limited from above", "version 1, in a container"],
)
def test_half_of_a_containers_free_memory_is_kept(
    pack, expected, tmp_path, monkeypatch, line, folder, limit, usage, prefix
):
    files = {
        "cgroup": f"1:cpu:/\n{line}\n",
        "pod/job/memory.max": "max",
        f"{folder}/{limit}": str(100 * PAGE),
        f"{folder}/{usage}": str(90 * PAGE),
        f"{folder}/memory.stat": f"{prefix}active_file {4 * PAGE}\n{prefix}inactive_file {PAGE}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cache, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cache, "_OWN_CGROUPS", tmp_path / "cgroup")
    with loader_for(pack, **OPTIONS) as loader:
        assert samples_of([*loader, *loader]) == expected
        assert kept_by(loader) == 7


@pytest.mark.skipif(sys.platform == "win32", reason="its temporary folder is always a disk")
def test_memory_that_the_kernel_could_not_take_back_is_not_used(
    pack, expected, monkeypatch, caplog
):
    root = SimpleNamespace(mountpoint="/", fstype="tmpfs")
    monkeypatch.setattr(cache.psutil, "disk_partitions", lambda all: [root])
    with loader_for(pack, **OPTIONS) as loader:
        assert samples_of([*loader, *loader]) == expected
        assert loader._prefetcher._painter._cache is None
    assert "TMPDIR is not on a local disk" in caplog.text


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 1 MB, in a mount namespace that ends with the test."""
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        require(holder.stdout.readline(), "needs `unshare` and user namespaces")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")


@pytest.mark.skipif(sys.platform != "linux", reason="mounts a file system")
def test_a_disk_is_never_filled_and_a_full_one_stops_nothing(
    pack, expected, small_disk, monkeypatch
):
    monkeypatch.setattr(cache, "_LONGEST_JSON", 0)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    (small_disk / "other").write_bytes(bytes(220 * PAGE))
    with loader_for(pack, cache_dir=small_disk / "kept", **OPTIONS) as loader:
        assert samples_of([*loader, *loader]) == expected
        assert 0 < kept_by(loader) < IMAGES
    assert shutil.disk_usage(small_disk).free >= 24 * PAGE  # about a tenth of it

    monkeypatch.setattr(cache, "_MOST_DISK_LEFT", -1e9)  # as if it filled up just after each check
    with loader_for(pack, cache_dir=small_disk / "kept", **OPTIONS) as loader:
        assert samples_of([*loader, *loader]) == expected
        assert kept_by(loader) < IMAGES
    assert shutil.disk_usage(small_disk).free == 0
