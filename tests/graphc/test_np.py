"""`graphc.np` and `npx`, and NumPy's own functions on sparse and recorded arrays."""

import numpy
import pytest
import scipy.special

import graphc
from graphc import autograd, nd, np, npx

M = numpy.array([[0, 2, -1], [0, 0, 0], [5, 0, 5], [1.25, -3, 0]])
CALLS = [
    "np.take(m, 1, axis=1)",
    "np.take(m, [True, False], axis=-1)",
    "np.tril(m, -1)",
    "np.triu(m)",
    "np.split(m, 2)[1]",
    "np.split(m, [1, 5], axis=1)[1]",
    "np.einsum('ij,kj->ik', m, m)",
    "np.argmax(m, axis=1)",
    "np.isnan(m)",
    "np.cumsum(m, 0)",
    "np.any(m > 2, axis=1)",
    "np.all(m, axis=0, keepdims=True)",
]


def tracked(values):
    array = nd.array(values, dtype="float64")
    array.attach_grad()
    return array


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.sampled(3)
def test_a_function_has_numpys_meaning_everywhere(call):
    def on(module, m):
        return eval(call, {"np": module, "m": m})

    array = nd.array(M, dtype="float64")
    with graphc.fallback("ignore"):
        results = [on(np, array), on(numpy, array.tostype("csr")), on(numpy, graphc.sym.var("m")).eval(m=array)[0]]
    with autograd.record():
        results.append(on(numpy, tracked(M)))
    for result in results:
        numpy.testing.assert_array_equal(result.asnumpy(), on(numpy, M), strict=True)


def test_logsumexp_is_scipys():
    numpy.testing.assert_allclose(np.logsumexp(M * 500, axis=1).asnumpy(), scipy.special.logsumexp(M * 500, axis=1))


def test_a_triangle_of_a_sparse_matrix_is_sparse():
    with graphc.fallback("error"):
        lower = numpy.tril(nd.sparse.csr_matrix(([1, 2], ([3, 9], [5, 4])), shape=(10**5, 10**9)))
    assert lower.stype == "csr" and (lower[3, 5].item(), lower[9, 4].item()) == (0, 2)


@pytest.mark.parametrize(
    ("function", "gradient"),
    [
        (np.array, [1, 1]),
        (lambda x: np.array([x, 2 * x], dtype="float32"), [3, 3]),
        (lambda x: np.mean([x[0], x[1]]), [0.5, 0.5]),
        (lambda x: np.maximum([x, x], 1.5), [0, 2]),
        (lambda x: np.full((3, 2), x), [3, 3]),
        (lambda x: np.random.normal(x, 1), [1, 1]),
        (lambda x: np.random.uniform(x, x + 1, (3, 2)), [3, 3]),
        (lambda x: nd.moveaxis(x.reshape(1, 2), 0, 1), [1, 1]),
        (numpy.cumsum, [2, 1]),
        (numpy.tril, [2, 1]),
    ],
)
def test_a_call_on_a_recorded_array_has_its_gradient(function, gradient):
    x = tracked([1, 2])
    with autograd.record():
        y = function(x)
    y.backward()
    assert x.grad.tolist() == pytest.approx(gradient)


@pytest.mark.parametrize("function", [numpy.array, numpy.asarray, lambda x: numpy.mean([x, x])])
def test_numpy_cannot_take_the_values_of_a_recorded_array(function):
    with autograd.record(), pytest.raises(graphc.UnsupportedError, match="asnumpy"):
        function(tracked([1, 2]) * 2)


def test_npx_takes_mxnets_arguments():
    x = nd.array([[-1, 2]])
    assert npx.activation(x).tolist() == [[0, 2]] and npx.activation(x, "softsign")[0, 0].item() == -0.5
    assert npx.pick(x, [5], -1, "clip").tolist() == [2] and npx.pick(x, [2], -1, "wrap", True).tolist() == [[-1]]
