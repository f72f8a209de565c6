"""Small graphs whose storage types other frameworks have got wrong."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import graphc
from graphc import nd, sym
from tests.support.gradients import assert_rows, backward


def test_adding_one_to_csr_is_one_fallback_with_its_node_line_and_bytes():
    shifted = sym.Variable("x", stype="csr") + 1
    with pytest.warns(graphc.FallbackWarning):
        exe = shifted.simple_bind(x=(2, 3))
    (out,) = exe.forward(x=scipy.sparse.csr_matrix(np.float32([[0, 2, 0], [0, 0, 0]])))
    assert out.stype == "default"
    assert_array_equal(out.asnumpy(), [[1, 3, 1], [1, 1, 1]])
    (record,) = exe.fallback_report()
    assert (record.node, record.nbytes) == (shifted.name, 24)
    assert "test_storage.py:" in record.location and record.source.startswith("shifted = ")


def test_the_norm_of_a_huge_csr_reads_only_its_values():
    x = scipy.sparse.csr_matrix(([3, 4], ([0, 99_999], [7, 99_999])), shape=(100_000, 100_000), dtype="float32")
    assert nd.norm(nd.array(x)).asscalar() == 5


def test_two_lookups_of_one_table_give_one_row_sparse_gradient():
    table = sym.Variable("table", shape=(6, 2))
    exe = backward(table[sym.var("a")].sum() + table[sym.var("b")].sum(), a=np.array([0, 1]), b=np.array([1, 4]))
    assert_rows(exe.grad_dict["table"], {0: 1, 1: 2, 4: 1})


def test_the_row_sums_of_squares_stay_row_sparse():
    v = nd.sparse.row_sparse_array(([[1, 2], [3, 4]], [1, 3]), shape=(5, 2), dtype="float32")
    exe = sym.sum(sym.square(sym.Variable("v", stype="row_sparse")), axis=1, keepdims=True).bind(args={"v": v})
    assert_rows(exe.forward()[0], {1: 5, 3: 25})
    assert not exe.fallback_report()


def test_a_dense_consumer_absorbs_a_transposed_csr_product():
    x, d = np.float32([[0, 2, 0], [0, 1, 3]]), np.float32([[1, -1], [0.5, 2]])
    product = sym.dot(sym.Variable("x", stype="csr"), sym.Variable("d"), transpose_a=True, name="product")
    exe = sym.sigmoid(product).simple_bind(x=x.shape, d=d.shape)
    assert exe.storage_types()["product_output"] == "row_sparse" and not exe.fallback_report()
    assert_allclose(exe.forward(x=scipy.sparse.csr_matrix(x), d=d)[0].asnumpy(), 1 / (1 + np.exp(-x.T @ d)), 1e-6)


def test_a_sparse_gradient_passes_through_a_reshape():
    exe = backward(sym.Variable("w", shape=(2, 6)).reshape((4, 3))[sym.var("ids")], ids=np.array([3]))
    assert_rows(exe.grad_dict["w"], {1: [0, 0, 0, 1, 1, 1]})


def test_a_csr_product_and_a_weighted_lookup_have_the_same_gradient():
    ids, values, w = np.array([[1, 4], [4, 5]]), np.float32([[2, 3], [5, 7]]), sym.Variable("w", shape=(8, 3))
    x = scipy.sparse.csr_matrix((values.ravel(), ids.ravel(), [0, 2, 4]), shape=(2, 8))
    lookup = (w[sym.var("ids")] * sym.var("values").expand_dims(2)).sum(axis=1)
    for exe in backward(sym.dot(sym.var("x", stype="csr"), w), x=x), backward(lookup, ids=ids, values=values):
        assert_rows(exe.grad_dict["w"], {1: 2, 4: 8, 5: 7})


def test_a_weight_in_a_lookup_and_a_dense_product_gets_a_dense_gradient():
    w, h = sym.Variable("w", shape=(3, 2)), np.float32([[1, 2, 3]])
    exe = backward(w[sym.var("ids")].sum() + sym.dot(sym.var("h"), w).sum(), ids=np.array([2, 2]), h=h)
    assert exe.grad_dict["w"].stype == "default"
    assert_array_equal(exe.grad_dict["w"].asnumpy(), [[1, 1], [2, 2], [5, 5]])


def test_one_row_of_a_product_has_a_gradient_of_one_row():
    exe = backward(sym.dot(sym.Variable("a", shape=(8, 2)), sym.var("b"))[5], b=np.float32([[1, 2], [3, 4]]))
    assert_rows(exe.grad_dict["a"], {5: [3, 7]})
