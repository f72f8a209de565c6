import contextlib
import copy
import itertools
import os
import shutil
import signal
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import graphc
from graphc import sym
from graphc._files import changes, container
from graphc.io import DataBatch, NDArrayIter
from graphc.module import Module
from graphc.runtime.process import counters
from tests.support import child
from tests.support.fuzzing import SLOW_FUZZ, edits, mutations, with_header, with_tensor, without_checksums

ROWS = 20_000


def module_of(table, seed=0):
    graphc.random.seed(seed)
    return ready(Module(sym.LinearRegressionOutput(table[sym.Variable("data")], name="fit")))


def ready(module):
    module.bind([("data", (8,))], [("fit_label", (8, 16))])
    module.init_params()
    module.init_optimizer(optimizer="adagrad", optimizer_params={"learning_rate": 0.1})
    return module


def plain(rows=ROWS, stype="row_sparse"):
    return sym.Variable("items", shape=(rows, 16), stype=stype, init=graphc.init.Normal(1))


def train(module, *batches):
    for ids in batches:
        module.forward_backward(DataBatch([graphc.nd.array(ids, dtype="int64")], [graphc.nd.ones((len(ids), 16))]))
        module.update()


def held(module):
    arrays = module.get_params()[0]["items"], *module.executor.optimizer_states["items"].values()
    return [x.asnumpy() for a in arrays for x in ((a,) if a.stype == "default" else (a.indices, a.data))]


def assert_same(a, b):
    for x, y in zip(held(a), held(b), strict=True):
        np.testing.assert_array_equal(x, y)


@pytest.mark.parametrize("kind", ["keyed", "row_sparse", "default"])
def test_a_chain_of_small_files_resumes_with_the_same_bits(kind, tmp_path):
    table = sym.KeyedTable("items", 16, min_count=2, max_rows=ROWS) if kind == "keyed" else plain(stype=kind)
    module, prefix, random = module_of(table), tmp_path / "m", np.random.default_rng(0)
    train(module, np.arange(ROWS), np.arange(ROWS))
    module.save_checkpoint(prefix, 0, True)
    beyond = ROWS if kind == "keyed" else 0  # new keys evict old ones, and some are left waiting
    days = [[random.integers(ROWS - 200, ROWS, 100), random.integers(0, 100, 50) + beyond] * 2 for _ in range(4)]
    for epoch in (1, 2, 3):
        train(module, *days[epoch - 1][:3])
        module.save_checkpoint(prefix, epoch, True, since=epoch - 1)
        loaded = ready(Module.load(prefix, epoch, True))
        assert_same(loaded, module)
        for part in ("params", "states"):
            sizes = [(tmp_path / f"m-{k:04d}.{part}").stat().st_size for k in (epoch, 0)]
            assert sizes[0] < 0.03 * sizes[1]
    train(module, *days[3]), train(loaded, *days[3])
    loaded.save_checkpoint(prefix, 4, True, since=3)
    assert (tmp_path / "m-0004.states").stat().st_size < 0.03 * sizes[1]
    assert_same(ready(Module.load(prefix, 4, True)), module)


@pytest.mark.parametrize("stype", ["row_sparse", "default"])
def test_a_lazy_optimizer_s_changes_are_saved_without_reading_the_earlier_rows(stype, tmp_path, monkeypatch):
    monkeypatch.delattr(changes, "_difference")
    module, prefix = module_of(plain(stype=stype)), tmp_path / "m"
    module.save_checkpoint(prefix, 0, True)
    train(module, [3, ROWS - 1])
    module.save_checkpoint(prefix, 1, True, since=0)
    module = ready(Module.load(prefix, 1, True))
    module.forward(DataBatch([graphc.nd.array([8, 9], dtype="int64")], [graphc.nd.ones((2, 16))]), is_train=True)
    module.backward()
    module.update()
    module.save_checkpoint(prefix, 2, True, since=1)
    train(module, [9, 700])
    for epoch, since, rows in ((3, 2, [9, 700]), (4, 1, [8, 9, 700]), (5, 4, [])):
        module.save_checkpoint(prefix, epoch, True, since=since)
        assert_same(ready(Module.load(prefix, epoch, True)), module)
        assert load_file(tmp_path / f"m-{epoch:04d}.params")["arg:items<changed>.indices"].tolist() == rows


def test_changes_hold_what_anything_else_wrote_to_a_plain_table(tmp_path):
    module, prefix = module_of(plain(stype="default")), tmp_path / "m"
    table, shared = module.get_params()[0]["items"], []
    part, gradient = table[40:50], graphc.nd.sparse.row_sparse_array((np.ones((1, 16)), [60]), table.shape, dtype="f4")

    def by_many_saves():
        train(module, [80])
        for _ in range(300):
            changes.follow("another file", table._store, [])

    writers = [
        lambda: table.__setitem__(30, 1),
        lambda: part.__setitem__(2, 1),
        lambda: graphc.nd.sgd_update(table, gradient, lr=1, out=table),
        lambda: shared.append(np.asarray(table)),
        lambda: shared.pop().__setitem__(70, 1),
        by_many_saves,
    ]
    module.save_checkpoint(prefix, 0, True)
    for epoch, write in enumerate(writers, 1):
        write()
        train(module, [epoch])
        module.save_checkpoint(prefix, epoch, True, since=epoch - 1)
        assert_same(ready(Module.load(prefix, epoch, True)), module)


def test_changes_hold_every_row_once_the_optimizer_is_no_longer_lazy(tmp_path):
    module, optimizer = module_of(plain()), graphc.optimizer.SGD(learning_rate=0.1, wd=0.1, lazy_update=True)
    module.init_optimizer(optimizer=optimizer, force_init=True)
    module.save_checkpoint(tmp_path / "m", 0)
    before = held(module)[1]
    train(module, [1])
    optimizer.lazy_update = False
    train(module, [2])
    module.save_checkpoint(tmp_path / "m", 1, since=0)
    np.testing.assert_allclose(
        Module.load(tmp_path / "m", 1).get_params()[0]["items"].asnumpy()[3:], 0.99 * before[3:], 1e-6
    )


def test_changes_record_evictions_and_assignments(tmp_path):
    module = module_of(sym.KeyedTable("items", 16))
    train(module, [1, 2, 3], [3, 4])
    module.save_checkpoint(tmp_path / "m", 0)
    table = module.get_params()[0]["items"]
    table.evict(idle_steps=1)
    table[[4, -9]] = 2
    module.save_checkpoint(tmp_path / "m", 1, True, since=0)
    loaded = ready(Module.load(tmp_path / "m", 1, True))
    assert loaded.get_params()[0]["items"].indices.tolist() == [-9, 3, 4]
    assert_same(loaded, module)


def test_changes_record_the_rows_that_a_plain_table_lost(tmp_path):
    module = module_of(plain())
    module.save_checkpoint(tmp_path / "m", 0)
    table = module.get_params()[0]["items"]
    table.retain(graphc.nd.arange(5, ROWS, dtype="int64")).copyto(table)
    module.save_checkpoint(tmp_path / "m", 1, True, since=0)
    assert (tmp_path / "m-0001.params").stat().st_size < 2000
    assert_same(ready(Module.load(tmp_path / "m", 1, True)), module)


def test_a_table_of_another_descent_is_written_whole(tmp_path):
    first, other = (module_of(sym.KeyedTable("items", 16), seed) for seed in (0, 1))
    train(first, [1], [2]), train(other, [5], [6], [7])
    first.save_checkpoint(tmp_path / "m", 0, True)
    other.save_checkpoint(tmp_path / "m", 1, True, since=0)
    assert_same(ready(Module.load(tmp_path / "m", 1, True)), other)


def test_a_missing_or_foreign_link_is_refused_by_name(tmp_path):
    module, prefix = module_of(sym.KeyedTable("items", 16)), tmp_path / "m"
    module.save_checkpoint(prefix, 0)
    for epoch in (1, 2):
        train(module, [epoch])
        module.save_checkpoint(prefix, epoch, since=epoch - 1)
    with pytest.raises(ValueError, match="a checkpoint before 2"):
        module.save_checkpoint(prefix, 2, since=2)
    module.save_checkpoint(tmp_path / "other", 0)
    shutil.move(tmp_path / "other-0000.params", tmp_path / "m-0000.params")
    for call in (lambda: Module.load(prefix, 2), lambda: module.save_checkpoint(prefix, 3, since=2)):
        with pytest.raises(graphc.FormatError, match=r"since m-0000\.params, and that file is now another"):
            call()
    (tmp_path / "m-0001.params").unlink()
    with pytest.raises(graphc.FormatError, match=r"since m-0001\.params, which is missing"):
        Module.load(prefix, 2)
    with pytest.raises(graphc.FormatError, match="missing"):
        module.save_checkpoint(prefix, 3, since=2)
    assert not (tmp_path / "m-0003.params").exists()


def test_no_way_to_save_replaces_an_epoch_that_a_later_one_builds_on(tmp_path):
    module, prefix = module_of(sym.KeyedTable("items", 16)), tmp_path / "m"
    module.save_checkpoint(prefix, 0, True)
    train(module, [1])
    module.save_checkpoint(prefix, 7, True, since=0)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for save in (
        lambda: module.save_checkpoint(prefix, 0),
        lambda: graphc.model.save_checkpoint(prefix, 0, module.symbol, *module.get_params()),
        lambda: module.save_params(tmp_path / "m-0000.params"),
        lambda: module.save_optimizer_states(tmp_path / "m-0000.states"),
        lambda: graphc.nd.save(tmp_path / "m-0000.params", [graphc.nd.ones(1)]),
    ):
        with pytest.raises(ValueError, match=r"m-0000\.\w+ cannot be replaced: m-0007"):
            save()
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    module.save_checkpoint(prefix, 7, True)
    module.save_checkpoint(prefix, 0, True)


@pytest.mark.parametrize("kind", ["keyed", "row_sparse"])
@pytest.mark.parametrize("since", [0, 3], ids=["before the fit", "after the best epoch"])
@pytest.mark.sampled(2)
def test_changes_stay_small_when_early_stopping_has_restored_the_best_epoch(kind, since, tmp_path):
    module, prefix = module_of(sym.KeyedTable("items", 16) if kind == "keyed" else plain()), tmp_path / "m"
    train(module, np.arange(ROWS))
    module.save_checkpoint(prefix, 0, True)
    batches, held_out = (NDArrayIter(np.arange(100), {"fit_label": np.full((100, 16), y)}, 50) for y in (5.0, -5.0))
    save = graphc.callback.module_checkpoint(module, prefix, 3, True)
    history = module.fit(batches, held_out, num_epoch=9, early_stopping=2, epoch_end_callback=save, progress=False)
    assert (history.best_epoch, history.epochs) == (0, [0, 1, 2])
    module.save_checkpoint(prefix, 4, True, since=since)
    assert_same(ready(Module.load(prefix, 4, True)), module)
    for part in ("params", "states"):  # a row is 64 bytes, and its key, slot and stamp are 24
        assert (tmp_path / f"m-0004.{part}").stat().st_size < 100 * 88 + ROWS // 8 + 4000


def test_rows_that_were_assigned_before_a_checkpoint_are_not_among_the_changes_since(tmp_path):
    module = module_of(sym.KeyedTable("items", 16))
    table = module.get_params()[0]["items"]
    table[np.arange(1000)] = 1
    module.save_checkpoint(tmp_path / "m", 0)
    table[[5]] = 2
    train(module, [7])
    module.save_checkpoint(tmp_path / "m", 1, since=0)
    assert load_file(tmp_path / "m-0001.params")["arg:items<keys>"].tolist() == [5, 7]


def test_a_table_that_took_another_tables_rows_is_not_built_on_its_own_old_ones(tmp_path):
    def two_tables():
        return ready(
            Module(sym.LinearRegressionOutput(sum(sym.KeyedTable(n, 16)[sym.var("data")] for n in "ab"), name="fit"))
        )

    first, second = two_tables(), two_tables()
    train(first, [1, 2])
    first.save_checkpoint(tmp_path / "m", 0)
    tables = copy.deepcopy(first.get_params()[0])
    second.set_params({"a": tables["b"], "b": tables["a"]})
    second.save_checkpoint(tmp_path / "m", 1, since=0)
    assert graphc.model.load_params(tmp_path / "m", 1)[0]["a"].data.tolist() == tables["b"].data.tolist()


@pytest.mark.parametrize("kind", ["keyed", "row_sparse"])
@pytest.mark.slow
def test_a_long_chain_costs_its_bytes_to_load_and_nothing_more_to_extend(kind, tmp_path, monkeypatch):
    rows = (sym.KeyedTable("items", 16) if kind == "keyed" else plain())[sym.Variable("data")]
    dense = sym.Variable("dense", shape=(4200, 16))  # large, and all of it changes in each step
    module = ready(Module(sym.LinearRegressionOutput(rows + dense.mean(axis=0, keepdims=True), name="fit")))
    train(module, np.arange(ROWS))
    module.save_checkpoint(tmp_path / "m", 0)
    opened, listing, costs = [], container.listing, []
    monkeypatch.setattr(container, "listing", lambda source: opened.append(source) or listing(source))
    for epoch in range(1, 31):
        train(module, [epoch, ROWS - epoch])
        opened.clear()
        module.save_checkpoint(tmp_path / "m", epoch, since=epoch - 1)
        costs.append(len(opened))
    assert costs[-1] == costs[3]

    def allocated(epoch):
        before = counters.totals["allocated_bytes"]
        tracemalloc.start()
        loaded = graphc.model.load_params(tmp_path / "m", epoch)[0]
        temporaries = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return loaded, counters.totals["allocated_bytes"] - before + temporaries

    (_, whole), (loaded, chain) = allocated(0), allocated(30)
    assert chain - whole < ROWS * 64 / 2
    assert loaded["items"].data.tolist() == module.get_params()[0]["items"].data.tolist()


def save_and_die(module, fatal):
    """Save in a child that is killed at that call, among those that sync or rename a file. Say whether it died."""
    if not (process := os.fork()):
        calls = itertools.count()

        def dying(function):
            return lambda *given: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == fatal else function(*given)

        os.fsync, os.replace = dying(os.fsync), dying(os.replace)
        module.save_checkpoint("run/m", 2, True, since=1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]) == -signal.SIGKILL


def kill_a_save_at_every_point():
    module = module_of(sym.KeyedTable("items", 16, min_count=2, max_rows=4))
    os.mkdir("before")
    for epoch in (0, 1, 2):
        train(module, [1, 2, epoch + 3], [1, 2, epoch + 3, 7 + epoch])
        module.save_checkpoint("before/m", epoch, True, since=epoch - 1 if epoch else None)
    earlier, old = (ready(Module.load("before/m", epoch, True)) for epoch in (1, 2))
    train(module, [1, 8, 9], [9])
    for fatal in itertools.count():
        shutil.rmtree("run", ignore_errors=True), shutil.copytree("before", "run")
        if not save_and_die(module, fatal):
            break
        assert_same(ready(Module.load("run/m", 1, True)), earlier)
        resumed = ready(Module.load("run/m", 2, True))
        is_old = np.array_equal(held(resumed)[1], held(old)[1])
        print("old" if is_old else "new")
        assert_same(resumed, old if is_old else module)
        resumed.save_checkpoint("run/m", 3, True, since=2)
        assert_same(ready(Module.load("run/m", 3, True)), resumed)


@pytest.mark.slow
def test_a_kill_while_an_epoch_is_saved_again_leaves_the_old_or_the_new_with_its_states(tmp_path):
    outcomes = child.run(kill_a_save_at_every_point, cwd=tmp_path).split()
    assert outcomes == sorted(outcomes, reverse=True) and set(outcomes) == {"old", "new"}


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    module, folder = module_of(sym.KeyedTable("items", 16, min_count=2, max_rows=3)), tmp_path_factory.mktemp("chain")
    for epoch in (0, 1):
        train(module, [1, 2, epoch + 3], [1, epoch + 3, 7 + epoch])
        module.save_checkpoint(folder / "m", epoch, True, since=0 if epoch else None)
    return module, {path: path.read_bytes() for path in sorted(folder.glob("m-0*"))}


@contextlib.contextmanager
def holding(path, content):
    sound = path.read_bytes()
    path.write_bytes(content)
    try:
        yield
    finally:
        path.write_bytes(sound)


@SLOW_FUZZ
@given(st.data())
def test_a_damaged_chain_loads_or_is_refused(chain, data):
    module, files = chain
    path = data.draw(st.sampled_from(list(files)))
    load = module.load_params if path.suffix == ".params" else module.load_optimizer_states
    before = held(module)
    with holding(path, data.draw(edits(files[path]) | mutations([without_checksums(files[path]), files[path]]))):
        try:
            load(path.with_stem("m-0001"))
        except graphc.GraphcError:
            assert [x.tobytes() for x in held(module)] == [x.tobytes() for x in before]
        else:
            train(module, [1, 5])


def test_a_slot_far_above_the_others_is_refused_before_it_costs_gigabytes(chain):
    path, sound = next(iter(chain[1].items()))
    far = with_tensor(sound, "arg:items<slots>", -1, 2**30 - 1)
    with holding(path, far), pytest.raises(graphc.FormatError, match="do not fit together"):
        graphc.nd.load(path)


@pytest.mark.parametrize(("place", "value"), [(["changes", "file"], "a" * 300), (["keyed"], 1.5)], ids=["name", "list"])
def test_changes_are_not_built_on_a_damaged_file(place, value, tmp_path):
    module, path = module_of(sym.KeyedTable("items", 16)), tmp_path / "m-0001.params"
    module.save_checkpoint(tmp_path / "m", 0), module.save_checkpoint(tmp_path / "m", 1, since=0)
    path.write_bytes(with_header(path.read_bytes(), ["notes", *place], value))
    with pytest.raises(graphc.FormatError, match=r"m-0001\.params"):
        module.save_checkpoint(tmp_path / "m", 2, since=1)


@pytest.mark.parametrize("stype", ["row_sparse", "default"])
def test_a_checkpoint_loads_into_a_taller_table_when_asked(stype, tmp_path):
    short, tall = module_of(plain(10, stype)), module_of(plain(25, stype), 1)
    train(short, [1, 9])
    short.save_checkpoint(tmp_path / "m", 0, True)
    fresh = tall.get_params()[0]["items"].asnumpy()
    train(tall, [1, 20])
    with pytest.raises(ValueError, match="shape"):
        tall.load_params(tmp_path / "m-0000.params")
    graphc.random.seed(1)
    tall.load_params(tmp_path / "m-0000.params", grow=True)
    tall.load_optimizer_states(tmp_path / "m-0000.states", grow=True)
    assert not tall.executor.optimizer_states["items"]["history"].asnumpy()[10:].any()
    train(short, [1, 2]), train(tall, [1, 2])
    expected = np.concatenate([short.get_params()[0]["items"].asnumpy(), fresh[10:]])
    np.testing.assert_array_equal(tall.get_params()[0]["items"].asnumpy(), expected)
