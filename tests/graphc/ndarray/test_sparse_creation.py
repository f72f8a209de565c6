import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd
from tests.support.layouts import MATRIX, assert_holds


def test_csr_parts_are_sorted_and_summed_and_the_callers_are_left_alone():
    data, indices, indptr = np.float32([1, 2, 4, 0]), np.int64([2, 0, 2, 1]), np.int64([0, 3, 3, 4])
    made = nd.sparse.csr_matrix((data, indices, indptr))
    assert (made.data.tolist(), made.indices.tolist(), made.indptr.tolist()) == ([2, 5, 0], [0, 2, 1], [0, 2, 2, 3])
    assert (data.tolist(), indices.tolist(), indptr.tolist()) == ([1, 2, 4, 0], [2, 0, 2, 1], [0, 3, 3, 4])


def test_changing_parts_afterwards_does_not_reach_the_array():
    indices, indptr = nd.array([0], dtype="int64"), np.int64([0, 1])
    made = nd.sparse.csr_matrix(([1], indices, indptr), shape=(1, 2))
    indices[:], indptr[:], made.indices[:], made.indptr[:], made.data[:] = [99] * 5
    matrix = made.asscipy()
    matrix.indices[:], matrix.indptr[:], matrix.data[:] = [99] * 3
    assert_holds(made, [[1, 0]])


@pytest.mark.parametrize(
    ("data", "indices", "indptr", "message"),
    [
        ([1, 2], [0, 1], [0, 2], "indptr has 2 entries, and 2 rows need 3"),
        ([1, 2], [0, 1], [], "indptr has 0 entries"),
        ([1, 2], [0, 1], [0, 3, 2], r"indptr decreases: indptr\[1\] is 3"),
        ([1, 2], [0, 1], [1, 1, 2], "indptr starts at 1"),
        ([1, 2], [0, 1], [0, 1, 1], "indptr ends at 1"),
        ([1, 2], [0, 3], [0, 1, 2], r"indices\[1\] is 3, which is out of range for 3 columns"),
        ([1, 2], [-1, 0], [0, 1, 2], r"indices\[0\] is -1"),
        ([1, 2], [0, 0.5], [0, 1, 2], r"indices\[1\] is 0.5"),
        ([1], [0, 1], [0, 1, 2], r"data has shape \(1,\)"),
        ([1, 2], [[0, 1]], [0, 1, 2], "one axis"),
    ],
)
def test_a_broken_csr_is_refused_with_its_defect(data, indices, indptr, message):
    with pytest.raises(graphc.FormatError, match=message):
        nd.sparse.csr_matrix((data, indices, indptr), shape=(2, 3))


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csr_array])
def test_every_scipy_format_is_read(kind, format):
    matrix = kind(MATRIX).asformat(format)
    assert_holds(nd.sparse.array(matrix), MATRIX)
    assert_holds(nd.sparse.row_sparse_array(matrix), MATRIX)


def test_an_unsorted_scipy_matrix_is_left_unsorted():
    matrix = scipy.sparse.csr_matrix(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3]))
    assert nd.array(matrix).data.tolist() == [2, 4]
    assert matrix.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_a_scipy_matrix_that_was_broken_after_it_was_made_is_refused(format):
    matrix = scipy.sparse.csr_array(MATRIX).asformat(format)
    (matrix.row if format == "coo" else matrix.indices)[0] = 10**9
    with pytest.raises(graphc.FormatError, match="1000000000"):
        nd.array(matrix)


def test_coordinates_are_summed():
    made = nd.sparse.csr_matrix((np.int64([1, 2, 4]), ([1, 0, 1], [2, 0, 2])))
    assert_holds(made, [[2, 0, 0], [0, 0, 5]])
    assert made.dtype == np.int64


def test_rows_are_sorted_and_summed_and_a_stored_row_of_zeros_stays():
    made = nd.sparse.row_sparse_array(([[1, 1], [0, 0], [2, 3]], [3, 1, 3]))
    assert (made.shape, made.indices.tolist(), made.data.tolist()) == ((4, 2), [1, 3], [[0, 0], [3, 4]])


@pytest.mark.parametrize(
    ("data", "indices", "message"),
    [([[1, 2]], [3], "out of range for 3 rows"), ([[1, 2]], [0, 1], r"need \(2, 2\)"), ([[1]], [0], r"need \(1, 2\)")],
)
def test_broken_rows_are_refused(data, indices, message):
    with pytest.raises(graphc.FormatError, match=message):
        nd.sparse.row_sparse_array((data, indices), shape=(3, 2))


@pytest.mark.parametrize("shape", [(3, 2), (0, 2), (3, 0)])
def test_arrays_that_store_nothing(shape):
    for made in (
        nd.sparse.csr_matrix(shape),
        nd.sparse.csr_matrix(([], [], [0] * (shape[0] + 1)), shape),
        nd.sparse.csr_matrix(([], ([], [])), shape),
        nd.sparse.csr_matrix(np.zeros(shape)),
        nd.sparse.row_sparse_array(shape),
        nd.sparse.row_sparse_array(([], []), shape),
        nd.sparse.zeros("row_sparse", shape),
        nd.sparse.empty("csr", shape),
    ):
        assert_holds(made, np.zeros(shape))
        assert made.indices.shape == (0,) and made.asscipy().shape == shape


def test_dtype_is_that_of_the_data_and_float32_for_lists():
    assert nd.sparse.csr_matrix(np.eye(2)).dtype == nd.sparse.row_sparse_array((np.eye(1), [0])).dtype == np.float64
    assert nd.sparse.csr_matrix([[1]]).dtype == nd.sparse.row_sparse_array(([[1]], [0])).dtype == np.float32


def test_a_shape_that_disagrees_with_the_source_is_refused():
    with pytest.raises(graphc.ShapeError, match=r"\(2, 2\).*\(5, 4\)"):
        nd.sparse.csr_matrix(MATRIX, shape=(2, 2))


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_check_format_finds_unsorted_indices(stype):
    array = nd.array(MATRIX, stype=stype)
    array._store.buffers[1].flags.writeable = True
    array._store.buffers[1][:2] = 2
    with pytest.raises(graphc.FormatError, match=r"indices\[1\] is not greater"):
        array.check_format()
