import pytest

from prep.errors import PrepError
from prep.sources import SourceOptions, source_name
from tests.sources.support import coco, pairs, read, voc, voc_object, write

SECOND_CLASS = "1 0.5 0.5 0.2 0.2"


def test_sources_are_merged_by_class_name_and_their_paths_stay_apart(tmp_path):
    farm = write(tmp_path / "farm", pairs("a", row=SECOND_CLASS) | {"classes.txt": "cow\ndog"})
    home = write(tmp_path / "home", pairs("a") | {"classes.txt": "dog\nfish"})
    twin = write(tmp_path / "old/home", {"images/a.jpg": None, "set.json": coco([{}])})
    found = read(farm, home, twin)
    assert found.catalog.names == ("cow", "dog", "fish", "cat")
    names = found.catalog.names
    assert {image.path: names[image.labels.classes[0]] for image in found.catalog.train} == {
        "farm/images/a.jpg": "dog",
        "home/images/a.jpg": "dog",
        "home-2/images/a.jpg": "cat",
    }
    assert found.catalog.roots == (str(farm), str(home), str(twin))


def test_sources_that_cannot_be_merged_say_why(tmp_path):
    plain = write(tmp_path / "plain", pairs("a"))
    one = write(tmp_path / "one", {"a.jpg": None, "set.json": coco([{"keypoints": [1, 1, 2]}])})
    two = write(tmp_path / "two", {"a.jpg": None, "set.json": coco([{"keypoints": [1, 1, 2] * 2}])})
    for sources, message in [
        ((plain, one), "plain has no class names"),
        ((one, two), "1 keypoints, and some have 2"),
        ((one, one), "given twice"),
    ]:
        with pytest.raises(PrepError, match=message):
            read(*sources)


def test_a_val_source_replaces_the_own_and_follows_trains_classes(tmp_path):
    main = write(tmp_path / "main", pairs("train/a", "val/b") | {"classes.txt": "dog\ncat"})
    plain = write(tmp_path / "plain", pairs("c", row=SECOND_CLASS))
    json = write(
        tmp_path / "json",
        {"images/c.jpg": None, "c.json": coco([{}], [{"id": 1, "file_name": "c.jpg"}])},
    )
    for val in (plain, json):
        catalog = read(main, val=val).catalog
        assert (catalog.val.paths, catalog.val.labels.classes.tolist()) == (["images/c.jpg"], [1])
        assert catalog.names == ("dog", "cat")


def test_adding_images_or_sources_moves_none_between_the_splits(tmp_path):
    first = write(tmp_path / "first", pairs(*range(0, 200, 2)))
    before = read(first, val_fraction=0.25).catalog
    assert 12 <= len(before.val) <= 38  # three standard deviations
    assert len(before.train) + len(before.val) == 100
    write(first, pairs(*range(1, 40, 2)))
    after = read(first, write(tmp_path / "second", pairs("a")), val_fraction=0.25).catalog
    assert {f"first/{path}" for path in before.val.paths} <= set(after.val.paths)
    assert {f"first/{path}" for path in before.train.paths} <= set(after.train.paths)


def test_folds_are_even_respect_groups_and_cover_train_and_val_once(tmp_path):
    stems = [f"{('train', 'val')[clip % 2]}/clip{clip}_{n}" for clip in range(6) for n in range(3)]
    write(tmp_path, pairs(*stems, "train/single", "train/other", "test/unused"))
    catalogs = [read(tmp_path, fold=f"{k}/3", val_group="(clip.)_").catalog for k in (1, 2, 3)]
    everything = sorted(catalogs[0].train.paths + catalogs[0].val.paths)
    assert sorted(path for catalog in catalogs for path in catalog.val.paths) == everything
    assert [(len(c.train), len(c.val)) for c in catalogs] == [(13, 7), (13, 7), (14, 6)]
    for catalog in catalogs:
        assert len({path[-11:-6] for path in catalog.val.paths if "clip" in path}) == 2


def test_folds_hold_an_image_that_is_in_both_of_the_sources_splits_once(tmp_path):
    write(tmp_path, pairs(*"abcd") | {"data.yaml": "train: images\nval: images\nnames: [cat]"})
    assert read(tmp_path, fold=(1, 4)).counts == {"train": (3, 3), "val": (1, 1)}


def test_a_fraction_that_empties_a_split_is_not_silent(tmp_path):
    write(tmp_path, pairs("a"))
    assert "no val split" in read(tmp_path, val_fraction=1e-9).notes
    with pytest.raises(PrepError, match="no image to train on"):
        read(tmp_path, val_fraction=1 - 1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"val": "demo", "val_fraction": 0.1}, "Give one"),
        ({"val_fraction": 10}, "fraction below 1"),
        ({"fold": "1/5", "val_fraction": 0.1}, "Give one"),
        ({"fold": "0/5"}, "K from 1"),
        ({"fold": "1/1"}, "K from 1"),
        ({"fold": 0.2}, "K from 1"),
        ({"fold": "1/2"}, "fewer folds"),
        ({"exif": "yes"}, "`apply` or `ignore`"),
        ({"kpt_shape": (17, 1)}, "as in 17,3"),
        ({"kpt_shape": (17, 3)}, "hold no keypoints"),
        ({"flip_idx": (1, 0)}, "Add --kpt-shape"),
    ],
)
def test_options_that_cannot_hold_are_refused(tmp_path, options, message):
    with pytest.raises(PrepError, match=message):
        read(write(tmp_path, {"a.jpg": None, "set.json": coco([{}])}), **options)


@pytest.mark.parametrize(
    ("sources", "name"),
    [
        (("demo",), "demo"),
        (("/data/my pets/",), "my-pets"),
        (("/data/pets/data.yaml",), "pets"),
        (("/data/pets/cfg/obj.data",), "pets"),
        (("s3://bucket/coco/annotations/instances_train2017.json", "/x/cats.yaml"), "coco+cats"),
    ],
)
def test_a_sources_name_is_its_datasets(sources, name):
    assert source_name(SourceOptions(sources=sources)) == name


def test_class_names_that_look_the_same_are_one_class(tmp_path):
    plain, odd = "caf\xe9 au lait", "cafe\u0301\xa0au  lait "
    kinds = {
        "txt": pairs("a") | {"classes.txt": odd},
        "yaml": pairs("a") | {"data.yaml": f"train: images\nnames: ['{odd}']"},
        "coco": {"a.jpg": None, "set.json": coco([{}], categories=[{"id": 1, "name": odd}])},
        "voc": {"a.jpg": None, "a.xml": voc(voc_object(odd))},
    }
    found = read(*(write(tmp_path / name, files) for name, files in kinds.items()))
    assert found.classes == [plain] * 4
    assert found.catalog.names == (plain,)


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train", "eval"),
        ("traindata", "valdata"),
        ("TrainImages", "ValImages"),
        ("train_val", "validimgs"),
        ("medieval", "valdataset"),
    ],
)
def test_folders_names_give_the_splits(tmp_path, train, val):
    catalog = read(write(tmp_path, pairs(f"{train}/a", f"{val}/b", "testimgs/c"))).catalog
    assert catalog.train.paths == [f"images/{train}/a.jpg"]
    assert catalog.val.paths == [f"images/{val}/b.jpg"]


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("autosplit_train", "autosplit_val"),
        ("2007_train", "2007_val"),
        ("train_list", "val_list"),
        ("train", "validation"),
    ],
)
def test_lists_names_give_the_splits(tmp_path, train, val):
    lists = {f"{train}.txt": "./images/a.jpg", f"{val}.txt": "./images/b.jpg"}
    catalog = read(write(tmp_path, pairs(*"abc") | lists)).catalog
    assert (catalog.train.paths, catalog.val.paths) == (["images/a.jpg"], ["images/b.jpg"])


def test_a_plain_list_takes_the_place_of_the_years_that_it_joins(tmp_path):
    years = {"2007_train.txt": "images/a.jpg", "2007_val.txt": "images/b.jpg"}
    found = read(write(tmp_path, pairs(*"ab") | years | {"train.txt": "\n".join(years.values())}))
    assert (found.counts, found.causes) == ({"train": (2, 2)}, ["unread-file"])
