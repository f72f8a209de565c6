import numpy as np
import pytest
import scipy.sparse

from graphc import nd, sym

x = sym.Variable("x", stype="csr")


def finder(shape, axis, of=x):
    exe = sym.Group([of.argmax(axis=axis), of.argmin(axis=axis)]).simple_bind(
        x=shape, grad_req="null", fallback="error"
    )
    assert [out.stype for out in exe.outputs] == ["default"] * 2
    return lambda data: [out.asnumpy() for out in exe.forward(x=data)]


@pytest.mark.parametrize(("axis", "turned"), [(0, False), (1, False), (None, False), (1, True)])
def test_ties_stored_zeros_and_nan_give_numpys_position(axis, turned):
    positions = finder((9, 6), axis, x.T if turned else x)
    rng = np.random.default_rng(0)
    for values in ([-1, 0, -0.0], [0, 1, 1], [-1, 0, 2, np.nan, np.inf, -np.inf], [-2, -1]):
        for share in (0, 0.4, 0.9, 1):
            rows, columns = np.nonzero(rng.random((9, 6)) < share)
            data = scipy.sparse.csr_matrix((rng.choice(values, len(rows)), (rows, columns)), (9, 6), np.float32)
            dense = data.toarray().T if turned else data.toarray()
            largest, smallest = positions(data)
            np.testing.assert_array_equal(largest, dense.argmax(axis))
            np.testing.assert_array_equal(smallest, dense.argmin(axis))


def test_a_matrix_that_would_not_fit_as_a_dense_one_has_its_extremes_found():
    data = scipy.sparse.eye(100_000, 10_000_000, dtype=np.float32, format="csr")
    largest, smallest = finder(data.shape, 1)(data)
    np.testing.assert_array_equal(largest, np.arange(100_000))
    np.testing.assert_array_equal(smallest, np.arange(100_000) == 0)
    assert nd.sparse.csr_matrix(-data, dtype="float64").argmax().asnumpy() == 1


def test_scores_whose_best_position_is_an_id_stay_floats():
    scores = sym.FullyConnected(sym.Variable("data"), num_hidden=5, name="fc")
    exe = sym.Variable("table", shape=(5, 2))[scores.argmax(axis=1)].simple_bind(data=(3, 4))
    assert {np.dtype(array.dtype).name for array in exe.arg_dict.values()} == {"float32"}
