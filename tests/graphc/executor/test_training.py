"""SGD's weight decay and momentum reach the rows outside a batch only when those are next seen."""

import copy
import gc
import pickle
import threading

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import graphc
from graphc import nd, sym
from graphc.optimizer import SGD, get_updater
from graphc.runtime.routines import history
from tests.support.gradients import again, assert_rows
from tests.support.optimizers import Loop, sgd

ROWS = 40
START = np.random.default_rng(0).normal(size=(ROWS, 3))


def schedule(step):
    return 0.02 * (1.5 + np.cos(step / 37))


class Run:
    """An executor and a dense NumPy loop that take the same steps. The gradient depends on the weight."""

    def __init__(self, stype="default", dtype="float64", momentum=0.9, wd=0.01, fallback=None):
        self.optimizer = SGD(momentum=momentum, wd=wd, lr_scheduler=schedule, lazy_update=False)
        self.net = (sym.Variable("w", shape=START.shape, stype=stype, dtype=dtype)[sym.Variable("ids")] - 1) ** 2 / 2
        self.exe = self.net.simple_bind(optimizer=self.optimizer, fallback=fallback, ids=(3,))
        self.weight, self.loop = self.exe.arg_dict["w"], Loop(sgd, START, momentum=momentum)
        self.weight[:] = START
        self.rng = np.random.default_rng(1)

    def batch(self):
        """Some rows are frequent, some wait for hundreds of steps, and the last is never read."""
        ids, grad = np.minimum(self.rng.geometric(0.2, 3) - 1, ROWS - 2), np.zeros(START.shape)
        np.add.at(grad, ids, self.loop.weight[ids] - 1)
        return ids, grad

    def steps(self, count):
        for _ in range(count):
            ids, grad = self.batch()
            self.loop.step(grad, schedule(self.loop.t + 1), self.optimizer.wd)
            self.exe.step(ids=ids)
        return self

    def check(self, values=None, tolerance=1e-11):
        assert_allclose(self.weight.asnumpy() if values is None else values, self.loop.weight, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    "settings", [{}, {"dtype": "float32"}, {"stype": "row_sparse"}, {"momentum": 0}, {"wd": 0}], ids=str
)
@pytest.mark.sampled(2)
def test_a_thousand_steps_equal_the_dense_loop_without_a_sweep(settings):
    run = Run(**settings).steps(1000)
    assert_allclose(run.weight._store.buffers[0][-1], START[-1], rtol=1e-7)  # no step has written the last row
    run.check(tolerance=1e-5 if "dtype" in settings else 1e-11)
    assert not run.exe.fallback_report()


def test_training_goes_on_past_the_end_of_the_history():
    run = Run(wd=1e-5)
    lag = run.steps(1).exe._function.training.weights["w"].lag
    # Steps with no ids only add to the history, so they are recorded directly, which is quicker.
    lr, wd = 0.02, 1e-5
    matrix, idle = nd.array([1 - lr * wd, 0.9, -lr * wd, 0.9], dtype="float64"), history.STEPS - 300
    for _ in range(idle):
        lag.record(np.zeros(0), matrix._store)
    power = np.linalg.matrix_power(matrix.asnumpy().reshape(2, 2), idle)
    run.loop.weight, run.loop.states[0] = np.tensordot(power, [run.loop.weight, run.loop.states[0]], 1)
    run.steps(600).check(tolerance=1e-9)


def test_several_tables_lag_behind_csr_products_and_a_global_norm():
    x, init = sym.Variable("x", stype="csr"), graphc.init.Normal(0.3)
    v, w = sym.Variable("v", shape=(ROWS, 4), init=init), sym.Variable("w", shape=(ROWS,), init=init)
    net = ((sym.dot(x, v) ** 2 - sym.dot(x * x, v * v)).sum(axis=1) + sym.dot(x, w) - 1) ** 2
    options = {"learning_rate": 0.02, "momentum": 0.9, "wd": 0.1}
    fused = net.simple_bind(optimizer=SGD(clip_global_norm=0.5, **options), x=(4, ROWS))
    apart, update = net.simple_bind(x=(4, ROWS)), get_updater(SGD(**options))
    apart.copy_params_from({name: fused.arg_dict[name] for name in "vw"})
    for seed in range(20):
        batch = scipy.sparse.random(4, ROWS, 0.1, "csr", "float32", seed)
        fused.step(x=batch)
        again(apart, x=batch)
        graphc.clip_global_norm(apart.grad_arrays, 0.5)
        for name in "vw":
            update(name, apart.grad_dict[name].tostype("default"), apart.arg_dict[name])
    for name in "vw":
        assert_allclose(fused.arg_dict[name].asnumpy(), apart.arg_dict[name].asnumpy(), atol=1e-5)
    assert not fused.fallback_report()


def test_a_table_far_larger_than_memory_catches_up_only_its_stored_rows():
    w = sym.Variable("w", shape=(10**8, 1000), stype="row_sparse", init=graphc.init.Zero())
    exe = w[sym.var("ids")].simple_bind(optimizer=SGD(learning_rate=1, momentum=0.5, lazy_update=False), ids=(1,))
    for row in 10**8 - 1, 7, 3:
        exe.step(ids=np.array([row]))
    assert_rows(exe.arg_dict["w"], {3: -1, 7: -1.5, 10**8 - 1: -1.75})


def lookup_all(run):
    return sym.var("w")[sym.var("ids")].bind(args={"w": run.weight, "ids": nd.arange(ROWS)})


def saved(run, folder):
    nd.save(folder / "w", [run.weight])
    return nd.load(folder / "w")[0].asnumpy()


def assigned(run, folder):
    target = nd.zeros(START.shape, dtype="float64")
    target[:] = run.weight
    return target.asnumpy()


READERS = {
    "asnumpy": lambda run, _: run.exe.arg_arrays[0].asnumpy(),
    "rows": lambda run, _: np.array([run.weight[k].asnumpy().ravel() for k in range(ROWS)]),
    "ids": lambda run, _: run.weight[np.arange(ROWS)].asnumpy(),
    "operator": lambda run, _: (run.weight * 1).asnumpy(),
    "numpy": lambda run, _: np.array(run.weight),
    "copy": lambda run, _: copy.deepcopy(run.weight).asnumpy(),
    "tostype": lambda run, _: run.weight.tostype("csr").asnumpy(),
    "astype": lambda run, _: run.weight.astype("float64").asnumpy(),
    "pickle": lambda run, _: pickle.loads(pickle.dumps(run.weight)).asnumpy(),
    "file": saved,
    "assignment": assigned,
    "eval": lambda run, _: (sym.var("w") * 1).eval(w=run.weight)[0].asnumpy(),
    "constant": lambda run, _: (sym.var("x") * run.weight).eval(x=np.ones(1))[0].asnumpy(),
    "function": lambda run, _: graphc.value_and_grad(lambda w: (w * w).sum() / 2)(run.weight)[1].asnumpy(),
}


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_every_reader_sees_the_present_weight(stype, tmp_path):
    run = Run(stype)
    for read in READERS.values():
        run.check(read(run.steps(5), tmp_path))


def test_forward_and_backward_see_the_present_weight_without_writing_it():
    run = Run().steps(20)
    assert_allclose(run.exe.forward(ids=np.arange(ROWS))[0].asnumpy(), (run.loop.weight - 1) ** 2 / 2)
    again(run.exe, ids=np.arange(ROWS))
    run.check(run.exe.grad_dict["w"].asnumpy() + 1)
    assert_allclose(run.weight._store.buffers[0][-1], START[-1])
    run.steps(20).check()


def test_views_and_executors_made_earlier_see_each_later_step():
    run = Run()
    view, flat, other = run.weight[30:], run.weight.reshape((-1,)), lookup_all(run)
    of_view = (sym.var("x") * 1).bind(args={"x": view})
    for _ in range(2):
        run.steps(5)
        assert_allclose(view.asnumpy(), run.loop.weight[30:])
        run.steps(5).check(flat.asnumpy().reshape(START.shape))
        run.steps(5).check(other.forward()[0].asnumpy())
        run.steps(5)
        assert_allclose(of_view.forward()[0].asnumpy(), run.loop.weight[30:])


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_writers_start_from_the_present_weight(stype):
    run, update = Run(stype), get_updater(SGD(learning_rate=1))
    rows = nd.sparse.row_sparse_array((np.ones((1, 3)), [ROWS - 1]), shape=START.shape, dtype="float64")
    for _ in range(2):
        run.steps(5).weight *= 0.5
        run.loop.weight *= 0.5
        run.steps(5).weight += rows
        run.loop.weight[-1] += 1
        update(0, rows, run.steps(5).weight)
        run.loop.weight[-1] -= 1
        run.steps(5).check()
        run.steps(5).weight[:] = run.loop.weight[:] = START
        run.steps(5).check()


def test_momentum_still_moves_rows_that_were_dropped_from_a_row_sparse_weight():
    run = Run("row_sparse").steps(30)
    run.weight[:] = run.loop.weight[:] = 0
    run.steps(3).check()
    run.steps(3).check()


@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack, lambda w: np.asarray(w[:])])
@pytest.mark.slow
def test_steps_sweep_and_say_so_while_an_export_lives(export):
    run = Run().steps(10)
    shared = export(run.weight)
    run.check(shared)
    with pytest.warns(graphc.FallbackWarning, match="drop the NumPy or DLPack view"):
        run.steps(10)
    run.check(shared)
    assert [record.phase for record in run.exe.fallback_report()] == ["update"]
    last = shared[-1].copy()
    del shared
    gc.collect()
    assert_allclose(run.steps(10).weight._store.buffers[0][-1], last, rtol=0)
    run.check()


def test_a_changed_optimizer_applies_only_to_later_steps():
    run = Run().steps(10)
    for momentum, wd in (0.5, 0.01), (0.5, 0.3), (0.0, 0.0), (0.9, 0.1):
        run.optimizer.momentum = run.loop.options["momentum"] = momentum
        run.optimizer.wd = wd
        run.steps(10)
    run.optimizer.lazy_update = True
    run.exe.step(ids=np.zeros(0, int))
    run.check()


def test_a_thread_that_reads_the_weight_does_not_disturb_training():
    run, done = Run(), threading.Event()

    def read():
        while not done.wait(1e-4):
            run.weight.asnumpy()

    reader = threading.Thread(target=read)
    reader.start()
    try:
        run.steps(2000)
    finally:
        done.set()
        reader.join()
    run.check()


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("momentum", [0.0, 0.9])
@pytest.mark.sampled(2)
def test_reading_the_weight_between_forward_and_backward_leaves_the_gradient_alone(stype, momentum):
    run = Run(stype, momentum=momentum).steps(30)
    ids = np.array([0, 9, 17])
    run.exe.forward(is_train=True, ids=ids)
    for _ in range(2):
        assert_allclose(run.weight.asnumpy(), run.loop.weight)
        run.exe.backward()
        assert_allclose(run.exe.grad_dict["w"].asnumpy()[ids], run.loop.weight[ids] - 1)
