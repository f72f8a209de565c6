import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import optimizer, sym
from graphc._explain import profile
from graphc.runtime.driver.machine import Machine
from graphc.runtime.process import counters


def model(rows=50, stype=None, grad_req=None):
    table = sym.Variable("table", shape=(rows, 4), stype=stype, grad_req=grad_req)
    wide = sym.FullyConnected(sym.Variable("x", stype="csr"), num_hidden=4, no_bias=True, name="wide")
    hidden = sym.Dropout(sym.BatchNorm(table[sym.Variable("ids")].sum(axis=1) + wide, name="norm"), p=0.3)
    return sym.LinearRegressionOutput(sym.FullyConnected(hidden, num_hidden=1, name="head"), sym.Variable("label"))


def batch(seed, size=6):
    random = np.random.default_rng(seed)
    x = scipy.sparse.random(size, 30, 0.1, "csr", np.float32, random)
    return {"x": x, "ids": random.integers(50, size=(size, 2)), "label": random.random((size, 1), np.float32)}


def bound(net, rule):
    graphc.random.seed(1)
    return net.simple_bind(optimizer=rule, fallback="ignore", x=(6, 30), ids=(6, 2), label=(6, 1))


def contents(exe):
    stores = {name: array._store for name, array in (exe.arg_dict | exe.aux_dict).items()}
    stores |= exe._function.training.states() if exe._function.training else exe._function.grads
    return {name: [part.copy() for part in store.read()] for name, store in stores.items()}


@pytest.mark.parametrize(
    ("stype", "rule"),
    [
        (None, lambda: optimizer.SGD(momentum=0.9, wd=0.1)),
        (None, optimizer.Adam),
        ("row_sparse", optimizer.AdaGrad),
    ],
)
@pytest.mark.slow
def test_training_goes_on_as_if_there_had_been_no_profile(stype, rule):
    def trained(profiled):
        exe = bound(model(stype=stype), rule())
        for seed in range(3):
            exe.step(**batch(seed))
            if profiled:
                assert exe.profile(**batch(10 + seed, size=9)).seconds > 0
        return contents(exe), exe.outputs[0].asnumpy(), exe._function.training.optimizers[0].num_update

    np.testing.assert_equal(trained(True), trained(False))


def test_a_profile_between_forward_and_backward_changes_no_gradient():
    def gradients(profiled):
        exe = bound(model(grad_req="add"), None)
        for name in ("table", "wide_weight", "head_weight", "norm_gamma"):
            exe.arg_dict[name][:] = np.random.default_rng(0).random(exe.arg_dict[name].shape)
        for seed in range(2):
            exe.forward(is_train=True, **batch(seed))
            if profiled:
                assert {k.phase for k in exe.profile(**batch(7))} == {"forward", "states", "backward"}
            exe.backward()
        assert exe.grad_dict["table"].asnumpy().any()
        return contents(exe)

    np.testing.assert_equal(gradients(True), gradients(False))


def test_an_error_leaves_everything_as_it_was(monkeypatch):
    exe = bound(model(stype="row_sparse"), optimizer.AdaGrad())
    exe.step(**batch(0))
    before = contents(exe)
    with pytest.raises(graphc.IdError, match="ids"):
        exe.profile(**batch(1) | {"ids": np.full((6, 2), 50)})
    with pytest.raises(graphc.GraphcError, match="labl"):
        exe.profile(labl=np.zeros(6))
    run = Machine.run

    def interrupted(machine, first, last):
        run(machine, first, last)
        assert any(not np.array_equal(a[0], before[name][0]) for name, a in contents(exe).items())
        raise KeyboardInterrupt

    monkeypatch.setattr(Machine, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        exe.profile(**batch(1))
    np.testing.assert_equal(contents(exe), before)


def test_an_input_that_was_never_given_is_an_error():
    with pytest.raises(graphc.GraphcError, match="missing input: 'label'"):
        bound(model(), optimizer.AdaGrad()).profile(x=batch(0)["x"], ids=batch(0)["ids"])


def test_bytes_follow_the_rows_that_are_fed_and_no_table_is_copied():
    table = sym.Variable("table", shape=(10**8, 16), stype="row_sparse", init=graphc.init.Zero())
    exe = table[sym.Variable("ids")].sum().simple_bind(optimizer=optimizer.SGD(), ids=(100,))
    before = counters.totals["allocated_bytes"]

    def update(ids):
        return sum(k.nbytes for k in exe.profile(ids=ids) if "update(table)" in k.nodes)

    assert update(np.arange(100) * 999) - update(np.zeros(100, "int64")) >= 99 * 2 * 64
    assert counters.totals["allocated_bytes"] - before < 10**6


def test_a_profile_has_a_row_for_each_kernel_in_every_format():
    exe = sym.exp(sym.Variable("x"), name="<e>").simple_bind(grad_req="null", x=(2, 10))
    found = exe.profile(x=np.ones((50, 10), "float32"))
    assert [(k.nodes, k.nbytes) for k in found] == [(("<e>",), 4000)]
    assert "4.0 kB" in str(found) and "&lt;e&gt;" in found._repr_html_()
    assert json.loads(found.to_json())["kernels"][0]["seconds"] == found.seconds


def test_a_result_that_outgrows_its_room_is_profiled():
    x = scipy.sparse.csr_matrix(np.ones((40, 40), "float32"))
    exe = sym.dot(sym.Variable("x", stype="csr"), sym.Variable("y", stype="csr")).simple_bind(x=x.shape, y=x.shape)
    found = exe.profile(x=x, y=x)
    assert len(found) == len(exe.explain().kernels) and found.nbytes > 3 * 1600 * 12


def test_kernels_that_run_side_by_side_are_timed_together_and_counted_once(monkeypatch):
    a, b = sym.exp(sym.Variable("x")), sym.exp(sym.Variable("y"))
    exe = sym.Group([b, a, sym.flip(a, axis=0)]).simple_bind(grad_req="null", x=(3, 5), y=(7, 5))
    clock, run = SimpleNamespace(now=0), Machine.run

    def costing(machine, first, last):
        clock.now += 3 + (last - first)
        return run(machine, first, last)

    monkeypatch.setattr(Machine, "run", costing)
    monkeypatch.setattr(profile, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    found = exe.profile()
    assert [(k.wave, k.seconds) for k in found] == [(0, 4), (0, 4), (1, 4)] and found.seconds == 9
    waves = [{"index": 0, "kernels": [0, 1], "seconds": 5}, {"index": 1, "kernels": [2], "seconds": 4}]
    assert json.loads(found.to_json())["waves"] == waves
    assert "3 kernels in 2 waves" in str(found) and re.findall(r"\d+%", str(found)) == ["56%", "44%"]
