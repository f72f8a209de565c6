"""Every operator's samples, exported and run in ONNX Runtime, against the operator's reference.

By default each sample takes one combination of storage and dtype. GRAPHC_TEST_EXHAUSTIVE=1 runs them all.
"""

import contextlib
import itertools
import math
import os
import random
import warnings
import zlib

import numpy as np
import pytest
import scipy.special

import graphc
from graphc import nd, sym
from tests.support.onnx_runs import as_dense, exported, run
from tests.support.operator_samples import RECORDS, call, draw, expected_outputs, storage_choices, stored_by
from tests.support.random_graphs import RandomGraph

EXHAUSTIVE = os.environ.get("GRAPHC_TEST_EXHAUSTIVE")
TOLERANCE = {"float32": {"rtol": 2e-4, "atol": 2e-5}, "float64": {"rtol": 1e-9, "atol": 1e-11}}


def cases(operator):
    choices = random.Random(zlib.crc32(operator.name.encode()))
    for sample in operator.samples:
        stypes = [s for s in storage_choices(sample) if not (operator.on_csr and s[0] == "csr")]
        every = list(itertools.product([sample], stypes, TOLERANCE))
        yield from every if EXHAUSTIVE else [choices.choice(every)]


def at_another_batch_size(symbol, arrays, folder):
    """A session of the symbol as bound to more rows than the arrays have, or to as many if it takes no others.

    A row_sparse array cannot be fed, and is stored in the file.
    """
    fed = [name for name in symbol.list_arguments() if arrays[name].stype != "row_sparse"]
    types = {
        "type_dict": {n: x.dtype for n, x in arrays.items()},
        "stype_dict": {n: x.stype for n, x in arrays.items()},
    }
    subsets = (s for count in range(len(fed), -1, -1) for s in itertools.combinations(fed, count))
    for taller in subsets:
        shapes = {name: (x.shape[0] * (1 + 2 * (name in taller)), *x.shape[1:]) for name, x in arrays.items()}
        with contextlib.suppress(graphc.ShapeError if taller else ()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exe = symbol.simple_bind(grad_req="null", fallback="ignore", **types, **shapes)
            for name in arrays.keys() - fed:
                {**exe.arg_dict, **exe.aux_dict}[name][:] = arrays[name]
            return exported(exe, folder, inputs=fed)


@pytest.mark.parametrize("operator", RECORDS, ids=lambda operator: operator.name)
@pytest.mark.sampled(9)
def test_samples_match_the_reference(operator, tmp_path):
    for sample, stypes, dtype in cases(operator):
        rng, attrs = np.random.default_rng(0), operator.parse(sample.attrs)
        values = [draw(spec, stype, rng) for spec, stype in zip(sample.inputs, stypes, strict=True)]
        names = operator.input_names(attrs, len(values))
        arrays = {n: nd.array(x, dtype=dtype).tostype(s) for n, x, s in zip(names, values, stypes, strict=True)}
        symbol = call(sym, operator, [sym.var(name) for name in names], sample.attrs)
        results = run(at_another_batch_size(symbol, arrays, tmp_path), **arrays)
        expected = expected_outputs(operator, values, attrs, stored_by(values[0], stypes[0]) if values else None)
        for name, right in zip(symbol.list_outputs(), expected, strict=True):
            got = as_dense(results, name, right.shape)
            if set(stypes) - {"default"}:  # an unstored zero gives zero where the reference has NaN
                right = np.where(np.isnan(right) & (got == 0), 0, right)
            tolerance = TOLERANCE["float32" if got.dtype == "float32" else dtype]
            assert got.shape == right.shape
            np.testing.assert_allclose(got, right, **tolerance, err_msg=f"{sample} {stypes} {dtype}")


@pytest.mark.filterwarnings("ignore:the exported model takes only")
@pytest.mark.parametrize("seed", range(1500 if EXHAUSTIVE else 30))
@pytest.mark.sampled(3)
def test_random_graphs_match_numpy(seed, tmp_path):
    graph, rng = RandomGraph(random.Random(seed)), np.random.default_rng(seed)
    first = graph.fill(rng, [1, 4, 7][seed % 3])
    fed = [name for name, x in first.arrays.items() if x.stype != "row_sparse" and (name in graph.in_batch or seed % 2)]
    shapes = {name: x.shape for name, x in first.arrays.items()}
    exe = graph.symbol.simple_bind(grad_req="null", fallback="ignore", **shapes)
    exe.copy_params_from(first.arrays)
    session = exported(exe, tmp_path, inputs=fed)
    others = [graph.smallest_batch, 1, 9] if set(fed) == set(shapes) else []
    for data in (first, *(graph.fill(rng, size) for size in others)):
        results = run(session, **data.arrays)
        error = min({"float32": 2e-5, "float64": 1e-10}[graph.dtype] * (1 + data.largest), 1e-2)
        for name, right in zip(graph.symbol.list_outputs(), data.outputs, strict=True):
            got = as_dense(results, name, right.shape)
            assert (got.shape, got.dtype) == (right.shape, graph.dtype)
            np.testing.assert_allclose(got, right, rtol=0, atol=error * (1 + abs(right).max(initial=0)))


FUNCTIONS = {name: getattr(np, name) for name in ("log1p", "expm1", "log2", "log10", "cbrt", "trunc", "sinh", "cosh")}
FUNCTIONS |= {f"arc{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
FUNCTIONS |= {"erf": scipy.special.erf, "gammaln": scipy.special.gammaln}
FUNCTIONS |= {
    "gamma": lambda x: np.where((x < 0) & (x % 1 == 0), np.nan, scipy.special.gamma(x)),  # SciPy 1.14 gives inf there
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": scipy.special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
}


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_functions_keep_their_digits_at_the_edges(dtype, tmp_path):
    sizes = np.array([1e-30, 1e-9, 1e-4, 0.3, 0.5, 0.9999, 1, 1.5, 2.5, 5.9, 11.5, 25.25, 80, 1e10, 1e30, math.inf])
    x = np.array([0, math.nan, *sizes, *-sizes], dtype)
    net = sym.Group([getattr(sym, name)(sym.var("x"), name=name) for name in FUNCTIONS])
    results = run(exported(net.simple_bind(x=(2,), type_dict={"x": dtype}, grad_req="null"), tmp_path), x=x)
    for name, function in FUNCTIONS.items():
        with np.errstate(all="ignore"):
            right = function(x.astype(float)).astype(dtype)
        kept = ~np.isinf(x) if name.startswith("gamma") else slice(None)
        rtol, atol = {"float32": 2e-6, "float64": 1e-12}[dtype], 1e-14 if name == "gammaln" else 1e-37
        np.testing.assert_allclose(results[f"{name}_output"][kept], right[kept], rtol, atol, err_msg=name)


def test_nan_is_the_extreme_and_ranks_first(tmp_path):
    x, values = sym.var("x"), np.array([[1, math.nan, math.inf, 3], [-math.inf] * 4, [2, 5, 5, 0]], "float32")
    net = sym.Group([sym.max(x, axis=1, name="max"), sym.min(x, axis=1, name="min"), sym.topk(x, k=3, name="top")])
    results = run(exported(net.simple_bind(x=(2, 4), grad_req="null"), tmp_path), x=values)
    np.testing.assert_equal(results["max_output"], [math.nan, -math.inf, 5])
    np.testing.assert_equal(results["min_output"], [math.nan, -math.inf, 0])
    assert results["top_output"].tolist() == [[1, 2, 3], [0, 1, 2], [1, 2, 0]]


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_the_first_extreme_of_a_sparse_matrix_may_be_an_unstored_zero(stype, tmp_path):
    values = np.float32([[-1, -2, 0, -3], [0, 0, 0, 0], [-4, -1, -1, -2], [0, 2, math.nan, 2], [0, 0, 0, 0]])
    calls = list(itertools.product(("argmax", "argmin"), (0, 1, None)))
    net = sym.Group([getattr(sym, name)(sym.var("x"), axis=axis) for name, axis in calls])
    exe = net.bind(args={"x": nd.array(values).tostype(stype)}, fallback="ignore")
    results = run(exported(exe, tmp_path, inputs=[]))
    for (name, axis), output in zip(calls, net.list_outputs(), strict=True):
        right = np.ravel(getattr(np, name)(values, axis))
        assert as_dense(results, output, right.shape).tolist() == right.tolist()


def test_integers_keep_all_their_digits(tmp_path):
    a = np.array([2**62 + 1, -(2**63), -7, 7, 2**31 + 5, 2**53 + 1, -(2**31) - 1, 5])
    b = np.array([3, -1, 2, 0, 5, -(2**40), 2**32, 2**31 + 5])
    x, y = sym.var("a", dtype="int64"), sym.var("b", dtype="int64")
    both = sym.stack(x, y, axis=1)
    net = sym.Group([x // y, x % y, sym.maximum(x, y), sym.minimum(x, y), sym.max(both, axis=1), sym.sum(both, axis=1)])
    results = run(exported(net.simple_bind(a=(2,), b=(2,), grad_req="null"), tmp_path), a=a, b=b)
    with np.errstate(all="ignore"):
        expected = a // b, a % b, np.maximum(a, b), np.minimum(a, b), np.maximum(a, b), a + b
    assert [x.tolist() for x in results.values()] == [x.tolist() for x in expected]
