"""Checkpoints of the changes, written and read by the ranks of one job."""

from unittest import mock

import numpy as np
import pytest

import graphc
from graphc import nd, sym
from graphc._files import changes
from graphc.io import DataBatch
from graphc.module import Module
from tests.support.mpi_jobs import run_checks

ROWS = 15_000  # so that a third of the plain table is still large enough to be saved in part


def net():
    ids, plain = sym.Variable("data"), sym.Variable("plain", shape=(ROWS, 16), stype="row_sparse", init="uniform")
    rows = sym.KeyedTable("keyed", 16)[ids] + plain[ids] + sym.Variable("bias", shape=(16,))
    return sym.LinearRegressionOutput(rows, name="fit")


def ready(module):
    module.bind([("data", (8,))], [("fit_label", (8, 16))])
    module.init_params()
    module.init_optimizer(optimizer=graphc.optimizer.AdaGrad(learning_rate=0.1))
    return module


def train(comm, module, ids):
    own = np.array(ids)[comm.rank :: comm.size]
    module.forward_backward(DataBatch([nd.array(own, dtype="int64")], [nd.ones((len(own), 16))]))
    module.update()


def held(comm, module):
    """The whole tables and their states, each as a matrix of all the ids."""
    params, states, found = module.get_params()[0], module.executor.optimizer_states, [module.get_params()[0]["bias"]]
    for array in (params["keyed"], states["keyed"]["history"]):
        found.append(comm.allreduce(array[np.arange(ROWS)].asnumpy()))
    for array in (params["plain"], states["plain"]["history"]):
        found.append(whole := np.zeros((ROWS, 16), np.float32))
        for rank, rows in enumerate(comm.allgather(array.asnumpy())):
            whole[rank :: comm.size] = rows
    return [np.array(x) for x in found]


def size(folder, epoch):
    return sum(path.stat().st_size for path in folder.glob(f"m-{epoch:04d}.params*"))


def a_chain_is_small_and_resumes_on_any_number_of_ranks(comm, folder):
    prefix, module, alone = folder / "m", ready(Module(net(), comm=comm)), comm.Split(comm.rank)
    train(comm, module, range(ROWS))
    module.save_checkpoint(prefix, 0, True)
    for epoch in (1, 2, 3):
        train(comm, module, range(epoch * 10, epoch * 10 + 20))
        if epoch == 3:
            module.get_params()[0]["keyed"].evict(2)
        with mock.patch.object(changes, "_difference", wraps=changes._difference) as comparing:
            module.save_checkpoint(prefix, epoch, True, since=epoch - 1)
        assert comparing.called == (epoch == 2)  # the steps note the plain table's rows from the first save on
        expected = held(comm, module)
        if epoch != 2:  # the next one is saved by a module that has only loaded this one
            module = ready(Module.load(prefix, epoch, True, comm=comm))
            np.testing.assert_equal(held(comm, module), expected)
        assert size(folder, epoch) < size(folder, 0) / 50
    assert np.flatnonzero(expected[1].any(axis=1)).tolist() == list(range(20, 50))
    np.testing.assert_equal(held(alone, ready(Module.load(prefix, 3, True))), expected)

    with pytest.raises(ValueError, match="m-0002.params holds only the changes since it"):
        module.save_checkpoint(prefix, 1)
    pair = comm.Split(comm.rank // 2)
    fewer = ready(Module.load(prefix, 3, True, comm=pair))
    np.testing.assert_equal(held(pair, fewer), expected)
    if comm.size == 3 and pair.size == 2:  # they split the rows otherwise, and so write all of them
        fewer.save_checkpoint(prefix, 4, True, since=3)
        assert size(folder, 4) > ROWS * 64
        np.testing.assert_equal(held(alone, ready(Module.load(prefix, 4, True))), expected)
    comm.Barrier()

    if comm.rank == 0:
        next(folder.glob(f"m-0001.params.*rank{comm.size - 1}-*")).unlink()
    comm.Barrier()
    for call in (lambda: Module.load(prefix, 3, comm=comm), lambda: module.save_checkpoint(prefix, 5, since=3)):
        with pytest.raises(graphc.FormatError, match=r"since m-0001\.params\..*, which is missing"):
            call()
    assert size(folder, 5) == 0


CHECKS = {"chain": a_chain_is_small_and_resumes_on_any_number_of_ranks}

if __name__ == "__main__":
    run_checks(CHECKS)
