"""Near-duplicates: found across the splits, kept together by a hold-out, and never a flood."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from prep.errors import PrepError
from prep.preview.duplicates import duplicate_pairs
from tests.sources.support import ROW, read, write

SIZE = 320, 240
EDITS = {
    "resized.jpg": lambda image: image.resize((200, 200)),
    "saved.png": lambda image: image,
    "brightened.jpg": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "cropped.jpg": lambda image: image.crop((6, 5, 314, 235)),
}


def scene(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(SIZE, Image.Resampling.BICUBIC)


def saved(image, name=".jpg", **options):
    image.save(file := io.BytesIO(), "PNG" if name.endswith(".png") else "JPEG", **options)
    return file.getvalue()


def labelled(folder, images, rows=None):
    """Writes each image, which may be bytes already, with a label file beside it."""
    files = {n: i if isinstance(i, bytes) else saved(i, n) for n, i in images.items()}
    return write(folder, files | {f"{n[:-4]}.txt": (rows or {}).get(n, ROW) for n in images})


def test_each_val_copy_is_reported_once_with_both_names(tmp_path):
    train = {f"train/{n}.jpg": scene(n) for n in range(12)} | {"train/0-again.png": scene(0)}
    copies = {f"val/{n}-{name}": edit(scene(n)) for n, (name, edit) in enumerate(EDITS.items())}
    exif = Image.Exif()
    exif[0x0112] = 6
    copies["val/4-turned.jpg"] = saved(scene(4).transpose(Image.Transpose.ROTATE_90), exif=exif)
    grey = np.asarray(scene(5).convert("L"), np.uint16)
    copies["val/5-deep.png"] = Image.fromarray(grey * 16)
    others = {"val/equal.jpg": scene(6), "val/new.jpg": scene(99), "val/new-too.png": scene(99)}
    first = read(labelled(tmp_path, train | copies | others))
    for report in (first.report, read(tmp_path, cache=first.cache).report):
        pairs = [(pair["val"], pair["train"]) for pair in report["near_duplicates"]]
        assert [(val, train[6]) for val, train in pairs] == [(name, name[4]) for name in copies]
        problems = [p for p in report["problems"] if p["cause"] == "near-duplicate"]
        assert [(p["file"], p["message"].split()[-3][:-1]) for p in problems] == pairs
        assert report["problem_counts"]["train-val-overlap"] == 1


@pytest.mark.parametrize("flags", [{"val_fraction": 0.4}, {"fold": "2/3"}])
def test_a_hold_out_keeps_the_copies_of_a_picture_together(tmp_path, flags):
    images = {f"{n}-{name}": edit(scene(n)) for n in range(9) for name, edit in EDITS.items()}
    found = read(labelled(tmp_path, images), **flags)
    assert len(found.catalog.val) == 4 * len({path[0] for path in found.catalog.val.paths}) > 0
    assert found.causes == []


@pytest.mark.parametrize(("side", "frames"), [(30, 8), (3, 40)])
def test_a_fixed_cameras_scenes_are_no_copies(tmp_path, side, frames):
    rng, images, rows = np.random.default_rng(0), {}, {}
    for number in range(frames):
        name, frame = f"{('train', 'val')[number % 2]}/{number}.jpg", scene(0)
        x, y = 20 + number % 8 * 35, 20 + number // 8 * 40
        ImageDraw.Draw(frame).rectangle((x, y, x + side, y + side), "white")
        images[name] = ImageEnhance.Brightness(frame).enhance(rng.uniform(0.97, 1.03))
        rows[name] = f"0 {x / 320} {y / 240} {side / 320} {side / 240}"
    assert read(labelled(tmp_path, images, rows)).report["near_duplicates"] == []


def test_many_copies_of_one_picture_are_known_by_their_labels(tmp_path):
    images = {f"{n}.jpg": saved(scene(0), quality=50 + n) for n in range(20)}
    with pytest.raises(PrepError, match="there are 1"):
        read(labelled(tmp_path, images), fold="1/2")


def test_blank_images_are_no_copies(tmp_path):
    noise = np.random.default_rng(0).integers(0, 9, (6, 240, 320), np.uint8)
    images = {f"{('train', 'val')[n % 2]}/{n}.jpg": Image.fromarray(noise[n] + n) for n in range(6)}
    assert read(labelled(tmp_path, images)).causes == []


@pytest.mark.parametrize("tile", [None, 160])
def test_the_preview_draws_a_pair_side_by_side(tmp_path, tile):
    images = {"train/a.jpg": scene(0), "train/b.jpg": scene(1), "val/c.png": scene(1)}
    found = read(labelled(tmp_path, images), tile=tile)
    page = duplicate_pairs(found.catalog, found.report, 4)
    for left in (8, 416):
        drawn = np.asarray(page.crop((left, 8, left + 400, 308)).resize(SIZE), int)
        assert np.abs(drawn - scene(1)).mean() < 4
