"""docs/tutorial.md, followed as it stands."""

import ast
import io
import json
import os
import re
import subprocess
import zipfile
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image, ImageDraw

from tests.support import SCRIPTS

TUTORIAL = Path(__file__).parents[3] / "docs/tutorial.md"
CATEGORIES = [
    {"id": 0, "name": "things", "supercategory": "none"},  # Roboflow's unused parent
    {"id": 1, "name": "cone", "supercategory": "things"},
    {"id": 2, "name": "cube", "supercategory": "things"},
]


def photo(cone, cube):
    image, file = Image.new("RGB", (160, 120), "grey"), io.BytesIO()
    pen = ImageDraw.Draw(image)
    pen.polygon([(cone, 70), (cone + 20, 10), (cone + 40, 70)], "orange")
    pen.rectangle((cube, 75, cube + 40, 115), "purple")
    image.save(file, "JPEG")
    return file.getvalue()


def write_export(path):
    """A zip like Roboflow's COCO export, in which one cube lies past its image's edge."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as export:
        for split, numbers in (("valid", range(4)), ("train", range(4, 20))):
            images, objects = [], []
            for number in numbers:
                name, cone, cube = f"{number}.jpg", 110 - 5 * number, 10 + 6 * number
                export.writestr(f"{split}/{name}", photo(cone, cube))
                images.append({"id": number, "file_name": name, "width": 160, "height": 120})
                for category, box in ((1, [cone, 10, 40, 60]), (2, [cube, 75, 40, 40])):
                    labels = {"category_id": category, "bbox": box}
                    objects.append({"id": len(objects), "image_id": number} | labels)
            body = {"categories": CATEGORIES, "images": images, "annotations": objects}
            export.writestr(f"{split}/_annotations.coco.json", json.dumps(body))


def follow(text, folder):
    """Runs the shell blocks, saves the Python one, and finds each text block in what is printed."""
    environment = os.environ | {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    for name in ("PYTEST_CURRENT_TEST", "GITHUB_ACTIONS"):  # which would move Ultralytics' runs
        environment.pop(name, None)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    printed = ""
    for language, block in re.findall(r"^```(\w*)\n(.*?)\n```", text, re.DOTALL | re.MULTILINE):
        if language == "sh":
            ran = subprocess.run(["sh", "-ec", block], cwd=folder, env=environment, **options)
            printed = ran.stdout
            assert ran.returncode == 0, printed
        elif language == "python":
            (folder / "train.py").write_text(block)
        elif language == "text":
            assert block in printed
        else:
            pytest.fail(f"A block of {language!r} cannot be followed.")


@pytest.fixture
def own_settings(tmp_path):
    """Settings of Ultralytics that keep it offline, and its runs in `tmp_path`."""
    from ultralytics.utils import SettingsManager

    from benchmarks.peer import keep_offline

    with mock.patch.dict(os.environ):
        keep_offline(tmp_path / "config")
        settings = SettingsManager(tmp_path / "config/Ultralytics/settings.json")
        settings.update(runs_dir=str(tmp_path / "runs"))
        yield


def test_the_tutorial_leads_from_a_zip_to_an_exported_model(tmp_path, small_model, own_settings):
    import onnx
    import torch
    from ultralytics import YOLO

    write_export(tmp_path / "export.zip")
    (tmp_path / "photo.jpg").write_bytes(photo(30, 90))
    YOLO(small_model()).save(tmp_path / "yolo11n.pt")  # in place of the download
    exported = (tmp_path / "export.zip").read_bytes()

    follow(TUTORIAL.read_text(), tmp_path)

    weights = tmp_path / "runs/detect/cones/weights"
    checkpoint = torch.load(weights / "best.pt", weights_only=False)
    assert checkpoint["train_results"]["epoch"] == [1, 2, 3]
    assert checkpoint["train_args"]["degrees"] == 10
    metadata = {each.key: each.value for each in onnx.load(weights / "best.onnx").metadata_props}
    assert ast.literal_eval(metadata["names"]) == {0: "things", 1: "cone", 2: "cube"}
    assert Image.open(tmp_path / "found.jpg").size == (160, 120)
    assert Image.open(tmp_path / "preview.jpg").width > 640
    assert (tmp_path / "export.zip").read_bytes() == exported
