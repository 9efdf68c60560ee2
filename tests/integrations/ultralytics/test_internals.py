import ast
from pathlib import Path

import pytest

from tests.integrations.ultralytics.comparison import Comparison, warnings_in

# What Ultralytics' manual shows its users importing.
DOCUMENTED = {
    *("BasePredictor", "Model", "Results", "cfg", "get_cfg", "rtdetr", "yolo"),
    *("detect", "obb", "pose", "segment", "DetectionTrainer", "DetectionValidator"),
    *("RTDETRTrainer", "RTDETRValidator"),
    *("DEFAULT_CFG", "DEFAULT_CFG_DICT", "LOGGER", "RANK", "ROOT"),
}


def test_only_documented_names_are_imported_and_no_internal_is_missing():
    from prep.integrations.ultralytics import internals

    imported = {
        name.name
        for file in Path(internals.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ultralytics")
        for name in node.names
    }
    assert imported <= DOCUMENTED
    assert internals.missing() is None


def lose_an_internal(monkeypatch, tmp_path):
    monkeypatch.delattr("ultralytics.data.utils._replace_image")
    return "This release of Ultralytics has no _replace_image, which prep needs."


def add_an_argument(monkeypatch, tmp_path):
    from prep.integrations.ultralytics import arguments

    monkeypatch.setattr(arguments, "OBEYED", set(arguments.OBEYED) - {"hsv_v"})
    return "hsv_v=0.4 is newer than this prep."


def edit_the_installed_code(monkeypatch, tmp_path):
    from ultralytics.data import augment

    (tmp_path / "augment.py").write_text(Path(augment.__file__).read_text() + "\n")
    monkeypatch.setattr(augment, "__file__", str(tmp_path / "augment.py"))
    return "augment.py has been edited."


@pytest.mark.parametrize("change", [lose_an_internal, add_an_argument, edit_the_installed_code])
def test_another_ultralytics_gets_its_own_loader(
    folder, small_model, tmp_path, monkeypatch, log, change
):
    reason = change(monkeypatch, tmp_path)
    feed = Comparison(tmp_path, small_model).ours(folder / "data.yaml")
    assert (feed.is_prep, len(feed.files())) == (False, 16)
    assert f"{reason} Ultralytics' own loader reads the data." in warnings_in(log)
