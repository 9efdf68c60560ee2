"""`prep train` from a pack, with settings that are given only then."""

import json
import signal

import pytest
import torch

import prep
from prep.errors import PrepError
from prep.loader import ShardLoader
from tests.shapes import write_source
from tests.trainer.builders import before_step, metrics_of
from tests.trainer.train.test_options import batches_of
from trainer.cli import val

_GREY = {"__class_fullname__": "ToGray", "p": 1.0}


@pytest.fixture(autouse=True)
def pack(tmp_path):
    source = write_source(tmp_path / "source", count=6)
    return prep.run(source, tmp_path / "data", defer="all", epochs=2, imgsz=96, workers=0).url


def test_the_flags_reach_the_samples_the_checkpoint_and_val(pack, tmp_path, capsys):
    (tmp_path / "hyp.yaml").write_text("degrees: 20\nmixup: 0.5\nlr0: 0.1\n")
    flags = f"--hyp={tmp_path}/hyp.yaml --set degrees=30 --set single_cls=true --imgsz=64"
    batches = batches_of(tmp_path, "out", *flags.split(), "--workers=0")
    settings = {"degrees": 30, "mixup": 0.5, "single_cls": True, "width": 64, "height": 64}
    with ShardLoader(pack, 16, augment=settings, workers=0) as loader:
        for batch, expected in zip(batches, [*loader, *loader], strict=True):
            assert torch.equal(batch.images, expected.images)
    metrics, best = metrics_of(tmp_path / "out"), torch.load(tmp_path / "out/best.pt")
    assert metrics["settings"]["augment"] == settings
    assert (best["width"], best["names"]) == (64, ["item"])
    val(pack, str(tmp_path / "out/last.pt"), as_json=True)
    assert json.loads(capsys.readouterr().out)["classes"] == metrics["classes"]
    with pytest.raises(PrepError, match="too few pixels for 128×128"):
        batches_of(tmp_path, "larger", "--imgsz=128")


def test_a_setting_that_resolves_into_another_is_kept(pack):
    chosen = ShardLoader(pack, 2, augment={"recipe": "yolov4", "mixup": "3"}).settings
    assert chosen.recorded()["mosaic"]
    assert ShardLoader(pack, 2, augment=chosen.augment).settings == chosen


def test_a_resume_keeps_the_settings_without_their_files_and_names_changes(run, tmp_path, capsys):
    pipeline = tmp_path / "grey.json"
    pipeline.write_text(json.dumps({"transform": _GREY}))
    settings = {"augment": {"albumentations": str(pipeline), "shear": "5"}}
    run(settings, out=str(tmp_path / "unbroken"), workers=0)
    with before_step(1, lambda: signal.raise_signal(signal.SIGTERM)):
        for out in ("out", "changed"):
            with pytest.raises(PrepError, match="Stopped by SIGTERM"):
                run(settings, out=str(tmp_path / out), workers=0)
    pipeline.unlink()

    run(resume=True, workers=0)
    ends = (torch.load(tmp_path / out / "last.pt")["weights"] for out in ("out", "unbroken"))
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    with pytest.raises(PrepError, match="cannot change single_cls"):
        batches_of(tmp_path, "changed", "--resume", "--set=single_cls=1")
    rest = batches_of(tmp_path, "changed", "--resume", "--set=shear=1", "--imgsz=64", "--workers=0")
    assert "shear was 5.0 and is now 1.0" in capsys.readouterr().err
    assert [batch.images.shape[2] for batch in rest] == [64] * 4
    assert all(torch.equal(batch.images[:, 0], batch.images[:, 2]) for batch in rest)
