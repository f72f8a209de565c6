import numpy as np
import pytest
import scipy.stats as stats

import graphc
from graphc import nd, sym

N = 20_000


def run(symbol, **inputs):
    exe = symbol.bind(graphc.cpu(), {name: nd.array(x) for name, x in inputs.items()}, grad_req="null")
    return [x.asnumpy() for x in exe.forward()]


@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("uniform", (-1, 3), stats.uniform(-1, 4)),
        ("normal", (2, 3), stats.norm(2, 3)),
        ("exponential", (2,), stats.expon(scale=2)),
        ("gamma", (0.4, 2), stats.gamma(0.4, scale=2)),
        ("gamma", (5, 0.5), stats.gamma(5, scale=0.5)),
        ("randint", (-3, 9), stats.randint(-3, 9)),
        ("poisson", (2.5,), stats.poisson(2.5)),
        ("poisson", (12,), stats.poisson(12)),
        ("poisson", (1e6,), stats.poisson(1e6)),
        ("negative_binomial", (3, 0.25), stats.nbinom(3, 0.25)),
        ("generalized_negative_binomial", (4, 0.5), stats.nbinom(2, 1 / 3)),
        ("generalized_negative_binomial", (4, 0), stats.poisson(4)),
    ],
)
def test_a_sampler_follows_its_distribution(name, parameters, law):
    graphc.random.seed(0)
    [draws] = run(getattr(sym.random, name)(*parameters, shape=N))
    assert draws.dtype == ("int32" if name == "randint" else "float32")
    values, counts = np.unique(draws, return_counts=True)
    assert np.abs(counts.cumsum() / N - law.cdf(values)).max() < 2 / np.sqrt(N)


def test_draws_are_new_on_each_pass_and_follow_the_seed_and_the_batch():
    def two_passes():
        graphc.random.seed(3)
        net = sym.random.randint_like(sym.var("clicked"), 0, 2**40, shape=3, dtype="int64")
        exe = net.simple_bind(clicked=(4,), grad_req="null")
        return [exe.forward(clicked=np.zeros(n, "float32"))[0].asnumpy() for n in (4, 7)]

    (first, second), again = two_passes(), two_passes()
    assert (first.shape, second.shape) == ((4, 3), (7, 3))
    assert len({*first.flat, *second.flat}) == 33
    np.testing.assert_array_equal(again[1], second)


def test_parameters_that_are_symbols_get_the_gradient_of_the_same_draws():
    net = sym.random.normal(sym.var("loc"), sym.var("scale"), shape=50)
    exe = net.simple_bind(loc=(2,), scale=(2,), grad_req="write")
    draws = exe.forward(is_train=True, loc=np.float32([0, 100]), scale=np.float32([1, 2]))[0].asnumpy()
    exe.backward(nd.ones((2, 50)))
    np.testing.assert_allclose(exe.grad_dict["loc"].asnumpy(), [50, 50])
    np.testing.assert_allclose(exe.grad_dict["scale"].asnumpy(), (draws - [[0], [100]]).sum(1) / [1, 2], atol=1e-3)


def test_multinomial_draws_by_frequency_and_never_a_zero():
    counts = np.float32([[0, 1, 3, 0], [2, 0, 0, 2]])
    ids, logs = run(sym.random.multinomial(sym.var("counts"), N), counts=counts)
    shares = np.array([np.bincount(row, minlength=4) for row in ids]) / N
    np.testing.assert_allclose(shares, counts / 4, rtol=0.05)
    np.testing.assert_allclose(logs, np.log(np.take_along_axis(counts, ids, 1) / 4), rtol=1e-6)


def test_shuffle_permutes_rows():
    rows = np.arange(200, dtype="float32").reshape(100, 2)
    [shuffled] = run(sym.random.shuffle(sym.var("x")), x=rows)
    assert (shuffled != rows).any()
    np.testing.assert_array_equal(np.sort(shuffled, axis=0), rows)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: sym.random.normal(0, -1), "scale is -1"),
        (lambda x: sym.random.uniform(2, 1), "high may not be less than low"),
        (lambda x: sym.random.randint(0, 2**40), "int32 cannot hold"),
        (lambda x: sym.random.poisson(x), "lam has to be finite and not negative"),
        (lambda x: sym.random.multinomial(sym.relu(x)), "has to be positive"),
    ],
)
def test_a_bad_parameter_is_named(make, message):
    net = make(sym.var("x"))
    with pytest.raises(graphc.GraphcError, match=message):
        run(net, **dict.fromkeys(net.list_arguments(), (-1.0, 0.0)))
