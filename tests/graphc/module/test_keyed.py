import numpy as np
import pytest

import graphc
from graphc import sym
from graphc.io import NDArrayIter
from graphc.module import Module
from tests.support.memory import address_space


def model(**options):
    graphc.random.seed(3)
    rows = sym.KeyedTable("items", 4, **options)[sym.Variable("data")]
    return Module(sym.LogisticRegressionOutput(sym.FullyConnected(rows, num_hidden=1, name="out"), name="click"))


def day(number):
    keys = np.random.default_rng(number).integers(20 * number, 20 * number + 60, (128, 2))
    return NDArrayIter(keys << 57, {"click_label": keys[:, :1] % 2 * 1.0}, 16)


def fit(module, number, **options):
    optimizer = graphc.optimizer.Adam(learning_rate=0.05, clip_global_norm=0.5)
    options = options if module.optimizer_initialized else {"optimizer": optimizer, **options}
    return module.fit(day(number), num_epoch=1, progress=False, **options)


def contents(module):
    arrays = module.get_params()[0]
    return arrays["items"].indices.tolist(), arrays["items"].data.tolist(), arrays["out_weight"].tolist()


def test_resumed_training_gives_the_bits_of_unbroken_training(tmp_path):
    unbroken = model(min_count=2, max_rows=50)
    for number in range(3):
        fit(unbroken, number)
    unbroken.save_checkpoint(tmp_path / "m", 3, save_optimizer_states=True)
    unbroken.save_params(tmp_path / "params")
    saved, predicted = contents(unbroken), unbroken.predict(day(2)).tolist()
    assert Module.load(tmp_path / "m", 3).predict(day(2)).tolist() == predicted
    resumed = Module.load(tmp_path / "m", 3, load_optimizer_states=True)
    for module in (unbroken, resumed):
        fit(module, 3), fit(module, 4)
    assert contents(resumed) == contents(unbroken) != saved
    assert len(saved[0]) == 50
    resumed.load_params(tmp_path / "params")
    assert contents(resumed) == saved


@pytest.mark.parametrize("order", [1, -1])
def test_the_states_may_be_loaded_before_or_after_the_parameters(order, tmp_path):
    unbroken, resumed = model(), model()
    fit(unbroken, 0), fit(resumed, 9)
    unbroken.save_params(tmp_path / "params")
    unbroken.save_optimizer_states(tmp_path / "states")
    for load, name in [(resumed.load_params, "params"), (resumed.load_optimizer_states, "states")][::order]:
        load(tmp_path / name)
    fit(unbroken, 1), fit(resumed, 1)
    assert contents(resumed) == contents(unbroken)


def test_the_three_calls_train_as_the_fused_step_does():
    fused, separate = model(min_count=2), model(min_count=2)
    fit(fused, 0, not_finite="skip")  # whose trial passes count no key
    data = day(0)
    separate.bind(data.provide_data, data.provide_label)
    graphc.random.seed(3)
    separate.init_params()
    separate.init_optimizer(optimizer=graphc.optimizer.Adam(learning_rate=0.05, clip_global_norm=0.5))
    for batch in data:
        separate.forward(batch)
        separate.backward()
        separate.update()
    for found, expected in zip(contents(separate), contents(fused), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert separate.find_not_finite(batch) is None


def test_it_learns_and_early_stopping_keeps_a_copy():
    module = model()
    module.fit(
        day(0),
        day(0),
        optimizer=graphc.optimizer.Adam(learning_rate=0.05),
        num_epoch=12,
        early_stopping=2,
        progress=False,
    )
    assert ((module.predict(day(0)).asnumpy() > 0.5) == np.concatenate([b.label[0].asnumpy() for b in day(0)])).all()


@pytest.mark.parametrize(("count", "width"), [(26, 192), (500, 8)])
@pytest.mark.slow
def test_many_tables_resume_in_the_addresses_that_their_rows_need(count, width, tmp_path):
    rows = [sym.KeyedTable(f"table{k}", width)[sym.Variable("data")] for k in range(count)]
    net = sym.LogisticRegressionOutput(sym.add_n(*rows).sum(axis=(1, 2)).reshape((-1, 1)), name="click")
    before, unbroken = address_space(), Module(net)
    fit(unbroken, 0)
    unbroken.save_checkpoint(tmp_path / "m", 1, save_optimizer_states=True)
    resumed = Module.load(tmp_path / "m", 1, load_optimizer_states=True)
    fit(unbroken, 1), resumed.fit(day(1), num_epoch=1, progress=False)
    assert address_space() - before < 2**32  # the most rows of one table would take 2**35 bytes
    for name, table in unbroken.get_params()[0].items():
        assert resumed.get_params()[0][name].data.tolist() == table.data.tolist()
