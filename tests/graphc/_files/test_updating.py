"""A module that holds one checkpoint takes in the changes of the next."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphc
from graphc import nd, sym
from graphc._files import shards
from graphc.io import DataBatch, NDArrayIter
from graphc.module import Module
from graphc.runtime.process import counters
from tests.support.fuzzing import with_tensor

ROWS, LAST = 5000, 4
IDS = np.arange(64)


def network(dtype="float32"):
    ids = sym.Variable("data")
    sparse = sym.Variable("sparse", shape=(ROWS, 16), stype="row_sparse", init="uniform", dtype=dtype)
    dense = sym.Variable("dense", shape=(ROWS, 16), init="uniform", dtype=dtype)
    rows = sym.KeyedTable("keyed", 16, dtype=dtype)[ids] + sparse[ids] + dense[ids] + sym.var("bias", shape=(16,))
    return sym.LinearRegressionOutput(rows, name="fit")


def ready(module):
    module.bind([("data", (64,))], [("fit_label", (64, 16))])
    module.init_params()
    module.init_optimizer(optimizer=graphc.optimizer.AdaGrad(learning_rate=0.1))
    return module


def train(module, ids):
    module.forward_backward(DataBatch([nd.array(ids, dtype="int64")], [nd.ones((len(ids), 16))]))
    module.update()


def held(module):
    params = module.get_params()[0]
    return {name: x.asnumpy() for name, x in params.items() if name != "keyed"} | {
        "keys": params["keyed"].indices.asnumpy(),
        "rows": params["keyed"].data.asnumpy(),
    }


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """The folder, and for each epoch the parameters and the predictions."""
    folder, module, expected = tmp_path_factory.mktemp("days"), ready(Module(network())), []
    for epoch in range(LAST + 1):
        train(module, np.arange(8 * epoch, 8 * epoch + 24) if epoch else np.arange(32, 2000))
        if epoch == 3:
            module.get_params()[0]["keyed"].evict(2)
        module.save_checkpoint(folder / "m", epoch, True, since=epoch - 1 if epoch else None)
        expected.append((held(module), module.predict(IDS).asnumpy()))
    return folder, *zip(*expected, strict=True)


def path(folder, epoch):
    return folder / f"m-{epoch:04d}.params"


def by_load(folder):
    return Module.load(folder / "m", 0)


def by_load_and_a_request(folder):
    (server := by_load(folder)).predict(IDS)
    return server


def by_load_params(folder):
    server = Module(network())
    server.bind([("data", (64,))], for_training=False)
    server.init_params()
    server.load_params(path(folder, 0))
    return server


@pytest.mark.parametrize("start", [by_load, by_load_and_a_request, by_load_params])
def test_only_the_file_of_changes_is_read(start, days, tmp_path):
    folder, params, predictions = days
    server = start(folder)
    for epoch in range(1, LAST + 1):
        shutil.copy(path(folder, epoch), tmp_path / "latest")
        before = counters.totals["allocated_bytes"]
        server.load_params(tmp_path / "latest")
        assert counters.totals["allocated_bytes"] - before < ROWS * 64 / 10
        server.load_params(tmp_path / "latest")  # as a server that polls may
        np.testing.assert_equal(held(server), params[epoch])
        np.testing.assert_allclose(server.predict(IDS), predictions[epoch], atol=1e-6)


def test_a_module_that_has_missed_an_epoch_reads_back_only_to_its_own(days, tmp_path):
    folder, params, _ = days
    server = Module.load(folder / "m", 1)
    shutil.copy(path(folder, 3), tmp_path)
    with pytest.raises(graphc.FormatError, match="since m-0002.params, which is missing"):
        server.load_params(path(tmp_path, 3))
    np.testing.assert_equal(held(server), params[1])
    shutil.copy(path(folder, 2), tmp_path)
    server.load_params(path(tmp_path, 3))
    np.testing.assert_equal(held(server), params[3])


EDITS = {
    "a step": lambda module, params: train(ready(module), [70, 3000]),
    "a keyed row": lambda module, params: params["keyed"].__setitem__([100], 1),
    "eviction": lambda module, params: params["keyed"].evict(0),
    "a sparse table": lambda module, params: params["sparse"].__setitem__(slice(None), 1),
    "NumPy's view": lambda module, params: np.asarray(params["dense"]).fill(1),
}


@pytest.mark.parametrize("edit", EDITS)
def test_what_has_changed_since_it_was_loaded_is_read_from_the_whole_chain(edit, days):
    folder, params, _ = days
    server = by_load(folder)
    EDITS[edit](server, server.get_params()[0])
    server.load_params(path(folder, 1))
    np.testing.assert_equal(held(server), params[1])


def test_a_module_of_another_dtype_does_not_pass_for_the_checkpoint_that_it_loaded(days, tmp_path):
    wide = Module(network("float64"))
    wide.bind([("data", (64,))], for_training=False)
    wide.init_params()
    wide.load_params(shutil.copy(path(days[0], 0), tmp_path))
    wide.save_checkpoint(tmp_path / "m", 1, since=0)
    np.testing.assert_equal(held(Module.load(tmp_path / "m", 1)), held(wide))


DAMAGE = {
    "cut short": lambda data: data[:-1],
    "zeroed": lambda data: data[:-900] + bytes(400) + data[-500:],
    "a slot out of range": lambda data: with_tensor(data, "arg:keyed<slots>", -1, 2**29),
    "a row out of range": lambda data: with_tensor(data, "arg:dense<changed>.indices", -1, ROWS),
    "empty": lambda data: b"",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_file_changes_nothing_and_the_good_one_still_goes_in(damage, days, tmp_path):
    folder, params, _ = days
    server, sound = by_load(folder), path(folder, 1).read_bytes()
    (tmp_path / "next").write_bytes(DAMAGE[damage](sound))
    with pytest.raises(graphc.FormatError, match="cannot load .*next"):
        server.load_params(tmp_path / "next")
    np.testing.assert_equal(held(server), params[0])
    (tmp_path / "next").write_bytes(sound)
    server.load_params(tmp_path / "next")
    np.testing.assert_equal(held(server), params[1])


def test_a_file_that_is_replaced_while_it_is_read_goes_in_whole(tmp_path, monkeypatch):
    for name, value in (("old", 1), ("new", 2)):
        nd.save(tmp_path / name, {"arg:a": nd.full(2, value), "arg:b": nd.full(2, value)})
    module = Module(sym.var("data") * sym.var("a", shape=(2,)) + sym.var("b", shape=(2,)), label_names=None)
    module.bind([("data", (1, 2))], for_training=False)
    module.init_params()
    read_into = shards.Unread.read_into

    def and_replace(self, store):
        read_into(self, store)
        os.replace(shutil.copy(tmp_path / "new", tmp_path / "draft"), tmp_path / "old")

    monkeypatch.setattr(shards.Unread, "read_into", and_replace)
    module.load_params(tmp_path / "old")
    assert [x.tolist() for x in module.get_params()[0].values()] == [[1, 1], [1, 1]]


def test_each_prediction_of_other_threads_is_that_of_one_epoch(days):
    folder, _, predictions = days
    server, served, done = by_load(folder), threading.Semaphore(0), threading.Event()
    server.bind([("data", (64,))], for_training=False)

    def serve(batches):
        seen = set()
        while not done.is_set():
            found = server.predict(np.tile(IDS, batches)).asnumpy().reshape(batches, 64, 16)
            seen.add(next((k for k, x in enumerate(predictions) if abs(found - x).max() < 1e-6), None))
            served.release()
        return seen

    with ThreadPoolExecutor(2) as pool:
        threads = [pool.submit(serve, batches) for batches in (1, 20)]
        try:
            for epoch in list(range(LAST + 1)) * 3:
                server.load_params(path(folder, epoch))
                while served.acquire(blocking=False):
                    pass
                assert all(served.acquire(timeout=60) for _ in range(3))
        finally:
            done.set()
    assert threads[0].result() | threads[1].result() == set(range(LAST + 1))


def test_changes_wait_for_a_prediction_of_several_batches(days):
    folder, _, predictions = days
    server = by_load_and_a_request(folder)
    loading = threading.Thread(target=server.load_params, args=[path(folder, 1)])

    class Interrupted(NDArrayIter):
        count = 0

        def next(self):
            self.count += 1
            if self.count == 2:
                loading.start()
                loading.join(0.3)
            return super().next()

    found = server.predict(Interrupted(np.tile(IDS, 2), None, 64))
    loading.join()
    np.testing.assert_allclose(found, np.tile(predictions[0], (2, 1)), atol=1e-6)
    np.testing.assert_allclose(server.predict(IDS), predictions[1], atol=1e-6)
