import threading
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
from graphc import autograd, nd, sym
from graphc._engine import programs
from graphc.autograd import _programs


def tracked(values, **options):
    array = nd.array(values)
    array.attach_grad(**options)
    return array


STEPS = [
    lambda F, a, b, v: a * b,
    lambda F, a, b, v: a - 0.5 * b,
    lambda F, a, b, v: F.tanh(a) / (2 + F.square(b)),
    lambda F, a, b, v: F.dot(a, v["square"]),
    lambda F, a, b, v: F.softmax(a) + b.mean(axis=0, keepdims=True),
    lambda F, a, b, v: v["table"][v["ids"]].sum(axis=1) * a,
    lambda F, a, b, v: F.dot(v["csr"], v["table"]) + b,
    lambda F, a, b, v: F.concat(a, b, dim=1)[:, 1:4],
    lambda F, a, b, v: F.where(a > b, a, b * b),
    lambda F, a, b, v: F.split(F.stack(a, b), 2, 0, True)[1].reshape(3, 4).T + F.BlockGrad(a),
]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sampled(3)
def test_recorded_gradients_are_the_executors(seed):
    rng = np.random.default_rng(seed)
    program = [(STEPS[rng.integers(len(STEPS))], *rng.integers(0, k + 1, 2)) for k in range(5)]

    def model(F, v):
        values = [v["x"]]
        for step, a, b in program:
            values.append(step(F, values[a], values[b], v))
        return F.add_n(*values)

    shapes = {"x": (4, 3), "square": (3, 3), "table": (9, 3)}
    arrays = {name: nd.array(rng.normal(size=shape)) for name, shape in shapes.items()}
    arrays["ids"] = nd.array(rng.integers(0, 9, (4, 2)), dtype="int64")
    arrays["csr"] = nd.array(rng.normal(size=(4, 9)) * (rng.random((4, 9)) < 0.3), stype="csr")
    head, net = nd.array(rng.normal(size=(4, 3))), model(sym, {n: sym.var(n, stype=x.stype) for n, x in arrays.items()})
    used = {name: arrays[name] for name in net.list_arguments()}
    grads = {name: nd.zeros(shapes[name]) for name in used if name in shapes}
    exe = net.bind(None, used, grads)
    exe.forward(is_train=True)
    exe.backward(head)
    for name in grads:
        arrays[name].attach_grad(stype="row_sparse" if name == "table" else None)
    with autograd.record():
        result = model(nd, arrays)
    result.backward(head)
    for name, grad in grads.items():
        assert_allclose(arrays[name].grad.asnumpy(), grad.asnumpy(), rtol=1e-4, atol=1e-5)
    assert_allclose(result.asnumpy(), exe.outputs[0].asnumpy(), rtol=1e-4, atol=1e-5)


def test_python_can_branch_on_a_recorded_value():
    x = tracked([1.0, 2.0])
    with autograd.record():
        y = x * 2
        while y.sum() < 20:
            y = y * 2
    y.backward()
    assert x.grad.tolist() == [8, 8]


def test_pause_and_detach_stop_the_gradient():
    x = tracked([3.0])
    with autograd.record():
        with autograd.pause():
            assert not autograd.is_recording() and not autograd.is_training()
            constant = x * x
        y = x * constant + (x * x).detach() * x
    y.backward()
    assert x.grad.tolist() == [18]


def test_add_sums_and_a_graph_serves_once_unless_it_is_retained():
    x = tracked([3.0], grad_req="add")
    grad = x.grad
    with autograd.record():
        y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert grad.tolist() == [12]
    with pytest.raises(graphc.InvalidValueError, match="retain_graph"):
        y.backward()


def test_data_may_change_after_it_was_recorded():
    x, data = tracked([1.0]), nd.array([5.0])
    with autograd.record():
        y = x * data
        data[:] = 2
        y = y * data
    y.backward()
    data[:] = 0
    assert x.grad.tolist() == [10] and y.tolist() == [10]


def test_an_array_with_a_gradient_may_not_change_before_backward():
    x = tracked([1.0])
    with autograd.record():
        y = x * x
    x[:] = 2
    with pytest.raises(graphc.InvalidValueError, match="changed in place"):
        y.backward()


def test_it_may_change_after_backward():
    x = tracked([3.0])
    with autograd.record():
        y, other = x * x, x + 1
    y.backward()
    x[:] = 0
    assert (x.grad.tolist(), y.tolist(), other.tolist()) == ([6], [9], [4])


def test_memory_that_numpy_shares_is_copied():
    values = np.array([3.0], "float32")
    x = nd.from_numpy(values)
    x.attach_grad()
    with autograd.record():
        y = x * x
    values[:] = 1
    y.backward()
    assert x.grad.tolist() == [6]


def test_in_place_arithmetic_is_recorded_and_other_writes_are_refused():
    x, total = tracked([3.0]), nd.zeros(1)
    with autograd.record():
        total += x * x
        total *= 2
        for write in (lambda: nd.zeros(1).__setitem__(0, x), lambda: x.__iadd__(1), lambda: nd.exp(x, out=total)):
            with pytest.raises(graphc.UnsupportedError, match="cannot be recorded"):
                write()
    total.backward()
    assert x.grad.tolist() == [12]


def test_numpys_ufuncs_are_recorded_and_functions_outside_the_table_refused():
    x = tracked([3.0])
    with autograd.record():
        y = np.array([2.0], "float32") * np.square(x) * [2.0]
        with pytest.raises(graphc.UnsupportedError, match=r"graphc\.np"):
            np.median(x)
    y.backward()
    assert x.grad.tolist() == [24]


def test_dropout_keeps_its_mask_between_a_read_and_backward():
    x = tracked(np.ones(200))
    with autograd.record():
        first, second = nd.Dropout(x), nd.Dropout(x)
        seen = second.asnumpy() + first.asnumpy()
        with autograd.predict_mode():
            y = nd.Dropout(first + second)
    y.backward()
    assert set(seen) == {0, 2, 4}
    assert_array_equal(x.grad.asnumpy(), seen)


@pytest.mark.parametrize("use", ["nothing", "read", "backward", "both"])
def test_a_moving_mean_moves_once(use):
    x, mean = tracked([[1.0], [3.0]]), nd.zeros(1)
    with autograd.record():
        y = nd.BatchNorm(x, nd.ones(1), nd.zeros(1), mean, nd.ones(1), momentum=0.5)
    if use in ("read", "both"):
        y.asnumpy()
    if use in ("backward", "both"):
        y.backward()
    assert mean.tolist() == [1]
    x.grad.asnumpy()
    assert mean.tolist() == [1]


def test_a_structure_is_compiled_once_whatever_its_numbers_and_batch_size(monkeypatch):
    plans, plan = [], programs.plan_model
    monkeypatch.setattr(programs, "plan_model", lambda *given: plans.append(given) or plan(*given))
    x = tracked([1.0, 1.0, 1.0])
    for size in (2, 3, 4):
        with autograd.record():
            y = nd.dot(nd.ones((size, 3)), x).sum() / (size / 7)
        y.backward()
        assert_allclose(x.grad.asnumpy(), 7, rtol=1e-6)
    assert len(plans) == 1


def test_a_loop_that_never_repeats_is_told_once(monkeypatch):
    monkeypatch.setattr(_programs, "_thread", _programs._PerThread())
    monkeypatch.setattr(_programs, "_PATIENCE", 2)
    x = tracked([1.0])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for power in (3, 4, 5):
            with autograd.record():
                y = x**power
            y.backward()
            assert x.grad.tolist() == [power]
    assert ["new structure" in str(w.message) for w in caught] == [True]


def test_another_thread_is_not_recorded():
    x, made = tracked([1.0]), []
    with autograd.record():
        thread = threading.Thread(target=lambda: made.append(x + 1))
        thread.start()
        thread.join()
    with pytest.raises(graphc.InvalidValueError, match="inside autograd.record"):
        made[0].backward()


def test_a_sparse_result_has_its_class():
    x = tracked([[1.0, 2.0], [3.0, 4.0]], stype="row_sparse")
    with autograd.record():
        y = nd.dot(nd.array([[0, 2], [0, 0]], stype="csr"), x, transpose_a=True)
    assert isinstance(y, nd.sparse.RowSparseNDArray) and y.indices.tolist() == [1]
