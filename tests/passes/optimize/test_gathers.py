"""The natural spelling of a sparse model is sparse, whatever it is."""

from types import SimpleNamespace

import numpy as np
import pytest

import graphc
from benchmarks.spellings import SPELLINGS, data, variables
from graphc import nd, sym
from tests.support.plans import longest_loop, planned, scratch_sizes

ROWS, WIDTH = 24, 5


def _normalized(rows):
    return rows / np.sqrt((rows * rows).sum(axis=1, keepdims=True) + 1e-10)


NUMPY = {
    "dot(one_hot(ids), W)": lambda v: np.eye(ROWS)[v.ids] @ v.W,
    "dot(one_hot(bags).sum(1), W)": lambda v: np.eye(ROWS)[v.bags].sum(axis=1) @ v.W,
    "take(W * scale)": lambda v: (v.W * v.scale)[v.ids],
    "take(tanh(W))": lambda v: np.tanh(v.W)[v.ids],
    "take(L2Normalization(W))": lambda v: _normalized(v.W)[v.ids],
    "take(W + V)": lambda v: (v.W + v.V)[v.ids],
    "take(concat(W, V))": lambda v: np.hstack([v.W, v.V])[v.ids],
    "take(dot(W, P))": lambda v: (v.W @ v.P)[v.ids],
    "take(W + dot(A, B))": lambda v: (v.W + v.A @ v.B)[v.ids],
    "take(W.T, axis=1)": lambda v: v.W.T[:, v.ids],
    "dot(x, W).T": lambda v: (v.x @ v.W).T,
    "dot(x, W * W)": lambda v: v.x @ (v.W * v.W),
    "dot(x * x, square(V)).sum(1)": lambda v: ((v.x * v.x) @ v.V**2).sum(axis=1, keepdims=True),
    "take(dot(h, W.T), axis=1)": lambda v: (v.h @ v.W.T)[:, v.ids],
    "pick(dot(h, W.T))": lambda v: (v.h @ v.W.T)[np.arange(len(v.ids)), v.ids],
    "x * dot(h, V.T)": lambda v: v.x * (v.h @ v.V.T),
    "dot(x / x.sum(1), W)": lambda v: v.x / v.x.sum(axis=1, keepdims=True) @ v.W,
    "dot(concat(x, y), W)": lambda v: np.hstack([v.x, v.y]) @ v.tall,
    "C[:, ids]": lambda v: v.C[:, v.ids],
    "FullyConnected(x, C)": lambda v: v.x @ v.C.T,
}
TABLES = {"W": "row_sparse", "V": "row_sparse", "A": "row_sparse", "tall": "row_sparse", "C": "csr"}


@pytest.mark.generated
@pytest.mark.parametrize(("batch", "stype"), [(3, "default"), (40, "row_sparse")], ids=["small batch", "large batch"])
@pytest.mark.parametrize("name", NUMPY)
@pytest.mark.sampled(5)
def test_a_spelling_has_numpys_value_and_gradient(name, batch, stype):
    rng, net = np.random.default_rng(0), SPELLINGS[name].natural(variables(ROWS, WIDTH))
    feed = {k: a for k, a in data(ROWS, WIDTH, batch, 2, rng).items() if k in net.list_arguments()}
    weights = [k for k in net.list_arguments() if k not in feed]
    exe = net.simple_bind(
        grad_req=dict.fromkeys(weights, "write"),
        stype_dict={k: stype for k in weights if TABLES.get(k) == "row_sparse"},
        fallback="error",
        **{k: a.shape for k, a in feed.items()},
    )
    values = {k: a.toarray() if hasattr(a, "toarray") else a for k, a in feed.items()}
    values |= {k: rng.uniform(0.2, 1, exe.arg_dict[k].shape) for k in weights}
    exe.copy_params_from({k: values[k] for k in weights})
    expected = NUMPY[name](SimpleNamespace(**values))
    [output] = exe.forward(is_train=True, **feed)
    assert output.stype == ("csr" if name == "x * dot(h, V.T)" else "default")
    np.testing.assert_allclose(output.asnumpy(), expected, rtol=1e-5, atol=1e-6)
    head = rng.normal(size=expected.shape)
    exe.backward(nd.array(head))
    for k in weights:
        slopes = np.zeros(values[k].shape)
        for index in np.ndindex(slopes.shape):  # a complex step gives the derivative without cancellation
            nudged = values[k].astype(complex)
            nudged[index] += 1e-20j
            slopes[index] = (NUMPY[name](SimpleNamespace(**{**values, k: nudged})) * head).sum().imag / 1e-20
        assert exe.grad_dict[k].stype == TABLES.get(k, "default")
        np.testing.assert_allclose(exe.grad_dict[k].asnumpy(), slopes, rtol=1e-3, atol=1e-4)


def test_dropout_of_a_csr_input_drops_the_same_values_forward_and_backward():
    v = variables(ROWS, WIDTH)
    dropped = sym.Dropout(v.x, p=0.25)
    x = data(ROWS, WIDTH, 30, 4, np.random.default_rng(0))["x"]
    exe = sym.Group([sym.dot(dropped, v.W), dropped]).simple_bind(fallback="error", x=x.shape)
    exe.arg_dict["W"][:] = table = np.random.default_rng(1).normal(size=(ROWS, WIDTH))
    product, kept = (out.asnumpy() for out in exe.forward(is_train=True, x=x))
    exe.backward()
    assert 0 < np.count_nonzero(kept) < x.nnz
    np.testing.assert_allclose(kept[kept != 0], x.toarray()[kept != 0] / 0.75, rtol=1e-6)
    np.testing.assert_allclose(product, kept @ table, atol=1e-5)
    assert exe.grad_dict["W"].stype == "row_sparse"
    np.testing.assert_allclose(exe.grad_dict["W"].asnumpy(), kept.T @ np.ones((30, WIDTH)), rtol=1e-5)


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_step_does_nothing_of_the_tables_size(name):
    rows = 10**9
    net = SPELLINGS[name].natural(variables(rows, 16))
    shapes = {"ids": (64,), "bags": (64, 4), "h": (64, 16), "x": (64, rows), "y": (64, rows)}
    plan = planned(net, graphc.optimizer.AdaGrad(), **{k: s for k, s in shapes.items() if k in net.list_arguments()})
    assert not plan.fallbacks
    assert longest_loop(plan) < 10_000
    assert max(scratch_sizes(plan)) < 100_000


@pytest.mark.parametrize(("batch", "pushed"), [(10, True), (10_000, False)])
def test_a_gather_is_pushed_down_only_if_the_batch_is_smaller_than_the_table(batch, pushed):
    v = variables(100, 8)
    compiled = planned(sym.tanh(v.W)[v.ids], grad_req="null", ids=(batch,))
    assert ("push_gather" in [a.rewrite for a in compiled.applied]) == pushed


def test_a_conversion_that_only_a_lookup_needs_is_no_fallback():
    table = sym.Variable("table", shape=(4, 2), stype="row_sparse")
    exe = sym.sigmoid(table)[sym.Variable("ids")].simple_bind(fallback="error", ids=(100,))
    np.testing.assert_array_equal(exe.forward(ids=np.arange(100) % 4)[0].asnumpy(), np.full((100, 2), 0.5))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_mean_or_a_weighted_sum_of_one_hot_rows_is_a_lookup_too(weighted):
    rng, v = np.random.default_rng(0), variables(ROWS, WIDTH)
    hot = sym.one_hot(v.bags, ROWS)
    net = sym.dot((hot * v.values.expand_dims(2)).sum(axis=1) if weighted else hot.mean(axis=1), v.W)
    bags, table = rng.integers(0, ROWS, (3, 4)), rng.normal(size=(ROWS, WIDTH))
    weights = rng.normal(size=(3, 4)) if weighted else np.full((3, 4), 0.25)
    feed = {"bags": bags, **({"values": weights} if weighted else {})}
    exe = net.simple_bind(**{k: a.shape for k, a in feed.items()})
    x = (np.eye(ROWS)[bags] * weights[..., None]).sum(axis=1)
    np.testing.assert_allclose(exe.forward(is_train=True, W=table, **feed)[0].asnumpy(), x @ table, atol=1e-5)
    exe.backward()
    assert exe.grad_dict["W"].stype == "row_sparse"
    np.testing.assert_allclose(exe.grad_dict["W"].asnumpy(), x.T @ np.ones((3, WIDTH)), atol=1e-5)
    if weighted:
        np.testing.assert_allclose(exe.grad_dict["values"].asnumpy(), table[bags].sum(axis=2), atol=1e-5)


def test_a_table_computed_whole_for_a_huge_batch_is_not_for_a_small_one():
    v = variables(100_000, 4)
    exe = sym.tanh(v.W)[v.ids].simple_bind(grad_req="null", ids=(200_000,))
    exe.forward(ids=np.array([0, 1]))
    assert longest_loop(next(iter(exe._function._runners.values()))[0].plan) < 100


def test_a_converted_value_is_not_sampled_at_many_times_its_size():
    a, c = sym.Variable("a", stype="row_sparse"), sym.Variable("c", stype="csr")
    plan = planned(sym.dot((a * 2).tostype("default"), c), grad_req="null", a=(1000, 200), c=(200, 3000))
    assert max(scratch_sizes(plan)) <= 1000 * 3000


def test_a_sample_may_be_indexed_through_another_sample():
    dense = np.random.default_rng(0).integers(0, 3, (6, 37)).astype(np.float32)
    net = sym.take(sym.Variable("x"), sym.Variable("ids"), axis=1)
    [taken] = net.eval(x=nd.array(dense).tostype("csr"), ids=nd.array([5]))
    np.testing.assert_array_equal(taken.asnumpy(), dense[:, [5]])


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
@pytest.mark.parametrize(
    ("spelling", "stype"),
    [
        (lambda w, h, i, hot: (h @ w.T)[i % 2, i], "row_sparse"),
        (lambda w, h, i, hot: w.T @ hot.reshape((-1, ROWS)).T, "row_sparse"),
        (lambda w, h, i, hot: w @ hot.reshape((-1, ROWS)).T, "csr"),
    ],
)
def test_a_lookup_that_is_turned_round_is_sparse(spelling, stype, shape):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(WIDTH, ROWS) if stype == "csr" else (ROWS, WIDTH))
    h, ids = rng.normal(size=(2, WIDTH)), rng.integers(ROWS, size=shape)

    def loss(w, h, i, hot=None):
        return (spelling(w, h, i, sym.one_hot(i, ROWS) if hot is None else hot) ** 2).sum()

    with graphc.fallback("error"):
        value, grad = graphc.value_and_grad(loss)(values, h, ids)
    direction, hot = rng.normal(size=values.shape), np.eye(ROWS)[ids]
    slope = (loss(values + direction, h, ids, hot) - loss(values - direction, h, ids, hot)) / 2  # exact for a square
    assert grad.stype == stype
    np.testing.assert_allclose(
        [value.asscalar(), (grad.asnumpy() * direction).sum()], [loss(values, h, ids, hot), slope]
    )
