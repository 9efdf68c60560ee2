"""Seeds, ids and orders are as the first release had them. `golden.json` is never remade.

A failure here means that users' reruns and resumes would give other samples, in silence.
"""

import functools
import json
from pathlib import Path

import pytest

from tests.released import golden

GOLDEN = json.loads((Path(__file__).parent / "golden.json").read_text())
# New datasets have other ids since 0.3.0, which shrinks bilinearly. Never remake these.
BILINEAR_IDS = json.loads((Path(__file__).parent / "golden-bilinear.json").read_text())


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return golden.write_source(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def dataset(source, tmp_path_factory):
    return functools.cache(
        lambda name: golden.make_released_dataset(source, tmp_path_factory.mktemp("shards"), name)
    )


@pytest.mark.parametrize("name", golden.CASES)
def test_a_recipe_gives_the_released_scenes_labels_and_draws(source, name):
    found = golden.of_recipe(source, name)
    for part, expected in GOLDEN["recipes"][name].items():
        assert found[part]["hash"] == expected["hash"], part
        assert found[part]["sum"] == pytest.approx(expected["sum"], abs=1e-3), part


@pytest.mark.parametrize("name", golden.CASES)
def test_a_run_gives_the_released_ids_and_mixes_the_same_images(dataset, name):
    assert golden.of_dataset(dataset(name)) == GOLDEN["datasets"][name]


@pytest.mark.parametrize("name", BILINEAR_IDS)
def test_a_new_dataset_differs_from_the_released_one_only_in_its_id(source, tmp_path, name):
    expected = GOLDEN["datasets"][name] | {"dataset_id": BILINEAR_IDS[name]}
    assert golden.of_dataset(golden.make_dataset(source, tmp_path, name)) == expected


@pytest.mark.parametrize("name", golden.LOADERS)
def test_the_loader_keeps_the_released_orders_sizes_and_flips(dataset, name):
    case, options = golden.LOADERS[name]
    assert golden.of_loader(dataset(case), options) == GOLDEN["loaders"][name]
