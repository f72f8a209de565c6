import numpy as np
import pytest

import graphc
from graphc import nd
from tests.support.layouts import LAYOUTS, MATRIX, in_layout

DRAWS = 100_000


@pytest.mark.parametrize(
    ("name", "parameters", "mean", "variance"),
    [
        ("uniform", (1, 4), 2.5, 0.75),
        ("normal", (1, 2), 1, 4),
        ("randint", (2, 5), 3, 2 / 3),
        ("exponential", (2,), 2, 4),
        ("gamma", (3, 2), 6, 12),
        ("poisson", (3,), 3, 3),
        ("negative_binomial", (3, 0.25), 9, 36),
        ("generalized_negative_binomial", (2, 0.5), 2, 4),
        ("generalized_negative_binomial", (2, 0), 2, 2),
    ],
)
def test_a_sampler_has_its_moments_and_follows_the_seed(name, parameters, mean, variance):
    first, second = (getattr(nd.random, name)(*parameters, shape=DRAWS).asnumpy() for _ in range(2))
    assert first.dtype == (np.int32 if name == "randint" else np.float32)
    assert (first.mean(), first.var()) == pytest.approx((mean, variance), rel=0.04)
    assert not np.array_equal(first, second)
    graphc.random.seed(0)
    np.testing.assert_array_equal(getattr(graphc.random, name)(*parameters, shape=DRAWS).asnumpy(), first)


def test_shapes_and_dtypes():
    assert nd.random.uniform().shape == (1,) and nd.random.uniform(shape=()).shape == ()
    assert nd.random.randn(2, 3, dtype="float64").asnumpy().strides == (24, 8)
    values = nd.random.uniform(nd.array([0, 10]), nd.array([1, 11]), shape=3).asnumpy()
    assert np.floor(values).tolist() == [[0] * 3, [10] * 3]
    out = nd.zeros((2, 3), dtype="float64", stype="row_sparse")
    assert nd.random.normal(out=out) is out and out.all() and out.stype == "row_sparse"


def test_uniform_never_rounds_up_to_high():
    assert nd.random.uniform(1e6, 1e6 + 1, shape=1000).asnumpy().max() < 1e6 + 1


def test_multinomial_draws_in_proportion():
    ids, logs = nd.random.multinomial(nd.array([[0.25, 0, 0.75], [0, 1, 0]]), shape=DRAWS, get_prob=True)
    ids = ids.asnumpy()
    assert np.bincount(ids[0]) / DRAWS == pytest.approx([0.25, 0, 0.75], rel=0.03) and (ids[1] == 1).all()
    np.testing.assert_allclose(np.exp(logs.asnumpy()[0]), np.where(ids[0], 0.75, 0.25), rtol=1e-6)
    assert nd.random.multinomial([0, 1]).tolist() == [1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_shuffle_moves_whole_rows_alike_in_every_storage(layout):
    order = nd.random.shuffle(nd.arange(5, dtype="int64")).tolist()
    graphc.random.seed(0)
    array = in_layout(MATRIX, layout)
    shuffled = nd.random.shuffle(array)
    assert sorted(order) == list(range(5)) != order
    assert shuffled.stype == array.stype and shuffled.tolist() == MATRIX[order].tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda: nd.random.normal(scale=-1),
        lambda: nd.random.normal(dtype="int32"),
        lambda: nd.random.uniform(2, 1),
        lambda: nd.random.uniform(np.nan),
        lambda: nd.random.uniform(size=3),
        lambda: nd.random.uniform(shape=3, out=nd.zeros(2)),
        lambda: nd.random.uniform(shape=10**15),
        lambda: nd.random.randint(3, 3),
        lambda: nd.random.randint(0, 2**40),
        lambda: nd.random.poisson(-1),
        lambda: nd.random.multinomial([0, 0]),
        lambda: nd.random.multinomial([-1, 2]),
    ],
)
def test_bad_parameters_are_refused(call):
    with pytest.raises(graphc.GraphcError):
        call()
