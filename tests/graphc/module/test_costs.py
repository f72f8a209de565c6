import inspect
import logging

import numpy as np
import pytest

import graphc
from graphc import sym
from graphc.io import DataBatch, NDArrayIter
from graphc.module import Module

MOMENTUM = {"learning_rate": 0.5, "momentum": 0.9, "wd": 0.1, "rescale_grad": 1}
table = sym.var("table_weight", shape=(1000, 2), init=graphc.init.One())
looked_up, LINE = sym.MakeLoss(table[sym.var("data")]), inspect.currentframe().f_lineno


def ready(net=looked_up, **options):
    model = Module(net, **options)
    model.bind([("data", (2,))])
    model.init_params()
    return model


def test_reading_the_outputs_before_update_sweeps_no_table_and_gives_dense_sgd():
    model, w, momentum = ready(fallback="error", table_scans="error"), np.ones(1000), np.zeros(1000)
    model.init_optimizer(optimizer_params=MOMENTUM)
    for k, ids in enumerate(np.array([[1, 2], [3, 3], [1, 4], [2, 5], [3, 1]])):
        model.forward_backward(DataBatch([ids]))
        if k != 2:  # and that one is the compiled step
            np.testing.assert_allclose(model.get_outputs()[0].asnumpy()[:, 0], w[ids], rtol=1e-5)
        model.update()
        momentum = 0.9 * momentum - 0.5 * (np.bincount(ids, minlength=1000) + 0.1 * w)
        w += momentum
    assert not model.executor.fallback_report()
    assert (
        model.executor._function.training.weights["table_weight"].lag._clock[0] == 5
    )  # no step has visited the other rows
    np.testing.assert_allclose(model.get_params()[0]["table_weight"].asnumpy()[:, 0], w, rtol=1e-5)


def test_a_sweep_that_update_cannot_avoid_is_in_the_report_with_the_users_line():
    model = ready()
    model.init_optimizer(optimizer_params=MOMENTUM)
    shared = np.asarray(model.get_params()[0]["table_weight"])  # NumPy has to see every row up to date
    model.forward_backward(DataBatch([np.array([1, 2])]))
    model.get_outputs()
    with pytest.warns(graphc.FallbackWarning, match="sweeps the whole"):
        model.update()
    assert [record.location for record in model.executor.fallback_report()] == [f"{__file__}:{LINE}"]
    assert shared[:2, 0].tolist() == pytest.approx([0.95, 0.45])


def test_fit_opens_with_a_table_scan_or_refuses_it(caplog):
    net, batches = sym.Group([looked_up, sym.MakeLoss((table**2).sum())]), NDArrayIter(np.array([1, 2]), None, 2)
    with caplog.at_level(logging.INFO):
        Module(net).fit(batches, num_epoch=1)
    assert "scans table_weight" in caplog.messages[0] and caplog.messages[1].startswith("Epoch[0]")
    with pytest.raises(graphc.FallbackError, match="scans table_weight"):
        Module(net, table_scans="error").fit(batches, num_epoch=1)
