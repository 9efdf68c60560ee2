"""Hugging Face's imagefolder and Parquet."""

import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cachetools import LRUCache, cached

import prep
from prep.errors import PrepError
from prep.store import open_store, parquet
from tests.sources.support import BOX, picture, read, rounded, write

XYWH = [80, 40, 40, 20]
CAT = {"bbox": [XYWH], "category": [1]}
FEATURES = {
    "label": {"names": ["day", "night"], "_type": "ClassLabel"},
    "image": {"_type": "Image"},
    "objects": {"feature": {"category": {"names": ["ant", "cat"], "_type": "ClassLabel"}}},
}
CARD = """---
dataset_info:
  features:
  - name: objects
    sequence:
    - name: category
      dtype:
        class_label:
          names:
            '0': ant
            '1': cat
---
# A dataset
"""


def jsonl(*rows):
    return "".join(json.dumps({"file_name": "a.jpg"} | row) + "\n" for row in rows)


def table(rows, group=100, **options):
    features = {"huggingface": json.dumps({"info": {"features": FEATURES}})}
    file = pa.BufferOutputStream()
    pq.write_table(
        pa.Table.from_pylist(rows, metadata=features), file, row_group_size=group, **options
    )
    return file.getvalue().to_pybytes()


def embedded(count, objects=CAT):
    images = ({"bytes": picture(shade=8 * n), "path": None} for n in range(count))
    return [{"image": image, "objects": objects} for image in images]


@pytest.fixture
def folder(tmp_path):
    def reading(row, **options):
        return read(write(tmp_path, {"a.jpg": None, "metadata.jsonl": jsonl(row)}), **options)

    return reading


@pytest.mark.parametrize(
    "row",
    [
        {"objects": {"bbox": [XYWH], "categories": ["cat"]}},
        {"objects": [{"bbox": XYWH, "label": "cat"}]},
        {"bboxes": [XYWH], "labels": ["cat"]},
        {"annotations": {"bbox": XYWH, "category": "cat"}},
    ],
)
def test_objects_may_be_lists_records_or_columns(folder, row):
    found = folder(row)
    assert (found.boxes, found.classes, found.causes) == ([BOX], ["cat"], [])


def test_polygons_keypoints_and_crowds_are_as_in_coco(folder):
    more = {"segmentation": [[[80, 40, 120, 40, 99, 60]]], "keypoints": [[[90, 45, 2]]]}
    labels = folder({"objects": CAT | more | {"iscrowd": [True]}}).labels
    assert labels.polygons[0][0].tolist() == [[80, 40], [120, 40], [99, 60]]
    assert (rounded(labels.keypoints), labels.ignore.tolist()) == ([[[90, 45, 2]]], [True])


@pytest.mark.parametrize(
    ("objects", "box", "said"),
    [
        ({"bbox": [[120, 40, 160, 70]]}, [120, 40, 160, 70], "read as x1, y1, x2, y2"),
        ({"bbox": [[10, 10, 30, 30]], "area": [400]}, [10, 10, 30, 30], "read as x1, y1, x2, y2"),
        ({"bbox": [[10, 10, 30, 30]]}, [10, 10, 40, 40], "--box-format xyxy"),
        ({"bbox": [[0.9, 0.5, 0.2, 0.2]]}, [160, 40, 200, 60], "centre y, width, height in fr"),
    ],
)
def test_what_a_bbox_means_is_judged_by_the_images_and_said(folder, objects, box, said):
    found = folder({"objects": objects | {"category": [0]}})
    assert found.boxes == [box]
    assert said in found.problem("box-format")["message"]


def test_a_bbox_that_nothing_settles_needs_the_flag(folder):
    row = {"objects": {"bbox": [[0.5, 0.5, 0.2, 0.2]], "category": [0]}}
    with pytest.raises(PrepError, match="Give --box-format"):
        folder(row)
    assert folder(row, box_format="cxcywh").boxes == [BOX]


def test_the_card_names_the_classes_and_folders_name_the_splits(tmp_path):
    rows = ({"file_name": f"{split}/a.jpg", "objects": CAT} for split in ("train", "validation"))
    files = {"train/a.jpg": None, "validation/a.jpg": None, "README.md": CARD.replace("\n", "\r")}
    found = read(write(tmp_path, files | {"metadata.jsonl": jsonl(*rows)}))
    assert (found.counts, found.classes) == ({"train": (1, 1), "val": (1, 1)}, ["cat"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", f'file_name,objects\na.jpg,"{CAT}"\n'),
        ("metadata.csv", f"File Name;Objects\n a.jpg;{CAT}\n \n"),
        ("metadata.parquet", table([{"file_name": "a.jpg", "objects": CAT}])),
    ],
    ids=["csv", "semicolons", "parquet"],
)
def test_metadata_may_be_csv_or_parquet(tmp_path, name, content):
    assert read(write(tmp_path, {"a.jpg": None, name: content})).boxes == [BOX]


@pytest.mark.parametrize(
    "row",
    [
        {"objects": {"bbox": [XYWH], "category": [0, 1]}},
        {"objects": {"bbox": [], "category": [0]}},
        {"objects": {"bbox": [XYWH[:3]], "category": [0]}},
        {"objects": {"bbox": [XYWH]}},
        {"objects": {"corners": [XYWH]}, "note": None},
        {"text": "a cat"},
        {"objects": CAT | {"iscrowd": [0, 1]}},
        {"objects": CAT | {"keypoints": [[90, 45, 91, 46, 92, 47]]}},
    ],
)
def test_a_bad_row_leaves_its_image_out_and_an_empty_one_is_a_background(tmp_path, row):
    rows = [{"objects": CAT}, {"file_name": "b.jpg"} | row, {"file_name": "c.jpg", "objects": []}]
    files = dict.fromkeys(("a.jpg", "b.jpg", "c.jpg")) | {"metadata.jsonl": jsonl(*rows)}
    found = read(write(tmp_path, files))
    assert (found.counts, found.problem("malformed-label")["line"]) == ({"train": (2, 1)}, 2)


def test_the_hubs_files_give_splits_names_and_images(tmp_path):
    rows = embedded(3)
    rows[0]["image"]["path"], rows[1]["image"]["bytes"] = "photos/a.jpg", None
    files = {f"data/{split}-00000-of-00001.parquet": table(rows, 2) for split in ("train", "test")}
    files["data/validation-00000-of-00001.parquet"] = table(embedded(5)[4:])
    found = read(write(tmp_path, files))
    prefix = "data/train-00000-of-00001.parquet"
    assert found.catalog.train.paths == [f"{prefix}/000002", f"{prefix}/a.jpg"]
    assert (found.boxes, found.classes, found.counts["val"]) == ([BOX] * 2, ["cat"] * 2, (1, 1))
    assert found.causes == ["unreadable-image", "unused-images"]


def test_an_image_feature_may_hold_paths_alone(tmp_path):
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    images = pa.array([{"bytes": None, "path": "/home/me/images/a.jpg"}], kind)
    pq.write_table(pa.table({"image": images, "objects": [CAT]}), tmp_path / "rows.parquet")
    assert read(write(tmp_path, {"images/a.jpg": None})).catalog.train.paths == ["images/a.jpg"]


def test_a_run_from_a_bucket_reads_no_row_group_for_each_sample(tmp_path, bucket, monkeypatch):
    open_store(bucket).write("set/train.parquet", table(embedded(30), group=5))
    reads, read_column = [], parquet._read_column.__wrapped__
    # As if each row group were as large as the whole cache.
    last_only = cached(LRUCache(1), key=lambda store, *at: at)
    counted = last_only(lambda *at: reads.append(at) or read_column(*at))
    monkeypatch.setattr(parquet, "_read_column", counted)
    made = prep.run(f"{bucket}/set", out=tmp_path / "out", epochs=3, workers=0, imgsz=64)
    assert made.manifest.total_samples == 90
    assert len(reads) <= 3 * 6  # to judge the boxes, to scan, and to copy


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.parquet": table(embedded(1))[:-9]}, "not a whole Parquet file"),
        ({"a.parquet": "version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        ({"a.parquet": table([{"image": picture(), "label": 1}])}, "has no `bbox`"),
        ({"a.parquet": table([{"url": "a.jpg", "objects": CAT}])}, "has no image"),
        (
            {f"{n}/train-00000-of-00001.parquet": table(embedded(1)) for n in ("full", "mini")},
            "several configurations",
        ),
        ({"train/data-00000-of-00001.arrow": "rows"}, "to_parquet"),
        ({"a.jpg": None, "metadata.jsonl": jsonl({"objects": CAT}) + "{"}, "Line 2 of"),
    ],
    ids=range(7),
)
def test_what_is_no_detection_dataset_gets_its_cause(tmp_path, files, message):
    with pytest.raises(PrepError, match=message):
        read(write(tmp_path, files))


def test_without_pyarrow_the_message_says_what_to_install(tmp_path, monkeypatch):
    write(tmp_path, {"a.parquet": table(embedded(1))})
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(PrepError, match=r"a\.parquet .*pyarrow.*mosaic-prep\[parquet]"):
        read(tmp_path)


def test_keypoints_of_two_numbers_are_visible(folder):
    found = folder({"objects": CAT | {"keypoints": [[[90, 45], [91, 46], [92, 47]]]}})
    assert rounded(found.labels.keypoints) == [[[90, 45, 2], [91, 46, 2], [92, 47, 2]]]


def test_boxes_with_no_category_are_one_class_and_it_is_said(folder):
    found = folder({"faces": {"bbox": [XYWH], "iscrowd": [0]}})
    assert (found.boxes, found.classes, found.causes) == ([BOX], ["object"], ["class-names"])


def test_pixels_that_fit_only_as_centres_are_not_taken_for_corners(folder):
    boxes = [[20 * n, 50, 10, 10] for n in range(1, 10)] + [[190, 90, 20, 20]]
    with pytest.raises(PrepError, match="Give --box-format"):
        folder({"objects": {"bbox": boxes, "category": [0] * 10}})


def test_a_shape_that_is_not_read_is_reported_and_an_angle_is_not_guessed(folder):
    found = folder({"objects": CAT | {"landmarks": [[90, 45]], "id": [7]}})
    assert "'landmarks' is not read" in found.problem("unread-part")["message"]
    with pytest.raises(PrepError, match="'angle' may turn its bbox"):
        folder({"objects": CAT | {"angle": [30]}})


@pytest.mark.parametrize("keys", [("category_id", "category_name"), ("label", "name")])
def test_a_name_beside_an_id_names_the_class(folder, keys):
    classes = dict(zip(keys, ([10, 2], ["ant", "bee"]), strict=True))
    found = folder({"objects": {"bbox": [XYWH, [1, 1, 9, 9]]} | classes})
    assert (found.classes, found.catalog.names) == (["ant", "bee"], ("bee", "ant"))


def test_a_bbox_mode_says_what_a_bbox_means(folder):
    objects = {"bbox": [[10, 10, 30, 30]], "category": [0], "bbox_mode": [0]}
    assert folder({"objects": objects}).boxes == [[10, 10, 30, 30]]


@pytest.mark.parametrize(
    "boxes",
    [
        [[n, 5, 50, 40] for n in range(12)],  # corners in the top left
        [[20 + n, 50, 10, 10] for n in range(60)]
        + [[195, 50, 10, 10], [50, 95, 10, 10]],  # centres
    ],
)
def test_pixels_that_speak_against_the_usual_reading_need_the_flag(folder, boxes):
    with pytest.raises(PrepError, match="Give --box-format"):
        folder({"objects": {"bbox": boxes, "category": [0] * len(boxes)}})


def test_names_come_from_the_field_that_is_read(tmp_path):
    # The image's own `label` has names, and the objects' has none.
    rows = embedded(1, {"bbox": [XYWH], "label": [1]})
    assert read(write(tmp_path / "a", {"a.parquet": table(rows)})).classes == ["1"]
    card = CARD.replace("name: category", "name: label")
    files = {"a.jpg": None, "metadata.jsonl": jsonl({"objects": CAT | {"label": [0]}})}
    assert read(write(tmp_path / "b", files | {"README.md": card})).classes == ["1"]


def test_dev_is_val_and_a_split_of_another_name_is_reported(tmp_path):
    names = ("train", "dev", "challenge")
    files = {
        f"data/{s}-00000-of-00001.parquet": table(embedded(3)[n::3]) for n, s in enumerate(names)
    }
    found = read(write(tmp_path / "a", files))
    assert (found.counts, found.causes) == ({"train": (1, 1), "val": (1, 1)}, ["unread-file"])
    rows = ({"file_name": f"{name}/a.jpg", "objects": CAT} for name in names[:2])
    files = {f"{name}/a.jpg": None for name in names[:2]} | {"metadata.jsonl": jsonl(*rows)}
    assert read(write(tmp_path / "b", files)).counts == {"train": (1, 1), "val": (1, 1)}


def test_a_download_that_stopped_is_noted(tmp_path):
    found = read(write(tmp_path, {"data/train-00000-of-00003.parquet": table(embedded(1))}))
    assert found.problem("file-count")["message"] == "it is one of 3, and its split has 1 file"


def test_a_second_column_of_boxes_is_reported_and_never_stands_in(tmp_path):
    guesses = {"predictions": [{"bbox": [1, 1, 9, 9], "category": 0}]}
    rows = [guesses | {"objects": CAT}, guesses | {"file_name": "b.jpg", "objects": []}]
    found = read(write(tmp_path, {"a.jpg": None, "b.jpg": None, "metadata.jsonl": jsonl(*rows)}))
    assert found.boxes == [BOX]
    assert "'predictions' is not read" in found.problem("unread-part")["message"]


def test_wider_faces_invalid_boxes_are_ignore_regions(folder):
    found = folder({"faces": {"bbox": [XYWH, [1, 1, 9, 9]], "invalid": [False, True]}})
    assert found.labels.ignore.tolist() == [False, True]


def test_a_damaged_footer_that_pyarrow_would_abort_on_gets_a_message(tmp_path):
    # A column that is optional becomes required, and its statistics no longer fit it.
    sound = table(embedded(1))
    damaged = sound.replace(b"\x35\x02\x18\x07objects", b"\x35\x00\x18\x07objects")
    assert damaged != sound
    with pytest.raises(PrepError, match="not a whole Parquet file"):
        read(write(tmp_path, {"a.parquet": damaged}))


def test_a_row_group_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "MAX_ROW_GROUP_BYTES", len(picture()))
    with pytest.raises(PrepError, match="row_group_size=100"):
        read(write(tmp_path, {"a.parquet": table(embedded(3))}))


BIG = picture() + bytes(20_000)
DELTA = {"use_dictionary": False, "column_encoding": {"image.bytes": "DELTA_BYTE_ARRAY"}}
BOMBS = {
    "one image many times": ([{"image": {"bytes": BIG}, "objects": CAT}] * 200, {}),
    "shared prefixes": ([{"image": {"bytes": BIG}, "objects": CAT}] * 200, DELTA),
    "one text many times": (embedded(1, CAT | {"note": ["a" * 20_000] * 200}), {}),
    "one number many times": (embedded(1, CAT | {"note": [0] * 200_000}), {}),
    "many small groups": (embedded(1, CAT | {"note": [0] * 20_000}) * 10, {"group": 1}),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(parquet, "MIN_UNPACKED_LIMIT", 1_000_000, raising=False)
    rows, options = BOMBS[name]
    data = table(rows, **{"group": 1000, "compression": "zstd"} | options)
    with pytest.raises(PrepError, match=r"unpacks past the limit of .* 100 times its own size"):
        read(write(tmp_path, {"a.parquet": data}))


def test_images_that_share_prefixes_are_read(tmp_path):
    assert read(write(tmp_path, {"a.parquet": table(embedded(3), **DELTA)})).boxes == [BOX] * 3


def test_a_dictionary_that_overflows_into_plain_pages_is_read(tmp_path):
    rows = [row | {"objects": CAT | {"note": [f"{n}" * 99]}} for n, row in enumerate(embedded(30))]
    data = table(rows, dictionary_pagesize_limit=500, write_batch_size=4)
    assert read(write(tmp_path, {"a.parquet": data})).boxes == [BOX] * 30
