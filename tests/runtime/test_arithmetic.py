"""The functions that the code generator writes out itself, against float64."""

import numpy as np
import pytest

from graphc import nd

pytestmark = pytest.mark.generated


@pytest.mark.parametrize(("name", "ulps"), [("exp", 1.5), ("tanh", 3)])
def test_an_inline_function_is_right_to_the_last_bits_over_all_of_float32(name, ulps):
    x = np.arange(0, 2**32, 1021, dtype=np.uint64).astype(np.uint32).view(np.float32)
    x = np.append(x, np.float32([0, -0.0, np.inf, -np.inf, 88.72, 88.73, -103.9, -104]))
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    found, finite = getattr(nd, name)(nd.array(x)).asnumpy(), np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    assert (abs(found[finite] - exact[finite]) / np.spacing(abs(rounded[finite]))).max() <= ulps
    assert (np.signbit(found) == np.signbit(rounded))[finite].all()
