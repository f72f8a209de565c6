"""min and max, which the code generator builds from comparisons."""

import numpy as np
import pytest

from graphc import nd

pytestmark = pytest.mark.generated


@pytest.mark.parametrize(("name", "width"), [("min", 7), ("max", 21)])
def test_the_extreme_of_a_row_is_found_in_any_lane_and_so_is_a_nan(name, width):
    for special in (-5 if name == "min" else 5, np.nan):
        x = np.where(np.eye(width), special, np.linspace(-1, 1, width))
        np.testing.assert_array_equal(getattr(nd, name)(nd.array(x), axis=1).asnumpy(), np.full(width, special))


@pytest.mark.parametrize("name", ["minimum", "maximum"])
@pytest.mark.parametrize("constant", [0.0, np.nan])
def test_an_extreme_against_a_constant_keeps_nan(name, constant):
    x = np.float32([-np.inf, -1, 0, 1, np.inf, np.nan] * 4)
    np.testing.assert_array_equal(getattr(nd, name)(nd.array(x), constant).asnumpy(), getattr(np, name)(x, constant))
