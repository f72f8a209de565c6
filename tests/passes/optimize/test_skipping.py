"""Positions that are masked, or that nothing reads, are left out, and every result stays what it was."""

import json
import pickle

import numpy as np
import pytest

import graphc
from graphc import gluon, sym
from graphc.passes.ir.choices import without
from tests.support.plans import multiply_adds, planned

pytestmark = pytest.mark.generated
BATCH, STEPS, WIDTH, HIDDEN = 96, 20, 48, 256
WEIGHTS = {"table": (5000, WIDTH), "up": (WIDTH, HIDDEN), "bias": (HIDDEN,), "down": (HIDDEN, WIDTH)}
ids, at, seen = sym.var("ids", dtype="int64"), sym.var("at", dtype="int64"), sym.var("seen")
table, up, bias, down = (sym.var(name, shape=shape) for name, shape in WEIGHTS.items())


def layers(x):
    hidden = sym.dot(sym.tanh(sym.dot(x, up) + bias), down)
    return hidden / sym.sqrt(sym.sum(hidden * hidden, axis=-1, keepdims=True))  # NaN for a row of zeros


def rows():
    return table[ids]


def with_context():
    return rows() + sym.expand_dims(table[at], 1)


def recurrent():
    def body(x, state):
        return (following := sym.tanh(x + sym.dot(state, down[:WIDTH]))), following

    return sym.swapaxes(sym.contrib.foreach(body, sym.swapaxes(rows(), 0, 1), table[at])[0], 0, 1)


def picked(x):
    return sym.pick(sym.swapaxes(x, 1, 2), sym.broadcast_axis(sym.expand_dims(at, 1), axis=1, size=WIDTH), axis=-1)


def attended(scores):
    return sym.sum(rows() * sym.expand_dims(sym.softmax(scores), 2), axis=1)


MODELS = {
    "a product": lambda: layers(rows()) * sym.expand_dims(seen, 2),
    "a comparison": lambda: layers(with_context()) * sym.expand_dims(ids > 0, 2),
    "a filling": lambda: np.where(sym.expand_dims(ids == 0, 2), -1.5, layers(rows())),
    "another value": lambda: np.where(sym.expand_dims(ids > 0, 2), layers(rows()), rows()),
    "steps first": lambda: layers(sym.swapaxes(rows(), 0, 1)) * sym.expand_dims(sym.transpose(seen), 2),
    "filled scores": lambda: attended(np.where(ids > 0, sym.sum(layers(with_context()), axis=2), -1e9)),
    "lowered scores": lambda: attended(sym.sum(layers(with_context()), axis=2) + (seen - 1) * 1e9),
    "the last step": lambda: layers(with_context())[:, -1],
    "each example's step": lambda: picked(layers(rows())),
    "a loop that is picked from": lambda: picked(layers(recurrent())),
    "a loop that is masked": lambda: layers(recurrent()) * sym.expand_dims(seen, 2),
}


def batch(rng, count, fill):
    mask = rng.random((count, STEPS)) < fill
    return {"ids": rng.integers(1, 50, mask.shape) * mask, "seen": mask * 1.0, "at": rng.integers(0, STEPS, count)}


def binding(net):
    shapes = {name: x.shape for name, x in batch(np.random.default_rng(), BATCH, 1).items()}
    wanted = {name: "write" for name in WEIGHTS}
    return {"grad_req": wanted, **{name: shapes[name] for name in shapes.keys() & net.list_arguments()}}


def results(net, *off, weights=None):
    rng, found = np.random.default_rng(0), []
    with without(*off):
        exe = net.simple_bind(fallback="ignore", **binding(net))
        exe.copy_params_from({name: rng.normal(size=shape) / 8 for name, shape in WEIGHTS.items()} | (weights or {}))
        for count, fill in [(BATCH, 0.3), (BATCH, 0), (BATCH, 1), (7, 0.5), (0, 0.5)]:
            given = {name: x for name, x in batch(rng, count, fill).items() if name in exe.arg_dict}
            [output] = exe.forward(is_train=True, **given)
            exe.backward([rng.normal(size=output.shape)])
            gradients = [exe.grad_dict[name].asnumpy() for name in WEIGHTS]
            found.append([output.asnumpy(), *gradients, exe.grad_dict["table"].indices.asnumpy()])
    return exe, found


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.sampled(4)
def test_values_gradients_and_stored_rows_are_the_same(name):
    net = MODELS[name]()
    (exe, skipping), (whole, plain) = results(net), results(net, "skip_positions")
    assert "skip_positions" in {record.rewrite for record in exe.explain().rewrites}
    assert exe.storage_types() == whole.storage_types()
    for got, expected in zip(sum(skipping, []), sum(plain, []), strict=True):
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(got, expected, rtol=0, atol=2e-5 * max(1, abs(expected).max(initial=0)))


@pytest.mark.parametrize(("name", "share"), [("a product", 0.5), ("lowered scores", 0.5), ("the last step", 1 / STEPS)])
def test_the_products_have_only_the_needed_rows(name, share):
    """The plan takes half of a mask to hold."""
    with without("skip_positions"):
        whole = multiply_adds(planned(net := MODELS[name](), optimizer="sgd", **binding(net)))
    assert multiply_adds(planned(net, optimizer="sgd", **binding(net))) == pytest.approx(share * whole, rel=0.01)


def test_a_nan_under_a_mask_is_not_spread():
    values = np.random.default_rng(1).normal(size=WEIGHTS["table"])
    net, spoilt = MODELS["a filling"](), np.concatenate([np.full((1, WIDTH), np.nan), values[1:]])
    for got, expected in zip(*(sum(results(net, weights={"table": x})[1], []) for x in (spoilt, values)), strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sym.Group([(x := layers(rows())) * sym.expand_dims(seen, 2), x]),
        lambda: layers(rows()) * (sym.expand_dims(seen, 2) + 1),
        lambda: sym.BatchNorm(layers(rows()), axis=2) * sym.expand_dims(seen, 2),
        lambda: sym.log_softmax(sym.sum(layers(rows()), axis=2) + (seen - 1) * 1e9),
    ],
    ids=["another reader", "no mask", "a statistic of all positions", "a logarithm"],
)
def test_positions_that_reach_the_result_are_kept(make):
    net = make()
    assert "skip_positions" not in {applied.rewrite for applied in planned(net, **binding(net)).applied}


def test_a_loop_whose_last_state_is_read_runs_to_the_end():
    layer = gluon.rnn.GRU(WIDTH, layout="NTC", input_size=WIDTH)
    outputs, [last] = layer(rows(), [sym.expand_dims(table[at], 0)])
    shapes = {"ids": (BATCH, STEPS), "at": (BATCH,)}
    for net, is_short in [(picked(outputs), True), (picked(outputs) + last[0], False)]:
        with graphc.fallback("ignore"):
            assert any(a.rewrite == "skip_positions" for a in planned(net, **shapes).applied) == is_short


def test_large_terms_that_the_scores_make_up_for_are_no_mask():
    """The nearest of some places, in metres: -|q - c|² is 2 q·c - |c|², plus what is the same for all."""
    rng = np.random.default_rng(0)
    places, queries = rng.uniform(0, 1e5, (BATCH, STEPS, WIDTH)), rng.uniform(0, 1e5, (BATCH, 1, WIDTH))
    turn = np.linalg.qr(rng.normal(size=(HIDDEN, WIDTH)))[0].T
    c, q, w = (sym.var(name, dtype="float64") for name in "cqw")
    net = sym.softmax(2 * sym.sum(sym.dot(c, w) * sym.dot(q, w), axis=2) + (-sym.sum(c * c, axis=2)))
    exe = net.simple_bind(c=places.shape, q=queries.shape, w=turn.shape, grad_req="null")
    [found] = exe.forward(c=places, q=queries, w=turn)
    assert found.asnumpy().argmax(1).tolist() == ((places - queries) ** 2).sum(2).argmin(1).tolist()


def test_the_report_and_the_explanation_name_the_values_that_are_stored_in_part():
    hidden = sym.tanh(sym.dot(rows(), up, name="first") + bias, name="bent")
    masked = sym.broadcast_mul(sym.dot(hidden, down, name="second"), sym.expand_dims(seen, 2), name="masked")
    found = masked.explain(**binding(masked))
    [record] = found.fallbacks.skipped_positions
    assert (record.node, record.shape) == ("masked", (BATCH, STEPS))
    assert {"first", "bent", "second", "grad(first)", "grad(bent)"} <= set(record.nodes)
    assert "sym.broadcast_mul" in str(found.fallbacks) and "bent" in str(found.fallbacks) and not found.fallbacks
    assert all("row for each position" in text for text in (str(found), found.to_html()))
    for document in (found.to_json(), pickle.loads(pickle.dumps(found.fallbacks)).to_json()):
        assert json.loads(document)["skipped_positions"][0]["nodes"] == list(record.nodes)
    shown = sym.Group([masked, hidden])
    assert not any("bent" in r.nodes for r in shown.explain(**binding(shown)).fallbacks.skipped_positions)
    with without("skip_positions"):
        assert not masked.explain(**binding(masked)).fallbacks.skipped_positions


def test_the_report_names_neither_the_mask_nor_a_result_since_both_are_whole():
    ids = sym.var("ids")
    hidden = sym.FullyConnected(sym.Embedding(ids, input_dim=50_000, output_dim=64), num_hidden=256, flatten=False)
    layers = sym.FullyConnected(sym.relu(hidden), num_hidden=64, flatten=False, name="down")
    mask = ids > 0
    masked = sym.broadcast_mul(layers, sym.expand_dims(mask, 2), name="masked")

    def named(net):
        [record] = net.explain(ids=(256, 50)).fallbacks.skipped_positions
        return {"down", "masked", mask.name} & set(record.nodes)

    assert named(masked) == named(sym.reshape(masked, (-1, 64))) == named(layers[:, -1]) == {"down"}
    assert named(sym.sum(masked, axis=1)) == {"down", "masked"}
