"""Nothing is kept for an executor that was dropped, or for a step that is over."""

import gc
import sys
import weakref

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd, sym
from graphc.runtime.process import counters
from tests.support import click_model as model

OPTIMIZERS = {"none": lambda: None, "adagrad": graphc.optimizer.AdaGrad, "momentum": lambda: model.sgd(momentum=0.9)}


def use(exe, seed):
    feed = model.batch(seed, size=seed % 7)
    if exe._function.training:
        exe.step(**feed)
    else:
        exe.forward(True, **feed)
        exe.backward()
    return exe


def growth(action, times):
    """The Python objects that are left, and the kernels that are compiled, by each call after a few."""
    for k in range(14):
        action(k)
    gc.collect()
    blocks, compilations = sys.getallocatedblocks(), counters.totals["compilations"]
    for k in range(times):
        action(k)
    gc.collect()
    return (sys.getallocatedblocks() - blocks) / times, counters.totals["compilations"] - compilations


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_dropped_executor_frees_its_table_without_waiting_for_the_collector(name):
    gc.disable()
    try:
        table = weakref.ref(use(model.bound(optimizer=OPTIMIZERS[name]()), 3).arg_dict["table"]._store.buffers[0])
        assert table() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.slow
def test_executors_leave_nothing_behind(momentum):
    objects, compilations = growth(lambda k: use(model.bound(optimizer=model.sgd(momentum=momentum)), k), 40)
    assert objects < 25 and compilations == 0


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.slow
def test_steps_leave_nothing_behind(name):
    exe = model.bound(optimizer=OPTIMIZERS[name]())
    objects, compilations = growth(lambda k: use(exe, k), 2000)
    assert objects < 0.5 and compilations == 0  # Python's own caches take a few hundred in all, and a leak one a step


def test_an_operation_does_not_keep_its_arrays():
    x = nd.ones((3, 2))
    kept = [weakref.ref(array._store.buffers[0]) for array in (x, x * x)]
    del x
    assert [buffer() for buffer in kept] == [None, None]


def test_an_executor_does_not_keep_the_data_set_that_it_was_fed_from():
    data = nd.sparse.csr_matrix(scipy.sparse.eye(8, 3, format="csr", dtype="float32"))
    indices = weakref.ref(data._store.buffers[1].base)
    exe = (sym.var("x", stype="csr") * 2).simple_bind(x=(4, 3))
    outputs = [exe.forward(x=batch.data[0])[0].asnumpy() for batch in graphc.io.NDArrayIter(data, batch_size=4)]
    del data
    gc.collect()
    assert indices() is None
    np.testing.assert_equal(np.concatenate(outputs), 2 * np.eye(8, 3))
