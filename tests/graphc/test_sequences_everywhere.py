"""Loops and windows train alike through every front end, are explained, and are exported."""

from functools import partial

import numpy as np
import pytest

import graphc
from graphc import autograd, gluon, nd, sym
from tests.support.onnx_runs import exported, run
from tests.support.sequence_models import SUMMARIES

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("summary", SUMMARIES.values(), ids=SUMMARIES)]
close = partial(np.testing.assert_allclose, rtol=2e-4, atol=2e-5)


def first(shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype("float32")


def batch(lengths, steps):
    return {"ids": np.random.default_rng(0).integers(30, size=(len(lengths), steps)), "lengths": np.array(lengths)}


BATCH = batch([3, 0, 1, 2], 3)


def graph(summary):
    """The summary, and the first values of its parameters."""
    params = {}

    def weight(name, shape):
        params[name] = first(shape)
        return sym.Variable(name, shape=shape)

    return summary(sym.var("ids"), sym.var("lengths", dtype="int64"), weight("table", (30, 4)), weight), params


def loss_of(summary, params, ids, lengths):
    return (summary(ids, lengths, params["table"], lambda name, _: params[name]) ** 2).sum()


def bound(net, params, **options):
    exe = net.simple_bind(ids=(4, None), lengths=(4,), **options)
    exe.copy_params_from({name: nd.array(x) for name, x in params.items()})
    return exe


def test_every_front_end_takes_the_same_step_down_the_true_gradient(summary):
    net, params = graph(summary)
    loss, sgd = sym.MakeLoss((net**2).sum()), partial(graphc.optimizer.SGD, learning_rate=1)
    arrays = {name: nd.array(x) for name, x in params.items()}
    _, grads = graphc.value_and_grad(partial(loss_of, summary))(arrays, *BATCH.values())
    assert grads["table"].stype == "row_sparse"
    grads = {name: grad.asnumpy() for name, grad in grads.items()}

    exe = bound(loss, params, optimizer=sgd())
    for name, grad in grads.items():
        ends, step = [], 1e-3 * grad / np.linalg.norm(grad)
        for moved in (params[name] + step, params[name] - step, params[name]):
            exe.arg_dict[name][:] = moved
            ends.append(exe.forward(**BATCH)[0].asscalar())
        assert (ends[0] - ends[1]) / 2e-3 == pytest.approx(np.linalg.norm(grad), rel=0.01)
    exe.step(**BATCH)

    module = graphc.mod.Module(loss, data_names=list(BATCH), label_names=None)
    module.fit(
        graphc.io.NDArrayIter(BATCH, batch_size=4), None, "loss", optimizer=sgd(), arg_params=arrays, num_epoch=1
    )

    own = {name: gluon.Parameter(name, shape=x.shape) for name, x in params.items()}
    for name, param in own.items():
        param.initialize()
        param.set_data(params[name])
    trainer, given = gluon.Trainer(list(own.values()), sgd()), (nd.array(x, dtype="int64") for x in BATCH.values())
    with autograd.record():
        recorded = loss_of(summary, {name: param.data() for name, param in own.items()}, *given)
    recorded.backward()
    trainer.step(1)

    for trained in (exe.arg_dict, module.get_params()[0], {name: param.data() for name, param in own.items()}):
        for name, grad in grads.items():
            close(trained[name].asnumpy(), params[name] - grad, err_msg=name)


def test_the_explanation_has_the_models_lines_and_a_sparse_gradient(summary):
    net, params = graph(summary)
    exe = bound((net**2).sum(), params, optimizer="adagrad")
    exe.step(**BATCH)
    explanation, report = exe.explain(), exe.fallback_report()
    assert not report and not report.table_scans and exe.storage_types()["grad(table)"] == "row_sparse"
    assert "sequence_models.py" in explanation.why("grad(table)")
    for text in (str(explanation), explanation.to_html(), explanation.to_dot(), explanation.to_json()):
        assert "table" in text
    assert len(exe.profile()) == len(explanation.kernels)


def test_an_export_serves_other_batches_and_lengths(summary, tmp_path):
    exe = bound(*graph(summary), grad_req="null")
    session = exported(exe, tmp_path)
    for feed in (BATCH, batch([7, 2], 7), batch([0, 0, 0], 2), batch([2], 2)):
        [served] = run(session, **feed).values()
        close(served, exe.forward(**feed)[0].asnumpy())
