import pytest

from prep.errors import PrepError
from tests.sources.support import coco, read, write

TABLE = [{"id": 10 + n, "name": name} for n, name in enumerate(("car", "van", "person"))]
OBJECTS = [{"category_id": 10 + n, "bbox": [10 * n, 0, 5, 5]} for n in range(3)]


@pytest.fixture
def street(tmp_path):
    write(tmp_path, {"a.jpg": None, "a.json": coco(OBJECTS, categories=TABLE)})
    return lambda **options: read(tmp_path / "a.json", **options)


def test_equal_names_merge(street):
    found = street(rename_class=["van=car"])
    assert (found.catalog.names, found.classes) == (("car", "person"), ["car", "car", "person"])


def test_two_names_can_be_swapped(street):
    found = street(rename_class={"van": "car", "car": "van"})
    assert (found.classes, found.catalog.category_ids) == (["van", "car", "person"], (10, 11, 12))


def test_a_dropped_class_takes_its_objects_and_its_id(street):
    found = street(drop_class="van")
    assert (found.classes, found.catalog.category_ids) == (["car", "person"], (10, 12))
    assert found.boxes == [[0, 0, 5, 5], [20, 0, 25, 5]]
    assert found.problem("dropped-class")["message"] == "van is dropped, with 1 object"


@pytest.mark.parametrize("options", [{"drop_class": ["Persn"]}, {"rename_class": ["Persn=man"]}])
def test_an_unknown_name_suggests_the_nearest(street, options):
    with pytest.raises(PrepError, match=r"'Persn'.*The nearest is 'person'"):
        street(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename_class": ["van"]}, "OLD=NEW"),
        ({"rename_class": ["van=a", "van=b"]}, "two names"),
        ({"drop_class": ["1"]}, "class 1 is 'van'"),
        ({"drop_class": ["car,van"]}, "Repeat the flag"),
        ({"drop_class": ["car", "van", "person"]}, "leaves no class"),
    ],
)
def test_edits_that_make_no_sense_are_refused(street, options, message):
    with pytest.raises(PrepError, match=message):
        street(**options)
