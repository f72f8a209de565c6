"""Models, and the comparison of several ranks with one process on the joined batch."""

import numpy as np
import scipy.sparse

import graphc
from graphc import sym

ROWS = 50


def table(name="table", width=4, rows=ROWS, **settings):
    return sym.Variable(name, shape=(rows, width), init=graphc.init.Normal(0.5), **settings)


def head(features):
    return sym.LogisticRegressionOutput(sym.FullyConnected(features, num_hidden=1, name="head"), sym.Variable("label"))


def bag(**settings):
    return head(table(**settings)[sym.Variable("ids")].sum(axis=1))


def factorization_machine(**settings):
    x, w, v = sym.Variable("x", stype="csr"), table("w", 1, **settings), table("v", **settings)
    pairs = (sym.square(sym.dot(x, v)) - sym.dot(sym.square(x), sym.square(v))).sum(axis=1, keepdims=True)
    score = sym.dot(x, w) + 0.5 * pairs + sym.Variable("bias", shape=(1,))
    return sym.LogisticRegressionOutput(score, sym.Variable("label"))


def batch(seed, size, rows=ROWS):
    rng = np.random.default_rng(seed)
    values = rng.uniform(0.5, 1, (size, rows)) * (rng.random((size, rows)) < 0.06)
    return {
        "ids": rng.integers(0, rows, (size, 3)),
        "others": rng.integers(0, rows, (size, 2)),
        "padded": rng.integers(rows // 2, rows, (size, 3)) * (rng.random((size, 3)) < 0.4) - 1,
        "x": scipy.sparse.csr_matrix(values, dtype=np.float32),
        "label": rng.integers(0, 2, (size, 1)).astype(np.float32),
        "classes": rng.integers(-1, 3, size).astype(np.float32),
    }


def splits(ranks):
    """Each step's batch size on each rank: equal, unequal, empty, and larger than any before."""
    return [sizes[:ranks] for sizes in ([4, 4, 4], [7, 1, 2], [0, 5, 0], [3, 0, 1], [2, 40, 9], [0, 1, 0])]


def feeds(net, comm, seed, sizes, rows=ROWS):
    """The joined batch, this rank's part of it, and where that lies."""
    joined = {name: value for name, value in batch(seed, sum(sizes), rows).items() if name in net.list_arguments()}
    own = slice(sum(sizes[: comm.rank]), sum(sizes[: comm.rank + 1]))
    return joined, {name: value[own] for name, value in joined.items()}, own


def bound(net, optimizer, comm=None, rows=ROWS, **options):
    shapes = {name: value.shape for name, value in batch(0, 4, rows).items() if name in net.list_arguments()}
    graphc.random.seed(7)
    return net.simple_bind(optimizer=optimizer, comm=comm, **shapes, **options)


def state(exe):
    """Copies of the parameters, the auxiliary states and the optimizer's states."""
    arrays = {name: array for name, array in exe.arg_dict.items() if name not in batch(0, 1)} | exe.aux_dict
    states = exe._function.training.states() if exe._function.training else {}
    return {name: a.asnumpy() for name, a in arrays.items()} | {name: s.read()[0].copy() for name, s in states.items()}


def assert_share(comm, own, whole, tables):
    """`own` is this rank's share of `whole`, in which exactly `tables` and their states are split."""
    assert own.keys() == whole.keys()
    for name, values in whole.items():
        split = name.rstrip(")").rpartition("(")[2] in tables
        expected = values[comm.rank :: comm.size] if split else values
        np.testing.assert_allclose(own[name], expected, rtol=2e-4, atol=2e-5, err_msg=name, strict=True)


def assert_same_as_one_process(comm, net, optimizer, tables, rows=ROWS, sizes=None, **options):
    """Train, then predict. Every collective call is made before anything is asserted."""
    runs = []
    for team in (None, comm):
        exe, outputs = bound(net, optimizer(), team, rows, **options), []
        first = state(exe)
        for seed, split in enumerate([*(sizes or splits(comm.size)), [2, 3, 0][: comm.size]]):
            joined, part, own = feeds(net, comm, seed, split, rows)
            call = exe.step if seed < len(sizes or splits(comm.size)) else exe.forward
            found = [out.asnumpy() for out in call(**(joined if team is None else part))]
            batched = [team is None and shape[0] == 4 for shape in output_shapes(net, rows)]
            outputs += [out[own] if cut else out for out, cut in zip(found, batched, strict=True)]
        runs.append((first, outputs, state(exe)))
    (first, outputs, last), (own_first, own_outputs, own_last) = runs
    assert any(not np.array_equal(first[name], last[name]) for name in first)
    assert_share(comm, own_first, first, tables)
    for found, expected in zip(own_outputs, outputs, strict=True):
        np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-5, strict=True)
    assert_share(comm, own_last, last, tables)


def output_shapes(net, rows):
    given = {name: value.shape for name, value in batch(0, 4, rows).items() if name in net.list_arguments()}
    return net.infer_shape(**given)[1]
