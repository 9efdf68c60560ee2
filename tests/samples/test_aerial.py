"""Tiles and oriented boxes through whole runs, and out of the loader."""

import json
import shutil
import tarfile
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import prep
from prep import cli, images
from prep.loader import ShardLoader
from prep.tiling import parse_tile_path
from tests.frames import assert_rectangle, gaps, painted, rectangle, white, write_frames
from tests.shapes import NO_COLOUR_CHANGE

BLOCKS = [(20, 30, 44, 50), (120, 90, 140, 115), (255, 160, 280, 190)]
SIZE, TILE = (300, 200), 128


@pytest.fixture
def source(tmp_path):
    return write_frames(tmp_path / "source", BLOCKS)


@pytest.fixture
def command(monkeypatch, capsys):
    def printed(*words):
        monkeypatch.setattr("sys.argv", ["prep", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        assert not ended.value.code
        return capsys.readouterr().out

    return printed


def stored(folder):
    """The pixels and the annotation of each sample in a folder's tars."""
    for path in sorted(folder.glob("*.tar")):
        with tarfile.open(path) as tar:
            members = tar.getmembers()
            for picture, text in zip(members[::2], members[1::2], strict=True):
                pixels = np.asarray(Image.open(tar.extractfile(picture)))
                yield pixels, json.load(tar.extractfile(text))


@pytest.fixture
def decodes(monkeypatch):
    """Counts the decodings of each PNG of a frame's size."""
    counts, load_rgb = Counter(), images.load_rgb

    def counted(image):
        rgb = load_rgb(image)
        if rgb.shape[1::-1] == SIZE:
            counts[tuple(rgb[0, 0])] += 1
        return rgb

    monkeypatch.setattr(images, "load_rgb", counted)
    return counts


@pytest.mark.parametrize("kind", [(), ("--defer", "all")])
def test_a_frame_is_decoded_twice_however_many_epochs_follow(
    command, source, tmp_path, decodes, kind
):
    val = Image.open(file := source.parent / "images/val/0.png")
    val.paste("red", (150, 100, *SIZE))  # a near-duplicate would be decoded again, to be drawn
    val.save(file)
    flags = ("--src", source, "--out", tmp_path / "out", "--tile", TILE, "--workers", 0, *kind)
    command("run", *flags, "--epochs", 2, "--shard-size", 4)
    command("run", *flags, "--epochs", 3, "--shard-size", 4)
    assert list(decodes.values()) == [2, 2, 2]


@pytest.mark.parametrize(("defer", "folder"), [((), "val"), ("all", "train/epoch-0000")])
def test_a_stored_tile_is_the_window_that_it_names(source, tmp_path, defer, folder):
    options = {"tile": TILE, "keep_empty": 1, "lossless": True, "defer": defer}
    prep.run(source, tmp_path / "out", epochs=1, workers=0, **options)
    windows = set()
    for pixels, sample in stored(tmp_path / "out" / folder):
        frame, window = parse_tile_path(sample["sources"][0])
        np.testing.assert_array_equal(pixels, Image.open(source.parent / frame).crop(window))
        boxes = sample["boxes"] + sample.get("ignore", {}).get("boxes", [])
        labelled = np.zeros((TILE, TILE), bool)
        for x1, y1, x2, y2 in np.rint(boxes).astype(int):
            labelled[y1:y2, x1:x2] = True
        np.testing.assert_array_equal(labelled, pixels.min(axis=2) == 255)
        windows.add(window[:2])
    assert windows == {(x, y) for x in (0, 102, 172) for y in (0, 72)}


def test_a_damaged_inner_pack_is_cut_again(source, tmp_path, caplog):
    options = {"tile": TILE, "workers": 0}
    prep.run(source, tmp_path / "whole", epochs=2, **options)
    prep.run(source, tmp_path / "mended", epochs=1, **options)
    [part] = (tmp_path / "mended/inner-pack/train").glob("*.tar")
    part.write_bytes(bytes(part.stat().st_size))
    prep.run(source, tmp_path / "mended", epochs=2, **options)
    assert "so it is made again" in caplog.text
    whole, mended = (
        tmp_path / f"{n}/train/epoch-0001/shard-00000.tar" for n in ("whole", "mended")
    )
    assert mended.read_bytes() == whole.read_bytes()


def test_epochs_from_a_pack_of_tiles_keep_their_size_and_frames(source, tmp_path):
    pack = prep.run(source, tmp_path / "pack", tile=TILE, defer="all", workers=0)
    shutil.rmtree(source.parent)
    prep.run(pack.url, tmp_path / "out", epochs=1, workers=0)
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert (manifest["width"], manifest["height"], manifest["tiling"]["size"]) == (TILE,) * 3
    frames = {parse_tile_path(each["sources"][0])[0] for _, each in stored(tmp_path / "out/val")}
    assert frames == {"images/val/0.png"}


def test_check_foretells_the_tiles_that_a_run_makes(command, source, tmp_path):
    advice = json.loads(command("check", source, "--imgsz", 64, "--json"))["tile_advice"]
    prep.run(source, tmp_path / "out", tile=advice["tile"], defer="all", workers=0)
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert (manifest["width"], manifest["height"]) == (64, 64)
    assert (advice["train_tiles"], advice["val_tiles"]) == (manifest["train_samples"], 6 * 4)
    assert manifest["val_samples"] == 6 * 4
    assert json.loads(command("check", source, "--json"))["tile_advice"] is None


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    """Frames with one oriented bar each, which the tiles cut."""
    folder, rng = tmp_path_factory.mktemp("bars"), np.random.default_rng(0)
    for kind in ("images", "labels"):
        (folder / kind).mkdir()
    for number in range(4):
        bar = rectangle(*rng.uniform((100, 70), (200, 130)), 100, 50, 25 + 40 * number)
        Image.fromarray(painted(SIZE, [bar])).save(folder / f"images/{number}.png")
        (folder / f"labels/{number}.txt").write_text(f"0 {' '.join(map(str, (bar / SIZE).flat))}")
    (folder / "data.yaml").write_text("train: images\nval: images\nnames: [bar]\n")
    return folder


@pytest.mark.parametrize(
    ("defer", "split"), [((), "train"), ("flip", "train"), ("all", "train"), ("all", "val")]
)
def test_the_loaders_corners_lie_on_the_paint(bars, tmp_path, defer, split):
    settings = NO_COLOUR_CHANGE["yolov5"] | {"mosaic": 0, "degrees": 90, "flipud": 0.5}
    source = shutil.copytree(bars, tmp_path / "source")
    options = {"tile": TILE, "lossless": True, "settings": settings, "defer": defer}
    url = prep.run(source, tmp_path / "out", epochs=1, workers=0, **options).url
    shutil.rmtree(source)
    checked = 0
    with ShardLoader(url, 1, split=split, workers=0) as loader:
        for batch in loader:
            paint = white(batch.images[0].permute(1, 2, 0).numpy())
            assert batch.corners.shape == (len(batch.targets), 4, 2)
            if len(paint) > 500:
                (corners,) = batch.corners.numpy() * batch.images.shape[:1:-1]
                assert_rectangle(corners)
                assert -1 < gaps(corners, paint).min() <= np.sort(gaps(corners, paint))[1] < 1
                checked += 1
    assert checked >= 8
