import numpy as np
import pytest

import graphc
from graphc import nd
from tests.support.layouts import LAYOUTS, MATRIX, assert_holds, in_layout


@pytest.mark.parametrize("layout", LAYOUTS)
def test_concatenate_joins_rows_and_keeps_the_storage_type(layout):
    array = in_layout(MATRIX, layout)
    joined = nd.concatenate([array, array])
    assert joined.stype == array.stype
    assert_holds(joined, np.vstack([MATRIX, MATRIX]))


def test_a_lone_array_is_copied_unless_that_is_declined():
    array = nd.ones(2)
    nd.concatenate([array])[:] = 5
    assert array.tolist() == [1, 1] and nd.concatenate([array], always_copy=False) is array


@pytest.mark.parametrize(("source", "destination"), [(0, -1), (2, 0), ([0, 1], [2, 0]), ([], [])])
def test_moveaxis_is_numpys(source, destination):
    values = np.arange(24).reshape(2, 3, 4)
    assert_holds(nd.moveaxis(nd.array(values), source, destination), np.moveaxis(values, source, destination))


@pytest.mark.parametrize(("source", "destination"), [(3, 0), ([0, 0], [1, 2]), ([0, 1], 2), (0.5, 1)])
def test_moveaxis_refuses_axes_that_do_not_pair_up(source, destination):
    with pytest.raises(graphc.GraphcError):
        nd.moveaxis(nd.zeros((2, 3, 4)), source, destination)
