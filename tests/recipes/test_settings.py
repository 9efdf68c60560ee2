"""`--set`, presets, and users' own hyp files."""

import json
import os
import re
from dataclasses import asdict, fields
from importlib.util import find_spec
from pathlib import Path

import pytest

from prep.errors import PrepError
from prep.recipes import RECIPES
from prep.recipes.resolve import resolve
from prep.store.folder import FolderStore
from tests.support import require

HYP = """\
# Hyperparameters for a small experiment
lr0: 0.01  # initial learning rate
weight_decay: 5e-4
box: 0.05
fl_gamma: 0.0
hsv_h: 2e-2
degrees: 10
mosaic: 0.75  # (probability)
"""
CFG = """\
[net]
# Training
batch=64
width = 512
height=288
saturation = 1.25
hue=.05
mosaic=1
width=32

[convolutional]
size=3

[yolo]
jitter=.1
random=0

[yolo]
anchors = 12, 16, 19, 36
jitter=.3 ; the last layer decides
random=1
"""


def resolved(recipe=None, hyp=None, imgsz=None, **values):
    warnings = []
    return *resolve(recipe, hyp and str(hyp), values, imgsz, warnings.append), warnings


def saved(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.parametrize(
    ("preset", "expected"),
    [("low", (0.5, 0, 0)), ("med", (0.9, 0.1, 0)), ("high", (0.9, 0.1, 0.1))],
)
def test_presets(preset, expected):
    _, settings, _ = resolved(hyp=preset)
    assert (settings.scale, settings.mixup, settings.copy_paste) == expected


@pytest.mark.parametrize("form", [HYP, "\ufeff" + HYP, HYP.replace("\n", "  \r\n")])
def test_a_hyp_file_is_read_without_its_optimiser_keys_and_set_beats_it(tmp_path, form):
    _, settings, warnings = resolved(hyp=saved(tmp_path, "hyp.yaml", form), degrees="3")
    assert (settings.hsv_h, settings.mosaic, settings.degrees, warnings) == (0.02, 0.75, 3, [])


def test_ultralytics_own_defaults_are_read_as_they_are():
    require(find_spec("ultralytics"), "needs the extra `ultralytics`")
    path = Path(find_spec("ultralytics").origin).parent / "cfg/default.yaml"
    _, settings, warnings = resolved(hyp=path)
    assert (settings.close_mosaic, settings.width, settings.scale, warnings) == (10, 640, 0.5, [])


def test_hue_is_shifted_for_ultralytics_saved_arguments_and_multiplied_for_yolov5s(tmp_path):
    arguments = saved(tmp_path, "args.yaml", "task: detect\nmode: train\nboxes: true\n" + HYP)
    _, settings, warnings = resolved(hyp=arguments)
    assert (settings.hue_shift, warnings) == (True, [])
    assert not resolved(hyp=arguments, hue_shift="false")[1].hue_shift
    assert not resolved(hyp=saved(tmp_path, "hyp.yaml", HYP))[1].hue_shift


@pytest.mark.parametrize(
    ("recipe", "text", "named"),
    [
        ("yolov4", "hsv_h: 0.015\nshear: 0\nscale: 0.5\nmosaic: 1.0\n", "hsv_h, scale."),
        (None, "jitter: 0.3\nmosaic: 1\npaste_in: 0.15\n", "jitter, paste_in."),
    ],
)
def test_augmentation_that_the_recipe_cannot_apply_is_named(tmp_path, recipe, text, named):
    [warning] = resolved(recipe, saved(tmp_path, "hyp.yaml", text))[2]
    assert warning.endswith(f"does not apply {named}")


def test_a_yaml_tag_builds_nothing(tmp_path):
    marker = tmp_path / "ran"
    text = f"scale: 0.3\nx: !!python/object/apply:os.mkdir ['{marker}']\n"
    assert resolved(hyp=saved(tmp_path, "opt.yaml", text))[1].scale == 0.3
    assert not marker.exists()


def test_a_misspelt_key_in_a_file_is_named(tmp_path):
    *_, warnings = resolved(hyp=saved(tmp_path, "hyp.yaml", HYP + "flipl: 0\n"))
    assert ["Did you mean fliplr?" in warning for warning in warnings] == [True]


@pytest.mark.parametrize("form", [CFG, "\ufeff" + CFG.replace("\n", "\r\n")])
def test_a_cfg_gives_the_recipe_and_its_settings(tmp_path, form):
    recipe, settings, warnings = resolved(hyp=saved(tmp_path, "v4.cfg", form))
    assert (recipe, settings.width, settings.height, warnings) == ("yolov4", 512, 288, [])
    assert (settings.hue, settings.saturation, settings.exposure) == (0.05, 1.25, 1)
    assert (settings.jitter, settings.random, settings.mosaic, settings.boxes) == (
        0.3,
        True,
        True,
        200,
    )


def test_a_region_layer_means_darknet_with_its_values_for_absent_keys(tmp_path):
    text = "[net]\nwidth=416\nheight=416\n[region]\n"
    recipe, settings, _ = resolved(hyp=saved(tmp_path, "v2.cfg", text))
    assert (recipe, settings.jitter, settings.max, settings.random) == ("darknet", 0.2, 30, False)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "scale: [1\n", "not valid YAML"),
        ("a.yaml", "", "holds no"),
        ("a.yaml", "train: images\nnames: [a]\n", "goes to --src"),
        ("a.yaml", "mosaic: lots\n", "mosaic cannot be 'lots'"),
        ("a.yaml", "shear: [0.5, 2]\n", "shear cannot be a list"),
        ("a.yaml", "hyp: data/hyp.finetune.yaml\nimgsz: 640\n", "only names its file"),
        ("a.yaml", HYP.encode("utf-16-le"), "not UTF-8"),
        ("a.yaml", b"scale: 0,5", r"Write 0\.5, or \[0, 5\]"),
        ("a.yaml", "a: " + "[" * 5000, "not valid YAML"),
        ("a.cfg", "[net]\nwidth 416\n", "line 2"),
        ("a.cfg", "[net]\nwidth=416\nheight=416\n[softmax]\n", "detector"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, text, message):
    with pytest.raises(PrepError, match=message) as caught:
        resolved(hyp=saved(tmp_path, name, text))
    assert name in str(caught.value)


def test_a_huge_file_is_refused_unread(tmp_path, monkeypatch):
    os.truncate(hyp := saved(tmp_path, "a.yaml", HYP), 5 * 10**9)  # sparse
    monkeypatch.setattr(FolderStore, "read", lambda *_: pytest.fail("it was read"))
    with pytest.raises(PrepError, match="over 1,000,000 bytes"):
        resolved(hyp=hyp)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"mosiac": 1}, "Did you mean mosaic?"),
        ({"jitter": 0.2}, "--recipe yolov4 or darknet"),
        ({"epochs": 3}, "--epochs"),
        ({"mosaic": "1.5"}, "a number from 0 to 1"),
        ({"scale": "nan"}, "a number from"),
        ({"degrees": "inf"}, "Give a number."),
        ({"rect": "maybe"}, "true or false"),
        ({"close_mosaic": "1.5"}, "a whole number"),
        ({"recipe": "yolov9"}, "Choose yolov5, ultralytics, yolov4, darknet"),
        ({"hyp": "hihg"}, "The presets are low, med, high"),
    ],
)
def test_a_bad_setting_says_what_would_do(values, message):
    with pytest.raises(PrepError, match=re.escape(message)):
        resolved(**values)


def test_a_size_is_rounded_up_to_the_stride():
    _, settings, warnings = resolved(imgsz=300)
    assert (settings.width, settings.height, len(warnings)) == (320, 320, 1)


def pipeline(folder, *transforms):
    listed = [{"__class_fullname__": name, "p": 1, **more} for name, more in transforms]
    body = {"transform": {"__class_fullname__": "Compose", "p": 1, "transforms": listed}}
    return str(saved(folder, "pipeline.json", json.dumps(body)))


def test_a_users_pipeline_takes_the_default_effects_place(tmp_path):
    _, settings, _ = resolved(albumentations=pipeline(tmp_path, ("InvertImg", {})), clahe=0.5)
    assert (settings.blur, settings.median_blur, settings.to_gray, settings.clahe) == (0, 0, 0, 0.5)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("Normalize", "float32"),
        ("Nope", "Nope"),
    ],
)
def test_a_pipeline_that_would_spoil_samples_is_refused(tmp_path, transform, message):
    with pytest.raises(PrepError, match=message):
        resolved(albumentations=pipeline(tmp_path, ("InvertImg", {}), (transform, {})))


def settings_in_the_manual(recipe):
    manual = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
    section = manual.split(f"\n## {recipe}\n")[1].split("\n## ")[0]
    rows = "".join(line.split("|")[1] for line in section.splitlines() if line.startswith("|"))
    return set(re.findall(r"`(\w+)`", rows))


@pytest.mark.parametrize("recipe", sorted(RECIPES.keys() - {"ultralytics"}))
def test_the_manual_lists_every_setting(recipe):
    assert settings_in_the_manual(recipe) | settings_in_the_manual("Every recipe") == {
        item.name for item in fields(RECIPES[recipe].settings)
    }


def test_the_manual_lists_where_the_ultralytics_settings_differ_from_yolov5s():
    base, own = (asdict(RECIPES[name].settings()) for name in ("yolov5", "ultralytics"))
    differing = {key for key in own if key not in base or own[key] != base[key]}
    assert differing <= settings_in_the_manual("ultralytics") <= own.keys()


def test_scale_may_be_a_range_as_in_ultralytics(tmp_path):
    assert resolved(hyp=saved(tmp_path, "a.yaml", "scale: [0.1, 2]\n"))[1].scale == [0.1, 2]
    assert resolved(hyp=saved(tmp_path, "a.yaml", "scale: [0, 5]\n".encode("utf-16")))[1].scale == [
        0,
        5,
    ]
    assert resolved(scale="0,5")[1].scale == [0, 5]
    assert resolved(scale="(0.5, 1.5)")[1].scale == [0.5, 1.5]
    for wrong in ("1,2,3", [0.5], ["a", "b"], [0, "inf"]):
        with pytest.raises(PrepError, match=r"scale is not a range.*\[low, high\]"):
            resolved(scale=wrong)


def test_ultralytics_saved_arguments_choose_its_recipe_unless_one_is_given(tmp_path):
    arguments = saved(tmp_path, "args.yaml", "task: detect\nmode: train\n" + HYP)
    assert resolved(hyp=arguments)[0] == "ultralytics"
    assert resolved("yolov5", hyp=arguments)[0] == "yolov5"
    assert resolved(hyp=saved(tmp_path, "hyp.yaml", HYP))[0] == "yolov5"
