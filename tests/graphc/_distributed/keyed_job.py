"""Keyed tables on the ranks of one job, against one process with the joined batch."""

import numpy as np
import pytest

import graphc
from graphc import sym
from graphc.io import DataBatch
from graphc.module import Module
from graphc.runtime.routines.keys import MOST_ROWS
from tests.support.mpi_jobs import run_checks

POOL = np.concatenate([[1, -1, 2**63 - 1, -(2**63), 2**32], np.random.default_rng(0).integers(-(2**63), 2**63, 55)])


def net(**options):
    rows = sym.embedding_bag(sym.Variable("data"), sym.KeyedTable("items", 4, dtype="float64", **options), padding_id=0)
    return sym.LinearRegressionOutput(sym.FullyConnected(rows, num_hidden=1, name="out"), name="fit")


def ready(module):
    graphc.random.seed(1)
    module.bind([("data", (4, 3))], [("fit_label", (4, 1))])
    module.init_params()
    module.init_optimizer(optimizer=graphc.optimizer.Adam(learning_rate=0.05, clip_global_norm=0.1))
    return module


def batch(keys):
    return DataBatch([graphc.nd.array(keys, dtype="int64")], [graphc.nd.array(keys[:, :1] % 3)])


def train(module, keys):
    module.forward_backward(batch(keys))
    module.update()


def table(module):
    return module.get_params()[0]["items"]


def assert_same(comm, split, single):
    keys = sorted(key for its in comm.allgather(table(split).indices.tolist()) for key in its)
    assert keys == table(single).indices.tolist()
    np.testing.assert_allclose(comm.allreduce(table(split)[POOL].asnumpy()), table(single)[POOL], atol=1e-9)


def random_calls_agree_with_one_process(comm, folder):
    split, single = (ready(Module(net(min_count=2), comm=its)) for its in (comm, None))
    random, own = np.random.default_rng(1), slice(comm.rank, None, comm.size)
    for turn, action in enumerate(["step", "step", "predict", "step", "assign", "step", "evict", "step", "reload"] * 3):
        keys = random.choice(POOL, (random.integers(1, 12), 3)) * (random.random(3) < 0.8)
        if action == "step":
            train(split, keys[own]), train(single, keys)
        elif action == "predict":
            split.forward(batch(keys[own]), False), single.forward(batch(keys), False)
            np.testing.assert_allclose(split.get_outputs()[0], single.get_outputs()[0].asnumpy()[own], atol=1e-9)
        elif action == "assign":
            table(split)[POOL[turn : turn + 5]] = table(single)[POOL[turn : turn + 5]] = turn / 100
        elif action == "evict":
            assert comm.allreduce(table(split).evict(3)) == table(single).evict(3)
        else:
            split.save_checkpoint(folder / "split", turn, True, since=turn - 9 if turn > 9 else None)
            single.save_checkpoint(folder / f"single{comm.rank}", turn, True)
            source = "split" if turn % 2 else f"single{comm.rank}"
            split = ready(Module.load(folder / source, turn, True, comm=comm))
            single = ready(Module.load(folder / "split", turn, True))
        assert_same(comm, split, single)
    assert len(table(single)) > 10

    pair = comm.Split(comm.rank // 2)
    assert_same(pair, ready(Module.load(folder / "split", turn, True, comm=pair)), single)


def a_step_that_fails_on_one_rank_adds_nothing_on_any(comm, _):
    module = ready(Module(net(max_rows=30), comm=comm))
    words = table(module)._store.index.words
    most, words[MOST_ROWS] = words[MOST_ROWS], 2 if comm.rank == 0 else 100
    with pytest.raises(graphc.GraphcError, match="no room"):
        train(module, POOL.reshape(-1, 3))
    assert len(table(module)) == 0
    words[MOST_ROWS] = most
    for keys in POOL.reshape(-1, 1, 3):
        train(module, keys)
    assert 20 < comm.allreduce(len(table(module))) <= 30


CHECKS = {
    f.__name__: f for f in (random_calls_agree_with_one_process, a_step_that_fails_on_one_rank_adds_nothing_on_any)
}

if __name__ == "__main__":
    run_checks(CHECKS)
