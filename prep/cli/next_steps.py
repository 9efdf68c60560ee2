"""What `prep run` suggests once it is done: commands that can be pasted as they are."""

import json
import os
import shlex
import shutil
import sys
from importlib.util import find_spec

from prep.shards.manifest import Manifest


def next_steps(place: str, manifest: Manifest) -> list[str]:
    """Returns the lines under "Next:", for the dataset at the path or URL `place`."""
    command, argument = _own_command(), _quoted(place)
    data = json.dumps(place, ensure_ascii=False)  # which Python reads too
    return [
        "Next: train with Ultralytics, in Python,",
        f"  from prep.integrations.ultralytics import YOLO{_needs('ultralytics', 'ultralytics')}",
        f'  YOLO("{_model_for(manifest)}").train(data={data})',
        "or with the built-in detector; or look at the samples in a browser:",
        f"  {command} train --data {argument}{_needs('torch', 'train')}",
        f"  {command} serve {argument}",
    ]


def _model_for(manifest: Manifest) -> str:
    labels = {
        "-pose": manifest.kpt_shape,
        "-obb": manifest.has_corners,
        "-seg": manifest.has_polygons,
    }
    task = next((task for task, is_there in labels.items() if is_there), "")
    return f"yolo11n{task}.pt"


def _needs(module: str, extra: str) -> str:
    return "" if find_spec(module) else f"   # needs the extra `{extra}`"


def _own_command() -> str:
    """Returns the command as the user has to type it: its environment may not be the active one."""
    program = sys.argv[0]
    if os.path.basename(program) != "prep" or shutil.which("prep") == program:
        return "prep"
    return _quoted(program)


def _quoted(word: str) -> str:
    return shlex.quote(word) if os.name == "posix" else f'"{word}"'
