import math
import os
import sys
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.sparse
import scipy.special

import graphc
from graphc import nd, sym
from graphc.onnx import _file, _keys
from tests.support import child
from tests.support.onnx_runs import RUN_FAILED, as_dense, exported, run, session_of

RNG = np.random.default_rng(0)


def bound(net, **shapes):
    return net.simple_bind(grad_req="null", fallback="ignore", **shapes)


def lookup(height=100, width=8):
    exe = bound(sym.var("table", shape=(height, width), stype="row_sparse")[sym.var("ids")], ids=(2,))
    exe.arg_dict["table"][:] = values = RNG.normal(size=(height, width)).astype("float32")
    return exe, values


@pytest.mark.slow
def test_a_trained_module_takes_its_data_alone_and_has_the_updates_that_rows_missed(tmp_path):
    rows = sym.var("table", shape=(50, 4))[sym.var("data")]
    hidden = sym.Dropout(sym.BatchNorm(rows, name="norm"), p=0.5)
    model = graphc.mod.Module(sym.SoftmaxOutput(sym.FullyConnected(hidden, num_hidden=3), name="softmax"))
    ids, optimizer = np.arange(40), graphc.optimizer.SGD(learning_rate=0.1, momentum=0.9, wd=0.01, lazy_update=False)
    model.fit(graphc.io.NDArrayIter(ids, ids % 3, 8), optimizer=optimizer, num_epoch=1, progress=False)
    session = exported(model, tmp_path)
    assert [(x.name, x.shape, x.type) for x in session.get_inputs()] == [("data", ["batch"], "tensor(int64)")]
    assert [(x.name, x.shape) for x in session.get_outputs()] == [("softmax_output", ["batch", 3])]
    assert "Softmax" in [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    np.testing.assert_allclose(run(session, data=ids)["softmax_output"], model.predict(ids).asnumpy(), rtol=1e-5)

    model.save_checkpoint(tmp_path / "saved", 1)
    loaded = graphc.mod.Module.load(tmp_path / "saved", 1)
    np.testing.assert_equal(run(exported(loaded, tmp_path), data=ids), run(session, data=ids))


def test_an_axis_bound_as_none_stays_free(tmp_path):
    exe = bound(sym.mean(sym.var("x"), axis=1, name="mean"), x=(2, None))
    assert run(exported(exe, tmp_path), x=np.float32([[1, 2, 6]]))["mean_output"].tolist() == [3]


def test_a_csr_input_too_wide_to_be_dense_stays_sparse(tmp_path):
    width, x = 2**40, sym.var("x", stype="csr")
    scaled = sym.square(x) / sym.sum(x, axis=1, keepdims=True) + x[:, ::-1]
    net = sym.Group([sym.dot(scaled, x, transpose_b=True, name="gram"), sym.max(x, axis=1, name="max")])
    session = exported(bound(net, x=(2, width)), tmp_path)
    assert [given.name for given in session.get_inputs()] == ["x.data", "x.indices", "x.indptr"]
    matrix = scipy.sparse.csr_array((np.float32([1, 3, -2]), [0, width - 1, 0], [0, 2, 2, 3]), (3, width))
    results = run(session, x=matrix)
    assert as_dense(results, "gram_output", (3, 3)).tolist() == [[13, 0, -6.5], [0, 0, 0], [-8, 0, 4]]
    assert results["max_output"].tolist() == [3, 0, 0]


def test_a_centred_csr_input_stays_sparse_and_keeps_its_digits(tmp_path):
    values, mean = np.float32([[1e6 + 1, 0, 2], [1e6 - 2, 3, 0]]), np.float32([[1e6, 0.5, 0.25]])
    net = (sym.var("x", stype="csr") - sym.var("mean", shape=(1, 3))) @ sym.var("w", shape=(3, 2))
    exe, w = net.simple_bind(x=(5, 3), grad_req="null", fallback="error"), RNG.normal(size=(3, 2)).astype("float32")
    exe.copy_params_from({"mean": mean, "w": w})
    [got] = run(exported(exe, tmp_path), x=scipy.sparse.csr_array(values)).values()
    np.testing.assert_allclose(got, (values - mean) @ w, atol=1e-5)


@pytest.mark.parametrize(
    ("indices", "indptr", "problem"),
    [
        ([0, 5], [0, 2], "in range"),
        ([-1, 0], [0, 2], "in range"),
        ([1, 1], [0, 2], "to rise"),
        ([0, 1], [0, 1], "indptr"),
        ([0, 1], [1, 2], "indptr"),
        ([0, 1], [0, 3, 2], "indptr"),
    ],
)
def test_a_malformed_csr_input_fails_the_run(indices, indptr, problem, tmp_path):
    session = exported(bound(sym.sum(sym.var("x", stype="csr"), axis=1), x=(2, 5)), tmp_path)
    with pytest.raises(RUN_FAILED, match=problem):
        session.run(None, {"x.data": np.float32([1, 1]), "x.indices": np.array(indices), "x.indptr": np.array(indptr)})


def test_an_unstored_zero_gives_zero_against_a_nan(tmp_path):
    x, y = sym.var("x", stype="csr"), sym.var("y")
    net = sym.Group([sym.sum(x * y, axis=1), sym.sum(sym.dot(x, y, transpose_b=True), axis=1)])
    feed = {"x": scipy.sparse.csr_array(np.float32([[0, 2]])), "y": np.float32([[math.nan, 3]])}
    assert [r.tolist() for r in run(exported(bound(net, x=(3, 2), y=(3, 2)), tmp_path), **feed).values()] == [[6], [6]]


@pytest.mark.parametrize("bad", [-1, 100, 0.5, math.nan])
@pytest.mark.parametrize(
    "use", [lambda ids: sym.take(sym.var("w", shape=(100, 2)), ids), lambda ids: sym.one_hot(ids, 100)]
)
def test_a_bad_id_fails_the_run(use, bad, tmp_path):
    dtype = "int64" if isinstance(bad, int) else "float32"
    session = exported(bound(use(sym.var("ids", dtype=dtype)), ids=(2,)), tmp_path)
    run(session, ids=np.array([0, 99], dtype))
    with pytest.raises(RUN_FAILED, match="out of"):
        run(session, ids=np.array([0, bad], dtype))


def test_an_index_counts_negative_ids_from_the_end(tmp_path):
    exe, values = lookup()
    session = exported(exe, tmp_path)
    assert (run(session, ids=np.array([-1, -100])).popitem()[1] == values[[99, 0]]).all()
    for bad in (-101, 100):
        with pytest.raises(RUN_FAILED, match="out of"):
            run(session, ids=np.array([bad]))


KEYED = {
    "plain": (lambda t, keys: t[keys], lambda rows, keys: rows),
    "shifted": (lambda t, keys: sym.softmax(t + 1)[keys], lambda rows, keys: scipy.special.softmax(rows, -1)),
    "product": (lambda t, keys: sym.dot(t[:, :2], sym.ones((2, 1)))[keys], lambda rows, keys: rows[..., :2].sum(-1)),
    "joined": (lambda t, keys: sym.concat(t, t * t, dim=1)[keys], lambda rows, keys: np.dstack([rows, rows**2])),
    "bag": (
        lambda t, keys: sym.embedding_bag(keys, t, padding_id=0),
        lambda rows, keys: (rows * (keys != 0)[..., None]).sum(1),
    ),
}


@pytest.mark.parametrize("count", [0, 1, 64, 100])
@pytest.mark.parametrize("use", KEYED)
def test_a_keyed_table_is_looked_up_by_key(use, count, tmp_path):
    exe = bound(KEYED[use][0](sym.KeyedTable("table", 3), sym.var("keys")), keys=(2, 2))
    keys = np.array([0, -(2**63), 2**63 - 1, -1, 2**53, 2**53 + 1, *RNG.integers(-(2**63), 2**63, 114)])
    rows = np.zeros((120, 3), "float32")
    exe.arg_dict["table"][keys[:count]] = rows[:count] = RNG.normal(size=(count, 3)).astype("float32")
    [got] = run(exported(exe, tmp_path), keys=keys.reshape(60, 2)).values()
    expected = KEYED[use][1](rows.reshape(60, 2, 3), keys.reshape(60, 2))
    np.testing.assert_allclose(got, expected.reshape(got.shape), atol=1e-6)


@pytest.mark.parametrize(("room", "maps"), [(_keys.MOST_HASHED, 2), (3, 1), (0, 0)])
def test_a_tables_lookups_share_one_map_and_are_searched_for_once_the_file_is_full(room, maps, tmp_path, monkeypatch):
    monkeypatch.setattr(_keys, "MOST_HASHED", room)
    table, item = sym.KeyedTable("table", 1), sym.var("item")
    again = table[table[item].astype("int64")]  # which has to wait for the first
    exe = bound(sym.Group([table[item], again, table[sym.var("seen") + 1]]), item=(2,), seen=(2, None))
    exe.arg_dict["table"][np.array([5, -9, 2**40])] = np.float32([[-9], [2], [3]])
    session = exported(exe, tmp_path)
    found = run(session, item=np.array([5, 7]), seen=np.array([[4, 0, -10], [2**40 - 1, 4, 4]]))
    assert [x.ravel().tolist() for x in found.values()] == [[-9, 0], [2, 0], [-9, 0, 2, 3, -9, -9]]
    empty = run(session, item=np.zeros(0, "int64"), seen=np.zeros((0, 5), "int64"))
    assert [x.shape for x in empty.values()] == [(0, 1), (0, 1, 1), (0, 5, 1)]
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node].count("LabelEncoder") == maps


READERS = {
    "lookup": lambda t, ids, bags: t[ids],
    "function": lambda t, ids, bags: sym.dot(sym.cos(t), sym.ones((16, 2)))[ids],
    "padded bags": lambda t, ids, bags: sym.embedding_bag(ids, t, mode="max", padding_id=0),
    "csr product": lambda t, ids, bags: bags @ t,
}


@pytest.mark.parametrize(
    ("kind", "reader", "codes"),
    [
        (kind, reader, ("int8", "float16")[(k + j) % 2])
        for k, kind in enumerate(("default", "row_sparse", "partly stored", "mostly absent", "keyed"))
        for j, reader in enumerate(READERS)
        if (kind, reader) != ("keyed", "csr product")
    ],
)
@pytest.mark.sampled(3)
def test_a_quantized_table_stays_bytes_in_the_runtime(kind, reader, codes, tmp_path):
    height, stype = 20_000, "default" if kind == "default" else "row_sparse"
    table = sym.KeyedTable("t", 16) if kind == "keyed" else sym.var("t", shape=(height, 16), stype=stype)
    net = READERS[reader](table, sym.var("data"), sym.var("data", stype="csr"))
    ids, values = RNG.integers(height, size=(5, 3)), RNG.normal(size=(height, 16)).astype("float32")
    bags = scipy.sparse.csr_array((np.ones(15, "float32"), (np.arange(15) // 3, ids.ravel())), (5, height))
    data = bags if reader == "csr product" else ids
    values[{"partly stored": ids[:, 0], "mostly absent": np.setdiff1d(range(height), ids[:, 1:])}.get(kind, [])] = 0
    model = graphc.mod.Module(net, label_names=None, fallback="ignore")
    model.bind([("data", (2, data.shape[1]))], for_training=False)
    model.init_params()
    if kind == "keyed":
        model.get_params()[0]["t"][np.arange(0, height, 2)] = values[::2]
    else:
        model.set_params({"t": nd.array(values).tostype(stype)})
    small = model.quantized(codes)
    [got] = run(exported(small, tmp_path), data=data).values()
    np.testing.assert_allclose(got, small.predict(data).asnumpy(), rtol=1e-5, atol=1e-5)

    options = onnxruntime.SessionOptions()  # what it keeps, once it has computed all that depends on no input
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "loaded.onnx"), 4
    onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    assert (tmp_path / "loaded.onnx").stat().st_size < values.nbytes * {"int8": 0.35, "float16": 0.6}[codes]


@pytest.mark.parametrize("most", [0, _file.MOST_INSIDE])
def test_a_table_of_which_few_rows_are_stored_takes_the_room_of_those(most, tmp_path, monkeypatch):
    monkeypatch.setattr(_file, "_PIECE", 100)
    monkeypatch.setattr(_file, "MOST_INSIDE", most)
    height, rows = 10**8, np.array([0, 1, 2, *range(5, 500, 7), 10**8 - 1])
    values = RNG.normal(size=(len(rows), 4)).astype("float32")
    exe = bound(sym.var("table", shape=(height, 4), stype="row_sparse")[sym.var("ids")], ids=(2,))
    exe.arg_dict["table"][:] = nd.sparse.row_sparse_array((values, rows), shape=(height, 4))
    session = exported(exe, tmp_path)
    [got] = run(session, ids=np.array([3, *rows, height - 2])).values()
    assert got.tolist() == [[0] * 4, *values.tolist(), [0] * 4]
    assert (tmp_path / "model.onnx").stat().st_size < 10_000
    with pytest.raises(RUN_FAILED, match="out of range"):
        run(session, ids=np.array([height]))


def test_weights_past_the_limit_go_to_a_file_that_the_next_export_replaces(tmp_path, monkeypatch):
    monkeypatch.setattr(_file, "MOST_INSIDE", 10_000)
    for _ in range(2):
        exe, values = lookup(1000)
        [got] = run(exported(exe, tmp_path), ids=np.array([999, 0, 5])).values()
        assert (got == values[[999, 0, 5]]).all()
        assert sorted(path.suffix for path in tmp_path.iterdir()) == [".data", ".onnx"]
        assert (tmp_path / "model.onnx").stat().st_size < 2000
    (tmp_path / "model.onnx").rename(tmp_path / "kept.onnx")
    exported(lookup(1000)[0], tmp_path)
    exported(lookup()[0], tmp_path)
    assert len(os.listdir(tmp_path)) == 3
    assert (run(session_of(tmp_path / "kept.onnx"), ids=np.array([7])).popitem()[1] == values[7]).all()


def test_an_export_through_a_link_puts_the_data_beside_the_file_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(_file, "MOST_INSIDE", 10_000)
    (tmp_path / "models").mkdir()
    (tmp_path / "latest.onnx").symlink_to(tmp_path / "models/v1.onnx")
    for _ in range(2):
        exe, values = lookup(1000)
        graphc.onnx.export(exe, tmp_path / "latest.onnx", ["ids"])
        assert (run(session_of(tmp_path / "models/v1.onnx"), ids=np.array([7])).popitem()[1] == values[7]).all()
    assert sorted(os.listdir(tmp_path)) == ["latest.onnx", "models"] and len(os.listdir(tmp_path / "models")) == 2


def test_a_large_table_is_written_without_a_copy(tmp_path):
    exe, values = lookup(70_000, 64)
    tracemalloc.start()
    graphc.onnx.export(exe, tmp_path / "model.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < values.nbytes / 10 < sum(path.stat().st_size for path in tmp_path.iterdir()) / 10


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failed_export_leaves_the_last_one_whole(failing, tmp_path, monkeypatch):
    monkeypatch.setattr(_file, "MOST_INSIDE", 10_000)
    exe, values = lookup(1000)
    exported(exe, tmp_path)
    replace, calls = os.replace, iter(range(2))

    def fail_once(source, target):
        if next(calls) == failing:
            raise OSError("no space")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_once)
    with pytest.raises(OSError, match="cannot write"):
        exported(lookup(1000)[0], tmp_path)
    assert len(os.listdir(tmp_path)) == 2
    assert (run(session_of(tmp_path / "model.onnx"), ids=np.array([7])).popitem()[1] == values[7]).all()


def test_all_that_cannot_be_exported_is_in_one_error(tmp_path):
    x = sym.Dropout(sym.var("x"), mode="always", name="noisy") * sym.var("rows", stype="row_sparse")
    exe = bound(x + sym.random.poisson(shape=(1, 3), name="counts"), x=(2, 3), rows=(2, 3))
    with pytest.raises(graphc.UnsupportedError) as caught:
        exported(exe, tmp_path, inputs=["x", "rows"])
    lines = caught.value.message.splitlines()[1:]
    assert [line.split()[0] for line in lines] == ["noisy", "rows", "counts"]
    assert all("test_export.py" in line for line in lines) and not os.listdir(tmp_path)


def test_a_batch_size_that_is_written_into_the_graph_gives_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="only some batch sizes of 'x'"):
        session = exported(bound(sym.reshape(sym.var("x"), shape=(4, 1, 3)), x=(4, 3)), tmp_path)
    assert run(session, x=np.ones((4, 3), "float32")).popitem()[1].shape == (4, 1, 3)
    with pytest.raises(RUN_FAILED):
        run(session, x=np.ones((8, 3), "float32"))


def test_a_size_for_which_the_graph_is_wrong_fails_the_run(tmp_path):
    session = exported(bound(sym.topk(sym.var("x"), axis=0, k=3), x=(4, 2)), tmp_path)
    with pytest.raises(RUN_FAILED):
        run(session, x=np.ones((2, 2), "float32"))
    session = exported(bound(sym.max(sym.var("x"), axis=0), x=(4, 2)), tmp_path)
    with pytest.raises(RUN_FAILED, match="exported for sizes"):
        run(session, x=np.ones((0, 2), "float32"))


def test_an_executor_from_bind_needs_its_inputs_named(tmp_path):
    exe = sym.dot(sym.var("x"), sym.var("w")).bind(args={"x": nd.ones((2, 1)), "w": nd.array([[2, 3]])})
    with pytest.raises(graphc.InvalidValueError, match="inputs="):
        exported(exe, tmp_path)
    with pytest.raises(graphc.GraphcError, match="'y'"):
        exported(exe, tmp_path, inputs=["y"])
    assert run(exported(exe, tmp_path, inputs=["x"]), x=np.float32([[2]])).popitem()[1].tolist() == [[4, 6]]


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(graphc.InvalidTypeError, match="Module or an executor; got Symbol"):
        exported(sym.var("x"), tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        exported(lookup()[0], tmp_path / "absent")


@pytest.mark.slow
def test_the_onnx_package_is_needed_only_to_export(tmp_path, monkeypatch):
    assert child.run("import graphc, sys; graphc.onnx.export; print('onnx' in sys.modules)").strip() == "False"
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(graphc.UnsupportedError, match=r"graphc-compiler\[onnx\]"):
        graphc.onnx.export(lookup()[0], tmp_path / "model.onnx")


def test_the_best_of_an_empty_batch_are_no_rows(tmp_path):
    session = exported(bound(sym.topk(sym.var("x"), k=3), x=(4, 5)), tmp_path)
    assert [best.shape for best in run(session, x=np.zeros((0, 5), "float32")).values()] == [(0, 3)]
