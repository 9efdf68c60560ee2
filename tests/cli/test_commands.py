import json
import os
import pty
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import prep
from prep.status.window import evict
from prep.store import open_store
from tests.shapes import stored_samples, write_source
from tests.support import PREP, prep_command

QUICK = ["--imgsz", 64, "--workers", 0, "--epochs", 2]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    prep.run(write_source(folder / "source"), folder / "out", epochs=2, imgsz=128, workers=0)
    return folder


def test_status_counts_what_is_stored(made, tmp_path):
    out = shutil.copytree(made / "out", tmp_path / "out")
    assert re.search(r"State +complete", prep_command("status", out).stdout)
    (out / "train/epoch-0001/shard-00000.tar").unlink()
    status = json.loads(prep_command("status", out, "--json").stdout)
    assert (status["state"], status["shards_done"], status["shards_total"]) == ("stalled", 2, 3)
    assert status["bytes"] == sum(path.stat().st_size for path in out.rglob("*.tar"))


def test_a_preview_from_the_source_shows_what_a_run_stores(made, tmp_path):
    prep_command("preview", made / "out", "--out", tmp_path / "a.png", "--count", 1)
    prep_command(
        "preview",
        "--src",
        made / "source",
        "--imgsz",
        128,
        "--out",
        tmp_path / "b.png",
        "--count",
        1,
    )
    stored, tried = (np.asarray(Image.open(tmp_path / name), int) for name in ("a.png", "b.png"))
    _, pixels, annotation = next(stored_samples(made / "out"))
    bare = np.asarray(Image.fromarray(pixels).resize((800, 800), Image.Resampling.BILINEAR))
    rows, columns = np.nonzero((stored[8:808, 8:808] != bare).any(axis=2))
    boxes = np.array(annotation["boxes"]) * 800 / 128
    assert np.abs(stored - tried).mean() < 4
    assert (columns.min(), rows.max()) == pytest.approx(
        (boxes[:, 0].min(), boxes[:, 3].max()), abs=2
    )


def test_a_preview_of_one_key_gives_its_sources_and_draws(made, tmp_path):
    key, _, annotation = list(stored_samples(made / "out"))[17]
    printed = prep_command(
        "preview", made / "out", "--key", key, "--out", tmp_path / "a.png"
    ).stdout
    assert re.findall(r"source: (.*)", printed) == annotation["sources"]
    assert re.search(r"scale: [01]\.\d+", printed)
    assert Image.open(tmp_path / "a.png").height > 800


def test_a_key_past_the_end_is_told_the_last_ones(made):
    result = prep_command("preview", "out", "--key", "train-0003-00000042", ok=False, cwd=made)
    assert re.search(r"train-0001-00000011.*val-00000002", result.stderr)


def test_a_key_whose_source_has_gone_still_gives_its_draws(tmp_path):
    prep.run(write_source(tmp_path / "source"), tmp_path / "out", epochs=1, imgsz=64, workers=0)
    shutil.rmtree(tmp_path / "source")
    result = prep_command("preview", "out", "--key", "train-0000-00000001", cwd=tmp_path)
    assert "stages cannot be shown" in result.stderr
    assert "scale: " in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["source"], "give it as --src"), (["out", "--exif", "ignore"], "cannot take other settings")],
)
def test_a_preview_does_not_mix_up_sources_and_shards(made, arguments, message):
    assert message in prep_command("preview", *arguments, ok=False, cwd=made).stderr


def test_preview_and_verify_go_by_the_epochs_that_a_window_holds(made, tmp_path):
    prep.run(made / "source", tmp_path, epochs=4, ahead=3, imgsz=64, workers=0)
    evict(open_store(tmp_path), 0)
    for epoch in (2, 3):
        shutil.rmtree(tmp_path / f"train/epoch-000{epoch}")
    (tmp_path / "status/written.json").unlink()  # as if those had not been made yet
    prep_command("preview", tmp_path, "--count", 1, cwd=tmp_path)
    assert "1 evicted, and 2 still to make" in prep_command("verify", tmp_path).stdout


def test_a_terminal_gets_a_bar_with_rate_and_time_left(made, tmp_path):
    ours, theirs = pty.openpty()
    arguments = ["run", "--src", made / "source", "--out", tmp_path, *QUICK, "--epochs", 80]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LC_ALL": "C.UTF-8"}
    with subprocess.Popen([PREP, *map(str, arguments)], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        while b"prep train" not in shown:
            shown += os.read(ours, 65536)
    os.close(ours)
    assert re.search(r"━.*/963 samples, [\d,.]+ samples/s, \d:\d\d:\d\d left", shown.decode())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--src", "nowhere"], "nowhere"),
        (["--src", "empty"], "is empty"),
        (["--src", "source", "--set", "degres=5"], "Did you mean degrees?"),
        (["--src", "source", "--set", "degrees"], "KEY=VALUE"),
        (["--src", "source", "--epochs", "ten"], "--epochs"),
        (["--src", "source", "--imgz", "64"], "--imgsz"),
        (["--src", "source", "--ray-address", "here"], "Drop one"),
        (["--src", "source", "--out", "source/data.yaml/out"], "not a folder"),
    ],
)
def test_bad_input_ends_in_one_line_and_writes_nothing(made, tmp_path, arguments, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "source").symlink_to(made / "source")
    result = prep_command("run", *QUICK, *arguments, ok=False, cwd=tmp_path)
    [line] = result.stderr.splitlines()
    assert message in line
    assert sorted(os.listdir(tmp_path)) == ["empty", "source"]


@pytest.mark.parametrize(
    ("suffix", "env", "message"),
    [
        ("-other", {}, "does not exist. Create it"),
        ("", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "credentials"),
    ],
)
def test_a_bad_bucket_is_named_before_any_work(made, bucket, request, suffix, env, message):
    if env:
        request.getfixturevalue("minio")
    arguments = ["run", "--src", made / "source", "--out", f"{bucket}{suffix}/a", *QUICK]
    [line] = prep_command(*arguments, ok=False, env=env).stderr.splitlines()
    assert message in line


def test_a_newer_format_is_refused_by_name(made, tmp_path):
    body = json.loads((made / "out/manifest.json").read_text()) | {"format_version": 99}
    (tmp_path / "manifest.json").write_text(json.dumps(body))
    for arguments in (
        ["status", tmp_path],
        ["run", "--src", made / "source", "--out", tmp_path, *QUICK],
    ):
        assert "format_version 99" in prep_command(*arguments, ok=False).stderr


def test_a_run_imports_neither_torch_nor_albumentations(made, tmp_path):
    code = (
        "import prep, sys; prep.run(*sys.argv[1:], epochs=1, imgsz=64, workers=0);"
        "print({'torch', 'albumentations', 'webdataset', 'ray'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, made / "source", tmp_path])
    assert printed.strip() == b"set()"
