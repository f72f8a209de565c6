import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc
from graphc import nd
from tests.support.layouts import LAYOUTS, MATRIX, in_layout


def test_gradients_of_every_layout_are_scaled_together():
    grads = {layout: in_layout(MATRIX, layout) for layout in LAYOUTS}
    stypes, norm = [g.stype for g in grads.values()], 2 * 55**0.5
    assert_allclose(graphc.clip_global_norm(grads, 100), norm)
    assert_allclose(graphc.clip_global_norm([None, *grads.values()], 3), norm)
    assert [g.stype for g in grads.values()] == stypes
    for grad in grads.values():
        assert_allclose(grad.asnumpy(), MATRIX * 3 / norm, rtol=1e-6)


def test_large_float32_values_do_not_overflow():
    grad = nd.array([3e30, 4e30])
    assert_allclose(graphc.clip_global_norm([grad], 1), 5e30, rtol=1e-6)
    assert_allclose(grad.asnumpy(), [0.6, 0.8], rtol=1e-6)


def test_gradients_that_store_nothing_have_norm_zero():
    assert graphc.clip_global_norm([nd.zeros((3, 2), stype="row_sparse"), nd.zeros((3, 2), stype="csr")], 1) == 0


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_norm_that_is_not_finite_is_returned_and_scales_nothing(bad):
    grad = nd.array([bad, 2])
    assert not np.isfinite(graphc.clip_global_norm([grad], 1))
    assert_allclose(grad.asnumpy(), [bad, 2])


def test_what_cannot_be_scaled_in_place_is_refused_first():
    grad = nd.array([3.0, 4.0])
    for grads, message in ([grad, np.ones(2)], "gradient 1 .* NDArray"), ([grad, grad], "twice"):
        with pytest.raises(graphc.GraphcError, match=message):
            graphc.clip_global_norm(grads, 1)
    assert_allclose(grad.asnumpy(), [3, 4])
