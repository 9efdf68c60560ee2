"""The command is easy to guess: its spellings, its help, and what it says to do next."""

import ast
import json
import os
import re
import shlex
import subprocess
import sys

import pytest

import prep
from prep import cli
from tests.shapes import write_source
from tests.support import prep_command

QUICK = ["--imgsz", 64, "--workers", 0, "--epochs", 1]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("usage") / "source")


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command in this process. Gives its output, and its messages or its error."""

    def run(*arguments, ok=True):
        monkeypatch.setattr(sys, "argv", ["prep", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        printed, code = capsys.readouterr(), ended.value.code
        assert (not code) == ok, (code, printed.err)
        return printed.out, code if isinstance(code, str) else printed.err

    return run


def test_check_takes_its_source_bare_or_after_src(command, source):
    bare, flagged = (command("check", *flag, source, "--json")[0] for flag in ([], ["--src"]))
    assert json.loads(bare)["splits"]["train"]["images"] == 12
    assert flagged == bare


def test_run_takes_its_source_bare_or_after_src(command, source, tmp_path):
    command("run", source, "--out", tmp_path / "bare", *QUICK)
    command("run", "--src", source, "--out", tmp_path / "flagged", *QUICK)
    assert len({prep.open(out).manifest.dataset_id for out in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize("flag", [[], ["--data"]])
def test_train_takes_its_dataset_bare_or_after_data(command, monkeypatch, flag):
    pytest.importorskip("torch")
    launched = []
    monkeypatch.setattr(
        "trainer.train.launch.launch", lambda options, _: launched.append(options.data)
    )
    command("train", *flag, "shards/pets", "--epochs", 1)
    assert launched == ["shards/pets"]


def test_a_stray_word_is_not_taken_for_a_second_source(command, source):
    _, error = command("run", "--src", source, "--set", "scale=0", "shear=1", *QUICK, ok=False)
    assert "'shear=1' is given beside --src" in error
    assert "SRC is missing" in command("check", ok=False)[1]


def test_h_gives_every_commands_help_in_80_columns(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for words in [[], *([each.name] for each in cli._build_app([]).registered_commands)]:
        text, _ = command(*words, "-h")
        assert " ".join(["Usage: prep", *words]) in text
        assert max(map(len, text.splitlines())) <= 80
    assert "from prep.integrations.ultralytics import YOLO" in command("-h")[0]


def test_pack_is_run_with_every_step_deferred_and_the_ultralytics_recipe(command, source, tmp_path):
    def made(*words):
        command(*words, "--out", out := tmp_path / str(len(os.listdir(tmp_path))), *QUICK)
        return prep.open(out).manifest

    packed = made("pack", source)
    assert packed == made("run", source, "--defer", "all", "--recipe", "ultralytics")
    older = made("run", source, "--defer", "all")
    assert older.settings["recipe"] == "yolov5"
    assert made("pack", "--like", tmp_path / "2") == older
    assert made("pack", "--src", source, "--recipe", "yolov5") == older
    assert "No such option" in command("pack", source, "--ahead", 2, ok=False)[1]


@pytest.mark.parametrize("recipe", ["yolov5", "ultralytics", "yolov4", "darknet"])
def test_the_listed_settings_are_those_that_a_run_stores(
    command, source, tmp_path, recipe, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "1000")  # a row for each
    text, _ = command("settings", recipe)
    rows = re.findall(r"^(\w+) {2,}(\S.*?) {2,}(\S.*\.)$", text, re.MULTILINE)
    listed = {key: json.loads(value.replace("none", "null")) for key, value, _ in rows}
    stored = prep.run(source, tmp_path, epochs=1, recipe=recipe, workers=0).manifest.settings
    flags = {"recipe", "seed", "shard_size", "quality", "mosaic_until", "defer", "shrink"}
    assert stored.keys() - flags <= listed.keys()
    assert {key: listed[key] for key in stored.keys() - flags} == {
        key: stored[key] for key in stored.keys() - flags
    }


def test_settings_show_a_presets_values(command):
    assert re.search(r"^mixup +0.1 ", command("settings", "--hyp", "high")[0], re.MULTILINE)


def test_next_steps_can_be_pasted_into_a_shell_and_into_python(command, source, tmp_path):
    out = str(tmp_path / 'Ann\'s "new" \\shards')
    printed, messages = command("run", "--src", source, "--out", out, *QUICK)
    *_, imports, call, _, train, _ = (line.strip() for line in printed.splitlines())
    assert shlex.split(train, comments=True) == ["prep", "train", "--data", out]
    assert imports.startswith("from prep.integrations.ultralytics import YOLO")
    assert ast.unparse(ast.parse(call)) == f"YOLO('yolo11n.pt').train(data={out!r})"
    assert "no val split" not in messages


@pytest.mark.parametrize(
    ("row", "model"),
    [("0 .2 .2 .8 .3 .5 .8", "yolo11n-seg.pt"), ("0 .5 .1 .9 .5 .5 .9 .1 .5", "yolo11n-obb.pt")],
)
def test_next_steps_name_the_model_for_the_labels(command, tmp_path, row, model):
    source = write_source(tmp_path / "source")
    for path in source.parent.glob("labels/*/*.txt"):
        path.write_text(row)
    flags = ["--oriented"] * ("obb" in model)
    printed, _ = command("run", "--src", source, "--out", tmp_path / "out", *QUICK, *flags)
    assert f'YOLO("{model}")' in printed


def test_a_run_with_no_val_split_ends_with_a_warning(command, tmp_path):
    source = write_source(tmp_path / "source", val=0)
    _, messages = command("run", "--src", source, "--out", tmp_path / "out", *QUICK)
    assert re.fullmatch("Warning: .*no val split.*--val-fraction.*", messages.splitlines()[-1])


@pytest.fixture
def broken_opencv(tmp_path):
    """An environment in which cv2 fails as the desktop build does on a server."""
    cause = "libGL.so.1: cannot open shared object file: No such file or directory"
    (tmp_path / "cv2.py").write_text(f"raise ImportError({cause!r}, name='cv2')")
    return {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}


def test_a_broken_opencv_gets_its_fix_in_one_line(broken_opencv):
    [line] = prep_command("check", "demo", ok=False, env=broken_opencv).stderr.splitlines()
    assert re.search("libGL.*uninstall --yes opencv-python &&.*opencv-python-headless$", line)


def test_a_broken_opencv_gets_its_fix_in_python_too(broken_opencv):
    script = "import prep\ntry: prep.run\nexcept ImportError as error: print(error)"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | broken_opencv, text=True
    )
    assert "--force-reinstall --no-deps opencv-python-headless" in printed
