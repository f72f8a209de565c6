import numpy as np
import pytest
import scipy.special

from graphc import sym
from graphc.passes.ir.choices import without
from graphc.runtime.ir.loops import Kernel, steps_of
from tests.support.plans import multiply_adds, planned, scratch_sizes

pytestmark = pytest.mark.generated
BATCH, ITEMS, WIDTH = 300, 7001, 5  # the items fill no whole number of blocks
WANTED = dict.fromkeys(["users", "items", "bias"], "write")


def scores():
    return sym.FullyConnected(sym.var("users"), sym.var("items"), sym.var("bias"), num_hidden=ITEMS) / 0.5


def loss_of(logits):
    return -sym.pick(sym.log_softmax(logits), sym.var("label"))


def data(rng, count):
    arrays = {"users": rng.normal(size=(count, WIDTH)), "items": rng.normal(size=(ITEMS, WIDTH))}
    bias = rng.normal(size=ITEMS)
    bias[:600] = -np.inf  # whole blocks are masked
    arrays = {name: x.astype("float32") for name, x in (arrays | {"bias": bias}).items()}
    return arrays | {"label": rng.integers(600, ITEMS, count)}


def largest_scratch(net):
    return max(scratch_sizes(planned(net, users=(BATCH, WIDTH), label=(BATCH,), grad_req=WANTED)))


def test_the_loss_and_its_gradients_are_those_of_stored_scores():
    rng = np.random.default_rng(0)
    exe = loss_of(scores()).simple_bind(users=(BATCH, WIDTH), label=(BATCH,), grad_req=WANTED)
    for count in (BATCH, 333, 1, 0):
        given, head = data(rng, count), rng.normal(size=count).astype("float32")
        [loss] = exe.forward(is_train=True, **given)
        exe.backward([head])
        users, items, at = given["users"].astype(float), given["items"].astype(float), (range(count), given["label"])
        logs = scipy.special.log_softmax((users @ items.T + given["bias"]) / 0.5, 1) if count else np.zeros((0, ITEMS))
        np.testing.assert_allclose(loss.asnumpy(), -logs[at], rtol=1e-5, atol=1e-5)
        slopes = np.exp(logs)
        slopes[at] -= 1
        slopes *= head[:, None] / 0.5
        for name, expected in {"users": slopes @ items, "items": slopes.T @ users, "bias": slopes.sum(0)}.items():
            np.testing.assert_allclose(exe.grad_dict[name].asnumpy(), expected, rtol=1e-4, atol=1e-4, err_msg=name)


def test_the_scores_are_not_stored():
    assert largest_scratch(loss_of(scores())) < BATCH * ITEMS // 4
    with without("softmax_by_blocks"):
        assert largest_scratch(loss_of(scores())) >= BATCH * ITEMS


@pytest.mark.slow
def test_scores_that_have_another_reader_pass_on_both_gradients():
    logits, given = scores(), data(np.random.default_rng(1), BATCH)
    net, found = sym.Group([loss_of(logits), sym.sum(sym.sigmoid(logits), axis=1) / ITEMS]), []
    for off in ([], ["softmax_by_blocks"]):
        with without(*off):
            exe = net.simple_bind(users=(BATCH, WIDTH), label=(BATCH,), grad_req=WANTED)
            exe.forward(is_train=True, **given)
            exe.backward()
        found.append(exe.grad_dict["items"].asnumpy())
    np.testing.assert_allclose(*found, rtol=1e-4, atol=1e-4)


def test_a_later_rewrite_does_not_make_the_scores_a_third_time():
    x = sym.reshape(sym.reshape(sym.var("x"), (-1, 2, 32)), (-1, 64))
    users = sym.FullyConnected(x, num_hidden=16) * sym.FullyConnected(x, num_hidden=16)
    net = loss_of(sym.FullyConnected(users, num_hidden=8192))
    plan = planned(net, optimizer="sgd", x=(BATCH, 64), label=(BATCH,))
    assert {"softmax_by_blocks", "merge_sibling_layers"} <= {applied.rewrite for applied in plan.applied}
    assert multiply_adds(plan) == pytest.approx(4 * BATCH * 8192 * 16, rel=0.05)


def test_queries_that_are_looked_up_are_not_copied_for_each_block():
    users = sym.Embedding(sym.var("label"), input_dim=ITEMS, output_dim=16)
    plan = planned(loss_of(sym.FullyConnected(users, num_hidden=8192)), optimizer="sgd", label=(BATCH,))
    kernels = (step for task in plan.program.tasks() for step in steps_of(task) if isinstance(step, Kernel))
    copies = [stage for kernel in kernels for stage in kernel.stages if stage.value.op == "load"]
    assert not [stage.target for stage in copies if len(stage.target.shape) == 3]
