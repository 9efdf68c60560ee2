"""All that the released docs show is still there. A line leaves `surface.json` only with its
upgrade step in the changelog.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import peer
from tests.released import surface

ROOT = Path(__file__).parents[2]
RELEASED = json.loads((Path(__file__).parent / "surface.json").read_text())


def missing(part, found):
    assert RELEASED[part]
    return sorted(set(RELEASED[part]) - set(found))


def test_released_names_and_arguments_remain(tmp_path):
    peer.keep_offline(tmp_path)
    # In a process of its own, since importing Ultralytics patches Pillow, OpenCV and torch.
    script = "from tests.released import surface; print(*surface.names(), sep='\\n')"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert missing("names", printed.splitlines()) == []


@pytest.mark.parametrize("part", ["flags", "routes"])
def test_released_flags_and_routes_remain(part):
    assert missing(part, getattr(surface, part)()) == []


def test_released_json_fields_remain(tmp_path):
    assert missing("json_fields", surface.json_fields(tmp_path)) == []
