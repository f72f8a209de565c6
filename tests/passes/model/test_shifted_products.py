import functools

import numpy as np
import pytest
import scipy.sparse

from graphc import nd, sym

x, mean, w = sym.Variable("x", stype="csr"), sym.Variable("mean"), sym.Variable("w")
centred_product = (x - mean) @ w


def arrays(dtype, rows=7, columns=9):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < 0.3)
    values[3], values[:, 4] = 0, 0
    shapes = {"mean": (1, columns), "w": (columns, 3), "head": (rows, 3)}
    return {"x": values.astype(dtype)} | {name: rng.normal(size=shape).astype(dtype) for name, shape in shapes.items()}


@functools.cache
def bound(net, dtype, fallback):
    shapes = {name: value.shape for name, value in arrays(dtype).items() if name != "head"}
    return net.simple_bind(type_dict=dict.fromkeys(shapes, dtype), fallback=fallback, **shapes)


def run(net, given, fallback="error"):
    """The output, and the gradients of `w` and `mean`."""
    exe = bound(net, given["x"].dtype.name, fallback)
    [out] = exe.forward(is_train=True, x=scipy.sparse.csr_matrix(given["x"]), mean=given["mean"], w=given["w"])
    exe.backward(nd.array(given["head"], dtype=given["head"].dtype))
    return out.asnumpy(), exe.grad_dict["w"].asnumpy(), exe.grad_dict["mean"].asnumpy()


def product(a, b):
    """Term by term in extended precision, and the size of the terms."""
    with np.errstate(invalid="ignore"):
        terms = a.astype(np.longdouble)[:, :, None] * b
        return terms.sum(axis=1), abs(terms).sum(axis=1)


def assert_as_accurate_as_dense(found, a, b):
    exact, size = product(a, b)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(found[~finite], exact[~finite].astype(found.dtype))
    assert (abs(found[finite] - exact[finite]) <= 8 * np.finfo(found.dtype).eps * size[finite]).all()


@pytest.mark.parametrize(("dtype", "large"), [("float32", 1e7), ("float64", 1e15)])
@pytest.mark.sampled(2)
def test_values_near_a_large_mean_keep_their_digits(dtype, large):
    given = arrays(dtype)
    given["x"][:, 1], given["mean"][0, 1] = large + np.arange(7), large + 3
    given["x"][1:, 2], given["x"][0, 2], given["mean"][0, 2] = large, 0, large
    given["head"][0] = 0
    out, of_w, of_mean = run(centred_product, given)
    assert_as_accurate_as_dense(out, given["x"] - given["mean"], given["w"])
    assert_as_accurate_as_dense(of_w, (given["x"] - given["mean"]).T, given["head"])
    np.testing.assert_allclose(of_mean[0], -(given["head"] @ given["w"].T).sum(axis=0), rtol=1e-4)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("name", ["x", "mean", "w", "head"])
def test_what_is_not_finite_spreads_as_in_the_dense_product(name, value):
    given = arrays("float32")
    given["head"][:, 0] = abs(given["head"][:, 0])
    given[name][0, 2] = value
    out, of_w, _ = run(centred_product, given)
    assert_as_accurate_as_dense(out, given["x"] - given["mean"], given["w"])
    assert_as_accurate_as_dense(of_w, (given["x"] - given["mean"]).T, given["head"])


@pytest.mark.parametrize(
    "spelling",
    [
        lambda x: sym.FullyConnected((x - mean) / (1 + mean * mean), w.T, num_hidden=3, no_bias=True),
        lambda x: (x - x.mean(axis=1, keepdims=True)) @ (w * mean.T),
        lambda x: (x + ((x - mean) @ w).sum(axis=1, keepdims=True)) @ sym.stop_gradient(w),
    ],
)
@pytest.mark.sampled(2)
def test_other_spellings_agree_with_the_dense_matrix(spelling):
    given = arrays("float64")
    for found, expected in zip(
        run(spelling(x), given, "ignore"), run(spelling(x.tostype("default")), given), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.slow
def test_a_batch_that_would_not_fit_as_a_dense_matrix_is_centred():
    rows, columns = 200_000, 300_000
    data = scipy.sparse.eye(rows, columns, dtype=np.float32, format="csr")
    exe = centred_product.simple_bind(x=data.shape, mean=(1, columns), w=(columns, 1), fallback="error")
    [out] = exe.forward(is_train=True, x=data, mean=np.full((1, columns), 0.5), w=np.ones((columns, 1)))
    exe.backward(nd.ones((rows, 1)))
    assert (out.asnumpy() == 1 - columns / 2).all()
    np.testing.assert_array_equal(exe.grad_dict["w"].asnumpy()[:, 0], (np.arange(columns) < rows) - rows / 2)
    assert (exe.grad_dict["mean"].asnumpy() == -rows).all()


def test_a_shifted_matrix_that_something_else_reads_is_still_reported():
    centred = x - mean
    found = sym.Group([centred @ w, centred.max(axis=1)]).explain(x=(7, 9), mean=(1, 9), w=(9, 3))
    assert [record.node for record in found.fallbacks] == [centred.name]
