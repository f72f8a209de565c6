"""What the records' samples do not reach: ties, NaN, infinities, empty runs, integers and bad input."""

import numpy as np
import pytest

import graphc
from graphc import nd, sym

NAN, INF = np.nan, np.inf


def equal(got, expected):
    np.testing.assert_allclose(got.asnumpy(), expected, rtol=1e-6)


def test_nan_is_the_largest_and_ties_keep_their_order():
    x = nd.array([0.0, NAN, -0.0, -INF, 3, INF, 3, -2])
    equal(nd.argsort(x), [3, 7, 0, 2, 4, 6, 5, 1])
    equal(nd.argsort(x, is_ascend=False), [1, 5, 4, 6, 0, 2, 7, 3])


def test_integers_are_ranked_and_summed_exactly():
    x = np.array([2**62 + 1, -(2**63), 2**62, 2**63 - 1])
    assert nd.sort(nd.array(x, dtype="int64")).asnumpy().tolist() == sorted(x)
    assert nd.cumsum(nd.array([2**60, 1], dtype="int64")).asnumpy().tolist() == [2**60, 2**60 + 1]


def test_the_outputs_of_topk_are_named_as_in_mxnet_and_survive_saving():
    assert sym.topk(sym.var("x"), name="t").list_outputs() == ["t_output"]
    loaded = sym.load_json(sym.topk(sym.var("x"), None, 2, "both", name="t").tojson())
    assert loaded.list_outputs() == ["t_output0", "t_output1"]
    assert loaded.infer_shape(x=(3, 4))[1] == [(2,), (2,)]


def test_values_that_are_not_finite():
    x = nd.array([NAN, INF, -INF, 0, 2])
    equal(nd.isnan(x), [1, 0, 0, 0, 0])
    equal(nd.isfinite(x), [0, 0, 0, 1, 1])
    equal(nd.nan_to_num(x, nan=5, neginf=-7), [5, np.finfo("float32").max, -7, 0, 2])
    equal(nd.logsumexp(nd.array([[1000, 1000], [-INF, -INF], [INF, 0]]), axis=1), [1000 + np.log(2), -INF, INF])
    equal(nd.log_sigmoid(nd.array([-1000, 1000])), [-1000, 0])
    equal(nd.log_sigmoid(nd.array([1], dtype="uint8")), [-np.log1p(1 / np.e)])


def test_a_stored_zero_counts_and_an_empty_row_gives_zeros():
    x = nd.sparse.csr_matrix(([-1000, -1000, 0, 4], [0, 2, 1, 2], [0, 2, 2, 4]), shape=(3, 3))
    with graphc.fallback("error"):
        equal(nd.max(x, axis=1, stored=True), [-1000, 0, 4])
        equal(nd.min(x, axis=1, stored=True), [-1000, 0, 0])
        equal(nd.mean(x, axis=1, stored=True), [-1000, 0, 2])
        weights = nd.softmax(x, stored=True)
    assert weights.stype == "csr"
    equal(weights, [[0.5, 0, 0.5], [0, 0, 0], [0, 1 / (1 + np.e**4), 1 / (1 + np.e**-4)]])


def test_padding_adds_no_row_to_the_gradient():
    net = sym.Embedding(sym.var("ids"), sym.var("table"), 6, 2, padding_id=0)
    exe = net.simple_bind(ids=(1, 3), grad_req={"table": "write"})
    equal(exe.forward(is_train=True, ids=[[4, 2, 0]], table=np.ones((6, 2), "float32"))[0], [[[1, 1], [1, 1], [0, 0]]])
    exe.backward(nd.ones((1, 3, 2)))
    equal(exe.grad_dict["table"].indices, [2, 4])


def test_the_max_of_ragged_bags_touches_only_the_rows_that_win():
    bags = sym.var("bags", stype="csr")
    net = sym.embedding_bag(bags, sym.var("table", stype="row_sparse"), None, 10**6, 2, mode="max")
    exe = net.simple_bind(bags=(2, 10**6), grad_req={"table": "write"}, fallback="error", table_scans="error")
    table = nd.sparse.row_sparse_array(([[-1, -8], [-9, -9], [-3, -2]], [5, 6, 7]), shape=(10**6, 2))
    data = nd.sparse.csr_matrix(([1, 1, 2], [5, 6, 7], [0, 3, 3]), shape=(2, 10**6))
    equal(exe.forward(is_train=True, bags=data, table=table)[0], [[-1, -4], [0, 0]])
    exe.backward(nd.ones((2, 2)))
    equal(exe.grad_dict["table"].indices, [5, 7])
    equal(exe.grad_dict["table"].data, [[1, 0], [0, 2]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nd.topk(x, k=4), "only 3 elements"),
        (lambda x: nd.topk(x, exclude=x.T), "exclude has shape"),
        (lambda x: nd.argsort(nd.zeros(300), dtype="uint8"), "cannot hold 300 positions"),
        (lambda x: nd.einsum("ij,jk", x, x), "'j' has the lengths 3 and 2"),
        (lambda x: nd.einsum("ij->k", x), "no array has it"),
        (lambda x: nd.slice_like(x, x.T), "on axis 0"),
        (lambda x: nd.gather_nd(x, [[0], [3]]), "3"),
        (lambda x: nd.SequenceLast(x, [1, 4], True, axis=1), "4"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(graphc.GraphcError, match=message):
        call(nd.ones((2, 3)))
