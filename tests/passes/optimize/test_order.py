import numpy as np
import pytest

import graphc
from graphc import sym
from graphc.passes.ir.choices import without

pytestmark = pytest.mark.generated


def trained(net, weights, batches, optimizer, *off):
    with without(*off):
        shapes = {name: x.shape for name, x in (weights | batches[0]).items()}
        exe = net.simple_bind(
            grad_req=dict.fromkeys(weights, "write"), optimizer=optimizer, fallback="ignore", **shapes
        )
        exe.copy_params_from(weights)
        for batch in batches:
            exe.step(**batch)
    return {name: exe.arg_dict[name].asnumpy() for name in weights}


def test_layers_on_steps_that_come_before_the_batch_train_as_they_do_in_the_written_order():
    rng = np.random.default_rng(0)
    rows = sym.reshape(sym.swapaxes(sym.var("table")[sym.var("ids")], 0, 1), (-1, 16))
    hidden = sym.reshape(sym.tanh(sym.dot(rows, sym.var("w"))), (6, -1, 24))
    net = sym.mean(sym.square(sym.swapaxes(hidden, 0, 1) - sym.var("y")))
    weights = {"table": rng.normal(size=(50, 16)), "w": rng.normal(size=(16, 24)) / 4}
    batches = [{"ids": rng.integers(0, 50, (n, 6)), "y": rng.normal(size=(n, 6, 24))} for n in (70, 3, 131)]
    ordered, written = (
        trained(net, weights, batches, graphc.optimizer.SGD(learning_rate=1), *off) for off in ([], ["order_axes"])
    )
    for name, first in weights.items():
        assert abs(written[name] - first).max() > 1e-3
        np.testing.assert_allclose(ordered[name], written[name], atol=1e-6)


def test_a_sweep_of_a_table_of_biases_equals_one_that_looks_each_row_up():
    rng = np.random.default_rng(1)
    net = sym.sum(sym.square(sym.var("biases")[sym.var("ids")] - 1))
    weights, batches = {"biases": rng.normal(size=(5003, 1))}, [{"ids": rng.integers(0, 5003, n)} for n in (900, 0, 7)]
    spread, searched = (
        trained(net, weights, batches, graphc.optimizer.RMSProp(learning_rate=0.1, wd=0.1), *off)["biases"]
        for off in ([], ["spread_narrow_gradients"])
    )
    assert (searched != weights["biases"].astype("float32")).all()
    np.testing.assert_allclose(spread, searched, atol=1e-6)


def test_a_gradient_that_is_summed_by_id_keeps_its_rows_in_one_piece():
    fields = sym.reshape(sym.var("table", shape=(1000, 24))[sym.var("ids")], (-1, 6, 6, 4))
    exe = sym.sum(fields * sym.swapaxes(fields, 1, 2), axis=(1, 2, 3)).simple_bind(ids=(64, 6), optimizer="adagrad")
    [update] = (kernel for kernel in exe.explain().kernels if "history" in "".join(kernel.schedule))
    assert "scalar" not in "".join(update.schedule)
