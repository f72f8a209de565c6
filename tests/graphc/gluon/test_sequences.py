"""Loops, recurrent layers, convolutions and attention, against NumPy and against each other."""

import numpy as np
import pytest

import graphc
from graphc import autograd, gluon, nd, sym
from graphc.gluon import nn, rnn
from tests.support.onnx_runs import exported, run

LENGTHS = np.array([4, 0, 1, 3])


def values(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype("float32")


def close(got, want):
    np.testing.assert_allclose(np.asarray(got), np.asarray(want), rtol=2e-4, atol=2e-5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


class Gated(rnn.RecurrentCell):
    """A cell whose update a weight of attention scales."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Dense(2, activation="tanh")

    def state_info(self, batch_size=0):
        return [{"shape": (batch_size, 2)}]

    def hybrid_forward(self, F, inputs, states):
        x, share = inputs
        new = states[0] + share * (self.mix(F.concat(x, states[0])) - states[0])
        return new, [new]


def test_a_users_cell_is_one_loop_with_the_gradient_of_its_steps():
    cell, x, share = Gated(), nd.array(values(4, 4, 3)), nd.array(values(4, 4, 1, seed=1))
    cell.initialize(graphc.init.Normal(1))
    x.attach_grad()
    results = []
    for loop in ("unroll", "steps"):
        with autograd.record():
            if loop == "unroll":
                outputs, [last] = cell.unroll(4, (x, share), layout="TNC", valid_length=nd.array(LENGTHS))
            else:
                outputs, [last] = nd.contrib.foreach(cell, [x, share], [nd.zeros((4, 2))], lengths=nd.array(LENGTHS))
            loss = (outputs * nd.array(values(4, 4, 2))).sum() + (last**2).sum()
        loss.backward()
        results.append([y.asnumpy() for y in (outputs, last, x.grad, cell.mix.weight.grad())])
    for got, want in zip(*results, strict=True):
        close(got, want)
    assert results[0][0][:, 0].all() and not results[0][0][:, 1].any()


def test_a_lookup_inside_a_loop_has_a_row_sparse_gradient_and_exports(tmp_path):
    def body(ids, total):
        total = total * 0.5 + sym.Embedding(ids, input_dim=50, output_dim=2, name="table")
        return total, total

    outputs, last = sym.contrib.foreach(
        body, sym.var("ids"), sym.var("start"), lengths=sym.var("lengths", dtype="int64")
    )
    exe = sym.Group([outputs, last]).simple_bind(ids=(4, 4), start=(4, 2), lengths=(4,))
    table = exe.arg_dict["table_weight"][:] = values(50, 2)
    assert exe.storage_types()["grad(table_weight)"] == "row_sparse"
    session = exported(exe, tmp_path)
    for steps in (4, 9):
        ids, start = np.random.default_rng(0).integers(50, size=(steps, 4)), values(4, 2)
        want, total = np.zeros((steps, 4, 2)), start
        for t in range(steps):
            total = np.where((t < LENGTHS)[:, None], total * 0.5 + table[ids[t]], total)
            want[t] = total * (t < LENGTHS)[:, None]
        feed = {"ids": ids, "start": start, "lengths": LENGTHS}
        for got in (exe.forward(**feed), *([run(session, **feed).values()] if steps == 4 else [])):
            for a, b in zip(got, (want, total), strict=True):
                close(a, b)
    assert exe.find_not_finite(**feed) is None


def test_dropout_in_a_body_draws_anew_in_each_step_and_one_outside_does_not():
    kept = sym.Dropout(sym.ones_like(sym.var("start")), 0.5)
    outputs, _ = sym.contrib.foreach(lambda x, s: ([sym.Dropout(x, 0.5), x * kept], s), sym.var("x"), sym.var("start"))
    exe = sym.Group(outputs).simple_bind(x=(3, 2, 50), start=(2, 50))
    inside, outside = (y.asnumpy() for y in exe.forward(True, x=np.ones((3, 2, 50)), start=np.ones((2, 50))))
    assert (inside[0] != inside[1]).any() and (outside[0] == outside[1]).all() and not outside.all()


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (lambda x: rnn.GRU(3, input_size=3)(x), "cannot hold another loop"),
        (lambda x: x * x[x > 0].sum(), "or a selection by a mask"),
        (sym.sort, "its gradient cannot be part of a loop's body"),
    ],
)
def test_what_a_body_cannot_hold_is_named_in_the_users_words(output, cause):
    outputs, _ = sym.contrib.foreach(lambda x, state: (output(x), state), sym.var("x"), sym.var("start"))
    with pytest.raises(graphc.UnsupportedError, match=cause):
        outputs.simple_bind(x=(5, 4, 6, 3), start=(4, 6, 3))


def test_a_value_that_leaves_its_loop_is_an_error():
    leaked = []
    outputs, _ = sym.contrib.foreach(lambda x, s: (leaked.append(x * 2) or x, s), sym.var("x"), sym.var("start"))
    with pytest.raises(graphc.GraphcError, match="used outside its loop"):
        (outputs + leaked[0]).simple_bind(x=(3, 2, 2), start=(2, 2))


def test_a_gru_follows_its_formula_and_its_cell():
    layer, cell, x = rnn.GRU(2, layout="NTC", i2h_bias_initializer="ones"), rnn.GRUCell(2), values(4, 4, 3)
    layer.initialize(graphc.init.Normal(1))
    outputs, [last] = layer(nd.array(x), layer.begin_state(4), nd.array(LENGTHS))
    wi, wh, bi, bh = (param.data().asnumpy() for param in layer.collect_params().values())
    h, want = np.zeros((4, 2)), np.zeros((4, 4, 2))
    for t in range(4):
        seen, kept = np.split(x[:, t] @ wi.T + bi, 3, 1), np.split(h @ wh.T + bh, 3, 1)
        reset, update = sigmoid(seen[0] + kept[0]), sigmoid(seen[1] + kept[1])
        new = (1 - update) * np.tanh(seen[2] + reset * kept[2]) + update * h
        h, want[:, t] = np.where((t < LENGTHS)[:, None], new, h), new * (t < LENGTHS)[:, None]
    close(outputs, want)
    close(last[0], h)
    cell.initialize()
    cell(nd.array(x[:, 0]), cell.begin_state(4))
    for param, value in zip(cell.collect_params().values(), (wi, wh, bi, bh), strict=True):
        param.set_data(value)
    close(cell.unroll(4, nd.array(x), valid_length=nd.array(LENGTHS))[0], want)


@pytest.mark.slow
def test_a_model_of_every_layer_trains_and_exports(tmp_path):
    net = nn.HybridSequential()
    net.add(
        nn.Embedding(20, 4, sparse_grad=True, padding_id=0),
        nn.MultiHeadAttention(4, 2, causal=True),
        rnn.LSTM(3, 2, "NTC", bidirectional=True),
        nn.Conv1D(4, 2, padding=1, layout="NWC", activation="tanh"),
        nn.MaxPool1D(layout="NWC"),
        nn.GlobalAvgPool1D("NWC"),
        nn.Dense(1),
    )
    net.initialize(graphc.init.Normal(0.5))
    ids = nd.array(np.random.default_rng(0).integers(20, size=(16, 5)))
    trainer, losses = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.03}), []
    for _ in range(40):
        with autograd.record():
            loss = gluon.loss.L2Loss()(net(ids), (ids[:, 0] % 2).astype("float32"))
        loss.backward()
        trainer.step(16)
        losses.append(float(loss.mean()))
    assert losses[-1] < losses[0] / 3
    net.export(tmp_path / "net")
    module = graphc.mod.Module.load(tmp_path / "net", 0, label_names=None)
    close(module.predict({"data": ids}), net(ids))
    [got] = run(exported(module, tmp_path), data=ids[:3].astype("int64")).values()
    close(got, net(ids[:3]))


def test_attention_leaves_out_masked_and_later_keys():
    layer, x = nn.MultiHeadAttention(4, 2, causal=True, use_bias=False), values(4, 4, 3)
    layer.initialize(graphc.init.Normal(1))
    mask = np.arange(4) < LENGTHS[:, None]
    got = layer(nd.array(x), None, None, nd.array(mask))
    wq, wk, wv, wo = (param.data().asnumpy() for param in layer.collect_params().values())
    q, k, v = ((x @ w.T).reshape(4, 4, 2, 2) for w in (wq, wk, wv))
    powers = np.exp(np.einsum("bihd,bjhd->bhij", q, k) / 2**0.5) * np.tri(4) * mask[:, None, None]
    weights = powers / np.maximum(powers.sum(-1, keepdims=True), 1e-30)
    close(got, np.einsum("bhij,bjhd->bihd", weights, v).reshape(4, 4, 4) @ wo.T)


@pytest.mark.parametrize("make", [lambda: nn.Embedding(9, 2, padding_id=3), lambda: nn.KeyedEmbedding(2, padding_id=3)])
def test_the_padding_id_reads_zeros(make):
    layer = make()
    layer.initialize()
    with autograd.record():
        rows = layer(nd.array([3, 4], dtype="int64"))
    assert not rows.asnumpy()[0].any() and rows.asnumpy()[1].all()
