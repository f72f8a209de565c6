"""What the differential test cannot see: training, kinks, extreme values, stored rows, and refusals."""

import math

import numpy as np
import pytest
import scipy.special

import graphc
from graphc import nd, sym


def gradients(symbol, head=None, **arrays):
    arrays = {name: x if isinstance(x, nd.NDArray) else nd.array(x, dtype="float64") for name, x in arrays.items()}
    exe = symbol.simple_bind(
        type_dict={name: x.dtype for name, x in arrays.items()}, **{name: x.shape for name, x in arrays.items()}
    )
    [out] = exe.forward(is_train=True, **arrays)
    exe.backward(nd.array(np.ones(out.shape) if head is None else head, dtype=out.dtype))
    return exe


x, y = sym.var("x"), sym.var("y")


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        (sym.relu(x), [0, 0, 1]),
        (abs(x), [-1, 0, 1]),
        (sym.clip(x, 0, 1), [0, 1, 1]),
        (sym.maximum(x, 0), [0, 1, 1]),
        (sym.minimum(x, 0), [1, 1, 0]),
        (x**0, [0, 0, 0]),
        (x**3, [3, 0, 3]),
        (sym.norm(x * 0), [0, 0, 0]),
        (sym.max(abs(x)), [-1, 0, 1]),
        (sym.sigmoid(x * 1000), [0, 250, 0]),
        (sym.Activation(x * 1000, "softrelu"), [0, 500, 1000]),
        (sym.LeakyReLU(x * 1000, act_type="elu"), [0, 250, 1000]),
    ],
    ids=repr,
)
@pytest.mark.sampled(2)
def test_gradients_at_kinks_and_extremes(symbol, expected):
    np.testing.assert_allclose(gradients(symbol, x=[-1, 0, 1]).grad_dict["x"].asnumpy(), expected, atol=1e-12)


def test_halves_round_as_in_mxnet():
    halves = nd.array([-2.5, -1.5, 0.49999997, 1.5, 2.5])
    assert nd.round(halves).asnumpy().tolist() == [-3, -2, 0, 2, 3]
    assert nd.rint(halves).asnumpy().tolist() == [-3, -2, 0, 1, 2]


def test_the_gradient_of_gammaln_is_digamma():
    points = np.array([-7.3, -0.5, 1e-4, 0.5, 1.4616, 30, 1e6])
    got = gradients(sym.gammaln(x), x=points).grad_dict["x"].asnumpy()
    np.testing.assert_allclose(got, scipy.special.digamma(points), rtol=1e-11, atol=1e-13)


def test_large_values_do_not_overflow():
    assert nd.norm(nd.array([3e30, 4e30])).asscalar() == pytest.approx(5e30)
    assert nd.softmax(nd.array([[1000, 0]])).asnumpy().tolist() == [[1, 0]]
    assert nd.log_softmax(nd.array([[1000, 0]])).asnumpy().tolist() == [[0, -1000]]


def test_argmax_takes_the_first_of_a_tie_and_finds_nan():
    assert nd.argmax(nd.array([[1, 3, 3], [1, math.nan, 5]]), axis=1).asnumpy().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("codes", "reverse", "shape"),
    [
        ((4, 0, 2), False, (4, 3, 2)),
        ((-1, 0), True, (6, 4)),
        ((2, -2, 1), False, (2, 3, 4, 1)),
        ((0, -3), False, (2, 12)),
        ((-4, 1, -1, -2), False, (1, 2, 3, 4)),
    ],
)
def test_reshape_reads_mxnets_codes(codes, reverse, shape):
    assert sym.reshape(x, codes, reverse).infer_shape(x=(2, 3, 4))[1] == [shape]


@pytest.mark.parametrize(
    ("symbol", "message"),
    [
        (sym.reshape(x, (5, -1)), r"cannot reshape \(2, 3\) to \(5, -1\)"),
        (sym.reshape(x, (0, 0, 0)), "cannot reshape"),
        (sym.sum(x, axis=2), "axis 2 is out of range"),
        (sym.sum(x, axis=(1, -1)), "twice"),
        (sym.dot(x, x), r"cannot multiply shapes \(2, 3\) and \(2, 3\)"),
        (sym.elemwise_add(x, x.sum()), "differ"),
        (sym.split(x, 2), "does not split into 2"),
        (sym.slice_axis(x, 1, 0, 4), "beyond axis 1"),
        (sym.squeeze(x, 0), "does not have length 1"),
        (sym.Embedding(y, x, 3, 3), r"weight has shape \(2, 3\); expected \(3, 3\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_shapes_that_do_not_fit_are_named(symbol, message):
    with pytest.raises(graphc.ShapeError, match=message):
        symbol.infer_shape(**{name: (2, 3) for name in symbol.list_arguments()})


def test_batch_norm_trains_on_the_batch_and_moves_its_states():
    rng = np.random.default_rng(0)
    data, head, gamma = rng.normal(2, 3, (6, 3)), rng.normal(size=(6, 3)), np.array([1.0, 2, 3])
    net = sym.BatchNorm(x, fix_gamma=False, momentum=0.75, name="bn")
    exe = gradients(net, head, x=data, bn_gamma=gamma)
    spread = np.sqrt(data.var(0) + 0.001)
    normal = (data - data.mean(0)) / spread
    np.testing.assert_allclose(exe.outputs[0].asnumpy(), normal * gamma)
    expected = gamma / spread * (head - head.mean(0) - normal * (head * normal).mean(0))
    np.testing.assert_allclose(exe.grad_dict["x"].asnumpy(), expected)
    np.testing.assert_allclose(exe.grad_dict["bn_gamma"].asnumpy(), (head * normal).sum(0))
    exe.forward(is_train=False)
    exe.forward(is_train=True, x=np.zeros((0, 3)))  # neither of these moves the states
    np.testing.assert_allclose(exe.aux_dict["bn_moving_mean"].asnumpy(), data.mean(0) / 4)
    np.testing.assert_allclose(exe.aux_dict["bn_moving_var"].asnumpy(), 0.75 + data.var(0) / 4)


def test_a_logistic_output_refuses_the_label_minus_one():
    with pytest.raises(graphc.GraphcError, match="binary_labels=True"):
        gradients(sym.LogisticRegressionOutput(x, y), x=[0, 0], y=[1, -1])


def test_dropout_is_seeded_and_its_gradient_has_the_same_mask():
    def run(seed):
        graphc.random.seed(seed)
        return gradients(sym.Dropout(x, p=0.75), x=np.ones((100, 100)))

    exe = run(1)
    kept = exe.outputs[0].asnumpy()
    assert set(np.unique(kept)) == {0, 4} and abs((kept == 0).mean() - 0.75) < 0.02
    np.testing.assert_array_equal(exe.grad_dict["x"].asnumpy(), kept)
    np.testing.assert_array_equal(run(1).outputs[0].asnumpy(), kept)
    assert (exe.forward(is_train=True)[0].asnumpy() != kept).any()


def test_dropout_shares_a_draw_along_axes():
    kept = nd.Dropout(nd.ones((50, 4)), mode="always", axes=(1,)).asnumpy()
    assert (kept == kept[:, :1]).all() and set(kept[:, 0]) == {0, 2}


def test_rrelu_draws_its_slopes_in_training():
    exe = gradients(sym.LeakyReLU(x, act_type="rrelu"), x=-np.ones(200))
    slopes = -exe.outputs[0].asnumpy()
    assert 0.125 <= slopes.min() < 0.15 and 0.3 < slopes.max() <= 0.334
    np.testing.assert_array_equal(exe.grad_dict["x"].asnumpy(), slopes)


@pytest.mark.parametrize(("sparse_grad", "stype"), [(None, "row_sparse"), (True, "row_sparse"), (False, "default")])
def test_only_an_explicit_false_pins_an_embeddings_gradient_dense(sparse_grad, stype):
    exe = gradients(sym.Embedding(x, y, 4, 1, sparse_grad=sparse_grad), x=[2, 2], y=np.zeros((4, 1)))
    assert exe.grad_dict["y"].stype == stype and exe.grad_dict["y"].asnumpy().ravel().tolist() == [0, 0, 2, 0]


@pytest.mark.parametrize("padding", [0, -1])
def test_padding_adds_no_row_to_a_bags_gradient(padding):
    ids, table = [[3, padding], [padding, padding], [3, 1]], np.array([[math.nan], [1], [2], [3]])
    exe = gradients(sym.embedding_bag(x, y, mode="mean", padding_id=padding), x=ids, y=table)
    assert exe.outputs[0].asnumpy().tolist() == [[3], [0], [2]]
    assert exe.grad_dict["y"].indices.asnumpy().tolist() == [1, 3]
    assert exe.grad_dict["y"].data.asnumpy().tolist() == [[0.5], [1.5]]


def test_csr_data_is_ragged_bags_however_it_is_declared():
    bags, table = nd.array([[2, 0, 1], [0, 0, 0]], stype="csr"), nd.array([[1], [5], [4]])
    declared = sym.var("x", stype="csr")
    for data in (x, declared, declared * 1):
        [means] = sym.embedding_bag(data, y, mode="mean").eval(x=bags, y=table)
        assert means.asnumpy().tolist() == [[3], [0]]
    assert nd.embedding_bag(bags, table).asnumpy().tolist() == [[6], [0]]


def test_retain_stores_exactly_the_rows_asked_for():
    kept = nd.sparse.retain(nd.array([[1], [0], [3], [4]], stype="row_sparse"), [3, 1, 3])
    assert kept.indices.asnumpy().tolist() == [1, 3] and kept.data.asnumpy().tolist() == [[0], [4]]


def test_sparse_adagrad_can_be_written_without_a_fallback():
    grad = nd.sparse.row_sparse_array(([[3, 0]], [1]), shape=(3, 2))
    weight, history = nd.ones((3, 2)).tostype("row_sparse"), nd.sparse.zeros("row_sparse", (3, 2))
    with graphc.fallback("error"):
        rows = grad.indices
        history[:] = history + nd.square(grad)
        root = nd.sqrt(nd.sparse.scatter_add(nd.sparse.retain(history, rows), 16, rows))
        weight[:] = weight - 0.5 * (nd.sparse.scatter_div(grad, root, rows) + 0.1 * nd.sparse.retain(weight, rows))
    np.testing.assert_allclose(weight.asnumpy(), [[1, 1], [0.65, 0.95], [1, 1]])
