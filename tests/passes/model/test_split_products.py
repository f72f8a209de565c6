"""Products over concatenations are split, and sibling layers merged, with the same results from less arithmetic."""

import numpy as np
import pytest

from graphc import sym
from graphc.optimizer import SGD
from graphc.passes.ir.choices import without
from tests.support.plans import multiply_adds, planned

pytestmark = pytest.mark.generated
BATCH, STEPS, WIDTH, HIDDEN = 160, 9, 32, 96
OFF = "split_products", "merge_sibling_layers"
table, few = sym.var("table", shape=(5000, WIDTH)), sym.var("few", shape=(6, WIDTH))
ids, kinds = sym.var("ids", dtype="int64"), sym.var("kinds", dtype="int64")


def layer(x, name="w"):
    return sym.tanh(sym.FullyConnected(x, num_hidden=HIDDEN, flatten=False, name=name))


def attention():
    history = table[ids]
    target = sym.broadcast_like(sym.expand_dims(table[kinds], 1), history)
    scores = layer(sym.concat(history, target, history - target, history * target, dim=2))
    return sym.softmax(sym.sum(scores, axis=2))  # its gradient reads its own value


def fields():
    pair = sym.concat(sym.expand_dims(few[kinds], 1), sym.expand_dims(table[kinds], 1), dim=1)
    return layer(sym.concat(sym.flatten(pair), few[ids[:, 0] % 6], sym.flatten(table[ids[:, :2]]), dim=1))


def siblings():
    x = sym.flatten(table[ids])
    return layer(x, "left") * layer(x, "right") + sym.FullyConnected(x, num_hidden=1, name="gate")


def binding(net, count=BATCH):
    shapes = {"ids": (count, STEPS), "kinds": (count,)}
    weights = [name for name in net.list_arguments() if name not in shapes]
    return {"grad_req": dict.fromkeys(weights, "write"), **{k: shapes[k] for k in shapes.keys() & net.list_arguments()}}


def results(net, count, *off):
    rng, found = np.random.default_rng(0), []
    with without(*off):
        exe = net.simple_bind(fallback="error", **(bound := binding(net, count)))
        exe.copy_params_from({name: rng.normal(size=exe.arg_dict[name].shape) / 4 for name in bound["grad_req"]})
        for n in (count, 3, 0):
            given = {"ids": rng.integers(0, 5000, (n, STEPS)), "kinds": rng.integers(0, 5, n)}
            [output] = exe.forward(is_train=True, **{name: x for name, x in given.items() if name in bound})
            exe.backward([rng.normal(size=output.shape)])
            grads = [exe.grad_dict[name] for name in bound["grad_req"]]
            found += [x.asnumpy() for x in (output, *grads, *(g.indices for g in grads if g.stype == "row_sparse"))]
    return exe, found


@pytest.mark.parametrize(
    ("make", "count", "rewrite"),
    [(attention, BATCH, "split_product"), (fields, 1024, "split_product"), (siblings, BATCH, "merge_sibling_layers")],
)
def test_values_gradients_stored_rows_and_reports_are_the_same(make, count, rewrite):
    net = make()
    (exe, rewritten), (plain, written) = results(net, count), results(net, count, *OFF)
    assert rewrite in {record.rewrite for record in exe.explain().rewrites}
    assert exe.storage_types() == plain.storage_types()
    assert str(exe.fallback_report()) == str(plain.fallback_report())
    for got, expected in zip(rewritten, written, strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=2e-5 * max(1, abs(expected).max(initial=0)))


@pytest.mark.parametrize(("make", "count", "share"), [(attention, BATCH, 0.5 + 0.25 / STEPS), (fields, 1024, 0.6)])
def test_the_products_lose_the_repeated_columns(make, count, share):
    with without(*OFF):
        whole = multiply_adds(planned(net := make(), optimizer="sgd", **binding(net, count)))
    assert multiply_adds(planned(net, optimizer="sgd", **binding(net, count))) == pytest.approx(share * whole, rel=0.02)


@pytest.mark.parametrize("read", [sym.BlockGrad, lambda x: sym.topk(x, k=3), lambda x: sym.argmax(x, axis=1)])
def test_scores_that_are_only_read_give_their_table_no_gradient(read):
    table = sym.var("table", shape=(500, WIDTH))
    x = sym.tanh(table[kinds])
    net = sym.Group([sym.MakeLoss(sym.sum(layer(x), axis=1)), read(sym.dot(x, sym.transpose(table)))])
    exe = net.simple_bind(kinds=(4,), optimizer=SGD(wd=0.1, lazy_update=True), fallback="ignore")
    exe.arg_dict["table"][:] = 1
    exe.step(kinds=np.array([3, 14, 15, 92]))
    assert exe.storage_types()["grad(table)"] == "row_sparse"
    assert (exe.arg_dict["table"].asnumpy() != 1).any(1).nonzero()[0].tolist() == [3, 14, 15, 92]


@pytest.mark.parametrize("read", [lambda s: sym.pick(s, kinds + 7, axis=1), lambda s: sym.take(s, kinds + 7, axis=1)])
@pytest.mark.parametrize("with_sibling", [True, False])
def test_a_few_scores_of_a_product_give_only_their_rows_a_gradient(read, with_sibling):
    items, context = sym.var("items", shape=(500, 8 * WIDTH)), sym.var("context", shape=(1, 7 * WIDTH))
    x = sym.concat(table[kinds], sym.broadcast_like(context, sym.tile(table[kinds], reps=(1, 7))), dim=1)
    loss = sym.sum(read(sym.dot(x, sym.transpose(items)))) + (sym.sum(layer(x)) if with_sibling else 0)
    exe = loss.simple_bind(kinds=(BATCH,), grad_req={"items": "write"}, fallback="ignore")
    ones = {name: np.ones(array.shape) for name, array in exe.arg_dict.items()}
    exe.forward(True, **ones | {"kinds": np.arange(BATCH) % 3})
    exe.backward()
    assert exe.grad_dict["items"].indices.tolist() == [7, 8, 9]
