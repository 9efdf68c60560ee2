"""`prep run --defer all`, and the other commands on what it writes."""

import io
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import prep
from prep.preview.rendered import explain, from_pack
from prep.store import open_store
from tests.packs import epochs_of, loader_for, samples_of
from tests.shapes import shard_files, write_source
from tests.support import prep_command


def members_of(pack):
    """Each source's stored image and annotation."""
    found = {}
    for path in pack.glob("train/*/*.tar"):
        with tarfile.open(path) as archive:
            files = [archive.extractfile(member).read() for member in archive]
        for image, annotation in zip(files[::2], map(json.loads, files[1::2]), strict=True):
            found[annotation["sources"][0]] = image, annotation
    return found


def test_images_are_stored_once_upright_and_never_enlarged(tmp_path):
    source = write_source(tmp_path / "source", count=4, val=0, side=40).parent
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (40, 20)).save(source / "images/train/1.jpg", exif=turned)
    Image.new("RGB", (256, 128)).save(source / "images/train/2.jpg")
    (source / "images/train/3.jpg").unlink()
    Image.new("RGB", (30, 20)).save(source / "images/train/3.png")
    prep.run(source, tmp_path / "pack", defer="all", imgsz=64, workers=0)

    stored = members_of(tmp_path / "pack")
    assert stored.pop("images/train/0.jpg")[0] == (source / "images/train/0.jpg").read_bytes()
    for name, (width, height) in {"1.jpg": (20, 40), "2.jpg": (64, 32), "3.png": (30, 20)}.items():
        data, annotation = stored.pop(f"images/train/{name}")
        image = Image.open(io.BytesIO(data))
        assert (image.format, image.size, dict(image.getexif())) == ("JPEG", (width, height), {})
        assert annotation["boxes"] == [[width / 4, height / 4, 3 * width / 4, 3 * height / 4]]
    assert not stored


def test_only_a_pack_has_format_version_2(pack, tmp_path):
    prep.run(pack.parent / "source", tmp_path, epochs=1, imgsz=32, workers=0)
    packed, stored = (json.loads((url / "manifest.json").read_text()) for url in (pack, tmp_path))
    assert (packed["format_version"], stored["format_version"]) == (2, 1)
    assert packed.keys() - stored.keys() == {"pack"}
    assert stored.keys() <= packed.keys()


def test_ray_writes_the_same_pack_and_a_rerun_or_a_repair_mends_it(pack, tmp_path):
    out = tmp_path / "pack"
    run = ["run", "--src", pack.parent / "source", "--defer", "all", "--imgsz", 64]
    run += ["--shard-size", 16, "--out", out]
    assert "about" in prep_command(*run, "--workers", 0, "--dry-run").stdout
    assert not out.exists()
    assert "a pack of 130 train images and 7 val" in prep_command(*run, "--workers", 2).stdout
    assert shard_files(out) == shard_files(pack)

    first, second, *_ = sorted(out.glob("train/*/*.tar"))
    first.unlink()
    prep.run(
        pack.parent / "source", out, defer="all", imgsz=64, shard_size=16, epochs=30, workers=0
    )
    second.write_bytes(second.read_bytes()[:600] + b"x" * 9 + second.read_bytes()[609:])
    with pytest.raises(prep.PrepError, match="fails its checksum"):
        epochs_of(loader_for(out, 8), 1)
    prep_command("verify", out, "--repair", "--workers", 0)
    assert shard_files(out) == shard_files(pack)
    assert loader_for(out, 8).epochs == 30
    assert prep.open(out).status().state == "complete"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"defer": "all", "ahead": 2}, "no rolling window"),
        ({"defer": "all", "ahead": 2, "evict": True}, "no rolling window"),
        ({}, "--epochs is missing"),
        ({"epochs": 2}, "it holds a pack"),
    ],
)
def test_refusals(pack, options, message):
    with pytest.raises(prep.PrepError, match=message):
        prep.run(pack.parent / "source", pack, imgsz=64, shard_size=16, workers=0, **options)


def test_the_preview_is_the_loaders_first_batch(pack, monkeypatch):
    monkeypatch.setattr("prep.preview.rendered.sheet", lambda panels, names: panels)
    augment = {"degrees": 20}
    panels = from_pack(open_store(pack), prep.open(pack).manifest, print, augment=augment, count=6)
    with loader_for(pack, 6, augment=augment) as loader:
        batch = next(iter(loader))
    shown = np.stack([panel.rgb for panel in panels]).astype(int)
    assert np.abs(shown - batch.images.permute(0, 2, 3, 1).numpy()).max() <= 2
    assert sum(len(panel.labels) for panel in panels) == len(batch.targets)


def test_a_key_shows_the_stored_image_and_says_so(pack):
    warnings = []
    explain(open_store(pack), prep.open(pack).manifest, "train-0000-00000003", warnings.append)
    assert "sample of that key is another picture" in warnings[0]


def test_a_loader_waits_for_a_pack_that_is_being_made_in_a_bucket(pack, bucket):
    with ThreadPoolExecutor() as threads:
        read = threads.submit(lambda: epochs_of(loader_for(bucket, 8), 1))
        prep.run(pack.parent / "source", bucket, defer="all", imgsz=64, shard_size=16, workers=0)
    assert samples_of(read.result()) == samples_of(epochs_of(loader_for(pack, 8), 1))
