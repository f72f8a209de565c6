"""Empty batches, large and bad ids, malformed arrays and changing batch sizes."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import graphc
from graphc import nd, sym
from graphc.optimizer import SGD, Adam
from graphc.runtime.process import counters
from tests.support.gradients import again, assert_rows, backward

TABLE = sym.Variable("w", shape=(6, 2), init=graphc.init.One())
EMPTY = {
    "ids": (TABLE[sym.var("x")].sum(axis=1), np.array([[1], [2]]), np.zeros((0, 1), int)),
    "csr": (
        sym.dot(sym.var("x", stype="csr"), TABLE),
        scipy.sparse.eye(2, 6, format="csr"),
        scipy.sparse.csr_matrix((2, 6)),
    ),
}


@pytest.mark.parametrize(("net", "full", "empty"), EMPTY.values(), ids=EMPTY)
@pytest.mark.sampled(2)
def test_an_empty_batch_gives_zeros_no_rows_and_no_lazy_change(net, full, empty):
    exe = backward(net, x=full)
    again(exe, x=empty)
    assert_array_equal(exe.outputs[0].asnumpy(), np.zeros((empty.shape[0], 2)))
    assert_rows(exe.grad_dict["w"], {})
    exe = net.simple_bind(optimizer=Adam(wd=0.1, lazy_update=True), x=full.shape)
    exe.step(x=full)
    before = exe.arg_dict["w"].asnumpy()
    exe.step(x=empty)
    assert_array_equal(exe.arg_dict["w"].asnumpy(), before)


def test_a_table_that_the_batch_does_not_use_gets_no_rows():
    other = sym.Variable("other", shape=(6, 2))
    exe = backward(TABLE[sym.var("a")].sum() + other[sym.var("b")].sum(), a=np.array([1]), b=np.array([2]))
    again(exe, a=np.array([3]), b=np.zeros(0, int))
    assert_rows(exe.grad_dict["w"], {3: 1})
    assert_rows(exe.grad_dict["other"], {})


def test_an_id_beyond_float32_is_never_its_neighbour():
    big = 16_777_217
    exe = backward(sym.Variable("w", shape=(big + 2, 1), stype="row_sparse")[sym.var("ids")], ids=np.array([big]))
    assert_rows(exe.grad_dict["w"], {big: 1})
    again(exe, ids=np.array([big], "float64"))
    assert_rows(exe.grad_dict["w"], {big: 1})
    with pytest.raises(graphc.GraphcError, match="float32"):
        exe.forward(ids=np.array([big], "float32"))
    with pytest.raises(graphc.GraphcError, match="float32"):
        nd.array([big])


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_an_id_out_of_range_is_an_error_that_writes_nothing(stype):
    net = sym.Embedding(sym.var("ids"), sym.var("w", stype=stype), input_dim=6, output_dim=2)
    exe = net.simple_bind(optimizer=SGD(), ids=(3,))
    before = exe.arg_dict["w"].asnumpy()
    for bad in (6, -1):
        with pytest.raises(graphc.IdError, match=rf"ids\[2\] is {bad}, outside the range \[0, 6\)"):
            exe.step(ids=np.array([0, 1, bad]))
    assert_array_equal(exe.arg_dict["w"].asnumpy(), before)


@pytest.mark.parametrize(
    ("indices", "indptr", "defect"),
    [([0, 1], [0, 2], "indptr"), ([0, 1], [0, 2, 1, 2], "indptr.*decreas"), ([0, 3], [0, 1, 2, 2], r"indices\[1\]")],
)
def test_a_malformed_csr_is_refused_at_construction(indices, indptr, defect):
    with pytest.raises(graphc.GraphcError, match=defect):
        nd.sparse.csr_matrix(([1.0, 2.0], indices, indptr), shape=(3, 3))


def test_an_unstored_zero_times_nan_is_zero():
    x, other = nd.array([[2.0, 0.0]], stype="csr"), nd.array([[3.0, np.nan]])
    assert_array_equal((x * other).asnumpy(), [[6, 0]])
    assert_array_equal(nd.dot(x, other.T).asnumpy(), [[6]])


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_prediction_between_steps_changes_nothing(optimizer):
    def weights(predict):
        options = {"momentum": 0.9} if optimizer == "sgd" else {"lazy_update": True}
        exe = (TABLE[sym.var("ids")] ** 2).simple_bind(
            optimizer=graphc.optimizer.create(optimizer, wd=0.1, **options), ids=(2,)
        )
        exe.step(ids=np.array([0, 1]))
        if predict:
            exe.forward(ids=np.array([1, 4, 5]))
        exe.step(ids=np.array([1, 2]))
        return exe.arg_dict["w"].asnumpy()

    assert_array_equal(weights(predict=True), weights(predict=False))


def test_a_smaller_last_batch_needs_no_compilation():
    exe = TABLE[sym.var("ids")].mean().simple_bind(optimizer=SGD(learning_rate=1), ids=(4,))
    exe.step(ids=np.arange(4))
    before = counters.totals["compilations"]
    exe.step(ids=np.array([5]))
    assert counters.totals["compilations"] == before
    assert_allclose(exe.arg_dict["w"].asnumpy()[:, 0], [0.875] * 4 + [1, 0.5])


def test_a_csr_array_in_args_grad_receives_the_whole_gradient():
    x = nd.array([[1, 0], [0, 0]]).tostype("csr")
    for grad_stype, expected in ((None, [[2, 2], [2, 2]]), ("csr", [[2, 0], [0, 0]])):
        grad, net = nd.zeros((2, 2), stype="csr"), sym.Variable("x", grad_stype=grad_stype) * 2
        exe = net.bind(args={"x": x}, args_grad={"x": grad}, fallback="ignore")
        exe.forward(is_train=True)
        exe.backward()
        assert grad.asnumpy().tolist() == expected


def test_the_height_of_a_row_sparse_input_may_change():
    exe = (sym.Variable("x", stype="row_sparse") * 2).simple_bind(x=(4, 3))
    for height in (2, 20, 0):
        x = np.arange(3.0 * height).reshape(height, 3) // 3
        [y] = exe.forward(is_train=True, x=nd.array(x).tostype("row_sparse"))
        exe.backward()
        assert (y.stype, y.asnumpy().tolist(), exe.grad_dict["x"].shape) == ("row_sparse", (2 * x).tolist(), x.shape)


@pytest.mark.parametrize("operator", [sym.log_softmax, sym.softmax, sym.max, sym.min, sym.argmax])
@pytest.mark.sampled(2)
def test_an_empty_batch_of_pairs_gives_an_empty_result(operator):
    exe = operator(sym.Variable("users") @ sym.Variable("items").T, axis=1).simple_bind(users=(4, 3), items=(4, 3))
    [result] = exe.forward(is_train=True, users=np.zeros((0, 3)), items=np.zeros((0, 3)))
    exe.backward()
    assert result.size == 0


def test_storage_is_inferred_as_at_bind_for_lookups_from_a_computed_csr():
    c, ids = sym.Variable("c", stype="csr"), sym.Variable("ids")
    net = sym.take(sym.take(sym.take(c * c.sum(axis=1, keepdims=True), ids), ids), ids)
    assert net.infer_storage_type()[1] == [net.simple_bind(c=(5, 4), ids=(5,)).outputs[0].stype] == ["csr"]
    assert sym.take(c, ids).infer_storage_type(shapes={"c": (5, 4), "ids": (2, 3)})[1] == ["default"]


def test_an_input_of_one_row_is_broadcast_when_a_batch_bound_at_one_grows():
    exe = (sym.Variable("b") - sym.Variable("x")).simple_bind(b=(1,), x=(1,))
    exe.forward(is_train=True, b=np.ones(1, "f"), x=np.ones(3, "f"))
    exe.backward()
    assert exe.grad_dict["b"].asnumpy().tolist() == [3]


@pytest.mark.parametrize("name", ["mean", "norm", "lookup"])
def test_a_reduction_of_three_axes_to_one_number_has_its_gradient(name):
    x = sym.var("x")
    if name == "lookup":
        exe = x[sym.var("ids")].mean().simple_bind(x=(2, 3), ids=(4, 4))
    else:
        exe = getattr(x, name)().simple_bind(x=(4, 4, 3))
    exe.arg_dict["x"][:] = 2
    exe.forward(is_train=True, **({"ids": np.eye(4, dtype=int)} if name == "lookup" else {}))
    exe.backward()
    expected = {"mean": 1 / 48, "norm": 48**-0.5, "lookup": [[12 / 48] * 3, [4 / 48] * 3]}[name]
    np.testing.assert_allclose(exe.grad_dict["x"].asnumpy(), expected, rtol=1e-6)
