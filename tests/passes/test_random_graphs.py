"""Random graphs of up to a dozen operators, on random storage, against NumPy."""

import contextlib
import random
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphc
from graphc import nd
from graphc.passes.pipeline import unoptimized
from graphc.runtime.codegen import analysis
from tests.support.random_graphs import RandomGraph

pytestmark = pytest.mark.generated
seeded = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def assert_equal(array, expected, stype):
    assert array.stype == stype
    if stype != "default":
        array.check_format()
    np.testing.assert_allclose(array.asnumpy(), expected, rtol=1e-7, atol=1e-8 * (1 + abs(expected).max()))


def bound(graph, **options):
    shapes = {name: array.shape for name, array in graph.arrays.items()}
    exe = graph.symbol.simple_bind(fallback="ignore", **options, **shapes)
    exe.copy_params_from(graph.arrays)
    return exe


def check_against_numpy(seed, optimized):
    choices = random.Random(-seed)
    graph = RandomGraph(random.Random(seed), seed)
    requests = {
        name: choices.choice(["write", "write", "add", "null"]) for name in graph.variables if name in graph.arrays
    }
    head_stypes = [choices.choice([None, "default", "default", "row_sparse"]) for _ in graph.outputs]
    with contextlib.nullcontext() if optimized else unoptimized():
        exe = bound(graph, grad_req=requests)
        stypes, added = exe.storage_types(), {}
        for data in (graph, RandomGraph(random.Random(seed), seed + 1)):
            outputs = exe.forward(is_train=True, **data.arrays)
            for name, output, expected in zip(graph.symbol.list_outputs(), outputs, data.outputs, strict=True):
                assert_equal(output, expected.array, stypes[name])
            heads = [
                np.ones(o.shape) if s is None else data.rng.integers(0, 2, o.shape) * 1.5
                for o, s in zip(outputs, head_stypes, strict=True)
            ]
            exe.backward(
                [s and nd.array(h, dtype="float64").tostype(s) for h, s in zip(heads, head_stypes, strict=True)]
            )
            for name, expected in data.gradients(heads).items():
                added[name] = expected + added.get(name, 0) * (requests[name] == "add")
                if requests[name] == "null":
                    assert exe.grad_dict[name] is None
                else:
                    assert_equal(exe.grad_dict[name], added[name], stypes[f"grad({name})"])


def check_fused_against_unfused(seed):
    choices, graph = random.Random(-seed), RandomGraph(random.Random(seed), seed, operators=8)
    trained = {name: "write" for name, a in graph.arrays.items() if name in graph.variables and a.stype != "csr"}
    name, options = choices.choice(
        [
            ("sgd", {"momentum": 0.9, "wd": 0.1}),
            ("adagrad", {"eps": 1e-3}),
            ("groupadagrad", {}),
            ("adam", {"epsilon": 1e-3}),
        ]
    )
    options["lazy_update"] = choices.choice([None, True, False])
    fused = bound(graph, grad_req=trained, optimizer=graphc.optimizer.create(name, **options))
    separate, update = (
        bound(graph, grad_req=trained),
        graphc.optimizer.get_updater(graphc.optimizer.create(name, **options)),
    )
    for step in range(3):
        feed = {
            k: a
            for k, a in RandomGraph(random.Random(seed), seed + step, operators=8).arrays.items()
            if k not in trained
        }
        expected = separate.forward(is_train=True, **feed)
        separate.backward()
        for output, its in zip(fused.step(**feed), expected, strict=True):
            assert_equal(output, its.asnumpy(), its.stype)
        with graphc.fallback("ignore"):
            for key in trained:
                update(key, separate.grad_dict[key], separate.arg_dict[key])
    for key in trained:
        assert_equal(fused.arg_dict[key], separate.arg_dict[key].asnumpy(), graph.arrays[key].stype)


@pytest.mark.parametrize("optimized", [True, False], ids=["rewrites on", "rewrites off"])
@seeded
@given(seed=st.integers(1, 2**31))
def test_outputs_gradients_and_storage_equal_numpys(optimized, seed):
    check_against_numpy(seed, optimized)


@seeded
@given(seed=st.integers(1, 2**31))
def test_a_fused_step_equals_forward_backward_and_update(seed):
    check_fused_against_unfused(seed)


@seeded
@given(seed=st.integers(1, 2**31))
def test_kernels_cut_into_many_parts_give_the_same(seed):
    with mock.patch.object(analysis, "nanoseconds", return_value=10**6):
        check_against_numpy(seed, optimized=True)
        check_fused_against_unfused(seed)
