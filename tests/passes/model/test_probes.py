"""A batch chooses between programs, which agree with NumPy and with each other."""

from unittest import mock

import numpy as np
import pytest

from graphc import IdError, init, nd, sym, value_and_grad
from graphc.optimizer import SGD, Adam
from graphc.passes.ir.choices import without
from graphc.runtime.driver.machine import Machine
from tests.support.plans import multiply_adds

pytestmark = pytest.mark.generated
ROWS, WIDTH, UNITS, SHAPE = 20_000, 128, 192, (64, 20)
ids = sym.var("ids", dtype="int64")
table, up = (
    sym.var(name, shape=shape, init=init.Normal(0.1))
    for name, shape in {"table": (ROWS, WIDTH), "up": (WIDTH, UNITS)}.items()
)
PLAIN = sym.tanh(sym.dot(table[ids], up)).sum(axis=1)
MASKED = (sym.tanh(sym.dot(table[ids], up)) * sym.expand_dims(ids > 0, 2)).sum(axis=1)
rng = np.random.default_rng(0)
DISTINCT = rng.permutation(np.arange(1, ROWS))[: np.prod(SHAPE)].reshape(SHAPE)
REPEATED = DISTINCT % 30 * 600 + 1
ONE_PADDED = DISTINCT * (np.arange(DISTINCT.size).reshape(SHAPE) != 700)


def bound(net, **options):
    exe = net.simple_bind(ids=SHAPE, fallback="error", **options)
    drawn = np.random.default_rng(1)
    exe.copy_params_from({name: drawn.normal(0, 0.1, exe.arg_dict[name].shape) for name in ("table", "up")})
    return exe


def plan_of(exe, call):
    """Of the last program that the call ran."""
    with mock.patch.object(Machine, "run", autospec=True, side_effect=Machine.run) as run:
        call()
    runners = (runner for its in exe._function._runners.values() for runner in its)
    return next(runner.plan for runner in runners if runner.machine is run.call_args.args[0])


@pytest.mark.parametrize(
    ("net", "batch", "fact"),
    [
        (PLAIN, DISTINCT, ""),
        (PLAIN, REPEATED, "repeats"),
        (PLAIN, REPEATED[:2], ""),
        (PLAIN, REPEATED[:0], ""),
        (MASKED, DISTINCT, "full"),
        (MASKED, ONE_PADDED, ""),
        (MASKED, DISTINCT[:2], ""),
    ],
)
def test_each_batch_takes_its_program_and_gets_numpys_values_and_gradients(net, batch, fact):
    exe = bound(net)
    for before in (REPEATED, ONE_PADDED):
        exe.forward(is_train=True, ids=before)
    assert plan_of(exe, lambda: exe.forward(is_train=True, ids=batch)).request.fact == fact
    exe.backward()
    t, w = (exe.arg_dict[name].asnumpy().astype("float64") for name in ("table", "up"))
    hidden, kept = np.tanh(t[batch] @ w), (batch > 0)[..., None]
    slope, of_table = (1 - hidden**2) * kept, np.zeros_like(t)
    np.add.at(of_table, batch, slope @ w.T)
    np.testing.assert_allclose(exe.outputs[0].asnumpy(), (hidden * kept).sum(1), atol=1e-5)
    np.testing.assert_allclose(exe.grad_dict["up"].asnumpy(), np.einsum("bti,btj->ij", t[batch], slope), atol=1e-3)
    np.testing.assert_allclose(exe.grad_dict["table"].asnumpy(), of_table, atol=1e-3)
    assert exe.grad_dict["table"].indices.tolist() == np.unique(batch).tolist()
    assert not exe.fallback_report() and not exe.fallback_report().table_scans


def test_the_program_for_repeats_multiplies_only_distinct_rows():
    exe = bound(PLAIN, optimizer=SGD())
    usual, other = (plan_of(exe, lambda batch=batch: exe.step(ids=batch)) for batch in (DISTINCT, REPEATED))
    assert multiply_adds(usual) == 3 * DISTINCT.size * WIDTH * UNITS
    assert "split_product" in {a.rewrite for a in other.applied} - {a.rewrite for a in usual.applied}
    assert "distinct_ids_by_batch" in {record.rewrite for record in exe.explain().rewrites}


@pytest.mark.parametrize("net", [PLAIN, MASKED])
def test_programs_take_turns_on_rows_that_catch_up(net):
    def trained(*off):
        with without(*off):
            exe = bound(net, optimizer=Adam(learning_rate=0.01, epsilon=1e-2, lazy_update=False))
            for batch in (DISTINCT, REPEATED, ONE_PADDED, REPEATED + 1, DISTINCT, REPEATED):
                exe.step(ids=batch)
        return [exe.arg_dict[name].asnumpy() for name in ("table", "up")]

    for got, expected in zip(trained(), trained("multiply_distinct_ids", "skip_positions"), strict=True):
        np.testing.assert_allclose(got, expected, atol=2e-5)


def test_the_bits_do_not_depend_on_the_batches_before():
    fresh, used = bound(PLAIN), bound(PLAIN)
    for before, batch in ((DISTINCT, REPEATED), (REPEATED, DISTINCT)):
        used.forward(ids=before)
        np.testing.assert_array_equal(used.forward(ids=batch)[0].asnumpy(), fresh.forward(ids=batch)[0].asnumpy())


def test_a_bad_id_is_refused_before_any_write():
    exe = bound(PLAIN, optimizer=SGD())
    before = exe.arg_dict["up"].asnumpy()
    with pytest.raises(IdError, match=r"ids\[35, 0\] is 20000"):
        exe.step(ids=np.where(ONE_PADDED > 0, REPEATED, ROWS))
    np.testing.assert_array_equal(exe.arg_dict["up"].asnumpy(), before)


def test_a_nan_under_a_mask_stays_out_of_a_batch_with_repeats():
    hidden = sym.tanh(sym.dot(table[ids], up))
    exe = bound(np.where(sym.expand_dims(ids > 0, 2), hidden, 0), optimizer=SGD())
    exe.arg_dict["table"][0] = np.nan
    for batch in (ONE_PADDED, REPEATED * (ONE_PADDED > 0)):
        exe.step(ids=batch)
        assert np.isfinite(exe.arg_dict["up"].asnumpy()).all()


def test_the_table_may_be_a_selection():
    exe = bound(sym.dot(table[table[:, 0] > -0.1][ids], up))
    t, w = (exe.arg_dict[name].asnumpy() for name in ("table", "up"))
    batch = REPEATED // 2
    np.testing.assert_allclose(exe.forward(ids=batch)[0].asnumpy(), t[t[:, 0] > -0.1][batch] @ w, atol=1e-5)


def test_the_bits_do_not_depend_on_the_shapes_between():
    t, w = (nd.array(rng.normal(0, 0.1, shape)) for shape in ((ROWS, WIDTH), (WIDTH, UNITS)))
    function = value_and_grad(lambda w, t, ids: np.tanh(t[ids] @ w).sum())
    grads = [function(w, t, batch)[1].asnumpy() for batch in (REPEATED, REPEATED[:2, :5], REPEATED)]
    np.testing.assert_array_equal(grads[2], grads[0])
