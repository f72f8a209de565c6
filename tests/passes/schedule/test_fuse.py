"""What the workloads' graphs become, so that a lost fusion fails here and not in a benchmark."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import graphc
from benchmarks.workloads import WORKLOADS, Workload
from graphc import sym
from graphc.runtime.ir import expr
from graphc.runtime.ir.loops import Kernel, Routine
from graphc.runtime.process import counters
from tests.support.plans import longest_loop, planned, scratch_sizes


def plan_of(workload):
    return planned(workload.symbol(), graphc.optimizer.create(workload.optimizer), **workload.shapes())


@pytest.mark.parametrize(
    ("name", "kernels", "routines", "large_buffers"),
    [
        ("linear", 3, {"group": 1, "expand": 1}, 0),
        ("fm", 3, {"group": 1, "expand": 1}, 0),
        ("fm_small", 3, {"group": 1, "expand": 1}, 0),
        ("mf", 4, {"group": 1}, 1),  # each id's gradient is the other's row, which the update overwrites
        ("bag", 6, {"group": 1}, 0),
        ("bag_rowwise", 8, {"group": 1}, 0),
        ("deep", 8, {"group": 1}, 3),  # the input's gradient, and the partial sums of two layers' weights
    ],
)
def test_a_step_is_a_few_kernels_and_stores_no_rows(name, kernels, routines, large_buffers):
    workload = WORKLOADS[name]
    plan = plan_of(workload)
    tasks = list(plan.program.tasks())
    assert sum(isinstance(task, Kernel) for task in tasks) <= kernels
    assert Counter(task.function.name for task in tasks if isinstance(task, Routine)) == routines
    rows = workload.batch * workload.fields * workload.width
    floats = [b for group in plan.program.scratch for b in group if b.dtype == "float32"]
    assert sum(expr.hint(expr.product(b.shape)) >= rows for b in floats) == large_buffers


@pytest.mark.parametrize("name", WORKLOADS)
def test_no_loop_is_as_long_as_the_table(name):
    workload = replace(WORKLOADS[name], rows=10_000_000)
    assert longest_loop(plan_of(workload)) <= max(workload.batch * workload.fields, 2048)


@pytest.mark.slow
def test_steps_on_ten_million_rows_allocate_for_the_batch_and_then_nothing():
    workload = replace(WORKLOADS["fm_small"], rows=10_000_000)
    feeds = workload.feeds(3)
    exe = workload.bind()
    before = counters.totals["allocated_bytes"]
    exe.step(**feeds[0])
    assert counters.totals["allocated_bytes"] - before < 500_000
    before = dict(counters.totals)
    for feed in feeds:
        exe.step(**feed)
    assert counters.totals == before


def test_a_new_batch_size_compiles_nothing():
    workload = replace(WORKLOADS["fm_small"], rows=3900)
    exe = workload.bind()
    exe.step(**workload.feeds(1)[0])
    feeds = [replace(workload, batch=batch).feeds(1)[0] for batch in (1, 500, 0, 7)]
    before = counters.totals["programs"]
    assert [exe.step(**feed)[0].shape[0] for feed in feeds] == [1, 500, 0, 7]
    assert counters.totals["programs"] == before


@pytest.mark.slow
def test_many_tables_share_their_kernels():
    few, many = (Workload("fields", 100 * n, 8, n, 4, tables=n) for n in (6, 30))
    few.bind().step(**few.feeds(1)[0])
    exe, feed, before = many.bind(), many.feeds(1)[0], counters.totals["compilations"]
    exe.step(**feed)
    assert counters.totals["compilations"] - before < 15


@pytest.mark.slow
def test_five_hundred_tables_train():
    ids = sym.split(sym.Variable("ids"), num_outputs=500, axis=1, squeeze_axis=True)
    tables = [sym.Variable(f"t{k}", shape=(3 + k, 2), init=graphc.init.Constant(k)) for k in range(500)]
    net = sym.concat(*(table[ids[k]] for k, table in enumerate(tables)), dim=1)
    exe = net.simple_bind(optimizer=graphc.optimizer.SGD(learning_rate=0.5), ids=(2, 500))
    feed = np.stack([np.zeros(500, int), np.arange(500) + 2])
    np.testing.assert_array_equal(exe.step(ids=feed)[0].asnumpy()[1], np.arange(500).repeat(2))
    np.testing.assert_array_equal(exe.step(ids=feed)[0].asnumpy()[1], np.arange(500).repeat(2) - 0.5)


@pytest.mark.parametrize("dim", [0, 1])
def test_a_long_concatenation_is_cut_into_short_kernels(dim):
    shapes = [(3, 1 + k % 3) if dim else (1 + k % 3, 3) for k in range(130)]
    parts = [sym.Variable(f"x{k}", shape=shape, init=graphc.init.Constant(k)) for k, shape in enumerate(shapes)]
    net = sym.square(sym.concat(*parts, dim=dim))
    kernels = [task for task in planned(net).program.tasks() if isinstance(task, Kernel)]
    assert max(len(kernel.reads) for kernel in kernels) <= 41
    exe = net.simple_bind()
    expected = np.concatenate([np.full(shape, k**2) for k, shape in enumerate(shapes)], dim)
    np.testing.assert_array_equal(exe.forward(is_train=True)[0].asnumpy(), expected)
    exe.backward()
    assert [exe.grad_dict[f"x{k}"].asnumpy().mean() for k in range(130)] == list(range(0, 260, 2))


def test_a_long_concatenation_of_batches_follows_their_size():
    x = sym.Variable("x")
    exe = sym.concat(*(x + k for k in range(50)), dim=0).simple_bind(grad_req="null", x=(2, 3))
    for rows in (2, 0, 5):
        values = np.arange(rows * 3.0).reshape(rows, 3)
        np.testing.assert_equal(exe.forward(x=values)[0].asnumpy(), np.concatenate([values + k for k in range(50)]))


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda xs: graphc.nd.concat(*xs, dim=0), np.concatenate),
        (lambda xs: graphc.nd.stack(*xs, axis=-2), lambda xs: np.stack(xs, -2)),
        (lambda xs: graphc.nd.add_n(*xs), sum),
    ],
)
@pytest.mark.sampled(2)
def test_a_thousand_arrays_are_joined_by_a_few_programs(ours, numpys):
    values = list(np.arange(1025 * 6, dtype="float32").reshape(-1, 2, 3))
    before = counters.totals["programs"]
    np.testing.assert_equal(ours(list(map(graphc.nd.array, values))).asnumpy(), numpys(values))
    assert counters.totals["programs"] - before < 10


@pytest.mark.slow
def test_a_chain_of_ten_thousand_operators_runs_forward_and_backward():
    x = sym.Variable("x", dtype="float64")
    value, slope = np.array([[0.1, -0.7, 1.3]]), 1.0
    given, net = value, x
    for _ in range(5000):
        net = sym.sin(net) * 1.001
        value, slope = np.sin(value) * 1.001, slope * np.cos(value) * 1.001
    exe = net.simple_bind(x=(1, 3))
    np.testing.assert_allclose(exe.forward(is_train=True, x=given)[0].asnumpy(), value)
    exe.backward()
    np.testing.assert_allclose(exe.grad_dict["x"].asnumpy(), slope)


def test_a_dense_update_stores_nothing_of_the_weights_size():
    weight = sym.Variable("weight", shape=(1000, 64))
    plan = planned(sym.square(weight).sum(), graphc.optimizer.Adam())
    assert max(scratch_sizes(plan)) < 1000


def test_layers_that_share_a_moving_mean_move_it_in_turn():
    shared = {name: sym.Variable(name) for name in ("gamma", "beta", "moving_mean", "moving_var")}
    a, b = (sym.BatchNorm(sym.Variable(name), momentum=0.5, **shared) for name in "ab")
    exe = (a + b).simple_bind(a=(2, 1), b=(2, 1))
    exe.forward(is_train=True, a=np.array([[3.0], [5]]), b=np.array([[9.0], [11]]))
    assert exe.aux_dict["moving_mean"].asnumpy().tolist() == [0.25 * 4 + 0.5 * 10]


@pytest.mark.generated
def test_a_penalty_on_a_large_table_is_summed_in_the_sweep_that_updates_it():
    table = sym.var("table", shape=(70_000, 16))
    net = sym.sum(table[sym.var("ids")]) + sym.sum(0.25 * table * table)
    optimizer = graphc.optimizer.SGD(learning_rate=1)
    exe = net.simple_bind(ids=(2,), grad_req={"table": "write"}, optimizer=optimizer, fallback="ignore")
    exe.arg_dict["table"][:] = 2
    assert exe.step(ids=[3, 3])[0].asscalar() == 64 + 70_000 * 16
    np.testing.assert_array_equal(exe.arg_dict["table"][2:4, 0].asnumpy(), [1, -1])
    assert sum("70000" in "".join(kernel.schedule) for kernel in exe.explain().kernels) == 1
