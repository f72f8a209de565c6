"""Scheduled code gives what plain loops give, at sizes around the edges of every tile."""

import contextlib
import random
import re

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd, sym
from graphc.passes.ir.choices import CHOICES, without
from graphc.runtime.codegen import steps
from graphc.runtime.codegen.function import Callee
from graphc.runtime.ir import expr
from graphc.runtime.ir.loops import Product, Routine, Tiled, steps_of
from graphc.runtime.jit import engine
from graphc.runtime.process import target
from graphc.runtime.process.target import Target
from graphc.runtime.routines import patterns
from tests.support.plans import planned, scratch_sizes

WIDTHS = [4, 7, 15, 16, 17, 33, 48, 63, 64, 65, 80, 97, 130]  # around vectors, panels and runs of terms
BATCHES = [1, 5, 6, 7, 8, 9, 16, 17, 47, 97, 129, 257, 0]  # around register tiles, tiles and partitions


def random_network(rng, dtype):
    """Layers over a batch of sequences, of which some join the examples. Returns the loss and the ids' length."""
    names, length = (f"w{k}" for k in range(99)), rng.choice([1, 3, 9])

    def weight(*shape):
        return sym.Variable(next(names), shape=shape, dtype=dtype, init=graphc.init.Normal(shape[0] ** -0.5))

    width = rng.choice(WIDTHS)
    table, ids = weight(50, width), sym.Variable("ids")
    h = table[ids]
    for layer in rng.choices(["dense", "layer", "attention", "normalise", "join", "lookup", "batch", "turn"], k=4):
        new = rng.choice(WIDTHS)
        if layer == "dense":
            h, width = sym.tanh(h @ weight(width, new) + weight(new)), new
        elif layer == "layer":
            h, width = sym.FullyConnected(h, weight(new, width), weight(new), num_hidden=new, flatten=False), new
        elif layer == "attention":
            h = sym.softmax((h @ weight(width, width)) @ h.transpose((0, 2, 1))) @ h
        elif layer == "normalise":
            h = sym.LayerNorm(h, weight(width) + 1, weight(width))
        elif layer == "join":
            h, width = sym.concat(h, sym.sigmoid(h @ weight(width, new)), dim=2), width + new
        elif layer == "lookup":
            h = h * table[(ids + 1) % 50].sum(axis=2, keepdims=True)
        elif layer == "batch":
            rows = h.sum(axis=1) / length
            h = h + (sym.softmax(rows @ rows.T) @ rows)[:, None]
        else:
            h = h * sym.tanh(weight(width, length).T + h)
    return sym.make_loss(sym.tanh(h @ weight(width, 5)).sum(axis=(1, 2))), length


@pytest.mark.generated
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_a_scheduled_network_trains_as_an_unscheduled_one(seed):
    dtype = "float64" if seed % 2 else "float32"
    net, length = random_network(random.Random(seed), dtype)
    found = []
    for mode in (contextlib.nullcontext(), without(*CHOICES)):
        with mode:
            graphc.random.seed(0)
            rng = np.random.default_rng(seed)
            exe = net.simple_bind(optimizer=graphc.optimizer.SGD(learning_rate=1e-3), ids=(512, length))
            outputs = [exe.step(ids=rng.integers(0, 50, (n, length)))[0].asnumpy() for n in BATCHES]
            found.append([*outputs, *(exe.arg_dict[name].asnumpy() for name in exe.arg_dict if name != "ids")])
    tolerance = 1e-10 if dtype == "float64" else 3e-4
    for scheduled, plain in zip(*found, strict=True):
        assert np.isfinite(plain).all()
        np.testing.assert_allclose(scheduled, plain, rtol=tolerance, atol=tolerance)


def test_those_networks_are_tiled():
    for seed in range(8):
        net, length = random_network(random.Random(seed), "float32")
        assert any(isinstance(task, Tiled) for task in planned(net, "sgd", ids=(512, length)).program.tasks())


@pytest.mark.generated
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("flip_a", "flip_b"), [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.sampled(2)
def test_stacks_of_any_size_and_layout_are_multiplied(flip_a, flip_b, dtype):
    rng = np.random.default_rng(0)
    for m, k, n in [(17, 33, 65), (97, 200, 15), (1, 5, 300), (8, 1, 16), (3, 0, 4)]:
        a, b = rng.integers(-3, 4, (3, m, k)), rng.integers(-3, 4, (3, k, n))
        given = nd.array(a.mT if flip_a else a, dtype=dtype), nd.array(b.mT if flip_b else b, dtype=dtype)
        np.testing.assert_array_equal(nd.batch_dot(*given, transpose_a=flip_a, transpose_b=flip_b).asnumpy(), a @ b)


@pytest.mark.generated
def test_a_transposed_operand_is_read_through_a_copy_of_one_tile():
    net = sym.tanh(sym.Variable("x", shape=(300, 100)).T + sym.Variable("y", shape=(100, 300)))
    exe = net.simple_bind(grad_req="null")
    x, y = np.random.default_rng(0).normal(size=(2, 300, 100))
    np.testing.assert_allclose(exe.forward(x=x, y=y.T)[0].asnumpy(), np.tanh(x + y).T, atol=1e-6)
    [kernel] = exe.explain().kernels
    assert "transposed" in kernel.schedule[1] and "the last in vectors" in kernel.schedule[2]


@pytest.mark.generated
@pytest.mark.slow
def test_a_tall_product_is_summed_in_partitions():
    rng = np.random.default_rng(0)
    a, b = rng.integers(-2, 3, (2, 70_001, 24))
    exe = sym.dot(sym.Variable("a"), sym.Variable("b"), transpose_a=True).simple_bind(
        grad_req="null", a=a.shape, b=b.shape
    )
    np.testing.assert_array_equal(exe.forward(a=a, b=b)[0].asnumpy(), a.T @ b)
    assert "in partitions of 4096" in str(exe.explain())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        (Target("x86_64-unknown-linux-gnu", "x86-64"), r"mulp[sd].*%xmm"),
        (Target("x86_64-unknown-linux-gnu", "x86-64-v3"), r"vfmadd\d+p[sd].*%ymm"),
        (Target("x86_64-unknown-linux-gnu", "x86-64-v4"), r"vfmadd\d+p[sd].*%zmm"),
        (Target("aarch64-unknown-linux-gnu", "generic"), r"fmla\s+v\d+\.(4s|2d)"),
    ],
    ids=["SSE2", "AVX2", "AVX-512", "NEON"],
)
def test_a_register_tile_fits_each_targets_registers(cpu, instruction, dtype, monkeypatch):
    monkeypatch.setattr(target, "host", lambda: cpu)
    net = sym.dot(sym.Variable("x", dtype=dtype), sym.Variable("w", shape=(256, 256), dtype=dtype))
    [product] = planned(net, grad_req="null", x=(512, 256)).program.tasks()
    rows, vectors = product.tile
    assert cpu.registers * 0.75 <= rows * vectors <= cpu.registers - vectors - 1
    [panel] = [p for p in steps.generate(product, cpu, False).parameters if isinstance(p, Callee)]
    assert len(re.findall(instruction, engine.assembly(panel.text, cpu))) >= rows * vectors


@pytest.mark.generated
def test_a_tile_may_be_a_single_example(monkeypatch):
    monkeypatch.setattr(target, "caches", lambda: target.Caches(16 << 10, 16 << 10))
    x, w = sym.Variable("x"), sym.Variable("w", shape=(16, 16))
    exe = ((x * 2) @ w).sum(axis=2).simple_bind(grad_req="null", x=(40, 90, 16))
    values, weight = (np.random.default_rng(0).integers(-2, 3, shape) for shape in ((40, 90, 16), (16, 16)))
    exe.arg_dict["w"][:] = weight
    np.testing.assert_array_equal(exe.forward(x=values)[0].asnumpy(), (2 * values @ weight).sum(2))
    assert any("tiles of 1 " in line for kernel in exe.explain().kernels for line in kernel.schedule)


@pytest.mark.parametrize("width", [24, 36, 50, 100])
def test_a_row_of_sums_of_any_length_stays_in_vector_registers(width, monkeypatch):
    cpu = Target("x86_64-unknown-linux-gnu", "x86-64-v3")
    monkeypatch.setattr(target, "host", lambda: cpu)
    *_, kernel = planned(sym.Variable("x").sum(axis=1), grad_req="null", x=(64, 20, width)).program.tasks()
    assert "vinsertps" not in engine.assembly(steps.generate(kernel, cpu, False).text, cpu)


def test_one_row_is_multiplied_by_a_layers_weight_where_it_lies():
    exe = sym.FullyConnected(sym.Variable("x"), num_hidden=600, name="f").simple_bind(grad_req="null", x=(1, 500))
    lines = [line for kernel in exe.explain().kernels for line in kernel.schedule]
    assert (
        "packing for f: not at this size" in lines and "product for f: 1 x 500 by 500 x 600, as dot products" in lines
    )


def graph_model():
    graph, nodes = sym.Variable("graph", shape=(9000, 9000), stype="csr"), sym.Variable("nodes", shape=(9000, 4))
    once = sym.dot(graph, nodes)
    mixed = nodes + once + sym.dot(graph, once)
    return mixed[sym.Variable("a")] * mixed[sym.Variable("b")]


@pytest.mark.generated
def test_what_follows_from_a_constant_pattern_is_kept_until_the_pattern_changes():
    exe = graph_model().simple_bind(grad_req={"nodes": "write"}, a=(3,), b=(3,))
    rng = np.random.default_rng(0)
    x = rng.integers(-2, 3, (9000, 4)).astype("float32")
    exe.arg_dict["nodes"][:] = x
    for change in ("pattern", None, "values", "pattern"):
        if change == "pattern":
            graph = scipy.sparse.csr_array(
                (np.ones(30_000, "float32"), rng.integers(0, 9000, (2, 30_000))), (9000, 9000)
            )
            exe.arg_dict["graph"][:] = nd.sparse.csr_matrix(graph)
        elif change == "values":
            graph = graph * 2
            exe.arg_dict["graph"] *= 2
        a, b = rng.integers(0, 9000, (2, 3))
        exe.forward(is_train=True, a=a, b=b)
        exe.backward()
        mixed, head = x + graph @ x + graph @ (graph @ x), np.zeros_like(x)
        np.add.at(head, np.concatenate([a, b]), mixed[np.concatenate([b, a])])
        np.testing.assert_array_equal(exe.grad_dict["nodes"].asnumpy(), head + graph.T @ (head + graph.T @ head))


def test_the_backward_pass_sorts_only_the_edges_that_a_batch_reaches():
    program = planned(graph_model(), grad_req={"nodes": "write"}, a=(3,), b=(3,)).program
    sorts = [t for t in program.tasks() if isinstance(t, Routine) and t.function is patterns.group]
    assert max(expr.hint(t.sizes[0]) for t in sorts if t not in program.reused) < 900


@pytest.mark.generated
@pytest.mark.parametrize("width", [16, 37, 100])
def test_the_gradient_of_negative_samples_is_stored_as_its_factors(width):
    w, c = (sym.Variable(name, shape=(5000, width)) for name in "wc")
    word, near, noise = w[sym.Variable("word")], c[sym.Variable("near")], c[sym.Variable("noise")]
    net = sym.make_loss(sym.square((word[:, None] * noise).sum(axis=2)).sum(axis=1) + sym.square((word * near).sum(1)))
    shapes, rng = {"word": (50,), "near": (50,), "noise": (50, 5)}, np.random.default_rng(0)
    assert max(scratch_sizes(planned(net, "sgd", **shapes))) < 50 * 6 * width
    exe = net.simple_bind(optimizer=graphc.optimizer.SGD(learning_rate=0.5), **shapes)
    exe.arg_dict["w"][:], exe.arg_dict["c"][:] = words, contexts = rng.integers(-2, 3, (2, 5000, width)).astype(float)
    feed = {name: rng.integers(0, 40, shape) for name, shape in shapes.items()}
    exe.step(**feed)
    ids, rows = np.column_stack([feed["noise"], feed["near"]]), words[feed["word"]][:, None]
    np.subtract.at(contexts, ids, (rows * contexts[ids]).sum(2, keepdims=True) * rows)
    np.testing.assert_array_equal(exe.arg_dict["c"].asnumpy(), contexts)


def test_a_constant_graph_is_not_sorted_in_every_step():
    program = planned(graph_model(), grad_req={"nodes": "write"}, a=(3,), b=(3,)).program
    sorts = [task for task in program.tasks() if isinstance(task, Routine) and task.reads[0].name == "graph.indices"]
    assert sorts and all(task in program.reused for task in sorts)


def test_eight_lookups_of_a_table_share_one_sort():
    table = sym.Variable("table", shape=(10**6, 16))
    net = sum(table[sym.Variable(f"ids{k}")].sum(axis=1) * k for k in range(8))
    tasks = list(planned(net, "adagrad", **{f"ids{k}": (64, k + 1) for k in range(8)}).program.tasks())
    assert sum(isinstance(task, Routine) for task in tasks) == 1
    assert not any(isinstance(step, Product) for task in tasks for step in steps_of(task))


@pytest.mark.generated
def test_strided_and_chosen_elements_are_gathered_into_vectors():
    x, chosen = sym.Variable("x"), np.arange(21) * 5 % 63
    exe = sym.Group([sym.tanh(x[:, ::3]), sym.exp(x[:, chosen])]).simple_bind(grad_req="null", x=(5, 63))
    values = np.random.default_rng(0).normal(size=(5, 63))
    for found, expected in zip(
        exe.forward(x=values), (np.tanh(values[:, ::3]), np.exp(values[:, chosen])), strict=True
    ):
        np.testing.assert_allclose(found.asnumpy(), expected, rtol=1e-5)
    assert "scalar" not in "".join(
        line for kernel in exe.explain().kernels for line in kernel.schedule if "5 x 21" in line
    )


@pytest.mark.generated
def test_pairs_of_each_example_are_looked_up_example_by_example():
    (i, j), x = np.triu_indices(9, 1), sym.Variable("x")
    exe = sym.square((x @ x.transpose((0, 2, 1)))[:, i, j]).simple_bind(x=(200, 9, 8))
    values = np.random.default_rng(0).integers(-2, 3, (70, 9, 8))
    pairs = np.triu(values @ values.mT, 1)
    np.testing.assert_array_equal(exe.forward(is_train=True, x=values)[0].asnumpy(), pairs[:, i, j] ** 2)
    exe.backward()
    np.testing.assert_array_equal(exe.grad_dict["x"].asnumpy(), 2 * (pairs + pairs.mT) @ values)
    assert [k.kind for k in exe.explain().kernels if "200" in "".join(k.schedule)] == ["tiled", "tiled"]


@pytest.mark.generated
@pytest.mark.parametrize("width", [256, 300, 331])
def test_one_row_has_the_same_bits_in_its_wide_tile_as_in_a_batch(width):
    rng = np.random.default_rng(0)
    exe = (sym.Variable("x") @ sym.Variable("w", shape=(700, width))).simple_bind(grad_req="null", x=(1, 700))
    x, exe.arg_dict["w"][:] = rng.normal(size=(97, 700)), rng.normal(size=(700, width))
    whole = exe.forward(x=x)[0].asnumpy()
    np.testing.assert_allclose(whole, x @ exe.arg_dict["w"].asnumpy(), atol=1e-3)
    np.testing.assert_array_equal(exe.forward(x=x[5:6])[0].asnumpy(), whole[5:6])


@pytest.mark.generated
def test_fewer_stored_rows_than_there_is_room_for_may_make_more_partitions():
    """300 rows make 13 partitions, and 226 make 15."""
    rows = sym.cast_storage(sym.Variable("x"), "row_sparse")
    exe = sym.tanh(sym.dot(rows, sym.Variable("w"))).simple_bind(x=(300, 16), w=(16, 4), grad_req={"w": "write"})
    machine = exe._function._reader("differentiate", "backward", True, (), {})[0].machine
    x = np.random.default_rng(0).normal(size=(300, 16)) * (np.arange(300) < 226)[:, None]
    exe.forward(is_train=True, x=x)
    exe.backward()
    np.testing.assert_allclose(exe.grad_dict["w"].asnumpy(), np.tile(x.sum(0)[:, None], 4), atol=1e-4)
    partial = [b for group in machine.program.scratch for b in group if b.name.endswith(".partial")]
    assert partial and all(machine.capacity(b.shape[0]) >= 15 for b in partial)
