"""Random graphs of up to a dozen operators, on random storage and batches of changing size, against NumPy."""

import random
from unittest import mock

import numpy as np
import pytest

import graphc
from graphc import nd
from graphc.passes.ir import costs
from graphc.passes.ir.choices import CHOICES, without
from graphc.passes.optimize import frequent
from graphc.runtime.codegen import analysis
from tests.support.random_graphs import RandomGraph

pytestmark = pytest.mark.generated
ROUNDING = {"float32": 2e-5, "float64": 1e-10}


def assert_equal(array, expected, stype, data):
    """To rounding, which grows with the largest value on the way to the result."""
    assert (array.stype, array.shape) == (stype, expected.shape)
    if stype != "default":
        array.check_format()
    error = ROUNDING[array.dtype.name] * (1 + data.largest)
    scale = 1 + abs(expected).max(initial=0)
    np.testing.assert_allclose(array.asnumpy(), expected, rtol=0, atol=min(error, 1e-2) * scale, equal_nan=False)


def batches(graph, seed):
    """Data for one executor, which is bound to the first."""
    choices, rng = random.Random(seed), np.random.default_rng(seed)
    first = choices.choice([1, 4, 7, 19, 37, 70])  # the last two are taken in tiles
    later = choices.sample([graph.smallest_batch, 1, 2 * first + 1], 3) if graph.in_batch else [first]
    return [graph.fill(rng, size) for size in (first, *later)]


def bound(graph, data, **options):
    shapes = {name: array.shape for name, array in data.arrays.items()}
    exe = graph.symbol.simple_bind(fallback="ignore", **options, **shapes)
    exe.copy_params_from(data.arrays)
    return exe


def check_inferred_storage(graph, data, stypes):
    shapes = {name: array.shape for name, array in data.arrays.items()}
    arguments, outputs, _ = graph.symbol.infer_storage_type(shapes=shapes)
    assert arguments == [stypes[name] for name in graph.symbol.list_arguments()]
    assert outputs == [stypes[name] for name in graph.symbol.list_outputs()]


def check_against_numpy(seed, off=(), first=None):
    choices, rng = random.Random(-seed), np.random.default_rng(seed)
    graph = RandomGraph(random.Random(seed), first=first)
    requests = {
        name: choices.choice(["write", "write", "write" if name in graph.in_batch else "add", "null"])
        for name in graph.variables
    }
    head_stypes = [choices.choice([None, "default", "default", "row_sparse"]) for _ in graph.outputs]
    filled = batches(graph, seed)
    with without(*off):
        exe = bound(graph, filled[0], grad_req=requests)
        stypes, added = exe.storage_types(), {}
        check_inferred_storage(graph, filled[0], stypes)
        for data in filled:
            outputs = exe.forward(is_train=True, **data.arrays)
            for name, output, expected in zip(graph.symbol.list_outputs(), outputs, data.outputs, strict=True):
                assert output.dtype == graph.dtype
                assert_equal(output, expected, stypes[name], data)
            heads = [
                np.ones(o.shape) if s is None else rng.integers(0, 2, o.shape) * 1.5
                for o, s in zip(outputs, head_stypes, strict=True)
            ]
            exe.backward(
                [s and nd.array(h, dtype=graph.dtype).tostype(s) for h, s in zip(heads, head_stypes, strict=True)]
            )
            for name, expected in data.gradients(heads).items():
                added[name] = expected + (added.get(name, 0) if requests[name] == "add" else 0)
                if requests[name] == "null":
                    assert exe.grad_dict[name] is None
                else:
                    assert_equal(exe.grad_dict[name], added[name], stypes[f"grad({name})"], data)


def trainable_graph(seed):
    choices = random.Random(seed)
    while True:
        graph = RandomGraph(choices, operators=8)
        if trained := [name for name in graph.variables if graph.stypes[name] != "csr" and name not in graph.in_batch]:
            return graph, dict.fromkeys(trained, "write")


def check_fused_against_unfused(seed):
    choices, (graph, trained) = random.Random(-seed), trainable_graph(seed)
    name, options = choices.choice(
        [
            ("sgd", {"momentum": 0.9, "wd": 0.1, "learning_rate": 1e-4}),
            ("adagrad", {"eps": 1e-3}),
            ("groupadagrad", {}),
            ("adam", {"epsilon": 1e-3}),
        ]
    )
    options["lazy_update"] = choices.choice([None, True, False])
    filled = batches(graph, seed)
    fused = bound(graph, filled[0], grad_req=trained, optimizer=graphc.optimizer.create(name, **options))
    separate = bound(graph, filled[0], grad_req=trained)
    update = graphc.optimizer.get_updater(graphc.optimizer.create(name, **options))
    for data in (*filled, filled[0]):
        feed = {key: array for key, array in data.arrays.items() if key not in trained}
        expected = separate.forward(is_train=True, **feed)
        separate.backward()
        for output, its in zip(fused.step(**feed), expected, strict=True):
            assert_equal(output, its.asnumpy(), its.stype, data)
        with graphc.fallback("ignore"):
            for key in trained:
                update(key, separate.grad_dict[key], separate.arg_dict[key])
    for key in trained:
        assert_equal(fused.arg_dict[key], separate.arg_dict[key].asnumpy(), graph.stypes[key], data)


@pytest.mark.parametrize("seed", range(1, 31))
@pytest.mark.sampled(10)
def test_outputs_gradients_and_storage_equal_numpys(seed):
    check_against_numpy(seed)


@pytest.mark.parametrize("seed", range(101, 116))
@pytest.mark.sampled(10)
def test_so_they_do_without_rewrites(seed):
    check_against_numpy(seed, off=CHOICES)


@pytest.mark.parametrize(("seed", "choice"), list(enumerate(CHOICES, 401)))
@pytest.mark.sampled(10)
def test_so_they_do_without_any_one_rewrite(seed, choice):
    check_against_numpy(seed, off=[choice])


@pytest.mark.parametrize("first", ["loop", "convolution", "pooling"])
@pytest.mark.parametrize("seed", range(501, 505))
@pytest.mark.sampled(6)
def test_so_they_do_after_a_loop_or_a_window(seed, first):
    check_against_numpy(seed, first=first)


@pytest.mark.parametrize("first", ["by_position", "repeating"])
@pytest.mark.parametrize("seed", range(601, 611))
@pytest.mark.sampled(10)
def test_so_they_do_where_every_saving_is_taken_however_small(seed, first):
    with (
        mock.patch.multiple(costs, GATHER=0, MOVE=0, SORT=0, TASK=0, WAVE=0),
        mock.patch.object(frequent, "BLOCK", 2),
        mock.patch.object(analysis, "nanoseconds", return_value=10**6),
    ):
        check_against_numpy(seed, first=first)


@pytest.mark.parametrize("seed", range(701, 711))
@pytest.mark.sampled(10)
def test_so_they_do_where_every_repeated_id_counts_as_frequent(seed):
    with mock.patch.object(costs, "WAVE", 0), mock.patch.object(frequent, "BLOCK", 1):
        check_against_numpy(seed)
        check_fused_against_unfused(seed)


@pytest.mark.parametrize("seed", range(201, 221))
@pytest.mark.sampled(10)
def test_a_fused_step_equals_forward_backward_and_update(seed):
    check_fused_against_unfused(seed)


@pytest.mark.parametrize("seed", range(301, 316))
@pytest.mark.sampled(10)
def test_kernels_cut_into_many_parts_give_the_same(seed):
    with mock.patch.object(analysis, "nanoseconds", return_value=10**6):
        check_against_numpy(seed)
        check_fused_against_unfused(seed)
