"""The GPU benchmark in miniature, on the CPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

MINIATURE = "--device cpu --images 32 --imgsz 64 --batch-size 4 --seconds 0 --cores 1"


def benchmark(*more, **environment):
    return subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu", *MINIATURE.split(), *more],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def test_every_feed_gets_a_figure():
    result = benchmark()
    assert result.returncode == 0, result.stderr
    assert re.search(r"CUDA tests: \d+ (skipped|passed)", result.stdout)
    assert len(re.findall(r" \d[\d,]*( \(\d+%\))?$", result.stdout, re.MULTILINE)) == 2 + 5 + 3


def test_it_survives_a_part_that_fails(tmp_path):
    (tmp_path / "ultralytics.py").write_text("raise ImportError('no Ultralytics here')")
    result = benchmark("--parts", "yolo", "loader", PYTHONPATH=str(tmp_path))
    assert result.returncode == 1
    assert "yolo failed: ImportError: no Ultralytics here" in result.stderr
    assert re.search(r"^Pack +\d", result.stdout, re.MULTILINE)
