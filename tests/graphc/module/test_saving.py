import copy
import errno
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphc
from graphc import GraphcError, nd, sym
from graphc.io import NDArrayIter
from graphc.module import Module
from graphc.runtime.process import counters
from tests.support.fuzzing import FUZZ, edits, mutations, without_checksums

rng = np.random.default_rng(0)
IDS, LABELS = rng.integers(30, size=(70, 2)), rng.integers(3, size=70)


def network(rows=40, width=4):
    table = sym.Variable("table", shape=(rows, width), stype="row_sparse", init=graphc.init.Normal(0.5))
    hidden = sym.Dropout(sym.BatchNorm(table[sym.Variable("ids")].sum(axis=1), name="norm"), p=0.3)
    return sym.SoftmaxOutput(sym.FullyConnected(hidden, num_hidden=3, name="head"), sym.Variable("label"))


def train(model, num_epoch, optimizer="adam", **options):
    schedule = graphc.lr_scheduler.FactorScheduler(3, 0.8)
    batches = NDArrayIter(IDS, LABELS, 16, shuffle=True, last_batch_handle="roll_over")
    settings = {"learning_rate": 0.1, "lr_scheduler": schedule}
    model.fit(batches, optimizer=optimizer, optimizer_params=settings, num_epoch=num_epoch, progress=False, **options)
    return model


def bits(arg_params, aux_params):
    return {name: (array.stype, array.asnumpy().tobytes()) for name, array in (arg_params | aux_params).items()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model after four epochs, and the prefix of its checkpoints after two and four."""
    prefix = tmp_path_factory.mktemp("checkpoints") / "model"
    graphc.random.seed(7)
    model = Module(network(), ["ids"])
    return train(model, 4, epoch_end_callback=graphc.callback.module_checkpoint(model, prefix, 2, True)), prefix


@pytest.fixture
def copied(trained, tmp_path):
    shutil.copytree(trained[1].parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / "model"


@pytest.mark.slow
def test_resumed_training_gives_the_same_bits(trained):
    model, prefix = trained
    graphc.random.seed(99)
    resumed = train(Module.load(prefix, 2, load_optimizer_states=True), 4, begin_epoch=2)
    assert bits(*resumed.get_params()) == bits(*model.get_params())
    assert bits(*train(Module.load(prefix, 2), 4, begin_epoch=2).get_params()) != bits(*model.get_params())


def test_a_resumed_run_shuffles_as_before_through_a_prefetching_iterator(trained):
    model, prefix = trained
    graphc.random.seed(99)
    resumed = Module.load(prefix, 2, load_optimizer_states=True)
    batches = graphc.io.PrefetchingIter(NDArrayIter(IDS, LABELS, 16, shuffle=True, last_batch_handle="roll_over"))
    resumed.fit(batches, begin_epoch=2, num_epoch=4, progress=False)
    assert bits(*resumed.get_params()) == bits(*model.get_params())


def test_a_loaded_module_resumes_without_being_told_its_optimizer(trained):
    model, prefix = trained
    resumed = Module.load(prefix, 2, load_optimizer_states=True)
    batches = NDArrayIter(IDS, LABELS, 16, shuffle=True, last_batch_handle="roll_over")
    resumed.fit(batches, begin_epoch=2, num_epoch=4, progress=False)
    assert bits(*resumed.get_params()) == bits(*model.get_params())


def test_a_schedule_of_ones_own_has_to_be_given_again(tmp_path):
    model, batches = Module(network(), ["ids"]), NDArrayIter(IDS, LABELS, 16)
    model.fit(batches, optimizer_params={"lr_scheduler": lambda n: 0.1}, num_epoch=0)
    model.save_checkpoint(tmp_path / "model", 0, True)
    with pytest.raises(graphc.FormatError, match="Pass optimizer="):
        Module.load(tmp_path / "model", 0, True).fit(batches, num_epoch=0)


def test_a_loaded_model_predicts_the_same_with_no_more_said(trained):
    model, prefix = trained
    expected = model.predict(IDS).asnumpy()
    assert expected.shape == (70, 3)
    assert (Module.load(prefix, 4).predict(NDArrayIter(IDS, None, 16)).asnumpy() == expected).all()


def test_the_functions_write_and_read_what_the_module_does(trained, tmp_path):
    model, prefix = trained
    symbol, *params = graphc.model.load_checkpoint(prefix, 4)
    assert bits(*params) == bits(*model.get_params()) and sorted(params[1]) == ["norm_moving_mean", "norm_moving_var"]
    graphc.callback.do_checkpoint(tmp_path / "again")(0, symbol, *params)
    assert bits(*Module.load(tmp_path / "again", 1).get_params()) == bits(*params)


def test_a_loaded_module_holds_one_copy_of_its_table(tmp_path):
    train(Module(network(100_000, 16), ["ids"]), 1, "adagrad").save_checkpoint(tmp_path / "big", 1, True)
    before = counters.totals["allocated_bytes"]
    model = Module.load(tmp_path / "big", 1)
    model.bind([("ids", (16, 2))], for_training=False)
    assert counters.totals["allocated_bytes"] - before < 1.2 * 100_000 * 16 * 4


def test_a_full_disk_leaves_every_file_of_the_last_checkpoint(trained, copied, monkeypatch):
    before, synced = {path: path.read_bytes() for path in copied.parent.iterdir()}, []

    def fsync(descriptor):
        synced.append(descriptor)
        if len(synced) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(GraphcError, match="No space"):
        trained[0].save_checkpoint(copied, 2, True)
    assert {path: path.read_bytes() for path in copied.parent.iterdir()} == before


def test_states_that_do_not_belong_are_refused(copied):
    with pytest.raises(GraphcError, match="0002.states: it holds the state of Adam, and .* is AdaGrad"):
        train(Module.load(copied, 2, True), 3, "adagrad")
    for content, message in [
        (Path(f"{copied}-0004.states").read_bytes(), "saved with other parameters"),
        (Path(f"{copied}-0004.params").read_bytes(), "does not hold optimizer states"),
        (pickle.dumps({0: None}), "pickle"),
    ]:
        Path(f"{copied}-0002.states").write_bytes(content)
        with pytest.raises(GraphcError, match=f"0002.states: .*{message}"):
            Module.load(copied, 2, True)
    nd.save(f"{copied}-0002.params", {"table": nd.zeros(1)})
    with pytest.raises(GraphcError, match="0002.params: it holds 'table'"):
        Module.load(copied, 2)


@pytest.fixture(scope="module")
def fuzzed(trained, tmp_path_factory):
    """A module to load into, a path to damage, and a sound file of each kind."""
    model = train(Module.load(trained[1], 2), 1)
    sound = {suffix: Path(f"{trained[1]}-0002.{suffix}").read_bytes() for suffix in ("params", "states")}
    return model, tmp_path_factory.mktemp("fuzz") / "damaged", sound


@FUZZ
@given(st.sampled_from(["params", "states"]), st.data())
@pytest.mark.slow
def test_a_damaged_checkpoint_loads_or_is_refused(fuzzed, suffix, data):
    model, path, sound = fuzzed
    path.write_bytes(data.draw(mutations([without_checksums(sound[suffix]), sound[suffix]]) | edits(sound[suffix])))
    before = bits(*model.get_params())
    try:
        (model.load_params if suffix == "params" else model.load_optimizer_states)(path)
    except GraphcError:
        assert bits(*model.get_params()) == before
    else:
        assert model.predict(IDS[:2]).shape == (2, 3)


@pytest.mark.parametrize("name", ["linreg", "mnist"])
def test_mxnets_checkpoints_predict_what_mxnet_does(name):
    prefix = Path(__file__).parents[4] / "shared/data/mxnet" / name
    if not prefix.parent.exists():
        pytest.skip("the public data sets are not beside the checkout")
    shape, recorded = json.loads(Path(__file__).with_name("mxnet_predictions.json").read_text())[name]
    data = np.sin(np.arange(np.prod(shape))).reshape(shape) ** 2
    np.testing.assert_allclose(Module.load(prefix, 0).predict(data).asnumpy(), recorded, rtol=1e-4, atol=1e-9)


def test_a_checkpoint_loads_without_the_class_of_its_initializer(tmp_path):
    class Unregistered(graphc.init.Initializer):
        def _init_weight(self, name, arr):
            arr[:] = 5

    net = sym.Variable("data") @ sym.Variable("w", shape=(2, 1), init=Unregistered())
    model = Module(net, label_names=None)
    model.bind([("data", (1, 2))], for_training=False)
    model.init_params()
    model.save_checkpoint(tmp_path / "m", 0)
    loaded = Module.load(tmp_path / "m", 0)
    assert loaded.predict(np.ones((1, 2))).asscalar() == 10
    assert loaded.symbol.tojson() == net.tojson()
    with pytest.raises(graphc.InvalidValueError, match="unregistered.*not registered"):
        loaded.init_params(force_init=True)
    assert loaded.predict(np.ones((1, 2))).asscalar() == 10
    with pytest.warns(UserWarning, match="unregistered.*not registered"):
        assert abs(loaded.symbol.simple_bind(data=(1, 2)).arg_dict["w"].asnumpy()).max() <= 0.01


@pytest.mark.parametrize("saved", ["default", "row_sparse"])
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_load_params_reads_into_the_modules_own_arrays(tmp_path, stype, saved):
    values = np.arange(400_000, dtype="float32").reshape(-1, 4)
    model = Module(sym.Variable("t", shape=values.shape, stype=stype)[sym.Variable("data")], label_names=None)
    model.bind([("data", (2,))])
    model.init_params()
    nd.save(tmp_path / "p", {"arg:t": nd.array(values).tostype(saved)})
    before = counters.totals["allocated_bytes"]
    model.load_params(tmp_path / "p")
    assert counters.totals["allocated_bytes"] == before or "row_sparse" in (stype, saved)
    np.testing.assert_equal(model.predict(np.array([0, 99_999])).asnumpy(), values[[0, 99_999]])


def test_load_params_with_a_bad_row_number_changes_nothing(tmp_path):
    model = Module(sym.Variable("t", shape=(2, 1), stype="row_sparse")[sym.Variable("data")], label_names=None)
    model.bind([("data", (2,))])
    model.init_params(graphc.init.One())
    broken = nd.sparse.row_sparse_array(np.full((2, 1), 3, "float32"))
    nd.save(tmp_path / "p", {"arg:t": broken})
    (tmp_path / "p").write_bytes(
        (tmp_path / "p").read_bytes().replace(np.arange(2).tobytes(), np.array([0, 9]).tobytes())
    )
    with pytest.raises(GraphcError, match="cannot load"):
        model.load_params(tmp_path / "p")
    assert model.get_params()[0]["t"].asnumpy().tolist() == [[1], [1]]


@pytest.mark.parametrize("suffix", ["params", "states"])
def test_zeroed_values_are_refused_by_every_reader_and_change_nothing(copied, suffix):
    path, model = Path(f"{copied}-0002.{suffix}"), train(Module.load(copied, 4), 1)
    before, sound = bits(*model.get_params()), path.read_bytes()
    path.write_bytes(sound[:-500] + bytes(400) + sound[-100:])
    load = model.load_params if suffix == "params" else model.load_optimizer_states
    for read in (lambda: Module.load(copied, 2, True), lambda: load(path), lambda: nd.load(path)):
        with pytest.raises(graphc.FormatError, match=f"0002.{suffix}: it is damaged"):
            read()
    assert bits(*model.get_params()) == before


def test_states_stay_good_when_equal_parameters_are_saved_over_their_own(trained, copied):
    graphc.callback.do_checkpoint(copied)(3, trained[0].symbol, *trained[0].get_params())
    assert bits(*Module.load(copied, 4, True).get_params()) == bits(*trained[0].get_params())


def test_giving_back_the_modules_own_arrays_after_they_changed_says_to_copy(trained):
    model = train(Module.load(trained[1], 2), 1)
    best, kept = model.get_params(), copy.deepcopy(model.get_params())
    best[0]["head_bias"] += 1
    model.set_params(*best)  # which changes nothing, and is harmless
    model.set_params(*kept)
    with pytest.raises(ValueError, match="module's own array.*copy"):
        model.set_params(*best)
    best = model.get_params()
    model.fit(NDArrayIter(IDS, LABELS, 16), num_epoch=1, force_rebind=True, progress=False)
    with pytest.raises(ValueError, match="module's own array.*copy"):
        model.set_params({"table": best[0]["table"]}, allow_missing=True)
    model.set_params(*model.get_params())
    assert bits(*model.get_params()) != bits(*kept)
    model.set_params(*kept)
    assert bits(*model.get_params()) == bits(*kept)


@pytest.mark.parametrize("optimizer", ["adam", {"table": "adagrad", "*": "adam"}], ids=["one", "parts"])
@pytest.mark.sampled(2)
def test_a_table_can_be_fixed_on_resuming_and_trained_again_later(optimizer, tmp_path):
    def resumed(epoch, fixed):
        model = Module.load(tmp_path / "m", epoch, True, fixed_param_names=fixed)
        model.fit(NDArrayIter(IDS, LABELS, 16), num_epoch=0)
        return model

    def states(model, name):
        return [state.asnumpy().tolist() for state in model.executor.optimizer_states[name].values()]

    first = train(Module(network(), ["ids"]), 1, optimizer)
    first.save_checkpoint(tmp_path / "m", 1, True)
    second = resumed(1, ["table"])
    assert states(second, "head_weight") == states(first, "head_weight")
    second.fit(NDArrayIter(IDS, LABELS, 16), num_epoch=1, progress=False)
    before, after = bits(*first.get_params()), bits(*second.get_params())
    assert before["table"] == after["table"] and before["head_weight"] != after["head_weight"]
    second.save_checkpoint(tmp_path / "m", 2, True)
    third = resumed(2, [])
    assert states(third, "head_weight") == states(second, "head_weight")
    assert np.shape(states(third, "table")) == np.shape(states(first, "table")) and not np.any(states(third, "table"))


def scaled(factor):
    model = Module(sym.Variable("data") @ sym.Variable("w", shape=(1, 1), init="one") * factor, label_names=None)
    model.bind([("data", (1, 1))], for_training=False)
    model.init_params()
    return model


def factor_of(prefix, epoch):
    symbol = graphc.model.load_checkpoint(prefix, epoch)[0]
    assert symbol.tojson() == (model := Module.load(prefix, epoch)).symbol.tojson()
    return model.predict(np.ones((1, 1))).asscalar()


def test_each_epoch_keeps_its_graph_when_another_is_saved_under_the_prefix(tmp_path):
    prefix, first, second, third = tmp_path / "m", scaled(2), scaled(3), scaled(4)
    first.save_checkpoint(prefix, 0), first.save_checkpoint(prefix, 1, since=0)
    second.save_checkpoint(prefix, 2, since=1), second.save_checkpoint(prefix, 3, since=2)
    graphc.model.save_checkpoint(prefix, 4, third.symbol, *third.get_params())
    assert sym.load(f"{prefix}-symbol.json").tojson() == third.symbol.tojson()
    scaled(5).symbol.save(f"{prefix}-symbol.json")
    assert [factor_of(prefix, epoch) for epoch in range(5)] == [2, 2, 3, 3, 4]


@pytest.mark.parametrize("why", ["saved alone", "too large"])
def test_another_graph_is_refused_where_an_epoch_has_only_the_symbol_file(why, tmp_path, monkeypatch):
    prefix, first = tmp_path / "m", scaled(2)
    if why == "too large":
        monkeypatch.setattr(graphc.symbol._checkpoints, "_LONGEST", 10)
        first.save_checkpoint(prefix, 0)
    else:
        first.symbol.save(f"{prefix}-symbol.json"), first.save_params(f"{prefix}-0000.params")
    with pytest.raises(ValueError, match="holds another graph, without which m-0000.params cannot be loaded"):
        scaled(3).save_checkpoint(prefix, 1)
    assert len(list(tmp_path.iterdir())) == 2
    scaled(2).save_checkpoint(prefix, 1)  # whose nodes have other names
    assert [factor_of(prefix, epoch) for epoch in (0, 1)] == [2, 2]


def test_a_checkpoint_that_is_saved_again_while_it_is_being_loaded_loads_as_the_new_one(trained, copied, monkeypatch):
    read, saves = graphc.module._states.read, [lambda: trained[0].save_checkpoint(copied, 2, True)]
    monkeypatch.setattr(graphc.module._states, "read", lambda *given: (saves and saves.pop()(), read(*given))[1])
    assert bits(*Module.load(copied, 2, True).get_params()) == bits(*trained[0].get_params())
