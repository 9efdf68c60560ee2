import json
import re
from pathlib import Path

import pytest

from prep.causes import CAUSES
from tests.sources.support import ROW, pairs, write
from tests.support import prep_command


@pytest.fixture
def folder(tmp_path):
    speck = "1 0.5 0.5 0.005 0.5\n"  # 3.2 px wide at 640, and 1.6 px at 320
    files = pairs("train/a", row=ROW + speck + "1 0.5 0.5 0.1 0.1\n" + ROW) | pairs("val/b")
    return write(tmp_path, files | {"classes.txt": "cat\n\x1b[2Jdog"})


def test_json_holds_counts_sizes_and_problems(folder):
    report = json.loads(prep_command("check", folder, "--json", "--imgsz", 320).stdout)
    train = report["splits"]["train"]
    assert report["names"] == ["cat", "\x1b[2Jdog"]
    assert (train["images"], train["boxes"], report["splits"]["val"]["boxes"]) == (1, 3, 1)
    assert (train["class_images"], train["class_boxes"]) == ([1, 1], [1, 2])
    sizes = report["box_sizes"]
    assert (sizes["small"], sizes["medium"], sizes["large"]) == (2, 1, 0)
    assert sizes["class_too_small"] == [0, 0.5]
    (problem,) = report["problems"]
    assert (problem["cause"], problem["file"], problem["line"]) == (
        "duplicate-label",
        "labels/train/a.txt",
        4,
    )


def test_the_text_has_a_row_for_each_class_and_the_problems_by_cause(folder):
    result = prep_command(
        "check", folder, "--kpt-shape", "[2, 3]", "--flip-idx", "1,0", "--imgsz", 200
    )
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["0", "cat", "1", "1", "1", "1", "28", "-"] in rows
    assert "1 × duplicate label (duplicate dropped)\n  labels/train/a.txt:4:" in result.stdout
    assert "\x1b" not in result.stdout
    assert "as YOLO" in result.stderr


def test_a_class_with_no_name_shows_its_number_once(tmp_path):
    result = prep_command("check", write(tmp_path, pairs("a")), "--imgsz", 200)
    assert result.stdout.splitlines()[1].split() == ["0", "1", "1", "28", "-"]


@pytest.mark.parametrize(
    ("flags", "message"), [(["--strict"], "a.txt:4"), (["--kpt-shape", "many"], "as in 17,3")]
)
def test_a_refusal_is_one_line_and_a_failure(folder, flags, message):
    result = prep_command("check", folder, "--json", *flags, ok=False)
    assert message in result.stderr.splitlines()[-1]
    assert result.stdout == ""


def test_the_manual_lists_every_cause():
    manual = (Path(__file__).parents[3] / "docs/formats.md").read_text(encoding="utf-8")
    table = manual.partition("| Action | Causes |")[2].partition("\n\n")[0]
    assert sorted(re.findall("`(.+?)`", table)) == sorted(CAUSES)
