import numpy as np
import pytest

import graphc
from graphc import nd, sym
from graphc.callback import EarlyStopping
from graphc.io import DataBatch, NDArrayIter
from graphc.module import Module

rng = np.random.default_rng(0)
IDS, X, Y = rng.integers(30, size=24), rng.random((24, 2)) + 1, rng.random((24, 1))
SETTINGS = {"optimizer_params": {"learning_rate": 0.05, "momentum": 0.9}, "progress": False}


def module():
    graphc.random.seed(1)
    table = sym.Variable("table", shape=(30, 2))
    features = sym.log(sym.Variable("x"), name="logarithm") + table[sym.Variable("ids")]
    hidden = sym.Dropout(sym.BatchNorm(features, name="norm"), p=0.2)
    return Module(
        sym.LinearRegressionOutput(sym.FullyConnected(hidden, num_hidden=1, name="out"), sym.Variable("y")),
        ["ids", "x"],
    )


def batches(x=X, y=Y, rows=slice(None)):
    return NDArrayIter({"ids": IDS[rows], "x": x[rows]}, y[rows], 8)


def values(model):
    return {name: array.asnumpy() for group in model.get_params() for name, array in group.items()}


def assert_close(found, expected):
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-7)


def test_fit_returns_each_epochs_figures():
    model, seen = module(), []
    history = model.fit(
        batches(),
        batches(),
        ["mse", "mse"],
        batch_end_callback=lambda p: seen.append(p.eval_metric.get()[1][0]),
        begin_epoch=1,
        num_epoch=3,
        **SETTINGS,
    )
    assert (history.epochs, history.train) == ([1, 2], {"mse": seen[2::3], "mse#2": seen[2::3]})
    assert history.validation["mse"][1] == pytest.approx(((model.predict(batches()).asnumpy() - Y) ** 2).mean())


@pytest.mark.parametrize(
    ("options", "epochs", "best", "kept"),
    [
        ({"patience": 2, "mode": "min"}, 4, 1, 1),
        ({"patience": 9, "mode": "min"}, 6, 4, 4),
        ({"patience": 1, "mode": "max", "restore_best": False}, 2, 0, 1),
        ({"patience": 3, "mode": "min", "min_delta": 2}, 4, 0, 0),
    ],
)
@pytest.mark.sampled(2)
def test_early_stopping_ends_with_the_best_parameters(options, epochs, best, kept):
    model, after = module(), []
    scripted = graphc.metric.np(lambda label, pred: [3, 2, np.nan, 2, 1, 5][len(after) - 1], "scripted")
    history = model.fit(
        batches(),
        batches(),
        "mse",
        lambda *_: after.append(values(model)),
        validation_metric=["mae", scripted],
        num_epoch=6,
        early_stopping=EarlyStopping(monitor="scripted", **options),
        **SETTINGS,
    )
    assert (len(history.epochs), history.best_epoch) == (epochs, best)
    assert_close(values(model), after[kept])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"early_stopping": 2, "eval_data": None}, "needs eval_data"),
        ({"early_stopping": 2, "eval_metric": None}, "needs a metric"),
        ({"early_stopping": 0}, "patience"),
        ({"early_stopping": EarlyStopping(monitor="msee")}, "monitors 'msee'"),
        ({"early_stopping": 2, "eval_metric": lambda label, pred: 0}, "mode="),
        ({"not_finite": "ignore"}, "expected 'error' or 'skip'"),
    ],
)
def test_a_bad_option_is_refused_before_training(options, message):
    model = module()
    with pytest.raises(graphc.GraphcError, match=message):
        model.fit(batches(), num_epoch=1, **{"eval_data": batches(), **options})
    assert not model.binded


@pytest.mark.parametrize(("name", "bad"), [("x", -1), ("x", np.inf), ("y", np.nan)])
@pytest.mark.sampled(3)
def test_a_skipped_step_leaves_training_as_if_its_batch_were_absent(name, bad):
    arrays = {"x": X.copy(), "y": Y.copy()}
    arrays[name][10] = bad
    model = module()
    history = model.fit(batches(**arrays), num_epoch=2, not_finite="skip", **SETTINGS)
    clean = module()
    expected = clean.fit(batches(rows=np.r_[:8, 16:24]), num_epoch=2, **SETTINGS)
    assert history.skipped == [(0, 1), (1, 1)]
    assert history.train["mse"] == pytest.approx(expected.train["mse"])
    assert_close(values(model), values(clean))


def test_an_epoch_with_no_finite_step_is_an_error():
    with pytest.raises(graphc.InvalidValueError, match="no step of epoch 0 was finite"):
        module().fit(batches(-X), num_epoch=1, not_finite="skip", **SETTINGS)


@pytest.mark.slow
def test_the_first_node_that_is_not_finite_is_named_and_nothing_changes():
    untouched = module()
    untouched.fit(batches(), num_epoch=2, **SETTINGS)
    model, x = module(), X.copy()
    model.fit(batches(), num_epoch=1, **SETTINGS)
    assert model.find_not_finite(next(batches())) is None
    x[5, 1] = 0
    found = model.find_not_finite(next(batches(x)))
    assert (found.name, found.operator, found.row, found.value) == ("logarithm", "log", 5, -np.inf)
    assert "test_fitting.py" in str(found)
    assert model.find_not_finite(DataBatch([IDS[3:6], x[3:6]]), is_train=False).row == 2
    model.fit(batches(), num_epoch=1, **SETTINGS)
    assert_close(values(model), values(untouched))


def test_a_gradient_is_named_when_all_values_are_finite():
    model = Module(sym.MakeLoss(sym.sqrt(sym.Variable("data") * sym.Variable("scale", shape=(2,)))))
    model.bind([("data", (1, 2))])
    model.init_params(graphc.init.Zero())
    assert model.find_not_finite(DataBatch([nd.ones((1, 2))])).name == "grad(scale)"
    assert model.find_not_finite(DataBatch([nd.ones((1, 2))]), is_train=False) is None


def test_the_function_names_a_sparse_inputs_row():
    net = sym.Variable("x", stype="csr") @ sym.Variable("w")
    arrays = {"x": nd.array([[1, 1], [0, 0], [0, np.inf]]).tostype("csr"), "w": nd.ones((2, 1))}
    found = graphc.model.find_not_finite(net, arrays)
    assert (found.name, found.operator, found.row) == ("x", None, 2)
    with pytest.raises(graphc.InvalidValueError, match="no array for 'w'"):
        graphc.model.find_not_finite(net, {"x": arrays["x"]})
