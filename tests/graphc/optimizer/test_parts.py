import pickle

import numpy as np
import pytest

import graphc
from graphc import io, lr_scheduler, nd, sym
from graphc.optimizer import SGD, AdaGrad, Adam, Ftrl, contrib, get_updater

IDS = np.array([[1, 2], [2, 7], [5, 1], [0, 2]])
LABELS = np.array([1, 0, 0, 1], "float32")


def network():
    ids = sym.Variable("data")
    wide = sym.Variable("wide", shape=(9, 1), init=graphc.init.Normal(1))[ids].sum(axis=1)
    deep = sym.Variable("item_table", shape=(9, 3), init=graphc.init.Normal(1))[ids]
    return sym.LogisticRegressionOutput(wide + sym.FullyConnected(deep, num_hidden=1, name="head"), name="click")


def parts():
    halving = lr_scheduler.FactorScheduler(step=1, factor=0.5)
    return {
        "wide": Ftrl(learning_rate=0.3, lazy_update=True),
        "*_table": SGD(learning_rate=0.2, momentum=0.9, wd=0.1, lr_scheduler=halving),
        "*": Adam(learning_rate=0.05),
    }


@pytest.mark.filterwarnings("ignore::graphc.FallbackWarning")  # an updater sweeps where a step catches up
@pytest.mark.slow
def test_a_step_and_an_updater_equal_each_optimizer_on_its_own_part():
    own = parts()
    owners = {"wide": "wide", "item_table": "*_table", "head_weight": "*", "head_bias": "*"}
    updaters = {name: get_updater(own[pattern]) for name, pattern in owners.items()}
    given, together = parts(), get_updater(parts())
    fused = network().simple_bind(optimizer=given, data=(4, 2))
    apart = network().simple_bind(data=(4, 2))
    apart.copy_params_from({name: fused.arg_dict[name] for name in owners})
    copies = {name: fused.arg_dict[name].copy() for name in owners}
    for step in range(3):
        fused.step(data=IDS + step % 2, click_label=LABELS)
        apart.forward(is_train=True, data=IDS + step % 2, click_label=LABELS)
        apart.backward()
        for name in owners:
            updaters[name](name, apart.grad_dict[name], apart.arg_dict[name])
            together(name, apart.grad_dict[name], copies[name])
        for optimizers in (given, own, together.optimizer):
            optimizers["wide"].learning_rate /= 3
    assert [optimizer.num_update for optimizer in given.values()] == [3, 3, 3]
    for name in owners:
        for found in (fused.arg_dict[name], copies[name]):
            np.testing.assert_allclose(found.asnumpy(), apart.arg_dict[name].asnumpy(), rtol=1e-4, atol=1e-6)
    states = fused.optimizer_states
    assert [list(states[name]) for name in owners] == [["z", "n"], ["mom"], ["mean", "var"], ["mean", "var"]]
    expected = updaters["item_table"].states["item_table"].asnumpy()
    np.testing.assert_allclose(states["item_table"]["mom"].asnumpy(), expected, rtol=1e-4, atol=1e-6)
    assert apart.optimizer_states == {}
    assert list(pickle.loads(pickle.dumps(together)).optimizer) == list(given)


@pytest.mark.slow
def test_a_loaded_module_resumes_with_its_parts(tmp_path):
    data = io.NDArrayIter(IDS, LABELS, 2, label_name="click_label")
    model = graphc.mod.Module(network())
    model.fit(data, optimizer=parts(), num_epoch=1, progress=False)
    model.save_checkpoint(tmp_path / "model", 1, save_optimizer_states=True)
    loaded = graphc.mod.Module.load(tmp_path / "model", 1, load_optimizer_states=True)
    for module in (model, loaded):
        module.fit(data, begin_epoch=1, num_epoch=2, progress=False)
    for name, values in model.get_params()[0].items():
        np.testing.assert_allclose(loaded.get_params()[0][name].asnumpy(), values.asnumpy(), rtol=1e-5)
    with pytest.raises(graphc.GraphcError, match="'wide': Ftrl"):
        graphc.mod.Module.load(tmp_path / "model", 1, True).fit(data, optimizer={"*": "sgd"}, num_epoch=1)


def test_explain_names_each_optimizer():
    text = str(network().explain(optimizer={"wide": "ftrl", "*": "adagrad"}, data=(4, 2)))
    assert "z(wide)" in text and "history(item_table)" in text and "history(wide)" not in text


@pytest.mark.parametrize(
    ("optimizer", "words"),
    [
        ({"wide": SGD(), "head_*": SGD()}, "'item_table' is trained, and matches none"),
        ({"wdie": SGD(), "*": SGD()}, "'wdie' matches no trained parameter"),
        ({"*": SGD(), "wide": SGD()}, "first match wins"),
        ({"wide": SGD(clip_global_norm=1), "*": SGD()}, "clip_global_norm holds for the whole step"),
        ({"*": 0.1}, r"optimizer\['\*'\] is 0.1"),
        ({0: SGD()}, "expected patterns"),
        ({}, "expected patterns"),
    ],
)
def test_parts_that_do_not_fit_are_refused(optimizer, words):
    with pytest.raises(graphc.GraphcError, match=words):
        network().simple_bind(optimizer=optimizer, data=(4, 2))


def test_an_updater_with_parts_needs_names():
    with pytest.raises(graphc.GraphcError, match="the key 0 has none"):
        get_updater({"*": SGD()})(0, nd.ones((2,)), nd.ones((2,)))


@pytest.mark.parametrize("kind", [AdaGrad, contrib.GroupAdaGrad])
def test_an_initial_accumulator_touches_only_the_rows_of_the_batch(kind):
    table = sym.Variable("table", shape=(10**7, 2), stype="row_sparse", init=graphc.init.Zero())
    optimizer = kind(learning_rate=1, eps=0, initial_accumulator_value=16)
    exe = (3 * table[sym.Variable("ids")]).sum().simple_bind(optimizer=optimizer, fallback="error", ids=(1,))
    exe.step(ids=[5])
    np.testing.assert_allclose(exe.arg_dict["table"].data.asnumpy(), [[-3 / 5, -3 / 5]], rtol=1e-6)
    assert exe.optimizer_states["table"]["history"].indices.asnumpy().tolist() == [5]
