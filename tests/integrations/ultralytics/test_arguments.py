import pytest

from prep import PrepError


@pytest.fixture(scope="module")
def url(make_shards):
    return make_shards(defer="flip")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"imgsz": 640}, r"imgsz is 640, but .* was made at 64\. Pass imgsz=64"),
        ({"mosaic": 0.5}, r"mosaic=0.5 cannot take effect: .* mosaic=1.0\..*--set mosaic=0.5"),
        ({"hsv_s": 0.2, "mixup": 0.1}, r"hsv_s=0.2, mixup=0.1 .*--set mixup=0.1 --defer hsv"),
        ({"scale": (0.2, 3.0)}, r"scale=\(0.2, 3.0\) cannot take effect"),
        ({"close_mosaic": 10}, r"close_mosaic=10 cannot .* close_mosaic=0"),  # its default value
        ({"rect": True}, "rect=True cannot take effect"),
        ({"fraction": 0.5}, "fraction=0.5 cannot take effect"),
        ({"copy_paste_mode": "mixup"}, "copy_paste_mode='mixup' cannot take effect"),
        ({"augmentations": [{"transform": {}}]}, "augmentations cannot take effect"),
        ({"time": 1.0}, "time cannot be used with shards"),
        ({"split": "test"}, "scored on val, not on 'test'"),
        ({"val_fraction": 0.1}, "val_fraction=0.1 cannot take effect"),
        ({"data": "mistyped.yaml"}, "mistyped.yaml cannot be read"),
    ],
)
def test_an_argument_that_cannot_take_effect_is_refused_before_a_run_is_made(
    train, url, arguments, message
):
    with pytest.raises(PrepError, match=message):
        train(**{"data": url} | arguments)
    assert not train.project.exists()


def test_arguments_from_a_file_count_as_the_users(train, url, tmp_path):
    (tmp_path / "sweep.yaml").write_text("degrees: 10.0\n")
    with pytest.raises(PrepError, match=r"degrees=10\.0 cannot take effect"):
        train(data=url, cfg=str(tmp_path / "sweep.yaml"))


def test_another_recipes_shards_train_but_take_no_strengths(train, make_shards):
    url = make_shards(epochs=1, recipe="yolov4")
    with pytest.raises(PrepError, match=r"fliplr=0\.0 cannot take effect: .* the yolov4 recipe"):
        train(data=url, fliplr=0.0)
    train(data=url)
    assert train.images(0).shape == (16, 3, 64, 64)


def test_a_task_needs_its_labels(train, url, make_shards, small_model):
    with pytest.raises(PrepError, match="A pose model needs keypoints"):
        train(small_model("pose"), data=url)
    with pytest.raises(PrepError, match="A segment model needs polygons"):
        train(small_model("segment"), data=make_shards("pose", epochs=1))


def test_other_tasks_are_refused(url):
    from prep.integrations.ultralytics import ShardTrainer

    with pytest.raises(PrepError, match="whose task is classify"):
        ShardTrainer(overrides={"task": "classify", "data": url})


def test_a_dataset_without_val_trains_only_with_val_off(train, make_shards):
    url = make_shards("pose", val_fraction=0)
    with pytest.raises(PrepError, match=r"has no val split.*val=False"):
        train(data=url)
    train(data=url, val=False, plots=True)
    assert list(train.epochs) == [0, 1]
    assert train.model.trainer.best.exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("recipe", ["yolov5", "ultralytics"])
@pytest.mark.parametrize("changes", [{}, {"rect": True, "imgsz": 50, "scale": (0.5, 1.2)}])
def test_shards_accept_the_arguments_that_they_were_made_from(
    train, make_shards, tmp_path, recipe, changes
):
    from ultralytics.utils import DEFAULT_CFG_DICT, YAML

    saved = DEFAULT_CFG_DICT | {"epochs": 2, "imgsz": 64, "degrees": 5.0} | changes
    YAML.save(tmp_path / "args.yaml", saved)
    url = make_shards(recipe=recipe, hyp=tmp_path / "args.yaml", imgsz=None)
    train(data=url, cfg=str(tmp_path / "args.yaml"), val=False)
    assert list(train.epochs) == [0, 1]
