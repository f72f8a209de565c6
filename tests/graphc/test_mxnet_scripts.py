"""The small things that MXNet's training scripts and tests lean on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphc as mx
from graphc import autograd, gluon, nd, sym, test_utils
from graphc.ndarray import op
from graphc.optimizer import Optimizer


@Optimizer.register
class SignMomentum(Optimizer):
    def create_state(self, index, weight):
        return nd.zeros(weight.shape)

    def update(self, index, weight, grad, state):
        self._update_count(index)
        state[:] = 0.5 * state + op.sign(grad * self.rescale_grad) + self._get_wd(index) * weight
        weight[:] -= self._get_lr(index) * state


def test_an_optimizer_written_with_arrays_trains_a_block():
    net = gluon.nn.Dense(1, use_bias=False, in_units=1)
    net.initialize(mx.init.One())
    net.weight.lr_mult = 0.5
    trainer = gluon.Trainer(net.collect_params(), "signmomentum", {"learning_rate": 0.5, "wd": 1})
    for _ in range(2):
        with autograd.record():
            y = net(nd.ones((1, 1)))
        y.backward()
        trainer.step(1)
    assert net.weight.data().tolist() == [[-0.125]] and trainer.optimizer.num_update == 2


def one_weight():
    weight = sym.Variable("w", shape=(1, 1), init=mx.init.One(), lr_mult=0.5)
    return sym.make_loss(sym.dot(sym.Variable("data"), weight)), SignMomentum(learning_rate=0.5, wd=1)


def test_an_optimizer_written_with_arrays_takes_an_executors_step():
    net, optimizer = one_weight()
    exe = net.simple_bind(optimizer=optimizer, data=(1, 1))
    assert [exe.step(data=np.ones((1, 1)))[0].tolist() for _ in range(2)] == [[[1]], [[0.5]]]
    assert exe.arg_dict["w"].tolist() == [[-0.125]]
    assert "SignMomentum runs unfused" in str(exe.explain())
    assert "unfused" not in str(net.explain(optimizer="sgd", data=(1, 1)))


def test_an_optimizer_written_with_arrays_keeps_its_states_when_a_module_is_bound_again(tmp_path):
    net, optimizer = one_weight()
    module, batches = mx.mod.Module(net, label_names=None), mx.io.NDArrayIter(np.ones((1, 1)), batch_size=1)
    module.fit(batches, eval_metric="loss", optimizer=optimizer, num_epoch=1)
    module.reshape([("data", (2, 1))])
    module.forward(mx.io.DataBatch([nd.ones((2, 1))]))
    module.backward()
    module.update()
    assert module.get_params()[0]["w"].tolist() == [[-0.125]]
    with pytest.raises(mx.GraphcError, match="cannot hold the states of SignMomentum"):
        module.save_checkpoint(tmp_path / "model", 1, save_optimizer_states=True)
    assert not list(tmp_path.iterdir())


def test_a_training_script(tmp_path):
    names = {}
    exec("from graphc.test_utils import *", names)
    assert names["mx"] is mx and names["np"] is np and mx.MXNetError is mx.GraphcError

    @mx.metric.register
    @mx.metric.alias("rows_seen")
    class Rows(mx.metric.EvalMetric):
        def __init__(self, scale=1):
            super().__init__("rows", scale=scale, output_names=None, label_names=None)

        def reset(self):
            self.rows = 0

        def update(self, labels, preds):
            mx.metric.check_label_shapes(labels, preds)
            self.rows += len(labels[0])

        def get(self):
            return self.name, self.rows

    (tmp_path / "rows").write_text("1 0:1\n0 1:1\n" * 4)
    batches = mx.io.LibSVMIter(str(tmp_path / "rows"), data_shape=(2,), label_shape=(1,), batch_size=2)
    score = sym.dot(sym.var("data", stype="csr"), sym.var("weight", shape=(2, 1), stype="row_sparse"))
    module = mx.mod.Module(sym.LogisticRegressionOutput(score, name="softmax"))
    module.bind(batches.provide_data, batches.provide_label)
    module.init_params()
    module.init_optimizer(kvstore=mx.kvstore.create("local"), optimizer="sgd")
    metric, speedometer, seen = mx.metric.create("rows_seen"), mx.callback.Speedometer(2, 2), []
    for k, batch in enumerate(batches):
        module.forward_backward(batch)
        module.update()
        module.update_metric(metric, batch.label)
        speedometer(mx.model.BatchEndParam(0, k, metric, None))
        seen.append(metric.get()[1])
    assert seen == [2, 4, 6, 8]  # a report leaves a metric with its own reset running


def test_numbers_as_text():
    assert nd.array([["1", "2.5"]]).tolist() == [[1, 2.5]]
    assert nd.array([str(2**60 + 1)], dtype="int64").tolist() == [2**60 + 1]
    with pytest.raises(mx.InvalidTypeError, match="expected real numbers"):
        nd.array(["one"])


def test_spellings_of_symbols():
    a, b = sym.var("a", shape=(0, 10)), sym.var("b", shape=(12, 0))
    for total in (sym.elemwise_add(a, b, out=a), a + b):
        assert total.infer_shape()[:2] == ([(12, 10), (12, 10)], [(12, 10)])
    layer = sym.FullyConnected(a, num_hidden=1, name="fc", __lr_mult__=2)
    assert float(layer.attr_dict()["fc_weight"]["__lr_mult__"]) == 2
    exe = (-sym.var("x")).bind(mx.cpu(), {"x": nd.ones(1), "unused": nd.ones(2)})
    assert exe.forward()[0].tolist() == [-1]


def test_sgd_on_a_csr_weight():
    weight, update = (
        nd.array([[1, 0], [0, 0]], stype="csr"),
        mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=1)),
    )
    with pytest.warns(mx.FallbackWarning):
        update(0, nd.array([[0, 2], [0, 0]]), weight)
    assert weight.stype == "csr" and weight.tolist() == [[1, -2], [0, 0]]


def test_a_local_kvstore():
    store, out, rows = mx.kv.create("local"), nd.zeros((3, 1)), nd.sparse.zeros("row_sparse", (3, 1))
    store.init("w", nd.ones((3, 1)).tostype("row_sparse"))
    store.push("w", [nd.ones((3, 1)), nd.ones((3, 1))])
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    store.push("w", nd.array([[0], [5], [0]], stype="row_sparse"))
    store.pull("w", out)
    store.row_sparse_pull("w", rows, row_ids=nd.array([1, 1]))
    assert out.tolist() == [[2], [-3], [2]] and rows.tolist() == [[0], [-3], [0]]
    with pytest.raises(mx.UnsupportedError, match="comm="):
        mx.kv.create("dist_sync")


def test_the_checks_of_test_utils_pass_and_fail():
    x, net = np.array([[1.0, 2.0]]), sym.square(sym.var("x"))
    test_utils.check_symbolic_forward(net, [x], [x * x])
    test_utils.check_symbolic_backward(net, {"x": x}, [np.ones((1, 2))], [2 * x])
    test_utils.check_numeric_gradient(net, [x])
    with pytest.raises(AssertionError):
        test_utils.check_symbolic_forward(net, [x], [x])
    with pytest.raises(AssertionError):
        test_utils.check_numeric_gradient(sym.BlockGrad(net) + net, [x])
    for stype in ("csr", "row_sparse"):
        full, empty = (test_utils.rand_ndarray((3, 4), stype, density) for density in (1, 0))
        assert full.stype == stype and full.all() and not empty.any()


@pytest.mark.parametrize(
    "function",
    [
        lambda np, x: np.sum(np.maximum(np.exp(x), 2) * np.abs(x), axis=1, keepdims=True),
        lambda np, x: np.dot(x, np.transpose(x)) + np.mean(x),
        lambda np, x: np.stack([x, np.where(x > 0, x, 7)], axis=-1),
        lambda np, x: np.concatenate([np.take(x, [-1, 0]), np.reshape(np.take(x, [1], axis=-1), -1)]),
        lambda np, x: np.squeeze(np.expand_dims(np.clip(x, -1, 2), 0)) + np.ones_like(x) + np.arange(3),
    ],
)
def test_np_has_numpys_meaning_on_arrays_records_and_symbols(function):
    values = np.array([[1, -2, 3], [0.5, 4, -1]], "float32")
    x = mx.np.array(values)
    x.attach_grad()
    with autograd.record():
        recorded = function(mx.np, x)
    for result in (function(mx.np, x.detach()), recorded, function(mx.np, sym.var("x")).eval(x=values)[0]):
        assert_allclose(result.asnumpy(), function(np, values), rtol=1e-5, strict=False)
    recorded.backward()
    assert x.grad.any()
