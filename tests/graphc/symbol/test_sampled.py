import numpy as np
import pandas as pd
import pytest
import scipy.special

import graphc
from graphc import autograd, gluon, nd, sym

RNG = np.random.default_rng(0)
USERS, TABLE = RNG.normal(size=(5, 3)).astype("float32"), RNG.normal(size=(4, 3)).astype("float32")
IDS, COUNTS = np.array([2, 0, 2, 3, 1]), np.array([5, 1, 20, 2])
user, item, ids = sym.var("user"), sym.var("item"), sym.var("ids")


def expected(negatives, counts=COUNTS):
    """Each example's loss, and the gradient of their sum for the users, at a temperature of 0.5."""
    losses, gradients = [], []
    for vector, right in zip(USERS, IDS, strict=True):
        candidates = [right, *(j for j in negatives if j != right)]
        chances = scipy.special.softmax(TABLE[candidates] @ vector / 0.5 - np.log(counts[candidates]))
        losses.append(-np.log(chances[0]))
        gradients.append((chances @ TABLE[candidates] - TABLE[right]) / 0.5)
    return losses, gradients


def assert_close(loss, gradient, wanted):
    np.testing.assert_allclose(loss.asnumpy(), wanted[0], atol=1e-5)
    np.testing.assert_allclose(gradient.asnumpy(), wanted[1], atol=1e-5)


@pytest.mark.parametrize("given", ["by example", "by id", "none"])
def test_the_batchs_other_items_are_the_negatives_with_their_counts_divided_out(given):
    counts = {"by example": sym.var("counts"), "by id": COUNTS, "none": None}[given]
    net = sym.sampled_softmax(user, item, ids, counts, temperature=0.5, correction=given != "none")
    net = sym.load_json(net.tojson())
    feed = {"user": USERS, "item": TABLE[IDS], "ids": IDS} | ({"counts": COUNTS[IDS]} if given == "by example" else {})
    exe = net.simple_bind(**{name: x.shape for name, x in feed.items()})
    [loss] = exe.forward(True, **feed)
    exe.backward()
    assert_close(loss, exe.grad_dict["user"], expected(IDS, np.ones(4) if given == "none" else COUNTS))
    for rows in (0, 1):  # with no negative there is nothing to learn
        assert exe.forward(True, **{name: x[:rows] for name, x in feed.items()})[0].tolist() == [0] * rows
        exe.backward()
        assert not exe.grad_dict["user"].asnumpy().any()


def test_items_are_the_same_only_if_all_their_64_bit_keys_are():
    keys = np.array([[2**62, 1], [2**62, 1], [2**62 + 1, 1], [2**62, 2]])
    exe = sym.sampled_softmax(user, item, ids, correction=False).simple_bind(user=(4, 1), item=(4, 1), ids=(4, 2))
    [loss] = exe.forward(user=np.zeros((4, 1)), item=np.zeros((4, 1)), ids=keys)
    np.testing.assert_allclose(loss.asnumpy(), np.log([3, 3, 4, 4]), rtol=1e-6)


def test_negatives_are_drawn_by_popularity_anew_for_each_batch():
    counts, looked_up = np.array([6, 0, 3, 1]), []

    def vectors(candidates):
        looked_up.append(candidates)
        return sym.take(TABLE, candidates)

    net = sym.sampled_softmax(user, vectors, ids, counts, negatives=2000, temperature=0.5)
    exe = sym.Group([net, sym.BlockGrad(*looked_up)]).simple_bind(user=(5, 3), ids=(5,))
    earlier = exe.forward(True, user=USERS, ids=IDS)[1].asnumpy()[5:]
    loss, candidates = exe.forward(True, user=USERS, ids=IDS)
    exe.backward()
    drawn = candidates.asnumpy()[5:]
    assert (drawn != earlier).any() and 1 not in drawn
    np.testing.assert_allclose(np.bincount(drawn) / 2000, counts / 10, atol=0.04)
    losses, gradients = expected(drawn, np.maximum(counts, 1))
    np.testing.assert_allclose(loss.asnumpy(), losses, rtol=1e-4)
    np.testing.assert_allclose(exe.grad_dict["user"].asnumpy(), gradients, atol=1e-3)


def test_a_step_with_drawn_negatives_reads_only_their_rows():
    net = sym.sampled_softmax(user, sym.var("table", shape=(5000, 3)), ids, np.ones(5000), negatives=7)
    exe = net.simple_bind(user=(5, 3), ids=(5,), table_scans="error", fallback="error")
    exe.forward(True, user=USERS, ids=IDS)
    exe.backward()
    assert 4 < len(exe.grad_dict["table"].indices) <= 11


@pytest.mark.parametrize("negatives", [None, 3])
def test_the_block_records_the_same_loss_with_a_weight_for_each_example(negatives):
    vectors, weights, counts = nd.array(USERS), np.float32([1, 2, 0, 1, 3]), np.array([0, 0, 4, 0])
    vectors.attach_grad()
    with autograd.record():
        if negatives:
            block = gluon.loss.SampledSoftmaxLoss(counts, negatives=negatives, temperature=0.5)
            loss = block(vectors, nd.array(TABLE), IDS, sample_weight=weights[:, None])
        else:
            loss = gluon.loss.SampledSoftmaxLoss(temperature=0.5)(vectors, TABLE[IDS], IDS, COUNTS[IDS], weights)
    loss.backward()
    losses, gradients = expected([2] * 3, np.ones(4)) if negatives else expected(IDS)
    assert_close(loss, vectors.grad, (losses * weights, gradients * weights[:, None]))


def run(net, **feed):
    return net.eval(user=USERS, item=TABLE[IDS], ids=IDS, **feed)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: sym.sampled_softmax(user, item, ids), "needs counts="),
        (lambda: sym.sampled_softmax(user, item, ids, sym.var("n"), negatives=5), "has to be an array"),
        (lambda: sym.sampled_softmax(user, item, ids, COUNTS, negatives=0), "negatives is 0"),
        (lambda: sym.sampled_softmax(user, item, ids, COUNTS, temperature=0), "temperature is 0"),
        (lambda: sym.sampled_softmax(user, item, ids, [1, -1]), r"counts\[1\] is -1"),
        (lambda: sym.sampled_softmax(user, item, ids, pd.Series(IDS).value_counts()), "read by position"),
        (lambda: run(sym.sampled_softmax(user, item, ids, sym.var("n")), n=IDS), "counts have to be positive"),
        (lambda: run(sym.sampled_softmax(user, item, ids, sym.var("n")), n=COUNTS), "one number for each example"),
        (lambda: run(sym.sampled_softmax(user, item, ids, COUNTS[:3])), "outside the range"),
        (lambda: run(sym.sampled_softmax(user, item[:4], ids, COUNTS)), "needs negatives="),
    ],
)
def test_bad_input_is_named(call, problem):
    with pytest.raises(graphc.GraphcError, match=problem):
        call()
