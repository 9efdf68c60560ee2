"""A mix: several sources with their weights and flags, and the classes that each does not label."""

import pytest
import yaml

import prep
from prep.errors import PrepError
from prep.loader import ShardLoader
from tests.sources.support import BOX, HEIGHT, WIDTH, pairs, picture, read, voc, voc_object, write
from tests.support import prep_command

WHOLE = [0, 0, WIDTH, HEIGHT]
SECOND = "1 0.5 0.5 0.2 0.2"


@pytest.fixture
def mix(tmp_path):
    """Writes a mix file beside three sources, and returns its path."""
    write(tmp_path / "people", pairs("train/a", "train/b", "val/c") | {"classes.txt": "person"})
    write(tmp_path / "yard", pairs("a", row=SECOND) | {"classes.txt": "forklift\nvan"})
    write(tmp_path / "empty", {"a.jpg": picture(50), "README.md": "No objects."})

    def written(*sources, name="mix.yaml", **keys):
        return write(tmp_path, {name: yaml.safe_dump({"sources": list(sources), **keys})}) / name

    return written


def unknown(found, split="train"):
    """Each image's classes that are ignored all over it."""
    by_path = {}
    for image in getattr(found.catalog, split):
        regions = image.labels.take(image.labels.ignore)
        assert regions.boxes.tolist() == [[0, 0, image.width, image.height]] * len(regions)
        by_path[image.path] = [found.catalog.names[number] for number in regions.classes]
    return by_path


def objects(found):
    labels = found.labels.take(~found.labels.ignore)
    return [found.catalog.names[number] for number in labels.classes]


def test_a_class_that_a_source_does_not_name_is_ignored_in_its_images(mix, tmp_path):
    found = read(mix("people", {"src": "yard"}, "empty"))
    assert found.catalog.names == ("person", "forklift", "van")
    assert unknown(found) == {
        "empty/a.jpg": [],
        "people/images/train/a.jpg": ["forklift", "van"],
        "people/images/train/b.jpg": ["forklift", "van"],
        "yard/images/a.jpg": ["person"],
    }
    assert unknown(found, "val") == {"people/images/val/c.jpg": ["forklift", "van"]}
    assert found.boxes[:3] == [BOX, WHOLE, WHOLE]
    assert [source["unlabelled"] for source in found.report["sources"]] == [
        ["forklift", "van"],
        ["person"],
        [],
    ]
    repeated = read(*(tmp_path / name for name in ("people", "yard", "empty")))
    assert repeated.catalog.digest() == found.catalog.digest()


def test_each_source_has_its_own_weight_and_flags(mix):
    yard = {"src": "yard", "weight": 3, "rename_class": {"van": "car"}, "complete": True}
    found = read(mix({"src": "people", "weight": 0.25}, yard, names=["car", "person"]))
    assert found.catalog.names == ("car", "person")
    assert objects(found) == ["person", "person", "car"]
    assert list(unknown(found).values()) == [["car"], ["car"], []]
    assert found.catalog.train.weights.tolist() == [0.25, 0.25, 3]
    assert found.catalog.val.weights is None


def test_a_rename_for_all_sources_makes_two_words_one_labelled_class(mix):
    found = read(mix("people", "yard"), rename_class="van=person", drop_class="forklift")
    assert (objects(found), found.labels.ignore.any()) == (["person"] * 3, False)


def test_each_source_is_split_and_cut_by_its_own_flags(mix, tmp_path):
    # Files that other sources have too would follow these into val.
    own = {f"images/{number}.jpg": picture(shade=8 * number) + b"many" for number in range(12)}
    write(tmp_path / "many", pairs(*range(12)) | own | {"classes.txt": "person"})
    write(tmp_path / "more", pairs("v", row=SECOND))
    yard = {"src": "yard", "val": "more", "tile": 100, "tile-overlap": 0, "drop_class": "forklift"}
    found = read(mix("people", {"src": "many", "val_fraction": 0.5}, yard))
    alone = read(tmp_path / "many", val_fraction=0.5).catalog.val.paths
    assert unknown(found, "val") == {
        **{f"many/{path}": ["van"] for path in alone},
        "people/images/val/c.jpg": ["van"],
        **{f"yard/images/v.jpg#xywh={x},0,100,100": ["person"] for x in (0, 100)},
    }
    assert found.report["splits"]["val"]["class_boxes"] == [len(alone) + 1, 2]
    assert found.catalog.val_frames.labels.ignore.sum() == len(alone) + 2


def test_a_val_for_the_whole_mix_follows_its_classes(mix, tmp_path):
    plain = write(tmp_path / "plain", pairs("v", row=SECOND))
    found = read(mix("people", "yard", names=["van", "person"]), val=plain)
    assert (found.catalog.val.paths, found.catalog.val.labels.classes.tolist()) == (
        ["images/v.jpg"],
        [1],
    )
    named = write(tmp_path / "named", {"v.jpg": None, "v.xml": voc(voc_object("van"))})
    assert unknown(read(mix("people", "yard"), val=named), "val") == {
        "v.jpg": ["person", "forklift"]
    }


def test_one_source_and_its_val_are_one_dataset_whatever_classes_each_shows(mix, tmp_path):
    found = read(tmp_path / "people", val=tmp_path / "yard")
    assert (unknown(found, "val"), found.labels.ignore.any()) == ({"images/a.jpg": []}, False)


def test_one_class_cannot_be_made_of_partial_labels(mix, tmp_path):
    settings = {"single_cls": True}
    with pytest.raises(PrepError, match=r"single_cls .* `complete: true`"):
        prep.run(mix("people", "yard"), tmp_path / "out", epochs=1, settings=settings, workers=0)


def test_a_mix_may_hold_a_mix(mix):
    mix({"src": "../yard", "weight": 2}, name="inner/mix.yml", names=["van"])
    found = read(mix("people", {"src": "inner/mix.yml", "weight": 2}))
    assert found.catalog.names == ("person", "van")
    assert found.catalog.train.weights.tolist() == [1, 1, 4]


@pytest.mark.parametrize(
    ("sources", "keys", "message"),
    [
        ([], {}, "lists no source"),
        (["people"], {"tile": 64}, "has the key 'tile'"),
        (["people"], {"names": ["persons"]}, "The nearest is 'person'"),
        (["people"], {"names": ["person", "person"]}, "each class to keep once"),
        (["people", {"src": "yard", "wieght": 2}], {}, "source 2: 'wieght' .* `weight`"),
        ([{"src": "yard", "weight": "2x"}], {}, "weight is '2x'"),
        ([{"src": "yard", "complete": "maybe"}], {}, "true or false"),
        ([{"weight": 2}], {}, "src is None"),
        ([{"src": "yard", "exif": "yes"}], {}, "source 1: --exif"),
        (["yard", {"src": "people", "drop_class": "van"}], {}, "For people, --drop-class"),
        (["people", "gone"], {}, "gone does not exist"),
        (["mix.yaml"], {}, "contains itself"),
        ([{"src": "yard", "tile": 64}, {"src": "people", "tile": 32}], {}, "different tiles"),
    ],
)
def test_a_mix_that_cannot_hold_says_why(mix, sources, keys, message):
    with pytest.raises(PrepError, match=message):
        read(mix(*sources, **keys))


def test_a_source_whose_labels_were_not_found_is_not_taken_for_backgrounds(mix, tmp_path):
    write(tmp_path / "empty", {"boxes.bin": "?"})
    with pytest.raises(PrepError, match="No labels were found"):
        read(mix("people", "empty"))


def test_check_shows_which_source_labels_which_class(mix):
    said = prep_command("check", mix("people", {"src": "yard", "weight": 2})).stdout
    rows = [line.split() for line in said.splitlines()[1:4]]
    assert [(row[1], row[-1]) for row in rows] == [
        ("person", "people"),
        ("forklift", "yard"),
        ("van", "yard"),
    ]
    assert "yard: 1 train, weight 2" in said
    assert "yard: it does not label person" in said


def test_a_pack_says_that_its_labels_are_partial_and_notices_an_edit_of_the_mix(mix, tmp_path):
    options = {"out": tmp_path / "pack", "defer": "all", "imgsz": 64, "workers": 0}
    manifest = prep.run(mix("people", {"src": "yard", "weight": 2}), **options).manifest
    assert manifest.partial_labels == ["person", "forklift", "van"]
    assert (manifest.format_version, manifest.epoch_samples) == (3, 4)
    with ShardLoader(tmp_path / "pack", 1, split="val", workers=0) as loader:
        assert next(iter(loader)).ignore[:, 1].tolist() == [1, 2]
    complete = mix(*({"src": name, "complete": True} for name in ("people", "yard")))
    with pytest.raises(PrepError, match="labels changed"):
        prep.run(complete, **options)
    assert prep.run(complete, overwrite=True, **options).manifest.partial_labels is None
