"""A prediction keeps what only the weights decide, and never past a write."""

import tempfile

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd, sym
from graphc._distributed.module import Alone
from graphc._explain.undo import Undo
from graphc._files import updating
from graphc.gluon.utils import clip_global_norm
from graphc.module._parameters import assign_all
from graphc.runtime.driver import dispatch
from graphc.runtime.driver.machine import Machine
from graphc.runtime.memory.store import Store

NODES, WIDTH = 3000, 16
GRAPH = scipy.sparse.random(NODES, NODES, 0.003, "csr", "float32", np.random.default_rng(0))


def network():
    graph, nodes = sym.var("graph", shape=GRAPH.shape, stype="csr"), sym.var("nodes", shape=(NODES, WIDTH))
    once = sym.tanh(sym.dot(sym.dot(graph, nodes), sym.var("turn", shape=(WIDTH, WIDTH))))
    return sym.sum(sym.dot(graph, once)[sym.var("ids")], axis=1)


@pytest.fixture
def exe():
    rng, wanted = np.random.default_rng(1), {"nodes": "write", "turn": "write"}
    exe = network().simple_bind(ids=(8,), grad_req=wanted, optimizer="sgd", fallback="ignore")
    exe.copy_params_from({"nodes": rng.normal(size=(NODES, WIDTH)), "turn": rng.normal(size=(WIDTH, WIDTH)) / 4})
    exe.arg_dict["graph"][:] = nd.sparse.csr_matrix(GRAPH)
    return exe


def check(exe, count=8):
    ids = np.arange(count) * 7
    [found] = exe.forward(ids=ids)
    graph, nodes, turn = (exe.arg_dict[name].asnumpy() for name in ("graph", "nodes", "turn"))
    np.testing.assert_allclose(found.asnumpy(), (graph[ids] @ np.tanh(graph @ nodes @ turn)).sum(1), atol=1e-4)


def skipped_tasks(exe):
    """In the last prediction."""
    [[runner]] = (its for variant, its in exe._function._runners.items() if variant.kind == "predict")
    table = runner.machine._table
    return int(((table[:, dispatch.PARTS] == 0) & (table[:, dispatch.REUSES] == 1)).sum())


def test_later_predictions_of_any_size_leave_out_the_work_on_the_whole_graph(exe):
    check(exe)
    assert skipped_tasks(exe) == 0
    for count in (8, 3, 40):
        check(exe, count)
        assert skipped_tasks(exe) > 0


def written_through_a_view(exe):
    exe.arg_dict["nodes"][:1500][:] = 1


def written_by_numpy(exe):
    shared = np.from_dlpack(exe.arg_dict["turn"])
    check(exe)
    shared *= -1
    check(exe)
    shared += 0.25


WRITES = {
    "an assignment": lambda exe: exe.arg_dict["turn"].__setitem__(slice(None), 0.1),
    "some rows": lambda exe: exe.arg_dict["nodes"].__setitem__(np.arange(0, NODES, 2), 0.5),
    "an operator in place": lambda exe: exe.arg_dict["nodes"].__imul__(-2),
    "an operator's out": lambda exe: nd.relu(exe.arg_dict["nodes"], out=exe.arg_dict["nodes"]),
    "a view": written_through_a_view,
    "shared memory": written_by_numpy,
    "a step": lambda exe: [exe.step(ids=np.arange(8) * 7) for _ in range(3)],
    "an updater": lambda exe: graphc.optimizer.get_updater(graphc.optimizer.SGD(learning_rate=1))(
        0, nd.ones((WIDTH, WIDTH)), exe.arg_dict["turn"]
    ),
    "a feed": lambda exe: exe.forward(ids=np.arange(8), turn=np.eye(WIDTH)),
    "a copy": lambda exe: exe.copy_params_from({"nodes": np.ones((NODES, WIDTH))}),
    "the graph's values": lambda exe: exe.arg_dict["graph"].__imul__(3),
    "another graph": lambda exe: exe.arg_dict["graph"].__setitem__(slice(None), nd.sparse.csr_matrix(GRAPH.T.tocsr())),
}


@pytest.mark.parametrize("name", WRITES)
def test_nothing_is_kept_past_a_write(name, exe):
    check(exe), check(exe)
    WRITES[name](exe)
    check(exe), check(exe)
    assert skipped_tasks(exe) > 0


def test_a_result_made_during_a_step_is_not_kept(exe, monkeypatch):
    """Another thread may predict after the step has begun, and before it has changed the weights."""
    server, run = network().bind(args=dict(exe.arg_dict), fallback="ignore"), Machine.run

    def after_a_prediction(machine, *span):
        monkeypatch.undo()
        check(server)
        return run(machine, *span)

    monkeypatch.setattr(Machine, "run", after_a_prediction)
    exe.step(ids=np.arange(8) * 7)
    check(server)


def loaded(exe):
    """As a module that serves takes a checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        nd.save(path := f"{folder}/turn.params", {"turn": nd.ones((WIDTH, WIDTH)) / 8})
        with updating.opened(path, {"turn": exe.arg_dict["turn"]._store}) as contents:
            assign_all({"turn": exe.arg_dict["turn"]}, dict(contents.stores), Alone())


def fed_to_another(exe):
    network().bind(args=dict(exe.arg_dict), fallback="ignore").forward(turn=np.eye(WIDTH, dtype="float32"))


UNDER_WAY = {name: WRITES[name] for name in ("an assignment", "some rows", "a view", "a copy")} | {
    "a ufunc's out": lambda exe: np.negative(turn := exe.arg_dict["turn"], out=turn),
    "a ufunc at indices": lambda exe: np.add.at(exe.arg_dict["turn"], [0, 3], 1),
    "a brief export": lambda exe: np.asarray(exe.arg_dict["turn"]).fill(0.1),
    "clipping": lambda exe: clip_global_norm([exe.arg_dict["turn"]], 0.1),
    "a file": loaded,
    "another executor's feed": fed_to_another,
}


@pytest.mark.parametrize("name", UNDER_WAY)
def test_a_result_made_during_a_write_is_not_kept(name, exe, monkeypatch):
    write, weights = Store.write, [exe.arg_dict[name]._store for name in ("nodes", "turn")]

    def with_a_prediction(store):
        buffers = write(store)
        if store.owner in weights:
            monkeypatch.undo()
            check(exe)
        return buffers

    monkeypatch.setattr(Store, "write", with_a_prediction)
    UNDER_WAY[name](exe)
    assert Store.write is write
    check(exe)


def test_a_result_made_while_shared_memory_briefly_held_other_values_is_not_kept(exe, monkeypatch):
    """As when another thread swaps averaged weights in, and out again."""
    shared, run = np.asarray(exe.arg_dict["turn"]), Machine.run

    def after_a_write(machine, *span):
        monkeypatch.undo()
        np.negative(shared, out=shared)
        return run(machine, *span)

    monkeypatch.setattr(Machine, "run", after_a_write)
    exe.forward(ids=np.arange(8))
    np.negative(shared, out=shared)
    check(exe), check(exe)
    assert skipped_tasks(exe) > 0


def test_a_result_made_during_a_profile_is_not_kept(exe, monkeypatch):
    """A profile takes steps, and then puts the weights and their counts of writes back."""
    server, restore = network().bind(args=dict(exe.arg_dict), fallback="ignore"), Undo.restore
    exe.step(ids=np.arange(8))

    def after_a_prediction(undo):
        server.forward(ids=np.arange(8) * 7)
        restore(undo)

    with monkeypatch.context() as patch:
        patch.setattr(Undo, "restore", after_a_prediction)
        exe.profile()
    exe.step(ids=np.arange(8) * 7)
    check(server)


def ones_at(rows):
    return nd.sparse.row_sparse_array((np.ones((len(rows), WIDTH), "float32"), rows), shape=(NODES, WIDTH))


NEW_ROWS = {
    "a step": lambda exe, rows: exe.step(ids=rows),
    "an updater": lambda exe, rows: graphc.optimizer.get_updater(graphc.optimizer.SGD(learning_rate=1))(
        0, ones_at(rows), exe.arg_dict["table"]
    ),
    "an operator": lambda exe, rows: nd.sgd_update(table := exe.arg_dict["table"], ones_at(rows), lr=1, out=table),
}


@pytest.mark.parametrize("name", NEW_ROWS)
def test_the_list_of_stored_rows_is_not_kept_once_a_table_gains_some(name):
    table = sym.var("table", shape=(NODES, WIDTH), stype="row_sparse")
    outputs = [sym.BlockGrad(sym.sum(sym.square(table), axis=0) + table[ids := sym.var("ids")]), table[ids]]
    exe = sym.Group(outputs).simple_bind(ids=(8,), grad_req={"table": "write"}, optimizer="sgd", fallback="ignore")
    exe.arg_dict["table"][:] = ones_at(np.arange(100))
    for start in (200, 300, 400):
        NEW_ROWS[name](exe, np.arange(8) + start)
        values = exe.arg_dict["table"].asnumpy()
        for _ in range(2):
            found = exe.forward(ids=np.arange(8))[0].asnumpy()
            np.testing.assert_allclose(found, np.square(values).sum(0) + values[:8], rtol=1e-6)
        assert skipped_tasks(exe) > 0
