"""A load that runs out of memory leaves every value as it was."""

import copy
import os
import tempfile
import traceback
from pathlib import Path

import numpy as np
import pytest

from graphc import gluon, nd, sym
from graphc.io import DataBatch
from graphc.module import Module
from graphc.ndarray._convert import wrap
from tests.support import child
from tests.support.memory import EXACT_MALLOC, spare_addresses

ROWS, WIDTH = 300_000, 8


def outcome_under(spare, load, read, old, new):
    """Whether the load went in, in a process of its own that has so many bytes to spare."""
    if not (pid := os.fork()):
        try:
            try:
                with spare_addresses(spare):
                    load()
                expected = new
            except MemoryError:
                expected = old
            assert all(map(np.array_equal, read(), expected)), f"a mix of values with {spare:,} bytes to spare"
            os._exit(10 + (expected is new))
        finally:
            traceback.print_exc()
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (10, 11)
    return status == 11


def assert_all_or_nothing(load, read, new):
    """A load that only just fails has come furthest, so this searches for the least memory with which it goes in."""
    old, low, high = read(), 0, 1 << 30
    assert not any(map(np.array_equal, old, new))
    while high - low > 1 << 20:
        middle = (low + high) // 2
        low, high = (low, middle) if outcome_under(middle, load, read, old, new) else (middle, high)
    assert low > 0 and high < 1 << 30


def values(arrays):
    return [(x.data if isinstance(x, nd.sparse.KeyedNDArray) else x).asnumpy().copy() for x in arrays.values()]


def train(module, ids):
    module.forward_backward(DataBatch([nd.array(ids, dtype="int64")], [nd.ones((len(ids), WIDTH))]))
    module.update()


def loads_of_a_module(table):
    def trained():
        ids = sym.var("data")
        rows = sym.var("first", shape=(WIDTH,), init="zeros") + table("a")[ids] + table("b")[ids]
        module = Module(sym.LinearRegressionOutput(rows, name="fit"))
        module.bind([("data", (64,))], [("fit_label", (64, WIDTH))])
        module.init_params()
        module.init_optimizer(optimizer="adagrad")
        train(module, np.arange(ROWS // 2))
        return module

    with tempfile.TemporaryDirectory() as folder:
        prefix, writer, other = Path(folder) / "m", trained(), trained()
        writer.save_checkpoint(prefix, 0)
        train(writer, np.arange(ROWS // 3, 3 * ROWS // 4))
        writer.save_checkpoint(prefix, 1, since=0)
        writer.save_checkpoint(prefix, 2, save_optimizer_states=True)
        server, params = Module.load(prefix, 0), copy.deepcopy(writer.get_params()[0])
        server.predict(np.arange(64))
        for module, load in (
            (server, lambda: server.load_params(f"{prefix}-0001.params")),
            (server, lambda: server.load_params(f"{prefix}-0002.params")),
            (other, lambda: other.set_params(params)),
        ):
            assert_all_or_nothing(load, lambda module=module: values(module.get_params()[0]), values(params))

        def states(module):
            return values({name: wrap(store) for name, store in module._model.bound.training.states().items()})

        other.set_params(params)
        assert_all_or_nothing(
            lambda: other.load_optimizer_states(f"{prefix}-0002.states"), lambda: states(other), states(writer)
        )


def loads_with_keyed_tables():
    loads_of_a_module(lambda name: sym.KeyedTable(name, WIDTH))


def loads_with_row_sparse_tables():
    loads_of_a_module(lambda name: sym.var(name, shape=(ROWS, WIDTH), stype="row_sparse", init="zeros"))


def loads_of_a_block():
    def block(count):
        net = gluon.nn.Sequential()
        net.add(gluon.nn.Embedding(4, WIDTH), gluon.nn.KeyedEmbedding(WIDTH))
        net.initialize()
        net[1].weight.data()[np.arange(count)] = count
        return net

    def read(net):
        return values({name: param.data() for name, param in net.collect_params().items()})

    with tempfile.TemporaryDirectory() as folder:
        path, saved, net = Path(folder) / "block", block(ROWS), block(10)
        saved.save_parameters(path)
        assert_all_or_nothing(lambda: net.load_parameters(path), lambda: read(net), read(saved))


@pytest.mark.slow
@pytest.mark.parametrize("loads", [loads_with_keyed_tables, loads_with_row_sparse_tables, loads_of_a_block])
def test_a_load_under_a_limit_on_addresses_changes_everything_or_nothing(loads):
    child.run(loads, **EXACT_MALLOC)
