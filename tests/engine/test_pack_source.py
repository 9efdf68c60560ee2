"""A pack as the `--src` of stored epochs."""

import shutil

import numpy as np
import pytest

import prep
from prep.engine.versions.diff import compare, open_versions
from prep.events import Listener
from tests.packs import make_pack, write_blocks
from tests.shapes import shard_files, stored_samples, write_source
from tests.support import prep_command

OPTIONS = {"epochs": 2, "imgsz": 64, "workers": 0, "settings": {"degrees": 5}}


@pytest.mark.parametrize("side", [64, 200], ids=["kept", "shrunk"])
def test_it_gives_what_its_own_source_gives(tmp_path, side):
    source = write_source(tmp_path / "source", side=side)
    prep.run(source, tmp_path / "pack", defer="all", imgsz=64, workers=0, lossless=True)
    prep.run(source, tmp_path / "direct", **OPTIONS)
    shutil.rmtree(source.parent)
    prep.run(tmp_path / "pack", tmp_path / "indirect", **OPTIONS)
    for split, count in (("train/*/*.tar", 24), ("val/*.tar", 3)):
        pairs = list(
            zip(*(stored_samples(tmp_path / n, split) for n in ("direct", "indirect")), strict=True)
        )
        assert len(pairs) == count
        for (key, pixels, annotation), theirs in pairs:
            assert (key, annotation) == (theirs[0], theirs[2])
            assert np.abs(pixels.astype(int) - theirs[1]).mean() < 3


def test_its_epochs_are_extended_and_repaired_from_it(tmp_path):
    pack, out = make_pack(tmp_path), tmp_path / "epochs"
    before = shard_files(pack)
    prep.run(pack, out, **OPTIONS)
    prep.run(like=out, epochs=3, workers=0)
    whole = shard_files(out)
    (out / "train/epoch-0002/shard-00000.tar").write_bytes(b"damaged")
    prep_command("verify", out, "--repair", "--workers=0")
    assert (shard_files(out), shard_files(pack)) == (whole, before)


def test_a_small_packs_size_is_the_default(tmp_path):
    pack = make_pack(tmp_path, count=2)
    assert prep.run(pack, tmp_path / "out", epochs=1, workers=0).manifest.width == 64


def test_its_epochs_are_compared_with_it_and_follow_it_when_frozen(tmp_path):
    pack, out = make_pack(tmp_path, count=2), tmp_path / "epochs"
    prep.run(pack, out, **OPTIONS)
    assert compare(*open_versions(str(out), None, {}, Listener()))["same"]
    moved = pack.rename(tmp_path / "moved")
    assert prep.run(moved, out, frozen=True, **OPTIONS | {"epochs": 3}).status().epochs_done == 3


def test_tiles_stay_tiles_of_their_frames(tmp_path):
    source = write_blocks(tmp_path / "source", "0 0.5 0.5 0.4 0.4\n", count=3)
    prep.run(source, tmp_path / "pack", defer="all", tile=64, workers=0)
    direct = prep.run(source, tmp_path / "direct", tile=64, **OPTIONS).manifest
    indirect = prep.run(tmp_path / "pack", tmp_path / "indirect", **OPTIONS).manifest
    assert (indirect.tiling, indirect.train_samples) == (direct.tiling, direct.train_samples)
    for split in ("train/*/*.tar", "val/*.tar"):
        ours, theirs = (
            [annotation for *_, annotation in stored_samples(tmp_path / name, split)]
            for name in ("indirect", "direct")
        )
        assert ours == theirs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"imgsz": 128}, r"too few pixels(?s:.*)--defer all .*--imgsz 128"),
        ({"val_fraction": 0.5}, "cannot take --val-fraction"),
    ],
)
def test_what_it_cannot_give_is_refused(pack, tmp_path, options, message):
    with pytest.raises(prep.PrepError, match=message):
        prep.run(pack, tmp_path / "out", **OPTIONS | options)
    assert not list(tmp_path.rglob("*.tar"))


def test_an_unfinished_pack_is_refused(tmp_path):
    pack = make_pack(tmp_path)
    for path in pack.glob("val/shard-*"):
        path.unlink()
    with pytest.raises(prep.PrepError, match="The pack is not whole"):
        prep.run(pack, tmp_path / "out", **OPTIONS)


def test_an_output_that_leads_into_the_pack_by_a_link_is_refused(pack, tmp_path):
    (tmp_path / "link").symlink_to(pack)
    with pytest.raises(prep.PrepError, match="inside the source"):
        prep.run(pack, tmp_path / "link/out", **OPTIONS)
    assert not (pack / "out").exists()
