"""A script that runs under Ultralytics' `YOLO` runs under prep's, and means the same."""

import functools
import gc
import json
import re
import shutil
import subprocess
import sys
import zipfile
from copy import copy
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import psutil
import pytest
import torch
import yaml
from PIL import Image

import prep
from prep import PrepError
from tests.integrations.ultralytics.comparison import (
    STILL,
    Comparison,
    assert_equal_batches,
    assert_same_form,
    assert_same_samples,
    describe,
    samples_of,
    warnings_in,
)
from tests.integrations.ultralytics.test_models import files_in, packs_in, upload_as_coco

TASKS = ["detect", "segment", "pose", "obb"]
TAKEN_OVER = "Ultralytics' own loader reads the data."

# Each of Ultralytics' arguments is in one of three groups. These draw nothing at random, so with
# this task and these values both sides must make the same samples.
EXACT = {
    "batch": ("detect", {"batch": 5}),
    "bgr": ("detect", {"bgr": 1.0}),
    "cache": ("pose", {"cache": "ram"}),
    "classes": ("segment", {"classes": [7, 45]}),
    "fliplr": ("pose", {"fliplr": 1.0}),
    "flipud": ("segment", {"flipud": 1.0}),
    "fraction": ("detect", {"fraction": [0.5, 5]}),
    "imgsz": ("obb", {"imgsz": 90}),
    "mask_ratio": ("segment", {"mask_ratio": 1}),
    "overlap_mask": ("segment", {"overlap_mask": False}),
    "rect": ("detect", {"rect": True, "batch": 4}),
    "single_cls": ("obb", {"single_cls": True}),
    "split": ("pose", {"split": "train"}),
}
# These must change pictures, and the number of objects, about as much on both sides.
RANDOM = {
    "copy_paste": ("segment", {"copy_paste": 1.0}),
    "copy_paste_mode": ("segment", {"copy_paste": 1.0, "copy_paste_mode": "mixup"}),
    "cutmix": ("detect", {"cutmix": 1.0}),
    "degrees": ("obb", {"degrees": 360.0}),
    "hsv_h": ("detect", {"hsv_h": 0.3}),
    "hsv_s": ("detect", {"hsv_s": 0.9}),
    "hsv_v": ("detect", {"hsv_v": 0.9}),
    "mixup": ("obb", {"mixup": 1.0}),
    "mosaic": ("segment", {"mosaic": 1.0}),
    "perspective": ("detect", {"perspective": 0.002}),
    "scale": ("obb", {"scale": 0.6}),
    "shear": ("detect", {"shear": 90.0}),
    "translate": ("pose", {"translate": 0.3}),
}
OWN_TEST = "close_mosaic compile data epochs quantize resume seed task time val workers"
NOT_ABOUT_DATA = """
    agnostic_nms amp angle augment auto_augment box cfg channels_last cls cls_pw cls_remap conf
    cos_lr deterministic device dfl dgrad dis distill_model dlam dlog dnn dropout dynamic embed
    erasing exist_ok format freeze iou kobj line_width lr0 lrf max_det mode model momentum
    multi_scale name nbs nms opset optimize optimizer patience plots pose pretrained profile
    project retina_masks rle save save_conf save_crop save_frames save_json save_period save_txt
    show show_boxes show_conf show_labels simplify source stream_buffer tracker verbose vid_stride
    visualize warmup_bias_lr warmup_epochs warmup_momentum weight_decay workspace
"""


@pytest.fixture(scope="module")
def photos(sources, tmp_path_factory):
    """Each task's dataset with fine grain added, which shows how a large photo was shrunk."""
    rng, copies = np.random.default_rng(0), {}
    for source in dict.fromkeys(sources.values()):
        folder = shutil.copytree(source.parent, tmp_path_factory.mktemp("photos") / "data")
        for file in sorted(folder.rglob("*.jpg")):
            pixels = cv2.imread(str(file))
            grain = rng.integers(-30, 30, (*pixels.shape[:2], 1))
            cv2.imwrite(str(file), (pixels + grain).clip(0, 255).astype(np.uint8))
        copies[source] = folder / source.name
    return {task: copies[source] for task, source in sources.items()}


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def compare(tmp_path, small_model):
    return Comparison(tmp_path / "runs", small_model)


@pytest.fixture
def compare_photos(compare, photos, shared_cache, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(shared_cache))
    return lambda task, **options: compare(photos[task], task, **options)


def test_every_argument_of_ultralytics_is_classed():
    from ultralytics.utils import DEFAULT_CFG_PATH

    classed = [*EXACT, *RANDOM, *OWN_TEST.split(), *NOT_ABOUT_DATA.split()]
    assert sorted(classed) == sorted(yaml.safe_load(DEFAULT_CFG_PATH.read_text()))


@pytest.mark.parametrize("task", TASKS)
def test_two_workers_feed_the_same_samples(compare_photos, task, monkeypatch):
    def count_workers(trainer):
        started.append(len(set(psutil.Process().children()) - others))

    monkeypatch.setattr("prep.integrations.ultralytics.dataloader.default_threads", lambda: 2)
    started, others = [], set(psutil.Process().children())
    callbacks = {"on_train_start": count_workers, "on_train_epoch_end": count_workers}
    theirs, ours = compare_photos(
        task, workers=2, batch=2, imgsz=128, steps=True, callbacks=callbacks, **STILL
    )
    assert ours.is_prep
    assert ours.trainer.train_loader.num_workers == theirs.trainer.train_loader.num_workers == 2
    assert started[-1] >= 2
    assert_same_samples(theirs, ours)
    for own, other in zip(
        *(f.trainer.train_loader.dataset.labels for f in (ours, theirs)), strict=True
    ):
        assert own.keys() == other.keys()
        assert (own["im_file"], own["shape"]) == (other["im_file"], other["shape"])
        np.testing.assert_allclose(own["bboxes"], other["bboxes"], atol=1e-4)


@pytest.mark.parametrize("name", EXACT)
def test_an_argument_that_draws_nothing_gives_the_same_samples(compare_photos, name):
    task, arguments = EXACT[name]
    theirs, ours = compare_photos(task, **STILL | {"imgsz": 128} | arguments)
    assert ours.is_prep
    assert_same_samples(theirs, ours)


@pytest.fixture(scope="module")
def letterboxed():
    return {}


@pytest.mark.parametrize("name", RANDOM)
def test_a_random_step_changes_samples_as_much(compare_photos, letterboxed, name):
    def change(feed):
        samples = [sample for batch in feed.batches for sample in samples_of(batch)]
        pixels = [
            (each["img"].float() - plain[each["im_file"]]["img"]).abs().mean() for each in samples
        ]
        return np.mean(pixels), np.mean([len(sample["cls"]) for sample in samples])

    task, arguments = RANDOM[name]
    if task not in letterboxed:
        letterboxed[task] = [feed.samples() for feed in compare_photos(task, imgsz=128, **STILL)]
    feeds = compare_photos(task, epochs=24 if task == "pose" else 6, imgsz=128, **STILL | arguments)
    assert feeds[1].is_prep
    assert_same_form(*feeds)
    changes = []
    for feed, plain in zip(feeds, letterboxed[task], strict=True):  # noqa: B007
        changes.append(change(feed))
    assert changes[1] == pytest.approx(changes[0], rel=0.25)


def test_the_disk_cache_is_kept_with_the_pack_and_not_in_the_source(compare, folder, tmp_path):
    before = files_in(folder)
    plain, cached = (compare.ours(folder / "data.yaml", cache=kind) for kind in (False, "disk"))
    assert_equal_batches(plain.batches + plain.val, cached.batches + cached.val)
    (manifest,) = (tmp_path / "cache").rglob("manifest.json")
    assert any(manifest.with_name("decoded").iterdir())
    assert files_in(folder) == before


def test_a_seed_repeats_a_training_and_another_does_not(compare, photos):
    first, again, other = (compare.ours(photos["pose"], "pose", seed=n) for n in (1, 1, 2))
    assert_equal_batches(first.batches, again.batches)
    assert not torch.equal(first.batches[0]["img"], other.batches[0]["img"])


@pytest.mark.parametrize("task", TASKS)
def test_val_on_a_yaml_equals_ultralytics(task, sources, small_model, usual, tmp_path):
    import ultralytics

    from prep.integrations.ultralytics import YOLO

    folder = shutil.copytree(sources[task].parent, tmp_path / "source")
    cut = max(folder.rglob("*.jpg"))
    cut.write_bytes(cut.read_bytes()[:-2] + b"\0\0\xff\xd9\0")  # which Ultralytics saves anew
    before, results = files_in(folder), []
    torch.manual_seed(0)
    body = yaml.safe_load(small_model(task).read_text()) | {"nc": 1}  # or NMS takes minutes
    (tmp_path / "model.yaml").write_text(yaml.safe_dump(body))
    ultralytics.YOLO(tmp_path / "model.yaml").save(tmp_path / "model.pt")
    for yolo in (YOLO, ultralytics.YOLO):
        assert files_in(folder) == before
        model, batches = yolo(tmp_path / "model.pt"), []
        model.add_callback("on_val_start", lambda val, seen=batches: seen.extend(val.dataloader))
        options = {"imgsz": 192, "conf": 1e-9, "max_det": 20, "save_json": True, "fraction": [1, 4]}
        metrics = model.val(data=folder / "data.yaml", **usual | options)
        found = json.loads((metrics.save_dir / "predictions.json").read_text())
        results.append((batches, found, metrics.results_dict))
    (own_batches, *own), (their_batches, *other) = results
    assert_equal_batches(their_batches, own_batches)
    assert own == other
    assert own[0]
    assert not packs_in(tmp_path / "cache")


@pytest.mark.parametrize(
    ("keys", "arguments"),
    [
        ({"nc": 80}, {}),
        ({"names": ["thing"]}, {"single_cls": True}),
        ({"names": [True, *range(78)]}, {}),  # class 79 is unknown
    ],
)
def test_images_that_ultralytics_leaves_out_are_left_out(compare, folder, keys, arguments):
    (folder / "labels/001.txt").write_text("0 0.1 0.1 1.3 0.1 0.5 0.9\n")  # which prep would clip
    theirs, ours = compare(describe(folder, **keys), **STILL, **arguments)
    assert ours.is_prep
    assert_same_form(theirs, ours)
    assert ours.objects(0) == theirs.objects(0)
    assert str(folder / "images/001.jpg") not in ours.files()


@pytest.mark.parametrize("arguments", [{}, {"fraction": 0.5}])
def test_repeated_lines_and_folders_oversample(compare, folder, tmp_path, arguments):
    (folder / "rare.txt").write_text("./images/003.jpg\n" * 12)
    data = describe(folder, train=["images", "rare.txt", "images"], nc=80)
    theirs, ours = compare(data, **arguments)
    assert ours.is_prep
    assert_same_form(theirs, ours)
    assert max(ours.files().values()) == 14
    assert (
        ours.trainer.train_loader.dataset.im_files == theirs.trainer.train_loader.dataset.im_files
    )
    (manifest,) = (tmp_path / "cache").rglob("manifest.json")
    assert prep.open(manifest.parent).manifest.train_samples == len(ours.files())


def test_a_jp2_image_a_folder_and_a_yaml_in_a_zip_are_read(compare, folder, tmp_path):
    Image.open(folder / "images/001.jpg").save(folder / "images/001.jp2")
    (folder / "images/001.jpg").unlink()
    theirs, ours = compare(folder, imgsz=128, **STILL)
    assert (ours.is_prep, ours.objects(0)) == (True, 72)
    assert_same_form(theirs, ours)
    archive = shutil.make_archive(tmp_path / "x", "zip", folder)
    assert len(compare.ours(f"{archive}/data.yaml").files()) == 16


def test_labels_that_ultralytics_reads_otherwise_are_left_to_it_without_a_second_scan(
    compare, folder, log
):
    (folder / "labels/001.txt").rename(folder / "images/001.txt")  # a background, to Ultralytics
    data = folder / "data.yaml"
    for _ in range(2):
        assert compare.ours(data, **STILL).objects(0) == 69
    assert warnings_in(log).count(f"001.jpg or its labels as Ultralytics does. {TAKEN_OVER}") == 2
    assert log.text.count("prep: Packing") == 1


def write_deep(folder):
    for file in folder.glob("images/*.jpg"):
        grey = cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)
        cv2.imwrite(str(file.with_suffix(".png")), grey.astype(np.uint16) * 16)
        file.unlink()
    return folder / "data.yaml"


def seen_by_predict(model, source):
    return model.predict(source, imgsz=64, verbose=False)[0].orig_img


def test_12_bit_images_are_read_as_ultralytics_reads_them(compare, folder, log):
    theirs, ours = compare(write_deep(folder), **STILL)
    assert ours.is_prep
    assert_same_form(theirs, ours)
    own, other = (feed.samples()[str(folder / "images/003.png")]["img"] for feed in (ours, theirs))
    assert other.max() < 16  # it is square, so there is no padding
    assert (own.float() - other).abs().mean() < 1
    assert "leaves some dark: values from" in warnings_in(log)
    assert "is mapped to 8 bits" not in log.text


@pytest.mark.parametrize("is_pack", [False, True])
def test_a_pixel_range_travels_to_val_predict_and_exports(
    compare, folder, usual, tmp_path, is_pack
):
    from prep.integrations.ultralytics import YOLO

    expected, data = cv2.imread(str(folder / "images/001.jpg"), 0), write_deep(folder)
    if is_pack:
        feed = compare.ours(
            prep.run(data, tmp_path / "p", imgsz=64, defer="all", workers=0).url, steps=True
        )
    else:
        feed = compare.ours(data, pixel_range=(0, 4095), steps=True)
    assert feed.val[0]["img"].max() > 200
    model, file, seen = YOLO(feed.trainer.best), str(folder / "images/001.png"), []
    model.add_callback("on_val_start", lambda validator: seen.extend(validator.dataloader))
    model.val(data=data, **usual)
    assert seen[0]["img"].max() > 200
    exported = YOLO(model.export(format="onnx" if is_pack else "torchscript"))
    for each, source in ((model, file), (model, [cv2.imread(file, -1)]), (exported, [file])):
        assert np.abs(seen_by_predict(each, source)[..., 0] - expected.astype(int)).max() <= 1


def close_in_epoch_1(trainer):
    if trainer.epoch == 1:
        trainer._close_dataloader_mosaic()
        trainer.train_loader.reset()


def shorten_mosaic(trainer):
    trainer.args.close_mosaic = 2


@pytest.mark.parametrize(
    ("close_mosaic", "callbacks"),
    [
        (2, {}),
        (0, {"on_train_epoch_start": close_in_epoch_1}),
        (1, {"on_train_epoch_start": shorten_mosaic}),
    ],
)
def test_mosaic_ends_when_the_arguments_or_a_callback_say(compare_photos, close_mosaic, callbacks):
    arguments = STILL | {"mosaic": 1.0, "mixup": 1.0, "close_mosaic": close_mosaic}
    feeds = compare_photos("detect", epochs=3, steps=True, callbacks=callbacks, **arguments)
    for feed in feeds:
        assert [feed.objects(epoch) == 72 for epoch in range(3)] == [False, True, True]
    assert feeds[1].is_prep


def test_an_epoch_that_is_repeated_after_a_nan_has_new_samples(compare_photos):
    def spoil_epoch_1(trainer):
        if trainer.epoch == 1 and not trainer.nan_recovery_attempts:
            trainer.loss = torch.tensor(torch.nan)

    for feed in compare_photos(
        "pose",
        epochs=2,
        close_mosaic=0,
        steps=True,
        callbacks={"on_train_epoch_end": spoil_epoch_1},
    ):
        _, (failed,), (repeated,) = feed.epochs
        assert not any(torch.equal(a, b) for a in failed["img"] for b in repeated["img"])


def black(sample):
    return sample | {"img": sample["img"] * 0}


def patch_dataset(monkeypatch):
    from ultralytics.data import YOLODataset, build

    class MyDataset(YOLODataset):
        def __getitem__(self, index):
            return black(super().__getitem__(index))

    monkeypatch.setattr(build, "YOLODataset", MyDataset)
    return {}


def patch_albumentations(monkeypatch):
    from ultralytics.data.augment import Albumentations

    darken = functools.wraps(Albumentations.__call__)(lambda self, sample: black(sample))
    monkeypatch.setattr(Albumentations, "__call__", darken)
    return {}


def darkened(dataset):
    dataset.transforms.append(black)
    return dataset


def derive_trainer(monkeypatch, base=None):
    from ultralytics.models.yolo.detect import DetectionTrainer

    class Mine(base or DetectionTrainer):
        def build_dataset(self, *arguments, **options):
            return darkened(super().build_dataset(*arguments, **options))

    return {"trainer": Mine}


def derive_shard_trainer(monkeypatch):
    from prep.integrations.ultralytics import ShardTrainer

    return derive_trainer(monkeypatch, ShardTrainer)


def change_transforms(monkeypatch):
    return {"callbacks": {"on_train_start": lambda trainer: darkened(trainer.train_loader.dataset)}}


def rebuild_loader(monkeypatch):
    from ultralytics.data import build_dataloader

    def rebuild(trainer):
        trainer.train_loader = build_dataloader(darkened(trainer.train_loader.dataset), 8, 0)

    return {"callbacks": {"on_train_start": rebuild}}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (patch_dataset, "ultralytics.data.build.YOLODataset has been patched."),
        (patch_albumentations, "ultralytics.data.augment.Albumentations has been patched."),
        (derive_trainer, "Mine has its own build_dataset."),
        (derive_shard_trainer, "Mine has its own build_dataset."),
        (change_transforms, "The script uses the dataset's transforms."),
        (rebuild_loader, "The script uses the dataset's transforms."),
    ],
)
def test_a_scripts_own_data_code_is_obeyed(compare, folder, monkeypatch, log, change, reason):
    feed = compare.ours(folder / "data.yaml", steps=True, close_mosaic=0, **change(monkeypatch))
    assert [int(batch["img"].max()) for batch in feed.batches] == [0, 0]
    assert warnings_in(log).count(TAKEN_OVER) == 1
    assert f"prep: {reason} {TAKEN_OVER}" in warnings_in(log)


def test_labels_that_a_callback_edits_are_trained_on(compare, folder, tmp_path):
    def merge_classes(trainer):
        for label in trainer.train_loader.dataset.labels:
            label["cls"][:] = 3

    options = {"steps": True, "callbacks": {"on_train_start": merge_classes}}
    for feed in compare(folder / "data.yaml", **options):
        assert torch.cat([batch["cls"] for batch in feed.batches]).unique().tolist() == [3]
    with pytest.raises(PrepError, match="changes the dataset's labels"):
        compare.ours(upload_as_coco(folder, str(tmp_path / "coco")), **options)


def test_a_source_that_is_no_yaml_is_scored_on_its_test_split(folder, small_model, usual, tmp_path):
    from prep.integrations.ultralytics import YOLO

    for split, names in {"train": "00[0-7]", "val": "00[89]", "test": "01*"}.items():
        for kind in ("images", "labels"):
            (tmp_path / "splits" / split / kind).mkdir(parents=True)
            for file in folder.glob(f"{kind}/{names}.*"):
                shutil.copy(file, tmp_path / "splits" / split / kind)
    scored = YOLO(small_model()).val(data=tmp_path / "splits", split="test", **usual)
    assert scored.nt_per_class.sum() == 33


def test_without_a_yaml_that_stops_before_packing(compare, folder, monkeypatch, tmp_path):
    patch_dataset(monkeypatch)
    with pytest.raises(PrepError, match=r"YOLODataset has been patched.* cannot read .*coco"):
        compare.ours(upload_as_coco(folder, str(tmp_path / "coco")))
    with pytest.raises(PrepError, match=r"YOLODataset has been patched.* has no balance"):
        compare.ours(folder / "data.yaml", balance=0.5)
    assert not packs_in(tmp_path / "cache")


def test_a_trainer_of_the_users_own_is_fed_by_prep(compare_photos):
    from ultralytics.models.yolo.segment import SegmentationTrainer

    class Mine(SegmentationTrainer):
        def get_validator(self):
            self.was_asked = True
            return super().get_validator()

    theirs, ours = compare_photos("segment", trainer=Mine, imgsz=128, **STILL)
    assert (ours.is_prep, isinstance(ours.trainer, Mine), ours.trainer.was_asked) == (True,) * 3
    assert_same_samples(theirs, ours)
    assert not compare_photos("segment", trainer=SegmentationTrainer)[1].is_prep


def test_a_subclass_that_names_its_own_trainer_and_validator_reads_through_prep(
    compare, folder, tmp_path
):
    from ultralytics.models.yolo.detect import DetectionTrainer, DetectionValidator

    from prep.integrations.ultralytics import YOLO

    class Scorer(DetectionValidator):
        pass

    class Trainer(DetectionTrainer):
        def get_validator(self):
            return Scorer(self.test_loader, self.save_dir, copy(self.args), self.callbacks)

    class Mine(YOLO):
        @property
        def task_map(self):
            return {"detect": super().task_map["detect"] | {"trainer": Trainer}}

    feed = compare.feed(Mine, upload_as_coco(folder, str(tmp_path / "coco")), "detect", steps=True)
    assert (feed.is_prep, isinstance(feed.trainer.validator, Scorer)) == (True, True)
    assert feed.trainer.validator.metrics.nt_per_class.sum() == 72


def test_a_dataset_that_a_script_builds_of_another_folder_is_that_folders(compare_photos):
    def build(trainer):
        built.append(trainer.build_dataset(trainer.data["val"], "train", 4).im_files)

    built = []
    assert compare_photos("pose", callbacks={"on_train_start": build})[1].is_prep
    assert built[0] == built[1]


def test_a_scripts_own_code_gets_batches_on_the_cpu(compare, photos, monkeypatch):
    from prep.loader import Batch

    def on_a_gpu(trainer):
        with mock.patch.object(trainer, "device", torch.device("cuda")):
            loader = trainer.get_dataloader(trainer.data["train"], 4)
            assert loader.loader.device.type == "cpu"  # since `feed` has its own preprocess_batch
            own = vars(trainer).pop("preprocess_batch")
            with pytest.raises(PrepError, match="no GPU"):
                trainer.get_dataloader(trainer.data["train"], 4)
            trainer.preprocess_batch = own
        next(iter(trainer.train_loader))

    moved = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(Batch, "to", lambda batch, device: moved.append(device) or batch)
    compare.ours(photos["pose"], "pose", steps=True, callbacks={"on_train_start": on_a_gpu})
    assert moved == ["cpu"]  # the callback's batch, and none of the training's


def test_detection_flips_a_pose_dataset_that_has_no_flip_idx(compare, photos, tmp_path):
    folder = shutil.copytree(photos["pose"].parent, tmp_path / "pose")
    data = describe(folder, nc=1, kpt_shape=[17, 3])
    assert_same_samples(*compare(data, **STILL | {"fliplr": 1.0, "imgsz": 128}))


def test_rect_shuffles_frames_that_all_have_one_shape(compare, folder):
    for file in (folder / "images").iterdir():
        Image.open(file).resize((640, 480)).save(file)
    options = STILL | {"rect": True, "mosaic": 1.0, "batch": 4, "epochs": 2, "imgsz": 160}
    feeds = compare(folder / "data.yaml", **options)
    assert feeds[1].is_prep
    assert_same_samples(*feeds)
    for feed in feeds:
        assert len({frozenset(batch["im_file"]) for batch in feed.batches}) > 4


def test_balance_shows_a_rare_class_more_often_and_says_so(compare, folder, log):
    for file in (folder / "labels").iterdir():
        file.write_text(f"{int(file.stem == '003')} 0.5 0.5 0.3 0.3\n")
    feed = compare.ours(describe(folder, names=["common", "rare"]), balance=1.0)
    assert (feed.files()[str(folder / "images/003.jpg")], feed.files().total()) == (8, 16)
    assert "rare 6.2% to 50.0%" in log.text


def test_a_test_split_is_scored_although_val_was_held_out(compare, folder, usual):
    from prep.integrations.ultralytics import YOLO

    shutil.copytree(folder, folder.with_name("other"))
    data = describe(folder, nc=80, test="../other/images")
    model = YOLO(compare.ours(data, val_fraction=0.25, steps=True).trainer.best)
    assert model.val(split="test", **usual).nt_per_class.sum() == 72


def test_classes_that_are_left_out_do_not_hinder_a_paste(compare_photos):
    theirs, ours = compare_photos("segment", **STILL | {"classes": [7], "copy_paste": 1.0})
    assert ours.is_prep
    assert ours.objects(0) == theirs.objects(0)


def test_images_that_ultralytics_decodes_otherwise_are_left_to_it(compare, folder, log):
    image = Image.open(folder / "images/003.jpg")
    image.putalpha(64)  # by which OpenCV darkens a TIFF
    image.save(folder / "images/003.tif")
    assert not compare.ours(folder / "data.yaml").is_prep
    assert f"003.tif as Ultralytics does. {TAKEN_OVER}" in warnings_in(log)


def test_a_distilled_student_keeps_the_pixel_range(compare, folder, small_model, tmp_path):
    from prep.integrations.ultralytics import YOLO

    body = yaml.safe_load(small_model().read_text()) | {"end2end": True}
    (model := tmp_path / "model.yaml").write_text(yaml.safe_dump(body))
    YOLO(model).save(tmp_path / "teacher.pt")
    options = {"pixel_range": (0, 4095), "distill_model": str(tmp_path / "teacher.pt")}
    feed = compare.ours(write_deep(folder), model=model, steps=True, **options)
    assert seen_by_predict(YOLO(feed.trainer.best), str(folder / "images/001.png")).max() > 200


def test_other_channels_and_a_pipeline_that_resizes_are_left_to_ultralytics(compare, folder, log):
    import albumentations

    crop = [albumentations.Resize(32, 32)]
    assert compare.ours(folder / "data.yaml", augmentations=crop).batches[0]["img"].shape[2] == 32
    assert f"changes the size of a sample. {TAKEN_OVER}" in warnings_in(log)
    assert compare.ours(describe(folder, nc=80, channels=1)).batches[0]["img"].shape[1] == 1
    assert f"channels: 1, and prep gives 3. {TAKEN_OVER}" in warnings_in(log)


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_spatial_albumentations_carry_the_labels(compare_photos, task):
    import albumentations

    steps = [albumentations.HorizontalFlip(p=1), albumentations.CoarseDropout(p=0)]
    theirs, ours = compare_photos(task, **STILL | {"augmentations": steps, "imgsz": 128})
    assert ours.is_prep
    assert_same_samples(theirs, ours)


def test_a_transform_class_of_the_script_runs_in_the_workers_on_bgr(compare_photos):
    import albumentations

    class NoBlue(albumentations.ImageOnlyTransform):
        __module__ = "__main__"

        def apply(self, img, **_):
            return img * np.array([0, 1, 1], np.uint8)

    theirs, ours = compare_photos("pose", workers=1, **STILL | {"augmentations": [NoBlue(p=1)]})
    assert ours.is_prep
    assert_same_samples(theirs, ours)
    assert ours.batches[0]["img"][:, 2].float().mean() < 4


def test_a_negative_angle_turns_as_a_positive_one(compare_photos):
    theirs, ours = compare_photos("pose", degrees=-10.0)
    assert ours.is_prep
    assert_same_form(theirs, ours)


def test_an_object_without_a_polygon_is_an_error_in_segmentation(compare, folder):
    import ultralytics

    (folder / "labels/005.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    with pytest.raises(ValueError, match="equal numbers of boxes and segments"):
        compare.feed(ultralytics.YOLO, folder / "data.yaml", "segment")
    with pytest.raises(PrepError, match=r"1 with only a box; the first is in images/005\.jpg"):
        compare.ours(folder / "data.yaml", "segment")
    theirs, ours = compare(folder / "data.yaml", **STILL | {"copy_paste": 1.0})
    assert ours.objects(0) == theirs.objects(0) == 70  # in detection, it drops all polygons


def test_only_notes_about_files_that_the_yaml_does_not_name_are_hidden(compare, folder, log):
    shutil.copytree(folder / "images", folder / "test/images")
    compare.ours(folder / "data.yaml")
    assert "image in both train and val" in log.text
    assert "outside train and val" not in log.text


def test_compile_drops_the_short_last_batch(compare_photos, monkeypatch):
    monkeypatch.setattr("ultralytics.engine.trainer.attempt_compile", lambda model, **_: model)
    for feed in compare_photos("detect", compile=True, batch=6, epochs=2):
        assert [len(batch["img"]) for batch in feed.batches] == [6] * 4
        assert len(feed.trainer.train_loader) == 2


def test_the_second_loader_of_quantisation_aware_training_ends(compare, photos, monkeypatch):
    import weakref

    def calibrate(model, loader, preprocess):
        next(iter(loader))
        loaders.append(weakref.ref(loader.loader))
        return model

    def look(trainer):
        gc.collect()
        loaders.append(loaders[0]())

    loaders = []
    monkeypatch.setattr("ultralytics.engine.trainer.prepare_qat", calibrate)
    compare.ours(photos["pose"], "pose", quantize=8, callbacks={"on_train_start": look})
    assert loaders[1] is None


def test_a_callback_may_look_at_batches_in_mid_epoch(compare_photos):
    peek = {"on_train_batch_end": lambda trainer: next(iter(trainer.train_loader))}
    _, ours = compare_photos("detect", steps=True, callbacks=peek)
    assert (ours.is_prep, len(ours.files())) == (True, 16)


def test_comet_and_exporters_find_what_they_read(compare, folder, small_model, tmp_path):
    from ultralytics.utils.callbacks import comet

    from prep.integrations.ultralytics import YOLO

    def calibrate(exporter):
        dataset = exporter.get_int8_calibration_dataloader().dataset
        found.append(
            (len(list(map(Image.open, dataset.im_files))), Path(dataset.img_path).is_dir())
        )
        raise InterruptedError

    data, found = upload_as_coco(folder, str(tmp_path / "coco")), []
    batch = compare.ours(data).val[0]
    image = int(batch["batch_idx"][0])
    with pytest.MonkeyPatch.context() as patch:
        for name in ("ops", "os"):  # which it imports only beside Comet
            module = __import__("os" if name == "os" else "ultralytics.utils.ops", fromlist=["_"])
            patch.setattr(comet, name, module, raising=False)
        truth = comet._format_ground_truth_annotations_for_detection(image, "", batch)
    objects = json.loads((tmp_path / "coco/annotations/instances_val.json").read_text())
    number = int(Path(batch["im_file"][image]).stem)
    expected = [each["bbox"] for each in objects["annotations"] if each["image_id"] == number]
    np.testing.assert_allclose([each["boxes"][0] for each in truth["data"]], expected, atol=6)
    for source in (data, folder / "data.yaml"):
        model = YOLO(small_model())
        model.add_callback("on_export_start", calibrate)
        with pytest.raises(InterruptedError):
            model.export(format="onnx", quantize=8, data=source, imgsz=64)
    assert found == [(16, True)] * 2


def test_the_command_takes_preps_own_arguments(folder, small_model, usual, monkeypatch, log):
    import ultralytics

    from prep.integrations.ultralytics.__main__ import main

    given = usual | {"model": small_model(), "data": folder, "epochs": 1, "drop_class": ["thing 7"]}
    words = ["prep-yolo", "train", *(f"{key}={value}" for key, value in given.items())]
    monkeypatch.setattr("ultralytics.cfg.ARGV", words)
    for name in ("YOLO", "RTDETR"):  # so that they are put back
        monkeypatch.setattr(ultralytics, name, getattr(ultralytics, name))
    main()
    assert len(ultralytics.YOLO(f"{usual['project']}/train/weights/best.pt").names) == 79
    assert re.search(r"prep: the training waited for data \d+% of the time\.", log.text)


def test_preps_own_arguments_take_effect_and_are_kept_for_a_resume(compare, folder, usual):
    from prep.integrations.ultralytics import YOLO

    (folder / "data.yaml").write_text("train: images\nnc: 80\n")
    options = {"val_fraction": 0.25, "to_gray": 1.0, "hsv_h": 0.0, "epochs": 2, "save_period": 1}
    first = compare.ours(folder / "data.yaml", steps=True, **options)
    held_out = {*first.val[0]["im_file"]}
    assert len(first.files()) == 16 - len(held_out) == 16 - len(held_out - {*first.files()}) > 8
    images = first.batches[0]["img"].int()
    assert (images[:, 0] - images[:, 2]).abs().max() <= 2
    checkpoint = first.trainer.wdir / "epoch0.pt"
    resumed = compare.ours(None, model=checkpoint, resume=True, steps=True, epochs=2)
    assert_equal_batches(first.epochs[1], resumed.epochs[0])
    scored = YOLO(first.trainer.best).val(**usual).nt_per_class.sum()
    assert scored == len(first.val[0]["cls"])
    with zipfile.ZipFile(checkpoint) as saved:
        (pickled,) = (saved.read(name) for name in saved.namelist() if name.endswith("data.pkl"))
    assert b"prep.integrations" not in pickled


MANY = """
import sys
from prep.integrations.pack_cache import PackRequest, cached_pack
from prep.events import Listener
print(cached_pack(PackRequest(source=sys.argv[1], side=32), Listener()).url)
assert "ray" not in sys.modules
"""


def test_a_large_source_is_packed_without_ray(tmp_path):
    from tests.shapes import write_source

    source = write_source(tmp_path / "many", count=500, side=32)
    made = subprocess.run([sys.executable, "-c", MANY, source], capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    assert prep.open(made.stdout.strip()).status().state == "complete"
