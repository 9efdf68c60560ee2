"""The column of polygons, beside a plain list of each object's parts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prep.labels import Polygons, outlines, polygons

SHAPES = st.lists(st.lists(st.integers(3, 7), max_size=3), max_size=6)


def drawn(shapes):
    rng = np.random.default_rng(0)
    return [tuple(rng.integers(0, 99, (n, 2)).astype(float) for n in parts) for parts in shapes]


def plain(column):
    return [[part.tolist() for part in polygon] for polygon in column]


@given(SHAPES, st.data())
def test_it_is_indexed_as_a_list_would_be(shapes, data):
    column, listed = Polygons.of(drawn(shapes)), plain(drawn(shapes))
    count = len(listed)
    assert plain(column) == plain(column[n - count] for n in range(count)) == listed
    rows = data.draw(st.slices(count))
    assert plain(column[rows]) == listed[rows]
    mask = np.array(data.draw(st.lists(st.booleans(), min_size=count, max_size=count)), bool)
    assert plain(column[mask]) == [listed[n] for n in np.flatnonzero(mask)]
    indices = data.draw(st.lists(st.sampled_from(range(count)))) if count else []
    assert plain(column[np.array(indices, np.intp)]) == [listed[n] for n in indices]
    with pytest.raises(IndexError):
        column[count]


@given(SHAPES, SHAPES)
def test_joining_and_encoding_keep_every_part_with_its_object(first, second):
    own = Polygons.of(drawn(first))
    column = Polygons.join([own, polygons.blank(own, 2), Polygons.of(drawn(second))])
    expected = [*drawn(first), (), (), *drawn(second)]
    assert plain(polygons.from_arrays(polygons.to_arrays(column))) == plain(expected)
    assert plain(polygons.from_json(polygons.to_json(column))) == plain(expected)
    assert column.extents().tolist() == [list(outlines.extent(each)) for each in expected]
